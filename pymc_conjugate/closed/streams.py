"""Summarise one batch, many batches, or the partitions of a Dask DataFrame."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from pymc_conjugate.closed.alignment import Values
from pymc_conjugate.closed.batch import Reader
from pymc_conjugate.eliminate import Part, Statistics, Summary
from pymc_conjugate.errors import explained, require
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.read.auxiliary import Half
from pymc_conjugate.results.tree import Labels

type NewData = Mapping[str, Values] | pd.DataFrame
type Summaries = dict[int, Summary]
"""By the position of each term. Observations that are in none have a constant, under -1."""

_FAN_IN = 8


def added(batches: Sequence[Summaries]) -> Summaries:
    """The sum, taken in pairs so that many small summaries cost no more than their number."""
    if len(batches) <= 1:
        return batches[0] if batches else {}
    first, second = added(batches[: len(batches) // 2]), added(batches[len(batches) // 2 :])
    return first | {i: first[i] + more if i in first else more for i, more in second.items()}


def _constant(factors: Iterable[Factor]) -> Statistics:
    return Statistics(sum(float(factor.safe_logp.value.sum()) for factor in factors))


def _key(factor: Factor) -> tuple[str, str]:
    """The two halves of a hurdle share its name."""
    return factor.name, factor.dist.name if isinstance(factor, Half) else ""


class Summariser:
    """For the exact `parts` of a model. It holds none of their graphs, so that it can be pickled."""

    def __init__(self, network: Network, parts: Sequence[Part], labels: Labels) -> None:
        self.reader = Reader(network, [f.name for part in parts for f in part.factors], labels)
        self._families = {z: family for part in parts for z, family in part.families.items()}
        terms = [term for part in parts for term in part.terms]
        self._recipes = [(t.recipe, [_key(f) for f in t.factors if not f.free]) for t in terms]

    def of_model(self, parts: Sequence[Part]) -> Summaries:
        terms = (term for part in parts for term in part.terms)
        found = dict(enumerate(term.summary(self._families) for term in terms))
        return found | {-1: _constant(f for part in parts for f in part.rest)}

    def of_batch(self, batch: NewData) -> Summaries:
        found: Summaries = {}
        with explained("The model is not conjugate for this batch"):
            network, observed = self.reader.factors(dict(batch.items()))
            factors = {_key(factor): factor for factor in observed}
            for i, (recipe, keys) in enumerate(self._recipes):
                if recipe and (own := [factors.pop(key) for key in keys if key in factors]):
                    found[i] = recipe(own, network).summary(self._families)
        return found | {-1: _constant(factors.values())}

    def _by_dask(self, frame: pd.DataFrame) -> Summaries:
        delayed = require("dask", "dask").delayed
        self.reader.check_names(frame.columns)
        shared = delayed(self, traverse=False)
        level = [delayed(Summariser.of_batch)(shared, piece) for piece in frame.to_delayed()]
        while len(level) > 1:
            level = [delayed(added)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        return level[0].compute()

    def of(self, data: NewData | Iterable[NewData]) -> Iterator[Summaries]:
        if hasattr(data, "to_delayed"):
            yield self._by_dask(data)
            return
        for batch in [data] if isinstance(data, Mapping | pd.DataFrame) else data:
            if not isinstance(batch, Mapping | pd.DataFrame):
                raise TypeError(
                    "A batch must map names to values, such as {'y': values}, "
                    f"but is a {type(batch).__name__}."
                )
            yield self.of_batch(batch)


def holding(parts: Sequence[Part], summaries: Summaries) -> list[Part]:
    """`parts`, with the summarised data in place of their own."""
    own = (summaries[i] for i in itertools.count())
    return [replace(part, terms=[t.holding(next(own)) for t in part.terms]) for part in parts]
