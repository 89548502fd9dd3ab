"""Ops that only move data. Each becomes one kind of node, by running it on the *positions* of
its inputs' elements."""

from collections.abc import Sequence

import numpy as np
import scipy
from pytensor.graph.basic import Apply
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape

from pymc_conjugate.graph import Array, Expr, Shape, cast, constant, core, ops
from pymc_conjugate.read.foreign import perform

_JOINS = (basic.MakeVector, basic.Join)
_SUBTENSORS = (subtensor.Subtensor, subtensor.AdvancedSubtensor)
_OF_ONE_ARRAY = (
    *_SUBTENSORS, DimShuffle, Reshape, basic.Alloc, basic.ExtractDiag, basic.Split,
    extra_ops.Repeat, JoinDims, SplitDims,
)  # fmt: skip


class IndexOutOfRange(Exception):
    """A constant index falls outside the array that it indexes."""


def _rearranged(node: Apply, data: Sequence[Array], rest: Sequence[Expr]) -> list[Array]:
    """Run a data-moving node on other data."""
    if type(node.op) is basic.MakeVector:
        return [np.array(data, dtype=np.result_type(*data) if data else "int64")]
    if type(node.op) is basic.Join:
        return [np.concatenate(data, node.op.axis)]
    if type(node.op) is basic.Alloc:
        return [np.broadcast_to(data[0], [int(arg.value) for arg in rest])]
    try:
        return perform(node, [*data, *(arg.value for arg in rest)])
    except IndexError as error:
        raise IndexOutOfRange(_bad_index(node, data[0].shape, rest) or str(error)) from error


def _bad_index(node: Apply, lengths: Shape, indices: Sequence[Expr]) -> str | None:
    for entry, length in zip(getattr(node.op, "idx_list", [0]), lengths):
        if isinstance(entry, int) and (index := indices[entry].value).dtype.kind != "b":
            outside = (index >= length) | (index < -length)
            if outside.any():
                at = f" at position {np.argwhere(outside)[0].tolist()}" if index.ndim else ""
                of = f" of '{node.inputs[0].name}'" if node.inputs[0].name else ""
                return f"index {index[outside][0]}{at} is out of range for the {length} entries{of}"
    return None


def _move(node: Apply, args: list[Expr]) -> Expr | list[Expr] | None:
    op = node.op
    count = len(args) if type(node.op) in _JOINS else 1
    data, rest = args[:count], args[count:]
    if any(arg.deps for arg in rest):
        return _variable_index(node, data[0], rest) if type(op) in _SUBTENSORS else None
    if type(op) in _JOINS:
        data = [cast(arg, node.outputs[0].dtype) for arg in data]
    if not any(arg.deps for arg in data):
        return [constant(a) for a in _rearranged(node, [arg.value for arg in data], rest)]
    keeps_order = type(op) is DimShuffle and sorted(op.shuffle) == list(op.shuffle)
    if keeps_order or type(op) is Reshape:
        return data[0].reshape(*_rearranged(node, [core.blank(data[0].shape)], rest)[0].shape)
    return [core.move(data, at) for at in _rearranged(node, core.positions_in(data), rest)]


def _variable_index(node: Apply, x: Expr, indices: list[Expr]) -> Expr | None:
    """Indexing by integers that depend on variables, with the other axes taken whole."""
    entries = list(node.op.idx_list)
    axes = [axis for axis, entry in enumerate(entries) if entry != slice(None)]
    if [entries[axis] for axis in axes] != list(range(len(indices))):
        return None
    if any(index.dtype.kind == "b" for index in indices):
        return None
    picked = np.broadcast_shapes(*(index.shape for index in indices))
    indices = [i.reshape(*(1,) * (len(picked) - i.ndim), *i.shape) for i in indices]
    positions = np.moveaxis(core.positions_in([x])[0], axes, range(len(axes)))
    shape = picked + positions.shape[len(indices) :]
    found = x.ravel().take(core.apply(ops.PICK, indices, shape, int, positions=positions))
    if not axes[0] or axes[-1] - axes[0] >= len(axes):  # as in NumPy, those that are apart go first
        return found
    own = np.arange(len(picked))
    return core.rearrange(found, lambda a: np.moveaxis(a, own, own + axes[0]))


def _update(node: Apply, args: list[Expr]) -> Expr | None:
    """`set_subtensor` is a move, and `inc_subtensor` adds a linear map of the increment."""
    x, y, *indices = args
    if any(index.deps for index in indices) or getattr(node.op, "ignore_duplicates", False):
        return None
    y = cast(y, node.outputs[0].dtype)
    key = subtensor.unflatten_index_variables([i.value[()] for i in indices], node.op.idx_list)
    old, new = core.positions_in([x, y])
    if node.op.set_instead_of_inc:
        old[key] = new
        return core.move([x, y], old)
    targets = old[key]
    sources = np.broadcast_to(new - x.size, np.shape(targets)).ravel()
    entries = np.ones(sources.size), (np.ravel(targets), sources)
    increments = y.mapped_by(scipy.sparse.coo_array(entries, shape=(x.size, y.size)))
    return cast(x + increments.reshape(*x.shape), node.outputs[0].dtype)


TRANSLATIONS = {
    **dict.fromkeys((*_JOINS, *_OF_ONE_ARRAY), _move),
    **dict.fromkeys((subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor), _update),
}
