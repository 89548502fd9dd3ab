"""Whatever interval arithmetic claims of a random expression holds at random points."""

import numpy as np
import pytest
import scipy

from pymc_conjugate.graph import core
from pymc_conjugate.graph.program import Program
from pymc_conjugate.graph.ranges import Ranges, between

DRAWS = 300
UNARY = [
    np.negative, np.sqrt, np.square, np.abs, np.log, np.log1p, np.reciprocal, np.sign, np.sin,
    lambda x: x**3.0, lambda x: x**-0.5, lambda x: x.cumsum(0), lambda x: x[::-1], lambda x: 1 - x,
    lambda x: np.exp(np.sin(x)), lambda x: scipy.special.expit(np.cos(x)),
]  # fmt: skip
BINARY = [
    np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum,
    lambda a, b: np.where(a > b, a, b), lambda a, b: (a < b) * 1.0, lambda a, b: (a >= b) * 1.0,
]  # fmt: skip


@pytest.mark.parametrize("seed", range(5))
def test_claims_hold(seed):
    rng = np.random.default_rng(seed)
    supports = [
        (between(-np.inf, np.inf), rng.normal(size=(DRAWS, 2))),
        (between(0, np.inf), rng.exponential(size=(DRAWS, 2))),
        (between(0, 1), rng.uniform(size=(DRAWS, 2))),
        (between(0, np.inf, reached=True), rng.poisson(1, (DRAWS, 2)) * 1.0),
    ]
    point = {core.variable("x", values[0]): values for _, values in supports}
    ranges = Ranges(dict(zip(point, (support for support, _ in supports))))
    leaves = [*point, *(core.as_expr(np.array(c)) for c in ([0.0, 2], [1.0, 1], [-3.0, -1]))]

    def expression(depth):
        if not depth:
            return leaves[rng.integers(len(leaves))]
        if rng.random() < 0.5:
            return UNARY[rng.integers(len(UNARY))](expression(depth - 1))
        return BINARY[rng.integers(len(BINARY))](expression(depth - 1), expression(depth - 1))

    positive = 0
    for expr in (expression(rng.integers(1, 4)) for _ in range(600)):
        claim, [values] = ranges.of(expr), Program([expr])(point, DRAWS)
        assert not (claim.defined and np.isnan(values).any())
        assert not ((values < claim.low.value - 1e-9) | (values > claim.high.value + 1e-9)).any()
        assert not (claim.is_positive and (values <= 0).any())
        positive += claim.is_positive
    assert positive > 50
