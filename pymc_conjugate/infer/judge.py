"""What a NaN or an infinity in a collapsed density means. Only PyMC can say that it is zero."""

from collections.abc import Iterable, Mapping

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program, take
from pymc_conjugate.read import Factor
from pymc_conjugate.workers import evaluate


def _evaluate(
    expr: Expr, point: Point, rows: Array, define: Mapping[Expr, Expr] | None = None
) -> Array:
    """The sum of `expr` at some rows. Variables that `point` lacks are at their reference values."""
    program = Program([expr.sum()], define)
    fixed = {v: v.value[None] for v in program.inputs if v not in point}
    return evaluate(program, take(point, rows) | fixed, len(rows))[0]


def _pymc_density(factors: Iterable[Factor], point: Point, rows: Array) -> tuple[Array, Array]:
    """PyMC's log density at some rows, and at which of them only its stabilised graph has one."""
    total = np.zeros(len(rows))
    repaired = np.zeros(len(rows), dtype=bool)
    for factor in factors:
        [alive] = np.nonzero(total > -np.inf)
        if not len(alive):
            break
        values = _evaluate(factor.logp, point, rows[alive])
        if (doubtful := ~np.isfinite(values)).any():
            values[doubtful] = _evaluate(factor.stable_logp, point, rows[alive[doubtful]])
            repaired[alive[doubtful]] = True
        total[alive] += np.where(np.isnan(values), -np.inf, values)
    return total, repaired


def judged(
    part: Part,
    closed_form: Expr,
    point: Point,
    draws: int,
    shortcuts: Mapping[Expr, Expr] | None = None,
) -> Array:
    """`closed_form` plus the part's other factors: -inf where PyMC's density is zero or NaN too,
    and NaN where the value cannot be computed.

    Raises `Declined` if the closed form needs PyTensor's stabilising rewrites.
    """
    rows = np.arange(draws)
    rest, _ = _pymc_density(part.rest, point, rows)
    ours = _evaluate(closed_form, point, rows, shortcuts)
    doubtful = rows[(rest > -np.inf) & ~np.isfinite(ours)]
    ours[doubtful] = np.nan
    for block in part.blocks if closed_form is part.log_marginal else ():
        if len(doubtful):
            doubtful = doubtful[_evaluate(block.unsolved, point, doubtful, shortcuts) == 0]
    theirs, repaired = _pymc_density(part.consumed, point, doubtful)
    if (repaired & np.isfinite(theirs)).any():
        why = "its closed form overflows where PyTensor's stabilised graph does not"
        raise Declined(why, part.eliminated)
    ours[doubtful[theirs == -np.inf]] = -np.inf
    with np.errstate(invalid="ignore"):
        return np.where(rest == -np.inf, -np.inf, np.where(rest < np.inf, ours + rest, np.nan))
