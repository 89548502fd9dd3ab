"""Effective draws per second, beside nutpie, nutpie with a low-rank mass matrix, and JAGS."""

import shutil
from functools import partial

import matplotlib.pyplot as plt
from scipy.stats import gmean

from benchmarks import glmms, jags, models
from benchmarks.jags_models import TEXTS
from benchmarks.measure import CHAINS, DRAWS, in_new_processes, table
from benchmarks.race import LOW_RANK, NUTPIE, OURS, Run, run_of, times, warm_the_disk_cache

GROUPS = {
    "Conjugate and Gaussian": {
        "Gamma-Poisson, 10,000 rows": models.counts,
        "Conjugate regression": models.regression,
        "Normal-Wishart": models.covariance,
        "Beta-binomial, 200 groups": models.conversions,
        "Cattle disease (`lme4::cbpp`)": models.cattle_disease,
        "Varying intercepts (`lme4::sleepstudy`)": models.sleep_study,
        "Correlated slopes (`lme4::sleepstudy`)": models.correlated_slopes,
        "Exam scores (`mlmRev::Exam`)": models.exam_scores,
        "Varying slopes, 100 groups": models.varying_slopes,
        "Crossed ratings (`lme4::InstEval`)": models.course_ratings,
        "Random walk, 500 steps": models.random_walk,
        "Trend and season (`datasets::AirPassengers`)": models.structural_series,
        "Latent Gaussian process": models.gaussian_process,
        "Noise that varies by row": models.uneven_noise,
    },
    "Under a link": {
        "Logistic regression": models.logistic,
        "Logistic, 200 groups": models.logistic_groups,
        **{
            f"{case} (`{package}::{name}`)": partial(glmms.build, case)
            for case, (package, name, _) in glmms.MODELS.items()
        },
    },
    "Labels and shrinkage": {
        "Mixture with labels (`datasets::faithful`)": models.eruptions,
        "Horseshoe (`ISLR::Hitters`)": models.salaries,
        "Logistic horseshoe": models.horseshoe,
    },
}
_LONGEST = 60  # seconds


def jags_text(build):
    define = glmms.MODELS[build.args[0]][2] if isinstance(build, partial) else build
    return TEXTS.get(define.__name__)


def _limit(peers):
    """The time past which a run could not beat these even if every draw were effective, or a minute."""
    times_for_all = (CHAINS * DRAWS * run.first / run.ess for run in peers if isinstance(run, Run))
    return min(_LONGEST, *times_for_all)


def _by_jags(build, limit):
    if not (text := jags_text(build)) or not shutil.which("jags"):
        return "not run"
    if (found := jags.fit(build(), text, limit)) is None:
        return f"over {limit:.0f}"
    return Run(found[0], found[0], jags.smallest_ess(found[1]))


def _raced(case, build):
    """A row of the table, and the gains over nutpie and over the best peer, first and on a refit."""
    peers = [run_of(NUTPIE, build)]
    is_continuous = not build().discrete_value_vars
    peers.append(run_of(LOW_RANK, build, limit=_limit(peers)) if is_continuous else "not run")
    peers.append(_by_jags(build, _limit(peers)))
    ours, finished = run_of(OURS, build), [run for run in peers if isinstance(run, Run)]
    gains = [ours.gain(peers[0])]
    gains += [min(ours.gain(run, refit) for run in finished) for refit in (False, True)]
    print(row := [case, *map(str, [*peers, ours]), *map(times, gains)], flush=True)
    return row, gains


def _chart(gains, path):
    figure, axis = plt.subplots(
        figsize=(8, 1.2 + 0.22 * sum(map(len, gains.values()))), layout="constrained"
    )
    for group, own in gains.items():
        order = sorted(own, key=lambda case: -own[case][1])
        labels = [case.replace("`", "") for case in order]
        bars = axis.barh(labels, [own[case][1] for case in order], log=True, label=group)
        axis.bar_label(bars, [f"{times(own[case][1])}×" for case in order], padding=2, fontsize=8)
    axis.axvline(1, color="0.3", linewidth=0.8)
    axis.invert_yaxis()
    axis.margins(y=0.01)
    axis.set_xlim(0.5, 2 * axis.get_xlim()[1])
    axis.tick_params(axis="y", labelsize=8)
    axis.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Effective draws per second, relative to the best of three peers", fontsize=11)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def run(folder):
    builders = [build for cases in GROUPS.values() for build in cases.values()]
    in_new_processes(warm_the_disk_cache, builders)
    rows, gains = [], {}
    for group, cases in GROUPS.items():
        own, found = zip(*map(_raced, cases, cases.values()))
        gains[group] = dict(zip(cases, found))
        means = (f"**{times(mean)}**" for mean in gmean(found))
        rows += [[f"**{group}**, geometric mean", *[""] * 4, *means], *own]
    _chart(gains, folder / "speed.png")
    header = [
        "Seconds / ESS",
        NUTPIE,
        LOW_RANK,
        "JAGS",
        OURS,
        "× nutpie",
        "× best",
        "× best, refit",
    ]
    return table(header, rows)
