"""Copy parts of a model's graph into a new model."""

import copy
from collections.abc import Callable

import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_conjugate.graph import Array

type Replacement = Callable[[Variable], Variable]
"""Adds a variable to the model in context, and returns what stands for the one that it is given."""


def empty_copy(model: pm.Model) -> pm.Model:
    """A new model with the same coordinates and no variables."""
    new = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        labels = model.coords.get(dim)
        if labels is not None or isinstance(length, SharedVariable):
            size = int(length.get_value()) if labels is None else None
            new.add_coord(dim, labels, length=size)
    return new


def snapshot(model: pm.Model) -> pm.Model:
    """The same variables, in a model that later additions and new labels do not reach."""
    new = object.__new__(type(model))
    for name, value in vars(model).items():
        kind = next((kind for kind in (list, dict) if isinstance(value, kind)), None)
        vars(new)[name] = value if kind is None else kind(value)
    return new


def shared_values(model: pm.Model) -> dict[Variable, Array]:
    """The present values of the model's data and of its dims' lengths."""
    roots = [*model.named_vars.values(), *model.rvs_to_values.values(), *model.dim_lengths.values()]
    shared = (var for var in ancestors(roots) if isinstance(var, SharedVariable))
    return {var: var.get_value() for var in shared if not isinstance(var.type, RandomType)}


def variant(model: pm.Model, name: str, replacement: Replacement) -> pm.Model:
    """A copy of the model's density, in which one random variable is replaced."""
    copies: dict[Variable, Variable] = {}
    with empty_copy(model) as new:
        for var in model.named_vars.values():
            if var.name == name:
                copies[var] = var.type.filter_variable(replacement(substitute(var, dict(copies))))
            elif var in model.potentials or var in model.rvs_to_values:
                add_copy(model, var, copies)
    return new


def add_copy(
    model: pm.Model, var: Variable, copies: dict[Variable, Variable], data: Variable = None
) -> None:
    """Add a random variable or a Potential of `model` to the one in context, on top of `copies`."""
    own = substitute(var, copies)
    if var in model.potentials:
        pm.Potential(var.name, own.copy())
    elif var in model.observed_RVs:
        observed = model.rvs_to_values[var] if data is None else data
        pm.modelcontext(None).register_rv(own, var.name, observed=observed)
    else:
        transform = model.rvs_to_transforms[var]
        pm.modelcontext(None).register_rv(own, var.name, default_transform=transform)


def substitute(
    output: Variable, copies: dict[Variable, Variable], freeze: bool = False
) -> Variable:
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
            inputs = [copies[x] for x in var.owner.inputs]
            node = var.owner.clone_with_new_inputs(inputs, strict=False)
            for old, new in zip(var.owner.outputs, node.outputs):
                copies.setdefault(old, new)
    return copies[output]


def _frozen(var: Variable) -> Variable:
    if isinstance(var.type, RandomType):
        return copy.deepcopy(var)
    return var.type.make_constant(var.get_value())
