"""Carry out a plan: sample what it leaves, draw the rest, and assemble the result."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.fit.options import Options
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.infer.enumeration import sample_enumeration
from pymc_conjugate.infer.gibbs import sample_gibbs, slowest_elements
from pymc_conjugate.infer.independence import sample_independence
from pymc_conjugate.infer.target import Chains, Target, Unreliable
from pymc_conjugate.plan.explanation import describe
from pymc_conjugate.plan.methods import DESCRIPTIONS
from pymc_conjugate.plan.planner import Analysis
from pymc_conjugate.read.network import quoted
from pymc_conjugate.results.collapsed_model import collapsed_model
from pymc_conjugate.results.complete import complete, outputs_of, require_memory, stored_names
from pymc_conjugate.results.densities import add_densities, stored_draws
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels, as_tree, groups_of
from pymc_conjugate.workers import Workers, spawn

_log = logging.getLogger("pymc.conjugate")


def pymc_sample(*args: Any, **kwargs: Any) -> Any:
    """PyMC's own `sample`, also inside `accelerate`."""
    return getattr(pm.sample, "unaccelerated", pm.sample)(*args, **kwargs)


@dataclass
class Run:
    """What the samplers gave: draws with axes (chain, draw, ...), and PyMC's other groups.

    `modes` are those that a search found before it handed over to PyMC.
    """

    shape: tuple[int, int]
    draws: Point = field(default_factory=dict)
    statistics: dict[str, list[Array]] = field(default_factory=dict)
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    modes: Point = field(default_factory=dict)
    tuning_steps: int = 0


def _chains(part: Part, options: Options, workers: Workers, rng: np.random.Generator) -> Chains:
    shape = options.chains, options.draws
    if part.method == "enumeration":
        return sample_enumeration(part, workers, rng, *shape)
    if part.method == "gibbs":
        return sample_gibbs(part, workers, rng, options.initvals, *shape, options["tune"])
    return sample_independence(Target(part), workers, rng, options.initvals, *shape)


def _sample_uncompiled(analysis: Analysis, options: Options, workers: Workers, run: Run) -> None:
    """Sample the parts that need no compiler. Those whose diagnostics are poor go to PyMC."""
    parts = [part for part in analysis.parts if part.method not in ("exact", "pymc")]
    for part, rng in zip(parts, spawn(options.rng, len(parts))):
        try:
            point, statistics = _chains(part, options, workers, rng)
        except (Unreliable, Declined) as problem:
            reason = f"{DESCRIPTIONS[part.method]} was unreliable: {problem}"
            if not options["quiet"]:
                names = quoted(factor.value for factor in part.sampled)
                _log.warning("Handing %s over to PyMC, as %s.", names, reason)
            if isinstance(problem, Declined) or part.method == "gibbs":  # it cannot be collapsed
                raise Declined(reason, part.eliminated) from None
            part.method = "pymc"
            analysis.reasons |= {factor.name: reason for factor in part.sampled}
            run.modes |= problem.modes or {}
            continue
        run.draws |= {v: x.reshape(*run.shape, *x.shape[1:]) for v, x in point.items()}
        for name, values in statistics.items():
            run.statistics.setdefault(name, []).append(values)


def _sample_with_pymc(analysis: Analysis, parts: list[Part], options: Options, run: Run) -> None:
    keywords = options.for_collapsed(collapsed_model(analysis, parts, deterministics=False))
    if run.modes and not keywords["initvals"] and options["init"] == "auto":
        # Chains that start in different modes show, by their R-hat, that there are several.
        starts = [
            {v.name: x[i % len(x)] for v, x in run.modes.items()} for i in range(options.chains)
        ]
        keywords |= {"initvals": starts, "init": "adapt_diag"}
    groups = groups_of(pymc_sample(options.draws, **keywords))
    posterior = groups["posterior"]  # which may be short, after an interruption
    chains, draws = run.shape = posterior.sizes["chain"], posterior.sizes["draw"]
    run.draws = {v: x[:chains, :draws] for v, x in run.draws.items()}
    run.draws |= stored_draws(posterior, (f for part in parts for f in part.sampled))
    run.groups = {g: d for g, d in groups.items() if g == "sample_stats" or g.startswith("warmup")}
    run.statistics, run.tuning_steps = {}, posterior.attrs.get("tuning_steps", 0)


def _warn_of_poor_convergence(analysis: Analysis, run: Run) -> None:
    watched: dict[str, Array] = {}
    for part in (part for part in analysis.parts if part.method in ("independence", "gibbs")):
        watched |= {factor.name: run.draws[factor.value] for factor in part.sampled}
        for z in part.eliminated if part.method == "gibbs" else ():
            watched[z.name] = slowest_elements(run.draws[z])
    if watched:
        posterior = Labels(pm.Model(model=None)).dataset(watched)
        log_warnings(run_convergence_checks(as_tree({"posterior": posterior}), analysis.model))


def _with_diverging(stats: xr.Dataset) -> xr.Dataset:
    """Where no trajectory was followed, none diverged."""
    none = SAMPLE_DIMS, np.zeros([stats.sizes[dim] for dim in SAMPLE_DIMS], bool)
    return stats if "diverging" in stats else stats.assign(diverging=none)


def _warmup(
    analysis: Analysis, options: Options, run: Run, labels: Labels, workers: Workers
) -> dict[str, xr.Dataset]:
    """PyMC's warm-up with every variable in it. Exact draws need none, but may be asked for one."""
    sampled = [factor for part in analysis.parts for factor in part.sampled]
    tune = 1000 if options["tune"] is None else options["tune"]
    if not options.keeps_warmup or not tune or (sampled and "warmup_posterior" not in run.groups):
        return {}
    given = stored_draws(run.groups.get("warmup_posterior"), sampled)
    shape = next((x.shape[:2] for x in given.values()), (options.chains, tune))
    names = stored_names(analysis.model, options["var_names"])
    stats = run.groups.get("warmup_sample_stats") or labels.dataset(
        {"diverging": np.zeros(shape, bool)}
    )
    posterior = labels.dataset(complete(analysis, given, names, shape, workers, options.rng))
    return {"warmup_posterior": posterior, "warmup_sample_stats": _with_diverging(stats)}


def _groups(
    analysis: Analysis, run: Run, arrays: dict[str, Array], labels: Labels, start: float
) -> dict[str, xr.Dataset]:
    attrs = {
        "tuning_steps": run.tuning_steps,
        "sampling_time": time.perf_counter() - start,
        **labels.posterior_attrs(describe(analysis).to_json()),
    }
    groups = {"posterior": labels.dataset(arrays, attrs=attrs)} | run.groups
    statistics = {
        n: (np.sum if n == "lp" else np.mean)(xs, axis=0) for n, xs in run.statistics.items()
    }
    if "sample_stats" not in groups:
        groups["sample_stats"] = labels.dataset(
            statistics | {"diverging": np.zeros(run.shape, bool)}
        )
    groups["sample_stats"] = _with_diverging(groups["sample_stats"])
    done = groups["posterior"].sizes.get("draw", run.shape[1])
    if done < run.shape[1]:
        groups["sample_stats"] = groups["sample_stats"].isel(draw=slice(done))
    return groups | labels.data_groups()


def _finish(
    analysis: Analysis, options: Options, run: Run, labels: Labels, start: float
) -> xr.DataTree:
    """After a failure here, the result holds as much as was finished."""
    names = stored_names(analysis.model, options["var_names"])
    free = [rv.name for rv in analysis.model.free_RVs]
    sampled = {v.name: x for v, x in run.draws.items()}
    groups, failure = None, None
    for wanted in (names, free):
        try:
            with options.workers() as workers:
                arrays = complete(analysis, run.draws, wanted, run.shape, workers, options.rng)
                groups = _groups(analysis, run, arrays, labels, start)
                if wanted is names:
                    groups |= _warmup(analysis, options, run, labels, workers)
                    groups = add_densities(groups, analysis.network, labels, options.idata_kwargs)
                    if options["compute_convergence_checks"] and not options["quiet"]:
                        _warn_of_poor_convergence(analysis, run)
        except (InvalidModelError, Warning):
            raise
        except Exception as error:
            if not sampled or (isinstance(error, Declined) and error.variables):
                raise  # nothing is lost, or the draws have been shown to be wrong
            failure = failure or error
        if groups is not None:
            break
    groups = groups or _groups(analysis, run, sampled, labels, start)
    if failure is not None:
        missing = [name for name in names if name not in groups["posterior"]]
        lacks = f"the result lacks {missing}" if missing else "the result may lack some groups"
        warn_of_internal_error(failure, f"The draws are kept, but {lacks}.")
    return as_tree(groups)


def fit(analysis: Analysis, options: Options, labels: Labels) -> xr.DataTree:
    """Raises `Declined` if the run shows that the plan does not hold."""
    start, model = time.perf_counter(), analysis.model
    labels = labels.updated(options.idata_kwargs.get("coords"), options.idata_kwargs.get("dims"))
    names = stored_names(model, options["var_names"])
    require_memory(outputs_of(analysis.network, names), options.chains * options.draws)
    if not options["quiet"]:
        _log.info(describe(analysis).summary())
    run = Run((options.chains, options.draws))
    with options.workers() as workers:
        _sample_uncompiled(analysis, options, workers, run)
    if rest := [part for part in analysis.parts if part.method == "pymc"]:
        _sample_with_pymc(analysis, rest, options, run)
    return _finish(analysis, options, run, labels, start)
