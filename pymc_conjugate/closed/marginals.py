"""The closed form of one named variable."""

from collections.abc import Mapping

import numpy as np
import pymc as pm

from pymc_conjugate.closed import gaussian
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.laws import Law
from pymc_conjugate.closed.predictive import predictive
from pymc_conjugate.eliminate import Part, prior_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr, Value, as_expr, core, ops
from pymc_conjugate.read import Factor, Network, possible
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import WISHART, Family, Params


def _of_family(factor: Factor, family: Family, params: Params, labels: Labels) -> ClosedForm:
    arrays = [param.value for param in params]

    def logp(z: Value) -> Value:
        inside = possible(factor, z, [False] * len(factor.dist.params))
        density = family.log_density(as_expr(z) if family.kernel == WISHART else z, *arrays)
        density = core.where(inside, density, -np.inf)
        return density if isinstance(z, Expr) else density.value

    law = Law(logp, lambda rng, size: family.draw(rng, size, *arrays))
    named, x = family.closed_form(*arrays), factor.value
    return ClosedForm(factor.name, named, x.shape, labels, family.event_ndim, law, str(x.dtype))


def _without_data(factor: Factor, labels: Labels) -> ClosedForm:
    """The prior of a variable that has no parents."""
    dist = factor.dist
    if dist.key in (pm.Normal, pm.LogNormal, pm.MvNormal):
        params = dict(zip(dist.facts.parameters, (p.value for p in dist.params)))
        named = dist.name.replace("Multivariate", "Mv"), params
        return ClosedForm(factor.name, named, factor.value.shape, labels, dist.event_ndim)
    for kind in registry.FAMILIES:
        prior = kind.distribution == dist.key and kind.exponent and prior_of(factor, kind())
        if prior and len(prior) == len(kind.parameters):
            return _of_family(factor, kind(), prior, labels)
    raise Declined(f"its {dist.name} prior is in no family")


def marginal(parts: Mapping[Expr, Part], network: Network, name: str, labels: Labels) -> ClosedForm:
    """Raises `Declined` if there is no closed form."""
    x, factor = network.expression(name), network.factors.get(name)
    latent = x.args[0] if x.op is ops.INVERSE else x
    for part in {parts[v] for v in x.deps if v in parts}:
        if (update := part.updates.get(latent)) and not np.isfinite(update.log_ratio.value):
            raise Declined("it is improper without more data")
        if update and factor:
            return _of_family(update.factor, update.family, update.posterior, labels)
        if update and latent is not x and update.family.kernel == WISHART:
            params = dict(zip(("nu", "psi"), (p.value for p in update.posterior)))
            return ClosedForm(name, ("InverseWishart", params), x.shape, labels, 2)
        for block in part.blocks:
            if x.deps & set(block.variables) and x.deps <= {*block.variables, *block.conjugates}:
                vector = factor is not None and factor.dist.key is pm.MvNormal
                named, event_ndim = gaussian.marginal(block, part.updates, x, vector)
                return ClosedForm(name, named, x.shape, labels, event_ndim)
    if factor is None:
        raise Declined("it is not an affine function of Gaussian variables")
    if factor.parents:
        return predictive(parts, factor, labels, x.shape)
    return _without_data(factor, labels)
