"""Summarise one batch, many batches, or the partitions of a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pymc_conjugate.closed.recipe import Recipe
from pymc_conjugate.closed.summary import Summary, total
from pymc_conjugate.optional import require

_FAN_IN = 8


def _by_dask(recipe: Recipe, frame: Any) -> Summary:
    dask = require("dask", "dask")
    recipe.reader.check_names(frame.columns)
    shared = dask.delayed(recipe, traverse=False)
    level = [dask.delayed(Recipe.summarise)(shared, partition) for partition in frame.to_delayed()]
    while len(level) > 1:
        level = [dask.delayed(total)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
    return level[0].compute()


def summaries(recipe: Recipe, data: Any) -> Iterator[Summary]:
    if hasattr(data, "to_delayed"):
        yield _by_dask(recipe, data)
        return
    for batch in [data] if isinstance(data, Mapping | pd.DataFrame) else data:
        if not isinstance(batch, Mapping | pd.DataFrame):
            raise TypeError(
                f"A batch must map names to values, such as {{'y': values}}, but is a {type(batch).__name__}."
            )
        yield recipe.summarise(batch)
