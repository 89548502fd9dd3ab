"""The raced models in JAGS's language, by their builders' names.

They have the same posteriors. Effects are centred, which is the form that the glm module takes.
JAGS has no sampler for the Normal-Wishart model, and no kernels for the Gaussian process.
"""


def _effects(name, scale, count=None):
    return f"""
    sd_{name} ~ dnorm(0, 1 / {scale}^2) T(0,)
    for (j in 1:max(of_{name})) {{ {count or name}[j] ~ dnorm(0, 1 / sd_{name}^2) }}"""


def _coefficients(name="b", sd=2.5):
    return f"\nfor (j in 1:length(x_{name}[1,])) {{ {name}[j] ~ dnorm(0, 1 / {sd}^2) }}"


def _rows(text):
    return f"\nfor (i in 1:length(y)) {{ {text} }}\n"


def _intercepts(*factors):
    terms = "".join(f" + z_{name}[of_{name}[i]]" for name in factors)
    return (
        _rows(f"y[i] ~ dnorm(intercept + inprod(x[i,], b){terms}, 1 / sigma^2)")
        + "intercept ~ dnorm(centre, 1 / (3 * spread)^2)\nsigma ~ dnorm(0, 1 / spread^2) T(0,)\n"
        + "for (j in 1:length(widths)) { b[j] ~ dnorm(0, 1 / widths[j]^2) }"
        + "".join(_effects(name, "spread", f"z_{name}") for name in factors)
    )


def _linked(row, *factors, priors=""):
    """`row` has ETA for the predictor. Each factor is a name and the scale of its prior."""
    terms = "".join(f" + {name}[of_{name}[i]]" for name, _ in factors)
    rows = _rows(row.replace("ETA", f"inprod(x_b[i,], b){terms}"))
    return rows + priors + _coefficients() + "".join(_effects(*factor) for factor in factors)


def _pairs(prior):
    """Two correlated effects for each group, under LKJ(2)."""
    return f"""
    for (k in 1:2) {{ chol[k] ~ {prior} }}
    half ~ dbeta(2, 2)
    covariance[1, 1] <- chol[1]^2
    covariance[2, 2] <- chol[2]^2
    covariance[1, 2] <- (2 * half - 1) * chol[1] * chol[2]
    covariance[2, 1] <- covariance[1, 2]
    precision <- inverse(covariance)
    for (j in 1:max(of_z)) {{ z[j, 1:2] ~ dmnorm(c(0, 0), precision) }}"""


_BINARY = "y[i] ~ dbern(p[i])\nlogit(p[i]) <- ETA"

TEXTS = {
    "counts": _rows("y[i] ~ dpois(rate[group[i]])")
    + "for (j in 1:max(group)) { rate[j] ~ dgamma(3, 1) }",
    "regression": _rows("y[i] ~ dnorm(inprod(x[i,], b), precision)")
    + """precision ~ dgamma(2, 2)
    variance <- 1 / precision
    for (j in 1:length(x[1,])) { b[j] ~ dnorm(0, precision / 4) }""",
    "conversions": _rows(
        "y[i] ~ dbin(p[i], trials[i])\np[i] ~ dbeta(mean * size, (1 - mean) * size)"
    )
    + "mean ~ dbeta(1, 1)\nsize ~ dnorm(0, 1.0E-4) T(0,)",
    "cattle_disease": _rows("y[i] ~ dbin(risk[herd[i]], size[i])")
    + """for (j in 1:max(herd)) { risk[j] ~ dbeta(a, b) }
    a ~ dnorm(0, 1 / 25) T(0,)
    b ~ dnorm(0, 1 / 2500) T(0,)""",
    "sleep_study": _intercepts("Subject"),
    "exam_scores": _intercepts("school"),
    "course_ratings": _intercepts("s", "d", "dept"),
    "correlated_slopes": _rows(
        "y[i] ~ dnorm(mean[1] + z[of_z[i], 1] + (mean[2] + z[of_z[i], 2]) * days[i], 1 / sigma^2)"
    )
    + "mean[1] ~ dnorm(250, 1 / 2500)\nmean[2] ~ dnorm(0, 1 / 2500)\nsigma ~ dnorm(0, 1 / 2500) T(0,)"
    + _pairs("dnorm(0, 1 / 900) T(0,)"),
    "varying_slopes": _rows("y[i] ~ dnorm(a[group[i]] + b[group[i]] * x[i], 1 / sigma^2)")
    + "sigma ~ dnorm(0, 1) T(0,)"
    + "".join(
        f"""
        for (j in 1:max(group)) {{ {k}[j] ~ dnorm(mu_{k}, 1 / sd_{k}^2) }}
        mu_{k} ~ dnorm(0, 1 / 25)
        sd_{k} ~ dnorm(0, 1) T(0,)"""
        for k in "ab"
    ),
    "random_walk": _rows("y[i] ~ dnorm(level[i], 1 / sigma^2)")
    + """level[1] ~ dnorm(0, 1 / 25)
    for (i in 2:length(y)) { level[i] ~ dnorm(level[i - 1], 1 / drift^2) }
    drift ~ dnorm(0, 1) T(0,)
    sigma ~ dnorm(0, 1) T(0,)""",
    "structural_series": _rows(
        "y[i] ~ dnorm(z_level[i] + month[of_month[i]] + z_season[i], 1 / sigma^2)"
    )
    + """for (k in 1:12) { raw[k] ~ dnorm(0, 1 / 0.09)
      month[k] <- raw[k] - sum(raw) / 12
      z_season[k] ~ dnorm(0, 1 / sd_season^2) }
    for (i in 13:length(y)) { z_season[i] ~ dnorm(z_season[i - 12], 1 / sd_season^2) }
    z_slope[1] ~ dnorm(0, 1 / sd_slope^2)
    z_level[1] ~ dnorm(start + z_slope[1], 1 / sd_level^2)
    for (i in 2:length(y)) { z_slope[i] ~ dnorm(z_slope[i - 1], 1 / sd_slope^2)
      z_level[i] ~ dnorm(z_level[i - 1] + z_slope[i], 1 / sd_level^2) }
    start ~ dnorm(5, 1)
    sd_slope ~ dnorm(0, 1.0E4) T(0,)
    sd_level ~ dnorm(0, 100) T(0,)
    sd_season ~ dnorm(0, 100) T(0,)
    sigma ~ dnorm(0, 100) T(0,)""",
    "uneven_noise": _rows("y[i] ~ dnorm(inprod(x_b[i,], b), exp(-2 * (level + trend * x_b[i, 1])))")
    + "level ~ dnorm(0, 1)\ntrend ~ dnorm(0, 1)"
    + _coefficients(sd=1),
    "logistic": _rows(_BINARY.replace("ETA", "inprod(x_b[i,], b)")) + _coefficients(sd=1),
    "logistic_groups": _rows(
        _BINARY.replace("ETA", "intercept + inprod(x_b[i,], b) + z_0[of_0[i]]")
    )
    + "intercept ~ dnorm(0, 1 / 2.5^2)"
    + _coefficients()
    + _effects("0", 1, "z_0"),
    "horseshoe": _rows(_BINARY.replace("ETA", "inprod(x[i,], z)"))
    + """for (j in 1:length(x[1,])) { own[j] ~ dt(0, 1, 3) T(0,)
      z[j] ~ dnorm(0, 1 / (overall * own[j])^2) }
    overall ~ dnorm(0, 1 / 0.09) T(0,)""",
    "eruptions": _rows("kind[i] ~ dcat(share)\ny[i] ~ dnorm(mean[kind[i]], 1 / sd[kind[i]]^2)")
    + """for (k in 1:2) { mean[k] ~ dnorm(2.5 * k - 0.5, 6.25)
      sd[k] ~ dnorm(0, 1) T(0,) }
    share ~ ddirch(c(1, 1))""",
    "salaries": _rows("y[i] ~ dnorm(inprod(x[i,], b), precision)")
    + """for (j in 1:length(x[1,])) { own[j] ~ dt(0, 1, 1) T(0,)
      b[j] ~ dnorm(0, 1 / (overall * own[j])^2) }
    overall ~ dt(0, 100, 1) T(0,)
    precision ~ dgamma(2, 1)""",
    "seizures": _linked("y[i] ~ dpois(m[i])\nlog(m[i]) <- ETA", ("subject", 1), ("visit", 1)),
    "bacteria": _linked(_BINARY.replace("logit", "probit"), ("child", 1)),
    "breathing": _linked(_BINARY, ("patient", 3)),
    "melanoma": _linked(
        "y[i] ~ dnegbin(alpha / (alpha + m[i]), alpha)\nlog(m[i]) <- log(expected[i]) + ETA",
        ("nation", 1),
        ("region", 1),
        priors="alpha ~ dgamma(2, 0.02)",
    ),
    "articles": """for (i in 1:length(y)) { any[i] ~ dbern(p[i])
      logit(p[i]) <- inprod(x_zeros[i,], zeros) }
    for (i in 1:length(some)) { count[i] ~ dpois(exp(inprod(x_b[some[i],], b))) T(1,) }"""
    + _coefficients()
    + _coefficients("zeros"),
    "gasoline": _linked(
        "y[i] ~ dbeta(m[i] * precision, (1 - m[i]) * precision)\nlogit(m[i]) <- ETA",
        ("batch", 1),
        priors="precision ~ dlnorm(5, 1 / 4)",
    ),
    "catheters": _linked(
        """rate[i] <- exp(-shape * (ETA))
        one[i] ~ dbern(exp(-rate[i] * y[i]^shape) * ifelse(ended[i], hazard[i] / 1000, 1))
        hazard[i] <- shape * rate[i] * y[i]^(shape - 1)""",
        ("patient", 1),
        priors="shape ~ dgamma(2, 1)",
    ),
    "soup": _rows(
        """rating[i] ~ dcat(c(below[i,], 1) - c(0, below[i,]))
        for (k in 1:5) { logit(below[i, k]) <- cuts[k] - test * is_test[i] - taster[of_taster[i]] }"""
    )
    + """for (k in 1:5) { cuts[k] ~ dnorm(k - 3, 1 / 4) }
    test ~ dnorm(0, 1 / 4)"""
    + _effects("taster", 1),
    "chicks": _linked(
        "y[i] ~ dt(ETA + z[of_z[i], 1] + z[of_z[i], 2] * time[i], 1 / sigma^2, nu)",
        priors="nu ~ dgamma(2, 0.1)\nsigma ~ dnorm(0, 1) T(0,)" + _pairs("dexp(2)"),
    ),
    "reactions": _linked(
        "y[i] ~ dgamma(shape, shape / m[i])\nlog(m[i]) <- ETA",
        ("subject", 1),
        priors="shape ~ dlnorm(4, 1 / 4)",
    ),
    "employment": _rows(
        """kind[i] ~ dcat(c(1, exp(inprod(x_full[i,], full) + region_full[of_region_full[i]]),
        exp(inprod(x_part[i,], part) + region_part[of_region_part[i]])))"""
    )
    + "".join(_coefficients(k) + _effects(f"region_{k}", 1) for k in ("full", "part")),
    "discoveries": _rows("y[i] ~ dpois(m[i])\nlog(m[i]) <- z[i]")
    + """start ~ dnorm(1, 1)
    sd ~ dnorm(0, 1 / 0.09) T(0,)
    z[1] ~ dnorm(start, 1 / sd^2)
    for (i in 2:length(y)) { z[i] ~ dnorm(z[i - 1], 1 / sd^2) }""",
}
