"""A part in which Gaussian latents reach some likelihoods only through row-wise predictors."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymc_conjugate.eliminate import Part
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import Expr
from pymc_conjugate.links.joint import Joint
from pymc_conjugate.links.shapes import Shape
from pymc_conjugate.links.transport import Transport
from pymc_conjugate.read import Factor, listed


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedPart(Part):
    """Nothing in it is integrated out, except labels."""

    links: Sequence[Factor]
    """The factors that are not Gaussian in the latents."""
    gaussian: Part
    """The others, with the latents as its one block, so that it samples θ."""
    joint: Joint
    shape: Shape
    transports: Sequence[Transport]

    @property
    def rows(self) -> Rows:
        return self.joint.rows

    @property
    def latents(self) -> list[Expr]:
        return self.gaussian.eliminated

    @property
    def is_hierarchy(self) -> bool:
        """Whether its effects are scaled, by hyperparameters or by each other."""
        products = (piece.formula.has_product for piece in self.joint.pieces)
        return bool(self.rows.monomials.deps) or any(products)

    @property
    def is_mixture(self) -> bool:
        """Whether some rows may be sums of densities: a Mixture, a Potential or summed labels."""
        return any(factor.dist.key is None for factor in self.links)

    @property
    def may_swap(self) -> bool:
        """Whether such rows have several predictors, which might trade places."""
        is_wide = any(piece.formula.width > 1 for piece in self.joint.pieces)
        return self.is_mixture and is_wide and self.shape is not Shape.CONCAVE

    @property
    def roles(self) -> dict[str, str]:
        named = listed([factor for factor in self.links if not factor.free] or self.links)
        roles = {f.name: "it is a hyperparameter of the effects" for f in self.gaussian.sampled}
        roles |= {x.name: f"it is a parameter of {named}" for x in self.joint.parameters.deps}
        return roles | {
            z.name: f"it is an effect in the predictor of {named}" for z in self.latents
        }

    def release(self) -> None:
        super().release()
        for transport in self.transports:
            transport.stacked.release()
