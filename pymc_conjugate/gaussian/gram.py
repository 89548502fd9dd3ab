"""The Gram matrix of a form, as fixed combinations of a few products of its monomials."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from pymc_conjugate.gaussian.rounds import Terms, namespace, with_entries
from pymc_conjugate.graph.classes import classify, row_of_entries
from pymc_conjugate.graph.kernels import Array, multiply_by


def cross_products(matrix: Any) -> Any:
    """MᵀM in COO form, with BLAS for the columns that are mostly filled."""
    rows, columns = matrix.shape
    if rows * columns <= max(4 * matrix.nnz, 20_000) and columns < 3000:
        dense = matrix.toarray()
        return scipy.sparse.coo_array(dense.T @ dense)
    filled = np.bincount(matrix.indices, minlength=columns) > rows / 4
    if filled.sum() < 4:
        return (matrix.T @ matrix).tocoo()
    dense, sparse = matrix[:, filled].toarray(), matrix[:, ~filled]
    across = sparse.T @ dense
    blocks = [[dense.T @ dense, across.T], [across, sparse.T @ sparse]]
    gram = scipy.sparse.block_array(blocks, format="coo")
    order = np.concatenate([np.flatnonzero(filled), np.flatnonzero(~filled)])
    return scipy.sparse.coo_array((gram.data, (order[gram.row], order[gram.col])), gram.shape)


def _varying_rows(matrix: Any, vertex: Array) -> Array:
    """Long rows with monomials of their own, if it is cheaper to multiply them out each time."""
    lengths = np.diff(matrix.indptr)
    none = np.zeros(len(lengths), dtype=bool)
    if lengths.max(initial=0) < 6:
        return none
    private = np.bincount(matrix.indices)[matrix.indices] == 1
    rows = np.bincount(row_of_entries(matrix)[private], minlength=len(lengths)) >= 4
    width = len(np.unique(vertex[matrix[rows].indices]))
    return rows if (lengths[rows] ** 2.0).sum() > rows.sum() * width * (2 + width / 30) else none


class Gram:
    """`terms` lists the lower triangle as (i, j, weight, position in the basis, basis size).

    Feature f of `matrix` belongs to unknown or offset `vertex[f]`, with monomial `monomial[f]`.
    """

    def __init__(
        self, matrix: Any, vertex: Array, monomial: Array, monomials: int, size: int
    ) -> None:
        varying = _varying_rows(matrix, vertex)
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
        self.terms: Terms = vertex[f], vertex[g], weights, pair[1:], len(members)
        self.cost, self.width = 3.0 * len(members), len(members)
        self._dense = None
        if varying.any():
            self._plan_dense(matrix[varying], vertex, monomial, monomials)

    def _plan_dense(self, matrix: Any, vertex: Array, monomial: Array, monomials: int) -> None:
        vertices, column = np.unique(vertex[matrix.indices], return_inverse=True)
        self._shape = rows, width = matrix.shape[0], len(vertices)
        at = row_of_entries(matrix) * width + column, monomial[matrix.indices]
        self._dense = scipy.sparse.csr_array((matrix.data, at), (rows * width, monomials))
        self._triangle = i, j = np.tril_indices(width)
        self.terms = with_entries(self.terms, vertices[i], vertices[j])
        self.cost += rows * width * (5 + width / 20)
        self.width = max(self.width, rows * width)

    def basis(self, monomials: Any) -> Any:
        pairs = monomials[self._left] * monomials[self._right]
        if self._dense is None:
            return pairs
        design = multiply_by(self._dense, monomials).T.reshape((-1, *self._shape))
        products = (design.mT @ design)[:, *self._triangle].T
        return namespace(pairs).concatenate([pairs, products])
