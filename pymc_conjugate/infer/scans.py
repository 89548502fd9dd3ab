"""The peaks of a density along a line, from a grid that is refined until it shows every ripple."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pymc_conjugate.graph import Array

type Line = Callable[[Array], Array]

_RIPPLE = 0.05  # in the log density, and as a share of its variation nearby
# The grid must be fine where the log prior is within the first of these of its top. Some more
# points are then spent on each of the others in turn.
_DEPTHS = (7.0, 12.0, 18.0, 26.0, 40.0)


def _is_rough(t: Array, heights: Array) -> Array:
    """For each interval, whether a cubic through the points around it misses one of them."""
    finite = np.isfinite(heights)
    heights = np.where(finite, heights, heights[finite].min() if finite.any() else 0.0)
    at = sliding_window_view(t, 5)
    values = sliding_window_view(heights, 5)
    offsets, others = at[:, [0, 1, 3, 4]] - at[:, [2]], values[:, [0, 1, 3, 4]] - values[:, [2]]
    miss = np.zeros(len(at))
    for k in range(4):
        rest = np.delete(offsets, k, axis=1)
        miss += others[:, k] * (rest / (rest - offsets[:, [k]])).prod(axis=1)
    steps = abs(np.diff(values))
    variation = steps.sum(axis=1)
    is_jump = steps.max(axis=1) > 0.9 * variation  # as at a threshold, which hides nothing
    rough = (abs(miss) > _RIPPLE * (1 + variation) + 1e-9 * abs(values[:, 2])) & ~is_jump
    intervals = np.convolve(rough, np.ones(4)) > 0
    return intervals & (np.diff(t) > 1e-9 * abs(t[1:]))


def refined(density: Line, log_prior: Line, t: Array) -> tuple[Array, Array]:
    """A finer grid than `t`, and the heights there. `density` raises when it has had enough."""
    heights, prior, spare = density(t), log_prior(t), np.inf
    for depth in _DEPTHS:
        while True:
            likely = np.fmax(prior[1:], prior[:-1]) > np.nanmax(prior) - depth
            [split] = np.nonzero(_is_rough(t, heights) & likely)
            if not len(split) or (spare := spare - len(split)) < 0:
                break
            new = (t[split] + t[split + 1]) / 2
            t, heights, prior = (
                np.insert(old, split + 1, more)
                for old, more in ((t, new), (heights, density(new)), (prior, log_prior(new)))
            )
        spare = min(spare, len(t) + 8000)
    return t, heights


def peaks(heights: Array) -> Array:
    """The positions of the local maxima."""
    padded = np.pad(np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf), 1, constant_values=-np.inf)
    return np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:]))
