"""Arrays as the groups of an ArviZ result, labelled as PyMC labels them."""

import copy
import itertools
import json
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import generate_dims_coords, make_attrs
from pymc.backends import arviz as converter

from pymc_conjugate._version import __version__
from pymc_conjugate.graph import Array, Shape

_LIBRARY = {"inference_library": "pymc_conjugate", "inference_library_version": __version__}
SAMPLE_DIMS = ("chain", "draw")
NUMBERED = "conjugate_numbered_dims"
"""An attribute of the posterior: the dims whose 0, 1, ... are the user's labels, not ArviZ's."""
CHECKSUMS = "conjugate_data_checksums"
"""Another: a checksum of each array of data that was fitted, since the data groups can be replaced."""


type Datasets = dict[str, xr.Dataset]


def shape_of(group: xr.Dataset | xr.DataTree) -> tuple[int, int]:
    return group.sizes["chain"], group.sizes["draw"]


def checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values, float).ravel().data)


class Labels:
    """A model's dims, coords and data, as they are now."""

    def __init__(self, model: pm.Model) -> None:
        self.coords, self.dims = converter.coords_and_dims_for_inferencedata(model)
        self.first_coords, self.lengths = self.coords, dict(model.dim_lengths)
        """These two stay as they are when the coords are `updated`."""
        self.latent_dims = {d for rv in model.free_RVs for d in self.dims.get(rv.name, ()) if d}
        observed = converter.find_observations(model)
        constant = converter.find_constants(model)
        self._data = {"observed_data": observed, "constant_data": constant}

    @property
    def arrays(self) -> dict[str, Array]:
        """The observations and the other data, by name."""
        return self._data["observed_data"] | self._data["constant_data"]

    @property
    def checksums(self) -> dict[str, int]:
        return {name: checksum(values) for name, values in sorted(self.arrays.items())}

    def posterior_attrs(self, plan: str) -> dict[str, str]:
        labels = {dim: np.asarray(self.coords[dim]) for dim in self.latent_dims & set(self.coords)}
        numbered = [dim for dim, x in labels.items() if np.array_equal(x, np.arange(len(x)))]
        listed = {NUMBERED: sorted(numbered), CHECKSUMS: self.checksums}
        return {"conjugate_plan": plan} | {name: json.dumps(x) for name, x in listed.items()}

    def updated(self, coords: Mapping | None, dims: Mapping | None) -> Self:
        new = copy.copy(self)
        new.coords, new.dims = self.coords | (coords or {}), self.dims | (dims or {})
        return new

    def for_new_rows(self) -> Self:
        """Without the labels that describe rows of data rather than free variables."""
        new = copy.copy(self)
        new.coords = {dim: x for dim, x in self.coords.items() if dim in self.latent_dims}
        return new

    def of(self, name: str, shape: Shape) -> tuple[list[str], dict[str, Array]]:
        """The dims and coords of the trailing axes of a variable."""
        own = [None] * len(shape) + self.dims.get(name, [])
        trailing = own[len(own) - len(shape) :]
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(trailing)]
        known = ((dim, self.coords.get(dim, ()), length) for dim, length in zip(dims, shape))
        return dims, {dim: x if len(x) == n else np.arange(n) for dim, x, n in known}

    def elements(self, name: str, shape: Shape) -> list[str]:
        """A name for each element, as in ArviZ's summaries."""
        dims, coords = self.of(name, shape)
        labels = itertools.product(*(map(str, coords[dim]) for dim in dims))
        return [f"{name}[{', '.join(label)}]" for label in labels] if shape else [name]

    def dataset(
        self,
        arrays: Mapping[str, Array],
        sample_dims: Sequence[str] = SAMPLE_DIMS,
        skip_event_dims: bool = False,
        attrs: Mapping[str, object] | None = None,
    ) -> xr.Dataset:
        dims = self.dims
        if skip_event_dims:  # which PyMC's check of the lengths does not allow for
            dims = {
                name: dims.get(name, [])[: x.ndim - len(sample_dims)] for name, x in arrays.items()
            }
        attrs = _LIBRARY | dict(attrs or {})
        try:
            return self._in_one_step(arrays, dims, sample_dims, attrs)
        except ValueError:  # lengths that conflict, which PyMC pads or refuses
            return converter.dict_to_dataset_drop_incompatible_coords(
                arrays, coords=self.coords, dims=dims, sample_dims=list(sample_dims), attrs=attrs,
                check_conventions=False,
            )  # fmt: skip

    def _in_one_step(
        self, arrays: Mapping[str, Array], dims: Mapping[str, Sequence[str | None]],
        sample_dims: Sequence[str], attrs: Mapping[str, object],
    ) -> xr.Dataset:  # fmt: skip
        """ArviZ indexes each variable apart and then aligns them, which takes longer than a small fit."""
        variables, labels = {}, dict[Hashable, object]()
        for name, x in arrays.items():
            own = list(dims.get(name, []))
            own = [dim for dim in sample_dims if dim not in own] + own
            axes, numbers = generate_dims_coords(np.shape(x), name, own, check_conventions=False)
            variables[name] = axes, x
            labels |= {dim: self.coords.get(dim, numbers[dim]) for dim in axes}
        return xr.Dataset(variables, labels, make_attrs(attrs, sample_dims=list(sample_dims)))

    def data_groups(self) -> dict[str, xr.Dataset]:
        return {group: self.dataset(arrays, ()) for group, arrays in self._data.items() if arrays}


def as_tree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    return xr.DataTree(children={name: xr.DataTree(dataset) for name, dataset in groups.items()})


def groups_of(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: child.to_dataset() for name, child in tree.children.items()}
