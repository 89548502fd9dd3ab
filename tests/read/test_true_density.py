"""PyMC's density is the truth, also where arithmetic overflows and where options change it."""

import warnings

import mpmath
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm
from pymc_conjugate.graph import core
from pymc_conjugate.plan import collapsing_plan
from pymc_conjugate.read import density
from tests.hierarchy import beta_binomial
from tests.references import COMPILED, ROUNDING, assert_follows, joint_logp


def sample(model, **kwargs):
    options = {"draws": 2000, "chains": 2, "random_seed": 1, "quiet": True} | kwargs
    return pmc.sample(model=model, **options)["posterior"]


def add_coin():
    pm.Binomial("heads", 10, pm.Beta("bias", 1, 1), observed=3)


def assert_has_density(chains, grid, logs):
    assert_follows(chains, grid + np.diff(grid)[0] / 2, special.softmax(logs).cumsum())


# Likelihoods of x whose posterior lies where the textbook formula is NaN or -inf.
OVERFLOWING = {
    "normal tail": lambda x: pt.log(1 + pt.erf(x - 40)) - 80 * x,
    "sigmoid": lambda x: pt.log(1 / (1 + pt.exp(800 - x))),
    "softmax": lambda x: pt.log((e := pt.exp(pt.stack([x + 800, 801.0]))) / e.sum())[0],
    "cloglog": lambda x: pm.logp(pm.Bernoulli.dist(1 - pt.exp(-pt.exp(x - 60))), 1),
    "determinant": lambda x: pt.log(abs(pt.linalg.det(pt.exp(x / 10) * 1e-40 * np.eye(10)))),
    "censored tail": lambda x: pt.log(0.5 * pt.erfc(40 - x / 50)),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_densities_that_only_stabilising_makes_finite(name, no_pymc_sampler):
    x, grid = pt.dscalar(), np.linspace(-7, 7, 700)
    function = pytensor.function([x], OVERFLOWING[name](x) - x**2 / 2, COMPILED)
    logs = np.array([function(value) for value in grid])
    if not np.isfinite(logs).all():
        pytest.skip("this version of PyTensor does not stabilise it")
    with pm.Model() as model:
        pm.Potential("fit", OVERFLOWING[name](pm.Normal("x")))
        add_coin()
    assert_has_density(sample(model)["x"], grid, logs)


def test_enumerated_states_that_overflow(no_pymc_sampler):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 3)
        volume = pt.linalg.det(10.0 ** (-k) * np.eye(200))
        pm.Potential("fit", pt.log(abs(volume)) + 200 * np.log(10) * k)
        add_coin()
    assert_follows(sample(model)["k"], np.arange(4), np.arange(1, 5) / 4)


def test_an_ordinary_model_does_not_wait_for_rewrites(monkeypatch):
    monkeypatch.setattr(density, "stabilised", lambda *_: pytest.fail("PyTensor was asked"))
    for seed in range(5):
        assert np.isfinite(sample(beta_binomial(), random_seed=seed)["odds"]).all()


X = np.linspace(0, 6, 25)
Y = 2 * np.log1p(np.maximum(X - 3, 0)) + np.random.default_rng(3).normal(0, 0.3, 25)


def log_marginal(columns):
    covariances = 0.09 * np.eye(25) + columns[:, :, None] * columns[:, None]
    return np.array([stats.multivariate_normal(cov=c).logpdf(Y) for c in covariances])


def test_the_branch_that_is_not_taken_may_be_undefined(no_pymc_sampler):
    with pm.Model() as model:
        c = pm.Normal("c", 2, 2)
        pm.Normal("y", pt.switch(c < X, pm.Normal("b") * pt.sqrt(X - c), 0), 0.3, observed=Y)

    def exact(c):
        return stats.norm.logpdf(c, 2, 2) + log_marginal(np.maximum(X - c[:, None], 0) ** 0.5)

    grid = np.linspace(2, 5, 1500)
    assert_has_density(sample(model)["c"], grid, exact(grid))
    slope = pmc.collapse(model).compile_dlogp(mode=COMPILED)({"c": 3.1})
    assert slope == pytest.approx(np.diff(exact(3.1 + np.array([-1e-6, 1e-6]))) / 2e-6, rel=1e-5)


def test_zero_times_an_undefined_term_is_undefined(no_pymc_sampler):
    with pm.Model() as model:
        c = pm.Normal("c", -2, 2)
        pm.Normal("y", pm.Normal("b") * ((X > 3) * pt.log(X - c)), 0.3, observed=Y)
    assert not np.isfinite(joint_logp(model)({"c": 0.5, "b": 1.0}))
    grid = np.linspace(-9, -0.003, 1500)
    logs = stats.norm.logpdf(grid, -2, 2) + log_marginal((X > 3) * np.log(X - grid[:, None]))
    assert_has_density(sample(model)["c"], grid, logs)


@pytest.mark.parametrize("wrong", [-np.inf, np.nan, np.inf])
def test_a_closed_form_that_is_not_finite_fails_the_check(wrong, monkeypatch):
    monkeypatch.setattr(LikelihoodTerm, "log_base", property(lambda self: core.as_expr(wrong)))
    with pytest.warns(pmc.ConjugacyCheckWarning):
        assert "p" in pmc.explain(beta_binomial()).sampled


def test_a_closed_form_that_is_finite_where_pymc_is_not_fails_the_check(monkeypatch):
    monkeypatch.setattr(LikelihoodTerm, "_conditions", lambda self: [])
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("exposure", -5) * pm.Gamma("rate", 2, 1e3), observed=0)
    monkeypatch.setattr("pymc_conjugate.match.atoms.Atoms.log_terms", lambda *_: (0.0, 0.0))
    with pytest.warns(pmc.ConjugacyCheckWarning):
        assert "rate" in pmc.explain(model).sampled


def exact_log_density(y, designs, scales, noise):
    """Of y ~ Normal(0, noise² I + Σ scale² D Dᵀ), in 60 digits."""
    with mpmath.workdps(60):
        covariance = mpmath.eye(len(y)) * mpmath.mpf(noise) ** 2
        for design, scale in zip(designs, scales):
            covariance += mpmath.matrix(design) * mpmath.matrix(design.T) * mpmath.mpf(scale) ** 2
        y, root = mpmath.matrix(y), mpmath.cholesky(covariance)
        squares = (y.T * mpmath.cholesky_solve(covariance, y))[0]
        log_det = 2 * sum(mpmath.log(root[i, i]) for i in range(len(y)))
        return float(-(squares + log_det + len(y) * mpmath.log(2 * mpmath.pi)) / 2)


@pytest.mark.parametrize("unit, noise", [(1, 1), (1e9, 0.5), (1e-9, 0.5), (1, 1e-8), (1e4, 1e-5)])
@pytest.mark.parametrize("levels", [4, 30])
def test_accuracy_whatever_the_units(unit, noise, levels, rng):
    a, b, x = np.arange(60) % levels, rng.integers(3, size=60), unit * rng.uniform(1, 3, 60)
    y = (
        2
        + rng.normal(size=levels)[a] * x / unit
        + rng.normal(size=3)[b]
        + noise * rng.normal(size=60)
    )
    with pm.Model() as model:
        s, t = pm.Flat("s", initval=noise), pm.Flat("t", initval=1.0)
        slope = pm.Normal("slope", 0, 10) + pm.Normal("u", 0, t, shape=levels)[a]
        pm.Normal(
            "y", pm.Normal("m", 0, 10) + slope * x + pm.Normal("v", shape=3)[b], s, observed=y
        )
    designs = [np.ones((60, 1)), x[:, None], np.eye(levels)[a] * x[:, None], np.eye(3)[b]]

    def exact(t):
        return exact_log_density(y, designs, [10, 10, t, 1], noise)

    collapsed, point = pmc.collapse(model), {"s": noise, "t": 0.8}
    assert joint_logp(collapsed)(point) == pytest.approx(exact(0.8), abs=1e-5, rel=ROUNDING)
    slope = collapsed.compile_dlogp([collapsed["t"]], mode=COMPILED)(point)
    assert slope == pytest.approx((exact(0.8001) - exact(0.7999)) / 2e-4, abs=1e-4, rel=1e-4)


def test_draws_when_a_covariate_is_in_huge_units(rng, no_pymc_sampler):
    g, x = np.arange(40) % 4, rng.uniform(1, 3, 40)
    y = 1 + rng.normal(size=4)[g] * x + rng.normal(0, 0.5, 40)
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 10) + pm.Normal("u", 0, 1, shape=4)[g]
        mean = pm.Deterministic("mean", pm.Flat("m") + slope * x * 1e9)
        pm.Normal("y", mean, pm.LogNormal("s"), observed=y)
    # The slopes' priors are flat in effect, so this is least squares with a known answer.
    design = np.column_stack([np.ones(40), np.eye(4)[g] * x[:, None]])
    fit, [squares] = np.linalg.lstsq(design, y)[:2]
    grid, found = np.linspace(0.2, 1.5, 2000), sample(model)
    logs = stats.lognorm(1).logpdf(grid) - 35 * np.log(grid) - squares / 2 / grid**2
    assert_has_density(found["s"], grid, logs)
    spread = (design[0] @ np.linalg.solve(design.T @ design, design[0])) ** 0.5
    z = np.linspace(-5, 5, 999)
    assert_follows(
        (found["mean"][..., 0] - design[0] @ fit) / spread / found["s"], z, special.ndtr(z)
    )


def test_leave_one_out_when_the_noise_is_tiny(rng):
    y = rng.normal(size=9)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m") + pm.Normal("a", shape=9), 1e-9, observed=y)
    found = pmc.loo(pmc.sample(20, model=model, quiet=True), model).elpd_i
    np.testing.assert_allclose(
        found, stats.norm.logpdf(y, (y.sum() - y) / 9, (10 / 9) ** 0.5), 1e-5
    )


def test_without_checks_on_parameters(no_pymc_sampler):
    with pm.Model(check_bounds=False) as model:
        pm.Bernoulli("ones", 3 * pm.Beta("p", 2, 2), observed=[1, 1])
        add_coin()
    grid = np.linspace(0, 1, 999)
    assert_follows(sample(model)["p"], grid, stats.beta(4, 2).cdf(grid))


def test_a_closed_form_that_needs_the_checks_is_declined_without_them():
    with pm.Model(check_bounds=False) as model:
        pm.Poisson("y", pm.Normal("exposure", 2) * pm.Gamma("rate", 2, 1), observed=0)
    assert "rate" in pmc.explain(model).sampled
    assert "check_bounds" in collapsing_plan(model).reasons["rate"]


def test_a_transform_on_an_observed_variable_is_left_to_pymc():
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        rate = pm.Gamma("rate", 2, 1)
        pm.Exponential("y", rate, observed=[1.0, 2], transform=pm.distributions.transforms.log)
    assert "transform" in pmc.explain(model).reasons["rate"]


CHILDREN = {
    "rate": (lambda x: pm.Exponential("child", x), False),
    "probability": (lambda x: pm.Bernoulli("child", x**2), False),
    "width": (lambda x: pm.Uniform("child", x, 1), False),
    "undefined mean": (lambda x: pm.Normal("child", pt.log(x)), False),
    "scale": (lambda x: pm.StudentT("child", 3, sigma=x), False),
    "weights": (lambda x: pm.Categorical("child", pt.stack([x, 1 - x])), False),
    "covariance": (lambda x: pm.MvNormal("child", 0, np.eye(2) + x * np.ones((2, 2))), False),
    "link": (lambda x: pm.Poisson("child", 3 * pt.exp(x)), True),
    "logit": (lambda x: pm.Binomial("child", 5, logit_p=2 * x - 1), True),
    "softmax": (lambda x: pm.Categorical("child", logit_p=x * np.arange(3)), True),
    "pair": (lambda x: pm.Categorical("child", pt.stack([p := pt.sigmoid(x), 1 - p])), True),
    "positive scale": (lambda x: pm.StudentT("child", 3, mu=x, sigma=pt.sqrt(1 + x**2)), True),
    "scaled covariance": (lambda x: pm.MvNormal("child", x, pt.exp(x) * np.eye(2)), True),
}


@pytest.mark.parametrize("name", CHILDREN)
def test_a_childless_variable_goes_only_if_it_cannot_confine_its_parent(name):
    add_child, is_harmless = CHILDREN[name]
    with pm.Model() as model:
        x = pm.Laplace("x", 0.5, 1)
        pm.Normal("y", pm.Normal("z", x), observed=0.0)
        add_child(x)
    collapsed = pmc.collapse(model)
    if is_harmless:
        assert "child" not in collapsed.named_vars
    else:
        point = {"x": 3.0 if name == "width" else -3.0, "z": 0.0}
        point["child"] = {"covariance": np.zeros(2), "width": 1.0}.get(name, 1)
        assert not any(np.isfinite(joint_logp(m)(point)) for m in (model, collapsed))


def test_childless_variables_of_exact_ones_keep_them_exact():
    with pm.Model() as model:
        p, precision = pm.Dirichlet("p", np.ones((2, 3))), pm.Wishart("precision", 4, np.eye(2))
        pm.Categorical("y", p[[0, 1, 1]], observed=[0, 1, 2])
        pm.MvNormal("x", np.zeros(2), tau=precision, observed=np.eye(2))
        pm.Multinomial("next y", pm.Poisson("n", 4), p[1])
        pm.MvNormal("next x", np.zeros(2), tau=precision)
    assert {"p", "precision"} <= set(pmc.posterior(model))


def test_a_truncated_child_needs_some_of_its_support():
    with pm.Model() as model:
        x = pm.Normal("x", 1)
        pm.Normal("y", x, observed=0.0)
        pm.Truncated("child", pm.Exponential.dist(1), upper=x)
    assert "child" in pmc.collapse(model).named_vars
    x = pmc.sample(model=model, random_seed=1, quiet=True)["posterior"]["x"]
    grid = np.linspace(0, 5, 2000)
    assert_follows(x, grid, stats.truncnorm.cdf(grid, -0.5 / 0.5**0.5, np.inf, 0.5, 0.5**0.5))


def test_rounding_in_large_data_is_no_alarm(rng):
    x = rng.normal(size=20)
    with pm.Model() as model:
        y = 1e9 + x + rng.normal(0, 0.01, 20)
        pm.Normal("y", 1e9 + pm.Flat("b") * x, pm.HalfFlat("s"), observed=y)
    assert set(pmc.explain(model).exact) == {"b", "s"}


def test_a_sigmoid_written_out_keeps_its_digits():
    with pm.Model() as model:
        pm.Bernoulli("y", 1 / (1 + pt.exp(-pm.Normal("x", 37, 0.5))), observed=0)
    found = pmc.log_evidence(model, random_seed=1)
    assert abs(found - (-37 + 0.125)) < 4.5 * found.standard_error
