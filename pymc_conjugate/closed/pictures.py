"""Plots of closed forms."""

import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import scipy

from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.errors import NotConjugateError, require
from pymc_conjugate.graph import Array, Value
from pymc_conjugate.results.tree import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pymc_conjugate.closed.posterior import Posterior


_OVERLAID = 8  # elements, as densities on one axis
_NAMED = 30  # elements, with a name for each in a forest
_FOREST = [0.055, 0.25, 0.5, 0.75, 0.945]


def grid(rows: int, columns: int, height: float = 2.6) -> tuple[Figure, Array]:
    pyplot = require("matplotlib.pyplot", "plot")
    size = 4.2 * columns, height * rows
    return pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")


def _is_discrete(x: Array) -> bool:
    return bool((x % 1 == 0).all() and np.ptp(np.quantile(x, [0.005, 0.995])) < 200)


def histogram(axis: Axes, x: Array, label: str) -> None:
    low, high = np.quantile(x, [0.002, 0.998]) if x.size > 500 else (x.min(), x.max())
    if _is_discrete(x):
        edges = np.arange(np.floor(low), high + 2) - 0.5
    else:
        edges = np.histogram_bin_edges(x, int(np.clip(2 * x.size ** (1 / 3), 5, 50)), (low, high))
    heights = np.histogram(x, edges)[0] / x.size / np.diff(edges)
    axis.stairs(heights, edges, fill=True, color="0.8", label=label)


def plot_draws(axis: Axes, x: Array, **style: Value) -> None:
    from arviz_stats.base import array_stats

    low, high = np.quantile(x, [0.002, 0.998])
    inside = x[(x >= low) & (x <= high)]
    if _is_discrete(x) or low == high:
        values, counts = np.unique(inside, return_counts=True)
        axis.plot(values, counts / x.size, marker="o", markersize=4, linewidth=0.8, **style)
    else:
        axis.plot(*array_stats.kde(inside)[:2], **style)


def _some_draws(form: ClosedForm) -> Array:
    """With a column for each element."""
    size = int(np.prod(form.shape))
    return form.draw(int(np.clip(2e7 // size, 200, 20_000)), 0).reshape(-1, size)


def plot_density(axis: Axes, form: ClosedForm, element: int, **style: Value) -> None:
    """One element's density: from its quantile function if it has one, and else from draws."""
    draws = _some_draws(form)[:, element]
    if draws.dtype.kind == "f":
        with suppress(NotConjugateError):
            levels = scipy.special.ndtr(np.linspace(-2.9, 2.9, 80))
            x = form.quantile(levels).values.reshape(len(levels), -1)[:, element]
            with np.errstate(all="ignore"):
                axis.plot((x[1:] + x[:-1]) / 2, np.diff(levels) / np.diff(x), **style)
            return
    plot_draws(axis, draws, **style)


def finish(axis: Axes, title: str, **legend: Value) -> None:
    axis.set_title(title, fontsize="medium", parse_math=False)
    axis.spines[["top", "right"]].set_visible(False)
    for text in axis.legend(frameon=False, fontsize="small", **legend).get_texts():
        text.set_parse_math(False)


def _overlaid(axis: Axes, form: ClosedForm, prior: ClosedForm | None, names: list[str]) -> None:
    for i, name in enumerate(names):
        plot_density(axis, form, i, color=f"C{i}", label=f" {name}" if names[1:] else "posterior")
    (low, high), top = axis.get_xlim(), axis.get_ylim()[1]
    if prior is not None:
        is_shared = all((x.values == x.values.flat[0]).all() for x in prior.params.values())
        for i in range(1 if is_shared else len(names)):
            label = "_" if i else "prior"
            colour = "0.5" if is_shared else f"C{i}"
            plot_density(axis, prior, i, color=colour, ls="--", linewidth=1, label=label)
    wide_low, wide_high = axis.get_xlim()
    margin = (high - low) / len(names)
    axis.set_xlim(max(wide_low, low - margin), min(wide_high, high + margin))
    axis.set_ylim(0, min(axis.get_ylim()[1], 2 * top))


def _forest(axis: Axes, form: ClosedForm, names: list[str]) -> None:
    try:
        ends = form.quantile(_FOREST).values
    except NotConjugateError:
        ends = np.quantile(_some_draws(form), _FOREST, axis=0)
    ends = ends.reshape(len(_FOREST), -1)
    rows = np.arange(len(names))
    if len(names) > _NAMED:
        ends = ends[:, np.argsort(ends[2])]
        axis.set(yticks=[], ylabel=f"all {len(names):,}, by their medians")
    else:
        axis.set_yticks(rows, names, fontsize="small", parse_math=False)
    thin = min(1.0, 100 / len(names))
    axis.hlines(rows, ends[0], ends[4], color="C0", linewidth=thin, alpha=0.5, label="89%")
    axis.hlines(rows, ends[1], ends[3], color="C0", linewidth=3 * thin, label="50%")
    axis.plot(ends[2], rows, "o", color="0.1", markersize=max(3 * thin, 1), label="median")
    axis.invert_yaxis()


def _marginal(axis: Axes, post: Posterior, form: ClosedForm, labels: Labels) -> None:
    names = [name.removeprefix(form.name)[1:-1] for name in labels.elements(form.name, form.shape)]
    if len(names) > _OVERLAID:
        _forest(axis, form, names)
        finish(axis, form.name, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3)
        return
    prior = None
    with suppress(NotConjugateError, ValueError):  # an improper prior has no density
        prior = post.prior[form.name]
    _overlaid(axis, form, prior, names)
    finish(axis, form.name)


def _predictive(axis: Axes, form: ClosedForm, data: Array) -> None:
    histogram(axis, data.ravel() * 1.0, "data")
    draws = form.draw(max(50_000 // int(np.prod(form.shape)), 1), 0)
    plot_draws(axis, draws.ravel() * 1.0, color="C1", label="predictive")
    finish(axis, form.name)


def plot_posterior(
    post: Posterior, data: Mapping[str, Array], labels: Labels, names: list[str], most: int
) -> Figure:
    """A panel for each variable. The figure names those that have none."""
    forms: dict[str, ClosedForm] = {}
    for name in (name for name in names if name not in data or data[name].size):
        with suppress(NotConjugateError):
            forms[name] = post.predictive(name) if name in data else post[name]
    if not forms:
        raise NotConjugateError(f"None of {names} has a closed form to plot.")
    shown = list(forms)[:most]
    sizes = [int(np.prod(forms[name].shape)) for name in shown if name not in data]
    tallest = max((min(size, _NAMED) for size in sizes if size > _OVERLAID), default=0)
    figure, axes = grid(-(-len(shown) // 3), min(len(shown), 3), max(2.6, 1 + 0.14 * tallest))
    for axis, name in zip(axes.flat, shown):
        if name in data:
            _predictive(axis, forms[name], data[name])
        else:
            _marginal(axis, post, forms[name], labels)
    for axis in axes.flat[len(shown) :]:
        axis.remove()
    left_out = {
        "Not shown, for want of a closed form or of data": [n for n in names if n not in forms],
        "Not shown, unless `max_panels` is raised": list(forms)[most:],
    }
    notes = (
        f"{why}: {textwrap.shorten(', '.join(own), 200)}" for why, own in left_out.items() if own
    )
    if note := "\n".join(notes):
        figure.supxlabel(note, fontsize="small", wrap=True, parse_math=False)
    return figure
