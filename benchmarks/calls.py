"""The time of every public call, on small, usual and large inputs."""

import subprocess
import sys
from functools import partial

import pymc_conjugate as pmc
from benchmarks import models
from benchmarks.measure import DRAWS, in_new_process, settings, table, timed

CASES = {
    "Counts, 100 rows": partial(models.counts, 100, 10),
    "Counts, 10,000 rows": models.counts,
    "Counts, 100,000 rows": partial(models.counts, 100_000, 1000),
    "Hierarchical counts, 10,000 rows": partial(models.counts, hierarchical=True),
    "Regression, 1,000 × 10": models.regression,
    "Regression, 10,000 × 100": partial(models.regression, 10_000, 100),
    "Normal-Wishart, 5 dimensions": models.covariance,
    "Normal-Wishart, 50 dimensions": partial(models.covariance, 500, 50),
    "Varying slopes, 500 rows": partial(models.varying_slopes, 500, 10),
    "Varying slopes, 5,000 rows": models.varying_slopes,
    "500 separate variables": partial(models.separate, 500),
}
CALLS = [
    "explain",
    "sample",
    "posterior",
    "update",
    "collapse",
    "recover",
    "predictive",
    "loo",
    "evidence",
]


def _time_all(case):
    model = CASES[case]()
    plan, seconds = timed(pmc.explain, model)
    times = {"explain": seconds}
    idata, times["sample"] = timed(pmc.sample, DRAWS, **settings(model))
    if plan.exact:
        post, times["posterior"] = timed(pmc.posterior, model)
        data = {data.name: data.get_value() for data in model.data_vars} or {"y0": 3}
        times["update"] = timed(post.update, data)[1]
    times["collapse"] = timed(pmc.collapse, model)[1]
    times["recover"] = timed(pmc.recover, idata, model, progressbar=False)[1]
    times["predictive"] = timed(pmc.sample_posterior_predictive, idata, model, progressbar=False)[1]
    times["loo"] = timed(pmc.loo, idata, model, var_name=model.observed_RVs[0].name)[1]
    times["evidence"] = timed(pmc.log_evidence, model, random_seed=1)[1]
    return times


def _import_times():
    code = (
        "from time import perf_counter as now; a = now(); import pymc; b = now();"
        "import pymc_conjugate; print(b - a, now() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(5)]
    return min(tuple(map(float, run.split())) for run in runs)


def run(folder):
    rows = []
    for case in CASES:
        times = in_new_process(_time_all, case)
        rows.append([case, *(f"{times[call]:.2f}" if call in times else "" for call in CALLS)])
        print(*rows[-1], sep="  ", flush=True)
    theirs, ours = _import_times()
    note = f"\n`import pymc` takes {theirs:.2f} s, and `import pymc_conjugate` adds {ours / theirs:.0%}.\n"
    return table(["Seconds", *CALLS], rows) + note
