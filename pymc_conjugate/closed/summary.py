"""All that a batch of data says about the latents, in a size that does not grow with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from pymc_conjugate.gaussian.packing import packed
from pymc_conjugate.graph.classes import classify, row_hashes, row_of_entries
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.rules.base import Kernel, Params

_FEW_FEATURES = 128


@dataclass(frozen=True)
class FixedRows:
    """Standardised Gaussian rows with no hyperparameters. The fields are those of `Rows`.

    With a Wishart precision, each `width` consecutive rows are one vector.
    """

    matrix: Any
    column: Array
    tag: Array
    power: Array
    scale_powers: Array
    width: int

    def __add__(self, other: FixedRows) -> FixedRows:
        keys = [
            np.concatenate([getattr(x, name) for x in (self, other)])
            for name in ("column", "tag", "power")
        ]
        features, members = classify(*keys)
        blocks = [
            scipy.sparse.csr_array(
                (x.matrix.data, new[x.matrix.indices], x.matrix.indptr),
                (x.matrix.shape[0], len(members)),
            )
            for x, new in zip((self, other), np.split(features, [len(self.column)]))
        ]
        column, tag, power = (key[members] for key in keys)
        powers = self.scale_powers + other.scale_powers
        return FixedRows(scipy.sparse.vstack(blocks, "csr"), column, tag, power, powers, self.width)

    def compressed(self) -> FixedRows:
        features = len(self.column)
        if not self.matrix.nnz:
            return self
        wide = (
            self.matrix.reshape((-1, self.width * features)).tocsr()
            if self.width > 1
            else self.matrix
        )
        if wide.shape[1] <= _FEW_FEATURES:  # rows of one scale can all be mixed
            keys = np.full(wide.shape[0], -1)
            np.maximum.at(keys, row_of_entries(wide), self.tag[wide.indices % features])
        else:
            keys = row_hashes(wide, np.ones(wide.nnz))
        fewer = packed(wide, classify(keys)[0])[0].reshape((-1, features)).tocsr()
        return FixedRows(fewer, self.column, self.tag, self.power, self.scale_powers, self.width)


@dataclass(frozen=True)
class Summary:
    """A constant, each conjugate latent's kernel and statistics, and each Gaussian block's rows."""

    log_base: float = 0.0
    statistics: dict[str, tuple[Kernel, Params]] = field(default_factory=dict)
    rows: dict[str, FixedRows] = field(default_factory=dict)

    def __add__(self, other: Summary) -> Summary:
        log_base, statistics, rows = (
            self.log_base + other.log_base,
            dict(self.statistics),
            dict(self.rows),
        )
        for name, (kernel, new) in other.statistics.items():
            if name in statistics:
                new, correction = kernel.merge(statistics[name][1], new)
                log_base += float(np.sum(correction))
            statistics[name] = kernel, new
        for name, more in other.rows.items():
            rows[name] = (rows[name] + more).compressed() if name in rows else more
        return Summary(log_base, statistics, rows)


def total(summaries: Sequence[Summary]) -> Summary:
    """The sum, taken in pairs so that many small summaries cost no more than their number."""
    if len(summaries) <= 1:
        return summaries[0] if summaries else Summary()
    half = len(summaries) // 2
    return total(summaries[:half]) + total(summaries[half:])
