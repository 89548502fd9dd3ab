"""Sum the rows of a mixture by label once, so that a change of its parameters costs no more passes.

A row's term is written as a sum of products: something of the row, times something of the component
that its label picks. The first factors, summed by label, are the sufficient statistics.
"""

import itertools
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Expr, Ranges, as_expr, core, ops

_MOST_PAIRS = 12
_ONE = as_expr([1.0])


class _Pair(NamedTuple):
    row: Expr
    component: Expr


class _Inseparable(Exception):
    pass


def _times(a: Expr, b: Expr) -> Expr:
    return b if a is _ONE else a if b is _ONE else a * b


def _product(first: list[_Pair], second: list[_Pair]) -> list[_Pair]:
    if len(first) * len(second) > _MOST_PAIRS:
        raise _Inseparable
    return [_Pair(*map(_times, a, b)) for a, b in itertools.product(first, second)]


class _Separator:
    def __init__(self, example: Expr) -> None:
        self.size, self.pick = example.args[0].size, example.args[1]

    def _component(self, node: Expr) -> Expr | None:
        """The node's value for each component, if nothing else decides it."""
        if node.size == 1:
            return node
        if node.op is ops.SELECT and node.args[1] is self.pick and node.args[0].size == self.size:
            return node.args[0]
        args = [*map(self._component, node.args)] if node.op.function else [None]
        return None if any(arg is None for arg in args) else node.with_args(args)

    def pairs(self, node: Expr) -> list[_Pair]:
        if (component := self._component(node)) is not None:
            return [_Pair(_ONE, component)]
        if node.deps.isdisjoint(self.pick.deps):
            return [_Pair(core.cast(node, "float64"), _ONE)]
        if node.op is ops.SUBTRACT and not node.args[0].deps and node.args[0].size > 1:
            centre = np.median(node.args[0].value)  # or data far from zero would lose their digits
            if (mean := self._component(node.args[1])) is not None:
                return [_Pair(node.args[0] - centre, _ONE), _Pair(_ONE, centre - mean)]
        if node.op is ops.DIVIDE and (scale := self._component(node.args[1])) is not None:
            return _product(self.pairs(node.args[0]), [_Pair(_ONE, 1.0 / scale)])
        if node.op not in (ops.ADD, ops.SUBTRACT, ops.NEGATIVE, ops.MULTIPLY, ops.SQUARE):
            raise _Inseparable
        *others, last = map(self.pairs, node.args)
        if node.op in (ops.MULTIPLY, ops.SQUARE):
            return _product(others[0] if others else last, last)
        if node.op is not ops.ADD:
            last = [_Pair(row, -component) for row, component in last]
        return [*itertools.chain(*others), *last]


def by_label(term: Expr, ranges: Ranges) -> tuple[Expr, Expr] | None:
    """The labels of a vector's rows, and its total for each component, if it has that form."""
    graph = core.nodes([term], skip=lambda node: node.size != term.size)
    picks = [n for n in graph if n.op is ops.SELECT and 4 * n.args[0].size < n.size]
    if not picks:
        return None
    separator = _Separator(picks[-1])
    bins = (
        separator.pick % separator.size
        if ranges.of(separator.pick).low.value < 0
        else separator.pick
    )
    try:
        pairs = separator.pairs(term)
    except _Inseparable:
        return None
    sums = (row.broadcast_to(term.shape).summed_into(bins, separator.size) for row, _ in pairs)
    return separator.pick, core.add_all([own * pair.component for own, pair in zip(sums, pairs)])
