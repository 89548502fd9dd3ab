"""Coordinates in which the unknowns are nearly standard Normal, whatever θ is.

With sites in place of the likelihoods, the unknowns z given θ would be Gaussian, with a precision
L Lᵀ and a mean L⁻ᵀc. So z = L⁻ᵀ(c + u) has no funnel in (θ, u), and multiplies volumes by
1 / det L. A large crossed design is taken a subset at a time, given the other unknowns.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.gram import Gram, Summands, cross_products
from pymc_conjugate.gaussian.low_rank import LowRank, Updated
from pymc_conjugate.gaussian.normal_equations import cheapest
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.gaussian.solver import PIVOT_LOSS, Problem
from pymc_conjugate.gaussian.sweeps import covering, small_and_large
from pymc_conjugate.graph import Array, Sparse, summing
from pymc_conjugate.graph.kernels import as_operator
from pymc_conjugate.links.joint import Joint
from pymc_conjugate.links.sites import Sites, Stacked
from pymc_conjugate.match import AffineForm

_SOLVES = 6  # for each factorisation, in a usual sweep
_SHARED = 50  # how many times cheaper a sweep is if all chains share one factor
_RIDGE = 1e-9  # of a total's diagonal, which keeps the other rows' Gram matrix definite


class Frame(NamedTuple):
    """The map z = L⁻ᵀ(`centre` + `spread` u) of each chain, and the log of its determinant."""

    factor: Updated
    centre: Array
    spread: Array
    log_volume: Array


class Transport:
    """The plan for factorising the precision of the unknowns `columns`, under any sites.

    Raises `TooExpensive` if its `cost` would be over `budget`. A cost that is `small` beside that
    of the likelihood is not worth the memory and time of loading Numba.
    """

    def __init__(
        self, rows: Rows, stacked: Stacked, columns: Array, budget: float, small: float
    ) -> None:
        form, size = stacked.form, len(columns)
        self.stacked, self.columns, self.is_whole = stacked, columns, size == rows.size
        self.monomials = rows.monomials
        self.varies = bool(rows.monomials.deps)
        self.is_own = np.isin(form.column, columns)
        """Which features have these unknowns."""
        self.by_unknown = as_operator(
            summing(np.searchsorted(columns, form.column[self.is_own]), size)
        )
        self._totals = rows.totals
        self.totals = self.restricted(form.matrix[rows.totals]).matrix.toarray()[..., None]
        """The coefficients of the long rows, which would fill the factor."""
        gram = self.gram(self.restricted(stacked.mixing() @ abs(form.matrix)))
        diagonal = np.arange(size) * (size + 1)
        self.keys = np.union1d(gram.summands.i * size + gram.summands.j, diagonal)
        """Of the entries in the precision's lower triangle, which are the solver's basis."""
        self.diagonal = np.searchsorted(self.keys, diagonal)
        count = len(self.keys)
        entries = Summands(*np.divmod(self.keys, size), np.ones(count), np.arange(count), count)
        share = 1 if self.varies else _SHARED
        problem = Problem.whole(
            form, np.ones(rows.monomials.size), size, costs.LINKED_SWEEPS / share
        )
        problem = problem._replace(solves=_SOLVES)
        solver = cheapest(entries, problem, budget * share, enough=small * share)
        self.solver = LowRank(solver)
        self.width = max(gram.width, solver.width, count)
        self.cost = (gram.cost + costs.SPARSE_ENTRY * len(gram.summands.i) + solver.cost) / share
        """For each chain, of a factorisation and the solves that follow it."""

    @cached_property
    def symmetric(self) -> tuple[Array, Array, Sparse, Sparse]:
        """Each entry's row and column, and the matrices that sum the entries by either."""
        i, j = np.divmod(self.keys, size := len(self.columns))
        return i, j, summing(i, size), summing(j, size)

    def restricted(self, matrix: Sparse) -> AffineForm:
        """The part of some rows that is in these unknowns."""
        return replace(self.stacked.gaussian, matrix=matrix).restricted(
            self.columns, with_offset=False
        )

    def gram(self, form: AffineForm) -> Gram:
        """Without the totals."""
        if len(self._totals):
            form = replace(form, matrix=form.matrix[np.delete(np.arange(len(form)), self._totals)])
        return Gram(form, self.monomials.size, len(self.columns))

    def unknowns(self, frame: Frame, white: Array, others: Array) -> Array:
        """`others`, with this subset at the place of u."""
        noise = np.empty((len(white) + 1, white.shape[1]))
        np.multiply(white, frame.spread, out=noise[:-1])
        noise[:-1] += frame.centre
        unknowns = self.solver.solve(frame.factor, noise)
        if self.is_whole:
            unknowns[-1] = 1
            return unknowns
        others = np.array(np.broadcast_to(others, (len(others), white.shape[1])), order="C")
        others[self.columns] = unknowns[:-1]
        return others

    def pulled_back(self, frame: Frame, gradient: Array) -> Array:
        """A gradient with respect to all the unknowns, as one with respect to u."""
        own = gradient if self.is_whole else gradient[self.columns]
        return self.solver.pull(frame.factor, own) * frame.spread

    def chosen(self, old: Frame, new: Frame, is_new: Array) -> Frame:
        factor = self.solver.chosen(old.factor, new.factor, is_new) if self.varies else old.factor
        return Frame(factor, *(np.where(is_new, b, a) for a, b in zip(old[1:], new[1:])))


def transports(rows: Rows, joint: Joint, budget: float) -> list[Transport]:
    """One for all the unknowns, unless they have crossed factors that are slow to factorise."""
    stacked, everything = Stacked(joint), np.arange(rows.size)
    large = small_and_large(rows)[1]
    small = joint.gradient_cost / 2
    quick = costs.quick_factor(rows.size) + joint.gradient_cost
    if costs.dense_factor(sum(map(len, large[1:]))) > quick:  # which crossing would fill
        pattern = stacked.mixing() @ stacked.form.pattern(rows.size)
        pattern = pattern[np.delete(np.arange(pattern.shape[0]), rows.totals)]
        if sets := covering(cross_products(pattern).tocsr(), rows):
            return [Transport(rows, stacked, columns, budget, small) for columns in sets]
    return [Transport(rows, stacked, everything, budget, small)]


class Surrogate:
    """The Gaussian model that some sites make. Its rows are A z + o, in a transport's unknowns."""

    def __init__(self, transport: Transport, sites: Sequence[Sites]) -> None:
        self.transport = transport
        self.sites = sites
        size = len(transport.columns)
        root, targets = transport.stacked.weighted(sites)
        form, is_own = transport.stacked.form, transport.is_own
        self._own_monomial, matrix = form.monomial[is_own], root @ form.matrix
        self._other_column, self._other_monomial = form.column[~is_own], form.monomial[~is_own]
        inner = transport.restricted(matrix)
        self._gram = transport.gram(inner)
        i, j, weight, position, basis_size = self._gram.summands
        entry = np.searchsorted(transport.keys, i * size + j).clip(max=len(transport.keys) - 1)
        weight = np.where(transport.keys[entry] == i * size + j, weight, 0.0)  # else a dense zero
        shape = len(transport.keys), basis_size
        self._entries = as_operator(scipy.sparse.csr_array((weight, (entry, position)), shape))
        # o is the other features' part of the rows, less the targets. These give Aᵀo by feature.
        self._moments = -(targets @ inner.matrix)[:, None]
        self._across = None if is_own.all() else as_operator(inner.matrix.T @ matrix[:, ~is_own])

    def _by_unknown(self, monomials: Array, by_feature: Array) -> Array:
        return self.transport.by_unknown @ (monomials.take(self._own_monomial, 0) * by_feature)

    def _factorised(self, monomials: Array) -> tuple[Updated, Array]:
        transport = self.transport
        basis = self._entries @ self._gram.basis(monomials)
        totals = [self._by_unknown(monomials, own) for own in transport.totals]
        for total in totals:
            basis[transport.diagonal] += _RIDGE * total**2
        factor, log_det, loss = transport.solver.factorise(basis, totals)
        # Any factor gives a valid map, but that of a subset must also be inverted.
        return factor, np.where(transport.is_whole | (loss < PIVOT_LOSS), -log_det / 2, np.nan)

    @cached_property
    def _fixed(self) -> tuple[Updated, Array]:
        return self._factorised(self.transport.monomials.value[:, None])

    def frame(self, monomials: Array, others: Array) -> Frame:
        """Its volume is NaN where the precision cannot be factorised."""
        factor, log_volume = self._factorised(monomials) if self.transport.varies else self._fixed
        moments = self._moments
        if self._across is not None:
            features = others.take(self._other_column, 0) * monomials.take(self._other_monomial, 0)
            moments = moments + self._across @ features
        centre = -self.transport.solver.pull(factor, self._by_unknown(monomials, moments))
        return Frame(factor, centre, np.ones((1, len(log_volume))), log_volume)

    def log_density(self, monomials: Array, unknowns: Array) -> Array:
        """-|A z + o|² / 2, from the rows themselves."""
        root, targets = self.transport.stacked.weighted(self.sites)
        rows = root @ self.transport.stacked.form.evaluate(monomials, unknowns)
        return ((rows - targets[:, None]) ** 2).sum(axis=0) / -2

    def white(self, frame: Frame, monomials: Array, unknowns: Array) -> Array:
        """The u that gives `unknowns`, from Lᵀz = L⁻¹ L Lᵀ z."""
        transport, own = self.transport, unknowns[self.transport.columns]
        product = self._precision_times(monomials, own)
        return (transport.solver.pull(frame.factor, product) - frame.centre) / frame.spread

    def _precision_times(self, monomials: Array, z: Array) -> Array:
        transport = self.transport
        basis = self._entries @ self._gram.basis(monomials)
        i, j, by_row, by_column = transport.symmetric
        product = by_row @ (basis * z.take(j, 0)) + by_column @ (basis * z.take(i, 0))
        product -= basis[transport.diagonal] * z
        for total in (self._by_unknown(monomials, own) for own in transport.totals):
            product += total * ((total * z).sum(axis=0) + _RIDGE * total * z)
        return product
