"""Follow some elements of a node back to its arguments. One position may stand for all."""

import numpy as np

from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.core import Expr
from pymc_conjugate.graph.kernels import Array

FOLDS = {
    ops.SUM: ops.ADD, ops.PROD: ops.MULTIPLY, ops.LOG_SUM_EXP: ops.LOG_ADD_EXP,
    ops.MAX: ops.MAXIMUM, ops.MIN: ops.MINIMUM, ops.ALL: ops.AND, ops.ANY: ops.OR,
}  # fmt: skip
"""For each reduction, the operation that it repeats."""


def shortened(values: Array) -> Array:
    return values[:1] if (values == values[0]).all() else values


def in_argument(node: Expr, arg: Expr, positions: Array) -> Array:
    """For an elementwise `node`, whose argument may broadcast."""
    if arg.shape == node.shape:
        return positions
    if arg.size == 1:
        return np.zeros(1, int)
    index = np.unravel_index(positions, node.shape)
    return shortened(np.ravel_multi_index(index, arg.shape, mode="clip"))


def moved(node: Expr, positions: Array) -> Array:
    """For a move, in its arguments laid end to end."""
    return positions if node.positions is None else shortened(node.positions.flat[positions])


def reduced(node: Expr, positions: Array) -> Array:
    """For a reduction: a row of positions for each of the terms that it combines."""
    last = range(-len(node.axes), 0)
    table = np.moveaxis(core.positions_in(node.args)[0], node.axes, last)
    return table.reshape(node.size, -1)[positions].T
