"""Plots of closed forms."""

from collections.abc import Iterable, Iterator, Mapping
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


def grid(rows: int, columns: int) -> tuple[Figure, Array]:
    pyplot = require("matplotlib.pyplot", "plot")
    size = 4.2 * columns, 2.6 * rows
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


def plot_density(axis: Axes, form: ClosedForm, element: int, **style: Value) -> None:
    """One element's density: from its quantile function if it has one, and else from draws."""
    size = int(np.prod(form.shape))
    draws = form.draw(int(np.clip(2e7 // size, 200, 20_000)), 0).reshape(-1, size)[:, element]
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
    axis.legend(frameon=False, fontsize="small", **legend)


def _panels(
    post: Posterior, names: Iterable[str], labels: Labels
) -> Iterator[list[tuple[str, ClosedForm, int, str]]]:
    for name in names:
        with suppress(NotConjugateError):
            form = post[name]
            titles = labels.elements(name, form.shape)
            yield [(name, form, i, title) for i, title in enumerate(titles)]


def plot_posterior(
    post: Posterior, data: Mapping[str, Array], labels: Labels, names: list[str], most: int
) -> Figure:
    predictives = {}
    for name in (name for name in names if name in data and data[name].size):
        with suppress(NotConjugateError):
            predictives[name] = post.predictive(name)
    by_variable = list(_panels(post, (name for name in names if name not in data), labels))
    room = max(most - len(predictives), 1)
    each = max(room // max(len(by_variable), 1), 1)
    panels = [panel for own in by_variable for panel in own[:each]][:room]
    count = len(panels) + len(predictives)
    if not count:
        raise NotConjugateError(f"None of {names} has a closed form to plot.")
    figure, axes = grid(-(-count // 3), min(count, 3))
    for axis, (name, form, element, label) in zip(axes.flat, panels):
        plot_density(axis, form, element, color="C0", label="posterior")
        (low, high), top = axis.get_xlim(), axis.get_ylim()[1]
        with suppress(NotConjugateError, ValueError):  # an improper prior has no density
            plot_density(axis, post.prior[name], element, color="0.5", ls="--", label="prior")
        wide_low, wide_high = axis.get_xlim()
        axis.set_xlim(max(wide_low, 2 * low - high), min(wide_high, 2 * high - low))
        axis.set_ylim(0, min(axis.get_ylim()[1], 2 * top))
        finish(axis, label)
    for axis, (name, form) in zip(axes.flat[len(panels) :], predictives.items()):
        histogram(axis, data[name].ravel() * 1.0, "data")
        draws = form.draw(max(50_000 // int(np.prod(form.shape)), 1), 0)
        plot_draws(axis, draws.ravel() * 1.0, color="C1", label="predictive")
        finish(axis, name)
    for axis in axes.flat[count:]:
        axis.remove()
    return figure
