"""Closed forms, and updating them."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from scipy import integrate, stats

import pymc_conjugate as pmc
from tests.catalogue import COLUMNS, COV, MODELS, ROWS, batch, build, outcome
from tests.references import ROUNDING, joint_logp

Y = np.array([2.1, 0.4, 3.3, 1.6])


def assert_same(a, b):
    assert a.log_evidence == pytest.approx(b.log_evidence, rel=1e-10)
    for name in a:
        assert a[name].family == b[name].family
        for key, values in a[name].params.items():
            np.testing.assert_allclose(values, b[name].params[key], rtol=1e-10, atol=2e-10)


@pytest.mark.parametrize("case", MODELS)
def test_any_split_in_any_order(case, rng):
    whole = pmc.posterior(build(case))
    for first in (0, 5):
        order = rng.permutation(ROWS)
        model = build(case, order[:first])
        post = pmc.posterior(model)
        batches = [batch(model, rows) for rows in np.split(order[first:], [1, 1, 6])]
        assert_same(post.update(batches[0]).update(iter(batches[1:])), whole)
    assert_same(post.prior.update(batch(model, order)), whole)


@pytest.mark.parametrize("case", MODELS)
@pytest.mark.parametrize("rows", [slice(0), slice(1, None)], ids=["prior", "posterior"])
def test_the_predictive_is_a_ratio_of_evidences(case, rows):
    model = build(case, rows)
    post, new = pmc.posterior(model), batch(model, slice(1))
    gain = post.update(new).log_evidence - post.log_evidence
    y = new.pop(outcome(model))
    assert post.predictive("y", new).logp(y).item() == pytest.approx(gain, abs=1e-8)


@pytest.mark.parametrize("case", MODELS)
def test_marginals_match_joint_draws(case):
    post = pmc.posterior(build(case, slice(4))).update(batch(build(case), slice(4, None)))
    idata = post.sample(4000, chains=1, random_seed=1, quiet=True)
    assert list(idata.children) == ["posterior", "sample_stats"]
    for name in post:
        draws, form = idata["posterior"][name].values[0], post[name]
        assert (np.abs(draws.mean(0) - form.mean().values) < 5 * draws.std(0) / np.sqrt(4000)).all()
        np.testing.assert_allclose(
            draws.std(0), form.std(), rtol=0.25 if case == "upper bound" else 0.1
        )
        if case not in ("wishart", "normal wishart"):
            middle = xr.DataArray(np.median(draws, 0), form.mean().coords)
            found = form.cdf(middle.expand_dims(twice=2))
            np.testing.assert_allclose(found, 0.5, atol=5 * 0.5 / np.sqrt(4000))


@pytest.mark.parametrize("case", MODELS)
def test_a_copy_goes_on_as_the_original(case, tmp_path):
    post = pmc.posterior(build(case, slice(4))).update(batch(build(case), slice(4, 6)))
    post.save(tmp_path / "post")
    loaded = pmc.load_posterior(tmp_path / "post", build(case, slice(4)))
    for twin in (pickle.loads(pickle.dumps(post)), copy.deepcopy(post), loaded):
        assert_same(twin.update(batch(build(case), slice(6, None))), pmc.posterior(build(case)))


def test_no_density_outside_the_support():
    with pm.Model():
        pm.Categorical("c", pm.Dirichlet("p", np.ones(3)), observed=[0, 2, 2])
        pm.Poisson("n", pm.Gamma("rate", 2, 1), observed=[1, 4])
        precision = pm.Wishart("precision", 4, np.eye(2))
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=Y.reshape(2, 2))
        post = pmc.posterior()
    inside = [0.2, 0.3, 0.5]
    np.testing.assert_allclose(
        post["p"].logp([inside, [0.2, 0.3, 0.9], [-0.2, 0.7, 0.5]]),
        [stats.dirichlet.logpdf(inside, [2, 1, 3]), -np.inf, -np.inf],
    )
    np.testing.assert_array_equal(post["rate"].logp([-1, np.inf]), -np.inf)
    assert post["precision"].logp([[1, 2], [2, 1]]) == -np.inf


def test_normal_gamma_in_full():
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 2)
        pm.Normal("y", pm.Normal("mu", -1, tau=0.5 * tau), tau=tau, observed=Y)
    post, weight = pmc.posterior(model), 4.5
    mean, b = (Y.sum() - 0.5) / weight, 2 + (4 * Y.var() + 2 / weight * (Y.mean() + 1) ** 2) / 2
    for form, exact in [
        (post["tau"], stats.gamma(5, scale=1 / b)),
        (post["mu"], stats.t(10, mean, np.sqrt(b / 5 / weight))),
        (post.predictive("y"), stats.t(10, mean, np.sqrt(b / 5 * (1 + 1 / weight)))),
        (post.prior.predictive("y"), stats.t(6, -1, np.sqrt(2 / 3 * 3))),
    ]:
        np.testing.assert_allclose([form.mean(), form.std()], [exact.mean(), exact.std()])
        np.testing.assert_allclose(form.quantile([0.1, 0.7]), exact.ppf([0.1, 0.7]))
        np.testing.assert_allclose(form.logp([-0.5, 2]), exact.logpdf([-0.5, 2]))
        assert pm.logp(form.dist(), 0.5).eval(mode="FAST_COMPILE") == pytest.approx(
            exact.logpdf(0.5)
        )
        assert stats.kstest(form.draw(2000, random_seed=1), exact.cdf).pvalue > 1e-3
    logp = joint_logp(model)
    mu, log_tau = np.linspace(-9, 12, 141), np.linspace(-7, 3, 61)
    grid = [[np.exp(logp({"mu": m, "tau": np.exp(t)}) + t) for m in mu] for t in log_tau]
    integral = integrate.trapezoid(integrate.trapezoid(grid, mu), log_tau)
    assert post.log_evidence == pytest.approx(np.log(integral), abs=1e-7 + ROUNDING)


def test_linear_gaussian_in_full():
    a, offset, y = np.array([[1.0, -0.5], [0.3, 1.2], [2, 0]]), np.array([1, 2, 3]), Y[:3]
    with pm.Model(coords={"k": ["p", "q"]}) as model:
        z = pm.MvNormal("z", [1, -1], COV, dims="k")
        pm.Deterministic("contrast", z[0] - z[1])
        pm.MvNormal("y", a @ z + offset, np.eye(3) + 0.5, observed=y)
    marginal = a @ COV @ a.T + np.eye(3) + 0.5
    gain, centre = COV @ a.T @ np.linalg.inv(marginal), a @ [1, -1] + offset
    mean, cov = [1, -1] + gain @ (y - centre), COV - gain @ a @ COV
    post = pmc.posterior(model)
    assert post.log_evidence == pytest.approx(stats.multivariate_normal(centre, marginal).logpdf(y))
    np.testing.assert_allclose(post["z"].params["cov"], cov)
    assert float(post["z"].params["mu"].sel(k="q")) == pytest.approx(mean[1])
    assert float(post["contrast"].std()) ** 2 == pytest.approx([1, -1] @ cov @ [1, -1])
    np.testing.assert_allclose(post.predictive("y").params["cov"], a @ cov @ a.T + np.eye(3) + 0.5)
    assert post.summary().loc["z[q]", "sd"] == pytest.approx(np.sqrt(cov[1, 1]))


def test_what_has_no_closed_form_says_why():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=3)
        pm.Normal("w", pm.Normal("mu"), pm.HalfCauchy("sigma", 1), observed=Y)
        pm.Deterministic("odds", 1 / model["rate"])
    post = pmc.posterior(model)
    assert post["rate"].family == "Gamma"
    for ask in (lambda: post["mu"], lambda: post.predictive("w"), lambda: post.log_evidence):
        with pytest.raises(pmc.NotConjugateError, match="'sigma'"):
            ask()
    for name in ("sigma", "odds"):
        with pytest.raises(pmc.NotConjugateError, match=r"`post.sample\(\)` gives its draws"):
            post[name]
    with pytest.raises(KeyError, match="rtae"):
        post["rtae"]


def test_a_posterior_does_not_follow_set_data():
    model = build("poisson")
    post, expected = pmc.posterior(model), pmc.posterior(build("poisson"))
    pm.set_data({"count": 9 + COLUMNS["count"], "x": 2 * COLUMNS["x"]}, model=model)
    assert_same(post.update({"y": COLUMNS["count"]}), expected.update({"y": COLUMNS["count"]}))
    np.testing.assert_array_equal(
        post.sample(5, quiet=True)["observed_data"]["y"], COLUMNS["count"]
    )


def test_batches_as_people_pass_them():
    post = pmc.posterior(build("poisson"))
    clean = post.update({"y": np.array([1, 0]), "g": np.array([2, 0]), "x": np.array([1.0, 2.0])})
    frame = pd.DataFrame(
        {"count": pd.array([1, None, 0], "Int64"), "g": [2.0, 1, 0], "x": [1, np.nan, 2]}
    )
    assert_same(post.update(frame), clean)
    assert_same(post.update({"y": [True, False], "g": (2, -3), "x": pd.Series([1, 2])}), clean)


@pytest.mark.parametrize(
    "data, message",
    [
        ({"cuont": [1]}, "'cuont'.*Did you mean 'count'"),
        ({"y": [1, 2]}, r"'y' have shape \(2,\).*\(14,\)"),
        ({"y": [1, 2], "g": [0, 1], "x": [1, 2, 3]}, r"'x' \(3,\)"),
        ({"y": [1.5], "g": [0], "x": [1]}, "'y' is 1.5.*whole number"),
        ({"y": [1, -1], "g": [0, 0], "x": [1, 1]}, r"'y' at position \[1\]"),
        ({"y": [1], "g": [3], "x": [1]}, "index 3"),
        ({"y": [1, 1], "g": [0, 0], "x": [1, np.nan]}, r"'y' at position \[1\] is nan"),
        ({"y": ["a"], "g": [0], "x": [1]}, "'y' are not"),
        ({"g": [0], "x": [1]}, "no observed variable"),
    ],
)
def test_bad_batches(data, message):
    with pytest.raises(pmc.InvalidModelError, match=message):
        pmc.posterior(build("poisson")).update(data)


def test_a_batch_cannot_change_the_prior():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("z", pm.Data("a", 2.0), 1), observed=[1])
    with pytest.raises(pmc.InvalidModelError, match="'a' sets the prior of 'z'"):
        pmc.posterior(model).update({"y": [1], "a": 3})


def test_the_summary_of_many_groups_does_not_grow(rng):
    def groups(g, y):
        with pm.Model() as model:
            mean = pm.Normal("m") + pm.Normal("z", shape=300)[pm.Data("g", g)]
            pm.Normal("y", mean, 1, observed=pm.Data("seen", y))
        return pmc.posterior(model)

    g, y = rng.integers(300, size=20_000), rng.normal(size=20_000)
    post = groups(g[:0], y[:0]).update(
        {"g": a, "y": b} for a, b in zip(np.split(g, 10), np.split(y, 10))
    )
    assert_same(post, groups(g, y))
    design = np.c_[np.ones(len(g)), np.eye(300)[g]]
    covariance = np.linalg.inv(design.T @ design + np.eye(301))[1:, 1:]
    np.testing.assert_allclose(post["z"].params["cov"], covariance, atol=1e-12)
    assert max(getattr(x, "matrix", g[:0]).shape[0] for x in post._known.seen.values()) <= 6 * 300


def test_dask_on_a_cluster():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        for case in ("poisson", "regression", "bounded mean"):
            model = build(case, slice(0))
            frame = dd.from_pandas(pd.DataFrame(batch(model, slice(None))), npartitions=10)
            assert_same(pmc.posterior(model).update(frame), pmc.posterior(build(case)))
        assert_same(pmc.posterior(model).update(frame.assign(extra=1)), pmc.posterior(build(case)))


@pytest.mark.parametrize(
    "prior, observe",
    [
        (
            lambda: pm.Beta("z", 2, 3),
            lambda z: pm.NegativeBinomial("y", n=2.5, p=z, observed=[1, 0]),
        ),
        (lambda: pm.Beta("z", 2, 3), lambda z: pm.Geometric("y", z, observed=[1, 2])),
        (lambda: pm.Dirichlet("z", [1, 2, 3]), lambda z: pm.Categorical("y", z, observed=[1, 2])),
    ],
)
def test_a_cdf_sums_the_probabilities(prior, observe):
    with pm.Model():
        observe(prior())
        form = pickle.loads(pickle.dumps(pmc.posterior().predictive("y")))
    expected = np.cumsum(np.exp(form.logp(np.arange(-1, 5))))
    np.testing.assert_allclose(form.cdf([*np.arange(-0.5, 5), np.inf]), [*expected, 1], atol=1e-14)


@pytest.mark.parametrize(
    "prior, observe",
    [
        (lambda: pm.Uniform("z", 0.2, 0.6), lambda z: pm.Binomial("y", 9, z, observed=8)),
        (lambda: pm.Uniform("z", 0.5, 2), lambda z: pm.Normal("y", 0, z, observed=Y)),
        (lambda: pm.VonMises("z", 3, 1), lambda z: pm.VonMises("y", z, 2, observed=[2.5])),
    ],
)
def test_a_cdf_integrates_the_density(prior, observe):
    with pm.Model():
        observe(prior())
        form = pmc.posterior()["z"]
    start, x = (-np.pi, 1.0) if form.family == "VonMises" else form.quantile([0, 0.3]).values
    expected = integrate.quad(lambda z: np.exp(form.logp(z)), start, x)[0]
    np.testing.assert_allclose(form.cdf([-9, x, 9]), [0, expected, 1], atol=1e-9)
