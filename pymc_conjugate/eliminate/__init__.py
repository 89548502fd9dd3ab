"""Integrate latents out: each elimination gives a marginal density and a conditional to draw from."""

from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.labels import LabelTerm
from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.eliminate.term import Statistics, Summary, Term
from pymc_conjugate.eliminate.update import Update, Updates, end_to_end, prior_of
