"""Gaussian densities, each written as independent standard Normal residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import scipy

from pymc_conjugate.graph import Expr, Shape, Sparse, Value, as_expr, core, ops
from pymc_conjugate.graph.special import LOG_2PI
from pymc_conjugate.read import Dist, Key


class Residuals(NamedTuple):
    """``deviation / scale`` enters the log density as minus half its square.

    If `joint`, the scale is a covariance matrix over the last axis. If `normalised`, each
    element also brings a Normal's normalising constant.
    """

    deviation: Expr
    scale: Expr
    joint: bool = False
    normalised: bool = True


class Gaussian(NamedTuple):
    """A log density: that of its residuals, plus the sum of `extra`."""

    residuals: list[Residuals]
    extra: Value = 0.0
    proper: bool = True
    mean: Expr | None = None


def _constants_only(scale: Expr, shape: Shape) -> Residuals:
    return Residuals(core.broadcast(0.0, shape), scale)


def _normal(x: Expr, dist: Dist) -> Gaussian:
    mu, sigma = dist.params
    return Gaussian([Residuals(x - mu, sigma)], mean=mu)


def _log_normal(x: Expr, dist: Dist) -> Gaussian:
    residuals = _normal(np.log(x), dist).residuals
    shape = np.broadcast_shapes(x.shape, *(param.shape for param in dist.params))
    return Gaussian(residuals, core.broadcast(-np.log(x), shape))


def _mv_normal(x: Expr, dist: Dist) -> Gaussian:
    mu, cov = dist.params
    return Gaussian([Residuals(x - mu, cov, joint=True)], mean=mu)


def _flat(x: Expr, dist: Dist) -> Gaussian:
    return Gaussian([], proper=False)


def zero_sum_axes(dist: Dist) -> int:
    return dist.op.ndim_supp if dist.key is pm.ZeroSumNormal else 0


def _zero_sum_normal(x: Expr, dist: Dist) -> Gaussian | None:
    """Normalised on the subspace, which has one dimension fewer along each zero-sum axis."""
    if x.op is not ops.VARIABLE:
        return None
    sigma, axes = dist.params[0], zero_sum_axes(dist)
    subspace = (*x.shape[:-axes], *(n - 1 for n in x.shape[-axes:]))
    return Gaussian([Residuals(x, sigma, normalised=False), _constants_only(sigma, subspace)])


def _after(first: Gaussian | None, then: Gaussian | None) -> Gaussian | None:
    if first is None or then is None or not then.proper:
        return None
    extra = as_expr(first.extra).sum() + as_expr(then.extra).sum()
    return Gaussian(first.residuals + then.residuals, extra, first.proper)


def _random_walk(x: Expr, dist: Dist) -> Gaussian | None:
    """The first value follows one distribution, and the differences the other."""
    path = core.rearrange(x, lambda a: np.moveaxis(a, -dist.op.ndim_supp, 0))
    start, steps = dist.inner
    return _after(as_gaussian(path[:1], start), as_gaussian(path[1:] - path[:-1], steps))


def _autoregressive(x: Expr, dist: Dist) -> Gaussian | None:
    rho, sigma = dist.params
    order = dist.op.ar_order
    shift = int(dist.op.constant_term)
    deviation = x[..., order:] - (rho[..., :1] if shift else 0.0)
    for lag in range(1, order + 1):
        deviation = deviation - rho[..., lag - 1 + shift, None] * x[..., order - lag : -lag]
    steps = Gaussian([Residuals(deviation, sigma[..., None])])
    return _after(as_gaussian(x[..., :order], dist.inner[0]), steps)


def _adjacency(x: Expr, weights: Expr) -> Sparse | None:
    if weights.deps or x.ndim != 1:
        return None
    graph = scipy.sparse.csr_array(weights.value.reshape(x.size, x.size), dtype=float)
    return None if (graph.data < 0).any() else graph


def _car(x: Expr, dist: Dist) -> Gaussian | None:
    """D - αW is (1 + α)/2 (D - W) + (1 - α)/2 (D + W), and both are sums over edges."""
    mu, weights, alpha, tau, _ = dist.params
    graph = _adjacency(x, weights)
    if graph is None or alpha.size != 1 or tau.size != 1 or not graph.sum(axis=0).all():
        return None
    i, j = graph.nonzero()
    delta = x - mu
    root = np.sqrt(graph[i, j] / 4)
    alpha = alpha.reshape()
    unit = tau.reshape() ** -0.5
    differences = Residuals(root * (delta[i] - delta[j]), (1 + alpha) ** -0.5 * unit, False, False)
    sums = Residuals(root * (delta[i] + delta[j]), (1 - alpha) ** -0.5 * unit, False, False)
    degree = graph.sum(axis=0)
    spectrum = scipy.linalg.eigvalsh((graph * degree**-0.5 * degree[:, None] ** -0.5).toarray())
    extra = (np.log1p(-alpha * spectrum).sum() + x.size * LOG_2PI) / 2  # PyMC's constant
    return Gaussian([differences, sums, _constants_only(unit, x.shape)], extra)


def _icar(x: Expr, dist: Dist) -> Gaussian | None:
    """As in PyMC, there is no log sigma term, and the sum is held near zero softly."""
    weights, sigma, zero_sum_stdev = dist.params
    graph = _adjacency(x, weights)
    if graph is None:
        return None
    i, j = (scipy.sparse.tril(graph, format="csr") == 1).nonzero()
    order = scipy.sparse.csgraph.reverse_cuthill_mckee(graph, True)  # keeps running sums local
    edges = Residuals(x[i] - x[j], sigma, normalised=False)
    return Gaussian([edges, Residuals(x[order].sum(), zero_sum_stdev * x.size)], proper=False)


READERS: dict[Key, Callable[[Expr, Dist], Gaussian | None]] = {
    pm.Normal: _normal,
    pm.LogNormal: _log_normal,
    pm.MvNormal: _mv_normal,
    pm.Flat: _flat,
    pm.ZeroSumNormal: _zero_sum_normal,
    pm.RandomWalk: _random_walk,
    pm.AR: _autoregressive,
    pm.CAR: _car,
    pm.ICAR: _icar,
}


def as_gaussian(x: Expr, dist: Dist) -> Gaussian | None:
    """The density of `dist` at `x`, or None if it is not Gaussian."""
    reader = READERS.get(dist.key)
    return None if reader is None else reader(x, dist)
