"""Logarithms of exponentials, which PyTensor's rewrites would keep from underflowing."""

from __future__ import annotations

import numpy as np
import pytensor.tensor as pt

from pymc_conjugate.expr import core
from pymc_conjugate.expr.core import Array, Expr, Value
from pymc_conjugate.expr.special import log_ndtr, softplus

_DEEPEST = 8


def _log_sum_exp(x: Expr, axes: core.Shape) -> Expr:
    own = tuple(axis + 1 for axis in axes)

    def run(batch: Array) -> Array:
        top = np.nan_to_num(batch.max(own, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
        return np.log(np.exp(batch - top).sum(own)) + top.squeeze(own)

    return core.apply("logsumexp", [x], run, lambda a: pt.logsumexp(a, axes))


def _moved_like(node: Expr, args: list[Expr]) -> Expr:
    return args[0].reshape(*node.shape) if node.info is None else core.move(args, node.info)


def _is_one(x: Expr) -> bool:
    return not x.deps and x.size == 1 and x.value.item() == 1


def _log_of_complement(x: Expr) -> Value:
    if x.kind == "expit":
        return -softplus(x.args[0])
    if x.kind == "exp":
        return np.log(-np.expm1(x.args[0]))
    inner = _log_of_complement(x.args[0]) if x.kind == "move" and len(x.args) == 1 else None
    return None if inner is None else _moved_like(x, [inner])


def _log(x: Value, depth: int) -> Value:
    if not x.deps:
        return np.log(x) if (x.value > 0).all() else None
    if x.kind == "exp":
        return x.args[0]
    if x.kind == "expit":
        return -softplus(-x.args[0])
    if x.kind == "erfc":
        return np.log(2) + log_ndtr(-np.sqrt(2) * x.args[0])
    if x.kind == "subtract" and _is_one(x.args[0]):
        return _log_of_complement(x.args[1])
    if x.kind not in ("multiply", "divide", "add", "sum", "move") or not depth:
        return None
    logs = []
    for arg in sorted(set(x.args), key=lambda arg: not arg.deps):  # constants may be large
        logs.append((arg, _log(arg, depth - 1)))
        if logs[-1][1] is None:
            return None
    args = [dict(logs)[arg] for arg in x.args]
    if x.kind == "sum":
        return _log_sum_exp(args[0], x.info)
    if x.kind == "move":
        return _moved_like(x, args)
    return {"multiply": np.add, "divide": np.subtract, "add": np.logaddexp}[x.kind](*args)


def stable_log(x: Expr, one_plus: bool) -> Expr | None:
    """log(x) or log(1 + x), if x is made of exponentials, sigmoids and positive constants."""
    if not x.deps:
        return None
    if not one_plus:
        return _log(x, _DEEPEST)
    if x.kind == "negative":
        return _log_of_complement(x.args[0])
    log = _log(x, _DEEPEST)
    return None if log is None else softplus(log)
