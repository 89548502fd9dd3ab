"""Least squares by a Cholesky factorisation of AᵀA, which is the fastest way and the least accurate.

Two changes of unknowns, u = change @ v, keep its digits in the usual cases. Collinear columns are
decorrelated, and if the data are far from zero, v is measured from a typical solution. Where S is
still a small difference of large numbers, it is summed from the residuals instead.
"""

from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.dense import pieces
from pymc_conjugate.gaussian.gram import Gram, Magnitudes, Summands
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.gaussian.solver import (
    PIVOT_LOSS,
    Cholesky,
    Factorisation,
    Problem,
    Solver,
    TooExpensive,
)
from pymc_conjugate.graph import Array, Sparse, Value, multiply_by
from pymc_conjugate.graph.classes import classify, row_of_entries, summing
from pymc_conjugate.match import OFFSET, AffineForm, shifted_by

_SQUARES_LOSS = 1e6

type Factoriser = Callable[[Summands, Problem, float], Solver]


def cheapest(summands: Summands, problem: Problem, budget: float, enough: float = 0.0) -> Cholesky:
    """`Rounds` or `Columns`. The second is tried only if it might make up for loading it, and if
    the first takes more than what is quick `enough`."""
    quick = max(costs.quick_factor(problem.size), enough)
    rounds = None
    try:
        rounds = Rounds(summands, problem, min(budget, quick))
    except TooExpensive:
        if budget <= quick:
            raise
    if rounds and rounds.cost < enough:
        return rounds
    rival = rounds.cost if rounds else min(budget, costs.dense_factor(problem.size))
    with suppress(TooExpensive):  # by a margin, since the first use on a machine has to compile
        return Columns(summands, problem, 0.7 * rival - costs.KERNEL_LOAD / problem.evaluations)
    return rounds or Rounds(summands, problem, budget)


def _decorrelating(form: AffineForm, reference: Array, size: int) -> tuple[Sparse, float] | None:
    """New unknowns, and the log determinant of the change, if the dense columns are collinear."""
    counts = np.bincount(form.matrix.indices, minlength=len(form.column))
    filled = np.bincount(form.column + 1, counts, size + 1)[1:] > (len(form) - size) / 4
    columns = np.flatnonzero(filled)
    kinds = np.unique(form.monomial[(form.column != OFFSET) & filled[form.column]]) if size else ()
    if not 2 <= len(columns) <= min(500, len(form)) or len(kinds) > 6:
        return None
    design = form.at_setting(reference, size)[:, columns].toarray()
    norms = np.sqrt(np.einsum("ij,ij->j", design, design))
    if not (np.isfinite(norms) & (norms > 0)).all():
        return None
    design /= norms
    if np.linalg.eigvalsh(design.T @ design)[0] > 1e-5:
        return None
    root = np.linalg.qr(design, "r")
    if np.abs(root.diagonal()).min() < 1e-13:
        return None
    block = scipy.linalg.solve_triangular(root, np.eye(len(root))) / norms[:, None]
    change = scipy.sparse.eye_array(size + 1, format="lil")
    change[np.ix_(columns, columns)] = block
    return change.tocsr(), float(np.log(np.abs(block.diagonal())).sum())


class NormalEquations:
    """A `Solver`, which hands the Gram matrix to the one that `factoriser` makes."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, budget: float, factoriser: Factoriser = cheapest) -> None:
        self.problem, self._factoriser = problem, factoriser
        form, reference, size = problem.form, problem.reference, problem.size
        one_group = size and not np.ptp(problem.group)
        found = _decorrelating(form, reference, size) if one_group else None
        self.change: Sparse | None = found and found[0]
        self._log_change = found[1] if found else 0.0
        self._plan(budget)
        basis = self._gram.basis(reference[:, None])
        typical = self.cholesky.factorise(basis)
        self.typical_loss = typical.loss[0]
        self._cancels = not self._magnitudes(basis).sum() < 1e4 * typical.squares.sum() + 1e-300
        if self._cancels and size and self.typical_loss < PIVOT_LOSS:
            shift = shifted_by(self._mean(typical.parts, 1)[:-1, 0])
            self.change = shift if self.change is None else self.change @ shift
            self._plan(np.inf)

    def _plan(self, budget: float) -> None:
        problem, size = self.problem, self.problem.size
        form = problem.form if self.change is None else problem.form.substituted(self.change)
        self._form = form
        if problem.groups > 1:  # each group has its own offset
            matrix = form.matrix
            own = size + problem.row_group[row_of_entries(form.matrix)]
            column, monomial = form.column[matrix.indices], form.monomial[matrix.indices]
            column = np.where(column == OFFSET, own, column)
            features, members = classify(column, monomial)
            form = form.with_entries(matrix.data, features, column[members], monomial[members])
        self._gram = Gram(form, len(problem.reference), size)
        _, j, weight, position, basis_size = summands = self._gram.summands
        self.cholesky = self._factoriser(summands, problem, budget)
        corners = weight[j >= size], (j[j >= size] - size, position[j >= size])
        self._magnitudes = Magnitudes(scipy.sparse.csr_array(corners, (problem.groups, basis_size)))
        self.cost, self.noise_size = self._gram.cost + self.cholesky.cost, self.cholesky.noise_size
        self.width = max(self._gram.width, self.cholesky.width)

    def _mean(self, parts: object, count: int, xp: ModuleType = np) -> Value:
        return self.cholesky.solve(parts, xp.zeros((self.noise_size, count)), 1.0)

    def _from_residuals(self, monomials: Value, mean: Value) -> Value:
        by_group = summing(self.problem.row_group, self.problem.groups)
        return multiply_by(by_group, self._form.evaluate(monomials, mean) ** 2)

    def factorise(self, monomials: Value) -> Factorisation[object]:
        basis = self._gram.basis(monomials)
        factorise = self.cholesky.factorise
        log_det, squares, loss, parts = factorise(basis)
        if isinstance(basis, np.ndarray):
            cancels = (self._magnitudes(basis) > _SQUARES_LOSS * squares).any(axis=0)
            [inexact] = np.nonzero((self.problem.precise | cancels) & (loss < PIVOT_LOSS))
            for some in pieces(inexact, len(self._form)):
                own = parts if len(some) == len(loss) else factorise(basis[:, some]).parts
                mean = self._mean(own, len(some))
                squares[:, some] = self._from_residuals(monomials[:, some], mean)
        elif self.problem.precise or self._cancels:  # at the least value, m has no gradient
            mean = pytensor.gradient.disconnected_grad(self._mean(parts, 1, pt))
            squares = self._from_residuals(monomials, mean)
        return Factorisation(log_det - 2 * self._log_change, squares, loss, parts)

    def solve(self, parts: object, noise: Value, offset: float) -> Value:
        x = self.cholesky.solve(parts, noise, offset)
        return x if self.change is None else multiply_by(self.change, x)

    def covariances(self, parts: object, setting: int, rows: Sparse, width: int) -> Array:
        rows = rows if self.change is None else rows @ self.change[:-1, :-1]
        return self.cholesky.covariances(parts, setting, rows, width)
