"""Compare what the fitted groups were with what they are among the new ones, at one draw.

Structure shows sums along the groups. This also shows what comes from their number, their places
or their covariates, such as a reference level or a covariate that is centred in the model.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.tensor import TensorType

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Point, core
from pymc_conjugate.predict import series
from pymc_conjugate.predict.matching import Places, refusal
from pymc_conjugate.read import Scope, as_array, is_random
from pymc_conjugate.read.density import log_density
from pymc_conjugate.read.indexing import IndexOutOfRange
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.filling import Arrays

_UNREADABLE = ValueError, IndexOutOfRange, Declined  # a model built anew has no place for old data


class BeforeAndAfter:
    """`old` is one stored draw, with the fitted data. `new` has that of each regrouped variable."""

    def __init__(
        self, model: pm.Model, old: xr.Dataset, new: Arrays, places: Mapping[str, Places]
    ) -> None:
        self.model, self.old, self.places = model, old, places
        self._axes = [
            (name, at, length)
            for name in places
            for at, length in zip(places[name], old[name].shape)
            if not np.array_equal(at, np.arange(length))
        ]
        stored = {var: old[var.name].values for var in model.free_RVs if var.name in old}
        data = {var: self._stored(var) for var in model.data_vars if var.name in old}
        lengths = {
            length: np.array(old.sizes[dim])
            for dim, length in model.dim_lengths.items()
            if dim in old.sizes and isinstance(length, SharedVariable)
        }
        self.before = self._scope(stored | data | lengths)
        self.after = self._scope({v: new.get(v.name, x) for v, x in stored.items()})

    def _scope(self, values: Point) -> Scope:
        constants = {var: core.constant(as_array(x)) for var, x in values.items()}
        return Scope(constants, self.model.check_bounds)

    def _stored(self, var: Variable) -> Array:
        values = self.old[var.name].values
        return values.reshape(values.shape[: var.ndim])  # ArviZ may give a scalar an axis

    def _moved(self, before: Array, after: Array) -> str | None:
        """For arrays by group, a variable whose fitted groups differ in them, or "" if none does.
        None for other arrays."""
        verdict = None
        axes = zip(before.shape, after.shape) if before.ndim == after.ndim else ()
        for axis, lengths in enumerate(axes):
            for name, at, length in self._axes:
                if lengths == (length, len(at)):
                    before = before.take(at[at >= 0], axis)
                    after = after.compress(at >= 0, axis)
                    verdict = name
                    break
        if verdict is None or before.shape != after.shape:
            return None
        scale = np.nan_to_num(abs(before * 1.0), posinf=0).max(initial=0)
        return "" if np.allclose(after, before, 0, 1e-5 * scale, equal_nan=True) else verdict

    def _is_same(self, before: Array, after: Array) -> bool:
        return np.array_equal(before, after) or self._moved(before, after) == ""

    @cached_property
    def _changed(self) -> set[Variable]:
        """The containers that the user has changed, other than by adding and dropping groups."""
        found = set()
        for var in self.model.data_vars:
            now = trace([var], self.after)[0].value
            before = self._stored(var) if var.name in self.old else None
            if before is None or not self._is_same(before, now):
                found.add(var)
        return found

    def _inputs(self, var: Variable) -> set[Variable]:
        return set(ancestors([var], blockers=self.model.basic_RVs))

    def _is_by_group(self, var: Variable) -> bool:
        """Whether this is a constant that may have been written for the new groups."""
        if not isinstance(var, Constant) or not isinstance(var.data, np.ndarray):
            return False
        return any(len(at) in var.data.shape for _, at, _ in self._axes) and var.data.size > 1

    def _picked_anew(self, var: Variable, before: Array, after: Array) -> str | None:
        """A variable of which a likelihood takes one group, such as the last, and now another."""
        if before.shape != after.shape or np.allclose(before, after, equal_nan=True):
            return None
        for name, at, length in self._axes if var in self._in_likelihoods else ():
            has_grown = np.array_equal(at[:length], np.arange(length))
            if (
                has_grown
                and var.ndim < self.model[name].ndim
                and self.model[name] in self._inputs(var)
            ):
                return name
        return None

    @cached_property
    def _in_likelihoods(self) -> set[Variable]:
        return set(ancestors(self.model.observed_RVs))

    def _verdict(self, var: Variable) -> str | None:
        inputs = self._inputs(var)
        if not isinstance(var.type, TensorType) or not var.dtype.startswith("float"):
            return None
        dims = self.model.named_vars_to_dims
        regrouped = {dim for name in self.places for dim in dims.get(name, ())}
        if var.name in dims and regrouped.isdisjoint(dims[var.name]):
            return None
        if inputs & self._changed or any(is_random(v) and v not in self.after for v in inputs):
            return None
        with suppress(*_UNREADABLE):
            after = trace([var], self.after)[0].value
            if var in self.model.deterministics and var.name in self.old:
                return self._moved(self._stored(var), after)
            if not any(map(self._is_by_group, inputs)):
                before = trace([var], self.before)[0].value
                verdict = self._moved(before, after)
                return self._picked_anew(var, before, after) if verdict is None else verdict
        return None

    def require_same_effects(self, outputs: list[Variable]) -> None:
        """Of the last arrays by group on the way from the regrouped variables to a likelihood."""
        regrouped = {self.model[name] for name in self.places}
        feeding = set(ancestors(self.model.basic_RVs))
        verdicts: dict[Variable, str | None] = {}
        last = set(outputs)
        for node in applys_between([], outputs):
            for var in node.outputs:
                follows = var in feeding and not regrouped.isdisjoint(self._inputs(var))
                verdicts[var] = self._verdict(var) if follows and not is_random(var) else None
            if all(verdicts[var] is None for var in node.outputs):
                last.update(node.inputs)
        for var in last:
            if name := verdicts.get(var):
                what = f"'{var.name}'" if var.name else "their effect"
                raise refusal(name, f"{what} would change for the groups that were fitted")

    def has_same_prior(self, name: str) -> bool:
        """Whether the fitted groups of a variable have the prior that they had, by its density."""
        rv, registered = self.model[name], set(self.model.basic_RVs)
        is_series = series.time_axis(rv) is not None
        inputs = set(ancestors(series.parameters_of(rv) if is_series else rv.owner.inputs))
        if any(var.name not in self.old for var in inputs & {*registered, *self.model.data_vars}):
            return False
        with suppress(*_UNREADABLE):
            if is_series:  # whose density is a sum over its times
                own = series.parameters_of(rv)
                pairs = zip(trace(own, self.before), trace(own, self.after))
                return all(self._is_same(before.value, after.value) for before, after in pairs)
            before = log_density(rv, self.before[rv], self.before, registered)
            after = log_density(rv, self.after[rv], self.after, registered)
            return self._moved(before.value, after.value) == ""
        return False
