"""Draw the eliminated and barren variables for each draw, and compute the Deterministics."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import psutil
import pymc as pm

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.solver import Solver
from pymc_conjugate.graph.core import Expr, Point, all_true
from pymc_conjugate.graph.kernels import Array, Rng
from pymc_conjugate.graph.program import Program
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.read.checks import conditions
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.derived import Derived
from pymc_conjugate.workers import Workers, batches, note_interruption, spawn

type Outputs = dict[str, tuple[Expr, str]]  # by name: the expression, and the dtype to store


def stored_type(x: Expr, declared: str) -> str:
    """PyTensor may declare integers narrower than those that it computes, and that PyMC stores."""
    return x.dtype.name if x.args and x.dtype.kind != "f" else declared


def outputs_of(network: Network, names: Sequence[str]) -> Outputs:
    exprs = {name: network.expression(name) for name in names}
    return {name: (x, stored_type(x, network.model[name].dtype)) for name, x in exprs.items()}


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
    compute: Callable[[Point, Rng, int], Sequence[Array]],
    given: Point,
    shape: tuple[int, int],
    work: tuple[int, float],
    workers: Workers,
    rng: Rng,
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


class _Inside:
    """Moves draws that would be stored on an end of their support to the nearest number inside."""

    def __init__(self, factor: Factor) -> None:
        self.variable, self.dtype = factor.value, np.dtype(factor.rv.dtype)
        ends, ndim = factor.bounds if self.dtype.kind == "f" else (), factor.value.ndim
        self.ends = Program([end.reshape(*(1,) * (ndim - end.ndim), *end.shape) for end in ends])

    def __call__(self, point: Point, draws: int) -> None:
        if self.dtype.kind != "f":
            return
        with np.errstate(all="ignore"):
            ends = self.ends(point, draws if self.ends.inputs else 1)
            low, high = (end.astype(self.dtype) for end in ends)
            above = np.where(low == 0, np.finfo(self.dtype).tiny, np.nextafter(low, high))
            point[self.variable] = np.clip(point[self.variable], above, np.nextafter(high, low))


class _Barren:
    """Draws one variable from its prior. Where its parameters are invalid, PyMC would reject its
    parents' values, so that it has a bearing on them after all."""

    def __init__(self, factor: Factor) -> None:
        self.variable = factor.value
        self.draw = Program([factor.forward_draw])
        if not factor.parents:
            holds = []
        else:
            holds = conditions(factor, lambda _: False, support=False)
            dists = factor.dist, *factor.dist.inner
            if not factor.dist.is_known or any(isinstance(dist.key, tuple) for dist in dists):
                holds.append(abs(factor.logp) < np.inf)
        self.check = Program([all_true(condition) for condition in holds])
        self.inside = _Inside(factor)

    def __call__(self, point: Point, rng: Rng, draws: int) -> None:
        try:
            [point[self.variable]] = self.draw(point, draws, rng)
            self.inside(point, draws)
            valid = not np.isnan(point[self.variable]).any() and np.all(self.check(point, draws))
        except (ValueError, np.linalg.LinAlgError):
            valid = False
        if not valid:
            raise Declined(
                "its parameters are invalid for some values of its parents", [self.variable]
            )


def stored_names(model: pm.Model, var_names: Sequence[str] | None) -> list[str]:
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
    plan: FitPlan,
    given: Point,
    names: Sequence[str],
    shape: tuple[int, int],
    workers: Workers,
    rng: Rng,
) -> dict[str, Array]:
    """The named variables, for `given` draws of the sampled ones. Only what they need is drawn."""
    network = plan.network
    outputs = outputs_of(network, names)
    program = Program([x for x, _ in outputs.values()])
    needed = set(program.inputs)
    for factor in reversed(plan.barren):
        needed |= factor.variables if factor.parents or factor.value in needed else set()
    # In double precision, the families' and samplers' own draws are inside already.
    single = [f for f in network.free if f.rv.dtype == "float32" and f not in plan.barren]
    narrowed = [_Inside(factor) for factor in single if factor.value in needed]
    needed.update(*(inside.ends.inputs for inside in narrowed))
    barren = [_Barren(factor) for factor in plan.barren if factor.value in needed]
    parts = [part for part in plan.parts if (needed & set(part.eliminated)) - set(given)]
    programs: list[Program | Solver] = [
        program,
        *(b.draw for b in barren),
        *(u.program for part in parts for u in part.updates.values()),
    ]
    programs += [
        b.gaussian.plan().solver for part in parts for b in part.blocks if b.gaussian.varies
    ]
    drawn = [x.size for part in parts for x in part.eliminated] + [b.variable.size for b in barren]
    drawn += [x.size for x, _ in outputs.values() if x in given]
    width = max([*drawn, *(p.width for p in programs)])
    cost = costs.DRAW * sum(drawn) + sum(p.cost for p in programs)

    derived = Derived(program, lambda i: network.stable_expression(names[i]))

    def compute(point: Point, own_rng: Rng, draws: int) -> Sequence[Array]:
        for part in parts:
            part.recover(point, own_rng, draws)
        for move_inside in narrowed:
            move_inside(point, draws)
        for draw in barren:
            draw(point, own_rng, draws)
        return derived(point, own_rng, draws)

    return fill(outputs, compute, given, shape, (width, cost), workers, rng)
