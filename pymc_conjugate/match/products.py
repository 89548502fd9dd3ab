"""Find the product form of an expression. Each step is an algebraic identity."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from pymc_conjugate.graph import Expr, Ranges, Shape, core, ops
from pymc_conjugate.graph.kernels import unbroadcast
from pymc_conjugate.match.atoms import Atoms
from pymc_conjugate.match.product import ONE, Product, aligned, choose, join

_MOST_SLOTS = 256
_POWERS = {ops.SQRT: 0.5, ops.SQUARE: 2.0, ops.RECIPROCAL: -1.0}


class Products:
    """Finds product forms. `ranges` knows the variables' supports."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.is_positive = ranges.is_positive
        self.atoms = Atoms()
        self._forms: dict[Expr, Product] = {}

    def has_positive_atoms(self, form: Product) -> bool:
        return all(map(self.is_positive, self.atoms.sources_in(form)))

    def of(self, expr: Expr) -> Product:
        forms = self._forms
        if expr not in forms:
            with np.errstate(all="ignore"):
                for node in core.nodes([expr], skip=lambda n: n in forms or n.op not in _RULES):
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
            values = unbroadcast(np.asarray(node.value))
            return Product(node.shape, values.astype(float, copy=False))
        return Product(node.shape, np.ones(()), ((1.0, self.atoms.of(node)),))

    def _move(self, node: Expr) -> Product:
        forms = [self.of(arg) for arg in node.args]
        if node.positions is None:
            return forms[0].rearranged(node.shape, lambda a: a.reshape(node.shape))
        return join(forms, node.positions)

    def _where(self, node: Expr) -> Product | None:
        condition, yes, no = node.args
        if condition.deps:
            return None
        return choose(condition.value, self.of(yes), self.of(no), node.shape)

    def raised(self, form: Product, exponent: float) -> Product | None:
        return form**exponent if exponent % 1 == 0 or self.has_positive_atoms(form) else None

    def _power(self, node: Expr) -> Product | None:
        base, exponent = node.args[0], self.of(node.args[1])
        inner = core.unwrapped(base)
        if exponent.slots and inner.op is ops.POWER and self.is_positive(inner.args[0]):
            base = inner.args[0]
            exponent = exponent * self.of(inner.args[1])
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
        alike = reduce(np.logical_and, [np.equal(*pair) for _, pair in aligned([a, b])], np.True_)
        if np.all(alike | (a.coefficient == 0) | (b.coefficient == 0)):
            chosen = choose(a.coefficient == 0, b, a, node.shape)
            return Product(node.shape, a.coefficient + b.coefficient, chosen.slots)
        if a.slots or len(b.slots) != 1 or b.slots[0][0] != 1:
            return None
        atoms = b.slots[0][1]
        if not np.all((a.coefficient == -b.coefficient) | (atoms == ONE)):
            return None
        sources = self.atoms.sources_of(atoms)
        if not all(s.op is ops.VARIABLE or s in self.atoms.complements for s in sources):
            return None
        complements = [self.atoms.of(self.atoms.complement(source)) for source in sources]
        flipped = self.atoms.lookup(zip(sources, complements), ONE)
        coefficient = a.coefficient + np.where(atoms == ONE, b.coefficient, 0)
        return Product(node.shape, coefficient, ((1.0, np.asarray(flipped[atoms])),))

    def _exp(self, node: Expr) -> Product | None:
        """exp(log(x) + rest) is x exp(rest)."""
        linear = (ops.ADD, ops.SUBTRACT, ops.MOVE)
        below = core.nodes(node.args, skip=lambda n: n.op not in linear)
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
            result = result * choose(steps >= k, term, one, node.shape)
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
        power = 0.5 if node.op is ops.CHOLESKY else -1
        scalar = self.raised(Product(form.shape, np.ones(()), form.slots), power)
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
