"""Ask PyMC's own density whether a factor's data are possible at all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.read.checks import first_position
from pymc_conjugate.read.network import Factor

# PyMC looks for a start among ten points within 1 of the reference point, and then gives up.
_REACHES = np.repeat([1.0, 3.0, 10.0, 30.0], 12)


def _trial_points(factor: Factor, tries: int) -> Iterator[Point]:
    variables, rng = factor.variables, np.random.default_rng(0)
    yield {v: v.value[None] for v in variables}
    for reach in _REACHES[:tries] if variables else ():
        yield factor.network.nearby(variables, rng, 1, reach)


def never_finite(factor: Factor, tries: int = len(_REACHES)) -> Array:
    """The elements of the factor's log density that are finite at no point tried."""
    never = np.ones(factor.logp.shape, dtype=bool)
    for version in ("logp", "stable_logp"):
        program = Program([getattr(factor, version)])
        for point in _trial_points(factor, tries):
            never &= ~np.isfinite(program(point, 1)[0][0])
            if not never.any():
                return never
    return never


def require_possible(factors: Iterable[Factor]) -> None:
    """Raise, as PyMC would for want of a start, but name the data that are at fault."""
    for factor in (f for f in factors if not f.free):
        if any(
            parent.dtype.kind != "f" for parent in factor.parents
        ):  # which the points keep fixed
            continue
        if (never := never_finite(factor)).any():
            what = "Potential" if factor.is_potential else "log density of the observed"
            raise InvalidModelError(
                f"The {what} '{factor.name}'{first_position(never)} is "
                f"{factor.logp.value[never][0]}, and no values of the parameters were found that "
                "make it finite.",
                factor.name,
            )
