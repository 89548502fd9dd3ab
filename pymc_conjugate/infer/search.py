"""Find every mode that matters, or say that the search could not finish.

Several searches start from independent, dispersed points. If they all end in one mode, and lines
and mirror images through it show no other, that is all. Otherwise more searches follow, each with
fine scans along the axes, until three more have reached the best modes and found nothing new.
"""

import itertools

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer import scans
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.modes import Density, Mode, find_modes, narrowed, promising
from pymc_conjugate.infer.starts import Space

_SEARCHES, _AGREEING, _MOST_MODES = 4, 3, 256
# Differences in log mass: of a mode that is as good as the best, that matters, and that is kept.
_AS_GOOD, _MATTERS, _KEPT = 5.0, 9.0, 25.0
_VALLEY = 0.5  # the least dip in the log density between two modes
_BETWEEN = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_LADDER, _LOG_LADDER = (
    np.concatenate([-steps[::-1], [0], steps])
    for steps in (np.geomspace(3, 1e11, 22), np.geomspace(1, 24, 7))
)


class Search:
    """`cost` is that of one evaluation of `density`. `as_traced` is the same density, if there is
    a way to have it without asking PyMC about the points at which it overflows."""

    def __init__(
        self,
        space: Space,
        density: Density,
        cost: float,
        rng: Rng,
        as_traced: Density | None = None,
    ) -> None:
        self.space, self.rng = space, rng
        self._density, self._as_traced = density, as_traced or density
        self.modes: list[Mode] = []
        self.distinct = self.rivals = 0
        """How many modes were seen, and how many of them matter."""
        self._scanned: list[tuple[Mode, list[Mode]]] = []  # and what each led to
        self._unmirrored: list[Mode] = []
        self._evaluations_left = np.clip(costs.LONGEST_SEARCH / cost, 60_000, 3e6)
        d = space.dimension
        effort, fewest = (20 * costs.CHEAP, 8) if space.has_components else (costs.CHEAP, 4)
        self._points = int(np.clip(effort / cost, 64, 2000))
        self._climbers = int(np.clip(2 * effort / (8 * (d * (d + 3) / 2 + 6) * cost), fewest, 24))
        self._pool = space.dispersed(rng, max(self._points, 500))
        self._spread = np.maximum(np.subtract(*np.quantile(self._pool, [0.8, 0.2], axis=0)), 1.0)

    def density(self, x: Array) -> Array:
        self._evaluations_left -= len(x)
        if self._evaluations_left < 0:
            raise self.unreliable("its search for modes did not come to an end")
        return np.nan_to_num(self._density(x), nan=-np.inf, neginf=-np.inf)

    def unreliable(self, reason: str) -> Unreliable:
        """A hand-over that knows the modes so far."""
        best = sorted(self.modes, key=lambda mode: -mode.log_mass)
        if not best:
            return Unreliable(reason)
        centres = self.space.whole(np.array([mode.centre for mode in best]))
        return Unreliable(reason, modes=self.space.target.constrain(centres))

    @property
    def _top(self) -> float:
        return max(mode.log_mass for mode in self.modes)

    def _within(self, gap: float) -> list[Mode]:
        least = self._top - gap
        return [mode for mode in self.modes if mode.log_mass > least]

    def _climb(self, x: Array, heights: Array, spread: Array) -> list[Mode]:
        return narrowed(self.density, find_modes(self.density, x, heights, spread))

    def _climbed(self, x: Array, searches: int, climbers: int) -> list[Mode]:
        """Each search takes its own share of the points, and climbs from the most promising."""
        heights, chosen = self.density(x), []
        for own in (np.arange(k, len(x), searches) for k in range(searches)):
            if np.isfinite(heights[own]).any():
                chosen += list(own[promising(x[own], heights[own], climbers // searches)])
        return self._climb(x[chosen], heights[chosen], self._spread)

    def _are_apart(self, x: Array, heights: Array, known: list[Mode]) -> Array:
        """Whether a valley lies between each point and the two known modes nearest to it."""
        distances = np.array([mode.distance(x) for mode in known])
        nearest = np.argsort(distances, axis=0)[:2]
        apart = distances.min(axis=0) > 1
        if apart.any():
            ends = np.array([mode.centre for mode in known])[nearest[:, apart]]
            tops = np.array([mode.height for mode in known])[nearest[:, apart]]
            path = x[apart] + _BETWEEN[:, None, None, None] * (ends - x[apart])
            lowest = self.density(path.reshape(-1, x.shape[1])).reshape(path.shape[:-1]).min(axis=0)
            apart[apart] = (lowest < np.minimum(tops, heights[apart]) - _VALLEY).all(axis=0)
        return apart

    def _add(self, found: list[Mode]) -> None:
        """Keep those of `found` that are new."""
        if not found:
            return
        x = np.array([m.centre for m in found])
        heights = np.array([m.height for m in found])
        is_new = self._are_apart(x, heights, self.modes)
        is_new |= heights > max(mode.height for mode in self.modes) + 1
        new = list(itertools.compress(found, is_new))
        self.modes += new
        self._unmirrored += new
        if len(self._within(_MATTERS)) > _MOST_MODES:
            raise self.unreliable(f"its density has over {_MOST_MODES} modes")

    def _images(self, x: Array) -> Array:
        """Where `x` goes under the usual symmetries: changes of sign, and swaps of labels."""
        d, blocks = len(x), self.space.blocks
        flipped = [*range(d), *blocks, *map(np.concatenate, itertools.combinations(blocks, 2))]
        images = np.tile(x, (len(flipped) + 1, 1))
        for image, at in zip(images, [*flipped, slice(None)]):
            image[at] *= -1
        swaps = [([i], [j]) for i, j in itertools.combinations(range(d), 2)]
        for length in {len(block) for block in blocks} - {1}:
            columns = np.array([block for block in blocks if len(block) == length]).T
            swaps += itertools.combinations(columns, 2)
        swapped = np.tile(x, (len(swaps), 1))
        for image, (a, b) in zip(swapped, swaps):
            image[a], image[b] = x[b], x[a]
        return np.unique(np.vstack([images, swapped]), axis=0)

    def _mirror(self) -> None:
        """Climb from those images of the new modes that are high, and in no known basin."""
        while self._unmirrored:
            mode = self._unmirrored.pop()
            if mode.log_mass > self._top - _MATTERS:
                heights = self.density(x := self._images(mode.centre))
                new = heights > mode.height - _KEPT
                new[new] = self._are_apart(x[new], heights[new], self.modes)
                self._add(self._climb(x[new], heights[new], 30 * mode.widths))

    def _on_axis(self, mode: Mode, axis: int, t: Array) -> Array:
        x = np.tile(mode.centre, (len(t), 1))
        x[:, axis] = t
        return x

    def _lines_show_more(self, mode: Mode) -> bool:
        """Whether a coarse look along each axis shows a second peak."""
        grid = np.quantile(self._pool, np.linspace(0.02, 0.98, 12), axis=0)
        lines = np.sort(np.vstack([grid, mode.centre]), axis=0).T
        x = np.vstack([self._on_axis(mode, axis, t) for axis, t in enumerate(lines)])
        heights = self.density(x).reshape(lines.shape)
        before, after = (np.maximum.accumulate(h, axis=1) for h in (heights, heights[:, ::-1]))
        in_a_valley = heights < np.minimum(before, after[:, ::-1]) - _VALLEY
        return bool(in_a_valley[heights > -np.inf].any())

    def _towards_the_data(self, mode: Mode) -> list[Mode]:
        """A heavy-tailed prior lets data that are far from it make a mode of their own. So look
        along each axis, in geometric steps, for a peak of the likelihood alone."""

        def likelihood(x: Array) -> Array:
            values = self._as_traced(x) - self.space.log_prior(x)
            return np.nan_to_num(values, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

        scales = zip(np.maximum(mode.widths, 1), self.space.is_transformed)
        steps = [_LOG_LADDER if logged else _LADDER * width for width, logged in scales]
        ladders = [centre + own for centre, own in zip(mode.centre, steps)]
        points = [self._on_axis(mode, axis, t) for axis, t in enumerate(ladders)]
        lines = np.split(likelihood(np.vstack(points)), np.cumsum([len(t) for t in ladders])[:-1])
        found = []
        for axis, (t, values) in enumerate(zip(ladders, lines)):
            top = values.argmax()
            is_far = abs(t[top] - mode.centre[axis]) > 6 * mode.widths[axis]
            if not is_far or not values[top] > values[len(t) // 2] + 1:
                continue
            for _ in range(12):
                if values[top] < values[max(top - 1, 0) : top + 2].min() + 0.1:
                    break
                t = np.linspace(t[max(top - 1, 0)], t[min(top + 1, len(t) - 1)], 13)
                top = (values := likelihood(self._on_axis(mode, axis, t))).argmax()
            x = self._on_axis(mode, axis, t[[top]])
            spread = self._spread.copy()
            spread[axis] = 100 * np.gradient(t)[top]
            if np.isfinite(heights := self.density(x)).all():
                found += self._climb(x, heights, spread)
        return found

    def _scan(self, mode: Mode, axis: int) -> list[Mode]:
        levels = (np.arange(96) + self.rng.uniform(0.2, 0.8, 96)) / 96  # uneven, against aliasing
        grid = np.quantile(self._pool[:, axis], [0, *levels, 1])
        further = np.ptp(grid) * np.geomspace(0.02, 2, 16)  # since the data may outweigh the prior
        even = np.linspace(grid[0], grid[-1], 64)
        grid = np.concatenate([grid[0] - further, grid, even, grid[-1] + further])
        marks = np.zeros(0) if self.space.is_transformed[axis] else self.space.landmarks
        t, heights = scans.refined(
            lambda t: self.density(self._on_axis(mode, axis, t)),
            lambda t: self.space.log_prior(self._on_axis(mode, axis, t)),
            np.unique(np.concatenate([grid, marks, mode.centre[[axis]]])),
        )
        at = scans.peaks(heights)
        masses = heights[at] + np.log(np.gradient(t)[at])  # the grid is as fine as a peak is narrow
        count = max(8, (masses > masses.max() - _MATTERS).sum())
        at = at[np.argsort(-masses)[: min(count, 2 * _MOST_MODES)]]
        x = self._on_axis(mode, axis, t[at])
        spread = np.tile(self._spread, (len(at), 1))
        spread[:, axis] = 100 * np.gradient(t)[at]
        other = mode.distance(x) > 1
        return self._climb(x[other], heights[at][other], spread[other])

    def _by_scans(self, found: list[Mode]) -> float:
        """Scan through the best of `found`, then through the best that shows, and so on.

        Returns the largest log mass that this leads to.
        """
        best = max(found, key=lambda mode: mode.log_mass)
        visited = None
        while best is not visited:
            known = (leads for done, leads in self._scanned if done.distance(best.centre[None]) < 2)
            if (leads := next(known, None)) is None:
                leads = self._towards_the_data(best)
                leads += [m for axis in range(self.space.dimension) for m in self._scan(best, axis)]
                self._scanned.append((best, leads))
                self._add(leads)
            visited = best
            best = max([best, *leads], key=lambda mode: mode.log_mass)
        return best.log_mass

    def _search_on(self) -> None:
        self._by_scans(self.modes[:])
        self._mirror()
        agreeing = 0
        while agreeing < _AGREEING:
            known = {id(mode) for mode in self._within(_MATTERS)}
            x = self.space.dispersed(self.rng, self._points + 1)[1:]
            found = self._climbed(x, 1, 24)
            self._add(found)
            reached = self._by_scans(found) if found else -np.inf
            self._mirror()
            if any(id(mode) not in known for mode in self._within(_MATTERS)):
                agreeing = 0
            elif reached > self._top - _AS_GOOD:
                agreeing += 1

    def run(self) -> list[Mode]:
        """The modes that a proposal should cover, or none if no point had a finite density."""
        first = np.linspace(0, len(self._pool) - 1, self._points).astype(int)
        found = self._climbed(self._pool[first], _SEARCHES, self._climbers)
        if not found:
            return []
        best, *others = sorted(found, key=lambda mode: -mode.log_mass)
        self.modes, self._unmirrored = [best], [best]
        self._add(others)
        self._add(self._towards_the_data(best))
        self._mirror()
        if len(self.modes) > 1 or self.space.may_hide_modes or self._lines_show_more(best):
            self._search_on()
        self.distinct, self.rivals = len(self.modes), len(self._within(_MATTERS))
        # Climbers that stopped on the slopes of a mode show a proposal how it bends.
        self.modes += [mode for mode in others if not any(mode is m for m in self.modes)]
        return sorted(self._within(_KEPT), key=lambda mode: -mode.log_mass)[:_MOST_MODES]
