"""Values that are computed from draws, such as Deterministics, as PyTensor would compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pymc_conjugate.graph import ops
from pymc_conjugate.graph.core import RANDOMNESS, Expr, Point
from pymc_conjugate.graph.kernels import Array, Rng
from pymc_conjugate.graph.program import Program


class Derived:
    """Runs `program`. If a NaN or an infinity arises, the stabilised outputs are run instead.

    `stabilised(i)` gives output `i` after PyTensor's rewrites, and is called only then.
    """

    def __init__(self, program: Program, stabilised: Callable[[int], Expr]) -> None:
        self.program, self._stabilised = program, stabilised

    @cached_property
    def _stable(self) -> Program:
        outputs = list(self.program.outputs)
        for i, x in enumerate(outputs):
            if x.op is not ops.VARIABLE and RANDOMNESS not in x.deps:
                outputs[i] = self._stabilised(i)
        return Program(outputs)

    def __call__(self, point: Point, rng: Rng, draws: int) -> Sequence[Array]:
        results, suspect = self.program.watched(point, draws, rng)
        computed = (r for r, x in zip(results, self.program.outputs) if x.op is not ops.VARIABLE)
        if suspect or not all(np.isfinite(r).all() for r in computed):
            return self._stable(point, draws, rng)
        return results
