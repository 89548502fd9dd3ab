"""Independent draws of discrete variables with few joint states, by evaluating them all."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pymc as pm

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program, take
from pymc_conjugate.infer.judge import judged
from pymc_conjugate.infer.target import Chains, Unreliable
from pymc_conjugate.read.network import Factor
from pymc_conjugate.workers import Workers, batches


def _range(factor: Factor) -> range | None:
    """Integers that include every value that any element can take."""
    key, params = factor.dist.key, factor.dist.params
    if key is pm.Bernoulli:
        return range(2)
    if key is pm.Categorical:
        return range(params[0].shape[-1])
    if key is pm.DiscreteUniform:
        low, high = params
    elif key in (pm.Binomial, pm.BetaBinomial, pm.HyperGeometric):
        low, high = None, params[2 if key is pm.HyperGeometric else 0]
    else:
        return None
    if high.deps or (low is not None and low.deps) or not factor.size:
        return None
    return range(0 if low is None else int(low.value.min()), int(high.value.max()) + 1)


def state_count(part: Part) -> float:
    ranges = [_range(factor) if factor.size < 32 else None for factor in part.sampled]
    return math.prod(
        math.inf if r is None else float(len(r)) ** f.size for r, f in zip(ranges, part.sampled)
    )


def states(part: Part, numbers: Array) -> Point:
    """The joint states that have these numbers."""
    point = {}
    for factor in part.sampled:
        values: Any = _range(factor)
        numbers, own = np.divmod(numbers, len(values) ** factor.size)
        digits = own[:, None] // len(values) ** np.arange(factor.size) % len(values)
        point[factor.value] = (
            (values.start + digits).reshape(-1, *factor.value.shape).astype(factor.value.dtype)
        )
    return point


def log_joint(part: Part, workers: Workers) -> Array:
    """The collapsed log density of every state."""
    program, count = Program([part.log_marginal + part.log_rest]), int(state_count(part))

    def some(rows: slice) -> Array:
        point = states(part, np.arange(rows.start, rows.stop))
        values = np.array(program(point, rows.stop - rows.start)[0])
        if (doubtful := ~np.isfinite(values)).any():
            values[doubtful] = judged(
                part, part.log_marginal, take(point, doubtful), doubtful.sum()
            )
        return values

    tasks = batches(count, program.width, program.cost)
    try:
        values = np.concatenate(list(workers.map(some, tasks, count * program.cost, "Enumerating")))
    except IndexError:
        raise Unreliable("some state is an index out of range") from None
    if np.isnan(values).any():
        raise Declined("the density of some states cannot be computed", part.eliminated)
    if not np.isfinite(values).any():
        raise Unreliable("no state is possible")
    return values


def sample_enumeration(part: Part, workers: Workers, rng: Any, chains: int, draws: int) -> Chains:
    logs = log_joint(part, workers)
    weights = np.exp(logs - logs.max())
    numbers = rng.choice(len(logs), chains * draws, p=weights / weights.sum())
    return Chains(states(part, numbers), {"lp": logs[numbers].reshape(chains, draws)})
