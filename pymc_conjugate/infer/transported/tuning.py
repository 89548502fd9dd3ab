"""The moves of one subset in a sweep, and how they are tuned to where the chains have been."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.method import Move
from pymc_conjugate.infer.transported.charts import Chart, Correction, Walkers
from pymc_conjugate.infer.transported.jumps import Jumps
from pymc_conjugate.infer.transported.moves import JumpMove, TurnMove

_MOST_KICKS, _MOST_JUMPS = 40, 4
_ENERGY_ERROR = 0.35  # the standard deviation at which 86% of turns are accepted
_STAYING = 0.2  # the share of sweeps in which θ may stay as it is
_TAIL_SHARE = 0.4
_HEAVIEST = 6.0  # weight of a proposal


class Seen(NamedTuple):
    """What one sweep showed."""

    x: Array
    """The old and the proposed values of θ."""
    weights: Array
    """The weight of each."""
    jumped: float
    turned: float
    unknown: float
    """The share of chains for which some density could not be computed."""
    forces: tuple[Array, Array, Array] | None
    """θ, u and the force there."""


def _pooled(seen: Sequence[Seen]) -> tuple[Array, Array]:
    return np.vstack([own.x for own in seen]), np.hstack([own.weights for own in seen])


def _shrunk(features: Array, responses: Array) -> Array:
    """The regression of each row of `responses` on the features, less what noise alone would give."""
    inverse = np.linalg.pinv(features @ features.T)
    slopes = responses @ features.T @ inverse
    # Successive draws are not independent, which the factor of two allows for.
    noise = 2 * ((responses - slopes @ features) ** 2).mean(axis=1).sum() * inverse.diagonal()
    return slopes * np.maximum(1 - noise / ((slopes**2).sum(axis=0) + 1e-300), 0)


def _corrected(old: Correction, x: Array, white: Array, force: Array) -> Correction:
    """By Stein's identity, the force f has the mean of u, and f u has the mean of u² - 1."""
    features = old.features(x)
    force = np.clip(np.nan_to_num(force), -10, 10)
    stretch = np.clip(_shrunk(features, force * white) / 2, -0.3, 0.3)
    shift = _shrunk(features, force) * np.exp(old.stretch[:, :1])
    return old._replace(shift=old.shift + shift, stretch=old.stretch + stretch)


def kicks_for(accepted: float, kicks: int) -> int:
    """How many a turn needs, if this share of those with so many `kicks` was `accepted`."""
    error = -2 * scipy.special.ndtri(np.clip(accepted, 0.02, 0.999) / 2)
    alone = error * kicks**2  # the error in the energy goes as the step squared
    least = 1 + (alone > _ENERGY_ERROR / 3)  # a second kick adds little to a sweep's cost
    return min(max(math.ceil(np.sqrt(alone / _ENERGY_ERROR) - 0.1), least), _MOST_KICKS)


@dataclass(frozen=True)
class Sweep(Move[Walkers]):
    """Some jumps of θ, if the subset has any of its coordinates, and then a turn of u."""

    chart: Chart
    jumps: Jumps | None
    kicks: int = 2
    for_tails: tuple[Sweep, ...] = ()
    """In the coordinates of other surrogates. Now and then, one is made in place of this."""

    @property
    def _jump_moves(self) -> list[JumpMove]:
        jumps = self.jumps
        return [JumpMove(self.chart, jumps.warp, jumps.mixture)] * jumps.tries if jumps else []

    def step(self, state: Walkers, rng: Rng) -> tuple[Walkers, Array]:
        if self.for_tails and rng.random() < _TAIL_SHARE:
            return self.for_tails[rng.integers(len(self.for_tails))].step(state, rng)
        chances = []
        for jump in self._jump_moves:
            state, chance = jump.step(state, rng)
            chances.append(chance)
        state, chance = TurnMove(self.chart, self.kicks).step(state, rng)
        return state, np.mean([*chances, chance], axis=0)

    def watched(self, state: Walkers, rng: Rng, with_forces: bool) -> tuple[Walkers, Seen]:
        state, own = self.chart.entered(state), self.chart.own
        x, weights, jumped = [state.x[:0, own]], [np.zeros(0)], []
        unknown = np.zeros(len(state.x), bool)
        for jump in self._jump_moves:
            new, ratio = jump.proposed(state, rng)
            unknown |= np.isnan(ratio)
            x += [state.x[:, own], new.x[:, own]]
            # The ratio alone is a valid weight too. It is noisier, but finds a missed tail at once.
            chance = np.minimum(ratio := np.fmax(ratio, 0), 1)
            weights += [(1 - chance) / 2, (chance + np.minimum(ratio, _HEAVIEST)) / 2]
            state = jump.decided(state, new, ratio, rng)
            jumped.append(chance.mean())
        state, chance = TurnMove(self.chart, self.kicks).step(state, rng)
        forces = None
        if with_forces:
            forces = (
                state.x[:, own],
                state.white,
                self.chart.force(state, state.white, state.unknowns),
            )
        jump_rate = float(np.mean(jumped or 1))
        turn_rate = np.fmax(chance, 0).mean()
        return state, Seen(
            np.vstack(x),
            np.hstack(weights),
            jump_rate,
            turn_rate,
            (unknown | np.isnan(chance)).mean(),
            forces,
        )

    @property
    def cost(self) -> float:
        """For each chain."""
        joint, jumps = self.chart.joint, len(self._jump_moves)
        passes = (jumps + 1) * joint.value_cost + self.kicks * joint.gradient_cost
        return passes + self.chart.transport.cost * (jumps + self.kicks) / 3

    def is_stale(self, seen: Sequence[Seen]) -> bool:
        """Whether θ has moved on from the proposal. Sites are fitted where the variational bound is
        highest, which may be short of the bulk."""
        return self.jumps is not None and self.jumps.misses(*_pooled(seen))

    def tuned(self, seen: Sequence[Seen], earlier: Sequence[Seen], rng: Rng) -> Self:
        """The `earlier` sweeps add to the proposal's points. With none, this is a first guess."""
        chart, jumps = self.chart, self.jumps
        if chart.correction and (forces := [own.forces for own in seen if own.forces]):
            at, white, force = zip(*forces)
            new = _corrected(chart.correction, np.vstack(at), np.hstack(white), np.hstack(force))
            chart = replace(chart, correction=new)
        jumped, turned = np.mean([(own.jumped, own.turned) for own in seen], axis=0).clip(
            0.02, 0.999
        )
        if jumps:
            tries = min(max(round(np.log(_STAYING) / np.log1p(-jumped)), 1), _MOST_JUMPS)
            x, weights = _pooled([*earlier, *seen])
            jumps = jumps.refitted(x, weights, rng)._replace(tries=tries if earlier else 1)
        return type(self)(chart, jumps, kicks_for(turned, self.kicks))
