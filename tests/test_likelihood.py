"""The pointwise log likelihood is PyMC's."""

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from pytensor.compile.mode import Mode

import pymc_conjugate as pmc

LENGTHS = {"pair": 2, "row": 3}
QUIET = {"progressbar": False, "extend_inferencedata": False}


def draws_of(model, rng):
    """Thinned, so that the numbers of the draws are not their positions."""
    dims = model.named_vars_to_dims
    shapes = {rv.name: [LENGTHS[dim] for dim in dims.get(rv.name, ())] for rv in model.free_RVs}
    arrays = {name: rng.uniform(0.5, 1, (2, 6, *shape)) for name, shape in shapes.items()}
    return az.from_dict({"posterior": arrays}).isel(draw=slice(1, None, 2))


def many_kinds():
    x = pm.Normal("x", dims="pair")
    pm.Bernoulli("far", logit_p=40 * x, observed=[0, 1], dims="pair")
    pm.MvNormal("vectors", x, np.eye(2), observed=np.ones((3, 2)), dims=("row", "pair"))
    pm.Censored("censored", pm.Normal.dist(x[0], pm.HalfNormal("s")), None, 60, observed=[60, 1])
    pm.Uniform("impossible", 0, x[0], observed=0.75)
    pm.ZeroInflatedPoisson("counts", 0.5, x[1], observed=pm.Data("seen", [0, 3]))


def labelled():
    x = pmd.Normal("x", dims=("pair", "row"))
    pmd.Normal("y", x, observed=pmd.as_xtensor(np.eye(3, 2), dims=("row", "pair")))


@pytest.mark.parametrize("build", [many_kinds, labelled])
@pytest.mark.filterwarnings("error:Incompatible coordinate")
def test_against_pymc(build, rng, monkeypatch):
    with pm.Model(coords={"pair": ["a", "b"], "row": range(3)}) as model:
        build()
        idata = draws_of(model, rng)
        stable = Mode("py", "fast_run").excluding("fusion")
        theirs = pm.compute_log_likelihood(idata, **QUIET, compile_kwargs={"mode": stable})
        monkeypatch.setattr(pm.Model, "compile_fn", lambda *_, **__: pytest.fail("compiled"))
        xr.testing.assert_allclose(pmc.compute_log_likelihood(idata, **QUIET), theirs, rtol=1e-10)
        name = model.observed_RVs[0].name
        assert pmc.compute_log_likelihood(idata, var_names=[name]) is idata
    assert list(idata["log_likelihood"].data_vars) == [name]


def test_pymc_says_what_is_wrong(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=1.0)
        with pytest.raises(ValueError, match="must refer to observed_RVs"):
            pmc.compute_log_likelihood(draws_of(model, rng), var_names=["x"])
