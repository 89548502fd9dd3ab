"""A tensor that is affine in a vector of unknowns, with coefficients that may vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Sparse, Value, multiply_by
from pymc_conjugate.graph.classes import classify, rank_in_group, row_of_entries

OFFSET = -1
"""The column of the terms that involve no unknown."""
MOST_ENTRIES = 250_000_000


def _guard(entries: float) -> None:
    if entries > MOST_ENTRIES:
        raise Declined(f"its design would have {entries:.1e} entries")


@dataclass(frozen=True)
class AffineForm:
    """Row r is the sum over features f of ``matrix[r, f] * monomial[f] * unknown[column[f]]``.

    The matrix is constant. All that varies is in the monomials, of which there are usually few.
    """

    matrix: Sparse
    column: Array
    monomial: Array

    @classmethod
    def one_per_row(cls, weights: Array, features: Array, column: Array, monomial: Array) -> Self:
        kept = weights != 0
        pointers = np.concatenate([[0], np.cumsum(kept)])
        parts = weights[kept], features[kept], pointers
        return cls(scipy.sparse.csr_array(parts, (len(weights), len(column))), column, monomial)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def evaluate(self, monomials: Value, unknowns: Value) -> Value:
        """The rows, with settings along the last axis. A last unknown multiplies the offsets."""
        features = unknowns[self.column]
        if self.monomial.any():
            features = features * monomials[self.monomial]
        return multiply_by(self.matrix, features)

    def at_setting(self, monomials: Array, size: int) -> Sparse:
        """The matrix of the `size` unknowns and then the offset, for one vector of monomials."""
        merge = monomials[self.monomial], self.column % (size + 1), np.arange(len(self.column) + 1)
        return self.matrix @ scipy.sparse.csr_array(merge, (len(self.column), size + 1))

    def pattern(self, size: int) -> Sparse:
        """The same, but positive wherever an unknown may have a coefficient."""
        ones = np.ones(self.monomial.max(initial=0) + 1)
        return replace(self, matrix=abs(self.matrix)).at_setting(ones, size)[:, :-1]

    def restricted(self, columns: Array, with_offset: bool) -> AffineForm:
        """With the other unknowns at zero, and `columns` renumbered from zero."""
        is_offset = self.column == OFFSET
        kept = np.flatnonzero(np.isin(self.column, columns) | (with_offset & is_offset))
        column = np.where(is_offset, OFFSET, np.searchsorted(columns, self.column))
        matrix = self.matrix if len(kept) == len(column) else self.matrix[:, kept]
        return AffineForm(matrix, column[kept], self.monomial[kept])

    def with_entries(
        self, data: Array, features: Array, column: Array, monomial: Array
    ) -> AffineForm:
        """The same rows and pattern, with other entries."""
        parts = data, features, self.matrix.indptr
        return AffineForm(scipy.sparse.csr_array(parts, (len(self), len(column))), column, monomial)

    def pruned(self) -> AffineForm:
        """Without the features that no row uses."""
        features, members = classify(self.matrix.indices)
        used = self.matrix.indices[members]
        return self.with_entries(self.matrix.data, features, self.column[used], self.monomial[used])

    def take(self, rows: Array) -> AffineForm:
        _guard(np.diff(self.matrix.indptr)[rows].sum())
        taken = replace(self, matrix=self.matrix[rows])
        return taken.pruned() if taken.matrix.nnz < len(self.column) else taken

    def left_multiplied(self, operator: Sparse) -> AffineForm:
        products = np.diff(self.matrix.indptr)[operator.indices].sum()
        _guard(min(products, operator.shape[0] * len(self.column)))
        return replace(self, matrix=operator @ self.matrix)

    def scaled(self, weights: Array) -> AffineForm:
        """Each row times a constant. A zero weight removes the row's terms."""
        if weights.size == 1 and weights.item() == 1:
            return self
        matrix = self.matrix.copy()
        lengths = np.diff(matrix.indptr)
        matrix.data *= weights.item() if weights.size == 1 else np.repeat(weights, lengths)
        matrix.eliminate_zeros()
        return replace(self, matrix=matrix)

    def __add__(self, other: AffineForm) -> AffineForm:
        a, b = on_common_features([self, other])
        return replace(a, matrix=a.matrix + b.matrix)

    def substituted(self, change: Sparse) -> AffineForm:
        """The form in new unknowns v, where the old ones are ``change @ v``.

        The last row and column of `change` stand for the offset.
        """
        last = change.shape[1] - 1
        terms = change[self.column]
        old = row_of_entries(terms)
        features, members = classify(terms.indices, self.monomial[old])
        column = np.where(terms.indices[members] == last, OFFSET, terms.indices[members])
        shape = len(self.column), len(members)
        mapping = scipy.sparse.csr_array((terms.data, features, terms.indptr), shape)
        return AffineForm(self.matrix @ mapping, column, self.monomial[old[members]])

    def cumulative(self, length: int) -> AffineForm:
        """Running sums within consecutive groups of `length` rows, at the cost of the result."""
        entries = self.matrix.tocsc()
        row = entries.indices
        feature = np.repeat(np.arange(len(self.column)), np.diff(entries.indptr))
        run = classify(feature, row // length)[0]
        sums = pd.Series(entries.data).groupby(run).cumsum().to_numpy()
        continues = np.append(run[1:] == run[:-1], False)
        ends = np.where(continues, np.append(row[1:], 0), (row // length + 1) * length)
        spans = np.where(np.abs(sums) > 1e-14 * np.abs(entries.data), ends - row, 0)
        _guard(spans.sum())
        at = np.repeat(row, spans) + rank_in_group(spans), np.repeat(feature, spans)
        matrix = scipy.sparse.csr_array((np.repeat(sums, spans), at), self.matrix.shape)
        return replace(self, matrix=matrix)


def shifted_by(centre: Array) -> Sparse:
    """The change of unknowns that measures them from `centre`."""
    size = len(centre)
    at = np.arange(size), np.full(size, size)
    shift = scipy.sparse.csr_array((centre, at), (size + 1, size + 1))
    return shift + scipy.sparse.eye_array(size + 1)


def on_common_features(forms: Sequence[AffineForm]) -> list[AffineForm]:
    column = np.concatenate([form.column for form in forms])
    monomial = np.concatenate([form.monomial for form in forms])
    features, members = classify(column, monomial)
    _guard(5 * len(members))
    column, monomial = column[members], monomial[members]
    renumbered = np.split(features, np.cumsum([len(form.column) for form in forms])[:-1])
    return [
        form.with_entries(form.matrix.data, new[form.matrix.indices], column, monomial)
        for form, new in zip(forms, renumbered)
    ]


def stack(forms: Sequence[AffineForm]) -> AffineForm:
    """The rows of several forms. Equal features merge, also within a single form."""
    forms = on_common_features(forms)
    return replace(forms[0], matrix=scipy.sparse.vstack([form.matrix for form in forms], "csr"))
