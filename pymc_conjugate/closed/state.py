"""The priors of a conjugate model, times a summary of data."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from pymc_conjugate.closed.recipe import Recipe, Step, block_of, fixed_rows
from pymc_conjugate.closed.summary import FixedRows, Summary
from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.eliminate.update import Update
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.plan.structure import new_products
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules.base import Family, Params


class _Stored:
    """A message whose statistics are already summed."""

    def __init__(self, statistics: dict[Expr, Params], log_base: float) -> None:
        self._statistics, self.latents = statistics, list(statistics)
        self.factors: list[Factor] = []
        self.log_base = as_expr(log_base)

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]:
        return tuple(map(as_expr, self._statistics[latent]))


class State:
    def __init__(self, network: Network, recipe: Recipe, summary: Summary, zeros: Summary) -> None:
        self.network, self.recipe, self.summary, self.zeros = network, recipe, summary, zeros
        self.products = new_products(network)

    @classmethod
    def first(cls, network: Network, parts: list[Part], labels: Labels) -> State:
        recipe = Recipe(network, parts, labels)
        observed = {f.name: f for part in parts for f in part.factors if not f.free}
        summary = recipe.summarise_factors(
            network, observed, [m for part in parts for m in part.messages]
        )
        zeros = {
            name: (k, tuple(np.zeros_like(s) for s in stats))
            for name, (k, stats) in summary.statistics.items()
        }
        return cls(network, recipe, summary, Summary(statistics=zeros))

    def given(self, summary: Summary) -> State:
        return State(self.network, self.recipe, summary, self.zeros)

    def block(self, step: Step, extra: FixedRows | None = None) -> BlockTerm:
        """A step's Gaussian priors and data, and any `extra` rows after them."""
        priors, scales = step.priors(self.network), step.scales(self.network)
        rows = step.rows(self.network, self.products, priors)
        fixed = fixed_rows(rows, scales, self.network)
        for more in (self.summary.rows.get(step.gaussians[0]), extra):
            fixed = fixed if more is None else fixed + more
        return block_of(priors, rows, scales, fixed)

    @cached_property
    def blocks(self) -> dict[str, BlockTerm]:
        """By the name of each Gaussian latent."""
        found: dict[str, BlockTerm] = {}
        for step in self.recipe.steps:
            if step.gaussians:
                found |= dict.fromkeys(step.gaussians, self.block(step))
        return found

    @cached_property
    def part(self) -> Part:
        factors = self.network.factors
        statistics = {
            factors[name].value: stats for name, (_, stats) in self.summary.statistics.items()
        }
        messages: list[Any] = [
            _Stored(statistics, self.summary.log_base),
            *dict.fromkeys(self.blocks.values()),
        ]
        families = {factors[name]: family for name, family in self.recipe.families.items()}
        return Part(
            self.products,
            [f for f in factors.values() if f.name in self.recipe.reader.names],
            [],
            families,
            messages,
        )

    @cached_property
    def updates(self) -> dict[str, Update]:
        return {update.factor.name: update for update in self.part.updates}
