"""Geweke's joint-distribution test of the moves of blocked Gibbs sampling.

Each of many chains has its own draw of the parameters and data from the model. A move that is right
keeps that joint distribution, and so the mean of any function of them.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np
import pymc as pm
import pytest

from pymc_conjugate.eliminate import Part
from pymc_conjugate.gaussian import kernels
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.gaussian.variances import Variances
from pymc_conjugate.graph import Program
from pymc_conjugate.infer.blocked.conditional import Conditional, Unordered
from pymc_conjugate.infer.blocked.halves import InHalves
from pymc_conjugate.infer.blocked.linked import LinkedMove
from pymc_conjugate.infer.blocked.method import Cycle
from pymc_conjugate.infer.blocked.moves import BlockMove
from pymc_conjugate.infer.blocked.rescaling import RescalingMove
from pymc_conjugate.links import Joint
from pymc_conjugate.match import Products
from pymc_conjugate.match.elements import Elements
from pymc_conjugate.plan import local_scales
from pymc_conjugate.plan.blocks import blocked_part
from pymc_conjugate.plan.links import linked_block
from pymc_conjugate.read import Network
from pymc_conjugate.rules.dirichlet import Dirichlet
from pymc_conjugate.workers import Workers
from tests import conditional_models as zoo

CHAINS, STEPS, LIMIT = 6000, 4, 4.7


def logistic(as_potential=False):
    z = pm.Normal("z", 0, pm.LogNormal("own", 0, 0.5, shape=10))
    if not as_potential:
        return pm.Logistic("y", zoo.X @ z, 1)
    y = pm.Uniform("y", -1e3, 1e3, shape=14, default_transform=None)
    pm.Potential("seen", pm.logp(pm.Logistic.dist(zoo.X @ z, 1), y))


def ordered(as_fitted=False):
    """Two Normals, sorted, have the density of an `ordered` pair."""
    if as_fitted:
        mean = pm.Normal(
            "mean", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        )
    else:
        mean = pm.Deterministic("mean", pm.Normal("unsorted", shape=2).sort())
    pm.Normal("y", mean[pm.Bernoulli("label", 0.5, shape=20)], 2)


centred = partial(zoo.horseshoe, centred=True)


@cache
def joint_draws(build):
    with pm.Model() as model:
        build()
    names = [x.name for x in (*model.free_RVs, *model.deterministics)]
    return model, dict(
        zip(names, pm.draw([model[n] for n in names], CHAINS, random_seed=1, mode="FAST_COMPILE"))
    )


def part_of(model):
    """The data are a variable that no move owns, so that each chain can have its own."""
    network = Network(model)
    factors = [replace(f, free=False) if f.name == "y" else f for f in network.factors.values()]
    return Part(Products(network.ranges), factors)


def features(part, state):
    """Bounded functions: products of summaries of each variable, and each factor's density."""
    columns = []
    for x in state.values():
        flat = np.arcsinh(3 * x.reshape(CHAINS, -1))
        columns += [flat[:, 0], flat[:, -1], flat.mean(axis=1)]
    logs = Program([factor.logp.sum() for factor in part.factors])(state, CHAINS)
    products = [a * b for a, b in combinations_with_replacement(columns, 2)]
    return np.column_stack([*columns, *products, *map(np.arcsinh, logs)])


def worst_z(part, move, draws, rng):
    first = state = {f.value: draws[f.name] for f in part.factors if f.name in draws}
    with np.errstate(all="ignore"):
        for _ in range(STEPS):
            state, _ = move.step(state, rng)
    changes = features(part, state) - features(part, first)
    assert changes.any(axis=1).mean() > 0.25
    changes = changes[:, changes.any(axis=0)]
    return abs(changes.mean(axis=0) / changes.std(axis=0)).max() * np.sqrt(CHAINS)


def planned_z(build, kind, names, rng, then_draws=False, in_halves=False):
    """Of the move of some kind for some variables. One that integrates a block out is tested with
    the draw of that block."""
    model, draws = joint_draws(build)
    moves = blocked_part(part := part_of(model), (), np.inf).moves
    [at, *_] = [
        k for k, move in enumerate(moves)
        if type(move).__name__ == kind and [x.name for x in move.variables] == names.split()
    ]  # fmt: skip
    history = [{f.value: draws[f.name][rng.permutation(CHAINS)] for f in part.factors}]
    own = [moves[at].fitted(history, CHAINS)]
    if then_draws:
        own.append(next(m for m in moves[at:] if type(m).__name__ == "ConditionalMove"))
    with Workers(2) as workers:
        own = [InHalves(move, workers, rng) for move in own] if in_halves else own
        return worst_z(part, Cycle(own), draws, rng)


def by_coefficient_z(build, names, rng):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_scales, "_MOST_UNKNOWNS", 5)
        return planned_z(build, "CoefficientMove", names, rng)


def linked_z(rng):
    with pm.Model() as model:
        logistic(as_potential=True)
    network, (_, draws) = Network(model), joint_draws(logistic)
    part = Part(Products(network.ranges), list(network.factors.values()))
    others = {f.value: draws[f.name][:20] for f in network.free}
    _, move = LinkedMove(linked_block(part, np.inf)).learning(others, rng)
    return worst_z(part, move, draws, rng)


def ordered_z(rng):
    with pm.Model() as model:
        ordered(as_fitted=True)
    moves = blocked_part(part := part_of(model), (), np.inf).moves
    [move] = [move for move in moves if isinstance(getattr(move, "conditional", None), Unordered)]
    return worst_z(
        part,
        move.fitted([{part.factors[0].value: rng.normal(size=(CHAINS, 2))}], CHAINS),
        joint_draws(ordered)[1],
        rng,
    )


def case(*args, **options):
    return partial(planned_z, *args, **options)


TESTS = {
    "ConditionalMove": case(zoo.mixture, "ConditionalMove", "label"),
    "ConditionalMove, of raters' labels": case(zoo.raters, "ConditionalMove", "truth"),
    "ConditionalMove, of tables": case(zoo.raters, "ConditionalMove", "confusion"),
    "ConditionalMove, of scores": case(zoo.one_factor, "ConditionalMove", "score"),
    "ConditionalMove, of loadings": case(zoo.one_factor, "ConditionalMove", "loading"),
    "ConditionalMove, of precisions": case(zoo.one_factor, "ConditionalMove", "precision"),
    "MetropolisMove": case(centred, "MetropolisMove", "own"),
    "MetropolisMove, by label": case(zoo.mixture, "MetropolisMove", "sd"),
    "MetropolisMove, of means": case(zoo.mixture, "MetropolisMove", "mean"),
    "MetropolisMove, centred": case(zoo.horseshoe, "MetropolisMove", "own z"),
    "MetropolisMove, on a ridge": case(centred, "MetropolisMove", "overall own"),
    "MetropolisMove, collapsed": case(centred, "MetropolisMove", "overall noise", then_draws=True),
    "MetropolisMove, summed": case(zoo.mixture, "MetropolisMove", "share mean sd", then_draws=True),
    "MetropolisMove, ordered": ordered_z,
    "IndicatorMove": case(zoo.slab, "IndicatorMove", "included", then_draws=True),
    "IndicatorMove, centred": case(zoo.narrow_spike, "IndicatorMove", "included", then_draws=True),
    "FlipMove": case(zoo.switched_groups, "FlipMove", "included", then_draws=True),
    "CoefficientMove": partial(by_coefficient_z, zoo.horseshoe, "own z"),
    "CoefficientMove, centred": partial(by_coefficient_z, centred, "own z"),
    "CoefficientMove, of indicators": partial(by_coefficient_z, zoo.slab, "included z"),
    "RescalingMove": case(zoo.one_factor, "RescalingMove", "score loading"),
    "LinkedMove": linked_z,
    "InHalves": case(zoo.mixture, "ConditionalMove", "label", in_halves=True),
}


def scaled(right, *args):
    return 0.5 * right(*args)


def scaled_log_det(right, self, basis):
    return (found := right(self, basis))._replace(log_det=0.5 * found.log_det)


def scaled_slopes(right, *args):
    s, q = right(*args)
    return s, 0.7 * q


def wider_noise(right, *args):
    return right(*args[:-1], 1.2 * args[-1])


FAULTS = [
    ("ConditionalMove", Elements, "by_unit", scaled),
    ("ConditionalMove, of tables", Dirichlet, "update", lambda right, *a: (right(*a)[0] + 0.5,)),
    ("MetropolisMove", Conditional, "log_density", scaled),
    ("MetropolisMove, collapsed", Rounds, "factorise", scaled_log_det),
    ("IndicatorMove", Variances, "given", scaled_slopes),
    ("FlipMove", Rounds, "factorise", scaled_log_det),
    ("CoefficientMove", kernels, "redraw_coefficients", wider_noise),
    ("CoefficientMove", Conditional, "log_density", scaled),
    ("RescalingMove", RescalingMove, "log_density", lambda right, *a: right(*a) + 3 * a[-1]),
    ("LinkedMove", Joint, "log_density", scaled),
    ("InHalves", Elements, "by_unit", scaled),
]


@pytest.mark.parametrize("move", TESTS)
def test_the_joint_distribution_is_kept(move, rng):
    assert TESTS[move](rng) < LIMIT


@pytest.mark.parametrize("move, owner, name, wrong", FAULTS)
def test_a_wrong_term_is_caught(move, owner, name, wrong, rng, monkeypatch):
    monkeypatch.setattr(local_scales, "_agrees", lambda *_: True)
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: wrong(right, *args))
    assert TESTS[move](rng) > LIMIT + 1


def test_every_move_is_tested():
    own = {kind.__name__ for kind in BlockMove.__subclasses__()}
    assert own <= set(TESTS) and own <= {move for move, *_ in FAULTS}
