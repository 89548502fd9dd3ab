"""Moves of some variables given the others. The state is a point, with a draw for each chain."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng
from pymc_conjugate.infer.method import Move

_PAIRS = 0.25  # the share of proposals that change a second element too


def chains_of(state: Point) -> int:
    return len(next(iter(state.values())))


class BlockMove(Move[Point]):
    variables: Sequence[Expr]
    cost: float
    """For each chain."""
    calls: float
    """Of NumPy's functions."""
    width: int
    is_reserve: bool = False
    """Whether it is dear, and is made only if the other moves mix slowly."""

    def learning(self, state: Point, rng: Rng) -> tuple[Point, Self]:
        """A step of the warm-up, and this move with what it has learnt from that."""
        return self.step(state, rng)[0], self

    def fitted(self, history: Sequence[Point], strands: int) -> Self:
        """Tuned to where each family of `strands` consecutive chains has been."""
        return self

    def restarted(self) -> Self:
        """For other chains than those that it has learnt from."""
        return self


class ConditionalMove(BlockMove):
    """An exact draw of what `part` eliminates."""

    def __init__(self, part: Part) -> None:
        self.part, self.variables = part, part.eliminated
        programs = [u.program for u in part.updates.values()] + [t.program for t in part.labels]
        solvers = [block.gaussian.plan().solver for block in part.blocks if block.variables]
        states = sum(len(term.table) * term.variables[0].size for term in part.labels)
        drawn = costs.DRAW * sum(x.size for x in self.variables) + 6 * costs.PASS * states
        self.cost = drawn + sum(p.cost for p in programs) + 2 * sum(s.cost for s in solvers)
        self.calls = 20 + sum(len(p.computed) for p in programs) + costs.SOLVER_CALLS * len(solvers)
        self.width = max(states, *(work.width for work in (*programs, *solvers)))

    def step(self, state: Point, rng: Rng) -> tuple[Point, None]:
        self.part.recover(state := dict(state), rng, chains_of(state))
        return state, None


class FlipMove(BlockMove):
    """Offers each element of a discrete variable another of its `states`, one after another.

    Some offers change two elements, so that one of two collinear predictors can replace the other.
    Barker's rule accepts them, since under Metropolis's a flat density would only alternate.
    """

    def __init__(self, variable: Expr, states: range, density: Expr) -> None:
        self.variables = [variable]
        self.states = states
        self.program = Program([density])
        self.cost, self.width = (variable.size + 1) * self.program.cost, self.program.width
        self.calls = (variable.size + 1) * (15 + len(self.program.computed) + costs.SOLVER_CALLS)

    def step(self, state: Point, rng: Rng) -> tuple[Point, Array]:
        [x] = self.variables
        chains = chains_of(state)
        count = len(self.states)
        values = state[x].reshape(chains, -1) - self.states.start
        shape = (x.size, chains)

        def density(values: Array) -> Array:
            own = (values + self.states.start).reshape(chains, *x.shape)
            return self.program(state | {x: own}, chains)[0]

        height = density(values)
        accepted = np.zeros(chains)
        every = np.arange(chains)
        shifts = rng.integers(1, count, shape)
        partners = rng.integers(x.size, size=shape)
        is_paired = (rng.random(shape) < _PAIRS) & (partners != np.c_[: x.size])
        for j, bar in enumerate(rng.logistic(size=shape)):
            new = values.copy()
            new[:, j] += shifts[j]
            new[every, partners[j]] -= shifts[j] * is_paired[j]
            new_height = density(new := new % count)
            is_new = new_height - height > bar
            values = np.where(is_new[:, None], new, values)
            height = np.where(is_new, new_height, height)
            accepted += np.where(np.isnan(new_height), np.nan, is_new)
        values = (values + self.states.start).reshape(chains, *x.shape)
        return state | {x: values}, accepted[:, None] / x.size
