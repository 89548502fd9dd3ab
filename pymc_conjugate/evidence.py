"""The marginal likelihood, for Bayes factors."""

from contextlib import suppress
from typing import Self

import numpy as np
import scipy
from pymc.util import RandomGenerator

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined, UnreliableEstimateError
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer import States, Target, Unreliable, few_dimensions, guarded
from pymc_conjugate.infer.adaptation import Adaptation
from pymc_conjugate.infer.mixture import effective_size
from pymc_conjugate.infer.transported.weights import log_weights
from pymc_conjugate.plan import collapsing_plan
from pymc_conjugate.plan.links import linked_part
from pymc_conjugate.plan.normalising import log_normaliser
from pymc_conjugate.plan.verify import require_same_density
from pymc_conjugate.read import quoted
from pymc_conjugate.read.bambi import AnyModel, pymc_model
from pymc_conjugate.workers import Workers, default_cores, stream

_LEAST_EFFICIENCY = 0.05


class Evidence(float):
    """A log marginal likelihood. It is a float, so ``np.exp(a - b)`` is a Bayes factor.

    Attributes
    ----------
    standard_error : float
        The Monte Carlo error of the logarithm, which is 0 if it is exact.
    efficiency : float
        The importance sample's effective size as a share of its size, which is 1 if it is exact.
    exact : bool
    """

    standard_error: float
    efficiency: float

    def __new__(cls, value: float, standard_error: float = 0.0, efficiency: float = 1.0) -> Self:
        evidence = super().__new__(cls, value)
        evidence.standard_error, evidence.efficiency = standard_error, efficiency
        return evidence

    @property
    def exact(self) -> bool:
        return self.standard_error == 0

    def __repr__(self) -> str:
        error = f"± {self.standard_error:.2g}, efficiency {self.efficiency:.0%}"
        return f"Evidence({float(self):.6g}, {'exact' if self.exact else error})"


@guarded()
def _log_weights(part: Part, draws: int, workers: Workers, rng: Rng) -> Array:
    try:
        few_dimensions(part)
        adaptation = Adaptation(Target(part), workers, rng)
        return adaptation.propose(adaptation.adapt({}, 4000)[0], draws).log_weight
    except Declined:
        linked = None
        with suppress(Declined):
            linked = linked_part(part, costs.LONGEST_FACTORISATION)
        if linked is None:
            raise
    require_same_density(linked)
    return log_weights(linked, draws, workers, rng)


def _of_part(part: Part, draws: int, workers: Workers, rng: Rng) -> Evidence:
    if not part.sampled:
        return Evidence((part.log_marginal + part.log_rest).value)
    with suppress(Declined):
        return Evidence(scipy.special.logsumexp(States(part.sampled).log_joint(part, workers)))
    logs = _log_weights(part, draws, workers, rng)
    weights = np.exp(logs - logs.max())
    efficiency = effective_size(weights) / draws
    if efficiency < _LEAST_EFFICIENCY:
        raise Unreliable(f"only {efficiency:.1%} of the importance sample was effective")
    error = weights.std(ddof=1) / weights.mean() / np.sqrt(draws)
    return Evidence(logs.max() + np.log(weights.mean()), float(error), efficiency)


def log_evidence(
    model: AnyModel | None = None, *, draws: int = 20_000, random_seed: RandomGenerator = None
) -> Evidence:
    """The log marginal likelihood of the data.

    It is exact if everything is conjugate or can be enumerated. Otherwise the few variables
    that remain, or Gaussian effects under a link, are integrated by importance sampling.
    Potentials count as likelihood.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack.
    draws : int
        The size of the importance sample.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Evidence

    Raises
    ------
    NotConjugateError
        If a prior is improper, or cannot be normalised.
    UnreliableEstimateError
        If too much remains, or the estimate fails its diagnostics.
    """
    if draws < 1000:
        raise ValueError(f"`draws` must be at least 1000 for the error to be known, not {draws}.")
    plan = collapsing_plan(pymc_model(model))
    rng = stream(random_seed, "evidence")
    found = [Evidence(log_normaliser(f for part in plan.parts for f in part.factors))]
    plan.require_possible_data()
    with Workers(default_cores()) as workers:
        for part in plan.parts:
            try:
                found.append(_of_part(part, draws, workers, rng))
            except Declined as problem:
                names = quoted(factor.value for factor in part.sampled)
                why = f"The evidence needs an integral over {names}, but {problem}."
                raise UnreliableEstimateError(why) from None
    error = float(np.sqrt(sum(e.standard_error**2 for e in found)))
    return Evidence(sum(found), error, min(e.efficiency for e in found))
