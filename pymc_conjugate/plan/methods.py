"""Choose each part's sampler: the first of this library's that should beat NUTS, or else PyMC's."""

from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr
from pymc_conjugate.infer import Enumeration, Method
from pymc_conjugate.infer.blocked import Blocked
from pymc_conjugate.infer.gibbs import Gibbs
from pymc_conjugate.infer.independence import Independence
from pymc_conjugate.infer.transported.method import Transported
from pymc_conjugate.infer.transported.survey import may_have_modes
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.links.shapes import Shape
from pymc_conjugate.plan.blocks import blocked_part
from pymc_conjugate.plan.links import linked_part
from pymc_conjugate.plan.nuts import Nuts
from pymc_conjugate.plan.verify import require_right_moves, require_same_density
from pymc_conjugate.rules.gaussian import READERS
from pymc_conjugate.rules.mixtures import has_components

METHODS: list[Method] = [Enumeration(), Gibbs(), Independence()]
"""In order of preference."""
TRANSPORTED = Transported()
"""It takes a part whole, in place of any eliminations."""
BLOCKED = Blocked()
"""So does this."""
_SEARCHED = 8  # dimensions


class Purpose(Enum):
    SAMPLE = "to sample in the fastest way"
    PYMC = "to sample with PyMC's samplers"
    COLLAPSE = "to integrate out all that can be"


class Choice(NamedTuple):
    """How a part is sampled. With no method, that is left to PyMC."""

    part: Part
    method: Method | None = None
    obstacle: str | None = None
    """What keeps it from the sampler for links, or from blocked Gibbs sampling."""
    budget: float = np.inf
    """The time for NUTS, which the method's pilot has to beat."""


def _first_to_beat(part: Part, nuts: Nuts) -> tuple[Method, float]:
    """And its cost. Raises `Declined` if there is none."""
    why = "no sampler is registered"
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


def _is_centred(part: Part) -> bool:
    """Whether a vector of effects is sampled with its parents, which makes a funnel."""
    return any(f.size > 1 and f.parents and f.dist.key in READERS for f in part.sampled)


def _through_links(part: Part, nuts: Nuts, rival: float) -> Choice | None:
    """`rival` is the cost of another method. In a few dimensions that one searches harder for
    modes, and so it stays unless nothing suggests a second one."""
    try:
        if (linked := linked_part(part, costs.FIELD_MIXING * nuts.plain)) is None:
            return None
        cost = TRANSPORTED.cost(linked, np.inf)
        may_mislead = may_have_modes(linked)
        is_hierarchy = bool(linked.rows.monomials.deps)
        is_easier = cost < rival or (is_hierarchy and not part.eliminated)
        has_funnel = is_hierarchy and _is_centred(part)
        is_better = not may_mislead and (
            has_funnel or (is_easier and linked.shape is Shape.CONCAVE)
        )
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
        limit = budget if blocked.label_variables else min(rival, budget)
        if BLOCKED.cost(blocked, np.inf) > limit:
            raise Declined(f"{BLOCKED.description} would be slower than NUTS")
        require_right_moves(blocked)
    except Declined as refusal:
        return None if rival < np.inf else Choice(part, None, str(refusal))
    return Choice(blocked, BLOCKED, budget=budget)


def _fastest(part: Part, nuts: Nuts, kept: Collection[Expr]) -> tuple[Choice, str]:
    """Also why none of `METHODS` takes the part, if none does."""
    choice, why = Choice(part), ""
    try:
        method, cost = _first_to_beat(part, nuts)
        choice = Choice(part, method)
    except Declined as refusal:
        why, cost = str(refusal), np.inf
    if cost > costs.WORTH_A_RIVAL or _is_centred(part) or not (part.eliminated and _is_small(part)):
        choice = _through_links(part, nuts, cost) or choice
    is_mixture = bool(part.labels) or any(map(has_components, part.factors))
    if isinstance(choice.part, LinkedPart):
        is_doubtful, cost = is_mixture and choice.part.may_swap, 0.0
    else:
        # A block that is too slow to integrate out of a few dimensions is as slow to draw.
        is_one_block = isinstance(choice.method, Gibbs) or (part.blocks and _is_small(part))
        is_slow = cost > costs.LONGEST_BATCH and not is_one_block
        is_doubtful = is_slow or (is_mixture and not _is_small(part))
    other = _by_blocks(part, nuts, cost, kept) if is_doubtful else None
    return other if other and (other.method or not choice.obstacle) else choice, why


def choose_method(part: Part, purpose: Purpose, kept: Collection[Expr] = ()) -> Choice:
    """Raises `Declined` if the part is better left as it was."""
    if not part.sampled or purpose is Purpose.COLLAPSE:
        return Choice(part)
    nuts = Nuts(part)
    choice = Choice(part)
    why = "only PyMC's samplers keep a warm-up"
    if purpose is Purpose.SAMPLE:
        choice, why = _fastest(part, nuts, kept)
    if choice.method is None and part.eliminated and not nuts.gains_by_collapsing():
        whys = ", ".join(dict.fromkeys(filter(None, [why, choice.obstacle])))
        verdict = "under NUTS it is estimated to cost more integrated out than not"
        raise Declined(f"it is conjugate, but {whys}, and {verdict}")
    return choice


def description(name: str) -> str:
    return next(
        (m.description for m in (*METHODS, TRANSPORTED, BLOCKED) if m.name == name),
        "PyMC's samplers",
    )
