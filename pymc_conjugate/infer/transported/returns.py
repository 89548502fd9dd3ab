"""Give a scale's long tail a surrogate of its own, and see how soon chains return from there.

Where groups have only successes or only zeros, a large scale leaves each effect a wall rather than a
peak, and the bulk's surrogate fails. The chains then seldom get there, however much mass there is,
and still agree with each other. By detailed balance, a place that they leave soon is one that they
also visit as often as they should.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.transported.charts import Chart, Walkers
from pymc_conjugate.infer.transported.fitting import Fitting
from pymc_conjugate.infer.transported.moves import TurnMove
from pymc_conjugate.infer.transported.tuning import Sweep

# In standard deviations before the proposal's warp: the centre, the line to return past, and the
# start, which is the nearer one if the prior alone has fallen steeply at the further.
_PLACES, _STEEP = np.array([0.0, 1.7, 2.6, 3.5]), 3.0
_VAGUE = 0.15  # in a narrower coordinate, the surrogate is as good in the tails as in the bulk
_CHAINS, _RETURNED, _MOST_SWEEPS = 16, 0.7, 40


def _drawn(chart: Chart, x: Array, others: Array, rng: Rng) -> Walkers:
    white = rng.standard_normal((len(chart.transport.columns), _CHAINS))
    return chart.placed(np.tile(x, (_CHAINS, 1)), white, others)


def _settled(fitting: Fitting, subset: int, x: Array) -> Walkers:
    """Chains at x, with their effects near the posterior given x."""
    there = Fitting(fitting.part, fitting.hyperparameters, x, fitting.unknowns, fitting.rng)
    chart = there.run(holds_x=True).ascents[subset].chart
    walkers = _drawn(chart, x, there.unknowns, fitting.rng)
    for kicks in (8, 5, 5):
        walkers, _ = TurnMove(chart, kicks).step(walkers, fitting.rng)
    return walkers


class Tail(NamedTuple):
    """Chains far out along an `axis` of θ, in a chart that was fitted there for one `subset`."""

    subset: int
    walkers: Walkers
    axis: int
    back: float
    """The line that they must pass to have returned."""

    def added_to(self, sweeps: Sequence[Sweep]) -> list[Sweep]:
        usual, sweeps = sweeps[self.subset], list(sweeps)
        own = Sweep(self.walkers.chart, usual.jumps, usual.kicks + 1)
        sweeps[self.subset] = replace(usual, for_tails=(*usual.for_tails, own))
        return sweeps

    def time_to_return(self, sweeps: Sequence[Sweep], rng: Rng) -> int:
        """In rounds of all the `sweeps`."""
        walkers, is_back = self.walkers, np.zeros(_CHAINS, bool)
        side = np.sign(walkers.x[0, self.axis] - self.back)
        for count in range(1, _MOST_SWEEPS):
            for sweep in sweeps:
                walkers, _ = sweep.step(walkers, rng)
            is_back |= side * (walkers.x[:, self.axis] - self.back) < 0
            if is_back.mean() > _RETURNED:
                return count
        raise Unreliable("its chains did not return from the tail of a scale")


def rough_tails(fitting: Fitting, sweeps: Sequence[Sweep]) -> Iterator[Tail]:
    """Those in which the surrogate fits far worse than in the bulk."""
    rng, others = fitting.rng, fitting.unknowns
    for subset, sweep in enumerate(sweeps):
        chart, jumps = sweep.chart, sweep.jumps
        if jumps is None:
            continue
        usual = _drawn(chart, fitting.x, others, rng).log_weight.std()
        vague = (jumps.warp.scale > _VAGUE) & fitting.is_in_block[chart.own]
        for k, side in itertools.product(np.flatnonzero(vague), (-1, 1)):
            x, axis = np.tile(fitting.x, (4, 1)), chart.own[k]
            x[:, axis] = jumps.warp.forward(side * _PLACES[:, None])[:, k]
            priors = chart.hyperparameters.target.log_prior(x)
            back = x[1, axis]
            x = x[2 if priors[3] < priors[0] - _STEEP else 3]
            walkers = _drawn(chart, x, others, rng)
            fits = walkers.log_weight.std() < 1.5 * usual + 1
            if np.isfinite(walkers.log_prior).all() and not fits:
                yield Tail(subset, _settled(fitting, subset, x), axis, back)
