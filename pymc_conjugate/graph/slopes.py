"""The derivatives of those operations that take more than a line."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy import special as sp

from pymc_conjugate.graph.kernels import Value

if TYPE_CHECKING:
    from pymc_conjugate.graph.core import Expr


def by_differences(node: Expr, i: int) -> Value:
    """A five-point rule, good to about eight digits, for the orders of special functions."""
    x: Value = node.args[i]
    step = 1e-3 * np.where(x > 0, np.minimum(x, np.sqrt(abs(x))), 1.0)

    def change(by: Value) -> Value:
        up, down = ([*node.args[:i], x + d, *node.args[i + 1 :]] for d in (by, -by))
        return node.with_args(up) - node.with_args(down)

    return (8 * change(step) - change(2 * step)) / (12 * step)


def gamma_density(a: Expr, x: Expr) -> Value:
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def beta_density(a: Expr, b: Expr, x: Expr) -> Value:
    return np.exp(sp.xlogy(a - 1, x) + sp.xlogy(b - 1, 1 - x) - sp.betaln(a, b))


def of_move(node: Expr, slope: Expr, i: int) -> Value:
    arg = node.args[i]
    if node.positions is None:
        return slope.reshape(*arg.shape)
    source = node.positions.ravel() - sum(earlier.size for earlier in node.args[:i])
    [taken] = np.nonzero((source >= 0) & (source < arg.size))
    back = sparse.csr_array((np.ones(len(taken)), (source[taken], taken)), (arg.size, node.size))
    return slope.mapped_by(back).reshape(*arg.shape)


def of_select(node: Expr, slope: Expr, i: int) -> Value:
    menu, pick = node.args
    return slope.ravel().summed_into(pick.ravel() % menu.size, menu.size)


def spread(node: Expr, reduced: Expr) -> Expr:
    """Something of the shape of a reduction, along the axes that it removed."""
    [x] = node.args
    kept = [1 if axis in node.axes else length for axis, length in enumerate(x.shape)]
    return reduced.reshape(*kept).broadcast_to(x.shape)


def product_of_others(node: Expr, y: Expr, x: Value) -> Value:
    zero = x.equals(0)
    nonzero = np.where(zero, 1.0, x)
    others_are_zero = spread(node, zero.sum(node.axes)) > zero
    return np.where(others_are_zero, 0.0, spread(node, node.with_args([nonzero])) / nonzero)


def share_of_ties(node: Expr, y: Expr, x: Expr) -> Value:
    return x.equals(y) / spread(node, x.equals(y).sum(node.axes))


def sums_from_the_end(x: Expr, axis: int) -> Value:
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return x[backwards].cumsum(axis)[backwards]


def of_cumprod(node: Expr, slope: Expr, i: int) -> Value:
    """Past the first zero nothing matters, and at it the product is that with a 1 in its place."""
    x: Value = node.args[0]
    [axis] = node.axes
    zero = x.equals(0)
    first_zero = zero & zero.cumsum(axis).equals(1)
    without = node.with_args([np.where(first_zero, 1.0, x)])
    usual = sums_from_the_end(slope * node, axis) / np.where(zero, 1.0, x)
    return np.where(first_zero, sums_from_the_end(slope * without, axis), usual)


def of_cholesky(node: Value, slope: Expr, i: int) -> Value:
    """With Φ the lower triangle at half its diagonal, S = L⁻ᵀ Φ(Lᵀ slope) L⁻¹ gives Φ(S + Sᵀ).

    Only the lower triangle of the argument is read, so only it has a derivative.
    """
    size, inverse = node.shape[-1], np.linalg.inv(node)
    half_lower = np.tri(size) - np.eye(size) / 2
    both = inverse.mT @ (half_lower * (node.mT @ (slope * np.tri(size)))) @ inverse
    return half_lower * (both + both.mT)


def of_log_det(node: Value, slope: Expr, i: int) -> Value:
    return slope[..., None, None] * np.linalg.inv(node.args[0]).mT
