"""Independent draws of discrete variables with few joint states, by evaluating them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Point, Program, Rng, take
from pymc_conjugate.infer.driver import guarded
from pymc_conjugate.infer.judge import judged
from pymc_conjugate.infer.method import Draws, Job, Method, Move, Sampler, Unreliable
from pymc_conjugate.read import Factor
from pymc_conjugate.workers import Workers, evaluate

_MOST_STATES = 2e6


class States:
    """The joint states of some variables. Raises `Declined` unless they are few."""

    def __init__(self, sampled: Sequence[Factor]) -> None:
        self.count, self._values = 1, {}
        for factor in sampled:
            low, high, _ = factor.network.ranges.of(x := factor.value)
            if x.dtype.kind == "f" or not 0 < x.size < 32 or high.value - low.value > _MOST_STATES:
                raise Declined("they are not a few discrete variables")
            self._values[x] = range(math.ceil(low.value), math.floor(high.value) + 1)
            self.count *= len(self._values[x]) ** x.size
        if not 0 < self.count <= _MOST_STATES:
            raise Declined("they have too many joint states")

    def numbered(self, numbers: Array) -> Point:
        point = {}
        for x, values in self._values.items():
            numbers, own = np.divmod(numbers, len(values) ** x.size)
            digits = own[..., None] // len(values) ** np.arange(x.size) % len(values)
            point[x] = (values.start + digits).reshape(own.shape + x.shape).astype(x.dtype)
        return point

    def log_joint(self, part: Part, workers: Workers) -> Array:
        """The collapsed log density of every state."""
        point = self.numbered(np.arange(self.count))
        with guarded():
            program = Program([part.log_marginal + part.log_rest])
            [values] = evaluate(program, point, self.count, workers)
            if (doubtful := ~np.isfinite(values)).any():
                own = take(point, doubtful)
                values[doubtful] = judged(part, part.log_marginal, own, doubtful.sum())
        if np.isnan(values).any():
            raise Declined("the density of some states cannot be computed", part.eliminated)
        if not np.isfinite(values).any():
            raise Unreliable("no state is possible")
        return values


@dataclass(frozen=True)
class ExactMove(Move[Array]):
    """Its state is the numbers of some joint states, and it draws them all anew."""

    log_joint: Array

    def step(self, state: Array, rng: Rng) -> tuple[Array, None]:
        shares = scipy.special.softmax(self.log_joint)
        return rng.choice(len(shares), state.shape, p=shares), None


class Enumeration(Method):
    name = description = "enumeration"
    is_markov = False

    def cost(self, part: Part, budget: float) -> float:
        count = States(part.sampled).count
        return count * part.marginal_cost(budget / count)

    def start(self, part: Part, job: Job) -> Sampler[Array]:
        states, stride = States(part.sampled), max(job.draws, 1)
        logs = states.log_joint(part, job.workers)

        def record(numbers: Array) -> Draws:
            return Draws(states.numbered(numbers), {"lp": logs[numbers]})

        return Sampler(np.zeros((job.chains, stride)), [ExactMove(logs)], record, 0.0, stride)
