"""Evaluate the log density of one kind of row, and its slopes along the row's predictors.

Every array has rows along its first axis and chains along its second, or broadcasts to that.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Array, Expr, Point, Program, as_expr, core, ops
from pymc_conjugate.graph.derivatives import gradient
from pymc_conjugate.graph.simplify import substituted
from pymc_conjugate.match.rowwise import RowFunction


class _Programs(NamedTuple):
    value: Program
    slopes: Program


def _bottleneck(value: Expr, predictors: Sequence[Expr]) -> Expr | None:
    """The first node through which alone `value` depends on several predictors, if that is a product."""
    stand_in, wanted = core.variable("inner", np.zeros(())), set(predictors)
    for node in core.nodes([value], skip=lambda node: not wanted <= node.deps):
        if core.replaced(value, {node: stand_in}).deps.isdisjoint(wanted):
            return node if node.op is ops.MULTIPLY and node is not value else None
    return None


class Formula:
    """`predictors` starts with the `width` that the value depends on. The others are only checked."""

    def __init__(self, function: RowFunction) -> None:
        self._value, self._checked, self._ranges = function.value, function.checked, function.ranges
        self.predictors = sorted(function.predictors, key=lambda x: x not in function.value.deps)
        self.width = sum(x in function.value.deps for x in self.predictors)
        switches = {x: c for x, c in function.parameters.items() if x.dtype.kind == "b"}
        self._usual = {x: c.node.value.item() for x, c in switches.items() if c.node.size == 1}
        """Tests of the parameters alone, such as PyMC's for a dispersion over 1e10."""
        self._quick = self._programs({x: as_expr(value) for x, value in self._usual.items()})
        self.value_cost, self.slopes_cost = (program.cost for program in self._quick)
        self._inner = (
            _bottleneck(self._value, self.predictors[: self.width]) if self.width > 1 else None
        )
        self.has_product = self._inner is not None
        self.steps = sum(len(program.computed) for program in self._quick) / 2

    def _programs(self, known: dict[Expr, Expr]) -> _Programs:
        value, checked = substituted([self._value, self._checked], known, self._ranges)
        slopes = gradient(value, self.predictors[: self.width])
        return _Programs(
            Program([core.where(checked, value, np.nan)]),
            Program(substituted(slopes, {}, self._ranges)),
        )

    @cached_property
    def _general(self) -> _Programs:
        return self._programs({})

    @cached_property
    def _unchecked(self) -> Program:
        return Program([self._value])

    def _for(self, inputs: Point) -> _Programs:
        is_usual = all((inputs[x] == value).all() for x, value in self._usual.items())
        return self._quick if is_usual else self._general

    def value(self, inputs: Point, shape: tuple[int, int]) -> Array:
        return _filled(self._for(inputs).value.unspread(inputs)[0], shape)

    def unchecked(self, inputs: Point, shape: tuple[int, int]) -> Array:
        return _filled(self._unchecked.unspread(inputs)[0], shape)

    @cached_property
    def _through_inner(self) -> Program:
        assert self._inner is not None
        inner = gradient(self._inner, self.predictors[: self.width])
        return Program([self._inner, *gradient(self._value, [self._inner]), *inner])

    def product(self, inputs: Point, shape: tuple[int, int]) -> list[Array]:
        """If it `has_product`: that, the slope along it, and its own slope along each predictor."""
        return [_filled(x, shape) for x in self._through_inner.unspread(inputs)]

    def slopes(self, inputs: Point, shape: tuple[int, int]) -> list[Array]:
        return [_filled(x, shape) for x in self._for(inputs).slopes.unspread(inputs)]


def _filled(x: Array, shape: tuple[int, int]) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)
