"""Interpret expressions as functions of the latents: as products of powers, or as affine maps."""

from pymc_conjugate.match.atoms import obstacle
from pymc_conjugate.match.form import OFFSET, AffineForm, on_common_features, shifted_by, stack
from pymc_conjugate.match.product import ONE, Product, join
from pymc_conjugate.match.products import Products
from pymc_conjugate.match.sums import sum_by, total
