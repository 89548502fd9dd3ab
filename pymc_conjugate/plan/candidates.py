"""Find each elimination that is valid by itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pymc as pm

from pymc_conjugate.eliminate import BlockTerm, LabelTerm, Term, prior_of
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm
from pymc_conjugate.eliminate.potential import PotentialTerm
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.graph import Expr, core
from pymc_conjugate.match import Products
from pymc_conjugate.plan.gaussians import Affinity, components, gaussian_latents, with_children
from pymc_conjugate.plan.pairing import Pairing, Use
from pymc_conjugate.plan.structure import Structure, confined, has_fixed_support
from pymc_conjugate.read import Factor, quoted
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import GAMMA, NORMAL, WISHART, Family


@dataclass(eq=False)
class Candidate:
    """Variables that go together, the terms that are theirs alone, and children they may share."""

    gaussians: list[Factor] = field(default_factory=list)
    families: dict[Expr, Family] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    uses: dict[Factor, list[Use]] = field(default_factory=dict)
    consumed: set[Factor] = field(default_factory=set)
    summed: list[Expr] = field(default_factory=list)

    @property
    def variables(self) -> list[Expr]:
        return [*(factor.value for factor in self.gaussians), *self.families, *self.summed]

    @property
    def size(self) -> int:
        return sum(x.size for x in self.variables)


class _WrongPower(Declined):
    """All holds but the power of the latent, so that this is the most telling of refusals."""


def _wrong_power(factor: Factor, family: Family, q: float, child: Factor) -> str:
    what = f"its {factor.dist.name} prior is"
    if child.dist.key in (pm.Normal, pm.LogNormal, pm.MvNormal) or child.dist.inner:
        role: dict[float, str] = {-2: "`sigma`", -1: "the variance", 1: "`tau`"}
        if q in role:
            return f"{what} on {role[q]} of '{child.name}'"
    role = {1: "the rate", -1: "the scale"}
    if q in role and family.q in role:
        return f"{what} on {role[q]} of '{child.name}', and suits only {role[family.q]}"
    return f"{what} not on the rate of '{child.name}', which goes with its power {q:g}"


class Candidates:
    """`reasons` gains an entry for each variable that has a rule but no candidate."""

    def __init__(self, structure: Structure, products: Products, kept: Collection[Expr]) -> None:
        self.structure, self.products, self.kept = structure, products, kept
        self.affinity = Affinity(structure)
        self.owner = structure.network.owner
        self.reasons: dict[Expr, str] = {}
        self.options: dict[Expr, list[type[Family]]] = {}
        for f in (factor for factor in structure.free if factor.value not in kept):
            self.options[f.value] = [k for k in registry.FAMILIES if k.distribution == f.dist.key]
        self.pairing = Pairing(self.options, products)

    def all(self) -> list[Candidate]:
        latents = gaussian_latents(self.structure, self.affinity, self.kept, self.reasons)
        found = [self._gaussian(group) for group in components(self.structure, latents)]
        taken = {x for candidate in found for x in candidate.families}
        alone = (self.conjugate(self.owner[x]) for x in reversed(self.options) if x not in taken)
        return found + [candidate for candidate in alone if candidate]

    def labels(self, factor: Factor) -> Candidate | None:
        """For a discrete variable that can be summed out."""
        children = self.structure.children[factor.value]
        try:
            if not all(map(has_fixed_support, children)):
                raise Declined("it bounds another variable")
            term = LabelTerm(factor, children)
        except Declined as refusal:
            self.reasons[factor.value] = str(refusal)
            return None
        return Candidate(terms=[term], consumed=set(term.factors), summed=[factor.value])

    def terms(self, chosen: Sequence[Candidate]) -> list[Term]:
        terms: list[Term] = []
        shared: dict[Factor, list[Use]] = {}
        for candidate in chosen:
            try:
                terms += self._own_terms(candidate)
            except Declined as refusal:
                raise refusal.about(candidate.variables) from None
            for child, uses in candidate.uses.items():
                shared.setdefault(child, []).extend(uses)
        paired = (self.pairing.term(uses[0][0], [x for _, x in uses]) for uses in shared.values())
        return [*terms, *paired]

    def _own_terms(self, candidate: Candidate) -> list[Term]:
        """Those that structure has vouched for are built only now, when the candidate is chosen."""
        if candidate.terms or candidate.uses:
            return candidate.terms
        if candidate.gaussians:
            return [self._block(candidate.gaussians, [])]
        [x] = candidate.families
        gaussians = self.structure.gaussians(self.structure.children[x])
        return [BoundedMeanTerm(gaussians, self.owner[x], self.products)]

    def _block(self, latents: list[Factor], scales: list[Factor]) -> BlockTerm:
        children = [c for scale in scales for c in self.structure.children[scale.value]]
        gaussians = self.structure.gaussians([*with_children(self.structure, latents), *children])
        if not all(map(has_fixed_support, gaussians)):
            raise Declined("it bounds another variable", scales)
        rows = build_rows(gaussians, latents, scales, self.products)
        return BlockTerm(gaussians, rows, self.products)

    def _add(
        self, candidate: Candidate, factor: Factor, kind: type[Family], block: BlockTerm | None
    ) -> None:
        """Add a conjugate latent to `candidate`, with its Gaussian children in `block` if given."""
        x, children = factor.value, self.structure.children[factor.value]
        powers = [(block.exponent(x), c) for c in children if c in block.gaussians] if block else []
        readings = {}
        for child in children:
            if child.is_potential:
                candidate.terms.append(PotentialTerm(child, x, kind, self.products))
            elif block is None or child not in block.gaussians:
                readings[child], q = self.pairing.reading(child, x, kind)
                powers.append((q, child))
        known = [(q, child) for q, child in powers if q is not None]
        family = kind(kind.exponent or (known[0][0] if known else -2.0))
        for q, child in known:
            if abs(q - family.q) > 1e-9:
                raise _WrongPower(_wrong_power(factor, family, q, child), [x])
        candidate.families[x] = family
        candidate.consumed |= {factor, *children}
        for child, reading in readings.items():
            candidate.uses.setdefault(child, []).append((reading, x))

    def _bounded_mean(self, factor: Factor, kind: type[Family]) -> Candidate:
        if (x := factor.value) in self.affinity.obstacles:
            raise Declined(self.affinity.obstacles[x])
        return Candidate(families={x: kind()}, consumed={factor, *self.structure.children[x]})

    def _routes(self, factor: Factor, kind: type[Family]) -> list[bool]:
        """Whether to treat the Gaussian children as a block, in order of preference."""
        gaussians = self.structure.gaussians(self.structure.children[factor.value])
        if kind.kernel not in (GAMMA, WISHART) or not gaussians:
            return [False]
        if any(child.dist.key not in (pm.Normal, pm.LogNormal) for child in gaussians):
            return [True]
        # A block sums the data once even if the mean varies, but cannot be shared.
        residuals = [r for g in gaussians.values() for r in g.residuals]
        alone = all(r.scale.deps <= {factor.value} for r in residuals)
        return [True, False] if alone and any(r.deviation.deps for r in residuals) else [False]

    def _kinds(self, factor: Factor) -> list[type[Family]]:
        kinds = self.options.get(factor.value, [])
        if kinds and not factor.keeps_support:
            self.reasons[factor.value] = confined(factor)
            return []
        return [kind for kind in kinds if prior_of(factor, kind()) is not None]

    def conjugate(self, factor: Factor) -> Candidate | None:
        refusals = []
        for kind in self._kinds(factor) if self.structure.children[factor.value] else ():
            for as_block in self._routes(factor, kind):
                try:
                    if kind.kernel == NORMAL:
                        return self._bounded_mean(factor, kind)
                    block = self._block([], [factor]) if as_block else None
                    candidate = Candidate(terms=[block] if block else [])
                    self._add(candidate, factor, kind, block)
                    return candidate
                except Declined as refusal:
                    refusals.append(refusal)
        if refusals:  # one that names the variable has come further
            best = max(refusals, key=lambda r: (isinstance(r, _WrongPower), bool(r.reasons)))
            self.reasons[factor.value] = str(best)
        return None

    def _scaled(self, latents: list[Factor], scales: list[Factor]) -> Candidate | None:
        try:
            block = self._block(latents, scales)
            candidate = Candidate(latents, {}, [block], {}, set(block.factors))
            for scale in scales:
                self._add(candidate, scale, self._scale_kinds(scale)[0], block)
        except Declined:
            return None
        return candidate

    def _scale_kinds(self, factor: Factor) -> list[type[Family]]:
        return [kind for kind in self._kinds(factor) if kind.kernel in (GAMMA, WISHART)]

    def _gaussian(self, latents: list[Factor]) -> Candidate:
        """The latents, or better those of them that some scale latents can follow out."""
        structure, owner = self.structure, self.owner
        gaussians = structure.gaussians(with_children(structure, latents))
        best = Candidate(latents, consumed=set(gaussians))
        residuals = [r for g in gaussians.values() for r in g.residuals]
        involved = core.in_order({x for r in residuals for x in r.scale.deps})
        scales = [owner[x] for x in involved if self._scale_kinds(owner[x])]
        in_means = {x for r in residuals for x in r.deviation.deps}
        for some in ([scales] if len(scales) > 1 else []) + [[s] for s in scales[:8]]:
            variables = {s.value for s in some}
            scaled = [f for f in latents if f.parents & variables or not gaussians[f].proper]
            non_centred = len(scaled) < len(latents) and variables & in_means
            for subset in [latents, scaled] if non_centred else [scaled]:
                gain = sum(f.size for f in (*subset, *some)) - best.size
                if subset and gain > 0 and self._could_scale(subset, variables):
                    best = self._scaled(subset, some) or best
        for factor in set(latents) - set(best.gaussians):
            self.reasons[factor.value] = f"integrating out {quoted(best.families)} removes more"
        return best

    def _could_scale(self, latents: list[Factor], scales: set[Expr]) -> bool:
        """A quick necessary test: every child of the latents involves one of the scales."""
        return all(c.parents & scales for f in latents for c in self.structure.children[f.value])
