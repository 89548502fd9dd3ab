"""The moves in (θ, u): of θ with u held, and of u with θ held."""

from dataclasses import dataclass

import numpy as np

from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.method import Move
from pymc_conjugate.infer.mixture import Mixture, Warp
from pymc_conjugate.infer.transported.charts import Chart, Walkers
from pymc_conjugate.links import Setting

# A quarter turn takes a standard Normal to an independent one. To go a little further, and to jump
# a little against the present θ, makes up for the proposals that are refused.
_ANGLES, _CORRELATIONS = (0.4 * np.pi, 0.8 * np.pi), (-0.8, 0.0)
_ROUGH_ANGLES = 0.35 * np.pi, 0.65 * np.pi  # where θ waits on the squares of u, which these renew
_REMOTE = 5.0  # standard deviations, past which floats may run out where there is no mass
_SHORT_SHARE = 0.03  # of far shorter turns, which get a chain out of a narrow place


def _squares(x: Array) -> Array:
    return np.einsum("ic,ic->c", x, x)


def _ratio(gain: Array, is_unknown: Array) -> Array:
    return np.where(is_unknown, np.nan, np.exp(np.fmax(gain, -np.inf)))


@dataclass(frozen=True)
class JumpMove(Move[Walkers]):
    """Metropolis-Hastings on θ. The latents follow it, as if they were integrated out."""

    chart: Chart
    warp: Warp
    mixture: Mixture

    def _log_proposal(self, x: Array) -> tuple[Array, Array, Array]:
        """Also x before the warp, and each component's part in the density there."""
        y, log_jacobian = self.warp.backward(x)
        terms = self.mixture.log_terms(y)
        return np.logaddexp.reduce(terms) + log_jacobian, y, terms

    def proposed(self, walkers: Walkers, rng: Rng) -> tuple[Walkers, Array]:
        """New chains, and the Metropolis-Hastings ratio of each."""
        own, x = self.chart.own, walkers.x.copy()
        before, y, terms = self._log_proposal(x[:, own])
        y = self.mixture.moved(rng, y, terms, rng.uniform(*_CORRELATIONS, len(x)))
        x[:, own] = self.warp.forward(y)
        is_remote = abs(y).max(axis=1) > _REMOTE
        new = self.chart.placed(x, walkers.white, walkers.unknowns)
        is_finite = np.isfinite(height := new.height)
        gain = height - self._log_proposal(x[:, own])[0] - walkers.height + before
        if (is_unknown := ~is_finite & ~is_remote).any():  # unless PyMC's density is zero too
            explained = self.chart.hyperparameters.target.explained
            is_unknown[~is_remote] &= explained(x[~is_remote], new.log_prior[~is_remote]) != -np.inf
        return new, _ratio(np.where(is_finite, gain, -np.inf), is_unknown)

    def decided(self, old: Walkers, new: Walkers, ratio: Array, rng: Rng) -> Walkers:
        is_new = rng.random(len(ratio)) < ratio

        def pick(a: Array, b: Array) -> Array:
            return np.where(is_new, b, a) if a.shape[-1] == len(is_new) else a

        return old._replace(
            x=np.where(is_new[:, None], new.x, old.x),
            log_prior=pick(old.log_prior, new.log_prior),
            setting=Setting(*map(pick, old.setting, new.setting)),
            unknowns=pick(old.unknowns, new.unknowns),
            log_density=pick(old.log_density, new.log_density),
            frame=self.chart.transport.chosen(old.frame, new.frame, is_new),
        )

    def step(self, state: Walkers, rng: Rng) -> tuple[Walkers, Array]:
        new, ratio = self.proposed(state := self.chart.entered(state), rng)
        return self.decided(state, new, ratio, rng), np.minimum(ratio, 1)


@dataclass(frozen=True)
class TurnMove(Move[Walkers]):
    """Hamiltonian Monte Carlo on u. Under a standard Normal, u and its momentum would turn in a
    circle. That is followed exactly, between `kicks` by the rest of the force."""

    chart: Chart
    kicks: int

    def step(self, state: Walkers, rng: Rng) -> tuple[Walkers, Array]:
        chart, state = self.chart, self.chart.entered(state)
        white = state.white
        momentum = rng.standard_normal(state.white.shape)
        energy = _squares(momentum) / 2 - state.log_density
        angles = _ANGLES if self.kicks < 3 else _ROUGH_ANGLES
        step = rng.uniform(*angles, len(energy)) / self.kicks
        step *= np.where(rng.random(len(energy)) < _SHORT_SHARE, 0.2, 1.0)
        for k in range(self.kicks + 1):
            angle = step if 0 < k < self.kicks else step / 2
            cos, sin = np.cos(angle), np.sin(angle)
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            unknowns = chart.transport.unknowns(state.frame, white, state.unknowns)
            if k < self.kicks:
                momentum += 2 * np.sin(step / 2) * chart.force(state, white, unknowns)
        log_density = chart.joint.log_density(state.setting, unknowns)
        gain = np.where(np.isfinite(log_density), energy + log_density, -np.inf)
        # A trajectory that has flown off would be refused whatever the density is.
        is_unknown = ~np.isfinite(log_density) & (abs(white).max(axis=0) < 8)
        chance = np.minimum(_ratio(gain - _squares(momentum) / 2, is_unknown), 1)
        is_new = rng.random(len(chance)) < chance
        return state._replace(
            white=np.where(is_new, white, state.white),
            unknowns=np.where(is_new, unknowns, state.unknowns),
            log_density=np.where(is_new, log_density, state.log_density),
        ), chance
