"""Choose each part's sampler: the first of this library's that should beat NUTS, or else PyMC's."""

from collections.abc import Collection
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.solver import TooExpensive
from pymc_conjugate.graph import Expr, Program
from pymc_conjugate.infer import Enumeration, Method
from pymc_conjugate.infer.blocked import Blocked, BlockedPart
from pymc_conjugate.infer.gibbs import Gibbs
from pymc_conjugate.infer.independence import Independence
from pymc_conjugate.infer.transported.method import Transported
from pymc_conjugate.infer.transported.survey import may_have_modes
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.links.shapes import Shape
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.plan.blocks import blocked_part
from pymc_conjugate.plan.links import linked_part
from pymc_conjugate.plan.verify import require_right_moves, require_same_density
from pymc_conjugate.rules.mixtures import has_components

METHODS: list[Method] = [Enumeration(), Gibbs(), Independence()]
"""In order of preference."""
TRANSPORTED = Transported()
"""It takes a part whole, in place of any eliminations."""
BLOCKED = Blocked()
"""So does this."""
_SEARCHED, _MANY_SCALES = 8, 100  # dimensions


class Purpose(Enum):
    SAMPLE = "to sample in the fastest way"
    PYMC = "to sample with PyMC's samplers"
    COLLAPSE = "to integrate out all that can be"


class Nuts:
    """Estimates for `pm.sample` on a part.

    It is `hard` if the latents depend on each other or on sampled variables, as in a hierarchy.
    NUTS does well on some of those too. Where the noise varies, little would be gained even if it
    does not, and so it has the benefit of the doubt.
    """

    def __init__(self, part: Part) -> None:
        self.part, self.density = part, Program([f.logp for f in part.factors])
        is_linked = isinstance(part, LinkedPart) and part.is_hierarchy
        part = part.gaussian if isinstance(part, LinkedPart) else part
        spans = [span for block in part.blocks for span in block.rows.spans]
        noise = (s.weight.slots for s in spans if not s.factor.free and not s.residuals.joint)
        self.noise_varies = any(a.size and np.ptp(a) for slots in noise for _, a in slots)
        priors = [part.network.owner[z] for z in part.eliminated]
        products = linearity([span.residuals.deviation for span in spans]).products
        scaled = any((a | b) & set(part.eliminated) for a, b in products)
        self.is_field = any(f.dist.inner or f.dist.facts.is_map for f in priors)
        in_hierarchy = is_linked or scaled or any(f.parents for f in priors)
        self.hard = self.is_field or (in_hierarchy and not self.noise_varies)
        self.gradients = costs.HARD_GRADIENTS if self.hard else costs.EASY_GRADIENTS
        self.plain = self._run(self.density.cost, self.density.data_size)

    def _run(self, density: float, data_size: int = 0) -> float:
        gradient = costs.NUTS_STEP + costs.NUTS_GRADIENT * density + costs.NUTS_DATUM * data_size
        return costs.NUTS_START + self.gradients * gradient

    @property
    def to_beat(self) -> float:
        """On the original model, for as many effective draws as this library's samplers give."""
        mixing = costs.FIELD_MIXING if self.is_field else costs.HARD_MIXING if self.hard else 1
        if any(f.value.dtype.kind != "f" for f in self.part.sampled):
            mixing = max(mixing, costs.METROPOLIS_MIXING)
        return costs.EFFECTIVE_SHARE * mixing * self.plain

    def by_blocks(self, blocked: BlockedPart) -> float:
        """The same for mixtures, scale mixtures and products of latents, which are hard for it.
        With more scales than data it diverges, and no time would make up for that."""
        data = sum(factor.size for factor in blocked.factors if not factor.free)
        scales = (x.size for x in blocked.block_hyperparameters)
        if max(scales, default=0) > max(data, _MANY_SCALES):
            return np.inf
        mixing = costs.FIELD_MIXING if blocked.has_labels else costs.HARD_MIXING
        return max(self.to_beat, costs.EFFECTIVE_SHARE * mixing * self.plain)

    def gains_by_collapsing(self) -> bool:
        if self.part.labels:  # which PyMC would update one element at a time
            return True
        left = sum(f.size for f in self.part.sampled)
        # Fewer dimensions mean fewer steps for each effective draw.
        fewer = np.sqrt(1 + sum(x.size for x in self.part.eliminated) / max(left, 1))
        allowed = self.plain * (1 if self.noise_varies else fewer)
        budget = (allowed - costs.NUTS_START) / self.gradients
        with suppress(TooExpensive):
            density, compiling = self.part.marginal_cost(budget), 0.05 * costs.NUTS_START
            for block in (b for b in self.part.blocks if b.variables and b.gaussian.varies):
                graph = block.in_graph(budget / 2)
                density += graph.solver.cost / costs.NUTS_GRADIENT  # which fusion does not help
                compiling += costs.NUTS_START_BY_ROUND * (graph.rounds + 3)
            return compiling + self._run(2 * density) < allowed
        return False


class Choice(NamedTuple):
    """How a part is sampled. With no method, that is left to PyMC."""

    part: Part
    method: Method | None = None
    obstacle: str | None = None
    """What keeps Gaussian effects under a link from the sampler for them."""
    budget: float = np.inf
    """The time for NUTS, which the method's pilot has to beat."""


def _first_to_beat(part: Part, nuts: Nuts) -> tuple[Method, float]:
    """And its cost. Raises `Declined` if there is none."""
    for method in METHODS:
        try:
            if (cost := method.cost(part, nuts.to_beat)) < nuts.to_beat:
                return method, cost
            why = f"{method.description} would be slower than NUTS"
        except Declined as refusal:
            why = str(refusal)
    raise Declined(why)


def _is_small(part: Part) -> bool:
    return sum(f.size - f.dist.facts.simplex for f in part.sampled) <= _SEARCHED


def _through_links(part: Part, nuts: Nuts, rival: float) -> Choice | None:
    """`rival` is the cost of another method. In a few dimensions that one searches harder for
    modes, and so it stays unless nothing suggests a second one."""
    try:
        if (linked := linked_part(part, costs.FIELD_MIXING * nuts.plain)) is None:
            return None
        cost, may_mislead = TRANSPORTED.cost(linked, np.inf), may_have_modes(linked)
        is_plain = linked.shape is Shape.CONCAVE and not may_mislead
        has_funnel = bool(linked.rows.monomials.deps) and not part.eliminated
        is_better = is_plain and (has_funnel or cost < rival)
        if rival < np.inf and _is_small(part) and not is_better:
            return None
        if may_mislead and not _is_small(linked.gaussian):
            raise Declined("its other variables are too many to search for modes")
        if cost > (budget := Nuts(linked).to_beat):
            raise Declined(f"{TRANSPORTED.description} would be slower than NUTS")
        require_same_density(linked)
    except Declined as refusal:
        return None if rival < np.inf else Choice(part, None, str(refusal))
    return Choice(linked, TRANSPORTED, budget=budget)


def _by_blocks(part: Part, nuts: Nuts, rival: float, kept: Collection[Expr]) -> Choice | None:
    """`rival` is the cost of another method, whose search cannot count the modes of many components."""
    try:
        if (blocked := blocked_part(part, kept, costs.FIELD_MIXING * nuts.plain)) is None:
            return None
        budget = nuts.by_blocks(blocked)
        if BLOCKED.cost(blocked, np.inf) > (budget if blocked.has_labels else min(rival, budget)):
            raise Declined(f"{BLOCKED.description} would be slower than NUTS")
        require_right_moves(blocked)
    except Declined as refusal:
        return None if rival < np.inf else Choice(part, None, str(refusal))
    return Choice(blocked, BLOCKED, budget=budget)


def choose_method(part: Part, purpose: Purpose, kept: Collection[Expr] = ()) -> Choice:
    """Raises `Declined` if the part is better left as it was."""
    if not part.sampled or purpose is Purpose.COLLAPSE:
        return Choice(part)
    nuts, choice, why = Nuts(part), Choice(part), "PyMC's sampler is asked for"
    if purpose is Purpose.SAMPLE:
        try:
            method, cost = _first_to_beat(part, nuts)
            choice = Choice(part, method)
        except Declined as refusal:
            why, cost = str(refusal), np.inf
        if cost > costs.WORTH_A_RIVAL or not (part.eliminated and _is_small(part)):
            choice = _through_links(part, nuts, cost) or choice
        is_mixture = bool(part.labels) or any(map(has_components, part.factors))
        is_doubtful = cost > costs.LONGEST_BATCH or (is_mixture and not _is_small(part))
        if choice.method is None or (choice.part is part and is_doubtful):
            other = _by_blocks(part, nuts, cost, kept) or choice
            choice = other if other.method or not choice.obstacle else choice
    if choice.method is None and part.eliminated and not nuts.gains_by_collapsing():
        verdict = "under NUTS it is estimated to cost more integrated out than not"
        whys = ", ".join(dict.fromkeys(filter(None, [why, choice.obstacle])))
        raise Declined(f"it is conjugate, but {whys}, and {verdict}")
    return choice


def description(name: str) -> str:
    return next(
        (m.description for m in (*METHODS, TRANSPORTED, BLOCKED) if m.name == name),
        "PyMC's samplers",
    )
