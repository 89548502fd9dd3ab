"""Measurements, each made in a new process so that nothing is warm but the disk."""

import json
import multiprocessing
import os
import re
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
from threadpoolctl import threadpool_limits

CHAINS, DRAWS = 4, 1000


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def in_new_processes(function, items):
    """As many at a time as there are cores, and so not for timing."""
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        return list(pool.map(function, items))


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def nanoseconds(function, *args):
    """Of one call that is repeated, on one thread."""
    timer = timeit.Timer(lambda: function(*args))
    with threadpool_limits(1), np.errstate(all="ignore"):
        count = 1 + int(0.03 / timer.timeit(1))
        return 1e9 * min(timer.repeat(3, count)) / count


def peak_megabytes():
    """Unlike `getrusage`, this does not start from the peak of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def smallest_ess(idata, model):
    ess = az.ess(idata, var_names=[rv.name for rv in model.free_RVs]).to_dataset()
    return min(CHAINS * DRAWS, *(float(x.min()) for x in ess.values()))


def plan_of(idata):
    """The samplers that a fit used."""
    plan = idata["posterior"].attrs.get("conjugate_plan")
    if plan is None:
        return "none"
    return ", ".join(sorted(set(json.loads(plan)["methods"].values()))) or "exact"


def settings(model):
    return {
        "model": model,
        "chains": CHAINS,
        "cores": os.cpu_count(),
        "random_seed": 1,
        "quiet": True,
    }


def table(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
