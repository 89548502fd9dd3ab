"""Check a rule against PyMC's own log density."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pymc as pm
from pymc.util import RandomGenerator

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import ConjugacyCheckWarning
from pymc_conjugate.graph import Array, Point, Program, Rng, add_all, take
from pymc_conjugate.infer import Target, mixture
from pymc_conjugate.plan import Purpose, Request, make_plan
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.base import NORMAL, WISHART, Family, Likelihood

_Z_LIMIT = 5.0
# These kernels come from the Gaussian block, not from rows of the table.
_GAUSSIAN_EXAMPLES = {
    NORMAL: lambda u: pm.Normal("y", 2 * u - 1, 1.5, observed=[0.3, 1.9, -0.4]),
    WISHART: lambda u: pm.MvNormal("y", [0.5, 0], tau=2 * u, observed=[[1.0, -0.4], [0.1, 0.8]]),
}


def _require(z: Array, what: str) -> None:
    if not (worst := float(np.abs(z).max(initial=0))) <= _Z_LIMIT:
        raise AssertionError(f"{what}, by {worst:.1f} standard errors.")


def _check_discrete(part: Part, point: Point, draws: int, log_evidence: float) -> None:
    joint = Program([add_all([f.logp.sum() for f in part.consumed])])
    states = np.hstack([point[x].reshape(draws, -1) for x in part.eliminated])
    _, first, counts = np.unique(states, axis=0, return_index=True, return_counts=True)
    [logs] = joint(take(point, first), len(first))
    expected = draws * np.exp(logs - log_evidence)
    z = 2 * (np.sqrt(counts) - np.sqrt(expected))
    _require(z, "The frequencies of the draws differ from their density")
    unseen = max(draws - expected.sum() - len(first), 0)
    _require(np.sqrt(unseen), "The draws miss part of their density")


def _check_continuous(part: Part, point: Point, draws: int, log_evidence: float, rng: Rng) -> None:
    """Compare the draws with an importance sample of PyMC's density."""
    held = [f if f.value in part.eliminated else f.with_value(f.value) for f in part.consumed]
    target = Target(Part(part.products, held))
    unconstrained = Program([m.forward for m in target.maps])(point, draws)
    x = np.hstack([values.reshape(draws, -1) for values in unconstrained])
    x = x[np.isfinite(x).all(axis=1)]
    if len(x) < 0.99 * draws:
        raise AssertionError("The draws are outside the support.")
    warp = mixture.fit_warp(x, np.ones(len(x)))
    proposal = mixture.Proposal.of(mixture.fit(warp.backward(x)[0], np.ones(len(x)), 4, rng), warp)
    trial = proposal.draw(rng, draws)[0]
    [logs] = target.program(point | target.split(trial), draws)
    logs = logs - proposal.log_density(trial) - log_evidence
    weights = np.nan_to_num(np.exp(logs), posinf=0)  # a point may round onto a pole at a bound
    for factor, start, stop in zip(target.part.sampled, target.ends, target.ends[1:]):
        if factor.transform_name == "circular":
            weights *= (np.abs(trial[:, start:stop]) <= np.pi).all(axis=1)
    z = (weights.mean() - 1) / np.sqrt(weights.var() / draws)
    _require(z, "The density does not integrate to 1")
    directions = np.hstack([np.eye(x.shape[1]), rng.standard_normal((x.shape[1], 8))])
    projections = directions / x.std(axis=0)[:, None]
    for level in (0.03, 0.25, 0.5, 0.75, 0.97):
        deviation = (trial @ projections <= np.quantile(x @ projections, level, axis=0)) - level
        terms = weights[:, None] * deviation
        error = np.sqrt((terms.var(axis=0) + level * (1 - level)) / draws)
        _require(terms.mean(axis=0) / error, "The draws do not follow their density")


def check_model(
    model: pm.Model | None = None, *, draws: int = 20_000, random_seed: RandomGenerator = 0
) -> None:
    """Assert that something in a small model is integrated out, and rightly.

    Bayes' identity must hold against PyMC's log density, and the draws must follow that density.
    Any variables left to MCMC are held at one value.

    Raises
    ------
    AssertionError
    """
    with warnings.catch_warnings(action="error", category=ConjugacyCheckWarning):
        try:
            plan = make_plan(pm.modelcontext(model), Request(purpose=Purpose.COLLAPSE))
        except ConjugacyCheckWarning as warning:
            raise AssertionError(f"Bayes' identity fails. {warning}") from None
    parts = [part for part in plan.parts if part.eliminated]
    rng = np.random.default_rng(random_seed)
    if not parts:
        raise AssertionError(f"No rule applied: {plan.reasons}")
    for part in parts:
        fixed = plan.network.nearby([f.value for f in part.sampled], rng, 1)
        log_evidence = float(Program([part.log_marginal])(fixed, 1)[0][0])
        point = {v: np.repeat(x, draws, axis=0) for v, x in fixed.items()}
        part.recover(point, rng, draws)
        with np.errstate(all="ignore"):
            if part.eliminated[0].dtype.kind == "f":
                _check_continuous(part, point, draws, log_evidence, rng)
            else:
                _check_discrete(part, point, draws, log_evidence)


def pairs(rule: Likelihood | type[Family]) -> Iterator[tuple[type[Family], Callable]]:
    """Each registered pair that `rule` is part of: a family, and a likelihood's example."""
    if rule.example is None:
        raise ValueError("The rule has no `example`. Give it one, or use `check_model`.")
    if isinstance(rule, Likelihood):
        families = [f for f in registry.FAMILIES if f.kernel == rule.kernel and f.example]
        yield from ((family, rule.example) for family in families)
    else:
        partners = [row.example for row in registry.LIKELIHOODS if row.kernel == rule.kernel]
        yield from ((rule, x) for x in (_GAUSSIAN_EXAMPLES.get(rule.kernel), *partners) if x)


def examples(rule: Likelihood | type[Family]) -> Iterator[pm.Model]:
    """A small model for each of the rule's pairs."""
    for family, likelihood in pairs(rule):
        with pm.Model(model=None) as model:
            z = family.example()
            likelihood(z if family.exponent in (1, None) else z**family.exponent)
        yield model


def check_rule(rule: Likelihood | type[Family], **kwargs: int) -> None:
    """Run :func:`check_model` on a registered rule's example, with that of each of its partners.

    Raises
    ------
    AssertionError
    """
    models = list(examples(rule))
    if not models:
        raise AssertionError("No registered rule with an example shares this rule's kernel.")
    for model in models:
        check_model(model, **kwargs)
