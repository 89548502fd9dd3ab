"""The Gaussian block: linear-Gaussian latents, integrated out together.

`gaussian.solver` derives the integral, which needs log det AᵀA and each group's sum of squares S.
Group 0 has no scale latent, and goes into `log_base`. Each other group is a Gamma kernel of one
element τ of a scale, as `gaussian.scales` shows. Its statistics are the power of τ that the
normalising constants leave after the integral, and S / 2. For a Wishart precision, S is the matrix
of the residuals' cross-products.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.eliminate.leverage import Leverages
from pymc_conjugate.eliminate.term import Families, Summary, Term
from pymc_conjugate.eliminate.update import Sign, Updates
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.fixed import FixedRows
from pymc_conjugate.gaussian.latent import LatentGaussian, log_integral
from pymc_conjugate.gaussian.least_squares import InGraph
from pymc_conjugate.gaussian.rows import Rows, build_rows, readings, unknowns_shape
from pymc_conjugate.gaussian.scales import rescaled
from pymc_conjugate.graph import Array, Expr, Point, Rng, Routine, Sparse, Value, as_expr, core
from pymc_conjugate.graph.classes import corners
from pymc_conjugate.match import OFFSET, Products
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.rules.base import Family, Params
from pymc_conjugate.rules.gaussian import Gaussian

_ROUNDING = 1e-13  # a number this far below another has three digits left in their sum


class Layout(NamedTuple):
    """A block's latents, and its choice of unknowns."""

    variables: Sequence[Expr]
    scales: Sequence[Expr]
    basis: Sparse

    def rows(self, gaussians: Mapping[Factor, Gaussian], network: Network) -> Rows:
        """Of `gaussians` alone."""
        latents, scales = ([network.owner[x] for x in xs] for xs in (self.variables, self.scales))
        means = {f: Gaussian([], mean=prior.mean) for f, prior in readings(latents).items()}
        products = Products(network.ranges)
        return build_rows({**means, **gaussians}, latents, scales, products, basis=self.basis)

    def term(self, factors: Sequence[Factor], network: Network) -> BlockTerm:
        gaussians = readings(factors)
        return BlockTerm(gaussians, self.rows(gaussians, network), Products(network.ranges))


class BlockTerm(Term):
    """The integral of `gaussians` over the unknowns of `rows`."""

    def __init__(
        self, gaussians: Mapping[Factor, Gaussian], rows: Rows, products: Products
    ) -> None:
        self.gaussians, self.rows, self.products = gaussians, rows, products
        self.factors = list(gaussians)
        self.variables = list(rows.columns)
        self.conjugates = rows.scales
        self.network = self.factors[0].network
        self.layout = Layout(self.variables, rows.scales, rows.basis)
        self.recipe = self.layout.term
        self._leverages: dict[Factor, Leverages] = {}

    @cached_property
    def gaussian(self) -> LatentGaussian:
        return LatentGaussian(self.rows, self.network)

    def require_identified(self) -> None:
        if flat := [x for x in self.variables if not self.gaussians[self.network.owner[x]].proper]:
            self.gaussian.require_identified(flat)

    def in_graph(self, budget: float = costs.LONGEST_FACTORISATION) -> InGraph:
        form = self.rows.form
        offsets_vary = len(np.unique(form.monomial[form.column == OFFSET])) > len(self.rows.spans)
        problem = self.gaussian.problem._replace(precise=offsets_vary)
        return InGraph(problem, budget, keep_rows=self.rows.wishart is not None)

    def _solved(self, hurried: bool) -> Expr:
        """The log determinant, each group's sum of squares and, for a Wishart, the residuals."""
        solver = self.gaussian.plan().solver
        with_residuals = self.rows.wishart is not None

        def run(monomials: Array) -> Array:
            solution = self.gaussian.at(monomials, hurried)
            extra = [solution.residuals] if with_residuals else []
            return np.vstack([solution.log_det, solution.squares, *extra]).T

        name, cost, width = "the Gaussian integral", solver.cost, solver.width
        routine = Routine(name, run, lambda monomials: self.in_graph()(monomials), cost, width)
        size = 1 + self.gaussian.groups.count + with_residuals * len(self.rows.form)
        return core.call(routine, [self.rows.monomials], (size,))

    @cached_property
    def _integral(self) -> Expr:
        return self._solved(hurried=False)

    @cached_property
    def shortcuts(self) -> dict[Expr, Expr]:
        """Stand-ins for nodes of the marginal, which are NaN where they would need the slow solver."""
        return {self._integral: self._solved(hurried=True)} if self.gaussian.varies else {}

    @cached_property
    def log_base(self) -> Expr:  # type: ignore[override]
        log_det, squares = self._integral[0], self._integral[1]
        value = log_integral(self.rows, self.rows.log_constant, log_det, squares)
        return core.where(self.lost_in_rounding, np.nan, value)

    @cached_property
    def _rounding(self) -> tuple[Expr, Array]:
        """For each group, the sum of squares that rounding its offsets could give by itself, and
        how many terms that is spread over."""
        form, groups = self.rows.form, self.gaussian.groups
        features = np.flatnonzero(form.column == OFFSET)
        offsets = form.matrix[:, features].tocoo()
        at = groups.of_row[offsets.row], form.monomial[features][offsets.col]
        shape = groups.count, self.rows.monomials.size
        sums = scipy.sparse.csr_array(((_ROUNDING * offsets.data) ** 2, at), shape)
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

    def exponent(self, scale: Expr) -> float | None:
        """The power of `scale` that is a precision, if the data show it."""
        power = self.gaussian.groups.offset_power.get(scale)
        return None if power is None else 2 * power

    def statistics(self, latent: Expr, family: Family) -> Params:
        groups, scales = self.gaussian.groups, self.rows.scales
        at = core.positions_in(scales)[scales.index(latent)]
        used = np.bincount(groups.of_column, groups.column_power, groups.count)[1:]
        power = (self.rows.scale_powers - used)[at]
        if self.rows.wishart is None:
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

    def draw(self, point: Point, rng: Rng, draws: int, density: bool) -> Value:
        if not self.variables:
            return 0.0
        rows = self.rows
        conditional = self.gaussian.given(point, draws)
        if not rows.scales and not density:
            point.update(conditional.draw(rng))
            return 0.0
        solution = conditional.solution
        noise = solution.unknowns(solution.noise(rng, draws), offset=0.0)
        unknowns, log_density = solution.mean + noise, np.zeros(draws)
        if rows.scales:
            groups, mean = self.gaussian.groups, solution.mean
            unknowns[:-1], log_density = rescaled(rows, groups, point, mean[:-1], noise[:-1])
        if density:
            squares = (rows.form.evaluate(solution.monomials, noise) ** 2).sum(axis=0)
            log_density -= log_integral(rows, 0.0, solution.log_det, -squares)
        point.update(rows.latents_at(solution.monomials, unknowns))
        return log_density

    def pointwise(self, factor: Factor, updates: Updates, sign: Sign) -> Expr | None:
        if (span := self.rows.only_span(factor)) is None:
            return None
        if factor not in self._leverages:
            self._leverages[factor] = Leverages(self.gaussian, span, self.products)
        return self._leverages[factor].log_density(updates, sign)

    def summary(self, families: Families) -> FixedRows:
        observed = {factor: own for factor, own in self.gaussians.items() if not factor.free}
        rows = self.layout.rows(observed, self.network) if self.variables else self.rows
        return FixedRows.of(rows).compressed()

    def holding(self, summary: Summary) -> BlockTerm:
        assert isinstance(summary, FixedRows)
        priors = {factor: own for factor, own in self.gaussians.items() if factor.free}
        rows = summary.after(self.layout.rows(priors, self.network))
        return BlockTerm(self.gaussians, rows, self.products)

    def taken_over(self, summary: Summary, earlier: Term, families: Families) -> FixedRows:
        assert isinstance(summary, FixedRows) and isinstance(earlier, BlockTerm)
        if any(t.rows.basis.nnz > t.rows.size for t in (self, earlier)):
            raise Declined("its effects are summed over the groups")
        columns = corners(
            *([unknowns_shape(t.network.owner[x]) for x in t.variables] for t in (earlier, self))
        )
        tags = corners(*([z.shape for z in t.conjugates] for t in (earlier, self)))
        return summary.renumbered(columns, tags, len(self.rows.scale_powers))
