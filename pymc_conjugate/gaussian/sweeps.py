"""Conditional least-squares problems, for designs too large to factorise whole.

Given the other unknowns, the rows are A₁ u₁ + o₁ with o₁ = A₂ u₂ + o. A solver needs only A₁ᵀo₁
and o₁ᵀo₁, which come from the cross-products of the features with no pass over the rows.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.gram import Gram, cross_products
from pymc_conjugate.gaussian.normal_equations import NormalEquations
from pymc_conjugate.gaussian.rounds import Eliminated, Rounds
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.gaussian.solver import PIVOT_LOSS, Problem, TooExpensive
from pymc_conjugate.graph import Array, Rng, Sparse
from pymc_conjugate.graph.classes import classify, summing

_SMALL = 40  # unknowns that cost little in every subset


class Subset:
    """The unknowns `columns` of a problem, given the rest. `gram` is that of its features."""

    def __init__(self, problem: Problem, gram: Sparse, columns: Array, budget: float) -> None:
        self.columns, form, size = columns, problem.form, len(columns)
        own = np.isin(form.column, columns)
        self._own_monomial, self._rest_monomial = form.monomial[own], form.monomial[~own]
        self._rest_column = form.column[~own]
        self._rest_kinds = np.unique(self._rest_monomial)
        self._across, self._among = gram[own][:, ~own], gram[~own][:, ~own]
        inner = form.restricted(columns, with_offset=False)
        self._by_unknown = summing(inner.column, size)
        self._gram = Gram(inner, len(problem.reference), size)
        alone = Problem.whole(inner, problem.reference, size, problem.evaluations)
        self._solver = Rounds(self._gram.summands.with_offsets(size), alone, budget)
        products = costs.SPARSE_ENTRY * (self._across.nnz + self._among.nnz)
        self.cost = self._solver.cost + self._gram.cost + products

    def _of_rest(self, monomials: Array, unknowns: Array) -> tuple[Array, Array]:
        """The products of o₁ with the subset's features, and with itself."""
        rest = unknowns.take(self._rest_column, 0) * monomials.take(self._rest_monomial, 0)
        return self._across @ rest, np.einsum("fb,fb->b", rest, self._among @ rest)

    def integrate(self, monomials: Array, unknowns: Array) -> tuple[Array, Eliminated]:
        """The log of the integral over the subset, up to a constant, for each column of both."""
        return self._integrated(monomials, *self._of_rest(monomials, unknowns))

    def integrate_twice(self, old: Array, new: Array, unknowns: Array) -> tuple[Array, Eliminated]:
        """At two settings, side by side. The second o₁ is usually a multiple of the first."""
        across, squares = self._of_rest(old, unknowns)
        ratios = new[self._rest_kinds] / old[self._rest_kinds]
        if len(ratios) and (abs(ratios - ratios[0]) <= 1e-14 * abs(ratios[0])).all():
            second = across * ratios[0], squares * ratios[0] ** 2
        else:
            second = self._of_rest(new, unknowns)
        return self._integrated(*map(np.hstack, zip((old, across, squares), (new, *second))))

    def _integrated(
        self, monomials: Array, across: Array, squares: Array
    ) -> tuple[Array, Eliminated]:
        moments = self._by_unknown @ (monomials.take(self._own_monomial, 0) * across)
        factor = self._solver.factorise(np.vstack([self._gram.basis(monomials), moments, squares]))
        log_integral = -(factor.log_det + factor.squares[0]) / 2
        return np.where(factor.loss < PIVOT_LOSS, log_integral, np.nan), factor.parts

    def redrawn(self, parts: Eliminated, unknowns: Array, rng: Rng) -> Array:
        noise = rng.standard_normal((len(self.columns) + 1, unknowns.shape[1]))
        unknowns = unknowns.copy()
        unknowns[self.columns] = self._solver.solve(parts, noise, 1.0)[:-1]
        return unknowns


def _islands(pattern: Sparse, variables: Sequence[Array], size: int, has_small: bool) -> Sparse:
    """An indicator for each of `variables` in each group of their unknowns that rows connect."""
    columns = np.concatenate([np.zeros(0, int), *variables])
    owner = np.repeat(np.arange(len(variables)), [len(v) for v in variables])
    joined = pattern[columns][:, columns]
    _, island = scipy.sparse.csgraph.connected_components(joined, directed=False)
    _, members = classify(island, owner)
    shared = np.bincount(island[members]) > 1
    if shared.sum() < 1 + has_small:  # an intercept does this for a design in one piece
        return scipy.sparse.csr_array((size, 0))
    kept = shared[island]
    shift, members = classify(island[kept], owner[kept])
    at = columns[kept], shift
    return scipy.sparse.csr_array((np.ones(len(shift)), at), (size, len(members)))


def small_and_large(rows: Rows) -> tuple[Array, list[Array]]:
    """The unknowns of the small latents, such as the intercept, and those of each other latent."""
    by_size = sorted((np.r_[columns] for columns in rows.columns.values()), key=len)
    count = sum(np.cumsum([len(v) if len(v) <= 8 else np.inf for v in by_size]) <= _SMALL)
    return np.sort(np.concatenate([np.zeros(0, int), *by_size[:count]])), by_size[count:][::-1]


def _nested(pattern: Sparse, large: Sequence[Array]) -> list[Array]:
    """Sets of latents that cover `large`. Each has one, and those that it is nested in."""
    found: list[Array] = []
    for seed in large:
        if not any(seed[0] in columns for columns in found):
            members = [seed]
            for other in (other for other in large if other is not seed):
                if all(pattern[m][:, other].nnz <= 2 * max(len(m), len(other)) for m in members):
                    members.append(other)
            found.append(np.concatenate(members))
    return found


def covering(pattern: Sparse, rows: Rows) -> list[Array]:
    """Subsets that each hold the small latents, if the design has crossed factors. `pattern` is that
    of the unknowns' Gram matrix."""
    small, large = small_and_large(rows)
    sets = _nested(pattern, large)
    return [np.union1d(small, own) for own in sets] if len(sets) > 1 else []


def _conditioning(problem: Problem, small: Array) -> Sparse:
    """Decorrelate and centre the small latents, as the whole problem's solver would."""
    alone = Problem.whole(problem.form.restricted(small, True), problem.reference, len(small), 1)
    change = scipy.sparse.eye_array(problem.size + 1, format="lil")
    if (inner := NormalEquations(alone, np.inf).change) is not None:
        at = np.append(small, problem.size)
        change[np.ix_(at, at)] = inner.toarray()
    return change.tocsr()


class Sweeps:
    """Subsets that cover the unknowns, and that each hold the small latents.

    Raises `TooExpensive` unless there are several, and all are cheap to factorise.
    """

    def __init__(self, rows: Rows, problem: Problem) -> None:
        small, large = small_and_large(rows)
        size = problem.size
        budget = 10 * costs.quick_factor(problem.size)
        self.change = _conditioning(problem, small)
        """From the unknowns of the subsets to those of the rows."""
        form = problem.form.substituted(self.change)
        problem = problem._replace(form=form)
        gram = cross_products(form.matrix, 20 * form.matrix.nnz).tocsr()
        merge = summing(form.column % (size + 1), size + 1)
        pattern = merge @ abs(gram) @ merge.T
        if not (sets := covering(pattern, rows)):
            raise TooExpensive
        self.subsets = [Subset(problem, gram, columns, budget) for columns in sets]
        self.islands = _islands(pattern, large, size, len(small) > 0)
        """Columns that each move one latent's levels on one island of the design."""
        self.shifts = None
        """The small latents, and the shifts along `islands` as unknowns after all the others."""
        if count := self.islands.shape[1]:
            blocks = [[scipy.sparse.eye_array(size), self.islands, None], [None, None, [[1.0]]]]
            form = form.substituted(scipy.sparse.block_array(blocks, format="csr"))
            gram = cross_products(form.matrix).tocsr()
            columns = np.append(small, size + np.arange(count))
            self.shifts = Subset(problem._replace(form=form), gram, columns, budget)
        self.cost = sum(s.cost for s in (*self.subsets, self.shifts) if s is not None)
