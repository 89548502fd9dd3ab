"""The density of each observation of a Gaussian block, given the other data.

Let an observation's standardised rows have the residual e at the posterior mean, where their
posterior covariance is its *leverage* H. A replicate of it has the residual e and the covariance
V = I + H. Without it in the data, its density has the same squares eᵀV⁻¹e with V = I - H, and the
determinant the other way up. If a scale latent multiplies the rows, those squares are its statistic.
"""

from functools import cached_property

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate.update import Sign, Updates
from pymc_conjugate.gaussian.latent import LatentGaussian
from pymc_conjugate.gaussian.least_squares import Solution
from pymc_conjugate.gaussian.rows import Span, log_weights, tag_table, without_scales
from pymc_conjugate.gaussian.spreads import Spreads
from pymc_conjugate.graph import Array, Expr, Routine, as_expr, core
from pymc_conjugate.graph.special import log_det
from pymc_conjugate.match import Products
from pymc_conjugate.rules.base import Params

_LEAST_SPREAD = 1e-6  # below this, I - H has lost too many digits to be found by subtraction
_NO_SPREAD = 1e-28  # what rounding leaves, where one row alone identifies a variable


class Leverages:
    """For the observations of `span`, each of `width` rows: e as `residual`, and I - H."""

    def __init__(self, gaussian: LatentGaussian, span: Span, products: Products) -> None:
        self.gaussian, self.span, self.products = gaussian, span, products
        self.width = width = span.shape[-1] if span.residuals.joint else 1
        self._rows = np.r_[span.rows]
        self._form = gaussian.rows.form.take(self._rows)
        count = len(self._rows)
        cost = costs.PYTENSOR_CALL + costs.DRAW * count * width
        routine = Routine("leverages", self._run, cost=cost)
        both = core.call(routine, [gaussian.rows.monomials], (count * (1 + width),))
        self.residual = both[:count].reshape(-1, width, 1)
        self.unexplained = both[count:].reshape(-1, width, width)

    @cached_property
    def _spreads(self) -> Spreads:
        return Spreads(self.gaussian.plan(), self._form, self.width)

    def _covariances(self, solution: Solution) -> Array:
        if self.gaussian.varies:
            return self._spreads(solution)
        return solution.covariances(self._form, self.width)

    def _run(self, monomials: Array) -> Array:
        distinct, inverse = np.unique(monomials, axis=0, return_inverse=True)
        solution, width = self.gaussian.at(distinct), self.width
        residuals = solution.residuals[self._rows].T.reshape(len(distinct), -1, width, 1)
        spreads = np.eye(width) - self._covariances(solution)
        cancelled = np.diagonal(spreads, axis1=-2, axis2=-1).min(axis=-1) < _LEAST_SPREAD
        for i in np.flatnonzero(cancelled.any(axis=1)):
            at, slow = cancelled[i], solution.source.slow(keep_rows=True)
            residuals[i, at], spread = slow.left_out(distinct[i], self._rows.reshape(-1, width)[at])
            spreads[i, at] = np.where(abs(spread) < _NO_SPREAD, 0.0, spread)
        flat = [x.reshape(len(distinct), -1) for x in (residuals, spreads)]
        return np.hstack(flat)[inverse.ravel()]

    def log_density(self, updates: Updates, sign: Sign) -> Expr:
        span, width, rows, residual = self.span, self.width, self.gaussian.rows, self.residual
        spread = self.unexplained if sign < 0 else 2 * np.eye(width) - self.unexplained
        solved = residual / spread if width == 1 else core.inverse(spread) @ residual
        squares = (residual * solved).sum((-2, -1))
        weight, tags = without_scales(span.weight, tag_table(self.products, rows.scales))
        constant = core.broadcast(log_weights(self.products, weight) + span.extra, span.shape)
        group = self.gaussian.groups.of_row[span.rows][::width]
        terms = [
            constant.reshape(-1, width).sum(-1),
            -sign * (np.log(spread[:, 0, 0]) if width == 1 else log_det(spread)) / 2,
            core.where(group == 0, -squares / 2, 0.0),
        ]
        power = np.zeros(len(group))
        for p, tag in tags:
            power += p * np.broadcast_to(tag >= 0, span.shape).reshape(-1, width).sum(-1)
        for scale, at in zip(rows.scales, core.positions_in(rows.scales)):
            own = np.flatnonzero((group > at.flat[0]) & (group <= at.flat[-1] + 1))
            which = group[own] - 1 - at.flat[0]
            if rows.wishart is None:
                statistics: Params = power[own] / updates[scale].family.q, squares[own] / 2
            else:
                which, statistics = which // width**2, (1.0, (residual @ solved.mT)[own])
            change = updates[scale].change(which, statistics, sign)
            terms.append(change.summed_into(as_expr(own), len(group)))
        batch = span.shape[:-1] if span.residuals.joint else span.shape
        return core.add_all(terms).reshape(*batch)
