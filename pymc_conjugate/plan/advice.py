"""Changes that would make a variable conjugate. Each is tried on a copy before it is suggested."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.match import Products
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.plan.planner import Request, follow
from pymc_conjugate.plan.structure import Structure
from pymc_conjugate.read import Factor
from pymc_conjugate.read.clone import Replacement, variant

_MOST_TRIALS = 10


class Advice(NamedTuple):
    """`text` holds for the variable `name` if it goes once `changed` has this `replacement`."""

    name: str
    text: str
    changed: str
    replacement: Replacement


def _on_the_precision(factor: Factor, structure: Structure) -> Iterator[Advice]:
    """For a variable of which each child's standard deviation is a multiple of some power."""
    x, children = factor.value, structure.children[factor.value]
    products = Products(structure.network.ranges)
    gaussians = structure.gaussians(children)
    residuals = [r for g in gaussians.values() for r in g.residuals]
    if not residuals or len(gaussians) < len(children) or not products.is_positive(x):
        return
    scale = products.of(residuals[0].scale)
    powers = [p for p, atoms in scale.slots if x in products.atoms.sources_of(atoms)]
    if len(powers) != 1:
        return
    power = powers[0] / (2 if residuals[0].joint else 1)
    text = "a Gamma prior on `tau` would be conjugate"
    if factor.dist.key is pm.Gamma:
        text = "on `tau` it would be conjugate"
    elif factor.dist.key is pm.InverseGamma and power != 0.5:
        text = "on the variance it would be conjugate"  # which is the same prior

    def replacement(rv: Variable) -> Variable:
        return pm.Gamma(factor.name, 2, 1, shape=x.shape) ** (-0.5 / power)

    yield Advice(factor.name, text, factor.name, replacement)


def _on_the_reciprocal(factor: Factor, structure: Structure) -> Iterator[Advice]:
    if factor.dist.key in (pm.Gamma, pm.Exponential, pm.InverseGamma):
        is_inverse = factor.dist.key is pm.InverseGamma
        prior, words = (pm.Gamma, "a Gamma") if is_inverse else (pm.InverseGamma, "an InverseGamma")

        def replacement(rv: Variable) -> Variable:
            return prior(factor.name, 2, 1, shape=factor.value.shape)

        yield Advice(factor.name, f"use {words} to make it conjugate", factor.name, replacement)


def _as_a_precision(factor: Factor, structure: Structure) -> Iterator[Advice]:
    if factor.dist.key is pm.Wishart and factor.value.ndim == 2:
        size = factor.value.shape[-1]

        def replacement(rv: Variable) -> Variable:
            return pt.linalg.inv(pm.Wishart(factor.name, size + 2, np.eye(size)))

        yield Advice(factor.name, "as `tau` it would be conjugate", factor.name, replacement)


def _with_normal_noise(factor: Factor, structure: Structure) -> Iterator[Advice]:
    for child in structure.children[factor.value] if structure.gaussian(factor) else ():
        if not child.free and child.dist.key in (pm.StudentT, pm.Laplace):

            def replacement(rv: Variable, child: Factor = child) -> Variable:
                *_, mu, scale = rv.owner.op.dist_params(rv.owner)
                return pm.Normal(child.name, mu, scale, observed=child.value.value)

            text = "with a Normal there, it would be conjugate"
            yield Advice(factor.name, text, child.name, replacement)


_IDEAS: list[Callable[[Factor, Structure], Iterator[Advice]]] = [
    _on_the_precision,
    _on_the_reciprocal,
    _as_a_precision,
    _with_normal_noise,
]


def verified_advice(plan: FitPlan, keep: Mapping[str, str]) -> dict[str, str]:
    """By variable, for the first few that are sampled and are not hyperparameters."""
    if plan.reading is None:
        return {}
    structure = Structure(plan.network, (), None)
    ideas = (
        advice
        for part in plan.parts
        if not part.roles
        for factor in part.sampled
        if factor.name not in keep and factor.value in structure.children
        if set(structure.children[factor.value]).isdisjoint(part.consumed)
        for idea in _IDEAS
        for advice in idea(factor, structure)
    )
    found = {}
    for advice in itertools.islice(ideas, _MOST_TRIALS):
        with suppress(InvalidModelError):
            changed = variant(plan.network.model, advice.changed, advice.replacement)
            trial = follow(changed, Request(keep, draws_barren=True), lambda trial: trial)
            if any(x.name == advice.name for part in trial.parts for x in part.eliminated):
                found[advice.name] = advice.text
    return found
