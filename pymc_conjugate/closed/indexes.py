"""Take labels for the containers that index a dim, such as each row's shop."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pandas.api.types import is_numeric_dtype
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_conjugate.closed.alignment import Values
from pymc_conjugate.errors import InvalidModelError, warn_caller
from pymc_conjugate.graph import Array, core, ops
from pymc_conjugate.read import Network, Scope
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.label_matching import positions
from pymc_conjugate.results.tree import Labels

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


def indexings(model: pm.Model) -> list[Apply]:
    """Those between the free variables and the observed ones."""
    nodes = applys_between(model.free_RVs, model.observed_RVs)
    return [node for node in nodes if type(node.op) in (Subtensor, AdvancedSubtensor)]


def _container_behind(index: Variable, network: Network) -> str | None:
    """The container that an index is, but for its type and shape."""
    above = set(ancestors([index], blockers=network.registered))
    data = [var for var in network.model.data_vars if var in above]
    if len(data) != 1 or not above.isdisjoint(network.registered) or index.dtype == "bool":
        return None
    given = core.variable("index", trace(data, network.scope)[0].value)
    [x] = trace([index], Scope(network.given | {data[0]: given}))
    steps = (node.op for node in core.nodes([x]) if node is not given)
    return data[0].name if all(op in (ops.MOVE, ops.CAST, ops.WIDEN) for op in steps) else None


def _possible_dims(base: Variable, axis: int, network: Network, labels: Labels) -> list[str]:
    """For an axis of an array: those of its length, and of the variables in it if they have any."""
    length = trace([base], network.scope)[0].shape[axis]
    dims = [dim for dim, own in labels.coords.items() if len(own) == length]
    if base.name in labels.dims:
        return [dim for dim in dims if dim == labels.dims[base.name][axis]]
    above = (var.name for var in ancestors([base], blockers=network.model.free_RVs))
    named = {dim for name in above for dim in labels.dims.get(name, ())}
    return [dim for dim in dims if dim in named] or dims


def _indexed_dims(network: Network, labels: Labels) -> dict[str, list[str]]:
    """By container, the dims that it may index."""
    found = dict[str, list[str]]()
    for node in indexings(network.model):
        for axis, entry in enumerate(node.op.idx_list):
            if isinstance(entry, int) and (
                name := _container_behind(node.inputs[1 + entry], network)
            ):
                dims = _possible_dims(node.inputs[0], axis, network, labels)
                dims = [dim for dim in dims if dim not in labels.dims.get(name, ())]
                earlier = found.get(name, [])
                found[name] = [dim for dim in dims if dim in earlier] or earlier + dims
    return {name: dims for name, dims in found.items() if dims}


def _flat(values: Values) -> pd.Index:
    is_one_column = isinstance(values, pd.Series | pd.Index | pd.Categorical)
    return pd.Index(values if is_one_column else np.asarray(values).ravel())


def _are_no_positions(labels: Array) -> bool:
    """Whether these are numbers, and all too large to be positions among themselves."""
    return np.asarray(labels).dtype.kind in "iuf" and bool((np.abs(labels) > len(labels)).all())


class Indexes:
    """Numbers are positions, as for `pm.set_data`, unless they are categorical or cannot be."""

    def __init__(self, network: Network, labels: Labels) -> None:
        self._coords, self._first = labels.coords, labels.first_coords
        self.dims = _indexed_dims(network, labels)

    def _places(self, distinct: pd.Index, dim: str) -> Array:
        if (at := positions(distinct, self._coords[dim])) is None:
            raise InvalidModelError(f"A label of '{dim}' is repeated, so give positions along it.")
        return at

    def _dim(self, name: str, distinct: pd.Index) -> str:
        """The one that has the most of these labels."""
        found = {dim: self._places(distinct, dim) for dim in self.dims[name]}
        best, *rest = sorted(found, key=lambda dim: -(found[dim] >= 0).sum())
        for other in rest:
            ties = (found[other] >= 0).sum() == (found[best] >= 0).sum()
            if ties and ((found[other] != found[best]) | (found[best] < 0)).any():
                raise InvalidModelError(
                    f"The labels of '{name}' may be those of '{best}' or '{other}'."
                )
        return best

    def may_have_labels(self, name: str, dtype: np.dtype) -> bool:
        if name not in self.dims:
            return False
        return not is_numeric_dtype(dtype) or _are_no_positions(self._first[self.dims[name][0]])

    def _numbers_are_labels(self, name: str, numbers: pd.Index) -> bool:
        dim = self.dims[name][0]
        if not _are_no_positions(self._first[dim]):
            return False
        if not _are_no_positions(labels := self._coords[dim]):
            raise InvalidModelError(
                f"'{dim}' now has so many groups that the numbers in '{name}' could be labels or "
                "positions. Give labels in a categorical column."
            )
        return bool(abs(numbers.astype(float)).min() > len(labels))

    def _labels_among(self, name: str, distinct: pd.Index) -> pd.Index | None:
        """None if the values are positions."""
        if distinct.hasnans:
            raise InvalidModelError(f"Some rows have no value of '{name}'. Drop those rows.")
        are_numbers = distinct.inferred_type in _NUMBERS
        if not len(distinct) or (are_numbers and not self._numbers_are_labels(name, distinct)):
            return None
        return pd.Index(distinct.tolist())

    def new_labels(self, data: Mapping[str, Values]) -> dict[str, pd.Index]:
        """By dim, and sorted."""
        found: dict[str, pd.Index] = {}
        for name in (name for name in self.dims if name in data):
            if (labels := self._labels_among(name, _flat(data[name]).unique())) is not None:
                dim = self._dim(name, labels)
                if len(new := labels[self._places(labels, dim) < 0]):
                    found[dim] = found.get(dim, new).union(new).sort_values()
        return found

    def _warn_if_unclear(self, name: str, distinct: pd.Index) -> None:
        dim = self.dims[name][0]
        at = positions(distinct, self._coords[dim])
        if at is not None and ((at >= 0) & (at != distinct)).any():
            warn_caller(
                f"The numbers in '{name}' are taken as positions along '{dim}', though some are also "
                "its labels. Make the column categorical for labels, or pass an array for positions."
            )

    def as_positions(self, data: Mapping[str, Values]) -> dict[str, Values]:
        data = dict(data)
        for name, values in ((name, data[name]) for name in self.dims if name in data):
            codes, distinct = _flat(values).factorize(use_na_sentinel=False)
            if (labels := self._labels_among(name, distinct)) is None:
                if isinstance(values, pd.Series):
                    self._warn_if_unclear(name, distinct)
                continue
            at = self._places(labels, dim := self._dim(name, labels))
            if (at < 0).any():
                raise InvalidModelError(
                    f"'{name}' has {labels[at < 0][0]!r}, which is no label of '{dim}'."
                )
            data[name] = _shaped_like(values, at[codes].reshape(np.shape(values)))
        return data


def _shaped_like(values: Values, array: Array) -> Values:
    if isinstance(values, xr.DataArray):
        return values.copy(data=array)
    return (
        type(values)(array, *values.axes) if isinstance(values, pd.Series | pd.DataFrame) else array
    )
