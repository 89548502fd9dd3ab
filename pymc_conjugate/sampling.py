"""`sample`, and the context in which other libraries get it."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pymc as pm

from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.fit.keywords import doubtful_keyword
from pymc_conjugate.fit.options import Options
from pymc_conjugate.fit.run import fit, pymc_sample
from pymc_conjugate.plan.methods import Purpose
from pymc_conjugate.plan.planner import analyse, named_to_keep, require_possible_data
from pymc_conjugate.results.complete import stored_names
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.workers import shared_by_threads

_log = logging.getLogger("pymc.conjugate")


def _sample(model: Any, keep: str | Iterable[str], options: Options) -> Any:
    model = pm.modelcontext(model)
    kept, failure = named_to_keep(model, keep), None
    why = f"`{options.needs_whole_model}` needs the whole model"
    while model.free_RVs and not options.needs_whole_model:
        purpose: Purpose = "pymc" if options.needs_pymc_sampler else "sample"
        analysis = analyse(model, kept, purpose, draws_barren=True, warn=False)
        if analysis.gains:
            options.validate()
            stored_names(model, options["var_names"])
            if keyword := doubtful_keyword(options, analysis.network):
                why = f"only PyMC can judge this `{keyword}`"
                break
        try:
            if not options["initvals"]:
                require_possible_data(analysis)
            if not analysis.gains:
                why, failure = "`explain` says why", analysis.failure
                break
            return fit(analysis, options, Labels(model))
        except Declined as refusal:
            new = {x.name: str(refusal) for x in refusal.variables if x.name not in kept}
            if not new:
                why = str(refusal)
                break
            kept |= new
        except (InvalidModelError, MemoryError, Warning):
            raise
        except Exception as error:  # whatever PyMC can fit must still be fitted
            why, failure = f"the collapsed fit failed with {error!r}", error
            break
    if model.free_RVs and not options["quiet"]:
        _log.info("Nothing is solved exactly (%s). Sampling with pm.sample.", why)
    result = pymc_sample(options.draws, model=model, **options.given)
    if failure is not None:  # only now is it clear that the model and the keywords are sound
        warn_of_internal_error(failure, "The model was fitted by pm.sample instead.")
    return result


def sample(
    draws: int = 1000, *, model: Any = None, keep: str | Iterable[str] = (), **kwargs: Any
) -> Any:
    """Draw from the posterior, solving in closed form whatever is conjugate.

    With nothing to solve, this is :func:`pymc.sample`, draw for draw.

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
    def accelerated(draws: int = 1000, *, model: Any = None, **kwargs: Any) -> Any:
        return _sample(
            model, (), Options(draws, kwargs, soft_sampler=kwargs.get("nuts_sampler") == "pymc")
        )

    accelerated.unaccelerated = getattr(previous, "unaccelerated", previous)  # type: ignore[attr-defined]
    pm.sample = accelerated
    try:
        yield
    finally:
        pm.sample = previous
