"""Fit a conjugate model, and print its plan and posterior."""

import arviz as az
import pymc as pm

import pymc_conjugate as pmc

with pm.Model(coords={"variant": ["A", "B"]}):
    rate = pm.Beta("rate", 1, 1, dims="variant")
    pm.Deterministic("lift", rate[1] / rate[0] - 1)
    pm.Binomial("sales", n=[1200, 1150], p=rate, observed=[48, 69], dims="variant")

    print(pmc.explain(), pmc.posterior(), sep="\n\n", end="\n\n")
    idata = pmc.sample(random_seed=1)

print(az.summary(idata, kind="stats"))
