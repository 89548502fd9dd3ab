"""Independence Metropolis-Hastings for a few continuous variables.

Proposals do not depend on the state, so all are evaluated in one batch. The proposal is adapted
first and then fixed; given it, chains are independent and target the density exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.infer import mixture
from pymc_conjugate.infer.mixture import Component, Mixture, Proposal, Warp
from pymc_conjugate.infer.modes import Mode
from pymc_conjugate.infer.search import Search
from pymc_conjugate.infer.starts import Space
from pymc_conjugate.infer.tails import require_tails
from pymc_conjugate.infer.target import Chains, Target, Unreliable
from pymc_conjugate.workers import CHEAP, Workers

_BURN_IN = 10  # kept draws' worth of steps, after a start that is already near the target
_MOST_THINNING = 30


class Batch(NamedTuple):
    x: Array
    log_density: Array
    log_weight: Array

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weight - self.log_weight.max())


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


class Sampler:
    def __init__(self, target: Target, workers: Workers, rng: Any) -> None:
        self.target, self.workers, self.rng = target, workers, rng
        self.cost = target.cost + 100.0 * target.dimension + 200
        self.pool: list[Batch] = []
        self._solvers = [b.solver() for b in target.part.blocks if b.varies]

    def _hurry(self, hurried: bool) -> None:
        for solver in self._solvers:
            solver.hurried = hurried

    @contextmanager
    def running(self) -> Iterator[Sampler]:
        try:
            with np.errstate(all="ignore"):
                yield self
        except np.linalg.LinAlgError:
            raise Unreliable("its proposal degenerated") from None
        except IndexError:
            raise Unreliable("some values of its variables give an index out of range") from None
        finally:
            self._hurry(False)

    def density(self, x: Array) -> Array:
        return self.target(x, self.workers)

    def _careful_density(self, x: Array) -> Array:
        hurried = any(solver.hurried for solver in self._solvers)
        self._hurry(False)
        values = self.density(x)
        self._hurry(hurried)
        return values

    def search(self, initvals: Mapping[str, Any]) -> list[Mode]:
        """A hurried solver will do, unless it gives up at or near the best point."""
        for hurried in (True, False):
            self._hurry(hurried)
            space = Space(self.target, self.target.start(initvals))
            as_traced = partial(self.target.as_traced, workers=self.workers)
            modes = Search(space, self.density, self.cost, self.rng, as_traced).run()
            if modes:
                around = modes[0].centre + np.vstack([modes[0].root.T, -modes[0].root.T])
                if not hurried or not self._solvers or not np.isnan(self.density(around)).any():
                    return modes
        raise Unreliable("no point of finite density was found")

    def propose(self, proposal: Proposal, count: int) -> Batch:
        x, defensive = proposal.draw(self.rng, count)
        log_density = self.density(x)
        if np.isnan(log_density[~defensive]).any() and any(s.hurried for s in self._solvers):
            self._hurry(False)  # the posterior itself reaches where the quick solver gives up
            log_density = self.density(x)
        if not np.isfinite(log_density).any():
            raise Unreliable("no proposal had a finite density")
        log_weight = log_density - proposal.log_density(x)
        return Batch(x, log_density, np.nan_to_num(log_weight, nan=-np.inf, neginf=-np.inf))

    def _require_tails(self, batch: Batch) -> None:
        x, heights, weights = batch.x, batch.log_density, batch.weights
        require_tails(self.target, self.density, x, heights, weights, self._careful_density)

    def refit(self, regions: Mixture, most: int) -> Proposal:
        """Fit each mode's region apart, so that one with little mass keeps a share."""
        x = np.concatenate([batch.x for batch in self.pool])
        weights = np.concatenate(
            [w * mixture.effective_size(w) / w.sum() for w in (b.weights for b in self.pool)]
        )
        region = regions.log_terms(x).argmax(axis=0)
        least = 4 * x.shape[1] + 6
        shares, fitted = [], []
        for number, mode in enumerate(regions.components):
            own = (region == number) & (weights > 1e-6 * weights[region == number].max(initial=0))
            w, warp = weights[own], Warp()
            shares.append(max(w.sum() / weights.sum(), min(0.01, 0.1 / len(regions.components))))
            if len(w) > least:
                w = np.minimum(w, np.partition(w, -least)[-least] * 5)
                warp = mixture.fit_warp(x[own], w)
                components = mixture.fit(warp.backward(x[own])[0], w, most, self.rng)
            else:
                components = mixture.defended([mode._replace(weight=1.0)], mode.centre, mode.root)
            fitted.append((warp, Mixture(components)))
        return Proposal(np.array(shares), fitted)

    def _thinning(self, times: Array, draws: int) -> int:
        """The fewest steps per draw that make two thirds of the draws effective, or more if cheap."""
        needed = int(np.argmax(np.append(times[:-1], 0) < 1.5))
        ideal = int(np.argmax(np.append(times[:-1], 0) < 1.15))
        return 1 + max(needed, min(ideal, int(2 * CHEAP / (draws * self.cost)) - 1))

    def _looks_unbounded(self, mode: Mode) -> bool:
        """Whether to check the tails before any work goes into a proposal."""
        flat_or_logged = self.target.may_be_improper | self.target.is_transformed
        away = abs(mode.centre - self.target.start({}))
        return bool((flat_or_logged & ((mode.widths > 3) | (away > 12))).any())

    def adapt(self, initvals: Mapping[str, Any], total: int) -> tuple[Proposal, Batch, int]:
        """A proposal that passed the diagnostics, its steps for `total` draws, and their thinning."""
        modes = self.search(initvals)
        top, d = max(mode.log_mass for mode in modes), self.target.dimension
        regions = Mixture(
            [Component(np.exp((m.log_mass - top) / 4), m.centre, m.root, 5.0) for m in modes]
        )
        proposal = Proposal(np.ones(1), [(Warp(), regions)])
        size = int(np.clip(CHEAP / 2 / self.cost, 250 + 75 * d, 600 + 200 * d))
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
            spare = (thinning - 1) * total * self.cost < 2 * size * self.cost + CHEAP
            stalled = attempt >= 3 and times[0] > 0.85 * previous
            previous = times[0]
            if times[thinning - 1] < 1.5 and (spare or stalled):
                rest = self.propose(proposal, max(total * thinning - size, 1000))
                steps = Batch(*map(np.concatenate, zip(pilot, rest)))
                if autocorrelation_times(steps)[thinning - 1] < 1.9:
                    self._require_tails(steps)
                    return proposal, steps, thinning
                self.pool[-1] = steps
                if (failures := failures + 1) == 4:
                    break
            size = max(size, min(int(size * 1.4), 10_000))
        self._require_tails(self.pool[-1])
        raise Unreliable(
            f"its weights stayed heavy-tailed (autocorrelation time {previous:.0f})",
            self.target.constrain(np.array([m.centre for m in modes])) if len(modes) > 1 else None,
        )

    def run(self, initvals: Mapping[str, Any], chains: int, draws: int) -> Chains:
        _, steps, thinning = self.adapt(initvals, chains * (draws + _BURN_IN))
        length = (draws + _BURN_IN) * thinning
        held, rates = [], []
        for chain in range(chains):
            own = np.arange(chain * length, (chain + 1) * length)
            states = _walk(steps.log_weight[own], _BURN_IN * thinning, self.rng)
            held.append(own[states[thinning - 1 :: thinning]])
            rates.append(
                (states == np.arange(length - len(states), length))
                .reshape(draws, thinning)
                .mean(axis=1)
            )
        at = np.concatenate(held)
        if not np.isfinite(steps.log_weight[at]).all():
            raise Unreliable("a chain found no point of finite density")
        statistics = {
            "lp": steps.log_density[at].reshape(chains, draws),
            "acceptance_rate": np.array(rates),
        }
        return Chains(self.target.constrain(steps.x[at]), statistics)


def _walk(log_weights: Array, burn_in: int, rng: Any) -> Array:
    """Which proposal the chain holds after each step that follows the burn-in."""
    bars = (log_weights + rng.standard_exponential(len(log_weights))).tolist()
    states, state, level = [], 0, -np.inf
    for step, (weight, bar) in enumerate(zip(log_weights.tolist(), bars)):
        if bar > level:
            state, level = step, weight
        states.append(state)
    return np.array(states[burn_in:], dtype=np.intp)


def sample_independence(
    target: Target, workers: Workers, rng: Any, initvals: Mapping[str, Any], chains: int, draws: int
) -> Chains:
    with Sampler(target, workers, rng).running() as sampler:
        return sampler.run(initvals, chains, draws)


def importance_weights(target: Target, workers: Workers, rng: Any, draws: int) -> Array:
    """Log weights of fresh draws from the adapted proposal. Their mean is the target's integral."""
    with Sampler(target, workers, rng).running() as sampler:
        return sampler.propose(sampler.adapt({}, 4000)[0], draws).log_weight
