"""The outcome of a validation."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.pictures import finish, grid, histogram, plot_density, plot_draws
from pymc_conjugate.closed.posterior import Posterior
from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.graph import Array
from pymc_conjugate.validation.compare import Columns, effective_sizes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Verdict = Literal["agree", "disagree", "inconclusive"]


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

    verdict: Verdict
    reason: str
    table: pd.DataFrame
    threshold: float
    speedup: pd.DataFrame
    idata: xr.DataTree
    reference: xr.DataTree
    _draws: Mapping[str, tuple[list[str], Columns]]
    _posterior: Posterior | Mapping[str, ClosedForm]

    def raise_for_disagreement(self, *, inconclusive: bool = False) -> None:
        """Raise `AssertionError` on a disagreement, and with `inconclusive` on anything but agreement."""
        if self.verdict == "disagree" or (inconclusive and self.verdict != "agree"):
            raise AssertionError(repr(self))

    def plot(self, max_elements: int = 6) -> Figure:
        """The parameters, worst first: each density over the NUTS draws, and the ECDF difference.

        Every parameter's worst element is chosen before any parameter's second worst.

        Returns
        -------
        matplotlib.figure.Figure
        """
        own = self.table[self.table["variable"].isin(list(self._draws))].drop_duplicates("element")
        turn = own.groupby("variable").cumcount().sort_values(kind="stable")
        worst = own.loc[turn.index[:max_elements].sort_values()]
        figure, axes = grid(len(worst), 2)
        figure.suptitle(f"{len(worst)} of the parameters' {len(own):,} elements, worst first")
        for (left, right), row in zip(axes, worst.itertuples()):
            labels, both = self._draws[row.variable]
            element = labels.index(row.element)
            ours, theirs = (x[..., element] for x in both)
            histogram(left, theirs.ravel(), "NUTS")
            try:
                exact = self._posterior[row.variable]
                plot_density(left, exact, element, color="C0", label="exact")
            except KeyError, NotConjugateError:
                plot_draws(left, ours.ravel(), color="C0", label="conjugate")
            finish(left, row.element)
            _ecdf_difference(right, ours, theirs, self.threshold)
            finish(right, f"ECDF difference (worst z = {row.z:.1f})", loc="upper center", ncols=2)
        return figure

    def _worst(self) -> pd.DataFrame:
        return self.table.drop(columns=["variable", "agrees"]).head(5)

    def __repr__(self) -> str:
        worst = self._worst().to_string(index=False, float_format="{:.4g}".format)
        speedup = self.speedup.to_string(float_format="{:,.2f}".format)
        return f"{self.verdict}: {self.reason}\n\n{worst}\n\n{speedup}"

    def _repr_html_(self) -> str:
        worst = self._worst().to_html(index=False, float_format="{:.4g}".format)
        speedup = self.speedup.to_html(float_format="{:,.2f}".format)
        return f"<p><b>{self.verdict}</b>: {html.escape(self.reason)}</p>{worst}{speedup}"


def _ecdf_difference(axis: Axes, ours: Array, theirs: Array, threshold: float) -> None:
    cuts = np.unique(np.quantile(ours, np.linspace(0.005, 0.995, 100), method="nearest"))
    a, b = (np.searchsorted(np.sort(x.ravel()), cuts, "right") / x.size for x in (ours, theirs))
    share = (a + b) / 2
    inverse_size = sum(1 / effective_sizes(x[..., None], "bulk")[0] for x in (ours, theirs))
    band = threshold * np.sqrt(share * (1 - share) * inverse_size)
    axis.fill_between(a, -band, band, color="C0", alpha=0.15, lw=0, label="Monte Carlo error")
    axis.axhline(0, color="C0", linewidth=0.8)
    axis.plot(a, b - a, color="0.2", label="NUTS minus conjugate")
    axis.set_xlabel("quantile level")
    axis.margins(y=0.2)
