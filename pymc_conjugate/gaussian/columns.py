"""A sparse Cholesky factorisation by a compiled kernel, one column at a time.

The formulas are those of `rounds`. This is faster where few entries are alike, as on a map or with
a weight for each row, once that makes up for loading Numba.
"""

from functools import partial

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.dense import diagonal_blocks
from pymc_conjugate.gaussian.gram import Entries, Magnitudes, Summands
from pymc_conjugate.gaussian.solver import Factorisation, Problem, TooExpensive
from pymc_conjugate.graph import Array, Sparse
from pymc_conjugate.graph.classes import row_of_entries, summing

_MOST_ENTRIES, _MOST_UPDATES = 5e6, 5e8  # past these, the factor has a large dense part


def _sparse_order(entries: Entries, size: int) -> Array:
    """The unknowns by SuperLU's minimum degree, and last those that are joined to very many."""
    between = (entries.i != entries.j) & (entries.i < size)
    at = entries.i[between].astype(np.intc), entries.j[between].astype(np.intc)
    graph = scipy.sparse.csc_array((np.ones(between.sum()), at), (size, size))
    graph = graph + graph.T
    is_hub = np.diff(graph.indptr) > 10 * np.sqrt(size)
    [rest] = np.nonzero(~is_hub)
    dominant = graph[rest][:, rest] + size * scipy.sparse.eye_array(len(rest), format="csc")
    # A factorisation that drops every entry finds the order, and builds nothing large.
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    place = scipy.sparse.linalg.spilu(dominant, drop_tol=1.0, **symmetric).perm_c
    return np.concatenate([rest[np.argsort(place)], np.flatnonzero(is_hub)])


class Columns:
    """A `Solver` whose settings are the basis of `summands`. Its parts are the columns of G, each
    as it was when it was eliminated, with the pivot first."""

    def __init__(self, summands: Summands, problem: Problem, budget: float) -> None:
        size, count = self.size, self.noise_size = problem.size, problem.size + problem.groups
        self.cost = costs.KERNEL_SUMMAND * len(summands.i)
        if self.cost > budget or not size:
            raise TooExpensive
        entries = summands.collected(np.arange(count))
        # Columns of equal length take the fewest updates, so that the budget bounds the entries.
        most = int(min(np.sqrt(2 * count * budget / costs.KERNEL_UPDATE), _MOST_ENTRIES))
        if len(entries.i) > most:
            raise TooExpensive
        from pymc_conjugate.gaussian import kernels  # only now is Numba worth loading

        self._kernels = kernels
        self._order = np.append(_sparse_order(entries, size), np.arange(size, count))
        self._place = np.argsort(self._order)
        j, i = np.sort([self._place[entries.i], self._place[entries.j]], axis=0)
        lower = scipy.sparse.csr_array((np.ones(len(i)), (i, j)))
        ends, found = kernels.filled(lower.indptr.astype(int), lower.indices.astype(int), most)
        if not len(found):
            raise TooExpensive
        fill = scipy.sparse.csr_array((np.ones(len(found)), found, ends)).tocsc()
        self._starts = fill.indptr.astype(int)
        self.rows = fill.indices.astype(int)
        self.updates = (np.diff(self._starts) ** 2.0).sum() / 2
        self.cost += costs.KERNEL_UPDATE * self.updates
        self.cost += problem.solves * costs.KERNEL_SOLVE * (fill.nnz + 4 * count)
        if self.cost > budget or self.updates > _MOST_UPDATES:
            raise TooExpensive
        at = np.searchsorted(row_of_entries(fill.T) * count + self.rows, j * count + i)
        self._values = summing(at, fill.nnz) @ entries.coefficients
        self._pattern = self._starts.astype(np.uint64), self.rows.astype(np.uint64)
        self._magnitudes = Magnitudes(self._values[self._starts[:size]])
        self.width = max(count, fill.nnz // 8)  # the kernel gains more from a batch than from cache

    def factorise(self, basis: Array) -> Factorisation[Array]:
        values = np.ascontiguousarray(self._values @ basis)
        self._kernels.eliminate(*self._pattern, values, self.size)
        pivots, squares = np.split(values[self._starts[:-1]], [self.size])
        log_det = np.log(pivots).sum(axis=0)
        loss = (self._magnitudes(basis) / pivots).max(axis=0) + 0 * log_det
        return Factorisation(log_det, squares, loss, values)

    def solve(self, parts: Array, noise: Array, offset: float) -> Array:
        x = np.ascontiguousarray(noise)
        x[self.size :] = offset
        self._kernels.substitute(*self._pattern, parts, x, self.size)
        return x[self._place[: self.size + 1]]

    def pull(self, parts: Array, gradient: Array) -> Array:
        x = np.zeros((self.noise_size, gradient.shape[1]))
        x[self._place[: self.size]] = gradient
        self._kernels.pull(*self._pattern, parts, x, self.size)
        return x[: self.size]

    def chosen(self, old: Array, new: Array, is_new: Array) -> Array:
        return np.where(is_new, new, old)

    def covariances(self, parts: Array, setting: int, rows: Sparse, width: int) -> Array:
        values, size = parts[:, setting], self.size
        root = scipy.sparse.csc_array((values, self.rows, self._starts))[:size, :size]
        root = (root * root.diagonal() ** -0.5).tocsc()
        root.indices, root.indptr = scipy.sparse.safely_cast_index_arrays(root)
        whiten = partial(scipy.sparse.linalg.spsolve_triangular, root)
        return diagonal_blocks(whiten, rows[:, self._order[:size]], width)
