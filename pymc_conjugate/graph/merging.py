"""Keys under which equal subexpressions meet."""

from collections.abc import Hashable

import numpy as np

from pymc_conjugate.graph.kernels import Array

_SAMPLED = 32


class _Contents:
    """A large array that hashes by a few of its elements, and compares by all."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._hash = hash(array.flat[:: array.size // _SAMPLED].tobytes())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents) and (
            self.array is other.array or np.array_equal(self.array, other.array)
        )


def contents(array: Array) -> Hashable:
    """A key that equal arrays share."""
    return array.dtype, array.shape, array.tobytes() if array.size < 256 else _Contents(array)
