"""Coordinates for an LKJ factor in which it has no funnel.

PyMC takes the logarithm of each diagonal entry d, and the others a as they are, so that a narrows
as d falls. Here a row has the logarithm of its length, and asinh(a / d), which for two variables is
Fisher's z of their correlation.
"""

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Expr, as_expr, core, summing
from pymc_conjugate.read import Factor, class_of
from pymc_conjugate.read.density import Unconstrained


def rounded(factor: Factor) -> tuple[Unconstrained, Expr]:
    """The map of a variable, and how much more its log Jacobian is than that of PyMC's own."""
    if class_of(factor.dist.op) is not pm.LKJCholeskyCov or factor.value.ndim != 1:
        return factor.unconstrained, as_expr(0.0)
    if not factor.keeps_support or factor.transform is None:
        return factor.unconstrained, as_expr(0.0)
    packed, size = factor.value, int(np.sqrt(2 * factor.size))
    row, column = np.tril_indices(size)
    is_diagonal, by_row = row == column, summing(row, size)
    lengths = np.log((packed**2).mapped_by(by_row))[row] / 2
    forward = core.where(is_diagonal, lengths, np.arcsinh(packed / packed[is_diagonal][row]))
    free = core.variable(f"{factor.name} (unconstrained)", np.nan_to_num(forward.value))
    ratios = core.where(is_diagonal, 1.0, np.sinh(free))
    logs = free[is_diagonal] - np.log((ratios**2).mapped_by(by_row)) / 2
    extra = (np.arange(size) * logs).sum() + np.log(np.cosh(free[~is_diagonal])).sum()
    return Unconstrained(free, ratios * np.exp(logs)[row], logs.sum() + extra, forward), extra
