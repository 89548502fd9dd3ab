"""Rewritten densities have the values of those that were traced."""

import numpy as np
import pymc as pm
import pytest

from pymc_conjugate.graph import Program, Ranges, core
from pymc_conjugate.graph.economy import Economy
from pymc_conjugate.read import Network
from tests.grammar import random_model


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_densities(first, rng):
    for seed in range(first, first + 20):
        network = Network(random_model(seed))
        point, economy = (
            network.nearby(network.owner, rng, 2),
            Economy(Ranges(network.ranges.known)),
        )
        for factor in network.factors.values():
            theirs, ours = Program([factor.logp, economy.whole(factor.logp)])(point, 2)
            is_finite = np.isfinite(theirs)
            np.testing.assert_allclose(ours[is_finite], theirs[is_finite], rtol=1e-10, atol=1e-12)


def test_equal_rows_are_computed_once(rng):
    y = rng.integers(6, size=1000)
    with pm.Model() as model:
        rates = pm.Gamma("rate", [2, 5, 9], 1)
        pm.Mixture("y", pm.Dirichlet("share", np.ones(3)), pm.Poisson.dist(rates), observed=y)
    network = Network(model)
    traced = network.factors["y"].logp
    ours = Economy(Ranges(network.ranges.known)).flat(traced)
    np.testing.assert_allclose(ours.value, traced.value)
    assert [node for node in core.nodes([ours]) if node.size > 6] == [ours]
