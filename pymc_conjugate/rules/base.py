"""The interface between likelihoods and priors.

A *kernel* is a shape that a likelihood can have as a function of one parameter. A `Likelihood`
says what each observation adds to its kernel's statistics, and a `Family` says how those
statistics update a prior. Any likelihood and any family that share a kernel form a pair.

Formulas are written with NumPy's and SciPy's ufuncs. They are run on arrays and on
expressions, which is how one formula serves batched sampling and the differentiable model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Array, Rng, Shape, Value, as_expr
from pymc_conjugate.graph.special import xlogy
from pymc_conjugate.read import Key

type Params = tuple[Value, ...]
type Named = tuple[str, dict[str, Value]]  # a distribution's name, and its arguments


@dataclass(frozen=True)
class Kernel:
    """A likelihood's dependence on one parameter ``u``.

    Parameters
    ----------
    name : str
        Kernels of the same name are the same.
    log : callable
        ``log(u, *statistics)``, the logarithm of the kernel.
    link : {"identity", "probability", "scale", "product"}
        How ``u`` may depend on the latent ``z``: as ``z`` itself, as ``z`` or ``1 - z``, as
        ``c * z**q``, or as a product of powers of several latents.
    combine : sequence of ufuncs, optional
        How each statistic is merged over observations. The default is to add them all.
    """

    name: str
    log: Callable[..., Value] = field(compare=False, repr=False)
    link: Literal["identity", "probability", "scale", "product"] = "identity"
    combine: Sequence[np.ufunc] | None = field(default=None, compare=False)

    def merger(self, position: int) -> np.ufunc:
        return np.add if self.combine is None else self.combine[position]

    def merge(self, a: Params, b: Params, sign: int = 1) -> tuple[Params, Value]:
        """The statistics of one kernel times (or over) another, and the log of what is left."""
        mergers = [self.merger(i) if sign > 0 else np.subtract for i in range(len(a))]
        return tuple(merger(x, y) for merger, x, y in zip(mergers, a, b)), 0.0


class _NormalKernel(Kernel):
    """Its statistics are a precision and a mean, which keep their digits far from zero."""

    def merge(self, a: Params, b: Params, sign: int = 1) -> tuple[Params, Value]:
        (first, start), (second, end) = a, b
        precision = first + sign * second
        empty = precision <= 1e-14 * first
        share = np.where(empty, 0.0, sign * second / np.where(empty, 1.0, precision))
        merged = np.where(empty, 0.0, precision), start + share * (end - start)
        return merged, -first * share * (end - start) ** 2 / 2


BINOMIAL = Kernel("binomial", lambda u, s, f: xlogy(s, u) + xlogy(f, 1 - u), "probability")
GAMMA = Kernel("gamma", lambda u, h, t: xlogy(h, u) - t * u, "scale")
COUNTS = Kernel("counts", lambda u, n: xlogy(n, u), "product")
NORMAL = _NormalKernel("normal", lambda u, precision, mean: -precision * (u - mean) ** 2 / 2)
WISHART = Kernel("wishart", lambda u, n, scatter: NotImplemented)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A density that equals ``exp(log_base + kernel.log(u, *statistics))``.

    Parameters
    ----------
    distribution : PyMC distribution class or str
        A string stands for the ``class_name`` of a ``pm.CustomDist``.
    parameter : int
        The position of ``u`` among the distribution's parameters.
    kernel : Kernel
    statistics : callable
        ``statistics(y, *others)`` gives the kernel's statistics for each observation, where
        ``others`` are the remaining parameters.
    log_base : callable
        ``log_base(y, *others)`` gives the rest of the log density.
    reparameterise : callable, optional
        Maps the parameters to those that the formulas use, or to None if the rule does not apply.
    predictive : callable, optional
        ``predictive(*posterior, *others)`` names the distribution of a new observation.
    selects : bool
        Whether the observation is an index that picks ``u`` from the parameter's last axis.
    example : callable, optional
        ``example(u)`` adds a small observed variable to the current model, for testing.
    """

    distribution: Key
    parameter: int
    kernel: Kernel
    statistics: Callable[..., Params]
    log_base: Callable[..., Value] = lambda y, *others: 0.0
    reparameterise: Callable[..., Params | None] | None = None
    predictive: Callable[..., Named] | None = None
    selects: bool = False
    example: Callable[[Variable], object] | None = None


type Total = Callable[..., Value]
"""``total(function, params, statistics, weights)`` sums a function of them all over a latent.
Elements with equal parameters and statistics are computed once, so it must be affine in the weights."""


class Family:
    """A prior that a kernel updates in closed form.

    A subclass sets `distribution`, `kernel` and `parameters`, and defines `update`,
    `log_kernel`, `log_normalizer` and `draw`.

    Attributes
    ----------
    distribution : PyMC distribution class or str
    kernel : Kernel
    parameters : tuple of str
        The names of the posterior's parameters.
    exponent : float or None
        For a scale link ``u = c * z**q``, the ``q`` that the family takes. None is any.
    event_ndim : int
        The number of trailing axes that one draw spans.
    example : callable, optional
        ``example()`` adds a variable with this prior to the current model, for testing.
    """

    distribution: Key
    kernel: ClassVar[Kernel]
    parameters: tuple[str, ...]
    exponent: float | None = 1.0
    event_ndim: ClassVar[int] = 0
    example: ClassVar[Any] = None
    natural: ClassVar[bool] = False
    """Whether `Likelihood.predictive` takes this family's parameters."""

    def __init__(self, exponent: float | None = None) -> None:
        self.q = exponent or self.exponent or 1.0

    def prior(self, *params: Value) -> Params | None:
        """The family's parameters from PyMC's, or None if this prior is not in the family."""
        return params

    def update(self, prior: Params, statistics: Params) -> Params:
        """The posterior's parameters."""
        raise NotImplementedError

    def log_kernel(self, z: Value, *params: Value) -> Value:
        """The log density without its normalising constant."""
        raise NotImplementedError

    def log_normalizer(self, *params: Value) -> Value:
        """The logarithm of the integral of ``exp(log_kernel)``."""
        raise NotImplementedError

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        """Draws of shape `size`, against which the parameters broadcast."""
        raise NotImplementedError

    def log_density(self, z: Value, *params: Value) -> Value:
        """The normalised log density."""
        return self.log_kernel(z, *params) - self.log_normalizer(*params)

    def log_ratio(self, prior: Params, statistics: Params, total: Total) -> Value:
        """The logarithm of the kernel's mean under the prior."""
        posterior = self.update(prior, statistics)
        return total(np.subtract, (self.log_normalizer(*posterior), self.log_normalizer(*prior)))

    def parameter_ndims(self, count: int) -> Sequence[int]:
        """How many trailing axes of each parameter belong to one draw."""
        return [self.event_ndim] * count

    def closed_form(self, *params: Value) -> Named:
        """The distribution with these parameters, as users are shown it."""
        name = getattr(self.distribution, "__name__", str(self.distribution))
        return name, dict(zip(self.parameters, params))


def is_always(x: Value, number: float) -> bool:
    """Whether `x` is a constant that equals `number` throughout."""
    x = as_expr(x)
    return not x.deps and bool(np.all(x.value == number))


def is_within(x: Value, low: float, high: float) -> bool:
    """Whether `x` is a constant between the two, inclusive."""
    x = as_expr(x)
    return not x.deps and bool(np.all((x.value >= low) & (x.value <= high)))
