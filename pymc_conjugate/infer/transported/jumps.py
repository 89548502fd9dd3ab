"""The proposal for θ. Short chains cannot wait long in a tail, so it must reach each one often."""

from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer import mixture
from pymc_conjugate.infer.mixture import Component, Mixture, Warp
from pymc_conjugate.infer.modes import Mode

_BODY = 25.0  # degrees of freedom
_SHELF_SHARE, _OUTER = 0.06, 0.08  # of the proposals, and of the points that a shelf is fitted to
_VAGUE = 0.35  # the standard deviation from which a logarithm is seldom Gaussian


def _reaching(warp: Warp, reaches: Array) -> Warp:
    """With tails so long that three standard deviations go as far as `reaches`."""
    left, right = (abs(reaches - warp.centre) - 3 * warp.scale) / 9
    return warp._replace(left=np.maximum(warp.left, left), right=np.maximum(warp.right, right))


def _shelves(warp: Warp, y: Array, weights: Array) -> list[Component]:
    """One for each long tail. Out there, the other coordinates are not where the bulk points."""
    found, axes = [], np.eye(y.shape[1])
    for side, axis in zip(*np.nonzero(np.array([warp.left, warp.right]) > warp.scale / 10)):
        outwards = (2 * side - 1) * axes[axis]
        order = np.argsort(-y @ outwards)
        outer = order[np.cumsum(weights[order]) < _OUTER * weights.sum()]
        centre = weights[outer] @ y[outer] / (weights[outer].sum() + 3)
        centre[axis] = 2.5 * outwards[axis]
        found.append(
            Component(_SHELF_SHARE, centre, 1.1 * axes - 0.2 * np.diag(axes[axis]), mixture.TAIL)
        )
    return found


class Jumps(NamedTuple):
    """Also how low and high the coordinates are known to go, and how often a sweep tries it."""

    warp: Warp
    mixture: Mixture
    reaches: Array
    tries: int = 1

    @classmethod
    def around(cls, mode: Mode, reaches: Array, is_transformed: Array) -> Self:
        widths, origin = mode.widths, 0 * mode.centre
        body = Component.around(
            mode._replace(centre=origin, root=mode.root / widths[:, None]), df=8.0
        )
        curvature = np.where(is_transformed & (widths > _VAGUE), widths / 3, 0.0)
        warp = _reaching(Warp(mode.centre, 1.1 * widths, curvature, curvature / 4), reaches)
        shelves = _shelves(warp, origin[None], np.zeros(1))
        return cls(warp, Mixture(mixture.defended([body], origin, body.root) + shelves), reaches)

    def refitted(self, x: Array, weights: Array, rng: Rng) -> Self:
        x, weights, dimension = x[weights > 1e-3], weights[weights > 1e-3], x.shape[1]
        if len(np.unique(x[:, 0])) < 10 * dimension + 10:
            return self
        warp = _reaching(mixture.fit_warp(x, weights), self.reaches)
        y, _ = warp.backward(x)
        components = mixture.fit(y, weights, 1, rng, _BODY) + _shelves(warp, y, weights)
        return self._replace(warp=warp, mixture=Mixture(components))

    def misses(self, x: Array, weights: Array) -> bool:
        """Whether the points are off its centre, or more widely spread, by more than chance."""
        body = self.mixture.components[0]
        shares = weights / weights.sum()
        scores = (self.warp.backward(x)[0] - body.centre) / np.linalg.norm(body.root, axis=1)
        scores = np.clip(np.nan_to_num(scores), -4, 4)
        chance = 4 / np.sqrt(weights.sum())
        mean, spread = shares @ scores, np.sqrt(shares @ scores**2)
        return bool((abs(mean) > 0.2 + chance).any() or (spread > 1.15 + chance).any())
