"""A part's collapsed density, over one vector of unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.graph.core import Expr, Point, add_all
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.samplers.workers import Workers, batches


class Chains(NamedTuple):
    """Draws of the sampled variables, chain after chain, and statistics of shape (chain, draw)."""

    point: Point
    statistics: dict[str, Array]


class Unreliable(Exception):
    """A sampler's own diagnostics are poor. The message says how."""


class Target:
    """The density of the sampled variables: `log_density` and their transforms' Jacobians."""

    def __init__(self, part: Part, log_density: Expr | None = None) -> None:
        self.part = part
        self.variables = [factor.value for factor in part.sampled]
        self.maps = [factor.unconstrained for factor in part.sampled]
        self.define = {v: m.constrained for v, m in zip(self.variables, self.maps)}
        self.ends = np.cumsum([0, *(m.free.size for m in self.maps)])
        self.dimension = int(self.ends[-1])
        if log_density is None:
            log_density = part.log_marginal + part.log_rest
        self.log_density = add_all([log_density, *(m.log_jacobian for m in self.maps)])
        self.program = Program([self.log_density], self.define)
        self.cost = self.program.cost

    def start(self, initvals: Mapping[str, Any]) -> Array:
        parts = []
        for variable, mapped in zip(self.variables, self.maps):
            given, free = initvals.get(variable.name), mapped.free.value
            if isinstance(given, np.ndarray | np.generic | int | float | list):
                point = {v: v.value[None] for v in mapped.forward.deps}
                point[variable] = np.broadcast_to(np.asarray(given, float), variable.shape)[None]
                free = np.nan_to_num(Program([mapped.forward])(point, 1)[0], posinf=0, neginf=0)
            parts.append(free.ravel())
        return np.concatenate(parts)

    def split(self, x: Array) -> Point:
        return {
            m.free: x[:, a:b].reshape(len(x), *m.free.shape)
            for m, a, b in zip(self.maps, self.ends, self.ends[1:])
        }

    def constrain(self, x: Array) -> Point:
        return dict(
            zip(self.variables, Program(self.variables, self.define)(self.split(x), len(x)))
        )

    def __call__(self, x: Array, workers: Workers) -> Array:
        """The log density at each row of `x`. It is NaN where it cannot be computed."""

        def some(rows: slice) -> Array:
            return self.program(self.split(x[rows]), len(x[rows]))[0]

        tasks = batches(len(x), self.program.width, self.cost)
        values = np.concatenate(list(workers.map(some, tasks, len(x) * self.cost, "Sampling")))
        return np.where(values == np.inf, np.nan, values)

    def dispersed(self, start: Array, rng: Any, count: int) -> Array:
        """Points near and far from `start`. Unbounded variables also range over their priors."""
        spread = np.exp(rng.uniform(np.log(0.3), np.log(3), (count, 1)))
        x = start + spread * rng.standard_normal((count, self.dimension))
        x[0], half = start, count // 2
        point = self.constrain(x[-half:])
        for factor, a, b in zip(self.part.sampled, self.ends, self.ends[1:]):
            op = factor.dist.op
            plain = isinstance(op, RandomVariable) and type(op).__module__.startswith(
                ("pytensor.", "pymc.")
            )
            if factor.transform is None and plain and factor.dist.key is not pm.Flat:
                program = Program([factor.forward_draw])
                given = {v: point.get(v, v.value[None]) for v in program.inputs}
                try:
                    [point[factor.value]] = program(given, half, rng)
                except (ValueError, NotImplementedError):  # no prior to draw from at these points
                    continue
                x[-half:, a:b] = point[factor.value].reshape(half, -1)
        return x[np.isfinite(x).all(axis=1)]
