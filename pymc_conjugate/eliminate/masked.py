"""Terms that drop out of a closed form, because they are multiplied by zero or cancel, or because
they are the prior mean of a latent that no data depend on.

In PyMC zero times NaN is NaN. So where such a term is undefined, as ``mask * log(x - c)`` is for
some `c`, the density is zero, and the closed form must say so too.
"""

from collections.abc import Collection

import numpy as np

from pymc_conjugate.graph import Expr, Ranges, core, ops
from pymc_conjugate.read import Factor

_PARTIAL = (ops.SQRT, ops.LOG, ops.LOG1P, ops.POWER)


def _may_vanish(node: Expr, doubtful: Collection[Expr], eliminated: Collection[Expr]) -> bool:
    """Whether the node multiplies a doubtful term by something that may be zero by structure."""
    if node.op not in (ops.MULTIPLY, ops.MATMUL):
        return False
    for by, term in (node.args, node.args[::-1]):
        if term in doubtful and by.deps and by.deps <= set(eliminated):
            return term.size >= node.size  # else its elements have other uses
        if term in doubtful and not by.deps and term.size > 1:
            return bool(by.value.any() and not by.value.all())
    return False


def masked_terms(factor: Factor, eliminated: Collection[Expr], ranges: Ranges) -> list[Expr]:
    """Log-density terms that are zero where the factor's parameters are numbers."""
    graph = core.nodes(factor.dist.params, skip=lambda node: not node.deps)
    doubtful: set[Expr] = set()
    for node in graph:
        partial = node.op in _PARTIAL and ranges.of(node.args[0]).low.value < 0
        if (partial and not ranges.of(node).defined) or not doubtful.isdisjoint(node.args):
            doubtful.add(node)
    if not doubtful:
        return []
    vanishes = any(_may_vanish(node, doubtful, eliminated) for node in doubtful)
    if not vanishes and factor.value not in eliminated:
        return []
    # The eliminated variables only add and multiply, so any of their values will do.
    fixed = {node: core.constant(node.value) for node in graph if node in eliminated}
    for node in graph:
        if any(arg in fixed for arg in node.args):
            fixed[node] = node.with_args([fixed.get(arg, arg) for arg in node.args])
    params = [fixed.get(param, param) for param in factor.dist.params if param in doubtful]
    return [core.where(core.all_true(abs(param) <= np.inf), 0.0, -np.inf) for param in params]
