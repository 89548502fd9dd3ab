"""The exceptions and warnings of the package."""

import importlib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Protocol


class NotConjugateError(Exception):
    """What was asked for has no closed form. The message gives the reason."""


class InvalidModelError(ValueError):
    """The data or the priors define no posterior. The message names the variable and cause.

    Attributes
    ----------
    variable : str or None
        The variable whose data or parameters are at fault, if one is.
    """

    def __init__(self, message: str, variable: str | None = None) -> None:
        super().__init__(message)
        self.variable = variable


class InvalidIndexError(InvalidModelError, IndexError):
    """An index is out of range, which to PyMC is an `IndexError`."""


class UnreliableEstimateError(RuntimeError):
    """A Monte Carlo estimate failed its own diagnostics."""


class ConjugacyCheckWarning(UserWarning):
    """A closed form disagreed with the model's own log density, and was not used."""


class InternalErrorWarning(UserWarning):
    """This library failed, and PyMC did the work instead. It is a fault to report."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def warn_of_internal_error(error: Exception, consequence: str) -> None:
    where = traceback.extract_tb(error.__traceback__)[-1]
    warn_caller(
        f"pymc_conjugate failed with {error!r} in {where.name} ({Path(where.filename).name}, line "
        f"{where.lineno}). {consequence} Please report this, with the model if you can.",
        InternalErrorWarning,
    )


class HasName(Protocol):
    name: str


class Declined(Exception):
    """A stage cannot prove a rewrite valid. The message becomes a reason in the plan.

    `reasons` has it for each variable that the refusal is about, where the stage knows.
    """

    def __init__(self, reason: str, variables: Iterable[HasName] = ()) -> None:
        super().__init__(reason)
        self.reasons = {variable.name: reason for variable in variables}

    def about(self, variables: Iterable[HasName]) -> Declined:
        return Declined(str(self), variables)


@contextmanager
def explained(what: str, instead: str = "") -> Iterator[None]:
    """Tell the user of a refusal, where there is nothing to fall back on."""
    try:
        yield
    except Declined as refusal:
        raise NotConjugateError(f"{what}: {refusal}. {instead}".strip()) from None


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        why = f"This needs {module.split('.')[0]}. Install pymc_conjugate with its '{extra}' extra."
        raise ModuleNotFoundError(why) from error
