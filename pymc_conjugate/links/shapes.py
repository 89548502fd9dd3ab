"""Look along the rows' log likelihoods for signs that the posterior may have several modes.

A look proves nothing. It decides only which sampler is tried, and from how many starts.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from pymc_conjugate.graph import Array
from pymc_conjugate.links.joint import Joint, Setting
from pymc_conjugate.links.pieces import Piece

_STEPS = np.concatenate([-np.geomspace(1e6, 1e-3, 61), np.geomspace(1e-3, 1e6, 61)])
_ROWS, _DEPTH = 12, 18.0  # further below its top, rounding may decide a row's slope


class Shape(IntEnum):
    CONCAVE, ONE_PEAK, SEVERAL_PEAKS = range(3)


def _slopes_along(piece: Piece, features: Array, parameters: Array) -> Iterator[tuple[Array, bool]]:
    """For some rows, along some lines, and whether each line is an axis."""
    formula = piece.formula
    rows = np.linspace(0, len(piece) - 1, _ROWS).astype(int)
    inputs = piece.inputs(features, parameters, checked=True)
    inputs = {x: own[rows] if len(own) > 1 else own for x, own in inputs.items()}
    axes = np.eye(formula.width)
    signs = (-1.0) ** np.arange(formula.width)
    for line in [*axes, *[signs, abs(signs)] * (formula.width > 1)]:
        moved = inputs | {x: inputs[x] + k * _STEPS for x, k in zip(formula.predictors, line)}
        values = formula.unchecked(moved, (_ROWS, len(_STEPS)))
        values = np.where(np.isfinite(values), values, np.nan)
        is_high = values > np.fmax.reduce(values, axis=1, keepdims=True) - _DEPTH
        slopes = np.diff(values) / np.diff(_STEPS)
        yield np.where(is_high[:, 1:] | is_high[:, :-1], slopes, np.nan), abs(line).sum() == 1


@np.errstate(all="ignore")
def roughest_shape(joint: Joint, setting: Setting) -> Shape:
    features = joint.features(setting, joint.origin)
    found = Shape.CONCAVE
    for piece in {piece.formula: piece for piece in joint.pieces}.values():
        for slopes, is_axis in _slopes_along(piece, features, setting.parameters):
            least = np.fmin.accumulate(slopes, axis=1)
            tolerance = 1e-3 * np.fmin(np.fmax.reduce(abs(slopes), axis=1, keepdims=True), 1)
            if is_axis and ((least < -tolerance) & (slopes > tolerance)).any():
                return Shape.SEVERAL_PEAKS
            if (slopes > least + tolerance + 1e-3 * abs(slopes)).any():
                found = Shape.ONE_PEAK
    return found
