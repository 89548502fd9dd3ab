"""What the rows of an observed variable come to, in a size that does not grow with them.

Rows fall in one *cell* if they have the same parameter u, which for a Gaussian is its noise:

    u = Π link(the cell's setting in that slot) ** power.

A cell keeps the sums of its rows' statistics. A Gaussian one keeps their number, and residuals that
have the same sum of squares as theirs for all values of the variables.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.fixed import packed
from pymc_conjugate.graph import Array, summing
from pymc_conjugate.graph.classes import classify, row_hashes
from pymc_conjugate.reduce.forms import Forms

NORMAL, VECTOR = "Normal", "MvNormal"
type Links = tuple[tuple[str, float], ...]  # for each slot, its link's name and its power

_MOST_VALUES = 1000  # of the covariates that tell cells apart
_COMMON = 1 / 64  # of the rows, which a feature such as a fixed effect is in


def _fewer(residuals: Forms, cell: Array) -> tuple[Forms, Array]:
    """Rows of one cell are mixed if they have the same rare features, such as a group's effects.

    Those come first in the factorisation, which leaves most rows with none, to be mixed again.
    """
    if not residuals.matrix.nnz:
        return residuals.take(cell[:0]), cell[:0]
    counts = np.bincount(residuals.matrix.indices, minlength=len(residuals.slot))
    rare = (counts < _COMMON * len(residuals)).sum()
    residuals = residuals.only(np.argsort(counts, kind="stable"))
    matrix = residuals.matrix
    for _ in range(2):
        own = matrix[:, :rare]
        kinds, members = classify(row_hashes(own, np.ones(own.nnz)), cell)
        matrix, kinds = packed(matrix, kinds)
        cell = cell[members[kinds]]
    return replace(residuals, matrix=matrix), cell


@dataclass(frozen=True)
class Cells:
    """A `Summary` of the observed variable `name`. Its `kind` is Gaussian, or a kernel's name."""

    name: str
    kind: str
    links: Links
    settings: Forms
    totals: Array
    """With a row for each cell."""
    residuals: Forms
    cell: Array
    """That of each of the residuals."""
    log_constant: float

    def compressed(self) -> Self:
        matrix = self.settings.matrix
        if len(np.unique(matrix.data)) > _MOST_VALUES:
            why = f"covariates take over {_MOST_VALUES:,} values in the link or the noise of '{self.name}'"
            raise Declined(why)
        merged, members = classify(row_hashes(matrix, matrix.data))
        residuals, cell = _fewer(self.residuals, merged[self.cell])
        settings = self.settings.take(members)
        totals = summing(merged, len(members)) @ self.totals
        return replace(self, settings=settings, totals=totals, residuals=residuals, cell=cell)

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            settings=self.settings.above(other.settings),
            totals=np.vstack([self.totals, other.totals]),
            residuals=self.residuals.above(other.residuals),
            cell=np.append(self.cell, len(self.totals) + other.cell),
            log_constant=self.log_constant + other.log_constant,
        ).compressed()

    def emptied(self) -> Self:
        none = self.cell[:0]
        settings = self.settings.take(none)
        residuals = self.residuals.take(none)
        return type(self)(
            self.name, self.kind, self.links, settings, self.totals[:0], residuals, none, 0.0
        )

    def renumbered(self, elements: Array, count: int) -> Self:
        """As `Forms.renumbered`."""
        settings, residuals = (
            x.renumbered(elements, count) for x in (self.settings, self.residuals)
        )
        return replace(self, settings=settings, residuals=residuals)
