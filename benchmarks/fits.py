"""Effective draws per second, beside `pm.sample` with nutpie and beside the floor."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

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

CASES = {
    "Gamma-Poisson, 10,000 rows": models.counts,
    "Conjugate regression": models.regression,
    "Normal-Wishart": models.covariance,
    "Beta-binomial, 200 groups": models.conversions,
    "Cattle disease (lme4)": models.cattle_disease,
    "Sleep study (lme4)": models.sleep_study,
    "Exam scores (mlmRev)": models.exam_scores,
    "Varying slopes, 100 groups": models.varying_slopes,
    "Random walk, 500 steps": models.random_walk,
    "Course ratings (lme4)": models.course_ratings,
    "Noise that varies by row": models.uneven_noise,
    "Logistic regression": models.logistic,
    "Logistic, 200 groups": models.logistic_groups,
    "Logistic horseshoe": models.horseshoe,
}


def _warm_the_disk_cache(case):
    pm.sample(5, tune=5, **settings(CASES[case]()))


def _fit(case, ours):
    model, sample = CASES[case](), pmc.sample if ours else pm.sample
    idata, first = timed(sample, DRAWS, **settings(model))
    megabytes = peak_megabytes()
    refit = timed(sample, DRAWS, **settings(model))[1]
    numbers = sum(x.size for x in idata["posterior"].data_vars.values())
    floor = timed(np.random.default_rng(0).standard_normal, numbers)[1]
    smallest = smallest_ess(idata, model)
    return {"first": first, "refit": refit, "ess": smallest, "megabytes": megabytes, "floor": floor}


def _chart(ratios, path):
    figure, axis = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    order = sorted(ratios, key=ratios.get)
    bars = axis.barh(order, [ratios[case] for case in order], color="#2b7bba", log=True)
    axis.bar_label(
        bars, [f"{ratios[case]:,.{int(ratios[case] < 10)}f}×" for case in order], padding=3
    )
    axis.axvline(1, color="0.3", linewidth=0.8)
    axis.set_xlim(0.5, 3 * max(ratios.values()))
    axis.set_xlabel("Effective draws per second, relative to pm.sample with nutpie")
    axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def run(folder):
    rows, ratios = [], {}
    for case in CASES:
        in_new_process(_warm_the_disk_cache, case)
        theirs, ours = (in_new_process(_fit, case, side) for side in (False, True))
        first, refit = (
            ours["ess"] / ours[k] / (theirs["ess"] / theirs[k]) for k in ("first", "refit")
        )
        ratios[case] = first
        sides = [
            f"{x['first']:.2f} / {x['ess']:.0f} / {x['megabytes']:.0f}" for x in (theirs, ours)
        ]
        rows.append([case, *sides, f"{first:,.1f}", f"{refit:,.1f}", f"{1e3 * ours['floor']:.1f}"])
        print(*rows[-1], sep="  ", flush=True)
    _chart(ratios, folder / "speed.png")
    header = ["Model", "`pm.sample` s / ESS / MB", "`pmc.sample` s / ESS / MB"]
    return table([*header, "First fit ×", "Refit ×", "Floor ms"], rows)
