"""From the draws of the sampled variables to the groups of a result."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.fit.options import Options
from pymc_conjugate.graph import Array, Point
from pymc_conjugate.infer.driver import slowest_elements
from pymc_conjugate.plan import FitPlan, describe
from pymc_conjugate.results.complete import complete, stored_names
from pymc_conjugate.results.densities import add_densities, stored_draws
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.tree import SAMPLE_DIMS, Datasets, Labels, as_tree


class Run(NamedTuple):
    """What the samplers gave: draws with axes (chain, draw, ...), and their other groups."""

    shape: tuple[int, int]
    draws: Point
    groups: Datasets
    tuning_steps: int = 0


def _with_diverging(stats: xr.Dataset) -> xr.Dataset:
    """Where no trajectory was followed, none diverged."""
    none = SAMPLE_DIMS, np.zeros([stats.sizes[dim] for dim in SAMPLE_DIMS], bool)
    return stats if "diverging" in stats else stats.assign(diverging=none)


@dataclass(frozen=True)
class Assembly:
    plan: FitPlan
    run: Run
    options: Options
    labels: Labels
    start: float

    def _complete(self, given: Point, names: Sequence[str], shape: tuple[int, int]) -> Arrays:
        with self.options.workers() as workers:
            return complete(self.plan, given, names, shape, workers, self.options.rng)

    def _groups(self, arrays: Arrays) -> Datasets:
        attrs = {
            "tuning_steps": self.run.tuning_steps,
            "sampling_time": time.perf_counter() - self.start,
        }
        plan = self.labels.posterior_attrs(describe(self.plan).to_json())
        posterior = self.labels.dataset(arrays, attrs={**attrs, **plan})
        stats = _with_diverging(self.run.groups["sample_stats"])
        if (done := posterior.sizes.get("draw", np.inf)) < self.run.shape[1]:
            stats = stats.isel(draw=slice(done))
        groups = {"posterior": posterior} | self.run.groups | {"sample_stats": stats}
        return groups | self.labels.data_groups()

    def _warmup(self, names: Sequence[str]) -> Datasets:
        """PyMC's warm-up with every variable in it. Exact draws need none, but may be asked for one."""
        options, sampled, theirs = self.options, self.plan.sampled, self.run.groups
        tune = 1000 if options["tune"] is None else options["tune"]
        if not options.keeps_warmup or not tune or (sampled and "warmup_posterior" not in theirs):
            return {}
        given = stored_draws(theirs["warmup_posterior"], sampled) if sampled else {}
        shape = next((x.shape[:2] for x in given.values()), (options.chains, tune))
        none = self.labels.dataset({"diverging": np.zeros(shape, bool)})
        stats = theirs.get("warmup_sample_stats") or none
        posterior = self.labels.dataset(self._complete(given, names, shape))
        return {"warmup_posterior": posterior, "warmup_sample_stats": _with_diverging(stats)}

    def _warn_of_poor_convergence(self) -> None:
        draws, watched = self.run.draws, dict[str, Array]()
        for part in (part for part, method in self.plan.methods.items() if method.is_markov):
            large = part.latents
            watched |= {f.name: draws[f.value] for f in part.sampled if f.value not in large}
            watched |= {z.name: slowest_elements(draws[z]) for z in large if z in draws}
        if watched:
            posterior = Labels(pm.Model(model=None)).dataset(watched)
            log_warnings(run_convergence_checks(as_tree({"posterior": posterior}), self.plan.model))

    def _salvaged(self) -> Datasets:
        """The free variables if they can be drawn, and else the sampled ones."""
        arrays = {v.name: x for v, x in self.run.draws.items()}
        with suppress(Exception):
            free = [factor.name for factor in self.plan.network.free]
            arrays = self._complete(self.run.draws, free, self.run.shape)
        return self._groups(arrays)

    def result(self) -> xr.DataTree:
        """After a failure here, it holds as much as was finished."""
        options, groups = self.options, None
        names = stored_names(self.plan.model, options["var_names"])
        try:
            groups = self._groups(self._complete(self.run.draws, names, self.run.shape))
            groups |= self._warmup(names)
            groups = add_densities(groups, self.plan.network, self.labels, options.idata_kwargs)
            if options["compute_convergence_checks"] and not options["quiet"]:
                self._warn_of_poor_convergence()
        except InvalidModelError, Warning:
            raise
        except Exception as error:
            if not self.run.draws or (isinstance(error, Declined) and error.reasons):
                raise  # nothing is lost, or the draws have been shown to be wrong
            groups = groups or self._salvaged()
            missing = [name for name in names if name not in groups["posterior"]]
            lacks = f"the result lacks {missing}" if missing else "the result may lack some groups"
            warn_of_internal_error(error, f"The draws are kept, but {lacks}.")
        return as_tree(groups)
