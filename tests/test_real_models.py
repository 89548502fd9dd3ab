"""Public models get the plan that their mathematics allows, and can be fitted.

Set ALL_REAL_MODELS=1 to fit also those that need PyMC's sampler, which takes minutes.
"""

import os
from functools import cache

import numpy as np
import pytest

import pymc_conjugate as pmc
from tests.real_models import MODELS

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.exceptions.ImputationWarning",
    "ignore:Potentials have no effect",
    "ignore:Scan return signature",
    "ignore:For backward compatibility",
)


@cache
def planned(name):
    model = MODELS[name].build()
    return model, pmc.explain(model)


@pytest.fixture(params=MODELS)
def name(request):
    with MODELS[request.param].flags():
        yield request.param


def test_every_variable_is_analysed(name):
    model, plan = planned(name)
    assert set(plan.reasons) == {rv.name for rv in model.free_RVs}
    assert not [why for why in plan.reasons.values() if "could not be analysed" in why]


def test_expected_variables_are_integrated_out(name):
    _, plan = planned(name)
    expected = MODELS[name].expected if MODELS[name].worthwhile else [set()]
    assert {*plan.exact, *plan.collapsed} in expected, f"\n{plan}"


def test_collapse_removes_them_whatever_the_cost(name):
    model, _ = planned(name)
    if not any(MODELS[name].expected):
        pytest.skip("nothing is conjugate")
    left = {rv.name for rv in pmc.collapse(model).free_RVs}
    assert {rv.name for rv in model.free_RVs} - left in MODELS[name].expected


def test_fit_and_predict(name):
    model, plan = planned(name)
    options = {"draws": 100, "chains": 2}
    if "pymc" in plan.methods.values():
        if os.environ.get("ALL_REAL_MODELS") != "1":
            pytest.skip("needs PyMC's sampler: set ALL_REAL_MODELS=1")
        options = {"draws": 10, "tune": 20, "chains": 1, "cores": 1}
    idata = pmc.sample(model=model, quiet=True, random_seed=1, **options)
    size = options["chains"], options["draws"]
    for variable in model.free_RVs + model.deterministics:
        draws = idata.posterior[variable.name].values
        assert draws.shape[:2] == size, variable.name
        assert np.isfinite(draws).all(), variable.name

    predicted = pmc.sample_posterior_predictive(
        idata, model=model, random_seed=2, progressbar=False
    )
    for variable in model.observed_RVs:
        draws = predicted.posterior_predictive[variable.name].values
        assert draws.shape == size + idata.observed_data[variable.name].shape, variable.name
        assert np.isfinite(draws).all(), variable.name
