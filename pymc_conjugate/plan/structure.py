"""What the graph alone shows: who depends on whom, and what has no bearing on the data."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Self

from scipy.cluster.hierarchy import DisjointSet

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import Expr, Ranges
from pymc_conjugate.plan.barren import is_drawable, leaves_parents_free
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.rules.gaussian import Gaussian, as_gaussian
from pymc_conjugate.rules.mixtures import halves


def connected[Item: Hashable](
    items: Sequence[Item], links: Iterable[Iterable[Item]]
) -> list[list[Item]]:
    """Split `items` into the groups that `links` join, keeping their order."""
    sets = DisjointSet(items)
    for link in links:
        for pair in itertools.pairwise(item for item in link if item in sets):
            sets.merge(*pair)
    groups: dict[Item, list[Item]] = {}
    for item in items:
        groups.setdefault(sets[item], []).append(item)
    return list(groups.values())


def not_a_likelihood(child: Factor) -> str:
    if child.is_potential:
        return f"the Potential '{child.name}' depends on it"
    return f"no rule pairs its prior with '{child.name}' ({child.dist.name}), which depends on it"


def confined(factor: Factor) -> str:
    return f"its '{factor.transform_name}' transform may confine it to part of its support"


def has_fixed_support(child: Factor) -> bool:
    """Whether a sampled child could keep its transform once its parents are gone."""
    if not child.free or child.transform is None:
        return True
    return not any(v in child.network.owner for v in child.unconstrained.constrained.deps)


def _pieces(factor: Factor) -> list[Factor]:
    try:
        return halves(factor)
    except InvalidModelError:  # which is for PyMC to judge
        return [factor]


class Structure:
    """A network without its `barren` variables, which no data or Potential depend on.

    Given `ranges`, they must prove that a barren variable does not confine its parents. Otherwise
    whoever draws it must check that.
    """

    def __init__(self, network: Network, kept: Collection[Expr], ranges: Ranges | None) -> None:
        needed: set[Expr] = set()
        self.barren: list[Factor] = []
        factors: list[Factor] = []
        for factor in reversed(network.factors.values()):
            spare = factor.free and factor.value not in needed and factor.value not in kept
            spare = spare and is_drawable(factor)
            if spare and (ranges is None or leaves_parents_free(factor, ranges)):
                self.barren.insert(0, factor)
            else:
                factors[:0] = pieces = _pieces(factor)
                needed.update(*(piece.parents for piece in pieces))
        self._index(network, factors)

    @classmethod
    def of(cls, factors: Sequence[Factor]) -> Self:
        """That of an independent part."""
        structure = cls.__new__(cls)
        structure.barren = []
        structure._index(factors[0].network, list(factors))
        return structure

    def _index(self, network: Network, factors: list[Factor]) -> None:
        self.network, self.factors = network, factors
        self.free = [factor for factor in self.factors if factor.free]
        self.children: dict[Expr, list[Factor]] = {factor.value: [] for factor in self.free}
        for factor in self.factors:
            for parent in factor.parents:
                self.children[parent].append(factor)
        self._gaussians: dict[Factor, Gaussian | None] = {}

    def blanket(self, variables: Collection[Expr]) -> list[Factor]:
        return [factor for factor in self.factors if not factor.variables.isdisjoint(variables)]

    def components(self, joined: Iterable[Sequence[Factor]] = ()) -> list[list[Factor]]:
        """The groups of factors that share variables, or are `joined` in some other way."""
        owner = self.network.owner
        links = ([f, *(owner[v] for v in f.variables)] for f in self.factors)
        return connected(self.factors, [*links, *joined])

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
