"""What `idata_kwargs` can ask for: pointwise densities, and unconstrained values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import xarray as xr

from pymc_conjugate.graph.core import Expr, Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.complete import fill
from pymc_conjugate.results.derived import Derived
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels
from pymc_conjugate.workers import Workers, default_cores


def stored_draws(posterior: xr.Dataset | xr.DataTree, factors: Iterable[Factor]) -> Point:
    """The draws of `factors`, with axes (chain, draw, ...)."""
    point = {}
    for factor in factors:
        if factor.name not in posterior:
            raise ValueError(
                f"The posterior has no draws of '{factor.name}', which is needed here."
            )
        values = posterior[factor.name].transpose(*SAMPLE_DIMS, ...).values
        if values.shape[2:] != factor.value.shape:
            raise ValueError(
                f"The draws of '{factor.name}' have shape {values.shape[2:]}, "
                f"but in the model it has shape {factor.value.shape}."
            )
        point[factor.value] = values.astype(factor.value.dtype, copy=False)
    return point


def at_each_draw(
    exprs: Mapping[str, Expr], posterior: xr.Dataset | xr.DataTree, network: Network
) -> dict[str, Array]:
    """Functions of the free variables, for every stored draw."""
    program = Program(list(exprs.values()))

    def stabilised(i: int) -> Expr:
        x = program.outputs[i]
        return next((f.stable_logp for f in network.factors.values() if f.logp is x), x)

    given = stored_draws(posterior, (network.owner[v] for v in program.inputs))
    with Workers(default_cores()) as workers:
        return fill(
            {name: (x, "float64") for name, x in exprs.items()},
            Derived(program, stabilised),
            given,
            (posterior.sizes["chain"], posterior.sizes["draw"]),
            (program.width, program.cost),
            workers,
            np.random.default_rng(0),
        )


def add_densities(
    groups: dict[str, xr.Dataset],
    network: Network,
    labels: Labels,
    wanted: Mapping[str, bool | Collection[str]],
) -> dict[str, xr.Dataset]:
    posterior = groups["posterior"]
    for group, factors in (("log_likelihood", network.observed), ("log_prior", network.free)):
        if names := wanted.get(group):
            exprs = {f.name: f.logp for f in factors if isinstance(names, bool) or f.name in names}
            groups[group] = labels.dataset(
                at_each_draw(exprs, posterior, network), skip_event_dims=True
            )
    if wanted.get("include_transformed"):
        exprs = {
            network.model.rvs_to_values[f.rv].name: f.unconstrained.forward
            for f in network.free
            if f.transform is not None and f.name in posterior
        }
        groups["posterior"] = posterior.assign(
            labels.dataset(at_each_draw(exprs, posterior, network))
        )
    return groups
