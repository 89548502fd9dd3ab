"""The parts of a plan as an ordinary PyMC model, with their latents integrated out."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import add_all, to_pytensor
from pymc_conjugate.graph.core import where
from pymc_conjugate.plan import FitPlan
from pymc_conjugate.read import Factor, substitute
from pymc_conjugate.read.auxiliary import Half
from pymc_conjugate.read.clone import empty_copy


def _flat_stand_in(factor: Factor) -> Variable | None:
    """A variable with the same support and no density, where PyMC has one."""
    if not factor.is_discrete and factor.transform is None:
        return pm.Flat.dist(shape=factor.value.shape)
    if factor.transform_name == "log":
        return pm.HalfFlat.dist(shape=factor.value.shape)
    return None


def collapsed_model(plan: FitPlan, parts: Sequence[Part], deterministics: bool) -> pm.Model:
    network, source = plan.network, plan.network.model
    model = empty_copy(plan.model)
    dims = plan.model.named_vars_to_dims
    kept = {f for part in parts for f in (*part.sampled, *part.rest)}
    consumed = {f for part in parts for f in part.consumed}
    # A variable that is gone can still lend its shape, or its data.
    copies = {
        var: pt.constant(network.scope[var].value.astype(var.dtype))
        for var in source.basic_RVs
        if network.factors[var.name] not in kept
    }
    terms = [part.log_marginal for part in parts]
    terms += [f.safe_logp.sum() for part in parts for f in part.rest if isinstance(f, Half)]
    for factor in (f for f in network.factors.values() if f in kept):
        var = source.named_vars[factor.name]
        own_dims = dims.get(factor.name)
        if not factor.free and factor.overflows_as_traced:  # frozen data would be folded as traced
            terms.append(factor.stable_logp.sum())
            copies[var] = pt.constant(factor.value.value.astype(var.dtype))
        elif factor.is_potential:
            pm.Potential(factor.name, substitute(var, copies, freeze=True).copy(), model=model)
        elif not factor.free:
            data = network.scope[var].value.astype(var.dtype)
            rv = substitute(var, copies, freeze=True)
            copies[var] = model.register_rv(rv, factor.name, observed=data, dims=own_dims)
        else:
            initval = source.rvs_to_initial_values.get(var)
            rv = _flat_stand_in(factor) if factor in consumed else None
            if rv is not None or isinstance(initval, Variable):
                initval = factor.value.value
            if rv is None:
                rv = substitute(var, copies, freeze=True)
                if factor in consumed:  # the marginal holds its density, so take its own back out
                    terms.append(-where(factor.logp > -np.inf, factor.logp, 0.0).sum())
            keywords = {"dims": own_dims, "default_transform": factor.transform}
            copies[var] = model.register_rv(rv, factor.name, initval=initval, **keywords)
    inputs = {f.value: copies[source.named_vars[f.name]] for f in network.free}
    inputs = {v: x.astype("float64") if v.dtype.kind == "f" else x for v, x in inputs.items()}
    name = "conjugate_marginal"
    while name in source.named_vars:
        name += "_"
    pm.Potential(name, to_pytensor([add_all(terms)], inputs)[0].copy(), model=model)
    sampled = {f.value for f in kept if f.free}
    for var in source.deterministics if deterministics else ():
        if network.expression(var.name).deps <= sampled:
            copy = substitute(var, copies, freeze=True)
            pm.Deterministic(var.name, copy, model=model, dims=dims.get(var.name))
    return model
