"""Simulation-based calibration of the whole of `pmc.sample`. Set SBC_RUNS for a longer run."""

import os
from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate.plan import methods
from tests import conditional_models

RUNS = int(os.environ.get("SBC_RUNS", 100))
GROUP = np.array([0, 0, 1, 1, 1, 2])


def wishart(h, **y):
    precision = pm.Wishart("z", 4, h * np.eye(2))
    pm.MvNormal("y", pm.MvNormal("m", np.zeros(2), tau=precision), tau=precision, shape=(3, 2), **y)


MODELS = {
    "beta": lambda h, **y: pm.Binomial("y", 8, pm.Beta("z", 2 * h, 3, shape=3)[GROUP], **y),
    "gamma": lambda h, **y: pm.Poisson("y", 2 * pm.Gamma("z", 2 * h, 1, shape=3)[GROUP], **y),
    "inverse gamma": lambda h, **y: pm.Normal(
        "y", 0, pm.InverseGamma("z", 3, h, shape=3)[GROUP] ** 0.5, **y
    ),
    "dirichlet": lambda h, **y: pm.Multinomial(
        "y", 9, pm.Dirichlet("z", h * np.array([2, 3, 4]), shape=(2, 3)), **y
    ),
    "normal": lambda h, **y: pm.Normal(
        "y", pm.Normal("z", pm.Normal("m"), h, shape=3)[GROUP], 0.7, **y
    ),
    "wishart": wishart,
    "truncated": lambda h, **y: pm.Normal("y", pm.HalfNormal("z", h, shape=3)[GROUP], 0.7, **y),
    "pareto": lambda h, **y: pm.Uniform("y", 0, pm.Pareto("z", 2 + h, 1, shape=3)[GROUP], **y),
    "von mises": lambda h, **y: pm.VonMises("y", pm.VonMises("z", 0, h, shape=3)[GROUP], 2, **y),
    "count": lambda h, **y: pm.Binomial("y", pm.Poisson("z", 6 * h, shape=3), 0.5, **y),
}


@pytest.mark.parametrize("case", MODELS)
def test_ranks_are_uniform(case, rng, no_pymc_sampler):
    with pm.Model() as prior:
        MODELS[case](pm.LogNormal("h", 0, 0.5))
    truths = pm.draw([prior[name] for name in "hzy"], RUNS, random_seed=1, mode="FAST_COMPILE")
    with pm.Model() as model:
        MODELS[case](pm.LogNormal("h", 0, 0.5), observed=pm.Data("data", truths[2][0]))
    assert "z" in pmc.explain(model).collapsed
    ranks = []
    for seed, (h, z, y) in enumerate(zip(*truths)):
        pm.set_data({"data": y}, model=model)
        posterior = pmc.sample(100, chains=2, cores=1, model=model, random_seed=seed, quiet=True)[
            "posterior"
        ]
        hs, zs = posterior["h"].values.ravel(), posterior["z"].values.reshape(200, -1)[:, 0]
        pairs = [(hs, h), (zs, z.flat[0]), (zs / hs, z.flat[0] / h)]
        ranks.append(
            [((d < t).sum() + rng.random() * ((d == t).sum() + 1)) / 201 for d, t in pairs]
        )
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 3e-4


INDEX, SLOPES = np.arange(40) // 2, np.linspace(-1, 1, 40)


def ordinal(eta, **y):
    """A first cutpoint and a gap, since PyMC draws no `ordered` variable from its prior."""
    cuts = pm.Normal("first", -1, 0.5) + pm.Gamma("extra", 8, 4) * np.array([0, 1])
    pm.OrderedLogistic("y", eta, cuts, compute_p=False, **y)


LINKS = {
    "two binary rows a group": lambda eta, **y: pm.Bernoulli("y", logit_p=2 * eta, **y),
    "count": lambda eta, **y: pm.NegativeBinomial(
        "y", pm.math.exp(eta), pm.Gamma("extra", 6, 2), **y
    ),
    "Student-t": lambda eta, **y: pm.StudentT("y", 5, mu=eta, sigma=pm.Gamma("extra", 8, 8), **y),
    "ordinal": ordinal,
}


@pytest.mark.parametrize("case", LINKS)
def test_ranks_are_uniform_under_a_link(case, rng, monkeypatch):
    """Some data are handed over, up to a tenth of the binary ones. That depends on the data and
    the seed alone, so that to leave them out keeps the ranks uniform."""
    monkeypatch.setattr("pymc.sample", lambda *args, **kwargs: {"posterior": None})

    def build(**y):
        z = pm.Normal("z", pm.Normal("m"), pm.HalfNormal("h"), shape=20)
        LINKS[case](z[INDEX] + pm.Normal("b") * SLOPES, **y)

    with pm.Model() as prior:
        build()
    names, runs = [rv.name for rv in prior.free_RVs], RUNS // 2
    truths = dict(zip(names, pm.draw(prior.free_RVs, runs, random_seed=1, mode="FAST_COMPILE")))
    with pm.Model() as model:
        build(observed=pm.Data("data", (data := truths.pop("y"))[0]))
    assert set(pmc.explain(model).methods.values()) == {"transported"}

    def statistics(point):
        white = (point["z"] - point["m"][:, None]) / point["h"][:, None]
        scalars = [x for name, x in point.items() if name != "z"]
        return np.column_stack([*scalars, point["z"][:, 0], white[:, 1], (white**2).sum(axis=1)])

    ranks = []
    for seed, truth in enumerate(statistics(truths)):
        pm.set_data({"data": data[seed]}, model=model)
        posterior = pmc.sample(200, chains=4, cores=1, model=model, random_seed=seed, quiet=True)[
            "posterior"
        ]
        if posterior is None:
            continue
        draws = statistics({name: np.concatenate(posterior[name].values) for name in truths})
        ranks.append(((draws < truth).sum(axis=0) + rng.random()) / (len(draws) + 1))
    assert len(ranks) > 0.8 * runs
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 3e-4


CONDITIONAL = {
    "mixture": conditional_models.mixture,
    "shrinkage": partial(
        conditional_models.horseshoe, x=np.random.default_rng(0).normal(size=(12, 9))
    ),
    "factor": conditional_models.one_factor,
}


@pytest.mark.parametrize("case", CONDITIONAL)
def test_ranks_are_uniform_by_blocks(case, rng, monkeypatch):
    """Only fits that are handed over are left out."""
    monkeypatch.setattr("pymc.sample", lambda *args, **kwargs: {"posterior": None})
    monkeypatch.setattr(methods, "METHODS", methods.METHODS[:1])
    runs = RUNS // 3
    with pm.Model() as prior:
        CONDITIONAL[case]()
    names = [rv.name for rv in prior.free_RVs]
    truths = dict(zip(names, pm.draw(prior.free_RVs, runs, random_seed=1, mode="FAST_COMPILE")))
    with pm.Model() as model:
        CONDITIONAL[case](observed=pm.Data("data", (data := truths.pop("y"))[0]))
    assert set(pmc.explain(model).methods.values()) == {"blocked"}

    def statistics(point):
        flat = [x.reshape(len(x), -1) for x in point.values()]
        own = [column for x in flat for column in (x[:, 0], (x**2).sum(axis=1))]
        return np.column_stack([*own, flat[0][:, -1] * flat[1][:, -1]])

    ranks = []
    for seed, truth in enumerate(statistics(truths)):
        pm.set_data({"data": data[seed]}, model=model)
        idata = pmc.sample(200, chains=2, cores=1, model=model, random_seed=seed, quiet=True)
        if (posterior := idata["posterior"]) is not None:
            draws = statistics({name: np.concatenate(posterior[name].values) for name in truths})
            ties = rng.random(len(truth)) * ((draws == truth).sum(axis=0) + 1)
            ranks.append(((draws < truth).sum(axis=0) + ties) / (len(draws) + 1))
    assert len(ranks) > 0.9 * runs
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 3e-4
