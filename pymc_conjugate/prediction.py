"""Posterior predictive draws in batches, with nothing compiled."""

import inspect
from collections.abc import Iterable
from typing import Any

import pymc as pm
import xarray as xr
from pymc.sampling.forward import observed_dependent_deterministics
from pymc.util import _get_seeds_per_chain

from pymc_conjugate.errors import Declined, InvalidModelError, warn_caller, warn_of_internal_error
from pymc_conjugate.predict.drawing import ask_pymc, draw
from pymc_conjugate.predict.groups import Regrouping, Wanted
from pymc_conjugate.results.belonging import require_not_bambis
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.tree import SAMPLE_DIMS, Datasets, as_tree, groups_of
from pymc_conjugate.workers import Workers, collector_paused, default_cores, stream

_SIGNATURE = inspect.signature(pm.sample_posterior_predictive)
_CHOICES = ("var_names", "sample_vars", "freeze_vars")
_GROUPS = ("posterior", "observed_data", "constant_data")
_FOR_PYMC = ("sample_dims", "backend", "compile_kwargs")

type Keywords = dict[str, Any]


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _request(groups: Datasets, model: pm.Model, options: Keywords) -> Wanted:
    """Its outputs include all that PyMC may return."""
    named = options["var_names"] if options["var_names"] is not None else options["sample_vars"]
    if named is None:
        former = [model[name] for name in groups.get("observed_data", ()) if name in model]
        outputs = [*model.observed_RVs, *former, *observed_dependent_deterministics(model, former)]
    else:
        outputs = [model[name] for name in _listed(named)]
    redrawn, frozen = _listed(options["sample_vars"]), _listed(options["freeze_vars"])
    sample_dims = list(options["sample_dims"] or SAMPLE_DIMS)
    return Wanted(outputs, redrawn, frozen, sample_dims, groups.get("constant_data", xr.Dataset()))


def _quickly(
    groups: Datasets, model: pm.Model, options: Keywords, seed: int | None
) -> Arrays | Exception:
    """The draws, or else why they must be left to PyMC."""
    posterior = groups["posterior"]
    first = groups | {"posterior": posterior.isel(chain=[0], draw=[0])}
    decisions = ask_pymc(as_tree(first), model, {name: options[name] for name in _CHOICES})
    rng = stream(seed, "predictive", *decisions.computed)
    try:
        bar = options["progressbar"], options["progressbar_theme"]
        with Workers(default_cores(), *bar) as workers:
            return draw(decisions, posterior, model, workers, rng)
    except InvalidModelError, MemoryError, Warning:
        raise
    except Exception as error:  # PyMC may be able to, and otherwise it says what is wrong
        return error


def _arrays(groups: Datasets, model: pm.Model, options: Keywords) -> Arrays:
    seed = options["random_seed"]
    seed = None if seed is None else int(_get_seeds_per_chain(seed, 1)[0])
    regrouping = Regrouping(groups["posterior"], model, _request(groups, model, options))
    if regrouping.places:
        posterior, unchanged = regrouping.applied(stream(seed, "new groups"))
        groups = groups | {"posterior": posterior}
        options = options | {"freeze_vars": _listed(options["freeze_vars"]) + unchanged}
    found: Arrays | Exception = Declined("a keyword asks for PyMC's own loop")
    sizes = groups["posterior"].sizes
    if all(options[name] is None for name in _FOR_PYMC) and all(map(sizes.get, SAMPLE_DIMS)):
        found = _quickly(groups, model, options, seed)
    if not isinstance(found, Exception):
        return found
    passed_on = (*_CHOICES, *_FOR_PYMC, "progressbar", "progressbar_theme")
    own = {name: options[name] for name in passed_on} | {"return_inferencedata": False}
    arrays = pm.sample_posterior_predictive(as_tree(groups), model, **own, random_seed=seed)
    if not isinstance(found, Declined | ValueError):  # NumPy refuses parameters that Numba does not
        warn_of_internal_error(found, "PyMC made the predictions instead.")
    return arrays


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
    are drawn from their prior for each draw of its hyperparameters.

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
    bound = _SIGNATURE.bind(trace, model, **kwargs)
    bound.apply_defaults()
    options, model = bound.arguments, pm.modelcontext(model)
    if not isinstance(trace, xr.DataTree | xr.Dataset):  # which has no labels
        return pm.sample_posterior_predictive(trace, model, **kwargs)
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
