"""How time and memory grow, how near large results come to the floor, and Dask."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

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
PARTITIONS, PARTITION_ROWS = 100, 10**6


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


def _partition(seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(1000, size=PARTITION_ROWS)
    return pd.DataFrame({"group": group, "seen": rng.poisson(1 + group / 200)})


def _dask():
    post = pmc.posterior(models.counts(0, 1000))
    frame = dd.from_map(_partition, range(PARTITIONS))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        post, seconds = timed(post.update, frame)
        peak = max(client.run(peak_megabytes).values())
    np.testing.assert_allclose(post["rate"].mean(), 1 + np.arange(1000) / 200, rtol=0.02)
    return (
        f"\n`update` on {PARTITIONS * PARTITION_ROWS:,} Poisson rows in 1,000 groups, with two Dask "
        f"workers, takes {seconds:.0f} s, simulating the rows included. A worker's peak memory is "
        f"{peak:,.0f} MB.\n"
    )


def run(folder):
    rows = []
    for case in CASES:
        rows.append(in_new_process(_fit, case))
        print(*rows[-1], sep="  ", flush=True)
    return table(["Model", "Seconds", "Floor s", "Result MB", "Added peak MB"], rows) + _dask()
