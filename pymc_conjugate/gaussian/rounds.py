"""A sparse Cholesky factorisation in rounds of array operations, which needs no compiler.

Eliminating unknown p from a Gram matrix G multiplies its determinant by the pivot G[p, p], and
replaces each other entry by

    G[a, b] - G[a, p] G[b, p] / G[p, p].

Unknowns that share no entry, such as the levels of one grouping factor or every second step of a
time series, can all go in one round. What is left is again linear in a basis: the old one, and
the distinct *updates* above. Groups of the same size have the same update, so that they cost no
more than one. The rest is factorised densely once that is cheaper, and what then remains in each
offset's corner is S. Solving runs backwards, with *multipliers* G[a, p] / G[p, p]:

    u[p] = noise[p] / √G[p, p] - Σ multiplier[a] u[a].

The arithmetic runs unchanged on NumPy arrays and on PyTensor tensors.
"""

from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.dense import Dense, diagonal_blocks, substitute_in
from pymc_conjugate.gaussian.gram import Entries, Magnitudes, Summands
from pymc_conjugate.gaussian.solver import Factorisation, Problem, TooExpensive
from pymc_conjugate.graph import Array, Sparse, Value, multiply_by, solve_lower, summing
from pymc_conjugate.graph.classes import classify, rank_in_group, row_hashes, row_of_entries
from pymc_conjugate.graph.kernels import as_operator, namespace


def _rows(x: Value, index: Array) -> Value:
    return x.take(index, 0) if isinstance(x, np.ndarray) else x[index]


def independent_set(i: Array, j: Array, alive: Array) -> tuple[Array, Array]:
    """Unknowns of low degree that share no entry, and every unknown's degree."""
    size = len(alive)
    between = (i != j) & (i < size)
    a = np.concatenate([i[between], j[between]])
    b = np.concatenate([j[between], i[between]])
    degree = np.bincount(a, minlength=size)
    open_ = alive & (degree <= 3 * np.median(degree[alive]) + 2)
    # Ties go to every second unknown, which halves a chain, and then to a fixed shuffle.
    parity = (np.cumsum(alive) - 1) % 2
    shuffle = np.random.default_rng(0).permutation(size)
    priority = (2 * np.maximum(degree, 2) + parity) * size + shuffle
    chosen = np.zeros(size, dtype=bool)
    for _ in range(4):
        winners = open_.copy()
        winners[a[open_[b] & (priority[b] < priority[a])]] = False
        chosen |= winners
        open_ &= ~winners
        open_[a[winners[b]]] = False
    return chosen, degree


def _distinct_rows(matrix: Sparse, rescale: bool) -> tuple[Sparse, Array, Array]:
    """The distinct rows up to a positive factor if `rescale`, and each row's class and factor."""
    counts = np.diff(matrix.indptr)
    factor = np.ones(len(counts))
    if rescale:
        factor[counts > 0] = np.abs(matrix.data[matrix.indptr[:-1][counts > 0]])
    matrix = matrix.copy()
    matrix.data /= np.repeat(factor, counts)
    classes, members = classify(row_hashes(matrix, matrix.data))
    return matrix[members], classes, factor


class _Found(NamedTuple):
    """A round's distinct pivots and multipliers."""

    pivots: Value
    multipliers: Value


class Eliminated(NamedTuple):
    rounds: list[_Found]
    root: Value

    def take(self, settings: Array) -> Self:
        rounds = [_Found(*(x.take(settings, 1) for x in found)) for found in self.rounds]
        return self._replace(rounds=rounds, root=self.root[settings])


class _Round:
    """The elimination of `pivots`, in the order of the formulas above.

    Its *values* are the distinct ones among the pivots and the entries below them, each up to a
    constant factor. Entry e below a pivot is in the row `other[e]` and under pivot `owner[e]`.
    """

    def __init__(self, entries: Entries, is_pivot: Array, rescale: bool) -> None:
        i, j, coefficients = entries
        coefficients.eliminate_zeros()
        touched = is_pivot[i] | is_pivot[j]
        diagonal = np.flatnonzero(touched & (i == j))
        below = np.flatnonzero(touched & (i != j))
        diagonal = diagonal[np.argsort(i[diagonal])]
        self.pivots = i[diagonal]
        pivot = np.where(is_pivot[i[below]], i[below], j[below])
        other = i[below] + j[below] - pivot
        order = np.lexsort((other, pivot))
        self.other = other[order]
        self.owner = np.searchsorted(self.pivots, pivot[order])

        # Which value each pivot and each entry below is, and times what.
        used = coefficients[np.concatenate([diagonal, below[order]])]
        rows, value, factor = _distinct_rows(used, rescale)
        pivot_value, below_value = np.split(value, [len(diagonal)])
        pivot_factor, below_factor = np.split(factor, [len(diagonal)])
        self.values = as_operator(rows)
        distinct = np.unique_all(pivot_value)
        self.distinct_pivots, _, self.pivot_class, counts = distinct
        self.counts = counts[None] * 1.0
        self.log_factor = np.log(pivot_factor).sum()
        self.inverse_root = pivot_factor[:, None] ** -0.5
        self.magnitudes = Magnitudes(rows[self.distinct_pivots])

        # Entry e has the multiplier `multiplier[e]`, times `ratio[e]`.
        self.ratio = below_factor / pivot_factor[self.owner]
        self.multiplier, members = classify(below_value, self.pivot_class[self.owner])
        self.numerator = below_value[members]
        self.denominator = self.pivot_class[self.owner[members]]

        # Each pair (a, b) under one pivot has an update: multiplier `left` times value `right`.
        partners = rank_in_group(np.bincount(self.owner, minlength=len(diagonal))) + 1
        a = np.repeat(np.arange(len(below)), partners)
        b = a - rank_in_group(partners)
        update, members = classify(self.multiplier[a], below_value[b])
        self.left, self.right = self.multiplier[a[members]], below_value[b[members]]

        # The new basis is what is `kept` of the old one, and then the updates.
        rest = coefficients[~touched]
        at = np.flatnonzero(~touched)[row_of_entries(rest)]
        self.kept = np.union1d(rest.indices, [0])
        self.width = len(self.kept) + len(members)
        self.remaining = Summands(
            np.concatenate([i[at], self.other[a]]),
            np.concatenate([j[at], self.other[b]]),
            np.concatenate([rest.data, -self.ratio[a] * below_factor[b]]),
            np.concatenate([np.searchsorted(self.kept, rest.indices), len(self.kept) + update]),
            self.width,
        )
        self.cost = costs.ROUND_ENTRY * (rows.nnz + len(members) + self.width + 2 * len(counts))

    @cached_property
    def gather(self) -> Sparse:
        """Sums the entries below each pivot, with their constant factors."""
        return (summing(self.owner, len(self.pivots)) * self.ratio).tocsr()

    @cached_property
    def scatter(self) -> tuple[Array, Array | Sparse]:
        """The rows that have entries below the pivots, and the matrix that sums those of each."""
        rows, which = np.unique(self.other, return_inverse=True)
        return rows, as_operator((summing(which, len(rows)) * self.ratio).tocsr())


class Rounds:
    """A `Solver` whose settings are the basis of `summands`."""

    def __init__(self, summands: Summands, problem: Problem, budget: float) -> None:
        self.size, self.noise_size = problem.size, problem.size + problem.groups
        alive = np.ones(self.noise_size, dtype=bool)
        self.rounds: list[_Round] = []
        self.cost = 0.0
        while True:
            entries = summands.collected(np.flatnonzero(alive))
            left = int(alive[: self.size].sum())
            dense = costs.dense_factor(left)
            if dense * problem.evaluations < costs.PLAN_ROUND or not left:
                break
            chosen, degree = independent_set(entries.i, entries.j, alive[: self.size])
            updates = ((degree[chosen] + 2.0) ** 2).sum() / 2
            after = costs.dense_factor(left - int(chosen.sum())) + costs.ROUND_ENTRY * updates
            saving = dense - after - costs.ROUND_ENTRY * summands.basis_size  # which is copied
            if saving * problem.evaluations < costs.PLAN_ROUND + costs.PLAN_UPDATE * updates:
                break
            if self.cost + costs.ROUND_ENTRY * updates > budget or updates > 1e8:
                raise TooExpensive
            # Factors that are taken out get squared in each round, and would soon overflow.
            is_pivot = np.append(chosen, np.zeros(problem.groups, dtype=bool))
            self.rounds.append(step := _Round(entries, is_pivot, rescale=len(self.rounds) < 2))
            summands, self.cost = step.remaining, self.cost + step.cost
            entries_solved = len(step.other) + 2 * len(step.pivots)
            self.cost += problem.solves * costs.ROUND_SOLVE * entries_solved
            del step.remaining
            alive &= ~is_pivot
        if self.cost + dense > budget:
            raise TooExpensive
        [remaining] = np.nonzero(alive[: self.size])
        self.tail = Dense(entries, remaining, problem.group, problem.groups)
        self.cost += self.tail.cost + problem.solves * costs.DENSE_SOLVE * left**2
        self.width = max([self.tail.width, problem.groups, *(step.width for step in self.rounds)])

    def factorise(self, basis: Value) -> Factorisation[Eliminated]:
        xp, log_det, loss, found = namespace(basis), 0.0, 1.0, []
        for step in self.rounds:
            values = multiply_by(step.values, basis)
            pivots = _rows(values, step.distinct_pivots)
            log_det = log_det + (multiply_by(step.counts, xp.log(pivots))[0] + step.log_factor)
            loss = xp.maximum(loss, (step.magnitudes(basis) / abs(pivots)).max(axis=0))
            multipliers = _rows(values, step.numerator) / _rows(pivots, step.denominator)
            updates = _rows(multipliers, step.left)
            updates *= _rows(values, step.right)
            basis = xp.concatenate([_rows(basis, step.kept), updates])
            found.append(_Found(pivots, multipliers))
        tail = self.tail.factorise(basis)
        log_det = log_det + tail.log_det
        loss = xp.maximum(loss, tail.loss) + 0 * log_det
        return Factorisation(log_det, tail.squares, loss, Eliminated(found, tail.parts))

    def solve(self, parts: Eliminated, noise: Value, offset: float) -> Value:
        xp, x, tail = namespace(noise), noise, self.tail.unknowns

        def put(rows: Array | slice, values: Value) -> Value:
            if xp is pt:
                return x[rows].set(values)
            x[rows] = values
            return x

        x = put(slice(self.size, None), offset)
        if len(tail):
            right = x[tail] - offset * parts.root[:, -1, :-1].T
            x = put(tail, substitute_in(parts.root[:, :-1, :-1], right))
        for step, (pivots, multipliers) in zip(self.rounds[::-1], parts.rounds[::-1]):
            own = _rows(x, step.pivots)
            own *= _rows(1 / xp.sqrt(pivots), step.pivot_class)
            own *= step.inverse_root
            below = _rows(x, step.other)
            below *= _rows(multipliers, step.multiplier)
            own -= multiply_by(step.gather, below)
            x = put(step.pivots, own)
        return x[: self.size + 1]

    def pull(self, parts: Eliminated, gradient: Array) -> Array:
        offsets = np.zeros((self.noise_size - self.size, gradient.shape[1]))
        x, tail = np.vstack([gradient, offsets]), self.tail.unknowns
        for step, (pivots, multipliers) in zip(self.rounds, parts.rounds):
            own, (rows, scatter) = x.take(step.pivots, 0), step.scatter
            below = own.take(step.owner, 0)
            below *= multipliers.take(step.multiplier, 0)
            x[rows] -= scatter @ below
            own *= (1 / np.sqrt(pivots)).take(step.pivot_class, 0)
            own *= step.inverse_root
            x[step.pivots] = own
        if len(tail):
            x[tail] = substitute_in(parts.root[:, :-1, :-1], x[tail], transposed=False)
        return x[: self.size]

    def chosen(self, old: Eliminated, new: Eliminated, is_new: Array) -> Eliminated:
        pick = partial(np.where, is_new)
        rounds = [_Found(*map(pick, b, a)) for a, b in zip(old.rounds, new.rounds)]
        return Eliminated(rounds, np.where(is_new[:, None, None], new.root, old.root))

    def covariances(self, parts: Eliminated, setting: int, rows: Sparse, width: int) -> Array:
        """Substituting forwards gives W with W Wᵀ = rows (AᵀA)⁻¹ rowsᵀ. It is sparse but for the tail."""
        count, white = rows.shape[0], [rows[:, :0]]
        for step, (pivots, multipliers) in zip(self.rounds, parts.rounds):
            own, inside = rows[:, step.pivots], step.other < self.size
            roots = pivots[step.pivot_class, setting] ** -0.5 * step.inverse_root[:, 0]
            white.append(own * roots)
            weights = (step.ratio * multipliers[step.multiplier, setting])[inside]
            at = step.owner[inside], step.other[inside]
            rows = rows - own @ scipy.sparse.csr_array((weights, at), (own.shape[1], self.size))
        root = parts.root[setting, :-1, :-1]
        sparse = scipy.sparse.hstack(white, "csr")
        blocks = diagonal_blocks(partial(solve_lower, root), rows[:, self.tail.unknowns], width)
        # With columns of its own for each block, the sparse product has nothing between blocks.
        own, members = classify(row_of_entries(sparse) // width, sparse.indices)
        apart = scipy.sparse.csr_array((sparse.data, own, sparse.indptr), (count, len(members)))
        within = (apart @ apart.T).tocoo()
        blocks[within.row // width, within.row % width, within.col % width] += within.data
        return blocks
