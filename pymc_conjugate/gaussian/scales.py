"""Scale latents that can be integrated out after the Gaussian unknowns.

That needs each connected group of rows and unknowns to involve one element τ at most, as
``Σ_j a_j τ^e_j u_j + τ^k o``. The Gaussian integral is then ``τ^(-Σ e_j) exp(-τ^2k S / 2)``
times its value at τ = 1, where S is the least sum of squares: a Gamma kernel in τ^2k.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import Array, Expr, Point, solve_lower
from pymc_conjugate.graph.classes import row_of_entries
from pymc_conjugate.graph.special import log_det
from pymc_conjugate.match import OFFSET


@dataclass(frozen=True)
class Groups:
    """Group 0 has no scale. Group g has element g - 1 of the scale latents laid end to end."""

    count: int
    of_row: Array
    of_column: Array
    column_power: Array
    """Each unknown's e."""
    offset_power: dict[Expr, float]
    """Each scale's k, if it has any offsets."""


def _single_valued(keys: Array, values: Array, length: int, default: float) -> Array | None:
    table = np.full(length, default)
    table[keys] = values
    return table if np.allclose(table[keys], values, rtol=0, atol=1e-9) else None


def find_groups(rows: Rows) -> Groups:
    scales = rows.scales
    form = rows.form
    size = rows.size
    count = sum(z.size for z in scales)
    if not scales:
        return Groups(1, np.zeros(len(form), np.intp), np.zeros(size, np.intp), np.zeros(size), {})
    refusal = Declined("it does not scale every Gaussian term that it is joined to alike", scales)
    feature, row = form.matrix.indices, row_of_entries(form.matrix)
    column, tag = form.column[feature], rows.tag[feature]
    # The nodes are the scales' elements, then the unknowns, then the rows.
    ends = np.concatenate([tag[tag >= 0], count + column[column != OFFSET]])
    starts = count + size + np.concatenate([row[tag >= 0], row[column != OFFSET]])
    nodes = count + size + len(form)
    graph = scipy.sparse.csr_array((np.ones(len(ends), bool), (starts, ends)), (nodes, nodes))
    components, component = scipy.sparse.csgraph.connected_components(graph, directed=False)
    group = _single_valued(component[:count], np.arange(1, count + 1), components, 0)
    unknown = form.column != OFFSET
    column_power = _single_valued(form.column[unknown], rows.power[unknown], size, 0.0)
    if group is None or column_power is None:
        raise refusal
    of_column, of_row = np.split(group[component[count:]], [size])
    offsets = (column == OFFSET) & (of_row[row] > 0)
    variable = np.repeat(np.arange(len(scales)), [z.size for z in scales])[of_row[row[offsets]] - 1]
    power = _single_valued(variable, rows.power[feature[offsets]], len(scales), np.nan)
    if power is None or (power == 0).any():
        raise refusal
    powers = {z: float(k) for z, k in zip(scales, power) if not np.isnan(k)}
    groups = Groups(count + 1, of_row, of_column, column_power, powers)
    if rows.wishart is not None:
        _require_kronecker(rows, groups, rows.wishart)
    return groups


def _require_kronecker(rows: Rows, groups: Groups, latent: Expr) -> None:
    """A Wishart precision also needs every coordinate to have the same design."""
    size = latent.shape[-1]
    aligned = all(c.start % size == 0 for c in rows.columns.values()) and rows.size % size == 0
    if aligned and (groups.of_column > 0).all() and (groups.column_power == 0.5).all():
        # The entries are linear in the monomials, so a random setting of those decides.
        generic = np.random.default_rng(0).uniform(1, 2, rows.monomials.size)
        design = rows.form.at_setting(generic, rows.size)[:, :-1]
        repeated = scipy.sparse.kron(design[::size, ::size], scipy.sparse.eye_array(size), "csr")
        if (abs(design - repeated).sum(axis=0) <= 1e-11 * abs(design).sum(axis=0)).all():
            return
    raise Declined("the coordinates that it couples have different designs or priors", [latent])


def offset_powers(rows: Rows, groups: Groups, default: float) -> Array:
    """Each group's k."""
    powers = [np.full(z.size, groups.offset_power.get(z, default)) for z in rows.scales]
    return np.concatenate([[0.0], *powers])


def rescaled(
    rows: Rows, groups: Groups, point: Point, mean: Array, noise: Array
) -> tuple[Array, Array]:
    """The unknowns given the scales, τ^(k - e) mean + τ^-e noise, from their mean and noise at
    τ = 1. Also the log determinant of the map back to that noise."""
    draws = noise.shape[1]
    if rows.wishart is not None:
        size = rows.wishart.shape[-1]
        which = (groups.of_column[::size] - 1) // (size * size)
        precisions = point[rows.wishart].reshape(draws, -1, size, size)
        roots = np.linalg.cholesky(precisions)[:, which]
        spread = solve_lower(roots, noise.T.reshape(draws, -1, size, 1), transposed=True)
        return mean + spread.reshape(draws, -1).T, log_det(precisions)[:, which].sum(axis=1) / 2
    scales = np.vstack([np.ones(draws), *(point[z].reshape(draws, -1).T for z in rows.scales)])
    k = offset_powers(rows, groups, 0.0)[groups.of_column, None]
    e = groups.column_power[:, None]
    logs = np.log(scales)[groups.of_column]
    return mean * np.exp((k - e) * logs) + noise * np.exp(-e * logs), (e * logs).sum(axis=0)
