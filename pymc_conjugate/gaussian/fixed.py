"""Replace many rows by few, so that a summary of data does not grow with them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import Array, Sparse, as_expr, summing
from pymc_conjugate.graph.classes import classify, rank_in_group, row_hashes, row_of_entries
from pymc_conjugate.match import AffineForm


def packed(matrix: Sparse, kinds: Array) -> tuple[Sparse, Array]:
    """Rows with the same cross-products: each kind's, if they outnumber their columns, by QR.

    Also returns the kind of each new row.
    """
    row = row_of_entries(matrix)
    slot, members = classify(kinds[row], matrix.indices)
    order = np.lexsort((matrix.indices[members], kinds[row[members]]))
    heights = np.bincount(kinds)
    widths = np.bincount(kinds[row[members]], minlength=len(heights))
    local_column = np.empty(len(order), np.intp)
    local_row = np.empty(len(kinds), np.intp)
    local_column[order] = rank_in_group(widths)
    local_row[np.argsort(kinds, kind="stable")] = rank_in_group(heights)
    columns = matrix.indices[members][order]
    first = np.cumsum(widths) - widths
    tall = heights > widths
    parts, new_kinds = [matrix[~tall[kinds]]], [kinds[~tall[kinds]]]
    # Kinds of the same width and similar height are padded, and factorised together.
    shape = widths * 64 + np.ceil(np.log2(np.maximum(heights, 1))).astype(int)
    for code in np.unique(shape[tall & (widths > 0)]):
        chosen = tall & (shape == code)
        width, entries = code // 64, chosen[kinds[row]]
        dense = np.zeros((chosen.sum(), heights[chosen].max(), width))
        own, number = row[entries], np.cumsum(chosen) - 1
        at = number[kinds[own]], local_row[own], local_column[slot[entries]]
        dense[at] = matrix.data[entries]
        roots = np.linalg.qr(dense, "r")
        slots = first[chosen, None, None] + np.arange(width)
        indices = np.broadcast_to(columns[slots], roots.shape)
        new_kinds.append(np.repeat(np.flatnonzero(chosen), width))
        pointers = np.arange(len(roots) * width + 1) * width
        stored = roots.ravel(), indices.ravel(), pointers
        parts.append(scipy.sparse.csr_array(stored, (len(pointers) - 1, matrix.shape[1])))
    result = scipy.sparse.vstack(parts, "csr")
    result.eliminate_zeros()
    return result, np.concatenate(new_kinds)


_FEW_FEATURES = 128


@dataclass(frozen=True)
class FixedRows:
    """Like `Rows`, with no hyperparameters. With a Wishart, each `width` consecutive rows are a vector."""

    matrix: Sparse
    features: Array
    """Their columns, tags and powers, as three rows."""
    log_constant: float
    scale_powers: Array
    width: int

    @classmethod
    def of(cls, rows: Rows) -> Self:
        width = 1 if rows.wishart is None else rows.wishart.shape[-1]
        features = np.array([rows.form.column, rows.tag, rows.power])
        constant = rows.log_constant
        return cls(rows.form.matrix, features, float(constant.value), rows.scale_powers, width)

    def after(self, rows: Rows) -> Rows:
        """`rows`, and then these."""
        both = FixedRows.of(rows).stacked(self)
        column, tag = both.features[:2].astype(int)
        constant = as_expr(both.log_constant)
        rows = replace(rows, spans=[], log_constant=constant, scale_powers=both.scale_powers)
        form = AffineForm(both.matrix, column, np.zeros_like(column))
        return replace(rows, form=form, tag=tag, power=both.features[2])

    def stacked(self, other: Self) -> Self:
        features = np.hstack([self.features, other.features])
        feature, members = classify(*features)
        matrix = scipy.sparse.block_diag([self.matrix, other.matrix], "csr")
        matrix = (matrix @ summing(feature, len(members)).T).tocsr()
        constant = self.log_constant + other.log_constant
        powers = self.scale_powers + other.scale_powers
        return type(self)(matrix, features[:, members], constant, powers, self.width)

    def compressed(self) -> Self:
        """As few rows as have the same cross-products."""
        features = self.features.shape[1]
        tag = self.features[1].astype(int)
        if not self.matrix.nnz:
            return self
        wide = self.matrix.reshape((-1, self.width * features)).tocsr()
        if wide.shape[1] <= _FEW_FEATURES:  # rows of one scale can all be mixed
            keys = np.full(wide.shape[0], -1)
            np.maximum.at(keys, row_of_entries(wide), tag[wide.indices % features])
        else:
            keys = row_hashes(wide, np.ones(wide.nnz))
        fewer, _ = packed(wide, classify(keys)[0])
        return replace(self, matrix=fewer.reshape((-1, features)).tocsr())

    def __add__(self, other: Self) -> Self:
        return self.stacked(other).compressed()

    def emptied(self) -> Self:
        powers = 0 * self.scale_powers
        return type(self)(self.matrix[:0, :0], self.features[:, :0], 0.0, powers, self.width)

    def renumbered(self, columns: Array, tags: Array, scales: int) -> Self:
        """With the unknowns, and the elements of the scales, at these places among more."""
        column, tag = self.features[:2].astype(int)  # in which -1 stands for none
        features = np.array(
            [np.append(columns, -1)[column], np.append(tags, -1)[tag], self.features[2]]
        )
        return replace(
            self, features=features, scale_powers=np.bincount(tags, self.scale_powers, scales)
        )
