"""What PyMC's own samplers are estimated to take, which a method has to beat."""

from contextlib import suppress

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.gaussian.solver import TooExpensive
from pymc_conjugate.graph import Program, ops
from pymc_conjugate.infer.blocked import BlockedPart
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.match.linearity import linearity

_MANY_SCALES, _SMALL_MATRIX = 100, 16


def _factorisations(density: Program) -> float:
    """Their time, which compilation does not shorten."""
    dense = (node for node in density.computed if node.op in (ops.CHOLESKY, ops.INVERSE))
    return sum(node.op.cost(node) for node in dense if node.shape[-1] > _SMALL_MATRIX)


class Nuts:
    """Estimates for `pm.sample` on a part.

    It is `hard` if the latents depend on each other or on sampled variables, as in a hierarchy.
    NUTS does well on some of those too. Where the noise varies, little would be gained even if it
    does not, and so it has the benefit of the doubt.
    """

    def __init__(self, part: Part) -> None:
        self.part = part
        self.density = Program([f.logp for f in part.factors])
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
        self.plain += self.gradients * costs.NUTS_FACTORISATION * _factorisations(self.density)

    def _run(self, density: float, data_size: int = 0) -> float:
        gradient = costs.NUTS_STEP + costs.NUTS_GRADIENT * density + costs.NUTS_DATUM * data_size
        return costs.NUTS_START + self.gradients * gradient

    @property
    def to_beat(self) -> float:
        """On the original model, for as many effective draws as this library's samplers give."""
        mixing = costs.FIELD_MIXING if self.is_field else costs.HARD_MIXING if self.hard else 1
        if any(f.is_discrete for f in self.part.sampled):
            mixing = max(mixing, costs.METROPOLIS_MIXING)
        return costs.EFFECTIVE_SHARE * (mixing * self.plain + costs.NUTS_FIRST_FIT)

    def by_blocks(self, blocked: BlockedPart) -> float:
        """The same for mixtures, scale mixtures and products of latents, which are hard for it.
        With more scales than data it diverges, and no time would make up for that."""
        data = sum(factor.size for factor in blocked.factors if not factor.free)
        scales = (x.size for x in blocked.block_hyperparameters)
        if max(scales, default=0) > max(data, _MANY_SCALES):
            return np.inf
        mixing = costs.FIELD_MIXING if blocked.label_variables else costs.HARD_MIXING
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
            density = self.part.marginal_cost(budget)
            compiling = 0.05 * costs.NUTS_START
            for block in (b for b in self.part.blocks if b.variables and b.gaussian.varies):
                graph = block.in_graph(budget / 2)
                density += graph.solver.cost / costs.NUTS_GRADIENT  # which fusion does not help
                compiling += costs.NUTS_START_BY_ROUND * (graph.rounds + 3)
            return compiling + self._run(2 * density) < allowed
        return False
