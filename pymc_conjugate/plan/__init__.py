"""Decide what to integrate out, check it against PyMC, and choose a sampler for the rest."""

from pymc_conjugate.plan.explanation import describe
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.plan.methods import METHODS, Purpose
from pymc_conjugate.plan.planner import Request, collapsing_plan, follow, make_plan, named_to_keep
