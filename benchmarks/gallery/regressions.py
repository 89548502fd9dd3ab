"""PyMC regressions without varying effects."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.gallery.entry import from_pymc, standardised


@from_pymc("blackbox_external_likelihood_numpy", "Line, with known noise", "datasets::cars")
def braking(data):
    """Distance is in units of 15 feet, about the residual standard deviation."""
    speed, distance = data["speed"].to_numpy(float), data["dist"].to_numpy() / 15
    with pm.Model() as model:
        slope = pm.Uniform("slope", -10.0, 10.0)
        intercept = pm.Uniform("intercept", -10.0, 10.0)
        pm.Normal("distance", slope * speed + intercept, 1.0, observed=distance)
    return model


@from_pymc("model_builder", "Line, with normal priors", "datasets::mtcars")
def mileage(data):
    weight, economy = standardised(data["wt"]), standardised(data["mpg"])
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 1)
        slope = pm.Normal("slope", 0, 1)
        noise = pm.HalfNormal("noise", 1.0)
        pm.Normal("economy", intercept + slope * weight, noise, observed=economy)
    return model


@from_pymc("Lecture_03-Geocentric_Models", "Line, with a bounded slope", "openintro::bdims")
def weight_by_height(data):
    """The women only. The bound on the noise is doubled."""
    data = data[data["sex"] == 0]
    with pm.Model() as model:
        height = pm.Data("height", data["hgt"].to_numpy(), dims="person")
        intercept = pm.Normal("intercept", 0, 10)
        slope = pm.Uniform("slope", 0, 1)
        noise = pm.Uniform("noise", 0, 20)
        mean = intercept + slope * height
        pm.Normal("weight", mean, noise, observed=data["wgt"].to_numpy(), dims="person")
    return model


@from_pymc("interventional_what_if_do_operator", "Linear, through pm.observe", "carData::Prestige")
def prestige(data):
    causes = ["education", "income", "women"]
    with pm.Model(coords={"job": [0]}) as generative:
        mean = pm.Normal("intercept")
        slopes = [pm.Normal(f"slope_{cause}") for cause in causes]
        noise = pm.HalfNormal("noise")
        for slope, cause in zip(slopes, causes):
            mean += slope * pm.Normal(cause, 0, 1, dims="job")
        pm.Normal("prestige", pm.Deterministic("mean", mean, dims="job"), noise, dims="job")
    model = pm.observe(generative, {k: standardised(data[k]) for k in [*causes, "prestige"]})
    model.set_dim("job", len(data), coord_values=np.arange(len(data)))
    return model


@from_pymc("regression_discontinuity", "Treatment effect, with a Cauchy prior", "MASS::anorexia")
def weight_gain(data):
    """A trial assigned the treatment here, and a threshold does in the notebook."""
    weights = (data[["Prewt", "Postwt"]] - data["Prewt"].mean()) / 10
    with pm.Model() as model:
        before = pm.Data("before", weights["Prewt"], dims="patient")
        treated = pm.Data("treated", data["Treat"] != "Cont", dims="patient")
        noise = pm.HalfNormal("noise", 1)
        effect = pm.Cauchy("effect", 0, 1)
        mean = pm.Deterministic("mean", before + effect * treated, dims="patient")
        pm.Normal("after", mean, noise, observed=weights["Postwt"], dims="patient")
    return model


@from_pymc("16-Gaussian_Processes", "Linear, as one multivariate normal", "openintro::mammals")
def brains(data):
    logs = np.log(data[["brain_wt", "body_wt", "gestation"]].dropna())
    brain, body, gestation = standardised(logs).T
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 1)
        by_gestation = pm.Normal("by_gestation", 0, 0.5)
        by_body = pm.Normal("by_body", 0, 0.5)
        variance = pm.Exponential("variance", 1)
        mean = intercept + by_gestation * gestation + by_body * body
        pm.MvNormal("brain", mu=mean, cov=np.eye(len(brain)) * variance, observed=brain)
    return model


@from_pymc("data_container", "Growth curve, with growing noise", "datasets::Loblolly")
def pines(data):
    """The noise's coefficients are centred at 1, as at 0 the initial density is zero."""
    with pm.Model(coords={"row": range(len(data)), "term": ["intercept", "slope"]}) as model:
        growth = pm.Normal("growth", sigma=10, dims="term")
        spread = pm.Normal("spread", mu=1, sigma=10, dims="term")
        age = pm.Data("age", data["age"].to_numpy(float), dims="row")
        mean = pm.Deterministic("mean", growth[0] + growth[1] * age**0.5, dims="row")
        noise = pm.Deterministic("noise", spread[0] + spread[1] * age, dims="row")
        pm.Normal("height", mean, noise, observed=data["height"], dims="row")
    return model


@from_pymc(
    "Lecture_10-Counts_&_Hidden_Confounds", "Logistic, by stratum", "carData::TitanicSurvival"
)
def titanic(data):
    data = data.dropna(subset="age")
    with pm.Model() as model:
        age = pm.Data("age", standardised(data["age"]))
        male = pm.Data("male", (data["sex"] == "male").to_numpy(int))
        intercept = pm.Normal("intercept", 0, 1, shape=2)
        slope = pm.Normal("slope", 0, 1, shape=2)
        chance = pm.Deterministic("chance", pm.math.invlogit(intercept[male] + slope[male] * age))
        pm.Bernoulli("survived", p=chance, observed=(data["survived"] == "yes").to_numpy(int))
    return model


def _summing_to_zero(free):
    """The isometry from n - 1 numbers to n that sum to zero."""
    n, total = free.shape[0] + 1, free.sum(keepdims=True)
    shift = total / (n + pt.sqrt(n))
    return pt.concatenate([free - shift, -total / pt.sqrt(n)])


@from_pymc("excess_deaths", "Truncated normal, with trend and season", "datasets::Seatbelts")
def road_casualties(data):
    """The months before the law. Time runs backwards, so that the trend is positive."""
    data = data[data["law"] == 0]
    index = np.arange(len(data))
    with pm.Model(coords={"month": range(12), "contrast": range(11)}) as model:
        month = pm.Data("month_index", index % 12, dims="t")
        time = pm.Data("time", len(data) - index, dims="t")
        price = pm.Data("price", standardised(data["PetrolPrice"]), dims="t")
        drivers = pm.Data("drivers", data["drivers"].to_numpy(), dims="t")

        intercept = pm.Normal("intercept", 1600, 400)
        contrasts = pm.Normal("contrasts", sigma=300, dims="contrast")
        season = pm.Deterministic("season", _summing_to_zero(contrasts), dims="month")
        trend = pm.TruncatedNormal("trend", 0, 5, lower=0)
        by_price = pm.Normal("by_price", 0, 100)
        mean = intercept + trend * time + season[month] + by_price * price
        mean = pm.Deterministic("mean", mean, dims="t")
        noise = pm.HalfNormal("noise", 200)
        pm.TruncatedNormal("casualties", mean, noise, lower=0, observed=drivers, dims="t")
    return model


@from_pymc("bayesian_var_model", "Vector autoregression", "fpp2::uschange")
def consumption(data):
    names = ["Income", "Consumption"]
    growth = data[names].to_numpy() / 100
    lagged = growth[1:-1], growth[:-2]
    coords = {"lag": [1, 2], "series": names, "source": names, "quarter": range(len(growth) - 2)}
    rows = ("quarter", "series")
    with pm.Model(coords=coords) as model:
        slopes = pm.Normal("slopes", 0.3, 1, dims=("series", "lag", "source"))
        intercept = pm.Normal("intercept", 0, 0.1, dims="series")
        present = pm.Data("present", growth[2:], dims=rows)

        def from_past(series):
            by_lag = [(slopes[series, lag] * past).sum(axis=-1) for lag, past in enumerate(lagged)]
            return pt.sum(by_lag, axis=0)

        carried = pt.stack([from_past(0), from_past(1)], axis=-1)
        carried = pm.Deterministic("carried", carried, dims=rows)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist(1))
        pm.MvNormal("growth", mu=intercept + carried, chol=chol, observed=present, dims=rows)
    return model
