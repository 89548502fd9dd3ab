"""PyMC models with an effect for each group or area."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial import KDTree

from benchmarks.gallery.entry import from_pymc, standardised

STATES = "AER::Fatalities, datasets::state.center"


@from_pymc("Diagnosing_biased_Inference_with_Divergences", "Eight schools", "Rubin (1981)")
def schools():
    estimate = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 5)
        scale = pm.HalfCauchy("scale", 5)
        effect = pm.Deterministic("effect", mean + scale * pm.Normal("z", 0, 1, shape=8))
        pm.Normal("estimate", effect, error, observed=estimate)
    return model


@from_pymc("multilevel_modeling", "Varying intercepts, with group predictors", "HLMdiag::radon")
def radon(data):
    index, counties = pd.factorize(data["county"], sort=True)
    uranium, usual_floor = data.groupby("county")[["uranium", "basement"]].mean().to_numpy().T
    with pm.Model(coords={"county": counties}) as model:
        floor = pm.Data("floor", data["basement"].to_numpy())
        county = pm.Data("county_index", index)
        readings = pm.Data("readings", data["log.radon"].to_numpy())

        scale = pm.HalfCauchy("scale", 5)
        b = pm.Normal("b", 0.0, 10, shape=3)
        expected = pm.Deterministic("expected", b[0] + b[1] * uranium + b[2] * usual_floor)
        level = pm.Deterministic("level", expected + scale * pm.Normal("z", 0, 1, dims="county"))
        by_floor = pm.Normal("by_floor", 0.0, 10)
        noise = pm.Uniform("noise", 0, 100)
        pm.Normal("radon", level[county] + by_floor * floor, noise, observed=readings)
    return model


@from_pymc(
    "Lecture_13-Multilevel_Adventures", "Logistic, with varying slopes", "mlmRev::Contraception"
)
def contraception(data):
    district, districts = pd.factorize(data["district"])

    def varying(name):
        mean, scale = pm.Normal(f"{name}_mean", 0, 1), pm.Exponential(f"{name}_scale", 1)
        return mean + pm.Normal(f"{name}_z", 0, 1, dims="district") * scale

    with pm.Model(coords={"district": districts}) as model:
        urban = pm.Data("urban", (data["urban"] == "Y").to_numpy(int))
        intercept, slope = varying("intercept"), varying("slope")
        pm.Deterministic("in_town", pm.math.invlogit(intercept + slope))
        pm.Deterministic("in_country", pm.math.invlogit(intercept))
        chance = pm.math.invlogit(intercept[district] + slope[district] * urban)
        pm.Bernoulli("use", p=chance, observed=(data["use"] == "Y").to_numpy(int))
    return model


@from_pymc("sampling_conjugate_step", "Multinomial rows, with a Dirichlet prior", "psych::bfi")
def response_styles(data):
    """How often each of the first 200 people to answer all 25 items gave each of the 6 answers."""
    answers = data.loc[:, "A1":"O5"].dropna().to_numpy()[:200]
    counts = (answers[:, :, None] == np.arange(1, 7)).sum(axis=1)
    with pm.Model() as model:
        concentration = pm.Exponential("concentration", 1, initval=1.0)
        weights = pm.Deterministic("weights", concentration * np.ones(counts.shape))
        pm.Multinomial("counts", n=25, p=pm.Dirichlet("shares", weights), observed=counts)
    return model


def _adjacency(centres):
    """Two of the 48 states are neighbours if either is among the four nearest to the other."""
    alaska, hawaii = 1, 10
    points = centres.drop(index=[alaska, hawaii])[["x", "y"]].to_numpy()
    _, nearest = KDTree(points).query(points, k=5)
    adjacent = np.zeros((len(points), len(points)), dtype=int)
    np.put_along_axis(adjacent, nearest[:, 1:], 1, axis=1)
    return adjacent | adjacent.T


def _night_deaths(data, year):
    """Road deaths at night at ages 15 to 17, their log expectation, and the tax on beer."""
    data = data[data["year"] == year]
    deaths, people = data["nfatal1517"].to_numpy(), data["pop1517"].to_numpy()
    return deaths, np.log(people * deaths.sum() / people.sum()), standardised(data["beertax"])


@from_pymc("nyc_bym", "Poisson, with BYM2 spatial effects", STATES)
def bym(data, centres):
    deaths, offset, tax = _night_deaths(data, 1982)
    adjacent = _adjacency(centres)
    laplacian = np.diag(adjacent.sum(axis=1)) - adjacent
    typical_variance = np.exp(np.log(np.linalg.pinv(laplacian, rtol=1e-10).diagonal()).mean())
    with pm.Model(coords={"state": range(len(deaths))}) as model:
        intercept = pm.Normal("intercept", 0, 1)
        slope = pm.Normal("slope", 0, 1)
        own = pm.Normal("own", 0, 1, dims="state")
        spatial = pm.ICAR("spatial", W=adjacent, dims="state")
        scale = pm.HalfNormal("scale", 1)
        share = pm.Beta("share", 0.5, 0.5)
        blend = pt.sqrt(1 - share) * own + pt.sqrt(share / typical_variance) * spatial
        blend = pm.Deterministic("blend", blend, dims="state")
        mean = pt.exp(offset + intercept + slope * tax + scale * blend)
        pm.Poisson("deaths", pm.Deterministic("mean", mean, dims="state"), observed=deaths)
    return model


@from_pymc("conditional_autoregressive_priors", "Poisson, with CAR spatial effects", STATES)
def car(data, centres):
    deaths, offset, tax = _night_deaths(data, 1988)
    with pm.Model(coords={"state": range(len(deaths))}) as model:
        intercept = pm.Normal("intercept", 0.0, tau=1e-5)
        slope = pm.Normal("slope", 0.0, tau=1e-5)
        own_precision = pm.Gamma("own_precision", 3.2761, 1.81)
        spatial_precision = pm.Gamma("spatial_precision", 1.0, 1.0)
        dependence = pm.Beta("dependence", 1, 1)
        own = pm.Normal("own", 0, tau=own_precision, dims="state")
        spatial = pm.CAR(
            "spatial",
            mu=np.zeros(len(deaths)),
            W=_adjacency(centres),
            alpha=dependence,
            tau=spatial_precision,
            dims="state",
        )
        mean = pt.exp(offset + intercept + slope * tax + own + spatial)
        mean = pm.Deterministic("mean", mean, dims="state")
        pm.Poisson("deaths", mean, observed=deaths, dims="state")
    return model
