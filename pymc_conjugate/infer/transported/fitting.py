"""Find where the posterior is, and fit the sites there.

The surrogate's draws give a lower bound on log p(θ, y), as in variational inference. It is raised
in turn by Newton's steps in the sites, and in θ.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.modes import Mode, find_modes
from pymc_conjugate.infer.subsets import owners
from pymc_conjugate.infer.transported.charts import Chart, Correction, Hyperparameters, Walkers
from pymc_conjugate.links import LinkedPart, sites
from pymc_conjugate.links.transport import Surrogate, Transport
from pymc_conjugate.workers import batches

_SHARES = (1.0, 0.9, 0.5, 0.1, 1e-2, 1e-3, 1e-5)  # of a step towards new sites, tried in turn
_MOST_STEPS, _MOST_ROUNDS = 60, 25
_FEW, _SOME, _MANY = 4, 16, 128  # draws: for a step in θ, one in the sites, and the last sites


class Ascent:
    """For one subset, given the rest. `x` and `unknowns` are shared by all, and change in place."""

    def __init__(self, fitting: Fitting, transport: Transport, own: Array) -> None:
        self.x, self.unknowns, self.rng = fitting.x, fitting.unknowns, fitting.rng
        self.joint, self.transport, self.own = fitting.part.joint, transport, own
        self._hyperparameters = fitting.hyperparameters
        self.chart = self._pinned()
        self.noise = self._noise(_SOME * max(piece.formula.width for piece in self.joint.pieces))
        self.mode = Mode(self.x[own], np.eye(len(own)) / 50, 0.0, 0.0)
        """That of its own coordinates of θ."""
        self.bound = -np.inf
        self._tolerance = 0.3 + 0.002 * len(transport.columns)
        self._drift = np.zeros((len(transport.columns), len(own)))

    def _pinned(self) -> Chart:
        _, setting = self._hyperparameters.at(self.x[None])
        surrogate = Surrogate(self.transport, sites.pinning(self.joint, setting, self.unknowns))
        return Chart(self._hyperparameters, self.joint, surrogate, self.own)

    def _noise(self, count: int) -> Array:
        """In pairs of opposite signs."""
        half = self.rng.standard_normal((len(self.transport.columns), count // 2, 1))
        return (half * [1, -1]).reshape(len(half), -1)

    def drawn(self, chart: Chart, noise: Array) -> tuple[Walkers, float]:
        """Draws, and their bound. Each gives the same, if the surrogate is the posterior."""
        walkers = chart.placed(self.x[None], noise, self.unknowns)
        bound = walkers.log_weight.mean()
        return walkers, bound if np.isfinite(bound) else -np.inf

    def fit_sites(self, noise: Array, steps: int, cautious: bool = True) -> bool:
        """Whether they came to rest within so many steps."""
        walkers, self.bound = self.drawn(self.chart, noise)
        if self.bound == -np.inf:  # as when a scale has grown, and some draws overflow
            self.chart, steps = self._pinned(), _MOST_STEPS
            walkers, self.bound = self.drawn(self.chart, noise)
        at_rest = False
        while steps and not at_rest:
            old, steps = self.chart.surrogate.sites, steps - 1
            new = sites.averaged(self.joint, walkers.setting, walkers.unknowns, cautious)
            for share in _SHARES:
                between = [a.towards(b, share) for a, b in zip(old, new)]
                chart = replace(self.chart, surrogate=Surrogate(self.transport, between))
                trial, bound = self.drawn(chart, noise)
                if bound > self.bound - self._tolerance:
                    break
            else:
                if self.bound > -np.inf:  # the draws are too few to show a better place
                    return True
                raise Unreliable("no Gaussian could be fitted to its likelihood")
            at_rest = bound < self.bound + self._tolerance
            self.chart, walkers, self.bound = chart, trial, bound
        self.unknowns[:, 0] = walkers.unknowns.mean(axis=1)
        return at_rest

    def _at(self, own: Array) -> Iterator[Walkers]:
        """A few draws at each row of `own`, in batches."""
        for some in batches(len(own), _FEW * max(self.joint.width, self.transport.width), 0):
            x = np.tile(self.x, (_FEW * len(own[some]), 1))
            x[:, self.own] = own[some].repeat(_FEW, axis=0)
            white = np.tile(self.noise[:, :_FEW], len(own[some]))
            if self.chart.correction is None:
                white += self._drift @ (x - self.x)[:, self.own].T
            yield self.chart.placed(x, white, self.unknowns)

    def bounds(self, own: Array) -> Array:
        """Up to a constant, at each row of `own`. It is NaN where it is not known."""
        if not len(own):
            return np.zeros(0)
        heights = np.concatenate([walkers.height for walkers in self._at(own)])
        return np.where(heights < np.inf, heights, np.nan).reshape(-1, _FEW).mean(axis=1)

    def fit_hyperparameters(self) -> float:
        """How many standard deviations they moved."""
        if not len(self.own):
            return 0.0
        start, steps = self.x[None, self.own], 0.05 * self.mode.widths
        # Where the force changes with θ, so does the mean of u. To follow it saves many rounds.
        self._drift[:] = 0
        near = self._at(np.vstack([start, start + np.diag(steps)]))
        forces = np.hstack([self.chart.force(w, w.white, w.unknowns) for w in near])
        forces = forces.reshape(len(forces), -1, _FEW).mean(axis=2)
        self._drift = np.nan_to_num((forces[:, 1:] - forces[:, :1]) / steps, posinf=0, neginf=0)
        spread = np.clip(50 * self.mode.widths, 1, 1 + abs(start[0]))
        [self.mode] = find_modes(self.bounds, start, self.bounds(start), spread)
        self.x[self.own] = self.mode.centre
        return float(self.mode.distance(start)[0])

    def finish(self) -> None:
        self.fit_sites(self._noise(max(_MANY, self.noise.shape[1])), 1, cautious=False)
        shift = np.column_stack([np.zeros(len(self._drift)), self._drift * self.mode.widths])
        correction = Correction(self.mode.centre, self.mode.widths, shift, np.zeros(shift.shape))
        self.chart = replace(self.chart, correction=correction)


class Fitting:
    """An ascent from the coordinates `x` and one column of `unknowns`, to those that it holds."""

    def __init__(
        self,
        part: LinkedPart,
        hyperparameters: Hyperparameters,
        x: Array,
        unknowns: Array,
        rng: Rng,
    ) -> None:
        self.part, self.hyperparameters, self.rng = part, hyperparameters, rng
        self.x, self.unknowns = x.copy(), unknowns.copy()
        monomials = hyperparameters.at(np.vstack([x, x + 0.1 * np.eye(len(x))]))[1].monomials
        monomials = np.broadcast_to(monomials, (len(monomials), 1 + len(x)))
        self.is_in_block = (monomials[:, 1:] != monomials[:, :1]).any(axis=0)
        """For each coordinate, whether the Gaussian rows or the predictors depend on it."""
        owner = owners(part.joint.gaussian, monomials, [t.columns for t in part.transports])
        own = (np.flatnonzero(owner == k) for k in range(len(part.transports)))
        self.ascents = list(map(partial(Ascent, self), part.transports, own))

    def run(self, holds_x: bool = False) -> Self:
        for ascent in self.ascents:
            ascent.fit_sites(ascent.noise, _MOST_STEPS)
        if holds_x and len(self.ascents) == 1:
            return self
        for _ in range(_MOST_ROUNDS):
            moved, at_rest = 0.0, True
            for ascent in self.ascents:
                distance = 0.0 if holds_x else ascent.fit_hyperparameters()
                moved = max(moved, distance)
                at_rest &= ascent.fit_sites(ascent.noise, 1 if distance < 10 else 3)
            if moved < 0.7 and at_rest:
                return self
        raise Unreliable("its search for the bulk of the posterior did not come to an end")
