"""What every elimination gives, and what a batch of data comes to.

A *term* stands for some factors. With its own `variables` integrated out, their product is

    exp(log_base) × the kernel of each of its `conjugates`, with some `statistics`.

An `Update` then integrates out each conjugate latent, given all the terms that it is in.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from pymc_conjugate.eliminate.update import Sign, Updates
from pymc_conjugate.graph import Expr, Point, Rng, Value, as_expr
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.rules.base import Family, Kernel, Params

type Families = Mapping[Expr, Family]
type Recipe = Callable[[Sequence[Factor], Network], Term]
"""Makes a term of the same kind and latents for other observed factors. It can be pickled."""


class Summary(Protocol):
    """All that a term's data say, in a size that does not grow with them."""

    def __add__(self, other: Self) -> Self: ...

    def emptied(self) -> Self:
        """That of no data."""


@dataclass(frozen=True)
class Statistics:
    """A `Summary`: a constant, and the kernel and statistics of each conjugate latent."""

    log_base: float
    kernels: Sequence[Kernel] = ()
    values: Sequence[Params] = ()

    def __add__(self, other: Statistics) -> Statistics:
        merged = [
            kernel.merge(a, b) for kernel, a, b in zip(self.kernels, self.values, other.values)
        ]
        log_base = self.log_base + other.log_base + sum(np.sum(rest) for _, rest in merged)
        return Statistics(log_base, self.kernels, [values for values, _ in merged])

    def emptied(self) -> Statistics:
        zeros = [tuple(np.zeros(np.shape(x)) for x in own) for own in self.values]
        return Statistics(0.0, self.kernels, zeros)


class Term(ABC):
    factors: Sequence[Factor]
    conjugates: Sequence[Expr]
    log_base: Expr
    variables: Sequence[Expr] = ()
    recipe: Recipe | None = None

    @abstractmethod
    def statistics(self, latent: Expr, family: Family) -> Params:
        """For each element of one of the `conjugates`."""

    def draw(self, point: Point, rng: Rng, draws: int, density: bool) -> Value:
        """Add draws of the `variables` to `point`. Returns their log density, if asked."""
        return 0.0

    def pointwise(self, factor: Factor, updates: Updates, sign: Sign) -> Expr | None:
        """The log density of each observation of `factor` given the data, without it or as a new
        one. None if they cannot be taken one by one."""
        return None

    def summary(self, families: Families) -> Summary:
        """For a term with no hyperparameters."""
        kinds = [families[z] for z in self.conjugates]
        statistics = map(self.statistics, self.conjugates, kinds)
        values = [tuple(as_expr(s).value for s in own) for own in statistics]
        return Statistics(float(self.log_base.value), [kind.kernel for kind in kinds], values)

    def holding(self, summary: Summary) -> Term:
        """This term, with the data of `summary` in place of its own."""
        assert isinstance(summary, Statistics)
        return _Summed(self, summary)

    def taken_over(self, summary: Summary, earlier: Term, families: Families) -> Summary:
        """The summary of the `earlier` term, whose latents were the first elements of these."""
        own = self.summary(families).emptied()
        assert isinstance(summary, Statistics) and isinstance(own, Statistics)
        for old, new in zip(itertools.chain(*summary.values), itertools.chain(*own.values)):
            new[tuple(map(slice, old.shape))] = old
        return replace(own, log_base=summary.log_base)

    def release(self) -> None:  # noqa: B027
        """Drop what holds a number for each row of data and can be rebuilt."""


class _Summed(Term):
    def __init__(self, term: Term, summary: Statistics) -> None:
        self.factors, self.conjugates, self.recipe = term.factors, term.conjugates, term.recipe
        self.log_base = as_expr(summary.log_base)
        self._values = dict(zip(term.conjugates, summary.values))

    def statistics(self, latent: Expr, family: Family) -> Params:
        return self._values[latent]
