"""Masses and quantiles of Normal, Gamma and Beta distributions between bounds, far into a tail."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import scipy
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Array, Rng, Shape, Value, core, ops, to_pytensor
from pymc_conjugate.graph.special import as_function, gammaln, log_ndtr
from pymc_conjugate.rules.base import Params

_UNDERFLOW = 1e-250
_FAR = 1e30  # stands for an infinite bound, which would spoil gradients


def _lower_side(mu: Value, sigma: Value, lower: Value, upper: Value) -> tuple[Value, Value, Value]:
    """A sign, and the log CDF at the two bounds after reflecting by it into the lower tail."""
    a = (np.maximum(lower, -_FAR) - mu) / sigma
    b = (np.minimum(upper, _FAR) - mu) / sigma
    flip = a > 0
    low, high = np.where(flip, -b, a), np.where(flip, -a, b)
    return np.where(flip, -1.0, 1.0), log_ndtr(low), log_ndtr(high)


def normal_log_mass(mu: Value, sigma: Value, lower: Value, upper: Value) -> Value:
    _, low, high = _lower_side(mu, sigma, lower, upper)
    return high + np.log(-np.expm1(low - high))


def normal_draw(
    rng: Rng, size: Shape, mu: Array, sigma: Array, lower: Array, upper: Array
) -> Array:
    sign, low, high = _lower_side(mu, sigma, lower, upper)
    level = high + np.log1p(rng.random(size) * np.expm1(low - high))
    return np.clip(mu + sign * sigma * scipy.special.ndtri_exp(level), lower, upper)


class Standard(NamedTuple):
    """A distribution whose density is log-concave after mapping its support onto the line."""

    cdf: Callable[..., Value]
    sf: Callable[..., Value]
    ppf: Callable[..., Array]
    isf: Callable[..., Array]
    to_line: Callable[[Value], Value]
    from_line: Callable[[Value], Value]
    log_density: Callable[..., Value]  # on the line
    slope: Callable[..., Value]
    largest: float


GAMMA = Standard(
    cdf=lambda x, a: scipy.special.gammainc(a, x),
    sf=lambda x, a: scipy.special.gammaincc(a, x),
    ppf=lambda p, a: scipy.special.gammaincinv(a, p),
    isf=lambda p, a: scipy.special.gammainccinv(a, p),
    to_line=np.log,
    from_line=np.exp,
    log_density=lambda s, a: a * s - np.exp(s) - gammaln(a),
    slope=lambda s, a: a - np.exp(s),
    largest=_FAR,
)
BETA = Standard(
    cdf=lambda x, a, b: scipy.special.betainc(a, b, x),
    sf=lambda x, a, b: scipy.special.betainc(b, a, 1 - x),
    ppf=lambda p, a, b: scipy.special.betaincinv(a, b, p),
    isf=lambda p, a, b: scipy.special.betainccinv(a, b, p),
    to_line=lambda x: np.log(x) - np.log1p(-x),
    from_line=lambda s: scipy.special.expit(s),
    log_density=lambda s, a, b: a * s - (a + b) * np.logaddexp(0.0, s) - scipy.special.betaln(a, b),
    slope=lambda s, a, b: a - (a + b) * scipy.special.expit(s),
    largest=1.0,
)


def _mass(base: Standard, lower: Value, upper: Value, *shape: Value) -> tuple[Value, Value, Value]:
    """Whether the bounds are in the upper tail, the mass beyond the far one, and that between."""
    upper = np.minimum(upper, base.largest)
    below, beyond = base.cdf(lower, *shape), base.sf(upper, *shape)
    high = below > 0.5
    mass = np.where(high, base.sf(lower, *shape) - beyond, base.cdf(upper, *shape) - below)
    return high, np.where(high, beyond, below), mass


def _window(
    base: Standard, high: Value, lower: Value, upper: Value, *shape: Value
) -> tuple[Value, Value]:
    """Far in a tail, the bound at which the mass sits and the signed distance that holds it all."""
    start = base.to_line(np.clip(lower, 1e-300, base.largest * (1 - 1e-16)))
    end = base.to_line(np.clip(upper, 1e-300, base.largest * (1 - 1e-16)))
    edge = np.where(high, start, end)
    width = np.minimum(end - start, 40 / np.maximum(abs(base.slope(edge, *shape)), 1e-3))
    return edge, np.where(high, width, -width)


def _log_integral(base: Standard, edge: Value, span: Value, *shape: Value) -> Value:
    points, weights = np.polynomial.legendre.leggauss(32)
    peak = base.log_density(edge, *shape)
    at = edge[..., None] + span[..., None] * (points + 1) / 2
    drop = base.log_density(at, *(p[..., None] for p in shape)) - peak[..., None]
    return peak + np.log(abs(span) / 2 * (np.exp(np.minimum(drop, 0.0)) * weights).sum(-1))


def _log_mass(base: Standard, lower: Value, upper: Value, *shape: Value) -> Value:
    high, _, mass = _mass(base, lower, upper, *shape)
    small = mass < _UNDERFLOW
    if isinstance(mass, np.ndarray) and not small.any():
        return np.log(mass)
    tail = _log_integral(base, *_window(base, high, lower, upper, *shape), *shape)
    return np.where(small, tail, np.log(np.maximum(mass, _UNDERFLOW)))


def _log_mass_function(base: Standard, shapes: int) -> Callable[..., Value]:
    def build(*tensors: Variable) -> Variable:
        inputs = {core.variable("argument", np.full(t.type.shape, 0.5)): t for t in tensors}
        return to_pytensor([_log_mass(base, *inputs)], inputs)[0]

    def log_mass(*args: Array) -> Array:
        with np.errstate(all="ignore"):
            return _log_mass(base, *(np.asarray(arg, float) for arg in args))

    partials = [None] * (2 + shapes)
    return as_function(ops.elementwise(log_mass, build, *partials))


gamma_log_mass = _log_mass_function(GAMMA, 1)
"""``gamma_log_mass(lower, upper, a)``, for a Gamma distribution of rate 1."""
beta_log_mass = _log_mass_function(BETA, 2)
"""``beta_log_mass(lower, upper, a, b)``."""


def quantile(base: Standard, level: Array, lower: Array, upper: Array, *shape: Array) -> Array:
    with np.errstate(all="ignore"):
        high, outside, mass = _mass(base, lower, upper, *shape)
        arrays = np.broadcast_arrays(level, high, outside, mass, lower, upper, *shape)
        level, high, outside, mass, lower, upper, *ps = arrays
        x = np.empty(level.shape)
        x[high] = base.isf((outside + (1 - level) * mass)[high], *(p[high] for p in ps))
        x[~high] = base.ppf((outside + level * mass)[~high], *(p[~high] for p in ps))
        if (far := mass < _UNDERFLOW).any():
            x[far] = _tail_quantile(base, *(a[far] for a in (level, high, lower, upper, *ps)))
    return np.clip(x, lower, upper)


def _tail_quantile(base: Standard, level: Array, high: Array, *bounds_and_shape: Array) -> Array:
    """Newton's method on the mass from the edge, which is concave and so cannot overshoot."""
    shape = bounds_and_shape[2:]
    edge, span = _window(base, high, *bounds_and_shape)
    total = _log_integral(base, edge, span, *shape)
    share = np.where(high, level, 1 - level)
    reach = np.zeros_like(span)
    for _ in range(40):
        missing = share - np.exp(_log_integral(base, edge, reach * span, *shape) - total)
        density = np.exp(base.log_density(edge + reach * span, *shape) - total) * abs(span)
        reach = np.clip(reach + missing / density, 0, 1)
        if np.abs(missing).max() < 1e-9:
            break
    return base.from_line(edge + reach * span)


def example(base: Value, params: Params, lower: float, upper: float) -> Variable:
    return pm.Truncated("z", base.dist(*params), lower, upper)
