"""The commonest of PyTensor's stabilising rewrites, such as that of the logarithm of a sigmoid.

Any other shows as a NaN or an infinity, about which PyTensor itself is then asked.
"""

import numpy as np
import scipy

from pymc_conjugate.graph import Expr, Value, core, ops
from pymc_conjugate.graph.special import log_ndtr, softplus

_DEEPEST = 8


def _is_one(x: Expr) -> bool:
    return not x.deps and x.size == 1 and x.value.item() == 1


def _log_of_complement(x: Expr) -> Value:
    if x.op is ops.EXPIT:
        return -softplus(x.args[0])
    if x.op is ops.EXP:
        return core.elementwise(ops.LOG1MEXP, x.args[0])
    inner = _log_of_complement(x.args[0]) if x.op is ops.MOVE and len(x.args) == 1 else None
    return None if inner is None else x.with_args([inner])


def _log(x: Value, depth: int) -> Value:
    if not x.deps:
        return np.log(x) if (x.value > 0).all() else None
    if x.op is ops.EXP:
        return x.args[0]
    if x.op is ops.EXPIT:
        return -softplus(-x.args[0])
    if x.op is ops.ERFC:
        return np.log(2) + log_ndtr(-np.sqrt(2) * x.args[0])
    if x.op is ops.SUBTRACT and _is_one(x.args[0]):
        return _log_of_complement(x.args[1])
    if x.op not in (ops.MULTIPLY, ops.DIVIDE, ops.ADD, ops.SUM, ops.MOVE) or not depth:
        return None
    logs = []
    for arg in sorted(set(x.args), key=lambda arg: not arg.deps):  # constants may be large
        logs.append((arg, _log(arg, depth - 1)))
        if logs[-1][1] is None:
            return None
    args = [dict(logs)[arg] for arg in x.args]
    if x.op is ops.SUM:
        return core.reduction(ops.LOG_SUM_EXP, args[0], x.axes, float)
    if x.op is ops.MOVE:
        return x.with_args(args)
    return {ops.MULTIPLY: np.add, ops.DIVIDE: np.subtract, ops.ADD: np.logaddexp}[x.op](*args)


def stable_log(x: Expr, one_plus: bool) -> Expr | None:
    """log(x) or log(1 + x), if x is made of exponentials, sigmoids and positive constants."""
    if not x.deps:
        return None
    if not one_plus:
        return _log(x, _DEEPEST)
    if x.op is ops.NEGATIVE:
        return _log_of_complement(x.args[0])
    log = _log(x, _DEEPEST)
    return None if log is None else softplus(log)


def stable_sum(a: Expr, b: Expr, subtract: bool) -> Expr | None:
    """a + b or a - b, if one of them is 1 and the other would cancel it."""
    if _is_one(a) and b.op is ops.ERF:
        return scipy.special.erfc(b.args[0] if subtract else -b.args[0])
    if _is_one(b) and a.op is ops.ERF and not subtract:
        return scipy.special.erfc(-a.args[0])
    if _is_one(b) and a.op is ops.EXP and subtract:
        return core.elementwise(ops.EXPM1, a.args[0])
    return None


def stable_ratio(a: Expr, b: Expr) -> Expr | None:
    """a / b, if that is a ratio of exponentials, such as a sigmoid or a softmax written out."""
    if a.op is b.op is ops.EXP:
        return core.elementwise(ops.EXP, a.args[0] - b.args[0])
    if _is_one(a) and b.op is ops.ADD:
        for one, other in (b.args, b.args[::-1]):
            if _is_one(one) and other.op is ops.EXP:
                shape = np.broadcast_shapes(a.shape, b.shape)
                return core.elementwise(ops.EXPIT, -other.args[0]).reshape(*shape)
    total = b.args[0] if b.op is ops.MOVE and len(b.args) == 1 else b
    if a.op is not ops.EXP or total.op not in (ops.ADD, ops.SUM):
        return None
    log = _log(b, _DEEPEST)
    return None if log is None else core.elementwise(ops.EXP, a.args[0] - log)
