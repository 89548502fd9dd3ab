"""What `idata_kwargs` can ask for: pointwise densities, and unconstrained values."""

from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr

from pymc_conjugate.graph import Expr, Point, Program, Value
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.results.filling import Arrays, Derived, all_finished, fill
from pymc_conjugate.results.tree import SAMPLE_DIMS, Datasets, Labels, shape_of
from pymc_conjugate.workers import Workers, default_cores


def stored_draws(posterior: xr.Dataset | xr.DataTree, factors: Iterable[Factor]) -> Point:
    """The draws of `factors`, with axes (chain, draw, ...)."""
    point = {}
    for factor in factors:
        if factor.name not in posterior:
            why = f"The posterior has no draws of '{factor.name}', which is needed here."
            raise ValueError(why)
        values = posterior[factor.name].transpose(*SAMPLE_DIMS, ...).values
        if values.shape[2:] != factor.value.shape:
            raise ValueError(
                f"The draws of '{factor.name}' have shape {values.shape[2:]}, "
                f"but in the model it has shape {factor.value.shape}."
            )
        point[factor.value] = values.astype(factor.value.dtype, copy=False)
    return point


def at_each_draw(
    exprs: Mapping[str, Expr],
    posterior: xr.Dataset | xr.DataTree,
    network: Network,
    progressbar: bool = False,
) -> Arrays:
    """Functions of the free variables, for every stored draw."""
    program = Program(list(exprs.values()))

    def stable() -> list[Expr]:
        owner = {factor.logp: factor for factor in network.factors.values()}
        return [owner[x].stable_logp if x in owner else x for x in program.outputs]

    given = stored_draws(posterior, (network.owner[v] for v in program.inputs))
    outputs = {name: (x, "float64") for name, x in exprs.items()}
    rng = np.random.default_rng(0)
    with Workers(default_cores(), progressbar) as workers:
        arrays = fill(outputs, Derived(program, stable), given, shape_of(posterior), workers, rng)
    return all_finished(arrays, posterior.sizes["draw"])


def add_densities(
    groups: Datasets, network: Network, labels: Labels, wanted: Mapping[str, Value]
) -> Datasets:
    posterior = groups["posterior"]
    for group, factors in (("log_likelihood", network.observed), ("log_prior", network.free)):
        if names := wanted.get(group):
            exprs = {f.name: f.logp for f in factors if names is True or f.name in names}
            densities = at_each_draw(exprs, posterior, network)
            groups[group] = labels.dataset(densities, skip_event_dims=True)
    if wanted.get("include_transformed"):
        own = [f for f in network.free if f.transform is not None and f.name in posterior]
        exprs = {network.model.rvs_to_values[f.rv].name: f.unconstrained.forward for f in own}
        unconstrained = labels.dataset(at_each_draw(exprs, posterior, network))
        groups["posterior"] = posterior.assign(unconstrained)
    return groups
