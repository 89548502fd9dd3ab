"""Pareto smoothed importance sampling, for many points at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), with the fit of Zhang and
Stephens (2009). It gives ArviZ's numbers, which ArviZ finds one point at a time.
"""

import numpy as np
import scipy

from pymc_conjugate.graph import Array

_PRIOR_K, _PRIOR_DRAWS = 0.5, 10  # what the estimate of k is shrunk to, and how strongly


def _pareto_fit(excess: Array) -> tuple[Array, Array]:
    """The shape k and the scale of a generalised Pareto distribution, for each sorted row."""
    n = excess.shape[1]
    grid = 30 + int(n**0.5)
    quartile = excess[:, [int(n / 4 - 0.5)]]
    steps = 1 - np.sqrt(grid / (np.arange(grid) + 0.5))
    slopes = steps / (3 * quartile) + 1 / excess[:, -1:]  # each is a value of -k / scale
    shapes = np.column_stack([np.log(1 - slope[:, None] * excess).mean(1) for slope in slopes.T])
    weights = scipy.special.softmax(n * (np.log(-slopes / shapes) - shapes - 1), axis=1)
    slope = (weights * slopes).sum(axis=1)
    k = np.log1p(-slope[:, None] * excess).mean(axis=1)
    shrunk = (n * k + _PRIOR_DRAWS * _PRIOR_K) / (n + _PRIOR_DRAWS)
    shrunk[np.isnan(shrunk)] = np.inf
    return np.where(quartile[:, 0] > excess[:, 0], shrunk, np.nan), -k / slope


@np.errstate(all="ignore")
def left_out(logs: Array) -> tuple[Array, Array]:
    """Each point's elpd and Pareto k, from a row of its log density at each draw.

    Weights with few distinct values have no tail to fit, and then k is NaN.
    """
    draws = logs.shape[1]
    length = int(min(draws / 5, 3 * draws**0.5))
    logs = np.partition(logs, length, axis=1)
    least = logs[:, : length + 1].min(axis=1, keepdims=True)
    weights = np.exp(least - logs)
    tail = np.sort(weights[:, :length], axis=1)
    cutoff = weights[:, [length]]
    smoothed, k = tail, np.full(len(logs), np.nan)
    ordered = -np.sort(-logs[:, :length], axis=1)
    has_tail = (np.diff(ordered) != 0).sum(axis=1) >= min(20, max(length // 2, 4))
    if has_tail.any():
        k, scale = _pareto_fit(tail - cutoff)
        k[~has_tail] = np.nan
        levels = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = cutoff + scale[:, None] * levels * scipy.special.exprel(k[:, None] * levels)
        smoothed = np.where(np.isfinite(k)[:, None], np.minimum(quantiles, 1), tail)
    # Outside the tail, each weight times its density is the same.
    changes = np.where(smoothed == tail, 1.0, np.exp(np.log(smoothed) + ordered - least))
    total = weights[:, length:].sum(axis=1) + smoothed.sum(axis=1)
    return least[:, 0] + np.log((draws - length + changes.sum(axis=1)) / total), k
