"""Least squares from the design itself, for where the normal equations cancel.

Forming AᵀA squares the ratio of the largest scale in A to the smallest, so that half the digits
are gone before any is used. Modified Gram-Schmidt works on A. For a pivot column p, every other
column k that shares a row with it becomes

    A[:, k] - c[k] A[:, p],    where c[k] = A[:, p] · A[:, k] / |A[:, p]|².

Then log det AᵀA is the sum of log |A[:, p]|² over the pivots, and the offsets, which are one more
column, end as the residuals. Each round takes many pivots that share no row. A dense QR takes
the columns that are left.

The arithmetic runs unchanged on NumPy arrays and on PyTensor tensors.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.dense import diagonal_blocks, pieces, substitute_in
from pymc_conjugate.gaussian.fixed import packed
from pymc_conjugate.gaussian.rounds import independent_set
from pymc_conjugate.gaussian.solver import Factorisation, Problem, TooExpensive
from pymc_conjugate.graph import Array, Sparse, Value, multiply_by, solve_lower, summing
from pymc_conjugate.graph.classes import classify, rank_in_group, row_hashes, row_of_entries
from pymc_conjugate.graph.kernels import namespace
from pymc_conjugate.match import AffineForm

_MOST_LOSS = 1e26  # of a squared pivot, which then has three good digits
_MOST_ENTRIES = 1e8


def _with_fewer_rows(form: AffineForm, row_group: Array) -> tuple[Sparse, Array]:
    """Rotate together the rows that differ only in features that most rows have."""
    matrix = form.matrix
    rare = matrix[:, np.bincount(matrix.indices, minlength=matrix.shape[1]) <= len(form) / 20]
    scales = abs(matrix) @ summing(form.monomial, form.monomial.max(initial=0) + 1).T
    kinds, members = classify(*(row_hashes(m, np.ones(m.nnz)) for m in (rare, scales)), row_group)
    matrix, kinds = packed(matrix, kinds)
    return matrix, row_group[members[kinds]]


class _Round:
    """Projects out some pivots. Entries are given by `row` and `column`, and so is what remains.

    A *slot* is a pivot together with another column that shares a row with it.
    """

    def __init__(self, row: Array, column: Array, is_pivot: Array, rows: int) -> None:
        self.pivots = np.flatnonzero(is_pivot)
        self.own = np.flatnonzero(is_pivot[column])
        self.rows = row[self.own]
        self.owner = np.searchsorted(self.pivots, column[self.own])
        self.by_pivot = summing(self.owner, len(self.pivots))
        place = np.full(rows, -1)
        place[self.rows] = np.arange(len(self.rows))
        self.untouched = np.flatnonzero(place[row] < 0)
        self.beside = np.flatnonzero((place[row] >= 0) & ~is_pivot[column])
        self.place = place[row[self.beside]]
        keys = self.owner[self.place] * len(is_pivot) + column[self.beside]
        slots, slot = np.unique(keys, return_inverse=True)
        self.slot_owner, self.slot_column = np.divmod(slots, len(is_pivot))
        self.by_slot = summing(slot, len(slots))
        self.slots_by_pivot = summing(self.slot_owner, len(self.pivots))

        # Each of a pivot's rows gets an entry for each of its slots.
        widths = np.bincount(self.slot_owner, minlength=len(self.pivots))
        first = (np.cumsum(widths) - widths)[self.owner]
        filled = widths[self.owner]
        if filled.sum() > _MOST_ENTRIES:
            raise TooExpensive
        self.new_place = np.repeat(np.arange(len(filled)), filled)
        self.new_slot = first[self.new_place] + rank_in_group(filled)
        position = (np.cumsum(filled) - filled - first)[self.place] + slot
        self.old = np.full(len(self.new_slot), len(row))  # past the end, where a zero is put
        self.old[position] = self.beside
        self.row = np.concatenate([row[self.untouched], self.rows[self.new_place]])
        self.column = np.concatenate([column[self.untouched], self.slot_column[self.new_slot]])
        self.cost = costs.PYTENSOR_STEP + 8 * costs.PASS * len(self.row)


class Projection(NamedTuple):
    """What a round found: its pivots' entries and squared norms, and each slot's multiplier."""

    entries: Value
    squares: Value
    multipliers: Value


class Orthogonalised(NamedTuple):
    """Settings are along the last axis, except in the tail's `q`, `r` and `tail_offsets`."""

    residuals: Value
    rounds: list[Projection]
    q: Value
    r: Value
    tail_offsets: Value

    def for_solving(self) -> Self:
        """Without what holds a number for each row."""
        rounds = [found._replace(entries=None) for found in self.rounds]
        return self._replace(residuals=None, rounds=rounds, q=None)


def _padded(values: Value) -> Value:
    xp = namespace(values)
    return xp.concatenate([values, xp.zeros((1, values.shape[1]))])


class Orthogonal:
    """A `Solver` whose `log_det` is NaN where even it has run out of digits.

    Unless `keep_rows`, the residuals are those of fewer rows with the same cross-products.
    """

    def __init__(self, problem: Problem, budget: float, keep_rows: bool) -> None:
        form = problem.form
        size = problem.size
        row_group = problem.row_group
        groups = problem.groups
        matrix, self.noise_size = form.matrix, size
        if not keep_rows:
            matrix, row_group = _with_fewer_rows(form, row_group)
        self.size, rows = size, matrix.shape[0]
        row = row_of_entries(matrix)
        column = form.column[matrix.indices] % (size + 1)
        entry, members = classify(row * (size + 1) + column)
        at = entry, form.monomial[matrix.indices]
        shape = len(members), len(problem.reference)
        self._values = scipy.sparse.csr_array((matrix.data, at), shape)
        row, column = row[members], column[members]
        self._by_column = summing(column, size + 1)
        self._by_group = summing(row_group, groups)
        self.rounds: list[_Round] = []
        alive = np.ones(size, dtype=bool)
        while step := self._next_round(row, column, alive, rows):
            self.rounds.append(step)
            if sum(step.cost for step in self.rounds) > budget:
                raise TooExpensive
            row, column, alive[step.pivots] = step.row, step.column, False
        self.tail = np.flatnonzero(alive)
        self._plan_tail(row, column, rows)
        self.cost = sum(step.cost for step in self.rounds) + costs.dense_qr(*self._layout.shape)
        self.cost += 8 * costs.PASS * self._values.nnz
        if self.cost > budget:
            raise TooExpensive
        self.width = max(self._layout.size, len(members), *(len(s.row) for s in self.rounds))

    def _next_round(self, row: Array, column: Array, alive: Array, rows: int) -> _Round | None:
        left, unknown = int(alive.sum()), column < self.size
        if costs.dense_qr(rows, left) < 6 * costs.PYTENSOR_STEP or unknown.sum() > rows * left / 5:
            return None
        at = row[unknown], column[unknown]
        pattern = scipy.sparse.csr_array((np.ones(unknown.sum()), at), (rows, self.size))
        shared = scipy.sparse.tril(pattern.T @ pattern, format="coo")
        chosen, _ = independent_set(shared.row, shared.col, alive)
        step = _Round(row, column, np.append(chosen, False), rows)
        saving = costs.dense_qr(rows, left) - costs.dense_qr(rows, left - len(step.pivots))
        return step if saving > 2 * step.cost else None

    def _plan_tail(self, row: Array, column: Array, rows: int) -> None:
        unknown = np.flatnonzero(column < self.size)
        self._tail_rows, dense_row = np.unique(row[unknown], return_inverse=True)
        shape = max(len(self._tail_rows), len(self.tail)), len(self.tail)
        if shape[0] * shape[1] > _MOST_ENTRIES:
            raise TooExpensive
        self._layout = np.full(shape, len(row))
        self._layout[dense_row, np.searchsorted(self.tail, column[unknown])] = unknown
        self._offsets = np.full(rows, len(row))
        self._offsets[row[column == self.size]] = np.flatnonzero(column == self.size)
        # From the dense rows, of which any that only make the tail square are zero, to all rows.
        at = self._tail_rows, np.arange(len(self._tail_rows))
        self._spread = scipy.sparse.csr_array((np.ones(len(at[0])), at), (rows, shape[0]))

    def factorise(self, monomials: Value) -> Factorisation[Orthogonalised]:
        xp = namespace(monomials)
        values = multiply_by(self._values, monomials)
        norms, rounds = multiply_by(self._by_column, values**2), []
        for step in self.rounds:
            own = values[step.own]
            squares = multiply_by(step.by_pivot, own**2)
            products = multiply_by(step.by_slot, own[step.place] * values[step.beside])
            multipliers = products / squares[step.slot_owner]
            new = _padded(values)[step.old] - own[step.new_place] * multipliers[step.new_slot]
            values = xp.concatenate([values[step.untouched], new])
            rounds.append(Projection(own, squares, multipliers))
        values = _padded(values)
        pivots = [found.squares for found in rounds]
        residuals, q, r, along = values[self._offsets], None, None, None
        if len(self.tail):
            if xp is np:
                q, r = np.linalg.qr(values.T[:, self._layout])
            else:
                q, r = (x[None] for x in pt.linalg.qr(values[:, 0][self._layout], mode="economic"))
            along = (q * multiply_by(self._spread.T, residuals).T[:, :, None]).sum(axis=1)
            residuals = residuals - multiply_by(self._spread, (q * along[:, None]).sum(axis=2).T)
            pivots.append(xp.diagonal(r, axis1=1, axis2=2).T ** 2)
        order = np.concatenate([*(step.pivots for step in self.rounds), self.tail])
        pivot = xp.concatenate(pivots)
        known = (norms[order] < _MOST_LOSS * pivot).all(axis=0)
        log_det = xp.where(known, xp.log(pivot).sum(axis=0), np.nan)
        squares = multiply_by(self._by_group, residuals**2)
        parts = Orthogonalised(residuals, rounds, q, r, along)
        return Factorisation(log_det, squares, 1 + 0 * log_det, parts)

    def solve(self, parts: Orthogonalised, noise: Array, offset: float) -> Array:
        x = np.vstack([noise[: self.size], np.full(noise.shape[1], offset)])
        if len(self.tail):
            right = x[self.tail] - offset * parts.tail_offsets.T
            x[self.tail] = substitute_in(parts.r.mT, right)
        for step, found in zip(self.rounds[::-1], parts.rounds[::-1]):
            below = step.slots_by_pivot @ (found.multipliers * x[step.slot_column])
            x[step.pivots] = x[step.pivots] / np.sqrt(found.squares) - below
        return x

    def covariances(self, parts: Orthogonalised, setting: int, rows: Sparse, width: int) -> Array:
        return diagonal_blocks(partial(self._whiten, parts, setting), rows, width)

    def _whiten(self, parts: Orthogonalised, setting: int, columns: Array) -> Array:
        x = np.vstack([columns, np.zeros(columns.shape[1])])
        for step, found in zip(self.rounds, parts.rounds):
            own = x[step.pivots]
            by_slot = found.multipliers[:, [setting]] * own[step.slot_owner]
            x -= summing(step.slot_column, len(x)) @ by_slot
            x[step.pivots] = own / np.sqrt(found.squares[:, [setting]])
        if len(self.tail):
            x[self.tail] = solve_lower(parts.r[setting].T, x[self.tail])
        return x[:-1]

    def left_out(self, monomials: Array, rows: Array) -> tuple[Array, Array]:
        """For one setting and each vector of `rows`: its residuals, and its block of
        I - A (AᵀA)⁻¹ Aᵀ. Both are sums of products, and so accurate however small. Needs `keep_rows`."""
        parts = self.factorise(monomials[:, None]).parts
        residuals = []
        blocks = []
        for some in pieces(rows, rows.shape[1] * len(self._offsets)):
            columns = self._unexplained(parts, some.ravel()).T.reshape(*some.shape, -1)
            residuals.append(columns @ parts.residuals)
            blocks.append(columns @ columns.mT)
        return np.concatenate(residuals), np.concatenate(blocks)

    def _unexplained(self, parts: Orthogonalised, rows: Array) -> Array:
        """The columns `rows` of I - A (AᵀA)⁻¹ Aᵀ."""
        x = np.zeros((len(self._offsets), len(rows)))
        x[rows, np.arange(len(rows))] = 1
        for step, found in zip(self.rounds, parts.rounds):
            along = step.by_pivot @ (found.entries * x[step.rows]) / found.squares
            x[step.rows] -= found.entries * along[step.owner]
        if len(self.tail):
            x -= self._spread @ (parts.q[0] @ (parts.q[0].T @ (self._spread.T @ x)))
        return x
