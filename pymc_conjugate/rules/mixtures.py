"""Distributions that are simpler given a hidden variable: a scale, or a component's label."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from pymc.distributions.mixture import _HurdleRV
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.graph import Array, Expr, Ranges, as_expr, core
from pymc_conjugate.graph.economy import Economy
from pymc_conjugate.read import Factor, Key, class_of, is_built_in
from pymc_conjugate.read.auxiliary import Augmented, Half, law_of
from pymc_conjugate.read.checks import check_inputs
from pymc_conjugate.read.trace import trace


def _student(into: Augmented, factor: Factor, nu: Expr, mu: Expr, sigma: Expr) -> None:
    """A Student-t is Normal(mu, sigma / √w), with w ~ Gamma(nu / 2, nu / 2)."""
    start = np.ones(factor.value.shape)
    weight = into.hide(f"{factor.name} (weight)", start, pm.Gamma.dist, nu / 2, nu / 2)
    into.restate(factor, pm.Normal.dist, mu, sigma * weight**-0.5)


def _cauchy(into: Augmented, factor: Factor, mu: Expr, sigma: Expr) -> None:
    _student(into, factor, as_expr(1.0), mu, sigma)


def _laplace(into: Augmented, factor: Factor, mu: Expr, b: Expr) -> None:
    """A Laplace is Normal(mu, b √v), with v ~ Exponential(1 / 2)."""
    start = np.full(factor.value.shape, 2.0)
    variance = into.hide(f"{factor.name} (variance)", start, pm.Exponential.dist, as_expr(0.5))
    into.restate(factor, pm.Normal.dist, mu, b * variance**0.5)


SCALE_MIXTURES: dict[Key, Callable[..., None]] = {
    pm.StudentT: _student,
    pm.Cauchy: _cauchy,
    pm.Laplace: _laplace,
}


def _is_scalar_family(op: Op) -> bool:
    is_plain = isinstance(op, RandomVariable) and is_built_in(op) and not op.ndim_supp
    return is_plain and not any(op.ndims_params) and class_of(op) is not pm.Interpolated


def has_components(factor: Factor) -> bool:
    """Whether it is a mixture of scalar distributions that are all of one of PyMC's families."""
    if factor.is_potential or class_of(factor.dist.op) is not pm.Mixture:
        return False
    first, *others = (x.owner.op if x.owner else None for x in factor.rv.owner.inputs[2:])
    return _is_scalar_family(first) and all(op == first for op in others)


def _stacked(options: list[Expr]) -> Expr:
    shape = np.broadcast_shapes(*(x.shape for x in options))
    return core.concatenate([x.broadcast_to(shape).reshape(*shape, 1) for x in options], -1)


def _picked(options: Expr, label: Expr) -> Expr:
    """Along the last axis."""
    if options.shape[-1:] in ((), (1,)):
        return options.reshape(*options.shape[:-1])
    first = core.positions_in([options])[0][..., 0]
    return options.ravel().take(label + first if first.size > 1 else label)


def add_labels(into: Augmented, factor: Factor) -> None:
    """A mixture is its component number k, with k ~ Categorical(weights)."""
    _, weights, *components = factor.rv.owner.inputs
    node, scope = components[0].owner, factor.network.scope
    each = [trace(list(node.op.dist_params(x.owner)), scope) for x in components]
    params = [_stacked(list(own)) for own in zip(*each)] if len(each) > 1 else each[0]
    start = np.zeros(factor.value.shape, int)
    label = into.hide(
        f"{factor.name} (label)", start, pm.Categorical.dist, *trace([weights], scope)
    )

    into.restate(factor, law_of(components[0]), *(_picked(options, label) for options in params))


def _second(stacked: Expr) -> Expr:
    """Of two arrays that were stacked along a last axis, without any trace of the first."""
    return Economy(Ranges()).whole(stacked[..., 1])


def halves(factor: Factor, missing: Array | None = None) -> list[Factor]:
    """A continuous hurdle is a Bernoulli for which rows are not zero, and a density for those.
    Any other factor is left whole. Raises `InvalidModelError` for impossible data."""
    if not isinstance(factor.dist.op, _HurdleRV) or factor.value.deps:
        return [factor]
    _, weights, _, inner = factor.rv.owner.inputs
    scope, y = factor.network.scope, factor.value.value
    if not _is_scalar_family(inner.owner.op) or not inner.dtype.startswith("float"):
        return [factor]
    shares, *params = trace([weights, *inner.owner.op.dist_params(inner.owner)], scope)
    psi = _second(shares)
    is_seen = np.ones(y.shape, bool) if missing is None else ~missing
    if np.broadcast_shapes(y.shape, psi.shape, *(x.shape for x in params)) != y.shape:
        return [factor]
    found: list[Factor] = [
        Half.of(factor, is_seen, (y != 0).astype(int), pm.Bernoulli.dist, psi),
        Half.of(factor, is_seen & (y != 0), y, law_of(inner), *params),
    ]
    for half in found:
        check_inputs(half)
    return found
