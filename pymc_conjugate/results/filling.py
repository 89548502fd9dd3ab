"""Compute arrays for every draw, in batches, as PyTensor would compute them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import psutil

from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, Shape
from pymc_conjugate.read import Network
from pymc_conjugate.workers import Workers, batches, note_interruption, spawn

type Arrays = dict[str, Array]
type Outputs = dict[str, tuple[Expr, str]]  # by name: the expression, and the dtype to store


def stored_type(x: Expr, declared: str) -> str:
    """PyTensor may declare integers narrower than those that it computes, and that PyMC stores."""
    return x.dtype.name if x.args and x.dtype.kind != "f" else declared


def outputs_of(network: Network, names: Sequence[str]) -> Outputs:
    exprs = {name: network.expression(name) for name in names}
    return {name: (x, stored_type(x, network.model[name].dtype)) for name, x in exprs.items()}


def require_memory(outputs: Outputs, draws: int) -> None:
    sizes = {n: draws * x.size * np.dtype(dtype).itemsize for n, (x, dtype) in outputs.items()}
    if (needed := sum(sizes.values())) > (memory := psutil.virtual_memory().total):
        raise MemoryError(
            f"The result would take {needed / 1e9:,.1f} GB, most of it for "
            f"'{max(sizes, key=sizes.__getitem__)}', and this machine has {memory / 1e9:,.1f} GB. "
            "Store less with `var_names`, or take fewer draws."
        )


class Derived:
    """Runs `program`. If a NaN or an infinity arises, the `stabilised` outputs are run instead."""

    def __init__(
        self, program: Program, stabilised: Callable[[], Sequence[Expr]] | None = None
    ) -> None:
        self.program, self._stabilised = program, stabilised or (lambda: program.outputs)
        self.width, self.cost = program.width, program.cost

    @cached_property
    def _stable(self) -> Program:
        return Program(self._stabilised())

    def __call__(self, point: Point, rng: Rng, draws: int) -> Sequence[Array]:
        with suppress(ValueError):  # such as NumPy's refusal of a parameter that is NaN
            results, suspect = self.program.watched(point, draws, rng)
            computed = (r for r, x in zip(results, self.program.outputs) if x.args)
            if not suspect and all(np.isfinite(r).all() for r in computed):
                return results
        return self._stable(point, draws, rng)


def fill(
    outputs: Outputs, compute: Derived, given: Point, shape: Shape, workers: Workers, rng: Rng
) -> Arrays:
    """Arrays of (chain, draw, ...), like those `given`. After an interruption the draws that were
    finished are returned, as in PyMC."""
    (chains, draws), width, cost = shape, compute.width, compute.cost
    require_memory(outputs, chains * draws)
    arrays = {name: np.empty((*shape, *x.shape), dtype) for name, (x, dtype) in outputs.items()}

    def some(task: tuple[slice, Rng]) -> int:
        rows, own_rng = task
        count = chains * (rows.stop - rows.start)
        point = {v: values[:, rows].reshape(count, *v.shape) for v, values in given.items()}
        results = compute(point, own_rng, count) if count else ()
        for array, values in zip(arrays.values(), results):
            array[:, rows] = values.reshape(array[:, rows].shape)
        return rows.stop

    tasks = batches(draws, chains * width, chains * cost)
    done = 0
    try:
        seeded = list(zip(tasks, spawn(rng, len(tasks))))
        for finished in workers.map(some, seeded, chains * draws * cost, "Drawing"):
            done = finished
    except KeyboardInterrupt:
        if not done:
            raise
        note_interruption(done, draws)
    return {name: array[:, :done] for name, array in arrays.items()}


def all_finished(arrays: Arrays, draws: int) -> Arrays:
    """For what `fill` gave, where a part of the draws would be of no use."""
    if any(x.shape[1] < draws for x in arrays.values()):
        raise KeyboardInterrupt
    return arrays
