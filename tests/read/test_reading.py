"""The batched evaluation of PyMC's graphs, against PyMC's own compiled log density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_conjugate.graph.program import Program
from pymc_conjugate.read.network import Network


def far_into_the_tails(x):
    components = [pm.Normal.dist(x[0], 1), pm.Normal.dist(x[1], 1)]
    pm.Mixture("mixture", [0.3, 0.7], components, observed=500.0)
    pm.Bernoulli("logit", logit_p=900 * x, observed=[0, 1])
    pm.Categorical("softmax", logit_p=900 * x, observed=[0, 1])
    pm.Censored("censored", pm.Normal.dist(x[0], 0.01), None, 5, observed=5)
    pm.Potential("sum", pt.logaddexp(900 * x[0], -900 * x[1]) + pt.logsumexp(-2000 * x**2))
    pm.Potential("softplus", pt.log(1 + pt.exp(900 * x)) + pt.log(pt.erfc(40 * x)))
    pm.Potential("complement", pt.log(1 - pt.sigmoid(900 * x)) + pt.log1p(-pt.sigmoid(900 * x)))


def test_densities_that_rely_on_stabilising_rewrites():
    with pm.Model() as model:
        far_into_the_tails(pm.Normal("x", shape=2))
    network, points = Network(model), np.array([[1.0, -1.0], [-1.2, 0.9]])
    names = [var.name for var in (*model.basic_RVs, *model.potentials)]
    program = Program([network.factors[name].logp.sum() for name in names])
    ours = np.transpose(program({network.free[0].value: points}, 2))
    logp = model.compile_logp(sum=False)
    for point, found in zip(points, ours):
        expected = {name: np.sum(term) for name, term in zip(names, logp({"x": point}))}
        assert np.isfinite(found).all()
        assert dict(zip(names, found)) == pytest.approx(expected, rel=1e-6)
