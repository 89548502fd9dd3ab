"""The cut likelihood and its gradient, against PyMC's own density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_conjugate as pmc
from pymc_conjugate.infer.transported.charts import Hyperparameters
from pymc_conjugate.links import Joint, pieces
from pymc_conjugate.plan import collapsing_plan
from pymc_conjugate.plan.links import linked_part
from tests import linked_models as zoo
from tests.references import COMPILED, PYTHON, ROUNDING, joint_logp, linked


def assert_same_density(model, rng, mode=PYTHON):
    [whole] = collapsing_plan(model, keep=[rv.name for rv in model.free_RVs]).parts
    part = linked_part(whole, np.inf)
    hyperparameters, logp = Hyperparameters(part), joint_logp(model, mode)
    target = hyperparameters.target
    x = target.start({}) + rng.uniform(-0.5, 0.5, (2, target.dimension))
    log_prior, setting = hyperparameters.at(x)
    unknowns = np.vstack([rng.normal(0, 0.3, (part.joint.size, 2)), np.ones(2)])
    direction = np.vstack([rng.normal(size=(part.joint.size, 2)), np.zeros(2)])

    def theirs(at):
        point = target.constrain(x) | part.joint.latents(setting, at)
        slopes = sum(np.log(point[z]).sum(axis=1) for z in part.joint.logged)
        return slopes + np.array(
            [logp({v.name: own[k] for v, own in point.items()}) for k in range(2)]
        )

    jacobian = pmc.graph.Program([target._log_jacobian])(target.split(x), 2)[0]
    ours = log_prior - jacobian + part.joint.log_density(setting, unknowns)
    np.testing.assert_allclose(ours, theirs(unknowns), rtol=10 * ROUNDING)
    slopes = (part.joint.gradient(setting, unknowns) * direction[:-1]).sum(axis=0)
    differences = (theirs(unknowns + 1e-6 * direction) - theirs(unknowns - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(slopes, differences, rtol=1e-5, atol=1e-5)
    return part


@pytest.mark.parametrize("name", zoo.LIKELIHOODS)
def test_each_likelihood(name, rng):
    assert {"b", "z"} <= {
        z.name for z in assert_same_density(zoo.with_likelihood(name), rng).latents
    }


@pytest.mark.parametrize("name", zoo.PRIORS)
def test_each_prior(name, rng):
    assert (
        assert_same_density(
            zoo.with_prior(name), rng, COMPILED if name == "CAR" else PYTHON
        ).gaussian.sampled
        or name == "fixed effects"
    )


def test_equal_rows_are_merged_and_long_pieces_split(rng, monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_ROWS", 7)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=zoo.effects(), observed=zoo.BINARY)
    found = assert_same_density(model, rng).joint.pieces
    assert (
        sum(map(len, found)) == len(set(zip(zoo.GROUP, zoo.BINARY))) and max(map(len, found)) <= 7
    )


def test_a_branch_of_the_parameters_is_followed(rng):
    """Past a dispersion of 1e10, PyMC takes a Poisson. Here only some points are past it."""
    with pm.Model() as model:
        alpha = pm.LogNormal("alpha", np.log(1e10), 1)
        mean = pt.switch(alpha > 1e10, 2.0, 1.0) * zoo.exp(zoo.line() + zoo.effects())
        pm.Poisson("y", mean, observed=zoo.COUNTS)
    for _ in range(3):
        assert_same_density(model, rng)


def test_a_parameter_out_of_range_gives_no_density():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Normal("p", 0.5, 0.1, shape=20), observed=np.ones(20))
    part = linked(model)
    _, setting = Hyperparameters(part).at(np.zeros((1, 0)))
    unknowns = np.vstack([np.full((20, 2), [0.9, 1.1]), np.ones(2)])
    assert np.isfinite(part.joint.log_density(setting, unknowns)).tolist() == [True, False]


def test_the_check_catches_a_wrong_predictor(monkeypatch):
    right = Joint.features
    monkeypatch.setattr(Joint, "features", lambda *args: 1.001 * right(*args))
    with pytest.warns(pmc.ConjugacyCheckWarning, match="predictor of 'b', 'z'"):
        plan = pmc.explain(zoo.with_likelihood("logit"))
    assert "transported" not in plan.methods.values()


def many(name):
    return pm.Normal(name, shape=zoo.ROWS)


DECLINED = {
    "cumsum() comes after its link": lambda: zoo.exp(many("z")).cumsum(),
    "matmul() comes after its link": lambda: np.ones((zoo.ROWS, zoo.ROWS)) @ zoo.exp(many("z")),
    "'z' multiplies 'w'": lambda: zoo.exp(many("z") * many("w")),
    "several peaks": lambda: 0.1 + many("z") ** 2,
    "the prior of 'z' has sampled parameters": lambda: zoo.exp(
        zoo.line() + pm.Laplace("z", 0, zoo.scale(), shape=12)[zoo.GROUP]
    ),
    "is not in the table of operations": lambda: zoo.exp(pt.sort(many("z"))),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_a_refusal_names_its_cause(reason):
    with pm.Model() as model:
        pm.Poisson("y", DECLINED[reason](), observed=1 + zoo.COUNTS)
    plan = pmc.explain(model)
    assert plan.methods["z"] == "pymc" and reason in plan.reasons["z"]


def test_the_plan_says_what_each_variable_is():
    plan = pmc.explain(zoo.with_likelihood("negative binomial"))
    assert set(plan.sampled) == {"b", "sd_z", "z", "alpha"} and not plan.collapsed + plan.exact
    assert set(plan.methods.values()) == {"transported"}
    assert "predictor of 'y' (NegativeBinomial)" in plan.reasons["z"]
    assert "parameter of 'y'" in plan.reasons["alpha"] and "hyperparameter" in plan.reasons["sd_z"]
