"""Translate PyTensor graphs into expressions.

Inner graphs are inlined, and an Op that the table of operations has becomes its row. Any other
is left to PyTensor. Ops are known by their exact type, since a subclass may compute anything.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar import Second
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import Subtensor

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import RANDOMNESS, Expr, Shape, constant
from pymc_conjugate.read import foreign
from pymc_conjugate.read.foreign import Graph, Runner, Unsized
from pymc_conjugate.read.scope import Scope, as_array
from pymc_conjugate.read.translations import IDENTITIES, core_op, translate

type Entry = Expr | Unsized


def sized(entry: Entry) -> Expr:
    return entry if isinstance(entry, Expr) else entry.assumed


def trace(outputs: Sequence[Variable], scope: Scope) -> list[Expr]:
    """The expressions for `outputs`. `scope` holds the variables already known, and grows."""
    return [sized(entry) for entry in _entries(outputs, scope)]


def _entries(outputs: Sequence[Variable], scope: Scope) -> list[Entry]:
    stack = list(outputs)
    while stack:
        var = stack[-1]
        if scope.has(var):
            stack.pop()
        elif isinstance(var.type, RandomType):
            scope[var] = RANDOMNESS
        elif var.owner is None:
            scope[var] = _leaf(var)
        elif (chosen := _chosen(var)) is not None:
            scope.add(var, _entries([chosen], scope)[0])
        elif missing := [x for x in var.owner.inputs if not scope.has(x)]:
            stack.extend(missing)
        else:
            for output, entry in zip(var.owner.outputs, trace_node(var.owner, scope)):
                scope.add(output, entry)
    return [scope.entry(output) for output in outputs]


def _chosen(var: Variable) -> Variable | None:
    """The entry that `var` takes from a stack of scalars. As in PyTensor, the others are not run,
    which matters since PyMC puts a failing assertion among the lengths of a walk of vectors."""
    if type(var.owner.op) is not Subtensor or var.ndim:
        return None
    stack, index = var.owner.inputs[0], var.owner.inputs[-1]
    is_plain = isinstance(index, Constant) and stack.owner and type(stack.owner.op) is MakeVector
    entries = stack.owner.inputs if is_plain else []
    if (
        not entries
        or abs(index.data + 0.5) > len(entries)
        or entries[index.data].dtype != var.dtype
    ):
        return None
    return entries[index.data]


def _leaf(var: Variable) -> Expr:
    if isinstance(var, SharedVariable):
        return constant(as_array(var.get_value(borrow=True)), var.name or "")
    if isinstance(var, Constant):
        # PyTensor's rewrites make a scalar's own array read-only, which NumPy's views of it mind.
        is_scalar = isinstance(var.data, np.ndarray) and var.data.size == 1
        data = var.data.copy() if is_scalar else var.data
        return constant(as_array(data), var.name or "")
    raise Declined(f"the graph has an input, {var}, that is not part of the model")


def trace_node(node: Apply, scope: Scope) -> Sequence[Entry]:
    """The outputs of one node, whether or not `scope` has them."""
    op, args = node.op, _entries(node.inputs, scope)
    if type(op) in IDENTITIES:
        return args[:1]
    if isinstance(op, OpFromGraph) and type(op).perform is OpFromGraph.perform:
        return _entries(op.inner_outputs, scope.inner(op.inner_inputs, args))
    exprs = [arg for arg in args if isinstance(arg, Expr)]
    if len(exprs) == len(args):
        return translate(node, exprs, scope.check_bounds) or _left_to_pytensor(node, args, scope)
    if _passes_on_every_element(node, args):
        return [_also_translated(node, args, scope)]
    return _left_to_pytensor(node, args, scope)


def _fixed_shape(graph: Graph, var: Variable, scope: Scope) -> Shape | None:
    formula = foreign.shape_graph(graph, var)
    if formula is None:
        return None
    lengths = trace(formula, scope.inner(graph.inputs, graph.inputs.values()))
    return None if any(n.deps for n in lengths) else tuple(int(n.value) for n in lengths)


def _unsized(graph: Graph, var: Variable) -> Unsized:
    own = replace(graph, outputs=[var])

    def assume() -> Expr:
        if not isinstance(var.type, pt.TensorType):
            raise Declined(f"{graph.name} makes a value that is not an array")
        runner = Runner(own)
        return runner.expressions([runner.at_reference()[0].shape])[0]

    return Unsized(own, assume)


def _left_to_pytensor(node: Apply, args: Sequence[Entry], scope: Scope) -> Sequence[Entry]:
    if all(isinstance(arg, Expr) and not arg.deps for arg in args):
        values = foreign.fold(node, [sized(arg) for arg in args], scope.check_bounds)
        return [constant(value) for value in values]
    graph = foreign.graph_of(node, args, scope.check_bounds)
    found: dict[Variable, Entry] = {}
    shapes: dict[Variable, Shape] = {}
    for var in graph.outputs:
        if isinstance(var.type, RandomType):
            found[var] = RANDOMNESS
        elif (shape := _fixed_shape(graph, var, scope)) is None:
            found[var] = _unsized(graph, var)
        else:
            shapes[var] = shape
    if shapes:
        runner = Runner(replace(graph, outputs=list(shapes)))
        found |= zip(shapes, runner.expressions(list(shapes.values())))
    return [found[var] for var in graph.outputs]


def _passes_on_every_element(node: Apply, args: Sequence[Entry]) -> bool:
    """Whether a wrong assumption about a shape would show whenever the node is evaluated."""
    op = core_op(node)
    if type(op) is Elemwise:
        return type(op.scalar_op) is not Second and len(node.outputs) == 1
    beside_variables = any(isinstance(arg, Expr) and arg.deps for arg in args)
    return type(op) is DimShuffle or (type(op) is Dot and beside_variables)


def _also_translated(node: Apply, args: Sequence[Entry], scope: Scope) -> Entry:
    """A user's Op seldom states its shape. The variables that are added to its result, or that
    multiply it, must still be seen as such."""

    def assume() -> Expr:
        return sized(trace_node(node, scope.inner(node.inputs, map(sized, args)))[0])

    graph = foreign.graph_of(node, args, scope.check_bounds)
    is_fixed = _fixed_shape(graph, graph.outputs[0], scope) is not None
    return assume() if is_fixed else Unsized(graph, assume)
