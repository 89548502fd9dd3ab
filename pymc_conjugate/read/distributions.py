"""PyMC's distributions, with their parameters named and their domains stated."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import Interval, _default_transform
from pytensor.graph.basic import Variable, equal_computations
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.core import RANDOMNESS, Expr
from pymc_conjugate.graph.kernels import Value
from pymc_conjugate.read.scope import Scope
from pymc_conjugate.read.trace import trace

type Key = Any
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
    "probabilities that sum to 1",
    lambda x: (x >= 0) & (abs(x.sum(-1) - 1) < 1.001e-5)[..., None],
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
_BETWEEN = Domain("between the bounds", lambda y, *p: (y >= p[-2]) & (y <= p[-1]) & _finite(y))


class Spec(NamedTuple):
    """The support, as a function of the value and the parameters, and each parameter's domain."""

    support: Domain
    parameters: dict[str, Domain]


def _spec(support: Domain, **parameters: Domain) -> Spec:
    return Spec(support, parameters)


SPECS: dict[Key, Spec] = {
    pm.Bernoulli: _spec(Domain("0 or 1", lambda y, p: (y >= 0) & (y <= 1)), p=UNIT),
    pm.Beta: _spec(_of_value(UNIT), alpha=POSITIVE, beta=POSITIVE),
    pm.BetaBinomial: _spec(_UP_TO_N, n=NON_NEGATIVE, alpha=POSITIVE, beta=POSITIVE),
    pm.Binomial: _spec(_UP_TO_N, n=NON_NEGATIVE, p=UNIT),
    pm.CAR: _spec(_ANY, mu=REAL, W=REAL, alpha=CORRELATION, tau=POSITIVE, W_is_valid=POSITIVE),
    pm.Categorical: _spec(
        Domain("the index of a category", lambda y, p: (y >= 0) & (y < p.shape[-1])), p=SIMPLEX
    ),
    pm.Dirichlet: _spec(_of_value(UNIT), a=POSITIVE),
    pm.DiscreteUniform: _spec(_BETWEEN, lower=REAL, upper=REAL),
    pm.Exponential: _spec(_COUNT, lam=POSITIVE),
    pm.Flat: _spec(_ANY),
    pm.Gamma: _spec(_BY_SHAPE, alpha=POSITIVE, beta=POSITIVE),
    pm.Geometric: _spec(Domain("at least 1", lambda y, p: y >= 1), p=UNIT),
    pm.HalfFlat: _spec(_COUNT),
    pm.HalfNormal: _spec(_COUNT, loc=REAL, sigma=POSITIVE),
    pm.HyperGeometric: _spec(
        Domain("between 0 and n", lambda y, k, rest, n: (y >= 0) & (y <= n)),
        k=NON_NEGATIVE,
        rest=NON_NEGATIVE,
        n=NON_NEGATIVE,
    ),
    pm.ICAR: _spec(_ANY, W=REAL, sigma=POSITIVE, zero_sum_stdev=POSITIVE),
    pm.InverseGamma: _spec(_POSITIVE, alpha=POSITIVE, beta=POSITIVE),
    pm.Laplace: _spec(_ANY, mu=REAL, b=POSITIVE),
    pm.LogNormal: _spec(_POSITIVE, mu=REAL, sigma=POSITIVE),
    pm.Multinomial: _spec(
        Domain(
            "counts that sum to n",
            lambda y, n, p: (y >= 0) & np.equal(y.sum(-1), n)[..., None],
        ),
        n=NON_NEGATIVE,
        p=SIMPLEX,
    ),
    pm.MvNormal: _spec(_ANY, mu=REAL, cov=MATRIX),
    pm.NegativeBinomial: _spec(_COUNT, n=POSITIVE, p=UNIT),
    pm.Normal: _spec(_ANY, mu=REAL, sigma=POSITIVE),
    pm.Pareto: _spec(
        Domain("finite and at least m", lambda y, alpha, m: (y >= m) & _finite(y)),
        alpha=POSITIVE,
        m=POSITIVE,
    ),
    pm.Poisson: _spec(_COUNT, mu=NON_NEGATIVE),
    pm.StickBreakingWeights: _spec(_of_value(UNIT), alpha=POSITIVE, K=POSITIVE),
    pm.TruncatedNormal: _spec(_BETWEEN, mu=REAL, sigma=POSITIVE, lower=BOUND, upper=BOUND),
    pm.Uniform: _spec(_BETWEEN, lower=REAL, upper=REAL),
    pm.VonMises: _spec(
        Domain("between -pi and pi", lambda y, *_: abs(y) <= np.pi), mu=REAL, kappa=POSITIVE
    ),
    pm.Weibull: _spec(_BY_SHAPE, alpha=POSITIVE, beta=POSITIVE),
    pm.Wishart: _spec(_of_value(MATRIX), nu=POSITIVE, V=ROOT),
    pm.ZeroSumNormal: _spec(_ANY, sigma=POSITIVE, support_shape=POSITIVE),
    pm.AR: _spec(_ANY, rho=REAL, sigma=POSITIVE),
    pm.RandomWalk: _spec(_ANY),
}

_CLASSES = {
    vars(cls)["rv_type"]: cls
    for cls in vars(pm.distributions).values()
    if isinstance(cls, type) and isinstance(vars(cls).get("rv_type"), type)
}
_CLASSES |= {cls.rv_type: cls for cls in SPECS} | {type(pm.Beta.rv_op): pm.Beta}
_CLASSES[_LKJCholeskyCovRV] = pm.LKJCholeskyCov


@dataclass(frozen=True)
class Dist:
    """A distribution with its parameters, in the order of `SPECS` or else of the PyTensor Op."""

    key: Key
    name: str
    params: tuple[Expr, ...] = ()
    inner: tuple[Dist, ...] = ()
    op: Any = None

    @property
    def spec(self) -> Spec | None:
        if not isinstance(self.key, tuple):
            return SPECS.get(self.key)
        base = SPECS.get(self.key[1])
        if base is None:
            return None
        censors = self.key[0] is pm.Censored

        def contains(y: Value, *params: Value) -> Value:
            possible = base.support.contains(y, *params[:-2])
            if censors:  # an observation at the upper bound says only that it was no less
                possible = possible | np.equal(y, params[-1])
            return possible & _BETWEEN.contains(y, *params)

        support = Domain(f"{base.support.text}, and between the bounds", contains)
        return Spec(support, base.parameters | {"lower bound": BOUND, "upper bound": BOUND})

    def parameter_name(self, position: int) -> str:
        return list(self.spec.parameters)[position] if self.spec else f"parameter {position + 1}"


def parameter_ndims(dist: Dist) -> list[int]:
    """How many trailing axes of each parameter belong to one observation."""
    own = getattr(dist.op, "ndims_params", None) or []
    return list(own) if any(own) else [0] * len(dist.params)


def is_random(var: Any) -> bool:
    return var.owner is not None and isinstance(
        var.owner.op, RandomVariable | SymbolicRandomVariable
    )


def class_of(op: Any) -> type | None:
    """The distribution of PyMC's own that `op` draws from."""
    return _CLASSES.get(type(op))


def is_built_in(op: object, but_not: Collection[type]) -> bool:
    """Whether `op` draws from one of PyMC's or PyTensor's own distributions."""
    own = type(op).__module__.startswith(("pymc.distributions.", "pytensor."))
    users = isinstance(op, CustomDistRV | CustomSymbolicDistRV | PartialObservedRV)
    return own and not users and class_of(op) not in but_not


def _key(op: Any) -> Key:
    return (
        op._print_name[0] if isinstance(op, CustomDistRV | CustomSymbolicDistRV) else class_of(op)
    )


def _in_textbook_form(key: Key, params: list[Expr]) -> tuple[Expr, ...]:
    if key in (pm.Gamma, pm.Exponential):  # PyTensor stores a scale
        scale = params[-1]
        params[-1] = scale.args[0] if scale.op is ops.RECIPROCAL else 1 / scale
    return tuple(params)


def _wrapped(rv: Any, scope: Scope) -> Dist | None:
    """The distribution that a CustomDist only reparameterises, if it has no logp of its own."""
    op, inputs = rv.owner.op, rv.owner.inputs
    inner = op.inner_outputs[rv.index]
    if not op.inline_logprob or not is_random(inner) or _key(inner.owner.op) not in SPECS:
        return None
    if any(is_random(x) and x not in scope for x in inputs):
        return None
    dist = read_dist(inner, scope.inner(op.inner_inputs, trace(inputs, scope)))
    plain = dist.key in SPECS and not dist.inner
    return dist if plain and not any(RANDOMNESS in p.deps for p in dist.params) else None


def read_dist(rv: Any, scope: Scope) -> Dist:
    node, op = rv.owner, rv.owner.op
    key, name = _key(op), getattr(op, "_print_name", (type(op).__name__,))[0]
    name = name.replace("_lkjcholeskycov", "LKJCholeskyCov").partition("_")[0] or name
    if isinstance(op, CustomSymbolicDistRV) and (wrapped := _wrapped(rv, scope)):
        return wrapped
    if key is None or key in (pm.Mixture, pm.LKJCholeskyCov):
        return Dist(None, name, op=op)
    if key is pm.Truncated:
        base = _key(op.base_rv_op)
        count = len(getattr(op.base_rv_op, "ndims_params", ()))
        if base not in SPECS or not count:
            return Dist(None, name, op=op)
        *params, lower, upper = trace(node.inputs[-count - 2 :], scope)
        return Dist((key, base), name, (*_in_textbook_form(base, params), lower, upper), op=op)
    inputs = list(op.dist_params(node))
    if key is pm.Censored:
        inner = read_dist(inputs[0], scope)
        params_and_bounds = (*inner.params, *trace(inputs[1:], scope))
        return Dist((key, inner.key), f"Censored {inner.name}", params_and_bounds, op=op)
    if key is pm.RandomWalk:
        return Dist(key, name, (), tuple(read_dist(x, scope) for x in inputs[:2]), op)
    if key is pm.AR:
        return Dist(key, name, tuple(trace(inputs[:2], scope)), (read_dist(inputs[2], scope),), op)
    if any(is_random(x) and x not in scope for x in inputs):
        return Dist(None, name, op=op)
    return Dist(key, name, _in_textbook_form(key, trace(inputs, scope)), op=op)


def _is_same_bound(a: object, b: object) -> bool:
    return a is b or (
        isinstance(a, Variable) and isinstance(b, Variable) and equal_computations([a], [b])
    )


def keeps_support(rv: Any, transform: Any) -> bool:
    """Whether `transform` is none or the default, so that it confines the variable no further."""
    if transform is None:
        return True
    default = _default_transform(rv.owner.op, rv)
    if type(transform) is not type(default):
        return False
    if isinstance(transform, Interval):
        ours, usual = (t.args_fn(*rv.owner.inputs) for t in (transform, default))
        return all(map(_is_same_bound, ours, usual))
    return getattr(transform, "zerosum_axes", None) == getattr(default, "zerosum_axes", None)
