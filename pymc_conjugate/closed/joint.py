"""Joint draws given summaries. What has no closed form is fitted as a small model of its cells."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_conjugate.closed.knowledge import Knowledge
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import explained
from pymc_conjugate.fit.assembly import Assembly, Run
from pymc_conjugate.fit.attempt import fit_model
from pymc_conjugate.fit.options import Options
from pymc_conjugate.fit.run import Fit, sampler_groups
from pymc_conjugate.plan import describe
from pymc_conjugate.plan.explanation import Plan
from pymc_conjugate.read import substitute
from pymc_conjugate.read.clone import add_copy
from pymc_conjugate.read.trace import trace
from pymc_conjugate.reduce import Cells
from pymc_conjugate.reduce.model import Restater
from pymc_conjugate.results.complete import stored_names
from pymc_conjugate.results.densities import stored_draws
from pymc_conjugate.results.tree import CHECKSUMS, as_tree, groups_of, shape_of


def reduced_model(known: Knowledge) -> pm.Model:
    """Of the variables that have no closed form, with the density that they have given all data."""
    summariser, network = known.summariser, known.plan.network
    model, has_data = network.model, known.origin != "prior"
    own = summariser.reader.names - summariser.exact
    whole = [model[name] for name in summariser.unreduced if has_data]
    data = summariser.reader.fixed | {rv: network.scope[rv].value for rv in model.observed_RVs}
    copies = {v: v.type.make_constant(x.astype(v.dtype)) for v, x in data.items() if v not in whole}
    with pm.Model(model=None, check_bounds=model.check_bounds) as reduced:
        for factor in (f for f in network.factors.values() if f.name in own):
            var = model[factor.name]
            if factor.free or var in whole or (has_data and factor.is_potential):
                add_copy(model, var, copies, data.get(var))
        pieces = [substitute(piece, copies) for piece in summariser.pieces]
        restater = Restater(pieces, [x.size for x in trace(summariser.pieces, network.scope)])
        for i, cells in enumerate(x for x in known.seen.values() if isinstance(x, Cells)):
            restater.add(cells, f"{cells.name} (summary {i})")
    for rv in reduced.free_RVs:
        if not isinstance(start := model.rvs_to_initial_values[model[rv.name]], Variable):
            reduced.set_initval(rv, start)
    return reduced


def _as_fitted(plan: Plan, fit: xr.Dataset) -> Plan:
    """The plan, with what the fit of the reduced model did in place of what it says of those."""
    names = list(map(str, fit.data_vars))
    by_pymc = json.dumps({"sampled": names, "methods": dict.fromkeys(names, "pymc")})
    own = json.loads(fit.attrs.get("conjugate_plan", by_pymc))
    exact, collapsed, sampled = (
        (*own.get(fate, ()), *(name for name in getattr(plan, fate) if name not in names))
        for fate in ("exact", "collapsed", "sampled")
    )
    return Plan(
        exact, collapsed, sampled, {**plan.reasons, **own.get("reasons", {})}, own["methods"]
    )


def _with_sampled(known: Knowledge, options: Options, left: Sequence[Part]) -> xr.DataTree:
    if keyword := options.needs_whole_model:
        raise ValueError(f"`{keyword}` needs the model itself, and only summaries of it are kept.")
    stored_names(known.plan.model, options["var_names"])
    start = time.perf_counter()
    keywords = options.for_collapsed(reduced_model(known))
    keywords |= {"random_seed": int(options.rng.integers(2**30))}
    groups = groups_of(fit_model(keywords.pop("model"), Options(options.draws, keywords)))
    plan = replace(
        known.plan, parts=[*known.exact_parts, *(Part(p.products, p.factors) for p in left)]
    )
    fit = groups["posterior"]
    draws = stored_draws(fit, plan.sampled)
    steps = fit.attrs.get("tuning_steps", 0)
    run = Run(shape_of(fit), draws, sampler_groups(groups), steps)
    labels = known.labels.updated(*map(options.idata_kwargs.get, ("coords", "dims")))
    result = Assembly(plan, run, options, labels, start).result()
    result["posterior"].attrs["conjugate_plan"] = _as_fitted(describe(known.plan), fit).to_json()
    return result


def joint_draws(known: Knowledge, options: Options) -> xr.DataTree:
    options.validate()
    if known.origin != "model" and options.idata_kwargs.get("log_likelihood"):
        raise ValueError("There is no `log_likelihood` for rows that were summarised and not kept.")
    with explained("The joint posterior cannot be drawn"):
        if left := [part for part in known.plan.parts if part.sampled]:
            idata = _with_sampled(known, options, left)
        else:
            with Fit(options) as fit:
                idata = fit.of(replace(known.plan, parts=known.exact_parts), known.labels)
    groups = groups_of(idata)
    data = {name: groups.pop(name) for name in list(groups) if name.endswith("_data")}
    if known.origin == "model":
        return as_tree(groups | {name: group.copy(deep=True) for name, group in data.items()})
    # These draws are given other data than the model's.
    groups["posterior"].attrs[CHECKSUMS] = json.dumps(dict.fromkeys(known.labels.arrays))
    return as_tree(groups)
