"""From a model to checked parts, leaving to MCMC whatever any stage declines."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import (
    ConjugacyCheckWarning,
    Declined,
    InvalidModelError,
    warn_of_internal_error,
)
from pymc_conjugate.graph.core import Expr
from pymc_conjugate.plan.choose import Chooser
from pymc_conjugate.plan.methods import Purpose, choose_method
from pymc_conjugate.plan.structure import Structure, connected, new_products, variables_of
from pymc_conjugate.plan.verify import discrepancy
from pymc_conjugate.read.checks import check_inputs
from pymc_conjugate.read.network import Factor, Network, quoted
from pymc_conjugate.read.possible import never_finite, require_possible
from pymc_conjugate.workers import collector_paused


@dataclass
class Analysis:
    """How a model will be fitted. `network` is None if the model could not be read.

    `reasons` says, by name, why a variable that has a conjugate prior was left to MCMC.
    `failure` is the error, if the analysis ended in one that it did not expect.
    """

    model: Any
    network: Any = None
    parts: list[Part] = field(default_factory=list)
    barren: list[Factor] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    failure: Exception | None = None

    @property
    def gains(self) -> bool:
        """Whether this library has anything to add to `pm.sample`."""
        if self.network is None:
            return False
        return any(part.eliminated for part in self.parts) or not any(
            part.sampled for part in self.parts
        )


def _split(structure: Structure, chooser: Chooser) -> list[Part]:
    families, messages = chooser.choose()
    owner = structure.network.owner
    links = [[f, *(owner[v] for v in variables_of(f))] for f in structure.factors]
    links += [message.factors for message in messages]
    parts = [Part(chooser.products, factors) for factors in connected(structure.factors, links)]
    home = {factor: part for part in parts for factor in part.factors}
    for message in messages:
        home[message.factors[0]].messages.append(message)
    for factor, family in families.items():
        home[factor].families[factor] = family
    for part in parts:
        gone = set(part.eliminated)
        part.sampled = [f for f in part.factors if f.free and f.value not in gone]
    return parts


def require_defined(part: Part) -> None:
    """Each closed form must exist: surely if it is fixed, and else at some typical point."""
    for block in part.blocks:
        block.require_identified()
    for update in part.updates:
        ratio = update.log_ratio
        if update.family.natural and any(
            not p.deps and (p.value <= 0).any() for p in update.posterior
        ):
            raise InvalidModelError(
                f"The posterior of '{update.factor.name}' is improper: the data are too few, or "
                f"vary too little, for its {update.factor.dist.name} prior."
            )
        if np.isfinite(ratio.value):
            continue
        if not ratio.deps or np.isnan(ratio.value):
            raise Declined("its closed form does not hold for these data", [update.variable])


def _require_children(structure: Structure) -> None:
    for factor in structure.free:
        if (
            factor.dist.key is pm.HalfFlat
            and factor.keeps_support
            and not structure.children[factor.value]
        ):
            raise InvalidModelError(
                f"The posterior is improper: no data depend on '{factor.name}', whose prior is flat."
            )


def _settle(part: Part, purpose: Purpose) -> None:
    try:
        require_defined(part)
        part.method = choose_method(part, purpose)
        gap = discrepancy(part) if part.eliminated else None
    except Declined as refusal:
        raise Declined(str(refusal), refusal.variables or part.eliminated) from None
    part.release()
    if gap is not None:
        warnings.warn(
            f"The closed form for {quoted(part.eliminated)} differs from the model's own log density "
            f"by {gap:.3g}, so it is not used. Unless a rule of your own is at fault, please report this.",
            ConjugacyCheckWarning,
            stacklevel=5,
        )
        raise Declined(
            "its closed form failed the check against the model's log density", part.eliminated
        )


def _plan(analysis: Analysis, kept: dict[Expr, str], purpose: Purpose, proven: bool) -> None:
    products = new_products(analysis.network)
    settled: dict[tuple[Any, ...], Part] = {}
    while True:
        structure = Structure(analysis.network, kept, products.ranges if proven else None)
        _require_children(structure)
        chooser, refusals = Chooser(structure, products, kept), []
        try:
            parts = _split(structure, chooser)
        except Declined as refusal:
            parts, refusals = [], [refusal]
        for i, part in enumerate(parts):
            key = (*part.factors, *part.eliminated)
            try:
                if key not in settled:
                    _settle(part, purpose)
                parts[i] = settled.setdefault(key, part)
            except Declined as refusal:
                refusals.append(refusal)
        if not refusals:
            analysis.parts, analysis.barren = parts, structure.barren
            analysis.reasons = {x.name: reason for x, reason in (chooser.reasons | kept).items()}
            return
        new = {x: str(refusal) for refusal in refusals for x in refusal.variables if x not in kept}
        if not new:
            raise refusals[0]
        kept = kept | new


def named_to_keep(model: Any, keep: str | Iterable[Any]) -> dict[str, str]:
    names = [getattr(item, "name", item) for item in ([keep] if isinstance(keep, str) else keep)]
    free = [rv.name for rv in model.free_RVs]
    for name in names:
        if name not in free:
            raise ValueError(
                f"`keep` names '{name}', which is not a free variable. Those are: {', '.join(free)}."
            )
    return dict.fromkeys(names, "it is named in `keep`")


def _unless_possible(network: Network, error: InvalidModelError) -> None:
    """PyMC decides what is valid. A factor that only our own table refuses is left to PyMC."""
    factor = network.factors.get(error.variable or "")
    if factor is None or factor.dist.key is None or never_finite(factor, tries=3).any():
        raise error
    factor.forget_distribution()


def _analysed(
    model: Any, network: Network, keep: Mapping[str, str], purpose: Purpose, proven: bool
) -> Analysis:
    for deterministic in model.deterministics:
        network.expression(deterministic.name)
    kept = {network.factors[name].value: reason for name, reason in keep.items()}
    analysis = Analysis(model, network)
    while True:
        try:
            for factor in network.factors.values():
                check_inputs(factor)
            require_possible(f for f in network.factors.values() if _is_constant(f))
            _plan(analysis, kept, purpose, proven)
        except InvalidModelError as error:
            _unless_possible(network, error)
        else:
            return analysis


def require_possible_data(analysis: Analysis) -> None:
    """Refuse data for which PyMC would find no start. The check has vouched for consumed factors."""
    initvals = analysis.model.rvs_to_initial_values.values()
    if not any(isinstance(value, str | Variable) for value in initvals):
        for part in analysis.parts:
            require_possible(f for f in part.factors if f not in part.consumed)


def _is_constant(factor: Factor) -> bool:
    return not factor.free and not factor.parents


@collector_paused()
def analyse(
    model: Any,
    keep: Mapping[str, str] | None = None,
    purpose: Purpose = "sample",
    draws_barren: bool = False,
    warn: bool = True,
    read: Callable[[pm.Model], Network] = Network,
) -> Analysis:
    """`keep` gives variables that must be left to MCMC, with the reason.

    `draws_barren` promises that the barren variables will be drawn, which shows whether they
    confine their parents, so that no proof is needed. Unless `warn`, the caller reports a failure.
    """
    try:
        return _analysed(model, read(model), keep or {}, purpose, proven=not draws_barren)
    except (InvalidModelError, ConjugacyCheckWarning):
        raise
    except Declined as refusal:
        failure, reason = None, str(refusal)
    except Exception as error:  # whatever PyMC can fit must still be fitted
        failure, reason = error, f"the model could not be analysed ({error!r})"
        if warn:
            warn_of_internal_error(error, "Nothing in this model is solved exactly.")
    return Analysis(model, reasons={rv.name: reason for rv in model.free_RVs}, failure=failure)
