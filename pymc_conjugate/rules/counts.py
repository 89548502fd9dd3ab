"""An unknown count z, of which y were seen once. The posterior is y plus the unseen rest.

The first statistic counts observations. With more than one the pairs do not hold, and their
ratios are NaN.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm
import scipy

from pymc_conjugate.graph import Array, Expr, Rng, Shape, Value, as_expr, ops
from pymc_conjugate.graph.core import unwrapped
from pymc_conjugate.graph.special import gammaln, log_choose, log_rising, xlogy
from pymc_conjugate.rules.base import Family, Kernel, Likelihood, Named, Params, Total


def _log_falling(n: Value, k: Value) -> Value:
    return gammaln(n + 1.0) - gammaln(np.maximum(n - k + 1.0, 0.0))


THINNING = Kernel("thinning", lambda u, once, y, p: _log_falling(u, y) + xlogy(u - y, 1 - p))
URN = Kernel(
    "urn",
    lambda u, once, y, n, size: (
        log_choose(u, y) + log_choose(size - u, n - y) - log_choose(size, n)
    ),
)


class _Unseen(Family):
    """The parameters are the count seen, then those of the distribution of the rest."""

    kernel = THINNING
    in_scipy: str

    def prior(self, *params: Value) -> Params | None:
        return 0.0, *params

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        raise NotImplementedError

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        penalty = total(lambda n: np.where(n > 1, np.nan, 0.0), statistics[:1])
        return total(lambda x: x, (self._ratio(prior[1:], *statistics[1:]),)) + penalty

    def log_density(self, z: Value, *params: Value) -> Value:
        return getattr(scipy.stats, self.in_scipy).logpmf(z - params[0], *params[1:])

    def closed_form(self, *params: Value) -> Named:
        name, named = super().closed_form(*params)
        return f"Shifted{name}", named


class Poisson(_Unseen):
    """z - y ~ Poisson(λ (1 - p))."""

    distribution, parameters = pm.Poisson, ("shift", "mu")
    example = partial(pm.Poisson, "z", 6)
    in_scipy = "poisson"

    def update(self, prior: Params, statistics: Params) -> Params:
        return statistics[1], prior[1] * (1 - statistics[2])

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        (mu,), (y, p) = prior, statistics
        return xlogy(y, mu) - mu * p

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return params[0] + rng.poisson(params[1], size)


class Binomial(_Unseen):
    """z - y ~ Binomial(M - y, q (1 - p) / (1 - q p))."""

    distribution, parameters = pm.Binomial, ("shift", "n", "p")
    example = partial(pm.Binomial, "z", 12, 0.5)
    in_scipy = "binom"

    def update(self, prior: Params, statistics: Params) -> Params:
        (_, size, q), (_, y, p) = prior, statistics
        return y, size - y, q * (1 - p) / np.maximum(1 - q * p, 1e-300)

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        (size, q), (y, p) = prior, statistics
        return _log_falling(size, y) + xlogy(y, q) + xlogy(size - y, 1 - q * p)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return params[0] + rng.binomial(params[1].astype(int), params[2], size)


class NegativeBinomial(_Unseen):
    """z - y ~ NegativeBinomial(r + y, 1 - (1 - q)(1 - p))."""

    distribution, parameters = pm.NegativeBinomial, ("shift", "n", "p")
    example = partial(pm.NegativeBinomial, "z", n=3, p=0.4)
    in_scipy = "nbinom"

    def update(self, prior: Params, statistics: Params) -> Params:
        (_, r, q), (_, y, p) = prior, statistics
        return y, r + y, q + p * (1 - q)

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        (r, q), (y, p) = prior, statistics
        prior_terms = log_rising(r * 1.0, y) + r * np.log(q) + xlogy(y, 1 - q)
        return prior_terms - (r + y) * np.log(q + p * (1 - q))

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return params[0] + rng.negative_binomial(params[1], params[2], size)


class Multinomial(_Unseen):
    """z - y ~ Multinomial(M - Σy, ∝ w (1 - p))."""

    distribution, parameters, event_ndim = pm.Multinomial, ("shift", "n", "p"), 1
    example = partial(pm.Multinomial, "z", 12, [0.3, 0.3, 0.4])

    def parameter_ndims(self, count: int) -> Sequence[int]:
        return 1, 0, 1

    def update(self, prior: Params, statistics: Params) -> Params:
        (_, size, w), (_, y, p) = prior, statistics
        unseen = w * (1 - p)
        return y, size - y.sum(-1), unseen / unseen.sum(-1)[..., None]

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        (size, w), (y, p) = prior, statistics
        seen = y.sum(-1)
        unseen = xlogy(size - seen, (w * (1 - p)).sum(-1))
        return _log_falling(size, seen) + xlogy(y, w).sum(-1) + unseen

    def log_density(self, z: Value, *params: Value) -> Value:
        shift, size, w = params
        return gammaln(size + 1.0) + (xlogy(z - shift, w) - gammaln(z - shift + 1.0)).sum(-1)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return params[0] + rng.multinomial(params[1].astype(int), params[2], size[:-1])


class BetaBinomial(_Unseen):
    """After y in a sample of n from all M: z - y ~ BetaBinomial(M - n, a + y, b + n - y)."""

    distribution, kernel, parameters = pm.BetaBinomial, URN, ("shift", "n", "alpha", "beta")
    example = partial(pm.BetaBinomial, "z", n=12, alpha=2, beta=3)
    in_scipy = "betabinom"

    def prior(self, *params: Value) -> Params | None:
        return None if as_expr(params[0]).deps else super().prior(*params)

    def update(self, prior: Params, statistics: Params) -> Params:
        (_, size, a, b), (_, y, n, _) = prior, statistics
        return y, size - n, a + y, b + n - y

    def _ratio(self, prior: Params, *statistics: Value) -> Value:
        (size, a, b), (y, n, urn) = prior, statistics
        ratio = log_rising(a * 1.0, y) + log_rising(b * 1.0, n - y) - log_rising(a + b * 1.0, n)
        return np.where(np.equal(urn, size) | np.equal(urn, 0), log_choose(n, y) + ratio, np.nan)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return params[0] + rng.binomial(params[1].astype(int), rng.beta(params[2], params[3], size))


def _with_urn_size(good: Expr, bad: Expr, n: Expr) -> Params | None:
    """PyMC stores k and N - k."""
    bad = unwrapped(bad)
    is_rest = bad.op is ops.SUBTRACT and unwrapped(bad.args[1]) is unwrapped(good)
    if not is_rest or bad.args[0].deps:
        return None
    return good, bad.args[0], n


FAMILIES = [Poisson, Binomial, NegativeBinomial, Multinomial, BetaBinomial]

LIKELIHOODS = [
    Likelihood(
        pm.Binomial, 0, THINNING,
        statistics=lambda y, p: (1.0, y, p),
        log_base=lambda y, p: xlogy(y, p) - gammaln(y + 1.0),
        example=lambda u: pm.Binomial("y", u, 0.4, observed=np.full(u.type.shape, 2)),
    ),
    Likelihood(
        pm.HyperGeometric, 0, URN,
        reparameterise=_with_urn_size,
        statistics=lambda y, size, n: (1.0, y, n, size),
        example=lambda u: pm.HyperGeometric("y", N=12, k=u, n=5, observed=3),
    ),
]  # fmt: skip
