"""Posterior predictive draws in batches, with nothing compiled."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.sampling.forward import observed_dependent_deterministics
from pymc.util import get_random_generator

from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.graph import core
from pymc_conjugate.graph.core import Expr, Point
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.program import Program
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.complete import fill, outputs_of
from pymc_conjugate.results.tree import SAMPLE_DIMS
from pymc_conjugate.samplers.workers import Workers, default_cores

_log = logging.getLogger("pymc.conjugate")
_SIGNATURE = inspect.signature(pm.sample_posterior_predictive)
_FOR_PYMC = ("sample_dims", "backend", "compile_kwargs")


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _default_names(trace: Any, model: Any) -> list[str]:
    """The observed variables, past and present, and the Deterministics that depend on them."""
    stored = (
        trace["observed_data"].data_vars
        if "observed_data" in getattr(trace, "children", ())
        else ()
    )
    former = [
        model[name] for name in stored if name in model and model[name] not in model.observed_RVs
    ]
    found = [*model.observed_RVs, *former, *observed_dependent_deterministics(model, former)]
    return [var.name for var in found]


def _stored_positions(
    factor: Factor, stored: xr.DataArray, model: Any, by_label: bool
) -> Array | None:
    """Where each element is among the stored ones, or -1 for a new group. None if all are as stored."""
    shape, dims = factor.value.shape, model.named_vars_to_dims.get(factor.name, ())
    found, batch = [], len(shape) - getattr(factor.dist.op, "ndim_supp", 0)
    refusal = InvalidModelError(
        f"The draws of '{factor.name}' have shape {stored.shape[2:]}, and now it has shape {shape} or "
        "other labels. Only an independent axis with labels, or one that has grown, can have new groups."
    )
    if stored.ndim - 2 != len(shape):
        raise refusal
    for axis, (dim, length) in enumerate(zip(stored.dims[2:], shape)):
        labels = model.coords.get(dims[axis]) if axis < len(dims) and by_label else None
        old = stored.get_index(dim)
        # Draws that were stored without labels have the numbers 0, 1, ... in their place.
        unlabelled = (
            old.equals(pd.RangeIndex(len(old))) and np.asarray(labels).dtype.kind not in "iu"
        )
        if labels is None or len(labels) != length or unlabelled or not old.is_unique:
            at = np.where(np.arange(length) < len(old), np.arange(length), -1)
            if length < len(old):
                raise refusal
        else:
            at = old.get_indexer(pd.Index(list(labels), tupleize_cols=False))
        if not np.array_equal(at, np.arange(len(old))) and (
            axis >= batch or not factor.keeps_support
        ):
            raise refusal
        if length == len(old) and length and (at < 0).all():
            warnings.warn(
                f"No label of '{dim}' was fitted, so all of '{factor.name}' is drawn from its prior. "
                "If the labels were only renamed, name it in `freeze_vars`.",
                stacklevel=5,
            )
        found.append(at)
    if all(np.array_equal(at, np.arange(n)) for at, n in zip(found, stored.shape[2:])):
        return None
    grid = np.meshgrid(*found, indexing="ij")
    return np.where(
        np.min(grid, axis=0) < 0, -1, np.ravel_multi_index(grid, stored.shape[2:], mode="clip")
    )


def _definitions(
    network: Network,
    posterior: Any,
    model: Any,
    redrawn: Collection[str],
    frozen: Collection[str],
    needed: set[Expr],
) -> tuple[dict[Expr, Expr], Point]:
    """How each needed variable is drawn, or else its stored draws."""
    define: dict[Expr, Expr] = {}
    given: Point = {}
    for factor in reversed(network.factors.values()):
        x = factor.value
        if not factor.free or x not in needed:
            continue
        if factor.name in posterior and factor.name not in redrawn:
            stored = posterior[factor.name].transpose(*SAMPLE_DIMS, ...)
            at = _stored_positions(factor, stored, model, factor.name not in frozen)
            old = (
                x if at is None else core.variable(factor.name, np.zeros(stored.shape[2:], x.dtype))
            )
            given[old] = stored.values.astype(x.dtype, copy=False)
            if at is not None and (at < 0).any():
                fresh = core.positions_in([old, x])[1]
                define[x] = core.move([old, factor.forward_draw], np.where(at < 0, fresh, at))
            elif at is not None:
                define[x] = core.move([old], at)
        else:
            define[x] = factor.forward_draw
        needed |= define[x].deps if x in define else set()
    return define, given


def _draw(
    posterior: Any, model: Any, names: list[str], options: dict[str, Any]
) -> dict[str, Array]:
    network = Network(model, generative=True)
    outputs = outputs_of(network, names)
    exprs = [x for x, _ in outputs.values()]
    needed = set().union(*(x.deps for x in exprs))
    define, given = _definitions(
        network,
        posterior,
        model,
        _listed(options["sample_vars"]),
        _listed(options["freeze_vars"]),
        needed,
    )
    program = Program(exprs, define)
    _log.info("Sampling: [%s]", ", ".join(sorted(x.name for x in define)))
    with Workers(default_cores(), options["progressbar"], options["progressbar_theme"]) as workers:
        return fill(
            outputs,
            lambda point, rng, draws: program(point, draws, rng),
            given,
            (posterior.sizes["chain"], posterior.sizes["draw"]),
            (program.width, program.cost),
            workers,
            get_random_generator(options["random_seed"]),
        )


def sample_posterior_predictive(trace: Any, model: Any = None, **kwargs: Any) -> Any:
    """As :func:`pymc.sample_posterior_predictive`, without the wait for a compiler.

    In addition, if ``pm.set_data`` has given a free variable new labels along a dim, the groups
    that were fitted keep their draws, and new ones are drawn from their prior for each draw of
    its hyperparameters.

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
    """
    bound = _SIGNATURE.bind(trace, model, **kwargs)
    bound.apply_defaults()
    options, model = bound.arguments, pm.modelcontext(model)
    options = dict.fromkeys(("sample_vars", "freeze_vars", *_FOR_PYMC)) | options
    posterior = trace["posterior"] if "posterior" in getattr(trace, "children", ()) else trace
    names = _listed(options["var_names"] or options["sample_vars"]) or _default_names(trace, model)
    free = {rv.name for rv in model.free_RVs}
    plain = (
        isinstance(posterior, xr.DataTree | xr.Dataset)
        and set(SAMPLE_DIMS) <= set(posterior.dims)
        and names
        and all(options[name] is None for name in _FOR_PYMC)
        and set(_listed(options["freeze_vars"]))
        <= (free & set(posterior.data_vars)) - set(_listed(options["sample_vars"]))
        and set(_listed(options["sample_vars"]))
        <= {var.name for var in (*model.basic_RVs, *model.deterministics)}
    )
    failure = None
    try:
        arrays = _draw(posterior, model, list(dict.fromkeys(names)), options) if plain else None
    except (InvalidModelError, MemoryError):
        raise
    except Exception as error:  # PyMC may be able to, and otherwise it says what is wrong
        arrays, failure = None, None if isinstance(error, Declined) else error
    if arrays is None:
        result = pm.sample_posterior_predictive(trace, model, **kwargs)
        if failure is not None:
            warn_of_internal_error(failure, "PyMC made the predictions instead.")
        return result
    if model.potentials:
        warnings.warn("Potentials have no effect on posterior predictive draws.", stacklevel=2)
    return (
        _as_result(arrays, trace, posterior, model, options)
        if options["return_inferencedata"]
        else arrays
    )


def _as_result(
    arrays: dict[str, Array], trace: Any, posterior: Any, model: Any, options: dict[str, Any]
) -> Any:
    keywords = dict(options["idata_kwargs"] or {})
    sizes = next(iter(arrays.values())).shape
    keywords["coords"] = {
        dim: posterior[dim].values[:n] for dim, n in zip(SAMPLE_DIMS, sizes)
    } | keywords.get("coords", {})
    if options["predictions"]:
        result = pm.predictions_to_inference_data(arrays, model=model, **keywords)
    else:
        result = pm.to_inference_data(posterior_predictive=arrays, model=model, **keywords)
    if not options["extend_inferencedata"] or not isinstance(trace, xr.DataTree):
        return result
    if replaced := (set(trace.children) & set(result.children)) - {
        "observed_data",
        "constant_data",
    }:
        warnings.warn(
            f"The groups {sorted(replaced)} already exist, and are overwritten.", stacklevel=3
        )
    trace.update(result)
    return trace
