"""Posteriors with several modes, and posteriors that run past the floating-point numbers."""

import logging
from contextlib import suppress

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate.infer import tails
from tests.references import assert_follows


class HandedOver(BaseException):
    pass


@pytest.fixture(autouse=True)
def stop_at_pymc(monkeypatch):
    def stop(*args, **kwargs):
        raise HandedOver(kwargs)

    monkeypatch.setattr("pymc.sample", stop)


def sample(model, seed=1, **kwargs):
    options = {"chains": 4, "random_seed": seed, "quiet": True} | kwargs
    return pmc.sample(model=model, **options)["posterior"]


def assert_shares(indicators, expected):
    """Of draws that are at least half effective."""
    found = np.mean(indicators, axis=(0, 1))
    assert np.all(abs(found - expected) < 4.5 * np.sqrt(expected * (1 - expected) / 2000))


T = np.arange(150.0)
WAVES = np.sin(T * 1.3) + 0.8 * np.cos(T * 0.25) + np.random.default_rng(5).normal(0, 0.5, 150)


def waves(prior):
    with pm.Model() as model:
        angle, b = 2 * np.pi * T / prior(), pm.Normal("b", shape=2)
        pm.Normal("y", b[0] * pt.sin(angle) + b[1] * pt.cos(angle), 0.8, observed=WAVES)
    return model


def log_likelihood_of_waves(periods):
    angle = 2 * np.pi * T / periods[:, None]
    design = np.stack([np.sin(angle), np.cos(angle)], axis=1) / 0.8
    precision, moment = np.eye(2) + design @ design.mT, design @ (WAVES / 0.8)
    gain = (moment * np.linalg.solve(precision, moment[..., None])[..., 0]).sum(axis=1)
    return stats.norm.logpdf(WAVES, 0, 0.8).sum() + (gain - np.linalg.slogdet(precision)[1]) / 2


@pytest.mark.parametrize(
    "prior, reference",
    [
        (lambda: pm.Uniform("period", 2, 80), stats.uniform(2, 78)),
        (lambda: pm.TruncatedNormal("period", 25, 6, lower=2), stats.truncnorm(-23 / 6, 99, 25, 6)),
        (lambda: pm.Uniform("period", 0.6, 6), stats.uniform(0.6, 5.4)),  # with two aliases
    ],
)
def test_an_unknown_period(prior, reference):
    grid = np.geomspace(max(reference.support()[0], 0.6), 80, 60_000)
    logs = reference.logpdf(grid) + log_likelihood_of_waves(grid) + np.log(np.gradient(grid))
    for seed in range(3):
        assert_follows(sample(waves(prior), seed)["period"], grid, special.softmax(logs).cumsum())
    evidence = pmc.log_evidence(waves(prior), random_seed=1)
    assert abs(evidence - special.logsumexp(logs)) < 4.5 * evidence.standard_error + 1e-3


def loadings(count, mean=0.0):
    y = 3 * np.random.default_rng(2).normal(size=(count, 25))
    with pm.Model() as model:
        scale = pm.Normal("loading", mean, 2, shape=count)
        pm.Normal("y", scale[:, None] * pm.Normal("z", shape=y.shape), 1, observed=y)
    return model, y


def test_signs_are_weighed_by_their_mass():
    model, y = loadings(5, mean=0.7)
    grid = np.linspace(-8, 8, 4000)
    logs = stats.norm.logpdf(y[..., None], 0, np.hypot(grid, 1)).sum(axis=1)
    logs += stats.norm.logpdf(grid, 0.7, 2) + np.log(grid[1] - grid[0])
    assert_shares(sample(model)["loading"] > 0, special.softmax(logs, axis=1) @ (grid > 0))
    evidence = pmc.log_evidence(model, random_seed=1)
    assert abs(evidence - special.logsumexp(logs, axis=1).sum()) < 4.5 * evidence.standard_error


def test_too_many_modes_are_handed_over_with_chains_apart(caplog):
    model, _ = loadings(11)
    with caplog.at_level(logging.WARNING), pytest.raises(HandedOver) as handed:
        sample(model, quiet=False, progressbar=False)
    assert "modes" in caplog.text
    starts = handed.value.args[0]["initvals"]
    assert len({tuple(start["loading"] > 0) for start in starts}) == 4
    with pytest.raises(pmc.UnreliableEstimateError, match="modes"):
        pmc.log_evidence(model)


def by_potential():
    m = pm.Flat("m")
    near, far = pm.logp(pm.Normal.dist(1, 0.2), m), pm.logp(pm.Normal.dist(70, 0.001), m)
    pm.Potential("prior", pt.logaddexp(np.log(0.9999) + near, np.log(0.0001) + far))
    return m


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.NormalMixture("m", [0.9999, 0.0001], [1, 70], [0.2, 0.001]),
        lambda: pm.Mixture(
            "m",
            [0.9999, 0.0001],
            pm.Gamma.dist(mu=np.array([1.0, 70]), sigma=np.array([0.2, 0.001])),
        ),
        by_potential,
    ],
)
def test_a_narrow_far_component_of_a_prior(prior):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", prior(), 12), 9, observed=66.0)
    odds = stats.norm.pdf(66, 70, 15) / stats.norm.pdf(66, 1, np.hypot(15, 0.2)) / 9999
    for seed in range(3):
        assert_shares(sample(model, seed)["m"] > 30, odds / (1 + odds))


def test_the_labels_of_a_mixture_are_equally_likely(rng):
    y = np.concatenate([rng.normal(centre, 0.5, 20) for centre in (-4, 0, 5)])
    with pm.Model() as model:
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("mu", 0, 5, shape=3), 0.5, observed=y)
        pm.Poisson("count", pm.Gamma("rate", 1, 1), observed=2)
    assert_shares(sample(model)["mu"] > 2.5, 1 / 3)


EFFECTS = np.array([5.0, -2, 9, 1, 3])
GROUP = np.repeat(np.arange(5), 3)


def flat_log_scale():
    pm.Normal("y", pm.Normal("z", 0, pt.exp(pm.Flat("bad")), shape=5), 2.5, observed=EFFECTS)


def flat_scale_of_two():
    pm.Normal("y", pm.Normal("z", pm.Flat("m"), pm.HalfFlat("bad"), shape=2), observed=EFFECTS[:2])


def flat_beta_shapes():
    p = pm.Beta("p", pm.HalfFlat("bad"), pm.HalfFlat("other"), shape=40)
    pm.Binomial("y", 30, p, observed=np.arange(40) % 13)


def no_variation_within_groups():
    z = pm.Normal("z", pm.Normal("m"), pm.HalfNormal("t", 5), shape=5)
    pm.Normal("y", z[GROUP], pm.HalfNormal("bad"), observed=EFFECTS[GROUP] / 3)


def points_on_a_line():
    b = pm.Normal("b", 0, 1e6, shape=2)
    pm.Normal("y", b[0] + b[1] * EFFECTS, pm.HalfCauchy("bad", 1), observed=1e5 + EFFECTS / 7)


def map_in_pieces(pieces=4):
    chain = np.eye(12, k=1, dtype=int) + np.eye(12, k=-1, dtype=int)
    field = pm.ICAR("field", W=np.kron(np.eye(pieces, dtype=int), chain))
    pm.Normal("y", pm.HalfNormal("bad") * field, 0.3, observed=np.sin(np.arange(12 * pieces) / 2))


@pytest.mark.parametrize(
    "build, way",
    [
        (flat_log_scale, "falls"),
        (flat_scale_of_two, "rises"),
        (flat_beta_shapes, "rises"),
        (no_variation_within_groups, "falls"),
        (points_on_a_line, "falls"),
        (map_in_pieces, "falls"),
    ],
)
def test_an_improper_posterior_is_refused(build, way):
    with pm.Model() as model:
        build()
    for seed in range(3):
        with pytest.raises(pmc.InvalidModelError, match=f"'bad' {way}"):
            sample(model, seed)


def test_no_variation_in_an_exact_model():
    with pm.Model() as model:
        b = pm.Flat("b", shape=2)
        pm.Normal("y", b[0] + b[1] * EFFECTS, pm.HalfFlat("s"), observed=0.1 + EFFECTS / 7)
    with pytest.raises(pmc.InvalidModelError, match="'s' is improper"):
        sample(model)


def test_their_proper_neighbours_are_fitted():
    with pm.Model() as model:
        z = pm.Normal("z", pm.Flat("m"), pm.HalfFlat("t"), shape=5)
        pm.Normal("y", z, 1, observed=EFFECTS)
    grid = np.geomspace(1e-3, 1e5, 9000)
    logs = np.log(grid) - 2 * np.log1p(grid**2) - 2.5 * EFFECTS.var() / (1 + grid**2)
    assert_follows(sample(model)["t"], grid, special.softmax(logs).cumsum())
    with pm.Model() as model:
        map_in_pieces(1)
    assert az.rhat(sample(model)["bad"].values) < 1.01


@pytest.mark.parametrize("unit", [1e-15, 1, 1e15])
def test_a_bound_of_the_models_own_is_no_fault(unit):
    with pm.Model() as model:
        top = pm.LogNormal("top", np.log(unit) + 2, 1)
        pm.Uniform("y", 0, top, observed=unit * np.array([1.0, 3, 2]))
        pm.Poisson("count", pm.Gamma("rate", 1, 1), observed=2)
    grid = np.linspace(np.log(3), 9, 5000)
    exact = stats.truncnorm(np.log(3) + 1, np.inf, -1)
    assert_follows(np.log(sample(model)["top"] / unit), grid, exact.cdf(grid))


@pytest.mark.parametrize(
    "prior", [lambda: pm.Gamma("c", 0.002, 0.002), lambda: pm.Beta("c", 2, 0.1)]
)
def test_mass_past_the_floats_is_not_dropped(prior):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), 2 + pt.tanh(prior()), observed=1.0)
    with pytest.raises(pmc.UnreliableEstimateError, match=r"'c' .* run out"):
        pmc.log_evidence(model, random_seed=1)
    with pytest.raises(HandedOver):
        sample(model)


@pytest.mark.parametrize("far", [300, 1e6])
def test_data_far_out_in_a_heavy_tailed_prior(far, rng):
    y = far + rng.normal(size=12)
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("mu", 0, 2), tau=pm.Gamma("tau", 1, 1), observed=y)
    grid = far + np.linspace(-4, 4, 4000)
    logs = stats.cauchy.logpdf(grid, 0, 2) - 7 * np.log1p(((y - grid[:, None]) ** 2).sum(1) / 2)
    for seed in range(3):
        assert_follows(sample(model, seed)["mu"], grid, special.softmax(logs).cumsum())


def test_a_threshold_among_the_last_few_rows(rng):
    t = np.sort(rng.uniform(0, 100, 200))
    y = rng.normal(size=200) + 0.7 * (t > 50) + 8 * (t > t[-3])
    with pm.Model() as model:
        level = pm.Normal("level", 0, 10, shape=2)
        pm.Normal("y", pt.switch(pm.Normal("cut", 40, 20) < t, level[0], level[1]), observed=y)
    for seed in range(4):
        cut = sample(model, seed)["cut"]
        assert ((t[-3] < cut) & (cut < t[-2])).mean() > 0.98


def test_a_finite_bound_for_an_unknown_count():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 0, 12), pm.Beta("p", 1, 1), observed=10)
    assert pmc.log_evidence(model) == pytest.approx(np.log((1 / 11 + 1 / 12 + 1 / 13) / 13))


@pytest.mark.parametrize("scale", [pm.HalfNormal, pm.HalfFlat])
def test_a_funnel_is_not_taken_for_an_improper_posterior(scale):
    with pm.Model() as model:
        pm.StudentT("y", 4, pm.StudentT("z", 4, sigma=scale("t"), shape=5), observed=EFFECTS / 9)
        pm.Poisson("count", pm.Gamma("rate", 1, 1), observed=2)
    for seed in range(3):
        with suppress(HandedOver):
            assert sample(model, seed)["t"].median() > 0.05


@pytest.mark.parametrize(
    "width, place, expected", [(1e-9, 0, True), (1e-9, 1e-3, True), (1, 3, False)]
)
def test_nor_is_the_flank_of_one(width, place, expected):
    """A ray that ends at a funnel's neck is judged from a little way back."""
    assert tails._is_a_funnel(lambda x: -((x[:, 0] / width) ** 2), np.array([place])) == expected
