"""PyMC's own log densities, support points and transforms, as expressions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.basic import conditional_logp
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform, Transform
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.graph.type import Type
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from pymc_conjugate.graph import Array, Expr, as_expr, core
from pymc_conjugate.read import foreign
from pymc_conjugate.read.clone import substitute
from pymc_conjugate.read.distributions import class_of
from pymc_conjugate.read.scope import Scope
from pymc_conjugate.read.trace import sized, trace, trace_node

_BOUNDS = {
    LogTransform: (0.0, np.inf),
    transforms.LogExpM1: (0.0, np.inf),
    LogOddsTransform: (0.0, 1.0),
    type(transforms.simplex): (0.0, 1.0),
}


def _loose(kind: Type) -> Type:
    """A type that keeps only what PyTensor needs for broadcasting."""
    if not isinstance(kind, pt.TensorType):
        return kind
    return kind.clone(shape=[1 if length == 1 else None for length in kind.shape])


def _has_template(op: Op) -> bool:
    """Whether the Op and its inputs' types alone decide its graphs. A user's function may also
    read Python values, and Interpolated reads its inputs' own."""
    return isinstance(op, RandomVariable) and class_of(op) not in (None, pm.Interpolated)


def _is_literal(var: Variable) -> bool:
    while var.owner and type(var.owner.op) is DimShuffle:
        [var] = var.owner.inputs
    return isinstance(var, pt.TensorConstant)


@lru_cache(maxsize=512)
def _template(
    function: Callable[..., Variable], op: Op, kinds: tuple[Type, ...], float_type: str
) -> tuple[list[Variable], Variable, Scope]:
    """Building a graph takes longer than the rest of a small fit, so each is built once. So are the
    expressions for its literals, which are half of its nodes."""
    inputs = [kind() for kind in kinds]
    with foreign.with_flags(traceback__limit=0):  # where each variable was made is slow to note
        output = function(op, *inputs)
    trace([var for var in ancestors([output]) if _is_literal(var)], literals := Scope())
    return inputs, output, literals


def _logp_of(op: Op, value: Variable, *inputs: Variable) -> Variable:
    logp = _logprob(op, (value,), *inputs)
    return logp[0] if isinstance(logp, list | tuple) else logp


def _from_template(
    function: Callable[..., Variable], op: Op, given: Sequence[Variable], first: Expr, kind: Type,
    scope: Scope,
) -> Expr:  # fmt: skip
    """`given` are a random variable's inputs, of which the second is its size."""
    kinds = [x.type if i == 1 else _loose(x.type) for i, x in enumerate(given)]
    inputs, output, literals = _template(function, op, (kind, *kinds), pytensor.config.floatX)
    inner = scope.inner(inputs, [first, *trace(given, scope)])
    inner.update(literals)
    return trace([output], inner)[0]


def _templated_logp(rv: Variable, value: Expr, scope: Scope) -> Expr:
    """PyMC spreads a density to the variable's size, which a value of that size does anyway."""
    op, (rng, size, *params) = rv.owner.op, rv.owner.inputs
    [lengths] = trace([size], scope)
    batch = value.shape[: value.ndim - op.ndim_supp]
    if lengths.deps or not np.array_equal(lengths.value, batch):
        return _from_template(_logp_of, op, rv.owner.inputs, value, _value_type(rv, value), scope)
    given = rng, NoneConst, *params
    logp = _from_template(_logp_of, op, given, value, _value_type(rv, value), scope)
    return logp.broadcast_to(np.broadcast_shapes(logp.shape, batch))


def _value_type(rv: Variable, value: Expr) -> pt.TensorType:
    return pt.TensorType(rv.dtype, [1 if length == 1 else None for length in value.shape])


def detached(var: Variable, scope: Scope, registered: Collection[Variable]) -> Variable:
    """`var`, on plain inputs in place of the random variables that it is computed from."""
    above = ancestors(var.owner.inputs if var.owner else [], blockers=registered)
    stand_ins = {parent: parent.type() for parent in above if parent in registered}
    scope |= {new: scope[old] for old, new in stand_ins.items()}
    return substitute(var, stand_ins)


def logp_graph(
    rv: Variable, value: Expr, scope: Scope, registered: Collection[Variable], as_in_model: bool
) -> Variable:
    """PyMC may derive this density from the graph, and must not take the parents for part of it.

    For a model, PyMC first simplifies the graph, which is slow and seldom matters.
    """
    at = _value_type(rv, value)()
    alone = detached(rv, scope, registered)
    scope[at] = value
    if as_in_model:
        return conditional_logp({alone: at}, warn_rvs=False)[at]
    return pm.logp(alone, at, warn_rvs=False)


def log_density(rv: Variable, value: Expr, scope: Scope, registered: Collection[Variable]) -> Expr:
    """The elementwise log density that PyMC gives `rv` at `value`."""
    if _has_template(rv.owner.op):
        return _templated_logp(rv, value, scope)
    needs_folding = class_of(rv.owner.op) is pm.Interpolated
    return trace([logp_graph(rv, value, scope, registered, as_in_model=needs_folding)], scope)[0]


def stabilised(graphs: list[Variable], scope: Scope) -> list[Expr]:
    """`graphs` after PyTensor's rewrites, which take far longer than tracing them does."""
    copy = FunctionGraph(outputs=graphs, clone=True, copy_inputs=False)
    with foreign.without_compiler():
        foreign.interpreter(scope.check_bounds).optimizer.rewrite(copy)
    return trace(copy.outputs, scope)


def forward_draw(rv: Variable, scope: Scope, inputs: Mapping[int, Expr] | None = None) -> Expr:
    """A random expression for `rv` given its parents, or given other `inputs`, by position."""
    if inputs:
        args = trace(rv.owner.inputs, scope)
        scope = scope.inner(rv.owner.inputs, [inputs.get(i, x) for i, x in enumerate(args)])
    return sized(trace_node(rv.owner, scope)[rv.index])


def support_point(rv: Variable, scope: Scope) -> Array:
    """A typical value of `rv`, given its parents' values at the reference point."""
    node = rv.owner
    if _has_template(node.op):
        shaped = forward_draw(rv, scope)
        point = _from_template(_support_point, node.op, node.inputs, shaped, _loose(rv.type), scope)
        return np.array(np.broadcast_to(point.value, shaped.shape), shaped.dtype)
    try:
        point = trace([_support_point(node.op, rv, *node.inputs)], scope)[0].value
    except NotImplementedError:  # as in PyMC, a draw from the prior stands in
        point = forward_draw(rv, scope).value
    return np.array(point, float if rv.dtype.startswith("float") else rv.dtype)


def bounds(rv: Variable, transform: Transform | None, scope: Scope) -> tuple[Expr, Expr]:
    """What each element of a continuous variable lies strictly between, as far as transforms say."""
    for candidate in (transform, transforms._default_transform(rv.owner.op, rv)):
        if isinstance(candidate, IntervalTransform):
            ends = zip(candidate.args_fn(*rv.owner.inputs), (-np.inf, np.inf))
            lower, upper = trace([pt.as_tensor(x if x is not None else y) for x, y in ends], scope)
            return lower, upper
        if type(candidate) in _BOUNDS:
            low, high = _BOUNDS[type(candidate)]
            return as_expr(low), as_expr(high)
    return as_expr(-np.inf), as_expr(np.inf)


@dataclass(frozen=True)
class Unconstrained:
    """A variable as a function of `free`, which ranges over all real numbers."""

    free: Expr
    constrained: Expr
    log_jacobian: Expr
    forward: Expr
    """The other direction: `free` as a function of the variable."""


def unconstrain(
    rv: Variable, value: Expr, transform: Transform | None, scope: Scope
) -> Unconstrained:
    if transform is None:
        free = core.variable(f"{rv.name} (unconstrained)", value.value)
        return Unconstrained(free, free, as_expr(0.0), value)
    inputs, at = rv.owner.inputs, rv.type()
    scope[at] = value
    mapped = transform.forward(at, *inputs)
    [forward] = trace([mapped], scope)
    start = np.nan_to_num(forward.value, nan=0.0, posinf=0.0, neginf=0.0)
    free = core.variable(f"{rv.name} (unconstrained)", start)
    at = mapped.type()
    scope[at] = free
    graphs = [transform.backward(at, *inputs), transform.log_jac_det(at, *inputs)]
    back, jacobian = trace(graphs, scope)
    return Unconstrained(free, back, jacobian.sum(), forward)
