"""Conditional least-squares problems, for designs too large to factorise whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from pymc_conjugate.gaussian.gram import Gram, cross_products
from pymc_conjugate.gaussian.least_squares import PIVOT_LOSS, LeastSquares
from pymc_conjugate.gaussian.rounds import Cholesky, Factorisation, with_entries
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.kernels import Array, Sparse
from pymc_conjugate.match.form import OFFSET, AffineForm

_SMALL = 40  # unknowns that cost little in every subset


def restricted(form: AffineForm, columns: Array, with_offset: bool) -> AffineForm:
    """`form` with the other unknowns at zero, and `columns` renumbered from zero."""
    features = np.flatnonzero(
        np.isin(form.column, columns) | (with_offset & (form.column == OFFSET))
    )
    column = form.column[features]
    column = np.where(column == OFFSET, OFFSET, np.searchsorted(columns, column))
    return AffineForm(form.matrix[:, features], column, form.monomial[features])


class Subset:
    """Some of the unknowns, given the rest."""

    def __init__(
        self, form: AffineForm, gram: Any, columns: Array, monomials: int, budget: float
    ) -> None:
        self.columns, size = columns, len(columns)
        own = np.isin(form.column, columns)
        self._own_monomial, self._rest_monomial = form.monomial[own], form.monomial[~own]
        self._rest_column = form.column[~own]
        self._across, self._among = gram[own][:, ~own], gram[~own][:, ~own]
        inner = restricted(form, columns, with_offset=False)
        features = np.arange(len(inner.column))
        self._by_unknown = scipy.sparse.csr_array(
            (np.ones(len(features)), (inner.column, features)), (size, len(features))
        )
        self._gram = Gram(inner.matrix, inner.column, inner.monomial, monomials, size)
        # The rest enter as offsets, whose products with everything are appended to the basis.
        joined = with_entries(self._gram.terms, np.full(size + 1, size), np.arange(size + 1))
        self.cholesky = Cholesky(joined, np.zeros(size, np.intp), 1, 10_000, budget)
        self.cost = self.cholesky.cost + self._gram.cost + self._across.nnz + self._among.nnz

    def integrate(self, monomials: Array, unknowns: Array) -> tuple[Array, Factorisation]:
        """The log of the integral over the subset, up to a constant, for each column of both."""
        rest = unknowns.take(self._rest_column, 0) * monomials.take(self._rest_monomial, 0)
        moments = self._by_unknown @ (monomials.take(self._own_monomial, 0) * (self._across @ rest))
        squares = np.einsum("fb,fb->b", rest, self._among @ rest)
        factor = self.cholesky.factorise(
            np.concatenate([self._gram.basis(monomials), moments, squares[None]])
        )
        return np.where(
            factor.loss < PIVOT_LOSS, -(factor.log_det + factor.squares[0]) / 2, np.nan
        ), factor

    def redraw(self, factor: Factorisation, unknowns: Array, rng: Any) -> None:
        noise = rng.standard_normal((len(self.columns) + 1, unknowns.shape[1]))
        unknowns[self.columns] = self.cholesky.solve(factor, noise)[:-1]


def _islands(pattern: Sparse, variables: Sequence[Array], size: int) -> Sparse:
    """An indicator for each of `variables` in each group of their unknowns that rows connect."""
    columns = np.concatenate([np.zeros(0, int), *variables])
    owner = np.repeat(np.arange(len(variables)), [len(v) for v in variables])
    _, island = scipy.sparse.csgraph.connected_components(
        pattern[columns][:, columns], directed=False
    )
    _, members = classify(island, owner)
    shared = np.bincount(island[members]) > 1
    if shared.sum() < 2:  # the intercept does this for a design in one piece
        return scipy.sparse.csr_array((size, 0))
    kept = shared[island]
    shift, members = classify(island[kept], owner[kept])
    return scipy.sparse.csr_array(
        (np.ones(len(shift)), (columns[kept], shift)), (size, len(members))
    )


class Sweeps:
    """Overlapping subsets that cover the unknowns, each cheap to factorise.

    `variables` lists the unknowns of each latent. Small latents, such as the intercept, are in
    every subset, and a large one shares its subset with those that it is nested in.
    """

    def __init__(
        self, form: AffineForm, reference: Array, variables: Sequence[Array], budget: float
    ) -> None:
        size = sum(map(len, variables))
        by_size = sorted(variables, key=len)
        count = int(
            np.searchsorted(
                np.cumsum([len(v) * (1 + 100 * (len(v) > 8)) for v in by_size]), _SMALL, "right"
            )
        )
        small, large = (
            np.sort(np.concatenate([np.zeros(0, int), *by_size[:count]])),
            by_size[count:][::-1],
        )
        self.change = self._conditioning(form, reference, small, size)
        form = form.substituted(self.change)
        gram = cross_products(form.matrix).tocsr()
        features = np.arange(len(form.column))
        merge = scipy.sparse.csr_array(
            (np.ones(len(features)), (form.column % (size + 1), features)),
            (size + 1, len(features)),
        )
        pattern = merge @ abs(gram) @ merge.T
        self.subsets: list[Subset] = []
        covered = np.zeros(size, dtype=bool)
        for seed in large:
            if not covered[seed].all():
                members = [seed]
                for other in large:
                    sparse = (
                        pattern[m][:, other].nnz <= 2 * max(len(m), len(other)) for m in members
                    )
                    if other is not seed and all(sparse):
                        members.append(other)
                columns = np.sort(np.concatenate([small, *members]))
                covered[columns] = True
                self.subsets.append(Subset(form, gram, columns, len(reference), budget))
        self.islands = _islands(pattern, large, size)
        """Columns that each move one variable's levels on one island of the design."""
        self._shifts = None
        if self.islands.shape[1]:
            self._shifts = self._island_subset(form, small, len(reference), budget)
        self.cost = sum(s.cost for s in (*self.subsets, self._shifts) if s is not None)

    def _island_subset(
        self, form: AffineForm, small: Array, monomials: int, budget: float
    ) -> Subset:
        """Its unknowns are the small latents, and after all the others, each island's shifts."""
        size, count = self.islands.shape
        identity = scipy.sparse.eye_array(size)
        extended = form.substituted(
            scipy.sparse.block_array(
                [[identity, self.islands, None], [None, None, [[1.0]]]], format="csr"
            )
        )
        gram = cross_products(extended.matrix).tocsr()
        return Subset(extended, gram, np.append(small, size + np.arange(count)), monomials, budget)

    def shift_islands(self, monomials: Array, unknowns: Array, rng: np.random.Generator) -> None:
        """On an island the data fix only the sum of crossed effects, so that one factor's levels
        cannot move unless the other's do. This redraws how the sum is shared, in place."""
        if self._shifts is None:
            return
        size, count = self.islands.shape
        extended = np.insert(unknowns, [size] * count, 0.0, axis=0)
        integral, factor = self._shifts.integrate(monomials, extended)
        self._shifts.redraw(factor, extended, rng)
        moved = extended[:size] + self.islands @ extended[size:-1]
        unknowns[:size] = np.where(np.isfinite(integral), moved, unknowns[:size])

    @staticmethod
    def _conditioning(form: AffineForm, reference: Array, small: Array, size: int) -> Any:
        """Decorrelate and centre the small latents, as the whole problem's solver would."""
        groups = np.zeros(len(form), np.intp), np.zeros(len(small), np.intp)
        inner = LeastSquares(restricted(form, small, True), reference, *groups, 1, 1, np.inf).change
        change = scipy.sparse.eye_array(size + 1, format="lil")
        if inner is not None:
            at = np.append(small, size)
            change[np.ix_(at, at)] = inner.toarray()
        return change.tocsr()
