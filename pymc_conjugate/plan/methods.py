"""Choose each part's sampler: the first of this library's that should beat NUTS, or else PyMC's."""

from enum import Enum

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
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


def _noise_varies(part: Part) -> bool:
    spans = (span for block in part.blocks for span in block.rows.spans if not span.factor.free)
    weights = (span.weight for span in spans if not span.residuals.joint)
    return any(atoms.size and np.ptp(atoms) for weight in weights for _, atoms in weight.slots)


def _is_hard_for_nuts(part: Part) -> bool:
    """Whether latents depend on each other or on sampled variables, as in a hierarchy.

    NUTS does well on some of those too. Where the noise varies, little would be gained even if it
    does not, and so it has the benefit of the doubt.
    """
    priors = [part.network.owner[z] for z in part.eliminated]
    means = [span.residuals.deviation for block in part.blocks for span in block.rows.spans]
    scaled = any((a | b) & set(part.eliminated) for a, b in linearity(means).products)
    dependent = any(f.parents or f.dist.inner or f.dist.facts.is_map for f in priors)
    return (scaled or dependent) and not _noise_varies(part)


class Nuts:
    """Estimates for `pm.sample` on a part."""

    def __init__(self, part: Part) -> None:
        self.part, self.hard = part, _is_hard_for_nuts(part)
        self.left = sum(f.size for f in part.sampled)
        self.whole = self.left + sum(x.size for x in part.eliminated)
        self.gradients = costs.HARD_GRADIENTS if self.hard else costs.EASY_GRADIENTS
        self.density = Program([f.logp for f in part.factors])
        self.plain = self._run(self.density.cost, self.density.data_size)

    def _run(self, density: float, data_size: int = 0) -> float:
        gradient = costs.NUTS_GRADIENT * density + costs.NUTS_DATUM * data_size
        return costs.NUTS_START + self.gradients * (costs.NUTS_STEP + gradient)

    @property
    def to_beat(self) -> float:
        """On the original model, for as many effective draws as this library's samplers give."""
        discrete = any(f.value.dtype.kind != "f" for f in self.part.sampled)
        mixing = costs.METROPOLIS_MIXING if discrete else costs.HARD_MIXING if self.hard else 1
        return costs.EFFECTIVE_SHARE * mixing * self.plain

    def collapsed_ratio(self) -> float:
        """How many times as long an effective draw takes in the collapsed model, if under ten."""
        # Fewer dimensions mean fewer steps for each effective draw.
        steps = 1.0 if _noise_varies(self.part) else (self.left / self.whole) ** 0.5
        budget = 10 * self.plain / steps / self.gradients
        density, compiling = self.part.marginal_cost(budget), 0.05 * costs.NUTS_START
        for block in (b for b in self.part.blocks if b.variables and b.gaussian.varies):
            if steps * self._run(density) < self.plain:  # else it has lost already
                graph = block.in_graph(budget)
                density += graph.solver.cost / costs.NUTS_GRADIENT  # which fusion does not help
                compiling += costs.NUTS_START_BY_ROUND * (graph.rounds + 3)
        return steps * (compiling + self._run(2 * density)) / self.plain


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
    if part.eliminated and (ratio := nuts.collapsed_ratio()) > 1:
        raise Declined(
            f"it is conjugate, but {why}, and under NUTS integrating it out is estimated to cost "
            f"{ratio:.1f} times as much per effective draw"
        )
    return None
