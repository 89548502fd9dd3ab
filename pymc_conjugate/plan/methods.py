"""Choose each part's sampler: the first of this library's that should beat NUTS, or else PyMC's."""

from contextlib import suppress
from enum import Enum

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.solver import TooExpensive
from pymc_conjugate.graph import Program
from pymc_conjugate.infer import Enumeration, Method
from pymc_conjugate.infer.gibbs import Gibbs
from pymc_conjugate.infer.independence import Independence
from pymc_conjugate.match.linearity import linearity

METHODS: list[Method] = [Enumeration(), Gibbs(), Independence()]
"""In order of preference."""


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
        spans = [span for block in part.blocks for span in block.rows.spans]
        noise = (s.weight.slots for s in spans if not s.factor.free and not s.residuals.joint)
        self.noise_varies = any(a.size and np.ptp(a) for slots in noise for _, a in slots)
        priors = [part.network.owner[z] for z in part.eliminated]
        products = linearity([span.residuals.deviation for span in spans]).products
        scaled = any((a | b) & set(part.eliminated) for a, b in products)
        self.is_field = any(f.dist.inner or f.dist.facts.is_map for f in priors)
        in_hierarchy = scaled or any(f.parents for f in priors)
        self.hard = self.is_field or (in_hierarchy and not self.noise_varies)
        self.gradients = costs.HARD_GRADIENTS if self.hard else costs.EASY_GRADIENTS
        self.part, self.density = part, Program([f.logp for f in part.factors])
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

    def gains_by_collapsing(self) -> bool:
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


def choose_method(part: Part, purpose: Purpose) -> Method | None:
    """None leaves what is sampled to PyMC. Raises `Declined` if the part is better left as it was."""
    if not part.sampled or purpose is Purpose.COLLAPSE:
        return None
    nuts, why = Nuts(part), "PyMC's sampler is asked for"
    for method in METHODS if purpose is Purpose.SAMPLE else ():
        try:
            if method.cost(part, nuts.to_beat) < nuts.to_beat:
                return method
            why = f"{method.description} would be slower than NUTS"
        except Declined as refusal:
            why = str(refusal)
    if part.eliminated and not nuts.gains_by_collapsing():
        verdict = "under NUTS it is estimated to cost more integrated out than not"
        raise Declined(f"it is conjugate, but {why}, and {verdict}")
    return None


def description(name: str) -> str:
    return next((m.description for m in METHODS if m.name == name), "PyMC's samplers")
