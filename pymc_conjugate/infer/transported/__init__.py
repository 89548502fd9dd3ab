"""The sampler for Gaussian effects under any likelihood."""

from pymc_conjugate.infer.transported.method import Transported
