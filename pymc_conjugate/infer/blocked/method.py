"""Blocked Gibbs sampling, with all chains at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Array, Point, Rng
from pymc_conjugate.infer.blocked.moves import BlockMove
from pymc_conjugate.infer.blocked.part import BlockedPart
from pymc_conjugate.infer.blocked.warm_up import WarmUp, sweep_costs
from pymc_conjugate.infer.method import Draws, Job, Method, Move, Sampler


@dataclass(frozen=True)
class Cycle(Move[Point]):
    """The moves between one draw and the next."""

    moves: Sequence[BlockMove]

    def step(self, state: Point, rng: Rng) -> tuple[Point, Array | None]:
        rates = []
        for move in self.moves:
            state, rate = move.step(state, rng)
            rates += [] if rate is None else [rate]
        return state, np.mean(rates, axis=0) if rates else None


class Blocked(Method):
    name, description = "blocked", "blocked Gibbs sampling"

    def cost(self, part: Part, budget: float) -> float:
        assert isinstance(part, BlockedPart)
        overhead, each = sweep_costs(part.usual_moves)
        return costs.BLOCKED_CALLS * overhead + costs.BLOCKED_SWEEPS * each

    def start(self, part: Part, job: Job) -> Sampler[Point]:
        assert isinstance(part, BlockedPart)
        warm_up = WarmUp(part, job)
        state, moves, thinning = warm_up.run()
        unused = set() if job.needed is None else set(part.latents) - set(job.needed)
        kept = [factor.value for factor in part.sampled if factor.value not in unused]

        def record(state: Point) -> Draws:
            return Draws({x: state[x][:, None] for x in kept}, {})

        lacking = (job.tune or 0) // warm_up.strands - warm_up.sweeps_made
        return Sampler(
            state, [Cycle(list(moves) * thinning)], record, thinning * warm_up.cost(moves),
            tune=max(lacking // thinning, 0), strands=warm_up.strands, may_differ=True,
        )  # fmt: skip
