"""Priors on a probability, and likelihoods of the shape p^s (1 - p)^f."""

from functools import partial

import numpy as np
import pymc as pm
import scipy

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.graph.special import TINY, gammaln, log_choose, log_rising, xlogy
from pymc_conjugate.rules import base, truncation
from pymc_conjugate.rules.base import BINOMIAL, Family, Likelihood, Named, Params, Total


def draw_beta(rng: Rng, size: Shape, a: Array, b: Array) -> Array:
    """Draws strictly between 0 and 1."""
    x = rng.beta(a, b, size)
    return np.clip(x, TINY, 1 - 2**-53, out=x)


class Beta(Family):
    """Beta(a, b) becomes Beta(a + s, b + f)."""

    distribution, kernel, natural = pm.Beta, BINOMIAL, True
    parameters: tuple[str, ...] = ("alpha", "beta")
    example = partial(pm.Beta, "z", 2, 3)

    def update(self, prior: Params, statistics: Params) -> Params:
        return prior[0] + statistics[0], prior[1] + statistics[1], *prior[2:]

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return xlogy(params[0] - 1, z) + xlogy(params[1] - 1, 1 - z)

    def log_normalizer(self, *params: Value) -> Value:
        return scipy.special.betaln(*params)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        (a, b, *_), (s, f) = prior, statistics
        above = total(log_rising, (a,), (s,)) + total(log_rising, (b,), (f,))
        return above - total(log_rising, (a + b,), (s + f,))

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return draw_beta(rng, size, *params)

    def closed_form(self, *params: Value) -> Named:
        return "Beta", dict(zip(self.parameters, params))


class UnitUniform(Beta):
    """Uniform(0, 1) is Beta(1, 1)."""

    distribution = pm.Uniform
    example = partial(pm.Uniform, "z", 0, 1)

    def prior(self, *params: Value) -> Params | None:
        return (1.0, 1.0) if base.is_always(params[0], 0) and base.is_always(params[1], 1) else None


class TruncatedBeta(Beta):
    """The same update, between the same bounds."""

    distribution, natural = (pm.Truncated, pm.Beta), False
    parameters = ("alpha", "beta", "lower", "upper")
    example = partial(truncation.example, pm.Beta, (2, 3), 0.3, 0.9)

    def prior(self, *params: Value) -> Params | None:
        a, b, lower, upper = params
        return a, b, np.maximum(lower, 0.0), np.minimum(upper, 1.0)

    def _log_mass(self, a: Value, b: Value, lower: Value, upper: Value) -> Value:
        return truncation.beta_log_mass(lower, upper, a, b)

    def log_normalizer(self, *params: Value) -> Value:
        return super().log_normalizer(*params[:2]) + self._log_mass(*params)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        masses = self._log_mass(*self.update(prior, statistics)), self._log_mass(*prior)
        return super().log_ratio(prior, statistics, total) + total(np.subtract, masses)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        a, b, lower, upper = params
        return truncation.quantile(truncation.BETA, rng.random(size), lower, upper, a, b)

    def closed_form(self, *params: Value) -> Named:
        return "TruncatedBeta", dict(zip(self.parameters, params))


class NarrowUniform(TruncatedBeta):
    """A Uniform inside (0, 1) is a truncated Beta(1, 1)."""

    distribution = pm.Uniform
    example = partial(pm.Uniform, "z", 0.2, 0.6)

    def prior(self, *params: Value) -> Params | None:
        return (1.0, 1.0, *params) if all(base.is_within(bound, 0, 1) for bound in params) else None


FAMILIES = [Beta, UnitUniform, TruncatedBeta, NarrowUniform]

LIKELIHOODS = [
    Likelihood(
        pm.Bernoulli, 0, BINOMIAL,
        statistics=lambda y: (y, 1 - y),
        predictive=lambda a, b: ("Bernoulli", {"p": a / (a + b)}),
        example=lambda u: pm.Bernoulli("y", u, observed=[1, 0, 1]),
    ),
    Likelihood(
        pm.Binomial, 1, BINOMIAL,
        statistics=lambda y, n: (y, n - y),
        log_base=lambda y, n: log_choose(n, y),
        predictive=lambda a, b, n: ("BetaBinomial", {"n": n, "alpha": a, "beta": b}),
        example=lambda u: pm.Binomial("y", [4, 6], u, observed=[3, 2]),
    ),
    Likelihood(
        pm.NegativeBinomial, 1, BINOMIAL,
        statistics=lambda y, n: (n, y),
        log_base=lambda y, n: log_rising(n, y) - gammaln(y + 1.0),
        predictive=lambda a, b, n: ("BetaNegativeBinomial", {"alpha": a, "beta": b, "r": n}),
        example=lambda u: pm.NegativeBinomial("y", n=2.5, p=u, observed=[4, 0]),
    ),
    Likelihood(
        pm.Geometric, 0, BINOMIAL,
        statistics=lambda y: (1.0, y - 1),
        predictive=lambda a, b: ("BetaGeometric", {"alpha": a, "beta": b}),
        example=lambda u: pm.Geometric("y", u, observed=[1, 4]),
    ),
]  # fmt: skip
