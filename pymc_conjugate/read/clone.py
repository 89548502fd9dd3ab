"""Copy parts of a model's graph into a new model."""

from __future__ import annotations

import copy
from typing import Any

import pymc as pm
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor.random.type import RandomType


def empty_copy(model: Any) -> Any:
    """A new model with the same coordinates and no variables."""
    new = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        labels = model.coords.get(dim)
        if labels is not None or isinstance(length, SharedVariable):
            new.add_coord(
                dim, labels, length=None if labels is not None else int(length.get_value())
            )
    return new


def substitute(output: Any, copies: dict[Any, Any], freeze: bool = False) -> Any:
    """A copy of `output` that is built on `copies`, to which its own nodes are added.

    With `freeze`, shared data become constants and random generators are copied.
    """
    stack = [output]
    while stack:
        var = stack[-1]
        if var in copies:
            stack.pop()
        elif var.owner is None:
            copies[var] = _frozen(var) if freeze and isinstance(var, SharedVariable) else var
        elif missing := [x for x in var.owner.inputs if x not in copies]:
            stack.extend(missing)
        else:
            node = var.owner.clone_with_new_inputs(
                [copies[x] for x in var.owner.inputs], strict=False
            )
            for old, new in zip(var.owner.outputs, node.outputs):
                copies.setdefault(old, new)
    return copies[output]


def _frozen(var: Any) -> Any:
    if isinstance(var.type, RandomType):
        return pytensor.shared(copy.deepcopy(var.get_value()))
    return var.type.make_constant(var.get_value())
