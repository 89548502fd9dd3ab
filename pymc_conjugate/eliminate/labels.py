"""A discrete variable whose elements are independent given the rest, summed over their states.

If T[k, i] is the log density of all that depends on element i, when that is in state k, then the
term is Σ_i log Σ_k exp T[k, i], and element i is drawn in proportion to exp T[·, i].
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pymc_conjugate.eliminate.term import Term
from pymc_conjugate.eliminate.update import Sign, Updates
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, Value, as_expr, core, ops
from pymc_conjugate.graph.economy import Economy, gathered
from pymc_conjugate.match.elements import Elements, summed
from pymc_conjugate.read import Factor
from pymc_conjugate.read.auxiliary import Derived
from pymc_conjugate.rules.base import Family, Params

MOST_STATES = 128


def states_of(factor: Factor) -> range:
    """Raises `Declined` unless each element has few."""
    low, high, _ = factor.network.ranges.of(factor.value)
    if not factor.is_discrete or not high.value - low.value < MOST_STATES:
        raise Declined(f"'{factor.name}' has too many states")
    if not factor.size or factor.transform is not None or factor.dist.event_ndim:
        raise Declined(f"the elements of '{factor.name}' are not independent")
    return range(math.ceil(low.value), math.floor(high.value) + 1)


def picks(factor: Factor) -> list[Expr]:
    """Where other variables pick a factor's parameters, as labels pick those of a component."""
    return [node for node in core.nodes(factor.dist.params) if node.op is ops.SELECT]


class LabelTerm(Term):
    """Raises `Declined` unless `prior`'s variable can be summed out of it and its `children`."""

    conjugates = ()

    def __init__(self, prior: Factor, children: Sequence[Factor]) -> None:
        self.factors, self.variables = [prior, *children], [x := prior.value]
        self.states = states_of(prior)
        units = {x: core.positions_in([x])[0]}
        elements = Elements([f.logp for f in self.factors], units, prior.network.ranges)
        try:
            self.table = [elements.by_unit({x: k}) for k in self.states]
        except IndexError:
            raise Declined("some of its states give an index out of range") from None
        each = Economy(elements.ranges).log_sum_exp(self.table)
        self._each = each
        self._rest = elements.rest({x: self.states[0]})
        self.log_base = summed(each, x.size) + self._rest
        if np.isnan(self.log_base.value):
            raise Declined("the density is not defined in some of its states")

    def as_factor(self) -> Factor:
        """One that stands for all of `factors`, with a row for each element."""
        last = self.factors[-1]
        rows = self._each.broadcast_to((self.variables[0].size,))
        return Derived.of(last, rows.sum() + self._rest)

    def statistics(self, latent: Expr, family: Family) -> Params:
        raise NotImplementedError("a label has no conjugate latents")

    @cached_property
    def program(self) -> Program:
        return Program(self.table)

    def draw(self, point: Point, rng: Rng, draws: int, density: bool) -> Value:
        [x] = self.variables
        logs = np.empty((len(self.table), draws, x.size))
        for row, values in zip(logs, self.program(point, draws)):
            row[:] = values
        logs -= logs.max(axis=0)
        sums = np.exp(logs) if density else np.exp(logs, out=logs)
        for k in range(1, len(sums)):
            sums[k] += sums[k - 1]
        if np.isnan(sums[-1].sum()):
            raise Declined("the chances of its states cannot be computed", [x])
        chosen = (sums[:-1] <= rng.random(sums.shape[1:]) * sums[-1]).sum(axis=0, dtype=np.int8)
        point[x] = (chosen.astype(x.dtype) + self.states.start).reshape(draws, *x.shape)
        if not density:
            return 0.0
        return (np.take_along_axis(logs, chosen[None], 0)[0] - np.log(sums[-1])).sum(axis=1)

    def pointwise(self, factor: Factor, updates: Updates, sign: Sign) -> Expr | None:
        [x], ranges = self.variables, factor.network.ranges
        units = {x: core.positions_in([x])[0]}
        own = Elements([factor.logp], units, ranges)
        if (owners := own.owners(factor.logp.size)) is None:
            return None
        others = Elements([f.logp for f in self.factors if f is not factor], units, ranges)
        with_all = [gathered(column, owners) for column in self.table]
        changed = []
        for k, whole in zip(self.states, with_all):
            each = own.by_row({x: k})
            if sign > 0:
                changed.append(core.where(whole > -np.inf, whole + each, -np.inf))
                continue
            # A state that one observation alone rules out comes back without it.
            is_possible = each > -np.inf
            finite = core.where(is_possible, each, 0.0)
            vetoes = core.where(is_possible, 0.0, 1.0)
            siblings, vetoed = (_of_the_others(v, owners, x.size) for v in (finite, vetoes))
            rest = gathered(others.by_unit({x: k}), owners)
            changed.append(core.where(vetoed > 0, -np.inf, rest + siblings))
        economy = Economy(own.ranges)
        ratio = sign * (economy.log_sum_exp(changed) - economy.log_sum_exp(with_all))
        return ratio.broadcast_to(owners.shape).reshape(*factor.logp.shape)


def _of_the_others(values: Expr, owners: Array, count: int) -> Expr:
    """For each row, the sum over the other rows that have its owner."""
    values = values.broadcast_to(owners.shape)
    return values.summed_into(as_expr(owners), count)[owners] - values
