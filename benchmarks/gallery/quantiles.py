"""A fit in a few numbers: some quantiles of some elements, and how well each is known."""

import arviz as az
import numpy as np

LEVELS = (0.05, 0.5, 0.95)


def elements(idata, model):
    """The first, middle and last element of each free variable, with axes (chain, draw)."""
    found = {}
    for rv in model.free_RVs:
        draws = idata["posterior"][rv.name].values
        flat = draws.reshape(*draws.shape[:2], -1)
        chosen = np.unique(np.linspace(0, flat.shape[2] - 1, 3).astype(int))
        found |= {f"{rv.name} {i}": flat[..., i] for i in chosen if np.ptp(flat[..., i])}
    return found


def effective_size(is_below):
    return min(float(az.ess(1.0 * is_below, method="mean")), is_below.size)


def summarised(idata, model):
    """By element: a quantile at each of `LEVELS`, and the effective size of the share below it."""
    return {
        name: [(float(f"{q:.7g}"), round(effective_size(x <= q))) for q in np.quantile(x, LEVELS)]
        for name, x in elements(idata, model).items()
    }
