"""Closed forms of a Gaussian block: of its latents, of affine functions, and of new observations."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm

from pymc_conjugate.closed.recipe import Step, block_of, fixed_rows
from pymc_conjugate.closed.state import State
from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.least_squares import at_setting
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.graph import core
from pymc_conjugate.graph.core import Expr
from pymc_conjugate.graph.kernels import Array, Shape
from pymc_conjugate.graph.program import Program
from pymc_conjugate.match.form import OFFSET
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.plan.structure import new_products
from pymc_conjugate.read.distributions import Dist
from pymc_conjugate.read.network import Factor, Network
from pymc_conjugate.rules.base import Named
from pymc_conjugate.rules.gaussian import Gaussian, Residuals

_LARGEST_COVARIANCE = 2000


def _rows(step: Step, network: Network, residuals: Residuals) -> Rows:
    found = linearity([residuals.deviation])
    latents = {network.factors[name].value for name in step.gaussians}
    if latents & (set(found.nonlinear) | residuals.scale.deps) or any(
        a & latents and b & latents for a, b in found.products
    ):
        raise Declined("it is not an affine function of the Gaussian variables")
    carrier = Factor("", None, Dist(None, ""), residuals.deviation, network)
    rows = step.rows(network, new_products(network), {carrier: Gaussian([residuals])})
    if rows.monomials.deps:
        raise Declined("it also depends on variables outside its Gaussian block")
    return rows


def _moments(block: BlockTerm | None, rows: Rows, width: int) -> tuple[Array, Array]:
    """At scale 1: the mean of each row, and the covariance within each `width` rows."""
    matrix = at_setting(rows.form, np.ones(1), rows.size)
    count = matrix.shape[0]
    if block is None:
        return matrix.toarray().reshape(-1, width), np.zeros((count // width, width, width))
    block.require_identified()
    solver, solution = block.solver(), block.solve(np.ones((1, 1)))
    covariance = solver.covariances(solution, rows.form, width)[0]
    return (matrix @ solver.draw(solution, None, 1)).reshape(-1, width), covariance


def _spread(
    state: State, step: Step, group: Array, mean: Array, covariance: Array, shape: Shape
) -> Named:
    """Integrate over the scale. `group` is that of each vector of `mean`."""
    width = mean.shape[-1]
    batch = shape[:-1] if width > 1 else shape
    mu, covariance = mean.reshape(shape), covariance.reshape(*batch, width, width)
    if not group.any():
        return (
            ("MvNormal", {"mu": mu, "cov": covariance})
            if width > 1
            else ("Normal", {"mu": mu, "sigma": np.sqrt(covariance[..., 0, 0])})
        )
    updates = [state.updates[name] for name in step.latents]
    if not group.all() or not all(u.family.natural or u.family.event_ndim for u in updates):
        raise Declined("its marginal is a mixture over a scale with no name")
    if updates[0].family.event_ndim:
        nu, inverse_scale = (p.value for p in updates[0].posterior)
        size = inverse_scale.shape[-1]
        if width != size:
            raise Declined("it is not a whole vector under the Wishart precision")
        which = ((group - 1) // size**2).reshape(batch)
        nu = np.broadcast_to(nu, inverse_scale.shape[:-2]).ravel()[which] - size + 1
        scale = (
            covariance[..., :1, :1]
            * inverse_scale.reshape(-1, size, size)[which]
            / nu[..., None, None]
        )
    else:
        a, b = (
            np.concatenate(
                [np.broadcast_to(u.posterior[i].value, u.variable.shape).ravel() for u in updates]
            )[group - 1].reshape(batch)
            for i in (0, 1)
        )
        nu, scale = 2 * a, covariance * (b / a)[..., None, None]
    if width > 1:
        return "MvStudentT", {"nu": nu, "mu": mu, "scale": scale}
    return "StudentT", {"nu": nu, "mu": mu, "sigma": np.sqrt(scale[..., 0, 0])}


def _groups_of(block: BlockTerm, rows: Rows) -> Array:
    """Each row's group, if each is a fixed mean plus noise in proportion to that group's scale."""
    groups, entries = block.groups, rows.form.matrix.tocoo()
    column, power = rows.form.column[entries.col], rows.power[entries.col]
    unknown = column != OFFSET
    k = np.concatenate(
        [[0.0], *(np.full(z.size, block.groups.offset_power.get(z, np.nan)) for z in block.latents)]
    )
    own, group = groups.of_column[column[unknown]], np.zeros(len(rows.form), np.intp)
    group[entries.row[unknown]] = own
    excess = groups.column_power[column[unknown]] - power[unknown] - k[own]
    tags = rows.tag[entries.col[unknown]]
    if (
        (group[entries.row[unknown]] != own).any()
        or (abs(excess) > 1e-9).any()
        or power[~unknown].any()
        or ((tags >= 0) & (tags != own - 1)).any()
    ):
        raise Declined("its marginal is a mixture over a scale with no name")
    return group


def marginal(state: State, step: Step, expr: Expr, vector: bool) -> tuple[Named, int]:
    """The distribution of an affine function of the block's latents, and its event axes.

    Vectors along the last axis are kept whole if they are correlated, or if `vector`.
    """
    block = state.blocks[step.gaussians[0]]
    rows = _rows(step, state.network, Residuals(expr, core.as_expr(1.0), normalised=False))
    group = _groups_of(block, rows)
    width = (
        expr.shape[-1]
        if expr.ndim and (vector or expr.ndim == 1 or block.wishart is not None)
        else 1
    )
    if width > _LARGEST_COVARIANCE or not width or np.ptp(group.reshape(-1, width), axis=1).any():
        width = 1
    mean, covariance = _moments(block, rows, width)
    if width > 1 and block.wishart is None:
        sd = np.sqrt(np.einsum("kii->ki", covariance))
        with np.errstate(all="ignore"):
            correlation = np.nan_to_num(covariance / sd[:, :, None] / sd[:, None])
        independent = (
            np.abs(correlation - np.eye(width)).max() < 1e-12 and not vector and not group.any()
        )
        if (
            independent or np.linalg.eigvalsh(correlation).min() < 1e-13
        ):  # singular: no joint density
            mean, covariance, width = mean.reshape(-1, 1), sd.reshape(-1, 1, 1) ** 2, 1
    return _spread(state, step, group[::width], mean, covariance, expr.shape), int(width > 1)


def predictive(state: State, step: Step, factor: Factor, shape: Shape) -> Named:
    """The distribution of one new observation of a Normal, LogNormal or MvNormal factor."""
    network, joint = factor.network, factor.dist.key is pm.MvNormal
    if factor.dist.key not in (pm.Normal, pm.LogNormal, pm.MvNormal):
        raise Declined(f"one more observation of a {factor.dist.name} is a whole new series")
    mu, scale = (
        core.broadcast(
            factor.dist.params[0], (1,) * (factor.dist.params[0].ndim - len(shape)) + shape
        ),
        factor.dist.params[1],
    )
    scales, width = step.scales(network), shape[-1] if joint else 1
    # A made-up observation shows whether the new rows share the scale of the old.
    trial = _rows(step, network, Residuals(mu - np.pi, scale, joint))
    extra = fixed_rows(trial, scales, network)
    joined = (
        state.block(step, extra)
        if step.gaussians
        else block_of({factor: Gaussian([])}, trial, scales, extra)
    )
    if (
        any(
            abs(
                (joined.exponent(z) or state.recipe.families[z.name].q)
                - state.recipe.families[z.name].q
            )
            > 1e-9
            for z in joined.latents
        )
        and joined.wishart is None
    ):
        raise Declined("it has another power of the scale than the data")
    group = joined.groups.of_row[len(joined.rows.form) - len(trial.form) :: width]
    block = state.blocks[step.gaussians[0]] if step.gaussians else None
    mean, covariance = _moments(
        block, _rows(step, network, Residuals(mu, core.as_expr(1.0), normalised=False)), width
    )
    unit: Any = {
        z: np.broadcast_to(np.eye(z.shape[-1]) if joined.wishart is not None else 1.0, z.shape)[
            None
        ]
        for z in scales
    }
    noise = Program([scale])(unit, 1)[0][0]
    noise = (
        np.broadcast_to(noise, (*mu.shape, width))
        if joint
        else np.broadcast_to(noise, mu.shape) ** 2
    )
    name, params = _spread(
        state, step, group, mean, covariance + noise.reshape(covariance.shape), shape
    )
    return (f"Log{name}" if factor.dist.key is pm.LogNormal else name), params
