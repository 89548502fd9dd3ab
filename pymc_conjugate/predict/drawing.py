"""Ask PyMC what a prediction reuses and redraws, and then compute that for all draws at once.

PyMC predicts one draw, with only the function that it would compile replaced. So it also gives its
own warnings and refusals.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Rng
from pymc_conjugate.predict.graphs import computed_at, draws_of
from pymc_conjugate.read import snapshot, without_xtensors
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.workers import Workers


class Decisions(NamedTuple):
    """Of the `returned` variables, some are `computed` from the stored `inputs`, and the rest copied."""

    returned: list[str]
    computed: list[str]
    inputs: list[str]


def ask_pymc(
    call: Callable[..., Iterable[str]], model: pm.Model, keywords: Mapping[str, object]
) -> Decisions:
    """`call` is one of PyMC's predictive samplers, set to make one draw."""
    computed: list[str] = []
    reused: list[str] = []

    def note(outputs: Sequence[Variable], inputs: Sequence[Variable], **_: object) -> object:
        computed.extend(var.name for var in outputs)
        reused.extend(var.name for var in inputs)
        return pytensor.function([], [pt.constant(0) for _ in outputs], Mode("py", None))

    watched = snapshot(model)
    watched.compile_fn = note
    returned = call(model=watched, return_inferencedata=False, **keywords)
    return Decisions(list(returned), computed, reused)


def draw(
    decisions: Decisions, posterior: xr.Dataset, model: pm.Model, workers: Workers, rng: Rng
) -> Arrays:
    """Raises `ValueError` or `Declined` where the model cannot be evaluated."""
    plain = without_xtensors(model)
    inputs = [plain[name] for name in decisions.inputs]
    outputs = {name: plain[name] for name in decisions.computed}
    arrays = computed_at(outputs, inputs, posterior, model.check_bounds, workers, rng)
    done = min((x.shape[1] for x in arrays.values()), default=None)  # after an interruption
    return {
        name: arrays[name] if name in arrays else draws_of(posterior, name)[:, :done].copy()
        for name in decisions.returned
    }
