"""The prior on an upper bound, for likelihoods of the shape u^-n above the largest observation."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.rules.base import Family, Kernel, Likelihood, Params, is_always

UPPER_BOUND = Kernel(
    "upper bound",
    lambda u, n, largest: np.where(u >= largest, -n * np.log(u), -np.inf),
    combine=(np.add, np.maximum),
)


class Pareto(Family):
    """Pareto(a, m) becomes Pareto(a + n, max(m, largest observation))."""

    distribution, kernel, parameters = pm.Pareto, UPPER_BOUND, ("alpha", "m")
    example = partial(pm.Pareto, "z", 3, 2)

    def update(self, prior: Params, statistics: Params) -> Params:
        return prior[0] + statistics[0], np.maximum(prior[1], statistics[1])

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return UPPER_BOUND.log(z, params[0] + 1, params[1])

    def log_normalizer(self, *params: Value) -> Value:
        alpha, m = params
        return -np.log(alpha) - alpha * np.log(m)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        alpha, m = params
        return m * np.exp(rng.standard_exponential(size) / alpha)


FAMILIES = [Pareto]

LIKELIHOODS = [
    Likelihood(
        pm.Uniform, 1, UPPER_BOUND,
        reparameterise=lambda lower, upper: (lower, upper) if is_always(lower, 0) else None,
        statistics=lambda y, lower: (1.0, y),
        example=lambda u: pm.Uniform("y", 0, u, observed=[0.7, 2.6, 2.2]),
    ),
]  # fmt: skip
