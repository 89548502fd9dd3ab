"""Solve the conjugate parts of a PyMC model in closed form, and sample only what is left."""

from pymc_conjugate import rules, testing
from pymc_conjugate._version import __version__
from pymc_conjugate.acceleration import accelerate
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.posterior import Posterior, load_posterior, posterior
from pymc_conjugate.collapsing import collapse, recover
from pymc_conjugate.cross_validation import loo
from pymc_conjugate.errors import (
    ConjugacyCheckWarning,
    InternalErrorWarning,
    InvalidModelError,
    NotConjugateError,
    UnreliableEstimateError,
)
from pymc_conjugate.evidence import Evidence, log_evidence
from pymc_conjugate.likelihood import compute_log_likelihood
from pymc_conjugate.plan.explanation import Plan, explain
from pymc_conjugate.prediction import sample_posterior_predictive, sample_prior_predictive
from pymc_conjugate.sampling import sample
from pymc_conjugate.validation.report import Validation
from pymc_conjugate.validation.run import validate

__all__ = [
    "ClosedForm",
    "ConjugacyCheckWarning",
    "Evidence",
    "InternalErrorWarning",
    "InvalidModelError",
    "NotConjugateError",
    "Plan",
    "Posterior",
    "UnreliableEstimateError",
    "Validation",
    "__version__",
    "accelerate",
    "collapse",
    "compute_log_likelihood",
    "explain",
    "load_posterior",
    "log_evidence",
    "loo",
    "posterior",
    "recover",
    "rules",
    "sample",
    "sample_posterior_predictive",
    "sample_prior_predictive",
    "testing",
    "validate",
]
