"""Factors that a model does not have, but that add up to its own density."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Array, Expr, Shape, as_expr, core
from pymc_conjugate.read.distributions import Dist, read_dist
from pymc_conjugate.read.network import Factor, Network

type Law = Callable[..., Variable]
"""`law(*parameters, shape=shape)` makes a random variable, as `pm.Normal.dist` does."""


def _rv(network: Network, law: Law, params: Sequence[Expr], value: Expr) -> Variable:
    shapes = ([1 if length == 1 else None for length in x.shape] for x in params)
    inputs = [pt.TensorType(x.dtype.name, shape)() for x, shape in zip(params, shapes)]
    network.scope |= dict(zip(inputs, params))
    return law(*inputs, shape=value.shape)


def law_of(rv: Variable) -> Law:
    """That of one of PyTensor's random variables, with its Op's own parameters."""

    def law(*inputs: Variable, shape: Shape) -> Variable:
        return rv.owner.op.make_node(rv.owner.inputs[0], shape, *inputs).outputs[1]

    return law


@dataclass(eq=False, kw_only=True)
class Half(Factor):
    """One of two factors whose product is the model's factor of the same name."""

    rows: Array
    """Which of the whole's observations it has."""

    @classmethod
    def of(cls, whole: Factor, rows: Array, data: Array, law: Law, *params: Expr) -> Self:
        network, value = whole.network, core.constant(data[rows])
        params = tuple(
            x.reshape() if x.size == 1 else x.broadcast_to(rows.shape)[rows] for x in params
        )
        rv = _rv(network, law, params, value)
        return cls(whole.name, rv, read_dist(rv, network.scope), value, network, rows=rows)

    def spread(self, values: Expr) -> Expr:
        """One for each of the whole's observations, with zeros for those that it lacks."""
        at = as_expr(np.flatnonzero(self.rows))
        return values.summed_into(at, self.rows.size).reshape(*self.rows.shape)


class Hidden(Factor):
    """The prior of a variable that the model does not have."""

    @property
    def transform(self) -> Transform | None:
        return _default_transform(self.rv.owner.op, self.rv)


class Derived(Factor):
    """A term of the density that the model does not have by itself."""

    @classmethod
    def of(cls, like: Factor, density: Expr) -> Self:
        return cls(like.name, like.rv, Dist(None, like.dist.name), density, like.network)

    @property
    def is_potential(self) -> bool:
        return True

    @property
    def stable_logp(self) -> Expr:
        return self.value


class Augmented:
    """A network that is filled, parents first, with old, restated and hidden factors."""

    def __init__(self, network: Network) -> None:
        self._network: Network = copy.copy(network)
        self._factors: list[Factor] = []
        vars(self._network).pop("ranges", None)

    def hide(self, name: str, start: Array, law: Law, *params: Expr) -> Expr:
        """A new variable. It must be added before the factors that use it."""
        network = self._network
        while name in network.model.named_vars:
            name += "_"
        value = core.variable(name, np.asarray(start))
        rv = _rv(network, law, params, value)
        self._factors.append(Hidden(name, rv, read_dist(rv, network.scope), value, network, True))
        return value

    def restate(self, factor: Factor, law: Law, *params: Expr) -> None:
        """Give a factor's value another distribution."""
        rv = _rv(self._network, law, params, factor.value)
        network = self._network
        dist = read_dist(rv, network.scope)
        self._factors.append(replace(factor, rv=rv, dist=dist, network=network))

    def keep(self, factor: Factor) -> None:
        self._factors.append(own := copy.copy(factor))
        own.network = self._network

    def finished(self) -> list[Factor]:
        self._network.owner = {factor.value: factor for factor in self._factors if factor.free}
        return self._factors
