"""Leave-one-out cross-validation, against refits and grids."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_conjugate as pmc
from tests.catalogue import MODELS, ROWS, build
from tests.references import grid_marginals
from tests.test_evidence import one_per_group, one_per_group_evidence, sample


@pytest.mark.parametrize("case", MODELS)
def test_exact_loo_equals_refits(case):
    model = build(case)
    result, whole = pmc.loo(sample(model, 50), model), pmc.log_evidence(model)
    refits = [whole - pmc.log_evidence(build(case, np.arange(ROWS) != i)) for i in range(ROWS)]
    np.testing.assert_allclose(result.elpd_i, refits, rtol=0, atol=1e-8)
    doubled = [pmc.log_evidence(build(case, [*range(ROWS), i])) - whole for i in range(ROWS)]
    assert result.p == pytest.approx(np.sum(doubled) - np.sum(refits), abs=1e-7)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_integrated_loo_where_arviz_fails():
    model = one_per_group()
    idata = sample(model)
    ours = pmc.loo(idata, model)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    plain = az.loo(idata, pointwise=True)
    assert plain.pareto_k.max() > 0.7 > ours.pareto_k.max()
    refits = [
        one_per_group_evidence(slice(None)) - one_per_group_evidence(np.arange(8) != i)
        for i in range(8)
    ]
    np.testing.assert_allclose(ours.elpd_i, refits, atol=0.15)
    assert list(az.compare({"integrated": ours, "plain": plain}).index) == ["plain", "integrated"]
    assert az.plot_khat(ours).viz and "elpd_loo" in repr(ours)


def test_integrated_loo_for_counts():
    y = np.array([0, 9, 3, 1, 14, 2])

    def model(rows):
        with pm.Model() as made:
            pm.Poisson(
                "y", pm.Gamma("rate", pm.Gamma("a", 4, 2), 0.4, shape=6)[rows], observed=y[rows]
            )
        return made

    def evidence(rows):
        def log_density(a):
            return stats.gamma(4, scale=0.5).logpdf(a) + stats.nbinom(a[:, None], 0.4 / 1.4).logpmf(
                y[rows]
            ).sum(1)

        return grid_marginals(log_density, np.arange(0.005, 15, 0.01))[0]

    whole = model(slice(None))
    refits = [evidence(slice(None)) - evidence(np.arange(6) != i) for i in range(6)]
    np.testing.assert_allclose(pmc.loo(sample(whole), whole).elpd_i, refits, atol=0.06)
