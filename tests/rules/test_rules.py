"""Every registered rule, against PyMC's density, quadrature and NUTS."""

import itertools

import mpmath
import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_conjugate as pmc
from pymc_conjugate.graph.special import log_rising
from pymc_conjugate.rules import GAMMA, Family, Kernel, Likelihood, registry, truncation
from tests.references import ROUNDING, joint_logp

RULES = [*registry.FAMILIES, *registry.LIKELIHOODS]


def label(rule):
    if isinstance(rule, Likelihood):
        keys = rule.distribution if isinstance(rule.distribution, tuple) else [rule.distribution]
        return f"{'.'.join(key.__name__ for key in keys)}-{rule.kernel.name}"
    return f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}"


def first_example(rule):
    return next(pmc.testing.examples(rule))


@pytest.mark.parametrize("rule", RULES, ids=label)
def test_identity_and_draws(rule):
    pmc.testing.check_rule(rule, draws=8000)


@pytest.mark.parametrize("rule", RULES, ids=label)
def test_closed_form_and_evidence_against_quadrature(rule):
    model = first_example(rule)
    post, logp = pmc.posterior(model), joint_logp(model)
    form = post["z"]
    draws = form.draw(20_000, 1)
    if form.family != "VonMises":
        error = 5 * draws.std(0) / np.sqrt(len(draws))
        assert (np.abs(form.mean().values - draws.mean(0)) <= error).all()
        np.testing.assert_allclose(form.std(), draws.std(0), rtol=0.12)
    joint = np.array([logp({"z": z}) for z in draws[:3]])
    np.testing.assert_allclose(form.logp(draws[:3]), joint - (joint - form.logp(draws[:3]))[0])
    np.testing.assert_allclose(
        pm.logp(form.dist(), draws[0]).eval(mode="FAST_COMPILE"), form.logp(draws[0]), rtol=1e-5
    )
    if form.shape or rule.distribution is pm.HalfFlat:
        return
    if draws.dtype.kind == "i":
        integral = sum(np.exp(logp({"z": z})) for z in range(200))
    else:
        edges = [-np.pi, np.pi] if form.family == "VonMises" else form.quantile([0, 0.5, 1]).values
        integral = sum(
            integrate.quad(lambda z: np.exp(logp({"z": z})), a, b, epsabs=0, epsrel=1e-10)[0]
            for a, b in itertools.pairwise(edges)
        )
    assert post.log_evidence == pytest.approx(np.log(integral), abs=ROUNDING)


@pytest.mark.parametrize("rule", registry.LIKELIHOODS, ids=label)
def test_predictive_is_the_ratio_of_evidences(rule):
    model = first_example(rule)
    post, y = pmc.posterior(model), model.rvs_to_values[model["y"]].data
    if rule.kernel.name in ("thinning", "urn"):
        assert post.prior.predictive("y").logp(y) == pytest.approx(post.log_evidence)
        with pytest.raises(pmc.NotConjugateError, match="only one observation"):
            post.predictive("y")
        return
    form = post.predictive("y")
    new = form.draw(1, 3)[0]
    batch = np.broadcast_to(new, y.shape).astype(float)
    batch[1:] = np.nan
    gain = post.update({"y": batch}).log_evidence - post.log_evidence
    assert np.ravel(form.logp(new))[0] == pytest.approx(gain)
    symbolic = pm.logp(form.dist(), new).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(symbolic, form.logp(new), rtol=1e-6)


@pytest.mark.parametrize("rule", registry.LIKELIHOODS, ids=label)
def test_predictive_draws_match_simulation(rule):
    model = first_example(rule)
    if rule.kernel.name in ("thinning", "urn"):
        form, simulated = (
            pmc.posterior(model).prior.predictive("y"),
            pm.draw(model["y"], 3000, 1, mode="FAST_COMPILE"),
        )
    else:
        idata = pmc.sample(1500, chains=2, model=model, random_seed=1, quiet=True)
        found = pmc.sample_posterior_predictive(idata, model, random_seed=2)
        form, simulated = (
            pmc.posterior(model).predictive("y"),
            found["posterior_predictive"]["y"].values,
        )
    ours = form.draw(3000, 4).reshape(3000, -1)[:, 0]
    assert stats.ks_2samp(ours, simulated.reshape(3000, -1)[:, 0]).pvalue > 1e-4


@pytest.mark.parametrize("group", range(4))
def test_against_nuts(group):
    """The examples are independent, so one model holds many and NUTS is compiled once."""
    rules = [r for r in RULES if first_example(r)["z"].dtype.startswith("float")][group::4]
    # PyMC's NUTS cannot start on a truncated Exponential.
    rules = [r for r in rules if r.distribution != (pm.Truncated, pm.Exponential)]
    with pm.Model() as model:
        for i, rule in enumerate(rules):
            family, likelihood = next(pmc.testing.pairs(rule))
            with pm.Model(f"m{i}"):
                z = family.example()
                likelihood(z if family.exponent in (1, None) else z**family.exponent)
    idata = pmc.sample(1500, chains=4, model=model, random_seed=1, quiet=True)
    nuts = pm.sample(1500, chains=4, model=model, random_seed=1, quiet=True, target_accept=0.95)
    assert not pmc.explain(model).sampled
    assert pmc.validate(model, idata, reference=nuts, predictive=False).table["agrees"].all()


@pytest.mark.parametrize("a", [1e-3, 2.5, 9e3, 1.1e4, 1e9, 1e16, 1e100])
def test_rising_factorial_keeps_its_digits(a):
    n = np.array([0, 1, 7.5, 1e6])
    with mpmath.workdps(150):
        exact = [float(mpmath.loggamma(mpmath.mpf(a) + k) - mpmath.loggamma(a)) for k in n]
    np.testing.assert_allclose(log_rising(np.array(a), n), exact, rtol=1e-11, atol=1e-11)


def test_truncated_masses_far_into_a_tail():
    with mpmath.workdps(40):
        below = mpmath.log(mpmath.gammainc(5000, 0, 1000, regularized=True))
        above = mpmath.log(mpmath.gammainc(3, 2000, mpmath.inf, regularized=True))
        beta = mpmath.log(mpmath.betainc(4000, 10, 0.1, 0.5, regularized=True))
    assert truncation.gamma_log_mass(0.0, 1000.0, 5000.0) == pytest.approx(float(below), abs=1e-9)
    assert truncation.gamma_log_mass(2000.0, np.inf, 3.0) == pytest.approx(float(above), abs=1e-9)
    assert truncation.beta_log_mass(0.1, 0.5, 4000.0, 10.0) == pytest.approx(float(beta), abs=1e-9)


FAR_TAILS = {
    "rate": lambda: pm.Poisson("y", pm.Uniform("z", 0, 2), observed=np.full(1000, 10)),
    "rate above": lambda: pm.Poisson("y", pm.Uniform("z", 5, 9), observed=np.zeros(1000)),
    "probability": lambda: pm.Binomial("y", 5000, pm.Uniform("z", 0.1, 0.3), observed=4900),
    "mean": lambda: pm.Normal("y", pm.HalfNormal("z", 1), 0.1, observed=np.full(50, -30.0)),
    "sigma": lambda: pm.Normal("y", 0, pm.Uniform("z", 0, 1), observed=np.full(500, 9.0)),
}


@pytest.mark.parametrize("case", FAR_TAILS)
def test_truncated_draws_far_into_a_tail(case):
    with pm.Model() as model:
        FAR_TAILS[case]()
    assert pmc.explain(model).exact == ("z",)
    pmc.testing.check_model(model)


@pytest.mark.parametrize("pieces", [3, 60])
def test_a_stick_without_its_last_piece_is_not_conjugate(pieces):
    """PyMC confines the breaks to where that piece is tiny, which under this prior it seldom is."""
    with pm.Model() as model:
        v = pm.Beta("v", 1, 8, shape=pieces, initval=np.full(pieces, 0.5 if pieces > 3 else 0.99))
        left = pm.math.concatenate([[1.0], pm.math.cumprod(1 - v)[:-1]])
        pm.Categorical("y", v * left, observed=[0, 2, 1, 1])
    assert "sum to 1" in pmc.explain(model).reasons["v"]


def test_stick_breaking_by_hand():
    y = np.array([0, 2, 3, 3, 1, 3])
    with pm.Model() as model:
        v = pm.Beta("v", 1, 2, shape=3)
        rest = pm.math.concatenate([[1.0], pm.math.cumprod(1 - v)])
        pm.Categorical("y", pm.math.concatenate([v, [1.0]]) * rest, observed=y)
    post = pmc.posterior(model)
    np.testing.assert_array_equal(post["v"].params["alpha"], [2, 2, 2])
    np.testing.assert_array_equal(post["v"].params["beta"], [7, 6, 5])
    np.testing.assert_allclose(post.predictive("y").params["p"][:2], [2 / 9, 7 / 9 * 2 / 8])


def test_a_second_density_of_the_same_family():
    with pm.Model() as model:
        p, rate = pm.Beta("p", 2, 3), pm.Gamma("rate", 2, 3)
        w = pm.Dirichlet("w", [1, 2, 3])
        pm.Potential("on_p", pm.logp(pm.Beta.dist(4, 2.5), p))
        pm.Potential("on_rate", pm.logp(pm.Gamma.dist(4, 0.5), rate))
        pm.Potential("on_variance", -3 * pm.math.log(pm.InverseGamma("variance", 2, 5) ** 0.5))
        pm.Potential("on_w", pm.logp(pm.Dirichlet.dist([2, 1, 4]), w).sum())
    post = pmc.posterior(model)
    assert [float(x) for x in post["p"].params.values()] == [5, 4.5]
    assert [float(x) for x in post["rate"].params.values()] == pytest.approx([5, 3.5])
    assert [float(x) for x in post["variance"].params.values()] == [3.5, 5]
    np.testing.assert_allclose(post["w"].params["a"], [2, 2, 6])
    pmc.testing.check_model(model)


def rayleigh(u):
    def logp(y, rate):
        return pm.math.log(2 * rate * y) - rate * y**2

    return pm.CustomDist("y", u, logp=logp, class_name="Rayleigh", observed=[0.4, 1.3, 0.9])


@pytest.fixture
def registered():
    rules = []
    yield lambda rule: rules.append(pmc.rules.register(rule)) or rule
    for rule in rules:
        pmc.rules.unregister(rule)


def rayleigh_rule(power=2):
    return Likelihood(
        "Rayleigh", 0, GAMMA, lambda y: (1, y**power), lambda y: np.log(2 * y), example=rayleigh
    )


def test_a_users_likelihood_works_with_every_family(registered):
    pmc.testing.check_rule(registered(rayleigh_rule()))
    with pm.Model() as model:
        rayleigh(pm.Gamma("z", pm.Exponential("a", 1), 2))
    assert pmc.explain(model).collapsed == ("z",)


def test_a_wrong_rule_is_caught_and_not_used(registered):
    rule = registered(rayleigh_rule(power=1))
    with pytest.raises(AssertionError, match="Bayes' identity"):
        pmc.testing.check_rule(rule)
    with pytest.warns(pmc.ConjugacyCheckWarning, match="'z'"):
        assert pmc.explain(first_example(rule)).sampled == ("z",)


@pytest.mark.parametrize("stretch", [1.0, 1.15])
def test_a_users_family_and_a_wrong_draw(registered, stretch):
    power = Kernel("power of 1 - u squared", lambda u, n: n * np.log1p(-(u**2)))

    class Kumaraswamy(Family):
        distribution, kernel, parameters = pm.Kumaraswamy, power, ("a", "b")
        example = staticmethod(lambda: pm.Kumaraswamy("z", 2, 3))

        def update(self, prior, statistics):
            return prior[0], prior[1] + statistics[0]

        def log_kernel(self, z, a, b):
            return (a - 1) * np.log(z) + (b - 1) * np.log1p(-(z**a))

        def log_normalizer(self, a, b):
            return -np.log(a * b)

        def draw(self, rng, size, a, b):
            return rng.beta(1, stretch * b, size) ** (1 / a)

    def misses(u):
        return pm.CustomDist(
            "y",
            u,
            logp=lambda y, u: y * pm.math.log(1 - u**2),
            class_name="Misses",
            observed=[2.0, 1],
        )

    registered(Likelihood("Misses", 0, power, lambda y: (y,), example=misses))
    if stretch == 1:
        pmc.testing.check_rule(registered(Kumaraswamy))
        assert pmc.posterior(first_example(Kumaraswamy))["z"].params["b"] == 6
    else:
        with pytest.raises(AssertionError, match="do not follow"):
            pmc.testing.check_rule(registered(Kumaraswamy))


def test_inverse_wishart(rng):
    y, psi = rng.normal(size=(5, 2)), np.array([[2.0, 0.5], [0.5, 1.0]])
    with pm.Model() as model:
        precision = pm.Wishart("precision", 5, np.linalg.inv(psi))
        cov = pm.Deterministic("cov", pm.math.matrix_inverse(precision))
        pm.MvNormal("y", pm.MvNormal("mu", np.zeros(2), cov / 2), cov, observed=y)
    centred, mean = y - y.mean(0), y.mean(0)
    expected = stats.invwishart(10, psi + centred.T @ centred + 10 / 7 * np.outer(mean, mean))
    post = pmc.posterior(model)
    np.testing.assert_allclose(post["cov"].mean(), expected.mean())
    np.testing.assert_allclose(post["cov"].std() ** 2, expected.var())
    assert post["cov"].logp(psi) == pytest.approx(expected.logpdf(psi))
    log_gammas = special.multigammaln(5, 2) - special.multigammaln(2.5, 2)
    dets = 2.5 * np.linalg.slogdet(psi)[1] - 5 * np.linalg.slogdet(expected.scale)[1]
    assert post.log_evidence == pytest.approx(log_gammas + dets - 5 * np.log(np.pi) + np.log(2 / 7))
