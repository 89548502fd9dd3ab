"""A small hierarchy that many tests share, and its posterior on a grid."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import pymc_conjugate as pmc
from tests.references import assert_follows, grid_marginals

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
