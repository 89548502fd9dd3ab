"""Collapsed Gibbs sampling for large crossed designs, in time linear in the design's entries.

See Papaspiliopoulos, Roberts and Zanella, "Scalable inference for crossed random effects models".
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.solver import TooExpensive
from pymc_conjugate.gaussian.sweeps import Subset, Sweeps, small_and_large
from pymc_conjugate.graph import Array, Rng, solve_lower, take
from pymc_conjugate.infer.method import Draws, Job, Method, Move, Sampler, Unreliable
from pymc_conjugate.infer.mixture import Component
from pymc_conjugate.infer.modes import Density, Mode, find_modes
from pymc_conjugate.infer.search import Search
from pymc_conjugate.infer.starts import Space
from pymc_conjugate.infer.subsets import (
    Conditionals,
    IslandMove,
    RedrawMove,
    State,
    SubsetMove,
    owners,
)
from pymc_conjugate.infer.tails import require_tails
from pymc_conjugate.infer.target import few_dimensions

_TUNE, _TAIL_POINTS = 80, 8
_SHORTEST_STRAND, _MOST_STRANDS = 250, 4

type Climb = Callable[[Subset, Space, Density, Array], Mode]


def _climb(subset: Subset, space: Space, density: Density, start: Array) -> Mode:
    return find_modes(density, start[None], density(start[None]), np.ones(len(start)))[0]


class _Start:
    """Finds the bulk of the posterior, and spreads the chains around it."""

    def __init__(self, part: Part, rng: Rng) -> None:
        self.conditionals, self.rng = Conditionals(part), rng
        self.target, self.gaussian = self.conditionals.target, part.blocks[0].gaussian
        self.subsets = self.gaussian.sweeps.subsets

    def _redrawn(self, subsets: Sequence[Subset], x: Array, unknowns: Array) -> State:
        state = self.conditionals.state(np.atleast_2d(x), unknowns)
        for subset in subsets:
            state, _ = RedrawMove(subset).step(state, self.rng)
        return state

    def _owners(self, x: Array) -> Array:
        monomials = self.conditionals.state(np.vstack([x, x + 0.1 * np.eye(len(x))]), x).monomials
        return owners(self.gaussian.rows.form, monomials, [s.columns for s in self.subsets])

    def _search(self, subset: Subset, space: Space, density: Density, start: Array) -> Mode:
        """These chains cannot cross between modes. Where structure explains the others, as it does
        for a period, one that outweighs them all will do."""
        search = Search(space, density, subset.cost + self.conditionals.program.cost, self.rng)
        modes = search.run()
        moved = not modes or modes[0].distance(start[None])[0] > 30
        if search.rivals != 1 or (search.distinct > 1 and moved and not space.may_hide_modes):
            raise search.unreliable("its density has several modes")
        return modes[0]

    def _density(self, subset: Subset, unknowns: Array, space: Space, own: Array) -> Array:
        return self.conditionals.log_density(subset, unknowns, space.whole(own))

    def _ascend(
        self, start: Array, order: int, climbs: Sequence[Climb]
    ) -> tuple[State, list[SubsetMove]]:
        """Climb from `start`, with the subsets forwards or backwards."""
        x, owner, moves = start.copy(), self._owners(start), {}
        zeros = np.vstack([np.zeros((self.gaussian.rows.size, 1)), 1.0])
        state = self._redrawn(self.subsets[::order] * 2, x, zeros)
        for climb, (k, subset) in itertools.product(climbs, list(enumerate(self.subsets))[::order]):
            if len(own := np.flatnonzero(owner == k)):
                space = Space(self.target, x.copy(), own)
                density = partial(self._density, subset, state.unknowns, space)
                mode = climb(subset, space, density, x[own])
                x[own] = mode.centre
                typical = Component.around(mode._replace(root=1.1 * mode.root))
                moves[k] = SubsetMove(self.conditionals, subset, own, typical)
            state = self._redrawn([subset], x, state.unknowns)
        return state, list(moves.values())

    def settled(self, start: Array) -> tuple[State, list[SubsetMove]]:
        """The subset that is drawn first takes whatever several could explain, so the opposite
        order must end in the same place."""
        state, moves = self._ascend(start, 1, [_climb, _climb, self._search, _climb, _climb])
        if not Space(self.target, state.x[0]).may_hide_modes:  # else one search was thorough
            gap = (self._ascend(start, -1, [self._search, _climb, _climb])[0].x - state.x).T
            for move in moves:
                distance = np.linalg.norm(solve_lower(move.typical.root, gap[move.own]))
                if abs(gap[move.own]).max() > 1 and distance > 30:
                    raise Unreliable("its density has several modes")
        return state, moves

    def apart(self, state: State, moves: Sequence[SubsetMove], chains: int) -> State:
        """Spread more widely than the posterior."""
        x = np.tile(state.x, (chains, 1))
        unknowns = np.tile(state.unknowns, chains)
        normal = self.rng.standard_normal
        for own in small_and_large(self.gaussian.rows)[1]:  # each level alone, and all together
            noise = normal((len(own), chains)) + normal(chains) / 4
            unknowns[own] += 2 * unknowns[own, 0].std() * noise
        for move in moves:
            x[:, move.own] += 2 * normal((chains, len(move.own))) @ move.typical.root.T
        x[~np.isfinite(self.conditionals.state(x, unknowns).log_prior)] = state.x
        return self._redrawn(self.subsets * 2, x, unknowns)


def _require_tails(moves: Sequence[SubsetMove], state: State, positions: Sequence[Array]) -> None:
    """Of each move's conditional density, given one chain's other unknowns."""
    some = np.linspace(len(positions) // 20, len(positions) - 1, _TAIL_POINTS).astype(int)
    for move in moves:
        x = np.tile(state.x[0], (_TAIL_POINTS, 1))
        x[:, move.own] = [positions[i][0, move.own] for i in some]
        density = partial(move.conditionals.log_density, move.subset, state.unknowns[:, :1])
        target = move.conditionals.target
        require_tails(target, density, x, density(x), np.ones(len(x)), axes=move.own)


def _sweep_cost(sweeps: Sweeps, chains: int) -> float:
    return 2 * chains * sweeps.cost + costs.GIBBS_STEP * len(sweeps.subsets)


class Gibbs(Method):
    name, description = "gibbs", "collapsed Gibbs sampling"
    uses_marginal = False

    def cost(self, part: Part, budget: float) -> float:
        few_dimensions(part)
        if len(part.terms) != 1 or len(part.blocks) != 1 or part.families:
            raise Declined("it is not one Gaussian block")
        gaussian = part.blocks[0].gaussian
        if not gaussian.varies or len(small_and_large(gaussian.rows)[1]) < 2:
            raise Declined("it has no crossed factors")
        try:
            gaussian.plan(costs.quick_factor(gaussian.rows.size))
        except TooExpensive:
            return costs.GIBBS_SWEEPS * _sweep_cost(gaussian.sweeps, chains=4)
        raise Declined("it is quick to factorise whole")

    def start(self, part: Part, job: Job) -> Sampler[State]:
        start = _Start(part, job.rng)
        sweeps = part.blocks[0].gaussian.sweeps
        settled, tuned = start.settled(start.target.start(job.initvals))
        by_subset: dict[Subset, Move[State]] = {move.subset: move for move in tuned}
        moves = [by_subset.get(subset, RedrawMove(subset)) for subset in sweeps.subsets]
        moves += [IslandMove(sweeps.islands, sweeps.shifts)] if sweeps.shifts else []

        def record(state: State) -> Draws:
            unknowns = sweeps.change @ state.unknowns
            latents = start.gaussian.rows.latents_at(state.monomials, unknowns)
            return Draws(take(start.target.constrain(state.x) | latents, np.s_[:, None]), {})

        # Several strands to a chain share the time of Python's calls, and of reading the design.
        strands = int(np.clip(job.draws // _SHORTEST_STRAND, 1, _MOST_STRANDS))
        count = job.chains * strands
        tune = _TUNE if job.tune is None else job.tune
        return Sampler(
            start.apart(settled, tuned, count), moves, record, _sweep_cost(sweeps, count),
            tune=max(tune // strands, min(tune, _TUNE), 20), position=lambda state: state.x,
            diagnose=partial(_require_tails, tuned), strands=strands if strands > 1 else None,
        )  # fmt: skip
