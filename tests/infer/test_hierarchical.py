"""Collapsed densities, and the samplers for what remains."""

import logging

import arviz as az
import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate.infer.adaptation import Adaptation
from pymc_conjugate.infer.driver import drive
from pymc_conjugate.infer.independence import Independence
from pymc_conjugate.infer.method import Job, Unreliable
from pymc_conjugate.plan.planner import make_plan
from pymc_conjugate.rules import registry
from pymc_conjugate.workers import Workers
from tests.references import (
    ROUNDING,
    assert_follows,
    grid_marginals,
    joint_logp,
    prefer_gibbs,
    recovered_at,
)
from tests.rules.test_rules import label

TRIALS, WINS = np.array([30, 0, 25, 40, 12, 33]), np.array([9, 0, 3, 22, 5, 10])


def beta_binomial():
    with pm.Model(coords={"team": list("abcdef")}) as model:
        mean, size = pm.Beta("mean", 2, 2), pm.HalfCauchy("size", 10)
        p = pm.Beta("p", mean * size, (1 - mean) * size, dims="team")
        pm.Deterministic("odds", p / (1 - p), dims="team")
        pm.Deterministic("log_size", pt.log(size))
        pm.Binomial("y", TRIALS, p, observed=WINS, dims="team")
    return model


def beta_binomial_grid():
    def log_density(mean, log_size):
        size = np.exp(log_size)
        fit = stats.betabinom(TRIALS, (mean * size)[..., None], ((1 - mean) * size)[..., None])
        prior = stats.beta(2, 2).logpdf(mean) + stats.halfcauchy(scale=10).logpdf(size) + log_size
        return prior + fit.logpmf(WINS).sum(-1)

    return grid_marginals(log_density, np.linspace(0.001, 0.999, 500), np.linspace(-5, 16, 600))


def sample(model, **kwargs):
    return pmc.sample(model=model, **{"chains": 4, "random_seed": 3, "quiet": True} | kwargs)


def assert_matches_grid(idata):
    cdfs = beta_binomial_grid()[1]
    assert_follows(idata["posterior"]["mean"], *cdfs[0])
    assert_follows(idata["posterior"]["log_size"], *cdfs[1])


def test_the_uncompiled_sampler(no_pymc_sampler):
    idata = sample(beta_binomial())
    assert_matches_grid(idata)
    assert az.ess(idata).to_dataset().to_array().min() > 2000
    assert set(idata["sample_stats"].data_vars) == {"lp", "acceptance_rate", "diverging"}


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_a_named_sampler_runs_on_the_collapsed_model(sampler):
    idata = sample(
        beta_binomial(),
        nuts_sampler=sampler,
        chains=2,
        cores=1,
        initvals={"p": np.full(6, 0.5), "size": 3.0},
    )
    assert "energy" in idata["sample_stats"]
    assert_matches_grid(idata)


def test_collapse_find_map_and_recover():
    model = beta_binomial()
    collapsed = pmc.collapse(model)
    assert [v.name for v in collapsed.free_RVs + collapsed.deterministics] == [
        "mean",
        "size",
        "log_size",
    ]
    best = pm.find_MAP(model=collapsed, progressbar=False)
    logp = joint_logp(collapsed)
    assert all(logp(best) > logp(best | {"mean": best["mean"] + step}) for step in (-0.01, 0.01))
    posterior = recovered_at(model, {"mean": 0.3, "size": 10.0})["posterior"]
    exact = stats.beta(3 + WINS, 7 + TRIALS - WINS)
    assert stats.kstest(exact.cdf(posterior["p"].values).ravel(), "uniform").pvalue > 1e-3
    np.testing.assert_allclose(posterior["odds"], posterior["p"] / (1 - posterior["p"]))
    assert list(posterior["team"].values) == list("abcdef")
    assert "p" in pmc.collapse(model, keep=["p"]).named_vars


@pytest.mark.parametrize("size", [1e-3, 10, 1e8, 1e16])
def test_density_and_gradient_at_any_concentration(size):
    def exact(log_size):
        total = mpmath.exp(log_size)
        a, b = total * mpmath.mpf(0.25), total * mpmath.mpf(0.75)
        terms = (
            mpmath.binomial(n, y) * mpmath.rf(a, y) * mpmath.rf(b, n - y) / mpmath.rf(total, n)
            for n, y in zip(TRIALS.tolist(), WINS.tolist())
        )
        return mpmath.log(mpmath.fprod(terms))

    with pm.Model() as model:
        total = pt.exp(pm.Flat("log_size"))
        pm.Binomial("y", TRIALS, pm.Beta("p", total / 4, 3 * total / 4, shape=6), observed=WINS)
    collapsed, point = pmc.collapse(model), {"log_size": np.log(size)}
    with mpmath.workdps(60):
        value, slope = exact(mpmath.log(size)), mpmath.diff(exact, mpmath.log(size))
    assert collapsed.compile_logp()(point) == pytest.approx(float(value), abs=1e-9)
    assert collapsed.compile_dlogp()(point)[0] == pytest.approx(float(slope), abs=1e-9)


def test_zero_exposure_has_a_finite_gradient():
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("a", 1), 2, shape=3) * pt.exp(pm.Normal("b"))
        pm.Poisson("y", rate[[0, 1]] * np.array([0, 2]), observed=[0, 3])
    collapsed = pmc.collapse(model)
    exact = stats.nbinom(1.5, 0.5).logpmf(3) + stats.expon.logpdf(1.5) + stats.norm.logpdf(0)
    assert joint_logp(collapsed)({"a": 1.5, "b": 0}) == pytest.approx(exact, abs=ROUNDING)
    assert np.isfinite(collapsed.compile_dlogp()(collapsed.initial_point())).all()


@pytest.mark.parametrize("family", registry.FAMILIES, ids=label)
def test_every_family_under_a_hyperparameter(family):
    """A parameter of the prior is scaled by a variable."""
    model = next(pmc.testing.examples(family))
    with pm.Model() as scaled:
        h = pm.Beta("h", 30, 1.5)
        node = model["z"].owner
        inputs = list(node.inputs)
        at = 2 + (family.distribution in (pm.Binomial, pm.BetaBinomial, pm.Wishart))
        if family.distribution in (pm.Uniform, pm.Multinomial, pm.HalfFlat):
            pytest.skip("the prior has no parameter that may vary freely")
        at += family.distribution is pm.HalfNormal
        inputs[at] = inputs[at] * h
        if isinstance(family.distribution, tuple):
            rv = pm.Truncated.dist(node.op.base_rv_op(*inputs[2:-2]), *inputs[-2:])
        else:
            rv = node.op.make_node(*inputs).outputs[model["z"].index]
        z = scaled.register_rv(rv, "z")
        next(pmc.testing.pairs(family))[1](
            z if family.exponent in (1, None) else z**family.exponent
        )
    assert pmc.explain(scaled).collapsed == ("z",)
    pmc.testing.check_model(scaled, draws=5000)
    fixed = pmc.log_evidence(model) + stats.beta(30, 1.5).logpdf(1 - 1e-9)
    assert joint_logp(pmc.collapse(scaled))({"h": 1 - 1e-9}) == pytest.approx(fixed, abs=1e-5)


def test_a_child_that_stays_keeps_its_support():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 2)
        wait, count = pm.Exponential("wait", rate), pm.Poisson("count", rate)
        pm.StudentT("y", 4, mu=wait + count, sigma=1, observed=1)
    exact = (
        stats.lomax(3, scale=2).logpdf(0.7)
        + stats.nbinom(4, 2.7 / 3.7).logpmf(2)
        + stats.t(4).logpdf(1.7)
    )
    logp = joint_logp(pmc.collapse(model))
    assert logp({"wait": 0.7, "count": 2}) == pytest.approx(exact, abs=ROUNDING)
    assert logp({"wait": 0.7, "count": -1}) == -np.inf


def test_a_sampled_category():
    with pm.Model() as model:
        k = pm.Categorical("k", pm.Dirichlet("w", [1, 2, 3]), shape=2)
        pm.Normal("y", k, 1, observed=[0.5, 1.5])
    exact = np.log(3 / 6 * 4 / 7) + stats.norm.logpdf([1.5, 0.5]).sum()
    assert joint_logp(pmc.collapse(model))({"k": [2, 2]}) == pytest.approx(exact, abs=ROUNDING)
    assert pmc.explain(model).methods == {"k": "enumeration"}


def test_of_exclusive_eliminations_the_larger_wins():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("load", 2, pm.Gamma("rate", 1, 1), shape=6), observed=WINS)
    assert pmc.explain(model).collapsed == ("load",)


@pytest.mark.parametrize("spelling", ["switch", "index"])
def test_a_change_point_is_enumerated(spelling, no_pymc_sampler):
    y, t = np.array([4, 5, 3, 6, 1, 2, 0, 1]), np.arange(8)
    with pm.Model() as model:
        cut, rates = pm.DiscreteUniform("cut", 0, 8), pm.Exponential("rates", 0.5, shape=2)
        rate = (
            pt.switch(t < cut, rates[0], rates[1])
            if spelling == "switch"
            else rates[(t >= cut).astype(int)]
        )
        pm.Poisson("y", rate, observed=y)

    def side(x):
        return special.gammaln(1 + x.sum()) - (1 + x.sum()) * np.log(0.5 + len(x)) + np.log(0.5)

    logs = (
        np.array([side(y[:k]) + side(y[k:]) for k in range(9)])
        - special.gammaln(y + 1).sum()
        - np.log(9)
    )
    assert pmc.log_evidence(model) == pytest.approx(special.logsumexp(logs), abs=ROUNDING)
    posterior = sample(model)["posterior"]
    assert_follows(posterior["cut"], np.arange(9), special.softmax(logs).cumsum())
    early = posterior["rates"].values[posterior["cut"].values == 4, 0]
    assert stats.kstest(early, stats.gamma(19, scale=1 / 4.5).cdf).pvalue > 1e-3


def test_other_discrete_variables_use_pymcs_steps():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 7), pm.Beta("p", 6, 4), observed=[3, 4])
    n = np.arange(4, 60)
    logs = (
        stats.poisson(7).logpmf(n)
        + np.log(special.comb(n, 3) * special.comb(n, 4))
        + special.betaln(13, 2 * n - 3)
    )
    assert pmc.explain(model).methods == {"n": "pymc"}
    assert_follows(
        sample(model, cores=1, draws=2000)["posterior"]["n"], n, special.softmax(logs).cumsum()
    )


def with_noise(mean, y, noise=0.5):
    """A latent layer, so that the density of the rest is N(y; mean, noise)."""
    pm.Normal("y", pm.Normal("level", mean, 0.6 * noise, shape=len(y)), 0.8 * noise, observed=y)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", [1, 300])
def test_two_separated_modes(seed, scale, no_pymc_sampler):
    with pm.Model() as model:
        with_noise((pm.Normal("x", scale, 3 * scale) / scale) ** 2, np.full(40, 16.0))
    axis = np.linspace(-5, 5, 40_001)
    _, [(points, cdf)] = grid_marginals(
        lambda x: stats.norm(1, 3).logpdf(x) + 40 * stats.norm(x**2, 0.5).logpdf(16), axis
    )
    assert_follows(sample(model, random_seed=seed)["posterior"]["x"] / scale, points, cdf)


@pytest.mark.parametrize("seed", range(3))
def test_a_cauchy_tail(seed, no_pymc_sampler):
    with pm.Model() as model:
        with_noise(pt.tanh(pm.Cauchy("x", 0, 1)), [0.8])
    axis = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    _, [cdf] = grid_marginals(
        lambda angle: stats.norm(np.tanh(np.tan(angle)), 0.5).logpdf(0.8), axis
    )
    assert_follows(np.arctan(sample(model, random_seed=seed)["posterior"]["x"]), *cdf)


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_ridge(seed, no_pymc_sampler):
    with pm.Model() as model:
        with_noise(pm.Normal("a") ** 2 + pm.Laplace("b", 0, 1), [1.0], noise=0.1)

    def log_density(a, b):
        return stats.norm.logpdf(a) + stats.laplace.logpdf(b) + stats.norm(a**2 + b, 0.1).logpdf(1)

    _, cdfs = grid_marginals(log_density, np.linspace(-4, 4, 1500), np.linspace(-14, 2, 1500))
    posterior = sample(model, random_seed=seed)["posterior"]
    assert_follows(posterior["a"], *cdfs[0])
    assert_follows(posterior["b"], *cdfs[1])


def test_invalid_hyperparameters_have_no_mass(no_pymc_sampler):
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.Gamma("rate", pm.Normal("a", 0.5, 1), 1) * pm.Normal("c", 0.5, 1), observed=0
        )
    _, cdfs = grid_marginals(
        lambda a, c: stats.norm(0.5, 1).logpdf([a, c]).sum(0) - a * np.log1p(c),
        *[np.arange(0.005, 6, 0.01)] * 2,
    )
    posterior = sample(model)["posterior"]
    assert_follows(posterior["a"], *cdfs[0])
    assert_follows(posterior["c"], *cdfs[1])


def test_poor_diagnostics_hand_over_to_nuts(monkeypatch, caplog):
    def fail(*args):
        raise Unreliable("its weights stayed heavy-tailed")

    monkeypatch.setattr(Adaptation, "adapt", fail)
    with caplog.at_level(logging.INFO, "pymc"):
        idata = sample(beta_binomial(), quiet=False, progressbar=False)
    assert "Handing 'mean', 'size' over to PyMC" in caplog.text
    assert "heavy-tailed" in idata["posterior"].attrs["conjugate_plan"]
    assert_matches_grid(idata)


def test_a_density_that_no_mixture_fits_is_reported():
    with pm.Model() as model:
        with_noise((pm.Laplace("x", 0, 1, shape=8) ** 2).sum(), [9.0], noise=0.01)
    with pytest.raises(Unreliable), Workers() as workers:
        job = Job(4, 1000, None, {}, workers, np.random.default_rng(0))
        drive(Independence(), make_plan(model).parts[0], job)


@pytest.mark.parametrize("centred", [False, True])
def test_collapsed_gibbs_agrees_with_the_whole_factorisation(centred, monkeypatch, rng):
    a, b = rng.integers(150, size=3000), rng.integers(80, size=3000)
    y = 1e7 + rng.normal(size=150)[a] + 0.5 * rng.normal(size=80)[b] + rng.normal(size=3000)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 1e7, 10)
        for name, index in {"a": a, "b": b, "nest": b // 8}.items():
            s, size = pm.HalfNormal(f"s_{name}"), int(index.max()) + 1
            mean += (
                pm.Normal(name, 0, s, shape=size) if centred else s * pm.Normal(name, shape=size)
            )[index]
        pm.Normal("y", mean, pm.HalfNormal("noise", 2), observed=y)
    whole = sample(model)
    prefer_gibbs(monkeypatch)
    assert set(pmc.explain(model).methods.values()) == {"gibbs"}
    report = pmc.validate(model, sample(model, draws=2000), reference=whole, predictive=False)
    assert report.verdict == "agree", report.reason
