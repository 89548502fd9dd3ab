"""Prior and posterior predictive draws in batches, with nothing compiled."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import pymc as pm
import xarray as xr
from pymc.sampling import forward
from pymc.util import _get_seeds_per_chain

from pymc_conjugate.errors import warn_caller
from pymc_conjugate.predict.drawing import ask_pymc, draw
from pymc_conjugate.predict.graphs import or_else
from pymc_conjugate.predict.groups import Regrouping, Wanted
from pymc_conjugate.predict.matching import extended_series
from pymc_conjugate.read import snapshot
from pymc_conjugate.results.belonging import require_not_bambis
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.tree import SAMPLE_DIMS, Datasets, as_tree, groups_of
from pymc_conjugate.workers import Workers, collector_paused, default_cores, stream

_CHOICES = ("var_names", "sample_vars", "freeze_vars")
_GROUPS = ("posterior", "observed_data", "constant_data")
_FOR_PYMC = ("sample_dims", "backend", "compile_kwargs")
_BAR = ("progressbar", "progressbar_theme")

type Keywords = dict[str, Any]


def _bound(call: Callable[..., object], *args: object, **kwargs: object) -> Keywords:
    """The arguments of one of PyMC's calls, with its defaults."""
    bound = inspect.signature(call).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _request(groups: Datasets, model: pm.Model, options: Keywords) -> Wanted:
    """Its outputs include all that PyMC may return."""
    named = options["var_names"] if options["var_names"] is not None else options["sample_vars"]
    if named is None:
        former = [model[name] for name in groups.get("observed_data", ()) if name in model]
        outputs = [
            *model.observed_RVs,
            *former,
            *forward.observed_dependent_deterministics(model, former),
        ]
    else:
        outputs = [model[name] for name in _listed(named)]
    redrawn = _listed(options["sample_vars"])
    frozen = _listed(options["freeze_vars"])
    sample_dims = list(options["sample_dims"] or SAMPLE_DIMS)
    return Wanted(outputs, redrawn, frozen, sample_dims, groups.get("constant_data", xr.Dataset()))


def _with_histories(
    posterior: xr.Dataset, histories: xr.Dataset, model: pm.Model, sample_dims: list[str]
) -> tuple[xr.Dataset, pm.Model]:
    """To go on, an observed series counts as a free one whose every draw is its data."""
    model = snapshot(model)
    model.free_RVs += [model[name] for name in histories]
    draws = {dim: posterior[dim].values for dim in sample_dims}
    return posterior.assign(histories.expand_dims(draws)), model


def _seed(options: Keywords) -> int | None:
    seed = options["random_seed"]
    return None if seed is None else int(_get_seeds_per_chain(seed, 1)[0])


def _arrays(groups: Datasets, model: pm.Model, options: Keywords) -> Arrays:
    seed = _seed(options)
    request = _request(groups, model, options)
    posterior = groups["posterior"]
    observed = groups.get("observed_data", xr.Dataset())
    if names := extended_series(observed.drop_vars(request.redrawn, errors="ignore"), model):
        posterior, model = _with_histories(posterior, observed[names], model, request.sample_dims)
    regrouping = Regrouping(posterior, model, request)
    if regrouping.places:
        posterior, unchanged = regrouping.applied(stream(seed, "new groups"))
        groups = groups | {"posterior": posterior}
        options = options | {"freeze_vars": _listed(options["freeze_vars"]) + unchanged}
    posterior = groups["posterior"]
    passed_on = {name: options[name] for name in (*_CHOICES, *_FOR_PYMC, *_BAR)}
    passed_on |= {"random_seed": seed, "return_inferencedata": False}
    by_pymc = partial(forward.sample_posterior_predictive, as_tree(groups), model, **passed_on)
    has_draws = all(map(posterior.sizes.get, SAMPLE_DIMS))
    if any(options[name] is not None for name in _FOR_PYMC) or not has_draws:
        return by_pymc()
    first = as_tree(groups | {"posterior": posterior.isel(chain=[0], draw=[0])})
    once = partial(forward.sample_posterior_predictive, first, progressbar=False)
    decisions = ask_pymc(once, model, {name: options[name] for name in _CHOICES})

    def quickly() -> Arrays:
        rng = stream(seed, "predictive", *decisions.computed)
        with Workers(default_cores(), *(options[name] for name in _BAR)) as workers:
            return draw(decisions, posterior, model, workers, rng)

    return or_else(quickly, by_pymc)


def _as_result(
    arrays: Arrays, trace: xr.DataTree | xr.Dataset, posterior: xr.Dataset,
    model: pm.Model, options: Keywords,
) -> xr.DataTree | xr.Dataset:  # fmt: skip
    extended = trace if options["extend_inferencedata"] and isinstance(trace, xr.DataTree) else None
    if not arrays:
        return trace if options["extend_inferencedata"] else xr.DataTree()
    keywords = {"sample_dims": options["sample_dims"] or list(SAMPLE_DIMS), "model": model}
    keywords |= options["idata_kwargs"] or {}
    lengths = zip(keywords["sample_dims"], next(iter(arrays.values())).shape)
    numbers = {dim: posterior[dim][:n] for dim, n in lengths}
    keywords["coords"] = numbers | keywords.get("coords", {})
    if options["predictions"]:
        if options["extend_inferencedata"]:
            keywords = {"idata_orig": extended, "inplace": True} | keywords
        return pm.predictions_to_inference_data(arrays, **keywords)
    result = pm.to_inference_data(posterior_predictive=arrays, **keywords)
    if extended is None:
        return result
    if both := set(extended.children) & set(result.children) - {"observed_data", "constant_data"}:
        warn_caller(
            f"groups {both} already exist in the DataTree and will be overwritten. "
            "To avoid this, set extend_inferencedata=False."
        )
    extended.update(result)
    return extended


@collector_paused()
def sample_posterior_predictive(
    trace: xr.DataTree | xr.Dataset, model: pm.Model | None = None, **kwargs: object
) -> xr.DataTree | xr.Dataset | Arrays:
    """As :func:`pymc.sample_posterior_predictive`, without the wait for a compiler.

    PyMC itself decides what is reused, redrawn, warned about and refused. In addition, if a free
    variable has new labels along a dim, the groups that were fitted keep their draws, and new ones
    are drawn from their prior for each draw of its hyperparameters. A random walk or an AR that has
    later times is continued from each draw's last values.

    Parameters
    ----------
    trace : xarray.DataTree
        A fit of the model, by any sampler.
    model : pymc.Model, optional
        By default, the model on the context stack.
    **kwargs
        Any keyword of :func:`pymc.sample_posterior_predictive`.

    Returns
    -------
    xarray.DataTree

    Raises
    ------
    InvalidModelError
        If the groups have changed in a way that the draws cannot follow, or the result is Bambi's.
    """
    options = _bound(forward.sample_posterior_predictive, trace, model, **kwargs)
    model = pm.modelcontext(model)
    if not isinstance(trace, xr.DataTree | xr.Dataset):  # which has no labels
        return forward.sample_posterior_predictive(trace, model, **kwargs)
    if isinstance(trace, xr.DataTree):
        groups = {"posterior": trace.to_dataset()} | groups_of(trace)
        groups = {name: group for name, group in groups.items() if name in _GROUPS}
    else:
        groups = {"posterior": trace}
    require_not_bambis(groups["posterior"])
    arrays = _arrays(groups, model, options)
    if not options["return_inferencedata"]:
        return arrays
    return _as_result(arrays, trace, groups["posterior"], model, options)


@collector_paused()
def sample_prior_predictive(
    draws: int = 500, model: pm.Model | None = None, *args: object, **kwargs: object
) -> xr.DataTree | Arrays:
    """As :func:`pymc.sample_prior_predictive`, without the wait for a compiler.

    Parameters
    ----------
    draws : int
    model : pymc.Model, optional
        By default, the model on the context stack.
    *args, **kwargs
        Any other argument of :func:`pymc.sample_prior_predictive`.

    Returns
    -------
    xarray.DataTree
    """
    model = pm.modelcontext(model)
    call = forward.sample_prior_predictive
    options = _bound(call, draws, model, *args, **kwargs)
    if options["backend"] or options["compile_kwargs"] or draws < 1:
        return call(**options)
    decisions = ask_pymc(partial(call, 1), model, {"var_names": options["var_names"]})

    def quickly() -> Arrays:
        rng = stream(_seed(options), "prior", *decisions.computed)
        no_variables = xr.Dataset(coords={"chain": [0], "draw": range(draws)})
        with Workers(default_cores()) as workers:
            arrays = draw(decisions, no_variables, model, workers, rng)
        return {name: values[0] for name, values in arrays.items()}

    by_pymc = options | {"var_names": decisions.returned, "return_inferencedata": False}
    arrays = or_else(quickly, partial(call, **by_pymc))
    if not options["return_inferencedata"]:
        return arrays
    return pm.to_inference_data(prior=arrays, **{"model": model} | (options["idata_kwargs"] or {}))
