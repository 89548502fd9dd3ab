"""A model with each kind of summary. `saved/` has its posterior after `DAY`, in each format."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import pymc_conjugate as pmc
from pymc_conjugate.closed.joint import reduced_model
from tests.references import PYTHON, joint_logp

FIRST = pd.DataFrame({"shop_of": ["b", "a"], "price": [1.0, 2.0], "sales": [0.5, -1.0]})
FIRST = FIRST.assign(visits=[3, 0], paid=[1, 0], weight=[1.5, 0.5])
DAY = pd.DataFrame({"shop_of": list("dacadab"), "price": np.arange(7.0), "sales": np.cos(range(7))})
DAY = DAY.assign(visits=[1, 2, 0, 5, 3, 3, 1], paid=[1, 1, 0, 0, 1, 1, 1], weight=np.sin(range(7)))
BOTH = pd.concat([FIRST, DAY], ignore_index=True)


def shops(rows=FIRST, labels="ab", prior=pm.Normal, feature=lambda price: price, spread=2):
    with pm.Model(coords={"shop": list(labels), "kind": ["level", "slope"]}) as model:
        shop = pm.Data("shop_of", pd.Index(list(labels)).get_indexer(rows["shop_of"]))
        price = feature(pm.Data("price", rows["price"].to_numpy()))
        own = prior("own", sigma=pm.HalfNormal("tau", spread), dims="shop")
        mean = own[shop] + pm.Normal("slope") * price
        pm.Normal("sales", mean, pm.HalfNormal("sigma"), observed=rows["sales"].to_numpy())
        rate = pm.Gamma("rate", pm.HalfNormal("shape"), 1, dims="shop")
        pm.Poisson("visits", rate[shop], observed=rows["visits"].to_numpy())
        pm.Bernoulli(
            "paid", pm.Beta("p", 1, 1, dims="shop")[shop], observed=rows["paid"].to_numpy()
        )
        precision = pm.Gamma("precision", 2, 1, dims="shop")
        line = pm.Normal("line", tau=precision, dims=("kind", "shop"))
        mean = line[0, shop] + line[1, shop] * price
        pm.Normal("weight", mean, tau=precision[shop], observed=rows["weight"].to_numpy())
    return model


def assert_knows(post, rows=BOTH, labels="abcd"):
    """The references are the closed forms, and PyMC's density, of one model of all the rows."""
    whole = shops(rows, labels)
    for name in ("p", "precision", "line"):
        xr.testing.assert_allclose(
            post[name].quantile(0.3), pmc.posterior(whole)[name].quantile(0.3)
        )
    reduced, rng = reduced_model(post._known), np.random.default_rng(0)
    point = {rv.name: rng.uniform(0.1, 0.9, rv.shape.eval(mode=PYTHON)) for rv in whole.free_RVs}
    moved = point | {rv.name: point[rv.name] ** 2 for rv in reduced.free_RVs}
    ours, theirs = joint_logp(reduced), joint_logp(whole)
    np.testing.assert_allclose(ours(moved) - ours(point), theirs(moved) - theirs(point), rtol=1e-11)
