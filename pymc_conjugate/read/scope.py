"""What each PyTensor variable has been translated to."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.basic import Variable

from pymc_conjugate.graph import Expr, Value

if TYPE_CHECKING:
    from pymc_conjugate.read.foreign import Unsized


def as_array(value: Value) -> Value:
    """Numeric data as an array, with floats in double precision."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        value = np.asarray(value)
        return value.astype(float, copy=False) if value.dtype.kind == "f" else value
    return value


class Scope(dict[Variable, Expr]):
    """Expressions by variable. One whose shape is not fixed is in `unsized` instead.

    `check_bounds` is the model's: whether PyMC keeps the checks on parameters.
    """

    def __init__(self, known: Mapping[Variable, Expr] = {}, check_bounds: bool = True) -> None:
        super().__init__(known)
        self.check_bounds = check_bounds
        self.unsized: dict[Variable, Unsized] = {}

    def entry(self, var: Variable) -> Expr | Unsized:
        return self[var] if var in self else self.unsized[var]

    def has(self, var: Variable) -> bool:
        return var in self or var in self.unsized

    def add(self, var: Variable, entry: Expr | Unsized) -> None:
        if isinstance(entry, Expr):
            self.setdefault(var, entry)
        else:
            self.unsized.setdefault(var, entry)

    def inner(self, variables: Iterable[Variable], entries: Iterable[Expr | Unsized]) -> Scope:
        """A scope for another graph of the same model, in which only `variables` are known."""
        scope = Scope(check_bounds=self.check_bounds)
        for var, entry in zip(variables, entries):
            scope.add(var, entry)
        return scope
