"""The collapsed densities of conjugate pairs under hyperparameters."""

import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate.rules import registry
from tests.hierarchy import TRIALS, WINS
from tests.references import ROUNDING, joint_logp
from tests.rules.test_rules import label


@pytest.mark.parametrize("size", [1e-3, 10, 1e8, 1e16])
def test_density_and_gradient_at_any_concentration(size):
    def exact(log_size):
        total = mpmath.exp(log_size)
        a, b = total * mpmath.mpf(0.25), total * mpmath.mpf(0.75)
        terms = (
            mpmath.binomial(n, y) * mpmath.rf(a, y) * mpmath.rf(b, n - y) / mpmath.rf(total, n)
            for n, y in zip(TRIALS.tolist(), WINS.tolist())
        )
        return mpmath.log(mpmath.fprod(terms))

    with pm.Model() as model:
        total = pt.exp(pm.Flat("log_size"))
        pm.Binomial("y", TRIALS, pm.Beta("p", total / 4, 3 * total / 4, shape=6), observed=WINS)
    collapsed, point = pmc.collapse(model), {"log_size": np.log(size)}
    with mpmath.workdps(60):
        value, slope = exact(mpmath.log(size)), mpmath.diff(exact, mpmath.log(size))
    assert collapsed.compile_logp()(point) == pytest.approx(float(value), abs=1e-9)
    assert collapsed.compile_dlogp()(point)[0] == pytest.approx(float(slope), abs=1e-9)


def test_zero_exposure_has_a_finite_gradient():
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("a", 1), 2, shape=3) * pt.exp(pm.Normal("b"))
        pm.Poisson("y", rate[[0, 1]] * np.array([0, 2]), observed=[0, 3])
    collapsed = pmc.collapse(model)
    exact = stats.nbinom(1.5, 0.5).logpmf(3) + stats.expon.logpdf(1.5) + stats.norm.logpdf(0)
    assert joint_logp(collapsed)({"a": 1.5, "b": 0}) == pytest.approx(exact, abs=ROUNDING)
    assert np.isfinite(collapsed.compile_dlogp()(collapsed.initial_point())).all()


@pytest.mark.parametrize("family", registry.FAMILIES, ids=label)
def test_every_family_under_a_hyperparameter(family):
    """A parameter of the prior is scaled by a variable."""
    model = next(pmc.testing.examples(family))
    with pm.Model() as scaled:
        h = pm.Beta("h", 30, 1.5)
        node = model["z"].owner
        inputs = list(node.inputs)
        at = 2 + (family.distribution in (pm.Binomial, pm.BetaBinomial, pm.Wishart))
        if family.distribution in (pm.Uniform, pm.Multinomial, pm.HalfFlat):
            pytest.skip("the prior has no parameter that may vary freely")
        at += family.distribution is pm.HalfNormal
        inputs[at] = inputs[at] * h
        if isinstance(family.distribution, tuple):
            rv = pm.Truncated.dist(node.op.base_rv_op(*inputs[2:-2]), *inputs[-2:])
        else:
            rv = node.op.make_node(*inputs).outputs[model["z"].index]
        z = scaled.register_rv(rv, "z")
        next(pmc.testing.pairs(family))[1](
            z if family.exponent in (1, None) else z**family.exponent
        )
    assert pmc.explain(scaled).collapsed == ("z",)
    pmc.testing.check_model(scaled, draws=5000)
    fixed = pmc.log_evidence(model) + stats.beta(30, 1.5).logpdf(1 - 1e-9)
    assert joint_logp(pmc.collapse(scaled))({"h": 1 - 1e-9}) == pytest.approx(fixed, abs=1e-5)


def test_a_child_that_stays_keeps_its_support():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 2)
        wait, count = pm.Exponential("wait", rate), pm.Poisson("count", rate)
        pm.StudentT("y", 4, mu=wait + count, sigma=1, observed=1)
    exact = (
        stats.lomax(3, scale=2).logpdf(0.7)
        + stats.nbinom(4, 2.7 / 3.7).logpmf(2)
        + stats.t(4).logpdf(1.7)
    )
    logp = joint_logp(pmc.collapse(model))
    assert logp({"wait": 0.7, "count": 2}) == pytest.approx(exact, abs=ROUNDING)
    assert logp({"wait": 0.7, "count": -1}) == -np.inf


def test_a_sampled_category():
    with pm.Model() as model:
        k = pm.Categorical("k", pm.Dirichlet("w", [1, 2, 3]), shape=2)
        pm.Normal("y", k, 1, observed=[0.5, 1.5])
    exact = np.log(3 / 6 * 4 / 7) + stats.norm.logpdf([1.5, 0.5]).sum()
    assert joint_logp(pmc.collapse(model))({"k": [2, 2]}) == pytest.approx(exact, abs=ROUNDING)
    assert pmc.explain(model).methods == {"k": "enumeration"}
