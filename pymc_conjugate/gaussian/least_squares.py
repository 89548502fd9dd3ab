"""Solve a problem by its fastest solver, and by the slow one at the settings where that fails."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.dense import pieces
from pymc_conjugate.gaussian.normal_equations import Factoriser, NormalEquations, cheapest
from pymc_conjugate.gaussian.orthogonal import Orthogonal
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.gaussian.row_space import RowSpace
from pymc_conjugate.gaussian.solver import PIVOT_LOSS, Problem, Solver, TooExpensive
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.match import AffineForm

type Piece = tuple[Array | slice, Solver, object]  # some settings, their solver and its parts


def _fastest(problem: Problem, budget: float, factoriser: Factoriser) -> RowSpace | NormalEquations:
    with suppress(TooExpensive):
        return RowSpace(problem, budget)
    return NormalEquations(problem, budget, factoriser)


class LeastSquares:
    """Raises `TooExpensive` if one factorisation would take over `budget`."""

    def __init__(self, problem: Problem, budget: float) -> None:
        self.problem = problem
        self.solver = _fastest(problem, budget, cheapest)
        self._slow: dict[bool, Orthogonal] = {}

    def slow(self, keep_rows: bool = False) -> Orthogonal:
        if keep_rows not in self._slow:
            try:
                budget = costs.LONGEST_FACTORISATION
                self._slow[keep_rows] = Orthogonal(self.problem, budget, keep_rows)
            except TooExpensive:
                reason = "its design is too large and ill-conditioned to factorise accurately"
                raise Declined(reason) from None
        return self._slow[keep_rows]

    @np.errstate(all="ignore")
    def solved(self, monomials: Array, hurried: bool = False) -> Solution:
        """If `hurried`, the determinant is NaN where it would need the slow solver."""
        log_det, squares, loss, parts = self.solver.factorise(monomials)
        found: list[Piece] = [(slice(None), self.solver, parts)]
        [failed] = np.nonzero(~(loss < PIVOT_LOSS))
        log_det[failed] = np.nan
        failed = failed[np.isfinite(monomials[:, failed] ** 2).all(axis=0)]
        if len(failed) and self.problem.size and not hurried:
            for some in pieces(failed, self.slow().width):
                factor = self.slow().factorise(monomials[:, some])
                log_det[some], squares[:, some] = factor.log_det, factor.squares
                found.append((some, self.slow(), factor.parts.for_solving()))
        return Solution(self, monomials, log_det, squares, found)


@dataclass(frozen=True)
class Solution:
    """For each setting of the `monomials`. Of the `pieces`, later ones replace the first."""

    source: LeastSquares
    monomials: Array
    log_det: Array
    squares: Array
    pieces: list[Piece]

    @np.errstate(all="ignore")
    def unknowns(self, noise: Array, offset: float = 1.0) -> Array:
        """As `Solver.solve`."""
        (_, solver, parts), *slow = self.pieces
        if slow and len(self.log_det) == 1:
            (_, solver, parts), slow = slow[0], []
        accurate = [(at, other.solve(own, noise[:, at], offset)) for at, other, own in slow]
        x = solver.solve(parts, noise, offset)
        for at, values in accurate:
            x[:, at] = values
        return x

    def noise(self, rng: Rng, draws: int) -> Array:
        return rng.standard_normal((self.source.solver.noise_size, draws))

    @cached_property
    def mean(self) -> Array:
        return self.unknowns(np.zeros((self.source.solver.noise_size, len(self.log_det))))

    @property
    def residuals(self) -> Array:
        return self.source.problem.form.evaluate(self.monomials, self.mean)

    @np.errstate(all="ignore")
    def write_covariances(self, result: Array, some: list[Piece], form: AffineForm) -> None:
        size, width = self.source.problem.size, result.shape[-1]
        for at, solver, parts in some if size else ():
            for place, setting in enumerate(np.arange(len(result))[at]):
                rows = form.at_setting(self.monomials[:, setting], size)[:, :-1]
                result[setting] = solver.covariances(parts, place, rows, width)

    def covariances(self, form: AffineForm, width: int) -> Array:
        """With settings first: the covariance within each `width` consecutive rows of `form`."""
        result = np.zeros((len(self.log_det), len(form) // width, width, width))
        self.write_covariances(result, self.pieces, form)
        return result


class InGraph:
    """A graph cannot change its solver from one setting to the next.

    So it takes the slow one, unless that is far slower and the fast one seems sound. The residuals
    are those of the problem's own rows only if `keep_rows`.
    """

    def __init__(self, problem: Problem, budget: float, keep_rows: bool) -> None:
        self.problem = problem
        fast = (NormalEquations if keep_rows else _fastest)(problem, budget, Rounds)
        self.solver: Solver = fast
        with np.errstate(all="ignore"), suppress(TooExpensive):
            sound = fast.factorise(problem.reference[:, None]).loss[0] < PIVOT_LOSS / 1e4
            affordable = costs.CHEAP / 3 + 20 * fast.cost if sound else costs.LONGEST_FACTORISATION
            if problem.size:
                self.solver = Orthogonal(problem, affordable, keep_rows)
        self._keep_rows = keep_rows

    @property
    def rounds(self) -> int:
        """Each adds to the time that PyTensor takes to compile."""
        return len(getattr(getattr(self.solver, "cholesky", self.solver), "rounds", ()))

    def __call__(self, monomials: TensorVariable) -> TensorVariable:
        """The log determinant, the sums of squares and any residuals, end to end."""
        log_det, squares, loss, parts = self.solver.factorise(settings := monomials[:, None])
        results = [pt.where(loss < PIVOT_LOSS, log_det, np.nan)[None], squares]
        if self._keep_rows and isinstance(self.solver, Orthogonal):
            results.append(parts.residuals)
        elif self._keep_rows:
            mean = self.solver.solve(parts, pt.zeros((self.solver.noise_size, 1)), 1.0)
            results.append(self.problem.form.evaluate(settings, mean))
        return pt.concatenate(results)[:, 0]
