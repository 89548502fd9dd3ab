"""A longer time axis continues each draw. The reference is PyMC's own definition of each step."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_conjugate as pmc

pytestmark = pytest.mark.filterwarnings("error")
DRAWS, COV = 4000, np.array([[1.0, 0.6], [0.6, 2.0]])
WIDE = {"init_dist": pm.Normal.dist(0, 10)}
# Each has its dims, its prior, and its standardised steps in units of the scale s.
SERIES = {
    "walk": (
        ["t"],
        lambda s, **kw: pm.GaussianRandomWalk("x", 0.5, s, init_dist=pm.Flat.dist(), **kw),
        lambda x: np.diff(x) - 0.5,
    ),
    "walks": (
        ["site", "t"],
        lambda s, **kw: pm.GaussianRandomWalk("x", np.array([0.0, 3]), s, **WIDE, **kw),
        lambda x: np.diff(x) - [[0], [3]],
    ),
    "vectors": (
        ["t", "site"],
        lambda s, **kw: pm.MvGaussianRandomWalk(
            "x", np.zeros(2), cov=s**2 * COV, init_dist=pm.MvNormal.dist([0, 0], COV), **kw
        ),
        lambda x: np.linalg.solve(np.linalg.cholesky(COV), np.diff(x, axis=1).mT),
    ),
    "ar": (
        ["site", "t"],
        lambda s, **kw: pm.AR("x", [[1, 0.5, -0.3], [2, 0.1, 0.6]], s, constant=True, **WIDE, **kw),
        lambda x: (
            x[..., 2:] - [[1], [2]] - [[0.5], [0.1]] * x[..., 1:-1] - [[-0.3], [0.6]] * x[..., :-2]
        ),
    ),
}


def fitted(rng, dims, **coords):
    """Any draws will do, since the forecast is given them."""
    coords = {"t": range(2000, 2005), "site": ["a", "b"]} | coords
    x = 10 * rng.normal(size=(1, DRAWS, *(len(coords[dim]) for dim in dims)))
    draws = {
        "x": (["chain", "draw", *dims], x),
        "s": (["chain", "draw"], rng.uniform(1, 3, (1, DRAWS))),
    }
    return xr.Dataset(
        draws, {"chain": [0], "draw": range(DRAWS)} | {d: list(coords[d]) for d in dims}
    )


def predicted(posterior, **kwargs):
    keywords = {"var_names": ["x"], "random_seed": 1, "return_inferencedata": False}
    return pmc.sample_posterior_predictive(posterior, **keywords, **kwargs)["x"][0]


def assert_standard(steps):
    steps = steps.reshape(DRAWS, -1)
    assert stats.kstest(steps.ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.cov(steps.T), np.eye(steps.shape[1]), atol=6 / DRAWS**0.5)


@pytest.mark.parametrize("name", SERIES)
def test_each_draw_goes_on(name, rng):
    dims, prior, steps = SERIES[name]
    posterior = fitted(rng, dims)
    with pm.Model(coords={"t": range(2000, 2005), "site": ["a", "b"]}) as model:
        prior(pm.HalfNormal("s"), dims=dims)
        model.set_dim("t", 8, range(2000, 2008))
        x = predicted(posterior)
    np.testing.assert_array_equal(x.take(range(5), 1 + dims.index("t")), posterior["x"][0])
    assert_standard(steps(x)[..., -3:].reshape(DRAWS, -1) / posterior["s"].values.T)


def test_a_new_series_and_new_times_at_once(rng):
    posterior = fitted(rng, ["site", "t"])
    with pm.Model(coords={"t": range(2000, 2008), "site": ["c", "a"]}):
        pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("s"), dims=["site", "t"], **WIDE)
        x = predicted(posterior, sample_vars=[])
    np.testing.assert_array_equal(x[:, 1, :5], posterior["x"][0, :, 0])
    steps = np.diff(x) / posterior["s"].values.T[..., None]
    assert_standard(np.hstack([x[:, 0, :1] / 10, steps[:, 0], steps[:, 1, -3:]]))


def test_a_series_with_no_dims(rng):
    posterior = fitted(rng, ["t"])
    with pm.Model():
        pm.AR("x", [0.5], pm.HalfNormal("s"), steps=6, **WIDE)
        x = predicted(posterior)
    assert_standard((x[:, 5:] - 0.5 * x[:, 4:-1]) / posterior["s"].values.T)


@pytest.mark.parametrize("dims", ["t", None])
def test_an_observed_series_goes_on_from_its_data(dims, rng):
    posterior = fitted(rng, ["t"])
    y = posterior["x"][0, 0].drop_vars(["chain", "draw"])
    groups = {"posterior": posterior[["s"]], "observed_data": y.to_dataset()}
    with pm.Model(coords={"t": range(2000, 2007)}):
        data = pm.Data("data", np.append(y, [0, 0]), dims=dims)
        pm.AR("x", [0.5], pm.HalfNormal("s"), observed=data, dims=dims, **WIDE)
        x = predicted(idata := xr.DataTree.from_dict(groups))
        if dims:
            pm.set_data({"data": np.arange(7.0)})
            with pytest.raises(pmc.InvalidModelError, match="values that were not fitted"):
                predicted(idata)
    assert (x[:, :5] == y.values).all()
    assert_standard((x[:, 5:] - 0.5 * x[:, 4:-1]) / posterior["s"].values.T)


def test_a_running_sum_of_a_running_sum(rng):
    posterior = fitted(rng, ["t"])
    with pm.Model(coords={"t": range(2000, 2008)}):
        steps = pm.Normal("x", 0, pm.HalfNormal("s"), dims="t")
        pm.Normal("y", (steps.cumsum() + steps).cumsum(), 1e-9, observed=np.zeros(8))
        found = pmc.sample_posterior_predictive(
            posterior, var_names=["x", "y"], return_inferencedata=False
        )
    np.testing.assert_array_equal(found["x"][..., :5], posterior["x"])
    np.testing.assert_allclose(
        found["y"], (found["x"].cumsum(-1) + found["x"]).cumsum(-1), atol=1e-7
    )


@pytest.mark.parametrize(
    "years, effect, why",
    [
        (range(1998, 2005), lambda x: x, "begin with the times"),
        (range(2005, 2008), lambda x: x, "begin with the times"),
        (range(2000, 2008), lambda x: x - x.mean(), "combines them"),
        (range(2000, 2008), lambda x: x[[0, 1] * 4] - x[-1], "would change"),
    ],
)
def test_what_cannot_go_on(years, effect, why, rng):
    with pm.Model(coords={"t": years}):
        x = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("s"), dims="t", **WIDE)
        pm.Normal("y", effect(x), observed=np.zeros(len(years)))
        with pytest.raises(pmc.InvalidModelError, match=why):
            pmc.sample_posterior_predictive(fitted(rng, ["t"]))
