"""The closed form of one new observation."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size

from pymc_conjugate.closed import gaussian
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.laws import Law, law_of
from pymc_conjugate.eliminate import BlockTerm, Part, Term, Update, Updates, end_to_end
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm, elements_of
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm, read
from pymc_conjugate.eliminate.placement import place
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import readings
from pymc_conjugate.graph import Array, Expr, Program, Rng, Shape, Value, as_expr, core
from pymc_conjugate.match import Products
from pymc_conjugate.read import Factor, possible, quoted
from pymc_conjugate.read.auxiliary import Half
from pymc_conjugate.read.density import forward_draw
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import BINOMIAL, GAMMA, NORMAL, Named


def _by_ancestors(factor: Factor, updates: Updates) -> Callable[[Rng, Shape], Array]:
    """Draw the latents, and then the observation."""

    def draw(rng: Rng, size: Shape) -> Array:
        resized = change_dist_size(factor.rv, factor.value.shape)
        program = Program([forward_draw(resized, factor.network.scope)])
        point = {v: updates[v].draw({}, rng, size[0]) for v in core.in_order(factor.parents)}
        return program(point, size[0], rng)[0].reshape(size)

    return draw


def _by_term(factor: Factor, term: Term, updates: Updates) -> Law:
    """The density is that which a term of the new observation alone gives it, as in `loo`."""
    draw = _by_ancestors(factor, updates)
    typical = draw(np.random.default_rng(0), (1, *factor.value.shape))[0]

    def logp(y: Value) -> Value:
        x = as_expr(y)
        inside = possible(factor, x, [bool(p.deps) for p in factor.dist.params])
        new = factor.with_value(core.where(inside, x, typical))
        assert term.recipe is not None
        alone = term.recipe([new], factor.network)
        value = core.where(inside, alone.pointwise(new, updates, 1), -np.inf)
        while value.ndim > x.ndim and value.shape[0] == 1:  # axes that PyMC added to the parameters
            value = value.reshape(*value.shape[1:])
        return value if isinstance(y, Expr) else value.value

    if np.isnan(logp(typical)).any():
        raise Declined(f"{quoted(factor.parents)} has a closed form for only one observation of it")
    return Law(logp, draw)


def _mixed(factor: Factor, update: Update, elements: Array, prior: str) -> Named:
    """For a predictive that has no name of its own."""
    params = (p.value for p in update.gathered(update.posterior, elements))
    name = f"{prior}Mixed{factor.dist.name.replace(' ', '')}"
    return name, dict(zip(update.family.parameters, params))


def _categorical(term: LikelihoodTerm, updates: Updates) -> Named:
    """The probabilities are linear in each latent, so their means follow from the latents' means."""
    form = term.products.of(term.reading.u)
    own = [updates[z] for z in term.conjugates]
    occurrences = place(term.products, form, term.conjugates).occurrences
    elements = [np.broadcast_to(o.element.value, form.shape) for o in occurrences]
    pairs = itertools.combinations(elements, 2)
    repeated = any(((a == b) & (a < term.count)).any() for a, b in pairs)
    shared = len(elements) > 1 and any(u.family.event_ndim for u in own)
    if repeated or shared or any(power != 1 for power, _ in form.slots):
        raise Declined("its probabilities are not linear in each latent")
    means = {}
    for u in own:
        law = law_of(*u.family.closed_form(*(p.value for p in u.posterior)))
        means[u.variable] = np.broadcast_to(law.mean(), u.variable.shape)[None]  # type: ignore[misc]
    return "Categorical", {"p": Program([term.reading.u])(means, 1)[0][0]}


@np.errstate(all="ignore")
def _named(term: LikelihoodTerm, updates: list[Update]) -> Named | None:
    """The table's predictive, with multipliers and complements taken into the parameters."""
    row, found = term.reading.row, term.placement
    natural = all(u.family.natural and u.family.kernel == row.kernel for u in updates)
    if row.predictive is None or found.any_without or found.overlapping or not natural:
        return None
    [occurrence] = found.occurrences
    params = [p[occurrence.element.value] for p in end_to_end(updates)]
    if row.kernel == BINOMIAL:
        params = [p.value for p in occurrence.oriented(tuple(params), BINOMIAL)]
    elif row.kernel == GAMMA:
        params[1] = params[1] / found.multiplier.coefficient
    elif found.scaled:
        return None
    return row.predictive(*params, *(other.value for other in term.reading.others))


def _by_rule(factor: Factor, term: LikelihoodTerm, updates: Updates) -> tuple[Named, Law]:
    if term.reading.row.selects:
        return _categorical(term, updates), Law()
    named = _named(term, [updates[z] for z in term.conjugates])
    if term.kernel.link == "product":
        if named is None:
            raise Declined("its cells are not those of one Dirichlet")
        return named, Law()
    if any(updates[z].family.event_ndim for z in term.conjugates):
        raise Declined("its latent has been seen once already")
    index = term.placement.occurrences[0].element.value
    for z, at in ((z, term.elements(z)) for z in term.conjugates):
        if named is None and ((index >= at.start) & (index < at.stop)).all():
            named = _mixed(factor, updates[z], index - at.start, updates[z].factor.dist.name)
    if named is None:
        raise Declined("its rows do not all take their parameter from the same variable")
    return named, _by_term(factor, term, updates)


def _by_bounded_mean(factor: Factor, term: Term, updates: Updates) -> tuple[Named, Law]:
    if factor.dist.key not in (pm.Normal, pm.LogNormal):
        raise Declined(f"a {factor.dist.name} under a bounded mean has no named predictive")
    [z], shape = term.conjugates, factor.value.shape
    at_one = readings([factor.with_value(np.ones(shape))])
    network = factor.network
    form = BoundedMeanTerm(at_one, network.owner[z], Products(network.ranges)).rows.form
    named = _mixed(factor, updates[z], elements_of(form).reshape(shape), "TruncatedNormal")
    return named, _by_term(factor, term, updates)


def _rule_for(factor: Factor, updates: Updates) -> LikelihoodTerm | None:
    latents = core.in_order(factor.parents)
    for row in registry.LIKELIHOODS if latents and set(latents) <= set(updates) else ():
        reading = read(factor, row)
        families = [updates[z].family for z in latents]
        kernels = zip(latents, (family.kernel for family in families))
        if reading and all(reading.serves(k) and reading.is_only_in_u(z) for z, k in kernels):
            term = LikelihoodTerm(reading, latents, Products(factor.network.ranges))
            if all(abs((term.exponent(z) or f.q) - f.q) < 1e-9 for z, f in zip(latents, families)):
                return term
    return None


def predictive(
    parts: Mapping[Expr, Part], factor: Factor, labels: Labels, shape: Shape | None = None
) -> ClosedForm:
    """By default for one observation at each setting of the parameters. May raise `Declined`."""
    dist, event_ndim = factor.dist, factor.dist.event_ndim
    event = factor.value.shape[factor.value.ndim - event_ndim :]
    if shape is None:
        shapes = (p.shape[: p.ndim - n] for p, n in zip(dist.params, dist.parameter_ndims))
        batch = np.broadcast_shapes(*shapes)
        shape = batch[next((i for i, n in enumerate(batch) if n != 1), len(batch)) :] + event
    else:
        batch = shape[: len(shape) - event_ndim]
    # Only the shape of the value is used, and 0 is a category of any Categorical.
    factor = factor.with_value(core.broadcast(np.zeros((), factor.value.dtype), batch + event))
    own = dict.fromkeys(parts[v] for v in core.in_order(factor.parents) if v in parts)
    updates = {z: update for part in own for z, update in part.updates.items()}
    terms = [t for p in own for t in p.terms if factor.parents <= {*t.conjugates, *t.variables}]
    terms = [term for term in terms if not any(isinstance(f, Half) for f in term.factors)]
    term = max(terms, key=lambda t: factor.name in [f.name for f in t.factors], default=None)
    if by_rule := _rule_for(factor, updates):
        named, law = _by_rule(factor, by_rule, updates)
    elif isinstance(term, BlockTerm):
        named = gaussian.predictive(term, updates, factor, shape)
        law = Law()
    elif term and updates[term.conjugates[0]].family.kernel == NORMAL:
        named, law = _by_bounded_mean(factor, term, updates)
    else:
        raise Declined("its parameters are not those of one conjugate prior")
    return ClosedForm(factor.name, named, shape, labels, event_ndim, law, str(factor.value.dtype))
