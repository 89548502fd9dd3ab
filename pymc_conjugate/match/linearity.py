"""Which variables an expression is affine in, from its structure alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pymc_conjugate.graph import Expr, core


@dataclass
class Linearity:
    """`nonlinear` says what each variable passes through that is not affine. The expression is
    affine in any set of the others that does not meet both sides of a pair in `products`."""

    nonlinear: dict[Expr, str] = field(default_factory=dict)
    products: list[tuple[frozenset[Expr], frozenset[Expr]]] = field(default_factory=list)

    def is_affine_in(self, latents: set[Expr]) -> bool:
        multiplied = any(a & latents and b & latents for a, b in self.products)
        return not multiplied and latents.isdisjoint(self.nonlinear)


def linearity(outputs: Sequence[Expr]) -> Linearity:
    found = Linearity()
    for node in core.nodes(outputs, skip=lambda n: not n.deps):
        for position, arg in enumerate(node.args):
            if position not in node.op.linear_in:
                for variable in arg.deps:
                    found.nonlinear.setdefault(variable, node.description)
        if node.op.bilinear and all(arg.deps for arg in node.args):
            found.products.append((node.args[0].deps, node.args[1].deps))
    return found
