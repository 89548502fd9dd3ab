"""Which latents of a part reach its other likelihoods only through row-wise linear predictors."""

from collections.abc import Iterable, Set
from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_conjugate import costs
from pymc_conjugate.eliminate import BlockTerm, Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.graph import Expr, Ranges, as_expr, core
from pymc_conjugate.infer.target import SMALL, few_dimensions, nested_vectors
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.links.joint import Joint, Setting, predictor_nodes
from pymc_conjugate.links.shapes import Shape, roughest_shape
from pymc_conjugate.links.transport import transports
from pymc_conjugate.match import stack
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.match.rowwise import RowFunction, row_functions
from pymc_conjugate.plan.structure import has_fixed_support
from pymc_conjugate.read import Factor, listed, quoted
from pymc_conjugate.rules.gaussian import Gaussian, as_gaussian

_MOST_HYPERPARAMETERS = 24
_ONE_PEAK = pm.StudentT, pm.Cauchy, pm.Laplace, pm.Logistic, pm.SkewNormal
_FLAT = Gaussian([], proper=False)


def _size(variables: Iterable[Expr]) -> int:
    return sum(x.size for x in variables)


def _is_logged(factor: Factor) -> bool:
    """Whether, as a latent, its node would stand for its logarithm."""
    return factor.free and factor.dist.key is pm.LogNormal and factor.size > SMALL


def _reading(factor: Factor, latents: Set[Expr]) -> Gaussian | None:
    dist = factor.dist
    if factor.value in latents and _is_logged(factor):
        dist = replace(dist, key=pm.Normal)
    return as_gaussian(factor.value, dist) if has_fixed_support(factor) else None


def _could_be_latent(factor: Factor) -> bool:
    """A fixed prior such as a Student-t is one more row-wise likelihood, on a flat latent."""
    if factor.dist.key in _ONE_PEAK:
        return not factor.parents and factor.transform is None
    is_gaussian = factor.dist.key is not pm.LogNormal and _reading(factor, set()) is not None
    return (is_gaussian or _is_logged(factor)) and factor.keeps_support


def _not_affine(gaussian: Gaussian, latents: set[Expr]) -> set[Expr]:
    """The fewest `latents` without which the density is Gaussian in the others."""
    found = linearity([r.deviation for r in gaussian.residuals])
    scales = [as_expr(gaussian.extra), *(r.scale for r in gaussian.residuals)]
    left = latents - set(found.nonlinear).union(*(scale.deps for scale in scales))
    for a, b in found.products:
        left = left - min(a & left, b & left, key=_size)
    return latents - left


def _gaussian_in(factor: Factor, latents: set[Expr]) -> Gaussian | None:
    if any(_is_logged(factor.network.owner[x]) for x in factor.parents & latents):
        return None
    gaussian = _reading(factor, latents)
    return None if gaussian is None or _not_affine(gaussian, latents) else gaussian


def _scales_at(node: Expr, latents: set[Expr], likelihood: Factor) -> Set[Expr]:
    """The small latents that act as scales or dispersions at one node of a likelihood."""
    sides = [arg.deps & latents for arg in node.args]
    is_bent = any(side and i not in node.op.linear_in for i, side in enumerate(sides))
    is_small = max(node.size, _size(node.deps)) <= min(SMALL, likelihood.logp.size - 1)
    if is_bent and is_small and node.op.function:
        owner = likelihood.network.owner  # a vector with sampled parents would make a funnel
        return {x for x in node.deps if x.size == 1 or not owner[x].parents}
    if not (node.op.bilinear and all(sides)) or node.args[0] is node.args[1]:
        return set()
    are_affine = [linearity([arg]).is_affine_in(latents) for arg in node.args]
    smaller = min(sides, key=_size)
    if any(are_affine) and _size(smaller) <= SMALL and sides[0].isdisjoint(sides[1]):
        return smaller
    is_positive = (all(_is_logged(likelihood.network.owner[x]) for x in side) for side in sides)
    if all(are_affine) and not any(is_positive):  # or their signs could swap
        raise Declined(f"{quoted(sides[0])} multiplies {quoted(sides[1])} in '{likelihood.name}'")
    return set()


def _latents(part: Part) -> set[Expr]:
    free = [factor for factor in part.factors if factor.free]
    owner = part.network.owner
    latents = {factor.value for factor in free if _could_be_latent(factor)}
    for factor in reversed(free):  # each sampled variable must be Gaussian in the latents
        gaussian = _reading(factor, latents)
        latents -= {x for x in factor.parents if _is_logged(owner[x])}
        latents -= factor.parents if gaussian is None else _not_affine(gaussian, latents)
    for factor in (factor for factor in part.factors if not factor.free):
        if factor.parents & latents and _gaussian_in(factor, latents) is None:
            for node in core.nodes([factor.logp], skip=lambda node: not node.deps):
                latents -= _scales_at(node, latents, factor)
    return latents


def _functions(factor: Factor, latents: set[Expr], logged: set[Expr]) -> list[RowFunction]:
    network = factor.network
    ranges = Ranges({x: network.ranges.of(x) for x in factor.variables if x not in logged})
    try:
        return row_functions(
            core.replaced(factor.logp, {x: np.exp(x) for x in logged}), latents, ranges
        )
    except Declined as refusal:
        raise Declined(f"in '{factor.name}' ({factor.dist.name}), {refusal}") from None


def _split(part: Part, latents: set[Expr]) -> tuple[dict[Factor, Gaussian], list[Factor]]:
    """The latents' Gaussian factors, and their others."""
    touched = [f for f in part.factors if f.variables & latents]
    gaussians = {f: g for f in touched if (g := _gaussian_in(f, latents))}
    links = [factor for factor in touched if factor not in gaussians]
    return gaussians | {factor: _FLAT for factor in links if factor.free}, links


def _linked(part: Part, latents: set[Expr], budget: float, plain: bool) -> LinkedPart | None:
    gaussians, links = _split(part, latents)
    own = [factor for factor in part.factors if factor.value in latents]
    logged = {factor.value for factor in own if _is_logged(factor)}
    functions = [function for factor in links for function in _functions(factor, latents, logged)]
    if not (predictors := predictor_nodes(functions)):  # there are no rows
        return None
    rows = build_rows(gaussians, own, [], part.products, plain, predictors=predictors)
    joint = Joint(rows, stack(rows.predictors), functions, logged)
    others = [factor for factor in part.factors if factor.free or factor not in links]
    gaussian = Part(part.products, others, terms=[BlockTerm(gaussians, joint.rows, part.products)])
    reference = Setting(rows.monomials.value[:, None], joint.parameters.value[:, None])
    if (shape := roughest_shape(joint, reference)) is Shape.SEVERAL_PEAKS:
        raise Declined(f"a row of {listed(links)} has several peaks in its predictor")
    return LinkedPart(
        part.products, part.factors, links=links, gaussian=gaussian, joint=joint, shape=shape,
        transports=transports(rows, joint, budget / costs.LINKED_SWEEPS),
    )  # fmt: skip


def linked_part(part: Part, budget: float) -> LinkedPart | None:
    """The same factors, with nothing integrated out but labels. None if no latent is under a link.

    Raises `Declined` with what stands in the way.
    """
    if any(child.free for term in part.labels for child in term.factors[1:]):
        return None
    summed = {factor for term in part.labels for factor in term.factors}
    factors = [f for f in part.factors if f not in summed] + [t.as_factor() for t in part.labels]
    latents = _latents(smooth := Part(part.products, factors))
    if not _split(smooth, latents)[1]:
        return None
    if hyperparameters := [f for f in factors if f.free and f.value not in latents]:
        few_dimensions(Part(part.products, hyperparameters), _MOST_HYPERPARAMETERS)
    if funnels := nested_vectors(hyperparameters):
        why = f"the prior of {quoted(funnels)} has sampled parameters, and is not Gaussian"
        raise Declined(why)
    linked = _linked(smooth, latents, budget, plain=False)
    return linked and replace(linked, factors=part.factors, terms=part.labels)


def linked_block(part: Part, budget: float) -> LinkedPart | None:
    """For latents that have one mode given all else, however many other variables there are."""
    free = [factor for factor in part.factors if factor.free]
    latents = _latents(part) - {factor.value for factor in free if _is_logged(factor)}
    links = _split(part, latents)[1]
    if all(factor.free for factor in links) or any(f.is_discrete for f in free):
        return None
    linked = _linked(part, latents, budget, plain=True)
    if linked is None or linked.shape is not Shape.CONCAVE or len(linked.transports) > 1:
        return None
    is_proper = all(part.network.owner[z].dist.facts.proper for z in latents)
    return linked if is_proper and linked.rows.size == sum(z.size for z in latents) else None
