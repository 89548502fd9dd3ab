"""Comparisons report only what they know, and only for a result that is the model's."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate import cross_validation

Y = np.array([0.3, -1.2, 0.8, 2.5, -0.1, 9.0])


def schools(width=1.0, y=Y, labels="abcdef", slope=False, factor=2):
    with pm.Model(coords={"school": list(labels)}) as model:
        z = pm.Normal("z", 0, pm.HalfNormal("tau", width), dims="school")
        pm.Deterministic("twice", factor * z, dims="school")
        noise, seen = (
            pm.Data(n, x, dims="school") for n, x in (("noise", np.ones(len(y))), ("seen", y))
        )
        pm.Normal("y", z + (pm.Normal("b") if slope else 0), noise, observed=seen, dims="school")
    return model


def fit(model, seed=1):
    return pmc.sample(500, model=model, chains=4, random_seed=seed, quiet=True)


def as_bambis(idata):
    idata["posterior"].attrs["modeling_interface"] = "bambi"
    return idata


def validate(idata, model):
    return pmc.validate(model, idata, reference=idata)


@pytest.mark.parametrize("call", [pmc.loo, pmc.recover, validate])
@pytest.mark.parametrize(
    "other",
    [
        lambda: fit(schools(labels="fedcba")),
        lambda: fit(schools(slope=True)),
        lambda: as_bambis(fit(schools())),
    ],
)
def test_a_result_of_another_model(call, other):
    with pytest.raises(pmc.InvalidModelError, match="not a fit of this model"):
        call(other(), schools())


@pytest.mark.parametrize("call", [pmc.loo, pmc.recover])
@pytest.mark.parametrize("change", [{"width": 5.0}, {"factor": 3}])
def test_a_model_with_the_same_names(call, change):
    with pytest.raises(pmc.InvalidModelError, match="not a fit of this model"):
        call(fit(schools(**change)), schools())


def test_predictions_refuse_bambis_result():
    with pytest.raises(pmc.InvalidModelError, match="Bambi"):
        pmc.sample_posterior_predictive(as_bambis(fit(schools())), schools())


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_loo_uses_the_fitted_data():
    model = schools()
    idata = fit(model).isel(draw=slice(None, None, 2), missing_dims="ignore")
    before = pmc.loo(idata, model)
    pm.set_data({"noise": [3.0, 3], "seen": [0.0, 0]}, coords={"school": list("xy")}, model=model)
    assert pmc.loo(idata, model).elpd_i.equals(before.elpd_i)
    assert model.coords["school"] == ("x", "y")
    with pytest.raises(pmc.InvalidModelError, match=r"pm\.set_data"):
        pmc.recover(idata, model)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_data_groups_that_a_prediction_has_replaced():
    idata = fit(model := schools())
    pm.set_data({"seen": Y + 1}, model=model)
    pmc.sample_posterior_predictive(idata, model, extend_inferencedata=True)
    with pytest.raises(pmc.InvalidModelError, match="other values of 'y'"):
        pmc.loo(idata, model)


def test_loo_of_an_exact_model_with_other_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", initval=1), observed=pt.log(pm.Data("raw", [1.0, 2, 5])))
    idata, updated = fit(model), pmc.posterior(model).update({"raw": [9.0]}).sample(5, quiet=True)
    with pytest.raises(pmc.InvalidModelError, match="'y'"):
        pmc.loo(updated, model)
    before = pmc.loo(idata, model).elpd
    pm.set_data({"raw": [7.0]}, model=model)
    assert pmc.loo(idata, model).elpd == before


def test_recover_knows_the_data_that_were_collapsed():
    model = schools()
    hyper = pm.sample(
        10, tune=10, chains=1, model=pmc.collapse(model), quiet=True, nuts_sampler="pymc"
    )
    assert set(pmc.recover(hyper, model)["constant_data"]) == {"noise"}
    pm.set_data({"seen": Y + 1}, model=model)
    with pytest.raises(pmc.InvalidModelError, match="other data"):
        pmc.recover(hyper, model)


SCALES = np.array([0.5, 1, 2, 8])


def one_of_four_scales():
    with pm.Model() as model:
        scale = pt.as_tensor(SCALES)[pm.Categorical("k", np.ones(4) / 4)]
        pm.Normal("y", pm.Normal("mu", 0, 3), scale, observed=Y)
    return model


def test_loo_of_an_enumerated_model_is_exact():
    def evidence(y):
        normals = (stats.multivariate_normal(cov=9 + s**2 * np.eye(len(y))) for s in SCALES)
        return special.logsumexp([normal.logpdf(y) for normal in normals])

    found = pmc.loo(fit(model := one_of_four_scales()), model)
    np.testing.assert_allclose(
        found.elpd_i, [evidence(Y) - evidence(np.delete(Y, i)) for i in range(6)]
    )
    assert not found.pareto_k.any() and not found.warning


def test_a_pareto_k_that_cannot_be_estimated_is_not_zero(monkeypatch):
    idata = fit(model := one_of_four_scales())
    monkeypatch.setattr(cross_validation, "_MOST_TERMS", 1)
    with pytest.warns(UserWarning, match="could not be estimated"):
        found = pmc.loo(idata, model)
    assert found.warning and np.isnan(found.pareto_k).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_draw_that_is_not_finite_is_a_disagreement(value):
    model = schools()
    bad, good = fit(model), fit(model, 2)
    bad["posterior"]["z"].values[1, 7, 2] = value
    report = pmc.validate(model, bad, reference=good)
    assert report.verdict == "disagree" and "not finite of z[c]" in report.reason


def test_speeds_are_timed_alike():
    model = schools()
    report = pmc.validate(model, reference=(reference := fit(model)), draws=500, predictive=False)
    stored = [run["posterior"].attrs["sampling_time"] for run in (report.idata, reference)]
    assert list(report.speedup["seconds"]) == stored


def test_the_evidence_of_a_car_is_normalised():
    path = np.eye(6, k=1) + np.eye(6, k=-1)
    covariance = np.linalg.inv(2 * (np.diag(path.sum(0)) - 0.6 * path))
    with pm.Model() as latent:
        pm.Normal("y", pm.CAR("z", np.zeros(6), path, 0.6, 2), observed=Y)
    with pm.Model() as observed:
        pm.CAR("y", pm.Normal("m") * np.ones(6), path, 0.6, 2, observed=Y)
    for model, extra in ((latent, np.eye(6)), (observed, 1)):
        exact = stats.multivariate_normal(cov=covariance + extra).logpdf(Y)
        assert pmc.log_evidence(model) == pytest.approx(exact)
        assert pmc.posterior(model).log_evidence == pytest.approx(exact)


def with_no_data(prior):
    with pm.Model() as model:
        pm.Potential("nothing", 1e-12 * pt.tanh(prior()).sum())
    return model


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.LKJCholeskyCov(
            "x", n=3, eta=2, sd_dist=pm.LogNormal.dist(0, 0.2), compute_corr=False
        ),
        lambda: pm.Interpolated("x", np.array([0.0, 1, 3]), np.array([1.0, 4, 1])),
        lambda: pm.Dirichlet("x", np.full(4, 2.0)),
    ],
)
def test_priors_integrate_to_one(prior):
    found = pmc.log_evidence(with_no_data(prior), random_seed=1)
    assert abs(found) < 4.5 * found.standard_error + 1e-9


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Censored("x", pm.Normal.dist(), -1, 1),
        lambda: pm.HurdleGamma("x", 0.5, 2, 1),
        lambda: pm.LKJCholeskyCov("x", n=2, eta=1, sd_dist=pm.Normal.dist(1), compute_corr=False),
        lambda: pm.Mixture("x", [0.5, 0.5], [pm.Flat.dist(), pm.Normal.dist()]),
    ],
)
def test_priors_that_do_not_are_refused(prior):
    with pytest.raises(pmc.NotConjugateError, match="'x'"):
        pmc.log_evidence(with_no_data(prior))


def test_lkj_correlations_are_normalised_or_refused():
    try:
        found = pmc.log_evidence(with_no_data(lambda: pm.LKJCorr("x", n=3, eta=2)), random_seed=1)
    except pmc.NotConjugateError:
        assert pm.__version__.startswith(("6.3", "6.4"))
    else:
        assert abs(found) < 4.5 * found.standard_error
