"""Keep nested lists, dicts, arrays and summaries in one file, which is only ever read as data.

The file is one of NumPy's ``.npz`` archives. Its member "contents" is JSON, in which each array is
replaced by the name of the member that holds it.
"""

import json
import os
import tempfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import scipy

from pymc_conjugate.eliminate import Statistics
from pymc_conjugate.gaussian.fixed import FixedRows
from pymc_conjugate.graph import Value
from pymc_conjugate.reduce import Cells
from pymc_conjugate.reduce.forms import Forms
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import Kernel

_RECORDS: dict[str, type] = {
    "statistics": Statistics,
    "rows": FixedRows,
    "cells": Cells,
    "forms": Forms,
}


def _encoded(x: Value, arrays: Arrays) -> object:
    """All but text and numbers becomes a pair of its kind and its contents."""
    match x:
        case str() | int() | float():
            return x
        case np.ndarray() | np.generic():
            arrays[name := str(len(arrays))] = np.asarray(x)
            return "array", name
        case scipy.sparse.csr_array():
            return "sparse", _encoded((x.data, x.indices, x.indptr, x.shape), arrays)
        case list() | tuple():
            return "tuple", [_encoded(item, arrays) for item in x]
        case dict():
            return "dict", {key: _encoded(item, arrays) for key, item in x.items()}
        case Kernel():
            return "kernel", x.name
    [kind] = (kind for kind, record in _RECORDS.items() if type(x) is record)
    return kind, _encoded({field.name: getattr(x, field.name) for field in fields(x)}, arrays)


def _decoded(x: Value, arrays: Arrays) -> Value:
    match x:
        case ["array", name]:
            return arrays[name]
        case ["sparse", parts]:
            *stored, shape = _decoded(parts, arrays)
            matrix = scipy.sparse.csr_array(tuple(stored), shape)
            matrix.check_format(full_check=True)
            return matrix
        case ["tuple", items]:
            return tuple(_decoded(item, arrays) for item in items)
        case ["dict", items]:
            return {key: _decoded(item, arrays) for key, item in items.items()}
        case ["kernel", name]:
            return {family.kernel.name: family.kernel for family in registry.FAMILIES}[name]
        case [kind, contents]:
            return _RECORDS[kind](**_decoded(contents, arrays))
    return x


def write(path: Path, version: int, contents: dict[str, Value]) -> None:
    """The file is replaced in one step, once the new one is wholly on disk."""
    arrays: Arrays = {}
    text = json.dumps(_encoded(contents, arrays))
    members = arrays | {
        "version": np.array(version),
        "contents": np.frombuffer(text.encode(), np.uint8),
    }
    with tempfile.TemporaryDirectory(prefix=".saving", dir=path.parent) as folder:
        with open(new := Path(folder) / "new", "wb") as file:
            np.savez_compressed(file, allow_pickle=False, **members)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)


def read(path: Path, newest: int) -> dict[str, Value]:
    """Raises `ValueError` for a file that is damaged, or of a later version than `newest`."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if (version := int(arrays["version"])) <= newest:
                return _decoded(json.loads(arrays["contents"].tobytes()), arrays)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and JSON each have their own
            raise ValueError(f"it is damaged, or is no saved posterior ({error!r})") from error
    raise ValueError(f"its format is version {version}, which needs a later pymc_conjugate")
