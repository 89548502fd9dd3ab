"""One latent of a conjugate family, given the statistics of all its children."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np
import scipy

from pymc_conjugate.graph import core
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.core import Expr, Point, as_expr, cast
from pymc_conjugate.graph.kernels import Array, Value
from pymc_conjugate.graph.program import Program
from pymc_conjugate.match.product import Products
from pymc_conjugate.read.checks import conditions, within
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules.base import Family, Kernel, Params


class Term(Protocol):
    """Some factors, as ``exp(log_base)`` times a kernel of each latent that they involve."""

    factors: list[Factor]
    latents: list[Expr]

    @property
    def log_base(self) -> Expr: ...

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]: ...


def total(
    function: Callable[..., Value], params: Params, statistics: Params = (), weights: Params = ()
) -> Expr:
    """A `Total` that computes each distinct combination of parameters and statistics once."""
    params, statistics, weights = (tuple(map(as_expr, xs)) for xs in (params, statistics, weights))
    shape = np.broadcast_shapes(*(x.shape for x in (*params, *statistics, *weights)))
    shared = np.broadcast_shapes(*(p.shape for p in params))
    size = int(np.prod(shape))
    repeats = statistics and size > np.prod(shared) and any(p.deps for p in params)
    if not repeats or any(s.deps for s in statistics):
        return core.broadcast(function(*params, *statistics, *weights), shape).sum()
    which = np.broadcast_to(np.arange(np.prod(shared, dtype=int)).reshape(shared), shape).ravel()
    flat = [np.broadcast_to(s.value, shape).ravel() for s in statistics]
    codes, members = classify(*flat, which)
    counts = np.bincount(codes)
    average = scipy.sparse.csr_array((1 / counts[codes], (codes, np.arange(size))))
    values = function(
        *(
            p.reshape(1) if p.size == 1 else core.broadcast(p, shared).ravel()[which[members]]
            for p in params
        ),
        *(s[members] for s in flat),
        *(core.broadcast(w, shape).mapped_by(average) for w in weights),
    )
    return as_expr(values).mapped_by(counts[None] * 1.0).reshape()


def prior_of(factor: Factor, family: Family) -> tuple[Expr, ...] | None:
    params = family.prior(*(cast(param, "float64") for param in factor.dist.params))
    return None if params is None else tuple(map(as_expr, params))


def merged(kernel: Kernel, parts: Sequence[Params]) -> Params:
    return tuple(reduce(kernel.merger(i), column) for i, column in enumerate(zip(*parts)))


class Update:
    """The prior of `factor`, times a kernel with the given `statistics`."""

    def __init__(
        self, factor: Factor, family: Family, statistics: Params, products: Products
    ) -> None:
        self.factor, self.family, self.variable = factor, family, factor.value
        self.prior = prior_of(factor, family) or ()
        self.statistics = tuple(map(as_expr, statistics))
        self.posterior = tuple(map(as_expr, family.update(self.prior, self.statistics)))
        valid = within(factor, conditions(factor, products.is_positive, support=False))
        self.log_ratio = core.add_all(
            [family.log_ratio(self.prior, self.statistics, total), *valid]
        )

    @cached_property
    def program(self) -> Program:
        return Program(self.posterior)

    def parameters(self, point: Point, draws: int) -> list[Array]:
        """The posterior's parameters, aligned to broadcast against a batch of draws."""
        values = self.program(point, draws)
        return [v if p.deps else p.value for v, p in zip(values, self.posterior)]

    def draw(self, point: Point, rng: Any, draws: int) -> Array:
        with np.errstate(all="ignore"):
            values = self.family.draw(
                rng, (draws, *self.variable.shape), *self.parameters(point, draws)
            )
        return values.astype(self.variable.dtype, copy=False)

    def log_density(self, point: Point, draws: int) -> Array:
        with np.errstate(all="ignore"):
            values = self.family.log_density(point[self.variable], *self.parameters(point, draws))
        return values.reshape(draws, -1).sum(axis=1)
