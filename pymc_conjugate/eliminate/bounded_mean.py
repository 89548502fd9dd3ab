"""What Gaussian factors say about a mean whose prior is bounded."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.gram import Gram
from pymc_conjugate.gaussian.least_squares import at_setting
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.graph import core
from pymc_conjugate.graph.classes import row_of_entries
from pymc_conjugate.graph.core import Expr
from pymc_conjugate.graph.kernels import Array
from pymc_conjugate.graph.op import Routine
from pymc_conjugate.match.form import OFFSET, AffineForm
from pymc_conjugate.match.product import Products
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules.base import Family
from pymc_conjugate.rules.gaussian import Gaussian


def _sums(form: AffineForm, monomials: Expr, size: int) -> tuple[Expr, Expr, Expr]:
    """For rows a z + o: Σa² and Σa·o for each element of z, and Σo²."""
    gram = Gram(
        form.matrix,
        np.where(form.column == OFFSET, size, form.column),
        form.monomial,
        monomials.size,
        size,
    )
    i, j, weights, terms, count = gram.terms
    routine = Routine(
        "products", lambda m: gram.basis(m.T).T, lambda m: gram.basis(m[:, None])[:, 0], gram.cost
    )
    basis = core.call(routine, [monomials], (count,))
    wanted = (i == j) | (i == size)
    entry = np.where(i == size, size + j, j)[wanted]
    sums = basis.mapped_by(
        scipy.sparse.csr_array((weights[wanted], (entry, terms[wanted])), (2 * size + 1, count))
    )
    return sums[:size], sums[size:-1], sums[-1]


class BoundedMeanTerm:
    """The factors as exp(-H (z - m)² / 2) for each element z, which needs no row to hold two."""

    def __init__(
        self, gaussians: Mapping[Factor, Gaussian], latent: Factor, products: Products
    ) -> None:
        self.factors, self.latents = list(gaussians), [latent.value]
        self.gaussians = gaussians
        self.rows = rows = build_rows(gaussians, [latent], [], products, plain=True)
        size = latent.size
        pattern = AffineForm(abs(rows.form.matrix), rows.form.column, rows.form.monomial)
        if (
            np.diff(at_setting(pattern, np.ones(rows.monomials.size), size)[:, :-1].indptr) > 1
        ).any():
            raise Declined("its prior is bounded, and the data couple its elements", self.latents)
        # Measure z from a typical solution, so that data far from zero lose no digits.
        precision, moment, _ = _sums(
            rows.form, core.as_expr(np.nan_to_num(rows.monomials.value)), size
        )
        centre = -moment.value / np.where(precision.value > 0, precision.value, 1)
        shift = scipy.sparse.csr_array(
            (centre, (np.arange(size), np.full(size, size))), (size + 1,) * 2
        )
        centred = rows.form.substituted(shift + scipy.sparse.eye_array(size + 1))
        precision, moment, squares = _sums(centred, rows.monomials, size)
        step = -moment / core.where(precision > 0, precision, 1.0)
        self.log_base = rows.log_constant - (squares + (moment * step).sum()) / 2
        self._statistics = tuple(x.reshape(*latent.value.shape) for x in (precision, centre + step))

    def by_row(self, rows: slice = slice(None)) -> tuple[Array, Expr, Expr]:
        """Each standardised residual as slope * z[element] + offset."""
        form = self.rows.form.take(np.arange(len(self.rows.form))[rows])
        elements = np.zeros(len(form), np.intp)
        np.maximum.at(elements, row_of_entries(form.matrix), form.column[form.matrix.indices])
        slope, offset = (
            self.rows.monomials[form.monomial[own]].mapped_by(form.matrix[:, own])
            for own in (form.column != OFFSET, form.column == OFFSET)
        )
        return elements, slope, offset

    def statistics(self, latent: Expr, family: Family) -> tuple[Expr, ...]:
        return self._statistics
