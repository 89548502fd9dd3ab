"""Gibbs sampling by blocks, for models that are conjugate only given the other latents."""

from pymc_conjugate.infer.blocked.method import Blocked
from pymc_conjugate.infer.blocked.part import BlockedPart
