"""Whatever is not in the table of operations, evaluated by PyTensor itself, one draw at a time.

An expression has a fixed shape. The result of a Scan with `until`, of a mask or of a random size
has none, so it stays a PyTensor graph, an `Unsized`, which grows by each Op that uses it until
PyTensor can show that the shape is fixed. That whole graph is then one node.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.link.c.op import COp
from pytensor.scalar import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import RANDOMNESS, Array, Expr, Rng, Routine, Shape, core, ops
from pymc_conjugate.read.clone import substitute
from pymc_conjugate.read.scope import as_array

# PyMC runs its chains in processes, so users' Ops expect to be alone. So does PyTensor's config.
_lock = threading.RLock()
_FEW_CALLS = 20  # are interpreted in any case, so that a plan alone compiles nothing


@contextmanager
def with_flags(**flags: object) -> Iterator[None]:
    with _lock, pytensor.config.change_flags(**flags):
        yield


def without_compiler() -> AbstractContextManager[None]:
    """Otherwise PyTensor calls g++ to fold constants, and for Ops with an inner graph."""
    return with_flags(cxx="")


def as_in_pymc(mode: Mode, check_bounds: bool) -> Mode:
    """`mode`, with parameter checks turned into -inf or else removed."""
    checks = "local_check_parameter_to_ninf_switch"
    return mode.including(checks if check_bounds else "local_remove_check_parameter")


def interpreter(check_bounds: bool) -> Mode:
    """PyTensor's rewrites, without those that only a compiled backend gains from."""
    mode = Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt", "cxx_only")
    return as_in_pymc(mode, check_bounds)


def can_perform(op: Op) -> bool:
    """Whether `op.perform` is all there is to running it."""
    linked = isinstance(getattr(op, "core_op", op), HasInnerGraph) or isinstance(op, Elemwise)
    return not linked and type(op).make_thunk in (Op.make_thunk, COp.make_thunk)


def perform(node: Apply, inputs: Sequence[object]) -> list[Array]:
    storage: list[list[object]] = [[None] for _ in node.outputs]
    values = [
        np.asarray(x)[()] if isinstance(var.type, ScalarType) else x
        for x, var in zip(inputs, node.inputs)
    ]
    node.op.perform(node, values, storage)
    return [as_array(cell[0]) for cell in storage]


def _node_cost(node: Apply) -> float:
    op = getattr(node.op, "core_op", node.op)
    if not isinstance(op, HasInnerGraph):
        return costs.PYTENSOR_STEP
    steps = getattr(node.inputs[0], "data", 100) if isinstance(op, Scan) else 1
    return float(np.max(steps)) * (2 * costs.PYTENSOR_STEP + _python_cost(op.inner_outputs))


def _python_cost(outputs: Sequence[Variable]) -> float:
    return sum(map(_node_cost, applys_between([], outputs)))


@dataclass(frozen=True)
class Graph:
    """PyTensor variables, and the expression that each of their inputs stands for.

    A random generator stands for a seed, so graphs that share a random Op share its draws.
    """

    outputs: Sequence[Variable]
    inputs: dict[Variable, Expr]
    check_bounds: bool
    name: str
    compiles: bool


@dataclass(frozen=True)
class Unsized:
    """A value whose shape may depend on variables. It is the only output of `graph`.

    `assume` gives it as an expression that has the shape of the reference point, and that
    declines the model if it is ever evaluated where it has another.
    """

    graph: Graph
    assume: Callable[[], Expr]

    @cached_property
    def assumed(self) -> Expr:
        return self.assume()


def _seeds(randomness: tuple[Rng, int]) -> Array:
    rng, draws = randomness
    return rng.integers(2**63, size=draws)


def _constant(var: Variable, value: Array) -> Variable:
    numeric = type(var.type) in (pt.TensorType, ScalarType)  # and not a sparse matrix
    return var.type.make_constant(np.asarray(value, var.dtype)[()] if numeric else value)


def graph_of(node: Apply, args: Sequence[Expr | Unsized], check_bounds: bool) -> Graph:
    """A copy of `node` on new inputs, and on the graphs of those arguments that are unsized."""
    inputs: dict[Variable, Expr] = {}
    copies = []
    above = [arg.graph for arg in args if isinstance(arg, Unsized)]
    for var, arg in zip(node.inputs, args):
        if isinstance(arg, Unsized):
            copies.append(var.type.filter_variable(arg.graph.outputs[0]))
            inputs |= arg.graph.inputs
        elif not arg.deps:
            copies.append(_constant(var, arg.value))
        elif isinstance(var.type, ScalarType):
            inputs[tensor := pt.scalar(dtype=var.dtype)] = arg
            copies.append(pt.scalar_from_tensor(tensor))
        else:
            copies.append(var.type())
            seeded = arg is RANDOMNESS
            seed = Routine("a seed", _seeds)
            inputs[copies[-1]] = core.call(seed, [arg], (), int) if seeded else arg
    outputs = Apply(node.op, copies, [var.type() for var in node.outputs]).outputs
    slow = _node_cost(outputs[0].owner) > costs.WORTH_COMPILING
    # Backends draw differently, so every graph that holds a random Scan runs it the same way.
    compiles = slow or any(graph.compiles for graph in above)
    return Graph(outputs, inputs, check_bounds, above[0].name if above else str(node.op), compiles)


def fold(node: Apply, constants: Sequence[Expr], check_bounds: bool) -> list[Array]:
    """The outputs of a node whose inputs are constant."""
    if not can_perform(node.op):
        return Runner(graph_of(node, constants, check_bounds)).at_reference()
    with _lock, np.errstate(all="ignore"):
        return perform(node, [x.value for x in constants])


def shape_graph(graph: Graph, var: Variable) -> Sequence[Variable] | None:
    """PyTensor's formula for the shape of `var`, unless it needs the graph to be run."""
    if not isinstance(var.type, pt.TensorType | ScalarType):
        return None
    lengths = ShapeFeature().shape_tuple(var) if isinstance(var.type, pt.TensorType) else ()
    own = {v for node in applys_between(graph.inputs, graph.outputs) for v in node.outputs}
    own = {v for v in own if type(v.owner.op) is not ScalarFromTensor}
    return None if own.intersection(ancestors(lengths)) else lengths


class Runner:
    """Evaluates a graph, by the cheapest of PyTensor's own ways."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._calls = graph, 0
        self._is_random = any(isinstance(var.type, RandomType) for var in graph.inputs)
        python = _python_cost(graph.outputs)
        speed = costs.COMPILED_SPEED if graph.compiles else 1
        self.cost = costs.PYTENSOR_CALL + python / speed

    def _function(self, mode: Mode) -> Callable[..., list[Array]]:
        inputs = list(self.graph.inputs)
        outputs = list(self.graph.outputs)
        return pytensor.function(inputs, outputs, mode, on_unused_input="ignore")

    @cached_property
    def _interpreted(self) -> Callable[..., list[Array]]:
        node = self.graph.outputs[0].owner
        if not can_perform(node.op) or any(var.owner for var in node.inputs):
            with without_compiler():
                return self._function(interpreter(self.graph.check_bounds))
        constants = {var: var.data for var in node.inputs if var not in self.graph.inputs}

        def once(*values: object) -> list[Array]:
            given = constants | dict(zip(self.graph.inputs, values))
            results = perform(node, [given[var] for var in node.inputs])
            return [results[output.index] for output in self.graph.outputs]

        return once

    @cached_property
    def _compiled(self) -> Callable[..., list[Array]]:
        return self._function(as_in_pymc(get_mode(None), self.graph.check_bounds))

    def _arguments(self, values: Sequence[Array]) -> list[object]:
        """Copies, which an Op may keep or overwrite."""
        return [
            np.random.default_rng(int(x)) if isinstance(var.type, RandomType) else np.array(x, var.dtype)
            for var, x in zip(self.graph.inputs, values)
        ]  # fmt: skip

    def at_reference(self) -> list[Array]:
        arguments = self._arguments([x.value for x in self.graph.inputs.values()])
        with _lock, np.errstate(all="ignore"):
            return [as_array(result) for result in self._interpreted(*arguments)]

    def run(self, dtype: np.dtype, *batches: Array) -> Array:
        """A record of the outputs for each draw."""
        records = np.zeros(max(map(len, batches)), dtype)
        with _lock:
            self._calls += len(records)
            few = self._calls <= _FEW_CALLS and not self._is_random
            function = self._compiled if self.graph.compiles and not few else self._interpreted
            for i in range(len(records)):
                values = [batch[i % len(batch)] for batch in batches]
                for name, result in zip(dtype.names or (), self._once(function, values, dtype)):
                    if np.shape(result) != dtype[name].shape:
                        raise Declined(f"the shape of the result of {self.graph.name} varies")
                    records[name][i] = result
        return records

    def _once(
        self, function: Callable[..., list[Array]], values: Sequence[Array], dtype: np.dtype
    ) -> list[Array]:
        try:
            return function(*self._arguments(values))
        except Declined:
            raise
        except Exception as error:  # a user's Op may raise anything
            fields = [dtype[name] for name in dtype.names or ()]
            if all(field.base.kind == "f" for field in fields) and _is_extreme(values):
                return [np.full(field.shape, np.nan) for field in fields]
            raise Declined(f"{self.graph.name} raised {error!r}") from error

    def expressions(self, shapes: Sequence[Shape]) -> list[Expr]:
        """The outputs, which have these shapes."""
        outputs = self.graph.outputs
        dtypes = [as_array(np.zeros((), var.dtype)).dtype for var in outputs]
        record = np.dtype([(str(i), *field) for i, field in enumerate(zip(dtypes, shapes))])
        run = partial(self.run, record)
        size = record.itemsize
        routine = Routine(self.graph.name, run, self._rebuilt, self.cost + size, size // 8)
        results = core.call(routine, list(self.graph.inputs.values()), (), record)
        return [
            core.apply(ops.FIELD, [results], shape, dtype, name=str(i))
            for i, (shape, dtype) in enumerate(zip(shapes, dtypes))
        ]

    def _rebuilt(self, *tensors: Variable) -> list[Variable]:
        pairs = zip(self.graph.inputs, tensors)
        copies = {var: var.type.filter_variable(x.astype(var.dtype)) for var, x in pairs}
        return [substitute(output, copies) for output in self.graph.outputs]


def _is_extreme(values: Sequence[Array]) -> bool:
    """Whether floats have run out, which a search may make them do and which Ops often refuse."""
    sizes = (np.abs(x[x != 0]) for x in map(np.asarray, values) if x.dtype.kind == "f")
    return not all(((size > 1e-100) & (size < 1e100)).all() for size in sizes)
