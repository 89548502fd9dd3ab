"""The rows of a likelihood, with equal ones merged, in pieces that stay in the processor's cache."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Expr, Point, Sparse
from pymc_conjugate.graph.classes import classify, row_hashes
from pymc_conjugate.graph.kernels import cost_of
from pymc_conjugate.links.formula import Formula
from pymc_conjugate.match.rowwise import RowFunction

_MOST_ROWS = 4096


class Design:
    """A constant matrix of features, with its well-filled columns dense."""

    def __init__(self, matrix: Sparse) -> None:
        self._rows = rows = matrix.shape[0]
        used, counts = np.unique_counts(matrix.indices)
        is_dense = counts > rows / 10
        if rows * (~is_dense).sum() < 10 * counts[~is_dense].sum() + 2000:
            is_dense[:] = True
        dense, sparse = used[is_dense], used[~is_dense]
        self.blocks: list[tuple[Array, Array | Sparse]] = [(dense, matrix[:, dense].toarray())]
        if len(sparse):
            self.blocks = [(sparse, matrix[:, sparse]), *self.blocks[: len(dense)]]
        self._transposed = [(at, block.T) for at, block in self.blocks]
        self.cost = sum(
            cost_of(block) + costs.PASS / 2 * (rows + len(at)) for at, block in self.blocks
        )

    def times(self, features: Array) -> Array:
        first, *others = (block @ features.take(at, 0) for at, block in self.blocks)
        for other in others:
            first += other
        return first

    def add_transposed(self, slopes: Array, into: Array) -> None:
        for at, block in self._transposed:
            into[at] += block @ slopes

    def matrix(self, features: int) -> Sparse:
        found = [(at, scipy.sparse.coo_array(block)) for at, block in self.blocks]
        row, feature, value = zip(*((own.row, at[own.col], own.data) for at, own in found))
        at = np.concatenate(row, dtype=np.int32), np.concatenate(feature, dtype=np.int32)
        return scipy.sparse.csr_array((np.concatenate(value), at), (self._rows, features))


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows with one `formula`. Each stands for `counts` equal ones."""

    formula: Formula
    counts: Array
    designs: Sequence[Design]
    """One for each predictor."""
    data: Point
    parameters: Point
    """For each, its positions in a setting's parameters."""

    def __len__(self) -> int:
        return len(self.counts)

    def inputs(self, features: Array, parameters: Array, checked: bool = False) -> Point:
        formula = self.formula
        needed = self.designs if checked else self.designs[: formula.width]
        found = {x: design.times(features) for x, design in zip(formula.predictors, needed)}
        for x, at in self.parameters.items():
            found[x] = parameters.take(at, 0).astype(x.dtype, copy=False)
        return found | self.data

    def values(self, features: Array, parameters: Array) -> Array:
        inputs = self.inputs(features, parameters, checked=True)
        return self.formula.value(inputs, (len(self), features.shape[1]))

    def add_gradient(self, features: Array, parameters: Array, into: Array) -> None:
        slopes = self.formula.forces(self.inputs(features, parameters), (len(self), into.shape[1]))
        for design, own in zip(self.designs, slopes):
            design.add_transposed(own * self.counts[:, None] if self.is_merged else own, into)

    @cached_property
    def is_merged(self) -> bool:
        return bool(self.counts.max() > 1)


def _each_row(positions: Array, rows: Array) -> Array:
    return positions[rows] if len(positions) > 1 else positions.repeat(len(rows))


def pieces_of(
    function: RowFunction, design: Sparse, first_row: Mapping[Expr, int],
    first_parameter: Mapping[Expr, int],
) -> Iterator[Piece]:  # fmt: skip
    """Each predictor's node starts at its `first_row` of `design`."""
    formula = Formula(function)
    everything = np.arange(function.count)
    columns = [function.predictors[x] for x in formula.predictors]
    rows = [first_row[node] + _each_row(positions, everything) for node, positions in columns]
    parameters = {x: first_parameter[c.node] + c.positions for x, c in function.parameters.items()}
    keys = [*function.data.values(), *(at for at in parameters.values() if len(at) > 1)]
    for own in rows:
        chunks = (design[some] for some in np.array_split(own, math.ceil(len(own) / 65536)))
        keys.append(np.concatenate([row_hashes(chunk, chunk.data) for chunk in chunks]))
    kinds, members = classify(*keys or [0 * everything])
    counts = np.bincount(kinds) * 1.0
    if len(members) > 0.9 * function.count:  # weighting would cost more than merging saves
        members, counts = everything, np.ones(function.count)
    order = np.arange(len(members))
    if rows and len(members) > _MOST_ROWS:  # a piece then has few of the groups
        order = np.argsort(_rarest_features(design)[rows[0][members]], kind="stable")
    for some in np.array_split(order, math.ceil(len(order) / _MOST_ROWS)):
        own = members[some]
        yield Piece(
            formula, counts[some], [Design(design[at[own]]) for at in rows],
            {x: values[own, None] for x, values in function.data.items()},
            {x: at[own] if len(at) > 1 else at for x, at in parameters.items()},
        )  # fmt: skip


def _rarest_features(design: Sparse) -> Array:
    """For each row, a number for that of its features which the fewest rows have."""
    rank = np.argsort(np.argsort(np.bincount(design.indices), kind="stable")).astype(np.int32)
    return np.minimum.reduceat(np.append(rank[design.indices], 0), design.indptr[:-1])
