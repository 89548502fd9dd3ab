"""The exceptions and warnings of the package."""

from collections.abc import Iterable
from typing import Any


class NotConjugateError(Exception):
    """What was asked for has no closed form. The message gives the reason."""


class InvalidModelError(ValueError):
    """The data or the priors define no posterior. The message names the variable and cause."""


class UnreliableEstimateError(RuntimeError):
    """A Monte Carlo estimate failed its own diagnostics."""


class ConjugacyCheckWarning(UserWarning):
    """A closed form disagreed with the model's own log density, and was not used."""


class Declined(Exception):
    """A stage cannot prove a rewrite valid. The message becomes a reason in the plan.

    `variables` are those that the refusal is about, where the stage knows.
    """

    def __init__(self, reason: str, variables: Iterable[Any] = ()) -> None:
        super().__init__(reason)
        self.variables = list(variables)
