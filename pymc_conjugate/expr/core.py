"""A small expression graph with NumPy's interface.

An `Expr` has a fixed shape and knows which free variables it depends on. Operations on
constants are carried out at once, so work that depends on the data alone is done only once.
Formulas written with NumPy's and SciPy's ufuncs work on arrays and on expressions alike.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, attrgetter
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

type Array = np.ndarray
type Shape = tuple[int, ...]
type Value = Any  # an Expr, an array or a number
type Point = dict[Expr, Array]  # values of variables, each with a leading axis of draws

_serial = itertools.count()

# Where PyTensor's name for a ufunc differs from NumPy's or SciPy's.
_PYTENSOR_NAMES = {
    "absolute": "abs",
    "betaln": "special.betaln",
    "divide": "true_div",
    "equal": "eq",
    "expit": "sigmoid",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "neq",
    "subtract": "sub",
}


class Expr(NDArrayOperatorsMixin):
    """One node of the graph.

    Attributes
    ----------
    kind
        What the node does: a ufunc's name, ``"move"``, ``"sum"``, ``"variable"`` and so on.
    run
        Computes the node from its arguments, all of which have a leading axis of draws.
    build
        Makes the node from PyTensor arguments, which have no such axis.
    deps
        The variables that the value depends on.
    info
        Whatever else describes the operation, such as an axis.
    ragged
        Whether the shape itself depends on variables.
    """

    __slots__ = (
        "_value", "args", "build", "deps", "dtype", "info", "kind", "order", "ragged", "run",
        "shape", "size",
    )  # fmt: skip
    __hash__ = object.__hash__

    def __init__(
        self,
        kind: str,
        value: Any,
        args: Sequence[Expr] = (),
        run: Any = None,
        build: Any = None,
        info: Any = None,
    ) -> None:
        self.kind, self._value, self.args = kind, value, tuple(args)
        self.shape: Shape = getattr(value, "shape", ())
        self.size = math.prod(self.shape)
        self.dtype: Any = getattr(value, "dtype", None)
        self.run, self.build, self.info = run, build, info
        self.order = next(_serial)
        self.ragged = False
        varying = [arg.deps for arg in args if arg.deps]
        self.deps: frozenset[Expr] = (
            varying[0] if len(varying) == 1 else frozenset().union(*varying)
        )

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def equals(self, other: Value) -> Expr:
        return elementwise("equal", np.equal, pt.eq, self, other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use np.where")

    def __repr__(self) -> str:
        return f"Expr({self.info if self.kind == 'variable' else self.kind}, {self.shape})"

    @property
    def value(self) -> Any:
        """The node's value, at the reference point if it is not constant."""
        if self._value is None and self.deps:
            values: dict[Expr, Any] = {}
            with np.errstate(all="ignore"):
                for node in nodes([self], skip=lambda n: n._value is not None or not n.deps):
                    inputs = [values[a] if a in values else batched(a._value) for a in node.args]
                    values[node] = node.run(*inputs)
            self._value = values[self][0, ...]
        return self._value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> Expr:
        return rearrange(self, lambda a: a.mT)

    def __getitem__(self, key: Any) -> Expr:
        return rearrange(self, lambda a: a[key])

    def reshape(self, *shape: int) -> Expr:
        if shape == self.shape:
            return self
        new = _blank(self.shape, self.dtype).reshape(shape)
        return apply(
            "move",
            [self],
            lambda a: a.reshape(len(a), *new.shape),
            lambda a: pt.reshape(a, new.shape),
            like=new,
        )

    def ravel(self) -> Expr:
        return self.reshape(self.size)

    def sum(self, axis: int | Shape | None = None) -> Expr:
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        if not axes:
            return self
        shape = tuple(n for axis, n in enumerate(self.shape) if axis not in axes)
        like = _blank(shape, np.zeros(1, self.dtype).sum().dtype)
        return apply("sum", [self], lambda a: _sum(a, axes), lambda a: a.sum(axes), axes, like)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Expr:
        if method != "__call__" or set(kwargs) - {"out"}:
            return NotImplemented
        name = ufunc.__name__
        if name == "matmul":
            return matmul(*map(as_expr, args))
        return elementwise(
            name, ufunc, lambda *a: attrgetter(_PYTENSOR_NAMES.get(name, name))(pt)(*a), *args
        )

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[func](*args, **kwargs)


def _sum(batch: Array, axes: Shape) -> Array:
    if batch.dtype.kind == "f" and axes == (batch.ndim - 2,) and batch.shape[-1] < 64:
        return np.einsum("...i->...", batch)  # np.sum is slow along a short last axis
    return batch.sum(tuple(axis + 1 for axis in axes))


def constant(value: Any) -> Expr:
    return Expr("constant", value)


def variable(name: str, value: Array) -> Expr:
    """An input of the graph, with its value at the reference point."""
    node = Expr("variable", np.asarray(value), info=name)
    node.deps = frozenset([node])
    return node


RANDOMNESS = variable("randomness", np.zeros(()))
"""What random nodes depend on. Its value in a program is the generator and the batch size."""


def as_expr(value: Value) -> Expr:
    return value if isinstance(value, Expr) else constant(np.asarray(value))


def batched(value: Any) -> Any:
    """A constant as a batch of one."""
    return value[None] if isinstance(value, np.ndarray) else value


def _blank(shape: Shape, dtype: Any) -> Array:
    return np.ndarray(shape, dtype, bytes(16), strides=(0,) * len(shape))


def apply(
    kind: str, args: Sequence[Expr], run: Any, build: Any, info: Any = None, like: Any = None
) -> Expr:
    """A new node, or a constant if all its arguments are.

    Given an array `like` the result, the node's value is not computed until it is needed.
    """
    varies = any(arg.deps for arg in args)
    if varies and like is not None:
        node = Expr(kind, like, args, run, build, info)
        node._value = None
        return node
    with np.errstate(all="ignore"):
        value = run(*[batched(arg.value) for arg in args])[0, ...]
    return Expr(kind, value, args, run, build, info) if varies else constant(value)


def elementwise(name: str, function: Any, build: Any, *values: Value) -> Expr:
    args = [as_expr(value) for value in values]
    if name == "where" and not args[0].deps and args[0].size == 1:
        shape = np.broadcast_shapes(*[arg.shape for arg in args])
        return broadcast(args[1] if args[0].value.item() else args[2], shape)
    ndim = max(arg.ndim for arg in args)
    args = [arg.reshape(*(1,) * (ndim - arg.ndim), *arg.shape) for arg in args]
    if not any(arg.deps for arg in args):
        return apply(name, args, function, build)
    with np.errstate(all="ignore"):
        dtype = function(*[_blank((1,), arg.dtype) for arg in args]).dtype
    shapes = {arg.shape for arg in args}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return apply(name, args, function, build, like=_blank(shape, dtype))


def where(condition: Value, yes: Value, no: Value) -> Expr:
    return elementwise("where", np.where, pt.switch, condition, yes, no)


def add_all(terms: Sequence[Value]) -> Expr:
    return reduce(add, terms, as_expr(0.0)) if len(terms) != 1 else as_expr(terms[0])


def unbroadcast(array: Array) -> Array:
    """The smallest view that broadcasts back to `array`."""
    return array[(..., *(slice(0, 1) if step == 0 else slice(None) for step in array.strides))]


def move(args: Sequence[Expr], positions: Array) -> Expr:
    """Pick elements by their `positions` in the flattened arguments, laid end to end."""
    distinct = unbroadcast(positions)
    repeats = distinct.shape != positions.shape

    def run(*batches: Array) -> Array:
        picked = np.take(_end_to_end(batches), distinct, axis=1)
        return np.broadcast_to(picked, (len(picked), *positions.shape)) if repeats else picked

    def build(*tensors: Any) -> Any:
        return pt.concatenate([tensor.ravel() for tensor in tensors])[positions]

    like = _blank(positions.shape, np.result_type(*[arg.dtype for arg in args]))
    return apply("move", args, run, build, positions, like)


def _end_to_end(batches: Sequence[Array]) -> Array:
    flat = [batch.reshape(len(batch), batch[0].size) for batch in batches]
    if len(flat) == 1:
        return flat[0]
    draws = max(map(len, flat))
    return np.concatenate([np.broadcast_to(a, (draws, a.shape[1])) for a in flat], axis=1)


def positions_in(args: Sequence[Expr]) -> list[Array]:
    """For each argument, where its elements are when all are flattened and laid end to end."""
    ends = itertools.accumulate(arg.size for arg in args)
    return [np.arange(end - a.size, end).reshape(a.shape) for a, end in zip(args, ends)]


def unwrapped(x: Expr) -> Expr:
    """`x` without the reshapes that only add leading axes, which broadcasting ignores."""
    while x.kind == "move" and x.info is None and x.size == x.args[0].size:
        if x.args[0].ndim > x.ndim or x.shape[x.ndim - x.args[0].ndim :] != x.args[0].shape:
            break
        x = x.args[0]
    return x


def positions_of(node: Expr) -> Array:
    """The positions that a "move" node picks."""
    return np.arange(node.size).reshape(node.shape) if node.info is None else node.info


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


def select(menu: Expr, pick: Expr) -> Expr:
    """Elements of the vector `menu`, at positions that may depend on variables."""
    if not pick.deps:
        return menu[pick.value]

    def run(menus: Array, picks: Array) -> Array:
        rows = np.arange(len(menus)).reshape(-1, *(1,) * (picks.ndim - 1))
        return menus[rows, picks]

    return apply("select", [menu, pick], run, lambda menus, picks: menus[picks])


def matmul(a: Expr, b: Expr) -> Expr:
    ndim = max(a.ndim, b.ndim)
    a, b = (x.reshape(*(1,) * (ndim - x.ndim), *x.shape) for x in (a, b))

    def run(left: Array, right: Array) -> Array:
        if ndim == 2 and len(left) == 1 and right.shape[-1] == 1:  # one BLAS call for all draws
            return (right[..., 0] @ left[0].T)[..., None]
        return left @ right

    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return apply(
        "matmul", [a, b], run, pt.matmul, like=_blank(shape, np.result_type(a.dtype, b.dtype))
    )


def as_operator(matrix: Any) -> Any:
    """A sparse matrix in whichever of the sparse and dense forms multiplies faster."""
    return matrix.toarray() if np.prod(matrix.shape) <= 8 * matrix.nnz + 64 else matrix.tocsr()


def multiply_by(operator: Any, x: Any) -> Any:
    """A constant dense or sparse matrix times an array or a PyTensor tensor."""
    if isinstance(x, np.ndarray):
        return operator @ x
    if isinstance(operator, np.ndarray):
        return pt.dot(operator, x)
    entries = operator.tocoo()  # indexing, unlike sparse Ops, works in every backend
    terms = entries.data.reshape(-1, *(1,) * (x.ndim - 1)) * x[entries.col]
    return pt.zeros((operator.shape[0], *x.type.shape[1:]))[entries.row].inc(terms)


def linear(matrix: Any, x: Expr) -> Expr:
    """A constant sparse matrix times the flattened `x`."""
    matrix = scipy.sparse.csr_array(matrix)
    operator = matrix.toarray() if matrix.nnz == math.prod(matrix.shape) else matrix
    return apply(
        "linear",
        [x.ravel()],
        lambda a: (operator @ a.T).T,
        lambda a: multiply_by(operator, a),
        matrix,
        _blank(matrix.shape[:1], float),
    )


def scatter_add(x: Expr, index: Expr, length: int) -> Expr:
    """Sum the vector `x` into `length` bins, chosen by an index that may depend on variables."""

    def run(values: Array, bins: Array) -> Array:
        values, bins = np.broadcast_arrays(values, bins)
        if len(bins) > 1:
            bins = bins + length * np.arange(len(bins))[:, None]
        sums = np.bincount(bins.ravel(), values.ravel(), minlength=len(bins) * length)
        return sums.reshape(len(bins), length).astype(float, copy=False)

    return apply("scatter", [x, index], run, lambda v, i: pt.zeros(length)[i].inc(v))


def cumsum(x: Expr, axis: int) -> Expr:
    axis %= x.ndim
    return apply("cumsum", [x], lambda a: a.cumsum(axis + 1), lambda a: pt.cumsum(a, axis), axis)


def all_true(x: Expr) -> Expr:
    return apply("all", [x], lambda a: a.all(tuple(range(1, a.ndim))), pt.all)


def or_nan(function: Callable[[Array], Array], matrices: Array) -> Array:
    """Apply one of NumPy's stacked matrix functions, with NaN for the matrices that it rejects."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        if len(flat) == 1:
            return np.full(matrices.shape, np.nan)
        halves = [or_nan(function, half) for half in np.array_split(flat, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def cholesky(x: Expr) -> Expr:
    return apply("cholesky", [x], lambda a: or_nan(np.linalg.cholesky, a), pt.linalg.cholesky)


def inverse(x: Expr) -> Expr:
    if x.kind == "inverse":
        return x.args[0]
    return apply("inverse", [x], lambda a: or_nan(np.linalg.inv, a), pt.linalg.inv)


def nodes(outputs: Sequence[Expr], skip: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """The nodes that `outputs` need, arguments first, without passing those that `skip` picks."""
    seen: set[Expr] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node not in seen and not (skip and skip(node)):
            seen.add(node)
            stack.extend(node.args)
    return sorted(seen, key=lambda node: node.order)


_FUNCTIONS: dict[Any, Any] = {
    np.where: where,
    np.sum: Expr.sum,
    np.shape: lambda x: x.shape,
    np.broadcast_to: broadcast,
    np.concatenate: concatenate,
    np.cumsum: cumsum,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.diagonal: lambda x, **kwargs: rearrange(x, lambda a: np.diagonal(a, **kwargs)),
    np.linalg.cholesky: cholesky,
    np.linalg.inv: inverse,
}
