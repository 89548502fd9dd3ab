"""The Gram matrix of [A, o], as fixed combinations of a few products of monomials.

With A[r, i] = Σ matrix[r, f] monomial[f] over the features f of unknown i,

    AᵀA[i, j] = Σ (matrixᵀ matrix)[f, g] monomial[f] monomial[g].

The first factor is constant, and sums over the rows once. The distinct values of the second are
the *basis*, which is all that a new setting changes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.solver import TooExpensive
from pymc_conjugate.graph import Array, Sparse, Value, multiply_by
from pymc_conjugate.graph.classes import classify, row_of_entries
from pymc_conjugate.graph.kernels import as_operator, namespace
from pymc_conjugate.match import OFFSET, AffineForm

_MOST_PRODUCTS = 3e7  # each takes about 100 bytes while a solver is planned


class Entries(NamedTuple):
    """A lower triangle: entry (i[e], j[e]) is ``coefficients[e] @ basis``."""

    i: Array
    j: Array
    coefficients: Sparse


class Summands(NamedTuple):
    """A lower triangle: each adds ``weight * basis[position]`` to entry (i, j)."""

    i: Array
    j: Array
    weight: Array
    position: Array
    basis_size: int

    def _joined(self, more: Sequence[Array], basis_size: int) -> Self:
        i, j, weight, position = map(np.append, self[:4], more)
        return type(self)(i, j, weight, position, basis_size)

    def with_entries(self, i: Array, j: Array) -> Self:
        """With entries whose values are appended to the basis."""
        new = self.basis_size + np.arange(len(i))
        return self._joined([i, j, np.ones(len(i)), new], self.basis_size + len(i))

    def with_offsets(self, size: int) -> Self:
        """With Aᵀo and then oᵀo appended to the basis."""
        return self.with_entries(np.full(size + 1, size), np.arange(size + 1))

    def collected(self, diagonal: Array) -> Entries:
        """Added up, with an entry at each of `diagonal` even if that is zero."""
        zeros = np.zeros_like(diagonal)
        padding = diagonal, diagonal, zeros, zeros
        i, j, weight, position, size = self._joined(padding, self.basis_size)
        entry, members = classify(i * (int(i.max(initial=0)) + 1) + j)
        matrix = scipy.sparse.csr_array((weight, (entry, position)), (len(members), size))
        return Entries(i[members], j[members], matrix)


class Magnitudes:
    """For some rows of coefficients, the sums of the absolute values of their summands."""

    def __init__(self, rows: Sparse) -> None:
        self._used = np.unique(rows.indices)
        self._operator = as_operator(abs(rows[:, self._used]))

    def __call__(self, basis: Value) -> Value:
        return multiply_by(self._operator, abs(basis.take(self._used, 0)))


def cross_products(matrix: Sparse, most: float = _MOST_PRODUCTS) -> scipy.sparse.coo_array:
    """MᵀM, with BLAS for the columns that are mostly filled. Raises `TooExpensive` at once if it
    may have over `most` entries."""
    rows, columns = matrix.shape
    if rows * columns <= max(4 * matrix.nnz, 20_000) and columns < 3000:
        dense = matrix.toarray()
        return scipy.sparse.coo_array(dense.T @ dense)
    filled = np.bincount(matrix.indices, minlength=columns) > rows / 4
    sparse = matrix[:, ~filled] if filled.sum() >= 4 else matrix
    lengths = np.diff(sparse.indptr) * 1.0  # short rows give a few products for each entry at most
    if min((lengths[lengths > 30] ** 2).sum() + filled.sum() * columns, columns**2) > most:
        raise TooExpensive
    if sparse is matrix:
        return (matrix.T @ matrix).tocoo()
    dense = matrix[:, filled].toarray()
    across = sparse.T @ dense
    blocks = [[dense.T @ dense, across.T], [across, sparse.T @ sparse]]
    gram = scipy.sparse.block_array(blocks, format="coo")
    order = np.concatenate([np.flatnonzero(filled), np.flatnonzero(~filled)])
    return scipy.sparse.coo_array((gram.data, (order[gram.row], order[gram.col])), gram.shape)


def _varying_rows(form: AffineForm) -> Array:
    """Long rows with monomials of their own, if it is cheaper to multiply them out each time."""
    matrix, lengths = form.matrix, np.diff(form.matrix.indptr)
    if lengths.max(initial=0) < 6:
        return np.zeros(len(lengths), dtype=bool)
    private = np.bincount(matrix.indices)[matrix.indices] == 1
    rows = np.bincount(row_of_entries(matrix)[private], minlength=len(lengths)) >= 4
    features = matrix[rows].indices
    pairs = (lengths[rows] ** 2.0).sum()
    width, monomials = (len(np.unique(x[features])) for x in (form.column, form.monomial))
    few_weights = monomials <= 2 * rows.sum() and pairs < _MOST_PRODUCTS / 20  # one BLAS product
    return rows & (pairs > rows.sum() * width * (2 + width / 30) and not few_weights)


class Gram:
    """For a form in `size` unknowns. Any columns from `size` on are offsets of their own."""

    def __init__(self, form: AffineForm, monomials: int, size: int) -> None:
        matrix, monomial = form.matrix, form.monomial
        vertex = np.where(form.column == OFFSET, size, form.column)
        varying = _varying_rows(form)
        if len(np.unique(vertex[vertex >= size])) > 1:
            varying[:] = False  # dense products would join the groups
        gram = cross_products(matrix[~varying] if varying.any() else matrix)
        lower = vertex[gram.row] >= vertex[gram.col]
        f, g, weights = gram.row[lower], gram.col[lower], gram.data[lower]
        # The first pair is the unit monomial's, so that the basis is never empty.
        a = np.append(0, np.minimum(monomial[f], monomial[g]))
        b = np.append(0, np.maximum(monomial[f], monomial[g]))
        pair, members = classify(a * monomials + b)
        self._left, self._right = a[members], b[members]
        self.summands = Summands(vertex[f], vertex[g], weights, pair[1:], len(members))
        self.cost = 3 * costs.PASS * len(members)
        self.width = len(members)
        self._dense = None
        if varying.any():
            self._plan_dense(matrix[varying], vertex, monomial, monomials)

    def _plan_dense(self, matrix: Sparse, vertex: Array, monomial: Array, monomials: int) -> None:
        vertices, column = np.unique(vertex[matrix.indices], return_inverse=True)
        self._shape = rows, width = matrix.shape[0], len(vertices)
        if width**2 > _MOST_PRODUCTS or rows * width > _MOST_PRODUCTS:
            raise TooExpensive
        at = row_of_entries(matrix) * width + column, monomial[matrix.indices]
        self._dense = dense = scipy.sparse.csr_array((matrix.data, at), (rows * width, monomials))
        self._weighted = None
        own = monomial[matrix.indices[matrix.indptr[:-1]]]
        if np.array_equal(own[row_of_entries(matrix)], at[1]):  # each row has a weight
            self._weighted = own, dense.sum(axis=1).reshape(rows, width)
        self._triangle = i, j = np.tril_indices(width)
        self.summands = self.summands.with_entries(vertices[i], vertices[j])
        self.cost += rows * width * (4 * costs.PASS + costs.PRODUCT * width)
        self.width = max(self.width, rows * width)

    def basis(self, monomials: Value) -> Value:
        pairs = monomials[self._left] * monomials[self._right]
        if self._dense is None:
            return pairs
        if self._weighted and isinstance(monomials, np.ndarray):
            design = monomials[self._weighted[0]].T.copy()[..., None] * self._weighted[1]
        else:
            design = multiply_by(self._dense, monomials).T.reshape((-1, *self._shape))
        products = (design.mT @ design)[:, *self._triangle].T
        return namespace(pairs).concatenate([pairs, products])
