"""Whether a variable that nothing depends on can be left out, and drawn from its prior afterwards.

That needs its density to integrate to 1 for every value of its parents. Where its parameters are
invalid the density is zero instead, so that it confines its parents.
"""

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_conjugate.graph import RANDOMNESS, Expr, Ranges, core, ops
from pymc_conjugate.read import Dist, Factor, class_of, in_support, is_built_in, is_random
from pymc_conjugate.read.checks import Requirement, parameter_requirements
from pymc_conjugate.read.facts import MATRIX, ROOT, SIMPLEX


def is_drawable(factor: Factor) -> bool:
    """Whether the factor is one of PyMC's own normalised distributions, unrestricted."""
    registered = factor.network.registered
    above = ancestors([factor.rv], blockers=registered - {factor.rv})
    own = (v for v in above if is_random(v) and (v is factor.rv or v not in registered))
    return factor.keeps_support and all(is_built_in(v.owner.op) for v in own)


def _moves_whole(x: Expr, ndim: int) -> bool:
    """Whether `x` only picks, repeats or stacks the vectors or matrices of its arguments."""
    if x.op is not ops.MOVE or any(a.shape[-ndim:] != x.shape[-ndim:] for a in x.args):
        return False
    size = int(np.prod(x.shape[-ndim:]))
    positions = core.positions_of(x).reshape(-1, size)
    positions = np.sort(positions) if ndim == 1 else positions
    return bool((positions == positions[:, :1] // size * size + np.arange(size)).all())


def _same_elements(a: Expr, b: Expr) -> bool:
    """Whether `a` is `b`, but for axes of length 1."""
    while a.op is ops.MOVE and a.positions is None:
        a = a.args[0]
    return a is b or (b.op is ops.MOVE and b.positions is None and _same_elements(a, b.args[0]))


class _Prover:
    def __init__(self, factor: Factor, ranges: Ranges) -> None:
        self.owner, self.ranges = factor.network.owner, ranges

    def _prior(self, x: Expr) -> Dist:
        plain = x in self.owner and self.owner[x].keeps_support
        return self.owner[x].dist if plain else Dist(None, "")

    def sums_to_one(self, x: Expr) -> bool:
        if not x.deps:
            return bool(SIMPLEX.contains(x).value.all())
        if _moves_whole(x, 1):
            return all(map(self.sums_to_one, x.args))
        if x.op is ops.MOVE and x.shape[-1] == 2 == len(x.args):  # a stack of p and 1 - p
            pairs = np.sort(core.positions_of(x).reshape(-1, 2))
            a, b = x.args
            stacked = (np.diff(pairs) == a.size).all()
            return stacked and (_is_complement(a, b) or _is_complement(b, a))
        if x.op is ops.DIVIDE:
            return _is_reduction(x.args[1], ops.SUM, x.args[0])
        if x.op is ops.EXP and x.args[0].op is ops.SUBTRACT:
            logits, log_total = x.args[0].args
            return _is_reduction(log_total, ops.LOG_SUM_EXP, logits)
        return self._prior(x).facts.simplex

    def is_definite(self, x: Expr) -> bool:
        if not x.deps:
            return bool(MATRIX.contains(x).value.all())
        if _moves_whole(x, 2) or x.op in (ops.INVERSE, ops.ADD):
            return all(a.shape[-2:] == x.shape[-2:] and self.is_definite(a) for a in x.args)
        if x.op in (ops.MULTIPLY, ops.DIVIDE):
            orders = [x.args, x.args[::-1]][: 2 if x.op is ops.MULTIPLY else 1]
            return any(
                by.shape[-2:] == (1, 1) and self.ranges.is_positive(by) and self.is_definite(matrix)
                for matrix, by in orders
            )
        if x.op is ops.MATMUL:  # L Lᵀ, which PyMC makes of a Cholesky factor
            root, transposed = x.args
            return transposed is root.mT and self.is_root(root)
        return self._prior(x).key is pm.Wishart

    def is_root(self, x: Expr) -> bool:
        """Whether `x` is a Cholesky factor, or is laid out from the values of an LKJ prior."""
        if x.op is ops.CHOLESKY:
            return self.is_definite(x.args[0])
        moved = all(n.op in (ops.MOVE, ops.VARIABLE, ops.CONSTANT) for n in core.nodes([x]))
        packed = all(class_of(self.owner[v].dist.op) is pm.LKJCholeskyCov for v in x.deps)
        lower = not np.triu(x.value, 1).any() and x.shape[-1] == x.shape[-2]
        return moved and packed and lower and bool(ROOT.contains(x).value.all())

    def meets(self, requirement: Requirement) -> bool:
        _, domain, subject = requirement
        if domain is SIMPLEX:
            return self.sums_to_one(subject) and self.ranges.of(subject).low.value >= 0
        if domain in (MATRIX, ROOT):
            return (self.is_definite if domain is MATRIX else self.is_root)(subject)
        return self.ranges.proves(domain.contains(subject))


def _is_complement(q: Expr, p: Expr) -> bool:
    while q.op is ops.MOVE and q.positions is None:
        q = q.args[0]
    if q.op is not ops.SUBTRACT or q.args[0].deps:
        return False
    return bool((q.args[0].value == 1).all()) and _same_elements(q.args[1], p)


def _is_reduction(total: Expr, op: ops.Op, x: Expr) -> bool:
    """Whether `total` is that reduction of `x` over its last axis, with the axis kept."""
    if total.op is not ops.MOVE or total.positions is not None or total.shape[-1] != 1:
        return False
    [inner] = total.args
    return inner.op is op and inner.args[0] is x and inner.axes == (x.ndim - 1,)


def _checks_in_density(factor: Factor) -> list[Expr]:
    """The conditions on the parents, without which PyMC's log density is -inf."""
    found = []
    for node in core.nodes([factor.logp]):
        if node.op is ops.WHERE and factor.value not in node.args[0].deps:
            condition, yes, no = node.args
            for branch, needed in ((no, condition), (yes, condition.equals(0))):
                if condition.deps and not branch.deps and (branch.value == -np.inf).any():
                    found.append(needed)
    return found


def _always_has_mass(factor: Factor) -> bool:
    """Whether a truncated distribution's bounds can never leave it nothing."""
    if not isinstance(factor.dist.key, tuple):
        return False
    if factor.dist.key[1] in (pm.Normal, pm.Laplace):
        return True
    at_reference = factor.with_value(factor.value.value)
    return not in_support(at_reference, [False] * len(factor.dist.params)).deps


def leaves_parents_free(factor: Factor, ranges: Ranges) -> bool:
    """Whether structure proves the factor's parameters valid for every value of its parents."""
    if not factor.parents:
        return True
    if class_of(factor.dist.op) is pm.Truncated and not _always_has_mass(factor):
        return False
    if factor.dist.is_known:
        requirements = [r for r in parameter_requirements(factor.dist) if r.subject.deps]
        return all(map(_Prover(factor, ranges).meets, requirements))
    random = (n for n in core.nodes([factor.forward_draw]) if RANDOMNESS in n.deps)
    parameters = [x for node in random for x in node.args if x.deps and RANDOMNESS not in x.deps]
    defined = factor.network.scope.check_bounds and all(ranges.of(x).defined for x in parameters)
    return defined and all(map(ranges.proves, _checks_in_density(factor)))
