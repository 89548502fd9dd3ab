"""The same elements of an expression, in fewer passes over the data.

PyMC's densities index first and compute afterwards, check what cannot fail, and sum along short
last axes, where NumPy is slow. Here each different element is computed once, proved checks are
dropped, and short sums are written out.

Every result is a vector, in which one element may stand for all.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.op import Op
from pymc_conjugate.graph.positions import FOLDS, in_argument, moved, reduced, shortened
from pymc_conjugate.graph.ranges import Ranges
from pymc_conjugate.graph.simplify import simplified

_SHORT = 12  # terms of a sum that is written out
_FEW = 16  # elements, among which it is not worth looking for equal ones
_LOWEST = -1e300


def is_gathered(x: Expr) -> bool:
    """Whether it only repeats the elements of a shorter vector."""
    is_pick = x.op is ops.MOVE and x.positions is not None and len(x.args) == 1
    return is_pick and x.ndim == x.args[0].ndim == 1 and x.args[0].size < x.size


def gathered(x: Expr, positions: Array) -> Expr:
    if x.size == 1 or (len(positions) == x.size and (positions == np.arange(x.size)).all()):
        return x
    if not x.deps:
        return as_expr(shortened(x.value[positions]))
    return (
        gathered(x.args[0], x.positions[positions]) if is_gathered(x) else x[shortened(positions)]
    )


class Economy:
    """Variables are within their `ranges`, and each that is `fixed` has that number throughout."""

    def __init__(self, ranges: Ranges, fixed: Mapping[Expr, int] | None = None) -> None:
        self.ranges, self._fixed = ranges, fixed or {}
        self._known: dict[Expr, list[tuple[Array, Expr]]] = {}

    def flat(self, node: Expr) -> Expr:
        return self._at(node, np.arange(node.size))

    def whole(self, node: Expr) -> Expr:
        """In its own shape."""
        if not node.deps or not node.size or node.dtype.names:
            return self._rebuilt(node) if node.deps else node
        return self.flat(node).broadcast_to((node.size,)).reshape(*node.shape)

    def apply(self, op: Op, *args: Expr) -> Expr:
        """An elementwise operation on some of this class's results."""
        return self._combined(core.elementwise(op, *args), args)

    def log_sum_exp(self, terms: Sequence[Expr]) -> Expr:
        if len(terms) < 3:
            return reduce(partial(self.apply, ops.LOG_ADD_EXP), terms)
        top = reduce(partial(self.apply, ops.MAXIMUM), terms, as_expr([_LOWEST]))
        shares = [self.apply(ops.EXP, self.apply(ops.SUBTRACT, x, top)) for x in terms]
        total = reduce(partial(self.apply, ops.ADD), shares)
        return self.apply(ops.ADD, self.apply(ops.LOG, total), top)

    def _at(self, node: Expr, positions: Array) -> Expr:
        if not node.deps:
            return as_expr(shortened(np.asarray(node.value).flat[positions]))
        if node in self._fixed:
            return as_expr(np.full(1, self._fixed[node], node.dtype))
        for known, found in self._known.setdefault(node, []):
            if np.array_equal(known, positions):
                return found
        found = self._new(node, positions)
        self._known[node].append((positions, found))
        return found

    def _new(self, node: Expr, positions: Array) -> Expr:
        if node.dtype.kind == "b" and self.ranges.proves(node):
            return as_expr([True])
        if node.op is ops.MOVE:
            return self._move(node, moved(node, positions))
        if node.op.function is not None or node.op in (ops.WIDEN, ops.CAST):
            return self._elementwise(node, positions)
        if node.op is ops.SELECT:
            return self._select(node, positions)
        if node.op is ops.PICK and all(map(self._is_inside, node.args, node.positions.shape)):
            return self._pick(node, positions)
        if node.op is ops.ALL and node.size == 1 and node.args[0].size:
            tests = self.flat(node.args[0])
            if is_gathered(tests):
                tests = gathered(tests.args[0], np.unique(tests.positions))
            return core.all_true(tests).ravel()
        if node.op in FOLDS and _FEW < node.size <= node.args[0].size <= _SHORT * node.size:
            return self._written_out(node, positions)
        return gathered(self._rebuilt(node).ravel(), positions)

    def _rebuilt(self, node: Expr) -> Expr:
        is_routine = node.op in (ops.CALL, ops.FIELD)  # which are never merged
        if not node.args or (is_routine and node.deps.isdisjoint(self._fixed)):
            return node
        return node.with_args([self.whole(arg) for arg in node.args])

    def _once_each(self, node: Expr, positions: Array) -> Expr:
        if len(positions) <= 1 or not node.deps:
            return self._at(node, positions)
        is_used = np.bincount(positions, minlength=node.size) > 0
        if is_used.sum() > len(positions) / 2:
            return self._at(node, positions)
        return gathered(self._at(node, np.flatnonzero(is_used)), np.cumsum(is_used)[positions] - 1)

    def _move(self, node: Expr, positions: Array) -> Expr:
        starts = np.cumsum([0, *(arg.size for arg in node.args)])
        which = np.searchsorted(starts, positions, "right") - 1
        pieces, order, done = [], np.empty(len(positions), int), 0
        for k in np.unique(which):
            own = which == k
            piece = self._once_each(node.args[k], shortened(positions[own] - starts[k]))
            if own.all():
                return core.cast(piece, node.dtype.name)
            order[own] = done + np.arange(own.sum()) % piece.size
            done = done + piece.size
            pieces.append(piece)
        return gathered(core.concatenate(pieces), order)

    def _elementwise(self, node: Expr, positions: Array) -> Expr:
        def argument(i: int) -> Expr:
            arg = node.args[i]
            find = self._at if arg.shape == node.shape else self._once_each
            return find(arg, in_argument(node, arg, positions))

        if node.op is ops.WHERE and not (test := argument(0)).deps and test.size == 1:
            return core.cast(argument(1 if test.value else 2), node.dtype.name)
        return self._combined(node, [*map(argument, range(len(node.args)))])

    def _combined(self, node: Expr, args: Sequence[Expr]) -> Expr:
        long = [arg for arg in args if arg.size > 1]
        may_repeat = all(not x.deps or is_gathered(x) for x in long) and any(x.deps for x in args)
        if may_repeat and long and long[0].size > _FEW:
            kinds, members = classify(*(x.positions if x.deps else x.value for x in long))
            if len(members) <= len(kinds) / 2:
                return gathered(self._applied(node, [gathered(x, members) for x in args]), kinds)
        return self._applied(node, args)

    def _applied(self, node: Expr, args: Sequence[Expr]) -> Expr:
        if node.op.function is not None and any(x.size > 1 and not x.deps for x in args):
            found = node.with_args(args)
        elif node.op is ops.MULTIPLY and self._is_zero_times_a_number(*args):
            found = as_expr(np.zeros(1, node.dtype))
        else:
            found = core.cast(simplified(node, args, self.ranges), node.dtype.name).ravel()
        return found if found.deps else as_expr(shortened(found.value))

    def _is_zero_times_a_number(self, *args: Expr) -> bool:
        zero, x = sorted(args, key=lambda arg: bool(arg.deps))
        if zero.deps or zero.value != 0:
            return False
        return (values := self.ranges.of(x)).defined and not values.has_infinity

    def _select(self, node: Expr, positions: Array) -> Expr:
        menu, pick = node.args[0], self._at(node.args[1], positions)
        if pick.deps:
            return self.whole(menu).take(pick)
        return self._once_each(menu, np.arange(menu.size)[pick.value])

    def _is_inside(self, index: Expr, length: int) -> bool:
        low, high, _ = self.ranges.of(index)
        return low.value >= 0 and high.value < length

    def _pick(self, node: Expr, positions: Array) -> Expr:
        """One flat index, where the node has one for each leading axis of its table."""
        table, count = node.positions, len(node.args)
        outer = np.broadcast_shapes(*(arg.shape for arg in node.args))
        row, inner = np.divmod(positions, stride := math.prod(table.shape[count:]))
        terms = [as_expr(shortened(inner))] if inner.any() else []
        for arg, length in reversed(list(zip(node.args, table.shape))):
            at = np.broadcast_to(core.positions_in([arg])[0], outer).flat[row]
            index = core.cast(arg, "int64")
            terms.append(self._once_each(index * stride if stride > 1 else index, shortened(at)))
            stride *= length
        index = reduce(Expr.__add__, sorted(terms, key=lambda term: bool(term.deps)))
        is_plain = np.array_equal(table.ravel(), np.arange(table.size))
        return index if is_plain else as_expr(table.ravel()).take(index)

    def _written_out(self, node: Expr, positions: Array) -> Expr:
        rows = map(shortened, reduced(node, positions))
        terms = [core.cast(self._once_each(node.args[0], own), node.dtype.name) for own in rows]
        if node.op is ops.LOG_SUM_EXP:
            return self.log_sum_exp(terms)
        return reduce(partial(self.apply, FOLDS[node.op]), terms)
