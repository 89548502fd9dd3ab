"""PyTensor's Ops as rows of the table of operations.

A translation returns None where it does not cover a node, which is then left to PyTensor.
"""

from collections.abc import Callable

import numpy as np
import pytensor.sparse.math as sparse_ops
import pytensor.tensor as pt
import pytensor.tensor.random.basic
import scipy
from pymc.logprob.utils import CheckParameterValue
from pytensor import gradient
from pytensor import scalar as ps
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import Assert, CheckAndRaise
from pytensor.tensor import basic, math
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.xtensor.basic import TensorFromXTensor

from pymc_conjugate import costs
from pymc_conjugate.graph import RANDOMNESS, Array, Expr, Rng, Routine, cast, constant, core, ops
from pymc_conjugate.read import indexing
from pymc_conjugate.read.elementwise import translate_elementwise
from pymc_conjugate.read.scope import as_array

type Translation = Callable[[Apply, list[Expr]], Expr | list[Expr] | None]

IDENTITIES = {
    ViewOp, DeepCopyOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar,
    gradient.ZeroGrad, gradient.DisconnectedGrad, SpecifyAssumptions, TensorFromXTensor,
}  # fmt: skip
_REDUCTIONS = {
    ps.Mul: ops.PROD, ps.Maximum: ops.MAX, ps.Minimum: ops.MIN, ps.AND: ops.ALL, ps.OR: ops.ANY,
}  # fmt: skip
# PyTensor's own distributions take any number of leading axes, unless they shuffle or choose.
_BATCHED_DRAWS = {
    cls
    for cls in vars(pytensor.tensor.random.basic).values()
    if isinstance(cls, type) and issubclass(cls, RandomVariable) and hasattr(cls, "signature")
}


def core_op(node: Apply) -> Op:
    return node.op.core_op if type(node.op) is Blockwise else node.op


def _reduce(node: Apply, args: list[Expr]) -> Expr | None:
    [x], op, dtype = args, node.op, node.outputs[0].dtype
    if not x.ndim:
        return cast(x, dtype)
    if type(op.scalar_op) is ps.Add:
        return cast(x.sum(op.axis), dtype)
    row = _REDUCTIONS.get(type(op.scalar_op))
    if row is None or not x.size or (row in (ops.ALL, ops.ANY) and dtype != "bool"):
        return None
    if row is ops.PROD and x.dtype.kind != "f":
        x = cast(x, "uint64" if x.dtype.kind == "u" else "int64")
    x = cast(x, "bool") if dtype == "bool" else x
    return cast(core.reduction(row, x, op.axis, x.dtype), dtype)


def _cumulative(node: Apply, args: list[Expr]) -> Expr | None:
    """Booleans and short integers are widened, whatever type the node declares."""
    row = ops.CUMSUM if node.op.mode == "add" else ops.CUMPROD
    return core.cumulative(row, args[0], node.op.axis)


def _dot(node: Apply, args: list[Expr]) -> Expr | None:
    a, b = args
    left, right = (scipy.sparse.issparse(x.value) if not x.deps else False for x in args)
    if left and right:
        return None
    if left:
        wide = scipy.sparse.kron(a.value, scipy.sparse.eye_array(int(np.prod(b.shape[1:]))))
        return b.mapped_by(wide).reshape(a.shape[0], *b.shape[1:])
    if right:
        wide = scipy.sparse.kron(scipy.sparse.eye_array(int(np.prod(a.shape[:-1]))), b.value.T)
        return a.mapped_by(wide).reshape(*a.shape[:-1], b.shape[1])
    return core.matmul(a, b) if min(a.ndim, b.ndim) > 1 else None


def _cholesky(node: Apply, args: list[Expr]) -> Expr:
    [x] = args
    return core.cholesky(x) if core_op(node).lower else core.cholesky(x.mT).mT


def _solve(node: Apply, args: list[Expr]) -> Expr | None:
    op, (a, b) = core_op(node), args
    if type(op) is SolveTriangular:
        if op.unit_diagonal:
            return None
        lower = np.tri(a.shape[-1], dtype=bool)
        a = core.where(lower if op.lower else lower.T, a, 0.0)
    elif op.assume_a != "gen":
        return None
    if op.b_ndim == 2:
        return core.matmul(core.inverse(a), b)
    product = core.matmul(core.inverse(a), b.reshape(*b.shape, 1))
    return product.reshape(*product.shape[:-1])


def _determinant(*rows: ops.Op) -> Translation:
    return lambda node, args: [core.apply(row, args, args[0].shape[:-2], float) for row in rows]


def _empty(node: Apply, args: list[Expr]) -> Expr | None:
    if any(length.deps for length in args):
        return None
    return constant(as_array(np.zeros([int(length.value) for length in args], node.op.dtype)))


def _assertion(node: Apply, args: list[Expr]) -> Expr | None:
    x, *conditions = args
    if all(not condition.deps and condition.value for condition in conditions):
        return x
    if type(node.op) is not CheckParameterValue or not node.op.can_be_replaced_by_ninf:
        return None
    for condition in conditions:
        x = core.where(condition, x, -np.inf)
    return x


def _draw(node: Apply, args: list[Expr]) -> list[Expr] | None:
    op, (_, size, *params) = node.op, args
    if size.deps:
        return None
    batch_shapes = [p.shape[: p.ndim - n] for p, n in zip(params, op.ndims_params)]
    batch = np.broadcast_shapes(*batch_shapes) if size.value is None else tuple(size.value.tolist())
    dtype = as_array(np.zeros((), node.outputs[1].dtype)).dtype
    lengths: dict[str, int] = {}
    for dims, param in zip(op.inputs_sig, params):
        lengths |= zip(dims, param.shape[param.ndim - len(dims) :])
    if not lengths.keys() >= set(op.output_sig):
        return None

    def run(randomness: tuple[Rng, int], *batches: Array) -> Array:
        rng, draws = randomness
        return np.asarray(op.rng_fn(rng, *batches, (draws, *batch)), dtype)

    full = (*batch, *(lengths[dim] for dim in op.output_sig))
    routine = Routine("a random draw", run, cost=costs.DRAW * float(np.prod(full)))
    return [RANDOMNESS, core.call(routine, [RANDOMNESS, *params], full, dtype)]


# These also serve for stacks of matrices, which PyTensor wraps in Blockwise.
_OF_MATRICES: dict[type, Translation] = {
    math.Dot: _dot,
    Cholesky: _cholesky,
    MatrixInverse: lambda node, args: core.inverse(*args),
    Det: _determinant(ops.DET),
    SLogDet: _determinant(ops.DET_SIGN, ops.LOG_ABS_DET),
    Solve: _solve,
    SolveTriangular: _solve,
}
_TRANSLATIONS: dict[type, Translation] = {
    Elemwise: translate_elementwise,
    Blockwise: lambda node, args: _OF_MATRICES.get(type(node.op.core_op), _nothing)(node, args),
    Shape: lambda node, args: constant(np.array(args[0].shape, "int64")),
    Shape_i: lambda node, args: constant(np.array(args[0].shape[node.op.i], "int64")),
    basic.AllocEmpty: _empty,
    CumOp: _cumulative,
    **_OF_MATRICES,
    **indexing.TRANSLATIONS,
    **dict.fromkeys((sparse_ops.Dot, sparse_ops.StructuredDot), _dot),
    **dict.fromkeys(
        (CAReduce, math.Sum, math.Prod, math.Max, math.Min, math.All, math.Any), _reduce
    ),
    **dict.fromkeys((CheckAndRaise, Assert, CheckParameterValue), _assertion),
    **dict.fromkeys(_BATCHED_DRAWS, _draw),
}


def _nothing(node: Apply, args: list[Expr]) -> None:
    return None


def translate(node: Apply, args: list[Expr], check_bounds: bool) -> list[Expr] | None:
    if type(node.op) is CheckParameterValue and not check_bounds:
        return args[:1]
    if any(isinstance(v.type, pt.TensorType) and "complex" in v.dtype for v in node.outputs):
        return None
    result = _TRANSLATIONS.get(type(node.op), _nothing)(node, args)
    return [result] if isinstance(result, Expr) else result
