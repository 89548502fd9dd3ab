"""The moves of collapsed Gibbs sampling. Chains are the columns of `unknowns`.

Split the unknowns into a subset u₁ and the rest u₂. A move draws some hyperparameters θ by
Metropolis-Hastings on p(θ | u₂), in which u₁ is integrated out, and then u₁ from p(u₁ | θ, u₂).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.gaussian.sweeps import Subset
from pymc_conjugate.graph import Array, Program, Rng, Sparse, Value
from pymc_conjugate.infer.method import Move, Unreliable
from pymc_conjugate.infer.mixture import Component, Mixture
from pymc_conjugate.infer.target import Target
from pymc_conjugate.match import OFFSET, AffineForm
from pymc_conjugate.workers import batches

_WALK_SHARE = 0.1  # of random-walk proposals, which get a chain out of the proposal's tails


class State(NamedTuple):
    """The coordinates `x` of θ, the terms of the density that they alone decide, and the unknowns."""

    x: Array
    log_prior: Array
    monomials: Array
    unknowns: Array


def owners(form: AffineForm, monomials: Array, subsets: Sequence[Array]) -> Array:
    """Give each coordinate of θ to a subset that holds all the unknowns that it scales, if any does.

    The `monomials` are those at some point, and then with each coordinate moved in turn.
    """
    owner = np.full(monomials.shape[1] - 1, -1)
    for i, moved in enumerate((monomials[:, 1:] != monomials[:, :1]).T):
        scaled = np.setdiff1d(form.column[moved[form.monomial]], OFFSET)
        able = [k for k, columns in enumerate(subsets) if np.isin(scaled, columns).all()]
        owner[i] = min(able or range(len(subsets)), key=lambda k: (owner == k).sum())
    return owner


class Conditionals:
    """The densities of a part that is one Gaussian block."""

    def __init__(self, part: Part) -> None:
        [self.block] = part.blocks
        self.target = Target(part, self.block.rows.log_constant)
        outputs = [self.target.log_density, self.block.rows.monomials]
        self.program = Program(outputs, self.target.define)

    def state(self, x: Array, unknowns: Array) -> State:
        log_prior, monomials = self.program(self.target.split(x), len(x))
        return State(x, self.target.explained(x, log_prior), monomials.T.copy(), unknowns)

    def log_density(self, subset: Subset, unknowns: Array, x: Array) -> Array:
        """log p(θ | u₂) at each row of `x`, for one column of `unknowns`."""
        values = np.empty(len(x))
        for some in batches(len(x), len(unknowns) + self.program.width, 0) if len(x) else ():
            state = self.state(x[some], np.repeat(unknowns, len(x[some]), axis=1))
            values[some] = state.log_prior + subset.integrate(state.monomials, state.unknowns)[0]
        return values


@dataclass(frozen=True)
class RedrawMove(Move[State]):
    """For a subset with no hyperparameters of its own."""

    subset: Subset

    def step(self, state: State, rng: Rng) -> tuple[State, None]:
        integral, parts = self.subset.integrate(state.monomials, state.unknowns)
        if not np.isfinite(integral).all():
            raise Unreliable("the density is not finite where a chain is")
        return state._replace(unknowns=self.subset.redrawn(parts, state.unknowns, rng)), None


@dataclass(frozen=True)
class SubsetMove(Move[State]):
    """`own` are the coordinates that go with the subset, and `typical` says where they are."""

    conditionals: Conditionals
    subset: Subset
    own: Array
    typical: Component

    @cached_property
    def proposal(self) -> Mixture:
        """Its tail is for a log scale that may be near zero, where a chain would otherwise stick."""
        _, centre, root, _ = self.typical
        return Mixture([Component(0.9, centre, root, 8.0), Component(0.1, centre, 2 * root, 2.0)])

    def _proposed(self, old: Array, rng: Rng) -> tuple[Array, Value]:
        """New values, and the log ratio of the reverse and forward proposal densities."""
        if rng.random() < _WALK_SHARE:
            jump = rng.standard_normal(old.shape) @ self.typical.root.T
            return old + jump * 2 / np.sqrt(len(self.own)), 0.0
        new = rng.permutation(self.proposal.draw(rng, len(old))[0])
        logs = np.logaddexp(*self.proposal.log_terms(np.vstack([old, new])))
        return new, logs[: len(old)] - logs[len(old) :]

    def step(self, state: State, rng: Rng) -> tuple[State, Array]:
        x, chains = state.x.copy(), len(state.x)
        x[:, self.own], correction = self._proposed(x[:, self.own], rng)
        new = self.conditionals.state(x, state.unknowns)
        integral, parts = self.subset.integrate_twice(
            state.monomials, new.monomials, state.unknowns
        )
        gain = new.log_prior - state.log_prior + integral[chains:] - integral[:chains] + correction
        accept = gain > -rng.standard_exponential(chains)
        chosen = np.arange(chains) + chains * accept
        unknowns = self.subset.redrawn(parts.take(chosen), state.unknowns, rng)
        x = np.where(accept[:, None], x, state.x)
        log_prior = np.where(accept, new.log_prior, state.log_prior)
        unknown = np.isnan(gain) & (new.log_prior != -np.inf)
        rate = np.where(unknown, np.nan, accept)[:, None]
        return State(x, log_prior, np.where(accept, new.monomials, state.monomials), unknowns), rate

    def adapted(self, positions: Array) -> Self:
        own, root = positions[:, self.own], self.typical.root
        trust = len(own) / (len(own) + 20 * len(self.own))
        covariance = trust * np.atleast_2d(np.cov(own.T)) + (1 - trust) * root @ root.T
        typical = Component(1.0, own.mean(axis=0), np.linalg.cholesky(covariance), self.typical.df)
        return replace(self, typical=typical)


@dataclass(frozen=True)
class IslandMove(Move[State]):
    """On an island the data fix only the sum of crossed effects, so that one factor's levels
    cannot move unless the other's do. This redraws how the sum is shared, as `Sweeps.shifts`."""

    islands: Sparse
    shifts: Subset

    def step(self, state: State, rng: Rng) -> tuple[State, None]:
        size, count = self.islands.shape
        extended = np.insert(state.unknowns, [size] * count, 0.0, axis=0)
        integral, parts = self.shifts.integrate(state.monomials, extended)
        extended = self.shifts.redrawn(parts, extended, rng)
        moved = np.vstack([extended[:size] + self.islands @ extended[size:-1], extended[-1]])
        return state._replace(unknowns=np.where(np.isfinite(integral), moved, state.unknowns)), None
