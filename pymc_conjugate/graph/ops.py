"""The table of operations: how each one runs, converts to PyTensor and is differentiated.

An elementwise row lists one partial derivative for each argument, as a function of the result
`y` and the arguments. Derivatives are written with NumPy's interface, and so build expressions.
"""

from collections.abc import Callable, Container
from operator import attrgetter
from typing import TYPE_CHECKING, Never

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import dist_math
from pytensor.tensor.variable import TensorVariable
from scipy import special as sp

from pymc_conjugate import costs
from pymc_conjugate.graph import kernels, slopes
from pymc_conjugate.graph.kernels import Array, Value, after_draws
from pymc_conjugate.graph.op import EVERY_ARGUMENT, Op, per_element

if TYPE_CHECKING:
    from pymc_conjugate.graph.core import Expr

type Partial = Callable[..., Value]

BY_FUNCTION: dict[Callable[..., Array], Op] = {}
"""The elementwise rows, by their NumPy functions."""
BY_TENSOR_FUNCTION: dict[Callable[..., TensorVariable], Op] = {}
"""The same, by their PyTensor functions."""

_LOG_ROOT_2PI = np.log(2 * np.pi) / 2
_ERF_SLOPE = 2 / np.sqrt(np.pi)


def _unavailable(node: Expr, *_: object) -> Never:
    raise NotImplementedError(f"{node.description} cannot be converted or differentiated")


def elementwise(
    function: Callable[..., Array],
    tensor_function: Callable[..., TensorVariable],
    *partials: Partial | None,
    name: str | None = None,
    linear_in: Container[int] = (),
    bilinear: bool = False,
    quicker: Callable[..., Array] | None = None,
) -> Op:
    """Add a row. A partial that is None has no closed form, and is taken by differences.

    `quicker` is the same function, from those that NumPy computes for several elements at a time.
    """
    run = quicker or function

    def derivative(node: Expr, slope: Expr, i: int) -> Value:
        partial = partials[i]
        own = slopes.by_differences(node, i) if partial is None else partial(node, *node.args)
        return slope * own

    row = BY_FUNCTION[function] = BY_TENSOR_FUNCTION[tensor_function] = Op(
        name or f"{function.__name__}()",
        lambda node, *batches: run(*batches),
        lambda node, *tensors: tensor_function(*tensors),
        derivative if partials else None,
        linear_in,
        bilinear,
        per_element(costs.FUNCTIONS.get(function.__name__, costs.PASS)),
        function,
    )
    return row


def of_ufunc(ufunc: np.ufunc) -> Op:
    """The row of a ufunc. A user's rule may bring one of its own, which PyTensor may share."""
    if ufunc in BY_FUNCTION:
        return BY_FUNCTION[ufunc]
    return elementwise(ufunc, lambda *x: attrgetter(ufunc.__name__)(pt)(*x), *[None] * ufunc.nin)


_one, _zero, _minus_one = (lambda *_: 1.0), (lambda *_: 0.0), (lambda *_: -1.0)

# Arithmetic.
ADD = elementwise(np.add, pt.add, _one, _one, linear_in=EVERY_ARGUMENT)
SUBTRACT = elementwise(np.subtract, pt.sub, _one, _minus_one, linear_in=EVERY_ARGUMENT)
NEGATIVE = elementwise(np.negative, pt.neg, _minus_one, linear_in=EVERY_ARGUMENT)
MULTIPLY = elementwise(
    np.multiply, pt.mul, lambda y, a, b: b, lambda y, a, b: a, linear_in=(0, 1), bilinear=True
)
DIVIDE = elementwise(
    np.divide, pt.true_div, lambda y, a, b: 1 / b, lambda y, a, b: -y / b,
    name="a denominator", linear_in=(0,),
)  # fmt: skip
POWER = elementwise(
    np.power, pt.pow, lambda y, a, b: b * a ** np.where(b.equals(0), 0.0, b - 1.0),
    lambda y, a, b: sp.xlogy(y, a),
)  # fmt: skip
RECIPROCAL = elementwise(np.reciprocal, pt.reciprocal, lambda y, x: -y * y)
SQUARE = elementwise(np.square, pt.sqr, lambda y, x: 2 * x)
SQRT = elementwise(np.sqrt, pt.sqrt, lambda y, x: 0.5 / y)
ABSOLUTE = elementwise(np.absolute, pt.abs, lambda y, x: np.sign(x))
REMAINDER = elementwise(np.remainder, pt.mod, _one, lambda y, a, b: -(a // b))

# Choices.
WHERE = elementwise(
    np.where, pt.switch, _zero,
    lambda y, test, a, b: np.where(test, 1.0, 0.0), lambda y, test, a, b: np.where(test, 0.0, 1.0),
    name="the condition of a switch", linear_in=(1, 2),
)  # fmt: skip
GATED = elementwise(
    kernels.gated, lambda gate, x: pt.switch(pt.eq(gate, 0), 0.0, x), _zero,
    lambda y, gate, x: np.where(gate, 1.0, 0.0),
)  # fmt: skip
"""Zero where the gate is zero, even if the value or its derivative is undefined there."""
MAXIMUM = elementwise(np.maximum, pt.maximum, lambda y, a, b: a >= b, lambda y, a, b: a < b)
MINIMUM = elementwise(np.minimum, pt.minimum, lambda y, a, b: a <= b, lambda y, a, b: a > b)
CLIP = elementwise(
    kernels.clip, pt.clip, lambda y, x, low, high: (x >= low) & (x <= high),
    lambda y, x, low, high: x < low, lambda y, x, low, high: (x >= low) & (x > high),
)  # fmt: skip

# Step functions.
LESS = elementwise(np.less, pt.lt)
LESS_EQUAL = elementwise(np.less_equal, pt.le)
GREATER = elementwise(np.greater, pt.gt)
GREATER_EQUAL = elementwise(np.greater_equal, pt.ge)
EQUAL = elementwise(np.equal, pt.eq)
NOT_EQUAL = elementwise(np.not_equal, pt.neq)
COMPARISONS = {LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL}
AND = elementwise(np.bitwise_and, pt.and_)
OR = elementwise(np.bitwise_or, pt.or_)
SIGN = elementwise(np.sign, pt.sign)
IS_NAN = elementwise(np.isnan, pt.isnan)
IS_INF = elementwise(np.isinf, pt.isinf)
elementwise(np.bitwise_xor, pt.xor)
elementwise(np.invert, pt.invert)
elementwise(np.floor, pt.floor)
elementwise(np.ceil, pt.ceil)
elementwise(np.trunc, pt.trunc)
elementwise(np.rint, pt.round_half_to_even)
elementwise(kernels.round_half_away, pt.round_half_away_from_zero)
elementwise(np.floor_divide, pt.int_div)

# Exponentials and logarithms.
EXP = elementwise(np.exp, pt.exp, lambda y, x: y)
EXPM1 = elementwise(np.expm1, pt.expm1, lambda y, x: np.exp(x))
LOG = elementwise(np.log, pt.log, lambda y, x: 1 / x)
LOG1P = elementwise(np.log1p, pt.log1p, lambda y, x: 1 / (1 + x))
EXPIT = elementwise(
    sp.expit, pt.sigmoid, lambda y, x: y * sp.expit(-x), name="a sigmoid", quicker=kernels.expit
)
SOFTPLUS = elementwise(kernels.softplus, pt.softplus, lambda y, x: sp.expit(x))
LOG1MEXP = elementwise(kernels.log1mexp, pt.log1mexp, lambda y, x: -1 / np.expm1(-x))
elementwise(
    sp.xlogy, lambda a, b: a * pt.log(pt.switch(pt.eq(a, 0), 1.0, b)),
    lambda y, a, b: np.log(b), lambda y, a, b: a / np.where(a.equals(0), 1.0, b),
)  # fmt: skip
elementwise(np.exp2, pt.exp2, lambda y, x: y * np.log(2))
elementwise(np.log2, pt.log2, lambda y, x: 1 / (x * np.log(2)))
elementwise(np.log10, pt.log10, lambda y, x: 1 / (x * np.log(10)))
LOG_ADD_EXP = elementwise(
    np.logaddexp, pt.logaddexp, lambda y, a, b: sp.expit(a - b), lambda y, a, b: sp.expit(b - a),
    quicker=kernels.log_add_exp,
)  # fmt: skip

# Trigonometry.
SIN = elementwise(np.sin, pt.sin, lambda y, x: np.cos(x))
COS = elementwise(np.cos, pt.cos, lambda y, x: -np.sin(x))
TAN = elementwise(np.tan, pt.tan, lambda y, x: 1 + y * y)
COSH = elementwise(np.cosh, pt.cosh, lambda y, x: np.sinh(x))
TANH = elementwise(np.tanh, pt.tanh, lambda y, x: np.cosh(x) ** -2.0)
elementwise(np.sinh, pt.sinh, lambda y, x: np.cosh(x))
elementwise(np.arcsin, pt.arcsin, lambda y, x: ((1 - x) * (1 + x)) ** -0.5)
elementwise(np.arccos, pt.arccos, lambda y, x: -(((1 - x) * (1 + x)) ** -0.5))
elementwise(np.arctan, pt.arctan, lambda y, x: 1 / (1 + x * x))
elementwise(np.arcsinh, pt.arcsinh, lambda y, x: 1 / np.cosh(y))
elementwise(np.arccosh, pt.arccosh, lambda y, x: 1 / np.sinh(y))
elementwise(np.arctanh, pt.arctanh, lambda y, x: 1 / ((1 - x) * (1 + x)))
elementwise(
    np.arctan2, pt.arctan2, lambda y, a, b: b / (a * a + b * b),
    lambda y, a, b: -a / (a * a + b * b),
)  # fmt: skip

# The error function and its relatives.
ERF = elementwise(sp.erf, pt.erf, lambda y, x: _ERF_SLOPE * np.exp(-x * x))
ERFC = elementwise(sp.erfc, pt.erfc, lambda y, x: -_ERF_SLOPE * np.exp(-x * x))
LOG_NDTR = elementwise(
    sp.log_ndtr, lambda x: dist_math.normal_lcdf(0.0, 1.0, x),
    lambda y, x: _ERF_SLOPE / np.sqrt(2) / sp.erfcx(-x / np.sqrt(2)),
)  # fmt: skip
elementwise(sp.erfcx, pt.erfcx, lambda y, x: 2 * x * y - _ERF_SLOPE)
elementwise(sp.erfinv, pt.erfinv, lambda y, x: np.exp(y * y) / _ERF_SLOPE)
elementwise(sp.erfcinv, pt.erfcinv, lambda y, x: -np.exp(y * y) / _ERF_SLOPE)
elementwise(sp.ndtri_exp, pt.ndtri_exp, lambda y, x: np.exp(x + y * y / 2 + _LOG_ROOT_2PI))
elementwise(
    sp.owens_t, pt.owens_t,
    lambda y, h, a: -np.exp(-h * h / 2 - _LOG_ROOT_2PI) * sp.erf(a * h / np.sqrt(2)) / 2,
    lambda y, h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi * (1 + a * a)),
)  # fmt: skip


def _polygamma(order: Value, x: Expr) -> Value:
    return x.apply_elementwise(POLYGAMMA, order, x)


# The gamma function and its relatives.
POLYGAMMA = elementwise(
    kernels.polygamma, pt.polygamma, _zero, lambda y, n, x: _polygamma(n + 1, x)
)
LOG_RISING = elementwise(
    kernels.log_rising, kernels.log_rising_tensor,
    lambda y, a, n: kernels.log_rising_slope(a, n), lambda y, a, n: sp.psi(a + n),
)  # fmt: skip
elementwise(sp.gamma, pt.gamma, lambda y, x: y * sp.psi(x))
elementwise(sp.gammaln, pt.gammaln, lambda y, x: sp.psi(x), quicker=kernels.gammaln)
elementwise(sp.psi, pt.psi, lambda y, x: _polygamma(1, x))
elementwise(
    sp.betaln, pt.special.betaln, lambda y, a, b: -kernels.log_rising_slope(a, b),
    lambda y, a, b: -kernels.log_rising_slope(b, a),
)  # fmt: skip
elementwise(sp.gammainc, pt.gammainc, None, lambda y, a, x: slopes.gamma_density(a, x))
elementwise(sp.gammaincc, pt.gammaincc, None, lambda y, a, x: -slopes.gamma_density(a, x))
elementwise(sp.gammaincinv, pt.gammaincinv, None, lambda y, a, p: 1 / slopes.gamma_density(a, y))
elementwise(sp.gammainccinv, pt.gammainccinv, None, lambda y, a, p: -1 / slopes.gamma_density(a, y))
elementwise(sp.betainc, pt.betainc, None, None, lambda y, a, b, x: slopes.beta_density(a, b, x))
elementwise(
    sp.betaincinv, pt.betaincinv, None, None, lambda y, a, b, p: 1 / slopes.beta_density(a, b, y)
)
elementwise(
    sp.hyp2f1, pt.hyp2f1, None, None, None,
    lambda y, a, b, c, x: a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, x),
)  # fmt: skip

# Bessel functions.
LOG_I0 = elementwise(
    kernels.log_i0, lambda x: pt.log(pt.ive(0, x)) + x, lambda y, x: sp.i1e(x) / sp.i0e(x)
)
elementwise(sp.i0, pt.i0, lambda y, x: sp.i1(x))
elementwise(sp.i1, pt.i1, lambda y, x: (sp.i0(x) + sp.ive(2.0, x) * np.exp(abs(x))) / 2)
elementwise(sp.i0e, dist_math.i0e, lambda y, x: sp.i1e(x) - np.sign(x) * y)
elementwise(sp.i1e, dist_math.i1e, lambda y, x: (sp.i0e(x) + sp.ive(2.0, x)) / 2 - np.sign(x) * y)
elementwise(sp.j0, pt.j0, lambda y, x: -sp.j1(x))
elementwise(sp.j1, pt.j1, lambda y, x: (sp.j0(x) - sp.jv(2.0, x)) / 2)
elementwise(sp.jv, pt.jv, None, lambda y, v, x: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2)
elementwise(
    sp.ive, pt.ive, None, lambda y, v, x: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * y
)
elementwise(sp.kve, pt.kve, None, lambda y, v, x: y - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2)


def _conversion(name: str, linear_in: Container[int]) -> Op:
    return Op(
        name,
        lambda node, x: x.astype(node.dtype),
        lambda node, x: x.astype(node.dtype.name),
        lambda node, slope, i: slope,
        linear_in,
    )


WIDEN = _conversion("a conversion", EVERY_ARGUMENT)
"""To a type that holds every value."""
CAST = _conversion("cast()", ())


def _run_move(node: Expr, *batches: Array) -> Array:
    if node.positions is None:
        return batches[0].reshape(len(batches[0]), *node.shape)
    return kernels.take_positions(batches, node.positions)


def _move_tensor(node: Expr, *tensors: TensorVariable) -> TensorVariable:
    if node.positions is None:
        return pt.reshape(tensors[0], node.shape)
    return pt.concatenate([tensor.ravel() for tensor in tensors])[node.positions]


MOVE = Op("indexing", _run_move, _move_tensor, slopes.of_move, EVERY_ARGUMENT)
"""Takes the `positions` of its arguments laid end to end. Without them it is a reshape."""
SELECT = Op(
    "an index",
    lambda node, menus, picks: kernels.select(menus, picks),
    lambda node, menu, pick: menu[pick],
    slopes.of_select,
    linear_in=(0,),
)
"""Takes elements of a vector, at positions that vary."""
PICK = Op(
    "an index",
    lambda node, *indices: node.positions[indices],
    lambda node, *indices: pt.constant(node.positions)[indices],
)
"""Looks up `positions`, by indices that vary."""
SCATTER = Op(
    "a sum by group",
    lambda node, values, bins: kernels.scatter_add(values, bins, node.size),
    lambda node, values, bins: pt.zeros(node.size)[bins].inc(values),
    lambda node, slope, i: slope.take(node.args[1]),
)
LINEAR = Op(
    "a matrix product",
    lambda node, x: (kernels.dense_if_full(node.matrix) @ x.T).T,
    lambda node, x: kernels.multiply_by(kernels.dense_if_full(node.matrix), x),
    lambda node, slope, i: slope.mapped_by(node.matrix.T),
    EVERY_ARGUMENT,
    cost=lambda node: costs.SPARSE_ENTRY * node.matrix.nnz,
)
"""A constant sparse `matrix` times a vector."""


def _reduction(
    function: Callable[..., Array], tensor_function: Callable[..., TensorVariable],
    partial: Partial | None = None,
) -> Op:  # fmt: skip
    """A reduction over `axes`. `partial` takes the node, and its result beside its argument."""

    def derivative(node: Expr, slope: Expr, i: int) -> Value:
        assert partial is not None
        return slopes.spread(node, slope) * partial(node, slopes.spread(node, node), *node.args)

    return Op(
        f"{function.__name__}()",
        lambda node, x: function(x, axis=after_draws(node.axes)),
        lambda node, x: tensor_function(x, axis=node.axes),
        derivative if partial else None,
    )


SUM = Op(
    "sum()",
    lambda node, x: kernels.sum_over(x, node.axes),
    lambda node, x: x.sum(node.axes),
    lambda node, slope, i: slopes.spread(node, slope),
    EVERY_ARGUMENT,
)
LOG_SUM_EXP = Op(
    "logsumexp()",
    lambda node, x: kernels.log_sum_exp(x, node.axes),
    lambda node, x: pt.logsumexp(x, node.axes),
    lambda node, slope, i: (
        slopes.spread(node, slope) * np.exp(node.args[0] - slopes.spread(node, node))
    ),
    cost=per_element(costs.FUNCTIONS["logaddexp"] / 2),
)
PROD = _reduction(np.prod, pt.prod, slopes.product_of_others)
MAX = _reduction(np.max, pt.max, slopes.share_of_ties)
MIN = _reduction(np.min, pt.min, slopes.share_of_ties)
ALL = _reduction(np.all, pt.all)
ANY = _reduction(np.any, pt.any)


CUMSUM = Op(
    "cumsum()",
    lambda node, x: x.cumsum(*after_draws(node.axes)),
    lambda node, x: pt.cumsum(x.astype(node.dtype.name), *node.axes),
    lambda node, slope, i: slopes.sums_from_the_end(slope, *node.axes),
    EVERY_ARGUMENT,
)
CUMPROD = Op(
    "cumprod()",
    lambda node, x: x.cumprod(*after_draws(node.axes)),
    lambda node, x: pt.cumprod(x.astype(node.dtype.name), *node.axes),
    slopes.of_cumprod,
)


def _factorisation_cost(node: Expr) -> float:
    [x] = node.args
    return x.size / max(x.shape[-1], 1) ** 2 * costs.dense_factor(x.shape[-1])


MATMUL = Op(
    "matmul()",
    lambda node, a, b: kernels.matmul(a, b),
    lambda node, a, b: pt.matmul(a, b),
    lambda node, slope, i: node.args[0].mT @ slope if i else slope @ node.args[1].mT,
    linear_in=(0, 1),
    bilinear=True,
    cost=lambda node: node.size * (costs.PASS + costs.PRODUCT * node.args[0].shape[-1]),
)
CHOLESKY = Op(
    "cholesky()",
    lambda node, x: kernels.or_nan(np.linalg.cholesky, x),
    lambda node, x: pt.linalg.cholesky(x),
    slopes.of_cholesky,
    cost=_factorisation_cost,
)
INVERSE = Op(
    "inverse()",
    lambda node, x: kernels.inverse(x),
    lambda node, x: pt.linalg.inv(x),
    lambda node, slope, i: -(node.mT @ slope @ node.mT),
    cost=_factorisation_cost,
)
DET = Op(
    "det()",
    lambda node, x: np.linalg.det(x),
    lambda node, x: pt.linalg.det(x),
    lambda node, slope, i: slopes.of_log_det(node, slope * node, i),
    cost=_factorisation_cost,
)
DET_SIGN = Op(
    "det()",
    lambda node, x: np.linalg.slogdet(x).sign,
    lambda node, x: pt.linalg.slogdet(x)[0],
    cost=_factorisation_cost,
)
LOG_ABS_DET = Op(
    "det()",
    lambda node, x: np.linalg.slogdet(x).logabsdet,
    lambda node, x: pt.linalg.slogdet(x)[1],
    slopes.of_log_det,
    cost=_factorisation_cost,
)


def _routine_tensor(node: Expr, *tensors: TensorVariable) -> TensorVariable:
    convert = node.routine.to_pytensor
    return _unavailable(node) if convert is None else convert(*tensors)


CALL = Op(
    "a routine",
    lambda node, *batches: node.routine.run(*batches),
    _routine_tensor,
    _unavailable,
    cost=lambda node: node.routine.cost,
)
"""Runs a `routine`. One with several results gives a record, from which `FIELD` takes each."""
FIELD = Op(
    "a routine",
    lambda node, records: records[node.name],
    lambda node, tensors: tensors[int(node.name)],
    _unavailable,
    cost=per_element(0.0),
)
CONSTANT = Op("a constant", _unavailable, _unavailable)
VARIABLE = Op("a variable", _unavailable, _unavailable)
