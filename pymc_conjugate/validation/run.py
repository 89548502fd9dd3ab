"""Fit a model both ways, and compare."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.sampling import forward
from pymc.util import RandomGenerator

from pymc_conjugate.closed.posterior import Posterior, posterior
from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.fit.run import pymc_sample
from pymc_conjugate.graph import Array, Rng, Value
from pymc_conjugate.prediction import sample_posterior_predictive
from pymc_conjugate.read.bambi import AnyModel, pymc_model
from pymc_conjugate.results.bambi import as_sampled, names_to_store
from pymc_conjugate.results.belonging import require_same_model
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels
from pymc_conjugate.sampling import sample
from pymc_conjugate.validation.compare import (
    Columns,
    compare,
    effective_sizes,
    in_words,
    unreliability,
)
from pymc_conjugate.validation.modes import missed_by
from pymc_conjugate.validation.report import Validation, Verdict
from pymc_conjugate.workers import stream

_PREDICTED_ELEMENTS, _PREDICTED_NUMBERS = 30, 5e7


def _timed(given: xr.DataTree | None, run: Callable[[], xr.DataTree]) -> tuple[xr.DataTree, float]:
    """The run, and how long its call took if it was made here."""
    start = time.perf_counter()
    return (run(), time.perf_counter() - start) if given is None else (given, np.nan)


def _columns(name: str, groups: Sequence[xr.DataTree], labels: Labels) -> tuple[list[str], Columns]:
    if any(name not in group for group in groups):
        raise ValueError(f"The run has no draws of '{name}', and every free variable is needed.")
    a, b = (group[name].transpose(*SAMPLE_DIMS, ...).values.astype(float) for group in groups)
    if a.shape[2:] != b.shape[2:]:
        why = f"'{name}' has shape {a.shape[2:]} in one run and {b.shape[2:]} in the other."
        raise ValueError(why)
    flat = a.reshape(*a.shape[:2], -1), b.reshape(*b.shape[:2], -1)
    return labels.elements(name, a.shape[2:]), flat


def _predictives(
    runs: list[xr.DataTree], model: pm.Model, labels: Labels, rng: Rng
) -> dict[str, tuple[list[str], Columns]]:
    """Some elements of each observed variable, drawn by each side's own routine."""
    rows = sum(x.size for x in labels.data_groups().get("observed_data", {}).values())
    names, groups = [rv.name for rv in model.observed_RVs], []
    for run, predict in zip(
        runs, (sample_posterior_predictive, forward.sample_posterior_predictive)
    ):
        sizes = run["posterior"].sizes
        step = 1 + int(rows * sizes["chain"] * sizes["draw"] // _PREDICTED_NUMBERS)
        thinned = run["posterior"].to_dataset().isel(draw=slice(None, None, step))
        if not names or thinned.sizes["draw"] < 50:
            return {}
        try:
            with warnings.catch_warnings(action="ignore"):
                keywords = {"random_seed": rng.integers(2**30), "progressbar": False}
                found: Value = predict(thinned, model, var_names=names, **keywords)
        except NotImplementedError:  # a likelihood with no way to draw from it
            return {}
        groups.append(found.children["posterior_predictive"])
    draws = {}
    for name in names:
        elements, (a, b) = _columns(name, groups, labels)
        count = min(_PREDICTED_ELEMENTS, len(elements))
        some = np.unique(np.linspace(0, len(elements) - 1, count).astype(int))
        draws[name] = [elements[i] for i in some], (a[..., some], b[..., some])
    return draws


def _speedup(seconds: list[float], sides: list[dict[str, Array]]) -> pd.DataFrame:
    sizes = [min(effective_sizes(x, "bulk").min() for x in side.values()) for side in sides]
    table = pd.DataFrame({"seconds": seconds, "ess": sizes}, ["conjugate", "nuts"])
    table["ess_per_second"] = table["ess"] / table["seconds"]
    table["relative"] = table["ess_per_second"] / table["ess_per_second"]["nuts"]
    return table


def _divergences(run: xr.DataTree) -> int:
    stats = run.children.get("sample_stats", xr.DataTree())
    return int(stats["diverging"].sum()) if "diverging" in stats else 0


def validate(
    model: AnyModel | None = None,
    idata: xr.DataTree | None = None,
    *,
    reference: xr.DataTree | None = None,
    draws: int = 2000,
    chains: int = 4,
    random_seed: RandomGenerator = None,
    predictive: bool = True,
    **nuts_kwargs: object,
) -> Validation:
    """Compare this library's posterior with that of NUTS on the untouched model.

    Each element's mean, spread and tails are compared, and so is the dependence between
    variables. If either run is unreliable, the verdict is ``"inconclusive"``.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack.
    idata : xarray.DataTree, optional
        A run that you already have, from :func:`sample` or from another sampler. The other
        side is then fitted.
    reference : xarray.DataTree, optional
        A NUTS run to compare `idata` with.
    draws, chains, random_seed
        For the runs that are made here.
    predictive : bool
        Whether to compare posterior predictive draws too.
    **nuts_kwargs
        For :func:`pymc.sample`. ``target_accept`` defaults to 0.95 if every variable is continuous.

    Returns
    -------
    Validation
    """
    idata, reference = (
        run if run is None else as_sampled(run, model) for run in (idata, reference)
    )
    names = names_to_store(model)
    model = pymc_model(model)
    rng = stream(random_seed, "validate")
    for run in (idata, reference):
        if run is not None:
            require_same_model(run, model)
    if idata is not None and reference is None and "conjugate_plan" not in idata["posterior"].attrs:
        idata, reference = None, idata
    if not model.discrete_value_vars and not {"nuts", "step"} & set(nuts_kwargs):
        nuts_kwargs.setdefault("target_accept", 0.95)
    shared = {"chains": chains, "model": model, "quiet": True, "var_names": names}
    ours, theirs = rng.integers(2**30, size=2).tolist()
    idata, our_time = _timed(idata, lambda: sample(draws, random_seed=ours, **shared))
    by_nuts = partial(pymc_sample, draws, random_seed=theirs, **shared | nuts_kwargs)
    reference, their_time = _timed(reference, by_nuts)
    runs, labels = [idata, reference], Labels(model)
    posteriors = [run.children["posterior"] for run in runs]
    found = {rv.name: _columns(rv.name, posteriors, labels) for rv in model.free_RVs}
    found = {name: columns for name, columns in found.items() if columns[0]}
    sides = [{name: both[side] for name, (_, both) in found.items()} for side in (0, 1)]
    joint, seconds = list(found), [our_time, their_time]
    if np.isnan(seconds).any():  # then neither side's set-up and compilation count
        seconds = [run["posterior"].attrs.get("sampling_time", np.nan) for run in runs]
    finite = all(np.isfinite(x).all() for side in sides for x in side.values())
    found |= _predictives(runs, model, labels, rng) if predictive and finite else {}
    table, threshold = compare(found, joint)
    causes = unreliability("NUTS", sides[1], _divergences(reference)) if finite else []
    failed = table[~table["agrees"]]
    if not causes and failed.empty:
        causes = unreliability("This library's run", sides[0], _divergences(idata))
    suspects = failed[failed["variable"].isin(joint)]
    if finite and not causes and len(suspects) and not np.isnan(their_time):
        name, label = suspects.iloc[0][["variable", "element"]]
        free = [rv.name for rv in model.free_RVs]
        place = missed_by(reference, idata, free, name, found[name][0].index(label), by_nuts)
        if place is not None:
            causes = [
                f"NUTS missed a mode with {label} near {place:.3g}, where it stays if it starts there"
            ]
    verdict: Verdict = "inconclusive" if causes else "agree" if failed.empty else "disagree"
    worst = table.iloc[0]
    if causes:
        reason = "; ".join(causes) + "."
    else:
        reason = (
            f"{len(failed) or 'none'} of {len(table)} comparisons differ "
            f"by over {threshold:.1f} Monte Carlo errors. "
            f"The worst is {in_words(worst['statistic'], worst['element'])}, at {abs(worst['z']):.1f}."
        )
    try:
        closed: Posterior | dict = posterior(model)
    except NotConjugateError:
        closed = {}
    speedup = _speedup(seconds, sides)
    parameters = {name: found[name] for name in joint}
    return Validation(
        verdict, reason, table, threshold, speedup, idata, reference, parameters, closed
    )
