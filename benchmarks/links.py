"""Gaussian effects under a link: growth with size."""

import pymc_conjugate as pmc
from benchmarks import models
from benchmarks.measure import (
    DRAWS,
    in_new_process,
    peak_megabytes,
    settings,
    smallest_ess,
    table,
    timed,
)

SIZES = [(10**5, (2000,)), (10**6, (20_000,)), (10**4, (200, 200)), (10**5, (2000, 2000))]
PREDICTORS = 4


def _large(rows, levels):
    model = models.logistic_groups(rows, levels, PREDICTORS)
    before = peak_megabytes()
    idata, seconds = timed(pmc.sample, DRAWS, **settings(model))
    added, data = peak_megabytes() - before, 8 * rows * (PREDICTORS + len(levels) + 1)
    megabytes = (f"{x:,.0f}" for x in (data / 2**20, idata["posterior"].nbytes / 2**20, added))
    label = f"{rows:,} rows, {' × '.join(f'{n:,}' for n in levels)} groups"
    return [label, f"{seconds:.1f}", f"{smallest_ess(idata, model):.0f}", *megabytes]


def run(folder):
    header = ["Logistic model", "Seconds", "ESS", "Data MB", "Result MB", "Added peak MB"]
    return table(header, [in_new_process(_large, *size) for size in SIZES])
