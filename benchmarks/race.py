"""One sampler's run on one model, in a new process."""

import math
import signal
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import NamedTuple

import pymc as pm

import pymc_conjugate as pmc
from benchmarks.measure import DRAWS, in_new_process, plan_of, settings, smallest_ess, timed

OURS, NUTPIE, LOW_RANK = "`pmc.sample`", "nutpie", "nutpie, low rank"
SAMPLERS = {
    OURS: pmc.sample,
    NUTPIE: pm.sample,
    LOW_RANK: partial(pm.sample, nuts={"adaptation": "low_rank"}),
}
_LONG = 30  # seconds, beside which compilation no longer matters


class Run(NamedTuple):
    """The seconds of a first fit, and of a second one in the same process."""

    first: float
    refit: float
    ess: float
    method: str = ""

    def __str__(self):
        return f"{self.first:.2f} / {self.ess:.0f}"

    def gain(self, other, refit=False):
        """In effective draws per second."""
        ours, theirs = (run.ess / (run.refit if refit else run.first) for run in (self, other))
        return ours / theirs


def _run(side, build, refits, limit, keywords):
    model = build()
    fit = partial(timed, SAMPLERS[side], DRAWS, **settings(model), **keywords)
    signal.alarm(math.ceil(limit))  # which ends the process
    idata, first = fit()
    signal.alarm(0)
    refit = fit()[1] if refits and first < _LONG else first
    return Run(first, refit, smallest_ess(idata, model), plan_of(idata))


def run_of(side, build, refits=True, limit=0, **keywords):
    """Or some text, if the first fit passes a `limit` in seconds."""
    try:
        return in_new_process(_run, side, build, refits, limit, keywords)
    except BrokenProcessPool:
        if not limit:
            raise
        return f"over {limit:.0f}"


def warm_the_disk_cache(build, **keywords):
    pm.sample(2, tune=2, **settings(build()), **keywords)


def times(ratio):
    return f"{ratio:,.{int(ratio < 10)}f}"
