"""The NumPy and PyTensor code of those operations that take more than a line.

A *batch* is an array with a leading axis of draws. That axis has length 1 for a constant.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor.tensor.variable import TensorVariable

from pymc_conjugate import costs

type Array = np.ndarray
type Shape = tuple[int, ...]
type Rng = np.random.Generator
type Value = Any  # what NumPy's functions take: an array, a number, an Expr or a PyTensor tensor
type Sparse = scipy.sparse.csr_array

_STIRLING_FROM = 1e4  # the next term of the series is then below 3e-15


def softplus(x: Array) -> Array:
    if np.size(x) > 1000 and x.max() < 700:  # which saves three passes
        return np.log1p(y := np.exp(x), out=y)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def expit(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-1.0 * x))


def single_expit(x: Array) -> Array:
    """To seven digits. Most processors take eight such exponentials in the time of one double."""
    y = np.negative(x, dtype=np.float32)
    np.exp(y, out=y)
    y += 1
    return np.reciprocal(y, out=y).astype(float)


def added_softplus(x: Array) -> Array:
    """With an error of 1e-16 however small it is, which in a sum is as good, and is quicker."""
    if not x.max(initial=0) < 700:
        return softplus(x)
    y = np.exp(x)
    y += 1
    return np.log(y, out=y)


def log_add_exp(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore"):  # the gap between equal infinities is taken as zero
        return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-abs(np.subtract(a, b, dtype=float)), 0)))


def log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def clip(x: Array, low: Array, high: Array) -> Array:
    """Unlike NumPy's, the lower bound wins where the two cross."""
    return np.where(x < low, low, np.where(x > high, high, x))


def gated(gate: Array, x: Array) -> Array:
    return np.where(gate == 0, 0.0, x)


def round_half_away(x: Array) -> Array:
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def polygamma(order: Array, x: Array) -> Array:
    return np.asarray(scipy.special.polygamma(order, x), float)


def gammaln(x: Array) -> Array:
    """Many counts take few values, which are then looked up."""
    if np.size(x) > 4096 and x.flat[-1] % 1 == 0 and 0 <= x.min() <= (most := x.max()) < x.size / 8:
        counts = x.astype(np.intp)
        if (counts == x).all():
            return scipy.special.gammaln(np.arange(most + 1.0)).take(counts)
    return scipy.special.gammaln(x)


def log_i0(x: Array) -> Array:
    return np.log(scipy.special.i0e(x)) + x


def _stirling(xp: ModuleType, a: Value, n: Value) -> Value:
    return (a - 0.5) * xp.log1p(n / a) + n * (xp.log(a + n) - 1) - n / a / (12 * (a + n))


def log_rising(a: Array, n: Array) -> Array:
    result = scipy.special.gammaln(a + n) - scipy.special.gammaln(a)
    large = np.greater(a, _STIRLING_FROM)
    if large.any():
        result = np.array(result)
        large, a, n = np.broadcast_arrays(large, a, n)
        result[large] = _stirling(np, a[large], n[large])
    return result


def log_rising_tensor(a: TensorVariable, n: TensorVariable) -> TensorVariable:
    small = pt.minimum(a, 2 * _STIRLING_FROM)
    large = pt.maximum(a, _STIRLING_FROM / 2)
    direct = pt.gammaln(small + n) - pt.gammaln(small)
    return pt.switch(a > _STIRLING_FROM, _stirling(pt, large, n), direct)


def log_rising_slope(a: Value, n: Value) -> Value:
    """ψ(a + n) - ψ(a), without the cancellation at large `a`."""
    series = np.log1p(n / a) + n / a / (a + n) * (0.5 + (1 / a + 1 / (a + n)) / 12)
    return np.where(a > _STIRLING_FROM, series, scipy.special.psi(a + n) - scipy.special.psi(a))


def after_draws(axes: Shape) -> Shape:
    """The axes of a batch that are `axes` of each of its draws."""
    return tuple(axis + 1 for axis in axes)


def sum_over(batch: Array, axes: Shape) -> Array:
    if batch.dtype.kind == "f" and axes == (batch.ndim - 2,) and batch.shape[-1] < 64:
        return np.einsum("...i->...", batch)  # np.sum is slow along a short last axis
    return batch.sum(after_draws(axes))


def log_sum_exp(batch: Array, axes: Shape) -> Array:
    own = after_draws(axes)
    top = np.nan_to_num(batch.max(own, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    return np.log(np.exp(batch - top).sum(own)) + top.squeeze(own)


def unbroadcast(array: Array) -> Array:
    """The smallest view that broadcasts back to `array`."""
    return array[(..., *(slice(0, 1) if step == 0 else slice(None) for step in array.strides))]


def _end_to_end(batches: Sequence[Array]) -> Array:
    flat = [batch.reshape(len(batch), batch.size // len(batch)) for batch in batches]
    if len(flat) == 1:
        return flat[0]
    draws = max(map(len, flat))
    return np.concatenate([a if len(a) == draws else a.repeat(draws, 0) for a in flat], axis=1)


def take_positions(batches: Sequence[Array], positions: Array) -> Array:
    distinct = unbroadcast(positions) if 0 in positions.strides else positions
    picked = _end_to_end(batches).take(distinct, axis=1)
    if distinct.shape == positions.shape:
        return picked
    return np.broadcast_to(picked, (len(picked), *positions.shape))


def select(menus: Array, picks: Array) -> Array:
    return menus[np.arange(len(menus)).reshape(-1, *(1,) * (picks.ndim - 1)), picks]


def scatter_add(values: Array, bins: Array, length: int) -> Array:
    values, bins = np.broadcast_arrays(values, bins)
    if len(bins) > 1:
        bins = bins + length * np.arange(len(bins))[:, None]
    sums = np.bincount(bins.ravel(), values.ravel(), minlength=len(bins) * length)
    return sums.reshape(len(bins), length).astype(float, copy=False)


def matmul(left: Array, right: Array) -> Array:
    if left.ndim == 3 and len(left) == 1 and right.shape[-1] == 1:  # one BLAS call for all draws
        return (right[..., 0] @ left[0].T)[..., None]
    return left @ right


def as_operator(matrix: Sparse) -> Array | Sparse:
    """A sparse matrix in whichever of the sparse and dense forms multiplies faster."""
    return matrix.toarray() if np.prod(matrix.shape) <= 8 * matrix.nnz + 64 else matrix.tocsr()


def cost_of(operator: Array | Sparse) -> float:
    """Of multiplying one more column by it."""
    by_entry = costs.PRODUCT if isinstance(operator, np.ndarray) else costs.SPARSE_ENTRY
    return operator.size * by_entry


def multiply_by(operator: Array | Sparse, x: Value) -> Value:
    """A constant dense or sparse matrix times an array or a PyTensor tensor."""
    if isinstance(x, np.ndarray):
        return operator @ x
    if isinstance(operator, np.ndarray):
        return pt.dot(operator, x)
    entries = operator.tocoo()  # indexing, unlike sparse Ops, works in every backend
    terms = entries.data.reshape(-1, *(1,) * (x.ndim - 1)) * x[entries.col]
    return pt.zeros((operator.shape[0], *x.type.shape[1:]))[entries.row].inc(terms)


def dense_if_full(matrix: Sparse) -> Array | Sparse:
    """Only stored entries may multiply, since a zero would turn an infinity into NaN."""
    rows, columns = matrix.shape
    return matrix.toarray() if matrix.nnz == rows * columns else matrix


def solve_lower(roots: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right, for lower triangles and matrices whose stacks broadcast."""
    size = roots.shape[-1]
    shape = (*np.broadcast_shapes(roots.shape[:-2], right.shape[:-2]), *right.shape[-2:])
    x = np.array(np.broadcast_to(right, shape), float, order="C")
    roots = np.broadcast_to(roots, (*shape[:-1], size))
    if x.size and size > 32:
        for at in np.ndindex(shape[:-2]):  # as xᵀ Lᵀ = rightᵀ, which BLAS solves in place
            root, own = roots[at].T, x[at].T
            scipy.linalg.blas.dtrsm(1.0, root, own, side=1, trans_a=transposed, overwrite_b=True)
        return x
    for k in reversed(range(size)) if transposed else range(size):
        done = slice(k + 1, None) if transposed else slice(k)
        row = roots[..., None, done, k] if transposed else roots[..., None, k, done]
        x[..., k, :] = (x[..., k, :] - (row @ x[..., done, :])[..., 0, :]) / roots[..., k, k, None]
    return x


def inverse(matrices: Array) -> Array:
    """A large lower triangle, such as a Cholesky factor, takes a sixth of the usual work."""
    size = matrices.shape[-1]
    is_lower = size > 32 and not matrices[..., *np.triu_indices(size, 1)].any()
    if not is_lower or not np.diagonal(matrices, axis1=-2, axis2=-1).all():
        return or_nan(np.linalg.inv, matrices)
    found = np.array(matrices, float, order="C")
    for at in np.ndindex(found.shape[:-2]):  # LAPACK sees the transpose, and inverts it in place
        scipy.linalg.lapack.dtrtri(found[at].T, overwrite_c=True)
    return found


def namespace(x: Value) -> ModuleType:
    return np if isinstance(x, np.ndarray) else pt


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
