"""The model of the summaries has the density that PyMC gives the model of all the rows."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate.closed.joint import reduced_model
from pymc_conjugate.reduce import Cells
from tests.references import joint_logp

ROWS, GROUPS = 120, 5


def table(rng, rows=ROWS, groups=GROUPS):
    frame = pd.DataFrame({"g": rng.integers(groups, size=rows), "h": rng.integers(2, size=rows)})
    frame[["x", "real", "other"]] = rng.normal(size=(rows, 3))
    frame[["w", "positive"]] = rng.gamma(3, size=(rows, 2))
    return frame.assign(count=rng.integers(3, size=rows), n=rng.integers(3, 9, size=rows))


TABLE = table(np.random.default_rng(0))


def effects(name="a", size=GROUPS):
    return pm.Normal(name, 0, pm.HalfNormal(f"{name}_sd"), shape=size)


def noise():
    return pm.HalfNormal("sigma")


def correlated(d):
    chol = pm.LKJCholeskyCov(
        "chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(), store_in_trace=False
    )[0]
    both = chol @ pm.Normal("z", shape=(2, GROUPS))
    return (both[:, d("g")] * pt.stack([pt.ones_like(d("x")), d("x")])).sum(0), noise()


def vectors(d):
    chol = pm.LKJCholeskyCov(
        "chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(), store_in_trace=False
    )[0]
    return effects(size=(GROUPS, 2))[d("g")] * d("x")[:, None], chol @ chol.T


def beta():
    return pm.Beta("p", pm.HalfNormal("alpha"), 2, shape=GROUPS)


def rate():
    return pm.Gamma("rate", pm.HalfNormal("alpha"), 2, shape=GROUPS)


# The likelihood, its outcome, and its parameters for a function that makes containers.
CASES = {
    "slopes": (pm.Normal, "real", lambda d: (effects()[d("g")] + effects("b")[d("g")] * d("x"), noise())),
    "crossed": (pm.Normal, "real", lambda d: (effects()[d("g")] - effects("b", 2)[d("h")] + d("x"), 2)),
    "products": (
        pm.Normal, "real",
        lambda d: (d("x") ** 2 * pm.Normal("z", shape=GROUPS)[d("g")] * noise() / pm.HalfNormal("k"), 1),
    ),
    "correlated": (pm.Normal, "real", correlated),
    "noise by group": (
        pm.LogNormal, "positive",
        lambda d: (pm.Laplace("b", 0, 1) * d("x"), pt.exp(effects()[d("g")]) / pt.sqrt(d("w"))),
    ),
    "variances": (
        pm.Normal, "real",
        lambda d: (effects()[d("g")], pt.sqrt(rate()[d("g")] + noise() * d("h"))),
    ),
    "vectors": (pm.MvNormal, ["real", "other"], vectors),
    "binomial": (pm.Binomial, "count", lambda d: (d("n"), beta()[d("g")])),
    "complement": (pm.Bernoulli, "h", lambda d: (1 - beta()[d("g")] / 2,)),
    "logit": (
        pm.Binomial, "count",
        lambda d: (d("n"), pt.sigmoid(effects()[d("g")] + pm.Normal("b") * (d("h") - 0.5))),
    ),
    "exposure": (pm.Poisson, "count", lambda d: (rate()[d("g")] * d("w"),)),
    "offset": (
        pm.Poisson, "count",
        lambda d: (pt.exp(effects()[d("g")] + effects("b", 2)[d("h")] + pt.log(d("w"))),),
    ),
    "times": (pm.Exponential, "positive", lambda d: (rate()[d("g")],)),
    "categories": (
        pm.Categorical, "count",
        lambda d: (pm.Dirichlet("p", pm.HalfNormal("alpha", shape=3), shape=(GROUPS, 3))[d("g")],),
    ),
}  # fmt: skip


def build(case, frame):
    likelihood, outcome, parameters = CASES[case] if isinstance(case, str) else case
    with pm.Model() as model:

        def container(name):
            return model[name] if name in model else pm.Data(name, frame[name].to_numpy())

        likelihood("y", *parameters(container), observed=frame[outcome].to_numpy())
    return model


def batch(case, model, frame):
    data = {var.name: frame[var.name].to_numpy() for var in model.data_vars}
    return data | {"y": frame[CASES[case][1]].to_numpy(float)}


@pytest.mark.parametrize("case", CASES)
def test_the_density_is_that_of_all_rows(case, rng):
    model = build(case, TABLE[:7])
    batches = [
        batch(case, model, rows) for rows in (TABLE[7:8], TABLE[8:50], TABLE[50:], TABLE[:3])
    ]
    batches[-1]["y"] = batches[-1]["y"] * np.nan
    batches[-2] = {name: np.concatenate([x, batches[-1][name]]) for name, x in batches[-2].items()}
    reduced, whole = reduced_model(pmc.posterior(model).update(batches)._known), build(case, TABLE)
    ours, theirs = joint_logp(reduced), joint_logp(whole)
    for _ in range(2):
        point = {rv.name: rng.uniform(0.1, 0.9, rv.type.shape) for rv in whole.free_RVs}
        if case == "categories":
            point["p"] /= point["p"].sum(-1, keepdims=True)
        assert ours(point) == pytest.approx(theirs(point), rel=1e-11)


def test_summaries_stop_growing(rng):
    frame = table(rng, 30_000, 200)
    case = (
        pm.Normal,
        "real",
        lambda d: (effects(size=200)[d("g")] + pm.Normal("b") * d("x"), noise()),
    )
    rows = frame[["g", "x", "real"]].rename(columns={"real": "y"})
    post = pmc.posterior(build(case, frame[:0])).update(rows[i::10] for i in range(10))
    [cells] = (x for x in post._known.seen.values() if isinstance(x, Cells))
    assert cells.totals.item() == 30_000 and len(cells.residuals) <= 3 * 200 + 2


@pytest.mark.parametrize("case", ["slopes", "correlated", "exposure", "logit"])
def test_a_fit_of_summaries_is_a_fit_of_the_rows(case, no_pymc_sampler):
    with build(case, TABLE[:7]) as model:
        pm.Poisson("visits", pm.Gamma("apart", 2, 1), observed=[3])
        pm.Deterministic("both", model["apart"] + model.free_RVs[0].sum())
    post = pmc.posterior(model).update([batch(case, model, TABLE[7:]), {"visits": [4, 5]}])
    keywords = {"chains": 4, "random_seed": 1, "quiet": True}
    ours = post.sample(**keywords)["posterior"]
    whole = pmc.sample(model=build(case, TABLE), **keywords)["posterior"]
    for name, theirs in whole.data_vars.items():
        error = np.hypot(az.mcse(ours[name]), az.mcse(theirs))
        assert (abs((ours[name] - theirs).mean(("chain", "draw"))) <= 5 * error).all(), name
    assert (
        stats.kstest(ours["apart"].values.ravel(), stats.gamma(14, scale=1 / 4).cdf).pvalue > 1e-3
    )
    first = ours[model.free_RVs[0].name].values.reshape(4, 1000, -1).sum(-1)
    np.testing.assert_allclose(ours["both"], ours["apart"] + first)


@pytest.mark.parametrize(
    "likelihood, parameters, why",
    [
        (pm.Laplace, lambda d: (effects()[d("g")], 1), "no sufficient statistics"),
        (pm.Normal, lambda d: (pt.tanh(effects()[d("g")] * d("x")), 1), "inside tanh"),
        (pm.Normal, lambda d: (effects()[d("g")], pm.Normal("s", 1)), "may be invalid"),
        (
            pm.Normal,
            lambda d: (effects()[d("g")] + effects("e", ROWS), 1),
            "'e' belongs to the rows",
        ),
        (
            pm.Normal,
            lambda d: (effects("e", ROWS) - noise() * d("x"), 1),
            "'e' belongs to the rows",
        ),
    ],
)
def test_data_that_do_not_reduce(likelihood, parameters, why):
    with pytest.raises(pmc.NotConjugateError, match=why):
        pmc.posterior(build((likelihood, "real", parameters), TABLE))


def test_a_continuous_covariate_under_a_link_is_refused(rng):
    case = pm.Bernoulli, "h", lambda d: (pt.sigmoid(effects()[0] + pm.Normal("b") * d("x")),)
    post, more = pmc.posterior(build(case, TABLE)), table(rng, 900)
    with pytest.raises(pmc.NotConjugateError, match=r"1,000 values.*'y'"):
        post.update({"x": more["x"], "y": more["h"]})


def test_the_same_units_can_be_observed_again():
    case = pm.Poisson, "count", lambda d: (pt.exp(pm.Normal("m") + effects()) * d("w"),)
    again = TABLE[GROUPS : 2 * GROUPS]
    post = pmc.posterior(build(case, TABLE[:GROUPS])).update({"w": again["w"], "y": again["count"]})
    point = {"m": 0.3, "a_sd": 0.7, "a": np.linspace(-1, 1, GROUPS)}
    gain = stats.poisson(np.exp(0.3 + point["a"]) * again["w"]).logpmf(again["count"]).sum()
    before = joint_logp(build(case, TABLE[:GROUPS]))(point)
    assert joint_logp(reduced_model(post._known))(point) == pytest.approx(before + gain, rel=1e-11)


def test_impossible_rows_are_refused():
    post = pmc.posterior(build("exposure", TABLE))
    with pytest.raises(pmc.InvalidModelError, match="exposure or probability of 'y'"):
        post.update({"g": [0], "w": [0.0], "y": [2]})
