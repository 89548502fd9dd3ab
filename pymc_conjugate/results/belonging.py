"""Refuse a result that is not a fit of the model that comes with it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph.core import RANDOMNESS, add_all
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.planning.analysis import Analysis
from pymc_conjugate.read.network import Network
from pymc_conjugate.results.extras import stored_draws
from pymc_conjugate.results.labels import are_numbers_only, are_same
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels

CHECKSUM = "conjugate_data_checksum"
"""A container in a collapsed model, by which its fits remember the data that are fixed in it."""
_LOOKED_AT = 5  # draws


def _foreign(why: str) -> InvalidModelError:
    return InvalidModelError(f"The result is not a fit of this model: {why}.")


def require_not_bambis(posterior: xr.Dataset | xr.DataTree | xr.DataArray) -> None:
    if posterior.attrs.get("modeling_interface") == "bambi":
        raise _foreign(
            "Bambi drops the offsets and moves the intercept after sampling. Pass its result to "
            "Bambi and ArviZ, or fit `model.backend.model` itself"
        )


def data_checksum(model: pm.Model) -> int:
    checksum = 0
    for _, values in sorted(Labels(model).arrays.items()):
        checksum = zlib.crc32(np.ascontiguousarray(values, float).tobytes(), checksum)
    return checksum % 2**24  # which any float holds


def _changed_data(idata: xr.DataTree, model: pm.Model) -> Iterator[tuple[str, Array]]:
    """The names and stored values of the data that the model has other values of."""
    arrays = Labels(model).arrays
    for group in {"observed_data", "constant_data"} & set(idata.children):
        for name, stored in idata[group].data_vars.items():
            ours = np.atleast_1d(arrays.get(str(name), stored.values))
            if not np.array_equal(ours, np.atleast_1d(stored.values), equal_nan=True):
                yield str(name), stored.values


def _restore_hint(name: str) -> InvalidModelError:
    return _foreign(f"'{name}' had other values. If pm.set_data changed them, restore them with it")


def as_fitted(idata: xr.DataTree, model: pm.Model) -> pm.Model:
    """`model`, or a copy with the data and labels that `idata` holds if pm.set_data changed them."""
    changed = dict(_changed_data(idata, model))
    if not changed:
        return model
    model = model.copy()
    for name, values in changed.items():
        holder = model.rvs_to_values.get(model[name], model[name])
        shared = [var for var in ancestors([holder]) if isinstance(var, SharedVariable)]
        if len(shared) != 1 or shared[0] not in model.data_vars:
            raise _restore_hint(name)
        shared[0].set_value(values.astype(shared[0].dtype).reshape(values.shape[: shared[0].ndim]))
    for group in {"posterior", "observed_data", "constant_data"} & set(idata.children):
        for dim, index in idata[group].indexes.items():
            if isinstance(model.dim_lengths.get(dim), SharedVariable):
                model.set_dim(dim, len(index), None if model.coords[dim] is None else list(index))
    return model


def require_same_model(idata: xr.DataTree, model: pm.Model) -> None:
    """As far as names, labels and data show."""
    posterior = idata["posterior"]
    require_not_bambis(posterior)
    for name, _ in _changed_data(idata, model):
        raise _restore_hint(name)
    stored = idata["constant_data"].get(CHECKSUM) if "constant_data" in idata.children else None
    if (
        stored is not None
        and CHECKSUM not in model.named_vars
        and stored.item() != data_checksum(model)
    ):
        raise _foreign("it was collapsed with other data. Restore them with pm.set_data")
    for rv in (rv for rv in model.free_RVs if rv.name in posterior):
        for dim in set(model.named_vars_to_dims.get(rv.name, ())) & set(posterior[rv.name].indexes):
            index, labels = posterior.indexes[dim], model.coords[dim]
            if labels is not None and not are_numbers_only(index) and not are_same(index, labels):
                raise _foreign(f"'{rv.name}' had other labels along '{dim}'")
    plan = json.loads(posterior.attrs.get("conjugate_plan", "{}"))
    if extra := [name for name in plan.get("reasons", ()) if name not in model.named_vars]:
        raise _foreign(f"its model had the variables {extra}, which this one lacks")


def _some_draws(group: xr.DataTree) -> xr.Dataset:
    some = np.unique(np.linspace(0, group.sizes["draw"] - 1, _LOOKED_AT).astype(int))
    return group.to_dataset().isel(chain=[0], draw=some)


def _require_same_deterministics(draws: xr.Dataset, network: Network) -> None:
    for name in (var.name for var in network.model.deterministics if var.name in draws):
        x = network.expression(name)
        if RANDOMNESS in x.deps or any(v.name not in draws for v in x.deps):
            continue
        point = {
            v: xs[0] for v, xs in stored_draws(draws, [network.owner[v] for v in x.deps]).items()
        }
        [ours], stored = Program([x])(point, draws.sizes["draw"]), draws[name]
        stored = stored.transpose(*SAMPLE_DIMS, ...).values[0] * 1.0
        if ours.shape == stored.shape:
            known = np.isfinite(ours) & np.isfinite(stored)
            scale = abs(stored[known]).max(initial=0) + 1e-3
            if np.allclose(ours[known], stored[known], rtol=0, atol=1e-3 * scale):
                continue
        raise _foreign(f"its '{name}' is not what this model computes from the same draws")


def _require_same_density(idata: xr.DataTree, analysis: Analysis) -> None:
    """This library's own samplers store the collapsed density of each draw."""
    posterior, stats = idata.children["posterior"], idata.children.get("sample_stats")
    methods = json.loads(posterior.attrs.get("conjugate_plan", "{}")).get("methods", {})
    parts = [part for part in analysis.parts if part.sampled]
    sampled = [factor for part in parts for factor in part.sampled]
    if (
        not methods
        or not set(methods.values()) <= {"independence", "enumeration"}
        or set(methods) != {factor.name for factor in sampled}
        or any(name not in posterior for name in methods)
        or stats is None
        or "lp" not in stats
        or not all(stats.indexes[dim].equals(posterior.indexes[dim]) for dim in SAMPLE_DIMS)
    ):
        return
    maps = [factor.unconstrained for factor in sampled]
    terms = [part.log_marginal + part.log_rest for part in parts] + [m.log_jacobian for m in maps]
    draws, stored = _some_draws(posterior), _some_draws(stats)["lp"].values[0]
    point = {v: values[0] for v, values in stored_draws(draws, sampled).items()}
    [ours] = Program([add_all(terms)], {m.free: m.forward for m in maps})(point, len(stored))
    gaps = (ours - stored)[np.isfinite(ours)]
    rounding = 0.1 if any(factor.rv.dtype == "float32" for factor in sampled) else 1e-3
    if len(gaps) and np.median(abs(gaps)) > rounding + 1e-9 * abs(stored).max():
        raise _foreign("its draws had another log density, so a prior or a likelihood differs")


def require_same_posterior(idata: xr.DataTree, analysis: Analysis) -> None:
    """As far as the draws themselves show."""
    if idata["posterior"].sizes.get("draw"):
        _require_same_deterministics(_some_draws(idata.children["posterior"]), analysis.network)
        _require_same_density(idata, analysis)
