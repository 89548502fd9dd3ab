"""Gaussian effects under any likelihood: their joint density, and a Gaussian stand-in for it."""

from pymc_conjugate.links.joint import Joint, Setting
from pymc_conjugate.links.part import LinkedPart
