"""A Potential that is itself a kernel: linear in log z, log(1 - z) and z.

That covers a second density of the prior's family, and a likelihood written out by hand.
"""

import numpy as np
import scipy

from pymc_conjugate.eliminate.term import Term
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr, as_expr, core, ops
from pymc_conjugate.match import OFFSET, ONE, AffineForm, Product, Products
from pymc_conjugate.match.affine import Affine
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.match.monomials import UNIT, Monomials
from pymc_conjugate.read import Factor
from pymc_conjugate.rules import BINOMIAL, COUNTS, GAMMA, Family

# For each kernel: which of log z, log(1 - z) and z its statistics multiply, and their signs.
_STATISTICS = {BINOMIAL: {0: 1, 1: 1}, GAMMA: {0: 1, 2: -1}, COUNTS: {0: 1}}


class _Rewriter:
    """Restates an expression in `leaves`, which stand for log z, log(1 - z) and z."""

    def __init__(self, z: Expr, products: Products) -> None:
        self.z = z
        self.products = products
        self.complement = products.atoms.complement(z)
        self.leaves = [core.variable(name, np.zeros(z.shape)) for name in ("log z", "log(1 - z)")]
        self.leaves.append(z)

    def _is_positive(self, form: Product) -> bool:
        return bool((form.coefficient > 0).all()) and self.products.has_positive_atoms(form)

    def _decided(self, node: Expr) -> Expr | None:
        """The outcome of a comparison, if the support of z settles it."""
        x, bound = node.args
        if bound.deps:
            return None
        if x.op is ops.LOG and self._is_positive(self.products.of(x.args[0])):
            inside, clear = 0.0, np.isinf(bound.value)
        elif self._is_positive(form := self.products.of(x)):
            complements = map(self.products.atoms.complement, self.products.atoms.sources_in(form))
            below_one = (form.coefficient <= 1).all() and all(p > 0 for p, _ in form.slots)
            below_one = below_one and all(map(self.products.is_positive, complements))
            inside = 0.5
            clear = (bound.value <= 0) | (bound.value >= (1 if below_one else np.inf))
        else:
            return None
        outcome = node.with_args([inside, bound]).value
        return as_expr(np.broadcast_to(outcome, node.shape)) if clear.all() else None

    def _logarithm(self, x: Expr) -> Expr | None:
        form = self.products.of(x)
        products = self.products
        count = 2 * self.z.size
        if not self._is_positive(form):
            return None
        own = [self.z, self.complement]
        table = products.atoms.lookup(zip(own, core.positions_in(own)), count)
        logs = [*self.leaves[:2], as_expr(0.0)]
        terms = [p * core.move(logs, np.asarray(table[atoms])) for p, atoms in form.slots]
        rest = tuple((p, np.where(table[a] < count, ONE, a)) for p, a in form.slots)
        constant = np.log(products.atoms.expression(Product(x.shape, form.coefficient, rest)))
        return core.broadcast(core.add_all([*terms, constant]), x.shape)

    def _node(self, node: Expr, args: list[Expr]) -> Expr | None:
        if node.op in ops.COMPARISONS:
            return self._decided(node)
        if node.op in (ops.LOG, ops.LOG1P):
            return self._logarithm(node.args[0] if node.op is ops.LOG else 1.0 + node.args[0])
        if node.op in (ops.AND, ops.OR):
            absorbing = node.op is ops.OR
            if any(not a.deps and (a.value == absorbing).all() for a in args):
                return as_expr(np.full(node.shape, absorbing))
        if node.op is ops.WHERE:
            condition, yes, no = args
            if not condition.deps and np.ptp(condition.value * 1) == 0:
                return core.broadcast(yes if condition.value.all() else no, node.shape)
            if not no.deps and (no.value == -np.inf).all():
                return yes + core.where(condition, 0.0, no)
        return None

    def rewrite(self, expr: Expr) -> Expr:
        new = {self.z: self.z}
        for node in core.nodes([expr], skip=lambda n: self.z not in n.deps or n is self.z):
            args = [new.get(arg, arg) for arg in node.args]
            found = self._node(node, args)
            if found is None:
                found = node.with_args(args)
            new[node] = found
        return new[expr]


class PotentialTerm(Term):
    """Raises `Declined` unless the Potential has the shape of the family's kernel in `z`."""

    def __init__(self, factor: Factor, z: Expr, family: type[Family], products: Products) -> None:
        self.factors, self.conjugates = [factor], [z]
        refusal = Declined(f"the Potential '{factor.name}' depends on it")
        signs = _STATISTICS.get(family.kernel)
        if signs is None:
            raise refusal
        rewriter = _Rewriter(z, products)
        total = rewriter.rewrite(factor.value).sum()
        leaves = set(rewriter.leaves)
        if not linearity([total]).is_affine_in(leaves):
            raise refusal
        monomials = Monomials(products)
        affine = Affine(monomials, leaves, np.zeros(3 * z.size, dtype=bool))
        for leaf, columns in zip(rewriter.leaves, core.positions_in(rewriter.leaves)):
            identity = scipy.sparse.eye_array(z.size, format="csr")
            affine.forms[leaf] = AffineForm(identity, columns.ravel(), np.full(z.size, UNIT))
        form = affine.of(total)
        feature, weights = form.matrix.indices, form.matrix.data
        column = form.column[feature]
        allowed = set(signs) if family.exponent == 1 else {0}  # log z suits any power of z
        if not np.isfinite(weights).all() or set(column[column != OFFSET] // z.size) - allowed:
            raise refusal
        at = column % (3 * z.size + 1), np.arange(len(feature))
        matrix = scipy.sparse.csr_array((weights, at), (3 * z.size + 1, len(feature)))
        coefficients = monomials.evaluate(monomials.exponents(form.monomial[feature])).mapped_by(
            matrix
        )
        by_leaf = coefficients[:-1].reshape(3, *z.shape)
        self.log_base = coefficients[-1]
        self._statistics = tuple(sign * by_leaf[leaf] for leaf, sign in signs.items())

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]:
        first, *others = self._statistics
        return first / family.q, *others
