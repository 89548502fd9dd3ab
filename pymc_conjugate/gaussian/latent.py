"""Gaussian latents given the hyperparameters: their integral, their mean and their draws.

Row r enters the log density as -ρ[r]² / 2, where ρ = A u + o.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.gaussian.least_squares import LeastSquares, Solution
from pymc_conjugate.gaussian.normal_equations import NormalEquations
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.gaussian.scales import find_groups
from pymc_conjugate.gaussian.solver import Problem
from pymc_conjugate.gaussian.sweeps import Sweeps
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, Value
from pymc_conjugate.graph.special import LOG_2PI
from pymc_conjugate.read import Network, quoted

_FIXED_EVALUATIONS = 20  # what drawing from one factor is like


def log_integral(rows: Rows, log_constant: Value, log_det: Value, squares: Value) -> Value:
    return log_constant + rows.log_jacobian + (rows.size * LOG_2PI - log_det - squares) / 2


class Conditional(NamedTuple):
    """The latents given a batch of hyperparameters, with any scale latents at 1."""

    rows: Rows
    point: Point
    draws: int
    solution: Solution

    @property
    def log_integral(self) -> Array:
        [constant] = Program([self.rows.log_constant])(self.point, self.draws)
        log_det = self.solution.log_det
        squares = self.solution.squares.sum(axis=0)
        return log_integral(self.rows, constant, log_det, squares)

    @property
    def mean(self) -> Point:
        return self.rows.latents_at(self.solution.monomials, self.solution.mean)

    def from_white(self, noise: Array) -> Point:
        """The affine map that makes draws of standard Normal `noise`, which it may overwrite."""
        return self.rows.latents_at(self.solution.monomials, self.solution.unknowns(noise))

    def draw(self, rng: Rng) -> Point:
        return self.from_white(self.solution.noise(rng, self.draws))


class LatentGaussian:
    """Raises `Declined` unless the scale latents of `rows` can follow the unknowns out."""

    def __init__(self, rows: Rows, network: Network) -> None:
        self.rows = rows
        self.network = network
        self.groups = find_groups(rows)
        self.varies = bool(rows.monomials.deps)
        self._solver: LeastSquares | None = None

    @cached_property
    def _monomials(self) -> Program:
        return Program([self.rows.monomials])

    @cached_property
    def problem(self) -> Problem:
        """Its reference is a typical point with no special coincidences."""
        monomials, groups = self.rows.monomials, self.groups
        point = self.network.nearby(monomials.deps, np.random.default_rng(0), 1)
        if not np.isfinite(reference := self._monomials(point, 1)[0][0]).all():
            reference = np.nan_to_num(monomials.value, nan=1.0)
        evaluations = costs.EVALUATIONS if self.varies else _FIXED_EVALUATIONS
        grouping = groups.of_row, groups.of_column, groups.count
        return Problem(self.rows.form, reference, *grouping, evaluations, precise=not self.varies)

    def plan(self, budget: float = costs.LONGEST_FACTORISATION) -> LeastSquares:
        """Raises `TooExpensive` if there is no solver yet, and none within `budget`."""
        self._solver = self._solver or LeastSquares(self.problem, budget)
        return self._solver

    @cached_property
    def sweeps(self) -> Sweeps:
        return Sweeps(self.rows, self.problem)

    @cached_property
    def _fixed(self) -> Solution:
        return self.plan().solved(self.problem.reference[:, None])

    def at(self, monomials: Array, hurried: bool = False) -> Solution:
        """For a batch of monomials, with draws first."""
        return self.plan().solved(monomials.T.copy(), hurried) if self.varies else self._fixed

    def given(self, point: Point, draws: int) -> Conditional:
        [monomials] = self._monomials(point, draws)
        return Conditional(self.rows, point, draws, self.at(monomials))

    def require_identified(self, flat: Sequence[Expr]) -> None:
        """The data must pin down every direction of the latents whose priors are `flat`."""
        ranges = [np.r_[self.rows.columns[x]] for x in flat]
        columns = np.concatenate(ranges)
        reference = self.problem.reference
        form = self.rows.form.restricted(columns, with_offset=False)
        problem = Problem.whole(form, reference, len(columns), 1)
        if NormalEquations(problem, costs.LONGEST_FACTORISATION).typical_loss < 1e12:
            return
        if len(columns) <= 2000:  # name only those that the free direction involves
            design = form.at_setting(reference, len(columns))[:, :-1]
            gram = (design.T @ design).toarray()
            norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
            direction = np.linalg.eigh(gram / np.outer(norms, norms))[1][:, 0]
            parts = np.split(np.abs(direction), np.cumsum([len(r) for r in ranges])[:-1])
            flat = [x for x, part in zip(flat, parts) if part.max(initial=0) > 1e-4]
        if any(v.dtype.kind != "f" for v in self.rows.monomials.deps):
            raise Declined("it is not identified for every value of the discrete variables", flat)
        raise InvalidModelError(
            f"The posterior is improper: the data do not identify {quoted(flat)}, whose prior is "
            "flat. Remove a redundant term, or use a proper prior."
        )
