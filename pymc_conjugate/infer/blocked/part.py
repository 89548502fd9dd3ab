"""A part whose variables are drawn a block at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Expr
from pymc_conjugate.infer.blocked.moves import BlockMove, ConditionalMove
from pymc_conjugate.infer.target import SMALL


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockedPart(Part):
    """Only its labels count as eliminated, since they are drawn again for the result."""

    moves: Sequence[BlockMove]
    """In the order of a sweep. One that integrates a block out comes just before that is drawn."""
    augmented: Part
    """With the hidden variables too."""
    treatments: Mapping[str, str]

    @property
    def usual_moves(self) -> list[BlockMove]:
        return [move for move in self.moves if not move.is_reserve]

    @property
    def exact_parts(self) -> list[Part]:
        return [move.part for move in self.moves if isinstance(move, ConditionalMove)]

    @cached_property
    def label_variables(self) -> set[Expr]:
        return {x for part in self.exact_parts if part.labels for x in part.eliminated}

    @property
    def block_hyperparameters(self) -> set[Expr]:
        return {x for part in self.exact_parts for x in part.block_hyperparameters}

    @property
    def latents(self) -> list[Expr]:
        return [factor.value for factor in self.sampled if factor.size > SMALL]

    @property
    def roles(self) -> dict[str, str]:
        return dict(self.treatments)
