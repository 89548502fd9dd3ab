"""The product form: each element is a constant times powers of *atoms*.

An atom is one element of a variable, or of a node that the form cannot see into. Every
expression has such a form, if only as its own atoms, and each step is an algebraic identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul

import numpy as np
import scipy

from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.core import Expr, as_expr, nodes
from pymc_conjugate.graph.kernels import Array, Shape, Value, unbroadcast
from pymc_conjugate.graph.ranges import Ranges

type Slot = tuple[float, Array]  # a power, and the atom that each element raises to it

ONE = 0
"""The atom whose value is 1, for elements that a slot does not involve."""
_MOST_SLOTS = 256


@dataclass(frozen=True)
class Product:
    """`coefficient` times each slot's power of its atoms. All arrays broadcast to `shape`."""

    shape: Shape
    coefficient: Array
    slots: tuple[Slot, ...] = ()

    def __mul__(self, other: Product) -> Product:
        slots = list(self.slots)
        for power, atoms in other.slots:
            same = next((i for i, (_, a) in enumerate(slots) if _equal(a, atoms)), None)
            if same is not None:
                power += slots.pop(same)[0]
            if abs(power) > 1e-12:
                slots.append((power, atoms))
        shape = np.broadcast_shapes(self.shape, other.shape)
        return Product(shape, self.coefficient * other.coefficient, tuple(slots))

    def __pow__(self, exponent: float) -> Product:
        slots = tuple((round(p * exponent, 12), atoms) for p, atoms in self.slots if exponent)
        return Product(self.shape, self.coefficient**exponent, slots)

    def rearranged(self, shape: Shape, function: Callable[[Array], Array]) -> Product:
        def one(array: Array) -> Array:
            if array.size == 1:
                return array.reshape(())
            return unbroadcast(np.asarray(function(np.broadcast_to(array, self.shape))))

        return Product(shape, one(self.coefficient), tuple((p, one(a)) for p, a in self.slots))

    def classes(self) -> tuple[Array, list[Slot]]:
        """Which elements have the same atoms: each element's class, and each class's slots."""
        if not self.slots:
            return np.zeros((), dtype=np.intp), []
        atoms = np.broadcast_arrays(*[a for _, a in self.slots])
        codes, members = classify(*[a.ravel() for a in atoms])
        slots = [(p, a.ravel()[members]) for (p, _), a in zip(self.slots, atoms)]
        return codes.reshape(atoms[0].shape), slots


def _equal(a: Array, b: Array) -> bool:
    return a is b or bool(np.all(a == b))


def _aligned(forms: Sequence[Product]) -> list[tuple[float, list[Array]]]:
    """Slots that serve all of `forms`, with the atoms that each form puts in them."""
    table: dict[tuple[float, int], list[Array]] = {}
    for i, form in enumerate(forms):
        used: dict[float, int] = {}
        for power, atoms in form.slots:
            used[power] = used.get(power, -1) + 1
            table.setdefault((power, used[power]), [np.array(ONE)] * len(forms))[i] = atoms
    return [(power, atoms) for (power, _), atoms in table.items()]


def join(forms: Sequence[Product], positions: Array) -> Product:
    """Elements of several products, by their positions when all are laid end to end."""
    picks = unbroadcast(positions)

    def pick(arrays: Sequence[Array]) -> Array:
        if len(arrays) == 1 and arrays[0].size == 1:
            return arrays[0].reshape(())
        flat = [np.broadcast_to(a, form.shape).ravel() for a, form in zip(arrays, forms)]
        return np.asarray(np.concatenate(flat)[picks])

    slots = tuple((power, pick(atoms)) for power, atoms in _aligned(forms))
    return Product(positions.shape, pick([form.coefficient for form in forms]), slots)


def _choose(condition: Array, yes: Product, no: Product, shape: Shape) -> Product:
    slots = tuple((power, np.where(condition, *atoms)) for power, atoms in _aligned([yes, no]))
    return Product(shape, np.where(condition, yes.coefficient, no.coefficient), slots)


_POWERS = {ops.SQRT: 0.5, ops.SQUARE: 2.0, ops.RECIPROCAL: -1.0}


class Products:
    """Finds product forms, and numbers their atoms. `ranges` knows the variables' supports."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.is_positive = ranges, ranges.is_positive
        self.sources: list[Expr] = [as_expr(1.0)]
        self._starts = [0, 1]
        self._numbers: dict[Expr, int] = {self.sources[0]: 0}
        self._forms: dict[Expr, Product] = {}
        self._complements: dict[Expr, Expr] = {}

    def atoms(self, source: Expr) -> Array:
        """The numbers of the elements of `source`."""
        if source not in self._numbers:
            self._numbers[source] = len(self.sources)
            self.sources.append(source)
            self._starts.append(self._starts[-1] + source.size)
        start = self._starts[self._numbers[source]]
        return np.arange(start, start + source.size).reshape(source.shape)

    @property
    def atom_count(self) -> int:
        return self._starts[-1]

    def complement(self, source: Expr) -> Expr:
        """The node that stands for 1 - `source` in every form."""
        if source not in self._complements:
            other = 1.0 - source
            self._complements |= {source: other, other: source}
        return self._complements[source]

    def sources_of(self, atoms: Array) -> list[Expr]:
        present = np.flatnonzero(np.bincount(atoms.ravel()))
        numbers = np.unique(np.searchsorted(self._starts, present, side="right") - 1)
        return [self.sources[number] for number in numbers if number]

    def lookup(self, entries: Iterable[tuple[Expr, Value]], default: Value) -> Array:
        """A table with an entry for each atom: as given for some sources, else `default`."""
        placed = [(self.atoms(source), values) for source, values in entries]
        table = np.full(self.atom_count, default)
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

    def has_positive_atoms(self, form: Product) -> bool:
        return all(self.is_positive(s) for _, atoms in form.slots for s in self.sources_of(atoms))

    def of(self, expr: Expr) -> Product:
        forms = self._forms
        if expr not in forms:
            with np.errstate(all="ignore"):
                for node in nodes([expr], skip=lambda n: n in forms or n.op not in _RULES):
                    form = _RULES[node.op](self, node)
                    simple = form is not None and len(form.slots) <= _MOST_SLOTS
                    forms[node] = form if form is not None and simple else self._opaque(node)
        if expr not in forms:
            forms[expr] = self._opaque(expr)
        return forms[expr]

    def forget_forms(self) -> None:
        self._forms.clear()

    def _opaque(self, node: Expr) -> Product:
        if not node.deps:
            return Product(
                node.shape, unbroadcast(np.asarray(node.value)).astype(float, copy=False)
            )
        return Product(node.shape, np.ones(()), ((1.0, self.atoms(node)),))

    def _move(self, node: Expr) -> Product:
        forms = [self.of(arg) for arg in node.args]
        if node.positions is None:
            return forms[0].rearranged(node.shape, lambda a: a.reshape(node.shape))
        return join(forms, node.positions)

    def _where(self, node: Expr) -> Product | None:
        condition, yes, no = node.args
        if condition.deps:
            return None
        return _choose(condition.value, self.of(yes), self.of(no), node.shape)

    def raised(self, form: Product, exponent: float) -> Product | None:
        return form**exponent if exponent % 1 == 0 or self.has_positive_atoms(form) else None

    def _power(self, node: Expr) -> Product | None:
        base, exponent = node.args[0], self.of(node.args[1])
        inner = core.unwrapped(base)
        if exponent.slots and inner.op is ops.POWER and self.is_positive(inner.args[0]):
            base, exponent = inner.args[0], exponent * self.of(inner.args[1])
        values = exponent.coefficient
        if exponent.slots or not values.size or not np.allclose(values, values.flat[0], 1e-14, 0):
            return None
        form = self.raised(self.of(base), float(values.flat[0]))
        return form and Product(node.shape, form.coefficient, form.slots)

    def _magnitude_or_sign(self, node: Expr) -> Product | None:
        form = self.of(node.args[0])
        if not self.has_positive_atoms(form):
            return None
        if node.op is ops.SIGN:
            return Product(node.shape, np.sign(form.coefficient))
        return Product(node.shape, np.abs(form.coefficient), form.slots)

    def _add(self, node: Expr) -> Product | None:
        """A sum is a product if in each element one term is zero, both are alike, or it is 1 - p."""
        a, b = (self.of(arg) for arg in node.args)
        if node.op is ops.SUBTRACT:
            b = Product(b.shape, -b.coefficient, b.slots)
        if a.slots and not b.slots:
            a, b = b, a
        alike = reduce(np.logical_and, [np.equal(*pair) for _, pair in _aligned([a, b])], np.True_)
        if np.all(alike | (a.coefficient == 0) | (b.coefficient == 0)):
            chosen = _choose(a.coefficient == 0, b, a, node.shape)
            return Product(node.shape, a.coefficient + b.coefficient, chosen.slots)
        if a.slots or len(b.slots) != 1 or b.slots[0][0] != 1:
            return None
        atoms = b.slots[0][1]
        if not np.all((a.coefficient == -b.coefficient) | (atoms == ONE)):
            return None
        sources = self.sources_of(atoms)
        if not all(source.op is ops.VARIABLE or source in self._complements for source in sources):
            return None
        flipped = self.lookup([(s, self.atoms(self.complement(s))) for s in sources], ONE)
        coefficient = a.coefficient + np.where(atoms == ONE, b.coefficient, 0)
        return Product(node.shape, coefficient, ((1.0, np.asarray(flipped[atoms])),))

    def _exp(self, node: Expr) -> Product | None:
        """exp(log(x) + rest) is x exp(rest)."""
        linear = (ops.ADD, ops.SUBTRACT, ops.MOVE)
        below = nodes(node.args, skip=lambda n: n.op not in linear)
        logs = {a for n in below for a in n.args if a.op is ops.LOG and self.is_positive(a.args[0])}
        logs |= {a for a in node.args if a.op is ops.LOG and self.is_positive(a.args[0])}
        if not logs:
            return None
        forms = {log: self.of(log.args[0]) for log in logs}
        for n in below:
            if any(arg in forms for arg in n.args):
                args = [forms.get(arg) or self._opaque(np.exp(arg)) for arg in n.args]
                if n.op is ops.MOVE:
                    forms[n] = join(args, core.positions_of(n))
                else:
                    forms[n] = args[0] * args[1] ** (1 if n.op is ops.ADD else -1)
        return forms[node.args[0]]

    def _cumprod(self, node: Expr) -> Product | None:
        form, [axis] = self.of(node.args[0]), node.axes
        length = node.shape[axis]
        if length * len(form.slots) > _MOST_SLOTS:
            return None
        steps = np.arange(length).reshape(-1, *(1,) * (node.ndim - axis - 1))
        result = one = Product(node.shape, np.ones(()))
        for k in range(length):
            term = form.rearranged(node.shape, lambda a, k=k: np.take(a, [k], axis))  # type: ignore[misc]
            result = result * _choose(steps >= k, term, one, node.shape)
        return result

    def scalar_times_matrix(self, expr: Expr, axes: Shape = (-2, -1)) -> Product | None:
        """The form of `expr`, if within each matrix all entries have the same atoms."""
        form = self.of(expr)
        coefficient = np.broadcast_to(form.coefficient, form.shape)
        slots = []
        for power, atoms in form.slots:
            atoms = np.where(coefficient == 0, ONE, atoms)
            common = atoms.max(axes, keepdims=True, initial=ONE)
            if not np.all((atoms == common) | (coefficient == 0)):
                return None
            slots.append((power, common))
        return Product(form.shape, coefficient, tuple(slots))

    def _matrix_function(self, node: Expr) -> Product | None:
        form = self.scalar_times_matrix(node.args[0])
        if form is None:
            return None
        scalar = self.raised(
            Product(form.shape, np.ones(()), form.slots), 0.5 if node.op is ops.CHOLESKY else -1
        )
        return scalar and Product(node.shape, node.op.run(node, form.coefficient), scalar.slots)

    def _sum(self, node: Expr) -> Product | None:
        form = self.scalar_times_matrix(node.args[0], node.axes)
        if form is None:
            return None
        slots = tuple((power, atoms.squeeze(node.axes)) for power, atoms in form.slots)
        return Product(node.shape, np.asarray(form.coefficient.sum(node.axes)), slots)

    def _matmul(self, node: Expr) -> Product | None:
        left = self.scalar_times_matrix(node.args[0], (-1,))
        right = left and self.scalar_times_matrix(node.args[1], (-2,))
        if left and right:
            scalars = [Product(node.shape, np.ones(()), form.slots) for form in (left, right)]
            product = scalars[0] * scalars[1]
            return Product(node.shape, left.coefficient @ right.coefficient, product.slots)
        table, vector = node.args
        if table.deps or table.ndim != 2 or (np.count_nonzero(table.value, axis=1) > 1).any():
            return None
        picked = self.of(vector[np.abs(table.value).argmax(axis=1)])  # indexing by dummy columns
        return picked * Product(node.shape, table.value.sum(axis=1, keepdims=True) * 1.0)

    def sum_by(self, expr: Value, bins: Array, length: int) -> Expr:
        """Sum `expr` into bins, doing once all that depends on the data alone."""
        expr = as_expr(expr)
        shape = np.broadcast_shapes(expr.shape, bins.shape)
        terms: list[Expr] = []
        stack = [(1.0, expr)]
        while stack:
            sign, node = stack.pop()
            if node.op in (ops.ADD, ops.SUBTRACT) and len(terms) + len(stack) < 64:
                flip = -1 if node.op is ops.SUBTRACT else 1
                stack += [(sign, node.args[0]), (sign * flip, node.args[1])]
            else:
                terms.append(self._sum_product(sign, self.of(node), bins, shape, length))
        return core.add_all(terms)

    def _sum_product(
        self, sign: float, form: Product, bins: Array, shape: Shape, length: int
    ) -> Expr:
        codes, slots = form.classes()
        weights, rows, codes = (
            np.broadcast_to(a, shape).ravel() for a in (form.coefficient, bins, codes)
        )
        if not slots:
            sums = np.bincount(rows, weights, length) if length > 1 else weights.sum(keepdims=True)
            return as_expr(sign * sums[:length])
        matrix = scipy.sparse.csr_array((sign * weights, (rows, codes)), (length, len(slots[0][1])))
        matrix.eliminate_zeros()
        used = np.unique(matrix.indices)
        return self.evaluate([(p, a[used]) for p, a in slots]).mapped_by(matrix[:, used])

    def total(self, expr: Value, shape: Shape = ()) -> Expr:
        """The sum of `expr`, broadcast against `shape`."""
        return self.sum_by(expr, np.broadcast_to(np.intp(0), shape), 1).reshape()

    def expression(self, form: Product) -> Expr:
        codes, slots = form.classes()
        return (
            self.evaluate(slots)[codes] * form.coefficient if slots else as_expr(form.coefficient)
        )

    def log_terms(self, form: Product) -> tuple[Array, Expr]:
        """Two terms that sum to the logarithm: a constant, and one that is taken once per class."""
        codes, slots = form.classes()
        with np.errstate(all="ignore"):
            fixed = np.log(form.coefficient)
        return fixed, np.log(self.evaluate(slots))[codes] if slots else as_expr(0.0)


_RULES: dict[ops.Op, Callable[[Products, Expr], Product | None]] = {
    ops.MOVE: Products._move,
    ops.WHERE: Products._where,
    ops.WIDEN: lambda self, node: self.of(node.args[0]),
    ops.MULTIPLY: lambda self, node: self.of(node.args[0]) * self.of(node.args[1]),
    ops.DIVIDE: lambda self, node: self.of(node.args[0]) * self.of(node.args[1]) ** -1,
    ops.NEGATIVE: lambda self, node: self.of(node.args[0]) * Product((), -np.ones(())),
    ops.POWER: Products._power,
    **dict.fromkeys(
        _POWERS, lambda self, node: self.raised(self.of(node.args[0]), _POWERS[node.op])
    ),
    ops.ABSOLUTE: Products._magnitude_or_sign,
    ops.SIGN: Products._magnitude_or_sign,
    ops.ADD: Products._add,
    ops.SUBTRACT: Products._add,
    ops.EXP: Products._exp,
    ops.SUM: Products._sum,
    ops.CUMPROD: Products._cumprod,
    ops.CHOLESKY: Products._matrix_function,
    ops.INVERSE: Products._matrix_function,
    ops.MATMUL: Products._matmul,
}
