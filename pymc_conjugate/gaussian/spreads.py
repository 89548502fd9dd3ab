"""The posterior covariances of many rows, at many settings.

A row's variance is the sum of the squares of what each element of the noise adds to it. Elements
that reach different rows, like those of different groups, can be followed in one pass. So a
hierarchy takes a few passes however many groups it has.
"""

import numpy as np

from pymc_conjugate.gaussian.dense import pieces
from pymc_conjugate.gaussian.least_squares import LeastSquares, Solution
from pymc_conjugate.gaussian.solver import Solver
from pymc_conjugate.graph import Array, summing
from pymc_conjugate.match import AffineForm

_FEW_PASSES, _FEW_PRODUCTS = 20, 2e6  # past both, it is quicker to take the settings one by one


@np.errstate(all="ignore")
def _passes(source: LeastSquares, form: AffineForm, width: int) -> list[list[int]] | None:
    """Sets of elements of the noise, of which no two reach the same `width` rows."""
    solver: Solver = source.solver
    problem, count = source.problem, len(form) // width
    most = max(_FEW_PASSES, _FEW_PRODUCTS / max(form.matrix.nnz, 1))
    parts = solver.factorise(problem.reference[:, None]).parts
    pattern = summing(np.arange(len(form)) // width, count) @ form.pattern(problem.size)
    passes: list[list[int]] = []
    taken = np.zeros((0, count), bool)
    for elements in pieces(np.arange(solver.noise_size), max(count, solver.noise_size)):
        noise = np.zeros((solver.noise_size, len(elements)))
        noise[elements, np.arange(len(elements))] = np.nan  # which no small weight can hide
        reached = pattern @ np.isnan(solver.solve(parts, noise, 0.0))[:-1]
        for element, rows in zip(elements, map(np.flatnonzero, reached.T)):
            if taken[:, rows].any(axis=1).all():
                passes.append([])
                taken = np.vstack([taken, np.zeros(count, bool)])
            first_free = np.argmin(taken[:, rows].any(axis=1))
            passes[first_free].append(element)
            taken[first_free, rows] = True
            if len(passes) > most:
                return None
    return passes


class Spreads:
    """As `Solution.covariances`, for solutions of `source`."""

    def __init__(self, source: LeastSquares, form: AffineForm, width: int) -> None:
        self._form, self._width = form, width
        self._passes = _passes(source, form, width) if source.problem.size else []

    @np.errstate(all="ignore")
    def __call__(self, solution: Solution) -> Array:
        form = self._form
        width = self._width
        settings = len(solution.log_det)
        if self._passes is None:
            return solution.covariances(form, width)
        (_, solver, parts), *slow = solution.pieces
        result = np.zeros((len(form) // width, width, width, settings))
        for elements in self._passes:
            noise = np.zeros((solver.noise_size, settings))
            noise[elements] = 1
            rows = form.evaluate(solution.monomials, solver.solve(parts, noise, 0.0))
            rows = rows.reshape(-1, width, 1, settings)
            result += rows * rows.swapaxes(1, 2)
        by_setting = np.moveaxis(result, -1, 0)
        solution.write_covariances(by_setting, slow, form)
        return by_setting
