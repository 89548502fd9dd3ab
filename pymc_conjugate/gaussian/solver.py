"""The least-squares problem of a Gaussian block, and what a solver of it does.

The rows are A u + o, for unknowns u. A and o depend on a *setting* of the monomials. If m is the
u that makes the sum of squares least, and S is that sum, then

    |A u + o|² = S + (u - m)ᵀ AᵀA (u - m).

So the integral of exp(-|A u + o|² / 2) over u is (2π)^(size/2) exp(-(log det AᵀA + S) / 2), and u
is Normal with mean m and precision AᵀA. In code, S is `squares`, and log det AᵀA is `log_det`.
Settings run along the last axis of every array.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Sparse, Value
from pymc_conjugate.match import AffineForm

PIVOT_LOSS = 1e10  # past this, a pivot has under six good digits


class TooExpensive(Declined):
    def __init__(self) -> None:
        super().__init__("its factorisation would take too long, or too much memory")


class Problem(NamedTuple):
    """Rows and unknowns fall into independent groups, each with its own sum of squares."""

    form: AffineForm
    reference: Array
    """A typical setting. The first monomial is always 1."""
    row_group: Array
    group: Array
    """That of each unknown."""
    groups: int
    evaluations: float
    """How often it will be factorised, roughly."""
    precise: bool = False
    """Whether the sums of squares must always come from the residuals themselves."""
    solves: int = 0
    """How many follow each factorisation, if they are to be counted in its cost."""

    @classmethod
    def whole(cls, form: AffineForm, reference: Array, size: int, evaluations: float) -> Self:
        return cls(form, reference, np.zeros(len(form), int), np.zeros(size, int), 1, evaluations)

    @property
    def size(self) -> int:
        return len(self.group)


class Factorisation[Parts](NamedTuple):
    log_det: Value
    squares: Value
    loss: Value
    """The largest factor by which a pivot is smaller than the terms that were summed into it."""
    parts: Parts
    """What the solver needs to solve."""


class Solver[Parts](Protocol):
    """A plan that is made once for a problem, and run on batches of settings."""

    cost: float
    width: int
    """Elements for each setting in the largest array of a run."""
    noise_size: int

    def factorise(self, settings: Value) -> Factorisation[Parts]: ...

    def solve(self, parts: Parts, noise: Value, offset: float) -> Value:
        """`offset` times m, plus standard Normal `noise` given covariance (AᵀA)⁻¹, and then a row
        equal to `offset`. One setting serves any number of columns. `noise` may be overwritten."""

    def covariances(self, parts: Parts, setting: int, rows: Sparse, width: int) -> Array:
        """The diagonal blocks of rows (AᵀA)⁻¹ rowsᵀ, for each `width` consecutive rows."""


class Cholesky[Parts](Solver[Parts], Protocol):
    """A solver whose settings are the basis of a Gram matrix, which it factorises as L Lᵀ."""

    def pull(self, parts: Parts, gradient: Array) -> Array:
        """L⁻¹ `gradient`, the transpose of what `solve` does to noise. It may be overwritten."""

    def chosen(self, old: Parts, new: Parts, is_new: Array) -> Parts:
        """For each setting, one or the other."""
