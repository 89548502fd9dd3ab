"""Random models, edits and keywords: each prediction is PyMC's, or the documented extension.

For a long run: python -m tests.predict.test_decisions FIRST_SEED COUNT
"""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate.read.network import Network
from tests.references import COMPILED, long_run

DRAWS, GROUPS = 150, ["a", "b", "c"]


def build(style, groups=GROUPS, rows=5):
    """`style` fixes the model's form, so that it can be built again for other data."""
    centred, with_covariate, likelihood, with_total, with_potential, with_gap = style
    with pm.Model(coords={"group": groups, "row": range(rows)}) as model:
        g = pm.Data("g", np.arange(rows) % len(groups), dims="row")
        x = pm.Data("x", np.linspace(-1, 1, rows), dims="row")
        mean, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if with_covariate:
            mean = mean + pm.Data("u", [ord(label[0]) % 3 / 2 for label in groups], dims="group")
        if centred:
            effect = pm.Normal("effect", mean, tau, dims="group")
        else:
            effect = pm.Deterministic(
                "effect", mean + tau * pm.Normal("z", dims="group"), dims="group"
            )
        eta = pm.Deterministic("eta", effect[g] + pm.Normal("b") * x, dims="row")
        seen = np.ones(rows)
        seen[0] = np.nan if with_gap and likelihood == 0 else 1
        shape = {} if np.isnan(seen[0]) else {"shape": x.shape}
        y = [
            lambda: pm.Normal("y", eta, 0.5, observed=seen, dims="row", **shape),
            lambda: pm.Poisson("y", pm.math.exp(eta / 3), observed=seen, dims="row", **shape),
            lambda: pm.Censored("y", pm.Normal.dist(eta), None, 2, observed=seen, dims="row"),
        ][likelihood]()
        if with_total:
            pm.Deterministic("total", y.sum())
            pm.Normal("echo", y.sum(), observed=0.0)
        if with_potential:
            pm.Potential("penalty", -(tau**2))
    return model


def fit(model, rng):
    """Any draws will do. Their Deterministics are the model's, and they come with its data."""
    network = Network(model)
    draws = {f.name: rng.uniform(0.3, 2, (2, DRAWS, *f.value.shape)) for f in network.free}
    coords, dims = pm.backends.arviz.coords_and_dims_for_inferencedata(model)
    posterior = az.from_dict({"posterior": draws}, coords=coords, dims=dims)["posterior"]
    names = [var.name for var in model.deterministics if var.name in ("effect", "eta")]
    derived = pm.compute_deterministics(
        posterior.to_dataset(),
        var_names=names,
        model=model,
        progressbar=False,
        compile_kwargs={"mode": COMPILED},
    )
    trace = pm.to_inference_data(prior={"mu": np.zeros((1, 2))}, model=model)
    del trace["prior"]
    trace["posterior"] = posterior.to_dataset().merge(derived)
    return trace


def edited(model, trace, style, rng):
    """The model and the trace after one change, and the groups that the model then has."""
    groups, posterior = GROUPS, trace["posterior"].to_dataset()
    match rng.integers(11):
        case 0:
            pm.set_data({"x": rng.normal(size=5)}, model=model)
        case 1:
            pm.set_data({"x": [0.5, 2], "g": [2, 0]}, coords={"row": [7, 8]}, model=model)
        case 2 if "u" in model:
            pm.set_data({"u": [5.0, 6, 7]}, model=model)
        case 3:
            model = pm.do(model, {str(rng.choice(["tau", "b", "mu"])): 3.0})
        case 4:
            model = pm.observe(model, {str(rng.choice(["tau", "b"])): 0.7})
        case 5:
            model = build(style, rows=int(rng.choice([5, 3])))
        case 6:
            trace["posterior"] = posterior.assign(eta=posterior["eta"] + 2)
        case 7:
            trace["posterior"] = posterior.drop_vars(str(rng.choice(["tau", "effect", "eta", "b"])))
        case 8:
            trace = posterior
        case 9:
            groups = [["c", "new", "a"], ["a", "b", "c", "d"], ["b", "a"]][rng.integers(3)]
            model = build(style, groups)
    return model, trace, groups


def keywords(model, rng):
    names = [var.name for var in (*model.basic_RVs, *model.deterministics)]
    found = {}
    for key, chance in (("var_names", 0.5), ("sample_vars", 0.3), ("freeze_vars", 0.2)):
        if rng.random() < chance:
            found[key] = rng.choice(names, rng.integers(4), replace=False).tolist()
    for key, value in {
        "predictions": True,
        "extend_inferencedata": True,
        "return_inferencedata": False,
        "sample_dims": ["draw", "chain"],
        "idata_kwargs": {"coords": {"chain": [5, 6]}},
    }.items():
        if rng.random() < 0.15:
            found[key] = value
    return found


def outcome(predict, trace, model, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = predict(trace.copy(), model, random_seed=1, progressbar=False, **kwargs)
        except Exception as error:
            return error, None
    said = {(w.category, str(w.message)) for w in caught if issubclass(w.category, UserWarning)}
    return result, said


def arrays_of(result):
    if isinstance(result, dict):
        return result
    groups = (
        result[g]
        for g in ("posterior_predictive", "predictions")
        if g in getattr(result, "children", ())
    )
    return {name: x.values for group in groups for name, x in group.items()}


def assert_same_distribution(ours, theirs):
    """Both follow the same stored draws, so their differences are symmetric about zero."""
    assert list(ours) == list(theirs)
    for name, a in ours.items():
        b = theirs[name]
        assert a.shape == b.shape and a.dtype == b.dtype, name
        if not np.allclose(a, b):
            for x, y in zip(*(v.reshape(2 * DRAWS, -1).T * 1.0 for v in (a, b))):
                assert stats.ks_2samp(x, y, method="asymp").pvalue > 1e-6, name
                gaps = x - y
                assert abs(gaps.mean()) <= 5.5 * gaps.std() / len(gaps) ** 0.5 + 1e-12, name


def assert_new_groups(trace, model, groups):
    """Fitted groups keep their effects, and a new one's is Normal about its mean."""
    result, said = outcome(pmc.sample_posterior_predictive, trace, model, var_names=["effect"])
    assert not isinstance(result, Exception), result
    assert not any("'effect'" in text or "'z'" in text for _, text in said)
    effect, posterior = result["posterior_predictive"]["effect"], trace["posterior"]
    for i, label in enumerate(groups):
        if label in GROUPS:
            np.testing.assert_allclose(
                effect.sel(group=label), posterior["effect"].sel(group=label)
            )
        else:
            mean = posterior["mu"] + (model["u"].get_value()[i] if "u" in model else 0)
            standard = ((effect.sel(group=label) - mean) / posterior["tau"]).values.ravel()
            assert stats.kstest(standard, "norm").pvalue > 1e-6


def check(seed):
    rng = np.random.default_rng(seed)
    style = [*rng.integers(2, size=2), rng.integers(3), *(rng.random(3) < 0.25)]
    with warnings.catch_warnings(action="ignore"):
        model = build(style)
        model, trace, groups = edited(model, fit(model, rng), style, rng)
    if groups != GROUPS:
        assert_new_groups(trace, model, groups)
        return "new groups"
    options = keywords(model, rng)
    theirs, their_warnings = outcome(
        pm.sample_posterior_predictive, trace, model, **options, compile_kwargs={"mode": COMPILED}
    )
    with pytensor.config.change_flags(mode=COMPILED):
        ours, our_warnings = outcome(pmc.sample_posterior_predictive, trace, model, **options)
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs)), (ours, theirs)
        return "refused"
    assert type(ours) is type(theirs), ours
    assert our_warnings == their_warnings
    if isinstance(ours, xr.DataTree):
        assert set(ours.children) == set(theirs.children)
        for name, group in ours.children.items():
            xr.testing.assert_equal(*(xr.zeros_like(g.to_dataset()) for g in (group, theirs[name])))
    assert_same_distribution(arrays_of(ours), arrays_of(theirs))
    return "warned" if our_warnings else "same"


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_predictions(first):
    assert {"same", "warned"} <= {check(seed) for seed in range(first, first + 30)}


if __name__ == "__main__":
    long_run(check)
