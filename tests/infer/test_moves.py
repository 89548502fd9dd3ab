"""Geweke's joint-distribution test of every move, and the wrong terms that it catches.

Each of many chains starts at a draw of the parameters and data from the model. The move, and a new
draw of the data, then alternate. If the move is right, both keep that joint distribution.
"""

from functools import partial
from itertools import combinations

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.infer import Enumeration, Job, Move, Target
from pymc_conjugate.infer.adaptation import Adaptation, Batch
from pymc_conjugate.infer.independence import IndependenceMove, Walk
from pymc_conjugate.infer.mixture import Component, Mixture, Proposal, Warp
from pymc_conjugate.infer.subsets import Conditionals, IslandMove, RedrawMove, SubsetMove
from pymc_conjugate.infer.transported.charts import Chart, Correction, Hyperparameters, Walkers
from pymc_conjugate.infer.transported.jumps import Jumps
from pymc_conjugate.infer.transported.moves import JumpMove, TurnMove
from pymc_conjugate.infer.transported.tuning import Sweep
from pymc_conjugate.infer.transported.warm_up import TeamMove
from pymc_conjugate.links import Joint
from pymc_conjugate.links.sites import Sites
from pymc_conjugate.links.transport import Surrogate, Transport
from pymc_conjugate.plan import Purpose, Request, collapsing_plan, make_plan
from pymc_conjugate.plan.links import linked_part
from pymc_conjugate.rules.beta import Beta
from pymc_conjugate.workers import Workers

CHAINS, STEPS, LIMIT = 15_000, 12, 4.5
ROW = np.arange(40)
A, B = ROW % 5 + 5 * (ROW >= 20), (ROW + ROW // 5) % 5 + 5 * (ROW >= 20)  # two islands


def worst_z(*normals):
    """Each argument has a row for each chain, and all its numbers should be independent Normal."""
    blocks = [x.reshape(CHAINS, -1) for x in normals]
    moments = [m.mean(axis=1) for x in blocks for m in (x, x**2 - 1)]
    terms = np.column_stack([*blocks, *moments, *(a * b for a, b in combinations(moments, 2))])
    return abs(terms.mean(axis=0) / terms.std(axis=0)).max() * np.sqrt(CHAINS)


def gibbs_z(make_move, rng):
    """The data are a variable that no move owns, so that each chain can have its own."""
    with pm.Model() as model:
        s_a, s_b, s_y = (pm.LogNormal(name, 0, 0.5) for name in ("s_a", "s_b", "s_y"))
        a, b = pm.Normal("a", 0, s_a, shape=10), s_b * pm.Normal("b", shape=10)
        pm.Normal("y", pm.Normal("m") + a[A] + b[B], s_y)
    [part] = collapsing_plan(model, keep="y").parts
    conditionals, sweeps = Conditionals(part), part.blocks[0].gaussian.sweeps
    assert [v.name for v in part.blocks[0].variables] == ["a", "b", "m"]
    move, logs = make_move(conditionals, sweeps), 0.5 * rng.standard_normal((CHAINS, 3))
    latents = rng.standard_normal((CHAINS, 21))
    latents[:, :10] *= np.exp(logs[:, :1])
    first = latents

    def mean():
        return latents[:, A] + np.exp(logs[:, 1:2]) * latents[:, 10 + B] + latents[:, 20:]

    for _ in range(STEPS):
        y = rng.normal(mean(), np.exp(logs[:, 2:]))
        unknowns = np.linalg.solve(sweeps.change.toarray(), np.vstack([latents.T, np.ones(CHAINS)]))
        state, _ = move.step(conditionals.state(np.hstack([logs, y]), unknowns), rng)
        logs, latents = state.x[:, :3], (sweeps.change @ state.unknowns)[:-1].T
    assert (latents != first).any(axis=1).all()
    a, residuals = latents[:, :10] / np.exp(logs[:, :1]), (y - mean()) / np.exp(logs[:, 2:])
    return worst_z(*(2 * logs.T), a, latents[:, 10:20], latents[:, 20], residuals)


def subset_move(conditionals, sweeps, k):
    off_centre = Component(1.0, np.array([0.2, -0.1]), 0.4 * np.tri(2), 5.0)
    return SubsetMove(conditionals, sweeps.subsets[k], np.array([k, 2]), off_centre)


def coin_z(prior, draw_h, normal_score, step, rng):
    """A coin whose prior depends on h. Chains that have the same data share a model."""
    parts = []
    for heads in range(9):
        with pm.Model() as model:
            pm.Binomial("y", 8, pm.Beta("p", 2 * prior("h"), 3), observed=heads)
        parts += collapsing_plan(model).parts
    h = first = draw_h(rng, CHAINS)
    p = rng.beta(2 * h, 3)
    for _ in range(STEPS):
        y, h = rng.binomial(8, p), h.copy()
        for heads, part in enumerate(parts):
            own = y == heads
            point = {part.sampled[0].value: step(part, h[own], rng)}
            part.recover(point, rng, own.sum())
            h[own], p[own] = point.values()
    assert (h != first).mean() > 0.5
    y_level = stats.binom.cdf(y, 8, p) - rng.random(CHAINS) * stats.binom.pmf(y, 8, p)
    return worst_z(normal_score(h, rng), *stats.norm.ppf([stats.beta.cdf(p, 2 * h, 3), y_level]))


def independence_step(part, h, rng):
    proposal = Proposal.of([Component(1.0, np.array([0.4]), np.array([[0.6]]), 5.0)])
    with Workers() as workers:
        adaptation, x = Adaptation(Target(part), workers, rng), np.log(h)[:, None]
        density = adaptation.density(x)
        start = Walk(Batch(x, density, density - proposal.log_density(x)), len(x), np.c_[: len(x)])
        walk, _ = IndependenceMove(partial(adaptation.propose, proposal), 2, 2).step(start, rng)
    return np.exp(walk.steps.x[walk.held[:, -1], 0])


def exact_step(part, h, rng):
    with Workers() as workers:
        sampler = Enumeration().start(part, Job(len(h), 1, None, {}, workers, rng))
    [values] = sampler.record(sampler.moves[0].step(sampler.start, rng)[0]).point.values()
    return values[:, 0]


def transported_z(make_move, rng, subsets=False):
    """Logistic noise around crossed effects. The data are a variable that no move owns."""
    a_index, b_index = A[:12] % 4, B[:12] % 3
    with pm.Model() as model:
        s_a, s_y = (pm.LogNormal(name, 0, 0.5) for name in ("s_a", "s_y"))
        a, b = s_a * pm.Normal("a", shape=4), pm.Normal("b", 0, s_a, shape=3)
        y = pm.Uniform("y", -1e3, 1e3, shape=12, default_transform=None)
        pm.Potential("seen", pm.logp(pm.Logistic.dist(a[a_index] + b[b_index], s_y), y))
    part = linked_part(make_plan(model, Request(purpose=Purpose.PYMC)).parts[0], np.inf)
    hyperparameters, [whole] = Hyperparameters(part), part.transports
    assert [v.name for v in (*hyperparameters.target.variables, *part.latents)] == [
        "s_a",
        "s_y",
        "y",
        "a",
        "b",
    ]
    columns = [np.arange(4), np.arange(4, 7)] if subsets else [np.arange(7)]
    sites = [Sites(rng.uniform(0.1, 0.5, (12, 1, 1)), rng.normal(0, 0.2, (12, 1, 1)))]
    charts = []
    for own in columns:
        surrogate = Surrogate(Transport(part.rows, whole.stacked, own, np.inf, 0.0), sites)
        correction = Correction(np.zeros(2), np.ones(2), *rng.normal(0, 0.15, (2, len(own), 3)))
        charts.append(Chart(hyperparameters, part.joint, surrogate, np.arange(2), correction))
    logs, z = 0.5 * rng.standard_normal((CHAINS, 2)), rng.standard_normal((7, CHAINS))
    z[4:] *= np.exp(logs[:, 0])
    first = np.vstack([logs.T, z])

    def mean():
        return (np.exp(logs[:, 0]) * z[a_index] + z[4 + b_index]).T

    for _ in range(STEPS):
        y = rng.logistic(mean(), np.exp(logs[:, 1:]))
        x, unknowns = np.hstack([logs, y]), np.vstack([z, np.ones(CHAINS)])
        log_prior, setting = hyperparameters.at(x)
        density = part.joint.log_density(setting, unknowns)
        with np.errstate(all="ignore"):
            state = make_move(charts)(
                Walkers(x, log_prior, setting, unknowns, density, None, None, None), rng
            )
        logs, z = state.x[:, :2], state.unknowns[:-1]
    assert (np.vstack([logs.T, z]) != first).any(axis=0).mean() > 0.7
    noise = stats.norm.ppf(stats.logistic.cdf(y, mean(), np.exp(logs[:, 1:])))
    return worst_z(*(2 * logs.T), z[:4].T, (z[4:] / np.exp(logs[:, 0])).T, noise)


BODY = [Component(0.5, np.array([shift, 0.3]), 0.8 * np.tri(2), 25.0) for shift in (-0.5, 0.5)]
JUMPS = Jumps(
    Warp(np.array([0.1, 0.0]), np.array([0.5, 0.4]), 0.1, 0.0),
    Mixture([*BODY, Component(0.2, np.array([-2.0, 0.0]), np.eye(2), 5.0)]),
    reaches=None,
)


def alone(make_move):
    return lambda charts: lambda state, rng: make_move(charts[0]).step(state, rng)[0]


def as_a_team(charts):
    def step(state, rng):
        with Workers() as workers:
            move = TeamMove([Sweep(chart, JUMPS) for chart in charts], workers, [rng])
            return move.step([state], rng)[0][0]

    return step


TESTS = {
    "JumpMove": partial(transported_z, alone(lambda chart: JumpMove(chart, *JUMPS[:2]))),
    "TurnMove": partial(transported_z, alone(lambda chart: TurnMove(chart, 2))),
    "Sweep": partial(transported_z, alone(lambda chart: Sweep(chart, JUMPS._replace(tries=2)))),
    "TeamMove": partial(transported_z, as_a_team, subsets=True),
    "SubsetMove": partial(gibbs_z, partial(subset_move, k=0)),
    "SubsetMove, the other": partial(gibbs_z, partial(subset_move, k=1)),
    "RedrawMove": partial(gibbs_z, lambda _, sweeps: RedrawMove(sweeps.subsets[0])),
    "IslandMove": partial(gibbs_z, lambda _, sweeps: IslandMove(sweeps.islands, sweeps.shifts)),
    "IndependenceMove": partial(
        coin_z,
        lambda name: pm.LogNormal(name, 0, 0.5),
        lambda rng, count: rng.lognormal(0, 0.5, count),
        lambda h, rng: 2 * np.log(h),
        independence_step,
    ),
    "ExactMove": partial(
        coin_z,
        lambda name: pm.DiscreteUniform(name, 1, 4),
        lambda rng, count: rng.integers(1, 5, count),
        lambda h, rng: stats.norm.ppf((h - rng.random(len(h))) / 4),
        exact_step,
    ),
}


def scaled_log_det(right, self, basis):
    return (found := right(self, basis))._replace(log_det=0.5 * found.log_det)


def wider_noise(right, self, parts, noise, offset):
    return right(self, parts, 1.1 * noise, offset)


def scaled(right, *args):
    return 0.5 * right(*args)


FAULTS = [
    ("JumpMove", Rounds, "factorise", scaled_log_det),
    ("JumpMove", Mixture, "log_terms", scaled),
    ("TurnMove", Joint, "log_density", scaled),
    ("Sweep", Rounds, "factorise", scaled_log_det),
    ("TeamMove", Surrogate, "white", scaled),
    ("SubsetMove", Rounds, "factorise", scaled_log_det),
    ("SubsetMove", Mixture, "log_terms", scaled),
    ("SubsetMove", Rounds, "solve", wider_noise),
    ("RedrawMove", Rounds, "solve", wider_noise),
    ("IslandMove", Rounds, "solve", wider_noise),
    ("IndependenceMove", Proposal, "log_density", scaled),
    ("ExactMove", Beta, "log_ratio", scaled),
]


@pytest.mark.parametrize("move", TESTS)
def test_the_joint_distribution_is_kept(move, rng):
    assert TESTS[move](rng) < LIMIT


@pytest.mark.parametrize("move, owner, name, wrong", FAULTS)
def test_a_wrong_term_is_caught(move, owner, name, wrong, rng, monkeypatch):
    monkeypatch.setattr("pymc_conjugate.plan.planner.discrepancy", lambda *_: None)
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: wrong(right, *args))
    assert TESTS[move](rng) > LIMIT + 1


def test_every_move_is_tested():
    own = {kind.__name__ for kind in Move.__subclasses__() if "pymc_conjugate" in kind.__module__}
    own -= {"BlockMove", "Cycle"}  # which test_blocked_moves.py has
    assert own <= set(TESTS) and own == {move for move, *_ in FAULTS}
