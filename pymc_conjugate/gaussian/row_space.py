"""Least squares with far more unknowns than observations, solved in the space of the observations.

Each unknown has a row to itself, from its prior. Call those rows v = D u + d, for a diagonal D, and
the others B u + o. With C = B D⁻¹, the others are C v + c, where c is their value at u = -D⁻¹ d.
Since v is standard Normal, c is Normal with the small covariance K = I + C Cᵀ. So

    log det AᵀA = 2 Σ log |D| + log det K,        S = cᵀ K⁻¹ c.

To draw, take v from its prior, add noise to the others' residuals r, and move v by -Cᵀ K⁻¹ r.
See Bhattacharya, Chakraborty and Mallick, "Fast sampling with Gaussian scale-mixture priors".
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.dense import Dense, diagonal_blocks, substitute_in
from pymc_conjugate.gaussian.gram import Gram
from pymc_conjugate.gaussian.solver import Factorisation, Problem, TooExpensive
from pymc_conjugate.graph import Array, Sparse, Value
from pymc_conjugate.graph.classes import classify, summing
from pymc_conjugate.graph.kernels import as_operator, namespace
from pymc_conjugate.match import AffineForm

_DIGITS_NEEDED = 1e3  # more than elsewhere, since no residuals correct S


class Reduced(NamedTuple):
    monomials: Value
    diagonal: Value
    root: Value
    """The factor of K, with settings along the first axis."""


class RowSpace:
    """Raises `TooExpensive` unless the problem has that shape, and gains by it."""

    def __init__(self, problem: Problem, budget: float) -> None:
        form = problem.form
        size = problem.size
        count = len(problem.form) - problem.size
        if not 0 < count < size / 2 or costs.dense_factor(size) * problem.evaluations < costs.CHEAP:
            raise TooExpensive
        slopes = form.restricted(np.arange(size), with_offset=False)
        lengths = np.diff(slopes.matrix.indptr)
        [single] = np.nonzero(lengths == 1)
        found, first = np.unique(slopes.column[slopes.matrix[single].indices], return_index=True)
        too_slow = costs.dense_factor(count) > budget or lengths.max() < count
        if len(found) < size or np.ptp(problem.row_group) or too_slow:
            raise TooExpensive
        own = single[first]
        others = np.delete(np.arange(len(form)), single[first])
        diagonal = slopes.matrix[own]
        self._weight, self._monomial = diagonal.data, slopes.monomial[diagonal.indices]
        self._own, self._others = form.take(own), form.take(others)
        if count * len(form.column) < 3 * form.matrix.nnz:
            self._others = self._rotated(problem.reference)
        self._slopes = self._others.restricted(np.arange(size), with_offset=False)
        self._gram = self._plan_covariance(size, count)
        self._others = replace(self._others, matrix=as_operator(self._others.matrix))
        self._slopes = replace(self._slopes, matrix=as_operator(self._slopes.matrix))
        self._by_unknown = summing(self._slopes.column, size)
        entries = self._gram.summands.with_offsets(count).collected(np.arange(count + 1))
        self._dense = Dense(entries, np.arange(count), np.zeros(count, int), 1)
        self._is_group = 1.0 * (np.arange(problem.groups) == problem.row_group[0])[:, None]
        self.size, self.noise_size = size, size + count
        self.width = max(len(form.column), self._gram.width, self._dense.width)
        self.cost = self._gram.cost + self._dense.cost + 10 * costs.PASS * len(form.column)
        self.cost += costs.PRODUCT * form.matrix.nnz

    def _rotated(self, reference: Array) -> AffineForm:
        """A vague prior or uncentred predictors make K huge in a few directions. Where those are
        axes, that costs no digits."""
        c = self._others.at_setting(reference, len(self._weight))[:, :-1].toarray()
        c /= self._weight * reference[self._monomial]
        values, axes = np.linalg.eigh(np.nan_to_num(c @ c.T))
        if values[-1] < 1e3 * (1 + abs(values[0])):
            return self._others
        return replace(self._others, matrix=scipy.sparse.csr_array(axes.T @ self._others.matrix))

    def _plan_covariance(self, size: int, count: int) -> Gram:
        """K is the Gram matrix of [Cᵀ; I], whose monomials are ratios of those of B and D."""
        slopes, entries = self._slopes, self._slopes.matrix.tocoo()
        above = np.append(0, slopes.monomial)
        below = np.append(0, self._monomial[slopes.column])
        ratio, members = classify(above, below)
        self._above, self._below = above[members], below[members]
        unknown = slopes.column[entries.col]
        vertex = np.append(entries.row, np.arange(count))
        monomial = np.append(ratio[1:][entries.col], np.zeros(count, int))
        feature, members = classify(vertex * len(self._above) + monomial)
        weights = np.append(entries.data / self._weight[unknown], np.ones(count))
        row = np.append(unknown, size + np.arange(count))
        matrix = scipy.sparse.csr_array((weights, (row, feature)))
        return Gram(AffineForm(matrix, vertex[members], monomial[members]), len(self._above), count)

    def factorise(self, monomials: Value) -> Factorisation[Reduced]:
        xp, one = namespace(monomials), monomials[:1]
        diagonal = self._weight[:, None] * monomials[self._monomial]
        d = self._own.evaluate(monomials, xp.concatenate([xp.zeros_like(diagonal), one]))
        c = self._others.evaluate(monomials, xp.concatenate([-d / diagonal, one]))
        basis = self._gram.basis(monomials[self._above] / monomials[self._below])
        bordered = xp.concatenate([basis, c, 0 * one])
        log_det, minus_squares, loss, root = self._dense.factorise(bordered)
        log_det = log_det + 2 * xp.log(abs(diagonal)).sum(axis=0)
        parts = Reduced(monomials, diagonal, root[:, :-1, :-1])
        loss = _DIGITS_NEEDED * loss + 0 * log_det
        return Factorisation(log_det, -self._is_group * minus_squares, loss, parts)

    def _pulled(self, parts: Reduced, residuals: Array) -> tuple[Array, Array]:
        """K⁻¹ r, and Cᵀ K⁻¹ r."""
        solved = substitute_in(parts.root, substitute_in(parts.root, residuals, transposed=False))
        by_feature = (self._slopes.matrix.T @ solved) * parts.monomials[self._slopes.monomial]
        return solved, self._by_unknown @ by_feature / parts.diagonal

    def solve(self, parts: Reduced, noise: Array, offset: float) -> Array:
        u = np.zeros((self.size + 1, noise.shape[1]))
        u[-1] = offset
        u[:-1] = (noise[: self.size] - self._own.evaluate(parts.monomials, u)) / parts.diagonal
        residuals = self._others.evaluate(parts.monomials, u) + noise[self.size :]
        u[:-1] -= self._pulled(parts, residuals)[1] / parts.diagonal
        return u

    def covariances(self, parts: Reduced, setting: int, rows: Sparse, width: int) -> Array:
        at = [setting]
        one = Reduced(parts.monomials[:, at], parts.diagonal[:, at], parts.root[at])

        def whiten(columns: Array) -> Array:  # the transpose of what `solve` does to its noise
            residuals = self._slopes.evaluate(one.monomials, columns / one.diagonal**2)
            solved, pulled = self._pulled(one, residuals)
            return np.vstack([columns / one.diagonal - pulled, solved])

        return diagonal_blocks(whiten, rows, width)
