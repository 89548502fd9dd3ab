"""Whole fits of Gaussian effects under a link, against quadrature."""

import logging
from unittest.mock import MagicMock

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate import costs
from pymc_conjugate.infer.transported import warm_up
from pymc_conjugate.links.transport import Transport
from tests import linked_models as zoo
from tests.references import assert_follows, grid_marginals, joint_logp, linked

Z = np.linspace(-7, 7, 281)
LOG_NORMAL = stats.norm.logpdf(Z) + np.log(Z[1] - Z[0])


class HandedOver(BaseException):
    pass


@pytest.fixture(autouse=True)
def stop_at_pymc(monkeypatch):
    def stop(*args, **kwargs):
        raise HandedOver

    monkeypatch.setattr("pymc.sample", stop)


def sample(model, draws=1000, **kwargs):
    settings = {"chains": 4, "random_seed": 3, "quiet": True} | kwargs
    return pmc.sample(draws, model=model, **settings)


def intercepts(likelihood, groups, centred=False, width=2.0):
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", 0, width), pm.HalfNormal("sd", width)
        z = pm.Normal("z", *((mu, sd) if centred else ()), shape=groups)
        likelihood(z if centred else mu + sd * z)
    return model


def integrated(log_likelihood, y, mus, width=2.0):
    """The evidence, and the CDFs of mu and sd, with each group's effect summed over a grid."""

    def log_density(mu, sd):
        total = stats.norm.logpdf(mu, 0, width) + stats.halfnorm.logpdf(sd, 0, width)
        for value, count in zip(*np.unique(y, return_counts=True, axis=0)):
            terms = log_likelihood(value, mu[..., None] + sd[..., None] * Z) + LOG_NORMAL
            total += count * special.logsumexp(terms, axis=-1)
        return total

    return grid_marginals(log_density, mus, (np.arange(120) + 0.5) * width / 28)


def binomial(trials):
    return (
        lambda y: lambda eta: pm.Binomial("y", trials, logit_p=eta, observed=y),
        lambda y, eta: stats.binom.logpmf(y, trials, special.expit(eta)),
    )


POISSON = (
    lambda y: lambda eta: pm.Poisson("y", pm.math.exp(eta), observed=y),
    lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
)
STUDENT = (
    lambda y: lambda eta: pm.StudentT("y", 3, mu=eta, sigma=1, observed=y),
    lambda y, eta: stats.t.logpdf(y, 3, eta),
)
HIERARCHIES = {
    "two binary rows a group": (binomial(2), np.repeat([0, 1, 2], [60, 25, 35])),
    "rare events": (binomial(500), np.repeat([0, 1, 3], [26, 3, 1])),
    "no variation between groups": (binomial(20), np.repeat([9, 10, 11], 6)),
    "groups with all zeros": (POISSON, np.repeat([0, 1, 4, 9], [25, 5, 3, 2])),
    "only zeros": (POISSON, np.zeros(20, int)),
    "an outlier": (STUDENT, np.repeat([-1.0, 0, 1, 7], [6, 8, 6, 1])),
}


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("name", HIERARCHIES)
def test_hierarchies_against_quadrature(name, centred):
    (likelihood, log_likelihood), y = HIERARCHIES[name]
    model = intercepts(likelihood(y), len(y), centred)
    posterior = sample(model, 2500)["posterior"]
    _, cdfs = integrated(log_likelihood, y, np.linspace(-13, 3, 161))
    for variable, cdf in zip(("mu", "sd"), cdfs):
        assert_follows(posterior[variable], *cdf)


def test_lognormal_rates():
    (_, log_likelihood), y = HIERARCHIES["groups with all zeros"]
    with pm.Model() as model:
        rate = pm.LogNormal("rate", pm.Normal("mu", 0, 2), pm.HalfNormal("sd", 2), shape=len(y))
        pm.Poisson("y", rate, observed=y)
    posterior, (_, cdfs) = (
        sample(model, 2500)["posterior"],
        integrated(log_likelihood, y, np.linspace(-13, 3, 161)),
    )
    for variable, cdf in zip(("mu", "sd"), cdfs):
        assert_follows(posterior[variable], *cdf)
    assert abs(posterior["rate"].sum("rate_dim_0").mean() - y.sum()) < np.sqrt(y.sum())


def test_the_evidence_against_quadrature():
    (likelihood, log_likelihood), y = binomial(20), np.repeat([3, 8, 10, 15], 6)
    evidence = pmc.log_evidence(intercepts(likelihood(y), len(y)), random_seed=1)
    exact, _ = integrated(log_likelihood, y, np.linspace(-2, 2, 81))
    assert abs(evidence - exact) < 4.5 * evidence.standard_error < 0.1


def test_the_evidence_does_not_depend_on_the_choice_of_unknowns():
    def walk(centred):
        with pm.Model() as model:
            if centred:
                level = pm.GaussianRandomWalk(
                    "z", sigma=0.1, init_dist=pm.Normal.dist(0, 0.1), shape=60
                )
            else:
                level = (0.1 * pm.Normal("z", shape=60)).cumsum()
            pm.Poisson("y", pm.math.exp(level), observed=zoo.COUNTS[:60])
        return pmc.log_evidence(model, random_seed=1)

    a, b = walk(True), walk(False)
    assert abs(a - b) < 4.5 * np.hypot(a.standard_error, b.standard_error)


@pytest.fixture
def no_rival(monkeypatch):
    monkeypatch.setattr(costs, "EVALUATIONS", 1e12)


def separated(prior):
    x = np.linspace(-1, 2, 30)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=prior("a") + prior("b") * x, observed=x > 0.2)
    return model, x


def test_separation(no_rival):
    model, x = separated(lambda name: pm.Normal(name, 0, 10))
    posterior, sign = sample(model, 2500)["posterior"], np.where(x > 0.2, 1, -1)

    def log_density(a, b):
        likelihood = special.log_expit(sign * (a[..., None] + b[..., None] * x)).sum(axis=-1)
        return likelihood - (a**2 + b**2) / 200

    _, cdfs = grid_marginals(log_density, np.linspace(-20, 5, 300), np.linspace(0, 55, 300))
    for name, cdf in zip("ab", cdfs):
        assert_follows(posterior[name], *cdf)


def test_separation_under_flat_priors_gives_no_clean_draws(no_rival):
    with pytest.raises(HandedOver):
        sample(separated(pm.Flat)[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_group_with_two_modes_is_handed_over(seed, rng):
    group, y = np.arange(40) // 2, rng.normal(size=40)
    y[:2] = -30, 30
    with pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("z", 0, 50, shape=20)[group], observed=y)
    with pytest.raises(HandedOver):
        sample(model, random_seed=seed)


@pytest.mark.parametrize("prior", [pm.Normal, lambda name: pm.Uniform(name, -5, 5)])
def test_a_scale_of_either_sign_is_handed_over(prior):
    with pm.Model() as model:
        pm.Poisson("y", zoo.exp(prior("s") * pm.Normal("z", shape=30)), observed=np.arange(30))
    with pytest.raises(HandedOver):
        sample(model)


def test_components_that_can_swap_are_handed_over(rng):
    y = zoo.TRUTH + rng.normal(size=zoo.ROWS) * rng.choice([0.2, 4], zoo.ROWS)
    with pm.Model() as model:
        mean, widths = zoo.line() + zoo.effects(), pm.HalfNormal("widths", 3, shape=2)
        pm.NormalMixture("y", [0.5, 0.5], mean[:, None], widths, observed=y)
    with pytest.raises(HandedOver):
        sample(model)


@pytest.mark.parametrize("seed", range(4))
def test_a_tail_that_the_chains_cannot_reach_is_not_left_out(seed):
    """With one binary row for each effect, the data hardly bound the scale from above."""
    with pm.Model() as model:
        effects = pm.HalfCauchy("sd", 1) * pm.Normal("z", shape=zoo.ROWS)
        pm.Bernoulli("y", logit_p=7 * zoo.line() + effects, observed=zoo.BINARY)
    with pytest.raises(HandedOver):
        sample(model, random_seed=seed)
    with pytest.raises(pmc.UnreliableEstimateError):
        pmc.log_evidence(model, random_seed=seed)


def test_a_scale_has_its_upper_tail_where_most_groups_are_all_zeros():
    counts, trials, seeds = np.repeat([0, 1, 2, 5], [40, 7, 2, 1]), 30, 12
    with pm.Model() as model:
        effects = pm.HalfCauchy("sd", 2.5) * pm.Normal("z", shape=len(counts))
        pm.Binomial("y", trials, logit_p=pm.Normal("mu", -2, 2.5) + effects, observed=counts)
    z = np.linspace(-7, 7, 281)

    def log_density(mu, log_sd):
        chance = special.expit(mu[..., None] + np.exp(log_sd)[..., None] * z)
        own = np.unique_counts(counts)
        rows = sum(
            n * np.log(stats.binom.pmf(y, trials, chance) @ stats.norm.pdf(z)) for y, n in zip(*own)
        )
        return (
            rows
            + stats.norm.logpdf(mu, -2, 2.5)
            + stats.halfcauchy.logpdf(np.exp(log_sd), scale=2.5)
            + log_sd
        )

    _, [_, (grid, cdf)] = grid_marginals(
        log_density, np.linspace(-12, -3, 60), np.linspace(-5, 2.5, 200)
    )
    far = np.exp(np.interp(0.997, cdf, grid))
    shares = [(sample(model, random_seed=s)["posterior"]["sd"] > far).mean() for s in range(seeds)]
    assert abs(np.mean(shares) - 0.003) < 3.5 * np.std(shares) / np.sqrt(seeds - 1)


def plateau(groups):
    """The first group's mean might as well be zero, which any very low z gives."""
    with pm.Model() as model:
        y = np.append(1.2, np.full(groups - 1, 5.0))
        pm.Normal("y", zoo.exp(pm.Normal("z", 0, 100, shape=groups)), 0.3, observed=y)
    return model


def test_a_low_plateau_gets_its_mass():
    grid = np.linspace(-600, 3, 120_000)
    _, [cdf] = grid_marginals(lambda z: -((1.2 - np.exp(z)) ** 2) / 0.18 - z**2 / 2e4, grid)
    assert 0.04 < np.interp(-3, *cdf) < 0.2
    assert_follows(sample(plateau(3), 4000)["posterior"]["z"][..., 0], *cdf)


def test_a_low_plateau_among_many_effects_is_handed_over():
    with pytest.raises(HandedOver):
        sample(plateau(20))


@pytest.mark.parametrize("seed", range(3))
def test_a_scale_that_nothing_bounds_gives_no_clean_draws(seed):
    with pm.Model() as model:
        logit = pm.Flat("a") + pm.HalfFlat("sd") * pm.Normal("z", shape=12)[np.arange(zoo.ROWS) % 2]
        pm.Bernoulli("y", logit_p=logit, observed=zoo.BINARY)
    with pytest.raises((HandedOver, pmc.InvalidModelError)):
        sample(model, random_seed=seed)


def test_a_threshold_is_left_to_the_search_for_modes():
    with pm.Model() as model:
        after = np.arange(zoo.ROWS) > pm.Normal("day", 60, 30)
        pm.Poisson("y", zoo.exp(pm.Normal("a") + after * pm.Normal("b")), observed=zoo.COUNTS)
    assert set(pmc.explain(model).methods.values()) == {"independence"}


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_units_do_not_matter(unit):
    def fit(unit):
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 1e3 * unit) + pm.Normal("b", 0, unit) * (zoo.X + 2000)
            mean += pm.Normal("z", 0, pm.HalfNormal("sd", unit), shape=zoo.GROUPS)[zoo.GROUP]
            pm.StudentT("y", 4, mu=mean, sigma=pm.HalfNormal("s", unit), observed=unit * zoo.REAL)
        return sample(model)["posterior"].to_dataset() / unit

    a, b = fit(1.0), fit(unit)
    for name in ("b", "sd", "s"):
        error = np.hypot(*(float(az.mcse(own[name].values)) for own in (a, b)))
        assert abs(a[name].mean() - b[name].mean()) < 4.5 * error


def test_counts_in_the_millions(rng):
    y = rng.poisson(np.exp(rng.normal(14, 1, 25)))
    z = sample(intercepts(POISSON[0](y), 25, centred=True, width=20.0))["posterior"]["z"]
    scores = (z.values - np.log(y)) * np.sqrt(
        y
    )  # the likelihood is Gaussian, and outweighs the prior
    assert abs(scores.mean()) < 0.03 and abs(scores.std() - 1) < 0.03


def test_subsets_agree_with_the_whole(rng, monkeypatch):
    a, b = rng.integers(25, size=(2, 900))
    y = rng.poisson(np.exp(rng.normal(0, 0.5, 25)[a] + rng.normal(0, 0.3, 25)[b]))
    with pm.Model() as model:
        eta = pm.Normal("mu") + zoo.effects("a", a) + zoo.effects("b", b)
        pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.Gamma("alpha", 4, 0.2), observed=y)
    whole = sample(model)["posterior"]
    monkeypatch.setattr(costs, "dense_factor", lambda size: 1e7 if size == 25 else 10.0 * size**2)
    assert len(linked(model).transports) == 2
    parts = sample(model)["posterior"]
    for name in whole.data_vars:
        for power in (1, 2):
            pair = [own[name] ** power for own in (whole, parts)]
            error = np.hypot(*(az.mcse(own.to_dataset())[name] for own in pair))
            assert (abs((pair[0] - pair[1]).mean(("chain", "draw"))) < 5 * error).all()


def test_a_slow_pilot_hands_over_before_any_draw(monkeypatch, caplog):
    monkeypatch.setattr(warm_up.Pilot, "time", 1e6)
    monkeypatch.setattr(costs, "NUTS_START", 1e8)
    monkeypatch.setattr("pymc_conjugate.infer.driver._Chains", None)
    with caplog.at_level(logging.WARNING), pytest.raises(HandedOver):
        sample(zoo.with_likelihood("logit"), quiet=False, progressbar=False)
    assert "NUTS should be faster" in caplog.text


def test_chains_that_stick_after_the_pilot_are_not_passed_off(monkeypatch):
    piloted = warm_up.WarmUp.piloted

    def then_stuck(*args):
        found = piloted(*args)
        monkeypatch.setattr(
            warm_up.Sweep, "step", lambda _, state, rng: (state, np.zeros(len(state.x)))
        )
        return found

    monkeypatch.setattr(warm_up.WarmUp, "piloted", then_stuck)
    with pytest.raises(HandedOver):
        sample(zoo.with_likelihood("logit"))


def test_the_check_catches_a_wrong_map(monkeypatch, caplog):
    right = Transport.unknowns
    monkeypatch.setattr(
        Transport, "unknowns", lambda self, f, u, rest: right(self, f, 1.2 * u, rest)
    )
    with caplog.at_level(logging.WARNING), pytest.raises(HandedOver):
        sample(zoo.with_likelihood("logit"), quiet=False, progressbar=False)
    assert "sites failed the check" in caplog.text


@pytest.mark.parametrize("draws, chains", [(0, 2), (1, 1), (7, 3), (131, 2), (1000, 1)])
def test_any_length(draws, chains):
    idata = sample(zoo.with_likelihood("logit"), draws, chains=chains, tune=200)
    assert idata["posterior"]["z"].shape == (chains, draws, zoo.GROUPS)
    assert idata["sample_stats"]["acceptance_rate"].shape == (chains, draws)


def test_the_draws_do_not_depend_on_the_cores(monkeypatch):
    monkeypatch.setattr(costs, "WORTH_TEAMS", 0)
    one, two = (sample(zoo.with_prior("crossed"), 200, cores=n)["posterior"] for n in (1, 2))
    xr.testing.assert_equal(one.to_dataset(), two.to_dataset())


def test_lp_is_pymcs():
    model = zoo.with_prior("correlated")
    idata = sample(model, 50)
    point = {rv.name: idata["posterior"][rv.name].values[1, 7] for rv in model.free_RVs}
    expected = joint_logp(model)(point) + np.log(point["chol"][[0, 2]]).sum()
    assert idata["sample_stats"]["lp"].values[1, 7] == pytest.approx(expected, rel=1e-6)


def test_var_names_keeps_the_draws_and_stores_no_others():
    with zoo.with_likelihood("logit") as model:
        pm.Deterministic("first", model["sd_z"] * model["z"][0])
    everything = sample(model, 100)["posterior"]
    for names in (["sd_z"], ["first"], ["b", "z"]):
        some = sample(model, 100, var_names=names)["posterior"]
        xr.testing.assert_equal(some.to_dataset(), everything.to_dataset()[names])


def test_an_interruption_keeps_whole_short_chains(monkeypatch, caplog):
    model, step, calls = zoo.with_likelihood("logit"), warm_up.TeamMove.step, iter(range(1000))
    whole = sample(model)["posterior"]["b"].values.reshape(4, 25, 40, 2)

    def interrupted(*args):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(warm_up.TeamMove, "step", interrupted)
    with caplog.at_level(logging.WARNING):
        kept = sample(model, quiet=False, progressbar=False)["posterior"]["b"].values
    assert f"after {kept.shape[1]} of 1000" in caplog.text and 0 < kept.shape[1] < 1000
    np.testing.assert_array_equal(kept, whole[:, :, : kept.shape[1] // 25].reshape(kept.shape))


def test_progress_is_shown(monkeypatch):
    bar = MagicMock()
    monkeypatch.setattr(costs, "WORTH_A_BAR", 0)
    monkeypatch.setattr("pymc_conjugate.workers.create_simple_progress", lambda **_: bar)
    sample(zoo.with_likelihood("logit"), 50, quiet=False)
    tasks = bar.__enter__.return_value.add_task.call_args_list
    assert {"Tuning", "Sampling"} <= {task.args[0] for task in tasks}
    assert bar.__enter__.return_value.advance.call_count == sum(t.kwargs["total"] for t in tasks)


def test_predictions_and_loo():
    with pm.Model(coords={"group": range(zoo.GROUPS)}) as model:
        z = pm.Normal("z", pm.Normal("mu"), zoo.scale(), dims="group")
        eta = pm.Deterministic("eta", z[pm.Data("index", zoo.GROUP)])
        pm.Poisson("y", pm.math.exp(eta), observed=zoo.COUNTS, shape=eta.shape)
    idata = sample(model)
    assert "transported" in idata["posterior"].attrs["conjugate_plan"]
    posterior = idata["posterior"]
    logs = stats.poisson.logpmf(zoo.COUNTS, np.exp(posterior["eta"].values))
    theirs = az.loo(
        az.from_dict({"posterior": {"mu": posterior["mu"].values}, "log_likelihood": {"y": logs}})
    )
    assert pmc.loo(idata, model).elpd == pytest.approx(theirs.elpd, abs=0.1)
    with model:
        model.set_dim("group", zoo.GROUPS + 1, range(zoo.GROUPS + 1))
        pm.set_data({"index": [0, zoo.GROUPS]})
        new = pmc.sample_posterior_predictive(
            idata, var_names=["eta"], predictions=True, random_seed=1, progressbar=False
        )
    known, unseen = np.moveaxis(new["predictions"]["eta"].values, -1, 0)
    np.testing.assert_array_equal(known, posterior["z"].values[..., 0])
    assert (
        stats.kstest(((unseen - posterior["mu"]) / posterior["sd"]).values.ravel(), "norm").pvalue
        > 1e-3
    )


def test_a_small_model_with_nothing_conjugate_needs_no_nuts():
    with pm.Model() as model:
        pm.Bernoulli("y", 0.9 * pm.Beta("p", 2, 2), observed=[1, 0, 1])
    grid = (np.arange(1000) + 0.5) / 1000
    _, [cdf] = grid_marginals(lambda p: np.log(p**3 * (1 - p) * (1 - 0.9 * p)), grid)
    assert_follows(sample(model)["posterior"]["p"], *cdf)
