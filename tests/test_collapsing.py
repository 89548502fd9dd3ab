"""`collapse` and `recover`, with PyMC's samplers between them."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_conjugate as pmc
from pymc_conjugate.infer.independence import Independence
from tests.hierarchy import TRIALS, WINS, assert_matches_grid, beta_binomial, sample
from tests.references import joint_logp, recovered_at


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_a_named_sampler_runs_on_what_is_left_to_nuts(sampler, monkeypatch):
    assert "energy" not in sample(beta_binomial(), nuts_sampler=sampler)["sample_stats"]
    monkeypatch.setattr(Independence, "cost", lambda *_: np.inf)
    idata = sample(
        beta_binomial(),
        nuts_sampler=sampler,
        chains=2,
        cores=1,
        initvals={"p": np.full(6, 0.5), "size": 3.0},
    )
    assert "energy" in idata["sample_stats"]
    assert_matches_grid(idata)


def test_collapse_find_map_and_recover():
    model = beta_binomial()
    collapsed = pmc.collapse(model)
    assert [v.name for v in collapsed.free_RVs + collapsed.deterministics] == [
        "mean",
        "size",
        "log_size",
    ]
    best = pm.find_MAP(model=collapsed, progressbar=False)
    logp = joint_logp(collapsed)
    assert all(logp(best) > logp(best | {"mean": best["mean"] + step}) for step in (-0.01, 0.01))
    posterior = recovered_at(model, {"mean": 0.3, "size": 10.0})["posterior"]
    exact = stats.beta(3 + WINS, 7 + TRIALS - WINS)
    assert stats.kstest(exact.cdf(posterior["p"].values).ravel(), "uniform").pvalue > 1e-3
    np.testing.assert_allclose(posterior["odds"], posterior["p"] / (1 - posterior["p"]))
    assert list(posterior["team"].values) == list("abcdef")
    assert "p" in pmc.collapse(model, keep=["p"]).named_vars
