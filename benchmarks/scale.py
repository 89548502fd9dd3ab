"""How time and memory grow, and how near large results come to the floor."""

from functools import partial

import numpy as np

import pymc_conjugate as pmc
from benchmarks import models
from benchmarks.measure import DRAWS, in_new_process, peak_megabytes, settings, table, timed

CASES = {
    "Counts, 10⁵ rows, 10⁴ groups": partial(models.counts, 10**5, 10**4),
    "Beta-binomial, 10⁴ groups": partial(models.conversions, 10**4),
    "Hierarchical counts, 10⁶ rows, 10⁴ groups": partial(models.counts, 10**6, 10**4, True),
    "Hierarchical counts, 10⁷ rows, 10⁵ groups": partial(models.counts, 10**7, 10**5, True),
    "Varying slopes, 10⁵ rows, 10³ groups": partial(models.varying_slopes, 10**5, 10**3),
    "Varying slopes, 10⁶ rows, 10⁴ groups": partial(models.varying_slopes, 10**6, 10**4),
    "Random walk, 10⁴ steps": partial(models.random_walk, 10**4),
    "Random walk, 10⁵ steps": partial(models.random_walk, 10**5),
}


def _fit(case):
    model = CASES[case]()
    before = peak_megabytes()
    idata, seconds = timed(pmc.sample, DRAWS, **settings(model))
    extra, result = peak_megabytes() - before, idata["posterior"].nbytes
    del idata
    rng = np.random.default_rng(0)
    draws = {"p": partial(rng.beta, 20, 150), "rate": partial(rng.gamma, 30, 1)}
    draw = next((draws[name] for name in draws if name in model), rng.standard_normal)
    floor = timed(draw, result // 8)[1]
    return [case, f"{seconds:.2f}", f"{floor:.2f}", f"{result / 2**20:,.0f}", f"{extra:,.0f}"]


def run(folder):
    rows = []
    for case in CASES:
        rows.append(in_new_process(_fit, case))
        print(*rows[-1], sep="  ", flush=True)
    return table(["Model", "Seconds", "Floor s", "Result MB", "Added peak MB"], rows)
