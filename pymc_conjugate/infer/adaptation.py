"""Fit an independence proposal q to a target p, until its chains would mix well.

Each proposal has the weight w = p / q. A chain at x accepts a new point with probability
E[min(1, w' / w(x))], so that the weights of one batch show how long it would stay at each point.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer import mixture
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.mixture import Component, Mixture, Proposal, Warp
from pymc_conjugate.infer.modes import Mode, plateaus
from pymc_conjugate.infer.search import Search
from pymc_conjugate.infer.starts import Space
from pymc_conjugate.infer.tails import require_tails
from pymc_conjugate.infer.target import Target
from pymc_conjugate.workers import Workers

_MOST_THINNING, _FEW_MODES = 30, 8
_MOST_FITTED = 12_000  # points
_LEAST_CHECKED = 4000  # steps, if the run has as many


class Batch(NamedTuple):
    x: Array
    log_density: Array
    log_weight: Array

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weight - self.log_weight.max())

    def followed_by(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, other)))


def autocorrelation_times(batch: Batch) -> Array:
    """The largest integrated autocorrelation time of a coordinate, when thinned by 1, 2, ... steps.

    A state is held until a proposal is accepted, so a heavy tail of weights shows as a long time.
    """
    order = np.argsort(batch.log_weight)
    order = order[batch.weights[order] > 1e-9]
    w, x = batch.weights[order], batch.x[order]
    acceptance = (np.cumsum(w) / w + np.arange(len(w))[::-1]) / (len(batch.x) + 1)
    # Squared normal scores say how much each state counts towards a coordinate's variance.
    shares = w[:, None] * (0.1 + mixture.normal_scores(x, w) ** 2)
    shares /= shares.sum(axis=0)
    times, staying = np.ones(_MOST_THINNING), 1.0
    for k in range(_MOST_THINNING):
        staying = staying * (1 - acceptance)
        times[k] = ((2 / (1 - staying) - 1) @ shares).max()
        if times[k] < 1.05:
            break
    return times


def _fewer(x: Array, weights: Array, rng: Rng) -> tuple[Array, Array]:
    """Of very many points, the light ones are kept at random, and weigh more to make up for that."""
    if len(x) <= _MOST_FITTED:
        return x, weights
    least = weights.sum() / _MOST_FITTED
    kept = weights > least * rng.random(len(x))
    return x[kept], np.maximum(weights[kept], least)


class Adaptation:
    def __init__(self, target: Target, workers: Workers, rng: Rng) -> None:
        self.target, self.workers, self.rng = target, workers, rng
        self.cost = target.cost + costs.PROPOSAL * (target.dimension + 2)
        self.pool: list[Batch] = []
        self._hurried = bool(target.shortcuts)
        """Until the posterior is seen to reach where only the slow solver has a value."""

    def density(self, x: Array) -> Array:
        return self.target(x, self.workers, self._hurried)

    def search(self, initvals: Mapping[str, object]) -> list[Mode]:
        space = Space(self.target, self.target.start(initvals))
        as_traced = partial(self.target.as_traced, workers=self.workers, hurried=self._hurried)
        modes = Search(space, self.density, self.cost, self.rng, as_traced).run()
        around = modes[0].centre + np.vstack([modes[0].root.T, -modes[0].root.T]) if modes else None
        if self._hurried and (around is None or np.isnan(self.density(around)).any()):
            self._hurried = False
            return self.search(initvals)
        if not modes:
            raise Unreliable("no point of finite density was found")
        return modes + (plateaus(as_traced, modes[0]) if len(modes) < _FEW_MODES else [])

    def propose(self, proposal: Proposal, count: int) -> Batch:
        x, defensive = proposal.draw(self.rng, count)
        log_density = self.density(x)
        if self._hurried and np.isnan(log_density[~defensive]).any():
            self._hurried = False
            log_density = self.density(x)
        if not np.isfinite(log_density).any():
            raise Unreliable("no proposal had a finite density")
        log_weight = log_density - proposal.log_density(x)
        return Batch(x, log_density, np.nan_to_num(log_weight, nan=-np.inf, neginf=-np.inf))

    def _require_tails(self, batch: Batch) -> None:
        careful = partial(self.target, workers=self.workers)
        require_tails(self.target, self.density, batch.x, batch.log_density, batch.weights, careful)

    def refit(self, regions: Mixture, most: int) -> Proposal:
        """Fit each mode's region apart, so that one with little mass keeps a share."""
        x = np.concatenate([batch.x for batch in self.pool])
        pooled = (batch.weights for batch in self.pool)
        weights = np.concatenate([w * mixture.effective_size(w) / w.sum() for w in pooled])
        region = regions.log_terms(x).argmax(axis=0)
        least = 4 * x.shape[1] + 6
        shares, fitted = [], []
        for number, mode in enumerate(regions.components):
            own = (region == number) & (weights > 1e-6 * weights[region == number].max(initial=0))
            w, warp = weights[own], Warp()
            shares.append(max(w.sum() / weights.sum(), min(0.01, 0.1 / len(regions.components))))
            if len(w) > least:
                w = np.minimum(w, np.partition(w, -least)[-least] * 5)
                points, w = _fewer(x[own], w, self.rng)
                warp = mixture.fit_warp(points, w)
                components = mixture.fit(warp.backward(points)[0], w, most, self.rng)
            else:
                components = mixture.defended([mode._replace(weight=1.0)], mode.centre, mode.root)
            fitted.append((warp, Mixture(components)))
        return Proposal(np.array(shares), fitted)

    def _thinning(self, times: Array, draws: int) -> int:
        """The fewest steps per draw that make two thirds of the draws effective, or more if cheap."""
        needed = int(np.argmax(np.append(times[:-1], 0) < 1.5))
        ideal = int(np.argmax(np.append(times[:-1], 0) < 1.15))
        return 1 + max(needed, min(ideal, int(2 * costs.CHEAP / (draws * self.cost)) - 1))

    def _looks_unbounded(self, mode: Mode) -> bool:
        """Whether to check the tails before any work goes into a proposal."""
        flat_or_logged = self.target.may_be_improper | self.target.is_transformed
        away = abs(mode.centre - self.target.start({}))
        return bool((flat_or_logged & ((mode.widths > 3) | (away > 12))).any())

    def adapt(self, initvals: Mapping[str, object], total: int) -> tuple[Proposal, Batch, int]:
        """A proposal that passed its checks, its first steps towards `total` draws, and the thinning."""
        modes = self.search(initvals)
        top = max(mode.log_mass for mode in modes)
        d = self.target.dimension
        proposal = Proposal.of([Component.around(m, np.exp((m.log_mass - top) / 4)) for m in modes])
        [(_, regions)] = proposal.regions
        size = int(np.clip(costs.CHEAP / 2 / self.cost, 250 + 75 * d, 600 + 200 * d))
        size = max(size, len(modes) * (30 + 10 * d))
        self.pool.append(self.propose(proposal, size))
        if self._looks_unbounded(modes[0]):
            self._require_tails(self.pool[0])
        if (modes[0].widths < 1e-14 * abs(modes[0].centre)).any():
            raise Unreliable("its mode is narrower than floating-point numbers can resolve")
        previous, failures = np.inf, 0
        for attempt in range(12):
            proposal = self.refit(regions, most=min(3 + 2 * attempt, 16))
            pilot = self.propose(proposal, size)
            self.pool.append(pilot)
            times = autocorrelation_times(pilot)
            thinning = self._thinning(times, total)
            # Adapt further while that is cheaper than the thinning it might save.
            spare = ((thinning - 1) * total - 2 * size) * self.cost < costs.WORTH_REFITTING
            stalled = attempt >= 3 and times[0] > 0.85 * previous
            previous = times[0]
            if times[thinning - 1] < 1.5 and (spare or stalled):
                affordable = max(_LEAST_CHECKED, int(costs.WORTH_A_BAR / self.cost))
                checked = min(total * thinning, affordable)
                rest = self.propose(proposal, max(checked - size, 1000))
                steps = pilot.followed_by(rest)
                if autocorrelation_times(steps)[thinning - 1] < 1.9:
                    self._require_tails(steps)
                    return proposal, steps, thinning
                self.pool[-1] = steps
                if (failures := failures + 1) == 4:
                    break
            size = max(size, min(int(size * 1.4), 10_000))
        self._require_tails(self.pool[-1])
        several = self.target.constrain(np.array([m.centre for m in modes])) if modes[1:] else None
        reason = f"its weights stayed heavy-tailed (autocorrelation time {previous:.0f})"
        raise Unreliable(reason, modes=several)
