"""Find the rows that are alike, so that each kind is computed once."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from pymc_conjugate.graph.kernels import Array, Shape, Sparse


def classify(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct combinations of `keys`.

    Returns the class of each element, and the position of one member of each class.
    """
    codes, found = pd.factorize(keys[0], use_na_sentinel=False)
    for key in keys[1:]:
        more, distinct = pd.factorize(key, use_na_sentinel=False)
        codes, found = pd.factorize(codes * len(distinct) + more)
    members = np.empty(len(found), dtype=np.intp)
    members[codes] = np.arange(len(codes))
    return codes, members


def row_of_entries(matrix: Sparse) -> Array:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def summing(bins: Array, count: int) -> Sparse:
    """The matrix that adds up elements by bin."""
    at = bins, np.arange(len(bins))
    return scipy.sparse.csr_array((np.ones(len(bins)), at), (count, len(bins)))


def rank_in_group(counts: Array) -> Array:
    """0, 1, ... within each of consecutive groups of the given sizes."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def row_hashes(matrix: Sparse, data: Array) -> Array:
    """A 64-bit hash of each row of a CSR matrix whose entries are replaced by `data`."""
    columns = pd.util.hash_array(matrix.indices.astype(np.uint64) + np.uint64(1))
    entries = pd.util.hash_array(columns ^ np.ascontiguousarray(data, float).view(np.uint64))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries)])
    return np.diff(running[matrix.indptr])


def corners(old: Sequence[Shape], new: Sequence[Shape]) -> Array:
    """Where the elements of some arrays, laid end to end, are once their axes have grown."""
    found, start = [np.zeros(0, int)], 0
    for before, after in zip(old, new, strict=True):
        positions = start + np.arange(math.prod(after)).reshape(after)
        found.append(np.ravel(positions[tuple(map(slice, before))]))
        start += positions.size
    return np.concatenate(found)
