"""The evidence needs every density to integrate to 1, which not all of PyMC's do."""

from collections.abc import Iterable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import _lkj_normalizing_constant
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors

from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.graph.special import LOG_2PI, gammaln
from pymc_conjugate.read import Factor, Scope, class_of, is_random
from pymc_conjugate.read.facts import facts_of
from pymc_conjugate.read.trace import trace


def _fault(factor: Factor) -> str | None:
    registered = factor.network.registered - {factor.rv}
    above = ancestors([factor.rv], blockers=registered)
    parts = [var for var in above if is_random(var) and var not in registered]
    classes = {class_of(var.owner.op) for var in parts}
    if not all(facts_of(key).proper for key in classes):
        return f"the {'prior' if factor.free else 'density'} of '{factor.name}' is improper"
    if pm.CAR in classes and (factor.dist.key is not pm.CAR or factor.dist.params[1].deps):
        return f"the density of '{factor.name}' lacks a constant"
    if class_of(factor.dist.op) is pm.LKJCorr and abs(_lkj_correction(factor)) > 1e-5:
        return f"this version of PyMC does not normalise the density of '{factor.name}'"
    if not factor.free or factor.is_discrete:
        return None
    if not factor.keeps_support:
        return f"the transform of '{factor.name}' may confine its prior without normalising it"
    if pm.Censored in classes or pm.DiracDelta in classes or factor.dist.name.startswith("Hurdle"):
        return f"the prior of '{factor.name}' has mass at single points, which sampling misses"
    if class_of(factor.dist.op) is pm.LKJCholeskyCov:
        scales = factor.rv.owner.inputs[-1]
        if getattr(_default_transform(scales.owner.op, scales), "name", None) != "log":
            return f"the `sd_dist` of '{factor.name}' may have mass below zero, which is left out"
    return None


def _lkj_correction(factor: Factor) -> float:
    """PyMC 6.3 has the wrong sign on this constant."""
    inputs = factor.rv.owner.inputs
    n, eta = inputs[1:3] if class_of(factor.dist.op) is pm.LKJCholeskyCov else inputs[-2:]
    n, eta = (x.value.ravel()[0] for x in trace([n, eta], factor.network.scope))
    k = np.arange(1, n)
    terms = gammaln(eta + (n - 1) / 2) - gammaln(eta + (n - 1 - k) / 2) - k * np.log(np.pi) / 2
    [theirs] = trace([_lkj_normalizing_constant(pt.constant(eta * 1.0), pt.constant(n))], Scope())
    return float(terms.sum() - theirs.value)


def log_normaliser(factors: Iterable[Factor]) -> float:
    """What must be added to the log integral of `factors`. Raises if no constant will do."""
    total = 0.0
    for factor in factors:
        if factor.is_potential or isinstance(factor.rv.owner.op, PartialObservedRV):
            continue
        if fault := _fault(factor):
            raise NotConjugateError(f"The evidence is not defined, as {fault}.")
        if factor.dist.key is pm.CAR:  # PyMC leaves out 2π, and the numbers of neighbours
            weights = factor.dist.params[1].value
            degrees = np.ravel(weights.sum(axis=-1))
            total += factor.size * (np.log(degrees).mean() - LOG_2PI) / 2
        if class_of(factor.dist.op) is pm.LKJCholeskyCov:
            total += _lkj_correction(factor)
    return total
