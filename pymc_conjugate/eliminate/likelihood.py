"""What one factor tells the latents in its parameter, by a row of the table of likelihoods.

The row gives each observation's statistics for the parameter u. A placement says which element z
of which latent u is. Under a scale link u = c z^q, the kernel u^h exp(-t u) is c^h times the same
kernel in z^q, with statistics h and c t. The statistics are then summed by element.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_conjugate.eliminate.placement import Occurrence, place
from pymc_conjugate.eliminate.term import Term
from pymc_conjugate.eliminate.update import Sign, Update, Updates
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Program, Shape, Value, as_expr, cast, core, ops
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.kernels import Rng
from pymc_conjugate.graph.special import xlogy
from pymc_conjugate.match import Product, Products, sum_by, total
from pymc_conjugate.read import Factor, Network, conditions, refuse, within
from pymc_conjugate.rules.base import BINOMIAL, Family, Kernel, Likelihood, Params


class Reading(NamedTuple):
    """A factor seen as a likelihood for its parameter `u`."""

    factor: Factor
    row: Likelihood
    u: Expr
    others: tuple[Expr, ...]

    def serves(self, kernel: Kernel) -> bool:
        own = self.row.kernel
        return kernel == own or (kernel == BINOMIAL and own.link == "product")

    def is_only_in_u(self, latent: Expr) -> bool:
        return not any(latent in x.deps for x in (self.factor.value, *self.others))


def read(factor: Factor, row: Likelihood) -> Reading | None:
    if row.distribution != factor.dist.key:
        return None
    reparameterise = row.reparameterise or (lambda *params: params)
    params = reparameterise(*factor.dist.params)
    if params is None:
        return None
    others = tuple(cast(as_expr(p), "float64") for i, p in enumerate(params) if i != row.parameter)
    return Reading(factor, row, as_expr(params[row.parameter]), others)


class Pieces(NamedTuple):
    """For each observation: the terms of its log density that involve no latent, each with the
    shape that it spans, and the statistics that each occurrence of a latent receives."""

    base: list[tuple[Value, Shape]]
    statistics: list[tuple[Occurrence, Params]]


def _picked_from(u: Expr) -> Expr | None:
    """The array, if other variables pick whole vectors of it."""
    u = core.unwrapped(u)
    if u.op is not ops.SELECT or (pick := u.args[1]).op is not ops.PICK:
        return None
    return u.args[0][pick.positions] if pick.positions.ndim > len(pick.args) else None


def _of_unit_size(shape: Shape, is_simplex: bool, rng: Rng) -> Array:
    """One draw of complex numbers z for which |z| is near 1, and either |1 - z| is too, or Σz is 1."""
    if is_simplex:
        z = np.exp(2j * np.pi * rng.random((1, *shape)))
        return z + (1 - z.sum(-1, keepdims=True)) / shape[-1]
    angles = rng.choice([-1, 1], (1, *shape)) * np.pi / 3 + rng.uniform(-0.03, 0.03, shape)
    return rng.uniform(0.97, 1.03, shape) * np.exp(1j * angles)


def _of_data(
    row: Likelihood, latents: Sequence[Expr], factors: Sequence[Factor], network: Network
) -> Term:
    if (reading := read(factors[0], row)) is None:
        raise Declined("its parameters no longer fit the rule")
    return LikelihoodTerm(reading, latents, Products(network.ranges))


class LikelihoodTerm(Term):
    """Raises `Declined` unless the factor is conjugate to all of `latents` at once."""

    def __init__(self, reading: Reading, latents: Sequence[Expr], products: Products) -> None:
        self.reading = reading
        self.conjugates = list(latents)
        self.products = products
        self.factor, self.kernel = reading.factor, reading.row.kernel
        self.factors = [self.factor]
        self._totals: dict[Kernel, list[Expr]] = {}
        self.count = sum(z.size for z in latents)
        y, u = self.factor.value, reading.u
        form = products.of(u)
        if self.kernel.link == "product":
            self._require_simplex(form)
        self._one_hot = reading.row.selects and bool(y.deps)
        event = self.factor.dist.event_ndim
        if self._one_hot:  # the outcome is sampled, so every cell may be the one
            y, event = y.reshape(*y.shape, 1), 1
        elif reading.row.selects:
            form = self._selected(form, y.value)
        others = [] if event else [x.shape for x in reading.others]
        self.shape: Shape = np.broadcast_shapes(y.shape, form.shape, *others)
        self.batch: Shape = self.shape[: len(self.shape) - event]
        self.placement = place(products, form, latents)
        self._require_link()
        self.recipe = partial(_of_data, reading.row, self.conjugates)

    def _selected(self, form: Product, y: Array) -> Product:
        shape = np.broadcast_shapes(y.shape, form.shape[:-1])
        at = np.broadcast_to(y, shape)[..., None]
        full = (*shape, form.shape[-1])
        chosen = partial(np.take_along_axis, indices=at, axis=-1)
        return form.rearranged(shape, lambda a: chosen(np.broadcast_to(a, full))[..., 0])

    def _require_simplex(self, form: Product) -> None:
        """The probabilities must be polynomials that sum to 1.

        Polynomials that agree at a random point are equal, with probability one. That point is
        complex, since at a real one a long product is too small to show, as the last piece of a stick is.
        """
        u, owner = self.reading.u, self.factor.network.owner
        place(self.products, form, self.conjugates)  # for its more telling refusals
        if (menu := _picked_from(u)) is not None:
            u, form = menu, self.products.of(menu)
        sources = self.products.atoms.sources_in(form)
        plain = all(s.op in (ops.VARIABLE, ops.SUBTRACT) for s in sources)
        plain &= self.products.has_positive_atoms(form)
        plain &= all(s.op is ops.VARIABLE or s.args[1].op is ops.VARIABLE for s in sources)
        polynomial = all(p > 0 and p % 1 == 0 for p, _ in form.slots)
        if plain and polynomial and (form.coefficient >= 0).all():
            rng, variables = np.random.default_rng(0), core.in_order(u.deps)
            point = {v: _of_unit_size(v.shape, owner[v].dist.facts.simplex, rng) for v in variables}
            cells = core.broadcast(self.products.atoms.expression(form), u.shape)
            if np.allclose(Program([cells])(point, 1)[0].sum(-1), 1, rtol=0, atol=1e-7):
                return
        raise Declined("its probabilities are not plain products that sum to 1", self.conjugates)

    def _require_link(self) -> None:
        found, link = self.placement, self.kernel.link
        if link == "product":
            return
        if found.overlapping:
            why = "it multiplies another latent, or another of its own elements"
            raise Declined(why, self.conjugates)
        if found.any_flipped and link != "probability":
            raise Declined("it is subtracted from 1", self.conjugates)
        if link == "scale":
            if any(len(powers) > 1 for powers in found.exponents.values()):
                raise Declined("it appears with different powers", self.conjugates)
            self._check_multiplier(found.multiplier)
        elif found.scaled:
            raise Declined("it is multiplied by something else", self.conjugates)
        elif any(powers - {1.0} for powers in found.exponents.values()):
            raise Declined("it is raised to a power", self.conjugates)
        varies = self.factor.free or found.occurrences[0].element.deps
        if varies and np.maximum in (self.kernel.combine or ()):
            raise Declined("its largest observation is not fixed", self.conjugates)

    def _check_multiplier(self, multiplier: Product) -> None:
        bad = ~((multiplier.coefficient >= 0) & (multiplier.coefficient < np.inf))
        if not bad.any():
            return
        sources = self.products.atoms.sources_in(multiplier)
        if not all(map(self.products.is_positive, [*sources, *self.conjugates])):
            raise Declined("its multiplier may be negative", self.conjugates)
        text = "finite and not negative"
        self._refuse("exposure or multiplier", text, multiplier.coefficient, bad)

    def _refuse(self, what: str, text: str, values: Array, bad: Array) -> None:
        refuse(self.factor, what, text, values, np.broadcast_to(bad, self.shape))

    def exponent(self, latent: Expr) -> float | None:
        """For a scale link, the power of the latent in the parameter."""
        if self.kernel.link == "scale":
            return next(iter(self.placement.exponents[latent]), None)
        return 1.0

    @cached_property
    def pieces(self) -> Pieces:
        row, others, found = self.reading.row, self.reading.others, self.placement
        y = cast(self.factor.value, "float64")
        statistics = tuple(map(as_expr, row.statistics(y, *others)))
        if self._one_hot:
            chosen = y.reshape(*y.shape, 1).equals(np.arange(self.shape[-1]))
            statistics = tuple(s * cast(chosen, "float64") for s in statistics)
        base: list[tuple[Value, Shape]] = [(row.log_base(y, *others), self.batch)]
        if self.kernel.link in ("scale", "product"):
            fixed, varying = self.products.atoms.log_terms(found.multiplier)
            h, coefficient = statistics[0], found.multiplier.coefficient
            base.append((h * varying, self.shape))
            if (coefficient != 1).any():
                constant = h * fixed if coefficient.all() else xlogy(h, as_expr(coefficient))
                base.append((constant, self.shape))
        if self.kernel.link == "product":
            return Pieces(base, [(o, (statistics[0] * o.power,)) for o in found.occurrences])
        [occurrence] = found.occurrences
        multiplier = self.products.atoms.expression(found.multiplier)
        without = occurrence.element.equals(self.count) if found.any_without else None
        if self.kernel.link == "scale":
            statistics = statistics[0], multiplier * statistics[1]
            if without is not None:
                base.append((core.where(without, -statistics[1], 0.0), self.shape))
        elif without is not None:
            fixed_kernel = self.kernel.log(multiplier, *statistics)
            base.append((core.where(without, fixed_kernel, 0.0), self.shape))
        return Pieces(base, [(occurrence, statistics)])

    def release(self) -> None:
        vars(self).pop("pieces", None)

    def _require_exposure(self) -> None:
        h, coefficient = self.pieces.statistics[0][1][0], self.placement.multiplier.coefficient
        if self.kernel.link in ("scale", "product") and not h.deps and not coefficient.all():
            text = "positive, since something was observed there"
            bad = (coefficient == 0) & (h.value > 0)
            self._refuse("exposure or probability", text, coefficient, bad)

    def _conditions(self) -> list[Expr]:
        found, products = self.placement, self.products
        holds = conditions(self.factor, products.is_positive, self.reading.row.parameter)
        holds = [condition for condition in holds if not condition.deps & set(self.conjugates)]
        multiplier = products.atoms.expression(found.multiplier)
        if self.kernel.link == "scale" and found.multiplier.slots:
            values = products.atoms.evaluate(found.multiplier.classes()[1])
            holds += [] if products.is_positive(values) else [values >= 0]
        elif self.kernel.link != "product" and found.any_without and self.factor.dist.is_known:
            domain = list(self.factor.dist.facts.parameters.values())[self.reading.row.parameter]
            holds.append(domain.contains(multiplier))
        return holds

    @cached_property
    def log_base(self) -> Expr:  # type: ignore[override]
        self._require_exposure()
        totals = [total(self.products, term, shape) for term, shape in self.pieces.base]
        return core.add_all([*totals, *within(self.factor, self._conditions())])

    def _sum(self, statistic: Value, index: Expr, merger: np.ufunc) -> Expr:
        if index.deps:
            values, bins = (core.broadcast(x, self.shape).ravel() for x in (statistic, index))
            return values.summed_into(bins, self.count + 1)
        fixed = np.broadcast_to(index.value, self.shape)
        if merger is np.add:
            return sum_by(self.products, statistic, fixed, self.count + 1)
        merged = np.full(self.count + 1, -np.inf)
        merger.at(merged, fixed, as_expr(statistic).value)
        return as_expr(merged)

    def statistics(self, latent: Expr, family: Family) -> Params:
        kernel = family.kernel
        if kernel not in self._totals:
            sums = []
            for occurrence, statistics in self.pieces.statistics:
                own = enumerate(occurrence.oriented(statistics, kernel))
                sums.append([self._sum(s, occurrence.element, kernel.merger(i)) for i, s in own])
            self._totals[kernel] = [core.add_all(column) for column in zip(*sums)]
        at = self.elements(latent)
        return tuple(x[at].reshape(*latent.shape) for x in self._totals[kernel])

    def elements(self, latent: Expr) -> slice:
        """Where a latent is, when all are laid end to end."""
        start = sum(z.size for z in self.conjugates[: self.conjugates.index(latent)])
        return slice(start, start + latent.size)

    def pointwise(self, factor: Factor, updates: Updates, sign: Sign) -> Expr | None:
        if any(occurrence.element.deps for occurrence in self.placement.occurrences):
            return None
        count = math.prod(self.batch)
        extra = (1,) * (len(self.shape) - len(self.batch))
        numbers = np.arange(count).reshape(self.batch)
        row = np.broadcast_to(numbers.reshape(self.batch + extra), self.shape)
        terms = [
            sum_by(self.products, term, row if shape == self.shape else numbers, count)
            for term, shape in self.pieces.base
        ]
        terms += [self._change(updates[z], row, sign) for z in self.conjugates]
        return core.add_all(terms).reshape(*self.batch)

    def _change(self, update: Update, row: Array, sign: Sign) -> Expr:
        """What one latent adds to each observation's density. `row` says whose each cell is."""
        elements = (occurrence.element.value for occurrence in self.placement.occurrences)
        indices = np.stack([np.broadcast_to(x, self.shape) for x in elements])
        at = self.elements(update.variable)
        event = update.variable.shape[len(update.batch) :]
        cells = math.prod(event)
        own = (indices >= at.start) & (indices < at.stop)
        which, cell = np.divmod(indices[own] - at.start, cells)
        rows = np.broadcast_to(row, indices.shape)[own]
        # Statistics are summed for each pair of an observation and an independent element.
        pair, members = classify(rows, which)
        length, kernel = len(members) * cells, update.family.kernel
        bins = np.full(indices.shape, length)
        bins[own], which = pair * cells + cell, which[members]
        sums = []
        for (occurrence, given), into in zip(self.pieces.statistics, bins):
            oriented = occurrence.oriented(given, kernel)
            sums.append([sum_by(self.products, s, into, length + 1) for s in oriented])
        statistics = tuple(core.add_all(x)[:-1].reshape(len(members), *event) for x in zip(*sums))
        change = core.broadcast(update.change(which, statistics, sign, self), members.shape)
        return change.summed_into(as_expr(rows[members]), math.prod(self.batch))
