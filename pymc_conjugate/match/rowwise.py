"""A log density as scalar functions of each row's predictors, data and parameters.

The position of a row is pushed down PyMC's own graph. Where the data choose between branches, as
for ones and zeros or for censored rows, the rows are split, and each kind gets a short formula.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Ranges, as_expr, core, ops
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.positions import FOLDS, in_argument, moved, reduced, shortened
from pymc_conjugate.graph.simplify import simplified
from pymc_conjugate.match.predictors import Predictors, keeps_rows

_WIDEST_ROW, _MOST_KINDS = 40, 48


class Column(NamedTuple):
    """Row r has the element `positions[r]` of `node`. One position stands for all rows."""

    node: Expr
    positions: Array


@dataclass
class RowFunction:
    """`value` is the log density of each of `count` rows, and NaN where PyMC's checks fail. It is
    a formula in scalar variables, which stand for the columns."""

    count: int
    ranges: Ranges = field(default_factory=Ranges)
    value: Expr = field(default_factory=lambda: as_expr(0.0))
    checked: Expr = field(default_factory=lambda: as_expr(True))
    predictors: dict[Expr, Column] = field(default_factory=dict)
    parameters: dict[Expr, Column] = field(default_factory=dict)
    """These vary, but not with the latents."""
    data: dict[Expr, Array] = field(default_factory=dict)


class _Split(Exception):
    def __init__(self, kinds: Array) -> None:
        self.kinds = kinds


def _distinct(node: Expr, positions: Array) -> Column:
    """The same column, from a vector in which each different element is computed once."""
    if len(positions) > 1 and node.deps and node.op is ops.MOVE and len(node.args) == 1:
        return _distinct(node.args[0], moved(node, positions))
    if len(positions) > 1 and node.deps and node.op.function is not None:
        args = [_distinct(arg, in_argument(node, arg, positions)) for arg in node.args]
        codes = [np.broadcast_to(column.positions, positions.shape) for column in args]
        kinds, members = classify(*codes)
        own = [column.node[code[members]] for column, code in zip(args, codes)]
        return Column(node.with_args(own), kinds)
    kinds, members = classify(positions if node.deps else node.value.flat[positions])
    return Column(node.ravel()[positions[members]], kinds)


class _Reader:
    """Finds the function of some rows, or raises `_Split` if they are of several kinds."""

    def __init__(self, cutter: _Cutter, rows: Array, may_split: bool) -> None:
        self.cutter = cutter
        self.may_split = may_split
        self.function = RowFunction(len(rows))
        self.rows, self.checks = rows, list[Expr]()
        self._known: dict[Expr, list[tuple[Array, Expr]]] = {}

    def read(self) -> RowFunction:
        function, density = self.function, self.cutter.density
        function.value = self.at(density, self.rows)
        for check in self.checks:
            width, rest = divmod(check.size, density.size)
            if rest or width > _WIDEST_ROW:
                self.cutter.other_checks[check] = None
                continue
            for k in range(width):
                holds = self.at(check, self.rows * width + k)
                function.checked = self._applied(ops.AND, function.checked, holds)
        return function

    def _applied(self, op: ops.Op, a: Expr, b: Expr) -> Expr:
        return simplified(core.elementwise(op, a, b), [a, b], self.function.ranges)

    def _split_by(self, kinds: Array) -> None:
        if self.may_split and (kinds != kinds[0]).any():
            raise _Split(kinds)

    def at(self, node: Expr, positions: Array) -> Expr:
        for known, scalar in self._known.setdefault(node, []):
            if known is positions or np.array_equal(known, positions):
                return scalar
        scalar = self._new(node, positions)
        self._known[node].append((positions, scalar))
        return scalar

    def _variable(self, node: Expr) -> Expr:
        return core.variable(node.description, np.zeros((), node.dtype))

    def _new(self, node: Expr, positions: Array) -> Expr:
        function = self.function
        if not node.deps:
            values = shortened(np.asarray(node.value).flat[positions])
            if len(values) == 1:
                return as_expr(values[0])
            self._split_by(np.isfinite(values))
            function.data[scalar := self._variable(node)] = values
            function.ranges.known[scalar] = function.ranges.of(as_expr(values))
        elif node.deps.isdisjoint(self.cutter.latents):
            function.parameters[scalar := self._variable(node)] = _distinct(node, positions)
            function.ranges.known[scalar] = self.cutter.ranges.of(node)
        elif node in self.cutter.predictors:
            for other, _ in self._known[node]:  # such as the category that was observed
                self._split_by(np.broadcast_to(other == positions, self.rows.shape))
            function.predictors[scalar := self._variable(node)] = Column(node, positions)
        elif node.op is ops.MOVE:
            return self._move(node, moved(node, positions))
        elif keeps_rows(node):
            return self._elementwise(node, positions)
        else:
            return self._reduction(node, positions)
        return scalar

    def _move(self, node: Expr, positions: Array) -> Expr:
        ends = np.cumsum([arg.size for arg in node.args])
        which = np.searchsorted(ends, positions, "right") if len(ends) > 1 else np.zeros(1, int)
        self._split_by(which)
        if (which != which[0]).any():
            raise Declined("its rows are of too many kinds")
        arg = node.args[which[0]]
        return self.at(arg, positions - (ends[which[0]] - arg.size) if which[0] else positions)

    def _elementwise(self, node: Expr, positions: Array) -> Expr:
        def argument(i: int) -> Expr:
            return self.at(node.args[i], in_argument(node, node.args[i], positions))

        if node.op is ops.WHERE:
            if (test := argument(0)) in self.function.data:
                self._split_by(self.function.data[test] != 0)
            if not test.deps:
                return argument(1 if test.value else 2)
        return simplified(node, [*map(argument, range(len(node.args)))], self.function.ranges)

    def _reduction(self, node: Expr, positions: Array) -> Expr:
        arg = node.args[0]
        is_list = arg.op is ops.MOVE and all(x.size == 1 for x in arg.args)
        if node.op is ops.ALL and node.size == 1 and not is_list:  # PyMC's check of a parameter
            self.checks += [] if self.cutter.ranges.proves(arg) else [arg]
            return as_expr(True)
        if node.op not in FOLDS or not 0 < arg.size <= _WIDEST_ROW * node.size:
            if node.op in (ops.CALL, ops.FIELD):
                raise Declined(f"{node.description} is not in the table of operations")
            raise Declined(f"{node.description} comes after its link, and mixes or rounds its rows")
        terms = [self.at(arg, own) for own in reduced(node, positions)]
        terms = [core.cast(term, node.dtype.name) for term in terms]
        return reduce(lambda a, b: self._applied(FOLDS[node.op], a, b), terms)


class _Cutter:
    def __init__(self, density: Expr, latents: Set[Expr], ranges: Ranges) -> None:
        self.density, self.latents, self.ranges = density, latents, ranges
        self.predictors = Predictors(density, latents)
        self.other_checks: dict[Expr, None] = {}
        """Those whose elements do not go with the rows."""

    def functions(self) -> Iterator[RowFunction]:
        pending, kinds = [np.arange(self.density.size)], 1
        while pending:
            rows = pending.pop()
            try:
                yield _Reader(self, rows, may_split=kinds < _MOST_KINDS).read()
            except _Split as split:
                parts = [rows[split.kinds == kind] for kind in np.unique(split.kinds)]
                pending, kinds = pending + parts, kinds + len(parts) - 1


def summands(node: Expr, latents: Set[Expr]) -> list[Expr]:
    """Arrays whose elements add up to those of `node`, which may be a Potential's own total."""
    if node.deps.isdisjoint(latents) or not node.args:
        return [node]
    a, b = node.args[0], node.args[-1]
    if (node.op is ops.SUM and node.size == 1) or (node.op is ops.MOVE and node.positions is None):
        return summands(a, latents)
    if node.size > 1:
        return [node]
    if node.op is ops.NEGATIVE:
        return [-term for term in summands(a, latents)]
    if node.op in (ops.ADD, ops.SUBTRACT):
        return summands(a, latents) + summands(b if node.op is ops.ADD else -b, latents)
    if node.op is ops.MATMUL:
        return [a.ravel() * b.ravel()]
    if node.op is ops.MULTIPLY and a.deps.isdisjoint(latents):
        a, b = b, a
    if node.op in (ops.MULTIPLY, ops.DIVIDE) and b.deps.isdisjoint(latents):
        return [node.with_args([term, b.reshape()]) for term in summands(a, latents)]
    return [node]


def row_functions(density: Expr, latents: Set[Expr], ranges: Ranges) -> list[RowFunction]:
    """Functions whose rows add up to the sum of `density`, wherever they are all finite."""
    found: list[RowFunction] = []
    pending = [term for term in summands(density, latents) if term.size]
    for term in pending:
        cutter = _Cutter(term, latents, ranges)
        found += cutter.functions()
        pending += [core.where(check, 0.0, np.nan) for check in cutter.other_checks]
    return found
