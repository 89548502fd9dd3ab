"""The numbers behind each named distribution, from SciPy where it has them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.graph.basic import Variable
from scipy.special import betaln

from pymc_conjugate.gaussian.dense import pieces
from pymc_conjugate.graph import Array, Rng, Shape, Value, solve_lower
from pymc_conjugate.graph.special import LOG_2PI, gammaln, log_det, log_rising, log_student
from pymc_conjugate.rules import beta, dirichlet, gamma, truncation, wishart

_MOST_COUNTS = 10**7

type Frozen = Any  # one of SciPy's distributions, with its parameters


@dataclass(frozen=True)
class Law:
    """Whatever is known in closed form. Means, spreads, quantiles and `cdf` are elementwise."""

    logp: Callable[[Value], Value] | None = None
    draw: Callable[[Rng, Shape], Array] | None = None
    mean: Callable[[], Array] | None = None
    std: Callable[[], Array] | None = None
    ppf: Callable[[Array], Array] | None = None
    dist: Callable[..., Variable] | None = None
    cdf: Callable[[Array], Array] | None = None

    def completed_by(self, other: Self) -> Self:
        return replace(other, **{name: f for name, f in vars(self).items() if f is not None})


def _of(frozen: Frozen) -> Law:
    logp = frozen.logpmf if hasattr(frozen.dist, "logpmf") else frozen.logpdf
    return replace(_marginals(frozen), logp=logp, draw=lambda rng, size: frozen.rvs(size, rng))


def _marginals(frozen: Frozen) -> Law:
    return Law(mean=frozen.mean, std=frozen.std, ppf=frozen.ppf, cdf=frozen.cdf)


def _dirichlet(a: Array) -> Law:
    return _marginals(scipy.stats.beta(a, a.sum(-1, keepdims=True) - a))


def _generalized_dirichlet(alpha: Array, beta: Array) -> Law:
    def moment(k: int) -> Array:
        own = scipy.special.poch(alpha, k) / scipy.special.poch(alpha + beta, k)
        rest = scipy.special.poch(beta, k) / scipy.special.poch(alpha + beta, k)
        one = np.ones_like(own[..., :1])
        return np.concatenate([own, one], -1) * np.concatenate([one, np.cumprod(rest, -1)], -1)

    return Law(mean=lambda: moment(1), std=lambda: np.sqrt(moment(2) - moment(1) ** 2))


def _categorical(p: Array) -> Law:
    k = np.arange(p.shape[-1])

    def ppf(level: Array) -> Array:
        return np.minimum((np.cumsum(p, -1) < np.asarray(level)[..., None]).sum(-1), k[-1])

    def logp(y: Array) -> Array:
        return np.log((p * (y[..., None] == k)).sum(-1))

    def cdf(x: Array) -> Array:
        return (p * (k <= x[..., None])).sum(-1)

    mean, sd = p @ k, np.sqrt(p @ k**2 - (p @ k) ** 2)
    return Law(
        logp, lambda rng, size: ppf(rng.random(size)), lambda: mean, lambda: sd, ppf, cdf=cdf
    )


def _dirichlet_multinomial(n: Array, a: Array) -> Law:
    def draw(rng: Rng, size: Shape) -> Array:
        return rng.multinomial(n.astype(int), dirichlet.Dirichlet().draw(rng, size, a))

    marginals = _marginals(scipy.stats.betabinom(n[..., None], a, a.sum(-1, keepdims=True) - a))
    logp = partial(scipy.stats.dirichlet_multinomial.logpmf, alpha=a, n=n)
    return replace(marginals, logp=logp, draw=draw)


def _elliptical(mu: Array, scale: Array, nu: Value = None) -> Law:
    """A multivariate Normal, or with `nu` a Student-t."""
    root, size = np.linalg.cholesky(scale), scale.shape[-1]
    spread = np.sqrt(np.diagonal(scale, axis1=-2, axis2=-1))

    def logp(x: Array) -> Array:
        squares = (solve_lower(root, (x - mu)[..., None]) ** 2).sum((-2, -1))
        if nu is None:
            return -(squares + log_det(scale) + size * LOG_2PI) / 2
        return log_student(squares, log_det(scale), nu, size)

    def draw(rng: Rng, shape: Shape) -> Array:
        noise = np.einsum("...ij,...j->...i", root, rng.standard_normal(shape))
        scaling = 1 if nu is None else np.sqrt(nu / rng.chisquare(nu, shape[:-1]))[..., None]
        return mu + noise * scaling

    standard = scipy.stats.norm if nu is None else partial(scipy.stats.t, nu[..., None])
    frozen = standard(mu, spread)
    return replace(_marginals(frozen), logp=logp, draw=draw)


def _wishart(nu: Array, V: Array) -> Law:
    diagonal = np.diagonal(V, axis1=-2, axis2=-1)
    nus = nu[..., None, None]
    variance = nus * (V**2 + diagonal[..., None] * diagonal[..., None, :])
    dist = partial(pm.Wishart.dist, pt.as_tensor(nu * 1.0), V)  # PyMC would round a plain nu
    return Law(mean=lambda: nus * V, std=lambda: np.sqrt(variance), dist=dist)


def _inverse_wishart(nu: Array, psi: Array) -> Law:
    size, family = psi.shape[-1], wishart.Wishart()
    diagonal = np.diagonal(psi, axis1=-2, axis2=-1)
    k = nu[..., None, None] - size
    variance = (k + 1) * psi**2 + (k - 1) * diagonal[..., None] * diagonal[..., None, :]
    return Law(
        lambda x: family.log_density(np.linalg.inv(x), nu, psi) - (size + 1) * log_det(x),
        lambda rng, shape: np.linalg.inv(family.draw(rng, shape, nu, psi)),
        lambda: np.where(k > 1, psi / (k - 1), np.nan),
        lambda: np.sqrt(np.where(k > 3, variance / (k * (k - 1) ** 2 * (k - 3)), np.inf)),
    )


def _by_moments(
    log_moment: Callable[[int], Array], ppf: Callable, dist: Callable | None = None
) -> Law:
    def std() -> Array:
        return np.exp(log_moment(1)) * np.sqrt(np.expm1(log_moment(2) - 2 * log_moment(1)))

    return Law(mean=lambda: np.exp(log_moment(1)), std=std, ppf=ppf, dist=dist)


def _between(log_integral: Callable[[Array, Array], Array], lower: Array, upper: Array) -> Law:
    """The distribution function, from the integral of a kernel between two bounds."""

    def cdf(x: Array) -> Array:
        share = np.exp(log_integral(lower, np.clip(x, lower, upper)) - log_integral(lower, upper))
        return np.where(x > lower, share, 0.0)

    return Law(cdf=cdf)


def _truncated_beta(alpha: Array, beta_: Array, lower: Array, upper: Array) -> Law:
    log_integral = beta.TruncatedBeta().log_normalizer
    whole = log_integral(alpha, beta_, lower, upper)
    return _by_moments(
        lambda k: log_integral(alpha + k, beta_, lower, upper) - whole,
        lambda level: truncation.quantile(truncation.BETA, level, lower, upper, alpha, beta_),
        lambda **kw: pm.Truncated.dist(pm.Beta.dist(alpha, beta_), lower, upper, **kw),
    ).completed_by(_between(partial(log_integral, alpha, beta_), lower, upper))


def _truncated_gamma(power: float, alpha: Array, rate: Array, lower: Array, upper: Array) -> Law:
    family = gamma.TruncatedGamma(power)
    base = {1: pm.Gamma, -1: pm.InverseGamma}.get(power)  # type: ignore[call-overload]

    def ppf(level: Array) -> Array:
        return np.where(level < 1, family.quantile(level, alpha, rate, lower, upper), upper)

    def log_moment(k: int) -> Array:
        shape = alpha + k / power
        whole = family.log_normalizer(alpha, rate, lower, upper)
        exact = family.log_normalizer(shape, rate, lower, upper) - whole
        if (shape > 0).all():
            return exact
        # The incomplete gamma function needs a positive shape, so integrate the quantiles.
        found, _ = scipy.integrate.quad_vec(lambda q: ppf(np.asarray(q)) ** k, 0, 1, limit=200)
        return np.where(shape > 0, exact, np.where(np.isfinite(upper), np.log(found), np.inf))

    dist = base and (lambda **kw: pm.Truncated.dist(base.dist(alpha, rate), lower, upper, **kw))
    below = _between(partial(family.log_normalizer, alpha, rate), lower, upper)
    return _by_moments(log_moment, ppf, dist).completed_by(below)


def _beta_negative_binomial(a: Array, b: Array, r: Value, shift: int) -> Law:
    variance = r * b * (r + a - 1) * (a + b - 1) / ((a - 2) * (a - 1) ** 2)
    mean = shift + np.where(a > 1, r * b / (a - 1), np.inf)

    def cdf(x: Array) -> Array:
        """The sum of the probabilities up to x, a block of counts at a time."""
        total = np.zeros(np.broadcast(x, mean).shape)
        last = x[np.isfinite(x)].max(initial=0)
        if last > _MOST_COUNTS:
            raise ValueError(f"This `cdf` sums each count, and takes none above {_MOST_COUNTS:,}.")
        for counts in pieces(np.arange(last + 1), total.size):
            k = counts.reshape(-1, *(1,) * total.ndim)
            logs = log_rising(r, k) - gammaln(k + 1) + betaln(a + r, b + k) - betaln(a, b)
            total += (np.exp(logs) * (k + shift <= x)).sum(axis=0)
        return np.where(x == np.inf, 1.0, total)

    return Law(mean=lambda: mean, std=lambda: np.sqrt(np.where(a > 2, variance, np.inf)), cdf=cdf)


def _shifted(shift: Array, frozen: Frozen, base: type[pm.Discrete], *params: Array) -> Law:
    def dist(**kwargs: object) -> Variable:
        return pm.CustomDist.dist(
            shift,
            *params,
            logp=lambda y, shift, *params: pm.logp(base.dist(*params), y - shift),
            dist=lambda shift, *rest: shift + base.dist(*rest[:-1], size=rest[-1]),
            **kwargs,
        )

    shift = shift.astype(int)
    law = Law(std=frozen.std, dist=dist, cdf=lambda x: frozen.cdf(x - shift))
    return replace(law, mean=lambda: shift + frozen.mean(), ppf=lambda q: shift + frozen.ppf(q))


def _log_student(nu: Array, mu: Array, sigma: Array) -> Law:
    t = scipy.stats.t(nu, mu, sigma)
    return Law(
        lambda y: np.where(y > 0, t.logpdf(np.log(y)) - np.log(y), -np.inf),
        lambda rng, size: np.exp(t.rvs(size, random_state=rng)),
        lambda: np.inf * sigma,
        lambda: np.inf * sigma,
        lambda level: np.exp(t.ppf(level)),
        lambda **kw: pt.exp(pm.StudentT.dist(nu, mu=mu, sigma=sigma, **kw)),
        lambda x: t.cdf(np.log(np.maximum(x, 0))),
    )


def _von_mises(mu: Array, kappa: Array) -> Law:
    """The circular mean and standard deviation."""
    length = scipy.special.i1e(kappa) / scipy.special.i0e(kappa)
    turns = scipy.stats.vonmises(kappa, mu).cdf

    def cdf(x: Array) -> Array:
        return turns(np.clip(x, -np.pi, np.pi)) - turns(-np.pi)

    return Law(mean=lambda: mu, std=lambda: np.sqrt(-2 * np.log(length)), cdf=cdf)


def _table() -> dict[str, Callable[..., Law]]:
    s = scipy.stats
    return {
        "Bernoulli": lambda p: _of(s.bernoulli(p)),
        "Beta": lambda a, b: _of(s.beta(a, b)),
        "BetaBinomial": lambda n, a, b: _of(s.betabinom(n.astype(int), a, b)),
        "BetaGeometric": lambda a, b: _beta_negative_binomial(a, b, 1, 1),
        "BetaNegativeBinomial": lambda a, b, r: _beta_negative_binomial(a, b, r, 0),
        "BetaPrime": lambda a, b, scale: _of(s.betaprime(a, b, scale=scale)),
        "Burr": lambda c, d, scale: _of(s.burr12(c, d, scale=scale)),
        "Categorical": _categorical,
        "Dirichlet": _dirichlet,
        "DirichletMultinomial": _dirichlet_multinomial,
        "Gamma": lambda a, b: _of(s.gamma(a, scale=1 / b)),
        "GammaPower": lambda a, b, q: _of(s.gengamma(a, q, scale=b ** (-1 / q))),
        "GeneralizedDirichlet": _generalized_dirichlet,
        "InverseGamma": lambda a, b: _of(s.invgamma(a, scale=b)),
        "InverseWishart": _inverse_wishart,
        "LogNormal": lambda mu, sigma: _of(s.lognorm(sigma, scale=np.exp(mu))),
        "LogStudentT": _log_student,
        "Lomax": lambda a, scale: _of(s.lomax(a, scale=scale)),
        "MvNormal": _elliptical,
        "MvStudentT": lambda nu, mu, scale: _elliptical(mu, scale, nu),
        "NegativeBinomial": lambda mu, a: _of(s.nbinom(a, a / (a + mu))),
        "Normal": lambda mu, sigma: _of(s.norm(mu, sigma)),
        "Pareto": lambda a, m: _of(s.pareto(a, scale=m)),
        "ShiftedBetaBinomial": lambda y, n, a, b: _shifted(
            y, s.betabinom(n.astype(int), a, b), pm.BetaBinomial, a, b, n.astype(int)
        ),
        "ShiftedBinomial": lambda y, n, p: _shifted(
            y, s.binom(n.astype(int), p), pm.Binomial, n.astype(int), p
        ),
        "ShiftedMultinomial": lambda y, n, p: _shifted(
            y, s.binom(n.astype(int)[..., None], p), pm.Multinomial, n.astype(int), p
        ),
        "ShiftedNegativeBinomial": lambda y, n, p: _shifted(
            y, s.nbinom(n, p), pm.NegativeBinomial, n * (1 - p) / p, n
        ),
        "ShiftedPoisson": lambda y, mu: _shifted(y, s.poisson(mu), pm.Poisson, mu),
        "StudentT": lambda nu, mu, sigma: _of(s.t(nu, mu, sigma)),
        "TruncatedBeta": _truncated_beta,
        "TruncatedGamma": partial(_truncated_gamma, 1.0),
        "TruncatedGammaPower": lambda *p: _truncated_gamma(float(p[4].flat[0]), *p[:4]),
        "TruncatedInverseGamma": partial(_truncated_gamma, -1.0),
        "TruncatedNormal": lambda mu, sigma, a, b: _of(
            s.truncnorm((a - mu) / sigma, (b - mu) / sigma, mu, sigma)
        ),
        "VonMises": _von_mises,
        "Wishart": _wishart,
    }


def law_of(name: str, params: dict[str, Array]) -> Law:
    """What is known of a distribution by its name. `params` are in the table's order."""
    make = _table().get(name)
    with np.errstate(all="ignore"):
        law = Law() if make is None else make(*params.values())
    if law.dist is None and hasattr(getattr(pm, name, None), "dist"):
        return replace(law, dist=lambda **kwargs: getattr(pm, name).dist(**params, **kwargs))
    return law
