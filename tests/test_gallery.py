"""Public models have the posteriors that long runs of NUTS gave them.

`./run benchmarks unseen` makes those runs, and stores their quantiles.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import pymc_conjugate as pmc
from benchmarks.gallery import MODELS, quantiles

REFERENCES = json.loads(Path(__file__).with_name("gallery_quantiles.json").read_text())
SLOW = {"ordinal_regression", "test_sample_new_groups"}  # ten seconds each

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("name", [name for name in REFERENCES if name not in SLOW])
def test_the_posterior_is_that_of_nuts(name, no_pymc_sampler):
    model = MODELS[name].build()
    keywords = {"var_names": MODELS[name].var_names(model), "random_seed": 2, "quiet": True}
    draws = quantiles.elements(pmc.sample(model=model, chains=4, **keywords), model)
    assert set(draws) == set(REFERENCES[name])
    for element, cuts in REFERENCES[name].items():
        for level, (cut, their_size) in zip(quantiles.LEVELS, cuts):
            is_below = draws[element] <= cut
            variance = (
                level * (1 - level) * (1 / their_size + 1 / quantiles.effective_size(is_below))
            )
            assert abs(is_below.mean() - level) < 4.7 * np.sqrt(variance), (element, level)


def test_a_free_sign_takes_either_value_equally_often(no_pymc_sampler):
    """NUTS finds only one, and the other is its mirror image."""
    model = MODELS["GLM-hierarchical-jax"].build()
    idata = pmc.sample(model=model, chains=4, random_seed=2, quiet=True)
    is_below = idata["posterior"]["loadings"].values[..., 0, 0] < 0
    assert abs(is_below.mean() - 0.5) < 4.5 * 0.5 / np.sqrt(quantiles.effective_size(is_below))
