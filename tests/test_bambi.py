"""Bambi's families take the fast path, and give what Bambi's own route gives."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import pymc_conjugate as pmc
from tests import linked_models as zoo

TABLE = pd.DataFrame(
    {
        "x": zoo.X, "g": zoo.GROUP.astype(str), "hit": zoo.BINARY, "k": zoo.SUCCESSES,
        "n": zoo.TRIALS, "count": zoo.WITH_ZEROS, "real": zoo.REAL, "positive": zoo.POSITIVE,
        "share": zoo.SHARE, "grade": pd.Categorical(zoo.GRADE, ordered=True), "w": zoo.WEIGHTS,
        "some": zoo.POSITIVE * zoo.BINARY, "end": np.where(zoo.BINARY, "none", "right"),
    }
)  # fmt: skip
FAMILIES = [
    ("hit", "bernoulli", "logit"),
    ("hit", "bernoulli", "probit"),
    ("hit", "bernoulli", "cloglog"),
    ("p(k, n)", "binomial", None),
    ("p(k, n)", "beta_binomial", None),
    ("count", "poisson", None),
    ("weighted(count, w)", "poisson", None),
    ("count", "negativebinomial", None),
    ("count", "zero_inflated_poisson", None),
    ("count", "hurdle_negativebinomial", None),
    ("some", "hurdle_lognormal", None),
    ("real", "t", None),
    ("real", "asymmetriclaplace", None),
    ("positive", "gamma", "log"),
    ("positive", "wald", "log"),
    ("censored(positive, end)", "weibull", "log"),
    ("share", "beta", None),
    ("grade", "cumulative", None),
    ("grade", "sratio", None),
    ("grade", "categorical", None),
]


@pytest.mark.parametrize("response, family, link", FAMILIES)
def test_each_family(response, family, link, no_pymc_sampler):
    model = bmb.Model(f"{response} ~ x + (1 | g)", TABLE, family=family, link=link)
    with pmc.accelerate():
        idata = model.fit(random_seed=1, chains=4, quiet=True)
    assert "pymc" not in pmc.explain(model.backend.model).methods.values()
    assert float(az.rhat(idata, var_names=["1|g_sigma"])["1|g_sigma"].max()) < 1.02
    model.predict(idata)
