"""Likelihoods of a linear predictor, and Gaussian priors on its effects, in their usual spellings."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

ROWS, GROUPS = 120, 12
_RNG = np.random.default_rng(5)
GROUP, OTHER = np.arange(ROWS) % GROUPS, _RNG.integers(5, size=ROWS)
X = _RNG.normal(size=ROWS).round(1)
TRUTH = 0.3 + 0.5 * X + _RNG.normal(0, 0.7, GROUPS)[GROUP]
BINARY = _RNG.random(ROWS) < special.expit(TRUTH)
TRIALS = _RNG.integers(1, 9, ROWS)
SUCCESSES = _RNG.binomial(TRIALS, special.expit(TRUTH))
COUNTS = _RNG.negative_binomial(3, 3 / (3 + np.exp(TRUTH)))
WITH_ZEROS = COUNTS * (_RNG.random(ROWS) < 0.7)
REAL = TRUTH + _RNG.standard_t(4, ROWS)
POSITIVE = _RNG.gamma(3, np.exp(TRUTH) / 3)
SHARE = _RNG.beta(8 * special.expit(TRUTH), 8 * special.expit(-TRUTH))
GRADE = np.digitize(TRUTH + _RNG.logistic(size=ROWS), [-1, 0.3, 1.5])
WEIGHTS = _RNG.uniform(0.5, 2, ROWS)
RING = np.roll(np.eye(GROUPS, dtype=int), 1, 0) + np.roll(np.eye(GROUPS, dtype=int), -1, 0)
exp, sigmoid = pm.math.exp, pm.math.sigmoid


def scale(name="sd"):
    return pm.HalfNormal(name, 1)


def effects(name="z", index=GROUP):
    return (scale(f"sd_{name}") * pm.Normal(name, shape=len(set(index))))[index]


def line(name="b"):
    b = pm.Normal(name, 0, 1.5, shape=2)
    return b[0] + b[1] * X


def cutpoints():
    return pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)


def three_logits(eta):
    return pt.stack([pt.zeros(ROWS), eta, line("c")], axis=1)


def bernoulli(p):
    return pm.Bernoulli("y", p, observed=BINARY)


def logit_logp(eta):
    return pm.logp(pm.Bernoulli.dist(logit_p=eta), BINARY.astype(int))


def beta(eta):
    return pm.Beta("y", mu=sigmoid(eta), nu=pm.Gamma("size", 2, 0.2), observed=SHARE)


def censored(dist, values, **bounds):
    seen = np.clip(values, bounds.get("lower"), bounds.get("upper"))
    return pm.Censored("y", dist, **{"lower": None, "upper": None} | bounds, observed=seen)


def shared(eta):
    pm.Bernoulli("y", logit_p=eta, observed=BINARY)
    pm.Poisson("counts", exp(eta + pm.Normal("shift")), observed=COUNTS)
    pm.Normal("real", eta, scale(), observed=REAL)


LIKELIHOODS = {
    "logit": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
    "logit by hand": lambda eta: bernoulli(exp(eta) / (1 + exp(eta))),
    "logit with lapses": lambda eta: bernoulli(0.05 + 0.9 * sigmoid(eta)),
    "probit": lambda eta: bernoulli(pm.math.invprobit(eta)),
    "probit by erf": lambda eta: bernoulli(0.5 + 0.5 * pt.erf(eta / np.sqrt(2))),
    "cloglog": lambda eta: bernoulli(1 - exp(-exp(eta))),
    "cauchit": lambda eta: bernoulli(0.5 + pt.arctan(eta) / np.pi),
    "binomial": lambda eta: pm.Binomial("y", TRIALS, logit_p=eta, observed=SUCCESSES),
    "binomial probit": lambda eta: pm.Binomial(
        "y", TRIALS, pm.math.invprobit(eta), observed=SUCCESSES
    ),
    "beta-binomial": lambda eta: pm.BetaBinomial(
        "y", n=TRIALS, alpha=9 * sigmoid(eta), beta=9 * sigmoid(-eta), observed=SUCCESSES
    ),
    "Poisson": lambda eta: pm.Poisson("y", exp(eta), observed=COUNTS),
    "Poisson with an offset": lambda eta: pm.Poisson(
        "y", exp(eta + np.log(WEIGHTS)), observed=COUNTS
    ),
    "Poisson with exposures": lambda eta: pm.Poisson("y", WEIGHTS * exp(eta), observed=COUNTS),
    "Poisson softplus": lambda eta: pm.Poisson("y", pt.softplus(eta), observed=COUNTS),
    "negative binomial": lambda eta: pm.NegativeBinomial(
        "y", mu=WEIGHTS * exp(eta), alpha=pm.Exponential("alpha", 0.3), observed=COUNTS
    ),
    "log dispersion": lambda eta: pm.NegativeBinomial(
        "y", mu=exp(eta), alpha=exp(pm.Normal("log_alpha")), observed=COUNTS
    ),
    "Student-t": lambda eta: pm.StudentT(
        "y", nu=pm.Gamma("nu", 2, 0.1), mu=eta, sigma=scale(), observed=REAL
    ),
    "Student-t by group": lambda eta: pm.StudentT(
        "y", nu=5, mu=eta, sigma=pm.HalfNormal("sd", 2, shape=5)[OTHER], observed=REAL
    ),
    "Laplace": lambda eta: pm.Laplace("y", eta, scale(), observed=REAL),
    "Gamma": lambda eta: pm.Gamma(
        "y", (k := pm.Exponential("k", 0.3)), k / exp(eta), observed=POSITIVE
    ),
    "Gamma by its mean": lambda eta: pm.Gamma(
        "y", mu=exp(eta), sigma=scale() * exp(eta), observed=POSITIVE
    ),
    "exponential": lambda eta: pm.Exponential("y", exp(-eta), observed=POSITIVE),
    "Beta": beta,
    "Weibull": lambda eta: pm.Weibull("y", pm.Gamma("k", 2, 1), exp(eta), observed=POSITIVE),
    "censored Weibull": lambda eta: censored(
        pm.Weibull.dist(pm.Gamma("k", 2, 1), exp(eta)), POSITIVE, upper=2.5
    ),
    "censored Normal": lambda eta: censored(
        pm.Normal.dist(eta, scale()), REAL, lower=-0.5, upper=2
    ),
    "truncated Normal": lambda eta: pm.TruncatedNormal(
        "y", eta, scale(), lower=0, observed=POSITIVE
    ),
    "ordered logit": lambda eta: pm.OrderedLogistic("y", eta, cutpoints(), observed=GRADE),
    "ordered probit": lambda eta: pm.OrderedProbit("y", eta, cutpoints(), observed=GRADE),
    "categorical": lambda eta: pm.Categorical("y", logit_p=three_logits(eta), observed=GRADE % 3),
    "multinomial": lambda eta: pm.Multinomial(
        "y",
        10,
        pm.math.softmax(three_logits(eta), axis=1),
        observed=np.c_[1 + 0 * TRIALS, SUCCESSES, 9 - SUCCESSES],
    ),
    "zero-inflated": lambda eta: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 2, 2), exp(eta), observed=WITH_ZEROS
    ),
    "zeros with a predictor": lambda eta: pm.ZeroInflatedNegativeBinomial(
        "y", psi=sigmoid(line("c")), mu=exp(eta), alpha=pm.Gamma("alpha", 3, 1), observed=WITH_ZEROS
    ),
    "hurdle Poisson": lambda eta: pm.HurdlePoisson(
        "y", sigmoid(line("c")), exp(eta), observed=WITH_ZEROS
    ),
    "hurdle negative binomial": lambda eta: pm.HurdleNegativeBinomial(
        "y", 0.6, exp(eta), pm.Gamma("alpha", 3, 1), observed=WITH_ZEROS
    ),
    "hurdle Gamma": lambda eta: pm.HurdleGamma(
        "y", pm.math.invlogit(eta), 3, 3 * exp(-eta), observed=POSITIVE * BINARY
    ),
    "mean and scale": lambda eta: pm.Normal("y", eta, exp(line("c") + effects("w")), observed=REAL),
    "Normal with a log link": lambda eta: pm.Normal("y", exp(eta), scale(), observed=POSITIVE),
    "weighted": lambda eta: pm.Potential("y", WEIGHTS * logit_logp(eta)),
    "weighted and summed": lambda eta: pm.Potential("y", 0.5 * pt.dot(WEIGHTS, logit_logp(eta))),
    "written out": lambda eta: pm.Potential("y", (COUNTS * eta).sum() - exp(eta).sum()),
    "custom": lambda eta: pm.CustomDist(
        "y", eta, logp=lambda y, m: -pt.log(pt.cosh(y - m)), observed=REAL
    ),
    "a table": lambda eta: pm.Poisson(
        "y", exp(eta[:, None] + [0, -0.5]), observed=np.c_[COUNTS, WITH_ZEROS]
    ),
    "shared effects": shared,
}


def correlated(centred):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    if centred:
        own = pm.MvNormal("z", pm.Normal("b", shape=2), chol=chol, shape=(GROUPS, 2))
    else:
        own = pm.Normal("b", shape=2) + pm.Normal("z", shape=(GROUPS, 2)) @ chol.T
    return own[GROUP, 0] + own[GROUP, 1] * X


def nested():
    region = pm.Normal("region", pm.Normal("mu"), scale("between"), shape=3)
    return pm.Normal("z", region[np.arange(GROUPS) % 3], scale(), shape=GROUPS)[GROUP]


def process(centred):
    kernel = scale() ** 2 * pm.gp.cov.Matern32(1, pm.InverseGamma("length", 5, 15))
    places = np.arange(GROUPS)[:, None] * 1.0
    return pm.gp.Latent(cov_func=kernel).prior("z", places, reparameterize=not centred)[GROUP]


def hilbert_space():
    kernel = scale() ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 5, 5))
    return pm.gp.HSGP([15], c=2, cov_func=kernel).prior("z", X[:, None])


START = pm.Normal.dist(0, 1)
PRIORS = {
    "fixed effects": line,
    "flat": lambda: pm.Flat("a") + pm.Flat("b") * X + effects(),
    "heavy-tailed coefficients": lambda: (
        pm.StudentT("a", 3, sigma=2) + pm.Laplace("b", 0, 1) * X + effects()
    ),
    "a bounded coefficient": lambda: pm.Uniform("a", -3, 3) + pm.HalfNormal("b") * X + effects(),
    "a log scale": lambda: line() + exp(pm.Normal("log_sd")) * pm.Normal("z", shape=GROUPS)[GROUP],
    "a precision": lambda: line() + pm.Normal("z", tau=pm.Gamma("tau", 1, 1), shape=GROUPS)[GROUP],
    "LogNormal": lambda: pt.log(pm.LogNormal("z", pm.Normal("mu"), scale(), shape=GROUPS)[GROUP]),
    "nested": nested,
    "crossed": lambda: line() + effects() + effects("w", OTHER),
    "correlated": lambda: correlated(False),
    "correlated and centred": lambda: correlated(True),
    "zero-sum": lambda: line() + pm.ZeroSumNormal("z", scale(), shape=GROUPS)[GROUP],
    "random walk": lambda: pm.GaussianRandomWalk("z", sigma=scale(), init_dist=START, shape=ROWS),
    "running sum": lambda: line() + (0.3 * scale() * pm.Normal("z", shape=ROWS)).cumsum(),
    "AR": lambda: pm.AR(
        "z", pm.Uniform("rho", -1, 1, shape=1), scale(), init_dist=START, shape=GROUPS
    )[GROUP],
    "CAR": lambda: (
        line()
        + pm.CAR("z", np.zeros(GROUPS), RING, pm.Beta("alpha", 2, 2), pm.Gamma("tau", 2, 2))[GROUP]
    ),
    "ICAR": lambda: line() + scale() * pm.ICAR("z", RING)[GROUP],
    "GP": lambda: process(False),
    "centred GP": lambda: process(True),
    "HSGP": hilbert_space,
}


def with_likelihood(name):
    with pm.Model() as model:
        LIKELIHOODS[name](line() + effects())
    return model


def with_prior(name):
    with pm.Model() as model:
        LIKELIHOODS["binomial"](PRIORS[name]())
    return model
