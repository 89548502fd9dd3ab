"""Multiply one side of a product of latents by some c, and divide the other by it.

The data cannot tell, so only the priors decide. Drawn in turn, the two would creep along that ridge.
"""

from collections.abc import Sequence

import numpy as np

from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, add_all
from pymc_conjugate.infer.blocked.moves import BlockMove, chains_of

_TRIES = 3


class RescalingMove(BlockMove):
    """A random walk in log c. `densities` are all that change with it."""

    def __init__(self, up: Expr, down: Expr, densities: Sequence[Expr]) -> None:
        self.variables = [up, down]
        self.program = Program([add_all([density.sum() for density in densities])])
        self.cost, self.width = (_TRIES + 1) * self.program.cost, self.program.width
        self.calls = (_TRIES + 1) * (15 + len(self.program.computed))

    def _scaled(self, state: Point, log_c: Array) -> Point:
        up, down = self.variables
        return state | {
            up: (state[up].T * np.exp(log_c)).T,
            down: (state[down].T / np.exp(log_c)).T,
        }

    def log_density(self, state: Point, log_c: Array) -> Array:
        up, down = self.variables
        return (
            self.program(self._scaled(state, log_c), len(log_c))[0] + (up.size - down.size) * log_c
        )

    def step(self, state: Point, rng: Rng) -> tuple[Point, None]:
        chains = chains_of(state)
        size = sum(x.size for x in self.variables)
        height = self.log_density(state, log_c := np.zeros(chains))
        # Under Normal priors, log c has a standard deviation of about 1 / √(2 size).
        for step in 1.7 / np.sqrt(size) * rng.standard_normal((_TRIES, chains)):
            new_height = self.log_density(state, log_c + step)
            is_new = new_height - height > -rng.standard_exponential(chains)
            log_c = log_c + is_new * step
            height = np.where(is_new, new_height, height)
        return self._scaled(state, log_c), None
