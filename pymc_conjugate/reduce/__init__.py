"""Reduce the data of a hierarchical model to summaries that hold for all values of its variables.

`pieces` splits each likelihood into what depends on the variables and what on the data, `reading`
turns a batch into `cells`, which add up, and `model` states those as a small PyMC model.
"""

from pymc_conjugate.reduce.cells import Cells
from pymc_conjugate.reduce.pieces import pieces_of
