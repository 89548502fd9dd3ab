"""State cells as terms of a PyMC model, whose density is then that of all their rows."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pymc_conjugate.graph import Array, Sparse
from pymc_conjugate.graph.classes import classify, rank_in_group, row_of_entries
from pymc_conjugate.reduce.cells import NORMAL, VECTOR, Cells
from pymc_conjugate.reduce.forms import Forms
from pymc_conjugate.rules.base import BINOMIAL, COUNTS, GAMMA

type Function = Callable[[TensorVariable], TensorVariable]

STATISTICS: dict[str, Sequence[Function]] = {
    BINOMIAL.name: (pt.log, lambda u: pt.log1p(-u)),
    GAMMA.name: (pt.log, operator.neg),
    COUNTS.name: (pt.log,),
}
"""By kernel, the function of u that each statistic multiplies."""
_LINKS: dict[str, Function] = {"identity": lambda x: x, "exp": pt.exp, "sigmoid": pt.sigmoid}


def _padded(matrix: Sparse) -> tuple[Array, Array]:
    """The columns and the values of each row's entries, filled up with zeros to one length."""
    lengths = np.diff(matrix.indptr)
    shape = len(lengths), lengths.max(initial=0)
    columns, values = np.zeros(shape, int), np.zeros(shape)
    at = row_of_entries(matrix), rank_in_group(lengths)
    columns[at], values[at] = matrix.indices, matrix.data
    return columns, values


def _raised(x: TensorVariable, power: float) -> TensorVariable:
    return x if power == 1 else x ** np.float64(power)


class Restater:
    """Adds to the model in context. `pieces` are its own, and have these `sizes`."""

    def __init__(self, pieces: Sequence[TensorVariable], sizes: Sequence[int]) -> None:
        self._pieces, self._starts = pieces, np.cumsum([0, *sizes])

    def _slot(self, forms: Forms, slot: int) -> TensorVariable:
        """One term for each way in which pieces are multiplied, so that the planner sees each."""
        forms, constant = forms.only(np.flatnonzero(forms.slot == slot)).apart_from_constant(slot)
        elements, powers = _padded(forms.exponents.sorted_indices())
        which = np.searchsorted(self._starts, elements, "right") - 1
        kinds, members = classify(forms.slot, *which.T, *powers.T)
        terms = []
        for kind, member in enumerate(members):
            own = np.flatnonzero(kinds == kind)
            columns, weights = _padded(forms.matrix[:, own])
            if not weights.size:
                continue
            factors = [
                _raised(self._pieces[i].ravel()[at[own][columns] - self._starts[i]], power)
                for i, at, power in zip(which[member], elements.T, powers[member])
                if power
            ]
            products = reduce(operator.mul, factors)
            products = products if (weights == 1).all() else products * weights
            terms.append(products[:, 0] if weights.shape[1] == 1 else products.sum(axis=1))
        if constant.any() or not terms:
            terms.append(pt.constant(constant))
        return reduce(operator.add, terms)

    def _parameter(self, cells: Cells, which: Array) -> TensorVariable:
        settings = cells.settings.take(which)
        slots = [
            _raised(_LINKS[link](self._slot(settings, slot)), power)
            for slot, (link, power) in enumerate(cells.links)
        ]
        if cells.kind == VECTOR:
            size = round(len(slots) ** 0.5)
            return pt.stack(slots, axis=-1).reshape((len(which), size, size))
        return reduce(operator.mul, slots) if slots else pt.ones(len(which))

    def _add_gaussian(self, cells: Cells, name: str) -> None:
        """The residuals that were kept, and the normalising constants of those that were not."""
        counts = cells.totals[:, 0] - np.bincount(cells.cell, minlength=len(cells.totals))
        noise = self._parameter(cells, np.arange(len(counts)))
        residuals, means, values = cells.residuals, [], []
        for slot in range(1 if cells.kind == NORMAL else round(len(cells.links) ** 0.5)):
            residuals, constant = residuals.apart_from_constant(slot)
            means.append(self._slot(residuals, slot))
            values.append(-constant)
        own = noise[0] if len(counts) == 1 else noise[cells.cell]
        if cells.kind == NORMAL:
            pm.Normal(name, means[0], own, observed=values[0])
            spread = pt.log(noise)
        else:
            pm.MvNormal(name, pt.stack(means, axis=-1), own, observed=np.column_stack(values))
            spread = pt.log(pt.diagonal(pt.linalg.cholesky(noise), axis1=1, axis2=2)).sum(axis=1)
        pm.Potential(f"{name} (others)", -counts * (spread + len(means) * np.log(2 * np.pi) / 2))

    def add(self, cells: Cells, name: str) -> None:
        if not len(cells.totals):
            return
        pm.Potential(f"{name} (constant)", pt.constant(np.float64(cells.log_constant)))
        if cells.kind in (NORMAL, VECTOR):
            self._add_gaussian(cells, name)
            return
        for i, (function, totals) in enumerate(zip(STATISTICS[cells.kind], cells.totals.T)):
            if len(which := np.flatnonzero(totals)):
                values = totals[which] * function(self._parameter(cells, which))
                pm.Potential(f"{name} (statistic {i})", values)
