"""Which row of some inputs each element of an expression is computed from."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import scipy

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.classes import row_of_entries
from pymc_conjugate.graph.core import Expr, nodes
from pymc_conjugate.graph.kernels import Array, Shape, Sparse

NONE, SEVERAL = -1, -2
"""In place of a row's number."""
_BEYOND = np.iinfo(np.int64).max


def along(shape: Shape, axis: int) -> Array:
    """Each element's position along an axis."""
    return np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)


def merged(a: Array, b: Array) -> Array:
    return np.where((a == b) | (b == NONE), a, np.where(a == NONE, b, SEVERAL))


def _from_extremes(least: Array, most: Array) -> Array:
    return np.where(least == _BEYOND, NONE, np.where(least == most, most, SEVERAL))


def merged_along(rows: Array, axes: Shape | None) -> Array:
    """The axes are kept, with length 1."""
    least = np.where(rows == NONE, _BEYOND, rows).min(axes, keepdims=True, initial=_BEYOND)
    return _from_extremes(least, rows.max(axes, keepdims=True, initial=NONE))


def _mapped(matrix: Sparse, rows: Array) -> Array:
    """The origins of a constant matrix times `rows`, in which its zeros take no part."""
    shape = matrix.shape[0], *rows.shape[1:]
    least, most = np.full(shape, _BEYOND), np.full(shape, NONE)
    taken, at = rows[matrix.indices], row_of_entries(matrix)
    np.minimum.at(least, at, np.where(taken == NONE, _BEYOND, taken))
    np.maximum.at(most, at, taken)
    return _from_extremes(least, most)


def _of_node(node: Expr, args: list[Array]) -> Array:
    if node.op.function is not None or node.op in (ops.WIDEN, ops.CAST):
        return reduce(merged, args)
    if node.op is ops.MOVE:
        return node.op.run(node, *[rows[None] for rows in args])[0]
    if node.op in (ops.CUMSUM, ops.CUMPROD):
        return merged_along(args[0], node.axes)
    if node.axes:
        return merged_along(args[0], node.axes).reshape(node.shape)
    if node.op is ops.LINEAR:
        return _mapped(node.matrix, args[0])
    if node.op is ops.MATMUL:
        if not node.args[0].deps and node.ndim == 2:
            return _mapped(scipy.sparse.csr_array(node.args[0].value), args[1])
        return merged(merged_along(args[0], (-1,)), merged_along(args[1], (-2,)))
    if node.op is ops.SELECT:
        return merged(merged_along(args[0], None)[0], args[1])
    if node.op is ops.PICK:
        picks = reduce(merged, args)
        return picks.reshape(*picks.shape, *(1,) * (node.ndim - picks.ndim))
    return reduce(merged, [merged_along(rows, None).reshape(()) for rows in args])


def runs_forwards(node: Expr, rows: Array) -> bool:
    """Whether the node is a running sum or product that takes these rows in their order."""
    if node.op not in (ops.CUMSUM, ops.CUMPROD):
        return False
    return bool((rows != SEVERAL).all() and (np.diff(rows, axis=node.axes[0]) >= 0).all())


def origins(
    outputs: Sequence[Expr], rows: Mapping[Expr, Array], in_time: bool = False
) -> dict[Expr, Array]:
    """For each node that depends on the variables in `rows`, the row of each of its elements.

    If the rows are `in_time`, a running sum counts as coming from the latest row in it.
    """
    found = dict(rows)
    for node in nodes(outputs, skip=lambda node: node in rows or node.deps.isdisjoint(rows)):
        args = [found.get(arg, np.broadcast_to(NONE, arg.shape)) for arg in node.args]
        own = args[0] if in_time and runs_forwards(node, args[0]) else _of_node(node, args)
        found[node] = np.broadcast_to(own, node.shape)
    return found
