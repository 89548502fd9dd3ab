"""Compare the places at which chains that started apart have come to rest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Array, Point, Program, add_all
from pymc_conjugate.infer.blocked.moves import chains_of

_NEGLIGIBLE = 8.0  # a difference in log mass, beyond twice the spread of the log density
_LIGHT = 4.0  # the same for a family, beyond twice the error
_FEWEST_FINDERS = 7
_LEAST_WIDTH = 0.1  # of a discrete coordinate


class Survey:
    """Measures chains by the density of `part`, in its continuous variables' free coordinates."""

    def __init__(self, part: Part) -> None:
        maps = [f.unconstrained for f in part.sampled if not f.is_discrete]
        height = add_all([part.log_marginal, part.log_rest, *(m.log_jacobian for m in maps)])
        self._height = Program([height], {m.free: m.forward for m in maps})
        discrete = [f.value.ravel() for f in part.sampled if f.is_discrete]
        self._coordinates = Program([*(m.forward.ravel() for m in maps), *discrete])
        sizes = sum(m.free.size for m in maps), sum(x.size for x in discrete)
        self._least_widths = np.repeat([0.0, _LEAST_WIDTH], sizes)

    def heights(self, states: Sequence[Point]) -> Array:
        """With axes (time, chain)."""
        return np.array([self._height(state, chains_of(state))[0] for state in states])

    def ends(self, state: Point, history: Sequence[Point], heights: Array) -> Ends:
        x = np.array([np.hstack(self._coordinates(own, chains_of(own))) for own in history])
        widths = np.maximum(x.std(axis=0), self._least_widths)
        return Ends(state, heights.mean(axis=0), heights.std(axis=0), x.mean(axis=0), widths)


def is_at_rest(heights: Array) -> bool:
    """Whether most chains' densities have stopped rising."""
    early, late = np.array_split(heights, 2)
    rises = late.mean(axis=0) - early.mean(axis=0)
    spread = np.median(late.std(axis=0))
    return bool(np.median(rises) < 0.3 + spread * 0.7 and np.quantile(rises, 0.8) < 1 + 3 * spread)


class Ends(NamedTuple):
    """Chains at rest: the mean and spread of each one's log density, and of its coordinates."""

    state: Point
    height: Array
    roughness: Array
    centre: Array
    widths: Array

    def joined(self, other: Self) -> Self:
        state = {x: np.concatenate([own, other.state[x]]) for x, own in self.state.items()}
        return type(self)(state, *map(np.concatenate, zip(self[1:], other[1:])))

    @property
    def mass(self) -> Array:
        """The log of a mode's mass is its mean log density plus its entropy, for which the
        coordinates are taken as independent."""
        return self.height + np.log(self.widths + self._usual_widths / 10).sum(axis=1)

    @property
    def _usual_widths(self) -> Array:
        return np.median(self.widths, axis=0) + 1e-300

    def that_matter(self) -> Array:
        """The chains whose modes may have some of the mass, best first."""
        margin = _NEGLIGIBLE + 2 * np.median(self.roughness)
        order = np.argsort(-self.height)
        is_kept = (x > x[order[0]] - margin for x in (self.height, self.mass))
        return order[np.logical_or(*is_kept)[order]]

    @property
    def mostly_agree(self) -> bool:
        return len(self.that_matter()) >= 0.6 * len(self.height)

    @property
    def are_convincing(self) -> bool:
        """Whether so many reached the best modes that they would hardly have missed an equal one."""
        return self.mostly_agree or len(self.that_matter()) >= _FEWEST_FINDERS

    def light_families(self, strands: int) -> Array:
        """For each family, whether it is surely lower and lighter than the highest."""
        both = np.array([self.height, self.mass]).reshape(2, -1, strands)
        means, best = both.mean(axis=2), both[0].mean(axis=1).argmax()
        error = np.sqrt(2 * np.median(both.var(axis=2, ddof=1), axis=1, keepdims=True) / strands)
        return (means < means[:, [best]] - _LIGHT - 2 * error).all(axis=0)

    def far_apart(self, count: int) -> Array:
        """`count` chains. Each is as far as can be from those before, so that several modes show."""
        chains = self.that_matter()
        if not self.are_convincing:  # the next best mode is kept too, so that R-hat says so
            chains = np.append(chains, next(k for k in np.argsort(-self.height) if k not in chains))
        centres = self.centre[chains] / self._usual_widths
        chosen, distances = [0], np.full(len(chains), np.inf)
        while len(chosen) < min(count, len(chains)):
            distances = np.minimum(distances, ((centres - centres[chosen[-1]]) ** 2).sum(axis=1))
            distances[chosen] = -1
            chosen.append(int(distances.argmax()))
        return np.resize(chains[chosen], count)
