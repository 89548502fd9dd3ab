"""Compare the places at which chains that started apart have come to rest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Array, Point, Program, add_all
from pymc_conjugate.infer.blocked.moves import chains_of

_NEGLIGIBLE = 8.0  # a difference in log mass, beyond twice the spread of the log density


class Survey:
    """Measures chains by the density of `part`, in its continuous variables' free coordinates."""

    def __init__(self, part: Part) -> None:
        maps = [f.unconstrained for f in part.sampled if f.value.dtype.kind == "f"]
        height = add_all([part.log_marginal, part.log_rest, *(m.log_jacobian for m in maps)])
        self._height = Program([height], {m.free: m.forward for m in maps})
        self._coordinates = Program([m.forward.ravel() for m in maps])

    def heights(self, states: Sequence[Point]) -> Array:
        """With axes (time, chain)."""
        return np.array([self._height(state, chains_of(state))[0] for state in states])

    def coordinates(self, states: Sequence[Point]) -> Array:
        """With axes (time, chain, coordinate)."""
        none = np.zeros((chains := chains_of(states[0]), 0))
        return np.array([np.hstack([none, *self._coordinates(s, chains)]) for s in states])


def is_at_rest(heights: Array) -> bool:
    """Whether most chains' densities have stopped rising."""
    early, late = np.array_split(heights, 2)
    rises, spread = late.mean(axis=0) - early.mean(axis=0), np.median(late.std(axis=0))
    return bool(np.median(rises) < 0.3 + spread * 0.7 and np.quantile(rises, 0.8) < 1 + 3 * spread)


class Ends(NamedTuple):
    """Chains at rest: the mean and spread of each one's log density, and of its coordinates."""

    state: Point
    height: Array
    roughness: Array
    centre: Array
    widths: Array

    @classmethod
    def of(cls, state: Point, heights: Array, x: Array) -> Self:
        return cls(state, heights.mean(axis=0), heights.std(axis=0), x.mean(axis=0), x.std(axis=0))

    def joined(self, other: Self) -> Self:
        state = {x: np.concatenate([own, other.state[x]]) for x, own in self.state.items()}
        return type(self)(state, *map(np.concatenate, zip(self[1:], other[1:])))

    def that_matter(self) -> Array:
        """The chains whose modes may have some of the mass, best first. The log of a mode's mass is
        its mean log density plus its entropy, for which the coordinates are taken as independent."""
        entropy = np.log(self.widths + np.median(self.widths, axis=0) / 10 + 1e-300).sum(axis=1)
        margin, order = _NEGLIGIBLE + 2 * np.median(self.roughness), np.argsort(-self.height)
        is_kept = (x > x[order[0]] - margin for x in (self.height, self.height + entropy))
        return order[np.logical_or(*is_kept)[order]]

    def far_apart(self, count: int) -> Array:
        """`count` chains. Each is as far as can be from those before, so that several modes show."""
        if len(chains := self.that_matter()) == 1:
            chains = np.argsort(-self.height)[:2]
        centres = self.centre[chains] / (np.median(self.widths, axis=0) + 1e-300)
        chosen, distances = [0], np.full(len(chains), np.inf)
        while len(chosen) < min(count, len(chains)):
            distances = np.minimum(distances, ((centres - centres[chosen[-1]]) ** 2).sum(axis=1))
            distances[chosen] = -1
            chosen.append(int(distances.argmax()))
        return np.resize(chains[chosen], count)
