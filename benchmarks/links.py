"""Gaussian effects under a link: agreement with NUTS on public data, and growth with size."""

import json

import pymc as pm

import pymc_conjugate as pmc
from benchmarks import glmms, models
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


def _verdict(model):
    """NUTS gets a second try with shorter steps, if its own run is at fault."""
    verdict = pmc.validate(model, draws=3000, random_seed=1).verdict
    if verdict == "inconclusive":
        verdict = pmc.validate(model, draws=3000, random_seed=1, target_accept=0.995).verdict
    return verdict


def _compared(case):
    model = glmms.build(case)
    ours, our_time = timed(pmc.sample, DRAWS, **settings(model))
    pm.sample(5, tune=5, **settings(model))
    [method] = set(json.loads(ours["posterior"].attrs["conjugate_plan"])["methods"].values())
    return (
        method,
        our_time,
        smallest_ess(ours, model),
        _verdict(model),
    )


def _by_nuts(case):
    model = glmms.build(case)
    idata, seconds = timed(pm.sample, DRAWS, **settings(model))
    return seconds, smallest_ess(idata, model)


def _public(case):
    method, *ours, verdict = in_new_process(_compared, case)
    theirs, (package, name, _) = in_new_process(_by_nuts, case), glmms.MODELS[case]
    ratio = ours[1] / ours[0] / (theirs[1] / theirs[0])
    sides = [f"{seconds:.2f} / {ess:.0f}" for seconds, ess in (theirs, ours)]
    return [f"{case} (`{package}::{name}`)", method, *sides, f"{ratio:.0f}", verdict]


def _large(rows, levels):
    model = models.logistic_groups(rows, levels, PREDICTORS)
    before = peak_megabytes()
    idata, seconds = timed(pmc.sample, DRAWS, **settings(model))
    added, data = peak_megabytes() - before, 8 * rows * (PREDICTORS + len(levels) + 1)
    megabytes = (f"{x:,.0f}" for x in (data / 2**20, idata["posterior"].nbytes / 2**20, added))
    label = f"{rows:,} rows, {' × '.join(f'{n:,}' for n in levels)} groups"
    return [label, f"{seconds:.1f}", f"{smallest_ess(idata, model):.0f}", *megabytes]


def run(folder):
    header = ["Model", "Method", "`pm.sample` s / ESS", "`pmc.sample` s / ESS", "×", "`validate`"]
    public = table(header, [_public(case) for case in glmms.MODELS])
    print(public, flush=True)
    header = ["Logistic model", "Seconds", "ESS", "Data MB", "Result MB", "Added peak MB"]
    return public + "\n" + table(header, [in_new_process(_large, *size) for size in SIZES])
