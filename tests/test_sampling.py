"""The result of `sample`, its keywords, and the fallback to PyMC."""

import gc
import json
import logging
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate import costs, workers
from pymc_conjugate.eliminate.part import Part

COORDS = {"site": ["north", "south"], "row": [10, 20, 30, 40]}


def counts(hierarchical=False):
    with pm.Model(coords=COORDS) as model:
        shape = pm.Gamma("shape", 4, 2) if hierarchical else 2
        rate = pm.Gamma("rate", shape, 1, dims="site")
        site = pm.Data("index", [0, 1, 1, 0], dims="row")
        mean = pm.Deterministic("mean", rate[site], dims="row")
        pm.Poisson("y", mean, observed=pm.Data("seen", [3, 0, 1, 5], dims="row"), dims="row")
        pm.Poisson("future", rate.sum())
    return model


def sample(model, draws=200, **kwargs):
    return pmc.sample(draws, model=model, **{"random_seed": 1, "quiet": True, "chains": 2} | kwargs)


def test_the_result_has_what_pymcs_has():
    model = counts()
    ours = pmc.sample(20, model=model, quiet=True)
    theirs = pm.sample(20, tune=20, model=model, quiet=True, compute_convergence_checks=False)
    assert set(ours.children) == set(theirs.children)
    assert not ours["sample_stats"]["diverging"].any()
    for group in ("observed_data", "constant_data"):
        xr.testing.assert_equal(ours[group].to_dataset(), theirs[group].to_dataset())
    zeros = [xr.zeros_like(idata["posterior"].to_dataset()) for idata in (ours, theirs)]
    xr.testing.assert_equal(*zeros)
    assert zeros[0].dtypes == zeros[1].dtypes
    assert json.loads(ours["posterior"].attrs["conjugate_plan"])["exact"] == ["rate", "future"]


@pytest.mark.parametrize("hierarchical", [False, True])
def test_other_tools_take_the_result(hierarchical, tmp_path):
    model = counts(hierarchical)
    idata = sample(model)
    idata.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    reloaded = az.from_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(reloaded["posterior"].to_dataset(), idata["posterior"].to_dataset())
    assert "rate[south]" in az.summary(reloaded).index
    assert az.plot_trace(idata, var_names="rate").viz and az.plot_forest(idata).viz
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert np.isfinite(az.loo(idata).elpd)
    pm.set_data({"index": [1], "seen": [0]}, coords={"row": [50]}, model=model)
    new = pm.sample_posterior_predictive(idata, model, progressbar=False)
    assert new["posterior_predictive"]["y"].shape == (2, 200, 1)


@pytest.mark.parametrize("hierarchical", [False, True])
def test_draws_depend_on_the_seed_but_not_on_cores(hierarchical, monkeypatch):
    monkeypatch.setattr(costs, "BATCH_ELEMENTS", 500)
    monkeypatch.setattr(costs, "WORTH_THREADS", 0)
    settings = [{"cores": 1}, {"cores": 2}, {"cores": 2, "random_seed": 2}]
    a, b, c = (sample(counts(hierarchical), **s)["posterior"].to_dataset() for s in settings)
    assert a.equals(b) and not a.equals(c)
    assert not np.array_equal(a["rate"][0], a["rate"][1])


def test_one_log_line_unless_quiet(caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        sample(counts())
        assert not caplog.messages
        sample(counts(), quiet=False)
    assert caplog.messages == ["Solved exactly: [rate, future]."]


def test_convergence_warnings_are_pymcs(caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        sample(counts(True), draws=50, quiet=False)
    assert "number of samples is too small" in caplog.text


def test_var_names_and_idata_kwargs():
    assert list(sample(counts(True), var_names=["mean"])["posterior"].data_vars) == ["mean"]
    wanted = {
        "log_likelihood": True,
        "log_prior": True,
        "include_transformed": True,
        "coords": {"site": [7, 8]},
    }
    with pytest.warns(FutureWarning):
        idata = sample(counts(), idata_kwargs=wanted, tune=5, target_accept=0.9, init="adapt_diag")
    posterior = idata["posterior"]
    np.testing.assert_allclose(
        idata["log_likelihood"]["y"], stats.poisson(posterior["mean"]).logpmf([3, 0, 1, 5])
    )
    np.testing.assert_allclose(idata["log_prior"]["rate"], stats.gamma(2).logpdf(posterior["rate"]))
    np.testing.assert_allclose(posterior["rate_log__"], np.log(posterior["rate"]))
    assert list(posterior["site"].values) == [7, 8]


def test_step_and_callback_get_the_whole_model():
    seen = []
    with counts() as model:
        idata = sample(
            model, 10, tune=10, cores=1, step=pm.Metropolis(), callback=lambda **kw: seen.append(kw)
        )
    assert "accepted" in idata["sample_stats"] and len(seen) == 40


def test_warmup_is_kept_when_asked_for():
    idata = sample(counts(True), tune=30, discard_tuned_samples=False)
    assert idata["warmup_posterior"].sizes["draw"] == 30
    assert set(idata["warmup_posterior"]) == set(idata["posterior"])


@pytest.mark.parametrize("keep", [False, True])
def test_with_nothing_to_gain_it_is_pm_sample(keep):
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2, shape=30)
        pm.Bernoulli("y", p if keep else 0.9 * p, observed=np.arange(30) % 2)
    settings = {"model": model, "tune": 50, "chains": 2, "random_seed": 5, "quiet": True}
    ours = pmc.sample(50, keep=["p"] * keep, **settings)
    xr.testing.assert_equal(
        ours["posterior"].to_dataset(), pm.sample(50, **settings)["posterior"].to_dataset()
    )


def test_an_exact_part_beside_one_that_needs_nuts():
    with counts() as model:
        pm.StudentT("w", 4, mu=pm.Gamma("many", 2, 1, shape=30), sigma=1, observed=np.zeros(30))
    idata = sample(model, 500)
    assert pmc.explain(model).methods == {"many": "pymc"} and "energy" in idata["sample_stats"]
    assert (
        stats.kstest(
            idata["posterior"]["rate"].values[..., 0].ravel(), stats.gamma(10, scale=1 / 3).cdf
        ).pvalue
        > 1e-3
    )


def test_a_child_without_data_can_still_restrict_its_parent():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1)
        pm.Normal("y", mu, 1, observed=0.5)
        pm.Exponential("child", mu)
    assert sample(model, tune=100)["posterior"]["mu"].min() > 0
    with pytest.raises(pmc.NotConjugateError):
        pmc.posterior(model)["mu"]


def test_a_model_without_free_variables_fails_as_in_pymc():
    with pm.Model(), pytest.raises(pm.exceptions.SamplingError):
        pm.Normal("y", observed=1)
        pmc.sample()


def test_nothing_is_left_changed():
    model = counts(True)
    before = dict(model.named_vars), dict(model.rvs_to_transforms), model.str_repr()
    sample(model), pmc.collapse(model), pmc.explain(model), pmc.log_evidence(model)
    assert (dict(model.named_vars), dict(model.rvs_to_transforms), model.str_repr()) == before
    assert gc.isenabled()


def test_refits_are_never_stale():
    model, data = counts(True), {"index": [1, 1, 0], "seen": [9, 7, 0]}
    sample(model)
    pm.set_data(data, coords={"row": [1, 2, 3]}, model=model)
    with pm.Model(coords=COORDS | {"row": [1, 2, 3]}) as fresh:
        rate = pm.Gamma("rate", pm.Gamma("shape", 4, 2), 1, dims="site")
        pm.Poisson(
            "y", pm.Deterministic("mean", rate[data["index"]], dims="row"), observed=data["seen"]
        )
        pm.Poisson("future", rate.sum())
    xr.testing.assert_allclose(
        sample(model)["posterior"].to_dataset(), sample(fresh)["posterior"].to_dataset()
    )


def test_an_interruption_keeps_the_finished_draws(monkeypatch):
    recover, calls = Part.recover, []

    def interrupted(self, point, rng, draws, density=False):
        calls.append(density)
        if calls.count(False) > 3:
            raise KeyboardInterrupt
        return recover(self, point, rng, draws, density)

    monkeypatch.setattr(costs, "BATCH_ELEMENTS", 100)
    monkeypatch.setattr(costs, "WORTH_A_BAR", 0)
    bars, create = [], workers.create_simple_progress
    monkeypatch.setattr(
        workers, "create_simple_progress", lambda **kw: bars.append(create(**kw)) or bars[-1]
    )
    monkeypatch.setattr(Part, "recover", interrupted)
    idata = sample(counts(True), cores=1, quiet=False)
    assert 0 < idata["posterior"].sizes["draw"] == idata["sample_stats"].sizes["draw"] < 200
    assert (idata["posterior"]["rate"] > 0).all() and bars[-1].tasks[0].completed == 3


def test_names_stay_text():
    name = "<b>&p"
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta(name, 1, 1), observed=1)
    for shown in (pmc.explain(model), pmc.posterior(model)):
        assert name in repr(shown) and name not in shown._repr_html_()
        assert "&lt;b&gt;&amp;p" in shown._repr_html_()
    source = pmc.explain(model).to_graphviz().source
    assert f'label="{name}' in source and "#a6dba0" in source


@pytest.mark.parametrize("sparse", [False, True])
def test_bambi(rng, sparse, monkeypatch):
    data = pd.DataFrame({"x": rng.normal(50, 1, 200), "g": rng.choice(list("abcdefgh"), 200)})
    data["y"] = (
        2 * data["x"]
        + data["g"].map(dict(zip("abcdefgh", rng.normal(size=8))))
        + rng.normal(size=200)
    )
    monkeypatch.setattr(bmb.config, "SPARSE_DOT", sparse)
    model, original = bmb.Model("y ~ x + (1 | g)", data), pm.sample
    with pmc.accelerate():
        idata = model.fit(chains=4, random_seed=1, progressbar=False)
    assert pm.sample is original and "tree_depth" not in idata["sample_stats"]
    dummies = pd.get_dummies(data["g"]).to_numpy()
    slope, *levels = np.linalg.lstsq(np.c_[data["x"], dummies], data["y"])[0]
    assert float(idata["posterior"]["x"].mean()) == pytest.approx(slope, abs=0.03)
    assert float(idata["posterior"]["Intercept"].mean()) == pytest.approx(np.mean(levels), abs=1.5)
    with warnings.catch_warnings(action="ignore"):
        fitted = model.predict(idata, inplace=False)["posterior"]["mu"].mean(["chain", "draw"])
    assert np.std(data["y"] - fitted) < 1.15


def test_accelerate_restores_after_an_exception():
    original = pm.sample
    with pytest.raises(ZeroDivisionError), pmc.accelerate(), pmc.accelerate():
        assert "conjugate_plan" in pm.sample(10, model=counts(), quiet=True)["posterior"].attrs
        raise ZeroDivisionError
    assert pm.sample is original
