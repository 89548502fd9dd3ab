"""Priors on a rate or a scale, and likelihoods of the shape u^h exp(-t u), with u = c z^q."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value
from pymc_conjugate.graph.special import LOG_2PI, TINY, gammaln, log_rising, xlogy
from pymc_conjugate.rules import truncation
from pymc_conjugate.rules.base import GAMMA, Family, Likelihood, Named, Params, Total, is_within


class Gamma(Family):
    """z^q ~ Gamma(a, b) becomes Gamma(a + h, b + t)."""

    distribution = pm.Gamma
    kernel, natural = GAMMA, True
    parameters: tuple[str, ...] = ("alpha", "beta")
    example = partial(pm.Gamma, "z", 3, 2)

    def update(self, prior: Params, statistics: Params) -> Params:
        return prior[0] + statistics[0], prior[1] + statistics[1], *prior[2:]

    def log_kernel(self, z: Value, *params: Value) -> Value:
        return xlogy(params[0] * self.q - 1, z) - params[1] * z**self.q

    def log_normalizer(self, *params: Value) -> Value:
        a, b = params
        return np.where(a > 0, gammaln(a) - a * np.log(b), np.nan) - np.log(abs(self.q))

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        (a, b, *_), (h, t) = prior, statistics
        rates = total(
            lambda a, b, t, h: (a + h) * np.log1p(t / b) + h * np.log(b), (a, b), (t,), (h,)
        )
        return total(log_rising, (a,), (h,)) - rates

    def _from_rate(self, u: Array) -> Array:
        np.maximum(u, TINY, out=u)
        return u if self.q == 1 else u ** (1 / self.q)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        u = rng.standard_gamma(params[0], size)
        u /= params[1]
        return self._from_rate(u)

    def closed_form(self, *params: Value) -> Named:
        named = dict(zip(self.parameters, params))
        name = {1: "Gamma", -1: "InverseGamma"}.get(self.q)  # type: ignore[call-overload]
        return (name, named) if name else ("GammaPower", named | {"power": self.q})


class Exponential(Gamma):
    """Exponential(b) is Gamma(1, b)."""

    distribution = pm.Exponential
    example = partial(pm.Exponential, "z", 2)

    def prior(self, *params: Value) -> Params | None:
        return 1.0, *params


class InverseGamma(Gamma):
    """The reciprocal of a Gamma."""

    distribution, exponent = pm.InverseGamma, -1.0
    example = partial(pm.InverseGamma, "z", 3, 2)


class HalfFlat(Gamma):
    """A flat density on z is the improper Gamma(1/q, 0) on z^q."""

    distribution, exponent = pm.HalfFlat, None
    example = partial(pm.HalfFlat, "z")

    def prior(self, *params: Value) -> Params | None:
        return 1 / self.q, 0.0

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        return total(self.log_normalizer, self.update(prior, statistics))


class TruncatedGamma(Gamma):
    """The same update, between the same bounds."""

    distribution, natural = (pm.Truncated, pm.Gamma), False
    parameters = ("alpha", "beta", "lower", "upper")
    example = partial(truncation.example, pm.Gamma, (3, 2), 0.5, 2)

    def prior(self, *params: Value) -> Params | None:
        return *params[:2], np.maximum(params[2], 0.0), params[3]

    def _standard_bounds(self, b: Value, lower: Value, upper: Value) -> Params:
        bounds = (lower, upper) if self.q > 0 else (upper, lower)
        with np.errstate(divide="ignore"):
            return tuple(b * np.minimum(np.power(bound * 1.0, self.q), 1e150) for bound in bounds)

    def _log_mass(self, a: Value, *rest: Value) -> Value:
        return truncation.gamma_log_mass(*self._standard_bounds(*rest), a)

    def log_normalizer(self, *params: Value) -> Value:
        return super().log_normalizer(*params[:2]) + self._log_mass(*params)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        masses = self._log_mass(*self.update(prior, statistics)), self._log_mass(*prior)
        return super().log_ratio(prior, statistics, total) + total(np.subtract, masses)

    def quantile(self, level: Array, a: Array, b: Array, lower: Array, upper: Array) -> Array:
        level = level if self.q > 0 else 1 - level
        x = truncation.quantile(truncation.GAMMA, level, *self._standard_bounds(b, lower, upper), a)
        return np.clip(self._from_rate(np.asarray(x / b)), lower, upper)

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        return self.quantile(rng.random(size), *params)

    def closed_form(self, *params: Value) -> Named:
        name, named = super().closed_form(*params)
        return f"Truncated{name}", named


class TruncatedExponential(TruncatedGamma):
    """A truncated Gamma(1, b)."""

    distribution = (pm.Truncated, pm.Exponential)
    example = partial(truncation.example, pm.Exponential, (2,), 0.5, 3)

    def prior(self, *params: Value) -> Params | None:
        return super().prior(1.0, *params)


class TruncatedInverseGamma(TruncatedGamma):
    """The reciprocal of a truncated Gamma."""

    distribution, exponent = (pm.Truncated, pm.InverseGamma), -1.0
    example = partial(truncation.example, pm.InverseGamma, (3, 2), 0.5, 2)


class Uniform(TruncatedGamma):
    """A Uniform on positive z is a truncated Gamma(1/q, 0) on z^q."""

    distribution, exponent = pm.Uniform, None
    example = partial(pm.Uniform, "z", 0.5, 2)

    def prior(self, *params: Value) -> Params | None:
        return (1 / self.q, 0.0, *params) if is_within(params[0], 0, np.inf) else None

    def update(self, prior: Params, statistics: Params) -> Params:
        a, b, lower, upper = super().update(prior, statistics)
        # Without data the rate is 0. One that changes the density by under 1e-13 stands for it.
        return a, np.maximum(b, 1e-13 / upper**self.q) if self.q > 0 else b, lower, upper

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        posterior = self.log_normalizer(*self.update(prior, statistics))
        return total(np.subtract, (posterior, np.log(prior[3] - prior[2])))


FAMILIES = [
    Gamma, Exponential, InverseGamma, HalfFlat, TruncatedGamma, TruncatedExponential,
    TruncatedInverseGamma, Uniform,
]  # fmt: skip


def _student(a: Value, b: Value, mu: Value) -> dict[str, Value]:
    return {"nu": 2 * a, "mu": mu, "sigma": np.sqrt(b / a)}


def _weibull_base(y: Value, k: Value) -> Value:
    return np.log(k) + xlogy(k - 1, y)


def _right_censored(*params: Value) -> Params | None:
    """Without the lower bound, if it can censor nothing."""
    *others, lower, upper = params
    return (*others, upper) if is_within(lower, -np.inf, 0) else None


def _censored_weibull(k: Value, scale: Value, lower: Value, upper: Value) -> Params | None:
    return _right_censored(k, scale ** (-1.0 * k), lower, upper)


_TIMES = [0.7, 2.0, 1.4]

LIKELIHOODS = [
    Likelihood(
        pm.Poisson, 0, GAMMA,
        statistics=lambda y: (y, 1.0),
        log_base=lambda y: -gammaln(y + 1.0),
        predictive=lambda a, b: ("NegativeBinomial", {"mu": a / b, "alpha": a}),
        example=lambda u: pm.Poisson("y", u, observed=[3, 0, 2]),
    ),
    Likelihood(
        pm.Exponential, 0, GAMMA,
        statistics=lambda y: (1.0, y),
        predictive=lambda a, b: ("Lomax", {"alpha": a, "scale": b}),
        example=lambda u: pm.Exponential("y", u, observed=_TIMES),
    ),
    Likelihood(
        pm.Gamma, 1, GAMMA,
        statistics=lambda y, k: (k, y),
        log_base=lambda y, k: xlogy(k - 1, y) - gammaln(k),
        predictive=lambda a, b, k: ("BetaPrime", {"alpha": k, "beta": a, "scale": b}),
        example=lambda u: pm.Gamma("y", 2.5, u, observed=_TIMES),
    ),
    Likelihood(
        pm.InverseGamma, 1, GAMMA,
        statistics=lambda y, k: (k, 1 / y),
        log_base=lambda y, k: -(k + 1) * np.log(y) - gammaln(k),
        predictive=lambda a, b, k: ("BetaPrime", {"alpha": a, "beta": k, "scale": 1 / b}),
        example=lambda u: pm.InverseGamma("y", 2.5, u, observed=_TIMES),
    ),
    Likelihood(
        pm.Weibull, 1, GAMMA,
        reparameterise=lambda k, scale: (k, scale ** (-1.0 * k)),
        statistics=lambda y, k: (1.0, y**k),
        log_base=_weibull_base,
        predictive=lambda a, b, k: ("Burr", {"c": k, "d": a, "scale": b ** (1 / k)}),
        example=lambda u: pm.Weibull("y", 1.5, u ** (-1 / 1.5), observed=_TIMES),
    ),
    Likelihood(
        pm.Laplace, 1, GAMMA,
        reparameterise=lambda mu, b: (mu, 1 / b),
        statistics=lambda y, mu: (1.0, abs(y - mu)),
        log_base=lambda y, mu: -np.log(2),
        example=lambda u: pm.Laplace("y", 1, 1 / u, observed=_TIMES),
    ),
    Likelihood(
        pm.Normal, 1, GAMMA,
        reparameterise=lambda mu, sigma: (mu, sigma**-2.0),
        statistics=lambda y, mu: (0.5, (y - mu) ** 2 / 2),
        log_base=lambda y, mu: -LOG_2PI / 2,
        predictive=lambda a, b, mu: ("StudentT", _student(a, b, mu)),
        example=lambda u: pm.Normal("y", 1, tau=u, observed=_TIMES),
    ),
    Likelihood(
        pm.LogNormal, 1, GAMMA,
        reparameterise=lambda mu, sigma: (mu, sigma**-2.0),
        statistics=lambda y, mu: (0.5, (np.log(y) - mu) ** 2 / 2),
        log_base=lambda y, mu: -LOG_2PI / 2 - np.log(y),
        predictive=lambda a, b, mu: ("LogStudentT", _student(a, b, mu)),
        example=lambda u: pm.LogNormal("y", 1, tau=u, observed=_TIMES),
    ),
    Likelihood(
        pm.Pareto, 0, GAMMA,
        statistics=lambda y, m: (1.0, np.log(y / m)),
        log_base=lambda y, m: -np.log(y),
        example=lambda u: pm.Pareto("y", u, 0.5, observed=_TIMES),
    ),
    Likelihood(
        (pm.Censored, pm.Exponential), 0, GAMMA,
        reparameterise=_right_censored,
        statistics=lambda y, bound: ((y < bound) * 1.0, y),
        example=lambda u: pm.Censored("y", pm.Exponential.dist(u), None, 2, observed=_TIMES),
    ),
    Likelihood(
        (pm.Censored, pm.Weibull), 1, GAMMA,
        reparameterise=_censored_weibull,
        statistics=lambda y, k, bound: ((y < bound) * 1.0, y**k),
        log_base=lambda y, k, bound: np.where(y < bound, _weibull_base(y, k), 0.0),
        example=lambda u: pm.Censored("y", pm.Weibull.dist(2, u**-0.5), None, 2, observed=_TIMES),
    ),
]  # fmt: skip
