"""Chains of NUTS that all start near one mode may agree with each other, and miss another."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.results.tree import SAMPLE_DIMS

_NEGLIGIBLE = 10.0  # a difference in mean log density


def _element(run: xr.DataTree, name: str, element: int) -> Array:
    draws = run["posterior"][name].transpose(*SAMPLE_DIMS, ...).values
    return draws.reshape(*draws.shape[:2], -1)[..., element]


def _heights(run: xr.DataTree) -> Array:
    """Each chain's mean log density, which nutpie and PyMC name differently."""
    stats = run.children["sample_stats"]
    stored = [np.asarray(stats[name]) for name in ("lp", "logp") if name in stats]
    return stored[0].reshape(len(stored[0]), -1).mean(axis=1) if stored else np.array([np.nan])


def missed_by(
    reference: xr.DataTree, ours: xr.DataTree, free: list[str], name: str, element: int,
    by_nuts: Callable[..., xr.DataTree],
) -> float | None:  # fmt: skip
    """Start NUTS where our draws of one element are far from the reference's. If it stays there, and
    at no lower a density, this is the value at which it stays."""
    theirs, own = (_element(run, name, element) for run in (reference, ours))
    is_outside = (own < theirs.min()) | (own > theirs.max())
    if is_outside.mean() < 0.01:
        return None
    chain, draw = np.argwhere(is_outside)[np.argsort(own[is_outside])[is_outside.sum() // 2]]
    start = ours["posterior"].to_dataset().isel(chain=chain, draw=draw)
    again = by_nuts(initvals={variable: start[variable].values for variable in free})
    places = np.median(_element(again, name, element), axis=1)
    stays = (places < theirs.min()) | (places > theirs.max())
    stays &= _heights(again) > _heights(reference).mean() - _NEGLIGIBLE
    return float(places[stays][0]) if stays.any() else None
