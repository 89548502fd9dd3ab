"""Run expressions on a batch of draws, or turn them into PyTensor graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_conjugate.expr.core import RANDOMNESS, Array, Expr, Point, batched, nodes

# Rough nanoseconds per element. Methods are chosen by estimates, not by timing, so that a seed
# gives the same draws on every run.
_COSTS = {
    "gammaln": 15.0,
    "log_rising": 30.0,
    "power": 8.0,
    "log": 3.0,
    "log1p": 4.0,
    "exp": 3.0,
    "random": 30.0,
}
_PYTHON_CALL = 20_000.0


def _cost(node: Expr) -> float:
    if node.kind == "loop":
        return _PYTHON_CALL + 10.0 * node.size
    if node.kind == "solver":
        return node.info.cost
    if node.kind == "linear":
        return node.info.nnz
    if node.kind in ("cholesky", "inverse"):
        return node.size * (10 + node.shape[-1] / 20)
    if node.kind == "matmul":
        return node.size * (1 + node.args[0].shape[-1] / 10)
    return _COSTS.get(node.kind, 1.0) * max([node.size, *(a.size for a in node.args[:1])])


def _in_order(outputs: Sequence[Expr], define: Mapping[Expr, Expr], given: Any) -> list[Expr]:
    order: dict[Expr, None] = {}
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, expanded = stack.pop()
        if expanded or node in given:
            order[node] = None
        elif node not in order:
            stack.append((node, True))
            needs = [define[node]] if node in define else node.args
            stack.extend((arg, False) for arg in needs if arg not in order)
    return list(order)


class Program:
    """Computes `outputs` for many draws at once.

    Parameters
    ----------
    define
        Nodes, usually variables, that take their value from another expression.
    given
        Nodes other than variables whose values the caller supplies.
    """

    def __init__(
        self,
        outputs: Sequence[Expr],
        define: Mapping[Expr, Expr] | None = None,
        given: Sequence[Expr] = (),
    ) -> None:
        define, supplied = define or {}, set(given)
        order = _in_order(outputs, define, supplied)
        self.outputs = list(outputs)
        self.inputs = [
            n for n in order if n in supplied or (n.kind == "variable" and n not in define)
        ]
        self._constants = {n: batched(n.value) for n in order if not n.deps}
        known = {*self.inputs, *self._constants}
        steps = [
            (n, (lambda a: a), (define[n],)) if n in define else (n, n.run, n.args)
            for n in order
            if n not in known
        ]
        last_use = {arg: node for node, _, args in steps for arg in args}
        kept = set(outputs)
        self._steps = [
            (node, run, args, [a for a in set(args) if last_use[a] is node and a not in kept])
            for node, run, args in steps
        ]
        self._ragged = any(node.ragged for node in order)
        self.cost = sum(_cost(node) for node, _, _ in steps)
        """Estimated nanoseconds per draw."""
        if self._ragged:
            self.cost += _PYTHON_CALL * len(steps)
        self.width = max(
            [1, *(n.info.width if n.kind == "solver" else n.size for n, _, _ in steps)]
        )
        """Elements per draw in the largest intermediate array."""

    def __call__(self, point: Point, draws: int, rng: Any = None) -> list[Array]:
        if self._ragged and draws > 1:
            rows = [self._run(take(point, slice(i, i + 1)), 1, rng) for i in range(draws)]
            return [np.concatenate(column) for column in zip(*rows)]
        results = self._run(point, draws, rng)
        return [
            r if len(r) == draws else np.broadcast_to(r, (draws, *r.shape[1:])) for r in results
        ]

    def _run(self, point: Point, draws: int, rng: Any) -> list[Array]:
        values: dict[Expr, Any] = {**point, **self._constants, RANDOMNESS: (rng, draws)}
        with np.errstate(all="ignore"):
            for node, run, args, finished in self._steps:
                values[node] = run(*[values[arg] for arg in args])
                for arg in finished:
                    del values[arg]
        return [values[output] for output in self.outputs]


def take(point: Point, rows: Any) -> Point:
    """Some of the draws of a point."""
    return {node: values[rows] for node, values in point.items()}


def to_pytensor(outputs: Sequence[Expr], inputs: Mapping[Expr, Any]) -> list[Any]:
    """The same computation as a differentiable PyTensor graph of `inputs`."""
    built: dict[Expr, Any] = {}
    for node in nodes(outputs):
        if not node.deps:
            is_array = isinstance(node.value, np.ndarray)
            built[node] = pt.constant(node.value) if is_array else node.info
            continue
        tensor = inputs[node] if node in inputs else node.build(*[built[a] for a in node.args])
        tensor = pt.as_tensor(tensor)
        if not node.ragged and tensor.type.shape != node.shape:
            tensor = pt.specify_shape(tensor, node.shape)  # PyTensor broadcasts by static shapes
        built[node] = tensor
    return [built[output] for output in outputs]
