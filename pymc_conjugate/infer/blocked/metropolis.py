"""Metropolis-Hastings for all the units of a conditional density at once.

The proposal is reversible under a Student-t that is fitted to the unit's past draws. With a
`stride` s, it keeps √(1 - s²) of the distance from the centre. So a short stride is a random walk,
and a stride of 1 an independent draw, and one number tunes it from the one to the other.
Some tries are a plain random walk, whose steps may outgrow a Student-t that was fitted too narrow.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Point, Rng
from pymc_conjugate.infer.blocked.conditional import Conditional
from pymc_conjugate.infer.blocked.moves import BlockMove

_DF = 6.0
_WALKS = 0.15, 0.6  # the share of random walks, after a long history and a short one
_LONG_HISTORY = 300  # draws
_REMOTE = 100.0  # squared standard deviations, past which floats may run out where there is no mass


def _times(matrices: Array, x: Array) -> Array:
    return matrices[..., 0] * x if x.shape[-1] == 1 else np.matvec(matrices, x)


def _squares(x: Array) -> Array:
    return np.einsum("cud,cud->cu", x, x)


class Spread(NamedTuple):
    """The Student-t of each chain and unit."""

    centre: Array
    root: Array
    inverse: Array

    @classmethod
    def of(cls, x: Array, strands: int) -> Self:
        """From draws with axes (time, chain, unit, coordinate)."""
        by_family = x.reshape(len(x), -1, strands, *x.shape[2:]).swapaxes(1, 2)
        draws = by_family.reshape(-1, *by_family.shape[2:])
        deviations = draws - (centre := draws.mean(axis=0))
        size = x.shape[-1]
        covariance = np.einsum("tfui,tfuj->fuij", deviations, deviations) / len(draws)
        trust = len(draws) / (len(draws) + 4 * size)
        covariance *= trust + (1 - trust) * np.eye(size)
        covariance += np.eye(size) * (1e-20 * (1 + centre**2))[..., None]
        root = np.linalg.cholesky(covariance)
        return cls(*(a.repeat(strands, axis=0) for a in (centre, root, np.linalg.inv(root))))


class MetropolisMove(BlockMove):
    """Until it has a `spread`, it only walks. Both `strides`, that of the walk and the other, are
    for each chain and unit."""

    def __init__(self, conditional: Conditional, tries: int = 2, is_reserve: bool = False) -> None:
        self.conditional, self.tries, self.is_reserve = conditional, tries, is_reserve
        self.variables, self.width = conditional.variables, conditional.width
        program, size = conditional.program, conditional.units * conditional.dimension
        self.cost = (
            conditional.setup_cost + (tries + 1) * program.cost + tries * 5 * costs.DRAW * size
        )
        self.calls = 20 + conditional.setup_calls + (tries + 1) * (30 + len(program.computed))
        self.spread: Spread | None = None
        self.strides, self.walk_share = np.full((2, 1, 1), 0.3), 1.0

    def _walked(self, x: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """New coordinates, the log ratio of the reverse and forward proposals, and which are remote."""
        lengths = self.strides[0] * np.exp(rng.uniform(-1, 0.5, (len(x), 1)))
        steps = lengths[..., None] * rng.standard_normal(x.shape)
        steps = _times(self.spread.root, steps) if self.spread else steps
        return x + steps, np.zeros(()), np.zeros((), bool)

    def _leapt(self, x: Array, rng: Rng) -> tuple[Array, Array, Array]:
        assert self.spread is not None
        (centre, root, inverse), stride, df = self.spread, self.strides[1], _DF + x.shape[-1]
        before = _DF + _squares(white := _times(inverse, x - centre))
        width = stride * np.sqrt(before / rng.chisquare(df, before.shape))
        white = np.sqrt(1 - stride**2)[..., None] * white
        white += width[..., None] * rng.standard_normal(x.shape)
        after = _DF + _squares(white)
        return centre + _times(root, white), df / 2 * np.log(after / before), after > _REMOTE

    def _tried(self, state: Point, rng: Rng) -> tuple[Point, list[tuple[int, Array]]]:
        """Also for each try, which of the strides it took, and each unit's chance of acceptance."""
        own, tries = self.conditional, []
        given, x = own.given(state), own.coordinates(state)
        height = own.log_density(given, x)
        for leaps in rng.random(self.tries) > self.walk_share:
            new, correction, is_remote = (self._leapt if leaps else self._walked)(x, rng)
            new_height = own.log_density(given, new)
            chance = np.exp(np.minimum(new_height - height + correction, 0))
            if not (is_finite := np.isfinite(new_height)).all():
                chance = np.where(
                    is_finite, chance, np.where(is_remote | (new_height < 0), 0, np.nan)
                )
            is_new = rng.random(chance.shape) < chance
            x = np.where(is_new[..., None], new, x)
            height = np.where(is_new, new_height, height)
            tries.append((int(leaps), chance))
        return state | own.values(given, x), tries

    def step(self, state: Point, rng: Rng) -> tuple[Point, Array]:
        state, tries = self._tried(state, rng)
        return state, np.mean([chance.mean(axis=1) for _, chance in tries], axis=0)[:, None]

    def learning(self, state: Point, rng: Rng) -> tuple[Point, Self]:
        (state, tries), move = self._tried(state, rng), copy(self)
        wanted = 0.44 if self.conditional.dimension == 1 else 0.3
        rate = 0.3 if self.spread else 1.0
        move.strides = np.array(np.broadcast_to(self.strides, (2, *tries[0][1].shape)))
        for kind, chance in tries:
            move.strides[kind] *= np.exp(rate * (np.nan_to_num(chance) - wanted))
        move.strides[1] = np.minimum(move.strides[1], 1)
        return state, move

    def fitted(self, history: Sequence[Point], strands: int) -> Self:
        move = copy(self)
        x = np.array([self.conditional.coordinates(state) for state in history])
        move.spread = Spread.of(x, strands)
        move.walk_share = _WALKS[len(x) * strands < _LONG_HISTORY]
        if self.spread is None:
            move.strides = np.array([2.4 / np.sqrt(x.shape[-1]), 0.8])[:, None, None]
        else:
            logs = np.log(self.strides).reshape(2, -1, strands, x.shape[2]).mean(axis=2)
            move.strides = 1.2 * np.exp(logs).repeat(strands, axis=1)
            move.strides[1] = np.minimum(move.strides[1], 1)
        return move

    def restarted(self) -> Self:
        move = copy(self)
        move.strides = np.median(self.strides, axis=1, keepdims=True)
        return move
