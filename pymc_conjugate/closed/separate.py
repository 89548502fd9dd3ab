"""Prove that each row of a batch is an observation by itself, so that batches add up to one fit.

The batch's containers are traced as variables, which shows what each row is computed from. What
comes from the number of rows is a constant by then, and shows in a second trace with more rows.
"""

from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from pymc_conjugate.errors import InvalidModelError, NotConjugateError
from pymc_conjugate.graph import Array, Expr, core
from pymc_conjugate.graph.origins import NONE, SEVERAL, along, merged, merged_along, origins
from pymc_conjugate.read import Factor, Scope
from pymc_conjugate.read.distributions import read_dist
from pymc_conjugate.read.indexing import IndexOutOfRange
from pymc_conjugate.read.trace import trace

type Data = Mapping[Variable, Array]

_TRIAL_LENGTHS = 7, 1013


def _not_separate(factor: Factor, why: str) -> NotConjugateError:
    return NotConjugateError(
        f"Batches of '{factor.name}' do not add up to one fit, as {why}. Fit all the data at once, "
        "or work out such terms beforehand and pass them as pm.Data."
    )


def _inputs(model: pm.Model, var: Variable) -> set[Variable]:
    """All that `var` is computed from short of the free variables, with observed values' own inputs."""
    found = set(ancestors(var.owner.inputs if var.owner else [], blockers=model.basic_RVs)) | {var}
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs if rv in found]
    return found | set(ancestors(values))


def require_no_potentials(model: pm.Model, names: Collection[str]) -> None:
    for potential in model.potentials:
        if used := [name for name in names if model[name] in _inputs(model, potential)]:
            raise NotConjugateError(
                f"The Potential '{potential.name}' depends on '{used[0]}', and cannot be updated. "
                "State it as an observed variable, such as a pm.Censored one."
            )


def _traced(factor: Factor, data: Data) -> tuple[list[Expr], Scope]:
    """The factor's value and parameters, with variables in place of the arrays among `data`."""
    network = factor.network
    scope = Scope(network.given, network.scope.check_bounds)
    scope |= {f.rv: f.value for f in network.free}
    scope |= {v: core.variable(v.name, x) if x.ndim else core.constant(x) for v, x in data.items()}
    observed = set(network.model.observed_RVs) - set(data)
    for rv in _inputs(network.model, factor.rv) & observed:
        [scope[rv]] = trace([network.model.rvs_to_values[rv]], scope)
    return [scope[factor.rv], *read_dist(factor.rv, scope).params], scope


def _changed_axis(old: Array, new: Array | Expr) -> int | None:
    return next((i for i, (n, m) in enumerate(zip(old.shape, new.shape)) if n != m), None)


def _resized(values: Array, axis: int, length: int) -> Array:
    return np.zeros((*values.shape[:axis], length, *values.shape[axis + 1 :]), values.dtype)


def _require_own_data(factor: Factor, first: Data, given: Data, axis: int) -> None:
    """`axis` is that of the factor's rows."""
    length, axes = factor.value.shape[axis], {}
    for var, values in given.items():
        own = _changed_axis(first[var], values)
        if own is None:
            alike = values.ndim == factor.value.ndim
            own = axis if alike else int(np.argmax(np.equal(values.shape, length)))
        axes[var] = own
    try:  # with more rows, since one alone shows no dependence on others
        more = {v: _resized(x, axes[v], x.shape[axes[v]] + 2) for v, x in given.items()}
        exprs, scope = _traced(factor, more if length < 3 else given)
    except ValueError, IndexOutOfRange:
        exprs, scope = _traced(factor, given)
    if not all(length in x.shape for x in given.values()):  # then rows are not numbered alike
        axes.pop(factor.rv, None)
    rows = {scope[var]: along(scope[var].shape, own) for var, own in axes.items()}
    found, event = origins(exprs, rows), factor.dist.event_ndim
    by_row = []
    for x, ndim in zip(exprs, [event, *factor.dist.parameter_ndims]):
        inner = tuple(range(x.ndim - ndim, x.ndim))
        origin = found.get(x, np.full((1,) * x.ndim, NONE))
        by_row.append(merged_along(origin, inner).squeeze(inner))
    if (reduce(merged, by_row) == SEVERAL).any():
        raise _not_separate(factor, "a row depends on others, as by a mean, a lag or a running sum")


def _constants_with(rows: int, factor: Factor, first: Data, length: int) -> list[Array]:
    """The constants in the factor, if whatever had that `length` had so many `rows` instead."""
    data = {}
    lengths = set(factor.network.model.dim_lengths.values())
    for var, values in first.items():
        if var in lengths and values == length:
            data[var] = np.array(rows)
        elif length in values.shape:
            data[var] = _resized(values, values.shape.index(length), rows)
    return [np.asarray(n.value) for n in core.nodes(_traced(factor, data)[0]) if not n.deps]


def _is_same_in_every_row(short: Array, long: Array) -> bool:
    if short.ndim != long.ndim:
        return False
    one_row = short[tuple(slice(None if n == m else 1) for n, m in zip(short.shape, long.shape))]
    return all(((x == one_row) | (x != x)).all() for x in (short, long))


def _require_any_length(factor: Factor, first: Data, axis: int) -> None:
    model, length = factor.network.model, first[factor.rv].shape[axis]
    roots = [*factor.rv.owner.op.dist_params(factor.rv.owner), model.rvs_to_values[factor.rv]]
    above = set(ancestors(roots, blockers=model.basic_RVs))
    takes_shapes = any(var.owner and type(var.owner.op) in (Shape, Shape_i) for var in above)
    if not takes_shapes and above.isdisjoint(model.dim_lengths.values()):
        return
    used = {var: values for var, values in first.items() if var in above}
    try:
        short, long = (_constants_with(rows, factor, used, length) for rows in _TRIAL_LENGTHS)
    except ValueError, IndexOutOfRange:  # the model can have no other number of rows
        return
    if len(short) != len(long) or not all(map(_is_same_in_every_row, short, long)):
        raise _not_separate(factor, "a row depends on its place in the batch, or on their number")


def require_complete(
    model: pm.Model, observed: Collection[str], given: Collection[str], missing: Collection[str]
) -> None:
    """An outcome that is also an input must come with the batch, in full and wherever it is used."""
    for name in observed:
        node = model[name].owner
        inputs = set(ancestors(node.op.dist_params(node), model.basic_RVs))
        for rv in model.observed_RVs:
            holders = set(ancestors([model.rvs_to_values[rv]])) & set(model.data_vars) & inputs
            if rv in inputs and rv.name not in observed:
                why = f"'{name}' depends on '{rv.name}', which the batch lacks."
                raise InvalidModelError(why, name)
            if rv.name in missing and rv.name != name and (rv in inputs or holders):
                why = f"'{name}' depends on '{rv.name}', which has NaNs. Drop those rows."
                raise InvalidModelError(why, rv.name)
            if rv.name in given and (stale := [v.name for v in holders if v.name not in given]):
                why = f"'{name}' depends on '{stale[0]}', so give that in place of '{rv.name}'."
                raise InvalidModelError(why, name)


def require_separate_rows(factor: Factor, first: Data, names: Collection[str]) -> None:
    """`factor` has been read for a batch that has `names`. `first` holds the model's own data."""
    dist, batch, rv = factor.dist, factor.network.data, factor.rv
    if dist.inner or dist.facts.is_map:
        raise _not_separate(factor, "it is a series or a field, whose parts depend on each other")
    inputs = _inputs(factor.network.model, rv)
    given = {var: batch[var.name] for var in first if var in inputs and var.name in names}
    given = {var: values for var, values in given.items() if values.ndim}
    if factor.value.ndim > dist.event_ndim:
        axis = _changed_axis(first[rv], factor.value) or 0
        if set(given) - {rv}:
            _require_own_data(factor, first, given, axis)
        if first[rv].ndim == factor.value.ndim:
            _require_any_length(factor, first, axis)
    elif dist.key is pm.MvNormal and any(
        var in given and not np.array_equal(given[var], first[var])
        for var in ancestors(rv.owner.inputs[-1:])
    ):
        raise _not_separate(factor, "the new data set its covariance, as in a Gaussian process")
