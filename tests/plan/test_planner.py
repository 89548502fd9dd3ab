"""Plans: what is chosen, what is declined, and what a setback changes."""

import logging
import tracemalloc
from dataclasses import FrozenInstanceError

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, special, stats

import pymc_conjugate as pmc
from pymc_conjugate.fit import run
from pymc_conjugate.fit.run import Fit
from pymc_conjugate.infer.adaptation import Adaptation
from pymc_conjugate.infer.method import Unreliable
from tests.hierarchy import WINS, assert_matches_grid, beta_binomial, sample
from tests.references import assert_follows


def test_of_exclusive_eliminations_the_larger_wins():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("load", 2, pm.Gamma("rate", 1, 1), shape=6), observed=WINS)
    assert pmc.explain(model).collapsed == ("load",)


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


def test_poor_diagnostics_hand_over_to_nuts(monkeypatch, caplog):
    def fail(*args):
        raise Unreliable("its weights stayed heavy-tailed")

    monkeypatch.setattr(Adaptation, "adapt", fail)
    with caplog.at_level(logging.INFO, "pymc"):
        idata = sample(beta_binomial(), quiet=False, progressbar=False)
    assert "Handing 'mean', 'size' over to PyMC" in caplog.text
    assert "heavy-tailed" in idata["posterior"].attrs["conjugate_plan"]
    assert_matches_grid(idata)


def test_a_setback_makes_a_new_plan_and_keeps_what_was_sampled(monkeypatch):
    with beta_binomial() as model:
        pm.Poisson("count", pm.Gamma("rate", pm.Exponential("shape", 1), 1), observed=3)
    plans, runs, of, drive = [], [], Fit.of, run.drive

    def second_fails(method, part, job):
        runs.append(part.sampled[0].name)
        if runs[-1] == "shape":
            raise Unreliable("of a planted fault")
        return drive(method, part, job)

    monkeypatch.setattr(
        Fit, "of", lambda fit, plan, *rest: plans.append(plan) or of(fit, plan, *rest)
    )
    monkeypatch.setattr(run, "drive", second_fails)
    idata = sample(model, cores=1)
    assert runs == ["mean", "shape"] and [len(plan.methods) for plan in plans] == [2, 1]
    assert_matches_grid(idata)
    with pytest.raises(FrozenInstanceError):
        plans[0].methods = {}


@pytest.mark.parametrize("rows, predictors, goes", [(200, 3, True), (5000, 100, False)])
def test_noise_by_row_is_collapsed_only_where_that_is_quicker(rows, predictors, goes, rng):
    x = rng.normal(size=(rows, predictors))
    with pm.Model() as model:
        sigma = pm.math.exp(pm.Normal("trend") * x[:, 0])
        pm.Normal("y", x @ pm.Normal("b", shape=predictors), sigma, observed=rng.normal(size=rows))
    assert bool(pmc.explain(model).collapsed) == goes
    assert [rv.name for rv in pmc.collapse(model).free_RVs] == ["trend"]


def latent_gp(points, as_data=False, centred=False):
    x = np.linspace(0, 10, points)[:, None]
    gp = pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1)))
    return gp.prior("f", pm.Data("x", x) if as_data else x, reparameterize=not centred)


def ring(regions):
    neighbours = sparse.csr_matrix(sparse.eye(regions, k=1) + sparse.eye(regions, k=-1))
    return pm.CAR("f", np.zeros(regions), neighbours, 0.9, pm.Gamma("tau", 2, 1))


def wide(predictors, prior=pm.Normal):
    x = np.random.default_rng(0).normal(size=(20, predictors))
    return x @ pm.Normal("f", shape=predictors) + prior("level")


LARGE = {
    "gp": (lambda: latent_gp(300), "linear and Gaussian"),
    "wide": (lambda: wide(20_000), "linear and Gaussian"),
    "wide, with a flat prior": (lambda: wide(20_000, pm.Flat), "too long"),
    "huge gp": (lambda: latent_gp(6500), "order 6,500"),
    "huge gp on data": (lambda: latent_gp(6500, as_data=True), "order 6,500"),
    "huge centred gp": (lambda: latent_gp(6500, centred=True), "order 6,500"),
    "huge map": (lambda: ring(25_000), "order 25,000"),
}


@pytest.mark.parametrize("case", LARGE)
def test_planning_builds_nothing_large(case):
    mean, reason = LARGE[case]
    with pm.Model() as model:
        pm.Normal("y", mean()[:20], 1, observed=np.zeros(20))
    tracemalloc.start()
    try:
        plan, peak = pmc.explain(model), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reason in str(plan) and peak < 2e8


@pytest.mark.parametrize("shape", [(2, 3), (2, 4)])
def test_a_small_centred_hierarchy_is_sampled_without_its_funnel(shape, rng):
    group = np.arange(40) % shape[0]
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", shape=shape[1]), pm.HalfNormal("s"), shape=shape)
        y = rng.multinomial(5, np.ones(shape[1]) / shape[1], 40)
        pm.Multinomial("y", 5, pm.math.softmax(a, axis=-1)[group], observed=y)
    assert set(pmc.explain(model).methods.values()) == {"transported"}


def test_a_softmax_with_one_row_of_counts():
    with pm.Model() as model:
        pm.Multinomial("y", 8, pm.math.softmax(pm.Normal("x", shape=2)), observed=[3, 5])
    gap = np.linspace(-8, 8, 2001)  # between the two logits
    weights = np.exp(-(gap**2) / 4 + 3 * gap - 8 * np.logaddexp(0, gap))
    x = pmc.sample(model=model, chains=4, random_seed=1, quiet=True)["posterior"]["x"].values
    assert_follows(x[..., 0] - x[..., 1], gap, weights.cumsum() / weights.sum())
