"""Fully conjugate models whose rows are all in containers, so that they can be split."""

import numpy as np
import pymc as pm

ROWS = 14
_RNG = np.random.default_rng(8)
COLUMNS = {
    "g": _RNG.integers(3, size=ROWS),
    "x": _RNG.uniform(0.5, 2, ROWS),
    "real": _RNG.normal(1, 1.5, ROWS),
    "far": 1e6 + _RNG.normal(size=ROWS),
    "count": _RNG.integers(3, size=ROWS),
    "time": _RNG.gamma(2, size=ROWS),
    "vector": _RNG.normal(size=(ROWS, 2)),
    "cells": _RNG.multinomial(5, [0.2, 0.3, 0.5], ROWS),
}
COV = np.array([[1.0, 0.4], [0.4, 2.0]])


def normal_gamma(c):
    tau = pm.Gamma("tau", 2, 1, shape=3)
    pm.Normal("y", pm.Normal("z", 1, tau=0.5 * tau)[c("g")], tau=tau[c("g")], observed=c("real"))


def regression(c):
    sigma = pm.InverseGamma("variance", 3, 2) ** 0.5
    b = pm.Normal("z", [1e6, 0], 3 * sigma)
    pm.Normal("y", b[0] + b[1] * c("x"), sigma, observed=c("far"))


def normal_wishart(c):
    precision = pm.Wishart("precision", 4, COV)
    pm.MvNormal(
        "y", pm.MvNormal("z", [1, 0], tau=2 * precision), tau=precision, observed=c("vector")
    )


def mixed(c):
    effects = pm.Normal("z", pm.Normal("m", 0, 3), 1, shape=3)
    pm.Normal("y", effects[c("g")] + pm.Normal("b") * c("x"), c("x"), observed=c("real"))


MODELS = {
    "binomial": lambda c: pm.Binomial(
        "y", 4, 1 - pm.Beta("z", 2, 3, shape=3)[c("g")], observed=c("count")
    ),
    "poisson": lambda c: pm.Poisson(
        "y", pm.Gamma("z", 2, 1, shape=3)[c("g")] * c("x"), observed=c("count")
    ),
    "categorical": lambda c: pm.Categorical(
        "y", pm.Dirichlet("z", [1, 2, 3], shape=(3, 3))[c("g")], observed=c("count")
    ),
    "multinomial": lambda c: pm.Multinomial(
        "y", 5, pm.Dirichlet("z", [1, 2, 3]), observed=c("cells")
    ),
    "precision": lambda c: pm.Normal("y", c("x"), tau=pm.Gamma("z", 2, 1), observed=c("real")),
    "lognormal": lambda c: pm.LogNormal("y", pm.Normal("z") * c("x"), 0.7, observed=c("time")),
    "mvnormal": lambda c: pm.MvNormal(
        "y", pm.MvNormal("z", [1, 0], COV), COV[::-1, ::-1], observed=c("vector")
    ),
    "wishart": lambda c: pm.MvNormal(
        "y", [1, 0], tau=pm.Wishart("z", 4, COV), observed=c("vector")
    ),
    "bounded mean": lambda c: pm.Normal(
        "y", pm.HalfNormal("z", 2, shape=3)[c("g")] * c("x"), 1.5, observed=c("real")
    ),
    "uniform rate": lambda c: pm.Exponential("y", pm.Uniform("z", 0.1, 0.6), observed=c("time")),
    "upper bound": lambda c: pm.Uniform(
        "y", 0, pm.Pareto("z", 2, 1, shape=3)[c("g")], observed=c("time")
    ),
    "normal gamma": normal_gamma,
    "regression": regression,
    "normal wishart": normal_wishart,
    "mixed": mixed,
}


def build(case, rows=slice(None)):
    with pm.Model() as model:
        MODELS[case](
            lambda name: model[name] if name in model else pm.Data(name, COLUMNS[name][rows])
        )
    return model


def batch(model, rows):
    return {data.name: COLUMNS[data.name][rows] for data in model.data_vars}


def outcome(model):
    """The name of the container that is observed."""
    return model.data_vars[-1].name
