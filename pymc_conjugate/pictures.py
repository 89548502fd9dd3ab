"""Plots of closed forms and of validations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy

from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.optional import require
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.validation.compare import effective_sizes


def _grid(rows: int, columns: int) -> tuple[Any, Any]:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(
        rows, columns, figsize=(4.2 * columns, 2.6 * rows), squeeze=False, layout="constrained"
    )


def _is_discrete(x: Array) -> bool:
    return bool((x % 1 == 0).all() and np.ptp(np.quantile(x, [0.005, 0.995])) < 200)


def _histogram(axis: Any, x: Array, label: str) -> None:
    low, high = np.quantile(x, [0.002, 0.998]) if x.size > 500 else (x.min(), x.max())
    if _is_discrete(x):
        edges = np.arange(np.floor(low), high + 2) - 0.5
    else:
        edges = np.histogram_bin_edges(x, int(np.clip(2 * x.size ** (1 / 3), 5, 50)), (low, high))
    heights = np.histogram(x, edges)[0] / x.size / np.diff(edges)
    axis.stairs(heights, edges, fill=True, color="0.8", label=label)


def _density_of_draws(axis: Any, x: Array, **style: Any) -> None:
    from arviz_stats.base import array_stats

    low, high = np.quantile(x, [0.002, 0.998])
    inside = x[(x >= low) & (x <= high)]
    if _is_discrete(x) or low == high:
        values, counts = np.unique(inside, return_counts=True)
        axis.plot(values, counts / x.size, marker="o", markersize=4, linewidth=0.8, **style)
    else:
        axis.plot(*array_stats.kde(inside)[:2], **style)


def _density(axis: Any, form: Any, element: int, **style: Any) -> None:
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
    _density_of_draws(axis, draws, **style)


def _finish(axis: Any, title: str, **legend: Any) -> None:
    axis.set_title(title, fontsize="medium", parse_math=False)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False, fontsize="small", **legend)


def _panels(
    post: Any, names: Iterable[str], labels: Labels
) -> Iterator[list[tuple[str, Any, int, str]]]:
    for name in names:
        with suppress(NotConjugateError):
            form = post[name]
            yield [
                (name, form, i, label) for i, label in enumerate(labels.elements(name, form.shape))
            ]


def plot_posterior(
    post: Any, data: Mapping[str, Array], labels: Labels, var_names: Iterable[str] | None, most: int
) -> Any:
    names = [var_names] if isinstance(var_names, str) else list(var_names or [*post, *data])
    predictives = {}
    for name in (name for name in names if name in data and data[name].size):
        with suppress(NotConjugateError):
            predictives[name] = post.predictive(name)
    by_variable = list(_panels(post, (name for name in names if name not in data), labels))
    room = max(most - len(predictives), 1)
    panels = [panel for own in by_variable for panel in own[: max(room // len(by_variable), 1)]][
        :room
    ]
    count = len(panels) + len(predictives)
    if not count:
        raise NotConjugateError(f"None of {names} has a closed form to plot.")
    figure, axes = _grid(-(-count // 3), min(count, 3))
    for axis, (name, form, element, label) in zip(axes.flat, panels):
        _density(axis, form, element, color="C0", label="posterior")
        (low, high), top = axis.get_xlim(), axis.get_ylim()[1]
        with suppress(NotConjugateError, ValueError):  # an improper prior has no density
            _density(axis, post.prior[name], element, color="0.5", linestyle="--", label="prior")
        wide_low, wide_high = axis.get_xlim()
        axis.set_xlim(max(wide_low, 2 * low - high), min(wide_high, 2 * high - low))
        axis.set_ylim(0, min(axis.get_ylim()[1], 2 * top))
        _finish(axis, label)
    for axis, (name, form) in zip(axes.flat[len(panels) :], predictives.items()):
        _histogram(axis, data[name].ravel() * 1.0, "data")
        draws = form.draw(max(50_000 // int(np.prod(form.shape)), 1), 0)
        _density_of_draws(axis, draws.ravel() * 1.0, color="C1", label="predictive")
        _finish(axis, name)
    for axis in axes.flat[count:]:
        axis.remove()
    return figure


def _ecdf_difference(axis: Any, ours: Array, theirs: Array, threshold: float) -> None:
    cuts = np.unique(np.quantile(ours, np.linspace(0.005, 0.995, 100), method="nearest"))
    a, b = (np.searchsorted(np.sort(x.ravel()), cuts, "right") / x.size for x in (ours, theirs))
    share = (a + b) / 2
    inverse_size = sum(1 / effective_sizes(x[..., None], "bulk")[0] for x in (ours, theirs))
    band = threshold * np.sqrt(share * (1 - share) * inverse_size)
    axis.fill_between(
        a, -band, band, color="C0", alpha=0.15, linewidth=0, label="Monte Carlo error"
    )
    axis.axhline(0, color="C0", linewidth=0.8)
    axis.plot(a, b - a, color="0.2", label="NUTS minus conjugate")
    axis.set_xlabel("quantile level")
    axis.margins(y=0.2)


def plot_validation(worst: Any, draws: Mapping[str, Any], post: Any, threshold: float) -> Any:
    figure, axes = _grid(len(worst), 2)
    for (left, right), row in zip(axes, worst.itertuples()):
        labels, both = draws[row.variable]
        element = labels.index(row.element)
        ours, theirs = (x[..., element] for x in both)
        _histogram(left, theirs.ravel(), "NUTS")
        try:
            _density(left, (post or {})[row.variable], element, color="C0", label="exact")
        except (KeyError, NotConjugateError):
            _density_of_draws(left, ours.ravel(), color="C0", label="conjugate")
        _finish(left, row.element)
        _ecdf_difference(right, ours, theirs, threshold)
        _finish(right, f"ECDF difference (worst z = {row.z:.1f})", loc="upper center", ncols=2)
    return figure
