"""Decline a model whose dense matrices are so large that reading it would be slow already."""

import pymc as pm
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky

from pymc_conjugate.errors import Declined
from pymc_conjugate.read.clone import substitute
from pymc_conjugate.read.distributions import is_random
from pymc_conjugate.read.translations import core_op

# By Op: which input is the matrix, its largest order, and whether that holds for a constant too.
_LIMITS = {
    Cholesky: (0, 1500, False),
    pm.MvNormal.rv_type: (3, 1500, False),
    pm.CAR.rv_type: (3, 5000, True),  # PyMC's density takes its eigenvalues
    pm.ICAR.rv_type: (2, 12_000, True),
}


def require_small_matrices(model: pm.Model) -> None:
    for node in applys_between([], [*model.basic_RVs, *model.potentials]):
        if type(core_op(node)) not in _LIMITS:
            continue
        position, largest, always = _LIMITS[type(core_op(node))]
        matrix = node.inputs[position]
        order = matrix.type.shape[-1] or substitute(matrix, {}, freeze=True).type.shape[-1]
        if (order or 0) > largest and (always or any(map(is_random, ancestors([matrix])))):
            why = f"the model has a dense matrix of order {order:,}, and the limit is {largest:,}"
            raise Declined(why)
