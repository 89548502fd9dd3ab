"""The proposal: a mixture of Student-t distributions, fitted to weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_conjugate.graph import Array, Rng, Value, solve_lower
from pymc_conjugate.graph.special import log_student
from pymc_conjugate.infer.modes import Mode

# Degrees of freedom: of the components that bound the weights in any tail, and of the others.
_DEFENSIVE, _BODY = 2.0, 10.0
TAIL = 5.0
"""A component with no more degrees of freedom is there for the tails."""
_DEFENSIVE_SHARE = 0.04


class Component(NamedTuple):
    """A Student-t distribution, whose scale has the lower triangular `root`."""

    weight: float
    centre: Array
    root: Array
    df: float

    @classmethod
    def around(cls, mode: Mode, weight: float = 1.0, df: float = 5.0) -> Self:
        return cls(weight, mode.centre, np.linalg.qr(mode.root.T, "r").T, df)


class Mixture:
    def __init__(self, components: Sequence[Component]) -> None:
        self.components = components
        weights, self._centres, self._roots, self._df = map(np.array, zip(*components))
        self._weights = weights / weights.sum()
        self._inverses = solve_lower(self._roots, np.eye(self._roots.shape[-1]))
        self._log_det = 2 * np.log(abs(np.diagonal(self._roots, axis1=1, axis2=2))).sum(axis=1)

    def log_terms(self, x: Array) -> Array:
        """Each component's weighted log density, with points along the last axis."""
        z = self._inverses @ (x.T - self._centres[:, :, None])
        squares = np.einsum("kin,kin->kn", z, z)
        log_det = self._log_det[:, None]
        densities = log_student(squares, log_det, self._df[:, None], x.shape[1])
        return np.log(self._weights)[:, None] + densities

    def draw(self, rng: Rng, count: int) -> tuple[Array, Array]:
        """Points in the order of their components, and whether each came from a defensive one."""
        counts, parts = rng.multinomial(count, self._weights), []
        for c, own in zip(self.components, counts):
            z = rng.standard_normal((own, len(c.centre)))
            z *= np.sqrt(c.df / rng.chisquare(c.df, (own, 1)))
            parts.append(c.centre + z @ c.root.T)
        return np.concatenate(parts), np.repeat(self._df == _DEFENSIVE, counts)

    def moved(self, rng: Rng, x: Array, log_terms: Array, correlation: Array) -> Array:
        """New points, most of which have this `correlation` with their row of `x`.

        The step is reversible under the mixture. It draws a component and a variance given x, and
        keeps them, unless that component or an independent one is for the tails.
        """
        weights = np.broadcast_to(np.log(self._weights)[:, None], log_terms.shape)
        both = np.array([log_terms, weights])
        own, other = (both + rng.gumbel(size=both.shape)).argmax(axis=1)
        keeps = (self._df[own] > TAIL) & (self._df[other] > TAIL)
        which = np.where(keeps, own, other)
        correlation = (keeps * correlation)[:, None]
        centres, roots, df = self._centres[which], self._roots[which], self._df[which]
        squares = (np.matvec(self._inverses[which], x - centres) ** 2).sum(axis=1)
        variance = (df + keeps * squares) / rng.chisquare(df + keeps * x.shape[1])
        noise = (roots @ rng.standard_normal((*x.shape, 1)))[..., 0]
        noise *= np.sqrt(variance[:, None] * (1 - correlation**2))
        return centres + correlation * (x - centres) + noise


class Warp(NamedTuple):
    """x = centre + scale y - left min(y, 0)² + right max(y, 0)², for each coordinate.

    The logarithm of a scale often has an exponential tail, which this makes Gaussian.
    """

    centre: Value = 0.0
    scale: Value = 1.0
    left: Value = 0.0
    right: Value = 0.0

    def forward(self, y: Array) -> Array:
        return self.centre + y * (self.scale + np.where(y < 0, self.left, self.right) * abs(y))

    def backward(self, x: Array) -> tuple[Array, Array]:
        """y, and the log determinant of dy/dx."""
        shift = x - self.centre
        slope = np.sqrt(self.scale**2 + 4 * np.where(shift < 0, self.left, self.right) * abs(shift))
        return 2 * shift / (self.scale + slope), -np.einsum("ni->n", np.log(slope))


def normal_scores(x: Array, weights: Array) -> Array:
    """Each coordinate's weighted rank, as a quantile of the standard Normal."""
    ranking, scores = np.argsort(x, axis=0), np.empty(x.shape)
    mass = weights[ranking] / weights.sum()
    levels = np.clip(np.cumsum(mass, axis=0) - mass / 2, 1e-4, 1 - 1e-4)
    np.put_along_axis(scores, ranking, scipy.special.ndtri(levels), axis=0)
    return scores


def fit_warp(x: Array, weights: Array) -> Warp:
    y = normal_scores(x, weights).T
    design = np.stack([np.ones_like(y), y, -(np.minimum(y, 0) ** 2), np.maximum(y, 0) ** 2], axis=1)
    weighted = design * weights
    gram = weighted @ design.mT + 1e-9 * weights.sum() * np.eye(4)
    _, scale, left, right = np.linalg.solve(gram, weighted @ (x - x[0]).T[:, :, None])[..., 0].T
    left = np.maximum(left, 0)
    right = np.maximum(right, 0)
    middle = np.abs(y).argmin(axis=1)
    median = x[middle, np.arange(len(y))]
    return Warp(median, np.maximum(abs(scale), 0.3 * (left + right)), left, right)


@dataclass(frozen=True)
class Proposal:
    """A mixture of warped mixtures, one for each mode."""

    shares: Array
    regions: Sequence[tuple[Warp, Mixture]]

    @classmethod
    def of(cls, components: Sequence[Component], warp: Warp | None = None) -> Self:
        return cls(np.ones(1), [(warp or Warp(), Mixture(components))])

    def draw(self, rng: Rng, count: int) -> tuple[Array, Array]:
        """Independent points, and whether each came from a defensive component."""
        parts = []
        counts = rng.multinomial(count, self.shares / self.shares.sum())
        for (warp, mixture), own in zip(self.regions, counts):
            y, defensive = mixture.draw(rng, own)
            parts.append((warp.forward(y), defensive))
        order = rng.permutation(count)
        x, defensive = map(np.concatenate, zip(*parts))
        return x[order], defensive[order]

    def log_density(self, x: Array) -> Array:
        total = np.full(len(x), -np.inf)
        for (warp, mixture), share in zip(self.regions, self.shares / self.shares.sum()):
            y, log_jacobian = warp.backward(x)
            logs = np.vstack([total, mixture.log_terms(y) + (log_jacobian + np.log(share))])
            top = logs.max(axis=0)
            total = top + np.log(np.exp(logs - top).sum(axis=0))
        return total


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def defended(body: Sequence[Component], centre: Array, root: Array) -> list[Component]:
    """`body`, whose weights sum to 1, with a wide and heavy-tailed companion."""
    tail = Component(_DEFENSIVE_SHARE, centre, 1.5 * root, _DEFENSIVE)
    return [*(c._replace(weight=c.weight * (1 - tail.weight)) for c in body), tail]


def fit(x: Array, weights: Array, most: int, rng: Rng, df: float = _BODY) -> list[Component]:
    """Up to `most` components by expectation-maximisation, as many as the points can support."""
    d, size = x.shape[1], effective_size(weights)
    weights = weights / weights.sum()
    centre = weights @ x
    covariance = (x - centre).T * weights @ (x - centre)
    root = np.linalg.cholesky(covariance + np.diag(covariance.diagonal()) * (0.1 / size + 1e-12))
    count = int(np.clip(size // (3 * (d + 1) * (d + 2) + 30), 1, most))
    if count == 1:
        df = df if size > 20 * d else 5.0
        return defended([Component(1.0, centre, root, df)], centre, root)
    # With these features, both steps are single matrix products.
    z = np.vstack([np.ones(len(x)), solve_lower(root, (x - centre).T)])
    features = (z[:, None] * z).reshape(-1, len(x))
    means = 0.8 * z[1:, rng.choice(len(x), count, p=weights)].T
    shares = np.full(count, 1 / count)
    covariances = np.tile(0.6 * np.eye(d), (count, 1, 1))
    for _ in range(12 + count):
        identities = np.broadcast_to(np.eye(d), covariances.shape)
        offsets = np.concatenate([-means[:, :, None], identities], axis=2)
        quadratic = offsets.mT @ np.linalg.solve(covariances, offsets)
        quadratic[:, 0, 0] += np.linalg.slogdet(covariances)[1] - 2 * np.log(shares)
        logs = -0.5 * quadratic.reshape(count, -1) @ features
        duty = np.exp(logs - logs.max(axis=0))
        duty *= weights / duty.sum(axis=0)
        moments = (duty @ features.T).reshape(count, d + 1, d + 1)
        shares = moments[:, 0, 0] + 1e-12
        means = moments[:, 0, 1:] / shares[:, None]
        scatter = moments[:, 1:, 1:] / shares[:, None, None] - means[:, :, None] * means[:, None]
        # A component that rests on few points is pulled towards a sphere of its own size.
        pull = (d / (d + shares * size))[:, None, None]
        radius = np.einsum("kii->k", scatter)[:, None, None] / d
        covariances = (1 - pull) * scatter + pull * (0.5 * np.abs(radius) + 0.05 * pull) * np.eye(d)
    roots = root @ np.linalg.cholesky(covariances)
    body = [Component(w, centre + root @ m, r, df) for w, m, r in zip(shares, means, roots)]
    return defended(body, centre, root)
