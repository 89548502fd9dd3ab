"""Compute what PyMC has decided to, for all draws at once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import core
from pymc_conjugate.graph.core import Expr, Point
from pymc_conjugate.graph.kernels import Array, Rng
from pymc_conjugate.graph.program import Program
from pymc_conjugate.predict.decisions import Decisions
from pymc_conjugate.read.clone import substitute
from pymc_conjugate.read.density import stabilised
from pymc_conjugate.read.dims import without_xtensors
from pymc_conjugate.read.network import blaming
from pymc_conjugate.read.scope import Scope, as_array
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.complete import fill, stored_type
from pymc_conjugate.results.tree import SAMPLE_DIMS
from pymc_conjugate.workers import Workers


class _Overflow(Exception):
    pass


def _stored(posterior: xr.Dataset, name: str) -> Array:
    return posterior[name].transpose(*SAMPLE_DIMS, ...).values


def _inputs(posterior: xr.Dataset, variables: Sequence[Variable]) -> tuple[Scope, Point]:
    """As in PyMC, a variable that is reused has the shape that was stored."""
    scope, given = Scope(), {}
    for var in variables:
        values = _stored(posterior, var.name)
        lengths = zip(var.type.shape, values.shape[2:])
        if values.ndim != var.ndim + 2 or any(n not in (None, m) for n, m in lengths):
            raise Declined(f"the draws of '{var.name}' do not have its shape")
        values = as_array(values.astype(var.dtype, copy=False))
        scope[var] = core.variable(var.name, values[0, 0])
        given[scope[var]] = values
    return scope, given


def draw(
    decisions: Decisions,
    posterior: xr.Dataset,
    model: pm.Model,
    workers: Workers,
    rng: Rng,
) -> dict[str, Array]:
    """Raises `ValueError` or `Declined` where the model cannot be evaluated."""
    plain = without_xtensors(model)
    inputs = [plain[name] for name in decisions.inputs]
    outputs = [plain[name] for name in decisions.computed]
    scope, given = _inputs(posterior, inputs)
    scope.check_bounds = model.check_bounds

    def run(exprs: list[Expr], watched: bool) -> dict[str, Array]:
        program = Program(exprs)

        def compute(point: Point, own_rng: Rng, draws: int) -> list[Array]:
            results, overflowed = program.watched(point, draws, own_rng)
            if watched and (overflowed or not all(np.isfinite(r).all() for r in results)):
                raise _Overflow
            return results

        named = {v.name: (x, stored_type(x, v.dtype)) for v, x in zip(outputs, exprs)}
        used = {v: values for v, values in given.items() if v in program.inputs}
        shape = posterior.sizes["chain"], posterior.sizes["draw"]
        return fill(named, compute, used, shape, (program.width, program.cost), workers, rng)

    traced = []
    for var in outputs:
        with blaming(var.name):
            traced += trace([var], scope)
    arrays = None
    with suppress(_Overflow, ValueError):  # such as NumPy's refusal of a parameter that is NaN
        arrays = run(traced, watched=True)
    if arrays is None:
        copies = {var: var.type() for var in inputs}
        scope |= {new: scope[old] for old, new in copies.items()}
        arrays = run(stabilised([substitute(var, copies) for var in outputs], scope), watched=False)
    done = min((x.shape[1] for x in arrays.values()), default=None)  # after an interruption
    return {
        name: arrays[name] if name in arrays else _stored(posterior, name)[:, :done].copy()
        for name in decisions.returned
    }
