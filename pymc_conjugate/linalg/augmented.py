"""The slow route, for a setting at which the normal equations cancel."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph.classes import classify, row_hashes
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.linalg.packing import packed

_CROWDED, _MOST_CROWDED = 200, 300  # entries of a column, and how many such columns there may be


class Augmented:
    """Least squares for ``matrix = [A, o]``, solved from the design itself.

    With rows scaled to unit size, [[variances, A], [Aᵀ, 0]] stays well conditioned as any scale
    goes to zero. `squares` is each group's least sum of squares.
    """

    def __init__(self, matrix: Any, row_group: Array, groups: int) -> None:
        matrix.sort_indices()
        largest = np.log2(abs(matrix[:, :-1]).max(axis=1).toarray().ravel() + 1e-300) // 8
        kinds, members = classify(row_hashes(matrix, np.ones(matrix.nnz)), row_group, largest)
        if len(kinds) > _CROWDED:
            matrix, kinds = packed(matrix, kinds)
        design, residuals = matrix[:, :-1], matrix[:, [-1]].toarray()
        kept = np.diff(design.indptr) > 0
        self._weights = np.maximum(abs(design[kept]).max(axis=1).toarray().reshape(-1, 1), 1e-150)
        design = (design[kept] / self._weights).tocsr()
        rows, size = design.shape
        crowded = np.bincount(design.indices, minlength=size) > _CROWDED
        if crowded.sum() > _MOST_CROWDED:
            raise Declined("its design is too large and ill-conditioned to factorise accurately")
        # A crowded column's equation would fill the factor as an early pivot, so it is made small.
        self._damping = np.where(crowded, 2.0**-200, 1.0)[:, None]
        variances = self._weights.ravel() ** -2.0
        self._unit = 1e3 * variances.max()  # so that pivots come from the design where they can
        system = scipy.sparse.block_array(
            [
                [scipy.sparse.diags_array(variances / self._unit), design],
                [design.T * self._damping, None],
            ],
            format="csc",
        )
        self._lu = scipy.sparse.linalg.splu(system)
        self.log_det = float(
            np.log(np.abs(self._lu.U.diagonal())).sum()
            - np.log(self._damping).sum()
            + (rows - size) * np.log(self._unit)
            - np.log(variances).sum()
        )
        self.mean, multipliers = self._solve(-residuals[kept])
        residuals[kept] = multipliers / (self._unit * self._weights)
        self.squares = np.bincount(row_group[members[kinds]], residuals.ravel() ** 2, groups)

    def _solve(self, targets: Array) -> tuple[Array, Array]:
        right = np.zeros((self._lu.shape[0], targets.shape[1]))
        right[: len(targets)] = targets / self._weights
        solution = self._lu.solve(right)
        return solution[len(targets) :], solution[: len(targets)]

    def noise(self, rng: Any, draws: int) -> Array:
        """Draws of covariance (AᵀA)⁻¹."""
        return self._solve(rng.standard_normal((len(self._weights), draws)))[0]

    def covariance_times(self, columns: Array) -> Array:
        rows = len(self._weights)
        right = np.concatenate([np.zeros((rows, columns.shape[1])), self._damping * columns])
        return -self._lu.solve(right)[rows:] * self._unit
