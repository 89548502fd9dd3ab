"""Which variables an expression is affine in, from its structure alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from pymc_conjugate.expr.core import Expr, nodes

LINEAR_KINDS = {"add", "subtract", "negative", "move", "sum", "cumsum", "linear", "widen"}
# For these kinds, the positions of the arguments in which the node is linear.
PARTLY_LINEAR = {
    "divide": (0,),
    "where": (1, 2),
    "select": (0,),
    "multiply": (0, 1),
    "matmul": (0, 1),
}

_DESCRIPTIONS = {
    "divide": "a denominator",
    "where": "the condition of a switch",
    "pick": "an index",
    "expit": "a sigmoid",
}


def describe(node: Expr) -> str:
    """The operation of `node`, for a reason given to the user."""
    return node.info if node.kind == "loop" else _DESCRIPTIONS.get(node.kind, f"{node.kind}()")


@dataclass
class Linearity:
    """`nonlinear` says what each variable passes through that is not affine. The expression is
    affine in any set of the others that does not meet both sides of a pair in `products`."""

    nonlinear: dict[Expr, str] = field(default_factory=dict)
    products: list[tuple[frozenset[Expr], frozenset[Expr]]] = field(default_factory=list)


def linearity(outputs: Sequence[Expr]) -> Linearity:
    found = Linearity()
    for node in nodes(outputs, skip=lambda n: not n.deps):
        if node.kind in LINEAR_KINDS:
            continue
        allowed = PARTLY_LINEAR.get(node.kind, ())
        for position, arg in enumerate(node.args):
            if position not in allowed:
                for variable in arg.deps:
                    found.nonlinear.setdefault(variable, describe(node))
        if node.kind in ("multiply", "matmul") and all(arg.deps for arg in node.args):
            found.products.append((node.args[0].deps, node.args[1].deps))
    return found
