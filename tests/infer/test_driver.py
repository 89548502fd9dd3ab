"""What the driver does for every sampler: draws in strides, warm-up, interruption and diagnostics."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytest

import pymc_conjugate as pmc
from pymc_conjugate import costs
from pymc_conjugate.infer import Draws, Job, Method, Move, Target, Unreliable, adaptation, drive
from pymc_conjugate.infer.independence import IndependenceMove
from pymc_conjugate.infer.method import Sampler
from pymc_conjugate.infer.subsets import SubsetMove
from pymc_conjugate.plan import make_plan, methods
from pymc_conjugate.workers import Workers
from tests.hierarchy import assert_matches_grid, beta_binomial, sample
from tests.references import prefer_gibbs


@dataclass(frozen=True)
class RandomWalk(Move):
    density: object
    width: object
    adapts: bool

    def step(self, x, rng):
        new = x + self.width * rng.standard_normal(x.shape)
        accept = self.density(new) - self.density(x) > -rng.standard_exponential(len(x))
        return np.where(accept[:, None], new, x), accept[:, None]

    def adapted(self, positions):
        return replace(self, width=1.5 * positions.std(axis=0)) if self.adapts else self


class Metropolis(Method):
    """All that a new sampler needs. Its first steps are far too short."""

    name = description = "metropolis"

    def __init__(self, adapts=True):
        self.adapts = adapts

    def cost(self, part, budget):
        return 0.0

    def start(self, part, job):
        target = Target(part)

        def record(x):
            return Draws(target.constrain(x[:, None]), {})

        move = RandomWalk(lambda x: target(x, job.workers), 0.05, self.adapts)
        start = job.rng.normal(size=(job.chains, target.dimension))
        return Sampler(start, [move], record, 0.0, tune=600, position=lambda x: x)


def test_a_new_method_is_one_class(monkeypatch, no_pymc_sampler):
    monkeypatch.setattr(methods, "METHODS", [Metropolis()])
    model = beta_binomial()
    assert set(pmc.explain(model).methods.values()) == {"metropolis"}
    idata = sample(model, draws=4000)
    assert 0.1 < idata["sample_stats"]["acceptance_rate"].mean() < 0.6
    assert_matches_grid(idata)


def test_local_moves_that_do_not_mix_are_noticed_early(rng):
    [part] = make_plan(beta_binomial()).parts
    with Workers() as workers, pytest.raises(Unreliable, match="were effective"):
        drive(Metropolis(adapts=False), part, Job(4, 10**7, None, {}, workers, rng))


@pytest.fixture
def slow_density(monkeypatch):
    """The independence sampler then evaluates its proposals as it goes."""
    monkeypatch.setattr(costs, "WORTH_A_BAR", 1e6)
    monkeypatch.setattr(adaptation, "_LEAST_CHECKED", 0)


def test_draws_in_strides_have_the_same_posterior(slow_density, no_pymc_sampler):
    assert_matches_grid(sample(beta_binomial(), draws=1501))


def crossed(monkeypatch, rng):
    prefer_gibbs(monkeypatch)
    i, j = rng.integers(60, size=(2, 600))
    with pm.Model() as model:
        mean = pm.Normal("a", shape=60)[i] + pm.Normal("b", shape=60)[j]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=rng.normal(size=600))
    return model


@pytest.mark.parametrize("move, steps", [(IndependenceMove, 4), (SubsetMove, 130)])
def test_an_interruption_keeps_the_draws(move, steps, slow_density, monkeypatch, rng):
    model = crossed(monkeypatch, rng) if move is SubsetMove else beta_binomial()
    step, left = move.step, iter(range(steps))

    def interrupted(*args):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(move, "step", interrupted)
    idata = sample(model, draws=5000)
    posterior = idata["posterior"]
    assert 0 < posterior.sizes["draw"] == idata["sample_stats"].sizes["draw"] < 5000
    assert all(np.isfinite(posterior[rv.name]).all() for rv in model.free_RVs)
