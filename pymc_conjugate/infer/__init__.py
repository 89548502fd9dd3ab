"""Samplers for what is left once the conjugate variables are gone. None compiles anything."""

from pymc_conjugate.infer.driver import drive, guarded
from pymc_conjugate.infer.enumeration import Enumeration, States
from pymc_conjugate.infer.method import Draws, Job, Method, Move, Sampler, Unreliable
from pymc_conjugate.infer.target import Target, few_dimensions
