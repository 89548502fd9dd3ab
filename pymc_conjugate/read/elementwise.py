"""PyTensor's scalar Ops as NumPy functions."""

from __future__ import annotations

import inspect
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np
import scipy

from pymc_conjugate.expr.core import Array, Expr, broadcast, elementwise
from pymc_conjugate.expr.special import softplus
from pymc_conjugate.read.logarithms import stable_log


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _clip(x: Array, low: Array, high: Array) -> Array:
    return np.where(x < low, low, np.where(x > high, high, x))


def _trigamma(x: Array) -> Array:
    return scipy.special.polygamma(1, x)


_WITHOUT_UFUNC = {
    "Softplus": inspect.unwrap(softplus),
    "Log1mexp": _log1mexp,
    "Clip": _clip,
    "TriGamma": _trigamma,
}


def _function(scalar_op: Any) -> Any:
    spec = getattr(scalar_op, "nfunc_spec", None)
    if spec is None:
        return _WITHOUT_UFUNC.get(type(scalar_op).__name__)
    if spec[0].startswith("scipy."):
        return attrgetter(spec[0].removeprefix("scipy."))(scipy)
    return getattr(np, spec[0], None)


def cast(x: Expr, dtype: str) -> Expr:
    """Convert `x`. All floating-point work is done in double precision."""
    dtype = "float64" if dtype.startswith("float") else dtype
    if x.dtype == dtype:
        return x
    kind = "widen" if np.can_cast(x.dtype, dtype) else "cast"
    return elementwise(kind, lambda a: a.astype(dtype), lambda a: a.astype(dtype), x)


def trace_elementwise(node: Any, args: list[Expr]) -> Expr | None:
    """The expression for an `Elemwise` node, or None if NumPy has no such function."""
    scalar_op, dtype = node.op.scalar_op, node.outputs[0].dtype
    op_name = type(scalar_op).__name__
    if op_name == "Identity":
        return args[0]
    if op_name == "Cast":
        return cast(args[0], dtype)
    if op_name == "Second" and not any(arg.ragged for arg in args):
        return broadcast(args[1], np.broadcast_shapes(*[arg.shape for arg in args]))
    function = _function(scalar_op)
    if function is None or len(node.outputs) > 1:
        return None
    name = function.__name__.lstrip("_")
    if name == "where":
        args = [args[0], *(cast(arg, dtype) for arg in args[1:])]
    elif dtype != "bool":
        args = [cast(arg, dtype) for arg in args]
    if (
        name in ("log", "log1p")
        and (stable := stable_log(args[0], one_plus=name == "log1p")) is not None
    ):
        return stable
    if name == "reciprocal" and args[0].kind == "reciprocal":
        return args[0].args[0]
    if name == "power" and not args[1].deps and args[1].size == 1 and args[1].value.item() == 2:
        return np.square(args[0])
    if name in ("add", "multiply"):
        return reduce(function, args)
    return cast(elementwise(name, function, node.op, *args), dtype)
