"""The evidence, against grids and closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_conjugate as pmc
from tests.hierarchy import beta_binomial, beta_binomial_grid
from tests.references import grid_marginals

EFFECTS, ERRORS = np.array([6.0, 0.8, -3, 0.7, -1, 1, 9, 1.2]), np.linspace(0.5, 1.2, 8)


def one_per_group(rows=slice(None)):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=8)
        pm.Normal("y", theta[rows], ERRORS[rows], observed=EFFECTS[rows])
    return model


def one_per_group_evidence(rows):
    def log_density(taus):
        covariances = (25 + np.diag(ERRORS[rows] ** 2 + tau**2) for tau in taus)
        fits = [stats.multivariate_normal(cov=c).logpdf(EFFECTS[rows]) for c in covariances]
        return stats.halfnorm(scale=5).logpdf(taus) + fits

    return grid_marginals(log_density, np.arange(0.05, 30, 0.1))[0]


def sample(model, draws=1000):
    return pmc.sample(draws, chains=4, model=model, random_seed=1, quiet=True)


@pytest.mark.parametrize(
    "model, exact",
    [
        (beta_binomial, lambda: beta_binomial_grid()[0]),
        (one_per_group, lambda: one_per_group_evidence(slice(None))),
    ],
)
def test_estimated_evidence_is_within_its_error(model, exact):
    estimates = [pmc.log_evidence(model(), random_seed=seed) for seed in range(10)]
    z = np.array(
        [(float(e) - exact_) / e.standard_error for exact_ in [exact()] for e in estimates]
    )
    assert np.abs(z).max() < 4 and 0.4 < np.sqrt(np.mean(z**2)) < 2
    assert all(e.standard_error < 0.01 and e.efficiency > 0.5 and not e.exact for e in estimates)


def test_a_bayes_factor_is_one_line():
    with pm.Model() as fair:
        pm.Binomial("y", 10, 0.5, observed=9)
    with pm.Model() as unknown:
        pm.Binomial("y", 10, pm.Uniform("p", 0, 1), observed=9)
    assert np.exp(pmc.log_evidence(unknown) - pmc.log_evidence(fair)) == pytest.approx(1024 / 110)
    assert pmc.log_evidence(unknown).exact


def test_evidence_refusals():
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), 1, observed=1)
    with pytest.raises(pmc.NotConjugateError, match="'mu' is improper"):
        pmc.log_evidence(flat)
    with pm.Model() as wide:
        pm.Bernoulli("y", logit_p=pm.Normal("b", shape=40), observed=np.ones(40))
        pm.Poisson(
            "n", pm.Gamma("rate", 2, 1, shape=40) * pm.math.exp(wide["b"]) + 1, observed=np.ones(40)
        )
    with pytest.raises(pmc.UnreliableEstimateError, match="'b'"):
        pmc.log_evidence(wide)
