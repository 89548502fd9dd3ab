"""Random models, conjugate and not, and a check of whatever the library does with each.

For a long run: python -m tests.grammar FIRST_SEED COUNT
"""

import warnings
from unittest import mock

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph.op import Op
from pytensor.scan.utils import until

import pymc_conjugate as pmc
from pymc_conjugate.graph.program import Program
from pymc_conjugate.infer.judge import judged
from pymc_conjugate.plan.planner import collapsing_plan
from pymc_conjugate.read.network import Network
from tests.references import COMPILED, joint_logp, long_run

ROWS = 6


class Add(Op):
    """A user's Op that is not what its name says."""

    itypes, otypes = (pt.dvector,), (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.arcsinh(inputs[0])


class Writer:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.pool = {"unit": [], "positive": [], "real": [], "choice": []}
        self.count = 0

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def chance(self, p):
        return self.rng.random() < p

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]()

    def number(self, kind, shape=()):
        low, high = {"unit": (0.2, 0.8), "positive": (0.6, 2.5), "real": (-1.5, 1.5)}[kind]
        value = self.rng.uniform(low, high, shape)
        return pm.Data(self.name("data"), value) if self.chance(0.1) else value

    def parameter(self, kind, shape=()):
        scalars = [v for v in self.pool[kind] if v.ndim == 0]
        if scalars and self.chance(0.35):
            return scalars[self.rng.integers(len(scalars))]
        return self.number(kind, shape if self.chance(0.4) else ())

    def latent(self, kind, shape):
        name, options = self.name(kind), {"shape": shape}
        if self.chance(0.05):
            options["default_transform"] = transforms.Interval(0.1, 0.9)

        def a():
            return self.parameter("positive", shape)

        def m():
            return self.parameter("real", shape)

        makers = {
            "unit": [
                lambda: pm.Beta(name, 1 + a(), 1 + a(), **options),
                lambda: pm.Beta(name, 2, a(), **options),
                lambda: pm.Uniform(name, 0, 1, **options),
                lambda: pm.Uniform(name, 0.05, 0.95, **options),
                lambda: pm.Kumaraswamy(name, 1 + a(), 2, **options),
            ],
            "positive": [
                lambda: pm.Gamma(name, 2 + a(), a(), **options),
                lambda: pm.Gamma(name, 3, a(), **options),
                lambda: pm.InverseGamma(name, 3 + a(), a(), **options),
                lambda: pm.Exponential(name, a(), **options),
                lambda: pm.HalfNormal(name, a(), **options),
                lambda: pm.Uniform(name, 0.05, 4, **options),
                lambda: pm.LogNormal(name, m(), 0.5, **options),
                lambda: pm.Interpolated(
                    name, np.array([0.1, 1, 3]), np.array([1.0, 2, 1]), **options
                ),
            ],
            "real": [
                lambda: pm.Normal(name, m(), a(), **options),
                lambda: pm.Normal(name, m(), a(), **options),
                lambda: pm.Normal(name, m(), tau=a(), **options),
                lambda: pm.Normal(name, 0, pt.sqrt(a()), **options),
                lambda: pm.Laplace(name, m(), a(), **options),
                lambda: pm.TruncatedNormal(name, m(), a(), lower=-1, **options),
            ],
        }
        self.pool[kind].append(self.one_of(*makers[kind]))

    def spread(self, x):
        """`x` as one value for each row."""
        if x.ndim == 0:
            return self.one_of(
                lambda: x, lambda: pt.full(ROWS, x), lambda: pt.repeat(x[None], ROWS)
            )
        flat = self.one_of(x.ravel, lambda: x.T.ravel(), lambda: x[..., ::-1].reshape((-1,)))
        size = int(np.prod(x.type.shape))
        index = self.rng.integers(-size, size, ROWS)
        return self.one_of(
            lambda: flat[index],
            lambda: flat[pm.Data(self.name("index"), index)],
            lambda: pt.tile(flat, ROWS)[:ROWS],
            lambda: pt.stack([flat[i] for i in index]),
            lambda: np.eye(size)[index] @ flat,
            lambda: pt.concatenate([flat] * ROWS)[np.arange(ROWS * size) < ROWS],
        )

    def leaf(self, kind):
        if not self.pool[kind] or self.chance(0.12):
            return pt.as_tensor(self.number(kind, ROWS))
        return self.spread(self.pool[kind][self.rng.integers(len(self.pool[kind]))])

    def mixed(self, x, y):
        mask = self.rng.random(ROWS) < 0.5
        if self.pool["choice"] and self.chance(0.5):
            cut = self.pool["choice"][0] > np.arange(ROWS)
            x, y = (pt.broadcast_to(v, (ROWS,)) for v in (x, y))
            return self.one_of(
                lambda: pt.switch(cut, x, y), lambda: pt.stack([x[0], y[1]])[cut.astype(int)]
            )
        return self.one_of(
            lambda: pt.switch(mask, x, y),
            lambda: mask * x + (1 - mask) * y,
            lambda: pt.broadcast_to(x, (ROWS,))[:2].set(pt.broadcast_to(y, (ROWS,))[:2]),
        )

    def partly_undefined(self, x, y):
        root = pt.sqrt(y + self.rng.uniform(0, 3, ROWS))
        return self.one_of(
            lambda: pt.switch(y > 0, x * pt.log(y), x),
            lambda: x + (np.arange(ROWS) % 2) * root,
            lambda: x * root,
        )

    def foreign(self, x):
        """Something that only PyTensor can evaluate."""
        x = pt.broadcast_to(x, (ROWS,))
        start = {"outputs_info": [pt.zeros(())], "return_updates": False}
        return self.one_of(
            lambda: pt.sort(x),
            lambda: pytensor.scan(lambda a, before: a + before / 2, [x], **start),
            lambda: pytensor.scan(lambda a, sum_: (sum_ + a, until(a > 0)), [x], **start)[-1],
            lambda: pt.specify_shape(Add()(x), ROWS),
            lambda: pt.log(abs(pt.linalg.det(pt.diag(1 + x**2)))) / 6,
        )

    def expression(self, kind, depth=2):
        if depth == 0 or self.chance(0.4):
            return self.leaf(kind)

        def e(own=kind):
            return self.expression(own, depth - 1)

        def c(own="positive"):
            return self.number(own, ROWS if self.chance(0.5) else ())

        options = {
            "unit": [
                lambda: 1 - e(),
                lambda: 1 - e(),
                lambda: e() * e(),
                lambda: 0.9 * e(),
                lambda: pm.math.sigmoid(e("real")),
                lambda: e() ** 2,
                lambda: self.one_of(
                    lambda: 1 / (1 + pt.exp(-e("real"))),
                    lambda: (1 + pt.erf(e("real") / 3)) / 2,
                    lambda: 1 - pt.exp(-pt.exp(pt.tanh(e("real")))),
                    lambda: (w := pt.exp(pt.broadcast_to(e("real"), (ROWS,)))) / w.sum(),
                ),
            ],
            "positive": [
                lambda: c() * e(),
                lambda: e() / c(),
                lambda: 1 / e(),
                lambda: e() * e(),
                lambda: pt.sqrt(e()),
                lambda: e() + c(),
                lambda: e() + e(),
                lambda: pt.exp(pt.log(e()) + c("real")),
                lambda: e() * e("unit"),
                lambda: pt.exp(0.3 * e("real")),
                lambda: pt.maximum(e(), 1),
            ],
            "real": [
                lambda: e() + e(),
                lambda: e() - c("real") * e(),
                lambda: e() * e("positive"),
                lambda: e() / e("positive"),
                lambda: e() * e(),
                lambda: pt.tanh(e()),
                lambda: pt.cumsum(pt.broadcast_to(e(), (ROWS,))),
                lambda: -e(),
                lambda: abs(e()),
                lambda: (x := e()) - x.mean(),
                lambda: e("positive"),
                lambda: self.partly_undefined(e(), e()),
                lambda: self.foreign(e()),
            ],
        }[kind]
        x = self.one_of(*options, *[lambda: self.mixed(e(), e())] * 2)
        return pm.Deterministic(self.name("derived"), x) if self.chance(0.15) else x

    def observe(self):
        name, rng, e = self.name("y"), self.rng, self.expression
        counts, reals = rng.integers(0, 5, ROWS), rng.normal(size=ROWS)
        times = np.exp(reals / 2)
        if self.chance(0.1):
            reals[1] = np.nan

        def noise():
            return self.one_of(
                lambda: {"sigma": e("positive", 1)},
                lambda: {"tau": e("positive", 1)},
                lambda: {"sigma": pt.sqrt(e("positive", 0))},
                lambda: {"sigma": 1.3},
            )

        def categorical():
            a = self.parameter("positive") * np.array([1.0, 2.0, 1.5])
            p = pm.Dirichlet(self.name("simplex"), a, shape=(2, 3))[rng.integers(2, size=ROWS)]
            p = self.one_of(lambda: p, lambda: p[:, ::-1], lambda: 0.5 * p + 0.5 / 3)
            if self.chance(0.5):
                return pm.Categorical(name, p, observed=counts % 3)
            return pm.Multinomial(name, 4, p, observed=rng.multinomial(4, [0.3, 0.3, 0.4], ROWS))

        def breaks():
            p = pt.broadcast_to(e("unit", 1), (ROWS,))
            return pm.Categorical(name, pt.stack([p, 1 - p], axis=1), observed=counts % 2)

        def censored():
            times_ = pm.Exponential.dist(e("positive"))
            return pm.Censored(name, times_, None, 1.2, observed=np.minimum(times, 1.2))

        self.one_of(
            lambda: pm.Bernoulli(name, e("unit"), observed=counts % 2),
            lambda: pm.Binomial(name, 5, e("unit"), observed=counts),
            lambda: pm.Geometric(name, e("unit"), observed=counts + 1),
            lambda: pm.NegativeBinomial(name, n=e("positive", 0), p=e("unit"), observed=counts),
            lambda: pm.Poisson(name, e("positive"), observed=counts),
            lambda: pm.Poisson(name, e("positive"), observed=counts),
            lambda: pm.Exponential(name, e("positive"), observed=times),
            lambda: pm.Gamma(name, e("positive", 0), e("positive"), observed=times),
            lambda: pm.Weibull(name, 2, e("positive") ** -0.5, observed=times),
            lambda: pm.Laplace(name, e("real", 0), e("positive"), observed=np.log(times)),
            lambda: pm.StudentT(name, 4, mu=e("real"), sigma=1, observed=np.log(times)),
            lambda: pm.LogNormal(name, e("real"), **noise(), observed=times),
            *[lambda: pm.Normal(name, e("real"), **noise(), observed=reals)] * 5,
            categorical,
            breaks,
            censored,
            lambda: self.one_of(
                lambda: pm.SkewNormal(
                    name, mu=e("real"), sigma=1, alpha=30, observed=np.log(times)
                ),
                lambda: pm.Censored(
                    name, pm.Normal.dist(e("real"), 0.1), None, 6, observed=6 + 0 * times
                ),
                lambda: pm.CustomDist(
                    name, e("real"), logp=lambda y, mu: -abs(y - mu), observed=times
                ),
                lambda: pm.Poisson(name, (e("real", 0) + 1) * e("positive", 0), observed=counts),
                lambda: pm.Bernoulli(name, 1.5 * e("unit", 0), observed=np.ones(ROWS)),
            ),
        )

    def write(self):
        kinds = ["unit", "positive", "positive", "real", "real"]
        if self.chance(0.12):
            self.pool["choice"].append(pm.DiscreteUniform("cut", 1, ROWS - 1))
        for _ in range(self.rng.integers(3)):
            self.latent(self.rng.choice(kinds[1:]), ())
        for _ in range(self.rng.integers(1, 4)):
            self.latent(self.rng.choice(kinds), [(), (2,), (3,), (2, 2)][self.rng.integers(4)])
        for _ in range(self.rng.integers(1, 4)):
            self.observe()
        if self.chance(0.1):
            pm.Potential("penalty", -(self.expression("real", 1) ** 2).sum() / 10)
        if self.chance(0.1):
            pm.Poisson("future", self.expression("positive", 1))
        if self.chance(0.1):
            x = self.expression("real", 1)
            self.one_of(lambda: pm.Exponential("child", x + 1), lambda: pm.Normal("child", x))


def random_model(seed):
    with pm.Model(check_bounds=seed % 10 != 7) as model, warnings.catch_warnings(action="ignore"):
        Writer(seed).write()
    return model


class HandedOver(BaseException):
    pass


def is_possible(logp, point):
    return np.isfinite(logp({v.name: x[0] for v, x in point.items()}))


def check_at(plan, logp, collapsed, reach, rng):
    """Bayes' identity at one point, with PyMC's compiled graph on one side."""
    network, parts = plan.network, plan.parts
    point = network.nearby([f.value for part in parts for f in part.sampled], rng, 1, reach)
    marginal = sum(judged(part, part.log_marginal, point, 1)[0] for part in parts)
    if not np.isfinite(marginal):
        anywhere = (network.nearby(network.owner, rng, 1, reach) | point for _ in range(5))
        assert not any(is_possible(logp, other) for other in anywhere)
        assert not is_possible(collapsed, point)
        return False
    assert np.isclose(collapsed({v.name: x[0] for v, x in point.items()}), marginal, rtol=1e-7)
    ours = sum(np.sum(part.recover(point, rng, 1, density=True)) for part in parts)
    for factor in plan.barren:
        [point[factor.value]] = Program([factor.forward_draw])(point, 1, rng)
        ours += Program([factor.logp])(point, 1)[0].sum()
    assert np.isclose(logp({v.name: x[0] for v, x in point.items()}), marginal + ours, rtol=1e-6)
    return True


def check(seed):
    """Returns what became of the model."""
    model, rng = random_model(seed), np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):
        for category in (pmc.ConjugacyCheckWarning, pmc.InternalErrorWarning):
            warnings.simplefilter("error", category)
        try:
            return _check(model, rng, seed)
        except pmc.InvalidModelError:
            network, logp = Network(model), joint_logp(model, COMPILED)
            assert not any(
                is_possible(logp, network.nearby(network.owner, rng, 1, 2)) for _ in range(20)
            )
            return "refused"


def _check(model, rng, seed):
    plan = collapsing_plan(model)
    if not any(part.eliminated for part in plan.parts):
        return "declined"
    logp, collapsed = joint_logp(model, COMPILED), joint_logp(pmc.collapse(model), COMPILED)
    network = plan.network
    if any(f.overflows_as_traced for f in network.observed) and not is_possible(
        logp, network.nearby(network.owner, rng, 1)
    ):
        return "constant that PyMC folds to -inf"  # it cannot start, and we have the true value
    possible = [check_at(plan, logp, collapsed, reach, rng) for reach in (0.5, 2, 2)]
    if not all(possible):
        return "impossible point"
    if all(sum(x.size for x in part.eliminated) <= 8 for part in plan.parts):
        pmc.testing.check_model(model, draws=6000, random_seed=seed)
    if "pymc" in pmc.explain(model).methods.values():
        return "collapsed"
    try:
        with mock.patch("pymc_conjugate.fit.run.pymc_sample", side_effect=HandedOver):
            idata = pmc.sample(50, chains=1, cores=1, model=model, random_seed=seed, quiet=True)
    except HandedOver:
        return "handed over"
    last = idata["posterior"].isel(chain=0, draw=-1)
    assert np.isfinite(logp({rv.name: last[rv.name].values for rv in model.free_RVs}))
    if model.deterministics:
        givens = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        derive = pytensor.function(
            model.free_RVs, model.deterministics, COMPILED, givens=givens, on_unused_input="ignore"
        )
        for var, value in zip(
            model.deterministics, derive(*[last[rv.name].values for rv in model.free_RVs])
        ):
            np.testing.assert_allclose(last[var.name].values, value, rtol=1e-6, atol=1e-12)
    return "fitted"


if __name__ == "__main__":
    long_run(check)
