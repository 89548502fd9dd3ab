"""Enumeration, against closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from tests.hierarchy import sample
from tests.references import ROUNDING, assert_follows


@pytest.mark.parametrize("spelling", ["switch", "index"])
def test_a_change_point_is_enumerated(spelling, no_pymc_sampler):
    y, t = np.array([4, 5, 3, 6, 1, 2, 0, 1]), np.arange(8)
    with pm.Model() as model:
        cut, rates = pm.DiscreteUniform("cut", 0, 8), pm.Exponential("rates", 0.5, shape=2)
        rate = (
            pt.switch(t < cut, rates[0], rates[1])
            if spelling == "switch"
            else rates[(t >= cut).astype(int)]
        )
        pm.Poisson("y", rate, observed=y)

    def side(x):
        return special.gammaln(1 + x.sum()) - (1 + x.sum()) * np.log(0.5 + len(x)) + np.log(0.5)

    logs = (
        np.array([side(y[:k]) + side(y[k:]) for k in range(9)])
        - special.gammaln(y + 1).sum()
        - np.log(9)
    )
    assert pmc.log_evidence(model) == pytest.approx(special.logsumexp(logs), abs=ROUNDING)
    posterior = sample(model)["posterior"]
    assert_follows(posterior["cut"], np.arange(9), special.softmax(logs).cumsum())
    early = posterior["rates"].values[posterior["cut"].values == 4, 0]
    assert stats.kstest(early, stats.gamma(19, scale=1 / 4.5).cdf).pvalue > 1e-3


def test_any_finite_support_is_enumerated(no_pymc_sampler):
    with pm.Model() as model:
        n = pm.Truncated("n", pm.Poisson.dist(4), 2, 9)
        pm.Poisson("y", pm.Gamma("rate", 1 + pm.Binomial("k", n, 0.4), 1), observed=5)
    n, k = np.mgrid[2:10, :10]
    prior = stats.poisson.pmf(n, 4) * stats.binom.pmf(k, n, 0.4)
    joint = prior / prior.sum() * stats.nbinom.pmf(5, 1 + k, 0.5)
    assert pmc.log_evidence(model) == pytest.approx(np.log(joint.sum()), abs=ROUNDING)
    assert_follows(sample(model)["posterior"]["n"], n[:, 0], joint.sum(1).cumsum() / joint.sum())
