"""Bounded priors on a mean, for likelihoods of the shape exp(-H (z - m)² / 2)."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.graph.special import LOG_2PI
from pymc_conjugate.rules.base import NORMAL, Family, Named, Params, Total
from pymc_conjugate.rules.truncation import normal_draw, normal_log_mass


class TruncatedNormal(Family):
    """Precisions add, the mean moves towards m, and the bounds stay."""

    distribution = pm.TruncatedNormal
    kernel, parameters = NORMAL, ("mu", "sigma", "lower", "upper")
    example = partial(pm.TruncatedNormal, "z", 0, 2, lower=0.5, upper=3)

    def update(self, prior: Params, statistics: Params) -> Params:
        (mu, sigma, *bounds), (precision, mean) = prior, statistics
        joint = precision + sigma**-2.0
        return mu + precision * (mean - mu) / joint, joint**-0.5, *bounds

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return -(((z - params[0]) / params[1]) ** 2) / 2

    def log_normalizer(self, *params: Value) -> Value:
        return np.log(params[1]) + LOG_2PI / 2 + normal_log_mass(*params)

    def _log_prior(self, z: Value, *prior: Value) -> Value:
        """The prior's log density, continued beyond its bounds."""
        return self.log_density(z, *prior)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        """Bayes' identity, at the posterior's location parameter."""
        posterior = self.update(prior, statistics)
        joint = self._log_prior(posterior[0], *prior) + NORMAL.log(posterior[0], *statistics)
        return total(np.add, (joint, self.log_normalizer(*posterior)))

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return normal_draw(rng, size, *params)

    def closed_form(self, *params: Value) -> Named:
        return "TruncatedNormal", dict(zip(self.parameters, params))


class HalfNormal(TruncatedNormal):
    """A Normal truncated at its mean."""

    distribution = pm.HalfNormal
    example = partial(pm.HalfNormal, "z", 2)

    def prior(self, *params: Value) -> Params | None:
        return *params, params[0], np.inf


class Uniform(TruncatedNormal):
    """The likelihood itself, between the bounds."""

    distribution = pm.Uniform
    example = partial(pm.Uniform, "z", -1, 1)

    def update(self, prior: Params, statistics: Params) -> Params:
        (lower, upper), (precision, mean) = prior, statistics
        # Without data, a precision that changes the density by under 1e-12 stands for zero.
        least = 1e-12 / (upper - lower) ** 2
        mean = np.where(precision > 0, mean, (lower + upper) / 2)
        return mean, np.maximum(precision, least) ** -0.5, lower, upper

    def _log_prior(self, z: Value, *prior: Value) -> Value:
        return -np.log(prior[1] - prior[0])


class Exponential(TruncatedNormal):
    """The prior's rate λ shifts the likelihood by λ / H."""

    distribution = pm.Exponential
    example = partial(pm.Exponential, "z", 2)

    def update(self, prior: Params, statistics: Params) -> Params:
        precision, mean = statistics
        return mean - prior[0] / precision, precision**-0.5, 0.0, np.inf

    def _log_prior(self, z: Value, *prior: Value) -> Value:
        return np.log(prior[0]) - prior[0] * z


class HalfFlat(Exponential):
    """The likelihood itself, above zero."""

    distribution = pm.HalfFlat
    example = partial(pm.HalfFlat, "z")

    def prior(self, *params: Value) -> Params | None:
        return (0.0,)

    def _log_prior(self, z: Value, *prior: Value) -> Value:
        return 0.0


FAMILIES = [TruncatedNormal, HalfNormal, Uniform, Exponential, HalfFlat]
