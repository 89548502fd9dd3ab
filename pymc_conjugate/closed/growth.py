"""Add groups to a model whose data are only known by their summaries.

Those data keep their likelihood if the new groups are independent of the old ones, and if all that
the old ones were part of is what it was. Functions that agree at a random point are the same, with
probability one.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.closed.streams import REST, Summaries, key_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program
from pymc_conjugate.graph.classes import corners
from pymc_conjugate.plan import FitPlan
from pymc_conjugate.predict.groups import has_independent_elements, is_in_a_potential
from pymc_conjugate.read import Network
from pymc_conjugate.read.trace import trace
from pymc_conjugate.reduce import Cells
from pymc_conjugate.results.tree import Labels

_PLAIN_LABELS = ("string", "integer", "floating", "datetime64")


def extended(labels: Array, new: pd.Index) -> Array:
    both = pd.Index([*(pd.Index(labels) if np.ndim(labels) == 1 else map(tuple, labels)), *new])
    both = pd.to_datetime(both) if both.inferred_type == "date" else both
    if both.inferred_type not in _PLAIN_LABELS or isinstance(both.dtype, pd.DatetimeTZDtype):
        raise Declined("the labels would not be all text, all numbers or all plain dates")
    return both.to_numpy(str if both.inferred_type == "string" else None)


def require_free_length(network: Network, labels: Labels, dim: str) -> None:
    """Only the number of some variables' elements may follow the dim."""
    model, length = network.model, labels.lengths[dim]
    for var in (*model.data_vars, *model.observed_RVs):
        if dim in labels.dims.get(var.name, ()):
            raise Declined(f"'{var.name}' has a value for each group")
    if length in set(ancestors(model.observed_RVs, blockers=model.free_RVs)):
        raise Declined("a likelihood depends on the number of groups")


def _corner(values: Array, old: Expr) -> Array:
    return values[:, *map(slice, old.shape)]


def _are_same(old: Expr, new: Expr, before: Point, after: Point) -> bool:
    [a], [b] = Program([old])(before, 2), Program([new])(after, 2)
    b = _corner(b, old)
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-10, atol=1e-12, equal_nan=True)


def require_old_unchanged(old: Network, new: Network, pieces: Sequence[Variable]) -> None:
    pairs = [(factor, new.factors[name]) for name, factor in old.factors.items()]
    free = [(a, b) for a, b in pairs if a.free]
    axes = {b: np.flatnonzero(np.not_equal(a.value.shape, b.value.shape)).tolist() for a, b in free}
    if not any(axes.values()):
        raise Declined("no variable's shape follows that dim")
    for factor in (factor for factor in axes if axes[factor]):
        if not has_independent_elements(factor, axes[factor]) or is_in_a_potential(factor):
            raise Declined(f"the elements of '{factor.name}' are not independent under its prior")
    after = new.nearby([b.value for _, b in free], np.random.default_rng(0), 2)
    before = {a.value: _corner(after[b.value], a.value) for a, b in free}
    for a, b in pairs:
        if not _are_same(a.logp, b.logp, before, after):
            raise Declined(f"the density of '{a.name}' would change for the groups so far")
    for x, y in zip(trace(pieces, old.scope), trace(pieces, new.scope)):
        if not _are_same(x, y, before, after):
            raise Declined("the effects of the groups so far would change")


def carried_over(
    seen: Summaries, old: FitPlan, new: FitPlan, pieces: Sequence[Variable]
) -> Summaries:
    """The summaries of the `old` plan, for the `new`."""
    shapes = [[x.shape for x in trace(pieces, plan.network.scope)] for plan in (old, new)]
    elements = corners(*shapes)
    count = sum(map(math.prod, shapes[1]))
    found = {k: x.renumbered(elements, count) for k, x in seen.items() if isinstance(x, Cells)}
    earlier = {key_of(term): term for part in old.exact_parts for term in part.terms}
    later = {key_of(term): (term, part) for part in new.exact_parts for term in part.terms}
    if set(earlier) != set(later):
        raise Declined("other variables would then have closed forms")
    exact = {k: t.taken_over(seen[k], earlier[k], p.families) for k, (t, p) in later.items()}
    return {**found, **exact, REST: seen[REST]}
