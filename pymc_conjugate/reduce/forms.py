"""Rows that are sums of products of the pieces' elements, with the data as coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Ranges, Sparse, summing
from pymc_conjugate.graph.classes import classify, row_hashes
from pymc_conjugate.match import OFFSET, AffineForm, Products
from pymc_conjugate.match.affine import Affine
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.match.monomials import UNIT, Monomials


@dataclass(frozen=True)
class Forms:
    """Each row has a number for each *slot*: the sum of ``matrix[row, f] * product[f]`` over the
    features f of that slot. Row f of `exponents` has the power of each element in product f."""

    matrix: Sparse
    exponents: Sparse
    slot: Array

    @classmethod
    def empty(cls, rows: int, elements: int) -> Self:
        new = scipy.sparse.csr_array
        return cls(new((rows, 0)), new((0, elements)), np.zeros(0, int))

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def _joined(self, other: Self, matrix: Sparse) -> Self:
        """`matrix` has the features of both, of which equal ones are merged."""
        exponents = scipy.sparse.vstack([self.exponents, other.exponents], "csr")
        slot = np.append(self.slot, other.slot)
        feature, members = classify(row_hashes(exponents, exponents.data), slot)
        matrix = (matrix @ summing(feature, len(members)).T).tocsr()
        return type(self)(matrix, exponents[members], slot[members])

    def beside(self, other: Self) -> Self:
        return self._joined(other, scipy.sparse.hstack([self.matrix, other.matrix], "csr"))

    def above(self, other: Self) -> Self:
        shape = len(self) + len(other), len(self.slot) + len(other.slot)
        a, b = self.matrix, other.matrix
        indices = np.append(a.indices, b.indices + a.shape[1])
        ends = np.append(a.indptr, b.indptr[1:] + a.nnz)
        return self._joined(
            other, scipy.sparse.csr_array((np.append(a.data, b.data), indices, ends), shape)
        )

    def take(self, rows: Array) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def scaled(self, weights: Array) -> Self:
        """Each row times its weight."""
        return replace(self, matrix=scipy.sparse.diags_array(weights, format="csr") @ self.matrix)

    def only(self, features: Array) -> Self:
        return type(self)(self.matrix[:, features], self.exponents[features], self.slot[features])

    def apart_from_constant(self, slot: int) -> tuple[Self, Array]:
        """The rows without the constant term of a slot, and that term."""
        is_constant = (self.slot == slot) & (np.diff(self.exponents.indptr) == 0)
        return self.only(np.flatnonzero(~is_constant)), self.matrix @ (1.0 * is_constant)

    def renumbered(self, elements: Array, count: int) -> Self:
        """For `count` elements, among which those until now are at the positions `elements`."""
        return replace(self, exponents=(self.exponents @ summing(elements, count).T).tocsr())


class Expander:
    """For expressions in which variables, the `pieces`, stand for the pieces."""

    def __init__(self, pieces: Sequence[Expr], ranges: Ranges) -> None:
        self.pieces, self.products = pieces, Products(ranges)
        for piece in pieces:  # so that element i is atom i + 1
            self.products.atoms.of(piece)
        self.count = sum(piece.size for piece in pieces)

    def _affine(self, x: Expr) -> Affine:
        """In as many of the pieces as `x` allows, largest first. The others multiply those."""
        structure, chosen = linearity([x]), set[Expr]()
        for piece in sorted(self.pieces, key=lambda piece: -piece.size):
            if piece in x.deps and structure.is_affine_in(chosen | {piece}):
                chosen.add(piece)
        affine = Affine(Monomials(self.products), chosen, np.zeros(self.count + 1, bool))
        for piece in chosen:
            identity = scipy.sparse.eye_array(piece.size, format="csr")
            atoms = self.products.atoms.of(piece).ravel()
            affine.forms[piece] = AffineForm(identity, atoms, np.full(piece.size, UNIT))
        return affine

    def _forms(self, x: Expr, slot: int) -> Forms:
        affine = self._affine(x)
        form = affine.of(x).pruned()
        exponents = affine.monomials.exponents(form.monomial)
        for source in self.products.atoms.sources_of(exponents.indices):
            if source not in self.pieces:
                why = f"data meet the variables inside {source.description}"
                raise Declined(f"{why} (if they only index them, apply that before the index)")
        [linear] = np.nonzero(form.column != OFFSET)
        at = linear, form.column[linear]
        exponents += scipy.sparse.csr_array((np.ones(len(linear)), at), exponents.shape)
        if not np.isfinite(form.matrix.data).all():
            raise Declined("its design is not finite")
        return Forms(form.matrix, exponents[:, 1 : self.count + 1], np.full(len(form.column), slot))

    def forms(self, slots: Sequence[Expr], rows: int) -> Forms:
        """Each of `slots` has an element for each row."""
        each = (self._forms(x, slot) for slot, x in enumerate(slots))
        return reduce(Forms.beside, each, Forms.empty(rows, self.count))
