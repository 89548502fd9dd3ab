"""The run-time check: Bayes' identity against the model's own log density."""

from __future__ import annotations

from typing import Any

import numpy as np

from pymc_conjugate.eliminate.block import Block
from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.linalg.least_squares import evaluate

_POINTS = 3


def _by_conditional(part: Part, point: Point, rng: Any, draws: int) -> Array:
    """log p(θ, y) + log p(z | θ, y), at a new z that is added to `point`."""
    conditional = part.recover(point, rng, draws, density=True)
    return Program([part.log_marginal])(point, draws)[0] + conditional


def _by_rows(block: Block, point: Point, rng: Any, draws: int) -> Array:
    """The same for a block that is never factorised whole: its rows' own density."""
    monomials, constant = Program([block.rows.monomials, block.rows.log_constant])(point, draws)
    unknowns = np.vstack([rng.standard_normal((block.rows.size, draws)), np.ones(draws)])
    point.update(block.values(monomials.T, unknowns))
    return constant - (evaluate(block.rows.form, monomials.T, unknowns) ** 2).sum(axis=0) / 2


def discrepancy(part: Part) -> float | None:
    """How far the part's closed forms are from PyMC's log density, if beyond rounding error."""
    rng, factors = np.random.default_rng(0), [f for f in part.factors if f in part.consumed]
    network = part.factors[0].network
    untouched = [f for f in part.factors if f not in part.consumed]
    if any(f.logp.deps & set(part.eliminated) for f in untouched):
        return np.inf
    program = Program([factor.logp.sum() for factor in factors])
    point = network.nearby([f.value for f in part.sampled], rng, _POINTS)
    with np.errstate(all="ignore"):
        if part.method == "gibbs":
            ours = _by_rows(part.blocks[0], point, rng, _POINTS)
        else:
            point = _where_possible(part, point)
            draws = len(next(iter(point.values()))) if point else _POINTS
            if not draws:
                return None
            ours = _by_conditional(part, point, rng, draws)
        terms = _one_by_one(program, point)
        gaps = np.abs(terms.sum(axis=0) - ours)
        tolerance = 1e-6 + 1e-10 * np.abs(terms).sum(axis=0)
        if (gaps <= tolerance).all():
            return None
        tolerance = tolerance + _rounding(part, program, point, terms, rng)
        judged = np.isfinite(ours) | np.isfinite(terms.sum(axis=0))
        wrong = judged & ~(gaps <= tolerance)
    return float(np.nan_to_num(gaps[wrong], nan=np.inf).max()) if wrong.any() else None


def _where_possible(part: Part, point: Point) -> Point:
    """The points at which there is a conditional to draw from."""
    possible = np.isfinite(Program([part.log_marginal])(point, _POINTS)[0])
    return {variable: values[possible] for variable, values in point.items()}


def _one_by_one(program: Program, point: Point) -> Array:
    draws = len(next(iter(point.values())))
    if program.width < 100_000:
        return np.array(program(point, draws))
    rows = [program({v: x[i : i + 1] for v, x in point.items()}, 1) for i in range(draws)]
    return np.concatenate(rows, axis=1)


def _rounding(part: Part, program: Program, point: Point, terms: Array, rng: Any) -> Array:
    """What PyMC's own formulas lose: to the last digits of the point, and to large log-gammas."""
    draws, noise = terms.shape[1], np.zeros(terms.shape[1])
    for _ in range(3):
        nudged = {
            v: x * (1 + 4e-16 * rng.choice([-1, 1], x.shape)) if x.dtype.kind == "f" else x
            for v, x in point.items()
        }
        change = np.abs(_one_by_one(program, nudged) - terms).sum(axis=0)
        noise += 10 * np.nan_to_num(change, posinf=0)
    for update in part.updates:
        for values in update.program(point, draws):
            noise += 1e-13 * np.abs(np.nan_to_num(values, posinf=0, neginf=0)).reshape(
                draws, -1
            ).sum(axis=1)
    return noise
