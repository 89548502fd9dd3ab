import pickle
import re
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import pymc_conjugate as pmc
from pymc_conjugate.validation.compare import compare
from tests.catalogue import build

Y, ERRORS = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        p = pm.Beta("p", pm.Gamma("a", 6, 2), 4, shape=5)
        pm.Binomial("y", 6, p, observed=[1, 4, 2, 6, 3])
    return model, pmc.validate(model, random_seed=1)


def test_a_right_fit_agrees(fit):
    _, result = fit
    assert result.verdict == "agree" and result.table["agrees"].all()
    assert set(result.table["variable"]) == {"a", "p", "y", "(dependence)"}
    assert result.speedup.loc["conjugate", "ess"] > 4000
    assert repr(result).startswith("agree") and "<table" in result._repr_html_()
    result.raise_for_disagreement(inconclusive=True)


def test_a_run_of_either_kind_can_be_given(fit):
    model, result = fit
    assert (
        pmc.validate(model, result.reference, predictive=False, random_seed=2).reference
        is result.reference
    )


def test_false_alarms_against_nuts_are_rare(fit):
    model, result = fit
    runs = (pmc.sample(model=model, chains=4, random_seed=seed, quiet=True) for seed in range(20))
    assert {
        pmc.validate(model, run, reference=result.reference, predictive=False).verdict
        for run in runs
    } == {"agree"}


def test_false_alarms_on_correlated_heavy_tailed_and_discrete_chains(rng):
    def chains(memory):
        z = signal.lfilter(
            [np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(4, 1100, 3)), axis=1
        )[:, 100:]
        return {
            "cauchy": stats.cauchy.ppf(stats.norm.cdf(z[..., :1])),
            "funnel": z[..., 1:2] * np.exp(z[..., :1]),
            "rare": 1.0 * (z[..., 2:] > 2),
        }

    alarms = 0
    for _ in range(300):
        a, b = chains(0.0), chains(0.75)
        alarms += not compare({name: ([name], (a[name], b[name])) for name in a}, list(a))[0][
            "agrees"
        ].all()
    assert alarms <= 3


def shifted(a, p, rng):
    p[..., 2] += 0.25 * p[..., 2].std()


def widened(a, p, rng):
    p[..., 2] += 0.2 * (p[..., 2] - p[..., 2].mean())


def shuffled(a, p, rng):
    a[:] = rng.permuted(a, axis=1)


@pytest.mark.parametrize(
    "fault, statistics", [(shifted, "mean"), (widened, "spread"), (shuffled, "correlation")]
)
def test_planted_faults_are_caught(fit, fault, statistics, rng):
    model, result = fit
    a, p = (result.idata["posterior"][name].values.copy() for name in "ap")
    fault(a, p, rng)
    wrong = az.from_dict({"posterior": {"a": a, "p": p}})
    found = pmc.validate(model, wrong, reference=result.reference, predictive=False)
    assert found.verdict == "disagree" and statistics in set(
        found.table.query("not agrees")["statistic"]
    )
    with pytest.raises(AssertionError, match="disagree"):
        found.raise_for_disagreement()


@pytest.mark.parametrize("mean, verdict", [(0, "inconclusive"), (4, "disagree")])
def test_a_mode_that_nuts_missed_counts_only_if_it_has_mass(mean, verdict, rng):
    """The data fix only x², and the prior may rule out one sign, which the given draws ignore."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", mean, 1, initval=4) ** 2, 0.8, observed=16)
    x = rng.choice([-1, 1], (4, 1000)) * rng.normal(3.96, 0.1, (4, 1000))
    ours = az.from_dict({"posterior": {"x": x}})
    ours["posterior"].attrs["conjugate_plan"] = "{}"
    result = pmc.validate(model, ours, draws=1000, random_seed=1, predictive=False)
    assert result.verdict == verdict
    assert ("missed a mode with x near -3.9" in result.reason) == (not mean)


def test_a_funnel_is_inconclusive():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=Y)
    result = pmc.validate(model, random_seed=1, predictive=False)
    assert result.verdict == "inconclusive" and "NUTS had" in result.reason
    result.raise_for_disagreement()


def test_a_short_run_is_inconclusive(fit):
    model, result = fit
    short = result.reference.isel(draw=slice(40))
    assert (
        "effective draws"
        in pmc.validate(model, result.idata, reference=short, predictive=False).reason
    )


def test_the_plot_shows_the_worst_elements_first(fit):
    result = fit[1]
    parameters = result.table.query("variable not in ['(dependence)', 'y']")
    worst = list(parameters.drop_duplicates("variable")["element"][:2])
    assert [axis.get_title() for axis in result.plot(2).axes[::2]] == worst
    twin = pickle.loads(pickle.dumps(result))
    assert repr(twin) == repr(result)


@pytest.mark.parametrize("case", ["poisson", "normal gamma", "normal wishart", "bounded mean"])
def test_posterior_plots_are_densities(case):
    axes = pmc.posterior(build(case)).plot().axes
    assert "prior" in [line.get_label() for line in axes[0].lines]
    x, density = axes[0].lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.03) and axes[-1].get_title() == "y"


def test_a_plot_drops_nothing_silently():
    with pm.Model(coords={"arm": ["a", "$b"]}):
        pm.Binomial("y", 100, pm.Beta("p", 1, 1, dims="arm"), observed=[55, 29])
        pm.Poisson("n", pm.Gamma("rate", 1, 1, shape=50), observed=np.arange(50))
        pm.Normal("w", 0, pm.HalfCauchy("sigma", 1), observed=1.0)
        figure = pmc.posterior().plot(max_panels=3)
    figure.canvas.draw()
    arms, rates, _ = figure.axes
    modes = [x[np.argmax(y)] for x, y in (line.get_data() for line in arms.lines[:2])]
    np.testing.assert_allclose(modes, [0.55, 0.29], atol=0.01)
    medians = stats.gamma(1 + np.arange(50), scale=1 / 2).median()
    np.testing.assert_allclose(rates.lines[0].get_xdata(), medians)
    assert re.fullmatch(r".*: sigma, w\n.*raised: n", figure.get_supxlabel())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match="'plot' extra"):
        pmc.posterior(build("poisson")).plot()
