"""Collapsed Gibbs sampling for large crossed designs, in time linear in the design's entries.

Each step takes one subset of the Gaussian unknowns. With that subset integrated out and the
rest fixed, it updates the subset's own hyperparameters by Metropolis-Hastings, and then redraws
the subset. See Papaspiliopoulos, Roberts and Zanella, "Scalable inference for crossed random
effects models".
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.gaussian.sweeps import Subset
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.graph.special import gammaln
from pymc_conjugate.infer.modes import Density, Mode, find_modes
from pymc_conjugate.infer.search import Search
from pymc_conjugate.infer.starts import Space
from pymc_conjugate.infer.tails import require_tails
from pymc_conjugate.infer.target import Chains, Target, Unreliable
from pymc_conjugate.match.form import OFFSET
from pymc_conjugate.workers import Workers, batches

# The share, width and degrees of freedom of each Student-t in a proposal. The second is for the
# long tail of a log scale that may be near zero, where a chain would otherwise stick.
_PROPOSAL = np.array([[0.9, 1.0, 8.0], [0.1, 2.0, 2.0]])
_WALK_SHARE = 0.1  # of random-walk proposals, which get a chain out of the proposal's tails
_WATCHED, _TAIL_POINTS, _EARLY_LOOK = 8, 8, 200
_LEAST_SHARE = 0.02  # of the draws that must be effective


@dataclass
class _Step:
    """A subset, the coordinates that are updated with it, and their Student-t proposal."""

    subset: Subset
    own: Array
    centre: Array = field(default_factory=lambda: np.zeros(0))
    root: Array = field(default_factory=lambda: np.zeros((0, 0)))

    def _log_proposal(self, x: Array) -> Array:
        d, (share, width, df) = len(self.own), _PROPOSAL.T[..., None]
        squares = (np.linalg.solve(self.root, (x[:, self.own] - self.centre).T) ** 2).sum(axis=0)
        constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df * width**2)
        terms = np.log(share) + constant - (df + d) / 2 * np.log1p(squares / (df * width**2))
        return np.logaddexp(*terms)

    def propose(self, x: Array, rng: Any) -> tuple[Array, Array]:
        """New points, and the log ratio of the reverse and forward proposal densities."""
        jump, new = rng.standard_normal((len(x), len(self.own))) @ self.root.T, x.copy()
        if rng.random() < _WALK_SHARE:
            new[:, self.own] += jump * 2 / np.sqrt(max(len(self.own), 1))
            return new, np.zeros(len(x))
        _, width, df = _PROPOSAL[(rng.random(len(x)) < _PROPOSAL[1, 0]) * 1].T
        new[:, self.own] = self.centre + jump * (width * np.sqrt(df / rng.chisquare(df)))[:, None]
        forward, backward = np.split(self._log_proposal(np.concatenate([new, x])), 2)
        return new, backward - forward


type Climb = Callable[[_Step, Space, Array, Array], Mode]


class _Gibbs:
    def __init__(self, part: Part, rng: Any) -> None:
        [self.block], self.rng = part.blocks, rng
        self.sweeps = self.block.sweeps
        self.target = Target(part, self.block.rows.log_constant)
        self.program = Program(
            [self.target.log_density, self.block.rows.monomials], self.target.define
        )
        self.steps: list[_Step] = []
        self.unknown = 0
        """How many proposals had a density that could not be computed."""

    def prepare(self, x: Array) -> tuple[Array, Array]:
        """What depends on the hyperparameters alone: their log density, and the monomials."""
        log_prior, monomials = self.program(self.target.split(x), len(x))
        return self.target.explained(x, log_prior), np.ascontiguousarray(monomials.T)

    def conditional(self, subset: Subset, x: Array, unknowns: Array) -> Array:
        values = np.empty(len(x))
        for some in batches(len(x), len(unknowns) + self.program.width, 0) if len(x) else ():
            log_prior, monomials = self.prepare(x[some])
            repeated = np.repeat(unknowns, len(log_prior), axis=1)
            values[some] = log_prior + subset.integrate(monomials, repeated)[0]
        return values

    def redraw(self, subset: Subset, x: Array, unknowns: Array) -> None:
        log_density, factor = subset.integrate(self.prepare(np.atleast_2d(x))[1], unknowns)
        if not np.isfinite(log_density).all():
            raise Unreliable("the density is not finite at the start")
        subset.redraw(factor, unknowns, self.rng)

    def _assign(self, x: Array) -> list[_Step]:
        """Give each coordinate to a subset that holds most of the unknowns that it scales."""
        form, subsets = self.block.rows.form, self.sweeps.subsets
        monomials = self.prepare(np.vstack([x, x + 0.1 * np.eye(len(x))]))[1]
        owner = np.full(len(x), -1)
        for i, moved in enumerate((monomials[:, 1:] != monomials[:, :1]).T):
            scaled = np.setdiff1d(form.column[moved[form.monomial]], OFFSET)
            outside = np.array([len(np.setdiff1d(scaled, s.columns)) for s in subsets])
            able = np.flatnonzero(outside == 0) if outside.min() == 0 else range(len(subsets))
            owner[i] = min(able, key=lambda k: (owner == k).sum())
        return [_Step(subset, np.flatnonzero(owner == k)) for k, subset in enumerate(subsets)]

    def _ascend(self, x: Array, order: int, climbs: Sequence[Climb]) -> Array:
        """Climb from `x`, in place, with the subsets in that order. Returns unknowns to go with it."""
        unknowns = np.zeros((self.block.rows.size + 1, 1))
        unknowns[-1] = 1
        for subset in self.sweeps.subsets[::order] * 2:
            self.redraw(subset, x, unknowns)
        self.steps = self.steps or self._assign(x)
        for climb, step in itertools.product(climbs, self.steps[::order]):
            if len(step.own):
                mode = climb(step, Space(self.target, x.copy(), step.own), x[step.own], unknowns)
                x[step.own], step.centre, step.root = mode.centre, mode.centre, 1.1 * mode.root
            self.redraw(step.subset, x, unknowns)
        return unknowns

    def settle(self, x: Array) -> Array:
        """Go from `x`, in place, to the bulk of the posterior. The subset that is drawn first takes
        whatever several could explain, so the opposite order must end in the same place."""
        other, plain = x.copy(), [self._climb] * 2
        unknowns = self._ascend(x, 1, [*plain, self._search, *plain])
        if Space(self.target, x).may_hide_modes:  # for which one search is thorough, and slow
            return unknowns
        found = [replace(step) for step in self.steps]
        self._ascend(other, -1, [self._search, *plain])
        self.steps = found
        for step in (step for step in self.steps if len(step.own)):
            gap = (other - x)[step.own]
            if abs(gap).max() > 1 and np.linalg.norm(np.linalg.solve(step.root, gap)) > 30:
                raise Unreliable("its density has several modes")
        return unknowns

    def _density(self, step: _Step, space: Space, unknowns: Array) -> Density:
        return lambda own: self.conditional(step.subset, space.whole(own), unknowns)

    def _climb(self, step: _Step, space: Space, start: Array, unknowns: Array) -> Mode:
        density = self._density(step, space, unknowns)
        return find_modes(density, start[None], density(start[None]), np.ones(len(start)))[0]

    def _search(self, step: _Step, space: Space, start: Array, unknowns: Array) -> Mode:
        """These chains cannot cross between modes. Where structure explains the others, as it does
        for a period, one that outweighs them all will do."""
        cost = step.subset.cost + self.program.cost
        search = Search(space, self._density(step, space, unknowns), cost, self.rng)
        modes = search.run()
        moved = not modes or modes[0].distance(start[None])[0] > 30
        if search.rivals != 1 or (search.distinct > 1 and moved and not space.may_hide_modes):
            raise search.unreliable("its density has several modes")
        return modes[0]

    def start_apart(self, start: Array, chains: int) -> tuple[Array, Array]:
        """Hyperparameters and unknowns for each chain, spread more widely than the posterior."""
        unknowns, x = np.repeat(self.settle(start), chains, axis=1), np.tile(start, (chains, 1))
        for own in self.block.rows.columns.values():
            values = unknowns[own]
            if len(values) > 8:  # each level alone, and all together
                noise = (
                    self.rng.standard_normal(values.shape) + self.rng.standard_normal(chains) / 4
                )
                values += 2 * values[:, 0].std() * noise
        for step in self.steps:
            x[:, step.own] += 2 * self.rng.standard_normal((chains, len(step.own))) @ step.root.T
        x[~np.isfinite(self.prepare(x)[0])] = start
        for subset in self.sweeps.subsets * 2:
            self.redraw(subset, x, unknowns)
        return x, unknowns

    def require_tails(self, history: Array, unknowns: Array) -> None:
        """Of each step's conditional density, given one chain's other unknowns."""
        for step in (step for step in self.steps if len(step.own)):
            x = np.tile(history[-1], (_TAIL_POINTS, 1))
            some = np.linspace(0, len(history) - 1, len(x)).astype(int)
            x[:, step.own] = history[np.ix_(some, step.own)]
            density = partial(self.conditional, step.subset, unknowns=unknowns)
            require_tails(self.target, density, x, density(x), np.ones(len(x)), axes=step.own)

    def sweep(self, x: Array, state: tuple[Array, Array], unknowns: Array) -> float:
        """Update all chains in place. Returns the share of steps that each accepted."""
        (log_prior, monomials), chains, accepted = state, len(x), 0
        for step in self.steps:
            new, correction = step.propose(x, self.rng)
            new_prior, new_monomials = self.prepare(new)
            both = np.concatenate([monomials, new_monomials], axis=1)
            integral, factor = step.subset.integrate(
                both, np.concatenate([unknowns, unknowns], axis=1)
            )
            gain = new_prior - log_prior + integral[chains:] - integral[:chains] + correction
            self.unknown += (np.isnan(gain) & (new_prior != -np.inf)).sum()
            accept = gain > -self.rng.standard_exponential(chains)
            x[accept], log_prior[accept] = new[accept], new_prior[accept]
            monomials[:, accept] = new_monomials[:, accept]
            step.subset.redraw(factor.take(np.arange(chains) + chains * accept), unknowns, self.rng)
            accepted = accepted + accept / len(self.steps)
        self.sweeps.shift_islands(monomials, unknowns, self.rng)
        return accepted

    def adapt(self, history: Array) -> None:
        for step in self.steps:
            if len(step.own):
                own = history[:, step.own]
                trust = len(own) / (len(own) + 20 * len(step.own))
                covariance = (
                    trust * np.atleast_2d(np.cov(own.T)) + (1 - trust) * step.root @ step.root.T
                )
                step.centre, step.root = own.mean(axis=0), np.linalg.cholesky(covariance)


def slowest_elements(draws: Array) -> Array:
    """The few elements whose means over tenths of a chain vary most, for their own variance.

    `draws` has axes (chain, draw, ...), and the result (chain, draw, element).
    """
    flat = draws.reshape(*draws.shape[:2], np.prod(draws.shape[2:], dtype=int))
    if flat.shape[1] < 20 or flat.shape[2] <= _WATCHED:
        return flat
    means = np.concatenate([part.mean(axis=1) for part in np.array_split(flat, 10, axis=1)])
    thinned = flat[:, :: 1 + flat.shape[1] // 100]
    ratio = means.var(axis=0) / (thinned.var(axis=(0, 1)) + 1e-300)
    return flat[..., np.argsort(np.nan_to_num(ratio, nan=np.inf))[-_WATCHED:]]


def _require_mixing(draws: Mapping[str, Array]) -> None:
    from arviz_stats.base import array_stats

    for name, values in draws.items():
        columns = slowest_elements(values)
        if not np.isfinite(columns).all():
            raise Unreliable(f"a draw of {name} is not finite")
        if columns.shape[1] >= 100 and columns.size:
            effective = array_stats.ess(columns, chain_axis=0, draw_axis=1, method="mean").min()
            if not (share := effective / columns[..., 0].size) > _LEAST_SHARE:
                raise Unreliable(f"only {share:.1%} of the draws of {name} were effective")


def sample_gibbs(
    part: Part,
    workers: Workers,
    rng: Any,
    initvals: Mapping[str, Any],
    chains: int,
    draws: int,
    tune: int | None,
) -> Chains:
    gibbs = _Gibbs(part, rng)
    block, tune = gibbs.block, max(80 if tune is None else tune, 20)
    with np.errstate(all="ignore"):
        start = gibbs.target.start(initvals)
        x, unknowns = gibbs.start_apart(start, chains)
        state: Any = tuple(a.copy() for a in gibbs.prepare(x))
        history, rates = (
            np.empty((chains, tune + draws, len(start))),
            np.empty((chains, tune + draws)),
        )
        latents = {v: np.empty((chains, draws, *v.shape)) for v in block.variables}
        cost = (tune + draws) * (2 * chains * gibbs.sweeps.cost + 1e6)
        for i in workers.tracked(iter(range(tune + draws)), tune + draws, cost, "Sampling"):
            if i in (tune // 3, tune):
                gibbs.adapt(history[:, i // 4 : i].reshape(-1, len(start)))
            rates[:, i] = gibbs.sweep(x, state, unknowns)
            history[:, i] = x
            if i >= tune:
                for v, values in block.values(state[1], gibbs.sweeps.change @ unknowns).items():
                    latents[v][:, i - tune] = values
            if i + 1 in (tune + _EARLY_LOOK, tune + draws):
                so_far = {f"'{v.name}'": z[:, : i + 1 - tune] for v, z in latents.items()}
                _require_mixing(so_far | {"its hyperparameters": history[:, tune : i + 1]})
        gibbs.require_tails(history[0, tune // 2 :], unknowns[:, :1])
    if gibbs.unknown > 0.002 * rates.size * len(gibbs.steps):
        raise Unreliable("the density could not be computed for some of its proposals")
    point = gibbs.target.constrain(history[:, tune:].reshape(-1, len(start)))
    point |= {v: z.reshape(chains * draws, *v.shape) for v, z in latents.items()}
    return Chains(point, {"acceptance_rate": rates[:, tune:]})
