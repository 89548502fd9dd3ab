import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import integrate

import pymc_conjugate as pmc
from tests.references import joint_logp


def rate(shape=()):
    return pm.Gamma("z", 2, 1, shape=shape)


def after_set_data(value):
    pm.Poisson("y", pm.Gamma("z", pm.Data("a", 1.0), 1), observed=[1])
    pm.set_data({"a": value})


BAD = {
    "negative count": (
        lambda: pm.Poisson("y", rate(), observed=[1, 2, -3]),
        r"'y' at position \[2\] is -3",
    ),
    "above n": (
        lambda: pm.Binomial("y", [4, 4], pm.Beta("z", 1, 1), observed=[1, 5]),
        r"'y' at position \[1\] is 5.*between 0 and n",
    ),
    "bernoulli": (
        lambda: pm.Bernoulli("y", pm.Beta("z", 1, 1), observed=[2, 1]),
        r"'y' at position \[0\].*0 or 1",
    ),
    "category": (
        lambda: pm.Categorical("y", pm.Dirichlet("z", [1, 1]), observed=[0, 2]),
        r"'y' at position \[1\]",
    ),
    "multinomial": (
        lambda: pm.Multinomial("y", 3, pm.Dirichlet("z", [1, 1]), observed=[[1, 2], [1, 1]]),
        r"'y' at position \[1, 0\].*sum to n",
    ),
    "infinity": (
        lambda: pm.Normal("y", pm.Normal("z"), 1, observed=[0, np.inf]),
        r"'y' at position \[1\] is inf",
    ),
    "lognormal zero": (
        lambda: pm.LogNormal("y", pm.Normal("z"), 1, observed=[1, 0]),
        r"'y' at position \[1\].*positive",
    ),
    "nan covariate": (
        lambda: pm.Normal(
            "y", np.array([[1, 2], [np.nan, 1]]) @ pm.Normal("z", shape=2), 1, observed=[0, 1]
        ),
        r"covariate.*'y' at position \[1, 0\] is nan",
    ),
    "nan covariate, nothing conjugate": (
        lambda: pm.Bernoulli("y", logit_p=np.array([1, np.nan]) * pm.Normal("z"), observed=[0, 1]),
        r"'y' at position \[1\] is nan",
    ),
    "infinite covariate": (
        lambda: pm.Normal("y", np.array([1, np.inf]) * pm.Normal("z"), 1, observed=[0, 1]),
        r"'y' at position \[1\] is inf",
    ),
    "negative exposure": (
        lambda: pm.Poisson("y", rate() * np.array([1, -2]), observed=[1, 0]),
        r"exposure.*'y' at position \[1\] is -2",
    ),
    "count without exposure": (
        lambda: pm.Poisson("y", rate() * np.array([1, 0]), observed=[1, 3]),
        r"exposure.*'y' at position \[1\]",
    ),
    "prior": (
        lambda: pm.Bernoulli("y", pm.Beta("z", [1, -1], 1), observed=[0, 1]),
        r"alpha of 'z' at position \[1\] is -1",
    ),
    "prior after set_data": (lambda: after_set_data(0.0), "alpha of 'z' is 0"),
    "noise": (
        lambda: pm.Normal("y", pm.Normal("z"), [1, 0], observed=[0, 1]),
        r"sigma of 'y' at position \[1\]",
    ),
    "negative weight": (
        lambda: pm.Normal("y", pm.Normal("m"), rate() * np.array([1, -1]), observed=[0, 1]),
        r"scale of 'y' at position \[1\]",
    ),
    "covariance": (
        lambda: pm.MvNormal("y", pm.Normal("z", shape=2), [[1, 2], [2, 1]], observed=[0, 1]),
        "cov of 'y'.*positive definite",
    ),
    "wishart scale": (
        lambda: pm.MvNormal(
            "y", [0, 0], tau=pm.Wishart("z", 3, np.array([[1.0, 2], [2, 1]])), observed=[0, 1]
        ),
        "V of 'z'.*positive definite",
    ),
    "index": (
        lambda: pm.Poisson("y", rate(2)[pm.Data("g", [0, 1, 2])], observed=[1, 1, 1]),
        r"'y': index 2 at position \[2\].*'z'",
    ),
    "flat without data": (
        lambda: pm.Normal("y", pm.Flat("z", shape=2)[0], 1, observed=1),
        "improper.*'z'",
    ),
    "flat scale": (lambda: pm.Normal("y", 0, pm.HalfFlat("z"), observed=1), "'z' is improper"),
    "flat mean and scale": (
        lambda: pm.Normal("y", pm.Flat("m"), pm.HalfFlat("z"), observed=[1, 2]),
        "'z' is improper",
    ),
    "unused flat": (lambda: pm.HalfFlat("z"), "improper.*'z'"),
}


@pytest.mark.parametrize("case", BAD)
@pytest.mark.parametrize("call", [pmc.sample, pmc.posterior])
def test_bad_input_is_named(case, call, no_pymc_sampler):
    build, message = BAD[case]
    with pm.Model():
        build()
        with pytest.raises(pmc.InvalidModelError, match=message):
            call()


def test_empty_data_gives_the_prior():
    empty = np.zeros(0)
    with pm.Model() as model:
        pm.Poisson("y", rate(), observed=empty)
        pm.Normal("w", pm.Normal("mu", 1, 2), 1, observed=empty)
        pm.Categorical("c", pm.Dirichlet("p", [1, 2]), observed=empty)
        tau = pm.Gamma("tau", 3, 2)
        pm.Normal("v", pm.Normal("m", 1, tau=tau), tau=tau, observed=empty)
    post = pmc.posterior(model)
    assert post.log_evidence == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(post.summary()["mean"], [2, 1, 1 / 3, 2 / 3, 1.5, 1])
    assert pmc.sample(20, model=model, quiet=True)["posterior"].sizes["draw"] == 20


def test_zero_exposure_with_a_zero_count_is_valid():
    with pm.Model() as model:
        pm.Poisson("y", rate(2) * np.array([0, 2]), observed=[0, 3])
    np.testing.assert_array_equal(pmc.posterior(model)["z"].params["beta"], [1, 3])


def test_a_nan_in_a_branch_not_taken_is_valid():
    x = np.array([1.0, np.nan])
    with pm.Model() as model:
        pm.Normal("y", pm.math.switch(np.isnan(x), 0, x * pm.Normal("z")), 1, observed=[2, 1])
    assert float(pmc.posterior(model)["z"].mean()) == pytest.approx(1)


@pytest.mark.parametrize(
    "kwargs, error, message",
    [
        ({"keep": ["zz"]}, ValueError, "'zz'"),
        ({"var_names": ["zz"]}, ValueError, "zz"),
        ({"chian": 2}, TypeError, "chian"),
        ({"chains": 0}, ValueError, "chains"),
        ({"random_seed": -1}, ValueError, "random_seed"),
        ({"draws": 10**12}, MemoryError, "'z'.*var_names"),
    ],
)
def test_bad_keywords(kwargs, error, message):
    with pm.Model():
        pm.Poisson("y", rate(), observed=1)
        with pytest.raises(error, match=message):
            pmc.sample(**kwargs)


@pytest.mark.parametrize(
    "add",
    [
        lambda a: pm.Gamma("y", a, pm.Gamma("rate", 2, 1), observed=[2.0, 0.0]),
        lambda a: pm.Weibull("y", a, 1, observed=[2.0, 0.0]),
        lambda a: pm.Beta("y", a, 2, observed=[0.5, 0.0]),
        lambda a: pm.HalfCauchy("y", a, observed=[1.0, -1.0]),
        lambda a: pm.Wald("y", a, 1, observed=[1.0, 0.0]),
        lambda a: pm.Potential("y", a * np.array([1.0, np.nan])),
        lambda a: pm.Potential("y", pm.math.constant(np.array([0.0, np.nan]))),
    ],
)
@pytest.mark.parametrize("call", [pmc.sample, pmc.log_evidence])
def test_data_that_no_parameters_make_possible(add, call):
    with pm.Model():
        add(pm.HalfNormal("a", 3))
        pm.Poisson("count", pm.Gamma("other", 1, 1), observed=2)
        with pytest.raises(pmc.InvalidModelError, match=r"'y' at position \[1\]") as refusal:
            call()
    assert refusal.value.variable == "y"


@pytest.mark.parametrize(
    "add",
    [
        lambda a: pm.Gamma("y", 1, a, observed=[2.0, 0.0]),
        lambda a: pm.Censored("y", pm.Weibull.dist(2, a), None, [0.0, 9], observed=[0.0, 2]),
        lambda a: pm.Censored("y", pm.Pareto.dist(a, 2), None, [1.0, 9], observed=[1.0, 3]),
        lambda a: pm.Censored("y", pm.Exponential.dist(a), [2.0, 0], [2.0, 9], observed=[2.0, 1]),
        lambda a: pm.Truncated("y", pm.Poisson.dist(a), [2, 0], [2, 9], observed=[2, 1]),
        lambda a: pm.DiscreteUniform("y", 3, 3, observed=[3, 3]),
    ],
)
def test_whatever_pymc_accepts_is_accepted(add):
    with pm.Model() as model:
        add(pm.Gamma("a", 3, 2))
    logp = joint_logp(model)
    exact = integrate.quad(lambda a: np.exp(logp({"a": a})), 0, 30)[0]
    found = pmc.log_evidence(model, random_seed=1)
    assert found == pytest.approx(np.log(exact), abs=1e-5 + 4.5 * found.standard_error)


def test_single_precision_draws_stay_inside_the_support():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Poisson("counts", pm.Gamma("rate", 0.01, 1), observed=[0])
        pm.Binomial("wins", 3, pm.Beta("p", 1, 0.01), observed=3)
        pm.Deterministic("log_future", pm.math.log(pm.Gamma("future", 0.001, 1)))
        found = pmc.sample(quiet=True, random_seed=1)["posterior"]
    assert found["rate"].dtype == "float32" and found["rate"].min() > 0 and found["p"].max() < 1
    assert found["future"].min() > 0 and np.isfinite(found["log_future"]).all()
