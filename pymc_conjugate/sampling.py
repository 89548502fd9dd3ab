"""`sample`, and the context in which other libraries get it."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
from pymc_conjugate.workers import log, shared_by_threads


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


def _sample(model: pm.Model | None, keep: str | Iterable[str], options: Options) -> xr.DataTree:
    model = pm.modelcontext(model)
    purpose = Purpose.PYMC if options.needs_pymc_sampler else Purpose.SAMPLE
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


def sample(
    draws: int = 1000,
    *,
    model: pm.Model | None = None,
    keep: str | Iterable[str] = (),
    **kwargs: object,
) -> xr.DataTree:
    """Draw from the posterior, solving in closed form whatever is conjugate.

    With nothing to solve and no faster sampler, this is :func:`pymc.sample`, draw for draw.

    Parameters
    ----------
    draws : int
        The number of draws in each chain.
    model : pymc.Model, optional
        By default, the model on the context stack. It is not changed.
    keep : sequence of str
        Variables that must be left to MCMC.
    **kwargs
        Any keyword of :func:`pymc.sample`. Those that tune a step method apply to the variables
        that PyMC samples.

    Returns
    -------
    xarray.DataTree
        What :func:`pymc.sample` returns. The posterior's ``conjugate_plan`` attribute holds the
        plan as JSON.

    Raises
    ------
    InvalidModelError
        If the data or priors define no posterior.

    Examples
    --------
    >>> import pymc as pm, pymc_conjugate as pmc
    >>> with pm.Model():
    ...     p = pm.Beta("p", 2, 2)
    ...     y = pm.Binomial("y", 20, p, observed=14)
    ...     idata = pmc.sample(quiet=True)
    """
    return _sample(model, keep, Options(draws, kwargs))


@shared_by_threads
@contextmanager
def accelerate() -> Iterator[None]:
    """A context in which ``pm.sample`` is :func:`sample`, for libraries that call it themselves.

    ``nuts_sampler="pymc"``, which Bambi passes by default, then applies only to variables that
    this library's own samplers cannot take. The replacement holds for all threads.
    """
    previous = pm.sample

    @functools.wraps(previous)
    def accelerated(
        draws: int = 1000, *, model: pm.Model | None = None, **kwargs: object
    ) -> xr.DataTree:
        soft_sampler = kwargs.get("nuts_sampler") == "pymc"
        return _sample(model, (), Options(draws, kwargs, soft_sampler))

    accelerated.unaccelerated = getattr(previous, "unaccelerated", previous)  # type: ignore[attr-defined]
    pm.sample = accelerated
    try:
        yield
    finally:
        pm.sample = previous
