"""Undo what Bambi does to a result: it drops the offsets, moves the intercept and reorders dims."""

import xarray as xr

from pymc_conjugate.read.bambi import AnyModel, built, is_bambis
from pymc_conjugate.results.belonging import (
    foreign,
    is_by_bambi,
    require_not_bambis,
    require_same_labels,
)
from pymc_conjugate.results.tree import SAMPLE_DIMS, as_tree, groups_of


def names_to_store(model: AnyModel | None) -> list[str] | None:
    """Bambi's Deterministics have a number for each row, and it stores none of those."""
    return [rv.name for rv in built(model).backend.model.free_RVs] if is_bambis(model) else None


def as_sampled(idata: xr.DataTree, model: AnyModel | None) -> xr.DataTree:
    """The result as PyMC gave it, with only the free variables if it has been through Bambi."""
    if not is_bambis(model):
        require_not_bambis(idata["posterior"])
    if not is_by_bambi(idata["posterior"]):
        return idata
    model = built(model)
    inner = model.backend.model
    stored = set(idata.children["posterior"].data_vars)
    if extra := sorted(map(str, stored - set(inner.named_vars))):
        raise foreign(f"its model had the variables {extra}, which this one lacks")
    free = [rv.name for rv in inner.free_RVs]
    if lacking := [
        name for name in free if stored.isdisjoint([name, name.removesuffix("_offset")])
    ]:
        raise foreign(f"it has no draws of {lacking}")
    groups = groups_of(model._re_center_intercept(idata))  # which Bambi has no public call for
    posterior, dims = groups["posterior"], inner.named_vars_to_dims
    own = {name: posterior[name].transpose(*SAMPLE_DIMS, *dims.get(name, [...])) for name in free}
    require_same_labels(draws := xr.Dataset(own), inner)
    attrs = {key: x for key, x in posterior.attrs.items() if key != "modeling_interface"}
    return as_tree(groups | {"posterior": draws.assign_attrs(attrs)})
