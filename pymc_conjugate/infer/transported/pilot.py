"""How well the chains mixed in some sweeps."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_conjugate.graph import Array
from pymc_conjugate.infer.pilot import autocorrelation_time
from pymc_conjugate.infer.transported.charts import Walkers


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
