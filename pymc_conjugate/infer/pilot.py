"""How well many short chains have mixed."""

import numpy as np

from pymc_conjugate.graph import Array


def autocorrelation_time(positions: Array, every: int = 1) -> float:
    """Of the slowest element, less what chance would give. `positions` were taken at `every` so many
    sweeps, and have the axes (time, element, chain)."""
    deviations = positions - positions.mean(axis=(0, 2), keepdims=True)
    variance = np.einsum("sec,sec->e", deviations, deviations) / positions[:, 0].size
    slowest = 0.0
    for lag in (1, 2, len(positions) // 2):
        steps = deviations[lag:] - deviations[:-lag]
        squares = np.einsum("sec,sec->e", steps, steps)
        count = steps[:, 0].size
        kept = 1 - (squares / count / 2 / variance)[variance > 0].min(initial=1)
        chance = np.sqrt(2 * np.log(len(variance)) / count)
        kept = np.tanh(np.arctanh(np.clip(kept, 0, 1 - 1e-9)) - chance)
        slowest = max(slowest, max(kept, 0) ** (1 / lag / every))
    return (1 + slowest) / (1 - slowest)
