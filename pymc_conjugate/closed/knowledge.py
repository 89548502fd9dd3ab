"""What a `Posterior` holds: a model as it once was, and the summaries of the data since."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Self

import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_conjugate.closed import growth
from pymc_conjugate.closed.streams import NewData, Summaries, Summariser, added, holding
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined, InvalidModelError, NotConjugateError, explained
from pymc_conjugate.graph import Array, Expr, as_expr
from pymc_conjugate.plan import FitPlan, Purpose, Request, collapsing_plan, make_plan
from pymc_conjugate.read import Network, snapshot
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.workers import log

type Origin = Literal["model", "update", "prior"]  # which data have been seen


def _planned(
    model: pm.Model, fixed: Mapping[Variable, Array], like: Mapping[Variable, Expr] | None = None
) -> FitPlan:
    read = partial(Network, fixed=fixed, like=like)
    return make_plan(model, Request(purpose=Purpose.COLLAPSE, read=read))


@dataclass(frozen=True)
class Knowledge:
    plan: FitPlan
    summariser: Summariser
    seen: Summaries
    labels: Labels
    origin: Origin

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        plan = collapsing_plan(snapshot(model))
        labels = Labels(plan.model)
        summariser = Summariser(plan, labels, {})
        return cls(plan, summariser, summariser.of_model(plan), labels, "model")

    def __reduce__(self) -> tuple[Callable[..., Knowledge], tuple[object, ...]]:
        return _restored, (self.summariser, self.seen, self.labels, self.origin)

    @cached_property
    def exact_parts(self) -> list[Part]:
        """With all the data that have been seen."""
        return holding(self.plan.exact_parts, self.seen)

    def without_data(self) -> Self:
        return replace(
            self, seen={key: x.emptied() for key, x in self.seen.items()}, origin="prior"
        )

    def with_coords(self, coords: Mapping[str, Array]) -> Self:
        """With the same summaries, which are then the caller's to replace."""
        reader = self.summariser.reader
        labels = self.labels.updated(coords, None)
        lengths = {labels.lengths[dim]: as_expr(len(x)).value for dim, x in coords.items()}
        try:
            Network(reader.model, fixed=reader.fixed | lengths)  # a planner would fall back instead
        except ValueError as error:
            raise Declined(f"the model does not allow another number of groups ({error})") from None
        plan = _planned(reader.model, reader.fixed | lengths)
        summariser = Summariser(plan, labels, self.summariser.unreduced)
        return replace(self, plan=plan, summariser=summariser, labels=labels)

    def _with_groups(self, dim: str, new: pd.Index) -> Self:
        old, pieces = self.plan.network, self.summariser.pieces
        try:
            growth.require_free_length(old, self.labels, dim)
            grown = self.with_coords({dim: growth.extended(self.labels.coords[dim], new)})
            growth.require_old_unchanged(old, grown.plan.network, pieces)
            seen = growth.carried_over(self.seen, self.plan, grown.plan, pieces)
        except Declined as refusal:
            raise InvalidModelError(
                f"The batch has {new[0]!r}, which is no label of '{dim}'. It cannot be added, as "
                f"{refusal}. Build the model with all of its groups."
            ) from None
        log.info("Adding %d to the labels of '%s', beginning with %r.", len(new), dim, new[0])
        return replace(grown, seen=seen)

    def _with_batch(self, batch: NewData) -> Self:
        now = self
        for dim, new in self.summariser.new_labels(batch).items():
            now = now._with_groups(dim, new)
        with explained("The batches reduce to no summary", "Fit all the data at once."):
            return replace(now, seen=added([now.seen, now.summariser.of(batch)]))

    def updated(self, data: NewData | Iterable[NewData]) -> Self:
        from_prior = self.origin == "prior"
        for potential in self.plan.network.model.potentials if from_prior else ():
            raise NotConjugateError(
                f"`prior` leaves out the Potential '{potential.name}', which no batch can put back. "
                "Update the posterior of a model with no observations instead."
            )
        now = replace(self, origin="prior" if from_prior else "update")
        for batch in self.summariser.batches(data):
            now = now._with_batch(batch)
        with explained("The updated posterior has no closed form"):
            for part in now.exact_parts:
                part.require_defined()
        return now


def _restored(summariser: Summariser, seen: Summaries, labels: Labels, origin: Origin) -> Knowledge:
    reader = summariser.reader
    return Knowledge(
        _planned(reader.model, reader.fixed, reader.variables), summariser, seen, labels, origin
    )
