"""Many ways to write one posterior, and near misses that must be refused."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.xtensor.signal import convolve1d
from scipy import stats

import pymc_conjugate as pmc
from tests.references import joint_logp

GROUP, COUNTS = np.array([2, 0, 2, 2, 0]), np.array([5, 0, 7, 2, 1])
EXPOSURE = np.array([0.5, 2.0, 1.0, 3.0, 0.25])
ONE_HOT = np.eye(3)[GROUP]


def params(model, name="z"):
    return [x.values for x in pmc.posterior(model)[name].params.values()]


RATES = {
    "plain": lambda z: z[GROUP] * EXPOSURE,
    "negative index": lambda z: EXPOSURE * z[GROUP - 3],
    "list": lambda z: z[GROUP.tolist()] / (1 / EXPOSURE),
    "containers": lambda z: z[pm.Data("g", GROUP)] * pm.Data("e", EXPOSURE),
    "deterministics": lambda z: pm.Deterministic(
        "b", pm.Deterministic("a", 2 * z)[GROUP] * EXPOSURE / 2
    ),
    "log link": lambda z: pt.exp(pt.log(z)[GROUP] + np.log(EXPOSURE)),
    "dummies": lambda z: ONE_HOT @ z * EXPOSURE,
    "summed dummies": lambda z: (ONE_HOT * z).sum(axis=1) * EXPOSURE,
    "stack": lambda z: pt.stack([z[g] * e for g, e in zip(GROUP, EXPOSURE)]),
    "switch": lambda z: pt.switch(GROUP == 2, z[2], z[0]) * EXPOSURE,
    "masks": lambda z: ((GROUP == 2) * z[2] + (GROUP == 0) * z[0]) * EXPOSURE,
    "boolean": lambda z: pt.tile(z, (5, 1))[ONE_HOT == 1] * EXPOSURE,
    "transposed": lambda z: (z[:, None] * EXPOSURE).T.reshape((15,))[3 * np.arange(5) + GROUP],
    "sum of like terms": lambda z: z[GROUP] * (EXPOSURE - 0.1) + 0.1 * z[GROUP],
    "roots": lambda z: pt.sqrt((z[GROUP] * EXPOSURE) ** 2),
    "set": lambda z: pt.full(5, z[2])[GROUP == 0].set(z[0]) * EXPOSURE,
}


@pytest.mark.parametrize("case", RATES)
def test_rates(case):
    with pm.Model() as model:
        pm.Poisson("y", RATES[case](pm.Gamma("z", 2, 0.5, shape=3)), observed=COUNTS)
    np.testing.assert_allclose(params(model), [2 + COUNTS @ ONE_HOT, 0.5 + EXPOSURE @ ONE_HOT])


PRIORS = {
    "chi squared": (lambda: pm.ChiSquared("z", 5), [2.5, 0.5]),
    "exponential by scale": (lambda: pm.Exponential("z", scale=4.0), [1, 0.25]),
    "mean and sd": (lambda: pm.Gamma("z", mu=2.0, sigma=0.5), [16, 8]),
    "initval": (lambda: pm.Gamma("z", 2, 4, initval=3.0), [2, 4]),
    "no transform": (lambda: pm.Gamma("z", 2, 4, default_transform=None), [2, 4]),
}


@pytest.mark.parametrize("case", PRIORS)
def test_priors(case):
    with pm.Model() as model:
        pm.Poisson("y", PRIORS[case][0](), observed=COUNTS)
    np.testing.assert_allclose(params(model), np.add(PRIORS[case][1], [15, 5]))


OUTCOMES = [1, 0, 1, 1]


@pytest.mark.parametrize(
    "data",
    [
        OUTCOMES,
        np.array(OUTCOMES, bool),
        np.array(OUTCOMES, float),
        np.array(OUTCOMES, "uint8"),
        pd.Series(OUTCOMES, index=list("abcd")),
        pd.Series([*OUTCOMES, np.nan]),
        np.ma.masked_equal([*OUTCOMES, 9], 9),
    ],
    ids=["list", "bool", "float", "uint8", "series", "nan", "masked"],
)
def test_data_as_people_pass_it(data):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        pm.Bernoulli("y", pm.Beta("z", 2, 3), observed=data)
    np.testing.assert_array_equal(params(model), [5, 4])


def test_complements_mixed_with_constants():
    with pm.Model() as model:
        z = pm.Beta("z", 2, 3)
        pm.Binomial("y", 10, pt.stack([z, 1 - z, 0.3, -z + 1]), observed=[7, 2, 5, 1])
        pm.Multinomial("w", 5, pt.stack([z**2, 2 * z * (1 - z), (1 - z) ** 2]), observed=[2, 2, 1])
    np.testing.assert_array_equal(params(model), [2 + 7 + 8 + 9 + 6, 3 + 3 + 2 + 1 + 4])
    pmc.testing.check_model(model)


def test_two_priors_share_a_likelihood():
    with pm.Model() as model:
        rates = pt.stack(
            [pm.Gamma("a", 1, 1), 1 / pm.InverseGamma("b", 2, 2), pm.Exponential("z", 3)]
        )
        pm.Poisson("y", rates[[0, 1, 2, 2, 1]], observed=COUNTS)
    np.testing.assert_allclose([params(model, name) for name in "abz"], [[6, 2], [3, 4], [10, 5]])


def test_a_likelihood_written_as_a_potential():
    with pm.Model() as model:
        z = pm.Beta("z", 2, 3, shape=3)
        pm.Potential("y", COUNTS * pt.log(z[GROUP]) + (9 - COUNTS) * pt.log1p(-z)[GROUP])
    np.testing.assert_allclose(params(model), [2 + COUNTS @ ONE_HOT, 3 + (9 - COUNTS) @ ONE_HOT])


def test_a_custom_distribution_that_only_reparameterises():
    def dist(rate, size):
        return pm.Poisson.dist(2 * rate, size=size)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Gamma("z", 2, 1), dist=dist, observed=COUNTS)
    np.testing.assert_array_equal(params(model), [17, 11])


def test_nested_names_do_and_observe():
    with pm.Model("top") as model, pm.Model("sub"):
        pm.Poisson("y", pm.Gamma("z", pm.HalfNormal("a"), 2), shape=5)
    name = "top::sub::{}".format
    changed = pm.observe(pm.do(model, {name("a"): 3.0}), {name("y"): COUNTS})
    np.testing.assert_array_equal(params(changed, name("z")), [18, 7])
    assert set(pmc.sample(10, model=changed, quiet=True)["posterior"]) >= {name("z")}


def test_labelled_tensors(no_pymc_sampler):
    y = np.arange(6.0).reshape(3, 2)
    with pm.Model(coords={"g": ["a", "b"], "h": [1, 2, 3]}) as model:
        a = pmd.Normal("a", 0, 2, dims="g")
        z = pmd.Normal("z", a, pmd.HalfNormal("s"), dims=("g", "h"))
        pmd.Deterministic("double", 2 * z.transpose("h", "g"))
        pmd.Normal(
            "y",
            z * pmd.Data("x", [1.0, 2, 3], dims="h"),
            1,
            observed=pmd.as_xtensor(y, dims=("h", "g")),
        )
    with pm.Model() as plain:
        z = pm.Normal("z", pm.Normal("a", 0, 2, shape=(2, 1)), pm.HalfNormal("s"), shape=(2, 3))
        pm.Normal("y", z * [1, 2, 3], 1, observed=y.T)
    ours, twin = (pmc.log_evidence(m, random_seed=1) for m in (model, plain))
    assert ours == pytest.approx(twin, abs=5 * ours.standard_error)
    idata = pmc.sample(100, model=model, quiet=True)
    posterior = idata["posterior"]
    assert posterior["z"].dims == ("chain", "draw", "g", "h")
    np.testing.assert_array_equal(posterior["double"], 2 * posterior["z"].values.mT)
    assert (
        pmc.sample_posterior_predictive(idata, model)["posterior_predictive"]["y"].sizes["h"] == 3
    )


def test_a_labelled_covariance_in_a_container(no_pymc_sampler):
    cov, y = np.eye(3) + 0.3, np.array([0.5, -1, 2])
    with pm.Model(coords={"k": range(3), "l": range(3)}) as model:
        scaled = pmd.Data("cov", cov, dims=("k", "l")) * pmd.HalfNormal("s")
        zero = pmd.as_xtensor(np.zeros(3), dims=("k",))
        z = pmd.MvNormal("z", zero, cov=scaled, core_dims=("k", "l"))
        pmd.Normal("y", z, 1, observed=pmd.as_xtensor(y, dims=("k",)))
    exact = stats.multivariate_normal.logpdf(y, cov=0.7 * cov + np.eye(3))
    collapsed = joint_logp(pmc.collapse(model))
    assert collapsed({"s": 0.7}) == pytest.approx(exact + stats.halfnorm.logpdf(0.7))
    assert pmc.sample(20, model=model, quiet=True)["posterior"]["z"].sizes["k"] == 3


def test_labelled_tensors_with_bounded_priors():
    with pm.Model(coords={"g": ["a", "b", "c"], "row": range(5)}) as model:
        index = pmd.as_xtensor(GROUP, dims=("row",))
        tau = pmd.Gamma("z", 2, 0.5, dims="g")
        pmd.Normal(
            "y", 0, tau.isel(g=index) ** -0.5, observed=pmd.as_xtensor(EXPOSURE, dims=("row",))
        )
        pmd.Uniform("unused", 0, 1)
    np.testing.assert_allclose(
        params(model), [2 + ONE_HOT.sum(0) / 2, 0.5 + EXPOSURE**2 @ ONE_HOT / 2]
    )
    assert list(pmc.posterior(model)["z"].mean()["g"].values) == ["a", "b", "c"]


def gamma(**kwargs):
    return pm.Gamma("z", 2, 1, **kwargs)


REFUSED = {
    "offset": (lambda: pm.Poisson("y", gamma() + 1, observed=3), "added"),
    "clip": (lambda: pm.Poisson("y", pt.clip(gamma(), 0, 1e6), observed=3), "clip"),
    "square": (lambda: pm.Poisson("y", gamma() ** 2, observed=3), "power"),
    "on sigma": (lambda: pm.Normal("y", 0, gamma(), observed=3), "on `sigma` of 'y'; on `tau`"),
    "chained transform": (
        lambda: pm.Poisson("y", gamma(transform=transforms.log), observed=3),
        "transform",
    ),
    "own interval": (
        lambda: pm.Bernoulli(
            "y", pm.Uniform("z", 0, 1, default_transform=transforms.Interval(0, 0.5)), observed=1
        ),
        "transform",
    ),
    "both parameters": (lambda: pm.Gamma("y", (z := gamma()), z, observed=3), "more than one"),
    "scaled probability": (
        lambda: pm.Bernoulli("y", 0.9 * pm.Beta("z", 1, 1), observed=1),
        "multiplied",
    ),
    "potential": (
        lambda: (
            pm.Poisson("y", (z := gamma()), observed=3),
            pm.Potential("p", pt.switch(z > 1, 0, -1.0)),
        ),
        "Potential 'p'",
    ),
    "left censored": (
        lambda: pm.Censored("y", pm.Exponential.dist(gamma()), 1, None, observed=1),
        "Censored",
    ),
    "scaled likelihood": (lambda: pm.Poisson("y", gamma(), observed=[3], total_size=9), "'y'"),
    "two thinnings": (
        lambda: pm.Binomial("y", pm.Poisson("z", 5), 0.5, observed=[1, 2]),
        "does not hold",
    ),
    "custom normal": (
        lambda: pm.CustomDist(
            "y", pm.Normal("z"), logp=lambda y, m: -abs(y - m), class_name="Normal", observed=1
        ),
        "'y'",
    ),
    "wishart as covariance": (
        lambda: pm.MvNormal("y", [0, 0], cov=pm.Wishart("z", 4, np.eye(2)), observed=[1, 2]),
        "as `tau`",
    ),
    "heavy tails": (
        lambda: pm.StudentT("y", 3, mu=pm.Normal("z"), sigma=1, observed=1),
        "with a Normal there",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_near_misses_are_refused_with_the_reason(case):
    with pm.Model() as model:
        REFUSED[case][0]()
    plan = pmc.explain(model)
    assert plan.sampled == ("z",)
    assert REFUSED[case][1] in plan.reasons["z"]
    with pytest.raises(pmc.NotConjugateError, match="'z'"):
        pmc.posterior(model)


def test_deep_graphs_and_many_variables():
    with pm.Model() as model:
        state = pm.Normal("z")
        for _ in range(1500):
            state = state + 0.001
        pm.Normal("y", state, 1, observed=2.5)
        for i in range(100):
            pm.Poisson(f"y{i}", pm.Gamma(f"z{i}", 1, 1), observed=i)
    np.testing.assert_allclose(params(model), [0.5, 0.5**0.5], rtol=1e-5)
    np.testing.assert_allclose(params(model, "z99"), [100, 2])


def test_frozen_dims_change_no_plan():
    """As in a marketing mix model, whose spending is carried over by a convolution."""
    spend, y = np.random.default_rng(0).gamma(2, size=(2, 30))
    with pm.Model(coords={"date": range(30), "lag": range(3), "padded": range(32)}) as model:
        weights = pmd.Beta("decay", 1, 3) ** pmd.as_xtensor(np.arange(3), dims=("lag",))
        padded = pmd.Data("spend", np.append([0, 0], spend), dims="padded")
        carried = convolve1d(padded, weights, mode="valid", dims=("padded", "lag"))
        mean = pmd.Normal("base") + pmd.Normal("gain") * carried.rename(padded="date")
        pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=pmd.Data("seen", y, dims="date"))
    plans = [pmc.explain(own) for own in (model, freeze_dims_and_data(model))]
    assert [set(plan.collapsed) for plan in plans] == [{"base", "gain"}] * 2
    assert plans[0].methods == plans[1].methods
