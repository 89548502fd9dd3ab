"""Summarise one batch, many batches, or the partitions of a Dask DataFrame."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from pymc_conjugate.closed.alignment import Values
from pymc_conjugate.closed.batch import Reader
from pymc_conjugate.eliminate import Part, Statistics, Summary, Term
from pymc_conjugate.errors import Declined, NotConjugateError, explained, require
from pymc_conjugate.graph import Array
from pymc_conjugate.plan import FitPlan
from pymc_conjugate.read import Factor
from pymc_conjugate.read.auxiliary import Half
from pymc_conjugate.read.checks import check_inputs
from pymc_conjugate.read.missing import without_rows
from pymc_conjugate.reduce import pieces_of
from pymc_conjugate.reduce.reading import cells_of
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules.mixtures import halves

type NewData = Mapping[str, Values] | pd.DataFrame
type Summaries = dict[str, Summary]
"""By `key_of` for each exact term, and by their name and links for the cells of other data."""
REST = "rest"
"""The key of the constant that observations in an exact part have, if they are in no term."""

_FAN_IN = 8


def added(batches: Sequence[Summaries]) -> Summaries:
    """The sum, taken in pairs so that many small summaries cost no more than their number."""
    if len(batches) <= 1:
        return batches[0] if batches else {}
    first = added(batches[: len(batches) // 2])
    second = added(batches[len(batches) // 2 :])
    return first | {i: first[i] + more if i in first else more for i, more in second.items()}


def _constant(factors: Iterable[Factor]) -> Statistics:
    return Statistics(sum(float(factor.safe_logp.value.sum()) for factor in factors))


def _key(factor: Factor) -> tuple[str, str]:
    """The two halves of a hurdle share its name."""
    return factor.name, factor.dist.name if isinstance(factor, Half) else ""


def key_of(term: Term) -> str:
    latents = [x.name for x in (*term.variables, *term.conjugates)]
    return json.dumps([sorted(map(_key, term.factors)), latents])


def _seen_rows(factor: Factor, missing: Array | None) -> Factor:
    own = factor if missing is None else without_rows(factor, missing)
    check_inputs(own)
    return own


def _halves_or_whole(factor: Factor, missing: Array | None) -> list[Factor]:
    own = halves(factor, missing)
    return [_seen_rows(factor, missing)] if own == [factor] else own


def _is_dasks(data: object) -> bool:
    return hasattr(data, "to_delayed")


class Summariser:
    """For the data of a plan's model. It holds none of their graphs, so that it can be pickled.

    Attributes
    ----------
    exact
        The names of the factors that are in a part with a closed form.
    unreduced
        For each other observed variable whose data have no summary, why not.
    """

    def __init__(self, plan: FitPlan, labels: Labels, unreduced: Mapping[str, str]) -> None:
        parts, self.unreduced = plan.exact_parts, dict(unreduced)
        self.reader = Reader(plan.network, [f.name for p in plan.parts for f in p.factors], labels)
        self.exact = {factor.name for part in parts for factor in part.factors}
        self.pieces = pieces_of(plan.network.model)
        self._families = {z: family for part in parts for z, family in part.families.items()}
        self._recipes = {
            key_of(term): (term.recipe, [_key(f) for f in term.factors if not f.free])
            for part in parts
            for term in part.terms
        }

    def _cells(self, factor: Factor, missing: Array | None = None) -> Summaries:
        cells = cells_of(factor, self.pieces, missing)
        return {json.dumps([cells.name, cells.kind, cells.links]): cells}

    def of_model(self, plan: FitPlan) -> Summaries:
        """This also finds what is `unreduced`."""
        terms = (term for part in plan.exact_parts for term in part.terms)
        found = {key_of(term): term.summary(self._families) for term in terms}
        for factor in (f for f in plan.network.observed if f.name not in self.exact):
            try:
                found |= self._cells(factor)
            except Declined as refusal:
                self.unreduced[factor.name] = str(refusal)
        return found | {REST: _constant(f for part in plan.exact_parts for f in part.rest)}

    def _of_batch(self, batch: Mapping[str, Values]) -> Summaries:
        for name in (name for name in self.reader.observed_in(batch) if name in self.unreduced):
            raise NotConjugateError(no_summary(name, self.unreduced[name]))
        found: Summaries = {}
        with explained("The model is not conjugate for this batch"):
            network, observed, missing = self.reader.factors(dict(batch.items()))
            exact = (f for f in observed if f.name in self.exact)
            factors = {
                _key(own): own for f in exact for own in _halves_or_whole(f, missing.get(f.name))
            }
            for key, (recipe, keys) in self._recipes.items():
                if recipe and (own := [factors.pop(k) for k in keys if k in factors]):
                    found[key] = recipe(own, network).summary(self._families)
        for factor in (f for f in observed if f.name not in self.exact):
            try:
                if _seen_rows(factor, missing.get(factor.name)).size:
                    found |= self._cells(factor, missing.get(factor.name))
            except Declined as refusal:
                raise NotConjugateError(no_summary(factor.name, str(refusal))) from None
        return found | {REST: _constant(factors.values())}

    def batches(self, data: NewData | Iterable[NewData]) -> Iterator[NewData]:
        """A Dask DataFrame is one. Frames keep only the columns that the model names."""
        is_one = isinstance(data, Mapping | pd.DataFrame) or _is_dasks(data)
        batch: pd.DataFrame
        for batch in [data] if is_one else data:
            if isinstance(batch, pd.DataFrame) or _is_dasks(batch):
                yield batch[self.reader.used_columns(batch.columns)]
            elif isinstance(batch, Mapping):
                yield batch
            else:
                raise TypeError(
                    "A batch must map names to values, such as {'y': values}, "
                    f"but is a {type(batch).__name__}."
                )

    def new_labels(self, batch: pd.DataFrame) -> dict[str, pd.Index]:
        """By dim. For Dask, this takes a pass of its own over the columns that may have any."""
        indexes = self.reader.indexes
        if not _is_dasks(batch):
            return indexes.new_labels(batch)
        names = [n for n in batch.columns if indexes.may_have_labels(n, batch.dtypes[n])]
        distinct = (batch[name].drop_duplicates(split_out=1) for name in names)
        return indexes.new_labels(dict(zip(names, require("dask", "dask").compute(*distinct))))

    def of(self, batch: pd.DataFrame) -> Summaries:
        if not _is_dasks(batch):
            return self._of_batch(batch)
        delayed = require("dask", "dask").delayed
        of_partition = partial(delayed(Summariser._of_batch), delayed(self, traverse=False))
        level = [of_partition(piece) for piece in batch.to_delayed()]
        while len(level) > 1:
            level = [delayed(added)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        return level[0].compute()


def no_summary(name: str, why: str) -> str:
    return f"The data of '{name}' reduce to no summary, as {why}. Fit all the data at once."


def holding(parts: Sequence[Part], summaries: Summaries) -> list[Part]:
    """`parts`, with the summarised data in place of their own."""
    return [replace(p, terms=[t.holding(summaries[key_of(t)]) for t in p.terms]) for p in parts]
