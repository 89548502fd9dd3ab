"""A sparse Cholesky factorisation that is planned once and run on whole batches.

The matrix is the Gram matrix of ``[A, offsets]``. Each entry is a fixed linear combination of a
short *basis* vector, which is all that changes from one evaluation to the next. Every round
eliminates a set of unknowns that share no entry, such as the levels of one grouping factor or
every second step of a time series. What is left has the same form over a longer basis, and is
factorised densely once that is cheaper. Entries that are equal up to a constant are computed
once, so groups of the same size cost no more than one.

The arithmetic runs unchanged on NumPy arrays and on PyTensor tensors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy

from pymc_conjugate.graph.classes import classify, rank_in_group, row_hashes, row_of_entries
from pymc_conjugate.graph.kernels import Array, Value, as_operator, multiply_by, or_nan

# Rough costs in nanoseconds: of planning a round, and of planning and running one update.
_ROUND, _PLAN_UPDATE, _RUN_UPDATE = 1.5e6, 200.0, 1.5
_CORNER = 1e200  # keeps the bordered matrix positive definite; its own pivot is never read


class TooExpensive(Exception):
    """One factorisation would take more than the budget. The argument is its estimated cost."""


class Entries(NamedTuple):
    """The lower triangle: entry (i[e], j[e]) is ``coefficients[e] @ basis``."""

    i: Array
    j: Array
    coefficients: Any


type Terms = tuple[Array, Array, Array, Array, int]
"""Each term's row, column, weight and position in the basis, and then the size of the basis."""


def with_entries(terms: Terms, i: Array, j: Array) -> Terms:
    """`terms`, and entries (i, j) whose values are appended to the basis."""
    rows, columns, weights, positions, size = terms
    weights = np.append(weights, np.ones(len(i)))
    positions = np.append(positions, size + np.arange(len(i)))
    return np.append(rows, i), np.append(columns, j), weights, positions, size + len(i)


def collect(i: Array, j: Array, weights: Array, terms: Array, basis_size: int) -> Entries:
    """Sum weighted basis terms into entries."""
    entry, members = classify(i * (int(i.max(initial=0)) + 1) + j)
    matrix = scipy.sparse.csr_array((weights, (entry, terms)), (len(members), basis_size))
    return Entries(i[members], j[members], matrix)


def namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else pt


def _rows(x: Any, index: Array) -> Any:
    return x.take(index, 0) if isinstance(x, np.ndarray) else x[index]


def _dense_cost(size: int) -> float:
    return 100 + 5 * size**2 + size**3 / 50


def independent_set(i: Array, j: Array, alive: Array) -> tuple[Array, Array]:
    """Unknowns of low degree that share no entry, and every unknown's degree."""
    size = len(alive)
    between = (i != j) & (i < size)
    a, b = np.concatenate([i[between], j[between]]), np.concatenate([j[between], i[between]])
    degree = np.bincount(a, minlength=size)
    open_ = alive & (degree <= 3 * np.median(degree[alive]) + 2)
    # Ties go to every second unknown, which halves a chain, and then to a fixed shuffle.
    parity, shuffle = (np.cumsum(alive) - 1) % 2, np.random.default_rng(0).permutation(size)
    priority = (2 * np.maximum(degree, 2) + parity) * size + shuffle
    chosen = np.zeros(size, dtype=bool)
    for _ in range(4):
        winners = open_.copy()
        winners[a[open_[b] & (priority[b] < priority[a])]] = False
        chosen |= winners
        open_ &= ~winners
        open_[a[winners[b]]] = False
    return chosen, degree


def _distinct_rows(matrix: Any, rescale: bool) -> tuple[Any, Array, Array]:
    """The distinct rows up to a positive factor if `rescale`, and each row's class and factor."""
    counts = np.diff(matrix.indptr)
    factor = np.ones(len(counts))
    if rescale:
        factor[counts > 0] = np.abs(matrix.data[matrix.indptr[:-1][counts > 0]])
    matrix = matrix.copy()
    matrix.data /= np.repeat(factor, counts)
    classes, members = classify(row_hashes(matrix, matrix.data))
    return matrix[members], classes, factor


class _Magnitudes:
    """The sums of the absolute values of the terms of some rows."""

    def __init__(self, rows: Any) -> None:
        self._used = np.unique(rows.indices)
        self._operator = as_operator(abs(rows[:, self._used]))

    def __call__(self, basis: Value) -> Value:
        return multiply_by(self._operator, abs(_rows(basis, self._used)))


class _Round:
    """The elimination of `pivots`. Its *values* are the distinct pivots and entries below them."""

    def __init__(self, entries: Entries, is_pivot: Array, rescale: bool) -> None:
        i, j, coefficients = entries
        coefficients.eliminate_zeros()
        touched = is_pivot[i] | is_pivot[j]
        diagonal, below = np.flatnonzero(touched & (i == j)), np.flatnonzero(touched & (i != j))
        diagonal = diagonal[np.argsort(i[diagonal])]
        self.pivots = i[diagonal]
        pivot = np.where(is_pivot[i[below]], i[below], j[below])
        other = i[below] + j[below] - pivot
        order = np.lexsort((other, pivot))
        below, self.other = below[order], other[order]
        self.owner = np.searchsorted(self.pivots, pivot[order])

        rows, classes, factors = _distinct_rows(
            coefficients[np.concatenate([diagonal, below])], rescale
        )
        self.pivot_class, self.below_class = np.split(classes, [len(diagonal)])
        self.pivot_factor, below_factor = np.split(factors, [len(diagonal)])
        self.values = as_operator(rows)
        self.distinct_pivots, self.pivot_class, counts = np.unique(
            self.pivot_class, return_inverse=True, return_counts=True
        )
        self.counts, self.log_factor = counts[None] * 1.0, np.log(self.pivot_factor).sum()
        self.inverse_root = self.pivot_factor[:, None] ** -0.5
        self.magnitudes = _Magnitudes(rows[self.distinct_pivots])
        self.ratio = below_factor / self.pivot_factor[self.owner]

        # Entry (a, b) loses below[a] * below[b] / pivot, for each pair under one pivot.
        partners = rank_in_group(np.bincount(self.owner, minlength=len(diagonal))) + 1
        a = np.repeat(np.arange(len(below)), partners)
        b = a - rank_in_group(partners)
        self.multiplier, members = classify(self.below_class, self.pivot_class[self.owner])
        self.numerator, self.denominator = (
            self.below_class[members],
            self.pivot_class[self.owner[members]],
        )
        term, members = classify(self.multiplier[a], self.below_class[b])
        self.left, self.right = self.multiplier[a[members]], self.below_class[b[members]]

        rest = coefficients[~touched]
        at = np.flatnonzero(~touched)[row_of_entries(rest)]
        self.kept = np.union1d(rest.indices, [0])
        old_term = np.searchsorted(self.kept, rest.indices)
        self.remaining = (
            np.concatenate([i[at], self.other[a]]),
            np.concatenate([j[at], self.other[b]]),
            np.concatenate([rest.data, -self.ratio[a] * below_factor[b]]),
            np.concatenate([old_term, len(self.kept) + term]),
            len(self.kept) + len(members),
        )
        self.cost = 2.0 * (rows.nnz + 2 * len(self.left) + len(self.kept)) + 3 * len(counts)

    @cached_property
    def gather(self) -> Any:
        """Sums the entries below each pivot, with their constant factors."""
        shape = len(self.pivots), len(self.other)
        return scipy.sparse.csr_array((self.ratio, (self.owner, np.arange(shape[1]))), shape)


@dataclass
class Factorisation:
    """For each member of the batch: log det of AᵀA, the least sums of squares, and the factor."""

    log_det: Any
    squares: Any
    rounds: list[tuple[Any, Any]]  # each round's distinct pivots and multipliers
    tail: Any
    loss: Any
    """The largest factor by which a pivot is smaller than the terms that were summed into it."""

    def take(self, members: Array) -> Factorisation:
        rounds = [
            (pivots.take(members, 1), multipliers.take(members, 1))
            for pivots, multipliers in self.rounds
        ]
        tail = None if self.tail is None else self.tail[members]
        return Factorisation(
            self.log_det[members], self.squares[:, members], rounds, tail, self.loss[members]
        )


class Cholesky:
    """The plan for a matrix over `len(group)` unknowns, followed by one offset for each group.

    No entry may join two groups. `evaluations` is how often the plan is expected to run, and
    `budget` the most nanoseconds that one run may take.
    """

    def __init__(
        self, terms: Terms, group: Array, groups: int,
        evaluations: int, budget: float,
    ) -> None:  # fmt: skip
        self.size, self.groups = len(group), groups
        alive = np.ones(self.size, dtype=bool)
        self.rounds: list[_Round] = []
        self.cost = 0.0
        while True:
            entries = self._with_diagonal(terms, alive)
            left = int(alive.sum())
            if _dense_cost(left) * evaluations < _ROUND or not left:
                break
            chosen, degree = independent_set(entries.i, entries.j, alive)
            updates = ((degree[chosen] + 2.0) ** 2).sum() / 2
            saving = _dense_cost(left) - _dense_cost(left - int(chosen.sum()))
            if (saving - _RUN_UPDATE * updates) * evaluations < _ROUND + _PLAN_UPDATE * updates:
                break
            if self.cost + updates > budget or updates > 1e8:
                raise TooExpensive(self.cost + updates)
            # Factors that are taken out get squared in each round, and would soon overflow.
            is_pivot = np.append(chosen, np.zeros(groups, dtype=bool))
            self.rounds.append(_Round(entries, is_pivot, rescale=len(self.rounds) < 2))
            terms, self.rounds[-1].remaining = self.rounds[-1].remaining, None  # type: ignore[assignment]
            self.cost += self.rounds[-1].cost
            alive &= ~chosen
        self.cost += _dense_cost(left) + entries.coefficients.nnz
        if self.cost > budget:
            raise TooExpensive(self.cost)
        self._plan_tail(entries, np.flatnonzero(alive), group)
        sizes = [len(step.kept) + len(step.left) for step in self.rounds]
        self.width = max([(left + 1) ** 2, groups, *sizes])
        """Elements per member of the batch in the largest array of a run."""

    def _with_diagonal(self, terms: Terms, alive: Array) -> Entries:
        all_ = np.flatnonzero(np.append(alive, np.ones(self.groups, dtype=bool)))
        padding = all_, all_, np.zeros(len(all_)), np.zeros_like(all_)
        i, j, weights, term = (np.concatenate(pair) for pair in zip(terms[:4], padding))
        return collect(i, j, weights, term, terms[4])

    def _plan_tail(self, entries: Entries, tail: Array, group: Array) -> None:
        i, j, coefficients = entries
        self.tail, width = tail, len(tail) + 1
        corners = np.flatnonzero(j >= self.size)
        self._corners = as_operator(coefficients[corners[np.argsort(j[corners])]])
        inner = np.flatnonzero(j < self.size)
        row, column = np.searchsorted(tail, i[inner]), np.searchsorted(tail, j[inner])
        self._entries = as_operator(coefficients[inner])
        self._layout = np.full((width, width), len(inner))
        self._layout[row, column] = self._layout[column, row] = np.arange(len(inner))
        self._layout[-1, -1] = len(inner) + 1
        self._magnitudes = _Magnitudes(coefficients[inner[self._layout.diagonal()[:-1]]])
        membership = np.ones(len(tail)), (group[tail], np.arange(len(tail)))
        self._membership = as_operator(scipy.sparse.csr_array(membership, (self.groups, len(tail))))

    def factorise(self, basis: Any) -> Factorisation:
        xp = namespace(basis)
        log_det, loss, kept = 0.0 * basis[0], 1.0, []
        for step in self.rounds:
            values = multiply_by(step.values, basis)
            pivots = _rows(values, step.distinct_pivots)
            log_det = log_det + (multiply_by(step.counts, xp.log(pivots))[0] + step.log_factor)
            loss = xp.maximum(loss, (step.magnitudes(basis) / abs(pivots)).max(axis=0))
            multipliers = _rows(values, step.numerator) / _rows(pivots, step.denominator)
            updates = _rows(multipliers, step.left)
            updates *= _rows(values, step.right)
            basis = xp.concatenate([_rows(basis, step.kept), updates])
            kept.append((pivots, multipliers))
        squares, root = multiply_by(self._corners, basis), None
        if len(self.tail):
            zero = xp.zeros_like(basis[:1])
            entries = xp.concatenate([multiply_by(self._entries, basis), zero, zero + _CORNER])
            if xp is np:
                root = or_nan(np.linalg.cholesky, np.take(entries.T.copy(), self._layout, axis=1))
            else:
                root = pt.linalg.cholesky(entries[:, 0][self._layout])[None]
            roots = xp.diagonal(root, axis1=1, axis2=2)[:, :-1].T
            log_det = log_det + 2 * xp.log(roots).sum(axis=0)
            squares = squares - multiply_by(self._membership, root[:, -1, :-1].T ** 2)
            loss = xp.maximum(loss, (self._magnitudes(basis) / roots**2).max(axis=0))
        return Factorisation(log_det, squares, kept, root, loss + 0 * log_det)

    def solve(self, factor: Factorisation, noise: Any, offset: float = 1.0) -> Any:
        """`offset` times the least-squares solution, plus `noise` given covariance (AᵀA)⁻¹.

        `noise` has a row for each unknown and each offset. An array is overwritten.
        """
        xp, x = namespace(noise), noise

        def put(rows: Any, values: Any) -> Any:
            if xp is pt:
                return x[rows].set(values)
            x[rows] = values
            return x

        x = put(slice(self.size, None), offset)
        if len(self.tail):
            right = x[self.tail] - offset * factor.tail[:, -1, :-1].T
            x = put(self.tail, back_substitute(factor.tail[:, :-1, :-1], right))
        for step, (pivots, multipliers) in zip(self.rounds[::-1], factor.rounds[::-1]):
            own = _rows(x, step.pivots)
            own *= _rows(1 / xp.sqrt(pivots), step.pivot_class)
            own *= step.inverse_root
            below = _rows(x, step.other)
            below *= _rows(multipliers, step.multiplier)
            own -= multiply_by(step.gather, below)
            x = put(step.pivots, own)
        return x

    def whiten(self, factor: Factorisation, member: int, rows: Any) -> tuple[Any, Array]:
        """A sparse and a dense block W, side by side, with W Wᵀ = rows (AᵀA)⁻¹ rowsᵀ."""
        parts = [rows[:, :0]]
        for step, (pivots, multipliers) in zip(self.rounds, factor.rounds):
            own, inside = rows[:, step.pivots], step.other < self.size
            parts.append(own * (pivots[step.pivot_class, member] ** -0.5 * step.inverse_root[:, 0]))
            weights = (step.ratio * multipliers[step.multiplier, member])[inside]
            at = step.owner[inside], step.other[inside]
            rows = rows - own @ scipy.sparse.csr_array((weights, at), (own.shape[1], self.size))
        dense = rows[:, self.tail].toarray()
        if len(self.tail):
            root = factor.tail[member, :-1, :-1]
            dense = scipy.linalg.solve_triangular(root, dense.T, lower=True, check_finite=False).T
        return scipy.sparse.hstack(parts, "csr"), dense


def back_substitute(roots: Any, right: Any) -> Any:
    """Solve Lᵀx = right, for one L or for one to each column."""
    if namespace(right) is pt:
        return pt.linalg.solve_triangular(roots[0].T, right, lower=False)

    def solve(root: Array, b: Array) -> Array:
        return scipy.linalg.solve_triangular(root, b, lower=True, trans=1, check_finite=False)

    if len(roots) == 1:
        return solve(roots[0], right)
    if len(roots) < len(right):
        return np.stack([solve(root, b) for root, b in zip(roots, right.T)], axis=1)
    x = right.T.copy()
    for k in reversed(range(len(right))):
        x[:, k] /= roots[:, k, k]
        x[:, :k] -= x[:, k, None] * roots[:, k, :k]
    return x.T
