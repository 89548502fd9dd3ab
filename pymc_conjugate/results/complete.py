"""Draw the eliminated and barren variables for each draw, and compute the Deterministics."""

from collections.abc import Collection, Sequence

import numpy as np
import pymc as pm

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.solver import Solver
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, Shape
from pymc_conjugate.graph.core import RANDOMNESS, all_true
from pymc_conjugate.plan import FitPlan
from pymc_conjugate.read import Factor, conditions
from pymc_conjugate.results.filling import Arrays, Derived, fill, outputs_of
from pymc_conjugate.workers import Workers


class _Inside:
    """Moves draws that would be stored on an end of their support to the nearest number inside."""

    def __init__(self, factor: Factor) -> None:
        self.variable = factor.value
        self.dtype = np.dtype(factor.rv.dtype)
        ends = factor.bounds if self.dtype.kind == "f" else ()
        ndim = factor.value.ndim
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
        except ValueError, np.linalg.LinAlgError:
            valid = False
        if not valid:
            why = "its parameters are invalid for some values of its parents"
            raise Declined(why, [self.variable])


def stored_names(model: pm.Model, var_names: Sequence[str] | None) -> list[str]:
    names = [var.name for var in (*model.free_RVs, *model.deterministics)]
    if var_names is None:
        return names
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    if unknown := [name for name in wanted if name not in names]:
        why = f"`var_names` has {unknown}, which the model's variables {names} do not include."
        raise ValueError(why)
    return [name for name in names if name in wanted]


def needed_for(plan: FitPlan, names: Sequence[str]) -> set[Expr]:
    """The variables that the named ones are computed or drawn from, apart from eliminations."""
    needed = set[Expr]().union(*(plan.network.expression(name).deps for name in names))
    for factor in reversed(plan.barren):
        needed |= factor.variables if factor.parents or factor.value in needed else set()
    for part in (part for part in plan.parts if not needed.isdisjoint(part.eliminated)):
        needed.update(*(factor.variables for term in part.labels for factor in term.factors))
    return needed


class _Completion(Derived):
    """Draws only what the named variables need, `given` the sampled ones."""

    def __init__(self, plan: FitPlan, names: Sequence[str], given: Collection[Expr]) -> None:
        network = plan.network
        self.network, self.names = network, names
        super().__init__(Program(list(map(network.expression, names))), self._stable_outputs)
        needed = needed_for(plan, names)
        # In double precision, the families' and samplers' own draws are inside already.
        single = [f for f in network.free if f.rv.dtype == "float32" and f not in plan.barren]
        self.narrowed = [_Inside(factor) for factor in single if factor.value in needed]
        needed.update(*(inside.ends.inputs for inside in self.narrowed))
        self.barren = [_Barren(factor) for factor in plan.barren if factor.value in needed]
        self.parts = [part for part in plan.parts if (needed & set(part.eliminated)) - set(given)]
        work: list[Program | Solver] = [self.program, *(b.draw for b in self.barren)]
        drawn = [b.variable for b in self.barren] + [x for x in self.program.outputs if x in given]
        for part in self.parts:
            work += [update.program for update in part.updates.values()]
            work += [b.gaussian.plan().solver for b in part.blocks if b.gaussian.varies]
            work += [term.program for term in part.labels]
            drawn += part.eliminated
        self.needed = needed.union(*(factor.variables for p in self.parts for factor in p.factors))
        drawn += [x for x in given if x in self.needed and x not in drawn]
        self.width = max([*(x.size for x in drawn), *(step.width for step in work)])
        self.cost = costs.DRAW * sum(x.size for x in drawn) + sum(step.cost for step in work)

    def _stable_outputs(self) -> list[Expr]:
        pairs = zip(self.names, self.program.outputs)
        stable = self.network.stable_expression
        return [x if RANDOMNESS in x.deps else stable(name) for name, x in pairs]

    def __call__(self, point: Point, rng: Rng, draws: int) -> Sequence[Array]:
        for part in self.parts:
            part.recover(point, rng, draws)
        for move_inside in self.narrowed:
            move_inside(point, draws)
        for draw in self.barren:
            draw(point, rng, draws)
        return super().__call__(point, rng, draws)


def complete(
    plan: FitPlan, given: Point, names: Sequence[str], shape: Shape, workers: Workers, rng: Rng
) -> Arrays:
    """The named variables, for `given` draws of the sampled ones."""
    outputs = outputs_of(plan.network, names)
    ready = {
        v.name: x for v, x in given.items() if v.name in outputs and x.dtype == outputs[v.name][1]
    }
    rest = {name: output for name, output in outputs.items() if name not in ready}
    compute = _Completion(plan, list(rest), given)
    arrays = (
        fill(
            rest, compute, {v: given[v] for v in given if v in compute.needed}, shape, workers, rng
        )
        | ready
    )
    done = min(x.shape[1] for x in arrays.values()) if arrays else 0
    return {name: arrays[name][:, :done] for name in names}
