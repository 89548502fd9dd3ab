"""Leave out the observations that are missing."""

from dataclasses import replace

import numpy as np

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import Array, core
from pymc_conjugate.read.checks import first_position
from pymc_conjugate.read.network import Factor


def without_rows(factor: Factor, missing: Array) -> Factor:
    op = factor.dist.op
    event = getattr(op, "ndim_supp", 0)
    rows = missing.all(tuple(range(-event, 0)))
    if factor.dist.inner or rows.sum() * np.prod(missing.shape[rows.ndim :]) != missing.sum():
        raise InvalidModelError(
            f"The new values of '{factor.name}' are missing{first_position(missing)}, within a vector."
        )
    params = []
    for param, ndim in zip(factor.dist.params, factor.dist.parameter_ndims):
        shape = (*rows.shape, *param.shape[param.ndim - ndim :])
        params.append(core.broadcast(param, shape)[~rows])
    dist = replace(factor.dist, params=tuple(params))
    return replace(factor, dist=dist, value=factor.value[~rows])
