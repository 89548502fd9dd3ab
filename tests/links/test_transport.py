"""The map from u to the unknowns, against dense algebra."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from pymc_conjugate import costs
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.graph import Program
from pymc_conjugate.infer.transported.charts import Hyperparameters
from pymc_conjugate.infer.transported.correlations import rounded
from pymc_conjugate.links import sites, transport
from pymc_conjugate.read import Network
from tests import linked_models as zoo
from tests.references import linked

MODELS = {
    name: lambda name=name: zoo.with_prior(name)
    for name in ("crossed", "correlated", "ICAR", "GP", "running sum")
}
MODELS["categorical"] = lambda: zoo.with_likelihood("categorical")


@pytest.mark.parametrize("subset", [False, True])
@pytest.mark.parametrize("solver", [Rounds, Columns])
@pytest.mark.parametrize("name", MODELS)
def test_it_whitens_the_surrogate(name, solver, subset, rng, monkeypatch):
    part = linked(MODELS[name]())
    monkeypatch.setattr(transport, "cheapest", lambda *args, enough: solver(*args))
    stacked, size, hyperparameters = (
        part.transports[0].stacked,
        part.joint.size,
        Hyperparameters(part),
    )
    columns = np.arange(0, size, 1 + subset)
    plan = transport.Transport(part.rows, stacked, columns, costs.LONGEST_FACTORISATION, 0.0)
    _, setting = hyperparameters.at(rng.normal(0, 0.3, (1, hyperparameters.target.dimension)))
    draws = np.vstack([rng.normal(0, 0.3, (size, 50)), np.ones(50)])
    fitted = sites.averaged(part.joint, setting, draws, cautious=True)
    surrogate, others = transport.Surrogate(plan, fitted), draws[:, :1]
    frame, eye = surrogate.frame(setting.monomials, others), np.eye(len(columns))

    root, targets = stacked.weighted(fitted)
    rows = (root @ stacked.form.at_setting(setting.monomials[:, 0], size)).toarray()
    design, offsets = (
        rows[:, columns],
        np.delete(rows, columns, 1) @ np.delete(others[:, 0], columns),
    )
    precision, mean = design.T @ design, np.linalg.lstsq(design, targets - offsets)[0]
    centre = plan.unknowns(frame, 0 * eye[:, :1], others)
    spread = (plan.unknowns(frame, eye, others) - centre)[columns]
    np.testing.assert_allclose(centre[columns, 0], mean, atol=1e-4)
    np.testing.assert_allclose(spread.T @ precision @ spread, eye, atol=1e-4)
    assert frame.log_volume[0] == pytest.approx(np.linalg.slogdet(spread)[1], abs=1e-8)
    gradient, white = rng.normal(size=(size, 3)), rng.normal(size=(len(columns), 3))
    np.testing.assert_allclose(
        plan.pulled_back(frame, gradient.copy()), spread.T @ gradient[columns], atol=1e-9
    )
    back = surrogate.white(frame, setting.monomials, plan.unknowns(frame, white, others))
    np.testing.assert_allclose(back, white, atol=1e-7)


def test_sites_have_the_curvature_of_a_softmax(rng):
    with pm.Model() as model:
        pm.Multinomial(
            "y", 9, pm.math.softmax(pm.Normal("z", shape=(7, 3)), axis=1), observed=[[2, 3, 4]] * 7
        )
    part, z = linked(model), rng.normal(size=(21, 1))
    _, setting = Hyperparameters(part).at(np.zeros((1, 0)))
    near = np.vstack([z + 1e-5 * rng.normal(size=(21, 40)), np.ones(40)])
    [(weights, _)] = sites.averaged(part.joint, setting, near, cautious=False)
    p = special.softmax(z.reshape(7, 3), axis=1)[:, :, None]
    np.testing.assert_allclose(weights, 9 * p * (np.eye(3) - p.mT), atol=1e-3)


@pytest.mark.parametrize("size", [2, 4])
def test_the_coordinates_of_an_lkj_factor(size, rng):
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=size, eta=2, sd_dist=pm.Exponential.dist(1))
    factor = Network(model).factors["chol"]
    own, _ = rounded(factor)
    x = rng.normal(size=factor.size) + 1e-6 * np.eye(factor.size + 1, factor.size, -1)
    packed, log_jacobian = Program([own.constrained, own.log_jacobian])({own.free: x}, len(x))
    assert log_jacobian[0] == pytest.approx(
        np.linalg.slogdet((packed[1:] - packed[0]) / 1e-6)[1], abs=1e-4
    )
    np.testing.assert_allclose(Program([own.forward])({factor.value: packed}, len(x))[0], x)
