"""Which latents of a part reach its other likelihoods only through row-wise linear predictors."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import pymc as pm

from pymc_conjugate import costs
from pymc_conjugate.eliminate import BlockTerm, Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.graph import Expr, core
from pymc_conjugate.graph.core import as_expr
from pymc_conjugate.infer.target import few_dimensions
from pymc_conjugate.links.joint import Joint, Setting, predictor_nodes
from pymc_conjugate.links.part import LinkedPart
from pymc_conjugate.links.shapes import Shape, roughest_shape
from pymc_conjugate.links.transport import transports
from pymc_conjugate.match.form import stack
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.match.rowwise import RowFunction, row_functions
from pymc_conjugate.plan.structure import has_fixed_support
from pymc_conjugate.read.network import Factor, quoted
from pymc_conjugate.rules.gaussian import Gaussian, as_gaussian

_SMALL = 8  # elements of a Normal variable that is better taken as a hyperparameter
_MOST_HYPERPARAMETERS = 24
_FLAT = Gaussian([], proper=False)


def _size(variables: Iterable[Expr]) -> int:
    return sum(x.size for x in variables)


def _reading(factor: Factor) -> Gaussian | None:
    return as_gaussian(factor.value, factor.dist) if has_fixed_support(factor) else None


def _could_be_latent(factor: Factor, gaussian: Gaussian | None) -> bool:
    """A fixed prior such as a Student-t is one more row-wise likelihood, on a flat latent."""
    if gaussian is not None:
        return factor.dist.key is not pm.LogNormal and factor.keeps_support
    return factor.dist.key in (
        pm.StudentT,
        pm.Cauchy,
        pm.Laplace,
        pm.Logistic,
        pm.SkewNormal,
    ) and not (factor.parents or factor.transform)


def _is_affine(gaussian: Gaussian | None, latents: set[Expr]) -> bool:
    if gaussian is None:
        return False
    scales = [as_expr(gaussian.extra), *(r.scale for r in gaussian.residuals)]
    in_scale = any(scale.deps & latents for scale in scales)
    return not in_scale and linearity([r.deviation for r in gaussian.residuals]).is_affine_in(
        latents
    )


def _obstructed(factor: Factor, gaussian: Gaussian | None, latents: set[Expr]) -> set[Expr]:
    """The latents in which the prior `factor` is not Gaussian."""
    if gaussian is None or factor.dist.key is pm.LogNormal:
        return set(factor.parents)
    found = linearity([r.deviation for r in gaussian.residuals])
    scales = [as_expr(gaussian.extra), *(r.scale for r in gaussian.residuals)]
    obstructed = set(found.nonlinear).union(*(scale.deps for scale in scales))
    for a, b in found.products:
        obstructed |= min((a & latents) - obstructed, (b & latents) - obstructed, key=_size)
    return obstructed


def _scales_at(node: Expr, latents: set[Expr], likelihood: Factor) -> Set[Expr]:
    """The small latents that act as scales or dispersions at one node of a likelihood."""
    sides = [arg.deps & latents for arg in node.args]
    is_bent = any(side and i not in node.op.linear_in for i, side in enumerate(sides))
    is_small = max(node.size, _size(node.deps)) <= min(_SMALL, likelihood.logp.size - 1)
    if is_bent and is_small and node.op.function:
        return node.deps
    if not (node.op.bilinear and all(sides)) or node.args[0] is node.args[1]:
        return set()
    are_affine = [linearity([arg]).is_affine_in(latents) for arg in node.args]
    smaller = min(sides, key=_size)
    if any(are_affine) and _size(smaller) <= _SMALL and sides[0].isdisjoint(sides[1]):
        return smaller
    if all(are_affine):
        raise Declined(f"{quoted(sides[0])} multiplies {quoted(sides[1])} in '{likelihood.name}'")
    return set()


def _latents(part: Part, readings: Mapping[Factor, Gaussian | None]) -> set[Expr]:
    free = [factor for factor in part.factors if factor.free]
    latents = {f.value for f in free if _could_be_latent(f, readings[f])}
    for factor in free:
        latents -= _obstructed(factor, readings[factor], latents)
    for factor in part.factors:
        if (
            not factor.free
            and factor.parents & latents
            and not _is_affine(readings[factor], latents)
        ):
            for node in core.nodes([factor.logp], skip=lambda node: not node.deps):
                latents -= _scales_at(node, latents, factor)
    return latents


def _functions(factor: Factor, latents: set[Expr]) -> list[RowFunction]:
    try:
        return row_functions(factor.logp, latents, factor.network.ranges)
    except Declined as refusal:
        raise Declined(f"in '{factor.name}' ({factor.dist.name}), {refusal}") from None


def _names(links: Sequence[Factor]) -> str:
    return ", ".join(f"'{factor.name}' ({factor.dist.name})" for factor in links[:4])


def linked_part(part: Part, budget: float) -> LinkedPart | None:
    """The same factors, with nothing integrated out. None if no latent is under a link.

    Raises `Declined` with what stands in the way.
    """
    readings = {factor: _reading(factor) for factor in part.factors}
    latents = _latents(part, readings)
    touched = [f for f in part.factors if f.variables & latents]
    gaussians = {f: g for f in touched if (g := readings[f]) and _is_affine(g, latents)}
    if not (links := [factor for factor in touched if factor not in gaussians]):
        return None
    gaussians |= {factor: _FLAT for factor in links if factor.free}
    others = [factor for factor in part.factors if factor.free or factor not in links]
    if hyperparameters := [f for f in others if f.free and f.value not in latents]:
        few_dimensions(Part(part.products, hyperparameters), _MOST_HYPERPARAMETERS)
    functions = [function for factor in links for function in _functions(factor, latents)]
    own = [factor for factor in touched if factor.value in latents]
    rows = build_rows(gaussians, own, [], part.products, predictors=predictor_nodes(functions))
    joint = Joint(rows, stack(rows.predictors), functions)
    block = BlockTerm(gaussians, replace(rows, predictors=()), part.products)
    gaussian = Part(part.products, others, terms=[block])
    reference = Setting(rows.monomials.value[:, None], joint.parameters.value[:, None])
    if (shape := roughest_shape(joint, reference)) is Shape.SEVERAL_PEAKS:
        raise Declined(f"a row of {_names(links)} has several peaks in its predictor")
    return LinkedPart(
        part.products, part.factors, links=links, gaussian=gaussian, joint=joint, shape=shape,
        transports=transports(rows, joint, budget / costs.LINKED_SWEEPS),
    )  # fmt: skip
