"""Special functions that stay accurate where the textbook forms cancel."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.core import Expr, elementwise
from pymc_conjugate.graph.kernels import Value
from pymc_conjugate.graph.op import Op

LOG_2PI = float(np.log(2 * np.pi))
TINY = float(np.finfo(float).tiny)


def _applied(function: Callable[..., Value], *args: Value) -> Value:
    op = ops.BY_FUNCTION[function]
    if any(isinstance(arg, Expr) for arg in args):
        return elementwise(op, *args)
    return op.run(None, *args)


def as_function(op: Op) -> Callable[..., Value]:
    """An elementwise operation as a function of arrays or of expressions, which can be pickled."""
    assert op.function is not None
    return partial(_applied, op.function)


gammaln: Callable[..., Value] = scipy.special.gammaln
xlogy: Callable[..., Value] = scipy.special.xlogy
"""x log y, and 0 where x is 0."""
log_ndtr: Callable[..., Value] = scipy.special.log_ndtr
"""The logarithm of the standard Normal's distribution function."""
log_rising = as_function(ops.LOG_RISING)
"""``log_rising(a, n)`` is log Γ(a + n) - log Γ(a), accurate however large a is."""
log_i0 = as_function(ops.LOG_I0)
"""The logarithm of the modified Bessel function of order zero, for x >= 0."""
softplus = as_function(ops.SOFTPLUS)


def log_choose(n: Value, k: Value) -> Value:
    return gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0)


def log_det(matrix: Value) -> Value:
    """The log determinant of positive definite matrices."""
    return 2 * np.log(np.diagonal(np.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


def log_student(squares: Value, log_det: Value, df: Value, size: int) -> Value:
    """The density of a multivariate Student-t, from the squared distance and its scale's log det."""
    volume = (log_det + size * np.log(df * np.pi)) / 2
    constant = gammaln((df + size) / 2) - gammaln(df / 2) - volume
    return constant - (df + size) / 2 * np.log1p(squares / df)
