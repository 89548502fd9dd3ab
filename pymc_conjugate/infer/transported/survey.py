"""Look beyond the bulk that was fitted: for other modes, and for long or endless tails."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.search import Search
from pymc_conjugate.infer.starts import Space, is_rugged
from pymc_conjugate.infer.tails import require_tails
from pymc_conjugate.infer.transported.fitting import Ascent, Fitting
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.links.profiles import far_share
from pymc_conjugate.links.transport import Surrogate
from pymc_conjugate.read import class_of

_LOOSENESS = 1e-4  # of the sites from which a second ascent draws its start
_SWAPPING_ASCENTS = 8  # each of which finds the same order of two components half the time
_MOST_FAR = 0.003  # of an effect's mass
_MANY_MONOMIALS = 60
_MATTERS, _APART = 10.0, 5.0  # a difference in log mass, and one in standard deviations
_LADDER, _TAIL = np.array([3.0, 4.5, 7.0, 10.0, 15.0, 25.0]), 6.0  # and the fall that ends a tail


def _from_afar(first: Fitting) -> Fitting:
    unknowns, rng = first.unknowns, first.rng
    x = first.x + rng.uniform(-1, 1, len(first.x))
    for ascent in first.ascents:
        loose = [own.scaled(_LOOSENESS) for own in ascent.chart.surrogate.sites]
        chart = replace(ascent.chart, surrogate=Surrogate(ascent.transport, loose))
        white = rng.standard_normal((len(ascent.noise), 1))
        unknowns = chart.placed(x[None], white, unknowns).unknowns
    return Fitting(first.part, first.hyperparameters, x, unknowns, rng).run()


def _are_apart(a: Fitting, b: Fitting) -> bool:
    for ours, theirs in zip(a.ascents, b.ascents):
        centre, _ = theirs.drawn(theirs.chart, np.zeros((len(theirs.noise), 1)))
        if abs(ours.chart.entered(centre).white).max() > _APART:
            return True
        if len(ours.own) and ours.mode.distance(b.x[None, ours.own])[0] > _APART:
            return True
    return False


def require_one_bulk(first: Fitting) -> None:
    """For a likelihood that is not log-concave. No effect may have mass far from the surrogate's,
    and an ascent from afar must end in the same place, or else far lower."""
    for ascent in first.ascents:
        walkers, _ = ascent.drawn(ascent.chart, first.rng.standard_normal((len(ascent.noise), 64)))
        share = far_share(ascent.joint, walkers.setting, walkers.unknowns, ascent.transport.columns)
        if share > _MOST_FAR:
            raise Unreliable("an effect has a second mode, or a long tail, beyond its reach")
    for _ in range(_SWAPPING_ASCENTS if first.part.may_swap else 1):
        try:
            other = _from_afar(first)
        except Unreliable:
            continue
        matters = other.ascents[-1].bound > first.ascents[-1].bound - _MATTERS
        if matters and _are_apart(first, other):
            raise Unreliable("its density has several modes")


def _is_rugged(part: LinkedPart) -> bool:
    setting = [part.rows.monomials, part.joint.parameters]
    return is_rugged(setting, setting)


def may_have_modes(part: LinkedPart) -> bool:
    """In θ. Scales, shares and correlations make no deep valleys. A sign may, and so may a kernel or a
    curve, which has many monomials, or the components of a mixture."""
    monomials, network = part.rows.monomials, part.network
    owners = (network.owner[x] for x in monomials.deps)
    signed = (f.value for f in owners if class_of(f.dist.op) is not pm.LKJCholeskyCov)
    has_signs = any(network.ranges.of(x).low.value < 0 for x in signed)
    has_components = part.is_mixture and sum(x.size for x in part.joint.parameters.deps) > 1
    return has_signs or has_components or monomials.size > _MANY_MONOMIALS or _is_rugged(part)


def require_one_mode(fitting: Fitting, ascent: Ascent) -> None:
    """In θ, if structure suggests that it may have more."""
    part = fitting.part
    space = Space(fitting.hyperparameters.target, fitting.x, ascent.own)
    space.may_hide_modes |= _is_rugged(part)
    if space.may_hide_modes or may_have_modes(part):
        cost = 4 * (ascent.transport.cost + ascent.joint.value_cost)
        search = Search(space, ascent.bounds, cost, fitting.rng)
        modes = search.run()
        if search.rivals != 1 or ascent.mode.distance(modes[0].centre[None])[0] > _APART:
            raise search.unreliable("its density has several modes")


def require_proper(fitting: Fitting, ascent: Ascent) -> None:
    target, own = fitting.hyperparameters.target, ascent.own
    if target.may_be_improper[own].any():
        x = np.tile(fitting.x, (16, 1))
        x[:, own] += fitting.rng.standard_normal((len(x), len(own))) @ ascent.mode.root.T
        heights, weights = ascent.bounds(x[:, own]), np.ones(len(x))
        if (target.is_transformed[own] & (ascent.mode.widths > 2)).any():
            raise Unreliable("the data hardly bound a scale whose prior is flat")
        require_tails(target, lambda x: ascent.bounds(x[:, own]), x, heights, weights, axes=own)


def reaches(ascent: Ascent) -> Array:
    """How low and how high each coordinate goes alone. The logarithm of a scale often has a long
    shelf towards zero, which few chains would find in their warm-up."""
    centre, widths = ascent.mode.centre, ascent.mode.widths
    steps = np.multiply.outer(np.outer([-1, 1], _LADDER), np.diag(widths))
    heights = ascent.bounds(centre + np.vstack([0 * centre, steps.reshape(-1, len(centre))]))
    is_high = heights[1:].reshape(steps.shape[:-1]) > heights[0] - _TAIL
    return centre + [[-1], [1]] * widths * (is_high * _LADDER[:, None]).max(axis=1)


def require_consistent(ascent: Ascent) -> None:
    """Bayes' identity for the surrogate: its rows' density, over that of u, is the same at any u."""
    walkers, _ = ascent.drawn(ascent.chart, ascent.noise[:, :3])
    own = ascent.chart.surrogate.log_density(walkers.setting.monomials, walkers.unknowns)
    gaps = own + (walkers.white**2).sum(axis=0) / 2
    if not np.ptp(gaps) < 0.05 + 1e-12 * abs(own).max():
        raise Unreliable("its sites failed the check against their own rows")
