"""The Gaussian block: linear-Gaussian latents, integrated out together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.gaussian.least_squares import LeastSquares, Solution, at_setting, evaluate
from pymc_conjugate.gaussian.rounds import TooExpensive
from pymc_conjugate.gaussian.rows import Rows, is_matrix
from pymc_conjugate.gaussian.scales import find_groups, require_kronecker
from pymc_conjugate.gaussian.sweeps import Sweeps, restricted
from pymc_conjugate.graph import core
from pymc_conjugate.graph.core import Expr, Point, as_expr
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.op import Routine
from pymc_conjugate.graph.program import Program
from pymc_conjugate.graph.special import LOG_2PI, log_det
from pymc_conjugate.match.form import OFFSET
from pymc_conjugate.read.network import Factor, quoted
from pymc_conjugate.rules.base import Family
from pymc_conjugate.rules.gaussian import Gaussian

EVALUATIONS = 10_000
"""How often a fit with hyperparameters factorises, roughly."""
_LARGEST_COST = 1e11  # a dense factor of about 17,000 rows, or 2 GB
_ROUNDING = 1e-13  # a number this far below another has three digits left in their sum


class BlockTerm:
    """The integral of `gaussians` over the unknowns of `rows`, as a kernel of the scale `latents`."""

    def __init__(
        self, gaussians: Mapping[Factor, Gaussian], rows: Rows, scales: Sequence[Expr]
    ) -> None:
        self.gaussians, self.rows, self.latents = gaussians, rows, list(scales)
        self.factors = list(gaussians)
        self.network = self.factors[0].network
        self.variables = list(rows.columns)
        self.groups = find_groups(rows, scales)
        self.wishart = next((z for z in scales if is_matrix(z, self.network)), None)
        if self.wishart is not None:
            if len(scales) > 1:
                raise Declined("it shares its Gaussian terms with another scale", scales)
            require_kronecker(rows, self.groups, self.wishart)
        self.varies = bool(rows.monomials.deps)
        self._solver: LeastSquares | None = None

    @cached_property
    def program(self) -> Program:
        return Program([self.rows.monomials])

    @cached_property
    def reference(self) -> Array:
        """The monomials at a typical point with no special coincidences."""
        monomials = self.rows.monomials
        if not self.varies:
            return monomials.value
        point = self.network.nearby(monomials.deps, np.random.default_rng(0), 1)
        nearby = self.program(point, 1)[0][0]
        return nearby if np.isfinite(nearby).all() else np.nan_to_num(monomials.value, nan=1.0)

    def solver(self, budget: float = _LARGEST_COST) -> LeastSquares:
        """Raises `TooExpensive` if one factorisation would take over `budget` nanoseconds."""
        if self._solver is None:
            groups, evaluations = self.groups, EVALUATIONS if self.varies else 20
            self._solver = LeastSquares(
                self.rows.form, self.reference, groups.of_row, groups.of_column, groups.count,
                evaluations, budget,
            )  # fmt: skip
        return self._solver

    @cached_property
    def sweeps(self) -> Sweeps:
        """Raises `TooExpensive` unless the latents split into cheap subsets."""
        variables = [np.arange(c.start, c.stop) for c in self.rows.columns.values()]
        return Sweeps(self.rows.form, self.reference, variables, 1e6 + 1000 * self.rows.size)

    def require_identified(self) -> None:
        """The data must pin down every direction in which the priors are flat."""
        owner, rows = self.network.owner, self.rows
        flat = [x for x in self.variables if not self.gaussians[owner[x]].proper]
        if not flat:
            return
        ranges = [np.arange(rows.size)[rows.columns[x]] for x in flat]
        columns = np.concatenate(ranges)
        form = restricted(rows.form, columns, with_offset=False)
        zeros = np.zeros(len(form), np.intp), np.zeros(len(columns), np.intp)
        with np.errstate(all="ignore"):
            if (
                LeastSquares(form, self.reference, *zeros, 1, 1, _LARGEST_COST).reference_loss
                < 1e12
            ):
                return
        if len(columns) <= 2000:
            design = at_setting(form, self.reference, len(columns))[:, :-1]
            gram = (design.T @ design).toarray()
            norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
            direction = np.linalg.eigh(gram / np.outer(norms, norms))[1][:, 0]
            parts = np.split(np.abs(direction), np.cumsum([len(r) for r in ranges])[:-1])
            flat = [x for x, part in zip(flat, parts) if part.max(initial=0) > 1e-4]
        if any(v.dtype.kind != "f" for v in rows.monomials.deps):
            raise Declined("it is not identified for every value of the discrete variables", flat)
        raise InvalidModelError(
            f"The posterior is improper: the data do not identify {quoted(flat)}, whose prior is "
            "flat. Remove a redundant term, or use a proper prior."
        )

    @cached_property
    def _fixed_solution(self) -> Solution:
        with np.errstate(all="ignore"):
            return self.solver().factorise(self.rows.monomials.value[:, None], precise=True)

    def solve(self, monomials: Array) -> Solution:
        """For a batch of monomials, with draws first."""
        if not self.varies:
            return self._fixed_solution
        with np.errstate(all="ignore"):
            return self.solver().factorise(np.ascontiguousarray(monomials.T))

    def residuals(self, solution: Solution) -> Array:
        mean = self.solver().draw(solution, None, len(solution.log_det))
        return evaluate(self.rows.form, solution.monomials, mean)

    @cached_property
    def _integral(self) -> Expr:
        """The log determinant, each group's sum of squares and, for a Wishart, the residuals."""
        try:
            solver = self.solver()
        except TooExpensive:
            raise Declined("its factorisation would not fit in memory", self.variables) from None
        form, with_residuals = self.rows.form, self.wishart is not None
        offsets_vary = len(np.unique(form.monomial[form.column == OFFSET])) > len(self.rows.spans)

        def run(monomials: Array) -> Array:
            solution = self.solve(monomials)
            extra = [self.residuals(solution)] if with_residuals else []
            return np.concatenate([solution.log_det[None], solution.squares, *extra]).T

        def build(monomials: Any) -> Any:
            log_det, squares, residuals = solver.symbolic(
                monomials[:, None], offsets_vary, with_residuals
            )
            return pt.concatenate([log_det[None], squares, *[residuals] * with_residuals])[:, 0]

        routine = Routine("the Gaussian integral", run, build, solver.cost, solver.width)
        size = 1 + self.groups.count + with_residuals * len(form)
        return core.call(routine, [self.rows.monomials], (size,))

    @cached_property
    def log_base(self) -> Expr:
        rows, integral = self.rows, self._integral
        volume = rows.log_jacobian + rows.size * LOG_2PI / 2
        value = rows.log_constant + volume - (integral[0] + integral[1]) / 2
        return core.where(self.lost_in_rounding, np.nan, value)

    @cached_property
    def _rounding(self) -> tuple[Expr, Array]:
        """For each group, the sum of squares that rounding its offsets could give by itself, and
        how many terms that is spread over."""
        form, groups = self.rows.form, self.groups
        features = np.flatnonzero(form.column == OFFSET)
        offsets = form.matrix[:, features].tocoo()
        at = groups.of_row[offsets.row], form.monomial[features][offsets.col]
        sums = scipy.sparse.csr_array(
            ((_ROUNDING * offsets.data) ** 2, at), (groups.count, self.rows.monomials.size)
        )
        return (self.rows.monomials**2).mapped_by(sums), np.bincount(at[0], minlength=groups.count)

    @cached_property
    def lost_in_rounding(self) -> Expr:
        """Whether the noise is so small that the data's last digits would pass for it."""
        squares, counts = self._rounding
        return squares[0] > counts[0]

    @cached_property
    def unsolved(self) -> Expr:
        """Whether the solver, rather than the model's own arithmetic, has failed."""
        defined = core.all_true(abs(self.rows.monomials) < np.inf)
        return defined & (self.lost_in_rounding | ~(abs(self._integral[0]) < np.inf))

    def exponent(self, latent: Expr) -> float | None:
        """The power of `latent` that is a precision, if the data show it."""
        power = self.groups.offset_power.get(latent)
        return None if power is None else 2 * power

    def _elements(self, latent: Expr) -> Array:
        return core.positions_in(self.latents)[self.latents.index(latent)]

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]:
        groups, at = self.groups, self._elements(latent)
        used = np.bincount(groups.of_column, groups.column_power, groups.count)[1:]
        power = (self.rows.scale_powers - used)[at]
        if self.wishart is None:
            squares = self._integral[2:]
            squares = core.where(squares < self._rounding[0][1:] / 100, 0.0, squares)
            return as_expr(power / family.q), squares[at] / 2
        size = latent.shape[-1]
        vectors = self._integral[1 + groups.count :].reshape(-1, size)
        outer = vectors.reshape(-1, size, 1) * vectors.reshape(-1, 1, size)
        first = groups.of_row.reshape(-1, size).max(axis=1) - 1  # empty rows have no group
        bins = np.maximum(first, 0)[:, None] + np.arange(size * size)
        scatter = outer.ravel().summed_into(as_expr(bins.ravel()), latent.size)
        return as_expr(2 * power[..., 0, 0] / size), scatter.reshape(*latent.shape)

    def _rescaled(self, point: Point, mean: Array, noise: Array) -> tuple[Array, Array]:
        """The unknowns given the scales, from their mean and noise at scale 1, and the log
        determinant of the map back to that noise."""
        groups, draws = self.groups, noise.shape[1]
        if self.wishart is not None:
            size = self.wishart.shape[-1]
            which = (groups.of_column[::size] - 1) // (size * size)
            precisions = point[self.wishart].reshape(draws, -1, size, size)
            roots = np.linalg.inv(np.linalg.cholesky(precisions)).mT[:, which]
            spread = roots @ noise.T.reshape(draws, -1, size, 1)
            return mean + spread.reshape(draws, -1).T, log_det(precisions)[:, which].sum(axis=1) / 2
        scales = np.concatenate(
            [np.ones((1, draws)), *(point[z].reshape(draws, -1).T for z in self.latents)]
        )
        powers = [np.full(z.size, groups.offset_power.get(z, 0.0)) for z in self.latents]
        k, e = (
            np.concatenate([[0.0], *powers])[groups.of_column, None],
            groups.column_power[:, None],
        )
        logs = np.log(scales)[groups.of_column]
        return mean * np.exp((k - e) * logs) + noise * np.exp(-e * logs), (e * logs).sum(axis=0)

    def values(self, monomials: Array, unknowns: Array) -> Point:
        """The latents, given unknowns with draws last and a last row of ones."""
        point = {}
        for x, form in self.rows.values.items():
            plain = self._plain[x]
            flat = unknowns[self.rows.columns[x]] if plain else evaluate(form, monomials, unknowns)
            point[x] = flat.T.reshape(unknowns.shape[1], *x.shape)
        return point

    @cached_property
    def _plain(self) -> dict[Expr, bool]:
        """Which latents are their own unknowns."""
        return {
            x: form.matrix.nnz == len(form) == np.ptp([(c := self.rows.columns[x]).start, c.stop])
            and (form.matrix.data == 1).all()
            and not form.monomial.any()
            and (form.column[form.matrix.indices] == np.arange(c.start, c.stop)).all()
            for x, form in self.rows.values.items()
        }

    def draw(self, point: Point, rng: Any, draws: int, density: bool = False) -> tuple[Point, Any]:
        """Draw the latents given the hyperparameters and scales, with their log density if asked."""
        if not self.variables:
            return {}, 0.0
        solver = self.solver()
        solution = self.solve(self.program(point, draws)[0])
        if not self.latents and not density:
            return self.values(solution.monomials, solver.draw(solution, rng, draws)), None
        mean, noise = (
            solver.draw(solution, None, len(solution.log_det)),
            solver.draw(solution, rng, draws, 0.0),
        )
        unknowns, log_density = mean + noise, np.zeros(draws)
        if self.latents:
            unknowns[:-1], log_density = self._rescaled(point, mean[:-1], noise[:-1])
        if density:
            squares = (evaluate(self.rows.form, solution.monomials, noise) ** 2).sum(axis=0)
            log_density += (
                solution.log_det - squares - self.rows.size * LOG_2PI
            ) / 2 - self.rows.log_jacobian
        return self.values(solution.monomials, unknowns), log_density
