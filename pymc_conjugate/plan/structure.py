"""What the graph alone shows: who depends on whom, and what has no bearing on the data."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm

from pymc_conjugate.graph.core import Expr
from pymc_conjugate.graph.ranges import REALS, Range, Ranges, between
from pymc_conjugate.match.product import Products
from pymc_conjugate.plan.barren import is_drawable, leaves_parents_free
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.rules.gaussian import Gaussian, as_gaussian

_IN_UNIT = (pm.Beta, pm.Kumaraswamy, pm.LogitNormal, pm.Dirichlet, pm.StickBreakingWeights)
_POSITIVE = (
    pm.Gamma, pm.InverseGamma, pm.Exponential, pm.HalfCauchy, pm.HalfStudentT, pm.HalfFlat,
    pm.HalfNormal, pm.LogNormal, pm.Weibull, pm.Pareto, pm.Rice,
)  # fmt: skip
_COUNTS = (
    pm.Poisson, pm.Binomial, pm.BetaBinomial, pm.NegativeBinomial, pm.HyperGeometric,
    pm.Categorical, pm.Multinomial, pm.DirichletMultinomial,
)  # fmt: skip
_SUPPORTS = {
    **dict.fromkeys(_IN_UNIT, between(0, 1)),
    **dict.fromkeys(_POSITIVE, between(0, np.inf)),
    **dict.fromkeys(_COUNTS, between(0, np.inf, reached=True)),
    pm.Bernoulli: between(0, 1, reached=True),
    pm.Geometric: between(1, np.inf, reached=True),
}


def _support(factor: Factor, ranges: Ranges) -> Range:
    key, params = factor.dist.key, factor.dist.params
    base = key[1] if isinstance(key, tuple) and key[0] is pm.Truncated else key
    support = _SUPPORTS.get(base, REALS)
    if key not in (pm.Uniform, pm.DiscreteUniform, pm.TruncatedNormal) and base is key:
        return support
    low = max(support.low.value, ranges.of(params[-2]).low.value)
    high = min(support.high.value, ranges.of(params[-1]).high.value)
    return between(low, high, reached=factor.value.dtype.kind != "f")


def new_products(network: Network) -> Products:
    ranges = Ranges()
    for factor in (f for f in network.factors.values() if f.free):
        ranges.known[factor.value] = _support(factor, ranges)
    return Products(ranges)


def connected[Item: Hashable](
    items: Sequence[Item], links: Iterable[Iterable[Item]]
) -> list[list[Item]]:
    """Split `items` into the groups that `links` join, keeping their order."""
    leader = {item: item for item in items}

    def find(item: Item) -> Item:
        while leader[item] is not item:
            leader[item], item = leader[leader[item]], leader[item]
        return item

    for link in links:
        heads = [find(item) for item in link if item in leader]
        for head in heads[1:]:
            leader[find(head)] = find(heads[0])
    groups: dict[Item, list[Item]] = {}
    for item in items:
        groups.setdefault(find(item), []).append(item)
    return list(groups.values())


def variables_of(factor: Factor) -> frozenset[Expr]:
    return factor.parents | {factor.value} if factor.free else factor.parents


class Structure:
    """A network without its `barren` variables, which no data or Potential depend on.

    Given `ranges`, they must prove that a barren variable does not confine its parents. Otherwise
    whoever draws it must check that.
    """

    def __init__(self, network: Network, kept: Collection[Expr], ranges: Ranges | None) -> None:
        self.network = network
        needed: set[Expr] = set()
        self.barren: list[Factor] = []
        self.factors: list[Factor] = []
        for factor in reversed(network.factors.values()):
            spare = factor.free and factor.value not in needed and factor.value not in kept
            if (
                spare
                and is_drawable(factor)
                and (ranges is None or leaves_parents_free(factor, ranges))
            ):
                self.barren.insert(0, factor)
            else:
                self.factors.insert(0, factor)
                needed |= factor.parents
        self.free = [factor for factor in self.factors if factor.free]
        self.children: dict[Expr, list[Factor]] = {factor.value: [] for factor in self.free}
        for factor in self.factors:
            for parent in factor.parents:
                self.children[parent].append(factor)
        self._gaussians: dict[Factor, Gaussian | None] = {}

    def gaussian(self, factor: Factor) -> Gaussian | None:
        if factor not in self._gaussians:
            self._gaussians[factor] = as_gaussian(factor.value, factor.dist)
        return self._gaussians[factor]

    def gaussians(self, factors: Iterable[Factor]) -> dict[Factor, Gaussian]:
        """The readings of Gaussian `factors`, each once and in the model's order."""
        order = sorted(set(factors), key=self._position.__getitem__)
        return {f: g for f in order if (g := self.gaussian(f)) is not None}

    @cached_property
    def _position(self) -> dict[Factor, int]:
        return {factor: i for i, factor in enumerate(self.factors)}
