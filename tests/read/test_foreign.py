"""What is not in the table of operations is PyTensor's to evaluate."""

import threading
import time

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from pytensor.scan.utils import until
from scipy import stats

import pymc_conjugate as pmc
from tests.references import assert_follows

pytestmark = pytest.mark.usefixtures("no_pymc_sampler")


def sample(model, draws=200):
    return pmc.sample(draws, model=model, chains=2, random_seed=1, quiet=True)["posterior"]


def predict(model, name, **stored):
    trace = az.from_dict({"posterior": stored})
    result = pmc.sample_posterior_predictive(trace, model, var_names=[name], random_seed=1)
    return result["posterior_predictive"][name].values


def test_an_op_is_not_known_by_its_name():
    class Sum(Op):
        itypes, otypes = (pt.dvector,), (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(np.abs(inputs[0]).sum())

    with pm.Model() as model:
        pm.Normal("y", Sum()(pm.Normal("z", shape=2)) + pm.Normal("b"), 1, observed=2.0)
    plan = pmc.explain(model)
    assert plan.sampled == ("z",) and plan.collapsed == ("b",)


def test_a_scan_that_stops_itself():
    def halve(x):
        return x / 2, until(x < 2)

    with pm.Model() as model:
        x = pm.Gamma("x", 1, 0.001)
        steps = pytensor.scan(halve, outputs_info=[x], n_steps=99, return_updates=False)
        pm.Deterministic("last", steps[-1])
        pm.Deterministic("count", steps.shape[0])
    found = sample(model)
    count = np.maximum(np.floor(np.log2(found["x"].values)), 0) + 1
    np.testing.assert_array_equal(found["count"], count)
    np.testing.assert_allclose(found["last"], found["x"] / 2**count)


def test_the_outputs_of_a_random_scan_come_from_one_run():
    def walk(scale, size):
        def step(total, rng):
            rng, jump = pm.Normal.dist(0, scale, rng=rng, return_next_rng=True)
            return total + jump, jump, rng

        start = [pt.zeros(()), None, pt.random.shared_rng(seed=None)]
        totals, jumps, _ = pytensor.scan(step, outputs_info=start, n_steps=4, return_updates=False)
        return pt.stack([totals, jumps])

    with pm.Model() as model:
        pm.CustomDist("path", pm.HalfNormal("scale"), dist=walk, signature="()->(k,t)")
    path = predict(model, "path", scale=np.full((1, 300), 2.0))[0]
    np.testing.assert_allclose(path[:, 0], path[:, 1].cumsum(axis=1))
    assert stats.kstest(path[:, 1].ravel(), stats.norm(0, 2).cdf).pvalue > 1e-4


def test_a_size_that_is_random():
    def compound(n, size):
        return pm.Exponential.dist(1, shape=(n,)).sum()

    with pm.Model() as model:
        pm.CustomDist("total", pm.Poisson("n", 3), dist=compound)
    n = np.tile([0, 1, 30], 200)[None]
    total = predict(model, "total", n=n)
    assert not total[n == 0].any()
    assert stats.kstest(total[n == 30], stats.gamma(30).cdf).pvalue > 1e-4


def test_a_users_op_is_never_on_two_threads():
    alone = threading.Lock()

    @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def triple(x):
        assert alone.acquire(blocking=False)
        time.sleep(1e-5)
        alone.release()
        return np.asarray(3 * x)

    with pm.Model() as model:
        pm.Deterministic("tripled", triple(pm.Normal("x")))
    found = pmc.sample(500, model=model, cores=4, quiet=True)["posterior"]
    np.testing.assert_array_equal(found["tripled"], 3 * found["x"])


def test_a_custom_density_is_read_afresh():
    noise = [1.0]
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("other", pm.Normal("z"), observed=0.0)
        pm.CustomDist("y", mu, logp=lambda y, mu: -(((y - mu) / noise[0]) ** 2) / 2, observed=6.0)
    grid = np.linspace(-6, 9, 3000)
    for noise[0] in (1.0, 30.0):
        variance = 1 / (1 + noise[0] ** -2)
        exact = stats.norm(6 * variance / noise[0] ** 2, variance**0.5)
        assert_follows(sample(model, 2000)["mu"], grid, exact.cdf(grid))


def test_an_interpolated_prior_leaves_the_rest_its_plan():
    with pm.Model() as model:
        scale = pm.Interpolated("scale", np.array([0.5, 1, 2]), np.array([0.0, 1, 0]))
        pm.Normal("y", pm.Normal("z", 0, scale, shape=3), 1, observed=[1, -2, 0.5])
    assert pmc.explain(model).collapsed == ("z",)
    grid = np.linspace(0.5, 2, 3000)
    weights = np.interp(grid, [0.5, 1, 2], [0, 1, 0])
    weights *= stats.norm.pdf([[1], [-2], [0.5]], 0, np.hypot(grid, 1)).prod(axis=0)
    assert_follows(sample(model, 2000)["scale"], grid, weights.cumsum() / weights.sum())


def test_deterministics_are_stored_as_pymc_stores_them():
    with pm.Model() as model:
        x = pm.Normal("x", [900, -900, 900], 1)
        pm.Deterministic("count", (x > 0).cumsum())
        pm.Deterministic("odds", pt.exp(x) / (1 + pt.exp(x)))
        pm.Deterministic("weights", pt.exp(x) / pt.exp(x).sum())
        pm.Deterministic("volume", pt.log(abs(pt.linalg.det(pt.diag(1e200 * x)))))
        pm.Deterministic("tail", pt.log(1 - pt.exp(-pt.exp(x / 20))))
        pm.Deterministic("undefined", pt.sqrt(x))
    found = sample(model, 5)
    expected = pm.compute_deterministics(found.to_dataset()[["x"]], model=model, progressbar=False)
    assert np.isfinite(expected["volume"]).all() and np.isfinite(expected["tail"]).all()
    for name in set(expected) - {"count"}:
        np.testing.assert_allclose(found[name], expected[name], 1e-9, 1e-15, err_msg=name)
    assert (found["count"] == [1, 1, 2]).all()
