"""The outcome of a validation."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
import xarray as xr

from pymc_conjugate.pictures import plot_validation
from pymc_conjugate.validation.compare import Columns


@dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """A comparison of this library with NUTS, made by :func:`validate`.

    Attributes
    ----------
    verdict : {"agree", "disagree", "inconclusive"}
    reason : str
    table : pandas.DataFrame
        One row for each comparison, worst first. ``z`` is the difference in Monte Carlo errors.
    threshold : float
        The size of ``z`` that counts as a disagreement, given the number of comparisons.
    speedup : pandas.DataFrame
        Each side's seconds, smallest effective sample size, and effective draws per second,
        also relative to NUTS. If you supplied a run, both sides' seconds are their
        ``sampling_time``, which leaves out set-up and compilation.
    idata, reference : xarray.DataTree
        This library's run, and that of NUTS.
    """

    verdict: Literal["agree", "disagree", "inconclusive"]
    reason: str
    table: pd.DataFrame
    threshold: float
    speedup: pd.DataFrame
    idata: xr.DataTree
    reference: Any
    _draws: Mapping[str, tuple[list[str], Columns]]
    _posterior: Any

    def raise_for_disagreement(self, *, inconclusive: bool = False) -> None:
        """Raise `AssertionError` on a disagreement, and with `inconclusive` on anything but agreement."""
        if self.verdict == "disagree" or (inconclusive and self.verdict != "agree"):
            raise AssertionError(repr(self))

    def plot(self, max_elements: int = 4) -> Any:
        """For the worst elements, the exact density over the NUTS draws, and the ECDF difference.

        Returns
        -------
        matplotlib.figure.Figure
        """
        worst = self.table[self.table["variable"].isin(list(self._draws))].drop_duplicates(
            "element"
        )
        return plot_validation(
            worst.head(max_elements), self._draws, self._posterior, self.threshold
        )

    def _worst(self) -> pd.DataFrame:
        return self.table.drop(columns=["variable", "agrees"]).head(5)

    def __repr__(self) -> str:
        tables = (
            self._worst().to_string(index=False, float_format="{:.4g}".format),
            self.speedup.to_string(float_format="{:,.2f}".format),
        )
        return f"{self.verdict}: {self.reason}\n\n{tables[0]}\n\n{tables[1]}"

    def _repr_html_(self) -> str:
        tables = (
            self._worst().to_html(index=False, float_format="{:.4g}".format),
            self.speedup.to_html(float_format="{:,.2f}".format),
        )
        return f"<p><b>{self.verdict}</b>: {html.escape(self.reason)}</p>{''.join(tables)}"
