"""Every solver, against dense algebra on random problems."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

from pymc_conjugate import costs
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.normal_equations import NormalEquations
from pymc_conjugate.gaussian.orthogonal import Orthogonal
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.gaussian.row_space import RowSpace
from pymc_conjugate.gaussian.solver import Problem, TooExpensive
from pymc_conjugate.graph import solve_lower
from pymc_conjugate.match import OFFSET, AffineForm

SIZE, MONOMIALS, SETTINGS = 60, 4, 3
SOLVERS = {
    "rounds": partial(NormalEquations, factoriser=Rounds),
    "columns": partial(NormalEquations, factoriser=Columns),
    "orthogonal": partial(Orthogonal, keep_rows=False),
    "row space": RowSpace,
}


def random_problem(rng, rows, density, groups=1):
    """The problem, and [A, o] for each monomial. Each unknown has a row of its own first."""
    group = np.arange(SIZE) % groups
    row_group = np.append(group, np.arange(rows) % groups)
    terms = rng.normal(size=(MONOMIALS, SIZE + rows, SIZE + 1))
    used = np.zeros(terms.shape, bool)
    used[rng.integers(MONOMIALS, size=SIZE), np.arange(SIZE), np.arange(SIZE)] = True
    used[:, SIZE:] = rng.random(used[:, SIZE:].shape) < density
    used[:, :, :-1] &= row_group[:, None] == group
    used[:2, :, -1] = True
    terms = np.where(used, terms + np.sign(terms), 0)
    column = np.tile([*range(SIZE), OFFSET], MONOMIALS)
    monomial = np.repeat(np.arange(MONOMIALS), SIZE + 1)
    form = AffineForm(sparse.csr_array(np.hstack(terms)), column, monomial).pruned()
    return Problem(form, np.ones(MONOMIALS), row_group, group, groups, evaluations=1e9), terms


def assert_solves(solver, problem, terms, rng):
    monomials = np.vstack([np.ones(SETTINGS), rng.uniform(0.5, 2, (MONOMIALS - 1, SETTINGS))])
    found = solver.factorise(monomials)
    means = solver.solve(found.parts, np.zeros((solver.noise_size, SETTINGS)), 1.0)
    rows = sparse.random_array((6, SIZE), density=0.3, rng=rng, format="csr")
    close = partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-9)
    for setting, own in enumerate(monomials.T):
        design = np.tensordot(own, terms, 1)
        a, o = design[:, :-1], design[:, -1]
        mean, covariance = np.linalg.lstsq(a, -o)[0], np.linalg.inv(a.T @ a)
        close(found.log_det[setting], np.linalg.slogdet(a.T @ a)[1])
        close(found.squares[:, setting], np.bincount(problem.row_group, (a @ mean + o) ** 2))
        close(means[:, setting], [*mean, 1])
        whole = (rows @ covariance @ rows.T).reshape(3, 2, 3, 2)
        close(solver.covariances(found.parts, setting, rows, 2), np.einsum("iaib->iab", whole))
        root = solver.solve(solver.factorise(own[:, None]).parts, np.eye(solver.noise_size), 0.0)
        close(root[:-1] @ root[:-1].T, covariance)


@pytest.mark.parametrize("name", ["rounds", "columns", "orthogonal"])
@pytest.mark.parametrize("rows, density, groups", [(90, 0.01, 1), (90, 0.02, 3), (20, 0.5, 1)])
def test_against_dense_algebra(name, rows, density, groups, rng):
    problem, terms = random_problem(rng, rows, density, groups)
    assert_solves(SOLVERS[name](problem, np.inf), problem, terms, rng)


@pytest.mark.parametrize("rows", [1, 8, 25])
def test_the_rows_space(rows, rng):
    problem, terms = random_problem(rng, rows, 0.5)
    assert_solves(RowSpace(problem, np.inf), problem, terms, rng)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_keeps_to_its_budget(name, rng):
    problem, _ = random_problem(rng, 25, 0.5)
    with pytest.raises(TooExpensive):
        SOLVERS[name](problem, costs.dense_factor(5))


@pytest.mark.parametrize("size", [1, 5, 40])
@pytest.mark.parametrize("transposed", [False, True])
def test_triangular_solves(size, transposed, rng):
    roots = np.tril(rng.normal(size=(4, 1, size, size))) + 6 * np.eye(size)
    right = rng.normal(size=(3, size, 2))
    exact = np.linalg.solve(roots.mT if transposed else roots, right)
    np.testing.assert_allclose(solve_lower(roots, right, transposed), exact, atol=1e-12)
