"""The numbers that stand for atoms in product forms, and the way back to expressions."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Value, as_expr, core, ops
from pymc_conjugate.match.product import ONE, Product


def obstacle(source: Expr, latents: Iterable[Expr]) -> Declined:
    """The refusal of latents that are hidden in a source."""
    added = source.op in (ops.ADD, ops.SUBTRACT, ops.SUM, ops.MATMUL, ops.LINEAR)
    how = "is added to other terms" if added else f"passes through {source.description}"
    return Declined(f"it {how}", latents)


class Atoms:
    """Each atom is one element of a *source*: a variable, or a node that forms cannot see into."""

    def __init__(self) -> None:
        self.sources: list[Expr] = [as_expr(1.0)]
        self.complements: dict[Expr, Expr] = {}
        self._starts = [0, 1]
        self._numbers: dict[Expr, int] = {self.sources[0]: 0}

    def of(self, source: Expr) -> Array:
        """The numbers of the elements of `source`."""
        if source not in self._numbers:
            self._numbers[source] = len(self.sources)
            self.sources.append(source)
            self._starts.append(self._starts[-1] + source.size)
        start = self._starts[self._numbers[source]]
        return np.arange(start, start + source.size).reshape(source.shape)

    @property
    def count(self) -> int:
        return self._starts[-1]

    def complement(self, source: Expr) -> Expr:
        """The node that stands for 1 - `source` in every form."""
        if source not in self.complements:
            other = 1.0 - source
            self.complements |= {source: other, other: source}
        return self.complements[source]

    def sources_of(self, atoms: Array) -> list[Expr]:
        present = np.flatnonzero(np.bincount(atoms.ravel()))
        numbers = np.unique(np.searchsorted(self._starts, present, side="right") - 1)
        return [self.sources[number] for number in numbers if number]

    def sources_in(self, form: Product) -> list[Expr]:
        return [source for _, atoms in form.slots for source in self.sources_of(atoms)]

    def lookup(self, entries: Iterable[tuple[Expr, Value]], default: Value) -> Array:
        """A table with an entry for each atom: as given for some sources, else `default`."""
        placed = [(self.of(source), values) for source, values in entries]
        table = np.full(self.count, default)
        for atoms, values in placed:
            table[atoms] = values
        return table

    def values(self, atoms: Array) -> Expr:
        sources = [self.sources[0]] * bool((atoms == ONE).any()) + self.sources_of(atoms)
        if not sources:
            return as_expr(np.ones(atoms.shape))
        table = self.lookup(zip(sources, core.positions_in(sources)), 0)
        return core.move(sources, np.asarray(table[atoms])) * 1.0

    def evaluate(self, slots: Sequence[tuple[Value, Array]]) -> Expr:
        """The product of slots, as an expression."""
        factors = [self.values(a) if np.all(p == 1) else self.values(a) ** p for p, a in slots]
        return reduce(mul, factors) if factors else as_expr(np.ones(1))

    def expression(self, form: Product) -> Expr:
        codes, slots = form.classes()
        if slots:
            return self.evaluate(slots)[codes] * form.coefficient
        return as_expr(form.coefficient)

    def log_terms(self, form: Product) -> tuple[Array, Expr]:
        """Two terms that sum to the logarithm: a constant, and one that is taken once per class."""
        codes, slots = form.classes()
        with np.errstate(all="ignore"):
            fixed = np.log(form.coefficient)
        return fixed, np.log(self.evaluate(slots))[codes] if slots else as_expr(0.0)
