"""The prior on a direction, for likelihoods of the shape exp(c cos u + s sin u)."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.graph.special import LOG_2PI, log_i0
from pymc_conjugate.rules.base import Family, Kernel, Likelihood, Params

DIRECTION = Kernel("direction", lambda u, c, s: c * np.cos(u) + s * np.sin(u))


class VonMises(Family):
    """The vectors κ (cos μ, sin μ) add."""

    distribution, kernel, parameters = pm.VonMises, DIRECTION, ("mu", "kappa")
    example = partial(pm.VonMises, "z", 0.5, 2)

    def update(self, prior: Params, statistics: Params) -> Params:
        mu, kappa = prior
        c = kappa * np.cos(mu) + statistics[0]
        s = kappa * np.sin(mu) + statistics[1]
        return np.arctan2(s, c), np.sqrt(c**2 + s**2)

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return params[1] * np.cos(z - params[0])

    def log_normalizer(self, *params: Value) -> Value:
        return LOG_2PI + log_i0(params[1])

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return rng.vonmises(params[0], params[1], size)


FAMILIES = [VonMises]

LIKELIHOODS = [
    Likelihood(
        pm.VonMises, 0, DIRECTION,
        statistics=lambda y, kappa: (kappa * np.cos(y), kappa * np.sin(y)),
        log_base=lambda y, kappa: -LOG_2PI - log_i0(kappa),
        example=lambda u: pm.VonMises("y", u, 1.5, observed=[2.9, -2.5]),
    ),
]  # fmt: skip
