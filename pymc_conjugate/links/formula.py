"""Evaluate the log density of one kind of row, and its slopes along the row's predictors.

Every array has rows along its first axis and chains along its second, or broadcasts to that.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Array, Expr, Point, Program, as_expr, core, kernels, ops
from pymc_conjugate.graph.derivatives import gradient
from pymc_conjugate.graph.simplify import substituted
from pymc_conjugate.match.rowwise import RowFunction


class _Programs(NamedTuple):
    value: Program
    slopes: Program
    forces: Program
    """The slopes, roughly. That costs a trajectory a little accuracy, and its acceptance none."""


_SINGLE_EXPIT = replace(ops.EXPIT, run=lambda node, x: kernels.single_expit(x))
_ADDED_SOFTPLUS = replace(ops.SOFTPLUS, run=lambda node, x: kernels.added_softplus(x))


def _only_multiplies(x: Expr, some: Collection[Expr]) -> bool:
    """Whether an error in `some` nodes is not magnified on its way to `x`, as by a division."""
    changed = set(some)
    for node in core.nodes([x], skip=lambda node: node in some):
        if positions := [i for i, arg in enumerate(node.args) if arg in changed]:
            if not all(i in node.op.linear_in for i in positions):
                return False
            changed.add(node)
    return True


def _quicker(x: Expr, usual: ops.Op, quick: ops.Op) -> Expr:
    own = (node for node in core.nodes([x], skip=lambda node: not node.deps) if node.op is usual)
    new = {node: core.apply(quick, node.args, node.shape, float) for node in own}
    return core.replaced(x, new) if _only_multiplies(x, new) else x


def _bottleneck(value: Expr, predictors: Sequence[Expr]) -> Expr | None:
    """The first node through which alone `value` depends on several predictors, if that is a product."""
    stand_in = core.variable("inner", np.zeros(()))
    wanted = set(predictors)
    for node in core.nodes([value], skip=lambda node: not wanted <= node.deps):
        if node.dtype.kind == "f" and core.replaced(value, {node: stand_in}).deps.isdisjoint(
            wanted
        ):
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
        self.value_cost, self.slopes_cost, _ = (program.cost for program in self._quick)
        self._inner = (
            _bottleneck(self._value, self.predictors[: self.width]) if self.width > 1 else None
        )
        self.has_product = self._inner is not None
        self.steps = sum(len(program.computed) for program in self._quick[:2]) / 2

    def _programs(self, known: dict[Expr, Expr]) -> _Programs:
        value, checked = substituted([self._value, self._checked], known, self._ranges)
        slopes = substituted(gradient(value, self.predictors[: self.width]), {}, self._ranges)
        return _Programs(
            Program([core.where(checked, _quicker(value, ops.SOFTPLUS, _ADDED_SOFTPLUS), np.nan)]),
            Program(slopes),
            Program([_quicker(slope, ops.EXPIT, _SINGLE_EXPIT) for slope in slopes]),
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

    def forces(self, inputs: Point, shape: tuple[int, int]) -> list[Array]:
        return [_filled(x, shape) for x in self._for(inputs).forces.unspread(inputs)]


def _filled(x: Array, shape: tuple[int, int]) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)
