"""Put the labelled values of a batch in the order of the model's labels, and of each other's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import Array
from pymc_conjugate.results.label_matching import positions

type Values = ArrayLike | xr.DataArray | pd.Series | pd.DataFrame


class Axis(NamedTuple):
    """One axis of the values for the variable `name`: the model's dim, and the batch's labels."""

    name: str
    number: int
    dim: str | None
    labels: pd.Index | None


def _labels(values: Values) -> list[pd.Index | None]:
    if isinstance(values, xr.DataArray):
        return [values.indexes.get(dim) for dim in values.dims]
    if isinstance(values, pd.Series | pd.DataFrame):
        return list(values.axes)
    return [None] * np.ndim(values)


def _permutation(labels: pd.Index, target: Array | pd.Index) -> Array | None:
    """The order in which to take elements that have `labels`, for them to have those of `target`."""
    at = positions(target, labels) if len(labels) == len(target) else None
    return None if at is None or (at < 0).any() else at


@dataclass(frozen=True)
class Alignment:
    """`dims` are by variable. The labels of `latent_dims` say which latent a number belongs to."""

    coords: Mapping[str, Array]
    dims: Mapping[str, Sequence[str | None]]
    latent_dims: Sequence[str]

    def _transposed(self, name: str, values: Values) -> Values:
        dims = self.dims.get(name, ())
        if not isinstance(values, xr.DataArray):
            return values
        if set(values.dims) == set(dims):
            return values.transpose(*dims)
        if any(dim in dims and dims.index(dim) != axis for axis, dim in enumerate(values.dims)):
            raise InvalidModelError(f"'{name}' has dims {tuple(dims)}, not {values.dims}.", name)
        return values

    def _are_row_numbers(self, labels: pd.Index | None, dim: str | None) -> bool:
        """Whether these are pandas' default, or a slice of it that cannot mean a latent's labels."""
        if not isinstance(labels, pd.RangeIndex) or labels.step != 1 or labels.name:
            return False
        dims = [d for d in self.latent_dims if dim in (None, d) and d in self.coords]
        numeric = [self.coords[d] for d in dims if np.asarray(self.coords[d]).dtype.kind in "iuf"]
        if dim is None:
            numeric = [own for own in numeric if _permutation(labels, own) is not None]
        return labels.start == 0 or not numeric

    def _in_the_model(self, name: str, dim: str | None, labels: pd.Index) -> Array | None:
        """The model's labels, if they are these in some order."""
        for candidate in self.latent_dims if dim is None else [dim]:
            own = self.coords.get(candidate)
            if own is not None and _permutation(labels, own) is not None:
                return own
        if dim is not None and dim in self.latent_dims and dim in self.coords:
            raise InvalidModelError(
                f"The labels of '{name}' along '{dim}' are not the model's, which begin "
                f"{self.coords[dim][:5].tolist()}. A batch must have each once, or no labels.",
                name,
            )
        return None

    def _orders(self, axes: list[Axis]) -> dict[Axis, Array]:
        """For those of some axes that run together that are out of order."""
        labelled = [(axis, axis.labels) for axis in axes if axis.labels is not None]
        if not labelled:
            return {}
        leader, first = labelled[0]
        dim = leader.dim or next((axis.dim for axis in axes if axis.dim), None)
        target = self._in_the_model(leader.name, dim, first)
        orders = {}
        for axis, labels in labelled:
            if target is None and labels.equals(first):
                continue
            if (order := _permutation(labels, first if target is None else target)) is None:
                raise InvalidModelError(
                    f"'{axis.name}' and '{leader.name}' have different labels, so that their rows "
                    "cannot be paired. Give them the same labels, or none.",
                    axis.name,
                )
            if (order != np.arange(len(order))).any():
                orders[axis._replace(labels=None)] = order
        if orders and len(labelled) < len(axes):
            plain = next(axis.name for axis in axes if axis.labels is None)
            raise InvalidModelError(
                f"'{next(iter(orders)).name}' must be reordered by its labels, but '{plain}' has "
                "none. Give labels to both, or to neither.",
                plain,
            )
        return orders

    def applied(self, data: Mapping[str, Values]) -> dict[str, Values]:
        data = {name: self._transposed(name, values) for name, values in data.items()}
        if not any(isinstance(x, xr.DataArray | pd.Series | pd.DataFrame) for x in data.values()):
            return data
        # First axes of the same length run together, and so do later ones that share a dim.
        together: dict[object, list[Axis]] = {}
        for name, values in data.items():
            dims, shape = self.dims.get(name, ()), np.shape(values)
            for number, labels in enumerate(_labels(values)):
                dim = dims[number] if len(dims) == len(shape) else None
                own = None if self._are_row_numbers(labels, dim) else labels
                axis = Axis(name, number, dim, own)
                key = shape[0] if not number else axis.dim or name
                together.setdefault(key, []).append(axis)
        for axes in together.values():
            for axis, order in self._orders(axes).items():
                data[axis.name] = np.take(data[axis.name], order, axis=axis.number)
        return data
