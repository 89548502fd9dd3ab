"""PyMC models of one sample or a few, without predictors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from benchmarks.gallery.entry import from_pymc, standardised


@from_pymc("Bayes_factor", "One proportion", "HistData::GaltonFamilies")
def sons(data):
    with pm.Model() as model:
        share = pm.Beta("share", 30, 30)
        pm.Bernoulli("son", share, observed=(data["gender"][:100] == "male").to_numpy(int))
    return model


@from_pymc("vector_variables", "Means and scales by group", "datasets::morley")
def speed_of_light(data):
    experiment = data["Expt"].to_numpy() - 1
    with pm.Model() as model:
        mean = pm.Normal("mean", 0.0, 10.0, shape=5)
        scale = pm.HalfNormal("scale", 2.0, shape=5)
        speed = standardised(data["Speed"])
        pm.Normal("speed", mean[experiment], scale[experiment], observed=speed)
    return model


@from_pymc("BEST", "Two Student-t groups", "MASS::birthwt")
def birth_weights(data):
    weight, smoked = data["bwt"].to_numpy() / 200, data["smoke"].to_numpy() == 1
    with pm.Model() as model:
        mean_a, mean_b = (pm.Normal(f"mean_{k}", weight.mean(), 2 * weight.std()) for k in "ab")
        scale_a, scale_b = (pm.Uniform(f"scale_{k}", 0.1, 10) for k in "ab")
        nu = pm.Deterministic("nu", pm.Exponential("nu_excess", 1 / 29) + 1)
        pm.Deterministic("log10_nu", pt.log10(nu))
        pm.StudentT("smokers", nu=nu, mu=mean_a, lam=scale_a**-2, observed=weight[smoked])
        pm.StudentT("others", nu=nu, mu=mean_b, lam=scale_b**-2, observed=weight[~smoked])
        gap = pm.Deterministic("mean_gap", mean_a - mean_b)
        pm.Deterministic("scale_gap", scale_a - scale_b)
        pm.Deterministic("effect", gap / pt.sqrt((scale_a**2 + scale_b**2) / 2))
    return model


@from_pymc("censored_data", "Normal, censored on both sides", "openintro::babies")
def clipped_weights(data):
    """The first 500 weights, moved to the notebook's scale and clipped at its limits."""
    lower, upper = 3.0, 16.0
    weight = np.clip(13 + 5 * standardised(data["bwt"][:500]), lower, upper)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0.0, (upper - lower) / 2)
        scale = pm.HalfNormal("scale", (upper - lower) / 2)
        pm.Censored("weight", pm.Normal.dist(mean, scale), lower, upper, observed=weight)
    return model


@from_pymc("weibull_aft", "Gumbel log lifetimes, with a potential", "survival::flchain")
def lifetimes(data):
    """Every 16th positive time. As in the notebook, the potential is not on the log scale."""
    data = data[data["futime"] > 0][::16]
    log_time, died = np.log(data["futime"].to_numpy()), data["death"].to_numpy() == 1
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", tau=5.0)
        location = pm.Normal("location", 0, 5)
        pm.Gumbel("deaths", location, scale, observed=log_time[died])
        pm.Potential("survivors", 1.0 - pt.exp(-pt.exp(-(log_time[~died] - location) / scale)))
    return model


@from_pymc("copula-estimation", "Covariance of a Gaussian copula", "datasets::airquality")
def ozone_and_heat(data):
    """The margins are fitted by their moments, where the notebook takes posterior means."""
    data = data.dropna(subset="Ozone")
    ozone = stats.norm.ppf(stats.expon.cdf(data["Ozone"], scale=data["Ozone"].mean()))
    scores = np.column_stack([standardised(data["Temp"]), ozone])
    margins = ["heat", "ozone"]
    with pm.Model(coords={"day": range(len(data)), "row": margins, "column": margins}) as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=pm.Exponential.dist(1.0))
        cov = pm.Deterministic("cov", chol.dot(chol.T), dims=("row", "column"))
        pm.MvNormal("scores", mu=0.0, cov=cov, observed=scores, dims=("day", "row"))
    return model


@from_pymc("gaussian_mixture_model", "Mixture of three normals", "MASS::galaxies")
def galaxies(data):
    velocity = (data["dat"].to_numpy() - 21_000) / 2000
    ordered = pm.distributions.transforms.ordered
    with pm.Model(coords={"cluster": range(3)}) as model:
        mean = pm.Normal("mean", 0, 5, transform=ordered, initval=[-4, 0, 4], dims="cluster")
        scale = pm.HalfNormal("scale", 1, dims="cluster")
        weight = pm.Dirichlet("weight", np.ones(3), dims="cluster")
        pm.NormalMixture("velocity", w=weight, mu=mean, sigma=scale, observed=velocity)
    return model


@from_pymc("dp_mix", "Dirichlet process mixture of Poissons", "datasets::sunspot.year")
def sunspots(data):
    """Every fifth year."""
    spots = data["value"][::5].round().to_numpy(int)
    with pm.Model(coords={"component": range(50), "year": range(len(spots))}) as model:
        concentration = pm.Gamma("concentration", 1.0, 1.0)
        cut = pm.Beta("cut", 1, concentration, dims="component")
        left = pt.concatenate([[1], pt.cumprod(1 - cut)[:-1]])
        weight = pm.Deterministic("weight", cut * left, dims="component")
        rate = pm.Gamma("rate", 300.0, 2.0, dims="component")
        pm.Mixture("spots", weight, pm.Poisson.dist(rate), observed=spots, dims="year")
    return model
