"""Give each variable of a part a move, for blocked Gibbs sampling.

An exact move is an elimination with all else held fixed, so the rules find these as they find
those. A few hyperparameters are moved with the largest block that they govern integrated out.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from pymc_conjugate.eliminate import Part
from pymc_conjugate.eliminate.labels import picks, states_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr, core
from pymc_conjugate.infer.blocked import BlockedPart
from pymc_conjugate.infer.blocked.conditional import Conditional, Unordered
from pymc_conjugate.infer.blocked.linked import LinkedMove
from pymc_conjugate.infer.blocked.metropolis import MetropolisMove
from pymc_conjugate.infer.blocked.moves import BlockMove, ConditionalMove, FlipMove
from pymc_conjugate.infer.starts import is_ascending
from pymc_conjugate.infer.target import SMALL, nested_vectors
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.match import Products
from pymc_conjugate.plan.candidates import Candidate, Candidates
from pymc_conjugate.plan.gaussians import components, gaussian_latents
from pymc_conjugate.plan.links import linked_block
from pymc_conjugate.plan.local_scales import by_coefficient, centred, rescalings
from pymc_conjugate.plan.structure import Structure, has_fixed_support
from pymc_conjugate.read import Factor, quoted
from pymc_conjugate.read.auxiliary import Augmented
from pymc_conjugate.rules.mixtures import SCALE_MIXTURES, add_labels, has_components

_MOST_JOINT = 32  # dimensions that are proposed together
_MOST_FLIPS = 200  # elements that are offered another state one after another

type Schedule = dict[Part, list[BlockMove]]
"""For each block that is drawn exactly, the moves just before that, which integrate it out."""


def _augmented(structure: Structure) -> list[Factor]:
    """With a hidden variable for each mixture, and for each scale mixture in a Gaussian model."""

    def is_normal_given_more(factor: Factor) -> bool:
        return factor.dist.key in SCALE_MIXTURES or structure.gaussian(factor) is not None

    into, is_changed = Augmented(structure.network), False
    for factor in structure.factors:
        children = structure.children[factor.value] if factor.free else []
        is_plain = factor.transform is None and factor.size > 1 and (factor.free or factor.parents)
        if is_plain and has_components(factor):
            add_labels(into, factor)
        elif (
            is_plain
            and factor.dist.key in SCALE_MIXTURES
            and all(map(is_normal_given_more, children))
        ):
            SCALE_MIXTURES[factor.dist.key](into, factor, *factor.dist.params)
        else:
            into.keep(factor)
            continue
        is_changed = True
    return into.finished() if is_changed else structure.factors


class _Planner:
    def __init__(self, factors: Sequence[Factor], kept: Collection[Expr]) -> None:
        self.structure = structure = Structure.of(factors)
        self.owner = structure.network.owner
        self.products = Products(structure.network.ranges)
        self.found = Candidates(structure, self.products, kept)
        self.kept = kept
        self.treatments: dict[str, str] = {}

    def _note(self, variables: Collection[Expr], treatment: str) -> None:
        for x in variables:
            self.treatments.setdefault(x.name, treatment)

    def _is_picked(self, x: Expr) -> bool:
        """By labels. As a Gaussian latent it would have a coefficient for each row and state."""
        own = (node for child in self.structure.children[x] for node in picks(child))
        return any(x in node.deps and node.size > SMALL * node.args[0].size for node in own)

    def _candidates(self) -> Iterator[Candidate | None]:
        found, structure = self.found, self.structure
        taken = {*self.kept, *(f.value for f in structure.free if self._is_picked(f.value))}
        # Of two latents that multiply each other, one is left for the next round.
        while latents := gaussian_latents(structure, found.affinity, taken, {}):
            yield from (Candidate(group) for group in components(structure, latents))
            taken |= {factor.value for factor in latents}
        for factor in (f for f in structure.free if f.value not in self.kept):
            yield found.labels(factor) if factor.is_discrete else found.conjugate(factor)

    def exact_parts(self) -> list[Part]:
        """Each eliminates one block, given all else. The largest comes first."""
        parts = []
        for candidate in filter(None, self._candidates()):
            with suppress(Declined):
                terms = self.found.terms([candidate])
                part = Part(self.products, self.structure.factors, candidate.families, terms)
                part.require_defined()
                parts.append(part)
        return sorted(parts, key=lambda part: -sum(x.size for x in part.eliminated))

    def _collapsed(self, part: Part, variables: Collection[Expr]) -> list[Expr]:
        others = (f for f in self.structure.blanket(variables) if f not in part.consumed)
        return [part.log_marginal, *(factor.logp for factor in others)]

    def _with_block_out(self, factor: Factor, part: Part) -> BlockMove | None:
        """Given its coefficient, an indicator would hardly ever change."""
        x, [block] = factor.value, part.blocks
        if x not in block.rows.monomials.deps or (
            factor.is_discrete and len(states_of(factor)) < 2
        ):
            return None
        move = by_coefficient(factor, block, self.structure) if x.size > 1 else None
        if move or not factor.is_discrete or x.size > _MOST_FLIPS:
            return move
        density = core.add_all([term.sum() for term in self._collapsed(part, [x])])
        return FlipMove(x, states_of(factor), density)

    def _alone(self, factor: Factor) -> list[MetropolisMove]:
        """By element if it can be, or else by row, or else whole."""
        free = factor.unconstrained.free
        densities = [f.logp for f in self.structure.blanket([factor.value])]
        for units in dict.fromkeys([free.size, free.size // max(free.shape[-1:], default=1)]):
            if units > 1:
                with suppress(Declined):
                    return [MetropolisMove(Conditional([factor], densities, units))]
        held = centred(factor, free.size, self.structure) if free.size > 1 else ()
        for conditional in held:
            return [MetropolisMove(conditional)]
        if free.size > _MOST_JOINT:
            raise Declined(f"the elements of '{factor.name}' are not independent given the rest")
        whole = Conditional([factor], densities)
        if is_ascending(factor):
            with suppress(Declined):
                return [
                    MetropolisMove(Unordered([factor], densities, free.size)),
                    MetropolisMove(whole, tries=1),
                ]
        return [MetropolisMove(whole, tries=2 + (free.size > 1))]

    def _indicator_moves(self, before: Schedule) -> Schedule:
        gaussian = [part for part in before if any(block.variables for block in part.blocks)]
        for part, factor in itertools.product(gaussian, self.structure.free):
            if factor.name not in self.treatments and (move := self._with_block_out(factor, part)):
                before = {p: own for p, own in before.items() if p.eliminated != [factor.value]}
                # One that needs the block's values must come before any that leaves them stale.
                before[part].insert(0 if len(move.variables) > 1 else len(before[part]), move)
                self._note(
                    [factor.value], "each element is updated with what it scales integrated out"
                )
        return before

    def _require_movable(self, left: Sequence[Factor]) -> None:
        if unmoved := [factor.value for factor in left if factor.is_discrete]:
            raise Declined(f"the elements of {quoted(unmoved)} are not independent given the rest")
        if funnels := [x for x in nested_vectors(self.structure.free) if self.owner[x] in left]:
            raise Declined(f"the prior of {quoted(funnels)} has sampled parameters, and no rule")
        if flat := [factor.value for factor in left if not factor.dist.facts.proper]:
            raise Declined(f"the prior of {quoted(flat)} is flat")

    def _add_collapsed_moves(self, before: Schedule, left: Sequence[Factor]) -> set[Factor]:
        """Of the small variables that each block depends on. Returns those that need no other."""
        scales = {x for part in before for x in part.block_hyperparameters}
        small = [f for f in self.structure.free if f.size <= SMALL and not f.is_discrete]
        served: set[Factor] = set()
        for part, moves in before.items():
            parents = frozenset().union(*(factor.variables for factor in part.consumed))
            group = [f for f in small if f.value in parents and f.value not in part.eliminated]
            group = [f for f in group if part.labels or f in left or f.value in scales]
            is_worthwhile = sum(x.size for x in part.eliminated) > SMALL or set(group) - served
            if is_worthwhile and 0 < (size := sum(f.size for f in group)) <= _MOST_JOINT:
                variables = [factor.value for factor in group]
                is_reserve = bool(part.labels)
                conditional = Conditional(group, self._collapsed(part, variables))
                moves.append(MetropolisMove(conditional, 1 + (size > 2), is_reserve))
                why = f"it is updated with {quoted(part.eliminated)} integrated out"
                self._note(() if is_reserve else variables, why)
                served.update(group if size <= 2 and not is_reserve else ())
        return served

    def _along_ridges(self) -> Iterator[MetropolisMove]:
        """An overall scale trades off against the many elements that it multiplies."""
        for factor in (f for f in self.structure.free if f.size == 1 and f.transform):
            for conditional in centred(factor, 1, self.structure):
                if conditional.variables[-1].size > SMALL:
                    yield MetropolisMove(conditional, tries=1)

    def moves(self, exact: Sequence[Part], linked: LinkedPart | None) -> list[BlockMove]:
        before = self._indicator_moves({part: [] for part in exact})
        for part in before:
            self._note(part.eliminated, "it is drawn exactly, given the other variables")
        self._note(linked.latents if linked else (), "it takes Hamiltonian steps, given the rest")
        left = [factor for factor in self.structure.free if factor.name not in self.treatments]
        self._require_movable(left)
        served = self._add_collapsed_moves(before, left)
        self._note([factor.value for factor in left], "it takes Metropolis steps, given the rest")
        alone = {f.value: self._alone(f) for f in left if f not in served}
        drawn = {part: ConditionalMove(part) for part in self._to_draw(before, served)}
        return [
            *(move for part in drawn for move in (*before[part], drawn[part])),
            *([LinkedMove(linked)] if linked else []),
            *itertools.chain(*alone.values()),
            *self._along_ridges(),
            *rescalings(self.structure),
            *(m for part in drawn if before[part] for m in _once_more(drawn[part], alone)),
        ]

    def _to_draw(self, before: Schedule, served: set[Factor]) -> list[Part]:
        """Labels come first, since at their initial values the other variables may be impossible."""
        order = sorted(before, key=lambda part: not part.labels)
        return [p for p in order if before[p] or not {*map(self.owner.get, p.eliminated)} <= served]


def _once_more(draw: ConditionalMove, alone: dict[Expr, list[MetropolisMove]]) -> list[BlockMove]:
    """Coefficients and their own scales hold each other back, and are the cheapest to move."""
    scales = [x for x in alone if x in draw.part.block_hyperparameters and x.size > SMALL]
    return [draw, *(move for x in scales for move in alone[x])] if scales else []


def _has_local_scales(linked: LinkedPart | None) -> bool:
    return linked is not None and any(x.size > SMALL for x in linked.rows.monomials.deps)


def blocked_part(part: Part, kept: Collection[Expr], budget: float) -> BlockedPart | None:
    """The same factors, a block at a time. None unless it has labels, or Gaussian latents that are
    conjugate or have scales of their own. Raises `Declined` with what stands in the way."""
    structure = Structure.of(part.factors)
    if not all(factor.keeps_support or has_fixed_support(factor) for factor in structure.free):
        return None
    planner = _Planner(factors := _augmented(structure), kept)
    augmented = Part(planner.products, factors)
    exact = planner.exact_parts()
    linked = None
    drawn = {x for own in exact for x in own.eliminated}
    if any(planner.structure.gaussian(f) for f in augmented.sampled if f.value not in drawn):
        with suppress(Declined):
            linked = linked_block(augmented, budget)
    if not _has_local_scales(linked):
        linked = None
        if not any(own.labels or any(block.variables for block in own.blocks) for own in exact):
            return None
    return BlockedPart(
        part.products, part.factors, terms=part.labels, moves=planner.moves(exact, linked),
        treatments=planner.treatments, augmented=augmented,
    )  # fmt: skip
