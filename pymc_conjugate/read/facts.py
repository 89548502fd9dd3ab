"""What is known of each of PyMC's distributions, in one record."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Value

type Key = type | str | tuple[type, Key] | None
"""A PyMC class, the `class_name` of a CustomDist, or a pair such as (Censored, Weibull)."""


class Domain(NamedTuple):
    text: str
    contains: Callable[..., Value]


def _finite(x: Value) -> Value:
    return abs(x) < np.inf


def _positive_definite(x: Value) -> Value:
    root = np.linalg.cholesky(x)
    return np.diagonal(root, axis1=-2, axis2=-1)[..., -1] > 0


REAL = Domain("finite", _finite)
BOUND = Domain("a number", lambda x: abs(x) <= np.inf)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Domain("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
UNIT = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
SIMPLEX = Domain(
    "probabilities that sum to 1", lambda x: (x >= 0) & (abs(x.sum(-1) - 1) < 1.001e-5)[..., None]
)
MATRIX = Domain("a positive definite matrix", _positive_definite)
ROOT = Domain("the factor of a positive definite matrix", lambda x: _positive_definite(x @ x.mT))
CORRELATION = Domain("strictly between -1 and 1", lambda x: abs(x) < 1)


def _of_value(domain: Domain) -> Domain:
    return Domain(domain.text, lambda y, *_: domain.contains(y))


_ANY, _POSITIVE, _COUNT = map(_of_value, (REAL, POSITIVE, NON_NEGATIVE))
# At 0 the density is finite only if the shape is exactly 1.
_BY_SHAPE = Domain(
    POSITIVE.text, lambda y, k, _: _finite(y) & ((y > 0) | (y >= 0) & np.equal(k, 1))
)
_UP_TO_N = Domain("between 0 and n", lambda y, n, *_: (y >= 0) & (y <= n))
_SUM_TO_N = Domain(
    "counts that sum to n", lambda y, n, p: (y >= 0) & np.equal(y.sum(-1), n)[..., None]
)
_FROM_M = Domain("finite and at least m", lambda y, alpha, m: (y >= m) & _finite(y))
_ANGLE = Domain("between -pi and pi", lambda y, *_: abs(y) <= np.pi)
_BETWEEN = Domain("between the bounds", lambda y, *p: (y >= p[-2]) & (y <= p[-1]) & _finite(y))


class Facts(NamedTuple):
    """With no `support`, the parameters are not known either, and only PyMC's density tells."""

    support: Domain | None = None
    """As a function of the value and the parameters."""
    parameters: Mapping[str, Domain] = {}
    ends: Callable[..., tuple[Value, Value]] = lambda *params: (-np.inf, np.inf)
    """What every element lies between, given the parameters."""
    bounded: bool = False
    """Whether the last two parameters are bounds."""
    simplex: bool = False
    is_map: bool = False
    """Whether the elements are regions, joined by the matrix of neighbours `W`."""
    proper: bool = True
    normalised: bool = True
    """Whether PyMC's density integrates to 1, and its draws follow that density."""


def _between(low: float, high: float = np.inf) -> Facts:
    return Facts(ends=lambda *params: (low, high))


def _known(kind: Facts, support: Domain, **parameters: Domain) -> Facts:
    return kind._replace(support=support, parameters=parameters)


_REALS = Facts()
_FROM_0 = _between(0)
_IN_UNIT = _between(0, 1)
_SHARES = _IN_UNIT._replace(simplex=True)
_TRIALS = Facts(ends=lambda n, *_: (0, n))
_BOUNDED = Facts(ends=lambda *params: params[-2:], bounded=True)
_FLAT = Facts(proper=False, normalised=False)
_MAP = Facts(is_map=True, normalised=False)

FACTS: dict[Key, Facts] = {
    pm.AR: _known(_REALS, _ANY, rho=REAL, sigma=POSITIVE),
    pm.Bernoulli: _known(_IN_UNIT, Domain("0 or 1", lambda y, p: UNIT.contains(y)), p=UNIT),
    pm.Beta: _known(_IN_UNIT, _of_value(UNIT), alpha=POSITIVE, beta=POSITIVE),
    pm.BetaBinomial: _known(_TRIALS, _UP_TO_N, n=NON_NEGATIVE, alpha=POSITIVE, beta=POSITIVE),
    pm.Binomial: _known(_TRIALS, _UP_TO_N, n=NON_NEGATIVE, p=UNIT),
    pm.CAR: _known(
        _MAP, _ANY, mu=REAL, W=REAL, alpha=CORRELATION, tau=POSITIVE, W_is_valid=POSITIVE
    ),
    pm.Categorical: _known(
        Facts(ends=lambda p: (0, p.shape[-1] - 1)),
        Domain("the index of a category", lambda y, p: (y >= 0) & (y < p.shape[-1])),
        p=SIMPLEX,
    ),
    pm.Dirichlet: _known(_SHARES, _of_value(UNIT), a=POSITIVE),
    pm.DiscreteUniform: _known(_BOUNDED, _BETWEEN, lower=REAL, upper=REAL),
    pm.Exponential: _known(_FROM_0, _COUNT, lam=POSITIVE),
    pm.Flat: _known(_FLAT, _ANY),
    pm.Gamma: _known(_FROM_0, _BY_SHAPE, alpha=POSITIVE, beta=POSITIVE),
    pm.Geometric: _known(_between(1), Domain("at least 1", lambda y, p: y >= 1), p=UNIT),
    pm.HalfFlat: _known(_FLAT._replace(ends=_FROM_0.ends), _COUNT),
    pm.HalfNormal: _known(_FROM_0, _COUNT, loc=REAL, sigma=POSITIVE),
    pm.HyperGeometric: _known(
        Facts(ends=lambda k, rest, n: (0, n)),
        Domain("between 0 and n", lambda y, k, rest, n: (y >= 0) & (y <= n)),
        **dict.fromkeys(("k", "rest", "n"), NON_NEGATIVE),
    ),
    pm.ICAR: _known(
        _MAP._replace(proper=False), _ANY, W=REAL, sigma=POSITIVE, zero_sum_stdev=POSITIVE
    ),
    pm.Interpolated: Facts(normalised=False),
    pm.InverseGamma: _known(_FROM_0, _POSITIVE, alpha=POSITIVE, beta=POSITIVE),
    pm.Laplace: _known(_REALS, _ANY, mu=REAL, b=POSITIVE),
    pm.LogNormal: _known(_FROM_0, _POSITIVE, mu=REAL, sigma=POSITIVE),
    pm.Multinomial: _known(_FROM_0, _SUM_TO_N, n=NON_NEGATIVE, p=SIMPLEX),
    pm.MvNormal: _known(_REALS, _ANY, mu=REAL, cov=MATRIX),
    pm.NegativeBinomial: _known(_FROM_0, _COUNT, n=POSITIVE, p=UNIT),
    pm.Normal: _known(_REALS, _ANY, mu=REAL, sigma=POSITIVE),
    pm.Pareto: _known(_FROM_0, _FROM_M, alpha=POSITIVE, m=POSITIVE),
    pm.Poisson: _known(_FROM_0, _COUNT, mu=NON_NEGATIVE),
    pm.RandomWalk: _known(_REALS, _ANY),
    pm.StickBreakingWeights: _known(_SHARES, _of_value(UNIT), alpha=POSITIVE, K=POSITIVE),
    pm.TruncatedNormal: _known(
        _BOUNDED, _BETWEEN, mu=REAL, sigma=POSITIVE, lower=BOUND, upper=BOUND
    ),
    pm.Uniform: _known(_BOUNDED, _BETWEEN, lower=REAL, upper=REAL),
    pm.VonMises: _known(_REALS, _ANGLE, mu=REAL, kappa=POSITIVE),
    pm.Weibull: _known(_FROM_0, _BY_SHAPE, alpha=POSITIVE, beta=POSITIVE),
    pm.Wishart: _known(_REALS, _of_value(MATRIX), nu=POSITIVE, V=ROOT),
    pm.ZeroSumNormal: _known(_REALS, _ANY, sigma=POSITIVE, support_shape=POSITIVE),
    **dict.fromkeys((pm.Kumaraswamy, pm.LogitNormal), _IN_UNIT),
    **dict.fromkeys((pm.HalfCauchy, pm.HalfStudentT, pm.Rice, pm.DirichletMultinomial), _FROM_0),
}


def facts_of(key: Key) -> Facts:
    """Those of a truncated or censored distribution follow from the facts of its base."""
    if not isinstance(key, tuple):
        return FACTS.get(key, _REALS)
    base = FACTS.get(key[1], _REALS)
    censors = key[0] is pm.Censored
    if (possible := base.support) is None:
        return _REALS

    def contains(y: Value, *params: Value) -> Value:
        # An observation that is censored at the upper bound says only that it was no less.
        inside = possible.contains(y, *params[:-2]) | (censors and np.equal(y, params[-1]))
        return inside & _BETWEEN.contains(y, *params)

    def ends(*params: Value) -> tuple[Value, Value]:
        low, high = base.ends(*params[:-2])
        return np.maximum(low, params[-2]), np.minimum(high, params[-1])

    support = Domain(f"{possible.text}, and between the bounds", contains)
    parameters = {**base.parameters, "lower bound": BOUND, "upper bound": BOUND}
    return Facts(support, parameters, _REALS.ends if censors else ends, bounded=True)
