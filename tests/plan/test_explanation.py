"""Reasons are short, and name what is really in the way."""

import numpy as np
import pymc as pm
import pytest

import pymc_conjugate as pmc

Y = np.array([2.1, 0.4, 3.3, 1.6])


def test_a_block_has_one_line_and_its_scale_no_obstacle():
    with pm.Model():
        mean = sum(pm.Normal(f"b{i}") * Y**i for i in range(7))
        pm.Normal("y", mean, pm.HalfStudentT("sigma", 4), observed=Y)
        block, scale = repr(pmc.explain()).splitlines()
    assert block.startswith("b0, b1, b2, b3, b4, b5, b6  collapsed")
    assert "hyperparameter" in scale and "HalfStudentT" not in scale


@pytest.mark.parametrize(
    "prior, parameter, advice",
    [(pm.Gamma, "scale", "use an InverseGamma"), (pm.InverseGamma, "lam", "use a Gamma")],
)
def test_a_prior_on_the_reciprocal(prior, parameter, advice):
    with pm.Model():
        pm.Exponential("y", **{parameter: prior("z", 2, 1)}, observed=Y)
        assert advice in pmc.explain().reasons["z"]


def test_an_index_past_the_coords_names_set_dim():
    with pm.Model(coords={"shop": ["a", "b"]}):
        rate = pm.Gamma("rate", 1, 1, dims="shop")[pm.Data("shop_of", [0, 1], dims="row")]
        pm.Poisson("y", rate, observed=[1, 2], dims="row")
        idata = pmc.sample(5, quiet=True)
        pm.set_data({"shop_of": [0, 2]}, coords={"shop": ["a", "b", "c"]})
        with pytest.raises(IndexError, match=r"out of range.*set_dim"):
            pmc.sample_posterior_predictive(idata)
