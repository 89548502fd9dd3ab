"""The Gaussian integral of exp(-|A u + o|² / 2) over u, for many settings of A and o."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.gram import Gram
from pymc_conjugate.gaussian.orthogonal import Orthogonal, Orthogonalised
from pymc_conjugate.gaussian.rounds import Cholesky, Factorisation, TooExpensive
from pymc_conjugate.graph.classes import classify, row_of_entries
from pymc_conjugate.graph.kernels import Array, as_operator, multiply_by
from pymc_conjugate.match.form import OFFSET, AffineForm

PIVOT_LOSS = 1e10  # past this, a pivot has under six good digits
_SQUARES_LOSS = 1e6
_BATCH_ELEMENTS = 2**21


def evaluate(form: AffineForm, monomials: Any, unknowns: Any) -> Any:
    """The rows of `form`. The last row of `unknowns` multiplies the offsets."""
    features = unknowns[form.column]
    if form.monomial.any():
        features = features * monomials[form.monomial]
    return multiply_by(form.matrix, features)


def at_setting(form: AffineForm, monomials: Array, size: int) -> Any:
    """The matrix [A, o] for one vector of monomials."""
    features = np.arange(len(form.column))
    merge = monomials[form.monomial], form.column % (size + 1), np.append(features, len(features))
    return form.matrix @ scipy.sparse.csr_array(merge, (len(features), size + 1))


def _decorrelating(form: AffineForm, reference: Array, size: int) -> tuple[Any, float] | None:
    """New unknowns, and the log determinant of the change, if the dense columns are collinear."""
    counts = np.bincount(form.matrix.indices, minlength=len(form.column))
    filled = np.bincount(form.column + 1, counts, size + 1)[1:] > (len(form) - size) / 4
    columns = np.flatnonzero(filled)
    kinds = np.unique(form.monomial[(form.column != OFFSET) & filled[form.column]]) if size else ()
    if not 2 <= len(columns) <= min(500, len(form)) or len(kinds) > 6:
        return None
    design = at_setting(form, reference, size)[:, columns].toarray()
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


@dataclass
class Solution:
    """log det AᵀA and each group's least sum of squares, for each setting of the monomials.

    `rescued` pairs the settings at which the normal equations cancelled with their factors.
    """

    log_det: Array
    squares: Array
    monomials: Array
    factor: Factorisation
    rescued: list[tuple[Array, Orthogonalised]]


class LeastSquares:
    """The problem given by `form`, whose monomials are positions in a vector that starts with 1.

    Rows and unknowns fall into independent groups, each with its own sum of squares.
    `reference` is a typical vector of monomials, used to choose well-conditioned unknowns.
    """

    def __init__(
        self, form: AffineForm, reference: Array, row_group: Array, group: Array, groups: int,
        evaluations: int, budget: float,
    ) -> None:  # fmt: skip
        self.size, self.given = len(group), form
        self._group, self._row_group, self._groups = group, row_group, groups
        self._settings = len(reference), evaluations, budget
        self.change, self._log_change = None, 0.0
        self._orthogonal: dict[bool, Orthogonal] = {}
        self.hurried = False
        """Whether to give NaN, rather than take the slow route, where the pivots cancel."""
        if self.size and np.ptp(group) == 0:
            self.change, self._log_change = _decorrelating(form, reference, self.size) or (
                None,
                0.0,
            )
        self._plan()
        self._centre(reference[:, None])

    def _plan(self) -> None:
        form = self.given if self.change is None else self.given.substituted(self.change)
        matrix, vertex, monomial = form.matrix, form.column.astype(np.intp), form.monomial
        self.form = form
        if self._groups > 1:  # each group has its own offset
            vertex = vertex[matrix.indices]
            offsets = self.size + self._row_group[row_of_entries(matrix)]
            entries = np.where(vertex == OFFSET, offsets, vertex), monomial[matrix.indices]
            features, members = classify(*entries)
            vertex, monomial = (a[members] for a in entries)
            matrix = form.with_entries(matrix.data, features, vertex, monomial).matrix
        else:
            vertex = np.where(vertex == OFFSET, self.size, vertex)
        monomials, evaluations, budget = self._settings
        self._gram = Gram(matrix, vertex, monomial, monomials, self.size)
        self.cholesky = Cholesky(self._gram.terms, self._group, self._groups, evaluations, budget)
        _, j, weights, terms, basis_size = self._gram.terms
        corner = j >= self.size
        at = j[corner] - self.size, terms[corner]
        self._raw_squares = as_operator(
            scipy.sparse.csr_array((np.abs(weights[corner]), at), (self._groups, basis_size))
        )
        self.cost = self._gram.cost + self.cholesky.cost
        self.width = max(self._gram.width, self.cholesky.width)

    def _centre(self, reference: Array) -> None:
        """Measure the unknowns from their solution if the data are far from zero."""
        with np.errstate(all="ignore"):
            basis = self._gram.basis(reference)
            factor = self.cholesky.factorise(basis)
            raw, self.reference_loss = (self._raw_squares @ abs(basis)).sum(), factor.loss[0]
            self.cancels = not raw < 1e4 * factor.squares.sum() + 1e-300
            if not self.cancels or not self.size or not self.reference_loss < PIVOT_LOSS:
                return
        centre = self._solve(factor, np.zeros((self.size + self._groups, 1)))[:-1, 0]
        at = np.arange(self.size), np.full(self.size, self.size)
        shift = scipy.sparse.csr_array((centre, at), (self.size + 1,) * 2)
        shift = shift + scipy.sparse.eye_array(self.size + 1)
        self.change = shift if self.change is None else self.change @ shift
        self._plan()

    def _solve(self, factor: Factorisation, noise: Any, offset: float = 1.0) -> Any:
        return self.cholesky.solve(factor, noise, offset)[: self.size + 1]

    def _changed(self, solution: Solution, noise: Array, offset: float) -> Array:
        """As `_solve`, in the unknowns that were given, and accurate for every setting."""
        shared, accurate = len(solution.log_det) == 1, []
        for members, factor in solution.rescued:
            at = slice(None) if shared else members
            accurate.append((at, self.orthogonal().solve(factor, noise[:, at], offset)))
        with np.errstate(all="ignore"):
            x = self._solve(solution.factor, noise, offset)
            x = x if self.change is None else self.change @ x
        for at, values in accurate:
            x[:, at] = values
        return x

    def _by_group(self, squares: Any) -> Any:
        rows = len(self.form)
        parts = np.ones(rows), self._row_group, np.arange(rows + 1)
        return multiply_by(scipy.sparse.csc_array(parts, (self._groups, rows)), squares)

    def factorise(self, monomials: Array, precise: bool = False) -> Solution:
        """With `precise`, sums of squares always come from the residuals themselves."""
        basis = self._gram.basis(monomials)
        factor = self.cholesky.factorise(basis)
        solution = Solution(
            factor.log_det - 2 * self._log_change, factor.squares, monomials, factor, []
        )
        defined = np.isfinite(basis).all(axis=0)
        cancelled = defined & ~(factor.loss < PIVOT_LOSS)
        if cancelled.any():
            self._rescue(solution, np.flatnonzero(cancelled))
        raw = self._raw_squares @ abs(basis)
        inexact = defined & (precise | (raw > _SQUARES_LOSS * factor.squares).any(axis=0))
        members = np.flatnonzero(inexact & ~cancelled & np.isfinite(solution.log_det))
        step = max(1, _BATCH_ELEMENTS // (len(self.form) + 1))
        for start in range(0, len(members), step):
            some = members[start : start + step]
            part = factor if len(some) == len(defined) else self.cholesky.factorise(basis[:, some])
            mean = self._solve(part, np.zeros((self.size + self._groups, len(some))))
            solution.squares[:, some] = self._by_group(
                evaluate(self.form, monomials[:, some], mean) ** 2
            )
        return solution

    def orthogonal(self, keep_rows: bool = False) -> Orthogonal:
        """The plan of the slow route. Raises `Declined` if it would not fit in memory."""
        if keep_rows not in self._orthogonal:
            try:
                self._orthogonal[keep_rows] = Orthogonal(
                    self.given,
                    self.size,
                    self._row_group,
                    self._groups,
                    self._settings[0],
                    keep_rows,
                )
            except TooExpensive:
                reason = "its design is too large and ill-conditioned to factorise accurately"
                raise Declined(reason) from None
        return self._orthogonal[keep_rows]

    def _rescue(self, solution: Solution, members: Array) -> None:
        if self.hurried or not self.size:
            solution.log_det[members] = np.nan
            return
        plan = self.orthogonal()
        step = max(1, _BATCH_ELEMENTS // plan.width)
        for some in np.split(members, range(step, len(members), step)):
            factor = plan.factorise(solution.monomials[:, some])
            solution.log_det[some], solution.squares[:, some] = factor.log_det, factor.squares
            solution.rescued.append((some, factor.for_solving()))

    def draw(self, solution: Solution, rng: Any, draws: int, offset: float = 1.0) -> Array:
        """`offset` times the solution, plus noise of covariance (AᵀA)⁻¹ if `rng` is given.

        The result has a last row equal to `offset`, as `evaluate` expects.
        """
        shape = self.size + self._groups, draws
        noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        return self._changed(solution, noise, offset)

    def covariances(self, solution: Solution, form: AffineForm, width: int) -> Array:
        """For each setting, the covariance within each `width` consecutive rows of `form`."""
        settings, count = len(solution.log_det), len(form)
        result = np.zeros((count // width, width, width, settings))
        apart = set(range(settings)) if self.size else set()
        if settings > 1 and self.size * form.matrix.nnz < 2e6:  # one column of the root at a time
            apart = set()
            for unknown in range(self.size):
                unit = np.zeros((self.size + self._groups, settings))
                unit[unknown] = 1
                rows = evaluate(form, solution.monomials, self._changed(solution, unit, 0.0))
                rows = rows.reshape(-1, width, 1, settings)
                result += rows * rows.swapaxes(1, 2)
        for member in apart:
            rows = at_setting(form, solution.monomials[:, member], self.size)[:, :-1]
            result[..., member] = self._covariances_at(solution, member, rows, width)
        return np.moveaxis(result, -1, 0)

    def _covariances_at(self, solution: Solution, member: int, rows: Any, width: int) -> Array:
        """The diagonal blocks of rows (AᵀA)⁻¹ rowsᵀ."""
        count = rows.shape[0]
        shape = count // width, width, -1
        for members, factor in solution.rescued:
            for position in np.flatnonzero(members == member):
                white = self.orthogonal().whiten(factor, int(position), rows).reshape(shape)
                return white @ white.mT
        if self.change is not None:
            rows = rows @ self.change[:-1, :-1]
        sparse, dense = self.cholesky.whiten(solution.factor, member, rows)
        dense = dense.reshape(count // width, width, dense.shape[1])
        blocks = dense @ dense.mT
        # With columns of its own for each block, the sparse product has nothing between blocks.
        own, members = classify(row_of_entries(sparse) // width, sparse.indices)
        apart = scipy.sparse.csr_array((sparse.data, own, sparse.indptr), (count, len(members)))
        within = (apart @ apart.T).tocoo()
        blocks[within.row // width, within.row % width, within.col % width] += within.data
        return blocks

    def left_out(self, monomials: Array, rows: Array) -> tuple[Array, Array]:
        """For one setting and each vector of `rows`: its residuals, and its block of
        I - A (AᵀA)⁻¹ Aᵀ. Both come as sums of products, so they are accurate however small."""
        plan = self.orthogonal(keep_rows=True)
        factor = plan.factorise(monomials[:, None])
        pieces = -(-rows.size * len(self.given) // _BATCH_ELEMENTS)
        residuals, blocks = [], []
        for some in np.array_split(rows, min(pieces, len(rows))):
            columns = plan.unexplained(factor, some.ravel()).T.reshape(*some.shape, -1)
            residuals.append(columns @ factor.residuals)
            blocks.append(columns @ columns.mT)
        return np.concatenate(residuals), np.concatenate(blocks)

    def symbolic_plan(self, keep_rows: bool) -> Orthogonal | None:
        """The slow route, unless it is far slower and the normal equations seem sound."""
        if self.size:
            with suppress(Declined):
                plan = self.orthogonal(keep_rows)
                if plan.cost < 1e6 + 20 * self.cost or not self.reference_loss < PIVOT_LOSS / 1e4:
                    return plan
        return None

    def symbolic(self, monomials: Any, precise: bool, keep_rows: bool) -> tuple[Any, Any, Any]:
        """log det, the sums of squares and, with `keep_rows`, the residuals, as PyTensor graphs.

        A graph cannot change its route, so log det is NaN where the one that it takes fails.
        """
        if plan := self.symbolic_plan(keep_rows):
            return plan.factorise(monomials)[:3]
        factor = self.cholesky.factorise(self._gram.basis(monomials))
        mean = self._solve(factor, pt.zeros((self.size + self._groups, 1)))
        residuals = evaluate(self.form, monomials, mean)
        squares = factor.squares
        if precise or self.cancels:  # at the least value, the solution's own gradient is nil
            fixed = evaluate(self.form, monomials, pytensor.gradient.disconnected_grad(mean))
            squares = self._by_group(fixed**2)
        log_det = pt.where(factor.loss < PIVOT_LOSS, factor.log_det - 2 * self._log_change, np.nan)
        return log_det, squares, residuals
