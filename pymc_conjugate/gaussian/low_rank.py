"""Add a few long rows, such as a soft constraint on a sum, to a sparse factorisation.

For a row a and w = L⁻¹a, L Lᵀ + a aᵀ = L (I + w wᵀ) Lᵀ. The middle matrix has the determinant
1 + wᵀw, and its inverse square root is I - v vᵀ, where v is a multiple of w.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_conjugate.gaussian.solver import Cholesky
from pymc_conjugate.graph import Array


class Updated(NamedTuple):
    """A solver's parts, and v for each row."""

    parts: object
    directions: Sequence[Array] = ()


def _shrunk(x: Array, directions: Sequence[Array]) -> Array:
    for v in directions:
        x -= v * (v * x).sum(axis=0)
    return x


class LowRank:
    """As a `Cholesky` with no offsets, and `rows` that are not in its Gram matrix."""

    def __init__(self, solver: Cholesky) -> None:
        self.solver = solver

    def factorise(self, basis: Array, rows: Sequence[Array]) -> tuple[Updated, Array, Array]:
        """Also the log determinant, and the pivots' loss."""
        log_det, _, loss, parts = self.solver.factorise(basis)
        factor = Updated(parts)
        for row in rows:
            w = self.pull(factor, row)
            root = np.sqrt(1 + (w * w).sum(axis=0))
            factor = Updated(parts, [*factor.directions, w / np.sqrt(root * (root + 1))])
            log_det = log_det + 2 * np.log(root)
        return factor, log_det, loss

    def solve(self, factor: Updated, noise: Array) -> Array:
        """`noise` has a spare last row, and is overwritten."""
        _shrunk(noise[:-1], factor.directions[::-1])
        return self.solver.solve(factor.parts, noise, 0.0)

    def pull(self, factor: Updated, gradient: Array) -> Array:
        return _shrunk(self.solver.pull(factor.parts, gradient), factor.directions)

    def chosen(self, old: Updated, new: Updated, is_new: Array) -> Updated:
        directions = [np.where(is_new, b, a) for a, b in zip(old.directions, new.directions)]
        return Updated(self.solver.chosen(old.parts, new.parts, is_new), directions)
