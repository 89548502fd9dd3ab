"""The *pieces* of a model: the largest parts of its likelihoods that involve no data.

In `(mu + tau * z)[shop] + slope * price`, they are `mu + tau * z` and `slope`. They are the same
for every batch, so a summary can refer to their elements, which are numbered end to end.
"""

from collections.abc import Collection

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_conjugate.read import is_random


def pieces_of(model: pm.Model) -> list[Variable]:
    of_variables = set(model.free_RVs)
    of_data = set(model.data_vars)
    found: dict[Variable, None] = {}
    for node in toposort(model.observed_RVs, blockers=model.free_RVs):
        if is_random(node.outputs[0]) or not of_data.isdisjoint(node.inputs):
            of_data.update(node.outputs)
            found |= dict.fromkeys(x for x in node.inputs if x in of_variables)
        elif not of_variables.isdisjoint(node.inputs):
            of_variables.update(node.outputs)
    return [piece for piece in found if isinstance(piece.type, TensorType)]


def reached_by_position(parameter: Variable, pieces: Collection[Variable]) -> set[Variable]:
    """The pieces that a parameter takes element by element, and not through an index or a sum."""

    def inputs(var: Variable) -> list[Variable]:
        is_elementwise = var.owner and type(var.owner.op) in (Elemwise, DimShuffle)
        return var.owner.inputs if is_elementwise and var not in pieces else []

    return {var for var in walk([parameter], inputs) if var in pieces}
