"""Answers that owe nothing to the library: PyMC's own logp, dense algebra and grids."""

import os
import sys
import traceback
from collections import Counter

import arviz as az
import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, local_remove_check_parameter
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from scipy import special

import pymc_conjugate as pmc
from pymc_conjugate import costs
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.plan import make_plan

PYTHON = Mode("py", None)
# All of PyTensor's rewrites, as PyMC applies them. Set WITH_NUMBA=1 for its backend too, which is slow.
COMPILED = (
    get_mode("NUMBA")
    if os.environ.get("WITH_NUMBA")
    else Mode("py", "fast_run").excluding("fusion")
).including("local_check_parameter_to_ninf_switch")
# Before PyTensor 3.4, literals in PyMC's own densities are single precision.
ROUNDING = 1e-8 if pt.as_tensor(0.5).dtype == "float64" else 5e-6


def joint_logp(model, mode=PYTHON):
    """PyMC's log density, as a function of the untransformed free variables by name."""
    values = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
    data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = list(conditional_logp(values | data, warn_rvs=False).values())
    terms += (
        graph_replace(model.potentials, values | data, strict=False) if model.potentials else []
    )
    checks = (
        local_check_parameter_to_ninf_switch if model.check_bounds else local_remove_check_parameter
    )
    total = pt.sum([0.0, *(term.sum() for term in terms)])
    total = rewrite_graph(total, include=(), custom_rewrite=in2out(checks))
    function = pytensor.function(
        list(values.values()), total, mode, on_unused_input="ignore", allow_input_downcast=True
    )
    return lambda point: float(function(*[point[rv.name] for rv in values]))


def dense_gaussian(logp, point, shapes, basis=None):
    """The log integral, mean and covariance of a density that is Gaussian in some variables.

    Differences of a quadratic are exact, so unit steps give its coefficients. `basis` restricts
    the variables, laid end to end, to the span of its orthonormal columns.
    """
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    basis = np.eye(sum(sizes)) if basis is None else basis

    def at(u):
        parts = np.split(basis @ u, np.cumsum(sizes)[:-1])
        return logp(point | {n: x.reshape(s) for (n, s), x in zip(shapes.items(), parts)})

    axes = np.eye(basis.shape[1])
    origin = at(0 * axes[0])
    up, down = (np.array([at(sign * e) for e in axes]) - origin for sign in (1, -1))
    precision = -np.diag(up + down)
    for i, j in zip(*np.tril_indices(len(axes), -1)):
        precision[i, j] = precision[j, i] = origin + up[i] + up[j] - at(axes[i] + axes[j])
    covariance, gradient = np.linalg.inv(precision), (up - down) / 2
    mean = covariance @ gradient
    log_integral = origin + gradient @ mean / 2 + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return log_integral, basis @ mean, basis @ covariance @ basis.T


def flat_draws(idata, names):
    columns = [idata["posterior"][name].values for name in names]
    return np.concatenate([x.reshape(x.shape[0] * x.shape[1], -1) for x in columns], axis=1)


def recovered_at(model, point, draws=4000, **kwargs):
    """`recover`, with the sampled variables held at `point`."""
    stored = {name: np.broadcast_to(x, (1, draws, *np.shape(x))) for name, x in point.items()}
    idata = az.from_dict({"posterior": stored | {"padding": np.zeros((1, draws))}})
    return pmc.recover(idata, model, random_seed=1, progressbar=False, **kwargs)


def assert_gaussian_draws(draws, mean, covariance):
    """Independent draws have this mean and covariance, to 5.5 standard errors."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-11 * values.max()
    white = (draws - mean) @ vectors[:, kept] / np.sqrt(values[kept])
    limit = 5.5 / np.sqrt(len(draws))
    assert np.abs(white.mean(axis=0)).max() < limit
    assert np.abs(white.T @ white / len(draws) - np.eye(kept.sum())).max() < limit * np.sqrt(2)


def assert_follows(chains, cdf_points, cdf_values):
    """Chains of shape (chain, draw) match a CDF, to 4.5 Monte Carlo errors."""
    for level in (0.03, 0.2, 0.5, 0.8, 0.97):
        at = np.searchsorted(cdf_values, level)
        below, share = (np.asarray(chains) <= cdf_points[at]) * 1.0, cdf_values[at]
        if 0 < share < 1 - 1e-9:
            size = max(min(az.ess(below, method="mean"), below.size), below.size / 4)
            assert abs(below.mean() - share) < 4.5 * np.sqrt(share * (1 - share) / size), level


def grid_marginals(log_density, *axes):
    """The log integral over an even grid, and each axis's CDF at the cells' upper edges."""
    logs = log_density(*np.meshgrid(*axes, indexing="ij"))
    steps = [axis[1] - axis[0] for axis in axes]
    weights = special.softmax(logs)
    others = [tuple(j for j in range(len(axes)) if j != i) for i in range(len(axes))]
    cdfs = [(a + h / 2, weights.sum(o).cumsum()) for a, h, o in zip(axes, steps, others)]
    return special.logsumexp(logs) + np.log(steps).sum(), cdfs


def long_run(check):
    """Count what `check` returns for the seeds that the command line gives, and print its faults."""
    pytensor.config.cxx = ""
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[check(seed)] += 1
        except Exception:
            outcomes["FAULT"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2, chain=False)}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["FAULT"] > 0)


def linked(model):
    """The one part of a model that the transported sampler takes."""
    [part] = [part for part in make_plan(model).parts if isinstance(part, LinkedPart)]
    return part


def prefer_gibbs(monkeypatch):
    """Make a small crossed design seem too slow to factorise whole."""
    monkeypatch.setattr(costs, "quick_factor", lambda size: 100 * size)
    monkeypatch.setattr(costs, "dense_factor", lambda size: 300 * size if size > 30 else 100)
    monkeypatch.setattr(costs, "NUTS_START", 1e12)
