"""Compare a model's labels with those that a result or a batch holds."""

import datetime
import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from pymc_conjugate.graph import Array

_WHOLE = re.compile(r"(-?\d+)\.0")


def _key(label: object) -> Hashable:
    """ArviZ stores labels in one array, where 1 may become 1.0, "1" or "1.0", and NaN "nan"."""
    if isinstance(label, tuple | np.ndarray):  # of a MultiIndex, which PyMC makes a table of
        return tuple(map(_key, label))
    if pd.isna(label) is True or str(label) == "None":
        return "nan"
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label).value
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(label).value
    text = str(label)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _keys(labels: Iterable[object]) -> list[Hashable]:
    """An index would widen single-precision labels, and give them more digits."""
    narrow = isinstance(labels, pd.Index) and labels.dtype == np.float32
    return list(map(_key, np.asarray(labels) if narrow else labels))


def as_text(labels: Iterable[object]) -> Array:
    """The same for labels that count as the same."""
    return np.array(list(map(str, _keys(labels))), str)


def positions(labels: Iterable[object], among: Iterable[object]) -> Array | None:
    """Where each of `labels` is `among` the others, or -1. None if repeats leave that unclear."""
    new, old = _keys(labels), _keys(among)
    if new == old:
        return np.arange(len(old))
    place = {key: i for i, key in enumerate(old)}
    if len(place) < len(old) or len(set(new)) < len(new):
        return None
    return np.array([place.get(key, -1) for key in new], dtype=int)


def are_same(a: Iterable[object], b: Iterable[object]) -> bool:
    a, b = (x if isinstance(x, pd.Index) else list(x) for x in (a, b))
    return list(a) == list(b) or _keys(a) == _keys(b)


def are_numbers_only(index: pd.Index) -> bool:
    """Whether the labels are 0, 1, ..., which is what ArviZ puts in place of none."""
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
