"""Whether two sets of chains come from one distribution, in units of Monte Carlo error.

Every comparison is of the mean of a bounded function, so heavy tails and ties do no harm.
"""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
import scipy

from pymc_conjugate.graph import Array

FALSE_ALARM = 0.001
_MARGIN = 1.1  # the errors are themselves estimated
_PAIRED = 20  # columns whose dependence is compared

type Columns = tuple[Array, Array]  # the library's and the reference's, as (chain, draw, column)


def effective_sizes(x: Array, method: str = "mean") -> Array:
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        sizes = np.atleast_1d(array_stats.ess(x, chain_axis=0, draw_axis=1, method=method))
    return np.minimum(np.nan_to_num(sizes, nan=np.inf), x.shape[0] * x.shape[1])


def _pooled(both: Columns) -> Array:
    return np.concatenate([x.reshape(-1, x.shape[-1]) for x in both])


def _rows(variable: str, labels: list[str], statistic: str, both: Columns) -> pd.DataFrame:
    ours, theirs = (x.mean(axis=(0, 1)) for x in both)
    error = _pooled(both).std(axis=0) * np.sqrt(sum(1 / effective_sizes(x) for x in both))
    varies = error > 1e-13 * np.abs(ours)
    z = np.where(varies, (ours - theirs) / np.where(varies, error, 1), 0.0)
    columns = {"variable": variable, "element": labels, "statistic": statistic}
    return pd.DataFrame(columns | {"conjugate": ours, "nuts": theirs, "mc_error": error, "z": z})


def _not_finite(variable: str, labels: list[str], both: Columns, expected: bool) -> pd.DataFrame:
    """Any such draw is a disagreement, unless it is `expected` and both sides have some."""
    a, b = (1.0 * ~np.isfinite(x) for x in both)
    table = _rows(variable, labels, "share of draws that are not finite", (a, b))
    if not (expected and a.any() and b.any()):
        table["z"] = np.inf
    return table[table["conjugate"] + table["nuts"] > 0]


def _finite(both: Columns) -> Columns:
    a, b = (np.where(np.isfinite(x), x, 0.0) for x in both)
    return a, b


def _marginal(both: Columns) -> Iterator[tuple[str, Columns]]:
    levels = [0.005, 0.05, 0.5, 0.95, 0.995]
    low, tail, middle, top, high = np.quantile(_pooled(both), levels, axis=0, method="nearest")
    a, b = (np.clip(x, low, high) for x in both)
    yield "mean", (a, b)
    yield "spread", (abs(a - middle), abs(b - middle))
    yield "lower tail", (1.0 * (a <= tail), 1.0 * (b <= tail))
    yield "upper tail", (1.0 * (a >= top), 1.0 * (b >= top))


def _representatives(name: str, labels: list[str], both: Columns) -> Iterator[tuple[str, Columns]]:
    """A few columns that stand for a variable. A vector's level and spread show its parents best."""
    if len(labels) > 2:
        yield f"mean({name})", (both[0].mean(-1), both[1].mean(-1))
        yield f"sd({name})", (both[0].std(-1), both[1].std(-1))
    for i in np.unique(np.linspace(0, len(labels) - 1, 4).astype(int)):
        yield labels[i], (both[0][..., i], both[1][..., i])


def _dependence(columns: list[tuple[str, Columns]]) -> Iterator[pd.DataFrame]:
    labels = [label for label, _ in columns]
    stacked = [np.stack([both[side] for _, both in columns], axis=-1) for side in (0, 1)]
    pooled = _pooled((stacked[0], stacked[1]))
    varies = np.ptp(pooled, axis=0) > 1e-9 * np.abs(pooled).max(axis=0)  # a simplex's mean does not
    ranks = (scipy.stats.rankdata(pooled, axis=0) / (len(pooled) + 1) * 2 - 1) * varies
    a, b = (r.reshape(x.shape) for r, x in zip(np.split(ranks, [stacked[0][..., 0].size]), stacked))
    for statistic, pairs, shape in (
        ("correlation", itertools.combinations(range(len(labels)), 2), lambda u: u),
        ("spread given", itertools.permutations(range(len(labels)), 2), lambda u: abs(u) - 0.5),
    ):
        i, j = np.array(list(pairs)).T
        names = [f"{labels[p]} | {labels[q]}" for p, q in zip(i, j)]
        products = shape(a[..., i]) * a[..., j], shape(b[..., i]) * b[..., j]
        yield _rows("(dependence)", names, statistic, products)


def in_words(statistic: str, element: str) -> str:
    """What a row of the table compares."""
    first, _, second = element.partition(" | ")
    phrases = {
        "correlation": f"the correlation of {first} with {second}",
        "spread given": f"how the spread of {first} depends on {second}",
    }
    return phrases.get(statistic, f"the {statistic} of {element}")


def compare(
    draws: Mapping[str, tuple[list[str], Columns]], joint: list[str]
) -> tuple[pd.DataFrame, float]:
    """A table of comparisons, worst first, and the |z| past which one counts as a disagreement.

    `draws` gives each variable's element labels and columns. Those in `joint` are also
    compared for their dependence.
    """
    tables = [
        _not_finite(name, labels, both, expected=name not in joint)
        for name, (labels, both) in draws.items()
        if not all(np.isfinite(x).all() for x in both)
    ]
    draws = {name: (labels, _finite(both)) for name, (labels, both) in draws.items()}
    tables += [
        _rows(name, labels, statistic, values)
        for name, (labels, both) in draws.items()
        for statistic, values in _marginal(both)
    ]
    offered = itertools.zip_longest(*(_representatives(name, *draws[name]) for name in joint))
    chosen = [column for level in offered for column in level if column][:_PAIRED]
    tables += _dependence(chosen) if len(chosen) > 1 else ()
    table = pd.concat(tables, ignore_index=True)
    table["z"] = table["z"].fillna(np.inf)
    threshold = float(-_MARGIN * scipy.special.ndtri(FALSE_ALARM / 2 / len(table)))
    table["agrees"] = table["z"].abs() <= threshold
    return table.sort_values("z", key=np.abs, ascending=False, ignore_index=True), threshold


def unreliability(who: str, draws: Mapping[str, Array], divergences: int) -> list[str]:
    """Why a run cannot be trusted. `draws` are by variable, as (chain, draw, element)."""
    from arviz_stats.base import array_stats

    causes = [f"{who} had {divergences} divergences"] * bool(divergences)
    varying = {name: x[..., np.ptp(x, axis=(0, 1)) != 0] for name, x in draws.items()}
    varying = {name: x for name, x in varying.items() if x.size}
    if not varying:
        return causes
    sizes = {}
    for name, x in varying.items():
        spreads = abs(x - np.median(x, (0, 1)))
        sizes[name] = min(effective_sizes(own, "bulk").min() for own in (x, spreads))
    name = min(sizes, key=sizes.__getitem__)
    if sizes[name] < 400:
        count = f"{sizes[name]:.0f} effective draws of '{name}'"
        causes.append(f"{who} has only {count}, of the 400 needed")
    if next(iter(varying.values())).shape[0] > 1:
        with np.errstate(all="ignore"):
            r_hat = partial(array_stats.rhat, chain_axis=0, draw_axis=1)
            r_hats = {n: np.nan_to_num(r_hat(x), nan=1).max() for n, x in varying.items()}
        name = max(r_hats, key=r_hats.__getitem__)
        if r_hats[name] > 1.02:
            causes.append(f"{who} has an R-hat of {r_hats[name]:.3f} for '{name}'")
    return causes
