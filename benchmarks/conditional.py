"""Discrete latents and shrinkage: growth with size."""

import arviz as az
import pymc as pm

import pymc_conjugate as pmc
from benchmarks import models
from benchmarks.measure import DRAWS, in_new_process, settings, table, timed

SIZES = [
    *((f"Five components, {n:,} labels", models.labelled_mixture, n) for n in (10**4, 10**5)),
    *((f"Horseshoe, 200 rows, {n:,} predictors", models.wide_horseshoe, n) for n in (500, 5000)),
]


def _large(build, size, ours):
    """The labels are drawn, but ArviZ would take far longer than the fit to judge them all."""
    model = build(size)
    idata, seconds = timed(pmc.sample if ours else pm.sample, DRAWS, **settings(model))
    names = [rv.name for rv in model.free_RVs if "int" not in rv.dtype]
    ess = min(float(x.min()) for x in az.ess(idata, var_names=names).to_dataset().values())
    return f"{seconds:.0f} / {ess:.0f}"


def _sizes(label, build, size):
    """PyMC updates one label at a time, and would take many hours."""
    is_feasible = build is not models.labelled_mixture
    theirs = in_new_process(_large, build, size, False) if is_feasible else "not run"
    print(row := [label, theirs, in_new_process(_large, build, size, True)], flush=True)
    return row


def run(folder):
    header = ["Model", "`pm.sample` s / ESS", "`pmc.sample` s / ESS"]
    return table(header, [_sizes(*size) for size in SIZES])
