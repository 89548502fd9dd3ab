"""What Gaussian factors say about a mean whose prior is bounded.

If no row a z + o holds two elements of z, each element has the kernel exp(-H (z - m)² / 2), with
the precision H = Σa² and the mean m = -Σa·o / H. What is left of the sum of squares is Σo² - H m².
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import scipy

from pymc_conjugate.eliminate.term import Term
from pymc_conjugate.eliminate.update import Sign, Updates
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.gram import Gram
from pymc_conjugate.gaussian.rows import build_rows, log_weights, readings
from pymc_conjugate.graph import Array, Expr, Routine, as_expr, core
from pymc_conjugate.graph.classes import row_of_entries
from pymc_conjugate.match import OFFSET, AffineForm, Products, shifted_by
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.rules.base import Family, Params
from pymc_conjugate.rules.gaussian import Gaussian


def _sums(form: AffineForm, monomials: Expr, size: int) -> tuple[Expr, Expr, Expr]:
    """Σa² and Σa·o for each element, and Σo²."""
    gram = Gram(form, monomials.size, size)
    i, j, weight, position, count = gram.summands
    routine = Routine(
        "products", lambda m: gram.basis(m.T).T, lambda m: gram.basis(m[:, None])[:, 0], gram.cost
    )
    wanted = (i == j) | (i == size)
    at = np.where(i == size, size + j, j)[wanted], position[wanted]
    matrix = scipy.sparse.csr_array((weight[wanted], at), (2 * size + 1, count))
    sums = core.call(routine, [monomials], (count,)).mapped_by(matrix)
    return sums[:size], sums[size:-1], sums[-1]


def elements_of(form: AffineForm) -> Array:
    """The element that each row holds, or 0 if none."""
    elements = np.zeros(len(form), np.intp)
    np.maximum.at(elements, row_of_entries(form.matrix), form.column[form.matrix.indices])
    return elements


def _of_data(latent: Expr, factors: Sequence[Factor], network: Network) -> Term:
    return BoundedMeanTerm(readings(factors), network.owner[latent], Products(network.ranges))


class BoundedMeanTerm(Term):
    def __init__(
        self, gaussians: Mapping[Factor, Gaussian], latent: Factor, products: Products
    ) -> None:
        self.factors = list(gaussians)
        self.conjugates = [latent.value]
        size = latent.size
        self.products = products
        self.recipe = partial(_of_data, latent.value)
        self.rows = rows = build_rows(gaussians, [latent], [], products, plain=True)
        if (np.diff(rows.form.pattern(size).indptr) > 1).any():
            why = "its prior is bounded, and the data couple its elements"
            raise Declined(why, self.conjugates)
        # Measure z from a typical solution, so that data far from zero lose no digits.
        precision, moment, _ = _sums(rows.form, as_expr(np.nan_to_num(rows.monomials.value)), size)
        centre = -moment.value / np.where(precision.value > 0, precision.value, 1)
        centred = rows.form.substituted(shifted_by(centre))
        precision, moment, squares = _sums(centred, rows.monomials, size)
        step = -moment / core.where(precision > 0, precision, 1.0)
        self.log_base = rows.log_constant - (squares + (moment * step).sum()) / 2
        self._statistics = tuple(x.reshape(*latent.value.shape) for x in (precision, centre + step))

    def statistics(self, latent: Expr, family: Family) -> Params:
        return self._statistics

    def pointwise(self, factor: Factor, updates: Updates, sign: Sign) -> Expr | None:
        if (span := self.rows.only_span(factor)) is None or span.residuals.joint:
            return None
        form = self.rows.form.take(np.r_[span.rows])
        slope, offset = (
            self.rows.monomials[form.monomial[own]].mapped_by(form.matrix[:, own])
            for own in (form.column != OFFSET, form.column == OFFSET)
        )
        flat = slope.equals(0)
        statistics = slope**2, -offset / core.where(flat, 1.0, slope)
        change = updates[self.conjugates[0]].change(elements_of(form), statistics, sign)
        constant = log_weights(self.products, span.weight) + span.extra
        return constant + (change - core.where(flat, offset**2 / 2, 0.0)).reshape(*span.shape)
