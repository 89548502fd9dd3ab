"""Check that a density has fallen away before the place where it can no longer be computed.

Rays leave the outermost draws in steps that grow geometrically. The mass beyond a step is about
the density times the distance gone, and a ray ends once that is negligible. One that first meets
a NaN or an infinity has found an edge: a bound of the model's own, which is fine, or the end of
the floating-point numbers, past which the posterior is improper or cannot be represented.
"""

import itertools
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.graph import Array
from pymc_conjugate.infer.method import Unreliable
from pymc_conjugate.infer.modes import Density
from pymc_conjugate.infer.target import Target

# How far the log mass is below that of the bulk: where it is negligible, where a ray need go no
# further, and where even an improper prior will not bring it back.
_NEGLIGIBLE, _FALLEN, _HOPELESS = 9.0, 20.0, 1e4
_DISTANCES = np.concatenate([3.0 ** np.arange(1, 13), 10.0 ** np.arange(8, 200, 10)])
_AT_ONCE = 4


class Rays(NamedTuple):
    """Each has a step of about one standard deviation. Those that are `far` go on after a fall."""

    origin: Array
    step: Array
    far: Array

    def take(self, which: Array) -> Self:
        return type(self)(*(x[which] for x in self))

    def heights(self, density: Density, distances: Array) -> Array:
        """For distances with a row for each ray."""
        x = self.origin[:, None] + distances[..., None] * self.step[:, None]
        return density(x.reshape(-1, x.shape[-1])).reshape(distances.shape)


def _rays(target: Target, x: Array, weights: Array, unknown: Array, axes: Array) -> Rays:
    centre = weights @ x
    width = np.sqrt(weights @ (x - centre) ** 2)
    width += 1e-3 * x.std(axis=0) + 1e-12 * abs(centre) + 1e-300
    unit, improper = np.eye(x.shape[1]), target.may_be_improper
    outermost = x[np.concatenate([x.argmin(axis=0)[axes], x.argmax(axis=0)[axes]])]
    parts = [(outermost, np.vstack([-unit[axes], unit[axes]]) * width, np.tile(improper[axes], 2))]
    # Ridges, and the way to the nearest points at which the density was not known.
    unknown = unknown[np.argsort(abs((unknown - centre) / width).max(axis=1))[:8]]
    best = np.tile(x[weights.argmax()], (len(unknown), 1))
    for origin, step in ((outermost, outermost - centre), (best, unknown - best)):
        length = abs(step / width).max(axis=1, keepdims=True)
        moves = length[:, 0] > 0
        parts.append((origin[moves], (step / length)[moves], np.zeros(moves.sum(), dtype=bool)))
    # Flat priors often leave only a sum, or on a log scale a ratio, of their variables known.
    flat = unit[axes[improper[axes]]]
    pairs = [a + sign * b for a, b in itertools.combinations(flat, 2) for sign in (1, -1)]
    for step in pairs + [flat.sum(axis=0)] * (len(flat) > 2):
        steps = np.outer([1, -1], step) * width[step != 0].min()
        parts.append((np.tile(centre, (2, 1)), steps, np.ones(2, dtype=bool)))
    return Rays(*map(np.concatenate, zip(*parts)))


def _walk(rays: Rays, density: Density, level: float) -> tuple[Rays, Array]:
    """The rays that meet an edge where there may be mass, and for each, which distance is past it."""
    going = np.arange(len(rays.origin))
    past = np.full(len(rays.origin), len(_DISTANCES))
    masses = np.zeros((len(going), len(_DISTANCES) + 1))  # the first is at the origin
    fallen = np.zeros(len(going), dtype=bool)
    for first in range(0, len(_DISTANCES), _AT_ONCE):
        distances = _DISTANCES[first : first + _AT_ONCE]
        heights = rays.take(going).heights(density, np.tile(distances, (len(going), 1)))
        mass = masses[going, first + 1 : first + 1 + _AT_ONCE] = heights + np.log(distances) - level
        enough = np.where(rays.far[going], _HOPELESS, _FALLEN)[:, None]
        ended = ~np.isfinite(mass) | (mass < -enough)
        done, at = ended.any(axis=1), ended.argmax(axis=1)
        past[going[done]] = first + at[done]
        fallen[going[done]] = np.isfinite(mass[done, at[done]])
        if not len(going := going[~done]):
            break
    last = masses[np.arange(len(past)), past]
    suspect = ~fallen & ((last > -_NEGLIGIBLE) | rays.far)
    return rays.take(suspect), past[suspect]


def _edges(rays: Rays, past: Array, density: Density) -> tuple[Array, Array]:
    """For each ray, two close distances, of which only the first has a finite density."""
    ends = np.concatenate([[1e-6], _DISTANCES, [1e200]])
    inside = ends[past]
    outside = ends[past + 1]
    each = np.arange(len(past))
    for _ in range(5):
        distances = np.geomspace(inside, outside, 9, axis=1)
        finite = np.isfinite(rays.heights(density, distances[:, 1:-1]))
        steps = np.cumprod(finite, axis=1).sum(axis=1)
        inside, outside = distances[each, steps], distances[each, steps + 1]
    return inside, outside


def _description(target: Target, near: Array, edge: Array, moved: Array) -> str:
    """Which variables go which way from the point `near` to the point `edge`."""
    point, ways = target.constrain(np.array([near, edge])), []
    for variable, own in zip(target.variables, target.coordinates):
        if moved[own].max(initial=0) >= moved.max() / 2:
            before, after = point[variable].reshape(2, -1)
            change = moved[own] if len(own) == len(after) else abs(np.log(after / before))
            i = change.argmax()
            rises = after[i] > before[i] or (after[i] == before[i] and (edge - near)[own].sum() > 0)
            ways.append(f"'{variable.name}' {'rises' if rises else 'falls'} to {after[i]:.3g}")
    return " and ".join(ways)


def _is_a_funnel(density: Density, x: Array) -> bool:
    """Whether this is on a needle, or on its flank. Its height may grow while its mass does not."""
    steps = np.diag(1e-6 * np.maximum(abs(x), 1))
    heights = density(np.vstack([x, x + steps, x - steps]))
    return not (abs(heights[1:] - heights[0]) < 1).all()


def _problem(
    target: Target, density: Density, level: float,
    origin: Array, step: Array, inside: float, outside: float,
) -> Exception | None:  # fmt: skip
    """What is wrong, if anything, where a ray meets an edge."""
    edge, beyond = origin + inside * step, origin + outside * step
    moved = abs(edge - target.start({})) * (step != 0)
    direction = step / abs(step).max()
    back = direction * max((moved * abs(direction)).max(), 1) / 10
    places = np.array([edge, edge - back, edge - 2 * back, beyond])
    at_edge, near, further, at_beyond = density(places)
    rise = near - further
    is_flat = target.may_be_improper[moved >= moved.max() / 2].any() and rise > -0.005
    matters = at_edge + np.log1p(inside) > level - _NEGLIGIBLE or rise > 1
    if not matters and not is_flat:
        return None
    way = _description(target, edge - back, edge, moved)
    exact_fit = matters and target.has_no_noise(beyond)
    if not exact_fit and not target.floats_run_out(edge, beyond, is_known=not np.isnan(at_beyond)):
        reason = f"it has mass where {way} and its closed form cannot be computed"
        return Declined(reason, target.part.eliminated) if np.isnan(at_beyond) and matters else None
    grows = is_flat or exact_fit or (rise > 0.5 and at_edge > level)
    if grows and not _is_a_funnel(density, edge - back):
        return InvalidModelError(
            "The posterior is improper, or cannot be represented: its density does not fall as "
            f"{way}, where floating-point numbers run out. Use a prior that rules this out, or "
            "check that the data vary."
        )
    return Unreliable(f"it has mass where {way} and floating-point numbers run out")


def require_tails(
    target: Target,
    density: Density,
    x: Array,
    heights: Array,
    weights: Array,
    careful: Density | None = None,
    axes: Array | None = None,
) -> None:
    """Check `density` beyond the weighted points `x`, at which it is `heights`, along `axes`.

    `careful` is the same density, but slower and known in more places. Raises `InvalidModelError`
    if the density does not fall at all, `Unreliable` if it falls too slowly for floats, and
    `Declined` if the closed form gives out before they do.
    """
    matter = weights > 1e-3 * weights.mean()
    order = np.argsort(heights[matter])
    quartile = np.searchsorted(np.cumsum(weights[matter][order]), weights.sum() / 4)
    level = heights[matter][order][quartile]
    axes = np.arange(target.dimension) if axes is None else axes
    shares = weights[matter] / weights[matter].sum()
    rays, past = _walk(_rays(target, x[matter], shares, x[np.isnan(heights)], axes), density, level)
    if len(past) and careful is not None:
        rays, past = _walk(rays, density := careful, level)
    if not len(past):
        return
    ends = zip(rays.origin, rays.step, *_edges(rays, past, density))
    problems = [_problem(target, density, level, *end) for end in ends]
    for kind in (InvalidModelError, Declined, Unreliable):
        for problem in (problem for problem in problems if type(problem) is kind):
            raise problem
