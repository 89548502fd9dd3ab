"""What structure proves about the values of an expression, by interval arithmetic.

The claims are about real numbers, and hold for all elements and almost all values of the variables.
"""

import itertools
from collections.abc import Callable, Mapping
from math import inf, isinf
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.core import Expr, nodes
from pymc_conjugate.graph.kernels import Value, unbroadcast


class End(NamedTuple):
    value: float
    reached: bool


class Range(NamedTuple):
    """Bounds on the elements that are not NaN. If `defined`, none is."""

    low: End
    high: End
    defined: bool = True

    @property
    def is_positive(self) -> bool:
        return self.low.value > 0 or self.low == (0, False)

    @property
    def has_infinity(self) -> bool:
        return any(isinf(end.value) and end.reached for end in (self.low, self.high))


def between(low: float, high: float, reached: bool = False) -> Range:
    return Range(End(low, reached and not isinf(low)), End(high, reached and not isinf(high)))


REALS, TRUE = between(-inf, inf), between(1, 1, reached=True)
_UNKNOWN = REALS._replace(defined=False)
_EITHER = between(0, 1, reached=True)


def _spanning(*ends: End, defined: bool = True) -> Range:
    return Range(min(ends, key=lambda end: (end.value, not end.reached)), max(ends), defined)


def _union(*ranges: Range) -> Range:
    return _spanning(*(end for x in ranges for end in x[:2]))


def _negative(x: Range) -> Range:
    return Range(End(-x.high.value, x.high.reached), End(-x.low.value, x.low.reached))


def _sum(a: Range, b: Range) -> Range:
    def end(x: End, y: End) -> End:
        infinite = any(isinf(e.value) and e.reached for e in (x, y))
        return End(x.value + y.value, infinite or (x.reached and y.reached))

    low, high = end(a.low, b.low), end(a.high, b.high)
    if np.isnan(low.value) or np.isnan(high.value):
        return _UNKNOWN
    return Range(low, high, not (a.has_infinity and b.has_infinity))


def _product(a: Range, b: Range) -> Range:
    if a.has_infinity or b.has_infinity:
        return Range(End(-inf, True), End(inf, True), False)
    ends = [
        End(x.value * y.value if x.value and y.value else 0.0, x.reached and y.reached)
        for x, y in itertools.product(a[:2], b[:2])
    ]
    if any(x.low != (0, False) != x.high and x.low.value <= 0 <= x.high.value for x in (a, b)):
        ends.append(End(0.0, True))
    return _spanning(*ends)


def _magnitude(x: Range) -> Range:
    if x.low.value >= 0 or x.high.value <= 0:
        return x if x.low.value >= 0 else _negative(x)
    return Range(End(0.0, True), _union(x, _negative(x)).high)


def _monotone(function: Callable[[Value], Value], least: float = -inf) -> Callable[[Range], Range]:
    """For a function that rises or falls throughout its domain, which starts at `least`."""

    def rule(x: Range) -> Range:
        inside = (end if end.value >= least else End(least, True) for end in x[:2])
        ends = [End(float(function(np.float64(end.value))), end.reached) for end in inside]
        return _spanning(*ends, defined=x.low.value >= least)

    return rule


def _reciprocal(x: Range) -> Range:
    if x.is_positive:
        return _monotone(lambda value: 1 / abs(value), 0)(x)
    return _negative(_reciprocal(_negative(x))) if _negative(x).is_positive else _UNKNOWN


def _quotient(a: Range, b: Range) -> Range:
    inverse = _reciprocal(b)
    return _product(a, inverse) if inverse.defined else _UNKNOWN


def _power(base: Range, exponent: Range) -> Range:
    p = exponent.low.value
    if p == exponent.high.value and p > 0 and (p % 2 == 0 or base.low.value >= 0):
        return _monotone(lambda value: value**p)(_magnitude(base))
    if base.is_positive:
        return _RULES[ops.EXP](_product(_RULES[ops.LOG](base), exponent))
    return REALS if p == exponent.high.value and p > 0 and p % 1 == 0 else _UNKNOWN


def _maximum(a: Range, b: Range) -> Range:
    return Range(max(a.low, b.low, key=lambda e: (e.value, not e.reached)), max(a.high, b.high))


def _minimum(a: Range, b: Range) -> Range:
    return _negative(_maximum(_negative(a), _negative(b)))


def _less(a: Range, b: Range, or_equal: bool = False) -> Range:
    apart = or_equal or not (a.high.reached and b.low.reached)
    holds = a.high.value < b.low.value or (a.high.value == b.low.value and apart)
    return TRUE if holds and a.defined and b.defined else _EITHER


def _sums(x: Range) -> Range:
    """Of any number of terms, but at least one."""
    return _product(x, between(1, inf, reached=True))


def _same(x: Range, *_: Range) -> Range:
    return x


_RULES: dict[ops.Op, Callable[..., Range]] = {
    ops.ADD: _sum,
    ops.SUBTRACT: lambda a, b: _sum(a, _negative(b)),
    ops.NEGATIVE: _negative,
    ops.MULTIPLY: _product,
    ops.DIVIDE: _quotient,
    ops.RECIPROCAL: _reciprocal,
    ops.POWER: _power,
    ops.SQUARE: lambda x: _power(x, between(2, 2, reached=True)),
    ops.ABSOLUTE: _magnitude,
    ops.SIGN: lambda x: TRUE if x.is_positive else between(-1, 1, reached=True),
    ops.MAXIMUM: _maximum,
    ops.MINIMUM: _minimum,
    ops.CLIP: lambda x, low, high: _union(_minimum(_maximum(x, low), high), low),
    ops.COSH: lambda x: between(1, inf, reached=True),
    ops.WHERE: lambda test, yes, no: yes if test == TRUE else _union(yes, no),
    ops.MOVE: _union,
    ops.MATMUL: lambda a, b: _sums(_product(a, b)),
    ops.LOG_SUM_EXP: lambda x: REALS,
    ops.LINEAR: lambda x: REALS,
    ops.LESS: _less,
    ops.GREATER: lambda a, b: _less(b, a),
    ops.LESS_EQUAL: lambda a, b: _less(a, b, or_equal=True),
    ops.GREATER_EQUAL: lambda a, b: _less(b, a, or_equal=True),
    ops.AND: lambda a, b: TRUE if a == b == TRUE else REALS,
    ops.OR: lambda a, b: TRUE if a == b == TRUE or {a, b} == {TRUE, _EITHER} else REALS,
    **dict.fromkeys((ops.SUM, ops.CUMSUM), _sums),
    **dict.fromkeys((ops.PROD, ops.CUMPROD), lambda x: _power(x, between(1, inf, reached=True))),
    **dict.fromkeys((ops.SIN, ops.COS), lambda x: between(-1, 1, reached=True)),
    **dict.fromkeys((ops.WIDEN, ops.SELECT, ops.MAX, ops.MIN), _same),
    **dict.fromkeys((ops.ALL, ops.ANY), lambda x: TRUE if x == TRUE else _EITHER),
    **{
        op: _monotone(op.function, least)
        for op, least in {
            **dict.fromkeys((ops.EXP, ops.EXPM1, ops.EXPIT, ops.SOFTPLUS, ops.TANH), -inf),
            **dict.fromkeys((ops.ERF, ops.ERFC, ops.LOG_NDTR), -inf),
            ops.SQRT: 0.0,
            ops.LOG: 0.0,
            ops.LOG1P: -1.0,
        }.items()
        if op.function is not None
    },
}


def _of_constant(node: Expr) -> Range:
    if not isinstance(node.value, np.ndarray) or node.dtype.kind not in "biuf":
        return _UNKNOWN
    values = unbroadcast(node.value)
    low, high = float(values.min()), float(values.max())
    return _UNKNOWN if np.isnan(low) else Range(End(low, True), End(high, True))


class Ranges:
    """Finds ranges, given those of `variables`. Any other variable is a real number."""

    def __init__(self, variables: Mapping[Expr, Range] | None = None) -> None:
        self.known: dict[Expr, Range] = dict(variables or {})

    def of(self, expr: Expr) -> Range:
        if expr not in self.known:
            with np.errstate(all="ignore"):
                for node in nodes([expr], skip=self.known.__contains__):
                    self.known[node] = self._of_node(node)
        return self.known[expr]

    def is_positive(self, expr: Expr) -> bool:
        return self.of(expr).is_positive

    def proves(self, condition: Expr) -> bool:
        return self.of(condition) == TRUE

    def _of_node(self, node: Expr) -> Range:
        if not node.size:  # nothing can be false of it
            return TRUE
        if not node.deps:
            return _of_constant(node)
        if node.op is ops.VARIABLE:
            return REALS
        args = [self.known[arg] for arg in node.args]
        if node.op not in _RULES or not (node.op is ops.MOVE or all(x.size for x in node.args)):
            found = _UNKNOWN
        else:
            found = _RULES[node.op](*args)
        if node.dtype.kind == "b":
            return TRUE if found == TRUE else _EITHER
        defined = found.defined and all(arg.defined for arg in args)
        return found._replace(defined=defined or node.dtype.kind in "iu")
