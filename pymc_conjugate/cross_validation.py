"""Leave-one-out cross-validation, with the conjugate variables integrated out."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy
import xarray as xr
from scipy.special import logsumexp

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import InvalidModelError, NotConjugateError, warn_caller
from pymc_conjugate.graph import Array, Expr, Program, Value, add_all
from pymc_conjugate.infer import Enumeration, Method, States
from pymc_conjugate.plan import Request, make_plan
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.read.auxiliary import Half
from pymc_conjugate.read.bambi import AnyModel, pymc_model
from pymc_conjugate.results import smoothing
from pymc_conjugate.results.bambi import as_sampled
from pymc_conjugate.results.belonging import as_fitted, require_same_model, require_same_posterior
from pymc_conjugate.results.densities import at_each_draw
from pymc_conjugate.results.tree import Labels
from pymc_conjugate.workers import Workers, batches, default_cores

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_MOST_TERMS = 5e7  # of states times points, for a sum over all states


class Scores(NamedTuple):
    """For each point: its log density without and with itself in the fit, and the former's Pareto k."""

    elpd: Array
    k: Array
    lppd: Array


def _observed(network: Network, name: str | None) -> Factor:
    names = [factor.name for factor in network.observed]
    if name is None and len(names) == 1:
        return network.observed[0]
    if name not in names:
        raise ValueError(f"Pass one of the observed variables {names} as `var_name`.")
    return network.factors[name]


def _pointwise(part: Part, method: Method | None, factor: Factor) -> tuple[Expr, Expr]:
    """Each observation's log density without and with itself in the data, as collapsed as can be."""
    found = factor.logp, factor.logp
    if factor.size and (method is None or method.uses_marginal):
        left_out = part.pointwise(factor, -1)
        replicate = part.pointwise(factor, 1)
        if left_out is not None and replicate is not None:
            found = left_out, replicate
    return (factor.spread(found[0]), factor.spread(found[1])) if isinstance(factor, Half) else found


def _by_enumeration(part: Part, left_out: Expr, replicate: Expr) -> Scores | None:
    """Exactly, since 1 / p(y_i | the rest) is the posterior mean of its reciprocal given a state."""
    states = States(part.sampled)
    if states.count * left_out.size > _MOST_TERMS:
        return None
    with Workers() as workers:
        log_weights = scipy.special.log_softmax(states.log_joint(part, workers))[:, None]
    count = len(log_weights)
    logs = Program([left_out, replicate])(states.numbered(np.arange(count)), count)
    without, within = (x.reshape(count, -1) for x in logs)
    possible = np.isfinite(log_weights[:, 0])
    # A state that one point alone rules out would come back without it.
    if not np.isfinite(without[possible]).all() or ((~np.isfinite(without)).sum(axis=1) == 1).any():
        return None
    log_weights, without, within = log_weights[possible], without[possible], within[possible]
    elpd = -logsumexp(log_weights - without, axis=0)
    return Scores(elpd, np.zeros(len(elpd)), logsumexp(log_weights + within, axis=0))


def _by_draws(
    network: Network, posterior: xr.DataTree, left_out: Expr, replicate: Expr, progressbar: bool
) -> Scores:
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    logs = at_each_draw(
        {"left out": left_out, "replicate": replicate}, posterior, network, progressbar
    )
    without, within = (x.reshape(count, -1) for x in logs.values())

    def scored(points: slice) -> tuple[Array, ...]:
        own = without[:, points].T.copy()
        most = within[:, points].max(axis=0)
        lppd = most + np.log(np.exp(within[:, points] - most).mean(axis=0))
        return *smoothing.left_out(own), lppd, np.ptp(own, axis=1) > 0

    with Workers(default_cores(), progressbar) as workers:
        cost = costs.DRAW * count
        tasks = batches(left_out.size, count, cost)
        found = workers.map(scored, tasks, cost * left_out.size, "Smoothing")
        elpd, k, lppd, varies = map(np.concatenate, zip(*found))
    if all(v.dtype.kind == "f" for v in left_out.deps):  # a point that they do not affect is exact
        k[~varies & varies.any()] = 0
    return Scores(elpd, k, lppd)


def loo(
    idata: xr.DataTree,
    model: AnyModel | None = None,
    *,
    var_name: str | None = None,
    pointwise: bool = True,
    progressbar: bool = True,
) -> ELPDData:
    """The expected log predictive density by leave-one-out cross-validation.

    It is exact for a conjugate model. Otherwise each point's density has the collapsed
    variables integrated out, and only the sampled ones are reweighted, by Pareto smoothed
    importance sampling.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of the model, by any sampler. It needs no ``log_likelihood`` group.
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack.
    var_name : str, optional
        The observed variable, if there are several.
    pointwise : bool
        Whether to keep each point's value and Pareto k, which ``az.compare`` needs.
    progressbar : bool
        Whether to show one, if the work is long.

    Returns
    -------
    arviz.ELPDData
        Pareto k is 0 where the value is exact, and NaN where it could not be estimated.
    """
    from arviz_stats.utils import ELPDDataLOO

    idata = as_sampled(idata, model)
    model, data, lengths = as_fitted(idata, pymc_model(model))
    require_same_model(idata, model, data)
    plan = make_plan(model, Request(read=partial(Network, data=data, fixed=lengths)))
    labels = Labels(model)
    if plan.reading is None:
        raise NotConjugateError(f"Use az.loo for this model: {plan.why_unread}.")
    require_same_posterior(idata, plan)
    factor = _observed(plan.network, var_name)
    posterior = idata.children["posterior"]
    pieces = [(part, f) for part in plan.parts for f in part.factors if f.name == factor.name]
    each = [_pointwise(part, plan.methods.get(part), piece) for part, piece in pieces]
    left_out, replicate = (add_all(terms) for terms in zip(*each))
    part = pieces[0][0]
    method = None if pieces[1:] else plan.methods.get(pieces[0][0])
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if left_out.deps:
        scores = isinstance(method, Enumeration) and _by_enumeration(part, left_out, replicate)
        elpd, k, lppd = scores or _by_draws(
            plan.network, posterior, left_out, replicate, progressbar
        )
    else:
        elpd = left_out.value.ravel()
        k = np.zeros(left_out.size)
        lppd = replicate.value.ravel()
    if not np.isfinite(elpd).all():
        at = int(np.argmin(np.isfinite(elpd)))
        why = f"Without observation {at} of '{factor.name}', the posterior is improper."
        raise InvalidModelError(why)
    good_k = min(1 - 1 / np.log10(count), 0.7)
    if warning := bool((doubtful := ~(k <= good_k)).any()):
        warn_caller(
            f"Pareto k is above {good_k:.2f}, or could not be estimated, for {doubtful.sum()} "
            "points, whose values are unreliable."
        )
    dims, coords = labels.of(factor.name, left_out.shape + factor.value.shape[left_out.ndim :])
    dims = dims[: left_out.ndim]

    def labelled(values: Array) -> Value:
        own = {dim: coords[dim] for dim in dims}
        if pointwise:
            return xr.DataArray(values.reshape(left_out.shape), own, dims, factor.name)
        return None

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
