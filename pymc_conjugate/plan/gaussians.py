"""Which latents belong in a Gaussian block."""

from collections.abc import Collection, Iterable

import pymc as pm

from pymc_conjugate.graph import Expr, as_expr
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.plan.structure import (
    Structure,
    confined,
    connected,
    has_fixed_support,
    not_a_likelihood,
)
from pymc_conjugate.read import Factor, quoted


class Affinity:
    """For each variable, why it is not affine in its Gaussian children, if it is not."""

    def __init__(self, structure: Structure) -> None:
        self.obstacles: dict[Expr, str] = {}
        self.products: list[tuple[frozenset[Expr], frozenset[Expr], Factor]] = []
        for factor in structure.factors:
            gaussian = structure.gaussian(factor)
            if gaussian is None or not has_fixed_support(factor):
                self._note(factor.parents, not_a_likelihood(factor))
                continue
            found = linearity([r.deviation for r in gaussian.residuals])
            for variable, how in found.nonlinear.items():
                self._note([variable], f"it passes through {how} on its way to '{factor.name}'")
            for scale in (as_expr(gaussian.extra), *(r.scale for r in gaussian.residuals)):
                self._note(scale.deps, f"it sets the spread of '{factor.name}'")
            self.products += [(a, b, factor) for a, b in found.products]
            for a, b in found.products:
                self._note(a & b, f"it multiplies itself in '{factor.name}'")

    def _note(self, variables: Iterable[Expr], reason: str) -> None:
        for variable in variables:
            self.obstacles.setdefault(variable, reason)


def gaussian_latents(
    structure: Structure, affinity: Affinity, kept: Collection[Expr], reasons: dict[Expr, str]
) -> list[Factor]:
    """The largest set found of latents in which all their children are jointly affine."""
    chosen: set[Expr] = set()
    for factor in structure.free:
        x = factor.value
        if x in kept or factor.dist.key is pm.LogNormal or structure.gaussian(factor) is None:
            continue
        if not factor.keeps_support:
            reasons[x] = confined(factor)
        elif x in affinity.obstacles:
            reasons[x] = affinity.obstacles[x]
        else:
            chosen.add(x)
    for a, b, factor in affinity.products:
        sides = sorted((a & chosen, b & chosen), key=lambda side: sum(x.size for x in side))
        for x in sides[0] if sides[1] else ():
            reasons[x] = (
                f"it multiplies {quoted(sides[1])} in '{factor.name}', "
                "and only one of the two can be integrated out"
            )
            chosen.discard(x)
    return [factor for factor in structure.free if factor.value in chosen]


def with_children(structure: Structure, latents: Iterable[Factor]) -> list[Factor]:
    return [f for latent in latents for f in (latent, *structure.children[latent.value])]


def components(structure: Structure, latents: list[Factor]) -> list[list[Factor]]:
    """The groups of `latents` that share factors."""
    owner = structure.network.owner
    links = ([owner[v] for v in f.variables] for f in set(with_children(structure, latents)))
    return connected(latents, links)
