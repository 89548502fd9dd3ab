"""Tell one model from another by what its densities are, which no version of a library changes."""

from contextlib import suppress

import numpy as np

from pymc_conjugate.closed.batch import Reader, containers
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.results.filling import Arrays

POINTS = 2
_ROWS = 5  # of made-up data, for a model that has none


def some_points(network: Network) -> Arrays:
    point = network.nearby(network.owner, np.random.default_rng(0), POINTS)
    return {x.name: np.array(values) for x, values in point.items()}


def values_at(exprs: list[Expr], network: Network, points: Arrays) -> list[Array]:
    point: Point = {x: points[x.name] for x in network.owner}
    return Program(exprs)(point, POINTS)


def _wave(size: int) -> Array:
    return 1 + np.cos(np.arange(size)) / 2


def _digest(exprs: list[Expr], network: Network, points: Arrays) -> Array:
    """For each array, a sum that tells its elements apart, and the size of its terms."""
    arrays = values_at([x for x in exprs if x.dtype.kind in "biuf"], network, points)
    flat = (np.nan_to_num(1.0 * np.ravel(x), nan=3.0, posinf=5.0, neginf=-7.0) for x in arrays)
    return np.array([(x @ _wave(x.size), abs(x).sum()) for x in flat]).reshape(-1, 2)


def _parameters(factor: Factor) -> list[Expr]:
    dense = (x for x in factor.dist.params if isinstance(x.value, np.ndarray | np.generic))
    return list(dense) if factor.dist.is_known else []


def _with_other_data(reader: Reader) -> Network:
    """The model's own rows may be too few, or too plain, to show what it does with others."""
    model, data = reader.model, dict(reader.defaults)
    in_priors = set[str]().union(*(containers(model, rv) for rv in model.free_RVs))
    for name in set(data) - in_priors:
        shape = [length or _ROWS for length in data[name].shape]
        if data[name].dtype.kind == "f":
            data[name] = _wave(np.prod(shape, dtype=int)).reshape(shape)
        elif not data[name].size:
            data[name] = np.resize(np.array([0, 1], data[name].dtype), shape)
    only = {rv.name for rv in model.basic_RVs}
    return Network(model, data, only, fixed=reader.fixed, like=reader.variables)


def kinds(network: Network) -> dict[str, str]:
    """By name, each term's distribution and shape, and any transform that confines it."""
    found = {}
    for name, factor in network.factors.items():
        confined = factor.free and not factor.keeps_support
        transform = f", {getattr(factor.transform, 'name', '')}" if confined else ""
        found[name] = f"{factor.dist.name}{list(factor.value.shape)}{transform}"
    return found


def numbers(network: Network, reader: Reader, points: Arrays) -> Arrays:
    """By name, for each term."""
    found = {
        n: _digest([f.logp, *_parameters(f)], network, points) for n, f in network.factors.items()
    }
    with suppress(ValueError, Declined):  # a model that can have no other data
        other = _with_other_data(reader)
        more = {f.name: _digest(_parameters(f), other, points) for f in other.observed}
        found |= {name: np.vstack([found[name], own]) for name, own in more.items()}
    return found


def agree(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool((abs(a - b) <= 1e-9 * a[:, 1:]).all())
