"""The context in which other libraries get this one's calls."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import pymc as pm

from pymc_conjugate.likelihood import compute_log_likelihood
from pymc_conjugate.prediction import sample_posterior_predictive, sample_prior_predictive
from pymc_conjugate.sampling import sample
from pymc_conjugate.workers import shared_by_threads

_CALLS: list[Callable[..., object]] = [
    sample,
    sample_prior_predictive,
    sample_posterior_predictive,
    compute_log_likelihood,
]


def _in_place_of(theirs: Callable[..., object], ours: Callable[..., object]) -> object:
    @functools.wraps(theirs)
    def accelerated(*args: object, **kwargs: object) -> object:
        return ours(*args, **kwargs)

    accelerated.unaccelerated = getattr(theirs, "unaccelerated", theirs)  # type: ignore[attr-defined]
    return accelerated


@shared_by_threads
@contextmanager
def accelerate() -> Iterator[None]:
    """A context in which PyMC's calls are this library's, for libraries that make them themselves.

    It replaces ``pm.sample``, ``pm.sample_prior_predictive``, ``pm.sample_posterior_predictive``
    and ``pm.compute_log_likelihood``, for all threads.
    """
    with ExitStack() as undo:
        for ours in _CALLS:
            theirs = getattr(pm, ours.__name__)
            undo.callback(setattr, pm, ours.__name__, theirs)
            setattr(pm, ours.__name__, _in_place_of(theirs, ours))
        yield
