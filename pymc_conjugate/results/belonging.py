"""Refuse a result that is not a fit of the model that comes with it."""

import json
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import RANDOMNESS, Array, Program, add_all, take
from pymc_conjugate.plan import METHODS, FitPlan
from pymc_conjugate.read import Network, snapshot, without_xtensors
from pymc_conjugate.results.densities import stored_draws
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.label_matching import are_numbers_only, are_same
from pymc_conjugate.results.tree import CHECKSUMS, SAMPLE_DIMS, Labels, checksum

CHECKSUM = "conjugate_data_checksum"
"""A container in a collapsed model, by which its fits remember the data that are fixed in it."""
_LABELLED = ("constant_data", "observed_data", "posterior")
_LOOKED_AT = 5  # draws


def foreign(why: str) -> InvalidModelError:
    return InvalidModelError(f"The result is not a fit of this model: {why}.")


def is_by_bambi(posterior: xr.Dataset | xr.DataTree | xr.DataArray) -> bool:
    return posterior.attrs.get("modeling_interface") == "bambi"


def require_not_bambis(posterior: xr.Dataset | xr.DataTree | xr.DataArray) -> None:
    if is_by_bambi(posterior):
        raise foreign(
            "Bambi drops the offsets and moves the intercept after sampling. Pass Bambi's own "
            "model with it to `loo`, `validate` or `compute_log_likelihood`, and predict by "
            "`model.predict`"
        )


def data_checksum(model: pm.Model) -> int:
    each = np.array(list(Labels(model).checksums.values()))
    return checksum(each) % 2**24  # which any float holds


def _stored_data(idata: xr.DataTree) -> Arrays:
    groups = (idata.children[g] for g in ("constant_data", "observed_data") if g in idata.children)
    return {str(name): x.values for group in groups for name, x in group.data_vars.items()}


def _changed_data(idata: xr.DataTree, arrays: Mapping[str, Array]) -> Arrays:
    """The stored values of the data that `arrays` has other values of."""
    same = partial(np.array_equal, equal_nan=True)
    stored = _stored_data(idata)
    return {n: x for n, x in stored.items() if not same(*np.atleast_1d(arrays.get(n, x), x))}


def _other_data(name: str) -> InvalidModelError:
    return foreign(f"'{name}' had other values. If pm.set_data changed them, restore them with it")


class Fitted(NamedTuple):
    """A model with the labels that were fitted, and values for the data that have changed since."""

    model: pm.Model
    data: Arrays
    lengths: dict[Variable, Array]


def _parameters(model: pm.Model) -> set[Variable]:
    """What the model's densities are computed from, apart from the observations and their shapes."""
    plain = without_xtensors(model)
    of_observed = [x for rv in plain.observed_RVs for x in rv.owner.op.dist_params(rv.owner)]
    return set(ancestors([*plain.free_RVs, *plain.potentials, *of_observed]))


def as_fitted(idata: xr.DataTree, model: pm.Model) -> Fitted:
    """Undo pm.set_data and `set_dim`, as far as `idata` holds what they replaced."""
    require_not_bambis(idata["posterior"])
    fitted = Fitted(snapshot(model), {}, {})
    stored = _stored_data(idata)
    for name, values in _changed_data(idata, Labels(model).arrays).items():
        var = model.rvs_to_values.get(model[name], model[name])
        holders = set(ancestors([var])) & set(model.data_vars)
        if not holders:
            raise _other_data(name)
        fitted.data[name] = values.reshape(values.shape[: var.ndim])
        steps = [step.owner.op for step in ancestors([var]) if step.owner]
        is_plain = all(isinstance(getattr(op, "scalar_op", None), Cast) for op in steps)
        for holder in (h for h in holders if h.name not in stored):  # if not plain, for its shape
            if holder.ndim != var.ndim or (holder in _parameters(model) and not is_plain):
                raise _other_data(holder.name)
            fitted.data[holder.name] = fitted.data[name].astype(holder.dtype)
    for group in (idata.children[g] for g in _LABELLED if g in idata.children):
        for dim, index in group.indexes.items():
            labels = model.coords.get(dim)
            length = model.dim_lengths.get(dim)
            # Labels in another order, and nothing else, are those of a model that was built anew.
            reordered = labels is not None and set(labels) == set(index) and not fitted.data
            if isinstance(length, SharedVariable) and not reordered:
                fitted.lengths[length] = np.array(len(index))
                fitted.model.coords[dim] = None if labels is None else tuple(index)
    return fitted


def require_same_labels(
    posterior: xr.Dataset | xr.DataTree | xr.DataArray, model: pm.Model
) -> None:
    for rv in (rv for rv in model.free_RVs if rv.name in posterior):
        for dim in set(model.named_vars_to_dims.get(rv.name, ())) & set(posterior[rv.name].indexes):
            index, labels = posterior.indexes[dim], model.coords[dim]
            if labels is not None and not are_numbers_only(index) and not are_same(index, labels):
                raise foreign(f"'{rv.name}' had other labels along '{dim}'")


def require_same_model(
    idata: xr.DataTree, model: pm.Model, restored: Mapping[str, Array] | None = None
) -> None:
    """As far as names, labels and data show. The model's data have these `restored` values."""
    posterior = idata["posterior"]
    arrays = Labels(model).arrays | dict(restored or {})
    require_not_bambis(posterior)
    for name in _changed_data(idata, arrays):
        raise _other_data(name)
    for name, stored in json.loads(posterior.attrs.get(CHECKSUMS, "{}")).items():
        if name in arrays and stored != checksum(arrays[name]):
            raise foreign(f"its draws were fitted to other values of '{name}'")
    stored = None if CHECKSUM in model.named_vars else _stored_data(idata).get(CHECKSUM)
    if stored is not None and stored.item() != data_checksum(model):
        raise foreign("it was collapsed with other data. Restore them with pm.set_data")
    require_same_labels(posterior, model)
    shown = json.loads(posterior.attrs.get("conjugate_plan", "{}"))
    if extra := [name for name in shown.get("reasons", ()) if name not in model.named_vars]:
        raise foreign(f"its model had the variables {extra}, which this one lacks")


def _some_draws(group: xr.DataTree) -> xr.Dataset:
    some = np.unique(np.linspace(0, group.sizes["draw"] - 1, _LOOKED_AT).astype(int))
    return group.to_dataset().isel(chain=[0], draw=some)


def _require_same_deterministics(draws: xr.Dataset, network: Network) -> None:
    for name in (var.name for var in network.model.deterministics if var.name in draws):
        x = network.expression(name)
        if RANDOMNESS in x.deps or any(v.name not in draws for v in x.deps):
            continue
        point = take(stored_draws(draws, [network.owner[v] for v in x.deps]), 0)
        [ours] = Program([x])(point, draws.sizes["draw"])
        stored = draws[name]
        stored = stored.transpose(*SAMPLE_DIMS, ...).values[0] * 1.0
        if ours.shape == stored.shape:
            known = np.isfinite(ours) & np.isfinite(stored)
            scale = abs(stored[known]).max(initial=0) + 1e-3
            if np.allclose(ours[known], stored[known], rtol=0, atol=1e-3 * scale):
                continue
        raise foreign(f"its '{name}' is not what this model computes from the same draws")


def _require_same_density(idata: xr.DataTree, plan: FitPlan) -> None:
    """This library's own samplers store the collapsed density of each draw."""
    posterior = idata.children["posterior"]
    stats = idata.children.get("sample_stats")
    methods = json.loads(posterior.attrs.get("conjugate_plan", "{}")).get("methods", {})
    parts = [part for part in plan.parts if part.sampled]
    sampled = plan.sampled
    if (
        not methods
        or not set(methods.values()) <= {method.name for method in METHODS if method.uses_marginal}
        or set(methods) != {factor.name for factor in sampled}
        or any(name not in posterior for name in methods)
        or stats is None
        or "lp" not in stats
        or not all(stats.indexes[dim].equals(posterior.indexes[dim]) for dim in SAMPLE_DIMS)
    ):
        return
    maps = [factor.unconstrained for factor in sampled]
    terms = [part.log_marginal + part.log_rest for part in parts] + [m.log_jacobian for m in maps]
    draws = _some_draws(posterior)
    stored = _some_draws(stats)["lp"].values[0]
    point = {v: values[0] for v, values in stored_draws(draws, sampled).items()}
    [ours] = Program([add_all(terms)], {m.free: m.forward for m in maps})(point, len(stored))
    gaps = (ours - stored)[np.isfinite(ours)]
    rounding = 0.1 if any(factor.rv.dtype == "float32" for factor in sampled) else 1e-3
    if len(gaps) and np.median(abs(gaps)) > rounding + 1e-9 * abs(stored).max():
        raise foreign("its draws had another log density, so a prior or a likelihood differs")


def require_same_posterior(idata: xr.DataTree, plan: FitPlan) -> None:
    """As far as the draws themselves show."""
    if idata["posterior"].sizes.get("draw"):
        _require_same_deterministics(_some_draws(idata.children["posterior"]), plan.network)
        _require_same_density(idata, plan)
