"""The run-time check: Bayes' identity against the model's own log density.

For sampled variables θ and eliminated ones z, log p(θ, z, y) = log p(θ, y) + log p(z | θ, y).
Both sides must agree at a few points, and where one is not finite the other must not be either.
"""

from collections.abc import Sequence

import numpy as np

from pymc_conjugate.eliminate import BlockTerm, Part
from pymc_conjugate.errors import ConjugacyCheckWarning, Declined, warn_caller
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, take
from pymc_conjugate.infer.blocked import BlockedPart
from pymc_conjugate.infer.blocked.linked import LinkedMove
from pymc_conjugate.infer.blocked.moves import ConditionalMove
from pymc_conjugate.links import LinkedPart, Setting
from pymc_conjugate.read import Factor, quoted
from pymc_conjugate.read.auxiliary import Hidden
from pymc_conjugate.workers import evaluate

_POINTS = 3
_REACHES = (0.5, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0, 8.0, 16.0)  # tried until some point is possible


def _by_rows(block: BlockTerm, point: Point, rng: Rng) -> Array:
    """For a block that is never factorised whole: its rows' own density, at a new z in `point`."""
    monomials, constant = Program([block.rows.monomials, block.rows.log_constant])(point, _POINTS)
    unknowns = np.vstack([rng.standard_normal((block.rows.size, _POINTS)), np.ones(_POINTS)])
    point.update(block.rows.latents_at(monomials.T, unknowns))
    return constant - (block.rows.form.evaluate(monomials.T, unknowns) ** 2).sum(axis=0) / 2


def _by_conditional(part: Part, point: Point, rng: Rng, reach: float) -> Array:
    """The right side, at a new z in `point`. Where it has no conditional, any z will do."""
    ours = np.array(Program([part.log_marginal])(point, _POINTS)[0])
    possible = np.isfinite(ours)
    if possible.all():
        return ours + part.recover(point, rng, _POINTS, density=True)
    drawn = take(point, possible)
    if possible.any():
        ours[possible] += part.recover(drawn, rng, int(possible.sum()), density=True)
    anywhere = part.network.nearby(part.eliminated, rng, _POINTS, reach)
    for z, values in anywhere.items():
        point[z] = np.array(values)
        point[z][possible] = drawn.get(z, 0)
    return ours


def _other_states(part: Part, rng: Rng) -> Point:
    """For the discrete variables: the largest, the smallest and a usual draw from their priors."""
    states = {}
    for factor in (f for f in part.sampled if f.is_discrete and f.dist.is_known):
        program = Program([factor.forward_draw])
        reference = {v: v.value[None] for v in program.inputs}
        [x] = program(reference, 1 + 2000 // (1 + factor.size), rng)
        states[factor.value] = np.array([x.max(axis=0), x.min(axis=0), x[0]])
    return states


def discrepancy(part: Part, uses_marginal: bool) -> float | None:
    """How far the part's closed forms are from PyMC's log density, if beyond rounding error.

    Raises `Declined` if they cannot be compared.
    """
    rng, network = np.random.default_rng(0), part.network
    if any(f.logp.deps & set(part.eliminated) for f in part.rest):
        return np.inf
    for reach in _REACHES:
        point = network.nearby([f.value for f in part.sampled], rng, _POINTS, reach)
        if reach > _REACHES[0]:
            point |= _other_states(part, rng)
        with np.errstate(all="ignore"):
            if uses_marginal:
                ours = _by_conditional(part, point, rng, reach)
            else:
                ours = _by_rows(part.blocks[0], point, rng)
            gap = _compare(part, part.consumed, point, ours, rng)
        if gap is not None or np.isfinite(ours).any():
            return gap
    raise Declined("no point was found at which its closed form could be checked")


def require_no_gap(gap: float | None, subject: str, kind: str) -> None:
    if gap is not None:
        warn_caller(
            f"{subject} differs from the model's own log density by {gap:.3g}, so it is not used. "
            "Unless a rule of your own is at fault, please report this.",
            ConjugacyCheckWarning,
        )
        raise Declined(f"its {kind} failed the check against the model's log density")


@np.errstate(all="ignore")
def require_same_density(part: LinkedPart) -> None:
    """The Gaussian rows, the predictors and the rows' formulas must add up to PyMC's density."""
    rng = np.random.default_rng(0)
    rows = part.rows
    joint = part.joint
    point = part.network.nearby([f.value for f in part.gaussian.sampled], rng, _POINTS)
    constant, *arrays = Program([rows.log_constant, rows.monomials, joint.parameters])(
        point, _POINTS
    )
    setting = Setting(*(x.T for x in arrays))
    noise = rng.standard_normal((joint.size, _POINTS))
    for reach in 10.0 ** -np.arange(12):  # predictors in large units may overflow
        unknowns = joint.origin + np.vstack([reach * noise, np.zeros(_POINTS)])
        if np.isfinite(ours := constant + joint.log_density(setting, unknowns)).all():
            point |= joint.latents(setting, unknowns)
            ours -= sum(np.log(point[x]).reshape(_POINTS, -1).sum(axis=1) for x in joint.logged)
            factors = list(dict.fromkeys([*part.gaussian.consumed, *part.links]))
            gap = _compare(part, factors, point, ours, rng)
            return require_no_gap(gap, f"The predictor of {quoted(part.latents)}", "predictor")
    raise Declined("its density is not finite near the latents' initial values")


def _require_same_marginal(part: BlockedPart, own: Part) -> None:
    """A hidden variable that is summed or integrated out must leave the model's own density."""
    if isinstance(own.consumed[0], Hidden) and own.eliminated == [own.consumed[0].value]:
        rng = np.random.default_rng(0)
        original = part.network.factors[own.consumed[1].name]
        point = part.network.nearby(original.variables, rng, _POINTS)
        ours = Program([own.log_marginal])(point, _POINTS)[0]
        gap = _compare(Part(part.products, [original]), [original], point, ours, rng)
        require_no_gap(gap, f"The mixture for '{original.name}'", "mixture")


def require_right_moves(part: BlockedPart) -> None:
    for move in part.moves:
        if isinstance(move, ConditionalMove):
            gap = discrepancy(move.part, uses_marginal=True)
            require_no_gap(gap, f"The conditional of {quoted(move.variables)}", "conditional")
            _require_same_marginal(part, move.part)
        elif isinstance(move, LinkedMove):
            require_same_density(move.part)


def _compare(
    part: Part, factors: Sequence[Factor], point: Point, ours: Array, rng: Rng
) -> float | None:
    logps = [factor.logp.sum() for factor in factors]
    terms = _each(logps, point)
    if not np.isfinite(terms).all():
        finite_as_traced = np.isfinite(terms).all(axis=0)
        for i in np.flatnonzero(~np.isfinite(terms).all(axis=1)):
            logps[i] = factors[int(i)].stable_logp.sum()
        terms = _each(logps, point)
        if (np.isfinite(terms).all(axis=0) & ~finite_as_traced & ~np.isfinite(ours)).any():
            raise Declined("its closed form overflows where PyTensor's stabilised graph does not")
    gaps = np.abs(terms.sum(axis=0) - ours)
    tolerance = 1e-6 + 1e-10 * np.nan_to_num(np.abs(terms).sum(axis=0), posinf=0)
    judged = np.isfinite(ours) | np.isfinite(terms.sum(axis=0))
    if (judged & ~(gaps <= tolerance)).any():
        tolerance += _rounding(part, logps, point, terms, rng)
    wrong = judged & ~(gaps <= tolerance)
    if wrong.any():
        return float(np.nan_to_num(gaps[wrong], nan=np.inf, posinf=np.inf).max())
    return None


def _each(logps: Sequence[Expr], point: Point) -> Array:
    return np.array(evaluate(Program(logps), point, _POINTS))


def _rounding(part: Part, logps: Sequence[Expr], point: Point, terms: Array, rng: Rng) -> Array:
    """What PyMC's own formulas lose: to the last digits of the point and of large data, which
    third differences show, to large log-gammas, and to constants in single precision."""
    noise = np.zeros(_POINTS)
    if any(factor.rv.dtype == "float32" for factor in part.factors):
        noise += 2 * np.finfo("float32").eps * np.nan_to_num(np.abs(terms).sum(axis=0), posinf=0)
    for step in (4e-16, 4e-16, 3e-6, 3e-6):
        real = {v: x for v, x in point.items() if x.dtype.kind == "f"}
        moves = {v: step * x * rng.choice([-1, 1], x.shape) for v, x in real.items()}
        points = (point | {v: x + k * moves[v] for v, x in real.items()} for k in (1, 2, 3))
        moved = [_each(logps, moved_point) for moved_point in points]
        change = np.diff([terms, *moved], 1 if step < 1e-15 else 3, axis=0)[0]
        noise += 10 * np.nan_to_num(np.abs(change).sum(axis=0), posinf=0)
    for update in part.updates.values():
        for values in update.program(point, _POINTS):
            sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
            noise += 1e-13 * sizes.reshape(_POINTS, -1).sum(axis=1)
    return noise
