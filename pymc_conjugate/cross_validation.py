"""Leave-one-out cross-validation, with the conjugate variables integrated out."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pymc as pm
import scipy
import xarray as xr

from pymc_conjugate.eliminate.pointwise import pointwise as pointwise_density
from pymc_conjugate.errors import InvalidModelError, NotConjugateError
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.planning.analysis import analyse
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.results.extras import at_each_draw
from pymc_conjugate.results.tree import Labels


def _observed(network: Network, name: str | None) -> Factor:
    names = [factor.name for factor in network.observed]
    if name is None and len(names) == 1:
        return network.observed[0]
    if name not in names:
        raise ValueError(f"Pass one of the observed variables {names} as `var_name`.")
    return network.factors[name]


def _require_same_data(idata: Any, labels: Labels) -> None:
    for group, dataset in labels.data_groups().items():
        for name in dataset.data_vars if group in idata.children else ():
            stored = idata[group].get(name)
            if stored is not None and not np.array_equal(
                stored.values, dataset[name].values, equal_nan=True
            ):
                raise InvalidModelError(
                    f"The model's '{name}' is not the one that was fitted. Restore it with pm.set_data."
                )


def _smoothed(logs: Array) -> tuple[float, float]:
    """One point's elpd and Pareto k, from its log density at each draw."""
    from arviz_stats.base import array_stats

    weights, k = -logs, 0.0
    # With few distinct values, as from a discrete variable, the weights have no tail to fit.
    if len(np.unique(np.sort(logs)[: int(min(len(logs) / 5, 3 * len(logs) ** 0.5))])) > 20:
        weights, k = array_stats.psislw(logs)
    return scipy.special.logsumexp(weights + logs) - scipy.special.logsumexp(weights), float(k)


def loo(
    idata: Any, model: Any = None, *, var_name: str | None = None, pointwise: bool = True
) -> Any:
    """The expected log predictive density by leave-one-out cross-validation.

    It is exact for a conjugate model. Otherwise each point's density has the collapsed
    variables integrated out, and only the sampled ones are reweighted, by Pareto smoothed
    importance sampling.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of the model, by any sampler. It needs no ``log_likelihood`` group.
    model : pymc.Model, optional
        By default, the model on the context stack.
    var_name : str, optional
        The observed variable, if there are several.
    pointwise : bool
        Whether to keep each point's value and Pareto k, which ``az.compare`` needs.

    Returns
    -------
    arviz.ELPDData
        Pareto k is 0 where no importance sampling was needed.
    """
    from arviz_stats.utils import ELPDDataLOO

    model = pm.modelcontext(model)
    analysis, labels = analyse(model), Labels(model)
    if analysis.network is None:
        raise NotConjugateError(
            f"Use az.loo for this model: {next(iter(analysis.reasons.values()))}."
        )
    _require_same_data(idata, labels)
    factor, posterior = _observed(analysis.network, var_name), idata["posterior"]
    part = next(part for part in analysis.parts if factor in part.factors)
    found = None if part.method == "gibbs" else pointwise_density(part, factor)
    left_out, replicate = found or [factor.logp] * 2
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if left_out.deps:
        logs = at_each_draw(
            {"left out": left_out, "replicate": replicate}, posterior, analysis.network
        )
        columns = logs["left out"].reshape(count, -1).T
        elpd, k = np.array([_smoothed(column) for column in columns]).reshape(-1, 2).T
        lppd = scipy.special.logsumexp(logs["replicate"].reshape(count, -1), axis=0) - np.log(count)
    else:
        elpd, k, lppd = left_out.value.ravel(), np.zeros(left_out.size), replicate.value.ravel()
    if not np.isfinite(elpd).all():
        at = int(np.argmin(np.isfinite(elpd)))
        raise InvalidModelError(
            f"Without observation {at} of '{factor.name}', the posterior is improper."
        )
    good_k = min(1 - 1 / np.log10(count), 0.7)
    if warning := bool((k > good_k).any()):
        warnings.warn(
            f"Pareto k is above {good_k:.2f} for {(k > good_k).sum()} points, whose values are unreliable.",
            stacklevel=2,
        )
    dims, coords = labels.of(factor.name, left_out.shape + factor.value.shape[left_out.ndim :])
    dims = dims[: left_out.ndim]

    def labelled(values: Array) -> Any:
        return (
            xr.DataArray(
                values.reshape(left_out.shape), {d: coords[d] for d in dims}, dims, factor.name
            )
            if pointwise
            else None
        )

    return ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(len(elpd) * elpd.var())),
        p=float((lppd - elpd).sum()),
        n_samples=count,
        n_data_points=len(elpd),
        scale="log",
        warning=warning,
        good_k=good_k,
        elpd_i=labelled(elpd),
        pareto_k=labelled(k),
    )
