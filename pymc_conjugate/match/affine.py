"""The affine form of expressions that `linearity` has shown to be affine in the latents."""

from collections.abc import Callable, Collection

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Shape, core, ops
from pymc_conjugate.graph.classes import classify, row_of_entries
from pymc_conjugate.match.form import OFFSET, AffineForm, stack
from pymc_conjugate.match.monomials import UNIT, Monomials
from pymc_conjugate.match.product import Product

_LONG = 48  # sums of fewer unknowns are cheap enough as they are
_MANY_SHORT = 6  # unless many such running sums stand side by side, as the seasons of a series do


class LongSum(Exception):
    """A sum of many unknowns would make the design dense. In their running sums it stays sparse.

    `columns` lists the unknowns of each sum in order, `follows` says which continue the sum of
    the one before, and `weights` holds their coefficients.
    """

    def __init__(self, columns: Array, follows: Array, weights: Array) -> None:
        self.columns, self.follows, self.weights = columns, follows, weights


class Affine:
    """Finds forms, given those of the latents in `forms`.

    `summable` marks the unknowns for which `LongSum` may be raised. If `thorough`, it is also raised
    for many short running sums.
    """

    def __init__(
        self,
        monomials: Monomials,
        latents: Collection[Expr],
        summable: Array,
        thorough: bool = False,
    ) -> None:
        self._shortest_run = _MANY_SHORT if thorough else _LONG
        self.monomials, self.products = monomials, monomials.products
        self.latents, self.summable = frozenset(latents), summable
        self.forms: dict[Expr, AffineForm] = {}

    def _is_open(self, node: Expr) -> bool:
        """Whether to look inside. Sums of other variables are opened too, to keep monomials few."""
        if node.deps & self.latents:
            return node.op is not ops.VARIABLE
        if node.op.bilinear:
            return not all(arg.deps for arg in node.args)
        return node.op in (ops.ADD, ops.SUBTRACT, ops.NEGATIVE, ops.MOVE, ops.WIDEN)

    def of(self, expr: Expr) -> AffineForm:
        forms = self.forms
        if expr not in forms:
            pending = [expr]
            while pending:
                node = pending[-1]
                if node in forms:
                    pending.pop()
                elif not self._is_open(node):
                    forms[node] = self._offset(node)
                elif missing := [arg for arg in self._operands(node) if arg not in forms]:
                    pending.extend(missing)
                else:
                    forms[node] = _RULES[node.op](self, node)
        return forms[expr]

    def as_it_is(self, expr: Expr) -> None:
        """Find its form now, without asking for running sums."""
        summable = self.summable
        self.summable = np.zeros_like(self.summable)
        self.of(expr)
        self.summable = summable

    def _side(self, node: Expr) -> int:
        """Which argument of a product is the affine one."""
        a, b = node.args
        return int(bool(b.deps & self.latents) or not a.deps)

    def _operands(self, node: Expr) -> list[Expr]:
        if node.op.bilinear:
            return [node.args[self._side(node)]]
        return [arg for position, arg in enumerate(node.args) if position in node.op.linear_in]

    def _offset(self, node: Expr) -> AffineForm:
        product = self.products.of(node)
        codes, slots = product.classes()
        count = len(slots[0][1]) if slots else 1
        monomial = self.monomials.times(np.full(count, UNIT), slots)
        weights = np.broadcast_to(product.coefficient, node.shape).ravel()
        codes = np.broadcast_to(codes, node.shape).ravel()
        return AffineForm.one_per_row(weights, codes, np.full(count, OFFSET), monomial)

    def broadcast(self, node: Expr, shape: Shape) -> AffineForm:
        form = self.of(node)
        if node.shape == shape:
            return form
        return form.take(np.broadcast_to(core.positions_in([node])[0], shape).ravel())

    def times(self, node: Expr, by: Product, shape: Shape) -> AffineForm:
        """The form of `node` times a product that involves no latent."""
        weights = by.coefficient
        weights = weights if weights.size == 1 else np.broadcast_to(weights, shape).ravel()
        form = self.broadcast(node, shape).scaled(weights)
        codes, slots = by.classes()
        matrix = form.matrix
        if not slots:
            return form
        if codes.size == 1:
            everywhere = [(p, np.repeat(a, len(form.column))) for p, a in slots]
            return AffineForm(matrix, form.column, self.monomials.times(form.monomial, everywhere))
        codes = np.repeat(np.broadcast_to(codes, shape).ravel(), np.diff(matrix.indptr))
        features, members = classify(matrix.indices, codes)
        old, codes = matrix.indices[members], codes[members]
        monomial = self.monomials.times(form.monomial[old], [(p, a[codes]) for p, a in slots])
        return form.with_entries(matrix.data, features, form.column[old], monomial)

    def _add(self, node: Expr) -> AffineForm:
        a, b = (self.broadcast(arg, node.shape) for arg in node.args)
        return a + (b if node.op is ops.ADD else b.scaled(np.array(-1.0)))

    def _move(self, node: Expr) -> AffineForm:
        forms = [self.forms[arg] for arg in node.args]
        form = forms[0] if len(forms) == 1 else stack(forms)
        return form if node.positions is None else form.take(node.positions.ravel())

    def _multiply(self, node: Expr) -> AffineForm:
        side = self._side(node)
        return self.times(node.args[side], self.products.of(node.args[1 - side]), node.shape)

    def _divide(self, node: Expr) -> AffineForm:
        with np.errstate(all="ignore"):
            return self.times(node.args[0], self.products.of(node.args[1]) ** -1, node.shape)

    def _where(self, node: Expr) -> AffineForm:
        condition, yes, no = node.args
        if not condition.deps:
            at = np.where(condition.value, *core.positions_in([yes, no]))
            return stack([self.forms[yes], self.forms[no]]).take(at.ravel())
        indicators = [core.where(condition, on, 1 - on) for on in (1.0, 0.0)]
        self.monomials.gates += indicators
        gates = [self.products.of(indicator) for indicator in indicators]
        form = self.times(yes, gates[0], node.shape) + self.times(no, gates[1], node.shape)
        if not np.isfinite(form.matrix.data).all():
            raise Declined("a branch of a switch is not finite")
        return form

    def _select(self, node: Expr) -> AffineForm:
        menu, pick = node.args
        if menu.size * pick.size > 1_000_000:
            raise Declined("it is indexed by a variable that has too many outcomes")
        chosen = (pick % menu.size).reshape(-1, 1).equals(np.arange(menu.size))
        return self.of(core.where(chosen, menu, 0.0).sum(-1))

    def _by_last(self, node: Expr, axes: Shape) -> tuple[AffineForm, Array, int]:
        """The form of `node` with `axes` last, the order of its rows, and their joint length."""
        last = range(-len(axes), 0)
        order = np.moveaxis(core.positions_in([node])[0], axes, last).ravel()
        return self.forms[node].take(order), order, int(np.prod([node.shape[a] for a in axes]))

    def _look_for_long_sums(self, form: AffineForm, length: int, uniform: bool) -> None:
        if length < (_LONG if uniform else self._shortest_run) or len(form) < _LONG:
            return
        column = form.column[form.matrix.indices]
        private = (column != OFFSET) & (np.bincount(column + 1)[column + 1] == 1)
        private[private] = self.summable[column[private]]
        rows, first = np.unique(row_of_entries(form.matrix)[private], return_index=True)
        chosen = np.flatnonzero(private)[first]
        weights, monomial = form.matrix.data[chosen], form.monomial[form.matrix.indices[chosen]]
        follows = np.diff(rows // length, prepend=-1) == 0
        alike = monomial == np.roll(monomial, 1)
        alike &= (weights == np.roll(weights, 1)) | (not uniform)
        if len(rows) and (follows & alike).sum() > 0.8 * len(form):
            raise LongSum(column[chosen], follows, weights)

    def _sum(self, node: Expr) -> AffineForm:
        form, _, length = self._by_last(node.args[0], node.axes)
        self._look_for_long_sums(form, length, uniform=True)
        parts = np.ones(len(form)), np.arange(len(form)), np.arange(node.size + 1) * length
        return form.left_multiplied(scipy.sparse.csr_array(parts, (node.size, len(form))))

    def _cumsum(self, node: Expr) -> AffineForm:
        form, order, length = self._by_last(node.args[0], node.axes)
        self._look_for_long_sums(form, length, uniform=False)
        return form.cumulative(length).take(np.argsort(order))

    def _matmul(self, node: Expr) -> AffineForm:
        side = self._side(node)
        a, b = node.args
        # With the summed axis last, both sides broadcast to (..., rows, columns, summed).
        views: list[Callable[[Array], Array]] = [
            lambda x: x[..., :, None, :],
            lambda x: x.mT[..., None, :, :],
        ]
        other, shape = node.args[1 - side], (*node.shape, a.shape[-1])
        if other.deps:
            return self.of((core.rearrange(a, views[0]) * core.rearrange(b, views[1])).sum(-1))
        at = views[side](core.positions_in([node.args[side]])[0])
        weights = np.broadcast_to(views[1 - side](other.value), shape).ravel()
        at = np.broadcast_to(at, shape).ravel()
        parts = weights.astype(float), at.copy(), np.arange(node.size + 1) * shape[-1]
        operator = scipy.sparse.csr_array(parts, (node.size, node.args[side].size))
        operator.eliminate_zeros()
        return self.forms[node.args[side]].left_multiplied(operator)


_RULES: dict[ops.Op, Callable[[Affine, Expr], AffineForm]] = {
    ops.ADD: Affine._add,
    ops.SUBTRACT: Affine._add,
    ops.NEGATIVE: lambda self, node: self.forms[node.args[0]].scaled(np.array(-1.0)),
    ops.WIDEN: lambda self, node: self.forms[node.args[0]],
    ops.LINEAR: lambda self, node: self.forms[node.args[0]].left_multiplied(node.matrix),
    ops.MOVE: Affine._move,
    ops.MULTIPLY: Affine._multiply,
    ops.DIVIDE: Affine._divide,
    ops.WHERE: Affine._where,
    ops.SELECT: Affine._select,
    ops.SUM: Affine._sum,
    ops.CUMSUM: Affine._cumsum,
    ops.MATMUL: Affine._matmul,
}
AFFINE_OPS = frozenset(_RULES)
