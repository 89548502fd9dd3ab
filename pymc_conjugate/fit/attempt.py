"""Fit a model by its plan, or else leave it to `pm.sample`."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import pymc as pm
import xarray as xr

from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.fit.keywords import doubtful_keyword
from pymc_conjugate.fit.options import Options
from pymc_conjugate.fit.run import Fit, pymc_sample
from pymc_conjugate.plan import FitPlan, Purpose, Request, follow, named_to_keep
from pymc_conjugate.results.complete import stored_names
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.workers import log


class _LeftToPyMC(NamedTuple):
    why: str
    failure: Exception | None = None


def _attempt(fit: Fit, plan: FitPlan) -> xr.DataTree | _LeftToPyMC:
    options = fit.options
    why = plan.why_unread if plan.reading is None else "`explain` says why"
    if plan.gains:
        options.validate()
        stored_names(plan.model, options["var_names"])
        if keyword := doubtful_keyword(options, plan.network):
            return _LeftToPyMC(f"only PyMC can judge this `{keyword}`")
    try:
        if not options["initvals"]:
            plan.require_possible_data()
        return fit.of(plan, Labels(plan.model)) if plan.gains else _LeftToPyMC(why, plan.failure)
    except Declined, InvalidModelError, MemoryError, Warning:
        raise
    except Exception as error:  # whatever PyMC can fit must still be fitted
        return _LeftToPyMC(f"the collapsed fit failed with {error!r}", error)


def fit_model(model: pm.Model, options: Options, keep: str | Iterable[str] = ()) -> xr.DataTree:
    purpose = Purpose.PYMC if options.keeps_warmup else Purpose.SAMPLE
    request = Request(named_to_keep(model, keep), purpose, draws_barren=True)
    if model.free_RVs and not options.needs_whole_model:
        with Fit(options) as fit:
            outcome = follow(model, request, partial(_attempt, fit))
    else:
        outcome = _LeftToPyMC(f"`{options.needs_whole_model}` needs the whole model")
    if not isinstance(outcome, _LeftToPyMC):
        return outcome
    if model.free_RVs and not options["quiet"]:
        log.info("Nothing is solved exactly (%s). Sampling with pm.sample.", outcome.why)
    result = pymc_sample(options.draws, model=model, **options.given)
    if outcome.failure is not None:  # only now are the model and the keywords known to be sound
        warn_of_internal_error(outcome.failure, "The model was fitted by pm.sample instead.")
    return result
