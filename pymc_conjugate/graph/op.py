"""What the table of operations says about each one."""

import sys
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from pytensor.tensor.variable import TensorVariable

from pymc_conjugate import costs
from pymc_conjugate.graph.kernels import Array, Value

if TYPE_CHECKING:
    from pymc_conjugate.graph.core import Expr

EVERY_ARGUMENT = range(sys.maxsize)


def per_element(nanoseconds: float) -> Callable[[Expr], float]:
    return lambda node: nanoseconds * max([node.size, *(arg.size for arg in node.args[:1])])


_ONE_PASS = per_element(costs.PASS)


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """One row of the table.

    Attributes
    ----------
    name
        The operation, as a reason given to the user names it.
    run
        ``run(node, *batches)`` computes the node for a batch of draws.
    to_pytensor
        ``to_pytensor(node, *tensors)`` makes the node for one draw.
    derivative
        ``derivative(node, slope, i)`` takes the derivative of some number with respect to the
        node, and gives that with respect to argument `i`. It is None if the node is a step
        function. The result may have the shape of the node where the argument is broadcast.
    linear_in
        The arguments in which the node is linear: all at once, or one at a time if `bilinear`.
    cost
        Estimated nanoseconds for each draw.
    function
        For an elementwise operation, its function of arrays.
    """

    name: str
    run: Callable[..., Array]
    to_pytensor: Callable[..., TensorVariable]
    derivative: Callable[[Expr, Expr, int], Value] | None = None
    linear_in: Container[int] = ()
    bilinear: bool = False
    cost: Callable[[Expr], float] = _ONE_PASS
    function: Callable[..., Array] | None = None

    def __repr__(self) -> str:
        return self.name


class Routine(NamedTuple):
    """The work of a node that stands for code outside the table, such as a solver or a Scan.

    `width` is the size of its largest array for each draw, and `cost` its time.
    """

    name: str
    run: Callable[..., Array]
    to_pytensor: Callable[..., TensorVariable] | None = None
    cost: float = 0.0
    width: int = 1
