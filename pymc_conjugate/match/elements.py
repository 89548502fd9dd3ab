"""Split a log density among the elements of a variable that are independent given all else."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Ranges, as_expr, core, ops
from pymc_conjugate.graph.economy import Economy, gathered, is_gathered
from pymc_conjugate.graph.origins import NONE, SEVERAL, origins
from pymc_conjugate.match.by_label import by_label
from pymc_conjugate.match.rowwise import summands

_MANY_ROWS, _WRITTEN_OUT = 50, 12


def _conjuncts(test: Expr) -> Iterator[Expr]:
    """Arrays, all of whose elements are true just if all of `test`'s are."""
    is_list = test.op is ops.MOVE and test.size == sum(arg.size for arg in test.args)
    is_list = is_list and len(np.unique(core.positions_of(test))) == test.size
    if test.deps and (is_list or (test.op in (ops.ALL, ops.AND) and test.dtype.kind == "b")):
        for arg in test.args:
            yield from _conjuncts(arg)
    else:
        yield test


def _without_checks(density: Expr) -> tuple[Expr, list[Expr]]:
    """PyMC makes a whole density zero if any one parameter is invalid. Also returns those tests."""
    if density.op is ops.MOVE and len(density.args) == 1 and density.size:
        inner, checks = _without_checks(density.args[0])
        return density.with_args([inner]), checks
    if density.op is ops.WHERE and density.args[0].size == 1:
        test, valid, invalid = density.args
        if not invalid.deps and (invalid.value == -np.inf).all() and valid.shape == density.shape:
            inner, checks = _without_checks(valid)
            return inner, [*checks, *_conjuncts(test)]
    return density, []


def _added(x: Expr, sign: float = 1.0) -> Iterator[tuple[float, Expr]]:
    """Terms, with their signs."""
    if x.op in (ops.ADD, ops.SUBTRACT) and x.dtype.kind == "f":
        yield from _added(x.args[0], sign)
        yield from _added(x.args[1], sign if x.op is ops.ADD else -sign)
    elif x.op is ops.NEGATIVE and x.dtype.kind == "f":
        yield from _added(x.args[0], -sign)
    else:
        yield sign, x


class _Owned(NamedTuple):
    """An array, and for each of its elements the unit that it depends on, or NONE."""

    values: Expr
    owners: Expr


class Elements:
    """`densities`, whose total is the sum of one term for each *unit* of some variables, and a rest.

    `units` numbers each element of those variables. Raises `Declined` if any two units are joined.
    """

    def __init__(
        self, densities: Sequence[Expr], units: Mapping[Expr, Array], ranges: Ranges
    ) -> None:
        self._units, self._variables = units, frozenset(units)
        self.count = 1 + max(int(own.max()) for own in units.values())
        self.ranges = Ranges(ranges.known)
        self._terms, self._checks = list[_Owned](), list[_Owned]()
        for density in densities:
            density, checks = _without_checks(density)
            self._terms += [self._owned(x) for x in summands(density, self._variables) if x.size]
            self._checks += [self._owned(x) for x in checks if not self.ranges.proves(x)]

    def _owned(self, values: Expr) -> _Owned:
        if values.deps.isdisjoint(self._variables) or self.count == 1:
            owner = NONE if values.deps.isdisjoint(self._variables) else 0
            return _Owned(values, as_expr(np.full(values.size, owner)))
        graph = core.nodes([values], skip=lambda node: node.deps.isdisjoint(self._variables))
        proved = (node for node in graph if node.op is ops.ALL and self.ranges.proves(node))
        known = {node: np.full(node.shape, NONE) for node in proved}
        found = origins([values], {**known, **self._units})
        if SEVERAL not in (owners := found[values].ravel()):
            return _Owned(values, as_expr(owners))
        return _Owned(values, self._picked(values, graph, found, known))

    def _picked(
        self, values: Expr, graph: Sequence[Expr], found: Mapping[Expr, Array],
        known: Mapping[Expr, Array],
    ) -> Expr:  # fmt: skip
        """The owners where other variables pick the unit, as labels pick a component's mean."""
        picks = [node for node in graph if node.op is ops.SELECT and node.args[0] in found]
        if picks and (pick := picks[0].args[1]).deps.isdisjoint(self._variables):
            menu = found[picks[0].args[0]]
            alike = (
                p for p in picks if p.args[1] is pick and np.array_equal(found[p.args[0]], menu)
            )
            rows = dict.fromkeys(alike, core.positions_in([pick])[0])
            rows |= {x: np.full(x.shape, SEVERAL) for x in self._variables}
            row = origins([values], {**known, **rows})[values].ravel()
            if (menu >= 0).all() and (row >= 0).all():
                return as_expr(np.array(menu)).take(gathered(pick.ravel(), row))
        raise Declined("its elements are not independent given the other variables")

    def _summed(self, economy: Economy, x: Expr, owners: Expr) -> Expr:
        """The total of `x` for each unit."""
        owners = economy.whole(owners)
        labels, totals = by_label(x, self.ranges) or (None, x)
        if labels is not None and not owners.deps and not owners.value.any():
            return self._summed(economy, totals, as_expr(np.zeros(totals.size, int)))
        if (
            owners.op is ops.SELECT
            and owners.args[1] is labels
            and owners.args[0].size == totals.size
        ):
            return self._summed(economy, totals, owners.args[0])
        if owners.deps:
            bins = core.where(owners < 0, self.count, owners)
            return x.broadcast_to(owners.shape).summed_into(bins, self.count + 1)[:-1]
        [rows] = np.nonzero(owners.value >= 0)
        units = owners.value[rows]
        counts = np.bincount(units, minlength=self.count)
        if (counts == 1).all():
            return gathered(x, rows[np.argsort(units)])
        if x.size == 1 and counts.all():
            return economy.apply(
                ops.MULTIPLY, x, gathered(as_expr(1.0 * counts), np.r_[: self.count])
            )
        source, at = (x.args[0], x.positions[rows]) if is_gathered(x) else (x, rows % x.size)
        if counts.min() == counts.max() <= _WRITTEN_OUT and source.size >= self.count:
            columns = rows[np.argsort(units, kind="stable")].reshape(self.count, -1).T
            return reduce(partial(economy.apply, ops.ADD), (gathered(x, own) for own in columns))
        entries = np.ones(len(rows)), (units, at)
        return source.mapped_by(scipy.sparse.csr_array(entries, (self.count, source.size)))

    def by_unit(self, fixed: Mapping[Expr, int] | None = None) -> Expr:
        """A vector with each unit's term, or one that stands for all.

        Unless the variables are `fixed` at some number, what does not depend on them is left out.
        """
        economy, zero = Economy(self.ranges, fixed), as_expr([0.0])
        terms = [
            (sign, self._summed(economy, core.cast(x, "float64"), owners))
            for values, owners in self._terms
            if not values.deps.isdisjoint(self._variables)
            for sign, x in _added(economy.flat(values))
            if fixed or not x.deps.isdisjoint(self._variables)
        ]
        if any(sign > 0 and not x.deps and (x.value == -np.inf).all() for sign, x in terms):
            return as_expr([-np.inf])  # whatever else is undefined in that state
        total = zero
        for sign, x in sorted(terms, key=lambda term: (term[1].size, not is_gathered(term[1]))):
            total = economy.apply(ops.ADD if sign > 0 else ops.SUBTRACT, total, x)
        for test, owners in self._checks:
            if not test.deps.isdisjoint(self._variables):
                failed = economy.apply(ops.WHERE, economy.flat(test), zero, as_expr([1.0]))
                failures = self._summed(economy, failed, owners)
                if failures.deps or failures.value.any():
                    total = economy.apply(ops.WHERE, failures, as_expr([-np.inf]), total)
        return total

    def owners(self, rows: int) -> Array | None:
        """The unit of each of the `rows` of a single density, if each has a fixed one."""
        owners = self._terms[0].owners
        is_plain = len(self._terms) == 1 and owners.size == rows and not owners.deps
        return owners.value if is_plain and (owners.value >= 0).all() else None

    def by_row(self, fixed: Mapping[Expr, int]) -> Expr:
        """The terms of a single density. They are -inf where its parameters are invalid."""
        values = Economy(self.ranges, fixed).flat(self._terms[0].values)
        return core.where(np.isnan(values), -np.inf, values)

    def rest(self, fixed: Mapping[Expr, int]) -> Expr:
        """What no unit has, which is the same wherever the variables are `fixed`."""
        economy = Economy(self.ranges, fixed)

        def unowned(arrays: Sequence[_Owned]) -> Iterator[Expr]:
            for values, owners in arrays:
                if len(rows := np.flatnonzero(owners.value == NONE)):
                    yield gathered(economy.flat(values), rows).broadcast_to(rows.shape)

        total = core.add_all([x.sum() for x in unowned(self._terms)])
        for test in unowned(self._checks):
            total = core.where(core.all_true(test), total, -np.inf)
        return total


def summed(x: Expr, size: int) -> Expr:
    """The total of `size` elements, from one of an `Economy`'s results."""
    if is_gathered(x):
        counts = np.bincount(x.positions, minlength=x.args[0].size)
        return x.args[0].mapped_by(1.0 * counts[None]).reshape()
    return x.sum() if x.size == size else size * x.reshape()


def quick_total(density: Expr, ranges: Ranges) -> Expr:
    """The sum of `density`. That of a mixture of many rows is worth rewriting."""
    graph = core.nodes([density], skip=lambda node: not node.deps)
    if not any(node.op is ops.LOG_SUM_EXP and node.size > _MANY_ROWS for node in graph):
        return density.sum()
    density, checks = _without_checks(density)
    economy = Economy(Ranges(ranges.known))
    total = summed(economy.flat(density), density.size)
    for test in checks:
        total = core.where(economy.whole(core.all_true(test)), total, -np.inf)
    return total
