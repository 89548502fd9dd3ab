"""Derivatives of expressions, as expressions, by the chain rule from the output backwards."""

from collections.abc import Sequence

from pymc_conjugate.graph import core, ops
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.graph.kernels import Shape


def _summed_to(slope: Expr, shape: Shape) -> Expr:
    """An element that was broadcast has the sum of the derivatives of its copies."""
    repeated = tuple(axis for axis, n in enumerate(shape) if n == 1 and slope.shape[axis] != 1)
    return slope.sum(repeated).reshape(*shape)


def gradient(output: Expr, wrt: Sequence[Expr]) -> list[Expr]:
    """The derivative of the sum of `output` with respect to each of the nodes `wrt`.

    A branch of a switch that is not taken adds nothing, even where its own derivative is NaN.
    Raises `NotImplementedError` if a path leads through a routine outside the table.
    """
    graph = core.nodes([output], skip=lambda node: not node.deps)
    reached = set(wrt)
    for node in graph:
        if node.op.derivative and node.dtype.kind in "fV" and not reached.isdisjoint(node.args):
            reached.add(node)
    terms: dict[Expr, list[Expr]] = {output: [core.broadcast(1.0, output.shape)]}
    switched: set[Expr] = set()  # nodes of which some elements may be unused
    for node in reversed(graph):
        if node not in terms or node not in reached or node.op.derivative is None:
            continue
        slope = core.add_all(terms[node])
        for i, arg in enumerate(node.args):
            if arg not in reached:
                continue
            term = as_expr(node.op.derivative(node, slope, i))
            if node in switched and node.op.function is not None:
                term = core.where(slope.equals(0), 0.0, term)
            if node in switched or node.op in (ops.WHERE, ops.GATED, ops.MOVE, ops.SELECT):
                switched.add(arg)
            terms.setdefault(arg, []).append(_summed_to(term, arg.shape))
    return [core.broadcast(core.add_all(terms.get(node, [])), node.shape) for node in wrt]
