"""Frames as people have them: with other columns, with labels, and with new groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest

import pymc_conjugate as pmc
from tests.closed.shops import DAY, assert_knows, shops


@pytest.mark.parametrize(
    "data",
    [
        [DAY[2:].astype({"shop_of": "category"})[:1], dict(DAY.drop(index=2).items())],
        dd.from_pandas(DAY.assign(note="ignored"), npartitions=3),
    ],
    ids=["stream", "dask"],
)
def test_new_labels_add_groups(data):
    before = pmc.posterior(shops())
    assert_knows(before.update(data))
    assert before["p"].shape == (2,)


def rates(labels, prior=lambda: pm.Gamma("rate", 1, 1, dims="shop")):
    with pm.Model(coords={"shop": labels}):
        pm.Poisson("y", prior()[pm.Data("shop_of", np.array([0]))], observed=[0])
        return pmc.posterior()


DATES = list(pd.date_range("2020-01-01", periods=3))


@pytest.mark.parametrize(
    "labels, given, counts",
    [
        ([2, 1], [1], [0, 5]),
        ([1, 2], pd.Categorical([1]), [5, 0]),
        ([1001, 1000], [1000], [0, 5]),
        ([1001, 1000], [1], [0, 5]),
        ([1001, 1000], [1002], [0, 0, 5]),
        (["1", "0"], ["1"], [5, 0]),
        (DATES[:2], pd.Series(DATES[2:]), [0, 0, 5]),
    ],
)
def test_numbers_are_positions_unless_they_cannot_be(labels, given, counts):
    found = rates(labels).update({"shop_of": given, "y": [5]})["rate"].params["alpha"]
    np.testing.assert_array_equal(found - 1, counts)


def test_numbers_that_may_be_either():
    with pytest.warns(UserWarning, match="taken as positions"):
        rates([1, 2]).update(pd.DataFrame({"shop_of": [1], "y": [5]}))


def hyper(**kwargs):
    return pm.Normal("z", 0, pm.HalfNormal("s"), dims="shop", **kwargs)


@pytest.mark.parametrize(
    "prior, why",
    [
        (
            lambda: pm.math.exp(pm.ZeroSumNormal("z", pm.HalfNormal("s"), dims="shop")),
            "independent",
        ),
        (lambda: pm.math.exp((z := hyper()) - z.mean()), "would change"),
        (lambda: pm.math.exp((z := hyper()) - z[-1]), "would change"),
        (lambda: pm.Gamma("rate", [1, 2], 1, dims="shop"), "another number"),
        (lambda: pm.Gamma("rate", pm.Data("u", [1.0, 2], dims="shop"), 1), "'u' has a value"),
        (lambda: pm.Gamma("rate", 1, 1, shape=2), "no variable's shape"),
    ],
)
def test_groups_that_cannot_be_added(prior, why):
    with pytest.raises(pmc.InvalidModelError, match=f"'c', which is no label of 'shop'.*{why}"):
        rates(["a", "b"], prior).update({"shop_of": ["c"], "y": [1]})


@pytest.mark.parametrize(
    "frame, why",
    [
        (DAY[:2].rename(columns={"price": "cost"}), "cost.*keep its first values"),
        (DAY.rename(columns={"visits": "Visit"}), "lacks 'visits'"),
        (DAY.assign(shop_of=[None, *"aaaaaa"]), "no value of 'shop_of'"),
    ],
)
def test_frames_that_would_lose_data(frame, why):
    with pytest.raises(pmc.InvalidModelError, match=why):
        pmc.posterior(shops()).update(frame)


@pytest.mark.parametrize("index", [slice(None), np.array([1, 0])], ids=["by dim", "by constants"])
def test_a_column_of_groups_that_the_model_cannot_use(index):
    with pm.Model(coords={"shop": ["a", "b"]}):
        pm.Poisson("y", pm.Gamma("rate", 1, 1, dims="shop")[index], observed=[0, 0])
        with pytest.raises(pmc.InvalidModelError, match="keep its first values"):
            pmc.posterior().update(pd.DataFrame({"shop": ["b", "a"], "y": [1, 5]}))


def test_numbers_keep_their_meaning_as_groups_are_added():
    post = rates([7, 8]).update({"shop_of": [9, 10], "y": [0, 0]})
    found = post.update({"shop_of": [3], "y": [5]})["rate"].params["alpha"]
    np.testing.assert_array_equal(found - 1, [0, 0, 0, 5])
    with pytest.raises(pmc.InvalidModelError, match="labels or positions"):
        post.update({"shop_of": [11, 12, 13, 14], "y": [0] * 4})


def test_rows_that_are_missing_altogether():
    lost = DAY[:1].assign(price=np.nan, sales=np.nan, visits=np.nan, paid=np.nan, weight=np.nan)
    assert_knows(pmc.posterior(shops()).update(pd.concat([DAY, lost], ignore_index=True)))


def test_labelled_tensors():
    with pm.Model(coords={"shop": ["a", "b"], "row": [0]}):
        shop, y = (pmd.Data(name, np.array([0]), dims="row") for name in ("shop_of", "seen"))
        mean = pmd.Normal("mean", 0, pmd.Gamma("tau", 1e6, 1e6), dims="shop")
        pmd.Normal("y", mean.isel(shop=shop), 1, observed=1.0 * y)
        post = pmc.posterior().update({"shop_of": ["c", "b"], "seen": [8, 4]})
    found = post.sample(chains=4, random_seed=1, quiet=True)["posterior"]["mean"]
    np.testing.assert_allclose(
        found.mean(("chain", "draw")).sel(shop=list("abc")), [0, 2, 4], atol=0.06
    )
