"""Remove the steps of an elementwise formula that change nothing, or whose outcome is certain."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.graph.ranges import Range, Ranges


def _is(x: Expr, value: float) -> bool:
    return not x.deps and bool(x.value == value)


def _negated(x: Expr) -> Expr:
    return x.args[0] if x.op is ops.NEGATIVE else -x


def _with_constant(op: ops.Op, fixed: Expr, x: Expr) -> Expr | None:
    """For an operation whose arguments commute."""
    if x.dtype.kind == "b" == fixed.dtype.kind and op in (ops.AND, ops.OR, ops.MULTIPLY):
        return fixed if bool(fixed.value) == (op is ops.OR) else x
    if x.dtype.kind != "f":
        return fixed if op is ops.MULTIPLY and _is(fixed, 0) else None
    if op is ops.ADD and _is(fixed, -np.inf):
        return fixed
    if op is ops.MULTIPLY and _is(fixed, -1):
        return _negated(x)
    neutral = {ops.ADD: 0.0, ops.MULTIPLY: 1.0, ops.LOG_ADD_EXP: -np.inf}
    return x if op in neutral and _is(fixed, neutral[op]) else None


def _without_signs(op: ops.Op, a: Expr, b: Expr) -> Expr | None:
    """Move negations outwards, where they may cancel."""
    first, second = a.op is ops.NEGATIVE, b.op is ops.NEGATIVE
    if op in (ops.MULTIPLY, ops.DIVIDE) and (first or second):
        product = core.elementwise(op, _negated(a) if first else a, _negated(b) if second else b)
        return product if first and second else -product
    if op in (ops.ADD, ops.SUBTRACT) and second:
        return a - b.args[0] if op is ops.ADD else a + b.args[0]
    return b - a.args[0] if op is ops.ADD and first else None


def _elementary(op: ops.Op, args: Sequence[Expr]) -> Expr | None:
    """For a count's chance of being zero, which PyMC takes from its distribution function."""
    if op.function is scipy.special.gammaincc and _is(args[0], 1):
        return np.exp(-args[1])
    if op.function is scipy.special.betainc and _is(args[1], 1):
        return np.exp(args[0] * np.log(args[2]))
    if op is ops.LOG and args[0].op is ops.EXP:
        return args[0].args[0]
    return None


def _excludes(x: Range, value: float) -> bool:
    below = value < x.low.value or x.low == (value, False)
    return x.defined and (below or value > x.high.value or x.high == (value, False))


def _is_never_true(node: Expr, ranges: Ranges) -> bool:
    if node.op is ops.EQUAL and not node.args[1].deps:
        return _excludes(ranges.of(node.args[0]), float(node.args[1].value.item()))
    if node.op in (ops.IS_INF, ops.IS_NAN):
        return (x := ranges.of(node.args[0])).defined and not x.has_infinity
    return False


def simplified(node: Expr, args: Sequence[Expr], ranges: Ranges) -> Expr:
    """The elementwise operation of `node` on scalar `args`, as it is in real arithmetic."""
    if (op := node.op) is ops.CONSTANT:
        return node
    if op.function is None:
        return core.cast(args[0], node.dtype.name)
    if op is ops.NEGATIVE:
        return _negated(args[0])
    if (shorter := _elementary(op, args)) is not None:
        return shorter
    if len(args) == 2 and any(arg.deps for arg in args):
        fixed, x = sorted(args, key=lambda arg: bool(arg.deps))
        shorter = None if fixed.deps else _with_constant(op, fixed, x)
        if shorter is not None or (shorter := _without_signs(op, *args)) is not None:
            return shorter
    new = core.elementwise(op, *args)
    if new.deps and new.dtype.kind == "b" and (ranges.proves(new) or _is_never_true(new, ranges)):
        return as_expr(ranges.proves(new))
    return new


def substituted(outputs: Sequence[Expr], values: Mapping[Expr, Expr], ranges: Ranges) -> list[Expr]:
    """Scalar formulas with `values` for some of their variables, and then simplified."""
    new = dict(values)
    for node in core.nodes(outputs):
        if node.args:
            new[node] = simplified(node, [new.get(arg, arg) for arg in node.args], ranges)
    return [new.get(output, output) for output in outputs]
