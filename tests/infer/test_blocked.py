"""Whole fits by blocked Gibbs sampling, against enumeration, quadrature and NUTS."""

import itertools
import logging

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate import costs
from pymc_conjugate.infer.blocked import warm_up
from pymc_conjugate.infer.blocked.modes import Ends
from pymc_conjugate.plan import local_scales, make_plan, methods
from pymc_conjugate.rules import mixtures
from tests import conditional_models as zoo
from tests.references import assert_follows, grid_marginals

NOISE = np.linspace(0.2, 3.5, 200)


def sample(model, draws=1000, **keywords):
    assert set(pmc.explain(model).methods.values()) == {"blocked"}
    return pmc.sample(
        draws, model=model, **{"chains": 4, "random_seed": 1, "quiet": True} | keywords
    )


@pytest.fixture
def no_rival(monkeypatch, no_pymc_sampler):
    monkeypatch.setattr(methods, "METHODS", methods.METHODS[:1])
    monkeypatch.setattr(methods, "_through_links", lambda *_: None)
    monkeypatch.setattr(costs, "NUTS_START", 1e12)


def subsets_posterior(y, variances, log_prior, intercept=0.0):
    """Of each row of prior variances and each of `NOISE`."""
    covariances = np.einsum("ij,sj,kj->sik", zoo.X, variances, zoo.X) + intercept
    values, vectors = np.linalg.eigh(covariances)
    spreads = np.sqrt(values[:, None] + NOISE[:, None] ** 2)
    logs = stats.norm.logpdf((y @ vectors)[:, None], 0, spreads).sum(axis=2)
    return special.softmax(logs + log_prior[:, None] + stats.lognorm.logpdf(NOISE, 0.3))


def assert_means(chains, expected):
    error = az.mcse(chains.to_dataset(name="x") * 1.0)["x"].fillna(0) + 1e-3
    assert (abs(chains.mean(("chain", "draw")) - expected) < 4.5 * error).all()


SUBSETS = np.array(list(itertools.product([0, 1], repeat=10)))
SLABS = {
    zoo.slab: (SUBSETS, special.betaln(2 + SUBSETS.sum(1), 13 - SUBSETS.sum(1)), 1.0),
    zoo.narrow_spike: (np.where(SUBSETS, 1.5, 0.1) ** 2, SUBSETS.sum(1) * special.logit(0.3)),
}


@pytest.mark.parametrize("most_unknowns", [100, 5])
@pytest.mark.parametrize("build", SLABS)
def test_spike_and_slab(build, most_unknowns, monkeypatch, no_pymc_sampler):
    monkeypatch.setattr(local_scales, "_MOST_UNKNOWNS", most_unknowns)
    idata = sample(zoo.with_data(build))
    shares = subsets_posterior(idata["observed_data"]["y"].values, *SLABS[build])
    assert_means(idata["posterior"]["included"], shares.sum(axis=1) @ SUBSETS)
    edges = NOISE + (NOISE[1] - NOISE[0]) / 2
    assert_follows(idata["posterior"]["noise"], edges, shares.sum(axis=0).cumsum())


MEANS = np.array([0.1, -0.4, 4.0, 0.3, -7.0, 1.0, 0.0, -0.8, 2.2, 0.5])
PRIORS = {
    "Student-t": (lambda s, **shape: pm.StudentT("z", 3, mu=0, sigma=s, **shape), stats.t(3)),
    "Cauchy": (lambda s, **shape: pm.Cauchy("z", 0, s, **shape), stats.cauchy),
    "Laplace": (lambda s, **shape: pm.Laplace("z", 0, s, **shape), stats.laplace),
}


@pytest.mark.parametrize("case", PRIORS)
def test_scale_mixtures_as_priors(case, no_rival):
    prior, law = PRIORS[case]
    with pm.Model() as model:
        pm.Normal("y", prior(pm.LogNormal("s", 0, 0.7), shape=10), 1, observed=MEANS)
    z = np.linspace(-14, 14, 2801)

    def log_density(s):
        rows = law.pdf(z / s[:, None]) / s[:, None] @ stats.norm.pdf(MEANS, z[:, None])
        return np.log(rows).sum(axis=1) + stats.lognorm.logpdf(s, 0.7)

    posterior = sample(model)["posterior"]
    assert set(posterior) == {"s", "z"}
    assert_follows(posterior["s"], *grid_marginals(log_density, np.linspace(0.05, 8, 500))[1][0])


@pytest.mark.parametrize("case", PRIORS)
@pytest.mark.parametrize("shift", [0, 1e6])
def test_scale_mixtures_as_noise(case, shift, no_rival):
    law = PRIORS[case][1]
    with pm.Model() as model:
        m, s = pm.Normal("m", shift, 2), pm.LogNormal("s", 0, 0.7)
        {
            "Student-t": lambda **y: pm.StudentT("y", 3, mu=m, sigma=s, **y),
            "Cauchy": lambda **y: pm.Cauchy("y", m, s, **y),
            "Laplace": lambda **y: pm.Laplace("y", m, s, **y),
        }[case](observed=MEANS + shift)

    def log_density(m, s):
        rows = law.logpdf((MEANS - m[..., None]) / s[..., None]).sum(axis=2) - 10 * np.log(s)
        return rows + stats.norm.logpdf(m, 0, 2) + stats.lognorm.logpdf(s, 0.7)

    _, cdfs = grid_marginals(log_density, np.linspace(-4, 4, 300), np.linspace(0.05, 7, 300))
    posterior = sample(model)["posterior"]
    assert_follows(posterior["m"] - shift, *cdfs[0])
    assert_follows(posterior["s"], *cdfs[1])


TWO_HUMPS = np.random.default_rng(3).normal(np.repeat([-1.0, 1.5], [40, 20]))


def two_humps(mean, listed=False, shift=0.0):
    weights = [2 / 3, 1 / 3]
    parts = [pm.Normal.dist(mean[k]) for k in (0, 1)] if listed else pm.Normal.dist(mean)
    pm.Mixture("y", weights, parts, observed=TWO_HUMPS + shift)


@pytest.mark.parametrize("listed, shift", [(False, 0), (True, 0), (False, 1e7)])
def test_ordered_components(listed, shift, no_rival):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        two_humps(pm.Normal("mean", shift + np.array([-1, 1]), 3, transform=ordered), listed, shift)

    def log_density(a, b):
        rows = sum(w * stats.norm.pdf(TWO_HUMPS, x[..., None]) for w, x in ((2, a), (1, b)))
        return np.where(
            a < b, np.log(rows).sum(axis=2) - ((a + 1) ** 2 + (b - 1) ** 2) / 18, -np.inf
        )

    _, cdfs = grid_marginals(log_density, np.linspace(-2.5, 1, 300), np.linspace(-1, 4, 300))
    posterior = sample(model)["posterior"]
    assert set(posterior) == {"mean"}
    for k, cdf in enumerate(cdfs):
        assert_follows(posterior["mean"][..., k] - shift, *cdf)


def far_humps(centres, width):
    y = np.random.default_rng(0).normal(np.repeat([-5.0, 5.0], 30))
    with pm.Model() as model:
        mean = pm.Normal("mean", centres, width, initval=np.zeros(2))
        pm.NormalMixture("y", [0.5, 0.5], mean, 1, observed=y)
    return model


@pytest.mark.parametrize("seed", range(3))
def test_modes_that_matter_show_in_r_hat(seed, no_rival, caplog):
    with caplog.at_level(logging.INFO):
        idata = sample(far_humps([0, 0], 5), random_seed=seed, quiet=False, progressbar=False)
    assert az.rhat(idata)["mean"].min() > 1.3 and "rhat" in caplog.text


def test_chains_in_a_negligible_mode_are_restarted(no_rival, monkeypatch):
    seen, explored = [], warm_up.WarmUp._explored
    monkeypatch.setattr(
        warm_up.WarmUp, "_explored", lambda self: seen.append(explored(self)) or seen[-1]
    )
    mean = sample(far_humps([-2, 2], 1))["posterior"]["mean"]
    assert (seen[0].centre[:, 0] > 0).any() and (mean[..., 0] < 0).all()


def ends(heights, widths):
    count = len(heights)
    return Ends(
        {},
        np.array(heights),
        np.ones(count),
        np.c_[:count] * np.ones(6),
        np.outer(widths, np.ones(6)),
    )


def test_a_low_mode_matters_if_it_is_wide():
    assert ends([0.0, -15, -15, -1], [0.01, 0.01, 0.2, 0.01]).that_matter().tolist() == [0, 3, 2]


def test_one_lucky_chain_does_not_stand_for_all():
    assert set(ends([-90.0, 0, -50], [1, 1, 1]).far_apart(4)) == {1, 2}


def logistic_horseshoe(**y):
    scales = pm.HalfNormal("overall", 0.5) * pm.LogNormal("own", 0, 0.7, shape=30)
    x = np.random.default_rng(0).normal(size=(50, 30))
    pm.Bernoulli("y", logit_p=pm.Normal("a") + x @ (scales * pm.Normal("z", shape=30)), **y)


def two_parameter_items(**y):
    gap = pm.Normal("ability", shape=60) - pm.Normal("difficulty", shape=(10, 1))
    pm.Bernoulli("y", logit_p=pm.LogNormal("sharpness", 0, 0.3, shape=(10, 1)) * gap, **y)


@pytest.mark.parametrize(
    "build, method", [(logistic_horseshoe, "blocked"), (two_parameter_items, "transported")]
)
def test_products_under_a_link_agree_with_nuts(build, method):
    model = zoo.with_data(build)
    assert set(pmc.explain(model).methods.values()) == {method}
    assert pmc.validate(model, random_seed=1).verdict != "disagree"


@pytest.mark.parametrize("keywords", [{"chains": 1}, {"chains": 3, "draws": 7}, {"tune": 3000}])
def test_any_shape_of_run(keywords, no_pymc_sampler):
    posterior = sample(zoo.with_data(zoo.slab), var_names=["noise"], **keywords)["posterior"]
    assert list(posterior) == ["noise"]
    assert posterior["noise"].shape == (keywords.get("chains", 4), keywords.get("draws", 1000))


def test_draws_do_not_depend_on_the_cores(monkeypatch):
    monkeypatch.setattr(costs, "WORTH_HALVES", 0)
    model = zoo.with_data(zoo.slab)
    one, two = (sample(model, 100, cores=cores)["posterior"] for cores in (1, 2))
    np.testing.assert_array_equal(one["z"], two["z"])


def test_a_slow_pilot_leaves_summed_labels_to_nuts(monkeypatch):
    def handed_over(draws, model, **_):
        raise SystemExit([rv.name for rv in model.free_RVs])

    monkeypatch.setattr(warm_up, "_USUAL_COUNT", 1e-6)
    monkeypatch.setattr("pymc.sample", handed_over)
    with pytest.raises(SystemExit) as left:
        sample(zoo.with_data(zoo.raters, items=30))
    assert left.value.code == ["share", "confusion"]


def test_both_halves_of_a_hurdle_stay_beside_hidden_variables(no_rival):
    with pm.Model() as model:
        z = pm.Laplace("z", 0, pm.HalfNormal("s"), shape=10)
        share = pm.Kumaraswamy("share", 1, 1)
        pm.Normal("y", z, share, observed=MEANS)
        pm.HurdleGamma("spent", share, 2, 1 / share, observed=[0, 0, 0, 1.0, 2.0])
    [part] = make_plan(model).parts
    assert [f.dist.name for f in part.augmented.factors if f.name == "spent"] == [
        "Bernoulli",
        "Gamma",
    ]


def test_the_check_catches_a_wrong_scale_mixture(monkeypatch, no_rival):
    right = mixtures.SCALE_MIXTURES[pm.StudentT]
    monkeypatch.setitem(
        mixtures.SCALE_MIXTURES, pm.StudentT, lambda to, f, nu, *rest: right(to, f, nu + 1, *rest)
    )
    with pm.Model() as model:
        pm.StudentT("y", 3, mu=pm.Normal("m"), observed=MEANS)
    with pytest.warns(pmc.ConjugacyCheckWarning, match="mixture for 'y'"):
        assert pmc.explain(model).methods["m"] == "pymc"


@pytest.mark.parametrize("seed", range(4))
def test_a_pair_of_predictors_that_is_useless_apart(seed, no_pymc_sampler):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 40))
    x[:, 7] = x[:, 2] + 0.1 * rng.normal(size=100)
    y = 15 * (x[:, 7] - x[:, 2]) + rng.normal(size=100)
    with pm.Model() as model:
        b = pm.Bernoulli("included", 0.025, shape=40) * pm.Normal("z", 0, 100, shape=40)
        pm.Normal("y", x @ b, pm.HalfNormal("noise", 2), observed=y)
    assert sample(model, 300, random_seed=seed)["posterior"]["included"][..., [2, 7]].mean() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_prior_with_heavy_tails_lets_a_large_effect_go(seed, no_rival):
    """A Student-t costs the effect 30 nats, where the data would cost it 50 at zero."""
    y = np.append(10.0, np.zeros(19))
    with pm.Model() as model:
        z = pm.StudentT("z", 4, mu=0, sigma=pm.LogNormal("s", np.log(0.01), 0.2), shape=20)
        pm.Normal("y", z, 1, observed=y)
    assert (sample(model, 300, random_seed=seed)["posterior"]["z"][..., 0] > 1).all()


def test_one_of_two_equal_columns_among_many_is_not_passed_off(no_pymc_sampler):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 130))
    x[:, 7] = x[:, 2]
    with pm.Model() as model:
        b = pm.Bernoulli("included", 0.01, shape=130) * pm.Normal("z", 0, 10, shape=130)
        pm.Normal("y", x @ b, pm.HalfNormal("noise"), observed=rng.normal(3 * x[:, 2], 0.3))
    assert 0.1 < sample(model, 100)["posterior"]["included"][..., 2].mean() < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_ordered_means_find_both_ways_to_share_three_clusters(seed, no_pymc_sampler):
    half = np.random.default_rng(0).normal(np.repeat([-10, 0, 10], 100))
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mean = pm.Normal("mean", 100, 30, shape=2, transform=ordered, initval=[90, 100])
        share, sd = pm.Dirichlet("share", np.ones(2)), pm.HalfNormal("sd", 10, shape=2)
        pm.NormalMixture("y", share, mean, sd, observed=100 + np.append(half, -half))
    idata = pmc.sample(model=model, chains=4, random_seed=seed, quiet=True)
    assert abs((idata["posterior"]["share"][..., 0] > 0.5).mean() - 0.5) < 0.05


def test_a_family_in_a_light_mode_is_told_from_noise():
    noise = np.tile([-1.5, 0.5, 1.5, -0.5], 4)
    found = ends(np.repeat([0.0, -3, -9, -9], 4) + noise, np.repeat([1, 1, 1, 5.0], 4))
    assert found.light_families(4).tolist() == [False, False, True, False]


def test_four_components_find_both_best_ways_to_share_five_clusters(no_pymc_sampler):
    """Either inner pair is merged. To merge an outer pair is 25 nats worse, and far easier to find."""
    half = np.random.default_rng(0).normal(np.repeat([-20, -10, 0, 10, 20], 100))
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mean = pm.Normal("mean", 0, 30, shape=4, transform=ordered, initval=[-15, -5, 5, 15])
        share, sd = pm.Dirichlet("share", np.ones(4)), pm.HalfNormal("sd", 10, shape=4)
        pm.NormalMixture("y", share, mean, sd, observed=np.append(half, -half))
    assert set(sample(model)["posterior"]["share"].mean("draw").argmax(axis=1).values) == {1, 2}
