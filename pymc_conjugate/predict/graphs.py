"""Compute PyTensor graphs for all draws at once, and leave to PyMC what cannot be."""

from collections.abc import Callable, Mapping, Sequence

import xarray as xr
from pytensor.graph.basic import Variable

from pymc_conjugate.errors import Declined, InvalidModelError, warn_of_internal_error
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, core
from pymc_conjugate.read import Scope, as_array, blaming, substitute
from pymc_conjugate.read.density import stabilised
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.filling import Arrays, Derived, fill, stored_type
from pymc_conjugate.results.tree import SAMPLE_DIMS, shape_of
from pymc_conjugate.workers import Workers


def draws_of(posterior: xr.Dataset, name: str) -> Array:
    return posterior[name].transpose(*SAMPLE_DIMS, ...).values


def _inputs(posterior: xr.Dataset, variables: Sequence[Variable]) -> tuple[Scope, Point]:
    """As in PyMC, a variable that is reused has the shape that was stored."""
    scope, given = Scope(), {}
    for var in variables:
        values = draws_of(posterior, var.name)
        lengths = zip(var.type.shape, values.shape[2:])
        if values.ndim != var.ndim + 2 or any(n not in (None, m) for n, m in lengths):
            raise Declined(f"the draws of '{var.name}' do not have its shape")
        values = as_array(values.astype(var.dtype, copy=False))
        scope[var] = core.variable(var.name, values[0, 0])
        given[scope[var]] = values
    return scope, given


def computed_at(
    outputs: Mapping[str, Variable], inputs: Sequence[Variable], posterior: xr.Dataset,
    check_bounds: bool, workers: Workers, rng: Rng,
) -> Arrays:  # fmt: skip
    """The `outputs` at each draw of the `inputs`, which `posterior` has by their names."""
    scope, given = _inputs(posterior, inputs)
    scope.check_bounds = check_bounds

    def stable() -> list[Expr]:
        copies = {var: var.type() for var in inputs}
        scope.update({new: scope[old] for old, new in copies.items()})
        return stabilised([substitute(var, copies) for var in outputs.values()], scope)

    named = {}
    for name, var in outputs.items():
        with blaming(name):
            [x] = trace([var], scope)
        named[name] = x, stored_type(x, var.dtype)
    program = Program([x for x, _ in named.values()])
    return fill(named, Derived(program, stable), given, shape_of(posterior), workers, rng)


def or_else[Result](ours: Callable[[], Result], theirs: Callable[[], Result]) -> Result:
    """Where our way fails PyMC's may not, and otherwise it says what is wrong."""
    try:
        return ours()
    except InvalidModelError, MemoryError, Warning:
        raise
    except Exception as error:
        failure = error
    result = theirs()
    if not isinstance(
        failure, Declined | ValueError
    ):  # NumPy refuses parameters that Numba does not
        warn_of_internal_error(failure, "PyMC did the work instead.")
    return result
