"""How well the chains mixed in some sweeps."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_conjugate.graph import Array
from pymc_conjugate.infer.transported.charts import Walkers


def autocorrelation_time(positions: Array, every: int = 1) -> float:
    """Of the slowest element, less what chance would give. `positions` were taken at `every` so many
    sweeps, and have the axes (time, element, chain)."""
    deviations = positions - positions.mean(axis=(0, 2), keepdims=True)
    variance, slowest = np.einsum("sec,sec->e", deviations, deviations) / positions[:, 0].size, 0.0
    for lag in (1, 2, len(positions) // 2):
        steps = deviations[lag:] - deviations[:-lag]
        squares, count = np.einsum("sec,sec->e", steps, steps), steps[:, 0].size
        kept = 1 - (squares / count / 2 / variance)[variance > 0].min(initial=1)
        chance = np.sqrt(2 * np.log(len(variance)) / count)
        kept = np.tanh(np.arctanh(np.clip(kept, 0, 1 - 1e-9)) - chance)
        slowest = max(slowest, max(kept, 0) ** (1 / lag / every))
    return (1 + slowest) / (1 - slowest)


class Pilot:
    """Keeps the chains' positions at up to 16 of `length` sweeps."""

    def __init__(self, length: int) -> None:
        self._every, self._sweeps = math.ceil(length / 16), 0
        self._few: list[Array] = []
        self._many: list[Array] = []

    def note(self, teams: Sequence[Walkers]) -> None:
        if self._sweeps % self._every == 0:
            self._few.append(np.hstack([np.vstack([w.x.T, w.log_density]) for w in teams]))
            self._many.append(np.hstack([w.unknowns[:-1] for w in teams]))
        self._sweeps += 1

    @property
    def time(self) -> float:
        """θ is judged apart from the unknowns, among which chance alone would hide it."""
        both = self._few, self._many
        return max(autocorrelation_time(np.array(own), self._every) for own in both)
