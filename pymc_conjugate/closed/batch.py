"""Read a model again with a new batch of data, checking the batch as people really pass it."""

import difflib
import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.closed import separate
from pymc_conjugate.closed.alignment import Alignment, Values
from pymc_conjugate.closed.indexes import Indexes
from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import Array, Value, core
from pymc_conjugate.read import Factor, Network, as_array
from pymc_conjugate.read.checks import first_position
from pymc_conjugate.read.clone import shared_values
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.tree import Labels


def _numeric(name: str, values: Value) -> Array:
    if isinstance(values, pd.Series | pd.DataFrame) and values.isna().to_numpy().any():
        values = values.to_numpy(float, na_value=np.nan)
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "iuf" else array.astype(float)
    except TypeError, ValueError:
        why = f"The new values of '{name}' are not an array of numbers."
        raise InvalidModelError(why) from None


def _as_type(name: str, values: Array, dtype: str) -> Array:
    if dtype.startswith("float"):
        return values.astype(float, copy=False)
    if values.dtype.kind == "f" and (bad := ~(values % 1 == 0)).any():
        raise InvalidModelError(
            f"The new value of '{name}'{first_position(bad)} is {values[bad][0]}, but must be a whole number."
        )
    return values.astype(bool if dtype == "bool" else "int64", copy=False)


def containers(model: pm.Model, var: Variable) -> set[str]:
    """The `pm.Data` that `var` is computed from, not counting other random variables'."""
    above = set(ancestors([var], blockers=set(model.basic_RVs) - {var}))
    return {data.name for data in model.data_vars if data in above}


def _check_shape(factor: Factor) -> None:
    event, shape = factor.dist.event_ndim, factor.value.shape
    for i, (param, ndim) in enumerate(zip(factor.dist.params, factor.dist.parameter_ndims)):
        batch = param.shape[: param.ndim - ndim]
        rows = shape[: len(shape) - event]
        fits = all(n in (1, m) for n, m in zip(batch[::-1], (*rows[::-1], *(1,) * len(batch))))
        if event and ndim and not factor.dist.inner:
            fits &= shape[-1:] == param.shape[-1:]
        if not fits:
            raise InvalidModelError(
                f"The new values of '{factor.name}' have shape {shape}, but its parameter "
                f"{factor.dist.parameter_name(i)} has shape {param.shape}. Whatever varies by row "
                "must be a pm.Data, and be given with the batch."
            )


class Reader:
    """Reads the factors `names` of a model, whose containers default to their values of now."""

    def __init__(self, network: Network, names: Collection[str], labels: Labels) -> None:
        model = self.model = network.model
        self.names = set(names)
        self.variables = {f.rv: f.value for f in network.free}
        self.fixed = {var: as_array(x) for var, x in shared_values(model).items()}
        self.fixed |= {var: x.value for var, x in network.given.items()}
        for var, values in self.fixed.items():  # for whatever the first network has yet to read
            network.scope.setdefault(var, core.constant(values, var.name or ""))
        self.defaults = {data.name: network.expression(data.name).value for data in model.data_vars}
        self.first = self.fixed | {factor.rv: factor.value.value for factor in network.observed}
        values = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._holders = {name: containers(model, var) for name, var in values.items()}
        self.alignment = Alignment(labels.coords, labels.dims, sorted(labels.latent_dims))
        self.indexes = Indexes(network, labels)

    def _takes_any_rows(self, columns: Collection[str]) -> bool:
        """Whether the likelihoods get all that varies by row from these, and not from its place."""
        observed = [self.model[name] for name in self.observed_in(columns)]
        others = {name for rv in observed for name in containers(self.model, rv)} - set(columns)
        others -= set[str]().union(*self._holders.values())
        if any(
            self.defaults[n].shape == self.first[rv].shape == (1,)
            for n in others
            for rv in observed
        ):
            return False
        taken = {n for rv in observed for n in self.first[rv].shape}
        length = next(n for n in itertools.count(3) if n not in taken)
        try:
            names = [rv.name for rv in observed]
            network, _ = self.read(dict.fromkeys(columns, np.zeros(length, int)), names)
            for name in names:
                _check_shape(network.factors[name])
        except InvalidModelError:
            return False
        return True

    def used_columns(self, columns: Collection[Hashable]) -> list[str]:
        """Those of a frame that the model names. The others are left out, unless one of them may
        have been meant for something that would silently keep its first value."""
        known = [*self._holders, *self.defaults]
        used = [name for name in known if name in columns]
        extra = [str(column) for column in columns if column not in known]
        given = {*used, *self.observed_in(used)}
        lower = [name.lower() for name in extra]
        if not used:
            self.check_names(extra)
        for name in (name for name in known if name not in given):
            if close := difflib.get_close_matches(name.lower(), lower, cutoff=0.8):
                meant = extra[lower.index(close[0])]
                raise InvalidModelError(
                    f"The frame lacks '{name}', but has '{meant}'. Rename or drop that."
                )
        if extra and not self._takes_any_rows(used):
            raise InvalidModelError(
                f"The model does not name the columns {extra[:10]}, and something that varies by row is "
                f"not among {used}, so it would keep its first values. Make it a pm.Data and give its "
                "column, or drop the others. To match rows to a dim, make its labels the frame's index."
            )
        return used

    def check_names(self, names: Iterable[str]) -> None:
        known = [*(rv.name for rv in self.model.observed_RVs), *self.defaults]
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(str(name), known, 1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Those are: {', '.join(known)}."
                if f"{name}_observed" in known:
                    hint = "PyMC split it, as its first data had NaNs. Build the model without those rows."
                why = f"'{name}' is neither an observed variable nor a pm.Data. {hint}"
                raise InvalidModelError(why)

    def _given(self, data: Mapping[str, Values]) -> tuple[Arrays, Arrays]:
        """The values by name in their variables' types, and where observed ones are missing."""
        model = self.model
        observed = {rv.name: rv for rv in model.observed_RVs}
        holders = {name: model[own] for own, names in self._holders.items() for name in names}
        given, missing = {}, {}
        self.check_names(data)
        for name, raw in self.alignment.applied(self.indexes.as_positions(data)).items():
            values = _numeric(name, raw)
            rv = observed.get(name, holders.get(name))
            if name in self.defaults and values.ndim != self.defaults[name].ndim:
                raise InvalidModelError(
                    f"The new values of '{name}' have {values.ndim} axes, "
                    f"but it has {self.defaults[name].ndim}."
                )
            if rv is not None and values.dtype.kind == "f" and np.isnan(values).any():
                missing[rv.name] = np.isnan(values)
                values = np.nan_to_num(values, nan=1.0, posinf=np.inf, neginf=-np.inf)
            given[name] = _as_type(name, values, model.named_vars[name].dtype)
        return self._without_unused_nans(given, missing), missing

    def _without_unused_nans(self, given: Arrays, missing: Arrays) -> Arrays:
        """A covariate may be missing in a row that is skipped anyway."""
        for name in (name for name in self.defaults if missing and name in given):
            users = (
                y for y in self.observed_in(given) if name in containers(self.model, self.model[y])
            )
            masks = [missing.get(y, np.array(False)) for y in users]
            x = given[name]
            if masks and all(mask.ndim == 1 and mask.shape == x.shape[:1] for mask in masks):
                given[name] = np.where(np.isnan(x.T) & np.all(masks, axis=0), 1, x.T).T
        return given

    def read(
        self, data: Mapping[str, Values], also: Collection[str] = ()
    ) -> tuple[Network, Arrays]:
        """The network for `data`, and where its observations are missing."""
        given, missing = self._given(data)
        changed = {n for n, x in given.items() if not np.array_equal(x, self.defaults.get(n, x))}
        names = {name for name in self.names if self.model.named_vars[name] in self.model.free_RVs}
        for name in names:
            if inputs := containers(self.model, self.model.named_vars[name]) & changed:
                why = f"'{min(inputs)}' sets the prior of '{name}', so a batch cannot change it."
                raise InvalidModelError(why)
        try:
            data = self.defaults | given
            only = names | set(also)
            return Network(self.model, data, only, fixed=self.fixed, like=self.variables), missing
        except InvalidModelError:
            raise
        except ValueError as error:
            shapes = ", ".join(f"'{name}' {values.shape}" for name, values in given.items())
            why = f"The shapes of the batch ({shapes}) do not fit the model: {error}"
            raise InvalidModelError(why) from None

    def observed_in(self, names: Collection[str]) -> list[str]:
        return [name for name, holders in self._holders.items() if set(names) & {name, *holders}]

    def factors(self, data: Mapping[str, Values]) -> tuple[Network, list[Factor], Arrays]:
        """The network for a batch, the observed factors that it holds, and where they are missing."""
        names = self.observed_in(data)
        variables = [name for name in data if name in self.model.named_vars]
        separate.require_no_potentials(self.model, variables)
        network, missing = self.read(data, names)
        if not names and data:
            why = f"The batch has values for {list(data)}, but for no observed variable."
            raise InvalidModelError(why)
        separate.require_complete(self.model, names, data, missing)
        factors = [network.factors[name] for name in names]
        for factor in factors:
            _check_shape(factor)
            separate.require_separate_rows(factor, self.first, data)
        return network, factors, missing
