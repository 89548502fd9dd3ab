"""Which stored draws each group gets, and when there is no right answer."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import ImplicitFreezeWarning

import pymc_conjugate as pmc
from tests.test_prediction import assert_standard

pytestmark = pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")

DAYS = pd.date_range("2020-01-01", periods=4)


def groups(labels, use=lambda z: z, prior=lambda: pm.Normal("z", dims="group")):
    with pm.Model() as model:
        model.add_coord("group", **{"length" if isinstance(labels, int) else "values": labels})
        value = pm.Deterministic("value", use(prior()))
        pm.Normal("y", value.ravel()[0], observed=3.0)
    return model


def fit(model):
    return pmc.sample(300, model=model, chains=2, random_seed=1, quiet=True)


def predicted(idata, model, name="value", **kwargs):
    found = pmc.sample_posterior_predictive(idata, model, var_names=[name], random_seed=1, **kwargs)
    return found["posterior_predictive"][name].values


@pytest.mark.parametrize(
    "old, new, places",
    [
        ([0, 1, "2+"], [0, 1, "2+"], [0, 1, 2]),
        ([0, 1, "2+"], [1, 0], [1, 0]),
        ([5, 6, 7], [7, "other", 5], [2, -1, 0]),
        ([5, 6, 7], [6.0, 8.5], [1, -1]),
        (["a", np.nan, "b"], [np.nan, "b", "c"], [1, 2, -1]),
        ([1, np.nan, 2], [2, np.nan], [2, 1]),
        (DAYS[:3], DAYS[1:], [1, 2, -1]),
        (DAYS[:3], [day.date() for day in DAYS[::-2]], [-1, 1]),
        (np.float32([0.1, 0.2]), np.float32([0.2, 0.1, 0.3]), [1, 0, -1]),
        (range(3), [2, 0, 1], [2, 0, 1]),
        (3, 4, [0, 1, 2, -1]),
        (3, [3, 2, 1, 0], [0, 1, 2, -1]),
    ],
    ids=str,
)
@pytest.mark.parametrize("keywords", [{}, {"compile_kwargs": {"mode": "FAST_COMPILE"}}])
def test_labels_as_arviz_stores_them(old, new, places, keywords):
    idata = fit(groups(old))
    found = predicted(idata, groups(new), **keywords)
    for i, place in enumerate(places):
        if place < 0:
            assert_standard(found[..., i])
        else:
            np.testing.assert_array_equal(found[..., i], idata["posterior"]["z"][..., place])


@pytest.mark.parametrize("old, new", [(list("abc"), 4), (3, 2), (list("abc"), list("aab"))])
def test_labels_that_cannot_be_matched(old, new):
    with pytest.raises(pmc.InvalidModelError, match=r"'z'.*freeze_vars"):
        predicted(fit(groups(old)), groups(new))


def test_numbers_in_another_samplers_result_may_not_be_labels():
    idata = fit(groups(range(3)))
    idata["posterior"].attrs.clear()
    with pytest.raises(pmc.InvalidModelError, match="does not say"):
        predicted(idata, groups([2, 0, 1]))


def smoothed():
    z = pm.Normal("z", dims="group")
    pm.Potential("centre", -(z.sum() ** 2))
    return z


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.CustomDist(
            "z", dist=lambda size: pm.Normal.dist(size=size).cumsum(), dims="group"
        ),
        lambda: pm.Normal("z", dims="group", transform=pm.distributions.transforms.ordered),
        smoothed,
    ],
)
@pytest.mark.filterwarnings("ignore:The effect of Potentials")
def test_elements_that_may_depend_on_each_other(prior):
    with pytest.raises(pmc.InvalidModelError, match=r"independent|Potential"):
        predicted(fit(groups(list("abc"))), groups(list("abcd"), prior=prior))


@pytest.mark.parametrize(
    "use, new",
    [
        (pt.cumsum, "de"),
        (pt.cumsum, "d"),
        (pt.cumsum, "bac"),
        (lambda z: z[::-1].cumsum(), "abcd"),
        (lambda z: z - z.mean(), "abcd"),
        (lambda z: z.sum(), "ab"),
        (lambda z: pt.tril(pt.ones((z.size, z.size))) @ z, "bcd"),
        (pt.sort, "ab"),
        (lambda z: z - z[-1], "abcd"),
        (lambda z: (np.eye(4) - 0.25) @ z, "abcd"),
    ],
)
def test_sums_along_the_groups(use, new):
    with pytest.raises(pmc.InvalidModelError, match="combines"):
        predicted(fit(groups(list("abc"))), groups(list(new), use))


def test_a_walk_goes_on_from_its_last_level():
    idata = fit(groups(DAYS[:3], pt.cumsum))
    level = predicted(idata, groups(DAYS, pt.cumsum))
    np.testing.assert_allclose(level[..., :3], idata["posterior"]["value"])
    assert_standard(level[..., 3] - level[..., 2])


@pytest.mark.parametrize(
    "use", [lambda z: np.eye(2)[[1, 0, 1]] @ z, lambda z: z[[1, 0, 1]] - 0 * z[[0, 1, 0]]]
)
def test_picking_groups_is_no_sum(use):
    idata = fit(groups(list("abc"), lambda z: z[0]))
    found = predicted(idata, groups(list("bc"), use))
    np.testing.assert_allclose(found, idata["posterior"]["z"][..., [2, 1, 2]])


@pytest.mark.parametrize(
    "use, new",
    [
        (lambda z, u: z + (u - u.mean()), "abcd"),
        (lambda z, u: z / z.size, "abcd"),
        (lambda z, u: z[0].set(0), "bc"),
    ],
)
def test_effects_that_other_groups_would_move(use, new):
    with pm.Model(coords={"group": list("abc")}) as model:
        u = pm.Data("u", [1.0, 2, 3], dims="group")
        pm.Normal("y", use(pm.Normal("z", dims="group"), u)[1], observed=3.0)
        idata = fit(model)
        pm.set_data({"u": [ord(label) - 96.0 for label in new]}, coords={"group": list(new)})
    with pytest.raises(pmc.InvalidModelError, match="would change"):
        predicted(idata, model, "y")


def test_only_a_fitted_groups_own_covariate_is_warned_of():
    def prior(u):
        return lambda: pm.Normal("z", pm.Data("u", u, dims="group"), dims="group")

    idata = fit(groups(list("ab"), prior=prior([1.0, 2])))
    assert_standard(predicted(idata, groups(list("bx"), prior=prior([2.0, 9])))[..., 1] - 9)
    with pytest.warns(ImplicitFreezeWarning, match="'z'"):
        predicted(idata, groups(list("bx"), prior=prior([2.5, 9])))


def test_streams_of_random_numbers():
    with pm.Model() as model:
        z = pm.Normal("z", 0, pm.HalfNormal("tau"))
        pm.Normal("y", z, observed=1.0)
        pm.Normal("other", z, observed=1.0)
    idata = pmc.recover(fit(model), model, random_seed=1)
    z = idata["posterior"]["z"].values
    columns = [z, *(predicted(idata, model, name) - z for name in ("y", "other"))]
    correlations = np.corrcoef([x.ravel() for x in columns])[np.triu_indices(3, 1)]
    assert abs(correlations).max() < 4.5 / 600**0.5
    rng = np.random.default_rng(1)
    a, b = (pmc.sample_posterior_predictive(idata, model, random_seed=rng) for _ in range(2))
    assert (a["posterior_predictive"]["y"] != b["posterior_predictive"]["y"]).all()


def test_a_probability_that_overflows_as_written():
    with pm.Model() as model:
        odds = pt.exp(pm.Normal("x", 900))
        pm.Bernoulli("future", odds / (odds + 1) * 1.0)
        pm.Deterministic("volume", pt.log(abs(pt.linalg.det(model["x"] * 1e200 * np.eye(2)))))
    idata = pmc.sample(20, model=model, var_names=["x"], quiet=True)
    assert predicted(idata, model, "future").all()
    np.testing.assert_allclose(
        predicted(idata, model, "volume"), 2 * np.log(idata["posterior"]["x"] * 1e200)
    )
