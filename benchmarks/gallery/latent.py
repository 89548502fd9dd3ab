"""PyMC models with Gaussian processes or latent factors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.gallery.entry import from_pymc, standardised


@from_pymc("GP-Marginal", "Gaussian process, marginal", "datasets::Nile")
def nile(data):
    decades = np.arange(len(data))[:, None] / 10
    with pm.Model() as model:
        length = pm.Gamma("length", 2, 1)
        amplitude = pm.HalfCauchy("amplitude", 5)
        process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.Matern52(1, length))
        noise = pm.HalfCauchy("noise", 5)
        flow = 3 * standardised(data["value"])
        process.marginal_likelihood("flow", X=decades, y=flow, sigma=noise)
    return model


def _for_both_outputs(points):
    """Each point twice, beside the number of an output."""
    return np.array([(point, output) for output in (0, 1) for point in points])


@from_pymc("GP-Heteroskedastic", "Gaussian processes for mean and noise", "MASS::GAGurine")
def urine(data):
    """Every eighth child, and six inducing points where the notebook has twenty."""
    data = data[::8]
    age, level = data["Age"].to_numpy() / 5, data["GAG"].to_numpy() / 10
    inputs = _for_both_outputs(age)
    inducing = _for_both_outputs(np.linspace(age.min(), age.max(), 6))
    with pm.Model() as model:
        length = pm.InverseGamma("length", mu=np.ptp(age) / 2, sigma=np.ptp(age) / 6)
        amplitude = pm.Gamma("amplitude", 2, 1)
        mixing = pm.Normal("mixing", 0, 3, shape=(2, 2), initval=np.full((2, 2), 0.1))
        own = pm.Gamma("own", 1.5, 1, shape=2)
        over_age = amplitude**2 * pm.gp.cov.ExpQuad(1, ls=length)
        kernel = pm.gp.cov.Kron([over_age, pm.gp.cov.Coregion(1, W=mixing, kappa=own)])

        chol = pt.linalg.cholesky(pm.gp.util.stabilize(kernel(inducing)))
        z = pm.Normal("z", 0.0, 1.0, shape=len(inducing))
        at_inducing = pm.Deterministic("at_inducing", pt.dot(chol, z))
        halfway = pt.linalg.solve_triangular(chol, at_inducing, lower=True)
        weights = pt.linalg.solve_triangular(chol.T, halfway, lower=False)
        both = pm.Deterministic("both", pt.dot(kernel(inputs, inducing), weights))
        noise = pm.Deterministic("noise", pt.exp(both[len(age) :]))
        pm.Normal("level", both[: len(age)], noise, observed=level)
    return model


@from_pymc("GLM-hierarchical-jax", "Probabilistic principal component", "datasets::faithful")
def geyser(data):
    """Scaled so that the noise is about 1. As in the notebook, the factor's sign is free."""
    measures = 3 * standardised(data[["eruptions", "waiting"]]).T
    with pm.Model() as model:
        ordered = pm.distributions.transforms.Ordered()
        loadings = pm.Normal("loadings", 0, 2, shape=(2, 1), transform=ordered)
        scores = pm.Normal("scores", 0, 1, shape=(len(data), 1))
        pm.Normal("measures", loadings.dot(scores.T), 1, shape=measures.shape, observed=measures)
    return model


TRAITS = {
    "agreeable": ["A3", "A2", "A5"],
    "neurotic": ["N1", "N2", "N3"],
    "careful": ["C2", "C1", "C3"],
    "outgoing": ["E4", "E3", "E5"],
}


def _loadings():
    """Three items load on each trait, the first with a loading of 1."""
    matrix = pt.zeros((12, 4))
    for k, trait in enumerate(TRAITS):
        free = pm.Normal(f"{trait}_free", 1, 5, dims=f"{trait}_item")
        column = pm.Deterministic(f"{trait}_loadings", free[0].set(1), dims=f"{trait}_item")
        matrix = matrix[3 * k : 3 * k + 3, k].set(column)
    return pm.Deterministic("loadings", matrix, dims=("item", "trait"))


def _residual_covariance():
    """Only the fourth and sixth items are correlated."""
    scales = pm.InverseGamma("item_scales", 3, 4, dims="item")
    link = pm.Beta("link", 1, 1, shape=1)
    shape = pm.Deterministic("residual_shape", pt.eye(12)[3, 5].set(link[0]))
    factor = pt.diag(scales) @ shape
    return pm.Deterministic("residual_covariance", factor @ factor.T)


def _paths():
    slopes = pm.Normal("path_slopes", 0, 1, shape=6)
    matrix = pt.zeros((4, 4))
    for k, cell in enumerate(zip(*np.tril_indices(4, -1))):
        matrix = matrix[cell].set(slopes[k])
    return pm.Deterministic("paths", matrix, dims=("trait", "other_trait"))


@from_pymc("bayesian_sem_workflow", "Structural equations, with a choice", "psych::bfi")
def personality(data):
    """The first 150 complete rows. The choice is education, in three levels."""
    data = data.dropna()[:150]
    items = [item for group in TRAITS.values() for item in group]
    coords = {f"{trait}_item": group for trait, group in TRAITS.items()}
    coords |= {"item": items, "trait": list(TRAITS), "other_trait": list(TRAITS)}
    coords |= {"person": range(len(data)), "option": ["school", "college", "degree"]}
    with pm.Model(coords=coords) as generative:
        loadings = _loadings()
        scales = pm.Exponential.dist(1.0, shape=4)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=2, sd_dist=scales)
        residual, paths = _residual_covariance(), _paths()
        shocks = pm.MvNormal("shocks", 0, chol=chol, dims=("person", "trait"))
        traits = pt.linalg.solve((1 + 1e-8) * pt.eye(4) - paths, shocks.T).T
        traits = pm.Deterministic("traits", traits, dims=("person", "trait"))
        pm.MvNormal("answers", mu=pt.dot(traits, loadings.T), cov=residual)

        appeal = pm.Deterministic(
            "appeal", pm.Normal("appeal_free", 0, 5, dims="option")[-1].set(0)
        )
        slopes = appeal[:, None] * pm.Normal("choice_slopes", 0, 5, dims=("option", "trait"))
        utility = pm.Deterministic("utility", appeal + pt.dot(traits, slopes.T))
        pm.Categorical("choice", pm.Deterministic("chances", pm.math.softmax(utility, axis=1)))

    choice = np.digitize(data["education"], [3, 4])
    return pm.observe(generative, {"answers": standardised(data[items]), "choice": choice})
