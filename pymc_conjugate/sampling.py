"""`sample`, and the context in which other libraries get it."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.options import Options
from pymc_conjugate.plan import describe
from pymc_conjugate.planning.analysis import Analysis, analyse, named_to_keep
from pymc_conjugate.planning.methods import DESCRIPTIONS
from pymc_conjugate.read.network import quoted
from pymc_conjugate.results.collapsed_model import collapsed_model
from pymc_conjugate.results.complete import complete, outputs_of, require_memory, stored_names
from pymc_conjugate.results.extras import add_densities, stored_draws
from pymc_conjugate.results.tree import Labels, as_tree, groups_of
from pymc_conjugate.samplers.enumeration import sample_enumeration
from pymc_conjugate.samplers.gibbs import sample_gibbs
from pymc_conjugate.samplers.independence import sample_independence
from pymc_conjugate.samplers.target import Chains, Target, Unreliable
from pymc_conjugate.samplers.workers import Workers, spawn

_log = logging.getLogger("pymc.conjugate")


def pymc_sample(*args: Any, **kwargs: Any) -> Any:
    """PyMC's own `sample`, also inside `accelerate`."""
    return getattr(pm.sample, "unaccelerated", pm.sample)(*args, **kwargs)


def _run(part: Part, options: Options, workers: Workers, rng: Any) -> Chains:
    shape = options.chains, options.draws
    if part.method == "enumeration":
        return sample_enumeration(part, workers, rng, *shape)
    if part.method == "gibbs":
        return sample_gibbs(part, workers, rng, options.initvals, *shape, options["tune"])
    return sample_independence(Target(part), workers, rng, options.initvals, *shape)


def _sample_uncompiled(
    analysis: Analysis, options: Options, workers: Workers
) -> tuple[Point, dict[str, Array]]:
    """Sample the parts that need no compiler. Those whose diagnostics are poor go to PyMC."""
    parts = [part for part in analysis.parts if part.method not in ("exact", "pymc")]
    given: Point = {}
    statistics: dict[str, list[Array]] = {}
    for part, rng in zip(parts, spawn(options.rng, len(parts))):
        try:
            point, own = _run(part, options, workers, rng)
        except Unreliable as problem:
            reason = f"{DESCRIPTIONS[part.method]} was unreliable: {problem}"
            if not options["quiet"]:
                _log.warning(
                    "Handing %s over to PyMC, as %s.", quoted(f.value for f in part.sampled), reason
                )
            if part.method == "gibbs":  # too large to collapse
                raise Declined(reason, part.eliminated) from None
            part.method = "pymc"
            analysis.reasons |= {factor.name: reason for factor in part.sampled}
            continue
        given |= {
            v: x.reshape(options.chains, options.draws, *x.shape[1:]) for v, x in point.items()
        }
        for name, values in own.items():
            statistics.setdefault(name, []).append(values)
    return given, {
        name: (np.sum if name == "lp" else np.mean)(xs, axis=0) for name, xs in statistics.items()
    }


def _sample_with_pymc(
    analysis: Analysis, parts: list[Part], options: Options
) -> tuple[Point, dict[str, xr.Dataset]]:
    collapsed = collapsed_model(analysis, parts, deterministics=False)
    groups = groups_of(pymc_sample(options.draws, **options.for_collapsed(collapsed)))
    return stored_draws(groups["posterior"], (f for part in parts for f in part.sampled)), groups


def _warn_of_poor_convergence(analysis: Analysis, given: Point, labels: Labels) -> None:
    chained = [
        f
        for part in analysis.parts
        if part.method in ("independence", "gibbs")
        for f in part.sampled
    ]
    if chained:
        posterior = labels.dataset({factor.name: given[factor.value] for factor in chained})
        log_warnings(run_convergence_checks(as_tree({"posterior": posterior}), analysis.model))


def fit(analysis: Analysis, options: Options, labels: Labels) -> xr.DataTree:
    start, model = time.perf_counter(), analysis.model
    names, shape = stored_names(model, options["var_names"]), (options.chains, options.draws)
    require_memory(outputs_of(analysis.network, names), options.chains * options.draws)
    if not options["quiet"]:
        _log.info(describe(analysis).summary())
    with options.workers() as workers:
        given, statistics = _sample_uncompiled(analysis, options, workers)
    found: dict[str, xr.Dataset] = {}
    attrs: dict[str, Any] = {"tuning_steps": 0}
    if rest := [part for part in analysis.parts if part.method == "pymc"]:
        more, found = _sample_with_pymc(analysis, rest, options)
        posterior = found["posterior"]  # which may be short, after an interruption
        shape = posterior.sizes["chain"], posterior.sizes["draw"]
        given = {v: x[: shape[0], : shape[1]] for v, x in given.items()} | more
        attrs["tuning_steps"] = posterior.attrs.get("tuning_steps", 0)
    with options.workers() as workers:
        arrays = complete(analysis, given, names, shape, workers, options.rng)
        labels = labels.updated(
            options.idata_kwargs.get("coords"), options.idata_kwargs.get("dims")
        )
        attrs |= {
            "sampling_time": time.perf_counter() - start,
            "conjugate_plan": describe(analysis).to_json(),
        }
        groups = {"posterior": labels.dataset(arrays, attrs=attrs)}
        if statistics and not rest:
            found["sample_stats"] = labels.dataset(statistics)
        groups |= {g: d for g, d in found.items() if g == "sample_stats" or g.startswith("warmup")}
        if (
            "sample_stats" in groups
            and (done := groups["posterior"].sizes.get("draw", shape[1])) < shape[1]
        ):
            groups["sample_stats"] = groups["sample_stats"].isel(draw=slice(done))
        groups = add_densities(groups, analysis.network, labels, options.idata_kwargs)
        if options["compute_convergence_checks"] and not options["quiet"]:
            _warn_of_poor_convergence(analysis, given, labels)
        return as_tree(groups | labels.data_groups())


def _sample(model: Any, keep: str | Iterable[str], options: Options) -> Any:
    model = pm.modelcontext(model)
    kept = named_to_keep(model, keep)
    why = f"`{options.needs_whole_model}` needs the whole model"
    while model.free_RVs and not options.needs_whole_model:
        analysis = analyse(model, kept, "pymc" if options.needs_pymc_sampler else "sample")
        if not analysis.gains:
            why = "`explain` says why"
            break
        options.validate()
        stored_names(model, options["var_names"])
        try:
            return fit(analysis, options, Labels(model))
        except Declined as refusal:
            new = {x.name: str(refusal) for x in refusal.variables if x.name not in kept}
            if not new:
                why = str(refusal)
                break
            kept |= new
        except (InvalidModelError, MemoryError):
            raise
        except Exception as error:  # whatever PyMC can fit must still be fitted
            _log.debug("The collapsed fit failed.", exc_info=True)
            why = f"the collapsed fit failed with {error!r}"
            break
    if model.free_RVs and not options["quiet"]:
        _log.info("Nothing is solved exactly (%s). Sampling with pm.sample.", why)
    return pymc_sample(options.draws, model=model, **options.given)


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
