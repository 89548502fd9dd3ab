"""Inside `accelerate`, a whole analysis by PyMC's names compiles nothing."""

import pymc as pm
import pytest

import pymc_conjugate as pmc

NAMES = "sample", "sample_prior_predictive", "sample_posterior_predictive", "compute_log_likelihood"


def test_every_call_is_replaced_and_then_restored(monkeypatch):
    before = [getattr(pm, name) for name in NAMES]
    monkeypatch.setattr(pm.Model, "compile_fn", lambda *_, **__: pytest.fail("compiled"))
    with pm.Model(), pmc.accelerate():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.3, 1.2])
        idata = pm.sample(20, quiet=True, nuts_sampler="nutpie")
        idata.update(pm.sample_prior_predictive(20))
        pm.sample_posterior_predictive(idata, extend_inferencedata=True)
        pm.compute_log_likelihood(idata)
    assert {"prior_predictive", "posterior_predictive", "log_likelihood"} < set(idata.children)
    assert "n_steps" not in idata["sample_stats"]
    assert [getattr(pm, name) for name in NAMES] == before
