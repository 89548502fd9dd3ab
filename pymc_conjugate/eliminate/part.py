"""An independent part of a model: what is sampled, and what is integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.labels import LabelTerm
from pymc_conjugate.eliminate.masked import masked_terms
from pymc_conjugate.eliminate.term import Families, Term
from pymc_conjugate.eliminate.update import Sign, Update, Updates
from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.graph import Expr, Point, Program, Rng, Value, add_all
from pymc_conjugate.match import Products
from pymc_conjugate.match.elements import quick_total
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.rules.base import Params


@dataclass(frozen=True, eq=False)
class Part:
    """`terms` and `families` account for some of the `factors`."""

    products: Products
    factors: Sequence[Factor]
    families: Families = field(default_factory=dict)
    terms: Sequence[Term] = ()

    @property
    def network(self) -> Network:
        return self.factors[0].network

    @property
    def blocks(self) -> list[BlockTerm]:
        return [term for term in self.terms if isinstance(term, BlockTerm)]

    @property
    def block_hyperparameters(self) -> set[Expr]:
        return {x for block in self.blocks for x in block.rows.monomials.deps}

    @property
    def labels(self) -> list[LabelTerm]:
        return [term for term in self.terms if isinstance(term, LabelTerm)]

    @cached_property
    def eliminated(self) -> list[Expr]:
        return [*self.families, *(x for term in self.terms for x in term.variables)]

    @property
    def latents(self) -> list[Expr]:
        """The variables that may have very many elements."""
        return self.eliminated

    @property
    def roles(self) -> dict[str, str]:
        """By name, what a sampler that is built on this part's structure takes each variable for."""
        return {}

    @cached_property
    def sampled(self) -> list[Factor]:
        gone = set(self.eliminated)
        return [factor for factor in self.factors if factor.free and factor.value not in gone]

    @cached_property
    def consumed(self) -> list[Factor]:
        """The factors that `log_marginal` replaces."""
        used = {factor for term in self.terms for factor in term.factors}
        return [f for f in self.factors if f in used or (f.free and f.value in self.families)]

    @cached_property
    def rest(self) -> list[Factor]:
        consumed = set(self.consumed)
        return [factor for factor in self.factors if factor not in consumed]

    @cached_property
    def updates(self) -> Updates:
        heard: dict[Expr, dict[object, Params]] = {z: {} for z in self.families}
        for term in self.terms:
            for z in term.conjugates:
                heard[z][term] = term.statistics(z, self.families[z])
        owner = self.network.owner
        return {z: Update(owner[z], self.families[z], heard[z], self.products) for z in heard}

    @cached_property
    def log_marginal(self) -> Expr:
        """The consumed factors, with the eliminated variables integrated out."""
        terms = [t.log_base for t in self.terms] + [u.log_ratio for u in self.updates.values()]
        for factor in self.consumed:
            terms += masked_terms(factor, self.eliminated, self.products.ranges)
        return add_all(terms)

    @cached_property
    def log_rest(self) -> Expr:
        return add_all([quick_total(factor.safe_logp, self.network.ranges) for factor in self.rest])

    def marginal_cost(self, budget: float) -> float:
        """Of one evaluation of the whole density. Raises `TooExpensive` before it would plan a
        solver that takes over `budget`."""
        for block in self.blocks:
            own = budget if block.gaussian.varies else np.inf  # a fixed one is factorised once
            block.gaussian.plan(min(own, costs.LONGEST_FACTORISATION))
        return Program([self.log_marginal + self.log_rest]).cost

    def release(self) -> None:
        """Drop what holds a number for each row of data and can be rebuilt."""
        self.products.forget_forms()
        for factor in self.consumed:
            vars(factor).pop("logp", None)
        for term in self.terms:
            term.release()

    def recover(self, point: Point, rng: Rng, draws: int, density: bool = False) -> Value:
        """Add a joint draw of the eliminated variables to `point`. Returns its density if asked."""
        log_density: Value = 0.0
        for z, update in self.updates.items():
            point[z] = update.draw(point, rng, draws)
            if density:
                log_density += update.log_density(point, draws)
        return log_density + sum(term.draw(point, rng, draws, density) for term in self.terms)

    def pointwise(self, factor: Factor, sign: Sign) -> Expr | None:
        """As `Term.pointwise`."""
        own = (term for term in self.terms if factor in term.factors)
        return next((term.pointwise(factor, self.updates, sign) for term in own), None)

    def require_defined(self) -> None:
        """Each closed form must exist: surely if it is fixed, and else at some typical point."""
        for block in self.blocks:
            block.require_identified()
        for z, update in self.updates.items():
            fixed = [p.value for p in update.posterior if not p.deps]
            if update.family.natural and any((p <= 0).any() for p in fixed):
                raise InvalidModelError(
                    f"The posterior of '{z.name}' is improper: the data are too few, or "
                    f"vary too little, for its {update.factor.dist.name} prior."
                )
            ratio = update.log_ratio
            if np.isnan(ratio.value) or (np.isinf(ratio.value) and not ratio.deps):
                raise Declined("its closed form does not hold for these data", [z])
