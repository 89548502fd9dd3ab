"""A closed-form distribution, labelled with the model's dims."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.util import RandomGenerator
from pytensor.graph.basic import Variable

from pymc_conjugate.closed.laws import Law, law_of
from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.graph import Array, Rng, Shape, Value, as_expr, core, to_pytensor
from pymc_conjugate.pickling import Recipe
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.rules.base import Named
from pymc_conjugate.workers import stream

# Trailing axes of a parameter beyond the batch, where that is not the variable's own number.
_PARAMETER_NDIMS = {"nu": 0, "n": 0, "cov": 2}


class ClosedForm:
    """A distribution with a formula.

    Attributes
    ----------
    family : str
        The name of the distribution. Where PyMC has it, that is PyMC's name.
    params : dict of xarray.DataArray
        Its parameters, by PyMC's argument names.
    shape : tuple of int
        The shape of one draw.
    """

    def __init__(
        self,
        name: str,
        named: Named,
        shape: Shape,
        labels: Labels,
        event_ndim: int = 0,
        formulas: Law | None = None,
        dtype: str = "float64",
    ) -> None:
        self.name = name
        self.family = named[0]
        self.shape = tuple(shape)
        self._event_ndim = event_ndim
        self._formulas = formulas or Law()
        self._dtype = dtype
        self._dims, self._coords = labels.of(name, self.shape)
        self._arrays = {key: self._full(key, np.asarray(value)) for key, value in named[1].items()}
        self.params = {key: self._labelled(value, key) for key, value in self._arrays.items()}

    def made_by(self, call: Callable[..., ClosedForm], *args: object) -> Self:
        """Its formulas cannot be pickled, so a copy makes this call again."""
        self._recipe = call, args
        return self

    def __reduce__(self) -> Recipe:
        return self._recipe

    def _full(self, key: str, value: Array) -> Array:
        ndim = _PARAMETER_NDIMS.get(key, self._event_ndim)
        ndim += (self.family, key) in (("MvStudentT", "scale"), ("Categorical", "p"))
        batch = self.shape[: len(self.shape) - self._event_ndim]
        axes = value.shape[value.ndim - ndim :] if value.ndim >= ndim else self.shape[len(batch) :]
        extra = max(value.ndim - len(batch) - ndim, 0)
        full = np.broadcast_to(value.reshape(value.shape[extra:]), (*batch, *axes))
        return np.array(full, dtype=int if key == "n" and (full % 1 == 0).all() else float)

    def _labelled(self, values: Array, name: str | None = None) -> xr.DataArray:
        dims, coords = [], {}
        for axis, length in enumerate(values.shape):
            source = self._dims[min(axis, len(self._dims) - 1)] if self._dims else self.name
            own = axis < len(self._dims) and length == self.shape[axis]
            dims.append(source if own else f"{source}_{'bis' if self._event_ndim else 'category'}")
            if len(self._coords.get(source, ())) == length > 0 and (own or self._event_ndim):
                coords[dims[-1]] = self._coords[source]
        return xr.DataArray(values, coords, dims, name or self.name)

    @cached_property
    def _law(self) -> Law:
        return law_of(self.family, self._arrays).completed_by(self._formulas)

    def _known(self, what: str, description: str) -> Callable[..., Value]:
        function = getattr(self._law, what)
        if function is None:
            raise NotConjugateError(
                f"The {self.family} distribution of '{self.name}' has no "
                f"closed-form {description}. Use `draw`."
            )
        return function

    def _elementwise(self, what: str, description: str, *args: Array) -> xr.DataArray:
        with np.errstate(all="ignore"):
            values = self._known(what, description)(*args)
        return self._labelled(np.array(np.broadcast_to(values, self.shape)))

    def mean(self) -> xr.DataArray:
        """The mean of each element."""
        return self._elementwise("mean", "mean")

    def std(self) -> xr.DataArray:
        """The standard deviation of each element."""
        return self._elementwise("std", "standard deviation")

    def quantile(self, q: ArrayLike) -> xr.DataArray:
        """Each element's quantile at level `q`. Several levels give a first dim, ``quantile``."""
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"Quantile levels must be between 0 and 1, not {levels.tolist()}.")
        if levels.ndim:
            each = [self.quantile(level) for level in levels]
            return xr.concat(each, "quantile").assign_coords(quantile=levels)
        return self._elementwise("ppf", "quantile", levels)

    def cdf(self, x: ArrayLike) -> xr.DataArray:
        """The probability that each element is at most `x`.

        A list of values gives a first dim, ``value``. A DataArray is matched to the elements by its
        labels, and may have other dims too.
        """
        if not isinstance(x, xr.DataArray):
            if (values := np.asarray(x, float)).ndim > 1:
                raise ValueError("`cdf` takes a number, a list of numbers or a DataArray.")
            dim = "value" + "_" * ("value" in self._dims)
            x = xr.DataArray(values, {dim: values} if values.ndim else {})
        template = self._labelled(np.zeros(self.shape))
        x = xr.align(template, x, join="left", exclude=set(x.dims) - set(self._dims))[1]
        x = x.broadcast_like(template).transpose(..., *template.dims)
        if x.isnull().any():
            raise ValueError(f"`cdf` needs a number for each element of '{self.name}', not NaN.")
        with np.errstate(all="ignore"):
            found = self._known("cdf", "distribution function")(x.values * 1.0)
        return x.copy(data=np.clip(np.broadcast_to(found, x.shape), 0, 1)).rename(self.name)

    def logp(self, x: ArrayLike) -> Array:
        """The log density or log probability at `x`, which broadcasts against `shape`."""
        with np.errstate(all="ignore"):
            values = self._known("logp", "density")(x := np.asarray(x, float))
        return np.where(np.isinf(x).any(tuple(range(-self._event_ndim, 0))), -np.inf, values)[()]

    def draw(self, n: int = 1, random_seed: RandomGenerator = None) -> Array:
        """`n` independent draws, along a new first axis."""
        with np.errstate(all="ignore"):
            rng = stream(random_seed, "closed form", self.name)
            draws = self._known("draw", "sampler")(rng, (n, *self.shape))
        return np.asarray(draws, self._dtype)

    def dist(self, **kwargs: object) -> Variable:
        """The distribution as an unregistered PyMC variable, like that of ``pm.Normal.dist``."""
        if self._law.dist is not None:
            return self._law.dist(**kwargs)
        batch = self.shape[: len(self.shape) - self._event_ndim]
        formula = self._formulas.logp or self._known("logp", "density")

        def logp(value: Variable, _: Variable) -> Variable:
            shape = value.type.shape
            if None in shape:
                why = f"The density of {self.family} needs a value of static shape."
                raise NotImplementedError(why)
            x = core.variable("value", np.zeros(shape))
            return to_pytensor([as_expr(formula(x))], {x: value.astype("float64")})[0]

        def random(_: Array, rng: Rng | None = None, size: Shape | None = None) -> Array:
            size = batch if size is None else tuple(size)
            count = int(np.prod(size[: len(size) - len(batch)]))
            return self.draw(count, rng).reshape(*size, *self.shape[len(batch) :])

        axes = f"({','.join('ij'[: self._event_ndim])})"
        typical = self.draw(1, 0)[0]
        return pm.CustomDist.dist(
            typical,
            logp=logp,
            random=random,
            support_point=lambda rv, size, point: point + rv.zeros_like(),
            signature=f"{axes}->{axes}",
            dtype=self._dtype,
            class_name=self.family,
            **kwargs,
        )

    def __repr__(self) -> str:
        text = partial(np.array2string, precision=4, threshold=12, separator=", ")
        shown = (f"{key}={text(value)}".replace("\n", "") for key, value in self._arrays.items())
        return f"{self.family}({', '.join(shown)})"
