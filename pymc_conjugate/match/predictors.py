"""Where a log density stops being affine in some latents: its linear predictors."""

from collections.abc import Set

from pymc_conjugate.graph import Expr, core, ops
from pymc_conjugate.match.affine import AFFINE_OPS


def keeps_rows(node: Expr) -> bool:
    """Whether each element comes from single elements of the arguments."""
    return node.op.function is not None or node.op in (ops.MOVE, ops.WIDEN)


class Predictors:
    """The affine nodes at which `density` is cut. Any cut would be right, and this one is cheap.

    It lies below signs, constants, and parameters such as a dispersion that the density also uses
    directly, so that η, -η and log α - η are all one predictor.
    """

    def __init__(self, density: Expr, latents: Set[Expr]) -> None:
        self._latents, self._rows = latents, density.size
        self._affine: set[Expr] = set()
        graph = core.nodes([density], skip=lambda node: node.deps.isdisjoint(latents))
        for node in graph:
            passed = (
                self._passes(node, i) and node.args[i] in self._affine for i in self._varying(node)
            )
            if all(passed):  # as for a latent, which has no arguments
                self._affine.add(node)
        above = [node for node in graph if node not in self._affine]
        beside = (arg for node in above for arg in node.args if arg.deps.isdisjoint(latents))
        self._direct = frozenset().union(*(arg.deps for arg in beside))
        bent = (n.args[i] for n in above for i in self._varying(n) if not self._passes(n, i))
        self._cuts = {self._lowered(node) for node in bent if node in self._affine}
        self._over_a_cut = set(self._cuts)
        for node in graph:
            if not self._over_a_cut.isdisjoint(node.args):
                self._over_a_cut.add(node)

    def _varying(self, node: Expr) -> list[int]:
        return [i for i, arg in enumerate(node.args) if not arg.deps.isdisjoint(self._latents)]

    def _passes(self, node: Expr, position: int) -> bool:
        is_product = node.op.bilinear and len(self._varying(node)) > 1
        return node.op in AFFINE_OPS and position in node.op.linear_in and not is_product

    def _below(self, node: Expr) -> Expr | None:
        """The argument that would serve as well as the affine `node`."""
        if not keeps_rows(node) or len(varying := self._varying(node)) != 1:
            return None
        inner = node.args[varying[0]]
        others = frozenset().union(*(arg.deps for arg in node.args if arg is not inner))
        return inner if others <= self._direct or node.size > inner.size >= self._rows else None

    def _lowered(self, node: Expr) -> Expr:
        while (inner := self._below(node)) is not None:
            node = inner
        return node

    def __contains__(self, node: Expr) -> bool:
        if node not in self._affine or self._below(node) is not None:
            return False
        return node in self._cuts or node not in self._over_a_cut or not keeps_rows(node)
