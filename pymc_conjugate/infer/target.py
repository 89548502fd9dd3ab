"""A part's collapsed density, over one vector of unconstrained coordinates."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program, add_all
from pymc_conjugate.infer.judge import judged
from pymc_conjugate.read import Factor
from pymc_conjugate.read.density import Unconstrained
from pymc_conjugate.workers import Workers, evaluate

# A point is remote from the best so far if a scale, or the prior density, differs by these logs.
_REMOTE_LOGARITHM, _REMOTE_PRIOR = 15.0, 50.0
_MANY_DIGITS = 25.0  # the log of a ratio that uses up most of a float's digits
_EXTREME = 1e100
_MOST_DIMENSIONS = 16
SMALL = 8
"""The most elements of a variable that is taken as a hyperparameter."""


def few_dimensions(part: Part, most: int = _MOST_DIMENSIONS) -> int:
    """How many coordinates a target would have. Raises `Declined` unless few, and continuous."""
    circular = any(f.transform_name == "circular" for f in part.sampled)
    if circular or any(f.is_discrete for f in part.sampled):  # a circle has no tails
        raise Declined("some of what is left is discrete or circular")
    count = sum(f.size for f in part.sampled)
    if count <= 2 * most:
        count = sum(f.unconstrained.free.size for f in part.sampled)
    if not 0 < count <= most:
        raise Declined(f"{count} other dimensions are left")
    return count


def nested_vectors(sampled: Sequence[Factor]) -> list[Expr]:
    """Those that make a funnel with their parents, which no fixed proposal follows."""
    variables = {factor.value for factor in sampled}
    return [f.value for f in sampled if f.size > SMALL and f.parents & variables]


class Target:
    """The density of the sampled variables, with their transforms' Jacobians.

    `closed_form` stands for the factors that the part consumes, and by default is their marginal.
    `maps` may give other transforms than PyMC's.
    """

    def __init__(
        self, part: Part, closed_form: Expr | None = None, maps: Sequence[Unconstrained] = ()
    ) -> None:
        self.part = part
        self.variables = [factor.value for factor in part.sampled]
        self.maps = maps or [factor.unconstrained for factor in part.sampled]
        self.define = {v: m.constrained for v, m in zip(self.variables, self.maps)}
        self.ends = np.cumsum([0, *(m.free.size for m in self.maps)])
        self.coordinates = [np.arange(a, b) for a, b in itertools.pairwise(self.ends)]
        self.dimension = int(self.ends[-1])
        self.is_transformed = self._by_coordinate(f.transform is not None for f in part.sampled)
        self._closed_form = part.log_marginal if closed_form is None else closed_form
        self._log_jacobian = add_all([m.log_jacobian for m in self.maps])
        self.log_density = self._closed_form + part.log_rest + self._log_jacobian
        self.program = Program([self.log_density], self.define)
        self.cost = self.program.cost
        self._constrained = Program(self.variables, self.define)
        self._best, self._best_height = self.start({}), -np.inf

    def _by_coordinate(self, flags: Iterable[bool]) -> Array:
        return np.repeat(np.fromiter(flags, bool), np.diff(self.ends))

    @cached_property
    def may_be_improper(self) -> Array:
        """The coordinates that have a flat prior, or that scale a partly flat latent such as
        an ICAR. Along these, a density may rise again after it has fallen."""
        scaling: set[Expr] = set()
        for block in self.part.blocks:
            if any(f.free and g.residuals and not g.proper for f, g in block.gaussians.items()):
                scaling |= block.rows.monomials.deps
        sampled = self.part.sampled
        return self._by_coordinate(not f.dist.facts.proper or f.value in scaling for f in sampled)

    def start(self, initvals: Mapping[str, object]) -> Array:
        parts = [np.zeros(0)]
        for variable, mapped in zip(self.variables, self.maps):
            given, free = initvals.get(variable.name), mapped.free.value
            if isinstance(given, np.ndarray | np.generic | int | float | list):
                point = {v: v.value[None] for v in mapped.forward.deps}
                point[variable] = np.broadcast_to(np.asarray(given, float), variable.shape)[None]
                free = np.nan_to_num(Program([mapped.forward])(point, 1)[0], posinf=0, neginf=0)
            parts.append(free.ravel())
        return np.concatenate(parts)

    def split(self, x: Array) -> Point:
        own = zip(self.maps, np.split(x, self.ends[1:-1], axis=1))
        return {m.free: values.reshape(len(x), *m.free.shape) for m, values in own}

    def constrain(self, x: Array) -> Point:
        """The variables, for coordinates along the last axis."""
        flat = x.reshape(math.prod(x.shape[:-1]), self.dimension)
        values = self._constrained(self.split(flat), len(flat))
        return {v: own.reshape(x.shape[:-1] + v.shape) for v, own in zip(self.variables, values)}

    @cached_property
    def shortcuts(self) -> dict[Expr, Expr]:
        return {node: quick for b in self.part.blocks for node, quick in b.shortcuts.items()}

    @cached_property
    def _hurried(self) -> Program:
        return Program([self.log_density], self.define | self.shortcuts)

    @cached_property
    def _prior(self) -> Program:
        own = [f.logp.sum() for f in self.part.sampled if f in self.part.rest]
        return Program([add_all([*own, self._log_jacobian])], self.define)

    def log_prior(self, x: Array) -> Array:
        """As far as it is apart from the closed form."""
        return self._prior(self.split(x), len(x))[0]

    def _is_remote(self, x: Array) -> Array:
        prior = self.log_prior(np.vstack([self._best, x]))
        unlikely = (prior[1:] < prior[0] - _REMOTE_PRIOR) & (prior[1:] > -np.inf)
        far = abs(x - self._best) > np.where(self.is_transformed, _REMOTE_LOGARITHM, _EXTREME)
        return unlikely | (far | np.isnan(x)).any(axis=1)

    def explained(self, x: Array, values: Array, hurried: bool = False) -> Array:
        """The program's `values` at `x`, with -inf only where PyMC's density is zero too, and NaN
        where the density is not known.

        A wide proposal or search always meets some points that are so remote that floats run out.
        Asking PyTensor about those would take longer than a fit. `require_tails` covers them.
        """
        finite = np.isfinite(values)
        if (heights := np.where(finite, values, -np.inf)).max(initial=-np.inf) > self._best_height:
            self._best = x[heights.argmax()].copy()
            self._best_height = heights.max()
        if finite.all():
            return values
        values = np.where(finite, values, np.nan)
        near = np.flatnonzero(~finite)[~self._is_remote(x[~finite])]
        if len(near):
            [jacobian] = Program([self._log_jacobian], self.define)(self.split(x[near]), len(near))
            point = self.constrain(x[near])
            shortcuts = self.shortcuts if hurried else None
            found = judged(self.part, self._closed_form, point, len(near), shortcuts)
            values[near] = found + jacobian
        return values

    def __call__(self, x: Array, workers: Workers, hurried: bool = False) -> Array:
        """The log density at each row of `x`. It is NaN where it is not known, or if `hurried`,
        where it would take the slow solver."""
        return self.explained(x, self.as_traced(x, workers, hurried), hurried)

    def as_traced(self, x: Array, workers: Workers, hurried: bool = False) -> Array:
        program = self._hurried if hurried else self.program
        return evaluate(program, self.split(x), len(x), workers)[0] if len(x) else np.zeros(0)

    def has_no_noise(self, x: Array) -> bool:
        """Whether at this point some noise is as small as the rounding of its data."""
        lost = Program([block.lost_in_rounding for block in self.part.blocks], self.define)
        return bool(np.any(lost(self.split(x[None]), 1)))

    def floats_run_out(self, inside: Array, outside: Array, is_known: bool) -> bool:
        """Whether, between two close points, some number gets too large or small to be held.

        `is_known` says whether PyMC gives the density at the second point as zero.
        """
        logged = self.is_transformed & (abs(outside) > _MANY_DIGITS)
        if abs(outside).max() > _EXTREME or (logged.any() and not is_known):
            return True
        # Near a bound, a transform's values stop changing.
        nearer = inside - logged * np.sign(inside)
        for values in self.constrain(np.array([inside, nearer])).values():
            change = abs(values[0] - values[1])
            if ((change > 0) & (change < 1e-12 * abs(values[0]))).any():
                return True
        both = self.split(np.array([inside, outside]))
        steps = [node for node in self.program.computed if node.dtype.kind == "f"]
        for before, after in map(np.abs, Program(steps, self.define)(both, 2)):
            overflows = (before > _EXTREME) & (before < np.inf) & ~(after < np.inf)
            if (overflows | ((before > 0) & (before < 1 / _EXTREME) & (after == 0))).any():
                return True
        return False
