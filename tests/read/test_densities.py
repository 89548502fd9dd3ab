"""The log density of each of PyMC's distributions, as read, against PyMC's compiled function."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_conjugate.graph.program import Program
from pymc_conjugate.read.network import Network
from tests.references import COMPILED, ROUNDING

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

CHAIN = np.eye(3, k=1, dtype=int) + np.eye(3, k=-1, dtype=int)
V, COV, THIRDS = np.array([1.0, 2, 3]), np.eye(3) + 0.4, np.array([0.2, 0.3, 0.5])
LADDER = 10.0 ** np.array([-300, -30, -8, -2, -0.3, 0, 0.5, 1, 1.6, 3, 8, 30, 150])
REALS = np.concatenate([[0], LADDER, -LADDER, 1 - LADDER[2:4], [1 - 1e-15]])
COUNTS = np.array([-1, 0, 1, 2, 3, 9, 10, 11, 200, 10**4, 10**6])


def normal(a):
    return pm.Normal.dist(a, 2)


# Each takes a positive number and a probability. Those in `EVENTS` have a shape of their own.
DISTRIBUTIONS = {
    pm.AsymmetricLaplace: lambda a, p: dict(kappa=a, mu=p, b=2),
    pm.Bernoulli: lambda a, p: dict(logit_p=a - 1 / a),
    pm.Beta: lambda a, p: dict(alpha=a, beta=1 / p),
    pm.BetaBinomial: lambda a, p: dict(n=10, alpha=a, beta=p),
    pm.Binomial: lambda a, p: dict(n=10, logit_p=1 / a - a),
    pm.Categorical: lambda a, p: dict(logit_p=a * V),
    pm.Cauchy: lambda a, p: dict(alpha=p, beta=a),
    pm.Censored: lambda a, p: dict(dist=normal(a), lower=-1e3, upper=1e3),
    pm.ChiSquared: lambda a, p: dict(nu=a),
    pm.DiracDelta: lambda a, p: dict(c=pt.ceil(p)),
    pm.DiscreteUniform: lambda a, p: dict(lower=0, upper=pt.ceil(a)),
    pm.DiscreteWeibull: lambda a, p: dict(q=p, beta=pt.minimum(a, 2)),
    pm.ExGaussian: lambda a, p: dict(mu=1, sigma=p, nu=a),
    pm.Exponential: lambda a, p: dict(lam=a),
    pm.Flat: lambda a, p: {},
    pm.Gamma: lambda a, p: dict(alpha=a, beta=p),
    pm.Geometric: lambda a, p: dict(p=p),
    pm.Gumbel: lambda a, p: dict(mu=p, beta=a),
    pm.HalfCauchy: lambda a, p: dict(beta=a),
    pm.HalfFlat: lambda a, p: {},
    pm.HalfNormal: lambda a, p: dict(sigma=a),
    pm.HalfStudentT: lambda a, p: dict(nu=a, sigma=p),
    pm.HurdleGamma: lambda a, p: dict(psi=p, alpha=2, beta=a),
    pm.HurdleLogNormal: lambda a, p: dict(psi=p, mu=0, sigma=a),
    pm.HurdleNegativeBinomial: lambda a, p: dict(psi=p, mu=a, alpha=2),
    pm.HurdlePoisson: lambda a, p: dict(psi=p, mu=a),
    pm.HyperGeometric: lambda a, p: dict(N=20 + pt.ceil(a), k=10, n=9),
    pm.Interpolated: lambda a, p: dict(x_points=V - 1, pdf_points=V),
    pm.InverseGamma: lambda a, p: dict(alpha=a, beta=p),
    pm.Kumaraswamy: lambda a, p: dict(a=a, b=1 / p),
    pm.Laplace: lambda a, p: dict(mu=p, b=a),
    pm.LogNormal: lambda a, p: dict(mu=p, sigma=a),
    pm.Logistic: lambda a, p: dict(mu=p, s=a),
    pm.LogitNormal: lambda a, p: dict(mu=p, sigma=a),
    pm.Mixture: lambda a, p: dict(w=[p, 1 - p], comp_dists=[normal(a), pm.Gamma.dist(2, a)]),
    pm.Moyal: lambda a, p: dict(mu=p, sigma=a),
    pm.NegativeBinomial: lambda a, p: dict(mu=1 / p, alpha=a),
    pm.Normal: lambda a, p: dict(mu=p, tau=a),
    pm.NormalMixture: lambda a, p: dict(w=THIRDS, mu=V * p, sigma=a),
    pm.OrderedLogistic: lambda a, p: dict(eta=a - 1 / a, cutpoints=V, compute_p=False),
    pm.OrderedProbit: lambda a, p: dict(eta=a - 1 / a, cutpoints=V, compute_p=False),
    pm.Pareto: lambda a, p: dict(alpha=a, m=p),
    pm.Poisson: lambda a, p: dict(mu=a),
    pm.Rice: lambda a, p: dict(nu=a, sigma=p),
    pm.SkewNormal: lambda a, p: dict(mu=p, sigma=1, alpha=a),
    pm.SkewStudentT: lambda a, p: dict(a=a, b=2, mu=p, sigma=1),
    pm.StudentT: lambda a, p: dict(nu=a, mu=p, sigma=2),
    pm.Triangular: lambda a, p: dict(lower=0, c=p * a, upper=a),
    pm.Truncated: lambda a, p: dict(dist=pm.Gumbel.dist(p, a), lower=-10, upper=1e4),
    pm.TruncatedNormal: lambda a, p: dict(mu=a, sigma=p, lower=-10, upper=10),
    pm.Uniform: lambda a, p: dict(lower=-p, upper=a),
    pm.VonMises: lambda a, p: dict(mu=p, kappa=a),
    pm.Wald: lambda a, p: dict(mu=a, lam=p),
    pm.Weibull: lambda a, p: dict(alpha=2 * p, beta=a),
    pm.ZeroInflatedBinomial: lambda a, p: dict(psi=0.4, n=10, p=p),
    pm.ZeroInflatedNegativeBinomial: lambda a, p: dict(psi=p, mu=a, alpha=2),
    pm.ZeroInflatedPoisson: lambda a, p: dict(psi=p, mu=a),
    pm.AR: lambda a, p: dict(rho=[p], sigma=a, init_dist=normal(p), steps=2),
    pm.CAR: lambda a, p: dict(mu=V, W=CHAIN, alpha=p, tau=a),
    pm.Dirichlet: lambda a, p: dict(a=a * V),
    pm.DirichletMultinomial: lambda a, p: dict(n=1000, a=a * V),
    pm.EulerMaruyama: lambda a, p: dict(
        dt=0.1, sde_fn=lambda x, k, s: (-k * x, s), sde_pars=(p, a), init_dist=normal(p), steps=2
    ),
    pm.GARCH11: lambda a, p: dict(omega=a, alpha_1=p / 2, beta_1=0.3, initial_vol=1, steps=2),
    pm.GaussianRandomWalk: lambda a, p: dict(mu=p, sigma=a, init_dist=normal(p), steps=2),
    pm.ICAR: lambda a, p: dict(W=CHAIN, sigma=a),
    pm.KroneckerNormal: lambda a, p: dict(mu=V, covs=[a * COV, np.eye(1)], sigma=p),
    pm.LKJCholeskyCov: lambda a, p: dict(
        n=2, eta=a, sd_dist=pm.Exponential.dist(p), compute_corr=False
    ),
    pm.LKJCorr: lambda a, p: dict(n=3, eta=a),
    pm.MatrixNormal: lambda a, p: dict(mu=np.zeros((3, 3)), rowcov=a * COV, colchol=p * np.tri(3)),
    pm.Multinomial: lambda a, p: dict(n=1000, p=pt.special.softmax(a * V, axis=-1)),
    pm.MvGaussianRandomWalk: lambda a, p: dict(
        mu=V, cov=a * COV, init_dist=pm.MvNormal.dist(V, COV), steps=2
    ),
    pm.MvNormal: lambda a, p: dict(mu=p * V, tau=a * COV),
    pm.MvStudentT: lambda a, p: dict(nu=a, mu=V, scale=p * COV),
    pm.MvStudentTRandomWalk: lambda a, p: dict(
        nu=a, mu=V, scale=p * COV, init_dist=pm.MvNormal.dist(V, COV), steps=2
    ),
    pm.OrderedMultinomial: lambda a, p: dict(eta=a, cutpoints=V[:2], n=1000, compute_p=False),
    pm.RandomWalk: lambda a, p: dict(
        init_dist=normal(p), innovation_dist=pm.Laplace.dist(p, a), steps=2
    ),
    pm.StickBreakingWeights: lambda a, p: dict(alpha=a, K=2),
    pm.Wishart: lambda a, p: dict(nu=5, V=a * COV),
    pm.ZeroSumNormal: lambda a, p: dict(sigma=a, shape=3),
}
PARAMETERS = [(1.3, 0.4), (1e-3, 1e-6), (40.0, 0.999), (900.0, 0.5), (-1.0, 1.5)]


def test_every_distribution_is_listed():
    public = {getattr(pm, name) for name in pm.distributions.__all__}
    # These need a function or a package of the user's, or are bases and aliases of the others.
    left_out = {"CustomDist", "DensityDist", "Simulator", "PolyaGamma", "WishartBartlett"}
    left_out |= {"Distribution", "Continuous", "Discrete", "SymbolicRandomVariable"}
    assert {cls.__name__ for cls in public - set(DISTRIBUTIONS)} <= left_out


def trial_values(factor, rng):
    value = factor.value
    if not value.ndim:
        return REALS if value.dtype.kind == "f" else COUNTS
    if value.dtype.kind != "f":
        return np.array([[200, 300, 500], [1000, 0, 0], [0, 0, 1000], [1, 2, 3]])
    nearby = (factor.network.nearby([value], rng, 4, reach) for reach in (1, 8, 200))
    return np.concatenate([point[value] for point in nearby])


@pytest.mark.parametrize("cls", DISTRIBUTIONS, ids=lambda cls: cls.__name__)
def test_log_density_far_into_both_tails(cls, rng):
    if ROUNDING > 1e-8 and cls in (pm.LogitNormal, pm.TruncatedNormal, pm.LKJCholeskyCov):
        pytest.skip("older versions lose digits in these tails, or need a constant `eta`")
    with pm.Model() as model:
        a, p = pm.Flat("a", initval=1.3), pm.Flat("p", initval=0.4)
        cls("x", **DISTRIBUTIONS[cls](a, p))
    network = Network(model)
    factor, values = network.factors["x"], [model[name].type() for name in "apx"]
    terms = pm.logprob.conditional_logp(dict(zip(model.free_RVs, values)))
    theirs = pytensor.function(values, terms[values[2]].sum(), COMPILED, on_unused_input="ignore")
    x, finite = trial_values(factor, rng), 0
    for parameters in PARAMETERS:
        expected = np.array([evaluated(theirs, *parameters, one) for one in x])
        point = {f.value: np.array([value]) for f, value in zip(network.free, parameters)}
        point[factor.value] = x
        [found] = Program([factor.logp.sum()])(point, len(x))
        if not np.isfinite(found).all():  # as the samplers do
            [stable] = Program([factor.stable_logp.sum()])(point, len(x))
            found = np.where(np.isfinite(found), found, stable)
        # Where only PyMC overflows, a finite value must be as good as zero density.
        possible = np.isfinite(expected)
        assert not ((found > -30) & ~(expected > -np.inf)).any(), (parameters, x, found, expected)
        np.testing.assert_allclose(
            found[possible], expected[possible], 100 * ROUNDING, 100 * ROUNDING
        )
        finite += possible.sum()
    assert finite


def evaluated(function, *values):
    try:
        return function(*values)
    except AssertionError, ValueError, np.linalg.LinAlgError:
        return np.nan
