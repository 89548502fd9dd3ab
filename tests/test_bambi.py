"""Bambi's families take the fast path, and give what Bambi's own route gives."""

import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import stats

import pymc_conjugate as pmc
from tests import linked_models as zoo
from tests.references import PYTHON, linked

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
    if family != "hurdle_lognormal":  # whose halves each have a sampler of their own
        linked(model.backend.model)
    assert float(az.rhat(idata, var_names=["1|g_sigma"])["1|g_sigma"].max()) < 1.02
    model.predict(idata)


@pytest.mark.parametrize(
    "formula, family", [("real ~ x + (x | g)", "gaussian"), ("grade ~ x + (1 | g)", "categorical")]
)
def test_a_model_and_its_result_are_arguments(formula, family, no_pymc_sampler):
    model = bmb.Model(formula, TABLE.assign(x=TABLE["x"] + 5), family=family)
    assert "pymc" not in pmc.explain(model).methods.values() and not model.built
    model.build()
    with pmc.accelerate():
        idata = model.fit(100, random_seed=1, quiet=True, inference_method="nutpie")
    ours = pmc.compute_log_likelihood(idata, model=model, extend_inferencedata=False)
    with pytensor.config.change_flags(mode=PYTHON):
        model.compute_log_likelihood(idata)
    [name] = ours.data_vars
    np.testing.assert_allclose(ours[name], idata["log_likelihood"][name], rtol=1e-9)
    with warnings.catch_warnings(action="ignore"):  # of Pareto k, from so few draws
        assert pmc.loo(idata, model).elpd == pytest.approx(az.loo(idata).elpd, abs=3)
    with pytest.raises(pmc.InvalidModelError, match="not a fit of this model"):
        pmc.loo(idata, bmb.Model(formula.replace("x + ", "", 1), TABLE, family=family))
    renamed = bmb.Model(formula, TABLE.assign(g=TABLE["g"] + "!"), family=family)
    with pytest.raises(pmc.InvalidModelError, match="other labels"):
        pmc.compute_log_likelihood(idata, model=renamed)


def test_the_evidence_of_a_model():
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1}
    found = pmc.log_evidence(bmb.Model("real ~ 1", TABLE, priors=priors))
    assert found == pytest.approx(
        stats.multivariate_normal(cov=np.eye(len(TABLE)) + 1).logpdf(TABLE["real"])
    )
