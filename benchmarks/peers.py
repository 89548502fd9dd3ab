"""Other sparse factorisations, to measure the package's own against.

Each takes the pattern of a lower triangle, and returns a function from its entries, with settings
along the last axis, to log determinants.
"""

import numba
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


def cholmod(i, j, size):
    """SuiteSparse's CHOLMOD, as CVXOPT ships it."""
    import cvxopt
    from cvxopt import cholmod

    cholmod.options["supernodal"] = 2
    order = np.lexsort((i, j))
    matrix = cvxopt.spmatrix(1.0, i[order].tolist(), j[order].tolist(), (size, size))
    factor = cholmod.symbolic(matrix)

    def log_det(entries):
        matrix.V = cvxopt.matrix(entries[order])
        cholmod.numeric(matrix, factor)
        return 2 * np.log(cholmod.diag(factor)).sum()

    return lambda entries: np.array([log_det(column) for column in entries.T])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _eliminate(pointers, rows, values):
    """Right-looking LDLᵀ in place. The innermost loop is over settings, so it is vectorised."""
    settings = values.shape[1]
    log_det, multiplier = np.zeros(settings), np.empty(settings)
    for column in range(len(pointers) - 1):
        pivot, end = pointers[column], pointers[column + 1]
        for s in range(settings):
            log_det[s] += np.log(values[pivot, s])
        for a in range(pivot + 1, end):
            for s in range(settings):
                multiplier[s] = values[a, s] / values[pivot, s]
            target = pointers[rows[a]]
            for b in range(a, end):
                while rows[target] != rows[b]:
                    target += 1
                into, taken = values[target], values[b]
                for s in range(settings):
                    into[s] -= multiplier[s] * taken[s]
    return log_det


def numba_ldl(i, j, size):
    """A cached Numba kernel, with SuperLU's minimum-degree order and pattern of fill."""
    graph = sparse.csc_array((-np.ones(len(i)), (i, j)), (size, size))
    graph = graph + graph.T
    dominant = graph + sparse.diags_array(0.001 - graph.sum(axis=0))
    lu = splu(dominant.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    fill = lu.L.sorted_indices()
    columns = np.repeat(np.arange(size), np.diff(fill.indptr))
    a, b = lu.perm_c[i].astype(int), lu.perm_c[j].astype(int)
    at = np.searchsorted(columns * size + fill.indices, np.minimum(a, b) * size + np.maximum(a, b))

    def log_det(entries):
        values = np.zeros((fill.nnz, entries.shape[1]))
        values[at] = entries
        return _eliminate(fill.indptr, fill.indices, values)

    return log_det
