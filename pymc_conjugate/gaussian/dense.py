"""The dense Cholesky factorisation of a Gram matrix, for arrays and for PyTensor tensors.

The matrix is bordered by the offsets, [[AᵀA, Aᵀo], [oᵀA, ·]]. Its factor is [[L, 0], [cᵀ, ·]] with
L Lᵀ = AᵀA and c = L⁻¹ Aᵀo. Then S = oᵀo - cᵀc, and m = -L⁻ᵀ c.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt

from pymc_conjugate import costs
from pymc_conjugate.gaussian.gram import Entries, Magnitudes
from pymc_conjugate.gaussian.solver import Factorisation
from pymc_conjugate.graph import Array, Value, multiply_by, solve_lower, summing
from pymc_conjugate.graph.kernels import Sparse, as_operator, cost_of, namespace, or_nan

_CORNER = 1e200  # keeps the bordered matrix positive definite; its own pivot is never read
_MOST_ELEMENTS = 2**21  # in an array that can be made in pieces


def pieces(items: Array, width: int) -> list[Array]:
    """`items`, split so that `width` numbers for each are not too many at a time."""
    step = max(1, _MOST_ELEMENTS // (width + 1))
    return [items[start : start + step] for start in range(0, len(items), step)]


def diagonal_blocks(whiten: Callable[[Array], Array], rows: Sparse, width: int) -> Array:
    """`Solver.covariances`, from a map of dense rowsᵀ to Wᵀ with W Wᵀ = rows (AᵀA)⁻¹ rowsᵀ."""
    blocks = [np.zeros((0, width, width))]
    for some in pieces(np.arange(rows.shape[0]).reshape(-1, width), width * rows.shape[1]):
        white = whiten(rows[some.ravel()].T.toarray())
        white = white.T.reshape(*some.shape, len(white))
        blocks.append(white @ white.mT)
    return np.concatenate(blocks)


def substitute_in(roots: Value, right: Value, transposed: bool = True) -> Value:
    """Solve Lᵀx = right, or else L x = right, for one L or for one to each column."""
    if namespace(right) is pt:
        root = roots[0].T if transposed else roots[0]
        return pt.linalg.solve_triangular(root, right, lower=not transposed)
    if len(roots) == 1:
        return solve_lower(roots[0], right, transposed)
    return solve_lower(roots, right.T[..., None], transposed)[..., 0].T


class Dense:
    """For `entries` among some `unknowns`, and one offset for each group after all the unknowns."""

    def __init__(self, entries: Entries, unknowns: Array, group: Array, groups: int) -> None:
        i, j, coefficients = entries
        size = len(group)
        order = len(unknowns) + 1
        self.unknowns, self.width = unknowns, order**2
        corners = np.flatnonzero(j >= size)
        inner = np.flatnonzero(j < size)
        self._corners = as_operator(coefficients[corners[np.argsort(j[corners])]])
        self._entries = as_operator(coefficients[inner])
        self.cost = costs.dense_factor(order - 1) + cost_of(self._entries)
        row = np.searchsorted(unknowns, i[inner])
        column = np.searchsorted(unknowns, j[inner])
        self._layout = np.full((order, order), len(inner))
        self._layout[row, column] = self._layout[column, row] = np.arange(len(inner))
        self._layout[-1, -1] = len(inner) + 1
        self._magnitudes = Magnitudes(coefficients[inner[self._layout.diagonal()[:-1]]])
        self._by_group = as_operator(summing(group[unknowns], groups))

    def factorise(self, basis: Value) -> Factorisation[Value]:
        """Its parts are the bordered factors, with settings along the first axis."""
        xp = namespace(basis)
        squares = multiply_by(self._corners, basis)
        zero = xp.zeros_like(basis[:1])
        if not len(self.unknowns):
            return Factorisation(zero[0], squares, 1.0, zero.T[:, None])
        entries = xp.concatenate([multiply_by(self._entries, basis), zero, zero + _CORNER])
        if xp is np:
            root = or_nan(np.linalg.cholesky, np.take(entries.T.copy(), self._layout, axis=1))
        else:
            root = pt.linalg.cholesky(entries[:, 0][self._layout])[None]
        pivots = xp.diagonal(root, axis1=1, axis2=2)[:, :-1].T ** 2
        squares = squares - multiply_by(self._by_group, root[:, -1, :-1].T ** 2)
        loss = (self._magnitudes(basis) / pivots).max(axis=0)
        return Factorisation(xp.log(pivots).sum(axis=0), squares, loss, root)
