"""Continue a random walk or an autoregression from its last values.

Both are Markov: given its parameters, a longer series is the shorter one followed by fresh steps.
"""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Expr, core
from pymc_conjugate.read import Factor, Scope, class_of
from pymc_conjugate.read.trace import trace


def _is_walk(rv: Variable) -> bool:
    return class_of(rv.owner.op) is pm.RandomWalk


def time_axis(rv: Variable) -> int | None:
    """None if the variable is not such a series."""
    is_series = _is_walk(rv) or class_of(rv.owner.op) is pm.AR
    return rv.ndim - rv.owner.op.ndim_supp if is_series else None


def length_of(rv: Variable) -> int:
    """The number of times that the series has in the model, as that is now."""
    steps, first = (2, 1) if _is_walk(rv) else (3, rv.owner.op.ar_order)
    return int(trace([rv.owner.inputs[steps]], Scope())[0].value) + first


def parameters_of(rv: Variable) -> list[Variable]:
    """Those of its steps, and of its first values."""
    inputs = rv.owner.inputs
    own, dists = ([], inputs[:2]) if _is_walk(rv) else (inputs[:2], inputs[2:3])
    return [*own, *(x for dist in dists for x in dist.owner.op.dist_params(dist.owner))]


def _walk(factor: Factor, past: Expr, horizon: int) -> Expr:
    [steps] = trace([factor.rv.owner.inputs[1]], factor.network.scope)  # with time first
    return core.concatenate([past, past[-1:] + steps[-horizon:].cumsum(0)])


def _autoregression(factor: Factor, past: Expr, horizon: int) -> Expr:
    (rho, sigma), op = factor.dist.params, factor.dist.op
    [noise] = trace([pm.Normal.dist(size=(horizon, *past.shape[1:]))], Scope())
    shocks = noise * sigma + (rho[..., 0] if op.constant_term else 0.0)
    weights = [rho[..., lag + op.constant_term] for lag in range(op.ar_order)]
    values = [past[t] for t in range(-op.ar_order, 0)]
    for t in range(horizon):
        values.append(sum((w * x for w, x in zip(weights, reversed(values))), shocks[t]))
    return core.concatenate([past, *(x[None] for x in values[op.ar_order :])])


def continued(factor: Factor, past: Expr, axis: int) -> Expr:
    """A draw of the whole series, given its first values along the time `axis`."""
    horizon = factor.value.shape[axis] - past.shape[axis]
    by_time = core.rearrange(past, lambda a: np.moveaxis(a, axis, 0))
    whole = (_walk if _is_walk(factor.rv) else _autoregression)(factor, by_time, horizon)
    return core.rearrange(whole, lambda a: np.moveaxis(a, 0, axis))
