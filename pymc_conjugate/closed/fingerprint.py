"""Tell one model from another by what its densities are, which no version of a library changes."""

from contextlib import suppress

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorConstant

from pymc_conjugate.closed.batch import Reader, containers
from pymc_conjugate.closed.indexes import indexings
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.results.filling import Arrays

POINTS = 2
_ROWS = 200  # of made-up data


def some_points(network: Network) -> Arrays:
    point = network.nearby(network.owner, np.random.default_rng(0), POINTS)
    return {x.name: np.array(values) for x, values in point.items()}


def values_at(exprs: list[Expr], network: Network, points: Arrays) -> list[Array]:
    point: Point = {x: points[x.name] for x in network.owner}
    return Program(exprs)(point, POINTS)


def _digest(exprs: list[Expr], network: Network, points: Arrays) -> Array:
    """For each array, a sum that tells its elements apart, and the size of its terms."""
    arrays = values_at([x for x in exprs if x.dtype.kind in "biuf"], network, points)
    flat = (
        np.nan_to_num(np.arcsinh(1.0 * np.ravel(x)), nan=3.0, posinf=5.0, neginf=-7.0)
        for x in arrays
    )
    return np.array(
        [(x @ (1 + np.cos(np.arange(x.size)) / 2), abs(x).sum()) for x in flat]
    ).reshape(-1, 2)


def _parameters(factor: Factor) -> list[Expr]:
    dense = (x for x in factor.dist.params if isinstance(x.value, np.ndarray | np.generic))
    return list(dense) if factor.dist.is_known else []


def _indexing(model: pm.Model) -> set[str]:
    indices = (x for node in indexings(model) for x in node.inputs[1:])
    return set[str]().union(*(containers(model, x) for x in indices))


def _telling_values(model: pm.Model, rng: Rng) -> Array:
    """Of both signs and many sizes, and on each side of any number that may be a threshold."""
    roots = [*model.observed_RVs, *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    above = ancestors(roots, blockers=model.free_RVs)
    own = np.unique(
        [x.data.item() for x in above if isinstance(x, TensorConstant) and x.data.size == 1]
    )
    own = own[np.isfinite(own)][: _ROWS // 10, None]
    near = np.ravel(own + np.array([-1, -1e-3, 0, 1e-3, 1]))
    count = _ROWS - len(near)
    return np.append(near, rng.normal(size=count) * 10 ** rng.uniform(-1, 4, count))


def _reading(reader: Reader, data: Arrays) -> Network | None:
    with suppress(ValueError, Declined):
        only = {rv.name for rv in reader.model.basic_RVs}
        return Network(reader.model, data, only, fixed=reader.fixed, like=reader.variables)
    return None


def made_up_data(reader: Reader) -> Arrays:
    """The model's own rows may be too few, or too plain, to show what it does with others."""
    model, rng = reader.model, np.random.default_rng(0)
    in_priors = set[str]().union(*(containers(model, rv) for rv in model.free_RVs))
    indexing = _indexing(model)
    values = _telling_values(model, rng)
    rows = {length for rv in model.observed_RVs for length in reader.first[rv].shape[:1]}
    for resized in (rows, set()):  # some models can have no other number of rows
        data = {}
        for name, first in ((n, x) for n, x in reader.defaults.items() if n not in in_priors):
            shape = [_ROWS if not i and n in resized else n for i, n in enumerate(first.shape)]
            is_binary = name in indexing or first.dtype == bool
            own = rng.integers(2, size=_ROWS) if is_binary else rng.permutation(values)
            data[name] = np.resize(own, shape).astype(first.dtype)
        if _reading(reader, data) is not None:
            return data
    return {}


def kinds(network: Network) -> dict[str, str]:
    """By name, each term's distribution and shape, and any transform that confines it."""
    found = {}
    for name, factor in network.factors.items():
        confined = factor.free and not factor.keeps_support
        transform = f", {getattr(factor.transform, 'name', '')}" if confined else ""
        found[name] = f"{factor.dist.name}{list(factor.value.shape)}{transform}"
    return found


def numbers(network: Network, reader: Reader, points: Arrays, data: Arrays) -> Arrays:
    """By name, for each term: with the model's own data, and then with these."""
    found = {}
    other = _reading(reader, data) if data else None
    for name, factor in network.factors.items():
        found[name] = _digest([factor.logp, *_parameters(factor)], network, points)
    for factor in other.observed if other else ():
        more = _digest([factor.value, *_parameters(factor)], factor.network, points)
        found[factor.name] = np.vstack([found[factor.name], more])
    return found


def agree(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool((abs(a - b) <= 1e-9 * a[:, 1:]).all())
