"""Change the prior variances of a regression's coefficients one by one, with all integrated out.

Let the other rows give the coefficients b the log likelihood hᵀb - bᵀGb / 2, and let b ~ N(0, V).
With S = (GV + I)⁻¹G and q = (GV + I)⁻¹h, adding δ to the j-th variance adds

    (δ q[j]² / (1 + δ S[j, j]) - log(1 + δ S[j, j])) / 2

to the log of the integral, and changes S and q by a term of rank one. A variance may be zero. See
Tipping and Faul, "Fast marginal likelihood maximisation for sparse Bayesian models".
"""

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.gaussian.gram import Gram
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import Array, Expr, Point, Program
from pymc_conjugate.graph.kernels import as_operator, cost_of


class Variances:
    """`rows` have no prior for the `coefficients`, which are their own unknowns."""

    def __init__(self, rows: Rows, coefficients: Expr) -> None:
        self._own, self._size = rows.columns[coefficients], rows.size
        self._monomials = Program([rows.monomials])
        self._gram = Gram(rows.form, rows.monomials.size, rows.size)
        i, j, weight, position, basis_size = self._gram.summands
        order, is_mirrored = rows.size + 1, i != j
        entry = np.concatenate([i * order + j, (j * order + i)[is_mirrored]])
        weight, position = (np.concatenate([x, x[is_mirrored]]) for x in (weight, position))
        shape = order**2, basis_size
        self._entries = as_operator(scipy.sparse.csr_array((weight, (entry, position)), shape))
        solving = 5 * costs.dense_factor(rows.size)
        self.cost = self._gram.cost + cost_of(self._entries) + solving
        self.width = max(order**2, self._gram.width)

    def given(self, point: Point, variances: Array) -> tuple[Array, Array]:
        """S and q, for `variances` with axes (chain, coefficient)."""
        own, size, chains = self._own, self._size, len(variances)
        [monomials] = self._monomials.unspread(point)
        gram = (self._entries @ self._gram.basis(monomials.T)).T.reshape(-1, size + 1, size + 1)
        scales, has_prior = np.ones((chains, 1, size)), np.zeros(size)
        scales[:, 0, own], has_prior[own] = variances, 1
        system = gram[:, :size, :size] * scales + np.diag(has_prior)
        right = np.concatenate([gram[:, :size, own], -gram[:, :size, size:]], axis=2)
        solved = np.linalg.solve(system, right)[:, own]
        return solved[..., :-1], solved[..., -1]


def gain(change: Array, s: Array, q: Array) -> tuple[Array, Array]:
    """In the log integral, and the weight of the rank-one term."""
    ratio = 1 + change * s
    weight = change / ratio
    return (weight * q**2 - np.log(ratio)) / 2, weight


def chosen_in_turn(s: Array, q: Array, changes: Array, scores: Array) -> Array:
    """For each coefficient, the option whose score plus gain is largest, given the choices so far.

    `changes` and `scores` have axes (coefficient, option, chain), and the result lacks the second.
    """
    size, _, chains = changes.shape
    every = np.arange(chains)
    chosen = np.empty((size, chains), int)
    q = q.copy()
    columns = np.empty((chains, size, size))
    weights = np.empty((chains, size))
    for j in range(size):
        earlier = np.matvec(columns[:, j:, :j], weights[:, :j] * columns[:, j, :j])
        column = columns[:, j:, j] = s[:, j, j:] - earlier
        gains, options = gain(changes[j], column[:, 0], q[:, j])
        best = chosen[j] = np.fmax(gains + scores[j], -np.inf).argmax(axis=0)
        weight = weights[:, j] = options[best, every]
        q[:, j:] -= (weight * q[:, j])[:, None] * column
    return chosen
