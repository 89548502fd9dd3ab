"""Independence Metropolis-Hastings for a few continuous variables.

Proposals do not depend on the state, so they are evaluated in batches. The proposal is adapted
first and then fixed; given it, chains are independent and target the density exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.adaptation import Adaptation, Batch, autocorrelation_times
from pymc_conjugate.infer.method import Draws, Job, Method, Move, Sampler, Unreliable
from pymc_conjugate.infer.target import Target, few_dimensions, nested_vectors

_BURN_IN = 10  # kept draws' worth of steps, after a start that is already near the target


class Walk(NamedTuple):
    """The proposals so far, how many are `used`, and which each chain `held` at its last draws."""

    steps: Batch
    used: int
    held: Array


@dataclass(frozen=True)
class IndependenceMove(Move[Walk]):
    """Makes `stride` draws of `thinning` steps each. `propose` evaluates more proposals."""

    propose: Callable[[int], Batch]
    stride: int
    thinning: int

    def step(self, state: Walk, rng: Rng) -> tuple[Walk, Array]:
        steps, used, held = state
        shape = (len(state.held), self.stride, self.thinning)
        offered = used + np.arange(math.prod(shape)).reshape(len(held), -1)
        if (lacking := used + offered.size - len(steps.x)) > 0:
            steps = steps.followed_by(self.propose(max(lacking, 50)))
        # A step is accepted if its log weight, plus an exponential, passes that of the state.
        bars = steps.log_weight[offered] + rng.standard_exponential(offered.shape)
        levels = steps.log_weight[held[:, -1]].tolist()
        accepted = np.array(
            list(map(_accepted, levels, steps.log_weight[offered].tolist(), bars.tolist()))
        )
        held = np.maximum.accumulate(np.where(accepted, offered, held[:, -1:]), axis=1)
        kept = held.reshape(shape)[..., -1]
        rates = accepted.reshape(shape).mean(axis=2)
        return Walk(steps, used + offered.size, kept), rates


def _accepted(level: float, log_weights: list[float], bars: list[float]) -> list[bool]:
    accepted = []
    for log_weight, bar in zip(log_weights, bars):
        accepted.append(bar > level)
        level = log_weight if accepted[-1] else level
    return accepted


class Independence(Method):
    name, description = "independence", "batched independence Metropolis-Hastings"

    def cost(self, part: Part, budget: float) -> float:
        if not part.eliminated and nested_vectors(part.sampled):
            raise Declined("its variables make a funnel")
        evaluations = costs.EVALUATIONS + costs.EVALUATIONS_BY_PAIR * few_dimensions(part) ** 2
        return evaluations * part.marginal_cost(budget / evaluations)

    def start(self, part: Part, job: Job) -> Sampler[Walk]:
        target = Target(part)
        total = job.chains * (1 + _BURN_IN + job.draws)
        adaptation = Adaptation(target, job.workers, job.rng)
        proposal, steps, thinning = adaptation.adapt(job.initvals, total)
        propose = partial(adaptation.propose, proposal)
        cost = job.chains * thinning * adaptation.cost
        first = Walk(steps, job.chains, np.arange(job.chains)[:, None])
        start, _ = IndependenceMove(propose, _BURN_IN, thinning).step(first, job.rng)
        is_evaluated = len(steps.x) >= total * thinning
        affordable = np.inf if is_evaluated else costs.WORTH_A_BAR / 3 / cost
        stride = max(1, int(min(job.draws, affordable)))

        def record(walk: Walk) -> Draws:
            if not np.isfinite(walk.steps.log_weight[walk.held]).all():
                raise Unreliable("a chain found no point of finite density")
            x, log_density = walk.steps.x[walk.held], walk.steps.log_density[walk.held]
            return Draws(target.constrain(x), {"lp": log_density})

        def diagnose(walk: Walk, _: object) -> None:
            if not is_evaluated and not autocorrelation_times(walk.steps)[thinning - 1] < 4:
                raise Unreliable("its later weights were heavy-tailed")

        move = IndependenceMove(propose, stride, thinning)
        sweep_cost = 0.0 if is_evaluated else stride * cost
        return Sampler(start, [move], record, sweep_cost, stride, diagnose=diagnose)
