"""The log density of the unknowns and the data, given the other variables θ.

It is the Gaussian rows' -Σ ρ² / 2, plus each other row's log likelihood ℓ(η, θ). Both ρ and the
predictors η are constant matrices times *features*, each an unknown times a monomial of θ. Chains
run along the last axis, and the last unknown is a 1, which multiplies the offsets.
"""

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import Array, Expr, Point, as_expr, core, summing
from pymc_conjugate.graph.kernels import as_operator
from pymc_conjugate.links.pieces import Design, pieces_of
from pymc_conjugate.match import AffineForm, on_common_features
from pymc_conjugate.match.rowwise import RowFunction


class Setting(NamedTuple):
    """What θ decides. One column may stand for all chains."""

    monomials: Array
    parameters: Array


def predictor_nodes(functions: Sequence[RowFunction]) -> list[Expr]:
    return list({column.node: None for f in functions for column in f.predictors.values()})


def _starts(nodes: Sequence[Expr]) -> dict[Expr, int]:
    return dict(zip(nodes, itertools.accumulate((node.size for node in nodes), initial=0)))


class Joint:
    """`predictors` has the rows of each of the `predictor_nodes` in turn. Of the `logged`
    latents, which are LogNormal, the rows and predictors have the logarithms."""

    def __init__(
        self,
        rows: Rows,
        predictors: AffineForm,
        functions: Sequence[RowFunction],
        logged: Set[Expr],
    ) -> None:
        self.gaussian, predictors = on_common_features([rows.form, predictors])
        self.size = rows.size
        self._residuals = Design(self.gaussian.matrix)
        columns = (column for f in functions for column in f.parameters.values())
        self.rows, self.logged = replace(rows, predictors=()), logged
        values = {x: np.log(x.value) if x in logged else x.value for x in rows.columns}
        self.origin = rows.near(values)[:, None]
        """One column of unknowns, from which to start."""
        nodes = [as_expr(np.zeros(1)), *{column.node: None for column in columns}]
        self.parameters = core.concatenate(nodes)
        """As an expression in θ."""
        starts = _starts(predictor_nodes(functions)), _starts(nodes)
        self.pieces = [p for f in functions for p in pieces_of(f, predictors.matrix, *starts)]
        column = self.gaussian.column
        self._by_unknown = as_operator(summing(column % (self.size + 1), self.size + 1)[:-1])
        designs = [self._residuals, *(d for piece in self.pieces for d in piece.designs)]
        shared = costs.PASS * len(column) + sum(design.cost for design in designs)
        self.value_cost = shared + sum(len(p) * p.formula.value_cost for p in self.pieces)
        self.gradient_cost = 2 * shared + sum(len(p) * p.formula.slopes_cost for p in self.pieces)
        self.calls = 8 * len(designs) + sum(piece.formula.steps for piece in self.pieces)
        """Of NumPy's functions, in either."""
        self.width = max(len(column), self.parameters.size, *map(len, self.pieces))

    def latents(self, setting: Setting, unknowns: Array) -> Point:
        point = self.rows.latents_at(setting.monomials, unknowns)
        return point | {x: np.exp(point[x]) for x in self.logged}

    def _multipliers(self, setting: Setting) -> Array:
        return setting.monomials.take(self.gaussian.monomial, 0)

    def features(self, setting: Setting, unknowns: Array) -> Array:
        features = unknowns.take(self.gaussian.column, 0)
        features *= self._multipliers(setting)
        return features

    def log_density(self, setting: Setting, unknowns: Array) -> Array:
        """Without the rows' `log_constant`."""
        features = self.features(setting, unknowns)
        residuals = self._residuals.times(features)
        total = np.einsum("rc,rc->c", residuals, residuals) / -2
        for piece in self.pieces:
            total += piece.counts @ piece.values(features, setting.parameters)
        return total

    def by_row(self, setting: Setting, unknowns: Array) -> Iterator[Array]:
        """The terms of `log_density`: of the Gaussian rows, and then of each piece."""
        features = self.features(setting, unknowns)
        yield self._residuals.times(features) ** 2 / -2
        for piece in self.pieces:
            yield piece.counts[:, None] * piece.values(features, setting.parameters)

    def gradient(self, setting: Setting, unknowns: Array) -> Array:
        features = self.features(setting, unknowns)
        slopes = np.zeros(features.shape)
        self._residuals.add_transposed(-self._residuals.times(features), slopes)
        for piece in self.pieces:
            piece.add_gradient(features, setting.parameters, slopes)
        slopes *= self._multipliers(setting)
        return self._by_unknown @ slopes
