"""Measurements, each made in a new process so that nothing is warm but the disk."""

import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

CHAINS, DRAWS = 4, 1000


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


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
