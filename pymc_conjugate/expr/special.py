"""Special functions that stay accurate where the textbook forms cancel."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pymc.distributions.dist_math import normal_lcdf

from pymc_conjugate.expr.core import Array, Expr, Value, elementwise

LOG_2PI = float(np.log(2 * np.pi))
TINY = float(np.finfo(float).tiny)
_STIRLING_FROM = 1e4  # the next term of the series is then below 3e-15


def extends_to_expressions(build: Any) -> Callable[[Any], Callable[..., Value]]:
    """Let an elementwise NumPy function take expressions, given its PyTensor counterpart."""

    def decorate(function: Any) -> Callable[..., Value]:
        @wraps(function)
        def dispatch(*args: Value) -> Value:
            if any(isinstance(arg, Expr) for arg in args):
                return elementwise(function.__name__, function, build, *args)
            return function(*args)

        return dispatch

    return decorate


def gammaln(x: Value) -> Value:
    return scipy.special.gammaln(x)


def _stirling(xp: Any, a: Value, n: Value) -> Value:
    return (a - 0.5) * xp.log1p(n / a) + n * (xp.log(a + n) - 1) - n / a / (12 * (a + n))


def _build_log_rising(a: Any, n: Any) -> Any:
    small, large = pt.minimum(a, 2 * _STIRLING_FROM), pt.maximum(a, _STIRLING_FROM / 2)
    direct = pt.gammaln(small + n) - pt.gammaln(small)
    return pt.switch(a > _STIRLING_FROM, _stirling(pt, large, n), direct)


@extends_to_expressions(_build_log_rising)
def log_rising(a: Array, n: Array) -> Array:
    """log Γ(a + n) - log Γ(a), accurate however large `a` is."""
    result = gammaln(a + n) - gammaln(a)
    large = np.greater(a, _STIRLING_FROM)
    if large.any():
        result = np.array(result)
        large, a, n = np.broadcast_arrays(large, a, n)
        result[large] = _stirling(np, a[large], n[large])
    return result


@extends_to_expressions(lambda x, y: x * pt.log(pt.switch(pt.eq(x, 0), 1.0, y)))
def xlogy(x: Array, y: Array) -> Array:
    """x log y, and 0 where x is 0."""
    return scipy.special.xlogy(x, y)


@extends_to_expressions(lambda x: pt.log(pt.ive(0, x)) + x)
def log_i0(x: Array) -> Array:
    """The logarithm of the modified Bessel function of order zero, for x >= 0."""
    return np.log(scipy.special.i0e(x)) + x


@extends_to_expressions(pt.softplus)
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@extends_to_expressions(lambda x: normal_lcdf(0.0, 1.0, x))
def log_ndtr(x: Array) -> Array:
    """The logarithm of the standard Normal's distribution function."""
    return scipy.special.log_ndtr(x)


def log_choose(n: Value, k: Value) -> Value:
    return gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0)


def log_det(matrix: Value) -> Value:
    """The log determinant of positive definite matrices."""
    return 2 * np.log(np.diagonal(np.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)
