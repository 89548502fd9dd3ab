"""Choose the eliminations: find each that is valid, then keep those that remove most."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import pymc as pm

from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm, Reading, read
from pymc_conjugate.eliminate.potential import PotentialTerm
from pymc_conjugate.eliminate.update import Term, prior_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.graph.core import Expr
from pymc_conjugate.match.product import Products
from pymc_conjugate.plan.gaussians import (
    Affinity,
    components,
    confined,
    gaussian_latents,
    has_fixed_support,
    not_a_likelihood,
    with_children,
)
from pymc_conjugate.plan.structure import Structure
from pymc_conjugate.read.network import Factor, quoted
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import GAMMA, NORMAL, WISHART, Family


@dataclass(eq=False)
class Unit:
    """Variables that go together, the messages that are theirs alone, and links they may share."""

    gaussians: list[Factor] = field(default_factory=list)
    families: dict[Factor, Family] = field(default_factory=dict)
    messages: list[Term] = field(default_factory=list)
    readings: dict[Factor, list[tuple[Reading, Expr]]] = field(default_factory=dict)
    consumed: set[Factor] = field(default_factory=set)

    @property
    def variables(self) -> list[Expr]:
        return [factor.value for factor in (*self.gaussians, *self.families)]

    @property
    def size(self) -> int:
        return sum(x.size for x in self.variables)


def _wrong_power(factor: Factor, family: Family, q: float, child: Factor) -> str:
    what = f"its {factor.dist.name} prior is"
    if child.dist.key in (pm.Normal, pm.LogNormal, pm.MvNormal) or child.dist.inner:
        role: dict[float, str] = {-2: "`sigma`", -1: "the variance", 1: "`tau`"}
        if q in role:
            return f"{what} on {role[q]} of '{child.name}'"
    return f"{what} conjugate to '{child.name}' with the power {family.q:g} of it as the rate, not {q:g}"


class Chooser:
    """`reasons` gains an entry for each variable that had a rule but was not eliminated."""

    def __init__(self, structure: Structure, products: Products, kept: Collection[Expr]) -> None:
        self.structure, self.products, self.kept = structure, products, kept
        self.affinity = Affinity(structure)
        self.reasons: dict[Expr, str] = {}
        self._readings: dict[Factor, list[Reading]] = {}
        self._links: dict[tuple[int, tuple[Expr, ...]], LikelihoodTerm | Declined] = {}
        self._shared: dict[int, LikelihoodTerm | None] = {}
        self.options = {
            factor: options
            for factor in structure.free
            if factor.value not in kept
            and (options := [f for f in registry.FAMILIES if f.distribution == factor.dist.key])
        }

    def _link(self, reading: Reading, latents: Collection[Expr]) -> LikelihoodTerm:
        key = id(reading), tuple(sorted(latents, key=lambda x: x.order))
        if key not in self._links:
            try:
                self._links[key] = LikelihoodTerm(reading, key[1], self.products)
            except Declined as refusal:
                self._links[key] = refusal
        link = self._links[key]
        if isinstance(link, Declined):
            raise link
        return link

    def _joint_link(self, reading: Reading) -> LikelihoodTerm | None:
        """The link for every latent that might use it. If that holds, so does any part of it."""
        if id(reading) not in self._shared:
            owner = self.structure.network.owner
            latents = [
                x for x in reading.u.deps
                if any(reading.serves(family.kernel) for family in self.options.get(owner[x], ()))
            ]  # fmt: skip
            try:
                self._shared[id(reading)] = self._link(reading, latents)
            except Declined:
                self._shared[id(reading)] = None
        return self._shared[id(reading)]

    def _reading(
        self, child: Factor, x: Expr, family: type[Family]
    ) -> tuple[Reading, float | None]:
        """How `child` is conjugate to `x`, and the power of `x` in its parameter."""
        if child not in self._readings:
            self._readings[child] = [r for row in registry.LIKELIHOODS if (r := read(child, row))]
        fitting = [r for r in self._readings[child] if r.serves(family.kernel) and x in r.u.deps]
        if not fitting or not has_fixed_support(child):
            raise Declined(not_a_likelihood(child))
        if not fitting[0].is_only_in_u(x):
            raise Declined(f"it is in more than one parameter of '{child.name}'")
        try:
            return fitting[0], (
                self._joint_link(fitting[0]) or self._link(fitting[0], [x])
            ).exponent(x)
        except Declined as refusal:
            raise Declined(f"{refusal} on its way to '{child.name}'", [x]) from None

    def _block(self, latents: list[Factor], scales: list[Factor]) -> BlockTerm:
        children = [c for scale in scales for c in self.structure.children[scale.value]]
        gaussians = self.structure.gaussians([*with_children(self.structure, latents), *children])
        variables = [scale.value for scale in scales]
        if not all(map(has_fixed_support, gaussians)):
            raise Declined("it bounds another variable", variables)
        return BlockTerm(
            gaussians, build_rows(gaussians, latents, variables, self.products), variables
        )

    def _add(self, unit: Unit, factor: Factor, kind: type[Family], block: BlockTerm | None) -> None:
        """Add a conjugate latent to `unit`, with its Gaussian children in `block` if given."""
        x, children = factor.value, self.structure.children[factor.value]
        powers = [(block.exponent(x), c) for c in children if c in block.gaussians] if block else []
        readings = {}
        for child in children:
            if child.is_potential:
                unit.messages.append(PotentialTerm(child, x, kind, self.products))
            elif block is None or child not in block.gaussians:
                readings[child], q = self._reading(child, x, kind)
                powers.append((q, child))
        known = [(q, child) for q, child in powers if q is not None]
        family = kind(kind.exponent or (known[0][0] if known else -2.0))
        for q, child in known:
            if abs(q - family.q) > 1e-9:
                raise Declined(_wrong_power(factor, family, q, child), [x])
        unit.families[factor] = family
        unit.consumed |= {factor, *children}
        for child, reading in readings.items():
            unit.readings.setdefault(child, []).append((reading, x))

    def _mean_unit(self, factor: Factor, kind: type[Family]) -> Unit:
        x, children = factor.value, self.structure.children[factor.value]
        if x in self.affinity.obstacles:
            raise Declined(self.affinity.obstacles[x])
        return Unit(families={factor: kind()}, consumed={factor, *children})

    def _routes(self, factor: Factor, kind: type[Family]) -> Iterator[bool]:
        """Whether to treat the Gaussian children as a block, in order of preference."""
        gaussians = self.structure.gaussians(self.structure.children[factor.value])
        if kind.kernel not in (GAMMA, WISHART) or not gaussians:
            yield False
        elif any(child.dist.key not in (pm.Normal, pm.LogNormal) for child in gaussians):
            yield True
        else:  # a block sums the data once even if the mean varies, but cannot be shared
            residuals = [r for g in gaussians.values() for r in g.residuals]
            alone = all(r.scale.deps <= {factor.value} for r in residuals)
            yield from (
                [True, False] if alone and any(r.deviation.deps for r in residuals) else [False]
            )

    def _kinds(self, factor: Factor) -> list[type[Family]]:
        if not factor.keeps_support:
            self.reasons[factor.value] = confined(factor)
            return []
        return [kind for kind in self.options[factor] if prior_of(factor, kind()) is not None]

    def _conjugate_unit(self, factor: Factor) -> Unit | None:
        refusals = []
        for kind in self._kinds(factor) if self.structure.children[factor.value] else ():
            for as_block in self._routes(factor, kind):
                try:
                    if kind.kernel == NORMAL:
                        return self._mean_unit(factor, kind)
                    block = self._block([], [factor]) if as_block else None
                    unit = Unit(messages=[block] if block else [])
                    self._add(unit, factor, kind, block)
                    return unit
                except Declined as refusal:
                    refusals.append(refusal)
        if refusals:  # the most specific is one that names the variable
            self.reasons[factor.value] = str(
                max(refusals, key=lambda r: (bool(r.variables), "conjugate" in str(r)))
            )
        return None

    def _scaled_unit(self, latents: list[Factor], scales: list[Factor]) -> Unit | None:
        try:
            block = self._block(latents, scales)
            unit = Unit(latents, {}, [block], {}, set(block.factors))
            for scale in scales:
                self._add(unit, scale, self._scale_kinds(scale)[0], block)
        except Declined:
            return None
        return unit

    def _scale_kinds(self, factor: Factor) -> list[type[Family]]:
        kinds = self._kinds(factor) if factor in self.options else []
        return [kind for kind in kinds if kind.kernel in (GAMMA, WISHART)]

    def _gaussian_unit(self, latents: list[Factor]) -> Unit:
        """The latents, or better those of them that some scale latents can follow out."""
        structure, owner = self.structure, self.structure.network.owner
        gaussians = structure.gaussians(with_children(structure, latents))
        best = Unit(latents, consumed=set(gaussians))
        residuals = [r for g in gaussians.values() for r in g.residuals]
        involved = sorted({x for r in residuals for x in r.scale.deps}, key=lambda x: x.order)
        scales = [owner[x] for x in involved if self._scale_kinds(owner[x])]
        in_means = {x for r in residuals for x in r.deviation.deps}
        for some in ([scales] if len(scales) > 1 else []) + [[s] for s in scales[:8]]:
            variables = {s.value for s in some}
            scaled = [f for f in latents if f.parents & variables or not gaussians[f].proper]
            for subset in [latents] * bool(len(scaled) < len(latents) and variables & in_means) + [
                scaled
            ]:
                gain = sum(f.size for f in (*subset, *some)) - best.size
                if subset and gain > 0 and self._could_scale(subset, variables):
                    best = self._scaled_unit(subset, some) or best
        for factor in set(latents) - set(best.gaussians):
            self.reasons[factor.value] = (
                f"integrating out {quoted(f.value for f in best.families)} removes more"
            )
        return best

    def _could_scale(self, latents: list[Factor], scales: set[Expr]) -> bool:
        """A quick necessary test: every child of the latents involves one of the scales."""
        return all(c.parents & scales for f in latents for c in self.structure.children[f.value])

    def _can_share(self, factor: Factor, units: list[Unit]) -> bool:
        if not all(factor in unit.readings for unit in units):
            return False
        pairs = [pair for unit in units for pair in unit.readings[factor]]
        reading = pairs[0][0]
        if any(other is not reading for other, _ in pairs):
            return False
        try:
            return bool(self._joint_link(reading) or self._link(reading, [x for _, x in pairs]))
        except Declined:
            return False

    def choose(self) -> tuple[dict[Factor, Family], list[Term]]:
        latents = gaussian_latents(self.structure, self.affinity, self.kept, self.reasons)
        units = [self._gaussian_unit(group) for group in components(self.structure, latents)]
        taken = {factor for unit in units for factor in unit.families}
        alone = (self._conjugate_unit(f) for f in reversed(self.options) if f not in taken)
        units += [unit for unit in alone if unit]
        users: dict[Factor, list[Unit]] = {}
        for unit in units:
            for factor in unit.consumed:
                users.setdefault(factor, []).append(unit)
        contested = {f for f, us in users.items() if len(us) > 1 and not self._can_share(f, us)}

        def merit(unit: Unit) -> float:
            rivals = {u for f in unit.consumed & contested for u in users[f]} | {unit}
            return (unit.size + 1e-9) / (sum(u.size for u in rivals) + 1e-9)

        accepted: dict[Unit, None] = {}
        for unit in sorted(units, key=merit, reverse=True):
            for factor in sorted(unit.consumed & contested, key=lambda f: f.name):
                rivals = [u for u in users[factor] if u in accepted]
                if rivals and not self._can_share(factor, [*rivals, unit]):
                    winners = quoted(x for u in rivals for x in u.variables)
                    for x in unit.variables:
                        self.reasons[x] = (
                            f"it is conjugate only given {winners}, and integrating that out removes more"
                        )
                    break
            else:
                accepted[unit] = None
        for unit in (unit for unit in accepted if unit.gaussians):
            for x in {parent for factor in unit.consumed for parent in factor.parents}:
                if self.structure.gaussian(self.structure.network.owner[x]) is None:
                    self.reasons[x] = "it is a hyperparameter of the Gaussian variables"
        return self._messages(list(accepted))

    def _deferred(self, unit: Unit) -> list[Term]:
        """Messages that structure has already vouched for, and so are built only if chosen."""
        if unit.gaussians:
            return [self._block(unit.gaussians, [])]
        return [
            BoundedMeanTerm(
                self.structure.gaussians(self.structure.children[f.value]), f, self.products
            )
            for f, family in unit.families.items()
            if family.kernel == NORMAL
        ]

    def _messages(self, units: list[Unit]) -> tuple[dict[Factor, Family], list[Term]]:
        families: dict[Factor, Family] = {}
        messages: list[Term] = []
        shared: dict[Factor, list[tuple[Reading, Expr]]] = {}
        for unit in units:
            families |= unit.families
            try:
                messages += unit.messages or self._deferred(unit)
            except Declined as refusal:
                raise Declined(str(refusal), unit.variables) from None
            for child, pairs in unit.readings.items():
                shared.setdefault(child, []).extend(pairs)
        messages += [self._link(pairs[0][0], [x for _, x in pairs]) for pairs in shared.values()]
        return dict(sorted(families.items(), key=lambda item: item[0].value.order)), messages
