"""From a model to a plan. Whatever any stage declines, before or during a fit, makes a new one."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pymc as pm

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import (
    ConjugacyCheckWarning,
    Declined,
    InvalidModelError,
    warn_of_internal_error,
)
from pymc_conjugate.graph import Expr
from pymc_conjugate.infer import Unreliable
from pymc_conjugate.match import Products
from pymc_conjugate.plan.choose import choose_parts
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.plan.methods import Choice, Purpose, choose_method
from pymc_conjugate.plan.structure import Structure
from pymc_conjugate.plan.verify import discrepancy, require_no_gap
from pymc_conjugate.read import Network, quoted
from pymc_conjugate.read.checks import check_inputs, never_finite, require_possible
from pymc_conjugate.workers import collector_paused


class _Misread(Declined):
    """Our table of facts refuses a factor that PyMC's density allows."""


class Request(NamedTuple):
    keep: Mapping[str, str] = {}
    """Variables that must be left to MCMC, with the reason."""
    purpose: Purpose = Purpose.SAMPLE
    draws_barren: bool = False
    """A promise to draw the barren variables, which shows whether they confine their parents."""
    read: Callable[..., Network] = Network


@dataclass(frozen=True)
class _Setbacks:
    """By name and with the reason: what is not eliminated, what only PyMC may sample, and what
    only PyMC's density describes. Each grows, so that planning comes to an end."""

    kept: dict[str, str]
    handed_over: dict[str, str] = field(default_factory=dict)
    opaque: dict[str, str] = field(default_factory=dict)
    given_up: str | None = None

    def after(self, refusal: Declined) -> Self:
        if isinstance(refusal, Unreliable):
            new = replace(self, handed_over=refusal.reasons | self.handed_over)
        elif isinstance(refusal, _Misread):
            new = replace(self, opaque=refusal.reasons | self.opaque)
        else:
            new = replace(self, kept=refusal.reasons | self.kept)
        return new if new != self else replace(self, given_up=str(refusal))


def _require_children(structure: Structure) -> None:
    for factor in structure.free:
        is_flat = factor.dist.key is pm.HalfFlat and factor.keeps_support
        if is_flat and not structure.children[factor.value]:
            raise InvalidModelError(
                f"The posterior is improper: no data depend on '{factor.name}', whose prior is flat."
            )


def _checked_choice(part: Part, purpose: Purpose, kept: Collection[Expr]) -> Choice:
    part.require_defined()
    choice = chosen, method, *_ = choose_method(part, purpose, kept)
    if chosen.eliminated:
        gap = discrepancy(chosen, method is None or method.uses_marginal)
        require_no_gap(gap, f"The closed form for {quoted(chosen.eliminated)}", "closed form")
    chosen.release()
    return choice


class _Planner:
    """Keeps the model's reading, and the parts that have passed, from one plan to the next."""

    def __init__(self, model: pm.Model, request: Request) -> None:
        self.model, self.request = model, request
        self._opaque: Mapping[str, str] | None = None

    def _read(self, opaque: Mapping[str, str]) -> None:
        self.network = network = self.request.read(self.model, opaque=opaque)
        for deterministic in self.model.deterministics:
            network.expression(deterministic.name)
        for factor in network.factors.values():
            check_inputs(factor)
        require_possible(f for f in network.factors.values() if not f.variables)
        self._opaque, self._products = opaque, Products(network.ranges)
        self._passed: dict[Hashable, Choice] = {}

    def _settled(self, parts: Sequence[Part], kept: Collection[Expr]) -> list[Choice]:
        """Raises for all the parts that fail at once, since there may be thousands."""
        keys = [(*part.factors, *part.eliminated) for part in parts]
        refusal = Declined("")
        for key, part in zip(keys, parts):
            try:
                if key not in self._passed:
                    self._passed[key] = _checked_choice(part, self.request.purpose, kept)
            except Declined as own:
                refusal.args = own.args
                refusal.reasons |= own.reasons or own.about(part.eliminated).reasons
        if str(refusal):
            raise refusal
        return [self._passed[key] for key in keys]

    def _plan(self, setbacks: _Setbacks) -> FitPlan:
        if setbacks.opaque != self._opaque:
            self._read(setbacks.opaque)
        kept = {self.network.factors[name].value for name in setbacks.kept}
        proofs = None if self.request.draws_barren else self.network.ranges
        structure = Structure(self.network, kept, proofs)
        _require_children(structure)
        parts, reasons = choose_parts(structure, self._products, kept)
        choices, methods = self._settled(parts, kept), {}
        named = {x.name: why for x, why in reasons.items()} | setbacks.kept
        for part, method, obstacle, _ in choices:
            names = [factor.name for factor in part.sampled]
            if method and setbacks.handed_over.keys().isdisjoint(names):
                methods[part] = method
            for name in names if obstacle else ():
                named[name] = ", and ".join(filter(None, [named.get(name), obstacle]))
        parts = [choice.part for choice in choices]
        named = named | setbacks.handed_over
        budgets = {choice.part: choice.budget for choice in choices}
        return FitPlan(self.model, self.network, parts, methods, structure.barren, named, budgets)

    def _nothing(self, reason: str, failure: Exception | None = None) -> FitPlan:
        reasons = {rv.name: reason for rv in self.model.free_RVs}
        return FitPlan(self.model, reasons=reasons, failure=failure)

    @collector_paused()
    def plan(self, setbacks: _Setbacks) -> FitPlan:
        if setbacks.given_up is not None:
            return self._nothing(setbacks.given_up)
        try:
            return self._plan(setbacks)
        except InvalidModelError as error:  # PyMC decides what is valid
            factor = self.network.factors[error.variable] if error.variable else None
            if factor is None or factor.dist.key is None or never_finite(factor, tries=3).any():
                raise
            raise _Misread(str(error), [factor]) from None
        except Declined, ConjugacyCheckWarning:
            raise
        except Exception as error:  # whatever PyMC can fit must still be fitted
            return self._nothing(f"the model could not be analysed ({error!r})", error)


def follow[Result](model: pm.Model, request: Request, use: Callable[[FitPlan], Result]) -> Result:
    """Plan, and `use` the plan. If either raises `Declined`, do both again with that ruled out."""
    planner = _Planner(model, request)
    setbacks = _Setbacks(dict(request.keep))
    while True:
        try:
            return use(planner.plan(setbacks))
        except Declined as refusal:
            if setbacks.given_up is not None:
                raise
            setbacks = setbacks.after(refusal)


def make_plan(model: pm.Model, request: Request | None = None) -> FitPlan:
    plan = follow(model, request or Request(), lambda plan: plan)
    if plan.failure is not None:
        warn_of_internal_error(plan.failure, "Nothing in this model is solved exactly.")
    return plan


def collapsing_plan(model: pm.Model | None, keep: str | Iterable[str] = ()) -> FitPlan:
    """The plan that integrates out all it can. Raises if the model cannot be read."""
    model = pm.modelcontext(model)
    plan = make_plan(model, Request(named_to_keep(model, keep), Purpose.COLLAPSE))
    return replace(plan, reading=plan.network)  # which raises if there is none


def named_to_keep(model: pm.Model, keep: str | Iterable[str]) -> dict[str, str]:
    names = [getattr(item, "name", item) for item in ([keep] if isinstance(keep, str) else keep)]
    free = [rv.name for rv in model.free_RVs]
    for name in names:
        if name not in free:
            raise ValueError(
                f"`keep` names '{name}', which is not a free variable. Those are: {', '.join(free)}."
            )
    return dict.fromkeys(names, "it is named in `keep`")
