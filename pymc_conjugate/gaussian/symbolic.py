"""A least-squares problem as a differentiable PyTensor graph."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pymc_conjugate import costs
from pymc_conjugate.gaussian.least_squares import fastest
from pymc_conjugate.gaussian.normal_equations import NormalEquations
from pymc_conjugate.gaussian.orthogonal import Orthogonal
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.gaussian.solver import PIVOT_LOSS, Problem, Solver, TooExpensive


class InGraph:
    """A graph cannot change its solver from one setting to the next.

    So it takes the slow one, unless that is far slower and the fast one seems sound. The residuals
    are those of the problem's own rows only if `keep_rows`.
    """

    def __init__(self, problem: Problem, budget: float, keep_rows: bool) -> None:
        self.problem = problem
        fast = (
            NormalEquations(problem, budget, Rounds)
            if keep_rows
            else fastest(problem, budget, Rounds)
        )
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
