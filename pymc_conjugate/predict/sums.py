"""Refuse new groups where an operation along their axis would no longer mean what it did."""

import numpy as np

from pymc_conjugate.graph import Array, Expr, Shape, core, ops
from pymc_conjugate.graph.origins import NONE, SEVERAL, along, origins, runs_forwards
from pymc_conjugate.predict.matching import Places, refusal
from pymc_conjugate.read import Factor

_MOVES = (ops.VARIABLE, ops.MOVE, ops.WIDEN, ops.CAST, ops.SELECT, ops.FIELD)


class _Sums:
    """The operations that combine the groups along one axis of a variable.

    `at` gives their stored places, of which there were `length`.
    """

    def __init__(self, x: Expr, axis: int, at: Array, length: int, outputs: list[Expr]) -> None:
        self.at, self.own = at, along(x.shape, axis)
        common = min(len(at), length)
        self.in_order = np.array_equal(at[:common], np.arange(common))
        self.rows = origins(outputs, {x: self.own}, self.in_order)
        self.from_new = origins(outputs, {x: np.where(at[self.own] < 0, 0, NONE)}, self.in_order)
        self.drops = (at >= 0).sum() < length

    def _is_by_group(self, node: Expr) -> bool:
        return node in self.rows and np.array_equal(self.rows[node], self.own)

    def combines(self, node: Expr) -> bool:
        if node.op in _MOVES:
            return False
        several = bool((self.rows[node] == SEVERAL).any())
        if node.op.function is not None:  # rows may compare two groups, but not so the groups
            return several and any(map(self._is_by_group, node.args))
        summed = node.axes or ((-1,) if node.op is ops.MATMUL and node.args[0].deps else ())
        over_one = node.op is ops.CALL or any(node.args[0].shape[axis] == 1 for axis in summed)
        return several or (len(self.at) == 1 and over_one)

    def _leaves_fitted_alone(self, node: Expr) -> bool:
        """Whether a result by group has nothing from the new groups in the places of the old."""
        if node.size != self.own.size:
            return False
        return bool((self.from_new[node].ravel()[self.at[self.own].ravel() >= 0] == NONE).all())

    def is_safe(self, node: Expr, feeds_likelihood: bool) -> bool:
        """Whether a node that combines groups still means what it did."""
        if node.op in (ops.CUMSUM, ops.CUMPROD):
            return self.in_order and runs_forwards(node, self.rows[node.args[0]])
        if self.drops:
            return False
        if node.op is ops.MATMUL and core.unwrapped(node.args[0]).op is ops.CHOLESKY:
            return self.in_order
        if node.axes:
            return bool((self.at >= 0).all()) or not feeds_likelihood
        by_constant = node.op is ops.MATMUL and not all(x.deps for x in node.args)
        is_design = node.op is ops.LINEAR or by_constant
        if is_design and node.size != self.own.size:  # which says what groups each row has
            return True
        if node.op.function is not None and not feeds_likelihood:
            return True
        is_local = is_design or node.op.function is not None
        return is_local and self.in_order and self._leaves_fitted_alone(node)


def require_no_sums(
    factor: Factor, places: Places, lengths: Shape, outputs: list[Expr], params: list[Expr]
) -> None:
    feeding = set(core.nodes(params))
    for axis, (at, length) in enumerate(zip(places, lengths)):
        if not np.array_equal(at, np.arange(length)):
            sums = _Sums(factor.value, axis, at, length, [*outputs, *params])
            for node in sums.rows:
                if sums.combines(node) and not sums.is_safe(node, node in feeding):
                    raise refusal(factor.name, f"{node.description} combines them")
