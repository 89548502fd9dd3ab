"""One latent of a conjugate family, given the statistics of all its children.

Write R(s) for the mean under the prior of the kernel with statistics s. Then log R(s) is what the
latent leaves in the marginal, and an observation with statistics t has the density
R(s + t) / R(s) if it is new, or R(s) / R(s - t) if it is among s and is left out.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Literal

import numpy as np
import scipy

from pymc_conjugate.graph import (
    Array,
    Expr,
    Point,
    Program,
    Ranges,
    Rng,
    Value,
    as_expr,
    cast,
    core,
    ops,
)
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.core import add_all
from pymc_conjugate.graph.economy import Economy
from pymc_conjugate.match import Products
from pymc_conjugate.read import Factor, conditions, within
from pymc_conjugate.rules.base import Family, Params

type Sign = Literal[-1, 1]
"""Whether an observation is left out of the data, or is a new one."""
type Updates = Mapping[Expr, Update]


def _total(function: Callable[..., Value], *arguments: Params) -> Expr:
    """A `Total` that computes each distinct combination of parameters and statistics once."""
    params, statistics, weights = (tuple(map(as_expr, xs)) for xs in (*arguments, (), ())[:3])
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
    own = [core.broadcast(p, shared).ravel()[which[members]] if p.size > 1 else p for p in params]
    averages = [core.broadcast(w, shape).mapped_by(average) for w in weights]
    values = function(*(p.ravel() for p in own), *(s[members] for s in flat), *averages)
    return as_expr(values).mapped_by(counts[None] * 1.0).reshape()


def prior_of(factor: Factor, family: Family) -> tuple[Expr, ...] | None:
    params = family.prior(*(cast(param, "float64") for param in factor.dist.params))
    return None if params is None else tuple(map(as_expr, params))


class Update:
    """The prior of `factor`, times a kernel with the statistics that it has `heard` from each term."""

    def __init__(
        self, factor: Factor, family: Family, heard: Mapping[object, Params], products: Products
    ) -> None:
        self.factor, self.family, self.variable = factor, family, factor.value
        self.prior = prior_of(factor, family) or ()
        self.heard, columns = heard, enumerate(zip(*heard.values()))
        self.statistics = tuple(as_expr(reduce(family.kernel.merger(i), x)) for i, x in columns)
        self.batch = self.variable.shape[: self.variable.ndim - family.event_ndim]
        """The shape of the latent's independent elements, vectors or matrices."""
        self.posterior = tuple(map(as_expr, family.update(self.prior, self.statistics)))
        valid = within(factor, conditions(factor, products.is_positive, support=False))
        self.log_ratio = add_all([family.log_ratio(self.prior, self.statistics, _total), *valid])

    @cached_property
    def program(self) -> Program:
        if any(node.op is ops.PICK for node in core.nodes(self.posterior)):
            economy = Economy(Ranges(self.factor.network.ranges.known))
            return Program([economy.whole(parameter) for parameter in self.posterior])
        return Program(self.posterior)

    def parameters(self, point: Point, draws: int) -> list[Array]:
        """The posterior's parameters, aligned to broadcast against a batch of draws."""
        values = self.program(point, draws)
        return [v if p.deps else p.value for v, p in zip(values, self.posterior)]

    def draw(self, point: Point, rng: Rng, draws: int) -> Array:
        with np.errstate(all="ignore"):
            size = (draws, *self.variable.shape)
            values = self.family.draw(rng, size, *self.parameters(point, draws))
        return values.astype(self.variable.dtype, copy=False)

    def log_density(self, point: Point, draws: int) -> Array:
        with np.errstate(all="ignore"):
            values = self.family.log_density(point[self.variable], *self.parameters(point, draws))
        return values.reshape(draws, -1).sum(axis=1)

    def gathered(self, values: Params, which: Array, ndims: Sequence[int] = ()) -> Params:
        """Parameters for the independent elements `which`."""
        found = []
        ndims = ndims or self.family.parameter_ndims(len(values))
        for value, ndim in zip(map(as_expr, values), ndims):
            own = value.shape[max(value.ndim - ndim, 0) :]
            every = core.broadcast(value, self.batch + own)
            found.append(every.reshape(math.prod(self.batch), *own)[which])
        return tuple(found)

    def change(self, which: Array, statistics: Params, sign: Sign, term: object = None) -> Expr:
        """The log of the ratio above, for a `term`'s observation of each of the elements `which`."""
        family, prior = self.family, self.gathered(self.prior, which)
        ndims = [s.ndim - len(self.batch) for s in self.statistics]
        now = self.gathered(self.statistics, which, ndims)

        def each(function: Callable[..., Value], *arguments: Params) -> Expr:
            value = as_expr(function(*itertools.chain(*arguments)))
            return value.sum(tuple(range(which.ndim, value.ndim))) if family.event_ndim else value

        merged, correction = family.kernel.merge(now, statistics, sign)
        other = list(merged)
        for i, own in enumerate(statistics):
            if sign < 0 and family.kernel.merger(i) is np.maximum:
                other[i] = self._largest_without(term, i, which, own.value)
        return sign * (
            family.log_ratio(prior, tuple(other), each)
            + correction
            - family.log_ratio(prior, now, each)
        )

    def _largest_without(self, term: object, position: int, which: Array, own: Array) -> Array:
        """For a statistic that is a maximum, its value without each of a term's `own`."""
        others = [heard[position].value.ravel() for t, heard in self.heard.items() if t is not term]
        second = np.max([np.zeros(self.variable.size), *others], axis=0)
        order = np.lexsort((own, which))
        trailing = np.ones(len(own), dtype=bool)
        trailing[order[np.append(np.diff(which[order]) != 0, True)]] = False
        np.maximum.at(second, which[trailing], own[trailing])
        return np.where(trailing, self.statistics[position].value.ravel()[which], second[which])


def end_to_end(updates: Sequence[Update]) -> list[Array]:
    """Each fixed parameter of the posteriors, for all the elements of their latents."""
    whole = ((u.posterior, u.variable.shape) for u in updates)
    flat = ([np.broadcast_to(p.value, shape).ravel() for p in own] for own, shape in whole)
    return [np.concatenate(parts) for parts in zip(*flat)]
