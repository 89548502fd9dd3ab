"""Ask PyMC what a prediction reuses and redraws, and then compute that for all draws at once.

PyMC predicts one draw, with only the function that it would compile replaced. So it also gives its
own warnings and refusals.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, core
from pymc_conjugate.read import Scope, as_array, blaming, snapshot, substitute, without_xtensors
from pymc_conjugate.read.density import stabilised
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.filling import Arrays, Derived, fill, stored_type
from pymc_conjugate.results.tree import SAMPLE_DIMS, shape_of
from pymc_conjugate.workers import Workers


class Decisions(NamedTuple):
    """Of the `returned` variables, some are `computed` from the stored `inputs`, and the rest copied."""

    returned: list[str]
    computed: list[str]
    inputs: list[str]


def ask_pymc(
    trace: xr.DataTree | xr.Dataset, model: pm.Model, keywords: Mapping[str, object]
) -> Decisions:
    """`trace` holds one draw."""
    computed: list[str] = []
    reused: list[str] = []

    def note(outputs: Sequence[Variable], inputs: Sequence[Variable], **_: object) -> object:
        computed.extend(var.name for var in outputs)
        reused.extend(var.name for var in inputs)
        return pytensor.function([], [pt.constant(0) for _ in outputs], Mode("py", None))

    watched = snapshot(model)
    watched.compile_fn = note
    keywords = {**keywords, "progressbar": False, "return_inferencedata": False}
    returned = pm.sample_posterior_predictive(trace, watched, **keywords)
    return Decisions(list(returned), computed, reused)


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
    decisions: Decisions, posterior: xr.Dataset, model: pm.Model, workers: Workers, rng: Rng
) -> Arrays:
    """Raises `ValueError` or `Declined` where the model cannot be evaluated."""
    plain = without_xtensors(model)
    inputs = [plain[name] for name in decisions.inputs]
    outputs = [plain[name] for name in decisions.computed]
    scope, given = _inputs(posterior, inputs)
    scope.check_bounds = model.check_bounds

    def stable() -> list[Expr]:
        copies = {var: var.type() for var in inputs}
        scope.update({new: scope[old] for old, new in copies.items()})
        return stabilised([substitute(var, copies) for var in outputs], scope)

    traced = []
    for var in outputs:
        with blaming(var.name):
            traced += trace([var], scope)
    named = {v.name: (x, stored_type(x, v.dtype)) for v, x in zip(outputs, traced)}
    arrays = fill(named, Derived(Program(traced), stable), given, shape_of(posterior), workers, rng)
    done = min((x.shape[1] for x in arrays.values()), default=None)  # after an interruption
    return {
        name: arrays[name] if name in arrays else _stored(posterior, name)[:, :done].copy()
        for name in decisions.returned
    }
