"""Collapsed Gibbs, against dense algebra and the whole factorisation."""

import logging

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_conjugate as pmc
from pymc_conjugate.infer.subsets import IslandMove
from tests.hierarchy import sample
from tests.infer.test_search import HandedOver, stop_at_pymc  # noqa: F401
from tests.infer.test_search import sample as posterior_of
from tests.references import assert_follows, prefer_gibbs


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


@pytest.fixture
def islands(request, monkeypatch, rng):
    """A crossed design in some pieces, by default three, and the exact posterior of its first effects."""
    prefer_gibbs(monkeypatch)
    count = getattr(request, "param", 3)
    piece = 60 // count * rng.integers(count, size=2000)
    i, j = piece + rng.integers(60 // count, size=(2, 2000))
    y = rng.normal(size=60)[i] + rng.normal(size=60)[j] + 0.05 * rng.normal(size=2000)
    with pm.Model() as model:
        mean = pm.Normal("a", shape=60)[i] + pm.Normal("b", shape=60)[j]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
    assert pmc.explain(model).methods == {"s": "gibbs"}
    design = np.hstack([np.eye(60)[i], np.eye(60)[j]]) / 0.05
    covariance = np.linalg.inv(design.T @ design + np.eye(120))
    return model, (covariance @ design.T @ y / 0.05)[:60], covariance.diagonal()[:60] ** 0.5


@pytest.mark.parametrize("islands", [1, 3], indirect=True)
def test_gibbs_mixes_across_islands(islands):
    model, mean, spread = islands
    found, z = (posterior_of(model)["a"].values - mean) / spread, np.linspace(-5, 5, 999)
    for level in (0, 25, 59):
        assert_follows(found[..., level], z, special.ndtr(z))


def test_gibbs_notices_when_it_does_not_mix(islands, monkeypatch, caplog):
    monkeypatch.setattr(IslandMove, "step", lambda self, state, rng: (state, None))
    with caplog.at_level(logging.WARNING), pytest.raises(HandedOver):
        posterior_of(islands[0], quiet=False, progressbar=False)
    assert "did not agree" in caplog.text


def crossed(monkeypatch, rng, extra, signal, intercept=0.0):
    prefer_gibbs(monkeypatch)
    i, j = rng.integers(60, size=(2, 600))
    y = intercept + rng.normal(size=60)[i] + rng.normal(size=60)[j] + rng.normal(size=600) + signal
    with pm.Model() as model:
        a, b = (pm.Normal(name, 0, pm.HalfCauchy(f"s_{name}", 1), shape=60) for name in "ab")
        pm.Normal("y", extra() + a[i] + b[j], pm.HalfNormal("s", 2), observed=y)
    assert set(pmc.explain(model).methods.values()) == {"gibbs"}
    return model


def test_gibbs_finds_the_period(monkeypatch, rng):
    t = rng.uniform(0, 100, 600)

    def wave():
        angle, c = 2 * np.pi * t / pm.Uniform("period", 3, 30), pm.Normal("c", shape=2)
        return c[0] * pt.sin(angle) + c[1] * pt.cos(angle)

    model = crossed(monkeypatch, rng, wave, np.sin(2 * np.pi * t / 7) + np.sin(t / 2.4) / 2)
    for seed in range(2):
        assert abs(posterior_of(model, seed, draws=200)["period"] - 7).max() < 0.15


def test_gibbs_hands_over_when_either_factor_could_take_the_mean(monkeypatch, rng):
    model = crossed(monkeypatch, rng, lambda: pm.Normal("m", 0, 10), 0.0, intercept=3000)
    with pytest.raises(HandedOver):
        posterior_of(model)
