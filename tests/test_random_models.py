import pytest

from tests import grammar


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_random_models(first):
    outcomes = [grammar.check(seed) for seed in range(first, first + 25)]
    assert "fitted" in outcomes and "declined" in outcomes
