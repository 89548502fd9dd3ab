"""Small models that are conjugate only given the other latents. Each takes the keywords of `y`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

_rng = np.random.default_rng(7)
X = _rng.normal(size=(14, 10))
X[:, 1] = 0.9 * X[:, 0] + 0.3 * X[:, 1]


def mixture(rows=30, **y):
    label = pm.Categorical("label", pm.Dirichlet("share", np.full(3, 3.0)), shape=rows)
    mean, sd = pm.Normal("mean", [-3, 0, 3], 0.5), pm.LogNormal("sd", 0, 0.3, shape=3)
    pm.Normal("y", mean[label], sd[label], **y)


def raters(items=8, **y):
    truth = pm.Categorical("truth", pm.Dirichlet("share", [3.0, 3.0]), shape=items)
    confusion = pm.Dirichlet("confusion", 1 + 6 * np.eye(2), shape=(3, 2, 2))
    pm.Categorical("y", confusion[np.arange(3), truth[:, None]], **y)


def slab(**y):
    included = pm.Bernoulli("included", pm.Beta("share", 2, 3), shape=10)
    mean = pm.Normal("a") + X @ (included * pm.Normal("z", shape=10))
    pm.Normal("y", mean, pm.LogNormal("noise", 0, 0.3), **y)


def narrow_spike(**y):
    z = pm.Normal("z", 0, pt.switch(pm.Bernoulli("included", 0.3, shape=10), 1.5, 0.1))
    pm.Normal("y", X @ z, pm.LogNormal("noise", 0, 0.3), **y)


def switched_groups(**y):
    """One indicator for two coefficients."""
    included = pm.Categorical("included", [0.5, 0.3, 0.2], shape=5)[np.arange(10) // 2]
    pm.Normal("y", X @ (included * pm.Normal("z", shape=10)), pm.LogNormal("noise", 0, 0.3), **y)


def horseshoe(centred=False, x=X, **y):
    scales = pm.HalfNormal("overall", 0.5) * pm.HalfStudentT("own", 3, shape=x.shape[1])
    z = pm.Normal("z", 0, scales) if centred else scales * pm.Normal("z", shape=x.shape[1])
    pm.Normal("y", x @ z, pm.LogNormal("noise", 0, 0.3), **y)


def one_factor(rows=12, items=9, **y):
    signal = pm.Normal("score", shape=(rows, 1)) * pm.HalfNormal("loading", shape=items)
    pm.Normal("y", signal, tau=pm.Gamma("precision", 8, 8, shape=items), **y)


def with_data(build, seed=0, **options):
    """The model, with data from its own prior."""
    with pm.Model() as prior:
        build(**options)
    with pm.Model() as model:
        build(**options, observed=pm.draw(prior["y"], random_seed=seed, mode="FAST_COMPILE"))
    return model
