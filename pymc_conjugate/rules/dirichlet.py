"""Priors on a vector of probabilities, and likelihoods of the shape Π p_k^n_k."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.graph.special import TINY, gammaln, log_rising, xlogy
from pymc_conjugate.rules.base import COUNTS, Family, Likelihood, Named, Params, Total
from pymc_conjugate.rules.beta import Beta, draw_beta


class Dirichlet(Family):
    """Dirichlet(a) becomes Dirichlet(a + n)."""

    distribution, kernel, parameters, event_ndim, natural = pm.Dirichlet, COUNTS, ("a",), 1, True
    example = partial(pm.Dirichlet, "z", [1, 2, 0.7])

    def update(self, prior: Params, statistics: Params) -> Params:
        return (prior[0] + statistics[0],)

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return xlogy(params[0] - 1, z).sum(-1)

    def log_normalizer(self, *params: Value) -> Value:
        return gammaln(params[0]).sum(-1) - gammaln(params[0].sum(-1))

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        (a,), (n,) = prior, statistics
        return total(log_rising, (a,), (n,)) - total(log_rising, (a.sum(-1),), (n.sum(-1),))

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        (a,) = params
        if a.max(-1, initial=0).min(initial=1) > 0.1:
            x = rng.standard_gamma(a, size)
        else:  # every cell could underflow, so use Gamma(a) = Gamma(a + 1) U^(1/a) in logarithms
            logs = np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
            x = np.exp(logs - logs.max(-1, keepdims=True))
        x /= np.einsum("...k->...", x)[..., None]
        return np.maximum(x, TINY, out=x)


def _later(x: Value) -> Value:
    """For each cell but the last, the sum of the cells after it."""
    return np.cumsum(x[..., ::-1], -1)[..., -2::-1]


class StickBreaking(Family):
    """Each break v_k ~ Beta(1, α) becomes Beta(1 + n_k, α + Σ_{j>k} n_j)."""

    distribution, kernel, event_ndim = pm.StickBreakingWeights, COUNTS, 1
    parameters = ("alpha", "beta")
    example = partial(pm.StickBreakingWeights, "z", 2, 2)

    def prior(self, *params: Value) -> Params | None:
        return np.ones(1), params[0][..., None]

    def update(self, prior: Params, statistics: Params) -> Params:
        return Beta().update(prior, (statistics[0][..., :-1], _later(statistics[0])))

    def log_density(self, z: Value, *params: Value) -> Value:
        stick = z[..., :-1] + _later(z)
        return (Beta().log_density(z[..., :-1] / stick, *params) - np.log(stick)).sum(-1)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        return Beta().log_ratio(prior, (statistics[0][..., :-1], _later(statistics[0])), total)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        breaks = draw_beta(rng, (*size[:-1], size[-1] - 1), *params)
        weights = np.ones(size)
        weights[..., :-1] = breaks
        weights[..., 1:] *= np.cumprod(1 - breaks, axis=-1)
        return np.maximum(weights, TINY)

    def closed_form(self, *params: Value) -> Named:
        return "GeneralizedDirichlet", dict(zip(self.parameters, params))


FAMILIES = [Dirichlet, StickBreaking]

LIKELIHOODS = [
    Likelihood(
        pm.Categorical, 0, COUNTS,
        selects=True,
        statistics=lambda y: (1.0,),
        predictive=lambda a: ("Categorical", {"p": a / a.sum(-1, keepdims=True)}),
        example=lambda u: pm.Categorical("y", u, observed=[0, 2, 2, 1]),
    ),
    Likelihood(
        pm.Multinomial, 1, COUNTS,
        statistics=lambda y, n: (y,),
        log_base=lambda y, n: gammaln(n + 1.0) - gammaln(y + 1.0).sum(-1),
        predictive=lambda a, n: ("DirichletMultinomial", {"n": n, "a": a}),
        example=lambda u: pm.Multinomial("y", [3, 4], u, observed=[[0, 2, 1], [3, 1, 0]]),
    ),
]  # fmt: skip
