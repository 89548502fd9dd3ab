"""Compare a model's labels with those that a result or a batch holds."""

from __future__ import annotations

import datetime
import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from pymc_conjugate.graph.kernels import Array

_WHOLE = re.compile(r"(-?\d+)\.0")


def _key(label: object) -> Hashable:
    """ArviZ stores labels in one array, where 1 may become 1.0, "1" or "1.0", and NaN "nan"."""
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    if pd.isna(label) is True or str(label) == "None":
        return "nan"
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label).value
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(label).value
    text = str(label)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def positions(labels: Iterable[object], among: Iterable[object]) -> Array | None:
    """Where each of `labels` is `among` the others, or -1. None if repeats leave that unclear."""
    new, old = list(map(_key, labels)), list(map(_key, among))
    if new == old:
        return np.arange(len(old))
    place = {key: i for i, key in enumerate(old)}
    if len(place) < len(old) or len(set(new)) < len(new):
        return None
    return np.array([place.get(key, -1) for key in new], dtype=int)


def are_same(a: Iterable[object], b: Iterable[object]) -> bool:
    a, b = np.asarray(list(a), object), np.asarray(list(b), object)
    return a.shape == b.shape and (np.array_equal(a, b) or list(map(_key, a)) == list(map(_key, b)))


def are_numbers_only(index: pd.Index) -> bool:
    """Whether the labels are 0, 1, ..., which is what ArviZ puts in place of none."""
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
