"""Loops that do not depend on the model, so that Numba compiles them once for all.

In those of `Columns`, the innermost run over settings, which lets the processor take several at a time.
"""

import numba
import numpy as np

from pymc_conjugate.graph import Array

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_NEXT = np.uint64(1)  # positions are unsigned, which spares a test for those from the end


@_compiled
def filled(starts: Array, columns: Array, most: int) -> tuple[Array, Array]:
    """The factor's pattern by rows, from the lower triangle's. It is empty past `most` entries.

    A row has an entry in each column on the way up the elimination tree from any of its own.
    """
    size, count = len(starts) - 1, 0
    parent, seen = np.full(size, -1), np.full(size, -1)
    ends = np.zeros(size + 1, np.int64)
    found = np.empty(most + size, np.int64)
    for row in range(size):
        for column in columns[starts[row] : starts[row + 1]]:
            while seen[column] != row:
                seen[column], found[count] = row, column
                count += 1
                if column != row:
                    parent[column] = row if parent[column] < 0 else parent[column]
                    column = parent[column]
        ends[row + 1] = count
        if count > most:
            return ends, found[:0]
    return ends, found[:count]


@_compiled
def eliminate(starts: Array, rows: Array, values: Array, size: int) -> None:
    settings = values.shape[1]
    multiplier = np.empty(settings)
    for column in range(size):
        pivot, end = starts[column], starts[column + 1]
        for a in range(pivot + _NEXT, end):
            for s in range(settings):
                multiplier[s] = values[a, s] / values[pivot, s]
            target = starts[rows[a]]
            for b in range(a, end):
                while rows[target] != rows[b]:
                    target += _NEXT
                for s in range(settings):
                    values[target, s] -= multiplier[s] * values[b, s]


@_compiled
def substitute(starts: Array, rows: Array, values: Array, x: Array, size: int) -> None:
    stride, own = int(values.shape[1] > 1), np.empty(x.shape[1])
    for column in range(size - 1, -1, -1):
        pivot = values[starts[column]]
        for s in range(len(own)):
            own[s] = x[column, s] * np.sqrt(pivot[s * stride])
        for a in range(starts[column] + _NEXT, starts[column + 1]):
            below, later = values[a], x[rows[a]]
            for s in range(len(own)):
                own[s] -= below[s * stride] * later[s]
        for s in range(len(own)):
            x[column, s] = own[s] / pivot[s * stride]


@_compiled
def pull(starts: Array, rows: Array, values: Array, x: Array, size: int) -> None:
    stride, own = int(values.shape[1] > 1), np.empty(x.shape[1])
    for column in range(size):
        pivot = values[starts[column]]
        for s in range(len(own)):
            own[s] = x[column, s] / pivot[s * stride]
        for a in range(starts[column] + _NEXT, starts[column + 1]):
            below, later = values[a], x[rows[a]]
            for s in range(len(own)):
                later[s] -= below[s * stride] * own[s]
        for s in range(len(own)):
            x[column, s] = own[s] * np.sqrt(pivot[s * stride])


@_compiled
def redraw_coefficients(
    pointers: Array, rows: Array, data: Array, unit: float, residuals: Array, values: Array,
    roots: Array, scores: Array, order: Array, noise: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """One chain's coefficients in some `order`, each with its prior's standard deviation chosen among its
    `roots` while it is integrated out. The design is `unit` times the columns of a CSC matrix.

    It updates `residuals` and `values`. Returns the choices, and the coefficients over their roots.
    """
    size, options = roots.shape
    chosen, white = np.zeros(size, np.int64), np.empty(size)
    for j in order:
        s = q = 0.0
        for at in range(pointers[j], pointers[j + 1]):
            s += data[at] ** 2
            q -= data[at] * residuals[rows[at]]
        s *= unit**2
        q, best = q * unit + s * values[j], -np.inf
        for k in range(options):
            ratio = 1 + roots[j, k] ** 2 * s
            score = scores[j, k] + ((roots[j, k] * q) ** 2 / ratio - np.log(ratio)) / 2
            if score > best:
                chosen[j], best = k, score
        root = roots[j, chosen[j]]
        precision = 1 + root**2 * s
        white[j] = root * q / precision + noise[j] / np.sqrt(precision)
        change, values[j] = unit * (root * white[j] - values[j]), root * white[j]
        for at in range(pointers[j], pointers[j + 1]):
            residuals[rows[at]] += change * data[at]
    return chosen, white
