"""Public PyMC and Bambi models, written again on small simulated data.

Each keeps the structure and spelling of its source; names, sizes and prior constants differ.
A model that departs from its source in any other way says so. The expected names come from the
mathematics, not from what the planner does, and are model-labelled.
"""

from collections.abc import Callable
from dataclasses import dataclass

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from scipy.interpolate import BSpline

N, GROUPS = 40, 5
GROUP = np.arange(N) % GROUPS
ORDERED = pm.distributions.transforms.ordered


@dataclass(frozen=True)
class RealModel:
    source: tuple[str, str]  # repository and path
    expected: tuple[set[str], ...]  # several where a product allows one factor or the other
    builder: Callable
    floatX: str
    worthwhile: bool  # false where NUTS is expected to be quicker on the original

    def flags(self):
        return pytensor.config.change_flags(floatX=self.floatX)

    def build(self):
        rng = np.random.default_rng(7)
        if self.source[0] == "bambinos/bambi":  # Bambi makes its own model
            return self.builder(rng)
        with pm.Model() as model:
            self.builder(rng)
        return model


MODELS: dict[str, RealModel] = {}


def real(source, *names, or_else=None, floatX="float64", worthwhile=True):
    """Register a builder with the names that can be integrated out."""

    def register(builder):
        expected = (set(names),) if or_else is None else (set(names), set(or_else))
        MODELS[builder.__name__] = RealModel(source, expected, builder, floatX, worthwhile)
        return builder

    return register


def example(path):
    return "pymc-devs/pymc-examples", f"examples/{path}.myst.md"


def coords(**lengths):
    pm.modelcontext(None).add_coords({dim: np.arange(n) for dim, n in lengths.items()})


def line(rng):
    x = rng.normal(size=N)
    return x, 1 + 0.7 * x + rng.normal(size=GROUPS)[GROUP] / 2 + rng.normal(size=N) / 2


def wave(rng, n=N):
    x = np.linspace(0, 8, n)
    return x, np.sin(x) + 0.3 * rng.normal(size=n)


# Rates and counts

AB_TESTS = example("case_studies/bayesian_ab_testing_introduction")


@real(AB_TESTS, "rate")
def conversion_test(rng):
    rate = pm.Beta("rate", alpha=20, beta=80, shape=3)
    pm.Binomial("sales", n=[400, 380, 410], p=rate, observed=[81, 70, 97], shape=3)
    for arm in range(3):
        rival = pm.math.maximum(rate[(arm + 1) % 3], rate[(arm + 2) % 3])
        pm.Deterministic(f"lift_{arm}", rate[arm] / rival - 1)


@real(AB_TESTS, "rate", "thrift")
def revenue_test(rng):
    buyers = [38, 51]
    rate = pm.Beta("rate", alpha=10, beta=90, shape=2)
    thrift = pm.Gamma("thrift", alpha=3, beta=30, shape=2)
    pm.Binomial("sales", n=[400, 420], p=rate, observed=buyers, shape=2)
    pm.Gamma("takings", alpha=buyers, beta=thrift, observed=[401.5, 488.0], shape=2)
    worth = pm.Deterministic("worth", rate * (1 / thrift))
    pm.Deterministic("lift", worth[1] / worth[0] - 1)


@real(example("case_studies/hierarchical_partial_pooling"), "skill", "rookie")
def batting(rng):
    coords(player=12)
    level = pm.Uniform("level", lower=0.0, upper=1.0)
    weight = pm.Deterministic("weight", pt.exp(pm.Exponential("log_weight", lam=1.2)))
    shapes = {"alpha": level * weight, "beta": (1.0 - level) * weight}
    skill = pm.Beta("skill", **shapes, dims="player")
    pm.Binomial("y", n=np.full(12, 50), p=skill, observed=rng.binomial(50, 0.3, 12), dims="player")
    pm.Binomial("debut", n=3, p=pm.Beta("rookie", **shapes), observed=0)


@real(example("generalized_linear_models/GLM-hierarchical-binomial-model"), "risk")
def rat_tumours(rng):
    coords(trial=20, side=2)
    shapes = pm.HalfNormal("shapes", sigma=8, dims="side")
    pm.Potential("hyperprior", pt.log(pt.pow(pt.sum(shapes), -2.5)))
    pm.Deterministic("log_odds", pt.log(shapes[0] / shapes[1]))
    risk = pm.Beta("risk", alpha=shapes[0], beta=shapes[1], dims="trial")
    rats = pm.Data("rats", np.full(20, 25))
    pm.Binomial("y", n=rats, p=risk, observed=rng.binomial(25, rng.beta(2, 10, 20)))


FORESTS = example("mixture_models/dirichlet_mixture_of_multinomials")


def tally(rng, p):
    counts = rng.multinomial(30, rng.dirichlet([4, 2, 1], 8))
    pm.Multinomial("y", n=30, p=p, observed=counts, dims=("plot", "species"))


@real(FORESTS, "share")
def pooled_multinomial(rng):
    coords(plot=8, species=3)
    tally(rng, pm.Dirichlet("share", a=np.ones(3), dims="species"))


@real(FORESTS, "local")
def dirichlet_mixture(rng):
    coords(plot=8, species=3)
    a = pm.Dirichlet("share", a=np.ones(3), dims="species") * pm.LogNormal("weight", 1.5, 1)
    tally(rng, pm.Dirichlet("local", a=a, dims=("plot", "species")))


@real(example("mixture_models/gaussian_mixture_model"))
def normal_mixture(rng):
    coords(cluster=2)
    centre = pm.Normal("centre", 0, 4, transform=ORDERED, initval=[-1, 1], dims="cluster")
    spread = pm.HalfNormal("spread", 2, dims="cluster")
    w = pm.Dirichlet("w", np.ones(2), dims="cluster")
    pm.NormalMixture("y", w=w, mu=centre, sigma=spread, observed=rng.normal(rng.choice([-3, 3], N)))


# Survival, censoring and ordered outcomes

HAZARDS = example("survival_analysis/survival_analysis")


def deaths(rng, hazard, periods):
    last = rng.integers(periods, size=N)[:, None]
    at_risk = 2.0 * (np.arange(periods) <= last)
    died = (np.arange(periods) == last) * rng.binomial(1, 0.7, (N, 1))
    pm.Poisson("y", pm.Deterministic("mean", at_risk * hazard), observed=died)


@real(HAZARDS, "baseline")
def proportional_hazards(rng):
    coords(period=6)
    baseline = pm.Gamma("baseline", 0.02, 0.02, dims="period")
    ratio = pt.exp(pm.Normal("effect", 0, sigma=1000) * pd.Series(np.arange(N) % 2))
    deaths(rng, pm.Deterministic("hazard", pt.outer(ratio, baseline)), 6)


@real(HAZARDS, "baseline")
def time_varying_hazards(rng):
    coords(period=30)
    baseline = pm.Gamma("baseline", 0.02, 0.02, dims="period")
    effect = pm.GaussianRandomWalk("effect", sigma=0.5, init_dist=pm.Normal.dist(), dims="period")
    ratio = pt.exp(pt.outer(pt.constant(np.arange(N) % 2), effect))
    deaths(rng, pm.Deterministic("hazard", baseline * ratio), 30)


@real(example("survival_analysis/weibull_aft"))
def weibull_lifetimes(rng):
    life = rng.weibull(1.5, N)
    shape = pm.Gamma("shape", alpha=1, beta=0.01, initval=0.5)
    scale = pm.Deterministic("scale", pt.exp(-pm.Normal("level", 0, 5) / shape))
    pm.Weibull("y", alpha=shape, beta=scale, observed=life[:30])
    pm.Potential("survivors", -((life[30:] / scale) ** shape))


BOUNDED = example("generalized_linear_models/GLM-truncated-censored-regression")


def latent_line(x):
    return pm.Normal.dist(mu=pm.Normal("b") * x + pm.Normal("a"), sigma=pm.HalfNormal("noise"))


@real(BOUNDED)
def censored_regression(rng):
    x, y = line(rng)
    pm.Censored("y", latent_line(x), lower=0, upper=2, observed=y.clip(0, 2))


@real(BOUNDED)
def truncated_regression(rng):
    x, y = line(rng)
    seen = (y > 0) & (y < 2)
    pm.Truncated("y", latent_line(x[seen]), lower=0, upper=2, observed=y[seen])


@real(example("generalized_linear_models/GLM-ordinal-regression"))
def ordinal_regression(rng):
    x, y = line(rng)
    spread = pm.Exponential("spread", 1)
    cuts = pm.Normal("cuts", mu=np.arange(3.0), sigma=spread, transform=ORDERED)
    eta = pm.Deterministic("eta", pm.Normal("b", size=1)[0] * x)
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, observed=np.digitize(y, [0, 1, 2]))


# Regressions


@real(example("case_studies/spline"), "level", "weights")
def spline(rng):
    x, y = wave(rng)
    basis = BSpline.design_matrix(x, np.r_[0, 0, 0, 0:9:2, 8, 8, 8], 3).toarray(order="F")
    coords(knot=7)
    weights = pm.Normal("weights", 0, 2, size=7, dims="knot")
    curve = pm.Deterministic("curve", pm.Normal("level", 0, 4) + pm.math.dot(basis, weights.T))
    pm.Normal("y", curve, pm.Exponential("noise", 2), observed=pd.Series(y))


@real(example("causal_inference/mediation_analysis"), "m0", "y0", "xm", "my", "xy")
def mediation(rng):
    x, m = line(rng)
    coords(row=N)
    dose = pm.Data("dose", x, dims="row")
    m0, y0, xm, my, xy = (pm.Normal(name, 0, 5) for name in ("m0", "y0", "xm", "my", "xy"))
    between = pm.Normal("m", m0 + xm * dose, pm.HalfCauchy("σ1", 2), observed=m, dims="row")
    mean = y0 + my * between + xy * dose
    pm.Normal("y", mean, pm.HalfCauchy("σ2", 2), observed=rng.normal(m - x), dims="row")
    pm.Deterministic("all paths", xm * my + xy)


@real(example("case_studies/LKJ"), "centre")
def lkj_covariance(rng):
    coords(row=N, axis=2, other=2)
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=3, sd_dist=pm.Exponential.dist(1, shape=2))
    pm.Deterministic("covariance", root.dot(root.T), dims=("axis", "other"))
    centre = pm.Normal("centre", 0, 2, dims="axis")
    pm.MvNormal("y", centre, chol=root, observed=np.c_[line(rng)], dims=("row", "axis"))


RADON = example("case_studies/multilevel_modeling")


def houses(rng):
    x, y = line(rng)
    coords(house=N, area=GROUPS, term=2)
    return pm.Data("area_of", GROUP, dims="house"), pm.Data("x", x, dims="house"), y


def group_root():
    return pm.LKJCholeskyCov("root", n=2, eta=3, sd_dist=pm.Exponential.dist(1, shape=(2,)))[0]


@real(RADON, "a_mean", "a_raw", "b_mean", "b_raw")
def noncentred_slopes(rng):
    area, x, y = houses(rng)

    def varying(name):
        offset = pm.Normal(f"{name}_raw", dims="area") * pm.Exponential(f"{name}_sd", 3)
        return pm.Deterministic(name, pm.Normal(f"{name}_mean", 0, 5) + offset, dims="area")

    mean = varying("a")[area] + varying("b")[area] * x
    pm.Normal("y", mean, pm.Exponential("noise", 3), observed=y, dims="house")


@real(RADON, "typical", "unused", "lines")
def correlated_slopes(rng):
    area, x, y = houses(rng)
    typical = pm.Normal("typical", 0, 3, shape=2)
    pm.Normal("unused")
    lines = pm.MvNormal("lines", mu=typical, chol=group_root(), dims=("area", "term"))
    mean = lines[area, 0] + lines[area, 1] * x
    pm.Normal("y", mean, pm.Exponential("noise", 2), observed=y, dims="house")


@real(RADON, "typical", "raw")
def noncentred_correlated_slopes(rng):
    area, x, y = houses(rng)
    typical, raw = pm.Normal("typical", 0, 3, shape=2), pm.Normal("raw", dims=("term", "area"))
    shift = pm.Deterministic("shift", pt.dot(group_root(), raw).T, dims=("area", "term"))
    mean = typical[0] + shift[area, 0] + (typical[1] + shift[area, 1]) * x
    pm.Normal("y", mean, pm.Exponential("noise", 2), observed=y, dims="house")


MINIBATCH = example("variational_inference/GLM-hierarchical-advi-minibatch")


def vague_slopes(area, x, y, **kwargs):
    coords(area=GROUPS)
    a, b = (
        pm.Normal(k, pm.Normal(f"{k}_mean", 0, 1e4), pm.Uniform(f"{k}_sd", 0, 50), dims="area")
        for k in "ab"
    )
    pm.Normal("y", a[area] + b[area] * x, pm.Uniform("noise", 0, 50), observed=y, **kwargs)


@real(MINIBATCH, floatX="float32")
def minibatch(rng):
    vague_slopes(*pm.Minibatch(GROUP, *np.float32(line(rng)), batch_size=10), total_size=N)


@real(MINIBATCH, "a", "a_mean", "b", "b_mean", floatX="float32")
def single_precision(rng):
    vague_slopes(GROUP, *line(rng))


FACTORS = example("case_studies/factor_analysis")


def factor_scores(rng, loadings):
    y = np.outer([1, 2, -1, 0.5], rng.normal(size=15)) + rng.normal(size=(4, 15)) / 2
    scores = pm.Normal("scores", dims=("factor", "row"))
    pm.Normal("y", loadings @ scores, pm.HalfNormal("noise"), observed=y, dims=("item", "row"))


@real(FACTORS, "scores", or_else=["loadings"])
def probabilistic_pca(rng):
    coords(item=4, factor=2, row=15)
    factor_scores(rng, pm.Normal("loadings", dims=("item", "factor")))


@real(FACTORS, "scores")
def identified_pca(rng):
    coords(item=4, factor=2, row=15)
    below = pt.zeros((4, 2))[np.tril_indices(4, -1, 2)].set(pm.HalfNormal("below", shape=5))
    growing = pt.diag(pt.cumsum(pm.HalfNormal("steps", dims="factor")))
    factor_scores(rng, pm.Deterministic("loadings", below[[0, 1], [0, 1]].set(1) @ growing))


@real(example("causal_inference/excess_deaths"))
def excess_deaths(rng):
    """With PyMC's ZeroSumNormal in place of the source's own."""
    coords(month=12)
    t = pm.Data("t", np.arange(N))
    season = pm.ZeroSumNormal("season", sigma=20, dims="month")
    drift = pm.TruncatedNormal("drift", 0, 2, lower=0)
    mean = pm.Normal("level", 400, 100) + drift * t + season[t % 12]
    noise = pm.HalfNormal("noise", 20)
    pm.TruncatedNormal("y", mu=mean, sigma=noise, lower=0, observed=rng.normal(400, 15, N))


# Missing data

MISSING = example("case_studies/Missing_Data_Imputation")


@real(MISSING)
def imputation_by_potential(rng):
    """The centre is Gaussian given the rest, but only by what a Potential computes."""
    table = np.c_[line(rng)]
    table[[1, 4, 9], [0, 1, 1]] = np.nan
    holes = pm.Uniform("holes", -8, 8, shape=3)
    filled = pm.Deterministic("filled", pt.as_tensor(table)[np.isnan(table)].set(holes))
    rows = pm.MvNormal.dist(pm.Normal("centre", size=2), chol=group_root())
    pm.Potential("fit", pm.logp(rows, filled))


@real(
    MISSING,
    *("a", "b", "x_mean", "x_again_unobserved", "y_unobserved"),
    or_else=["a", "x_unobserved", "x_mean", "x_again_unobserved", "y_unobserved"],
)
def chained_imputation(rng):
    """With one incomplete predictor in place of two."""
    x, y = line(rng)
    x[:3], y[5:8] = np.nan, np.nan
    flag = pd.Series(np.arange(N) % 2)
    a, b = pm.Normal("a", 0, 4, size=2), pm.Normal("b", size=3)
    noise = pm.HalfNormal("noise", 3, size=2)
    filled = pm.Normal("x", pm.Normal("x_mean"), pm.HalfNormal("x_sd"), observed=x)
    pm.Normal("x_again", a[0] + b[0] * flag, noise[0], observed=x)
    pm.Normal("y", a[1] + b[1] * flag + b[2] * filled, noise[1], observed=y)


# Gaussian processes

LATENT_GP = example("gaussian_processes/GP-Latent")
HSGP = example("gaussian_processes/HSGP-Basic")


def kernel(kind):
    return pm.HalfNormal("height", 2) ** 2 * kind(1, pm.Gamma("reach", alpha=3, beta=2))


@real(LATENT_GP)
def latent_gp_student(rng):
    x, y = wave(rng, 15)
    f = pm.gp.Latent(cov_func=kernel(pm.gp.cov.ExpQuad)).prior("f", X=x[:, None])
    nu = 1 + pm.Gamma("tails", alpha=2, beta=0.2)
    pm.StudentT("y", nu=nu, mu=f, lam=1 / pm.HalfNormal("noise"), observed=y)


@real(LATENT_GP, "f_rotated_")
def latent_gp_normal(rng):
    """With Normal noise in place of Student's."""
    x, y = wave(rng, 15)
    f = pm.gp.Latent(cov_func=kernel(pm.gp.cov.ExpQuad)).prior("f", X=x[:, None])
    pm.Normal("y", f, pm.HalfNormal("noise"), observed=y)


@real(example("gaussian_processes/GP-Marginal"))
def marginal_gp(rng):
    x, y = wave(rng, 15)
    gp = pm.gp.Marginal(cov_func=kernel(pm.gp.cov.Matern52))
    gp.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfCauchy("noise", beta=2))


def hilbert_space(rng, **kwargs):
    x, y = wave(rng)
    coords(basis=12, row=N)
    gp = pm.gp.HSGP(m=[12], c=1.6, cov_func=kernel(pm.gp.cov.Matern52), **kwargs)
    f = gp.prior("f", X=x[:, None], hsgp_coeffs_dims="basis", gp_dims="row")
    pm.Normal("y", f, pm.Exponential("noise", scale=0.5), observed=y, dims="row")


@real(HSGP, "f_hsgp_coeffs")
def centred_hsgp(rng):
    hilbert_space(rng, parametrization="centered")


@real(HSGP, "f_hsgp_coeffs")
def noncentred_hsgp(rng):
    hilbert_space(rng)


# Time series


@real(example("gaussian_processes/GP-smoothing"), "drift", "path")
def brownian_smoothing(rng):
    """With `sigma` and a proper start, as the walk no longer takes `tau`."""
    share, precision = pytensor.shared(0.8), pm.Exponential("precision", 1e-4)
    step, start = (precision / (1 - share)) ** -0.5, pm.Normal.dist(0, 50)
    drift = pm.Normal("drift", sigma=1e4)
    path = pm.GaussianRandomWalk("path", mu=drift, sigma=step, init_dist=start, shape=N)
    pm.Normal("y", mu=path, tau=precision / share, observed=wave(rng)[1])


@real(example("generalized_linear_models/GLM-rolling-regression"), "a", "b")
def rolling_regression(rng):
    x, y = line(rng)
    pm.modelcontext(None).add_coord("day", pd.date_range("2020-01-01", periods=N).values)
    a, b = (
        pm.GaussianRandomWalk(
            k, sigma=pm.Exponential(f"{k}_step", 30), init_dist=pm.Normal.dist(0, 5), dims="day"
        )
        for k in "ab"
    )
    pm.Normal("y", a + b * x, pm.HalfNormal("noise", 0.3), observed=y)


AUTOREGRESSION = example("time_series/AR")


def autoregression(rng, rho, **scale):
    start = pm.Normal.dist(0, 5)
    pm.AR("y", rho=rho, constant=True, init_dist=start, observed=wave(rng)[1], **scale)


@real(AUTOREGRESSION, "rho", or_else=["precision"])
def ar1_with_precision(rng):
    autoregression(rng, pm.Normal("rho", shape=2), tau=pm.Exponential("precision", lam=0.3))


@real(AUTOREGRESSION, "rho")
def ar2(rng):
    autoregression(rng, pm.Normal("rho", shape=3), sigma=pm.HalfNormal("noise", 2))


@real(AUTOREGRESSION, "level")
def ar2_stacked(rng):
    rho = [pm.Normal("level", 0, 3), pm.Uniform("lag1", -1, 1), pm.Uniform("lag2", -1, 1)]
    autoregression(rng, pt.stack(rho), sigma=pm.HalfNormal("noise", 2))


@real(example("time_series/Time_Series_Generative_Graph"))
def scanned_ar(rng):
    """The weights are Gaussian given the rest, but only by what a Scan computes."""

    def advance(older, newer, weights, noise):
        value = weights[0] * newer + weights[1] * older + pm.Normal.dist(sigma=noise)
        return value, collect_default_updates([value])

    def series(start, weights, noise, size):
        history = [{"initial": start, "taps": [-2, -1]}]
        return pytensor.scan(
            advance, outputs_info=history, non_sequences=[weights, noise], n_steps=N, strict=True
        )[0]

    coords(lag=2, step=N)
    start, weights = pm.Normal("start", dims="lag"), pm.Normal("weights", 0, 0.4, dims="lag")
    noise = pm.HalfNormal("noise")
    pm.CustomDist("y", start, weights, noise, dist=series, observed=wave(rng)[1], dims="step")


@real(
    example("time_series/Air_passengers-Prophet_with_Bayesian_workflow"),
    "harmonics",
    or_else=["a", "b"],
)
def multiplicative_seasons(rng):
    t = np.linspace(0, 1, N)
    waves = np.array([f(8 * np.pi * k * t) for k in (1, 2, 3) for f in (np.sin, np.cos)])
    y = (0.3 + t / 2) * (1 + waves[0] / 5) + rng.normal(size=N) / 30
    coords(wave=6)
    pm.modelcontext(None).check_bounds = False
    trend = pm.Deterministic("trend", pm.Normal("a", 0, 0.6) + pm.Normal("b", 0, 0.6) * t)
    season = pm.math.dot(pm.Normal("harmonics", 0, 0.2, dims="wave"), waves)
    pm.Normal("y", trend * (1 + season), pm.HalfNormal("noise", 0.2), observed=y)


# CausalPy

CAUSALPY = "pymc-labs/CausalPy", "causalpy/pymc_models.py"


def panel(rng, weights):
    design = rng.normal(size=(N, 3))
    X = pm.Data("X", design, dims=["row", "column"])
    outcome = pm.Data("outcome", rng.normal(design @ np.full((3, 2), 0.3)), dims=["row", "unit"])
    mean = pm.Deterministic("mean", pt.dot(X, weights.T), dims=["row", "unit"])
    pm.Normal(
        "y", mean, pm.HalfNormal("noise", dims="unit"), observed=outcome, dims=["row", "unit"]
    )


@real(CAUSALPY, "weights")
def causalpy_regression(rng):
    coords(row=N, column=3, unit=2)
    panel(rng, pm.Normal("weights", 0, 30, dims=["unit", "column"]))


@real(CAUSALPY)
def causalpy_synthetic_control(rng):
    coords(row=N, column=3, unit=2)
    panel(rng, pm.Dirichlet("weights", a=np.ones(3), dims=["unit", "column"]))


def instruments(rng):
    z, t = line(rng)
    coords(column=2)
    first, second = (pm.Normal(name, 0, 2, dims="column") for name in ("first", "second"))
    dose = pm.Deterministic("dose", pt.dot(np.c_[np.ones(N), z], first))
    return dose, second, t


@real(CAUSALPY, "first", "second")
def causalpy_instrumental_variable(rng):
    dose, second, t = instruments(rng)
    response = pm.Deterministic("response", pt.dot(np.c_[np.ones(N), t], second))
    mean = pm.Deterministic("mean", pt.stack((response, dose), axis=1))
    pm.MvNormal("y", mu=mean, chol=group_root(), observed=np.c_[rng.normal(t), t], shape=(N, 2))


@real(CAUSALPY, "second", worthwhile=False)
def causalpy_binary_treatment(rng):
    dose, second, t = instruments(rng)
    treated, u = (t > 1).astype(int), pm.Uniform("u", 0, 1, shape=N)
    residual = pm.Deterministic("residual", pt.log(u / (1 - u)))
    pm.Bernoulli("treated", p=pm.math.invlogit(dose + residual), observed=treated)
    rho = pt.clip(pm.math.tanh(pm.Normal("coupling", 0, 0.4)), -0.95, 0.95)
    noise = pm.Exponential("noise", 1)
    mean = pt.dot(np.c_[np.ones(N), treated], second) + rho * noise / 1.81 * residual
    pm.Normal("y", mean, noise * pm.math.sqrt(1 - rho**2), observed=rng.normal(treated))


# Bambi

FORMULAS = "bambinos/bambi", "tests/test_models.py"


def bambi(rng, *formulas, **kwargs):
    x, y = line(rng)
    table = pd.DataFrame({"x": x, "y": y, "hit": (y > 1).astype(int), "g": GROUP.astype(str)})
    table = table.assign(f=rng.choice(list("abc"), N), h=rng.choice(list("pq"), N))
    model = bmb.Model(bmb.Formula(*formulas), table, **kwargs)
    model.build()
    return model.backend.model


@real(FORMULAS, "Intercept", "f", "h", "f:h")
def bambi_two_factors(rng):
    return bambi(rng, "y ~ f * h")


@real(FORMULAS, "Intercept", "x", "1|g_offset", "x|g_offset", "1|f_offset")
def bambi_crossed_groups(rng):
    return bambi(rng, "y ~ x + (x | g) + (1 | f)")


@real(FORMULAS, "f", "1|g_offset", "f|g_offset")
def bambi_varying_factor(rng):
    return bambi(rng, "y ~ 0 + f + (f | g)")


@real(FORMULAS, "Intercept", "1|h_offset", "bs(x, df=2, degree=1)|h_offset")
def bambi_varying_spline(rng):
    return bambi(rng, "y ~ (bs(x, df=2, degree=1) | h)")


@real(FORMULAS)
def bambi_logistic(rng):
    return bambi(rng, "hit ~ x", family="bernoulli")


@real(("bambinos/bambi", "tests/test_glmlss.py"), "bs(x, df=5, intercept=True)")
def bambi_varying_noise(rng):
    return bambi(rng, "y ~ 0 + bs(x, df=5, intercept=True)", "sigma ~ 0 + bs(x, df=3)")
