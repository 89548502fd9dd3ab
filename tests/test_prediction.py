import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_conjugate as pmc
from tests.references import PYTHON


def fitted(centred=True):
    with pm.Model(coords={"group": ["a", "b", "c"], "row": range(6)}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        if centred:
            effect = pm.Normal("effect", mu, tau, dims="group")
        else:
            effect = pm.Deterministic(
                "effect", mu + tau * pm.Normal("z", dims="group"), dims="group"
            )
        g = pm.Data("g", [0, 0, 1, 1, 2, 2], dims="row")
        y = pm.Normal(
            "y", effect[g], 0.3, observed=[1, 1.2, 5, 5.3, -2, -2.1], shape=g.shape, dims="row"
        )
        pm.Deterministic("total", y.sum())
    return model, pmc.sample(model=model, chains=2, random_seed=1, quiet=True)


def assert_standard(x):
    assert stats.kstest(np.ravel(x), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"var_names": ["y", "effect"]},
        {"predictions": True},
        {"sample_vars": ["effect", "y"]},
        {"sample_dims": ["chain", "draw"]},
    ],
    ids=str,
)
def test_as_pymc(kwargs):
    model, idata = fitted()
    ours, theirs = (
        module.sample_posterior_predictive(idata, model, random_seed=2, progressbar=False, **kwargs)
        for module in (pmc, pm)
    )
    assert set(ours.children) == set(theirs.children)
    group = "predictions" if "predictions" in kwargs else "posterior_predictive"
    a, b = ours[group].to_dataset(), theirs[group].to_dataset()
    xr.testing.assert_equal(xr.zeros_like(a), xr.zeros_like(b))
    for name in a.data_vars:
        assert (
            stats.ks_2samp(*(x[name].values.reshape(2000, -1)[:, 0] for x in (a, b))).pvalue > 1e-3
        )


def test_each_draw_follows_its_own_parameters():
    model, idata = fitted()
    assert (
        pmc.sample_posterior_predictive(idata, model, random_seed=2, extend_inferencedata=True)
        is idata
    )
    drawn = idata["posterior_predictive"]
    assert_standard(
        (drawn["y"].values - idata["posterior"]["effect"].values[..., [0, 0, 1, 1, 2, 2]]) / 0.3
    )
    np.testing.assert_allclose(drawn["total"], drawn["y"].sum("row"))


@pytest.mark.parametrize("centred", [True, False])
def test_new_groups(centred):
    model, idata = fitted(centred)
    model.set_dim("group", 3, ["new", "c", "a"])
    pm.set_data({"g": [0, 1]}, coords={"row": [7, 8]}, model=model)
    found = pmc.sample_posterior_predictive(
        idata, model, var_names=["y", "effect"], predictions=True, random_seed=2
    )
    effect, posterior = found["predictions"]["effect"], idata["posterior"]
    np.testing.assert_allclose(
        effect.sel(group=["c", "a"]), posterior["effect"].sel(group=["c", "a"])
    )
    assert_standard((effect.sel(group="new") - posterior["mu"]) / posterior["tau"])
    assert_standard((found["predictions"]["y"].values - effect.values[..., :2]) / 0.3)


def test_groups_that_are_not_independent_cannot_be_added():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        pm.Normal("y", pm.ZeroSumNormal("z", dims="group")[0], observed=1)
    idata = pmc.sample(20, model=model, quiet=True)
    model.set_dim("group", 3, ["a", "b", "c"])
    with pytest.raises(pmc.InvalidModelError, match="'z'"):
        pmc.sample_posterior_predictive(idata, model)


def test_labels_that_were_lost_or_renamed():
    model, idata = fitted()
    posterior = idata["posterior"].to_dataset()

    def effects(labels, **kwargs):
        renamed = posterior.assign_coords(group=labels)
        found = pmc.sample_posterior_predictive(renamed, model, var_names=["effect"], **kwargs)
        return found["posterior_predictive"]["effect"].values

    np.testing.assert_array_equal(effects([0, 1, 2]), posterior["effect"])
    np.testing.assert_array_equal(effects(list("xyz"), freeze_vars=["effect"]), posterior["effect"])
    with pytest.warns(UserWarning, match="No label of 'group'"):
        effects(list("xyz"))


def test_the_prior_predictive():
    with pm.Model(coords={"row": list("abc")}):
        rate = pm.Gamma("rate", 3, 2)
        pm.Deterministic(
            "twice", 2 * pm.Poisson("y", rate, observed=[1, 0, 2], dims="row"), dims="row"
        )
        ours, again = (pmc.sample_prior_predictive(4000, random_seed=1) for _ in range(2))
        theirs = pm.sample_prior_predictive(4, compile_kwargs={"mode": PYTHON})
        some = pmc.sample_prior_predictive(5, var_names=["y"], return_inferencedata=False)
        pm.Potential("tilt", -rate)
        with pytest.warns(UserWarning, match="Potentials"):
            pmc.sample_prior_predictive(5)
    assert set(ours.children) == set(theirs.children) and list(some) == ["y"]
    for group in ("prior", "prior_predictive"):
        xr.testing.assert_equal(ours[group], again[group])
        for name, x in theirs[group].data_vars.items():
            own = ours[group][name][:, :4]
            assert own.dtype == x.dtype and own.coords.equals(x.coords)
    y, rate = ours["prior_predictive"]["y"].values[0], ours["prior"]["rate"].values[0]
    np.testing.assert_array_equal(ours["prior"]["twice"][0], 2 * y)
    assert stats.kstest(rate, stats.gamma(3, scale=1 / 2).cdf).pvalue > 1e-3
    assert np.var(y - rate[:, None]) == pytest.approx(1.5, abs=0.15)  # five standard errors
