"""Which stored element each element of a variable is, after its dims have changed."""

import json
from numbers import Real

import numpy as np
import pymc as pm
import xarray as xr

from pymc_conjugate.errors import InvalidModelError, warn_caller
from pymc_conjugate.graph import Array
from pymc_conjugate.predict import series
from pymc_conjugate.read import Scope
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.label_matching import are_numbers_only, are_same, positions
from pymc_conjugate.results.tree import NUMBERED

type Places = list[Array]  # for each axis, the stored place of each element, or -1


def refusal(name: str, why: str) -> InvalidModelError:
    return InvalidModelError(
        f"The draws of '{name}' cannot be matched to its groups, as {why}. Name it in `freeze_vars` "
        "to reuse its draws by position or in `sample_vars` to draw it from its prior, or fit a "
        "model that has the new groups.",
        name,
    )


def _had_labels(posterior: xr.Dataset, stored: str, dim: str) -> bool | None:
    """None if the result does not say whether its 0, 1, ... are the user's labels or ArviZ's."""
    if not are_numbers_only(posterior.get_index(stored)):
        return True
    if stored != dim or stored not in posterior.indexes:
        return False
    if NUMBERED not in posterior.attrs:
        return None
    return dim in json.loads(posterior.attrs[NUMBERED])


def _by_position(length: int, stored: int) -> Array:
    return np.where(np.arange(length) < stored, np.arange(length), -1)


def _along(name: str, posterior: xr.Dataset, stored: str, model: pm.Model, dim: str) -> Array:
    """For each place along the model's `dim`, that along the `stored` one, or -1 if it is new."""
    labels, old = model.coords[dim], posterior.get_index(stored)
    if labels is not None and are_same(labels, old):
        return np.arange(len(old))
    had_labels = _had_labels(posterior, stored, dim)
    if had_labels is None and labels is not None:
        had_labels = any(isinstance(label, Real) for label in labels)
        if had_labels and len(labels) == len(old):
            raise refusal(
                name, f"the result does not say if its 0, 1, ... along '{dim}' are labels"
            )
    if had_labels and labels is not None:
        if (at := positions(labels, old)) is None:
            raise refusal(name, f"a label of '{dim}' is repeated")
        if len(at) == len(old) and (at < 0).all():
            warn_caller(
                f"No label of '{dim}' was fitted, so all of '{name}' is drawn from its prior. "
                "If the labels were only renamed, name it in `freeze_vars`."
            )
        return at
    [size] = trace([model.dim_lengths[dim]], Scope())
    length = int(size.value) if labels is None else len(labels)
    if length < len(old) or (length > len(old) and had_labels):
        raise refusal(name, f"'{dim}' has another length, and only one side has labels for it")
    return _by_position(length, len(old))


def matched(
    name: str, posterior: xr.Dataset, sample_dims: list[str], model: pm.Model
) -> Places | None:
    """The stored places along each of a variable's axes, or None if all is as it was stored."""
    stored = [str(dim) for dim in posterior[name].dims if dim not in sample_dims]
    dims = model.named_vars_to_dims.get(name, [None] * model[name].ndim)
    if len(dims) != len(stored):
        return None
    whole = [np.arange(posterior.sizes[dim]) for dim in stored]
    found = [
        at if dim is None else _along(name, posterior, own, model, dim)
        for own, dim, at in zip(stored, dims, whole)
    ]
    if (time := series.time_axis(model[name])) is not None and dims[time] is None:
        found[time] = _by_position(series.length_of(model[name]), len(whole[time]))
    return None if all(map(np.array_equal, found, whole)) else found


def _is_placeholder(values: Array) -> bool:
    return len(np.unique(values)) <= 1


def _has_no_other_data(now: Array, fitted: Array, time: int) -> bool:
    first, later = np.split(now, [fitted.shape[time]], time)
    return _is_placeholder(now) or (np.array_equal(first, fitted) and _is_placeholder(later))


def extended_series(observed: xr.Dataset, model: pm.Model) -> list[str]:
    """The observed series that have the times that were fitted, and then more."""
    found = []
    for rv in (rv for rv in model.observed_RVs if rv.name in observed):
        fitted, time = observed[rv.name], series.time_axis(rv)
        if time is None or fitted.ndim != rv.ndim or series.length_of(rv) <= fitted.shape[time]:
            continue
        dim = model.named_vars_to_dims.get(rv.name, [None] * rv.ndim)[time]
        labels = model.coords.get(dim)
        old = fitted.get_index(fitted.dims[time])
        if labels is not None and not are_same(labels[: len(old)], old):
            continue
        if _has_no_other_data(
            trace([model.rvs_to_values[rv]], Scope())[0].value, fitted.values, time
        ):
            found.append(rv.name)
        elif labels is not None:
            raise InvalidModelError(
                f"'{rv.name}' has values that were not fitted. To forecast it, fit those too, or put "
                "one placeholder at the new times. To draw it anew, name it in `sample_vars`.",
                rv.name,
            )
    return found
