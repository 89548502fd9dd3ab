"""The density of some continuous variables given the rest, in unconstrained coordinates.

The coordinates fall into *units* that are independent given the rest, so that one evaluation of
the density accepts or refuses a step for each.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_conjugate.graph import Array, Expr, Point, Program, as_expr, core, ops
from pymc_conjugate.match.elements import Elements
from pymc_conjugate.read import Factor
from pymc_conjugate.read.density import Unconstrained


class Conditional:
    """Raises `Declined` if `densities` join any two of the `units`.

    While the `factors`' variables move, each variable in `held` keeps the value that its expression
    had before, and each in `following` is given by its own.
    """

    def __init__(
        self, factors: Sequence[Factor], densities: Sequence[Expr], units: int = 1,
        held: Mapping[Expr, Expr] | None = None, following: Mapping[Expr, Expr] | None = None,
    ) -> None:  # fmt: skip
        maps = [self._map(factor) for factor in factors]
        self.frees, self.units = [m.free for m in maps], units
        self._ends = np.cumsum([free.size for free in self.frees])
        self.dimension = int(self._ends[-1]) // units
        values: dict[Expr, Expr] = {}
        for factor, own in zip(factors, maps):  # a bound may be an earlier variable
            values[factor.value] = core.replaced(own.constrained, values)
        terms = [*densities, *(m.log_jacobian for m in maps)]
        numbers = {x: core.positions_in([x])[0] * units // x.size for x in self.frees}
        terms = [core.replaced(term, values) for term in terms]
        density = Elements(terms, numbers, factors[0].network.ranges).by_unit()
        values |= {z: core.replaced(own, values) for z, own in (following or {}).items()}
        self.variables = list(values)
        self._values = Program(list(values.values()))
        self._forward = Program([m.forward for m in maps])
        self._held = dict(held or {})
        # What does not depend on the coordinates is computed once for all the tries.
        moving = core.nodes([density], skip=lambda node: node.deps.isdisjoint(self.frees))
        fixed = [arg for node in moving for arg in node.args if arg.deps.isdisjoint(self.frees)]
        fixed = [node for node in fixed if node.deps and node.op is not ops.VARIABLE]
        self._stand_ins = {node: core.variable("fixed", core.blank(node.shape)) for node in fixed}
        self._fixed = Program([*self._held.values(), *self._stand_ins], self._held)
        self.program = Program([density], self._stand_ins)
        self.setup_cost = self._fixed.cost + self._forward.cost + self._values.cost
        self.setup_calls = sum(len(p.computed) for p in (self._fixed, self._forward, self._values))
        self.width = max(self.program.width, self._fixed.width)

    def _map(self, factor: Factor) -> Unconstrained:
        return factor.unconstrained

    def coordinates(self, state: Point) -> Array:
        """With axes (chain, unit, coordinate)."""
        frees = [x.reshape(len(x), -1) for x in self._forward.unspread(state)]
        return np.hstack(frees).reshape(-1, self.units, self.dimension)

    def given(self, state: Point) -> Point:
        names = [*self._held, *self._stand_ins.values()]
        return state | dict(zip(names, self._fixed.unspread(state)))

    def _at(self, given: Point, x: Array) -> Point:
        pieces = np.split(x.reshape(len(x), -1), self._ends[:-1], axis=1)
        return given | {v: own.reshape(len(x), *v.shape) for v, own in zip(self.frees, pieces)}

    def log_density(self, given: Point, x: Array) -> Array:
        """For each chain and unit."""
        return self.program.unspread(self._at(given, x))[0]

    def values(self, given: Point, x: Array) -> Point:
        return dict(zip(self.variables, self._values.unspread(self._at(given, x))))


class Unordered(Conditional):
    """For an `ordered` variable, whose elements are independent but for that. They move as if they
    were free, and the whole step is refused if it leaves them out of order. That is valid for any
    reversible step."""

    def _map(self, factor: Factor) -> Unconstrained:
        free = core.variable(factor.name, factor.value.value)
        return Unconstrained(free, free, as_expr(0.0), factor.value)

    def values(self, given: Point, x: Array) -> Point:
        [(variable, new)] = super().values(given, x).items()
        is_ordered = (np.diff(new) > 0).reshape(len(new), -1).all(axis=1)
        return {variable: np.where(is_ordered, new.T, given[variable].T).T}
