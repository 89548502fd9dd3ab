"""An independent part of a model: what is sampled, and what is integrated out."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.masked import masked_terms
from pymc_conjugate.eliminate.update import Term, Update, merged
from pymc_conjugate.graph.core import Expr, Point, add_all
from pymc_conjugate.match.product import Products
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules.base import Family


@dataclass(eq=False)
class Part:
    """`factors` are all of the part's terms. `messages` and `families` account for some of them."""

    products: Products
    factors: list[Factor] = field(default_factory=list)
    sampled: list[Factor] = field(default_factory=list)
    families: dict[Factor, Family] = field(default_factory=dict)
    messages: list[Term] = field(default_factory=list)
    method: str = "exact"

    @property
    def blocks(self) -> list[BlockTerm]:
        return [message for message in self.messages if isinstance(message, BlockTerm)]

    @cached_property
    def eliminated(self) -> list[Expr]:
        return [f.value for f in self.families] + [
            x for block in self.blocks for x in block.variables
        ]

    @cached_property
    def consumed(self) -> set[Factor]:
        """The factors that `log_marginal` replaces."""
        return {*self.families, *(f for message in self.messages for f in message.factors)}

    @cached_property
    def updates(self) -> list[Update]:
        heard: dict[Expr, list[Term]] = {}
        for message in self.messages:
            for latent in message.latents:
                heard.setdefault(latent, []).append(message)
        return [
            Update(
                factor,
                family,
                merged(
                    family.kernel, [m.statistics(factor.value, family) for m in heard[factor.value]]
                ),
                self.products,
            )
            for factor, family in self.families.items()
        ]

    @cached_property
    def log_marginal(self) -> Expr:
        """The consumed factors, with the eliminated variables integrated out."""
        terms = [m.log_base for m in self.messages] + [u.log_ratio for u in self.updates]
        for factor in (f for f in self.factors if f in self.consumed):
            terms += masked_terms(factor, self.eliminated, self.products.ranges)
        return add_all(terms)

    @cached_property
    def log_rest(self) -> Expr:
        """The other factors."""
        rest = (f for f in self.factors if f not in self.consumed)
        return add_all([f.safe_logp.sum() for f in rest])

    def release(self) -> None:
        """Drop what holds a number for each row of data and can be rebuilt."""
        self.products.forget_forms()
        for factor in self.consumed:
            vars(factor).pop("logp", None)
        for message in self.messages:
            vars(message).pop("own_terms", None)

    def recover(self, point: Point, rng: Any, draws: int, density: bool = False) -> Any:
        """Add a joint draw of the eliminated variables to `point`. Returns its density if asked."""
        log_density = 0.0
        for update in self.updates:
            point[update.variable] = update.draw(point, rng, draws)
            if density:
                log_density += update.log_density(point, draws)
        for block in self.blocks:
            values, block_density = block.draw(point, rng, draws, density)
            point.update(values)
            if density:
                log_density += block_density
        return log_density
