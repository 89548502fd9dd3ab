"""All points at once give what ArviZ gives for each."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from pymc_conjugate.results.smoothing import left_out


@pytest.mark.parametrize("draws", [60, 4000])
def test_against_arviz(draws, rng):
    logs = (
        -(rng.normal(size=(6, draws)) ** 2) * np.array([[1e-4], [0.1], [0.5], [1], [5], [30]]) - 900
    )
    weights, k = array_stats.psislw(logs)
    expected = logsumexp(weights + logs, axis=1), k
    np.testing.assert_allclose(left_out(logs), expected, rtol=1e-9)


def test_few_distinct_weights_are_left_as_they_are(rng):
    logs = rng.choice([-1.0, -3, -800], (1, 1000))
    [elpd], [k] = left_out(logs)
    assert np.isnan(k) and elpd == pytest.approx(np.log(1000) - logsumexp(-logs))
