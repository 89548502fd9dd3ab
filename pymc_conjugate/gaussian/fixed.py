"""Rows with no hyperparameters, kept in a size that does not grow with the data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymc_conjugate.gaussian.packing import packed
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph.classes import classify, row_hashes, row_of_entries, summing
from pymc_conjugate.graph.core import as_expr
from pymc_conjugate.graph.kernels import Array, Sparse
from pymc_conjugate.match.form import AffineForm

_FEW_FEATURES = 128


@dataclass(frozen=True)
class FixedRows:
    """The fields are those of `Rows`. With a Wishart, each `width` consecutive rows are a vector."""

    matrix: Sparse
    column: Array
    tag: Array
    power: Array
    log_constant: float
    scale_powers: Array
    width: int

    @classmethod
    def of(cls, rows: Rows) -> FixedRows:
        width = 1 if rows.wishart is None else rows.wishart.shape[-1]
        constant = float(rows.log_constant.value)
        return cls(
            rows.form.matrix,
            rows.form.column,
            rows.tag,
            rows.power,
            constant,
            rows.scale_powers,
            width,
        )

    def after(self, rows: Rows) -> Rows:
        """`rows`, and then these."""
        both = FixedRows.of(rows).stacked(self)
        form = AffineForm(both.matrix, both.column, np.zeros_like(both.column))
        return replace(
            rows, form=form, tag=both.tag, power=both.power, spans=[],
            log_constant=as_expr(both.log_constant), scale_powers=both.scale_powers,
        )  # fmt: skip

    def stacked(self, other: FixedRows) -> FixedRows:
        keys = [
            np.append(self.column, other.column),
            np.append(self.tag, other.tag),
            np.append(self.power, other.power),
        ]
        features, members = classify(*keys)
        matrix = (
            scipy.sparse.block_diag([self.matrix, other.matrix], "csr")
            @ summing(features, len(members)).T
        )
        column, tag, power = (key[members] for key in keys)
        constant, powers = (
            self.log_constant + other.log_constant,
            self.scale_powers + other.scale_powers,
        )
        return FixedRows(matrix.tocsr(), column, tag, power, constant, powers, self.width)

    def compressed(self) -> FixedRows:
        """As few rows as have the same cross-products."""
        features = len(self.column)
        if not self.matrix.nnz:
            return self
        wide = self.matrix.reshape((-1, self.width * features)).tocsr()
        if wide.shape[1] <= _FEW_FEATURES:  # rows of one scale can all be mixed
            keys = np.full(wide.shape[0], -1)
            np.maximum.at(keys, row_of_entries(wide), self.tag[wide.indices % features])
        else:
            keys = row_hashes(wide, np.ones(wide.nnz))
        return replace(
            self, matrix=packed(wide, classify(keys)[0])[0].reshape((-1, features)).tocsr()
        )

    def __add__(self, other: FixedRows) -> FixedRows:
        return self.stacked(other).compressed()

    def emptied(self) -> FixedRows:
        none, powers = self.column[:0], 0 * self.scale_powers
        return FixedRows(self.matrix[:0, :0], none, none, self.power[:0], 0.0, powers, self.width)
