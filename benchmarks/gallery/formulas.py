"""Bambi models. Each builder is handed the module, so that importing the gallery does not need it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks.gallery.entry import from_bambi


@from_bambi("wald_gamma_glm", "Gamma, with three factors", "Ecdat::MedExp")
def medical_costs(bmb, data):
    """Every other person with any costs."""
    data = data[data["med"] > 0][::2]
    data = data.assign(band=pd.qcut(data["age"], 6, labels=False))
    formula = "med ~ band + sex + health"
    return bmb.Model(formula, data, family="gamma", link="log", categorical="band")


@from_bambi("quantile_regression", "Linear, on a spline", "Stat2Data::Kids198")
def body_mass(bmb, data):
    """The spline has an alias, since nutpie splits a dim's name at its commas."""
    data = data.assign(bmi=703 * data["Weight"] / data["Height"] ** 2, age=data["Age"] / 12)
    knots = np.quantile(data["age"], np.arange(1, 9) / 9)
    model = bmb.Model("bmi ~ bs(age, knots=knots)", data, extra_namespace={"knots": knots})
    model.set_alias({"bs(age, knots=knots)": "spline"})
    return model


@from_bambi("ordinal_regression", "Ordinal, by stopping ratios", "modeldata::attrition")
def tenure(bmb, data):
    """Every sixth employee who stayed."""
    data = data[data["Attrition"] == "No"][::6]
    data = data.assign(tenure=pd.Categorical(data["YearsAtCompany"], ordered=True))
    return bmb.Model("tenure ~ 0 + TotalWorkingYears", data, family="sratio")


@from_bambi("test_sample_new_groups", "Categorical, with varying slopes", "ordinal::soup")
def soup(bmb, data):
    """The first 30 tasters, with the six ratings merged into four."""
    data = data[data["RESP"].isin(data["RESP"].unique()[:30])]
    data = data.assign(
        rating=pd.Categorical(data["SURENESS"] // 2),
        day=data["DAY"] - 1.5,
    )
    return bmb.Model("rating ~ day + PROD + (PROD | RESP)", data, family="categorical")


@from_bambi("sleepstudy", "Linear, with varying slopes", "lme4::sleepstudy")
def reactions(bmb, data):
    return bmb.Model("Reaction ~ Days + (Days | Subject)", data, categorical="Subject")


@from_bambi("fixed_random", "Logistic, with group means", "mlmRev::Hsb82")
def achievement(bmb, data):
    """The first 30 schools. The outcome is a score above the median."""
    data = data[data["school"].isin(data["school"].unique()[:30])]
    data = data.assign(
        high=(data["mAch"] > data["mAch"].median()).astype(int),
        catholic=(data["sector"] == "Catholic").astype(float),
    )
    priors = {
        term: bmb.Prior("Normal", mu=0, sigma=1)
        for term in ("Intercept", "ses", "catholic", "meanses")
    }
    priors["1|school"] = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Exponential", lam=1))
    formula = "high ~ ses + catholic + meanses + (1 | school)"
    return bmb.Model(formula, data, family="bernoulli", priors=priors)


@from_bambi("homepage_examples", "Censored exponential, in two groups", "survival::cancer")
def lung_cancer(bmb, data):
    data = data.assign(
        years=data["time"] / 365, censoring=np.where(data["status"] == 2, "none", "right")
    )
    return bmb.Model(
        "censored(years, censoring) ~ 0 + sex",
        data,
        family="exponential",
        link="log",
        categorical="sex",
        priors={"sex": bmb.Prior("Normal", mu=0, sigma=1)},
    )


@from_bambi("negative_binomial", "Negative binomial, with an interaction", "AER::NMES1988")
def doctor_visits(bmb, data):
    """The first 314 rows, as many as the notebook has."""
    formula = "visits ~ 0 + health + scale(school) + health:scale(school)"
    return bmb.Model(formula, data[:314], family="negativebinomial")


@from_bambi("lss_examples", "Gamma, with splines for both parameters", "nycflights13::weather")
def wind(bmb, data):
    """Every 70th hour with any wind. The splines have aliases, for nutpie."""
    data = data.loc[data["wind_speed"] > 0, ["wind_speed", "hour"]][::70]
    spline = "bs(hour, 8, intercept=True)"
    formula = bmb.Formula(f"wind_speed ~ 0 + {spline}", f"alpha ~ 0 + {spline}")
    model = bmb.Model(formula, data, family="gamma", link={"mu": "log", "alpha": "log"})
    model.set_alias({"mu": {spline: "level"}, "alpha": {spline: "shape"}})
    return model


@from_bambi("Prior_sensitivity", "Linear, with thirteen predictors", "openintro::bdims")
def girths(bmb, data):
    """The men only."""
    data = data[data["sex"] == 1]
    predictors = ["age", "hgt", *data.loc[:, "che_gi":"wri_gi"]]
    centred = (data[predictors] - data[predictors].mean()).assign(wgt=data["wgt"])
    return bmb.Model("wgt ~ " + " + ".join(predictors), centred)


@from_bambi("predict_new_groups", "Linear, with only slopes varying", "datasets::ChickWeight")
def chicks(bmb, data):
    scaled = {k: (data[k] - data[k].min()) / np.ptp(data[k]) for k in ("weight", "Time")}
    slopes = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Gamma", alpha=3, beta=3))
    return bmb.Model(
        "weight ~ 0 + Time + Diet + (0 + Time | Chick)",
        data.assign(**scaled),
        priors={"Time|Chick": slopes},
        categorical=["Chick", "Diet"],
    )


@from_bambi(
    "survival_continuous_time_notebook", "Competing risks, as a custom family", "MASS::Melanoma"
)
def melanoma(bmb, data):
    """Death from melanoma or from another cause, with ulceration in place of a treatment."""
    causes = [pytensor.shared((data["status"] == k).to_numpy(float)) for k in (1, 3)]

    def log_density(time, mu1, mu2, alpha1, alpha2):
        return sum(
            died * (mu + pt.log(alpha) + (alpha - 1) * pt.log(time)) - pt.exp(mu) * time**alpha
            for died, mu, alpha in zip(causes, (mu1, mu2), (alpha1, alpha2))
        )

    def weibulls(name, mu1, mu2, alpha1, alpha2, **kwargs):
        return pm.CustomDist(name, mu1, mu2, alpha1, alpha2, logp=log_density, **kwargs)

    def coefficients(intercept):
        moments = {"Intercept": (intercept, 2), "age": (0, 0.5), "sex": (0, 1), "ulcer": (0, 1)}
        return {k: bmb.Prior("Normal", mu=mu, sigma=sigma) for k, (mu, sigma) in moments.items()}

    parameters = ["mu1", "mu2", "alpha1", "alpha2"]
    likelihood = bmb.Likelihood("Weibulls", params=parameters, parent="mu1", dist=weibulls)
    family = bmb.Family("competing", likelihood, link={"mu1": "identity", "mu2": "identity"})
    shapes = {k: bmb.Prior("LogNormal", mu=0, sigma=0.5) for k in ("alpha1", "alpha2")}
    return bmb.Model(
        bmb.Formula("years ~ age + sex + ulcer", "mu2 ~ age + sex + ulcer"),
        data.assign(years=data["time"] / 365, age=data["age"] - data["age"].mean()),
        family=family,
        priors=coefficients(-3.5) | {"mu2": coefficients(-4.2)} | shapes,
        categorical="ulcer",
    )
