"""Where a search for modes may begin, and what structure says about where they may be."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Ordered
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.eliminate.labels import picks
from pymc_conjugate.graph import Array, Expr, Program, Rng, core, ops
from pymc_conjugate.infer.target import Target
from pymc_conjugate.read import Factor, class_of, is_built_in
from pymc_conjugate.read.density import forward_draw
from pymc_conjugate.read.trace import trace
from pymc_conjugate.rules.mixtures import has_components

_PERIODIC = {ops.SIN, ops.COS, ops.TAN, ops.REMAINDER}
_MIXING = {ops.LOG_SUM_EXP, ops.LOG_ADD_EXP}
_MOST_LANDMARKS = 64


def is_ascending(factor: Factor) -> bool:
    """Whether its transform only puts it in order."""
    own = factor.transform
    return isinstance(own, Ordered) and own.ascending and not own.positive


def _prior_draw(factor: Factor) -> Expr | None:
    """A mixture's components are drawn equally often, however little weight they have."""
    op, scope = factor.dist.op, factor.network.scope
    if class_of(op) is pm.Mixture:
        [weights] = trace([factor.rv.owner.inputs[1]], scope)
        equal = core.as_expr(np.full(weights.shape, 1 / weights.shape[-1]))
        return forward_draw(factor.rv, scope, {1: equal})
    plain = isinstance(op, RandomVariable) and is_built_in(op)
    is_real = factor.transform is None or is_ascending(factor)
    return factor.forward_draw if plain and is_real else None


def from_priors(target: Target, x: Array, rng: Rng) -> Array:
    """`x`, with draws from their priors for the variables that range over the real numbers."""
    x, point = x.copy(), target.constrain(x)
    for factor, own in zip(target.part.sampled, target.coordinates):
        if (draw := _prior_draw(factor)) is None:
            continue
        drawing = Program([draw])
        mapping = Program([factor.unconstrained.forward])
        fixed = {v: v.value[None] for v in (*drawing.inputs, *mapping.inputs)}
        with suppress(ValueError, NotImplementedError):  # no prior to draw from at these points
            [values] = drawing(fixed | point, len(x), rng)
            point[factor.value] = np.sort(values) if factor.transform else values
            free = mapping(fixed | point, len(x))[0].reshape(len(x), -1)
            x[:, own] = np.where(np.isfinite(free), free, x[:, own])
    return x


def _dispersed(target: Target, start: Array, rng: Rng, count: int) -> Array:
    """Points near and far from `start`. In half of them, variables also range over their priors."""
    spread = np.exp(rng.uniform(np.log(0.3), np.log(3), (count, 1)))
    x = start + spread * rng.standard_normal((count, target.dimension))
    x[0], half = start, count // 2
    x[-half:] = from_priors(target, x[-half:], rng)
    return x


def _mixing_nodes(target: Target) -> list[Expr]:
    """Sums of densities in the priors and Potentials."""
    terms = [f.logp for f in target.part.rest if f.free or f.is_potential]
    return [node for node in core.nodes(terms, skip=lambda n: not n.deps) if node.op in _MIXING]


def is_rugged(terms: Sequence[Expr], params: Sequence[Expr]) -> bool:
    """Whether `terms` hold a periodic function, or one of `params` jumps as a variable passes each
    of many data."""
    periodic = any(node.op in _PERIODIC for node in core.nodes(terms, lambda n: not n.deps))
    tests = (n for n in core.nodes(params, skip=lambda n: not n.deps) if n.op in ops.COMPARISONS)
    return periodic or any(test.size > sum(v.size for v in test.deps) for test in tests)


class Space:
    """The coordinates `own` of a target, with the others held as they are in `start`."""

    def __init__(self, target: Target, start: Array, own: Array | None = None) -> None:
        self.target, self._start = target, start
        self.own = np.arange(target.dimension) if own is None else own
        self.dimension = len(self.own)
        self.is_transformed = target.is_transformed[self.own]
        blocks = (np.flatnonzero(np.isin(self.own, block)) for block in target.coordinates)
        self.blocks = [block for block in blocks if len(block)]
        """The coordinates of each variable."""

    def whole(self, x: Array) -> Array:
        points = np.tile(self._start, (len(x), 1))
        points[:, self.own] = x
        return points

    def log_prior(self, x: Array) -> Array:
        return self.target.log_prior(self.whole(x))

    def dispersed(self, rng: Rng, count: int) -> Array:
        return _dispersed(self.target, self._start, rng, count)[:, self.own]

    @cached_property
    def may_hide_modes(self) -> bool:
        """Whether structure suggests narrow modes that a few dispersed climbers would all miss."""
        logps = [self.target.log_density, *(b.rows.monomials for b in self.target.part.blocks)]
        params = [param for factor in self.target.part.factors for param in factor.dist.params]
        return is_rugged(logps, params) or bool(_mixing_nodes(self.target))

    @cached_property
    def has_components(self) -> bool:
        """Whether the data are a mixture of components with parameters of their own, which can
        share them out in several ways."""
        part = self.target.part
        is_picked = any(picks(child) for term in part.labels for child in term.factors[1:])
        return is_picked or any(not f.free and has_components(f) for f in part.rest)

    @cached_property
    def landmarks(self) -> Array:
        """The constants in sums of densities, among which are the places of their components."""
        below = core.nodes(_mixing_nodes(self.target))
        constants = [node for node in below if not node.deps and node.dtype is not None]
        found = [np.ravel(n.value) * 1.0 for n in constants if n.size <= _MOST_LANDMARKS]
        values = np.concatenate([np.zeros(0), *found])
        return np.unique(np.outer(values[np.isfinite(values)], [-1, 1]))
