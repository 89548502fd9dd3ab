"""PyTensor's scalar Ops as elementwise rows of the table of operations."""

from functools import reduce

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import Elemwise

from pymc_conjugate.graph import Expr, as_expr, cast, ops
from pymc_conjugate.graph.core import broadcast, elementwise
from pymc_conjugate.read.logarithms import stable_log, stable_ratio, stable_sum

ROWS = {
    type(function.scalar_op): row
    for function, row in ops.BY_TENSOR_FUNCTION.items()
    if isinstance(function, Elemwise)
} | {ps.IsNan: ops.IS_NAN, ps.IsInf: ops.IS_INF}


def _simplified(row: ops.Op, args: list[Expr]) -> Expr | None:
    """What PyTensor's rewrites make of the commonest compositions, which saves asking them."""
    x = args[0]
    if row in (ops.LOG, ops.LOG1P):
        return stable_log(x, one_plus=row is ops.LOG1P)
    if row in (ops.ADD, ops.SUBTRACT) and len(args) == 2:
        return stable_sum(x, args[1], subtract=row is ops.SUBTRACT)
    if row is ops.DIVIDE:
        return stable_ratio(*args)
    if row is ops.RECIPROCAL and x.op is ops.RECIPROCAL:
        return x.args[0]
    if row is ops.RECIPROCAL:
        return stable_ratio(as_expr(1.0), x)
    if row is ops.POWER and not args[1].deps and args[1].size == 1 and args[1].value.item() == 2:
        return elementwise(ops.SQUARE, x)
    return None


def translate_elementwise(node: Apply, args: list[Expr]) -> Expr | None:
    kind, dtype = type(node.op.scalar_op), node.outputs[0].dtype
    if kind is ps.Identity:
        return args[0]
    if kind is ps.Cast:
        return cast(args[0], dtype)
    if kind is ps.Second:
        return broadcast(args[1], np.broadcast_shapes(*[arg.shape for arg in args]))
    if kind is ps.TriGamma:
        return elementwise(ops.POLYGAMMA, 1, cast(args[0], dtype))
    row = ROWS.get(kind)
    if row is None or any(arg.dtype.kind == "c" for arg in args):
        return None
    if row in (ops.WHERE, ops.POLYGAMMA):
        args = [args[0], *(cast(arg, dtype) for arg in args[1:])]
    elif dtype != "bool":
        args = [cast(arg, dtype) for arg in args]
    if (simple := _simplified(row, args)) is not None:
        return simple
    if row in (ops.ADD, ops.MULTIPLY, ops.MAXIMUM, ops.MINIMUM):  # of any number of arguments
        return reduce(lambda a, b: elementwise(row, a, b), args)
    return cast(elementwise(row, *args), dtype)
