"""Ask PyMC what a prediction reuses and redraws, by letting it predict one draw.

It then also gives its own warnings and refusals. Only the function that it would compile is replaced.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pymc_conjugate.read.clone import snapshot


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
    returned = pm.sample_posterior_predictive(
        trace, watched, **keywords, progressbar=False, return_inferencedata=False
    )
    return Decisions(list(returned), computed, reused)
