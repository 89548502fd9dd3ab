"""Find a density's modes by Newton's method from many starts at once, without gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Array

type Density = Callable[[Array], Array]

_STEP_LENGTHS = np.array([4.0, 2.0, 1.0, 0.4, 0.1, 0.01])
_FAR, _NEGLIGIBLE = 12 * 2.0 ** np.arange(12), -7.0  # standard deviations, and a log share of mass
_STEEP = 3.0  # a drop in log density, where a Normal's would be 0.5


class Mode(NamedTuple):
    """A Laplace approximation."""

    centre: Array
    root: Array
    height: float
    log_mass: float

    @property
    def widths(self) -> Array:
        """Each coordinate's standard deviation."""
        return np.sqrt((self.root**2).sum(axis=1))

    def distance(self, x: Array) -> Array:
        """How many standard deviations each row of `x` is from the centre."""
        return np.sqrt((np.linalg.solve(self.root, (x - self.centre).T) ** 2).sum(axis=0))


def promising(x: Array, heights: Array, count: int) -> Array:
    """The points that are furthest from any higher one, and so likely in basins of their own."""
    order = np.argsort(-heights)[: max(np.isfinite(heights).sum() * 3 // 4, 1)]
    order = np.append(order[:60], order[60 :: 1 + len(order) // 60])
    scaled = x[order] - x[order[0]]
    scaled /= np.quantile(np.abs(scaled), 0.75, axis=0) + 1e-12
    norms = (scaled**2).sum(axis=1)
    distances = norms[:, None] + norms - 2 * scaled @ scaled.T
    distances[~np.tri(len(order), k=-1, dtype=bool)] = np.inf
    # Outliers are far from everything, so distance counts for less the further down the order.
    merit = distances.min(axis=1) / (1 + norms) / np.sqrt(1 + np.arange(len(order)))
    return order[np.argsort(-merit)[:count]]


def _derivatives(density: Density, x: Array, height: Array, h: Array) -> tuple[Array, Array]:
    """The gradient and negative Hessian at each row of `x`, in units of the steps `h`."""
    count, d = x.shape
    i, j = np.tril_indices(d, -1)
    axes = np.eye(d)
    stencil = np.concatenate([axes, -axes, axes[i] + axes[j]])
    change = density((x[:, None] + h[:, None] * stencil).reshape(-1, d)).reshape(count, -1)
    change = np.nan_to_num(change - height[:, None], nan=-1e3, neginf=-1e3)
    up, down, both = change[:, :d], change[:, d : 2 * d], change[:, 2 * d :]
    curvature = -(up + down)[:, :, None] * axes
    curvature[:, i, j] = curvature[:, j, i] = up[:, i] + up[:, j] - both
    return (up - down) / 2, curvature


def find_modes(density: Density, x: Array, heights: Array, spread: Array) -> list[Mode]:
    """Climb from each row of `x`. `spread` is a generous scale for each coordinate."""
    x, heights, (count, d) = x.copy(), heights.copy(), x.shape
    spread = np.broadcast_to(spread, x.shape)
    h, roots = 1e-3 * spread, np.zeros((count, d, d))
    whiteners = np.zeros((count, d, d))
    active = np.ones(count, dtype=bool)
    alive = np.ones(count, dtype=bool)
    for _ in range(60):
        if not (at := np.flatnonzero(active)).size:
            break
        unit, reach = h[at], spread[at] + np.abs(x[at])
        gradient, curvature = _derivatives(density, x[at], heights[at], unit)
        # A broad quadratic keeps flat directions from sending steps to infinity.
        broad = (unit / (5 * reach))[:, :, None] ** 2 * np.eye(d)
        values, vectors = np.linalg.eigh(curvature + broad)
        values = np.maximum(np.abs(values), 1e-14)
        along = np.einsum("sij,si->sj", vectors, gradient)
        step = unit * np.einsum("sij,sj->si", vectors, along / values)
        step /= np.maximum(1, np.abs(step / reach).max(axis=1, keepdims=True))
        roots[at] = unit[:, :, None] * vectors / np.sqrt(values)[:, None]
        whiteners[at] = vectors * np.sqrt(values)[:, None] / unit[:, :, None]
        ideal = 0.05 * unit / np.sqrt(np.abs(np.einsum("sii->si", curvature)) + 1e-300)
        h[at] = np.clip(ideal, unit / 100, np.minimum(100 * unit, 0.05 * reach))

        trials = x[at, None] + _STEP_LENGTHS[:, None] * step[:, None]
        found = density(trials.reshape(-1, d)).reshape(len(at), -1)
        best = np.nan_to_num(found, nan=-np.inf).argmax(axis=1)
        gain = np.nan_to_num(found[np.arange(len(at)), best] - heights[at], nan=-1.0)
        moved = gain > 0
        x[at[moved]], heights[at[moved]] = trials[moved, best[moved]], found[moved, best[moved]]
        active[at] = (gain > 0.05) | (h[at] < unit / 20).any(axis=1)
        # Drop a climber that has come within the peak of a higher one.
        apart = (np.einsum("abi,bij->abj", x[:, None] - x, whiteners) ** 2).sum(axis=-1)
        drop = heights - heights[:, None]
        higher = (drop > 0) | ((drop == 0) & np.tri(count, k=-1, dtype=bool))
        close = (np.minimum(apart, apart.T) < 4) & (np.maximum(apart, apart.T) < 16)
        alive &= ~(close & higher & alive).any(axis=1)
        active &= alive
    masses = heights + np.linalg.slogdet(roots)[1]
    return [Mode(x[s], roots[s], heights[s], masses[s]) for s in np.flatnonzero(alive)]


def plateaus(density: Density, mode: Mode) -> list[Mode]:
    """Stand-ins for modes, where along an axis the density is low but so wide that it has mass."""
    widths = 1 / np.sqrt((np.linalg.inv(mode.root) ** 2).sum(axis=0))  # given the others
    steps = np.vstack([np.diag(widths), -np.diag(widths)])
    x = mode.centre + _FAR[:, None, None] * steps
    heights = np.nan_to_num(density(x.reshape(-1, len(widths))), nan=-np.inf, neginf=-np.inf)
    heights = heights.reshape(len(_FAR), -1)
    shares = heights - mode.height + np.log(_FAR / 3)[:, None]
    found = []
    for ray in np.flatnonzero(shares.max(axis=0) > _NEGLIGIBLE):
        k, root = shares[:, ray].argmax(), np.diag(mode.widths)
        root[ray % len(root), ray % len(root)] = _FAR[k] * abs(steps[ray]).max() / 2
        found.append(Mode(x[k, ray], root, heights[k, ray], mode.log_mass + shares[k, ray]))
    return found


def narrowed(density: Density, modes: list[Mode]) -> list[Mode]:
    """Curvature says nothing of how far a step of a staircase goes. So where the density has
    dropped on both sides at one standard deviation, shrink that axis until it has not."""
    if not modes:
        return modes
    centres, roots, heights, masses = map(np.array, zip(*modes))
    owner, axis = np.indices(centres.shape).reshape(2, -1)
    for _ in range(20):
        steps = roots[owner, :, axis]
        sides = density(np.vstack([centres[owner] + steps, centres[owner] - steps])).reshape(2, -1)
        too_wide = ~(sides > heights[owner] - _STEEP).any(axis=0)
        if not too_wide.any():
            break
        owner, axis = owner[too_wide], axis[too_wide]
        roots[owner, :, axis] /= 3
        np.subtract.at(masses, owner, np.log(3))
    return list(map(Mode, centres, roots, heights, masses))
