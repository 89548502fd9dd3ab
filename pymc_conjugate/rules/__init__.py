"""The mathematics of each conjugate pair, and the interface for adding more."""

from pymc_conjugate.rules.base import BINOMIAL, COUNTS, GAMMA, Family, Kernel, Likelihood, is_always
from pymc_conjugate.rules.registry import register, unregister

__all__ = [
    "BINOMIAL",
    "COUNTS",
    "GAMMA",
    "Family",
    "Kernel",
    "Likelihood",
    "is_always",
    "register",
    "unregister",
]
