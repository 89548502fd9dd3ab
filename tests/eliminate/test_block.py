"""The Gaussian block, against dense algebra on PyMC's log density."""

import warnings

import mpmath
import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from scipy import linalg, sparse, stats

import pymc_conjugate as pmc
from pymc_conjugate import costs
from pymc_conjugate.plan.planner import collapsing_plan, make_plan
from tests.references import (
    ROUNDING,
    assert_gaussian_draws,
    dense_gaussian,
    flat_draws,
    joint_logp,
    recovered_at,
)

RNG = np.random.default_rng(4)
X, Y, GROUP = RNG.normal(size=(12, 3)), RNG.normal(1, 2, size=12), RNG.integers(4, size=12)
RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)
START = {"init_dist": pm.Normal.dist(1, 2)}


def normal(name, shape=(), scale=1.5):
    return pm.Normal(name, 0.5, scale, shape=shape)


def correlated(centred):
    chol = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
    if centred:
        effects = pm.MvNormal("z", normal("m", 2), chol=chol, shape=(4, 2))
    else:
        effects = (chol @ normal("z", (2, 4))).T
    return effects[GROUP, 0] + effects[GROUP, 1] * X[:, 0]


def loop(s):
    states = [normal("x0")]
    for t in range(1, 12):
        states.append(pm.Normal(f"x{t}", 0.8 * states[-1], s))
    return pt.stack(states)


MEANS = {
    "matmul": lambda s: X @ normal("b", 3, s),
    "dot": lambda s: pt.dot(normal("b", 3), X.T) * s,
    "sparse": lambda s: ps.structured_dot(
        ps.as_sparse_variable(sparse.csr_matrix(X)), normal("b", (3, 1), s)
    )[:, 0],
    "sum": lambda s: (X * normal("b", 3, s)).sum(-1),
    "einsum": lambda s: pt.einsum("ij,j->i", X, normal("b", 3, s)),
    "outer": lambda s: pt.outer(normal("b", 3), np.arange(4) * s).ravel(),
    "set": lambda s: (
        pt.zeros(12)[:3].set(normal("b", 3))[np.array([1, 1, 5])].inc(s * normal("c", 3))
    ),
    "join": lambda s: pt.concatenate([[0.0], normal("b", 3, s)])[GROUP],
    "cumsum": lambda s: pt.cumsum(normal("m") + s * normal("b", 12)),
    "centred": lambda s: ((b := normal("b", 4, s)) - b.mean())[GROUP],
    "three levels": lambda s: pm.Normal(
        "c", pm.Normal("b", normal("a"), s, shape=2)[[0, 0, 1, 1]], s**2
    )[GROUP],
    "flat": lambda s: pm.Flat("a") + X @ pm.Flat("b", shape=3) + normal("c", 4, s)[GROUP],
    "saturation": lambda s: normal("b") * pt.tanh(s * X[:, 0]) + pt.exp(s * X[:, 1]),
    "switch on a variable": lambda s: pt.switch(s > X[:, 0] + 1, normal("a"), normal("b")),
    "walk": lambda s: pm.GaussianRandomWalk("b", mu=normal("m"), sigma=s, steps=11, **START),
    "walks": lambda s: pm.GaussianRandomWalk("b", sigma=s, shape=(3, 4), **START).ravel(),
    "mv walk": lambda s: pm.MvGaussianRandomWalk(
        "b",
        np.zeros(2),
        cov=s * np.eye(2) + 0.3,
        init_dist=pm.MvNormal.dist(np.zeros(2), np.eye(2)),
        steps=5,
    ).ravel(),
    "ar": lambda s: pm.AR(
        "b", pt.stack([0.3, s / 3, -0.2]), sigma=s, constant=True, ar_order=2, shape=12, **START
    ),
    "icar": lambda s: pm.ICAR("b", RING, sigma=s)[GROUP],
    "lkj centred": lambda s: correlated(True) * s,
    "lkj non-centred": lambda s: correlated(False) * s,
    "gp": lambda s: pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, s)).prior("f", X[:, :1]),
    "loop": loop,
    "diag": lambda s: X @ pt.diag(pt.stack([s, 1, 2 * s])) @ normal("b", 3),
}

LIKELIHOODS = {
    "lognormal": lambda m, s: pm.LogNormal("y", m, s, observed=np.exp(Y)),
    "by row": lambda m, s: pm.Normal("y", m, pt.exp(s * X[:, 0] / 3), observed=Y),
    "two dimensions": lambda m, s: pm.Normal("y", m[:, None], [1, 2] * s, observed=X[:, :2]),
    "mvnormal": lambda m, s: pm.MvNormal(
        "y", m.reshape((4, 3)), s * np.eye(3) + 0.4, observed=X[:4]
    ),
    "missing": lambda m, s: pm.Normal("y", m, s, observed=np.where(GROUP == 1, np.nan, Y)),
    "part of a vector missing": lambda m, s: pm.MvNormal(
        "y", m.reshape((4, 3)), s * np.eye(3) + 0.4, observed=np.where(np.eye(4, 3), np.nan, X[:4])
    ),
    "ar": lambda m, s: pm.AR(
        "y", m[:3] / 3, sigma=s, constant=True, ar_order=2, observed=Y, **START
    ),
    "walk": lambda m, s: pm.GaussianRandomWalk("y", mu=m[0], sigma=s, observed=Y, **START),
    "two": lambda m, s: (pm.Normal("y", m, s, observed=Y), pm.Normal("w", m.sum(), 2, observed=1)),
}


def against_dense(model, basis=None, logp=None):
    collapsed = pmc.collapse(model)
    left = {rv.name for rv in collapsed.free_RVs}
    point = {n: x for n, x in {"s": 0.7, "packed": np.array([1.2, 0.4, 0.8])}.items() if n in left}
    assert left == set(point)
    network = collapsing_plan(model).network
    shapes = {f.name: f.value.shape for f in network.free if f.name not in left}
    log_integral, mean, covariance = dense_gaussian(logp or joint_logp(model), point, shapes, basis)
    assert joint_logp(collapsed)(point) == pytest.approx(log_integral, abs=1e-6 + 10 * ROUNDING)
    assert_gaussian_draws(flat_draws(recovered_at(model, point), shapes), mean, covariance)


@pytest.fixture(params=["dense", "in rounds", "compiled"])
def either_factorisation(request, monkeypatch):
    if request.param == "in rounds":
        monkeypatch.setattr(costs, "dense_factor", lambda size: 1e7 * size)
        monkeypatch.setattr(costs, "KERNEL_LOAD", np.inf)
    if request.param == "compiled":
        monkeypatch.setattr(costs, "KERNEL_LOAD", -1e20)


@pytest.mark.parametrize("case", MEANS)
def test_latents_and_spellings(case, either_factorisation):
    with pm.Model() as model:
        s = pm.HalfCauchy("s", 1)
        pm.Normal("y", MEANS[case](s), 0.5 + s, observed=Y)
    against_dense(model)


@pytest.mark.parametrize("case", LIKELIHOODS)
def test_likelihoods(case, either_factorisation):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        LIKELIHOODS[case](X @ normal("b", 3) + normal("c", 4)[GROUP], pm.HalfCauchy("s", 1))
    against_dense(model)


def test_car():
    with pm.Model() as model:
        s = pm.HalfCauchy("s", 1)
        pm.Normal("y", pm.CAR("b", np.ones(4), RING, pt.tanh(s), 2 * s)[GROUP], observed=Y)
    compiled = model.compile_logp(jacobian=False)  # which the Python linker cannot run
    against_dense(model, logp=lambda p: compiled({"s_log__": np.log(p["s"]), "b": p["b"]}))


@pytest.mark.parametrize("axes", [1, 2])
def test_zero_sum(axes):
    with pm.Model() as model:
        b = pm.ZeroSumNormal("b", pm.HalfCauchy("s", 1), n_zerosum_axes=axes, shape=(3, 4))
        pm.Normal("y", b.ravel() * X[:, 0], observed=Y)
    free = [linalg.null_space(np.ones((1, n))) for n in (3, 4)]
    against_dense(model, np.kron(free[0] if axes == 2 else np.eye(3), free[1]))


def random_affine(rng, latents, s, depth):
    """A vector of length 4, and the names that it uses in a way that is not affine."""
    if depth == 0:
        z = latents[rng.integers(len(latents))]
        return z.ravel()[rng.integers(-3, 3, 4)], {z.name}, set()
    (a, in_a, bad_a), (b, in_b, bad_b) = (random_affine(rng, latents, s, depth - 1) for _ in "ab")
    c, m = rng.normal(size=4), rng.normal(size=(4, 4))
    if rng.random() < 0.08:
        return [pt.tanh, abs, pt.square][rng.integers(3)](a) + b, in_a | in_b, in_a | bad_b
    options = [
        lambda: a + c * b,
        lambda: m @ a - b / s,
        lambda: pt.cumsum(a) + b[::-1],
        lambda: pt.switch(c > 0, a, s * b),
        lambda: a - b.mean(),
        lambda: a[1:3].inc(b[:2] + s),
        lambda: pt.stack([a, b]).T.ravel()[1:5],
        lambda: pt.outer(a, pt.as_tensor(c)).sum(0) + b,
        lambda: pt.einsum("i,ij->j", a, m * s) + b,
        lambda: pt.roll(a, 1) + pt.exp(s * c) * b,
    ]
    return options[rng.integers(len(options))](), in_a | in_b, bad_a | bad_b


@pytest.mark.parametrize("seed", range(30))
def test_random_affine_expressions(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        s = pm.HalfCauchy("s", 1)
        latents = [normal("a", 3), normal("b", (2, 2), s), normal("c", 3)]
        mean, _, bad = random_affine(rng, latents, s, 2)
        pm.Normal("y", mean, s, observed=rng.normal(size=4))
    collapsed = pmc.collapse(model)
    assert {rv.name for rv in collapsed.free_RVs} == bad | {"s"}
    point = {"s": 0.8} | {name: rng.normal(size=model[name].type.shape) for name in bad}
    shapes = {z.name: z.type.shape for z in latents if z.name not in bad}
    if shapes:
        log_integral, mean, covariance = dense_gaussian(joint_logp(model), point, shapes)
        assert joint_logp(collapsed)(point) == pytest.approx(log_integral, abs=1e-6 + ROUNDING)
        assert_gaussian_draws(flat_draws(recovered_at(model, point), shapes), mean, covariance)


LONG = {
    "cumsum": (lambda z, s: (s * z).cumsum(), lambda n: np.tri(n)),
    "uneven cumsum": (
        lambda z, s: s * (z * np.linspace(1, 2, z.type.shape[0])).cumsum(),
        lambda n: np.tri(n) * np.linspace(1, 2, n),
    ),
    "minus mean": (lambda z, s: s * (z - z.mean()), lambda n: np.eye(n) - 1 / n),
}


@pytest.mark.parametrize("case", LONG)
def test_long_sums_stay_sparse(case, rng):
    (mean, matrix), y = LONG[case], rng.normal(size=300)
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("z", shape=300), pm.HalfCauchy("s", 1)), observed=y)
    assert make_plan(model).parts[0].blocks[0].rows.form.matrix.nnz < 10 * 300
    a = 0.7 * matrix(300)
    exact = stats.multivariate_normal(cov=a @ a.T + np.eye(300)).logpdf(
        y
    ) + stats.halfcauchy.logpdf(0.7)
    assert joint_logp(pmc.collapse(model))({"s": 0.7}) == pytest.approx(exact, abs=1e-4)
    covariance = np.linalg.inv(a.T @ a + np.eye(300))
    draws = flat_draws(recovered_at(model, {"s": 0.7}), ["z"])
    assert_gaussian_draws(draws[:, ::10], (covariance @ a.T @ y)[::10], covariance[::10, ::10])


@pytest.mark.parametrize("drift", [1e-3, 0.3, 40.0])
def test_a_long_random_walk_against_the_kalman_filter(drift, rng):
    y = rng.normal(0, 0.3, 20_000).cumsum() + rng.normal(size=20_000)
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=pm.HalfFlat("s"), shape=len(y), **START)
        pm.Normal("y", level, 1.3, observed=y)
    mean, variance, exact = 1.0, 4.0, 0.0
    for x in y:
        total = variance + 1.3**2
        exact -= (np.log(2 * np.pi * total) + (x - mean) ** 2 / total) / 2
        mean, variance = mean + variance / total * (x - mean), variance * 1.3**2 / total + drift**2
    assert joint_logp(pmc.collapse(model))({"s": drift}) == pytest.approx(
        exact, rel=1e-9 + ROUNDING
    )


def exact_regression(design, y, sds, noise):
    """In 60 digits: the evidence, and the posterior's means and standard deviations."""
    with mpmath.workdps(60):
        a, y = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        prior = mpmath.diag([mpmath.mpf(sd) ** 2 for sd in sds])
        marginal = a * prior * a.T + mpmath.mpf(noise) ** 2 * mpmath.eye(len(y))
        gain = prior * a.T * marginal**-1
        evidence = (
            -((y.T * marginal**-1 * y)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * marginal))) / 2
        )
        covariance = prior - gain * a * prior
        sd = [float(mpmath.sqrt(covariance[i, i])) for i in range(len(sds))]
        return float(evidence), np.array((gain * y).tolist(), float).ravel(), np.array(sd)


ONES, DUMMIES = np.ones((12, 1)), np.eye(4)[GROUP]
HARD = {
    "timestamps": (np.c_[ONES, 1.7e9 + 100 * X[:, 0]], Y, [1e10, 1], 1),
    "collinear": (np.c_[ONES, X[:, 0], 2 * X[:, 0]], Y, [1e7] * 3, 1),
    "far from zero": (np.c_[ONES, X], Y + 1e9, [1e10, 1, 1, 1], 1),
    "groups far from zero": (DUMMIES, Y + 1e9 * GROUP, [1e10] * 4, 1),
    "tiny scale": (np.c_[ONES, DUMMIES], Y, [5, *[1e-12] * 4], 1),
    "vague groups": (np.c_[ONES, DUMMIES], Y, [1e8] * 5, 1),
    "tiny noise": (np.c_[ONES, np.eye(12)], Y, [1] * 13, 1e-9),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("fixed", [True, False])
def test_ill_conditioned_problems(case, fixed):
    design, y, sds, noise = HARD[case]
    with pm.Model() as model:
        s = 1.0 if fixed else pm.LogNormal("s", 0, 1e-4)
        pm.Normal("y", design @ pm.Normal("b", 0, sds), noise * s, observed=y)
    evidence, mean, sd = exact_regression(design, y, sds, noise)
    assert pmc.log_evidence(model, draws=1000, random_seed=1) == pytest.approx(
        evidence, abs=1e-5 if fixed else 0.05
    )
    draws = flat_draws(pmc.sample(model=model, chains=4, random_seed=1, quiet=True), ["b"])
    assert (np.abs(draws.mean(0) - mean) < 5 * sd / np.sqrt(4000)).all()
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.06)


@pytest.mark.parametrize("centred", ["groups", "walk"])
def test_a_centred_scale_near_zero(centred, no_pymc_sampler):
    with pm.Model() as model:
        s = pm.LogNormal("s", np.log(1e-10), 0.5)
        if centred == "groups":
            theta = pm.Normal("theta", pm.Normal("mu", 1, 2), s, shape=12)
        else:
            theta = pm.GaussianRandomWalk("theta", sigma=s, steps=11, **START)
        pm.Normal("y", theta, 1, observed=Y)
    draws = flat_draws(
        pmc.sample(250, chains=4, model=model, random_seed=1, quiet=True), ["s", "theta"]
    )
    assert stats.kstest(np.log(draws[::4, 0]), stats.norm(np.log(1e-10), 0.5).cdf).pvalue > 1e-3
    assert (
        stats.kstest(draws[:, 5], stats.norm((Y.sum() + 0.25) / 12.25, 12.25**-0.5).cdf).pvalue
        > 1e-3
    )
    steps = (draws[:, 2] - draws[:, 1]) / draws[:, 0]
    assert steps.std() == pytest.approx(np.sqrt(2) if centred == "groups" else 1, rel=0.1)


def test_a_flat_direction_is_named():
    with pm.Model() as model:
        mean = pm.Flat("slope") * X[:, 0] + pm.Flat("intercept") + pm.Flat("effect", shape=4)[GROUP]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    with pytest.raises(pmc.InvalidModelError, match="identify 'intercept', 'effect', whose"):
        pmc.sample(model=model)


def test_of_two_blocks_that_multiply_the_larger_goes():
    with pm.Model() as model:
        pm.Normal(
            "y",
            normal("a") * normal("b", 4)[GROUP] + normal("c") + pt.tanh(normal("d")),
            observed=Y,
        )
    assert pmc.explain(model).collapsed == ("b", "c")


def scaled_groups(shared_mean):
    tau = pm.Gamma("tau", 3, 2, shape=4)
    mu = pm.Normal("mu", pm.Laplace("m", 0, 1) if shared_mean else 0.3, tau=2 * tau)
    pm.Normal("y", mu[GROUP], tau=tau[GROUP], observed=Y)


def non_centred_regression():
    sigma = pt.sqrt(pm.InverseGamma("variance", 3, 2))
    pm.Normal("y", X @ (0.2 + 2 * sigma * pm.Normal("z", shape=3)), sigma, observed=Y)


def batched_wishart():
    precision = pm.Wishart("precision", 4, np.eye(2), size=2)
    mu = pm.MvNormal("mu", [0, 1], tau=0.5 * precision)
    pm.MvNormal(
        "y",
        mu[GROUP % 2],
        tau=precision[GROUP % 2] * np.linspace(1, 2, 12)[:, None, None],
        observed=X[:, :2],
    )


def matrix_regression():
    precision = pm.Wishart("precision", 4, np.eye(2))
    pm.MvNormal(
        "y",
        X[:, :2] @ pm.MvNormal("w", [0, 0], tau=precision, shape=(2, 2)),
        tau=precision,
        observed=X[:, 1:],
    )


SCALED = {
    "groups": lambda: scaled_groups(False),
    "groups under a hyperparameter": lambda: scaled_groups(True),
    "non-centred": non_centred_regression,
    "flat": lambda: pm.Normal("y", X @ pm.Flat("b", shape=3), pm.HalfFlat("sigma"), observed=Y),
    "uniform sigma": lambda: pm.Normal("y", pm.Flat("b"), pm.Uniform("sigma", 0, 2), observed=Y),
    "mvnormal": lambda: pm.MvNormal(
        "y", np.zeros(3), tau=pm.Gamma("tau", 3, 2) * (np.eye(3) + 0.4), observed=X
    ),
    "walk": lambda: pm.GaussianRandomWalk(
        "y", sigma=pm.Gamma("tau", 3, 2) ** -0.5, observed=Y, **START
    ),
    "batched wishart": batched_wishart,
    "matrix regression": matrix_regression,
}


@pytest.mark.parametrize("case", SCALED)
def test_scales_follow_the_block_out(case):
    with pm.Model() as model:
        SCALED[case]()
    assert set(pmc.explain(model).sampled) <= {"m"}
    pmc.testing.check_model(model)


def test_a_wishart_needs_the_same_design_for_each_coordinate():
    with pm.Model() as model:
        precision = pm.Wishart("precision", 4, np.eye(2))
        pm.MvNormal(
            "y", pm.MvNormal("mu", [0, 0], tau=precision) * [1, 2], tau=precision, observed=X[:, :2]
        )
    assert len(pmc.explain(model).sampled) == 1
    pmc.testing.check_model(model)


def test_many_local_scales_have_the_right_gradient(rng):
    x, y = rng.normal(size=(30, 20)), rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal(
            "y", x @ (pm.Normal("z", shape=20) * pm.HalfCauchy("local", 1, shape=20)), observed=y
        )
    scales = rng.uniform(0.5, 2, 20)
    inverse = np.linalg.inv(x * scales**2 @ x.T + np.eye(30))
    exact = scales**2 * ((x.T @ inverse @ y) ** 2 - np.diag(x.T @ inverse @ x)) + (
        1 - scales**2
    ) / (1 + scales**2)
    found = pmc.collapse(model).compile_dlogp(mode="FAST_COMPILE")({"local_log__": np.log(scales)})
    np.testing.assert_allclose(found, exact, rtol=1e-8)
