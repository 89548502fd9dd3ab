"""Where the chains start: far enough apart to find the modes that a model's structure suggests."""

from collections.abc import Mapping

import numpy as np
import pymc as pm

from pymc_conjugate.eliminate.labels import LabelTerm, picks, states_of
from pymc_conjugate.graph import Array, Point, Rng, as_expr
from pymc_conjugate.infer.blocked.modes import Survey
from pymc_conjugate.infer.blocked.part import BlockedPart
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.starts import from_priors
from pymc_conjugate.infer.target import Target

_JITTERS = (1.0, 1.0, 0.3, 0.1, 0.0)  # tried in turn where a start is impossible
_SHIFTS = 2.0, 5.0  # in the logarithm of a scale


def _loosened(part: BlockedPart, target: Target, x: Array, rng: Rng) -> Array:
    """With the coefficients' scales and indicators far to one side, and in the next row to the
    other. Under a loose prior the coefficients follow the data, where a tight one may never let go."""
    spans = (span for own in part.exact_parts for block in own.blocks for span in block.rows.spans)
    noise = {v for span in spans if not span.factor.free for v in span.residuals.scale.deps}
    signs, x = np.resize([1, -1], (len(x), 1)), x.copy()
    for factor, own in zip(target.part.sampled, target.coordinates):
        if factor.value not in part.block_hyperparameters - noise:
            continue
        if factor.is_discrete:
            states = states_of(factor)
            x[:, own] = np.where(signs > 0, states[-1], rng.choice(states, (len(x), len(own))))
        elif factor.transform_name == "log":
            shifts = rng.uniform(*_SHIFTS, len(x)) * rng.choice([-1, 1], len(x))
            x[:, own] += signs * shifts.repeat(2)[: len(x), None]
    return x


def _clustered_data(term: LabelTerm) -> Array | None:
    """One observation for each label, if that picks its component."""
    (x,), child = term.variables, term.factors[-1]
    is_aligned = not child.free and not child.is_potential and child.value.shape == x.shape
    is_number = child.dist.key not in (pm.Categorical, pm.Bernoulli) and not child.value.deps
    return 1.0 * child.value.value.ravel() if picks(child) and is_aligned and is_number else None


def _partition(y: Array, states: range, rng: Rng) -> Array:
    """By the nearest of some observations, chosen apart as in k-means++, in their order."""
    centres, squares = [rng.choice(y)], np.full(len(y), np.inf)
    for _ in states[1:]:
        squares = np.minimum(squares, (y - centres[-1]) ** 2)
        centres.append(rng.choice(y, p=squares / squares.sum() if squares.any() else None))
    ordered = np.sort(centres)
    return states.start + np.searchsorted((ordered[1:] + ordered[:-1]) / 2, y)


def starts(
    part: BlockedPart, survey: Survey, initvals: Mapping[str, object], count: int, rng: Rng
) -> Point:
    """A quarter are jittered as in PyMC. The others also go some or all of the way to draws from
    the priors, which may be far wider than the data. Labels follow these, or else the data."""
    target = Target(part.augmented, as_expr(0.0))
    start, far = target.start(initvals), np.arange(count) % 4 > 0
    is_real = np.repeat([v.dtype.kind == "f" for v in target.variables], np.diff(target.ends))
    x = start + is_real * rng.uniform(-1, 1, (count, len(start)))
    reach = np.minimum(10 ** rng.uniform(-2, 1, (far.sum(), 1)), 1)
    x[far] += is_real * reach * (from_priors(target, x[far], rng) - x[far])
    x[far] = _loosened(part, target, x[far], rng)
    for jitter in (*_JITTERS, None):
        state = {v: own.astype(v.dtype) for v, own in target.constrain(x).items()}
        if not (lost := ~np.isfinite(survey.heights([state])[0])).any():
            break
        if jitter is None:
            raise Unreliable("its density is not finite at the initial values")
        x[lost] = start + is_real * rng.uniform(-jitter, jitter, x[lost].shape)
    for own in part.exact_parts:
        if any(block.variables for block in own.blocks):
            own.recover(state, rng, count)
    for own in (own for own in part.exact_parts if own.labels):
        own.recover(state, rng, count)
        [term] = own.labels
        if (y := _clustered_data(term)) is not None:
            for chain in range(1, count, 2):
                state[term.variables[0]][chain].flat = _partition(y, term.states, rng)
    return state
