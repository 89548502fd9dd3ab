"""Sums over rows, in which all that depends on the data alone is added up once."""

import numpy as np
import scipy

from pymc_conjugate.graph import Array, Expr, Shape, Value, as_expr, core, ops
from pymc_conjugate.match.product import Product
from pymc_conjugate.match.products import Products


def sum_by(products: Products, expr: Value, bins: Array, length: int) -> Expr:
    """Sum `expr` into `length` bins."""
    expr = as_expr(expr)
    shape = np.broadcast_shapes(expr.shape, bins.shape)
    terms: list[Expr] = []
    stack = [(1.0, expr)]
    while stack:
        sign, node = stack.pop()
        if node.op in (ops.ADD, ops.SUBTRACT) and len(terms) + len(stack) < 64:
            flip = -1 if node.op is ops.SUBTRACT else 1
            stack += [(sign, node.args[0]), (sign * flip, node.args[1])]
        else:
            terms.append(_sum_product(products, sign, products.of(node), bins, shape, length))
    return core.add_all(terms)


def _sum_product(
    products: Products, sign: float, form: Product, bins: Array, shape: Shape, length: int
) -> Expr:
    codes, slots = form.classes()
    arrays = form.coefficient, bins, codes
    weights, rows, codes = (np.broadcast_to(a, shape).ravel() for a in arrays)
    if not slots:
        sums = np.bincount(rows, weights, length) if length > 1 else weights.sum(keepdims=True)
        return as_expr(sign * sums[:length])
    matrix = scipy.sparse.csr_array((sign * weights, (rows, codes)), (length, len(slots[0][1])))
    matrix.eliminate_zeros()
    used = np.unique(matrix.indices)
    return products.atoms.evaluate([(p, a[used]) for p, a in slots]).mapped_by(matrix[:, used])


def total(products: Products, expr: Value, shape: Shape = ()) -> Expr:
    """The sum of `expr`, broadcast against `shape`."""
    return sum_by(products, expr, np.broadcast_to(np.intp(0), shape), 1).reshape()
