"""PyMC's own log densities, support points and transforms, as expressions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.expr.core import Array, Expr, as_expr, variable
from pymc_conjugate.read.clone import substitute
from pymc_conjugate.read.trace import Scope, trace, trace_node


def _loose(kind: Any) -> Any:
    """A type that keeps only what PyTensor needs for broadcasting."""
    if not isinstance(kind, pt.TensorType):
        return kind
    return kind.clone(shape=[1 if length == 1 else None for length in kind.shape])


@lru_cache(maxsize=512)
def _template(function: Any, op: Any, kinds: tuple[Any, ...]) -> tuple[list[Any], Any]:
    """Building a graph takes longer than the rest of a small fit, so each is built once."""
    inputs = [kind() for kind in kinds]
    return inputs, function(op, *inputs)


def _logp_of(op: Any, value: Any, *inputs: Any) -> Any:
    logp = _logprob(op, (value,), *inputs)
    return logp[0] if isinstance(logp, list | tuple) else logp


def _from_template(function: Any, rv: Any, first: Expr, kind: Any, scope: Scope) -> Expr:
    node = rv.owner
    kinds = [x.type if i == 1 else _loose(x.type) for i, x in enumerate(node.inputs)]
    inputs, output = _template(function, node.op, (kind, *kinds))
    return trace([output], dict(zip(inputs, [first, *trace(node.inputs, scope)])))[0]


def log_density(rv: Any, value: Expr, scope: Scope, registered: set[Any]) -> Expr:
    """The elementwise log density that PyMC gives `rv` at `value`."""
    kind = pt.TensorType(rv.dtype, [1 if length == 1 else None for length in value.shape])
    if isinstance(rv.owner.op, RandomVariable):
        return _from_template(_logp_of, rv, value, kind, scope)
    # PyMC may derive this density from the graph, and must not take the parents for part of it.
    parents = [v for v in ancestors(rv.owner.inputs, blockers=registered) if v in registered]
    stand_ins, at = {parent: parent.type() for parent in parents}, kind()
    logp = pm.logp(substitute(rv, dict(stand_ins)), at, warn_rvs=False)
    scope |= {new: scope[old] for old, new in stand_ins.items()} | {at: value}
    return trace([logp], scope)[0]


def forward_draw(rv: Any, scope: Scope) -> Expr:
    """A random expression for `rv`, given its parents."""
    trace(rv.owner.inputs, scope)
    return trace_node(rv.owner, scope)[rv.index]


def support_point(rv: Any, scope: Scope) -> Array:
    """A typical value of `rv`, given its parents' values at the reference point."""
    node = rv.owner
    if isinstance(node.op, RandomVariable):
        shaped = forward_draw(rv, scope)
        point = _from_template(_support_point, rv, shaped, _loose(rv.type), scope).value
        return np.array(np.broadcast_to(point, shaped.shape), shaped.dtype)
    point = trace([_support_point(node.op, rv, *node.inputs)], scope)[0].value
    return np.array(point, float if rv.dtype.startswith("float") else rv.dtype)


@dataclass(frozen=True)
class Unconstrained:
    """A variable as a function of `free`, which ranges over all real numbers."""

    free: Expr
    constrained: Expr
    log_jacobian: Expr
    forward: Expr
    """The other direction: `free` as a function of the variable."""


def unconstrain(rv: Any, value: Expr, transform: Any, scope: Scope) -> Unconstrained:
    if transform is None:
        free = variable(f"{rv.name} (unconstrained)", value.value)
        return Unconstrained(free, free, as_expr(0.0), value)
    inputs, at = rv.owner.inputs, rv.type()
    scope[at] = value
    mapped = transform.forward(at, *inputs)
    [forward] = trace([mapped], scope)
    start = np.nan_to_num(forward.value, nan=0.0, posinf=0.0, neginf=0.0)
    free, at = variable(f"{rv.name} (unconstrained)", start), mapped.type()
    scope[at] = free
    back, jacobian = trace(
        [transform.backward(at, *inputs), transform.log_jac_det(at, *inputs)], scope
    )
    return Unconstrained(free, back, jacobian.sum(), forward)
