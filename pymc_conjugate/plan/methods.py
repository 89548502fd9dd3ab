"""Choose each part's sampler, from estimates of the work in nanoseconds."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rounds import TooExpensive
from pymc_conjugate.graph.program import Program
from pymc_conjugate.infer.enumeration import state_count

type Purpose = Literal["sample", "pymc", "collapse"]
"""To sample in the fastest way, to sample with PyMC's samplers, or to integrate out all."""

MOST_DIMENSIONS, MOST_STATES = 16, 2e6
_BATCHED_EVALUATIONS = 10_000
_NUTS_GRADIENTS = 150_000
_COMPILE = 3e9
_BETTER_MIXING = 4  # effective draws of the batched sampler for each of NUTS on a whole hierarchy
_SLOW_FACTORISATION = 4e5

DESCRIPTIONS = {
    "enumeration": "enumeration",
    "independence": "batched independence Metropolis-Hastings",
    "gibbs": "collapsed Gibbs sampling",
    "pymc": "PyMC's samplers",
}


def has_few_dimensions(part: Part) -> bool:
    """Whether few continuous variables remain. A circular one's density repeats for ever."""
    return (
        all(
            f.value.dtype.kind == "f" and getattr(f.transform, "name", None) != "circular"
            for f in part.sampled
        )
        and sum(f.size for f in part.sampled) <= 2 * MOST_DIMENSIONS
        and 0 < sum(f.unconstrained.free.size for f in part.sampled) <= MOST_DIMENSIONS
    )


def _needs_gibbs(part: Part) -> bool:
    if (
        len(part.messages) != 1
        or len(part.blocks) != 1
        or part.families
        or not part.blocks[0].varies
    ):
        return False
    [block] = part.blocks
    with suppress(TooExpensive):
        block.solver(_SLOW_FACTORISATION + 100 * block.rows.size)
        return False
    with suppress(TooExpensive):
        return len(block.sweeps.subsets) > 1
    return False


def _require_gain(part: Part, cost: float, original: float) -> None:
    """Decline to collapse where NUTS on the original model should give more per second."""
    left = sum(f.size for f in part.sampled)
    whole = left + sum(x.size for x in part.eliminated)
    compiling = 1.05 * _COMPILE
    for block in (block for block in part.blocks if block.variables and block.varies):
        solver = block.solver()
        plan = solver.symbolic_plan(keep_rows=block.wishart is not None) or solver.cholesky
        compiling += _COMPILE * (0.3 * len(plan.rounds) + (len(plan.tail) > 0))
        cost += plan.cost - solver.cholesky.cost
    # Fewer dimensions mean fewer steps for each effective draw.
    collapsed = (compiling + _NUTS_GRADIENTS * (2 * cost + 20 * left)) * (left / whole) ** 0.5
    plain = _COMPILE + _NUTS_GRADIENTS * (original + 20 * whole)
    if collapsed > plain:
        raise Declined(
            f"it is conjugate, but with {left} other dimensions left to PyMC, integrating it out "
            f"is estimated to cost {collapsed / plain:.1f} times as much per effective draw",
            part.eliminated,
        )


def choose_method(part: Part, purpose: Purpose) -> str:
    """Raises `Declined` if the part is better left as it was."""
    if not part.sampled:
        return "exact"
    if purpose == "collapse":
        return "pymc"
    few = purpose == "sample" and has_few_dimensions(part)
    if few and _needs_gibbs(part):
        return "gibbs"
    cost = Program([part.log_marginal + part.log_rest]).cost
    states = state_count(part)
    if purpose == "sample" and states <= MOST_STATES and states * cost < 10 * _COMPILE:
        return "enumeration"
    if few and _BATCHED_EVALUATIONS * cost < _COMPILE:
        return "independence"
    original = Program([f.logp for f in part.factors]).cost
    if (
        few
        and part.eliminated
        and _BATCHED_EVALUATIONS * cost < _BETTER_MIXING * (_COMPILE + _NUTS_GRADIENTS * original)
    ):
        return "independence"
    if part.eliminated:
        _require_gain(part, cost, original)
    return "pymc"
