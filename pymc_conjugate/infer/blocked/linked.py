"""Move Gaussian latents under a link, given all else, in the coordinates of their surrogate."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from pymc_conjugate.graph import Array, Point, Program, Rng
from pymc_conjugate.infer.blocked.moves import BlockMove, chains_of
from pymc_conjugate.infer.transported.charts import Chart, Hyperparameters, Walkers
from pymc_conjugate.infer.transported.fitting import Fitting
from pymc_conjugate.infer.transported.moves import TurnMove
from pymc_conjugate.infer.transported.tuning import kicks_for
from pymc_conjugate.links import LinkedPart, Setting, sites
from pymc_conjugate.links.transport import Surrogate

_DRAWS = 200  # to which the sites are fitted


class LinkedMove(BlockMove):
    """The latents of `part` must be their own unknowns. It has a `chart` once it has learnt."""

    def __init__(self, part: LinkedPart) -> None:
        self.part, self.variables, [self.transport] = part, part.latents, part.transports
        self._setting = Program([part.rows.monomials, part.joint.parameters])
        self.chart: Chart | None = None
        self.kicks, self._rates = 3, list[float]()
        passes = 2 * part.joint.value_cost + self.kicks * part.joint.gradient_cost
        self.cost, self.calls = passes + 2 * self.transport.cost, 400 + 5 * part.joint.calls
        self.width = max(part.joint.width, self.transport.width)

    def _read(self, state: Point) -> tuple[Setting, Array]:
        setting = Setting(*(x.T.copy() for x in self._setting.unspread(state)))
        return setting, self.part.rows.unknowns_of(state)

    def _walkers(self, chart: Chart, state: Point) -> Walkers:
        setting, unknowns = self._read(state)
        frame = chart.surrogate.frame(setting.monomials, unknowns)
        white = chart.surrogate.white(frame, setting.monomials, unknowns)
        height = chart.joint.log_density(setting, unknowns)
        none = np.zeros((len(white.T), 0))
        return Walkers(none, 0 * height, setting, unknowns, height, chart, frame, white)

    def step(self, state: Point, rng: Rng) -> tuple[Point, Array]:
        assert self.chart is not None
        walkers, chances = TurnMove(self.chart, self.kicks).step(
            self._walkers(self.chart, state), rng
        )
        return state | self.part.joint.latents(walkers.setting, walkers.unknowns), chances[:, None]

    def _started(self, state: Point, rng: Rng) -> Point:
        """With the latents drawn from a first surrogate."""
        hyperparameters = Hyperparameters(self.part)
        joint = self.part.joint
        fitting = Fitting(
            self.part, hyperparameters, hyperparameters.target.start({}), joint.origin, rng
        )
        self.chart = fitting.run(holds_x=True).ascents[0].chart
        walkers = self._walkers(self.chart, state)
        white = rng.standard_normal(walkers.white.shape)
        unknowns = self.transport.unknowns(walkers.frame, white, walkers.unknowns)
        return state | joint.latents(walkers.setting, unknowns)

    def _refit(self, state: Point, share: float) -> None:
        assert self.chart is not None
        new = sites.averaged(self.part.joint, *self._read(state), cautious=False)
        between = [old.towards(own, share) for old, own in zip(self.chart.surrogate.sites, new)]
        self.chart = replace(self.chart, surrogate=Surrogate(self.transport, between))

    def learning(self, state: Point, rng: Rng) -> tuple[Point, Self]:
        move = copy(self)
        state, chances = move.step(state if move.chart else move._started(state, rng), rng)
        move._rates = [*self._rates, float(np.nan_to_num(chances).mean())]
        if len(move._rates) % 5 == 0 and len(move._rates) <= 20:
            move._refit(state, 0.5)
        return state, move

    def fitted(self, history: Sequence[Point], strands: int) -> Self:
        move = copy(self)
        some = history[:: 1 + len(history) * chains_of(history[0]) // _DRAWS]
        move._refit({x: np.concatenate([state[x] for state in some]) for x in some[0]}, 0.5)
        move.kicks = kicks_for(float(np.mean(self._rates[-10:])), self.kicks)
        return move
