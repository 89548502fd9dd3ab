"""The independence sampler, against grids."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_conjugate.infer.driver import drive
from pymc_conjugate.infer.independence import Independence
from pymc_conjugate.infer.method import Job, Unreliable
from pymc_conjugate.plan.planner import make_plan
from pymc_conjugate.workers import Workers
from tests.hierarchy import assert_matches_grid, beta_binomial, sample
from tests.references import assert_follows, grid_marginals


def test_the_uncompiled_sampler(no_pymc_sampler):
    idata = sample(beta_binomial())
    assert_matches_grid(idata)
    assert az.ess(idata).to_dataset().to_array().min() > 2000
    assert set(idata["sample_stats"].data_vars) == {"lp", "acceptance_rate", "diverging"}


def with_noise(mean, y, noise=0.5):
    """A latent layer, so that the density of the rest is N(y; mean, noise)."""
    pm.Normal("y", pm.Normal("level", mean, 0.6 * noise, shape=len(y)), 0.8 * noise, observed=y)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", [1, 300])
def test_two_separated_modes(seed, scale, no_pymc_sampler):
    with pm.Model() as model:
        with_noise((pm.Normal("x", scale, 3 * scale) / scale) ** 2, np.full(40, 16.0))
    axis = np.linspace(-5, 5, 40_001)
    _, [(points, cdf)] = grid_marginals(
        lambda x: stats.norm(1, 3).logpdf(x) + 40 * stats.norm(x**2, 0.5).logpdf(16), axis
    )
    assert_follows(sample(model, random_seed=seed)["posterior"]["x"] / scale, points, cdf)


@pytest.mark.parametrize("seed", range(3))
def test_a_cauchy_tail(seed, no_pymc_sampler):
    with pm.Model() as model:
        with_noise(pt.tanh(pm.Cauchy("x", 0, 1)), [0.8])
    axis = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    _, [cdf] = grid_marginals(
        lambda angle: stats.norm(np.tanh(np.tan(angle)), 0.5).logpdf(0.8), axis
    )
    assert_follows(np.arctan(sample(model, random_seed=seed)["posterior"]["x"]), *cdf)


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_ridge(seed, no_pymc_sampler):
    with pm.Model() as model:
        with_noise(pm.Normal("a") ** 2 + pm.Laplace("b", 0, 1), [1.0], noise=0.1)

    def log_density(a, b):
        return stats.norm.logpdf(a) + stats.laplace.logpdf(b) + stats.norm(a**2 + b, 0.1).logpdf(1)

    _, cdfs = grid_marginals(log_density, np.linspace(-4, 4, 1500), np.linspace(-14, 2, 1500))
    posterior = sample(model, random_seed=seed)["posterior"]
    assert_follows(posterior["a"], *cdfs[0])
    assert_follows(posterior["b"], *cdfs[1])


def test_invalid_hyperparameters_have_no_mass(no_pymc_sampler):
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.Gamma("rate", pm.Normal("a", 0.5, 1), 1) * pm.Normal("c", 0.5, 1), observed=0
        )
    _, cdfs = grid_marginals(
        lambda a, c: stats.norm(0.5, 1).logpdf([a, c]).sum(0) - a * np.log1p(c),
        *[np.arange(0.005, 6, 0.01)] * 2,
    )
    posterior = sample(model)["posterior"]
    assert_follows(posterior["a"], *cdfs[0])
    assert_follows(posterior["c"], *cdfs[1])


def test_a_density_that_no_mixture_fits_is_reported():
    with pm.Model() as model:
        with_noise((pm.Laplace("x", 0, 1, shape=8) ** 2).sum(), [9.0], noise=0.01)
    with pytest.raises(Unreliable), Workers() as workers:
        job = Job(4, 1000, None, {}, workers, np.random.default_rng(0))
        drive(Independence(), make_plan(model).parts[0], job)
