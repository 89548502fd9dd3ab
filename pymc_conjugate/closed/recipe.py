"""How to summarise any batch of data for a model whose analysis is known. It can be pickled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_conjugate.closed.batch import Reader
from pymc_conjugate.closed.summary import FixedRows, Summary, total
from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm, read
from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.eliminate.update import Term
from pymc_conjugate.errors import Declined, NotConjugateError
from pymc_conjugate.gaussian.rows import Rows, build_rows, is_matrix
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.match.form import AffineForm
from pymc_conjugate.match.product import Products
from pymc_conjugate.plan.structure import new_products
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules.base import Family, Likelihood
from pymc_conjugate.rules.gaussian import Gaussian, as_gaussian


def fixed_rows(rows: Rows, scales: Sequence[Expr], network: Network) -> FixedRows:
    width = scales[0].shape[-1] if scales and is_matrix(scales[0], network) else 1
    return FixedRows(
        rows.form.matrix, rows.form.column, rows.tag, rows.power, rows.scale_powers, width
    )


def block_of(
    gaussians: Mapping[Factor, Gaussian], rows: Rows, scales: Sequence[Expr], fixed: FixedRows
) -> BlockTerm:
    """The block of `rows`, with the `fixed` rows in place of its own."""
    form = AffineForm(fixed.matrix, fixed.column, np.zeros(len(fixed.column), np.intp))
    rows = replace(
        rows, form=form, tag=fixed.tag, power=fixed.power, scale_powers=fixed.scale_powers, spans=[]
    )
    return BlockTerm(gaussians, rows, scales)


@dataclass(frozen=True)
class Step:
    """One message, by the names of its observed factors, conjugate latents and Gaussian latents."""

    kind: type
    observed: list[str]
    latents: list[str]
    gaussians: list[str]
    row: Likelihood | None = None
    basis: Any = None

    @classmethod
    def of(cls, message: Any) -> Step:
        observed, latents = (
            [f.name for f in message.factors if not f.free],
            [z.name for z in message.latents],
        )
        if isinstance(message, BlockTerm):
            return cls(
                BlockTerm,
                observed,
                latents,
                [x.name for x in message.variables],
                basis=message.rows.basis,
            )
        return cls(
            type(message),
            observed,
            latents,
            [],
            message.reading.row if isinstance(message, LikelihoodTerm) else None,
        )

    def scales(self, network: Network) -> list[Expr]:
        return [network.factors[name].value for name in self.latents]

    def priors(self, network: Network) -> dict[Factor, Gaussian]:
        factors = [network.factors[name] for name in self.gaussians]
        return {f: g for f in factors if (g := as_gaussian(f.value, f.dist))}

    def rows(self, network: Network, products: Products, terms: Mapping[Factor, Gaussian]) -> Rows:
        """The rows of `terms` alone, in the unknowns of the first analysis."""
        priors = {f: Gaussian([], mean=g.mean) for f, g in self.priors(network).items()}
        return build_rows(
            priors | dict(terms), list(priors), self.scales(network), products, basis=self.basis
        )

    def message(self, network: Network, products: Products, factors: Sequence[Factor]) -> Term:
        """The message of `factors`, if this step has no Gaussian latents."""
        if self.row is not None:
            reading = read(factors[0], self.row)
            if reading is None:
                raise Declined("its parameters no longer fit the rule")
            return LikelihoodTerm(reading, self.scales(network), products)
        terms = {f: g for f in factors if (g := as_gaussian(f.value, f.dist))}
        if self.kind is BoundedMeanTerm:
            return BoundedMeanTerm(terms, network.factors[self.latents[0]], products)
        return BlockTerm(terms, self.rows(network, products, terms), self.scales(network))


class Recipe:
    def __init__(self, network: Network, parts: Sequence[Part], labels: Labels) -> None:
        self.reader = Reader(network, [f.name for part in parts for f in part.factors], labels)
        self.steps = [Step.of(message) for part in parts for message in part.messages]
        self.families: dict[str, Family] = {
            f.name: family for part in parts for f, family in part.families.items()
        }

    def _of_message(self, message: Term) -> Summary:
        statistics = {}
        for latent in message.latents:
            family = self.families[latent.name]
            statistics[latent.name] = (
                family.kernel,
                tuple(as_expr(s).value for s in message.statistics(latent, family)),
            )
        return Summary(float(message.log_base.value), statistics)

    def summarise_factors(
        self, network: Network, factors: Mapping[str, Factor], known: Sequence[Term] = ()
    ) -> Summary:
        """`known` holds each step's message for these factors, if they have been built."""
        products, summaries = new_products(network), []
        for i, step in enumerate(self.steps):
            own = [factors[name] for name in step.observed if name in factors]
            if own and step.gaussians:
                rows = step.rows(
                    network, products, {f: g for f in own if (g := as_gaussian(f.value, f.dist))}
                )
                fixed = fixed_rows(rows, step.scales(network), network).compressed()
                summaries.append(
                    Summary(float(rows.log_constant.value), rows={step.gaussians[0]: fixed})
                )
            elif own:
                summaries.append(
                    self._of_message(known[i] if known else step.message(network, products, own))
                )
        explained = {name for step in self.steps for name in step.observed}
        constants = [
            float(f.safe_logp.value.sum()) for name, f in factors.items() if name not in explained
        ]
        return total([*summaries, Summary(sum(constants))])

    def summarise(self, data: Mapping[str, Any]) -> Summary:
        data = dict(data.items())
        for name in self.reader.observed_in(data):
            if name not in self.reader.names:
                raise NotConjugateError(
                    f"'{name}' is in a part of the model that has no closed form."
                )
        try:
            return self.summarise_factors(*self.reader.factors(data))
        except Declined as refusal:
            raise NotConjugateError(
                f"The model is not conjugate for this batch: {refusal}."
            ) from None
