"""Let `pickle` store objects that hold a PyMC model, which has functions that only cloudpickle can."""

import pickle
from collections.abc import Callable

import cloudpickle

type Recipe = tuple[Callable[..., object], tuple[object, ...]]


def _called(pickled: bytes) -> object:
    function, args = pickle.loads(pickled)
    return function(*args)


def remade_by(function: Callable[..., object], *args: object) -> Recipe:
    """What `__reduce__` returns."""
    return _called, (cloudpickle.dumps((function, args)),)
