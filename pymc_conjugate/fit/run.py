"""Carry out a plan: sample what it leaves, and hand the draws on to be assembled."""

from __future__ import annotations

import time

import numpy as np
import pymc as pm
import xarray as xr

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.fit.assembly import Assembly, Run
from pymc_conjugate.fit.options import Options
from pymc_conjugate.graph.core import Point
from pymc_conjugate.graph.program import take
from pymc_conjugate.infer.driver import drive
from pymc_conjugate.infer.method import Draws, Job, Method, Unreliable
from pymc_conjugate.plan.explanation import describe
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.read.network import quoted
from pymc_conjugate.results.collapsed_model import collapsed_model
from pymc_conjugate.results.complete import outputs_of, require_memory, stored_names
from pymc_conjugate.results.densities import stored_draws
from pymc_conjugate.results.tree import Labels, groups_of
from pymc_conjugate.workers import log, spawn


def pymc_sample(*args: object, **kwargs: object) -> xr.DataTree:
    """PyMC's own `sample`, also inside `accelerate`."""
    return getattr(pm.sample, "unaccelerated", pm.sample)(*args, **kwargs)


class Fit:
    """One call's work. What was sampled under one plan is kept if a setback brings another."""

    def __init__(self, options: Options) -> None:
        self.options, self._start = options, time.perf_counter()
        self._finished: dict[Part, Draws] = {}
        self._modes: Point = {}

    def _sample(self, part: Part, method: Method, job: Job) -> Draws:
        try:
            return drive(method, part, job)
        except Declined as problem:
            reason, sampled = (
                f"{method.description} was unreliable: {problem}",
                [f.value for f in part.sampled],
            )
            if not self.options["quiet"]:
                log.warning("Handing %s over to PyMC, as %s.", quoted(sampled), reason)
            if (
                not isinstance(problem, Unreliable) or not method.uses_marginal
            ):  # it cannot be collapsed
                raise Declined(reason, part.eliminated) from None
            self._modes |= problem.modes
            raise Unreliable(reason, sampled) from None

    def _by_own_methods(self, plan: FitPlan, labels: Labels) -> Run:
        options, draws = self.options, self.options.draws
        with options.workers() as workers:
            for (part, method), rng in zip(
                plan.methods.items(), spawn(options.rng, len(plan.methods))
            ):
                if part not in self._finished:
                    job = Job(
                        options.chains, draws, options["tune"], options.initvals, workers, rng
                    )
                    self._finished[part] = self._sample(part, method, job)
                draws = min([draws, *(x.shape[1] for x in self._finished[part].point.values())])
        found = [self._finished[part].first(options.chains, draws) for part in plan.methods]
        statistics = {
            name: (np.sum if name == "lp" else np.mean)(
                [d.statistics[name] for d in found if name in d.statistics], axis=0
            )
            for name in sorted({name for d in found for name in d.statistics}, reverse=True)
        }
        stats = labels.dataset(statistics | {"diverging": np.zeros((options.chains, draws), bool)})
        return Run(
            (options.chains, draws),
            {v: x for d in found for v, x in d.point.items()},
            {"sample_stats": stats},
        )

    def _by_pymc(self, plan: FitPlan, run: Run) -> Run:
        options, sampled = self.options, [f for part in plan.left_to_pymc for f in part.sampled]
        keywords = options.for_collapsed(
            collapsed_model(plan, plan.left_to_pymc, deterministics=False)
        )
        if self._modes and not keywords["initvals"] and options["init"] == "auto":
            # Chains that start in different modes show, by their R-hat, that there are several.
            starts = [
                {v.name: x[i % len(x)] for v, x in self._modes.items()}
                for i in range(options.chains)
            ]
            keywords |= {"initvals": starts, "init": "adapt_diag"}
        groups = groups_of(pymc_sample(run.shape[1], **keywords))
        posterior = groups["posterior"]  # which may be short, after an interruption
        chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
        point = take(run.draws, np.s_[:chains, :draws]) | stored_draws(posterior, sampled)
        groups = {g: d for g, d in groups.items() if g == "sample_stats" or g.startswith("warmup")}
        return Run((chains, draws), point, groups, posterior.attrs.get("tuning_steps", 0))

    def of(self, plan: FitPlan, labels: Labels) -> xr.DataTree:
        """Raises `Declined` if the run shows that the plan does not hold."""
        options, names = self.options, stored_names(plan.model, self.options["var_names"])
        require_memory(outputs_of(plan.network, names), options.chains * options.draws)
        if not options["quiet"]:
            log.info(describe(plan).summary())
        labels = labels.updated(
            options.idata_kwargs.get("coords"), options.idata_kwargs.get("dims")
        )
        run = self._by_own_methods(plan, labels)
        run = self._by_pymc(plan, run) if plan.left_to_pymc else run
        return Assembly(plan, run, options, labels, self._start).result()
