"""Arrays as the groups of an ArviZ result, labelled as PyMC labels them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xarray as xr
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
    find_observations,
)

from pymc_conjugate._version import __version__
from pymc_conjugate.expr.core import Array

_LIBRARY = {"inference_library": "pymc_conjugate", "inference_library_version": __version__}
SAMPLE_DIMS = ("chain", "draw")


class Labels:
    """The model's dims and coords, with any that the user adds."""

    def __init__(self, model: Any, coords: Any = None, dims: Any = None) -> None:
        self.model = model
        self.coords, self.dims = coords_and_dims_for_inferencedata(model)
        self.coords |= coords or {}
        self.dims |= dims or {}

    def dataset(self, arrays: Mapping[str, Array], sample_dims: Any = SAMPLE_DIMS, skip_event_dims: bool = False, attrs: Mapping[str, Any] | None = None) -> xr.Dataset:
        return dict_to_dataset_drop_incompatible_coords(
            arrays,
            coords=self.coords,
            dims=self.dims,
            sample_dims=list(sample_dims),
            attrs=_LIBRARY | dict(attrs or {}),
            skip_event_dims=skip_event_dims,
            check_conventions=False,
        )

    def data_groups(self) -> dict[str, xr.Dataset]:
        found = {"observed_data": find_observations(self.model), "constant_data": find_constants(self.model)}
        return {group: self.dataset(arrays, ()) for group, arrays in found.items() if arrays}


def as_tree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    return xr.DataTree(children={name: xr.DataTree(dataset) for name, dataset in groups.items()})


def groups_of(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: child.to_dataset() for name, child in tree.children.items()}
