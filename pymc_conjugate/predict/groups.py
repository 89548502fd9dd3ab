"""Give a posterior the groups that the model now has: fitted ones keep their draws, and new ones
are drawn from their prior. A series with more times is continued.

That is the posterior of the larger model only if the groups are independent given their parents,
and if the fitted data would have had the same likelihood in it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.errors import InvalidModelError
from pymc_conjugate.graph import RANDOMNESS, Array, Expr, Program, Rng, core
from pymc_conjugate.plan.barren import is_drawable
from pymc_conjugate.predict import series
from pymc_conjugate.predict.matching import Places, matched, refusal
from pymc_conjugate.predict.sums import require_no_sums
from pymc_conjugate.predict.unchanged import BeforeAndAfter
from pymc_conjugate.read import Factor, Network, without_xtensors
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.filling import Arrays, Derived, fill
from pymc_conjugate.workers import Workers


class Wanted(NamedTuple):
    """What a prediction is asked for. `data` are the fitted containers, if the result has them."""

    outputs: list[Variable]
    redrawn: Collection[str]
    frozen: Collection[str]
    sample_dims: list[str]
    data: xr.Dataset


def _require_later_times(name: str, at: Array, length: int) -> None:
    times = np.arange(len(at))
    if not np.array_equal(at, np.where(times < length, times, -1)):
        raise refusal(name, "a series must begin with the times that were fitted, in their order")


def _require_independent(factor: Factor, places: Places, lengths: tuple[int, ...]) -> None:
    """Apart from a series' times, which follow each other."""
    moved = [i for i, at in enumerate(places) if not np.array_equal(at, np.arange(lengths[i]))]
    if (time := series.time_axis(factor.rv)) in moved:
        _require_later_times(factor.name, places[time], lengths[time])
        moved.remove(time)
    if not (has_independent_elements(factor, moved) if moved else factor.keeps_support):
        raise refusal(factor.name, "its elements are not known to be independent draws")
    if any((at < 0).any() for at in places) and is_in_a_potential(factor):
        raise refusal(factor.name, "a Potential is part of its prior")


def has_independent_elements(factor: Factor, axes: Collection[int]) -> bool:
    """Along `axes`, and given its parents."""
    shared = any(RANDOMNESS in param.deps for param in factor.dist.params)  # an unnamed draw
    batch = factor.value.ndim - factor.dist.event_ndim
    return max(axes) < batch and not shared and is_drawable(factor)


def is_in_a_potential(factor: Factor) -> bool:
    network = factor.network
    return factor.rv in set(ancestors(network.model.potentials, blockers=network.registered))


def _stored_positions(places: Places, lengths: tuple[int, ...]) -> Array:
    grid = np.meshgrid(*places, indexing="ij")
    return np.where(np.min(grid, axis=0) < 0, -1, np.ravel_multi_index(grid, lengths, mode="clip"))


def _regrouped(factor: Factor, old: Expr, places: Places) -> Expr:
    """A draw of the variable as it is now, given the elements that were fitted."""
    time = series.time_axis(factor.rv)
    own = [at[at >= 0] if axis == time else at for axis, at in enumerate(places)]
    at = _stored_positions(own, old.shape)
    fresh = [factor.forward_draw] if (at < 0).any() else []
    in_fresh = core.positions_in([old, factor.value])[1][tuple(map(slice, at.shape))]
    known = core.move([old, *fresh], np.where(at < 0, in_fresh, at))
    return (
        known
        if time is None or at.shape == factor.value.shape
        else series.continued(factor, known, time)
    )


class Regrouping:
    """For the stored variables that the `request` needs and whose groups have changed."""

    def __init__(self, posterior: xr.Dataset, model: pm.Model, request: Wanted) -> None:
        self.posterior, self.model, self.request = posterior, model, request
        self.places: dict[str, Places] = {}
        free = [rv for rv in model.free_RVs if rv.name in posterior]
        reused = {rv for rv in free if rv.name not in request.redrawn}
        reused |= {model[name] for name in request.frozen if name in model.named_vars}
        pending, self.needed = list(request.outputs), set[Variable]()
        while pending:
            found = set(ancestors([pending.pop()], blockers=reused)) - self.needed
            self.needed |= found
            for rv in (rv for rv in free if rv in found & reused and rv.name not in request.frozen):
                if places := matched(rv.name, posterior, request.sample_dims, model):
                    self.places[rv.name] = places
                    pending += rv.owner.inputs

    def _draws(self, name: str) -> Array:
        """With axes (1, draw, ...)."""
        values = self.posterior[name].transpose(*self.request.sample_dims, ...).values
        count = len(self.request.sample_dims)
        return values.reshape(1, np.prod(values.shape[:count], dtype=int), *values.shape[count:])

    def _parameters(self, network: Network) -> list[Expr]:
        """What random variables depend on, among all that the prediction computes."""
        model, found = self.model, []
        drawn = {*self.places, *self.request.redrawn}
        feeding = set(ancestors(model.basic_RVs))
        for var in self.needed:
            reused = var in model.free_RVs and var.name in self.posterior
            if var in model.deterministics and var in feeding:
                found.append(network.expression(var.name))
            elif var in model.basic_RVs and series.time_axis(var) is not None:
                found += trace(series.parameters_of(var), network.scope)
            elif var in model.basic_RVs and (not reused or var.name in drawn):
                random = core.nodes([network.factors[var.name].forward_draw])
                args = (x for node in random if RANDOMNESS in node.deps for x in node.args)
                found += [x for x in args if RANDOMNESS not in x.deps]
        return found

    def _require_valid(self, network: Network) -> None:
        outputs = [network.expression(var.name) for var in self.request.outputs]
        params = self._parameters(network)
        for name, places in self.places.items():
            factor = network.factors[name]
            lengths = self._draws(name).shape[2:]
            if factor.value.shape != tuple(map(len, places)):
                raise refusal(name, "its shape does not follow its dims")
            _require_independent(factor, places, lengths)
            require_no_sums(factor, places, lengths, outputs, params)

    def new_draws(self, rng: Rng) -> Arrays:
        """Of the regrouped variables, with axes (1, draw, ...)."""
        names = {rv.name for rv in set(ancestors(self.request.outputs)) & set(self.model.basic_RVs)}
        network = Network(self.model, only=names, generative=True)
        self._require_valid(network)
        define, given = {}, {}
        for name, places in self.places.items():
            factor, stored = network.factors[name], self._draws(name)
            old = core.variable(name, np.zeros(stored.shape[2:], factor.value.dtype))
            given[old] = stored.astype(old.dtype)
            define[factor.value] = _regrouped(factor, old, places)
        program = Program(list(define), define)
        for parent in set(program.inputs) - {RANDOMNESS, *given}:
            name = parent.name
            if name not in self.posterior or self._draws(name).shape[2:] != parent.shape:
                why = f"New groups need draws of '{name}', which the result does not have."
                raise InvalidModelError(why, name)
            given[parent] = self._draws(parent.name).astype(parent.dtype)
        outputs = {x.name: (x, self.model[x.name].dtype) for x in define}
        with Workers() as workers:
            return fill(outputs, Derived(program), given, stored.shape[:2], workers, rng)

    def _compared(self, draws: Mapping[str, Array]) -> list[str]:
        """The variables whose fitted groups have the prior that they had."""
        first = self.posterior.isel(dict.fromkeys(self.request.sample_dims, 0), drop=True)
        reused = first.drop_vars(self.request.redrawn, errors="ignore")
        model = without_xtensors(self.model)
        new = {name: x[0, 0] for name, x in draws.items()}
        old = reused.merge(self.request.data, "override", "override")
        both = BeforeAndAfter(model, old, new, self.places)
        both.require_same_effects([model[var.name] for var in self.request.outputs])
        return [name for name in draws if both.has_same_prior(name)]

    def applied(self, rng: Rng) -> tuple[xr.Dataset, list[str]]:
        """The new posterior, and those of its variables that PyMC need not warn about reusing."""
        draws = self.new_draws(rng)
        model = self.model
        dims = self.request.sample_dims
        regrouped = {model[name] for name in draws}
        stale = [
            var.name
            for var in model.deterministics
            if var.name in self.posterior
            and var.name not in self.request.frozen
            and regrouped & set(ancestors([var], blockers=model.basic_RVs))
        ]
        posterior = self.posterior.drop_vars([*stale, *draws])
        lengths = [self.posterior.sizes[dim] for dim in dims]
        for name, values in draws.items():
            own = [f"{name}_regrouped_{axis}" for axis in range(values.ndim - 2)]
            posterior[name] = [*dims, *own], values.reshape(*lengths, *values.shape[2:])
        return posterior, self._compared(draws)
