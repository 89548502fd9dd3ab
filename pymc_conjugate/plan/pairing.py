"""Pair the children of a conjugate latent with rows of the table of likelihoods."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress

from pymc_conjugate.eliminate.likelihood import LikelihoodTerm, Reading, read
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr, core
from pymc_conjugate.match import Products
from pymc_conjugate.plan.structure import has_fixed_support, not_a_likelihood
from pymc_conjugate.read import Factor
from pymc_conjugate.rules import Family, registry

type Use = tuple[Reading, Expr]  # a child as a likelihood, and a latent in its parameter


class Pairing:
    """`options` are the families that each latent's prior may be in."""

    def __init__(self, options: Mapping[Expr, list[type[Family]]], products: Products) -> None:
        self.options, self.products = options, products
        self._readings: dict[Factor, list[Reading]] = {}
        self._terms: dict[Hashable, LikelihoodTerm | Declined] = {}
        self._joint: dict[int, LikelihoodTerm | None] = {}

    def term(self, reading: Reading, latents: Collection[Expr]) -> LikelihoodTerm:
        ordered = core.in_order(latents)
        if (key := (id(reading), *ordered)) not in self._terms:
            try:
                self._terms[key] = LikelihoodTerm(reading, ordered, self.products)
            except Declined as refusal:
                self._terms[key] = refusal
        if isinstance(term := self._terms[key], Declined):
            raise term
        return term

    def _any_term(self, reading: Reading, latents: Collection[Expr]) -> LikelihoodTerm:
        """If the term for every latent that might use the reading holds, so does that for any few."""
        if id(reading) not in self._joint:
            kinds = {x: self.options.get(x, ()) for x in reading.u.deps}
            every = [x for x in kinds if any(reading.serves(kind.kernel) for kind in kinds[x])]
            self._joint[id(reading)] = None
            with suppress(Declined):
                self._joint[id(reading)] = self.term(reading, every)
        return self._joint[id(reading)] or self.term(reading, latents)

    def reading(self, child: Factor, x: Expr, family: type[Family]) -> tuple[Reading, float | None]:
        """How `child` is conjugate to `x`, and the power of `x` in its parameter."""
        if child not in self._readings:
            self._readings[child] = [r for row in registry.LIKELIHOODS if (r := read(child, row))]
        fitting = [r for r in self._readings[child] if r.serves(family.kernel) and x in r.u.deps]
        if not fitting or not has_fixed_support(child):
            raise Declined(not_a_likelihood(child))
        if not fitting[0].is_only_in_u(x):
            raise Declined(f"it is in more than one parameter of '{child.name}'")
        try:
            return fitting[0], self._any_term(fitting[0], [x]).exponent(x)
        except Declined as refusal:
            raise Declined(f"{refusal} on its way to '{child.name}'", [x]) from None

    def can_share(self, uses: Sequence[Use]) -> bool:
        """Whether one child is conjugate to several latents at once."""
        with suppress(Declined):
            self._any_term(uses[0][0], [x for _, x in uses])
            return all(reading is uses[0][0] for reading, _ in uses)
        return False
