"""Run expressions on a batch of draws, or turn them into PyTensor graphs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.core import RANDOMNESS, Expr, Point, batched, nodes
from pymc_conjugate.graph.kernels import Array, Rng, Value


def _in_order(outputs: Sequence[Expr], define: Mapping[Expr, Expr]) -> list[Expr]:
    order: dict[Expr, None] = {}
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif node not in order:
            stack.append((node, True))
            needs = [define[node]] if node in define else node.args
            stack.extend((arg, False) for arg in needs if arg not in order)
    return list(order)


def _copy(node: Expr, batch: Array) -> Array:
    return batch


class Program:
    """Computes `outputs` for many draws at once.

    Parameters
    ----------
    define
        Variables that take their value from another expression.
    """

    def __init__(self, outputs: Sequence[Expr], define: Mapping[Expr, Expr] | None = None) -> None:
        define = define or {}
        order = _in_order(outputs, define)
        self.outputs = list(outputs)
        self.inputs = [n for n in order if n.op is ops.VARIABLE and n not in define]
        self._constants = {n: batched(n.value) for n in order if not n.deps}
        known = {*self.inputs, *self._constants}
        steps: list[tuple[Expr, Callable[..., Array], Sequence[Expr]]] = [
            (n, _copy, (define[n],)) if n in define else (n, n.op.run, n.args)
            for n in order
            if n not in known
        ]
        last_use = {arg: node for node, _, args in steps for arg in args}
        kept = set(outputs)
        self._steps = [
            (node, run, args, [a for a in set(args) if last_use[a] is node and a not in kept])
            for node, run, args in steps
        ]
        self.computed = [node for node, _, _ in steps]
        self.cost = sum(node.op.cost(node) for node in self.computed)
        """Estimated nanoseconds per draw."""
        self.data_size = sum(node.size for node in self._constants)
        routines = [node.routine for node in self.computed if node.routine is not None]
        self.width = max([1, *(n.size for n in self.computed), *(r.width for r in routines)])
        """Elements per draw in the largest intermediate array."""

    def __call__(self, point: Point, draws: int, rng: Rng | None = None) -> list[Array]:
        with np.errstate(all="ignore"):
            return self._run(point, draws, rng)

    def watched(self, point: Point, draws: int, rng: Rng | None = None) -> tuple[list[Array], bool]:
        """The outputs, and whether any step overflowed, divided by zero or was undefined."""
        events: list[str] = []
        with np.errstate(all="call", under="ignore", call=lambda kind, _: events.append(kind)):
            results = self._run(point, draws, rng)
        return results, bool(events)

    def unspread(
        self, point: Point, randomness: tuple[Rng | None, int] | None = None
    ) -> list[Array]:
        """The outputs as the inputs' batches broadcast, with floating-point errors as they are set."""
        values: dict[Expr, Value] = {**point, **self._constants, RANDOMNESS: randomness}
        for node, run, args, finished in self._steps:
            values[node] = run(node, *[values[arg] for arg in args])
            for arg in finished:
                del values[arg]
        return [values[output] for output in self.outputs]

    def _run(self, point: Point, draws: int, rng: Rng | None) -> list[Array]:
        found = self.unspread(point, (rng, draws))
        return [r if len(r) == draws else np.broadcast_to(r, (draws, *r.shape[1:])) for r in found]


def take[Key](point: Mapping[Key, Array], rows: Value) -> dict[Key, Array]:
    """Some of the draws of a point."""
    return {node: values[rows] for node, values in point.items()}


def to_pytensor(outputs: Sequence[Expr], inputs: Mapping[Expr, Variable]) -> list[Variable]:
    """The same computation as a differentiable PyTensor graph of `inputs`."""
    built: dict[Expr, Variable] = {}
    graph = nodes(outputs)
    gated = set(nodes([node.args[1] for node in graph if node.op is ops.GATED]))
    for node in graph:
        if not node.deps:
            built[node] = pt.constant(node.value.copy())
            continue
        args = [built[arg] for arg in node.args]
        tensor = inputs[node] if node in inputs else node.op.to_pytensor(node, *args)
        if node in gated and node.op.function is not None and node.dtype.kind == "f":
            # Where the value is undefined it is unused, and its slope must not spoil the others.
            defined = abs(tensor) < np.inf
            args = [pt.switch(defined, arg, pt.ones_like(arg)) for arg in args]
            tensor = pt.switch(defined, node.op.to_pytensor(node, *args), np.nan)
        if node.dtype.names is None and pt.as_tensor(tensor).type.shape != node.shape:
            tensor = pt.specify_shape(tensor, node.shape)  # PyTensor broadcasts by static shapes
        built[node] = tensor
    return [built[output] for output in outputs]
