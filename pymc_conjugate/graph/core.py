"""A small expression graph with NumPy's interface.

An `Expr` has a fixed shape and knows which free variables it depends on. Operations on
constants are carried out at once, so work that depends on the data alone is done only once, and
an operation that is repeated gives the same node. Formulas written with NumPy's and SciPy's
ufuncs work on arrays and on expressions alike.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, reduce
from operator import add
from typing import Any, TypedDict, Unpack

import numpy as np
import scipy
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.kernels import Array, Shape, Sparse, Value
from pymc_conjugate.graph.merging import contents
from pymc_conjugate.graph.op import Op, Routine

type Point = dict[Expr, Array]  # values of variables, each with a leading axis of draws

_serial = itertools.count()
_existing: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()


class Details(TypedDict, total=False):
    """What an operation needs besides its arguments. Each is an attribute of the node."""

    axes: Shape
    positions: Array
    matrix: Sparse
    routine: Routine
    name: str


class Expr(NDArrayOperatorsMixin):
    """One node of the graph.

    Attributes
    ----------
    op
        The node's row in the table of operations.
    deps
        The variables that the value depends on.
    order
        A number that is larger than those of the node's arguments.
    name
        For a variable or a data container, the user's name for it.
    """

    __hash__ = object.__hash__
    args: tuple[Expr, ...]
    shape: Shape
    size: int
    axes: Shape = ()
    positions: Any = None
    matrix: Any = None
    routine: Any = None
    name = ""

    def __init__(
        self, op: Op, args: Sequence[Expr], shape: Shape, dtype: Value, **details: Unpack[Details]
    ) -> None:
        self.op, self.args, self.details = op, tuple(args), details
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        vars(self).update(details)
        self._value: Any = None
        self.order = next(_serial)
        varying = [arg.deps for arg in args if arg.deps]
        deps = varying[0] if len(varying) == 1 else frozenset().union(*varying)
        self.deps: frozenset[Expr] = deps

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def equals(self, other: Value) -> Expr:
        return elementwise(ops.EQUAL, self, other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use np.where")

    def __reduce__(self) -> tuple[Callable[..., Expr], tuple[str, Array]]:
        if self.op is not ops.VARIABLE:
            raise TypeError("of all expressions, only a variable can be pickled")
        return variable, (self.name, self._value)

    def __repr__(self) -> str:
        return f"Expr({self.name or self.description}, {self.shape})"

    @property
    def description(self) -> str:
        """The operation, for a reason given to the user."""
        if self.op is ops.FIELD:
            return self.args[0].description
        return self.op.name if self.routine is None else self.routine.name

    @property
    def value(self) -> Value:
        """The node's value, at the reference point if it is not constant."""
        if self._value is None and self.deps:
            values: dict[Expr, Any] = {RANDOMNESS: (np.random.default_rng(0), 1)}
            with np.errstate(all="ignore"):
                for node in nodes([self], skip=lambda n: n._value is not None or not n.deps):
                    inputs = [values[a] if a in values else batched(a._value) for a in node.args]
                    values[node] = node.op.run(node, *inputs)
            self._value = values[self][0, ...]
        return self._value

    def with_args(self, args: Sequence[Value]) -> Expr:
        """The same operation, on other arguments of the same shapes."""
        if self.op.function is not None:
            return elementwise(self.op, *args)
        return apply(self.op, [*map(as_expr, args)], self.shape, self.dtype, **self.details)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> Expr:
        return rearrange(self, lambda a: a.mT)

    def __getitem__(self, key: Value) -> Expr:
        return rearrange(self, lambda a: a[key])

    def reshape(self, *shape: int) -> Expr:
        if shape == self.shape:
            return self
        return apply(ops.MOVE, [self], blank(self.shape).reshape(shape).shape, self.dtype)

    def ravel(self) -> Expr:
        return self.reshape(self.size)

    def broadcast_to(self, shape: Shape) -> Expr:
        return broadcast(self, shape)

    def sum(self, axis: int | Shape | None = None) -> Expr:
        return reduction(ops.SUM, self, axis, _result_type(np.sum, self.dtype))

    def cumsum(self, axis: int) -> Expr:
        return cumulative(ops.CUMSUM, self, axis)

    def take(self, pick: Expr) -> Expr:
        """Elements of this vector, at positions that may depend on variables."""
        if not pick.deps:
            return self[pick.value]
        return apply(ops.SELECT, [self, pick], pick.shape, self.dtype)

    def summed_into(self, bins: Expr, length: int) -> Expr:
        """Sum this vector into `length` bins, which may depend on variables."""
        return apply(ops.SCATTER, [self, bins], (length,), float)

    def mapped_by(self, matrix: Array | Sparse) -> Expr:
        """A constant matrix, usually sparse, times the flattened elements."""
        matrix = scipy.sparse.csr_array(matrix)
        return apply(ops.LINEAR, [self.ravel()], matrix.shape[:1], float, matrix=matrix)

    @staticmethod
    def apply_elementwise(op: Op, *args: Value) -> Expr:
        """For the table's own formulas, where an operation has no ufunc."""
        return elementwise(op, *args)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: object) -> Expr:
        if method != "__call__" or set(kwargs) - {"out"}:
            return NotImplemented
        if ufunc is np.matmul:
            return matmul(*map(as_expr, args))
        return elementwise(ops.of_ufunc(ufunc), *args)

    def __array_function__(self, func: Callable, types: object, args: tuple, kwargs: dict) -> Value:
        if func not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[func](*args, **kwargs)


def constant(value: Value, name: str = "") -> Expr:
    """An array, or another of PyTensor's constants such as a sparse matrix."""
    shape = getattr(value, "shape", ())
    dtype = getattr(value, "dtype", None)
    node = Expr(ops.CONSTANT, (), shape, dtype, name=name)
    node._value = value
    return node


def variable(name: str, value: Array) -> Expr:
    """An input of the graph, with its value at the reference point."""
    node = constant(np.asarray(value), name)
    node.op, node.deps = ops.VARIABLE, frozenset([node])
    return node


RANDOMNESS = variable("randomness", np.zeros(()))
"""What random nodes depend on. Its value in a program is the generator and the batch size."""


def as_expr(value: Value) -> Expr:
    return value if isinstance(value, Expr) else constant(np.asarray(value))


def batched(value: Value) -> Value:
    """A constant as a batch of one."""
    return value[None] if isinstance(value, np.ndarray) else value


def blank(shape: Shape) -> Array:
    """An array that takes no memory, for NumPy to work out shapes on."""
    return np.ndarray(shape, bool, bytes(1), strides=(0,) * len(shape))


@cache
def _result_type(function: Callable[..., Array], *dtypes: np.dtype) -> np.dtype:
    with np.errstate(all="ignore"):
        return function(*[np.ones(1, dtype) for dtype in dtypes]).dtype


def _key(node: Expr) -> Hashable:
    """Arguments that vary are merged already, and outlive the node, so their ids stand for them."""
    arrays = [] if node.positions is None else [node.positions]
    if node.matrix is not None:
        arrays += [node.matrix.data, node.matrix.indices, node.matrix.indptr]
    args = [id(arg) if arg.deps else contents(arg.value) for arg in node.args]
    return node.op, node.shape, node.dtype, node.axes, node.name, *map(contents, arrays), *args


def apply(
    op: Op, args: Sequence[Expr], shape: Shape, dtype: DTypeLike, **details: Unpack[Details]
) -> Expr:
    """A node, or a constant if all its arguments are."""
    node = Expr(op, args, shape, np.dtype(dtype), **details)
    if not node.deps:
        with np.errstate(all="ignore"):
            return constant(op.run(node, *[batched(arg.value) for arg in args])[0, ...])
    return node if op is ops.CALL else _existing.setdefault(_key(node), node)


def call(routine: Routine, args: Sequence[Expr], shape: Shape, dtype: DTypeLike = float) -> Expr:
    """The result of a routine. No two are merged, since a routine may be random."""
    return apply(ops.CALL, args, shape, dtype, routine=routine)


def elementwise(op: Op, *values: Value) -> Expr:
    args = [as_expr(value) for value in values]
    shapes = {arg.shape for arg in args}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if op is ops.WHERE and not args[0].deps and args[0].size == 1:
        return broadcast(args[1] if args[0].value.item() else args[2], shape)
    args = [arg.reshape(*(1,) * (len(shape) - arg.ndim), *arg.shape) for arg in args]
    return apply(op, args, shape, _result_type(op.function, *[arg.dtype for arg in args]))


def cast(x: Expr, dtype: str) -> Expr:
    """Convert `x`. All floating-point work is done in double precision."""
    dtype = "float64" if dtype.startswith("float") else dtype
    if x.dtype == dtype:
        return x
    return apply(ops.WIDEN if np.can_cast(x.dtype, dtype) else ops.CAST, [x], x.shape, dtype)


def where(condition: Value, yes: Value, no: Value) -> Expr:
    return elementwise(ops.WHERE, condition, yes, no)


def add_all(terms: Sequence[Value]) -> Expr:
    return reduce(add, terms, as_expr(0.0)) if len(terms) != 1 else as_expr(terms[0])


def reduction(op: Op, x: Expr, axis: int | Shape | None, dtype: DTypeLike) -> Expr:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    return apply(op, [x], shape, dtype, axes=axes) if axes else x


def cumulative(op: Op, x: Expr, axis: int) -> Expr:
    return apply(op, [x], x.shape, _result_type(np.sum, x.dtype), axes=(axis % x.ndim,))


def all_true(x: Expr) -> Expr:
    return reduction(ops.ALL, x, None, bool)


def move(args: Sequence[Expr], positions: Array) -> Expr:
    """Pick elements by their `positions` in the flattened arguments, laid end to end."""
    dtype = np.result_type(*[arg.dtype for arg in args])
    return apply(ops.MOVE, args, positions.shape, dtype, positions=positions)


def positions_in(args: Sequence[Expr]) -> list[Array]:
    """For each argument, where its elements are when all are flattened and laid end to end."""
    ends = itertools.accumulate(arg.size for arg in args)
    return [np.arange(end - a.size, end).reshape(a.shape) for a, end in zip(args, ends)]


def unwrapped(x: Expr) -> Expr:
    """`x` without the reshapes that only add leading axes, which broadcasting ignores."""
    while x.op is ops.MOVE and x.positions is None:
        if x.args[0].ndim > x.ndim or x.shape[x.ndim - x.args[0].ndim :] != x.args[0].shape:
            break
        x = x.args[0]
    return x


def positions_of(node: Expr) -> Array:
    """The positions that a move picks."""
    return np.arange(node.size).reshape(node.shape) if node.positions is None else node.positions


def rearrange(x: Expr, function: Callable[[Array], Array]) -> Expr:
    """Apply a NumPy function that only moves elements about."""
    if not x.deps:
        return constant(np.asarray(function(x.value)))
    return move([x], np.asarray(function(*positions_in([x]))))


def broadcast(x: Value, shape: Shape) -> Expr:
    x = as_expr(x)
    return x if x.shape == tuple(shape) else rearrange(x, lambda a: np.broadcast_to(a, shape))


def concatenate(values: Sequence[Value], axis: int = 0) -> Expr:
    args = [as_expr(value) for value in values]
    return args[0] if len(args) == 1 else move(args, np.concatenate(positions_in(args), axis))


def matmul(a: Expr, b: Expr) -> Expr:
    ndim = max(a.ndim, b.ndim)
    a, b = (x.reshape(*(1,) * (ndim - x.ndim), *x.shape) for x in (a, b))
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return apply(ops.MATMUL, [a, b], shape, np.result_type(a.dtype, b.dtype))


def cholesky(x: Expr) -> Expr:
    return apply(ops.CHOLESKY, [x], x.shape, float)


def inverse(x: Expr) -> Expr:
    return x.args[0] if x.op is ops.INVERSE else apply(ops.INVERSE, [x], x.shape, float)


def in_order(variables: Iterable[Expr]) -> list[Expr]:
    """As they were made, since the order of a set differs from run to run."""
    return sorted(variables, key=lambda node: node.order)


def nodes(outputs: Sequence[Expr], skip: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """The nodes that `outputs` need, arguments first, without passing those that `skip` picks."""
    seen: set[Expr] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node not in seen and not (skip and skip(node)):
            seen.add(node)
            stack.extend(node.args)
    return in_order(seen)


def replaced(output: Expr, changes: Mapping[Expr, Expr]) -> Expr:
    """With other expressions in place of some nodes that vary."""
    new = dict(changes)
    for node in nodes([output], skip=lambda node: node in changes or not node.deps):
        if any(arg in new for arg in node.args):
            new[node] = node.with_args([new.get(arg, arg) for arg in node.args])
    return new.get(output, output)


_FUNCTIONS: dict[Callable, Callable] = {
    np.where: where,
    np.sum: Expr.sum,
    np.shape: lambda x: x.shape,
    np.broadcast_to: broadcast,
    np.concatenate: concatenate,
    np.cumsum: Expr.cumsum,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.diagonal: lambda x, **kwargs: rearrange(x, lambda a: np.diagonal(a, **kwargs)),
    np.linalg.cholesky: cholesky,
    np.linalg.inv: inverse,
}
