"""A continuous hurdle is two likelihoods, each of which may be conjugate."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_conjugate as pmc
from tests.references import COMPILED, joint_logp

Y = np.array([0, 1.5, 0.2, 0, 3.1, 0.7, 0, 2.2])


def spending(y=Y):
    with pm.Model() as model:
        psi, rate = pm.Beta("psi", 2, 3), pm.Gamma("rate", 3, 1)
        pm.HurdleGamma("y", psi, alpha=2, beta=rate, observed=y)
    return model


def test_both_halves_are_exact():
    post = pmc.posterior(spending())
    assert post["psi"].mean() == pytest.approx(7 / 13)
    assert post["rate"].mean() == pytest.approx(13 / (1 + Y.sum()))
    rate = np.linspace(1e-3, 10, 5000)
    logs = stats.gamma.logpdf(Y[Y > 0, None], 2, scale=1 / rate).sum(axis=0) + stats.gamma.logpdf(
        rate, 3
    )
    total = special.logsumexp(logs) + np.log(rate[1] - rate[0])
    assert post.log_evidence == pytest.approx(total + special.betaln(7, 6) - special.betaln(2, 3))


@pytest.mark.parametrize("first", [1, 2, 7])
def test_batches_add_up(first):
    whole, post = pmc.posterior(spending()), pmc.posterior(spending(Y[:first]))
    post = post.update({"y": [*Y[first:], np.nan]}).update({"y": [0.0]}).update({"y": [1.0]})
    whole = whole.update({"y": [0.0, 1.0]})
    assert post.log_evidence == pytest.approx(whole.log_evidence)
    assert post["rate"].mean() == pytest.approx(15 / (2 + Y.sum()))


def test_an_impossible_batch_is_refused():
    with pytest.raises(pmc.InvalidModelError, match="'y'"):
        pmc.posterior(spending()).update({"y": [1.0, -2.0]})


def test_loo_agrees_with_refits():
    model = spending()
    found = pmc.loo(pmc.sample(model=model, chains=4, random_seed=1, quiet=True), model)
    refits = [
        pmc.log_evidence(model) - pmc.log_evidence(spending(np.delete(Y, i))) for i in range(8)
    ]
    np.testing.assert_allclose(found.elpd_i, refits, atol=1e-8)


def test_a_half_that_is_not_conjugate_stays_in_the_collapsed_model():
    x = np.linspace(-1, 1, 8)
    with pm.Model() as model:
        mu = pm.Laplace("b", 0, 1) * x
        pm.HurdleLogNormal("y", pm.Beta("psi", 2, 3), mu=mu, sigma=0.8, observed=Y)
    rows = stats.lognorm.logpdf(Y, 0.8, scale=np.exp(0.4 * x))[Y > 0].sum()
    expected = rows + stats.laplace.logpdf(0.4) + special.betaln(7, 6) - special.betaln(2, 3)
    assert joint_logp(pmc.collapse(model), COMPILED)({"b": 0.4}) == pytest.approx(expected)
