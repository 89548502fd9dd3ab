"""The closed form of one named variable."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm

from pymc_conjugate.closed import gaussian
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.laws import Law
from pymc_conjugate.closed.predictive import predictive
from pymc_conjugate.closed.state import State
from pymc_conjugate.eliminate.update import prior_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import ops
from pymc_conjugate.graph.kernels import Value
from pymc_conjugate.read.checks import in_support
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import WISHART, Family, Params


def _of_family(factor: Factor, family: Family, params: Params, labels: Any) -> ClosedForm:
    arrays = [param.value for param in params]

    def logp(z: Value) -> Value:
        density = family.log_density(z, *arrays)
        if family.event_ndim or factor.dist.spec is None:
            return density
        inside: Any = in_support(factor.with_value(z), [False] * len(factor.dist.params))
        return np.where(inside if inside.deps else inside.value, density, -np.inf)

    law = Law(logp, lambda rng, size: family.draw(rng, size, *arrays))
    named = family.closed_form(*arrays)
    return ClosedForm(
        factor.name,
        named,
        factor.value.shape,
        labels,
        family.event_ndim,
        law,
        str(factor.value.dtype),
    )


def _without_data(factor: Factor, labels: Any) -> ClosedForm:
    """The prior of a variable that has no parents."""
    dist = factor.dist
    if dist.key in (pm.Normal, pm.LogNormal, pm.MvNormal):
        params = dict(zip(dist.spec.parameters, (p.value for p in dist.params)))  # type: ignore[union-attr]
        return ClosedForm(
            factor.name, (dist.key.__name__, params), factor.value.shape, labels, dist.op.ndim_supp
        )
    for kind in registry.FAMILIES:
        prior = (
            prior_of(factor, kind()) if kind.distribution == dist.key and kind.exponent else None
        )
        if prior and len(prior) == len(kind.parameters):
            return _of_family(factor, kind(), prior, labels)
    raise Declined(f"its {dist.name} prior is in no family")


def marginal(state: State, name: str, labels: Any) -> ClosedForm:
    """Raises `Declined` if there is no closed form."""
    network, expr = state.network, state.network.expression(name)
    factor = network.factors.get(name)
    inverted = expr.op is ops.INVERSE and expr.args[0].op is ops.VARIABLE
    update = state.updates.get(expr.args[0].name if inverted else name)
    if update is not None:
        if not np.isfinite(update.log_ratio.value):
            raise Declined("it is improper without more data")
        if not inverted:
            return _of_family(update.factor, update.family, update.posterior, labels)
        if update.family.kernel == WISHART:
            params = dict(zip(("nu", "psi"), (p.value for p in update.posterior)))
            return ClosedForm(name, ("InverseWishart", params), expr.shape, labels, 2)
    involved = {v.name for v in expr.deps}
    for step in state.recipe.steps:
        if involved & set(step.gaussians) and involved <= {*step.gaussians, *step.latents}:
            named, event_ndim = gaussian.marginal(
                state, step, expr, factor is not None and factor.dist.key is pm.MvNormal
            )
            return ClosedForm(name, named, expr.shape, labels, event_ndim)
    if factor is None:
        raise Declined("it is not an affine function of Gaussian variables")
    return (
        predictive(state, factor, labels, factor.value.shape)
        if factor.parents
        else _without_data(factor, labels)
    )
