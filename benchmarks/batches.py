"""Models of more rows than memory, through Dask. The rows are simulated, on the clock."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
from distributed import Client, LocalCluster

import pymc_conjugate as pmc
from benchmarks import models
from benchmarks.measure import CHAINS, peak_megabytes, table, timed

ROWS, PARTITION_ROWS, GROUPS = 10**8, 250_000, 10_000
LEVELS, SLOPES = np.random.default_rng(0).normal([1, -0.5], [0.8, 0.3], (GROUPS, 2)).T


def _counts(seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(GROUPS, size=PARTITION_ROWS)
    return pd.DataFrame({"group": group, "seen": rng.poisson(np.exp(LEVELS[group]))})


def _lines(seed):
    rng = np.random.default_rng(seed)
    group, x = rng.integers(GROUPS, size=PARTITION_ROWS), rng.normal(size=PARTITION_ROWS)
    return pd.DataFrame(
        {"group": group, "x": x, "y": rng.normal(LEVELS[group] + SLOPES[group] * x, 2)}
    )


def _varying_slopes():
    with pm.Model() as model:
        group, x = pm.Data("group", np.zeros(0, int)), pm.Data("x", np.zeros(0))
        a, b = (
            pm.Normal(k, pm.Normal(f"mu_{k}"), pm.HalfNormal(f"sd_{k}"), shape=GROUPS) for k in "ab"
        )
        pm.Normal("y", a[group] + b[group] * x, pm.HalfNormal("sigma", 2), observed=np.zeros(0))
    return model


CASES = {
    "Counts": (lambda: models.counts(0, GROUPS), _counts, {"rate": np.exp(LEVELS)}),
    "Varying slopes": (_varying_slopes, _lines, {"a": LEVELS, "b": SLOPES, "sigma": 2}),
}


def _fit(build, partition, truths):
    frame = dd.from_map(partition, range(1, 1 + ROWS // PARTITION_ROWS))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        post, updating = timed(pmc.posterior(build()).update, frame)
        peak = max(client.run(peak_megabytes).values())
    idata, sampling = timed(post.sample, chains=CHAINS, random_seed=1, quiet=True)
    draws = {name: idata["posterior"][name].values for name in truths}
    errors = [(x.mean((0, 1)) - truths[name]) / x.std((0, 1)) for name, x in draws.items()]
    error = np.sqrt(np.mean(np.hstack(errors) ** 2))
    return f"{updating:.0f}", f"{sampling:.1f}", f"{peak:,.0f}", f"{error:.2f}"


def run(folder):
    rows = [[name, *_fit(*case)] for name, case in CASES.items()]
    return table(["Model", "`update` s", "`sample` s", "Worker's peak MB", "Error / sd"], rows)
