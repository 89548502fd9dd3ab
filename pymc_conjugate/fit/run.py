"""Carry out a plan: sample what it leaves, and hand the draws on to be assembled."""

import time
from collections.abc import Collection
from contextlib import ExitStack

import numpy as np
import pymc as pm
import xarray as xr

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.fit.assembly import Assembly, Run
from pymc_conjugate.fit.options import Options
from pymc_conjugate.graph import Expr, Point, take
from pymc_conjugate.infer import Draws, Job, Method, Unreliable, drive
from pymc_conjugate.plan import FitPlan, describe
from pymc_conjugate.read import quoted
from pymc_conjugate.results.collapsed_model import collapsed_model
from pymc_conjugate.results.complete import needed_for, stored_names
from pymc_conjugate.results.densities import stored_draws
from pymc_conjugate.results.filling import outputs_of, require_memory
from pymc_conjugate.results.tree import Datasets, Labels, groups_of, shape_of
from pymc_conjugate.workers import collector_paused, log, spawn


def pymc_sample(*args: object, **kwargs: object) -> xr.DataTree:
    """PyMC's own `sample`, also inside `accelerate`."""
    return getattr(pm.sample, "unaccelerated", pm.sample)(*args, **kwargs)


def sampler_groups(groups: Datasets) -> Datasets:
    return {g: x for g, x in groups.items() if g == "sample_stats" or g.startswith("warmup")}


class Fit(ExitStack):
    """One call's work. What was sampled under one plan is kept if a setback brings another."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.enter_context(collector_paused())
        self.options, self._start = options, time.perf_counter()
        self._finished: dict[Part, Draws] = {}
        self._modes: Point = {}

    def _sample(self, part: Part, method: Method, job: Job) -> Draws:
        try:
            return drive(method, part, job)
        except Declined as problem:
            reason = f"{method.description} was unreliable: {problem}"
            sampled = [f.value for f in part.sampled]
            if not self.options["quiet"]:
                log.warning("Handing %s over to PyMC, as %s.", quoted(sampled), reason)
            # Nor can PyMC sample the collapsed model then.
            if part.eliminated and not (isinstance(problem, Unreliable) and method.uses_marginal):
                raise Declined(reason, part.eliminated) from None
            self._modes |= problem.modes if isinstance(problem, Unreliable) else {}
            raise Unreliable(reason, sampled) from None

    def _by_own_methods(self, plan: FitPlan, labels: Labels, needed: Collection[Expr]) -> Run:
        options, draws = self.options, self.options.draws
        with options.workers() as workers:
            rngs = spawn(options.rng, len(plan.methods))
            for (part, method), rng in zip(plan.methods.items(), rngs):
                if part not in self._finished:
                    settings = options.chains, draws, options["tune"], options.initvals
                    job = Job(*settings, workers, rng, plan.budgets[part], needed)
                    self._finished[part] = self._sample(part, method, job)
                draws = min([draws, self._finished[part].length])
        found = [self._finished[part].first(options.chains, draws) for part in plan.methods]
        statistics = {"diverging": np.zeros(shape := (options.chains, draws), bool)}
        for name, combine in (("lp", np.sum), ("acceptance_rate", np.mean)):
            if values := [own[name] for _, own in found if name in own]:
                statistics[name] = combine(values, axis=0)
        point = {v: x for own, _ in found for v, x in own.items()}
        return Run(shape, point, {"sample_stats": labels.dataset(statistics)})

    def _by_pymc(self, plan: FitPlan, run: Run) -> Run:
        options = self.options
        sampled = [f for part in plan.left_to_pymc for f in part.sampled]
        collapsed = collapsed_model(plan, plan.left_to_pymc, deterministics=False)
        keywords = options.for_collapsed(collapsed)
        if self._modes and not keywords["initvals"] and options["init"] == "auto":
            # Chains that start in different modes show, by their R-hat, that there are several.
            modes = {v.name: x for v, x in self._modes.items()}
            starts = [{n: x[i % len(x)] for n, x in modes.items()} for i in range(options.chains)]
            keywords |= {"initvals": starts, "init": "adapt_diag"}
        self.close()  # PyMC may run for hours, and needs the garbage collector
        groups = groups_of(pymc_sample(run.shape[1], **keywords))
        posterior = groups["posterior"]  # which may be short, after an interruption
        chains, draws = shape_of(posterior)
        point = take(run.draws, np.s_[:chains, :draws]) | stored_draws(posterior, sampled)
        return Run(
            (chains, draws), point, sampler_groups(groups), posterior.attrs.get("tuning_steps", 0)
        )

    def of(self, plan: FitPlan, labels: Labels) -> xr.DataTree:
        """Raises `Declined` if the run shows that the plan does not hold."""
        options = self.options
        names = stored_names(plan.model, self.options["var_names"])
        require_memory(outputs_of(plan.network, names), options.chains * options.draws)
        if not options["quiet"]:
            log.info(describe(plan).summary())
        labels = labels.updated(*map(options.idata_kwargs.get, ("coords", "dims")))
        run = self._by_own_methods(plan, labels, needed_for(plan, names))
        run = self._by_pymc(plan, run) if plan.left_to_pymc else run
        return Assembly(plan, run, options, labels, self._start).result()
