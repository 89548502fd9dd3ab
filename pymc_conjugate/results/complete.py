"""Draw the eliminated and barren variables for each draw, and compute the Deterministics."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from pymc_conjugate.eliminate.link import within
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph.core import Expr, Point, add_all
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.planning.analysis import Analysis
from pymc_conjugate.planning.structure import variables_of
from pymc_conjugate.read.checks import conditions
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.samplers.workers import Workers, batches, spawn

_log = logging.getLogger("pymc.conjugate")
_DRAW_COST = 20.0


type Outputs = dict[str, tuple[Expr, str]]  # by name: the expression, and the dtype to store


def outputs_of(network: Network, names: Sequence[str]) -> Outputs:
    return {
        name: (network.expression(name), network.model.named_vars[name].dtype) for name in names
    }


def require_memory(outputs: Outputs, draws: int) -> None:
    sizes = {
        name: draws * x.size * np.dtype(dtype).itemsize for name, (x, dtype) in outputs.items()
    }
    if (needed := sum(sizes.values())) > (memory := psutil.virtual_memory().total):
        raise MemoryError(
            f"The result would take {needed / 1e9:,.1f} GB, most of it for "
            f"'{max(sizes, key=sizes.__getitem__)}', and this machine has {memory / 1e9:,.1f} GB. "
            "Store less with `var_names`, or take fewer draws."
        )


def fill(
    outputs: Outputs,
    compute: Callable[[Point, Any, int], Sequence[Array]],
    given: Point,
    shape: tuple[int, int],
    work: tuple[int, float],
    workers: Workers,
    rng: Any,
) -> dict[str, Array]:
    """Arrays of (chain, draw, ...) for the named expressions and dtypes, computed in batches.

    `given` has the same leading axes, and `work` is the width and cost of one draw. After an
    interruption the draws that were finished are returned, as in PyMC.
    """
    (chains, draws), (width, cost) = shape, work
    require_memory(outputs, chains * draws)
    arrays = {
        name: np.empty((chains, draws, *x.shape), dtype) for name, (x, dtype) in outputs.items()
    }

    def some(task: tuple[slice, Any]) -> int:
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
        _log.warning("Interrupted after %d of %d draws per chain.", done, draws)
    return {name: array[:, :done] for name, array in arrays.items()}


class _Barren:
    """Draws one variable from its prior. Where its parameters are invalid, PyMC would reject its
    parents' values, so that it has a bearing on them after all."""

    def __init__(self, factor: Factor) -> None:
        self.variable = factor.value
        self.draw = Program([factor.forward_draw])
        if not factor.parents:
            validity = add_all([])
        elif factor.dist.spec is None:
            validity = factor.logp.sum()
        else:
            validity = add_all(within(conditions(factor, lambda _: False, support=False)))
        self.check = Program([validity])

    def __call__(self, point: Point, rng: Any, draws: int) -> None:
        try:
            [point[self.variable]] = self.draw(point, draws, rng)
            valid = (
                not np.isnan(point[self.variable]).any()
                and (self.check(point, draws)[0] > -np.inf).all()
            )
        except (ValueError, np.linalg.LinAlgError):
            valid = False
        if not valid:
            raise Declined(
                "its parameters are invalid for some values of its parents", [self.variable]
            )


def stored_names(model: Any, var_names: Sequence[str] | None) -> list[str]:
    names = [var.name for var in (*model.free_RVs, *model.deterministics)]
    if var_names is None:
        return names
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(
            f"`var_names` has {unknown}, which the model's variables {names} do not include."
        )
    return [name for name in names if name in wanted]


def complete(
    analysis: Analysis,
    given: Point,
    names: Sequence[str],
    shape: tuple[int, int],
    workers: Workers,
    rng: Any,
) -> dict[str, Array]:
    """The named variables, for `given` draws of the sampled ones. Only what they need is drawn."""
    outputs = outputs_of(analysis.network, names)
    program = Program([x for x, _ in outputs.values()])
    needed = set(program.inputs)
    for factor in reversed(analysis.barren):
        needed |= variables_of(factor) if factor.parents or factor.value in needed else set()
    barren = [_Barren(factor) for factor in analysis.barren if factor.value in needed]
    parts = [part for part in analysis.parts if (needed & set(part.eliminated)) - set(given)]
    programs: list[Any] = [
        program,
        *(b.draw for b in barren),
        *(u.program for part in parts for u in part.updates),
    ]
    programs += [block.solver() for part in parts for block in part.blocks if block.varies]
    drawn = [x.size for part in parts for x in part.eliminated] + [b.variable.size for b in barren]
    drawn += [x.size for x, _ in outputs.values() if x in given]
    width = max([*drawn, *(p.width for p in programs)])
    cost = _DRAW_COST * sum(drawn) + sum(p.cost for p in programs)

    def compute(point: Point, own_rng: Any, draws: int) -> list[Array]:
        for part in parts:
            part.recover(point, own_rng, draws)
        for draw in barren:
            draw(point, own_rng, draws)
        return program(point, draws, own_rng)

    return fill(outputs, compute, given, shape, (width, cost), workers, rng)


def try_barren(analysis: Analysis) -> None:
    """Raises `Declined` if some trial draws show that a barren variable restricts its parents."""
    possible = (np.isfinite(part.log_marginal.value) for part in analysis.parts)
    if any(factor.parents for factor in analysis.barren) and all(possible):
        rng, sampled = (
            np.random.default_rng(0),
            [f.value for part in analysis.parts for f in part.sampled],
        )
        draws = (
            1
            if sampled
            else int(np.clip(1e7 // (1 + sum(f.size for f in analysis.network.free)), 10, 4000))
        )
        given = {v: v.value[None, None] for v in sampled}
        with Workers() as workers:
            complete(analysis, given, [], (1, draws), workers, rng)
