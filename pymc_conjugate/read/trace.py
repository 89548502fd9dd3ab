"""Translate PyTensor graphs into expressions.

Every Op that only moves data becomes one kind of node, by running it on the positions of its
inputs' elements. Inner graphs are inlined, shapes become constants, and an unknown Op is kept
as an opaque node that runs once per draw.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_conjugate.errors import Declined
from pymc_conjugate.expr import core
from pymc_conjugate.expr.core import RANDOMNESS, Array, Expr, apply, constant
from pymc_conjugate.read.elementwise import cast, trace_elementwise

type Scope = dict[Any, Expr]

_IDENTITIES = {
    "ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ZeroGrad",
    "DisconnectedGrad", "SpecifyAssumptions", "TensorFromXTensor",
}  # fmt: skip
# Ops that only move data, and how many leading inputs hold it (None: all).
_MOVES = {
    "DimShuffle": 1, "Subtensor": 1, "AdvancedSubtensor": 1, "AdvancedSubtensor1": 1,
    "Reshape": 1, "Alloc": 1, "ExtractDiag": 1, "Repeat": 1, "Split": 1, "JoinDims": 1,
    "SplitDims": 1, "MakeVector": None, "Join": None,
}  # fmt: skip
_UPDATES = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_SHAPED_BY_VALUES = {"Nonzero", "ARange", "Unique"}
_REDUCTIONS: dict[str, Any] = {
    "Mul": np.prod, "Maximum": np.max, "Minimum": np.min, "AND": np.all, "OR": np.any,
    "ScalarMaximum": np.max, "ScalarMinimum": np.min,
}  # fmt: skip
_inner_graph_lock = threading.Lock()


class IndexOutOfRange(Exception):
    """A constant index falls outside the array that it indexes."""


def as_array(value: Any) -> Any:
    """Numeric data as an array, with floats in double precision."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        value = np.asarray(value)
        return value.astype(float, copy=False) if value.dtype.kind == "f" else value
    return value


def trace(outputs: Sequence[Any], scope: Scope) -> list[Expr]:
    """The expressions for `outputs`. `scope` holds the variables already known, and grows."""
    stack = list(outputs)
    while stack:
        var = stack[-1]
        if var in scope:
            stack.pop()
        elif isinstance(var.type, RandomType):
            scope[var] = RANDOMNESS
        elif var.owner is None:
            scope[var] = _leaf(var)
        elif missing := [x for x in var.owner.inputs if x not in scope]:
            stack.extend(missing)
        else:
            for output, expr in zip(var.owner.outputs, trace_node(var.owner, scope)):
                scope.setdefault(output, expr)
    return [scope[output] for output in outputs]


def _leaf(var: Any) -> Expr:
    if isinstance(var, SharedVariable):
        return Expr("constant", as_array(var.get_value(borrow=True)), info=var)
    if isinstance(var, Constant):
        return Expr("constant", as_array(var.data), info=var)
    raise Declined(f"the graph has an input, {var}, that is not part of the model")


def trace_node(node: Any, scope: Mapping[Any, Expr]) -> list[Expr]:
    """The outputs of one node whose inputs are in `scope`."""
    op, args = node.op, [scope[x] for x in node.inputs]
    name = type(op).__name__
    if name in _IDENTITIES:
        return args[:1]
    if isinstance(op, RandomVariable):
        return [RANDOMNESS, _random(node, args)]
    if isinstance(op, OpFromGraph):
        return trace(op.inner_outputs, dict(zip(op.inner_inputs, args)))
    ragged = any(arg.ragged for arg in args)
    if isinstance(op, Elemwise) and not ragged:
        result = trace_elementwise(node, args)
    elif name in _MOVES and not ragged:
        return _moves(node, args, _MOVES[name] or len(args))
    else:
        result = None if ragged else _trace_other(node, args)
    return _per_draw(node, args) if result is None else [result]


def _trace_other(node: Any, args: list[Expr]) -> Expr | None:
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    name, x = type(op).__name__, args[0]
    if name in ("Dot", "StructuredDot", "TrueDot"):
        return _dot(*args)
    if name == "Cholesky":
        return core.cholesky(x) if op.lower else core.cholesky(x.mT).mT
    if name == "MatrixInverse":
        return core.inverse(x)
    if name == "Det":
        return apply("det", args, np.linalg.det, node.op)
    if name in ("SolveTriangular", "Solve"):
        return _solve(op, *args)
    if op is not node.op:
        return None
    if name == "Shape":
        return constant(np.array(x.shape, dtype="int64"))
    if name == "Shape_i":
        return constant(np.array(x.shape[op.i], dtype="int64"))
    if name == "AllocEmpty" and not any(arg.deps for arg in args):
        return constant(as_array(np.zeros([int(arg.value) for arg in args], op.dtype)))
    if name in _UPDATES:
        return _update(node, args)
    if name == "CumOp":
        return _cumulative(op, x)
    if isinstance(op, CAReduce):
        return _reduce(node, x)
    if isinstance(op, CheckAndRaise) and all(not c.deps and c.value for c in args[1:]):
        return x
    if isinstance(op, CheckAndRaise) and getattr(op, "can_be_replaced_by_ninf", False):
        for condition in args[1:]:
            x = core.where(condition, x, -np.inf)
        return x
    return None


def _cumulative(op: Any, x: Expr) -> Expr:
    x, axis = (x.ravel(), 0) if op.axis is None else (x, op.axis % x.ndim)
    if op.mode == "add":
        return core.cumsum(x, axis)
    return apply("cumprod", [x], lambda a: a.cumprod(axis + 1), lambda a: pt.cumprod(a, axis), axis)


def _reduce(node: Any, x: Expr) -> Expr | None:
    op, dtype = node.op, node.outputs[0].dtype
    name = type(op.scalar_op).__name__
    if not x.ndim:
        return cast(x, dtype)
    if name == "Add":
        return cast(x.sum(op.axis), dtype)
    if name not in _REDUCTIONS:
        return None
    axes = tuple(axis + 1 for axis in (range(x.ndim) if op.axis is None else op.axis))
    return cast(apply(name.lower(), [x], lambda a: _REDUCTIONS[name](a, axis=axes), op), dtype)


def _dot(a: Expr, b: Expr) -> Expr | None:
    sparse = [not x.deps and not isinstance(x.value, np.ndarray) for x in (a, b)]
    if not any(sparse):
        return core.matmul(a, b) if min(a.ndim, b.ndim) > 1 else None
    if not sparse[1]:
        wide = scipy.sparse.kron(a.value, scipy.sparse.eye_array(int(np.prod(b.shape[1:]))))
        return core.linear(wide, b).reshape(a.value.shape[0], *b.shape[1:])
    if not sparse[0]:
        wide = scipy.sparse.kron(scipy.sparse.eye_array(int(np.prod(a.shape[:-1]))), b.value.T)
        return core.linear(wide, a).reshape(*a.shape[:-1], b.value.shape[1])
    return None


def _solve(op: Any, a: Expr, b: Expr) -> Expr | None:
    if type(op).__name__ == "SolveTriangular":
        if op.unit_diagonal:
            return None
        a = a * (np.tri(a.shape[-1]) if op.lower else np.tri(a.shape[-1]).T)
    elif op.assume_a != "gen":
        return None
    if op.b_ndim == 2:
        return core.matmul(core.inverse(a), b)
    product = core.matmul(core.inverse(a), b.reshape(*b.shape, 1))
    return product.reshape(*product.shape[:-1])


def _perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    values = [x[()] if isinstance(v.type, ScalarType) else x for x, v in zip(inputs, node.inputs)]
    node.op.perform(node, values, storage)
    return [as_array(cell[0]) for cell in storage]


def _rearranged(node: Any, data: Sequence[Array], rest: Sequence[Expr]) -> list[Array]:
    """Run a data-moving node on other data."""
    name = type(node.op).__name__
    if name == "MakeVector":
        return [np.array(data, dtype=np.result_type(*data) if data else "int64")]
    if name == "Join":
        return [np.concatenate(data, node.op.axis)]
    if name == "Alloc":
        return [np.broadcast_to(data[0], [int(arg.value) for arg in rest])]
    try:
        return _perform(node, [*data, *(arg.value for arg in rest)])
    except IndexError as error:
        raise IndexOutOfRange(_bad_index(node, data[0].shape, rest) or str(error)) from error


def _bad_index(node: Any, shape: core.Shape, indices: Sequence[Expr]) -> str | None:
    for entry, length in zip(getattr(node.op, "idx_list", [0]), shape):
        if isinstance(entry, int) and (index := indices[entry].value).dtype.kind != "b":
            outside = (index >= length) | (index < -length)
            if outside.any():
                at = f" at position {np.argwhere(outside)[0].tolist()}" if index.ndim else ""
                of = f" of '{node.inputs[0].name}'" if node.inputs[0].name else ""
                return f"index {index[outside][0]}{at} is out of range for the {length} entries{of}"
    return None


def _moves(node: Any, args: list[Expr], count: int) -> list[Expr]:
    data, rest = args[:count], args[count:]
    if any(arg.deps for arg in rest):
        return _variable_index(node, data[0], rest) or _per_draw(node, args)
    if len(data) > 1:
        data = [cast(arg, node.outputs[0].dtype) for arg in data]
    if not any(arg.deps for arg in data):
        return [constant(a) for a in _rearranged(node, [arg.value for arg in data], rest)]
    name = type(node.op).__name__
    if name == "Reshape" or (
        name == "DimShuffle" and sorted(node.op.shuffle) == list(node.op.shuffle)
    ):
        return [
            data[0].reshape(*_rearranged(node, [np.broadcast_to(0, data[0].shape)], rest)[0].shape)
        ]
    return [core.move(data, at) for at in _rearranged(node, core.positions_in(data), rest)]


def _variable_index(node: Any, x: Expr, indices: list[Expr]) -> list[Expr] | None:
    """Indexing of the leading axes by integers that depend on variables."""
    entries = getattr(node.op, "idx_list", None)
    if entries is None or list(entries) != list(range(len(indices))):
        return None
    if any(index.dtype.kind == "b" for index in indices):
        return None
    [positions] = core.positions_in([x])

    def run(*batches: Array) -> Array:
        return positions[batches]

    ndim = max(index.ndim for index in indices)
    indices = [i.reshape(*(1,) * (ndim - i.ndim), *i.shape) for i in indices]
    pick = apply("pick", indices, run, lambda *i: pt.constant(positions)[i])
    return [core.select(x.ravel(), pick)]


def _update(node: Any, args: list[Expr]) -> Expr | None:
    """`set_subtensor` is a move, and `inc_subtensor` adds a linear map of the increment."""
    x, y, *indices = args
    if any(index.deps for index in indices) or getattr(node.op, "ignore_duplicates", False):
        return None
    y = cast(y, node.outputs[0].dtype)
    key = unflatten_index_variables(
        [i.value[()] for i in indices], getattr(node.op, "idx_list", [0])
    )
    old, new = core.positions_in([x, y])
    if node.op.set_instead_of_inc:
        old[key] = new
        return core.move([x, y], old)
    targets = old[key]
    sources = np.broadcast_to(new - x.size, np.shape(targets)).ravel()
    entries = np.ones(sources.size), (np.ravel(targets), sources)
    increments = core.linear(scipy.sparse.coo_array(entries, shape=(x.size, y.size)), y)
    return cast(x + increments.reshape(*x.shape), node.outputs[0].dtype)


def _random(node: Any, args: list[Expr]) -> Expr:
    op, (_, size, *params) = node.op, args
    batch_shapes = [p.shape[: p.ndim - n] for p, n in zip(params, op.ndims_params)]
    shape = np.broadcast_shapes(*batch_shapes) if size.value is None else tuple(size.value.tolist())
    dtype = as_array(np.zeros((), node.outputs[1].dtype)).dtype

    def run(randomness: Any, _: Any, *batches: Array) -> Array:
        rng, draws = randomness
        if type(op).__module__.startswith("pytensor."):
            return np.asarray(op.rng_fn(rng, *batches, (draws, *shape)), dtype)
        # Other generators may assume that parameters have their usual number of dimensions.
        rows = [[a[i % len(a), ...] for a in batches] for i in range(draws)]
        return np.array([op.rng_fn(rng, *row, shape) for row in rows], dtype)

    support: core.Shape = ()
    if op.ndim_supp:
        lengths = op._supp_shape_from_params(node.inputs[2:], [p.shape for p in params])
        traced = trace([pt.as_tensor(n) for n in lengths], dict(zip(node.inputs, args)))
        support = tuple(int(n.value) for n in traced)
    return Expr("random", np.zeros((*shape, *support), dtype), args, run)


def _per_draw(node: Any, args: list[Expr]) -> list[Expr]:
    """Opaque outputs, computed by the Op's own Python implementation for one draw at a time."""
    once = _inner_function(node) if _needs_linker(node.op) else lambda a: _perform(node, a)

    def run_all(*batches: Any) -> list[Array]:
        draws = max(
            [1, *(b[1] if a is RANDOMNESS else len(b) for a, b in zip(args, batches) if a.deps)]
        )
        rows = [once([_one_draw(a, b, i) for a, b in zip(args, batches)]) for i in range(draws)]
        return [np.stack(c) if isinstance(c[0], np.ndarray) else c[0] for c in zip(*rows)]

    scratch = np.random.default_rng(0), 1
    with np.errstate(all="ignore"):
        examples = run_all(*[scratch if a is RANDOMNESS else core.batched(a.value) for a in args])
    examples = [x[0, ...] if isinstance(x, np.ndarray) else x for x in examples]
    if not any(arg.deps for arg in args):
        return [Expr("constant", x, info=var) for x, var in zip(examples, node.outputs)]
    name = type(node.op).__name__
    sized_by_variables = name in _SHAPED_BY_VALUES or any(
        arg.ragged or (arg.deps - {RANDOMNESS} and arg.dtype.kind != "f") for arg in args
    )
    outputs = []
    for i, (var, example) in enumerate(zip(node.outputs, examples)):
        if isinstance(var.type, RandomType):
            outputs.append(RANDOMNESS)
            continue
        if not isinstance(example, np.ndarray):
            raise Declined(f"{node.op} makes a value that is not an array")
        expr = Expr(
            "loop",
            example,
            args,
            lambda *batches, i=i: run_all(*batches)[i],
            lambda *tensors, i=i: _rebuilt(node, tensors)[i],
            info=str(node.op),
        )
        expr.ragged = bool(sized_by_variables) and None in getattr(var.type, "shape", ())
        outputs.append(expr)
    return outputs


def _rebuilt(node: Any, tensors: Sequence[Any]) -> list[Any]:
    inputs = [
        old.type.filter_variable(new.astype(old.dtype)) if isinstance(old.type, pt.TensorType)
        else pt.scalar_from_tensor(new) if isinstance(new.type, pt.TensorType) else new
        for old, new in zip(node.inputs, tensors)
    ]  # fmt: skip
    return node.op.make_node(*inputs).outputs


def _one_draw(arg: Expr, batch: Any, i: int) -> Any:
    if arg is RANDOMNESS:
        return batch[0].spawn(1)[0]
    return batch[i % len(batch), ...] if isinstance(batch, np.ndarray) else batch


def _needs_linker(op: Any) -> bool:
    return isinstance(getattr(op, "core_op", op), HasInnerGraph) or isinstance(op, Elemwise)


def _inner_function(node: Any) -> Any:
    """Link an Op that has an inner graph, such as Scan, without calling a compiler."""
    inputs = [x.type() for x in node.inputs]
    outputs = node.op.make_node(*inputs).outputs
    with _inner_graph_lock, pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        function = pytensor.function(
            inputs, outputs, Mode("py", None), on_unused_input="ignore", allow_input_downcast=True
        )

    def once(values: Sequence[Any]) -> list[Any]:
        with _inner_graph_lock, pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
            return [as_array(result) for result in function(*values)]

    return once
