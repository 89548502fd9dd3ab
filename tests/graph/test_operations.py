"""The table of operations against PyTensor's compiled functions: values and derivatives."""

import itertools
import zlib

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy
import scipy.special
from pytensor.tensor.elemwise import Elemwise

from pymc_conjugate.graph import core, kernels, ops
from pymc_conjugate.graph.derivatives import gradient
from pymc_conjugate.graph.op import Op
from pymc_conjugate.graph.program import Program, to_pytensor
from pymc_conjugate.read.scope import Scope, as_array
from pymc_conjugate.read.trace import trace
from tests.references import COMPILED, ROUNDING

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The rules add rows for truncated masses, which their own tests cover.
TENSOR_FUNCTIONS = {row: f for f, row in ops.BY_TENSOR_FUNCTION.items() if row.name != "log_mass()"}
DTYPES = ["float64", "float32", "int64", "int32", "int8", "uint8", "bool"]
EXTREMES = [0, 1e-300, 1e-17, 0.5, 1 - 1e-15, 1, 1.5, 2.5, 37, 750, 1e17, 1e300, np.inf, np.nan]
BITWISE = {"bitwise_and()", "bitwise_or()", "bitwise_xor()", "invert()"}


def arity(row):
    function = row.function
    return (
        3 if function is np.where else getattr(function, "nin", 0) or function.__code__.co_argcount
    )


def rng_for(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def traced(output, inputs, values):
    variables = [core.variable("x", as_array(value)) for value in values]
    return variables, trace([output], Scope(zip(inputs, variables)))[0]


def run(exprs, variables, draws=1):
    point = {v: np.repeat(v.value[None], draws, axis=0) for v in variables}
    return [batch[-1] for batch in Program(exprs)(point, draws)]


def compiled(inputs, outputs, values):
    return pytensor.function(inputs, outputs, COMPILED, on_unused_input="ignore")(*values)


def arguments(row, dtype, rng):
    """Ordinary values, and for double precision many combinations of extreme ones."""
    count = arity(row)
    if dtype == "bool":
        values = np.array(list(itertools.product([False, True], repeat=count))).T
    elif not dtype.startswith("float"):
        values = rng.integers(0 if dtype[0] == "u" else -9, 10, (count, 60))
    else:
        values = np.hstack([rng.uniform(low, high, (count, 30)) for low, high in ((0, 1), (-4, 9))])
    if dtype == "float64" and row.function is not scipy.special.hyp2f1:  # which would take hours
        signed = np.concatenate([EXTREMES, np.negative(EXTREMES)])
        extreme = np.meshgrid(*[signed] * count) if count < 3 else rng.choice(signed, (count, 900))
        values = np.hstack([values, np.reshape(extreme, (count, -1))])
    values = list(values.astype(dtype))
    if row is ops.POLYGAMMA:
        values[0] = rng.integers(0, 4, len(values[0]))
    if row.function in (np.power, np.remainder, np.floor_divide) and not dtype.startswith("float"):
        values[1] = np.maximum(values[1], values[1].dtype.type(1))  # PyTensor raises otherwise
    return values


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row", TENSOR_FUNCTIONS, ids=str)
def test_elementwise_values(row, dtype):
    if ROUNDING > 1e-8 and (
        row is ops.LOG_NDTR or (row in (ops.LOG_ADD_EXP, ops.SOFTPLUS) and "f" not in dtype)
    ):
        pytest.skip("older versions have single-precision literals here, or never finish rewriting")
    function, values = TENSOR_FUNCTIONS[row], arguments(row, dtype, rng_for(row.name, dtype))
    inputs = [pt.vector(dtype=value.dtype.name) for value in values]
    try:
        output = function(*inputs)
        expected = compiled(inputs, output, values)
    except TypeError, NotImplementedError:
        assert dtype != "float64" or row.name in BITWISE
        return
    variables, expr = traced(output, inputs, values)
    [found] = run([expr], variables)
    assert found.dtype.kind == expr.dtype.kind == np.dtype(output.dtype).kind
    # PyTensor computes short integers' functions in single precision, and we in double.
    rtol = {"float16": 2e-3, "float32": 2e-4}.get(output.dtype, 1e-10)
    if dtype != "float64":
        rtol = max(rtol, 2e-4) if not isinstance(function, Elemwise) else rtol
        found = found.astype(output.dtype)
    atol = 1e-5 if dtype != "float64" else 1e-15 if row is ops.LOG_ADD_EXP else 1e-300
    np.testing.assert_allclose(found, expected, rtol, atol)


def in_domain(row, rng):
    low, high = (1.1, 4) if row.function is np.arccosh else (0.1, 0.9)
    values = list(rng.uniform(low, high, (arity(row), 12)))
    if row is ops.POLYGAMMA:
        values[0] = rng.integers(0, 3, 12)
    if row in (ops.WHERE, ops.GATED):
        values[0] = values[0] > 0.5
    if row.function in (scipy.special.ndtri_exp, ops.LOG1MEXP.function):
        values[0] = -values[0]
    return values


@pytest.mark.parametrize("row", [row for row in TENSOR_FUNCTIONS if row.derivative], ids=str)
def test_elementwise_derivatives(row):
    """By differences of PyTensor's function, since it has no derivative for several orders."""
    values = in_domain(row, rng_for(row.name))
    inputs = [pt.vector(dtype=value.dtype.name) for value in values]
    output = TENSOR_FUNCTIONS[row](*inputs)
    function = pytensor.function(inputs, output, COMPILED)
    variables = [core.variable("x", value) for value in values]
    expr = core.elementwise(row, *variables)
    np.testing.assert_allclose(expr.value, function(*values), rtol=10 * ROUNDING)
    for i in (i for i, value in enumerate(values) if value.dtype.kind == "f"):
        up, down = (function(*values[:i], values[i] + h, *values[i + 1 :]) for h in (1e-6, -1e-6))
        [slope] = run(gradient(expr, [variables[i]]), variables)
        np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=2e-6, atol=2e-8)


@pytest.mark.parametrize(
    "function", [pt.sigmoid, pt.softplus, pt.tanh, pt.expm1, pt.erfc, pt.log1p, pt.gammaln], ids=str
)
def test_derivatives_far_out(function):
    x, values = pt.dvector(), np.array([-700, -30, 1e-200, 1e-9, 20, 700]) + np.eye(6)[1] / 2
    values = values[values > 0] if function in (pt.log1p, pt.gammaln) else values
    variables, expr = traced(function(x), [x], [values])
    expected = compiled([x], pt.grad(function(x).sum(), x), [values])
    np.testing.assert_allclose(run(gradient(expr, variables), variables)[0], expected, 1e-7, 1e-15)


def definite(a):
    return a @ a.mT + 3 * pt.eye(3)


def choice(a):
    return (a[0, :, 0] > 0).astype("int64") - (a[1, :, 1] > 0)


SPARSE = scipy.sparse.csr_matrix(np.array([[0, 2.0, 0], [1, 0, -1]]))
ON_ARRAYS = {
    "sum": lambda a: a.sum((0, 2)),
    "mean": lambda a: a.mean(1, keepdims=True),
    "variance": lambda a: a.var(-1),
    "product": lambda a: a.prod(1),
    "product with zeros": lambda a: (a * np.array([0, 1, 1])).prod(2) + a.prod(0).sum(),
    "max": lambda a: a.max(0),
    "min": lambda a: a.min((1, 2)),
    "all and any": lambda a: (a > -1).all(0) * 2 + (a > 1).any(0),
    "cumsum": lambda a: a.cumsum(1),
    "cumprod": lambda a: a.cumprod(2),
    "counts": lambda a: (a > 0).astype("int8").sum(1),
    "logsumexp": lambda a: pt.logsumexp(a, 1),
    "softmax": lambda a: pt.special.softmax(a, axis=-1),
    "log softmax": lambda a: pt.special.log_softmax(a, axis=0),
    "casts": lambda a: (3 * a).astype("int32") + (a > 0).astype("float64") * a,
    "transpose": lambda a: a.transpose(2, 0, 1).reshape((9, 2))[::-2],
    "indices": lambda a: a[[1, 1, 0], :, [2, 2, -1]],
    "mask": lambda a: a[:, np.array([True, False, True])],
    "join": lambda a: pt.concatenate([a, 2 * a[:, :1]], 1),
    "stack": lambda a: pt.stack([a[0, 0, 0], 1.0, a[1, 2, 1]]),
    "tile and repeat": lambda a: pt.tile(a[0], (2, 1)) + pt.repeat(a[1], 2, axis=0),
    "diagonal": lambda a: pt.diag(pt.diagonal(a[0], 1)),
    "set": lambda a: a[0, 1:].set(a[1, :2] ** 2),
    "increment": lambda a: a[0][[0, 0, 2]].inc(a[1]),
    "varying index": lambda a: a[0][choice(a)],
    "unused branch": lambda a: pt.switch(a > 0, pt.sqrt(a), a),
    "matmul": lambda a: a @ a[0],
    "vector products": lambda a: pt.dot(a[0], a[1, 0]) * pt.dot(a[0, 0], a[1, 1]),
    "einsum": lambda a: pt.einsum("bij,bkj->ik", a, a),
    "sparse": lambda a: pytensor.sparse.structured_dot(pytensor.sparse.as_sparse(SPARSE), a[0]),
    "cholesky": lambda a: pt.linalg.cholesky(definite(a)),
    "upper cholesky": lambda a: pt.linalg.cholesky(definite(a[0]), lower=False),
    "inverse": lambda a: pt.linalg.inv(a),
    "solve": lambda a: pt.linalg.solve(a[0], a[1, 0]),
    "triangular": lambda a: pt.linalg.solve_triangular(definite(a[0]), a[1], lower=True),
    "determinant": lambda a: pt.linalg.det(a),
    "log determinant": lambda a: pt.mul(*pt.linalg.slogdet(a[0])),
}


def on_arrays(name):
    a, value = pt.tensor(shape=(2, 3, 3)), rng_for(name).normal(size=(2, 3, 3))
    output = ON_ARRAYS[name](a)
    return a, value, output, *traced(output, [a], [value])


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_operations_on_arrays(name):
    a, value, output, variables, expr = on_arrays(name)
    function = pytensor.function([a], output, COMPILED)
    expected = function(value)
    assert not any(node.op is ops.CALL for node in core.nodes([expr]))
    for draws in (1, 4):
        np.testing.assert_allclose(run([expr], variables, draws)[0], expected, 1e-10, 1e-13)
    [rebuilt] = to_pytensor([expr], {variables[0]: a})
    np.testing.assert_allclose(compiled([a], rebuilt, [value]), expected, 1e-10, 1e-13)

    weights, direction = (rng_for(name, 1).normal(size=x.shape) for x in (expected, value))
    [slope] = run(gradient(expr * weights, variables), variables)
    change = function(value + 1e-6 * direction) * 1.0 - function(value - 1e-6 * direction)
    assert (slope * direction).sum() == pytest.approx((weights * change).sum() / 2e-6, 1e-5, 1e-7)


def test_the_rows_that_only_rewrites_and_the_library_write(rng):
    values, bins = (
        core.variable("x", rng.normal(size=5)),
        core.variable("i", np.array([2, 0, 2, 1, 0])),
    )
    x, i = pt.tensor(shape=(5,)), pt.tensor(shape=(5,), dtype="int64")
    expr = (values.summed_into(bins, 4) ** 2).sum() + np.linalg.inv(np.eye(5) + values).sum()
    expected = (pt.zeros(4)[i].inc(x) ** 2).sum() + pt.linalg.inv(np.eye(5) + x).sum()
    matrix = np.eye(5) - 9 * values**2
    sign, log_size = (
        core.apply(row, [matrix], (), float) for row in (ops.DET_SIGN, ops.LOG_ABS_DET)
    )
    expr += sign * log_size + core.reduction(ops.MIN, values, None, float)
    expected += pt.mul(*pt.linalg.slogdet(np.eye(5) - 9 * x**2)) + x.min()
    [rebuilt] = to_pytensor([expr], {values: x, bins: i})
    theirs = compiled([x, i], [expected, rebuilt, pt.grad(expected, x)], [values.value, bins.value])
    for ours, other in zip(run([expr, expr, *gradient(expr, [values])], [values, bins]), theirs):
        np.testing.assert_allclose(ours, other, 1e-10)


def test_every_row_is_tested():
    tested = {node.op for name in ON_ARRAYS for node in core.nodes([on_arrays(name)[-1]])}
    tested |= {*TENSOR_FUNCTIONS, ops.SCATTER, ops.MIN, ops.DET_SIGN, ops.LOG_ABS_DET}
    tested |= {ops.CALL, ops.FIELD}  # in test_foreign
    assert not {row for row in vars(ops).values() if isinstance(row, Op)} - tested


def test_equal_subexpressions_are_one_node(rng):
    x, data = pt.dvector(), rng.normal(size=400)
    scope = Scope({x: core.variable("x", np.zeros(400))})
    other = np.append(data[:-1], 0.0)
    a, b, c = trace([pt.exp(x * values.copy())[::2] for values in (data, data, other)], scope)
    assert a is b and a is not c


@pytest.mark.parametrize("kind", ["counts", "fractions", "negative"])
def test_log_gamma_of_many_values(kind, rng):
    x = 1.0 * rng.integers(40, size=(3, 2000))
    x[0, 0] = {"counts": 0, "fractions": 0.5, "negative": -2}[kind]
    np.testing.assert_array_equal(kernels.gammaln(x), scipy.special.gammaln(x))


@pytest.mark.parametrize("kind", ["lower", "full", "singular"])
def test_inverse_of_large_matrices(kind, rng):
    x = rng.normal(0, 0.1, (2, 3, 40, 40)) + np.eye(40)
    x = x if kind == "full" else np.tril(x)
    x[0, 0, 5] *= kind != "singular"
    given, products = x.copy(), (kernels.inverse(x) @ x).reshape(-1, 40, 40)
    np.testing.assert_array_equal(x, given)
    assert np.isnan(products[0]).all() == (kind == "singular")
    np.testing.assert_allclose(products[1:] - np.eye(40), 0, atol=1e-12)
