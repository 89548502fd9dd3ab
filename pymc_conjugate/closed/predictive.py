"""The closed form of one new observation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size

from pymc_conjugate.closed import gaussian
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.laws import Law, law_of
from pymc_conjugate.closed.recipe import Step
from pymc_conjugate.closed.state import State
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm, read
from pymc_conjugate.eliminate.placement import place
from pymc_conjugate.eliminate.pointwise import change_in_ratio, gathered
from pymc_conjugate.eliminate.update import Update
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import core
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.graph.kernels import Array, Shape, Value
from pymc_conjugate.graph.program import Program
from pymc_conjugate.graph.special import LOG_2PI
from pymc_conjugate.plan.structure import new_products
from pymc_conjugate.read.checks import in_support
from pymc_conjugate.read.density import forward_draw
from pymc_conjugate.read.distributions import parameter_ndims
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import BINOMIAL, GAMMA, Named
from pymc_conjugate.rules.gaussian import as_gaussian


def _natural_batch(factor: Factor) -> Shape:
    """One observation for each setting of the parameters."""
    shapes = [
        p.shape[: p.ndim - n] for p, n in zip(factor.dist.params, parameter_ndims(factor.dist))
    ]
    return np.broadcast_shapes(*shapes)


def _by_ancestors(state: State, factor: Factor, batch: Shape) -> Callable[[Any, Shape], Array]:
    """Draw the latents, and then the observation."""
    network = factor.network

    def draw(rng: Any, size: Shape) -> Array:
        program = Program([forward_draw(change_dist_size(factor.rv, batch), network.scope)])
        point = {v: state.updates[v.name].draw({}, rng, size[0]) for v in factor.parents}
        return program(point, size[0], rng)[0].reshape(size)

    return draw


def _as_function(factor: Factor, formula: Callable[[Expr], Value]) -> Callable[[Value], Value]:
    """A log density for arrays and expressions, which is -inf outside the support."""

    def logp(y: Value) -> Value:
        x = as_expr(y)
        possible = in_support(factor.with_value(x), [bool(p.deps) for p in factor.dist.params])
        if factor.rv.dtype.startswith("int"):
            possible = possible & x.equals(np.floor(x))
        value = core.where(possible, formula(x), -np.inf)
        while value.ndim > x.ndim and value.shape[0] == 1:  # axes that PyMC added to the parameters
            value = value.reshape(*value.shape[1:])
        return value if isinstance(y, Expr) else value.value

    return logp


def _only_update(state: State, link: LikelihoodTerm, index: Array) -> tuple[Update, Array]:
    """The one latent that all rows take, and which of its elements each takes."""
    for latent, at in zip(link.latents, core.positions_in(link.latents)):
        if at.size and ((index >= at.flat[0]) & (index <= at.flat[-1])).all():
            return state.updates[latent.name], index - at.flat[0]
    raise Declined("its rows do not all take their parameter from the same variable")


def _categorical(state: State, link: LikelihoodTerm) -> Named:
    """The probabilities are linear in each latent, so their means follow from the latents' means."""
    form = link.products.of(link.reading.u)
    elements = [
        np.broadcast_to(o.index.value, form.shape)
        for o in place(link.products, form, link.latents).occurrences
    ]
    repeated = any(
        ((a == b) & (a < link.count)).any() for i, a in enumerate(elements) for b in elements[:i]
    )
    shared = len(elements) > 1 and any(
        state.updates[z.name].family.event_ndim for z in link.latents
    )
    if repeated or shared or any(power != 1 for power, _ in form.slots):
        raise Declined("its probabilities are not linear in each latent")
    means = {}
    for z in link.latents:
        update = state.updates[z.name]
        name, params = update.family.closed_form(*(p.value for p in update.posterior))
        means[z] = np.broadcast_to(law_of(name, params).mean(), z.shape)[None]  # type: ignore[misc]
    return "Categorical", {"p": Program([link.reading.u])(means, 1)[0][0]}


def _named(link: LikelihoodTerm, updates: list[Update]) -> Named | None:
    """The table's predictive, with multipliers and complements taken into the parameters."""
    row, found = link.reading.row, link.placement
    if (
        row.predictive is None
        or found.any_without
        or found.overlapping
        or not all(u.family.natural for u in updates)
    ):
        return None
    if any(u.family.kernel != row.kernel for u in updates):
        return None
    [occurrence] = found.occurrences
    flat = zip(
        *(
            [np.broadcast_to(p.value, u.variable.shape).ravel() for p in u.posterior]
            for u in updates
        )
    )
    params = [np.concatenate(parts)[occurrence.index.value] for parts in flat]
    if row.kernel == BINOMIAL:
        params = [np.where(occurrence.flipped.value, *pair) for pair in (params[::-1], params)]
    elif row.kernel == GAMMA:
        params[1] = params[1] / found.multiplier.coefficient
    elif found.scaled:
        return None
    return row.predictive(*params, *(other.value for other in link.reading.others))


def _by_rule(state: State, factor: Factor, link: LikelihoodTerm, batch: Shape) -> tuple[Named, Law]:
    if link.reading.row.selects:
        return _categorical(state, link), Law()
    with np.errstate(all="ignore"):
        named = _named(link, [state.updates[z.name] for z in link.latents])
    if link.kernel.link == "product":
        if named is None:
            raise Declined("its cells are not those of one Dirichlet")
        return named, Law()
    draw = _by_ancestors(state, factor, batch)
    [occurrence] = link.placement.occurrences
    try:
        update, elements = _only_update(state, link, occurrence.index.value)
    except Declined:
        if named is None:
            raise
        return named, Law(draw=draw)
    if update.family.event_ndim:
        raise Declined("its latent has been seen once already")

    def formula(y: Expr) -> Value:
        base, [(_, statistics)] = link.terms(y)
        statistics = link.oriented(occurrence, statistics, update.family.kernel)
        return core.add_all([term for term, _ in base]) + change_in_ratio(
            update, elements, statistics, 1
        )

    logp = _as_function(factor, formula)
    if np.isnan(logp(draw(np.random.default_rng(0), (1, *batch)))).any():
        raise Declined(f"'{update.factor.name}' has a closed form for only one observation of it")
    own = dict(
        zip(
            update.family.parameters,
            (p.value for p in gathered(update, update.posterior, elements)),
        )
    )
    return named or (
        f"{update.factor.dist.name}Mixed{factor.dist.name.replace(' ', '')}",
        own,
    ), Law(logp, draw)


def _by_bounded_mean(
    state: State, factor: Factor, latent: Factor, batch: Shape
) -> tuple[Named, Law]:
    if factor.dist.key not in (pm.Normal, pm.LogNormal):
        raise Declined(f"a {factor.dist.name} under a bounded mean has no named predictive")
    update, products = state.updates[latent.name], new_products(factor.network)
    at_zero = factor.with_value(core.broadcast(float(factor.dist.key is pm.LogNormal), batch))
    message = BoundedMeanTerm({at_zero: as_gaussian(at_zero.value, factor.dist)}, latent, products)  # type: ignore[dict-item]
    elements, slope, offset = (as_expr(x).value.reshape(batch) for x in message.by_row())
    sigma = factor.dist.params[1].value

    def formula(y: Expr) -> Value:
        x = np.log(y) if factor.dist.key is pm.LogNormal else y
        residual = x / sigma + offset
        statistics = slope**2, -residual / np.where(slope == 0, 1, slope)
        base = core.where(slope == 0, -(residual**2) / 2, 0.0) - np.log(sigma) - LOG_2PI / 2
        return (
            base
            - (x if factor.dist.key is pm.LogNormal else 0.0)
            + change_in_ratio(update, elements, statistics, 1)
        )

    own = dict(
        zip(
            update.family.parameters,
            (p.value for p in gathered(update, update.posterior, elements)),
        )
    )
    return (f"TruncatedNormalMixed{factor.dist.name}", own), Law(
        _as_function(factor, formula), _by_ancestors(state, factor, batch)
    )


def _link(state: State, factor: Factor, step: Step | None) -> LikelihoodTerm | None:
    families, latents = state.recipe.families, sorted(factor.parents, key=lambda v: v.order)
    if not all(z.name in families for z in latents):
        return None
    for row in [step.row] if step and step.row else registry.LIKELIHOODS:
        reading = read(factor, row)
        if reading and all(
            reading.serves(families[z.name].kernel) and reading.is_only_in_u(z) for z in latents
        ):
            link = LikelihoodTerm(reading, latents, new_products(factor.network))
            if all(
                abs((link.exponent(z) or families[z.name].q) - families[z.name].q) < 1e-9
                for z in latents
            ):
                return link
    return None


def predictive(state: State, factor: Factor, labels: Any, shape: Shape | None = None) -> ClosedForm:
    """Raises `Declined` if there is no closed form."""
    batch, event_ndim = _natural_batch(factor), getattr(factor.dist.op, "ndim_supp", 0)
    event = factor.value.shape[factor.value.ndim - event_ndim :]
    if shape is None:
        shape = batch[next((i for i, n in enumerate(batch) if n != 1), len(batch)) :] + event
    else:
        batch = shape[: len(shape) - event_ndim]
    # Only the shape of the value is used, and 0 is a category of any Categorical.
    factor = factor.with_value(core.broadcast(np.zeros((), factor.value.dtype), batch + event))
    parents = {v.name for v in factor.parents}
    steps = [s for s in state.recipe.steps if parents and parents <= {*s.latents, *s.gaussians}]
    step = next((s for s in steps if factor.name in s.observed), steps[0] if steps else None)
    law = Law()
    if parents and (link := _link(state, factor, step)):
        named, law = _by_rule(state, factor, link, batch)
    elif step is None or step.row is not None:
        raise Declined("its parameters are not those of one conjugate prior")
    elif step.kind is BoundedMeanTerm:
        named, law = _by_bounded_mean(state, factor, factor.network.factors[step.latents[0]], batch)
    else:
        named = gaussian.predictive(state, step, factor, shape)
    return ClosedForm(factor.name, named, shape, labels, event_ndim, law, str(factor.value.dtype))
