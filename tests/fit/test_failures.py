"""A fault in the library is a warning, and costs neither the fit nor a finished run."""

import numpy as np
import pymc as pm
import pytest

import pymc_conjugate as pmc
from pymc_conjugate import prediction
from pymc_conjugate.fit import assembly, run
from pymc_conjugate.plan import planner
from pymc_conjugate.results import filling
from tests.hierarchy import beta_binomial


def broken(*args, **kwargs):
    raise ZeroDivisionError("a fault")


@pytest.fixture
def calls(monkeypatch):
    """The models that reach `pm.sample`."""
    models, original = [], pm.sample

    def counted(*args, model, **kwargs):
        models.append(model)
        return original(*args, model=model, **kwargs | {"tune": 20, "nuts_sampler": "pymc"})

    monkeypatch.setattr(pm, "sample", counted)
    return models


def sample(model, **kwargs):
    return pmc.sample(20, model=model, chains=1, cores=1, quiet=True, **kwargs)["posterior"]


@pytest.mark.parametrize("module, name", [(planner, "choose_parts"), (run, "drive")])
def test_before_a_run_pymc_takes_over(module, name, monkeypatch, calls):
    monkeypatch.setattr(module, name, broken)
    model = beta_binomial()
    with pytest.warns(pmc.InternalErrorWarning, match="a fault.*report"):
        assert "odds" in sample(model)
    assert calls == [model]


def test_explain_warns_too(monkeypatch):
    monkeypatch.setattr(planner, "choose_parts", broken)
    with pytest.warns(pmc.InternalErrorWarning):
        assert "p" in pmc.explain(beta_binomial()).sampled


@pytest.mark.parametrize("by_pymc", [False, True])
def test_after_a_run_its_draws_are_kept(by_pymc, monkeypatch, calls):
    monkeypatch.setattr(assembly, "complete", broken)
    with pytest.warns(pmc.InternalErrorWarning, match=r"lacks \['p', 'odds', 'log_size'\]"):
        found = sample(beta_binomial(), discard_tuned_samples=not by_pymc)
    assert set(found) == {"mean", "size"} and len(calls) == by_pymc


def test_a_deterministic_that_fails_costs_only_the_deterministics(monkeypatch, calls):
    working = filling.Derived.__call__

    def fails_on_formulas(self, *args):
        return (broken if self.program.computed else working)(self, *args)

    monkeypatch.setattr(filling.Derived, "__call__", fails_on_formulas)
    with pytest.warns(pmc.InternalErrorWarning, match="odds"):
        assert set(sample(beta_binomial())) == {"mean", "size", "p"}
    assert not calls


def test_predictions_fall_to_pymc(monkeypatch):
    model = beta_binomial()
    idata = pmc.sample(5, model=model, quiet=True)
    monkeypatch.setattr(prediction, "draw", broken)
    with pytest.warns(pmc.InternalErrorWarning):
        assert "y" in pmc.sample_posterior_predictive(idata, model)["posterior_predictive"]


def test_a_fault_in_the_model_is_not_ours():
    with pm.Model() as model:
        x = pm.Normal("x", shape=pm.Data("length", np.array(3, "int64")).astype("int64"))
        pm.Normal("y", x + pm.Data("offset", np.zeros(4)), observed=np.zeros(4))
    with pytest.raises((ValueError, AssertionError)):  # and with no warning, which would be raised
        sample(model, nuts_sampler="pymc")
