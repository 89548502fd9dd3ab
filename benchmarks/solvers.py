"""The package's two sparse factorisations beside CHOLMOD, on the same Gram matrices."""

from functools import partial

import numpy as np

from benchmarks import models
from benchmarks.measure import nanoseconds, table, timed
from pymc_conjugate import costs
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.normal_equations import NormalEquations
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.plan.planner import collapsing_plan

CASES = {
    "Exam scores": models.exam_scores,
    "Varying slopes, 100 groups": models.varying_slopes,
    "Varying slopes, 2,000 groups": partial(models.varying_slopes, 100_000, 2000),
    "Random walk, 500 steps": models.random_walk,
    "Crossed, 100 × 100": models.crossed,
    "A weight by row, 2,000 groups": partial(models.varying_slopes, 20_000, 2000, uneven=True),
    "CAR, 50 × 50": partial(models.grid_map, 50),
}


def gram_of(model):
    """A model's problem, and its Gram matrix."""
    problem = collapsing_plan(model).parts[0].blocks[0].gaussian.problem
    return problem, NormalEquations(problem, np.inf)._gram


def measured(kind, problem, gram):
    """The solver, nanoseconds to plan it and for each setting, and a log determinant."""
    kind(gram.summands, problem, np.inf)
    solver, planning = timed(kind, gram.summands, problem, np.inf)
    count = int(np.clip(costs.BATCH_ELEMENTS // max(solver.width, gram.width), 1, 2000))
    basis = gram.basis(np.repeat(problem.reference[:, None], count, axis=1))
    each = nanoseconds(solver.factorise, basis) / count
    return solver, 1e9 * planning, each, solver.factorise(basis)[0][0]


def run(folder):
    from benchmarks.peers import Cholmod  # which fitting the costs does not need

    rows = []
    for case, build in CASES.items():
        problem, gram = gram_of(build())
        found = [measured(kind, problem, gram) for kind in (Rounds, Columns, Cholmod)]
        np.testing.assert_allclose([log_det for *_, log_det in found], found[0][-1], rtol=1e-9)
        chosen = type(NormalEquations(problem, np.inf).cholesky).__name__
        cells = [f"{plan / 1e6:,.0f} / {each / 1e3:,.1f}" for _, plan, each, _ in found]
        rows.append([case, *cells, f"`{chosen}`"])
        print(*rows[-1], sep="  ", flush=True)
    return table(["ms to plan / µs a setting", "`Rounds`", "`Columns`", "CHOLMOD", "Chosen"], rows)
