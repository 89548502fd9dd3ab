"""`update` equals one fit on all the data, or refuses."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_conjugate as pmc

X, Y = np.random.default_rng(0).normal(size=(2, 12))


def regression(feature, rows):
    with pm.Model(coords={"row": range(len(X[rows]))}) as model:
        x, y = pm.Data("x", X[rows], dims="row"), pm.Data("seen", Y[rows], dims="row")
        pm.Normal("y", pm.Normal("b") * feature(x, y, model), observed=y, dims="row")
    return pmc.posterior(model)


SEPARATE = {
    "formula": lambda x, y, model: pt.exp(x) * (x > 0),
    "columns": lambda x, y, model: pt.stack([x, x**2, pt.ones_like(x)], axis=1).mean(axis=1),
    "design": lambda x, y, model: pt.stack([x, pt.ones(x.shape[0])]).T @ np.array([1.0, 2]),
    "table": lambda x, y, model: pt.as_tensor([1.0, 3])[(x > 0).astype("int64")],
}
JOINED = {
    "centred": lambda x, y, model: x - x.mean(),
    "scaled": lambda x, y, model: x / abs(x).max(),
    "running": lambda x, y, model: x.cumsum(),
    "lagged": lambda x, y, model: pt.roll(y, 1),
    "first": lambda x, y, model: x - x[0],
    "ranks": lambda x, y, model: pt.argsort(x),
    "trend": lambda x, y, model: pt.arange(x.shape[0]),
    "season": lambda x, y, model: x * (pt.arange(y.shape[0]) % 30 > 20),
    "trend by dim": lambda x, y, model: pt.arange(model.dim_lengths["row"]),
    "share": lambda x, y, model: x / x.shape[0],
}


@pytest.mark.parametrize("cut", [6, 8])
@pytest.mark.parametrize("name", SEPARATE)
def test_separate_rows(name, cut):
    whole = regression(SEPARATE[name], slice(None))
    updated = regression(SEPARATE[name], slice(cut)).update({"x": X[cut:], "seen": Y[cut:]})
    np.testing.assert_allclose(*(post["b"].quantile([0.1, 0.9]) for post in (updated, whole)))
    assert updated.log_evidence == pytest.approx(whole.log_evidence)


@pytest.mark.parametrize("rows", [slice(6, 12), slice(6, 7), slice(6)], ids=["new", "one", "same"])
@pytest.mark.parametrize("name", JOINED)
def test_rows_that_depend_on_the_batch(name, rows):
    with pytest.raises(
        (pmc.NotConjugateError, pmc.InvalidModelError), match=r"'y' (do not add|have shape)"
    ):
        regression(JOINED[name], slice(6)).update({"x": X[rows], "seen": Y[rows]})


def test_an_observed_series():
    with pm.Model():
        pm.GaussianRandomWalk("y", pm.Normal("drift"), init_dist=pm.Normal.dist(), observed=Y[:6])
        with pytest.raises(pmc.NotConjugateError, match="series"):
            pmc.posterior().update({"y": Y[6:]})


def test_data_in_a_potential():
    with pm.Model():
        rate = pm.Gamma("rate", 2, 1)
        pm.Exponential("t", rate, observed=[1.0])
        pm.Potential("survived", -rate * pm.Data("c", [3.0]).sum())
        post = pmc.posterior()
    assert post.update({"t": [2.0]})["rate"].params == pytest.approx({"alpha": 4, "beta": 7})
    with pytest.raises(pmc.NotConjugateError, match="'survived' depends on 'c'"):
        post.update({"t": [2.0], "c": [3.0]})
    with pytest.raises(pmc.NotConjugateError, match="'survived'"):
        post.prior.update({"t": [2.0]})


@pytest.mark.parametrize(
    "batch", [{"y": [1.0]}, {"m": [np.nan], "y": [1.0]}, {"heads": [1], "losses": [2]}], ids=str
)
def test_an_outcome_that_is_also_an_input(batch):
    with pm.Model():
        m = pm.Normal("m", pm.Normal("a"), observed=[1.0])
        pm.Normal("y", pm.Normal("b") * m, observed=[2.0])
        wins = pm.Data("wins", [3])
        pm.Binomial("heads", wins + pm.Data("losses", [1]), pm.Beta("p", 1, 1), observed=wins)
        with pytest.raises(pmc.InvalidModelError, match="depends on"):
            pmc.posterior().update(batch)


def test_consecutive_numbers_can_be_labels():
    with pm.Model(coords={"year": [3, 1, 2]}):
        pm.Poisson("y", pm.Gamma("rate", 1, 1, dims="year"), observed=[0, 0, 0], dims="year")
        post = pmc.posterior().update({"y": pd.Series([10, 20, 30], pd.RangeIndex(1, 4))})
    np.testing.assert_allclose(post["rate"].params["alpha"], [31, 11, 21])


def arms(dims="arm"):
    with pm.Model(coords={"arm": ["old", "new"]}) as model:
        p, n = pm.Beta("p", 1, 1, dims="arm"), pm.Data("n", [0, 0], dims=dims)
        pm.Binomial("wins", n, p, observed=[0, 0], dims=dims)
    return model


FRAME = pd.DataFrame({"n": [100, 50], "wins": [90, 5]}, ["new", "old"]).rename_axis("arm")


@pytest.mark.parametrize("dims", ["arm", None])
@pytest.mark.parametrize(
    "batch",
    [
        FRAME,
        dict(FRAME.to_xarray()),
        {"n": FRAME["n"], "wins": FRAME["wins"][::-1]},
        FRAME[::-1].reset_index(drop=True),
    ],
)
def test_labelled_batches(batch, dims):
    found = pmc.posterior(arms(dims)).update(batch)["p"].mean()
    np.testing.assert_allclose(found.sel(arm=["new", "old"]), [91 / 102, 6 / 52])


@pytest.mark.parametrize(
    "batch", [FRAME.rename({"old": "other"}), {"n": [100, 50], "wins": FRAME["wins"]}]
)
def test_labels_that_leave_the_order_unclear(batch):
    with pytest.raises(pmc.InvalidModelError, match="labels"):
        pmc.posterior(arms()).update(batch)


def test_rows_and_columns_by_label(rng):
    design = pd.DataFrame(rng.normal(size=(4, 2)), list("wxyz"), ["age", "dose"])
    y = pd.Series(rng.normal(size=4), design.index)
    with pm.Model(coords={"term": design.columns, "row": range(1)}):
        mean = pm.Data("x", np.zeros((1, 2)), dims=("row", "term")) @ pm.Normal("b", dims="term")
        pm.Normal("y", mean, observed=[0.0], dims="row")
        post = pmc.posterior()
    expected = np.linalg.solve(np.eye(2) + design.T @ design, design.T @ y)
    for x in (design[["dose", "age"]], xr.DataArray(design.T, dims=("term", "row"))):
        np.testing.assert_allclose(post.update({"x": x, "y": y[::-1]})["b"].mean(), expected)


def test_a_posterior_does_not_change_with_its_model():
    with arms() as model:
        pm.Binomial("future", 9, model["p"], dims="arm")
        post = pmc.posterior()
        model.set_dim("arm", 3, list("xyz"))
        pm.set_data({"n": [7, 7, 7]})
        pm.Normal("later", pm.Normal("mean"), observed=1.0)
    updated = post.update(FRAME)
    assert updated["p"].mean().sel(arm="new") == pytest.approx(91 / 102)
    draws = updated.sample(5, quiet=True)["posterior"]
    assert set(draws) == {"p", "future"} and list(draws["future"].arm) == ["old", "new"]
