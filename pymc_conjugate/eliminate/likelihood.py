"""What one factor tells the latents in its parameter, by a row of the table of likelihoods."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm

from pymc_conjugate.eliminate.placement import Occurrence, place
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.core import Expr, as_expr, cast
from pymc_conjugate.graph.kernels import Array, Shape, Value
from pymc_conjugate.graph.program import Program
from pymc_conjugate.graph.special import xlogy
from pymc_conjugate.match.product import Product, Products
from pymc_conjugate.read.checks import conditions, refuse, within
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules.base import BINOMIAL, Family, Kernel, Likelihood

SIMPLEX_PRIORS = (pm.Dirichlet, pm.StickBreakingWeights)


class Reading(NamedTuple):
    """A factor seen as a likelihood for its parameter `u`."""

    factor: Factor
    row: Likelihood
    u: Expr
    others: tuple[Expr, ...]

    def serves(self, kernel: Kernel) -> bool:
        return kernel == self.row.kernel or (
            kernel == BINOMIAL and self.row.kernel.link == "product"
        )

    def is_only_in_u(self, latent: Expr) -> bool:
        return not any(latent in x.deps for x in (self.factor.value, *self.others))


def read(factor: Factor, row: Likelihood) -> Reading | None:
    if row.distribution != factor.dist.key:
        return None
    params = (
        factor.dist.params
        if row.reparameterise is None
        else row.reparameterise(*factor.dist.params)
    )
    if params is None:
        return None
    others = tuple(cast(as_expr(p), "float64") for i, p in enumerate(params) if i != row.parameter)
    return Reading(factor, row, as_expr(params[row.parameter]), others)


class LikelihoodTerm:
    """Raises `Declined` unless the factor is conjugate to all of `latents` at once."""

    def __init__(self, reading: Reading, latents: Sequence[Expr], products: Products) -> None:
        self.reading, self.latents, self.products = reading, list(latents), products
        self.factor, self.kernel = reading.factor, reading.row.kernel
        self.factors = [self.factor]
        self._totals: dict[Kernel, list[Expr]] = {}
        self.count = sum(z.size for z in latents)
        y, u = self.factor.value, reading.u
        form = products.of(u)
        if self.kernel.link == "product":
            self._require_simplex(form)
        self._one_hot = reading.row.selects and bool(y.deps)
        event = getattr(self.factor.dist.op, "ndim_supp", 0)
        if self._one_hot:  # the outcome is sampled, so every cell may be the one
            y, event = y.reshape(*y.shape, 1), 1
        elif reading.row.selects:
            form = self._selected(form, y.value)
        others = [] if event else [x.shape for x in reading.others]
        self.shape: Shape = np.broadcast_shapes(y.shape, form.shape, *others)
        self.batch: Shape = self.shape[: len(self.shape) - event]
        self.placement = place(products, form, latents)
        self._require_link()

    def _selected(self, form: Product, y: Array) -> Product:
        shape = np.broadcast_shapes(y.shape, form.shape[:-1])
        at = np.broadcast_to(y, shape)[..., None]
        full = (*shape, form.shape[-1])
        return form.rearranged(
            shape, lambda a: np.take_along_axis(np.broadcast_to(a, full), at, -1)[..., 0]
        )

    def _require_simplex(self, form: Product) -> None:
        """The probabilities must be polynomials that sum to 1.

        Polynomials that agree at a random point are equal, with probability one.
        """
        u, owner = self.reading.u, self.factor.network.owner
        sources = [s for _, atoms in form.slots for s in self.products.sources_of(atoms)]
        place(self.products, form, self.latents)  # for its more telling refusals
        plain = all(
            s.op in (ops.VARIABLE, ops.SUBTRACT) and self.products.is_positive(s) for s in sources
        )
        plain &= all(s.op is ops.VARIABLE or s.args[1].op is ops.VARIABLE for s in sources)
        if (
            plain
            and all(p > 0 and p % 1 == 0 for p, _ in form.slots)
            and (form.coefficient >= 0).all()
        ):
            rng = np.random.default_rng(0)
            point = {
                v: rng.uniform(0.1, 0.9, (1, *v.shape))
                for v in sorted(u.deps, key=lambda v: v.order)
            }
            for v in point:
                if owner[v].dist.key in SIMPLEX_PRIORS:
                    point[v] /= point[v].sum(-1, keepdims=True)
            if np.allclose(Program([u.sum(-1)])(point, 1)[0], 1, rtol=0, atol=1e-7):
                return
        raise Declined("its probabilities are not plain products that sum to 1", self.latents)

    def _require_link(self) -> None:
        found, link = self.placement, self.kernel.link
        if link == "product":
            return
        if found.overlapping:
            raise Declined(
                "it multiplies another latent, or another of its own elements", self.latents
            )
        if found.any_flipped and link != "probability":
            raise Declined("it is subtracted from 1", self.latents)
        if link == "scale":
            if any(len(powers) > 1 for powers in found.exponents.values()):
                raise Declined("it appears with different powers", self.latents)
            self._check_multiplier(found.multiplier)
        elif found.scaled:
            raise Declined("it is multiplied by something else", self.latents)
        elif any(powers - {1.0} for powers in found.exponents.values()):
            raise Declined("it is raised to a power", self.latents)
        if np.maximum in (self.kernel.combine or ()) and (
            self.factor.value.deps or self._index.deps
        ):
            raise Declined("its largest observation is not fixed", self.latents)

    @property
    def _index(self) -> Expr:
        return self.placement.occurrences[0].index

    def _check_multiplier(self, multiplier: Product) -> None:
        bad = ~((multiplier.coefficient >= 0) & (multiplier.coefficient < np.inf))
        if not bad.any():
            return
        sources = [s for _, atoms in multiplier.slots for s in self.products.sources_of(atoms)]
        if not all(map(self.products.is_positive, [*sources, *self.latents])):
            raise Declined("its multiplier may be negative", self.latents)
        self._refuse(
            "exposure or multiplier", "finite and not negative", multiplier.coefficient, bad
        )

    def _refuse(self, what: str, text: str, values: Array, bad: Array) -> None:
        refuse(self.factor, what, text, values, np.broadcast_to(bad, self.shape))

    def exponent(self, latent: Expr) -> float | None:
        """For a scale link, the power of the latent in the parameter."""
        return (
            next(iter(self.placement.exponents[latent]), None)
            if self.kernel.link == "scale"
            else 1.0
        )

    def terms(
        self, y: Expr
    ) -> tuple[list[tuple[Value, Shape]], list[tuple[Occurrence, tuple[Value, ...]]]]:
        """For observations `y`: the terms of the log density that involve no latent, each with
        the shape that it spans, and the statistics that each occurrence of a latent receives."""
        row, others, found = self.reading.row, self.reading.others, self.placement
        y = cast(y, "float64")
        statistics = tuple(map(as_expr, row.statistics(y, *others)))
        if self._one_hot:
            chosen = y.reshape(*y.shape, 1).equals(np.arange(self.shape[-1]))
            statistics = tuple(s * cast(chosen, "float64") for s in statistics)
        base: list[tuple[Value, Shape]] = [(row.log_base(y, *others), self.batch)]
        if self.kernel.link in ("scale", "product"):
            fixed, varying = self.products.log_terms(found.multiplier)
            h, coefficient = statistics[0], found.multiplier.coefficient
            base.append((h * varying, self.shape))
            if (coefficient != 1).any():
                base.append(
                    (h * fixed if coefficient.all() else xlogy(h, as_expr(coefficient)), self.shape)
                )
        if self.kernel.link == "product":
            return base, [(o, (statistics[0] * o.power,)) for o in found.occurrences]
        [occurrence] = found.occurrences
        multiplier = self.products.expression(found.multiplier)
        without = occurrence.index.equals(self.count) if found.any_without else None
        if self.kernel.link == "scale":
            statistics = statistics[0], multiplier * statistics[1]
            if without is not None:
                base.append((core.where(without, -statistics[1], 0.0), self.shape))
        elif without is not None:
            base.append(
                (core.where(without, self.kernel.log(multiplier, *statistics), 0.0), self.shape)
            )
        return base, [(occurrence, statistics)]

    @cached_property
    def own_terms(
        self,
    ) -> tuple[list[tuple[Value, Shape]], list[tuple[Occurrence, tuple[Value, ...]]]]:
        base, entries = self.terms(self.factor.value)
        h, coefficient = entries[0][1][0], self.placement.multiplier.coefficient
        if self.kernel.link in ("scale", "product") and not h.deps and not coefficient.all():
            text = "positive, since something was observed there"
            self._refuse(
                "exposure or probability", text, coefficient, (coefficient == 0) & (h.value > 0)
            )
        return base, entries

    def _conditions(self) -> list[Expr]:
        found, products = self.placement, self.products
        holds = conditions(self.factor, products.is_positive, self.reading.row.parameter)
        holds = [condition for condition in holds if not condition.deps & set(self.latents)]
        multiplier = products.expression(found.multiplier)
        if self.kernel.link == "scale" and found.multiplier.slots:
            values = products.evaluate(found.multiplier.classes()[1])
            holds += [] if products.is_positive(values) else [values >= 0]
        elif self.kernel.link != "product" and found.any_without and self.factor.dist.spec:
            domain = list(self.factor.dist.spec.parameters.values())[self.reading.row.parameter]
            holds.append(domain.contains(multiplier))
        return holds

    @cached_property
    def log_base(self) -> Expr:
        totals = [self.products.total(term, shape) for term, shape in self.own_terms[0]]
        return core.add_all([*totals, *within(self.factor, self._conditions())])

    def oriented(
        self, occurrence: Occurrence, statistics: tuple[Value, ...], kernel: Kernel
    ) -> tuple[Value, ...]:
        """The statistics as a family with `kernel` takes them."""
        if kernel != BINOMIAL:
            return statistics
        s, f = statistics if len(statistics) == 2 else (statistics[0], as_expr(0.0))
        return core.where(occurrence.flipped, f, s), core.where(occurrence.flipped, s, f)

    def _sum(self, statistic: Value, index: Expr, merger: np.ufunc) -> Expr:
        if index.deps:
            values, bins = (core.broadcast(x, self.shape).ravel() for x in (statistic, index))
            return values.summed_into(bins, self.count + 1)
        fixed = np.broadcast_to(index.value, self.shape)
        if merger is np.add:
            return self.products.sum_by(statistic, fixed, self.count + 1)
        merged = np.full(self.count + 1, -np.inf)
        merger.at(merged, fixed, as_expr(statistic).value)
        return as_expr(merged)

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]:
        """The factor's statistics for each element of `latent`."""
        kernel = family.kernel
        if kernel not in self._totals:
            sums = [
                [
                    self._sum(s, o.index, kernel.merger(i))
                    for i, s in enumerate(self.oriented(o, stats, kernel))
                ]
                for o, stats in self.own_terms[1]
            ]
            self._totals[kernel] = [core.add_all(column) for column in zip(*sums)]
        start = sum(z.size for z in self.latents[: self.latents.index(latent)])
        return tuple(
            x[start : start + latent.size].reshape(*latent.shape) for x in self._totals[kernel]
        )
