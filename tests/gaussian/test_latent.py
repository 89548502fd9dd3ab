"""Gaussian latents given their scales, and at sizes that need a solver of their own."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats

import pymc_conjugate as pmc
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.row_space import RowSpace
from pymc_conjugate.plan import collapsing_plan
from tests.references import (
    ROUNDING,
    assert_follows,
    assert_gaussian_draws,
    flat_draws,
    grid_marginals,
    joint_logp,
)


def block_of(model):
    return collapsing_plan(model).parts[0].blocks[0]


@pytest.mark.parametrize("predictors", [3, 400])
def test_given_a_scale(predictors, rng):
    x, y = rng.normal(size=(12, predictors)), rng.normal(size=12)
    with pm.Model() as model:
        b = pm.Normal("b", 0.3, pm.HalfNormal("s"), shape=predictors)
        pm.Normal("y", x @ b, 0.5, observed=y)
    block, scales = block_of(model), np.array([0.4, 1.3])
    s, [b] = block.network.factors["s"].value, block.variables
    found = block.gaussian.given({s: scales}, 2)
    for i, scale in enumerate(scales):
        a = np.vstack([np.eye(predictors) / scale, -x / 0.5])
        o = np.append(np.full(predictors, -0.3 / scale), y / 0.5)
        mean, [squares], *_ = np.linalg.lstsq(a, -o)
        constant = -predictors * np.log(scale) + 12 * stats.norm.logpdf(0, scale=0.5)
        exact = constant - (np.linalg.slogdet(a.T @ a)[1] + squares) / 2
        assert found.log_integral[i] == pytest.approx(exact, abs=1e-7)
        np.testing.assert_allclose(found.mean[b][i], mean, atol=1e-9)
    repeated = block.gaussian.given({s: np.full(2000, scale)}, 2000)
    covariance = np.linalg.inv(a.T @ a)[:3, :3]
    assert_gaussian_draws(repeated.draw(rng)[b][:, :3], mean[:3], covariance)


def test_a_wide_regression_in_closed_form(rng):
    x, y = rng.normal(size=(20, 600)), 50 + rng.normal(size=20)
    sd = np.append(100, rng.uniform(0.02, 0.1, 600))
    with pm.Model() as model:
        mean = pm.Normal("a", 0.1, sd[0]) + x @ pm.Normal("b", 0.1, sd[1:])
        pm.Normal("y", mean, 0.5, observed=y)
    assert isinstance(block_of(model).gaussian.plan().solver, RowSpace)
    x = np.c_[np.ones(20), x]
    marginal = stats.multivariate_normal(0.1 * x.sum(1), x * sd**2 @ x.T + np.eye(20) / 4)
    precision = np.linalg.inv(marginal.cov)
    pull = precision @ (y - marginal.mean)
    mean = 0.1 + sd**2 * (x.T @ pull)
    covariance = np.diag(sd**2) - (x * sd**2).T @ precision @ (x * sd**2)
    post, idata = pmc.posterior(model), pmc.sample(model=model, random_seed=1, quiet=True)
    assert post.log_evidence == pytest.approx(marginal.logpdf(y), abs=1e-7)
    np.testing.assert_allclose(post["b"].mean(), mean[1:], atol=1e-9)
    np.testing.assert_allclose(post["b"].params["cov"], covariance[1:, 1:], atol=1e-10)
    assert_gaussian_draws(flat_draws(idata, "ab")[:, :10], mean[:10], covariance[:10, :10])
    left_out = stats.norm.logpdf(pull / precision.diagonal(), scale=precision.diagonal() ** -0.5)
    np.testing.assert_allclose(pmc.loo(idata, model).elpd_i, left_out, atol=1e-6)


@pytest.mark.parametrize("sd, centre", [(1e6, 0), (1e8, 0), (1, 1e4)])
def test_a_wide_regression_with_one_vague_direction(sd, centre, rng):
    x, y = centre + rng.normal(size=(10, 700)), rng.normal(size=10)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, sd) + x @ pm.Normal("b", shape=700), 0.5, observed=y)
    # With that direction as the first axis, a QR factorisation keeps its digits.
    axes = np.linalg.qr(np.ones((10, 1)), "complete").Q.T
    root = np.linalg.qr((axes @ np.c_[np.full(10, sd), x, np.eye(10) / 2]).T, "r").T
    whitened = np.linalg.solve(root, axes @ y)
    exact = stats.norm.logpdf(whitened).sum() - np.log(abs(root.diagonal())).sum()
    assert pmc.posterior(model).log_evidence == pytest.approx(exact, abs=1e-6)


def test_a_wide_regression_under_a_hyperparameter(rng, no_pymc_sampler):
    x, y = rng.normal(size=(20, 600)) / 25, rng.normal(size=20)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, pm.HalfNormal("s"), shape=600), 0.5, observed=y)

    @np.vectorize
    def log_density(s):
        noise = stats.multivariate_normal(cov=s**2 * x @ x.T + np.eye(20) / 4)
        return noise.logpdf(y) + stats.halfnorm.logpdf(s)

    collapsed = joint_logp(pmc.collapse(model))
    assert collapsed({"s": 0.7}) == pytest.approx(log_density(0.7), abs=1e-7 + ROUNDING)
    _, [cdf] = grid_marginals(log_density, np.linspace(0.002, 3, 750))
    idata = pmc.sample(model=model, chains=4, random_seed=1, quiet=True)
    assert_follows(idata["posterior"]["s"], *cdf)


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, lambda w: w.toarray()], ids=["sparse", "dense"]
)
def test_a_map(form, rng, no_pymc_sampler):
    path, y = sparse.eye_array(22, k=1), rng.normal(size=22**2)
    neighbours = sparse.kronsum(path + path.T, path + path.T)
    with pm.Model() as model:
        field = pm.CAR("field", 0 * y, form(neighbours), 0.9, pm.LogNormal("tau"))
        pm.Normal("y", field, 0.5, observed=y)
    assert isinstance(block_of(model).gaussian.plan().solver.cholesky, Columns)
    values, vectors = np.linalg.eigh(np.diag(neighbours.sum(0)) - 0.9 * neighbours.toarray())

    def log_density(log_tau):
        spreads = np.sqrt(0.25 + np.exp(-log_tau[:, None]) / values)
        return stats.norm.logpdf(log_tau) + stats.norm.logpdf(vectors.T @ y, scale=spreads).sum(1)

    _, [cdf] = grid_marginals(log_density, np.linspace(-3, 1, 2000))
    idata = pmc.sample(model=model, chains=4, random_seed=1, quiet=True)
    assert_follows(np.log(idata["posterior"]["tau"]), *cdf)


def test_an_intrinsic_map_in_any_order(rng):
    path, y, order = np.eye(12, k=1), rng.normal(size=144), rng.permutation(144)
    neighbours = sparse.kronsum(path + path.T, path + path.T).toarray()[np.ix_(order, order)]
    with pm.Model() as model:
        pm.Normal("y", pm.ICAR("field", neighbours, sigma=0.7), 0.5, observed=y)
    laplacian = np.diag(neighbours.sum(0)) - neighbours
    covariance = np.linalg.inv(laplacian / 0.7**2 + (0.001 * 144) ** -2 + 4 * np.eye(144))
    field = pmc.posterior(model)["field"]
    np.testing.assert_allclose(field.mean(), covariance @ (4 * y), atol=1e-9)
    np.testing.assert_allclose(field.params["cov"], covariance, atol=1e-9)


@pytest.mark.parametrize("inner, outer, decay", [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, 0.7)])
def test_sums_of_sums_and_seasons(inner, outer, decay, rng):
    """The marginal is that of the dense covariance, constants included."""
    n, y = 72, rng.normal(size=72).cumsum()
    weights = decay ** np.arange(n)
    with pm.Model() as model:
        s = pm.HalfNormal("s", shape=3)
        slope = weights * (s[0] * weights * pm.Normal("a", shape=n))[::inner].cumsum()[::inner]
        level = (slope + s[1] * pm.Normal("b", shape=n))[::outer].cumsum()
        season = (s[2] * pm.Normal("c", shape=(n // 6, 6))).cumsum(axis=0).ravel()
        pm.Normal("y", level + season, 0.7, observed=y)
    block, scales, once = block_of(model), np.array([0.05, 0.8, 0.3]), np.tri(n)
    twice = once[:, ::outer] @ (weights[:, None] * once[::inner, ::inner] * weights)
    designs = twice, once, np.kron(np.tri(n // 6), np.eye(6))
    covariance = 0.49 * np.eye(n) + sum(k**2 * x @ x.T for k, x in zip(scales, designs))
    found = block.gaussian.given({block.network.factors["s"].value: scales[None]}, 1)
    assert found.log_integral[0] == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(y)
    )
    assert (inner, outer, decay) != (1, 1, 1) or block.rows.form.matrix.nnz < 15 * n
