"""Summed labels, against sums of PyMC's own density over all their joint states."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from pymc_conjugate.graph import Program
from pymc_conjugate.plan import collapsing_plan
from tests.references import (
    COMPILED,
    ROUNDING,
    assert_follows,
    grid_marginals,
    joint_logp,
    recovered_at,
)

Y = np.array([-1.2, 0.3, 2.5, 1.9])
VISITS = np.array([[0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0]])


def coins(shape=4):
    return pm.Bernoulli("z", pm.math.invlogit(pm.Normal("h")), shape=shape)


def pair(name="m"):
    return pm.Laplace(name, [-1, 1], 1)


def with_two_children(z):
    pm.Normal("y", pair()[z], observed=Y)
    pm.Poisson("n", 1 + 2 * z[[0, 0, 3]], observed=[1, 4, 0])


def missing_categories():
    seen = np.ma.masked_array([0, 2, 0, 0], [0, 0, 1, 1])
    pm.Normal(
        "y", pm.Laplace("m", 0, 1) * pm.Categorical("z", [0.2, 0.3, 0.5], observed=seen), observed=Y
    )


SPELLINGS = {
    "index": lambda: pm.Normal("y", pair()[z := coins()], pm.LogNormal("s", shape=2)[z], observed=Y),
    "negative index": lambda: pm.Normal("y", pair()[coins() - 1], observed=Y),
    "switch": lambda: pm.Normal("y", 0, pt.switch(coins(), pm.LogNormal("s"), 1), observed=Y),
    "product": lambda: pm.Bernoulli("y", coins()[:, None] * pm.Kumaraswamy("p", 2, 2), observed=VISITS),
    "matrix": lambda: pm.Normal("y", pair()[coins((2, 2))].T, observed=Y.reshape(2, 2)),
    "shared": lambda: pm.Normal("y", pair()[coins(3)[[0, 1, 1, 0]]], observed=Y),
    "some rows": lambda: pm.Normal("y", pt.concatenate([coins(3), pair()[:1]]), observed=Y),
    "scalar": lambda: pm.Normal("y", (np.arange(4) < pm.DiscreteUniform("z", 1, 3)) * pair()[0], observed=Y),
    "two children": lambda: with_two_children(coins()),
    "count": lambda: pm.Binomial(
        "y", pm.BetaBinomial("z", 2, 1, n=[1, 3, 2]), pm.Kumaraswamy("p", 2, 2), observed=[0, 2, 1]
    ),
    "from below zero": lambda: pm.Normal(
        "y", pm.DiscreteUniform("z", -1, 1, shape=4) * pair()[0], observed=Y
    ),
    "invalid in one state": lambda: pm.Normal(
        "y", 0, pm.LogNormal("s") * (coins() + np.array([1, -0.5, 1, 2])), observed=Y
    ),
    "potential": lambda: pm.Potential("y", -((Y - pair()[coins()]) ** 2).sum() / 2),
    "table": lambda: pm.Categorical(
        "y", pt.special.softmax(pm.Normal("t", shape=(3, 2, 2)), -1)[np.arange(3), coins()[:, None]],
        observed=VISITS
    ),
    "imputed": missing_categories,
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("case", SPELLINGS)
def test_the_sum_and_the_draws(case, rng):
    with pm.Model() as model:
        SPELLINGS[case]()
    plan = collapsing_plan(model)
    [part] = [part for part in plan.parts if part.labels]
    [term] = part.labels
    [z], logp = term.variables, joint_logp(model, COMPILED)
    point = plan.network.nearby([f.value for f in part.sampled], rng, 1, 1.0)
    given = {x.name: values[0] for x, values in point.items()}
    states = np.array(list(itertools.product(term.states, repeat=z.size)))
    logs = np.array([logp(given | {z.name: own.reshape(z.shape)}) for own in states])
    total = special.logsumexp(logs := np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf))
    assert Program([sum(p.log_marginal + p.log_rest for p in plan.parts)])(point, 1)[
        0
    ] == pytest.approx(total, abs=10 * ROUNDING)
    collapsed = pmc.collapse(model)
    assert joint_logp(collapsed, COMPILED)(given) == pytest.approx(total, abs=10 * ROUNDING)
    assert np.isfinite(collapsed.compile_dlogp(mode=COMPILED)(collapsed.initial_point())).all()
    draws = recovered_at(model, given)["posterior"][z.name].values.reshape(4000, 1, -1)
    counts, chances = (draws == states).all(axis=2).sum(axis=0), np.exp(logs - total)
    tails = np.minimum(
        stats.binom.cdf(counts, 4000, chances), stats.binom.sf(counts - 1, 4000, chances)
    )
    assert tails.min() > 1e-6


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: z.cumsum(),
        lambda z: z + z[::-1],
        lambda z: z / (1 + z.sum()),
        lambda z: np.tri(4) @ z,
    ],
)
def test_labels_that_are_joined_stay(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(coins()), pm.HalfNormal("s"), observed=Y)
    assert "z" in pmc.collapse(model).named_vars


def outliers(y):
    with pm.Model() as model:
        flag = pm.Bernoulli("flag", 0.2, shape=y.shape[0])
        pm.Normal("y", pm.Laplace("m", 0, 2), pt.switch(flag, 4, 1)[:, None], observed=y)
    return model


def outlier_density(y, present=1):
    def log_density(m):
        sides = [(present * stats.norm.logpdf(y, m[:, None, None], s)).sum(axis=2) for s in (1, 4)]
        rows = np.logaddexp(sides[0] + np.log(0.8), sides[1] + np.log(0.2))
        return rows.sum(axis=1) + stats.laplace.logpdf(m, 0, 2)

    return grid_marginals(log_density, np.linspace(-3, 3, 1200))


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_fit_the_evidence_and_loo(repeats, rng, no_pymc_sampler):
    y = rng.normal(size=(25, repeats)) * np.where(np.arange(25) < 4, 5, 1)[:, None]
    model, (total, [cdf]) = outliers(y), outlier_density(y)
    idata = pmc.sample(model=model, chains=4, random_seed=1, quiet=True)
    assert_follows(idata["posterior"]["m"], *cdf)
    evidence = pmc.log_evidence(model, random_seed=1)
    assert abs(evidence - total) < 4 * evidence.standard_error + 1e-4
    masks = 1 - np.eye(y.size).reshape(-1, *y.shape)
    refits = [total - outlier_density(y, mask)[0] for mask in masks]
    np.testing.assert_allclose(pmc.loo(idata, model).elpd_i.values.ravel(), refits, atol=0.03)


def occupancy(explicit):
    rng, region = np.random.default_rng(1), np.arange(150) % 15
    is_there = rng.random(150) < special.expit(rng.normal(0.3, 1, 15)[region])
    seen = rng.binomial(4, 0.4 * is_there)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("a"), pm.HalfNormal("sd"), shape=15)
        chance, detection = pm.math.invlogit(effect[region]), pm.Beta("detection", 1, 1)
        if explicit:
            pm.Binomial("seen", 4, pm.Bernoulli("present", chance) * detection, observed=seen)
        else:
            pm.ZeroInflatedBinomial("seen", psi=chance, n=4, p=detection, observed=seen)
    return model, seen


def test_labels_under_a_link(no_pymc_sampler):
    (model, seen), options = occupancy(True), {"chains": 4, "random_seed": 1, "quiet": True}
    assert pmc.explain(model).methods["effect"] == "transported"
    ours = pmc.sample(model=model, **options)["posterior"]
    theirs = pmc.sample(4000, model=occupancy(False)[0], **options)["posterior"]
    for name in ("a", "sd", "detection"):
        assert_follows(ours[name], np.sort(theirs[name].values.ravel()), np.linspace(0, 1, 16_000))
    alone = pmc.sample(model=model, var_names=["present"], **options)["posterior"]["present"]
    assert (alone[..., seen > 0] == 1).all()
    assert float(alone.mean()) == pytest.approx(float(ours["present"].mean()), abs=0.005)
