"""A Gaussian stand-in for each row's log likelihood: its *site*, hᵀη - ηᵀWη / 2.

A site only shapes the coordinates in which the chains move. Every move stays valid under a poor one,
but short chains may then miss a tail, which the warm-up tests for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_conjugate.graph import Array, Point, solve_lower
from pymc_conjugate.graph.kernels import Sparse, or_nan
from pymc_conjugate.links.joint import Joint, Setting
from pymc_conjugate.links.pieces import Piece
from pymc_conjugate.match import AffineForm


class Sites(NamedTuple):
    """For the rows of one piece, with axes (row, predictor, predictor) and (row, predictor, 1)."""

    weights: Array
    slopes: Array

    def scaled(self, by: float) -> Self:
        return type(self)(by * self.weights, by * self.slopes)

    def towards(self, other: Self, share: float) -> Self:
        return type(self)(*((1 - share) * old + share * new for old, new in zip(self, other)))


def _inputs(joint: Joint, setting: Setting, unknowns: Array) -> Iterator[tuple[Piece, Point]]:
    features = joint.features(setting, unknowns)
    for piece in (piece for piece in joint.pieces if piece.formula.width):
        yield piece, piece.inputs(features, setting.parameters)


def _predictors_and_slopes(piece: Piece, inputs: Point) -> tuple[Array, Array]:
    """η and ℓ′(η), with axes (row, predictor, draw)."""
    formula = piece.formula
    predictors = [inputs[x] for x in formula.predictors[: formula.width]]
    return np.stack(predictors, 1), np.stack(formula.slopes(inputs, predictors[0].shape), 1)


def pinning(joint: Joint, setting: Setting, unknowns: Array) -> list[Sites]:
    """Sites that hold each predictor near its value at one column of `unknowns`."""
    found = []
    for piece, inputs in _inputs(joint, setting, unknowns):
        predictors, slopes = _predictors_and_slopes(piece, inputs)
        weights = 10 * piece.counts[:, None, None] * (1 + abs(slopes))
        found.append(Sites(weights * np.eye(weights.shape[1]), weights * predictors))
    return found


def _curvatures(deviations: Array, slopes: Array, least: Callable[[Array], Array]) -> Array:
    """Minus the regression of the slopes on the predictors, with `least` of its eigenvalues."""
    if (width := slopes.shape[1]) == 1:
        spread, cross = (np.einsum("rks,rks->r", deviations, x) for x in (deviations, slopes))
        return least(-cross / (spread + 1e-300))[:, None, None]
    spread = deviations @ deviations.mT
    root = np.linalg.cholesky(spread + np.eye(width) * (1e-9 * spread + 1e-150))
    whiten = solve_lower(root, np.eye(width))
    curvature = -root.mT @ slopes @ deviations.mT @ whiten.mT
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.mT) / 2)
    vectors = whiten.mT @ vectors
    return vectors * least(values)[:, None] @ vectors.mT


def _through_product(arrays: Sequence[Array], least: Callable[[Array], Array]) -> Array:
    """The Gauss-Newton curvature. The product's own is a saddle, whose upward halves the other rows
    cancel. Flattened row by row, they would leave the surrogate far too narrow."""
    product, slope, *directions = (x[:, None] for x in arrays)
    product, slope = (x - x.mean(axis=2, keepdims=True) for x in (product, slope))
    own = _curvatures(product, slope, least)
    direction = np.hstack(directions).mean(axis=2, keepdims=True)
    return own * direction * direction.mT


def averaged(joint: Joint, setting: Setting, unknowns: Array, cautious: bool) -> list[Sites]:
    """Sites with the average slope and curvature of each row over the draws `unknowns`.

    Where a log likelihood curves upwards its weight is zero, or if `cautious`, as large as that
    curvature, which keeps Newton's steps short.
    """
    found = []
    least = abs if cautious else lambda values: np.maximum(values, 0)
    for piece, inputs in _inputs(joint, setting, unknowns):
        predictors, slopes = _predictors_and_slopes(piece, inputs)
        counts = piece.counts[:, None, None]
        centre = predictors.mean(axis=2, keepdims=True)
        slope = slopes.mean(axis=2, keepdims=True)
        if piece.formula.has_product:
            weights = _through_product(piece.formula.product(inputs, predictors[:, 0].shape), least)
        else:
            weights = _curvatures(predictors - centre, slopes - slope, least)
        # Without some weight, a site that has a slope would not be a row of least squares.
        weights += np.eye(slope.shape[1]) * (1e-8 * (weights + slope**2) + 1e-150)
        found.append(Sites(counts * weights, counts * (slope + weights @ centre)))
    return found


class Stacked:
    """The Gaussian rows, and then the predictors of each piece, one row of data after another."""

    def __init__(self, joint: Joint) -> None:
        self.gaussian = joint.gaussian
        self._fixed = len(joint.gaussian)
        self._pieces = [piece for piece in joint.pieces if piece.formula.width]

    @cached_property
    def form(self) -> AffineForm:
        """A second copy of the design, which only the fitting of sites needs."""
        matrices = [scipy.sparse.csr_array(self.gaussian.matrix)]
        first = matrices[0]
        first.indices, first.indptr = scipy.sparse.safely_cast_index_arrays(first)
        for piece in self._pieces:
            width = piece.formula.width
            features = len(self.gaussian.column)
            own = scipy.sparse.vstack([d.matrix(features) for d in piece.designs[:width]], "csr")
            matrices.append(own[np.arange(len(piece) * width).reshape(width, -1).T.ravel()])
        return replace(self.gaussian, matrix=scipy.sparse.vstack(matrices, "csr"))

    def release(self) -> None:
        vars(self).pop("form", None)

    def _block_diagonal(self, roots: Sequence[Array]) -> Sparse:
        """The identity for the Gaussian rows, and then the transpose of each row's root."""
        data = [np.ones(self._fixed)]
        indices = [np.arange(self._fixed)]
        start = self._fixed
        lengths = [np.ones(self._fixed, int)]
        for root in roots:
            rows, width, _ = root.shape
            data.append(root.mT.ravel())
            columns = start + np.arange(rows * width).reshape(rows, 1, width)
            indices.append(np.broadcast_to(columns, root.shape).ravel())
            lengths.append(np.full(rows * width, width))
            start += rows * width
        pointers = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32)
        columns = np.concatenate(indices, dtype=np.int32)  # or a product's would be twice as large
        return scipy.sparse.csr_array((np.concatenate(data), columns, pointers))

    def weighted(self, sites: Sequence[Sites]) -> tuple[Sparse, Array]:
        """R and t, for which the Gaussian rows and the sites come to -|R rows - t|² / 2."""
        roots = [np.sqrt(w) if w.shape[1] == 1 else or_nan(np.linalg.cholesky, w) for w, _ in sites]
        targets = [solve_lower(root, own.slopes).ravel() for root, own in zip(roots, sites)]
        return self._block_diagonal(roots), np.concatenate([np.zeros(self._fixed), *targets])

    def mixing(self) -> Sparse:
        """Like R, but positive wherever it may have an entry."""
        shapes = ((len(piece), *[piece.formula.width] * 2) for piece in self._pieces)
        return self._block_diagonal([*map(np.ones, shapes)])
