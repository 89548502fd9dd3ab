"""Closed forms of a Gaussian block: of its latents, of affine functions, and of new observations.

At scale 1, an affine function of the unknowns is Normal with some `mean` and `covariance`. If its
precision is in proportion to a scale latent that is Gamma(a, b), it is Student-t with 2a degrees of
freedom and the squared scale b / a times that covariance. A Wishart gives the multivariate kind.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm

from pymc_conjugate.eliminate import BlockTerm, Update, Updates, end_to_end
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.fixed import FixedRows
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.gaussian.scales import find_groups, offset_powers
from pymc_conjugate.graph import Array, Expr, Program, Shape, as_expr, core
from pymc_conjugate.match import OFFSET
from pymc_conjugate.match.linearity import linearity
from pymc_conjugate.read import Dist, Factor, Network
from pymc_conjugate.rules.base import Named
from pymc_conjugate.rules.gaussian import Gaussian, Residuals

_LARGEST_COVARIANCE = 2000
_NO_NAME = "its marginal is a mixture over a scale with no name"


def _rows(block: BlockTerm, network: Network, residuals: Residuals) -> Rows:
    """Other rows in the block's unknowns."""
    latents = set(block.variables)
    if latents & residuals.scale.deps or not linearity([residuals.deviation]).is_affine_in(latents):
        raise Declined("it is not an affine function of the Gaussian variables")
    unnamed = Factor("", None, Dist(None, ""), residuals.deviation, network)
    rows = block.layout.rows({unnamed: Gaussian([residuals])}, network)
    if rows.monomials.deps:
        raise Declined("it also depends on variables outside its Gaussian block")
    return rows


def _values(block: BlockTerm, network: Network, x: Expr) -> Rows:
    return _rows(block, network, Residuals(x, as_expr(1.0), normalised=False))


def _moments(block: BlockTerm, rows: Rows, width: int) -> tuple[Array, Array]:
    """At scale 1: the mean of each row, and the covariance within each `width` rows."""
    block.require_identified()
    solution = block.gaussian.given({}, 1).solution
    mean = rows.form.evaluate(solution.monomials, solution.mean)
    return mean.reshape(-1, width), solution.covariances(rows.form, width)[0]


def _over_scales(
    scales: Sequence[Update], group: Array, mean: Array, covariance: Array, shape: Shape
) -> Named:
    """`group` is that of each vector of `mean`."""
    width = mean.shape[-1]
    batch = shape[:-1] if width > 1 else shape
    mu = mean.reshape(shape)
    covariance = covariance.reshape(*batch, width, width)
    if not group.any() and width > 1:
        return "MvNormal", {"mu": mu, "cov": covariance}
    if not group.any():
        return "Normal", {"mu": mu, "sigma": np.sqrt(covariance[..., 0, 0])}
    if not group.all() or not all(u.family.natural or u.family.event_ndim for u in scales):
        raise Declined(_NO_NAME)
    if scales[0].family.event_ndim:
        if width != scales[0].variable.shape[-1]:
            raise Declined("it is not a whole vector under the Wishart precision")
        which = ((group - 1) // width**2).reshape(batch)
        nu, inverse_scale = (p.value for p in scales[0].gathered(scales[0].posterior, which))
        nu = nu - width + 1
        scale = covariance[..., :1, :1] * inverse_scale / nu[..., None, None]
    else:
        a, b = (p[group - 1].reshape(batch) for p in end_to_end(scales))
        nu, scale = 2 * a, covariance * (b / a)[..., None, None]
    if width > 1:
        return "MvStudentT", {"nu": nu, "mu": mu, "scale": scale}
    return "StudentT", {"nu": nu, "mu": mu, "sigma": np.sqrt(scale[..., 0, 0])}


def _groups_of(block: BlockTerm, rows: Rows) -> Array:
    """Each row's group, if each is a fixed mean plus noise in proportion to that group's scale."""
    groups = block.gaussian.groups
    entries = rows.form.matrix.tocoo()
    column, power = rows.form.column[entries.col], rows.power[entries.col]
    unknown = column != OFFSET
    k = offset_powers(block.rows, groups, np.nan)
    own = groups.of_column[column[unknown]]
    group = np.zeros(len(rows.form), np.intp)
    group[entries.row[unknown]] = own
    excess = groups.column_power[column[unknown]] - power[unknown] - k[own]
    tags = rows.tag[entries.col[unknown]]
    mixed = (group[entries.row[unknown]] != own) | ((tags >= 0) & (tags != own - 1))
    if mixed.any() or (abs(excess) > 1e-9).any() or power[~unknown].any():
        raise Declined(_NO_NAME)
    return group


def marginal(block: BlockTerm, updates: Updates, x: Expr, vector: bool) -> tuple[Named, int]:
    """The distribution of an affine function of the block's latents, and its event axes.

    Vectors along the last axis are kept whole if they are correlated, or if `vector`.
    """
    rows = _values(block, block.network, x)
    wishart = block.rows.wishart is not None
    group = _groups_of(block, rows)
    width = x.shape[-1] if x.ndim and (vector or x.ndim == 1 or wishart) else 1
    if width > _LARGEST_COVARIANCE or not width or np.ptp(group.reshape(-1, width), axis=1).any():
        width = 1
    mean, covariance = _moments(block, rows, width)
    if width > 1 and not wishart:
        sd = np.sqrt(np.einsum("kii->ki", covariance))
        with np.errstate(all="ignore"):
            correlation = np.nan_to_num(covariance / sd[:, :, None] / sd[:, None])
        independent = np.abs(correlation - np.eye(width)).max() < 1e-12
        singular = np.linalg.eigvalsh(correlation).min() < 1e-13  # and so has no joint density
        if singular or (independent and not vector and not group.any()):
            mean = mean.reshape(-1, 1)
            covariance = sd.reshape(-1, 1, 1) ** 2
            width = 1
    scales = [updates[z] for z in block.conjugates]
    return _over_scales(scales, group[::width], mean, covariance, x.shape), int(width > 1)


def predictive(block: BlockTerm, updates: Updates, factor: Factor, shape: Shape) -> Named:
    """The distribution of one new observation of a Normal, LogNormal or MvNormal factor."""
    if factor.dist.key not in (pm.Normal, pm.LogNormal, pm.MvNormal):
        raise Declined(f"one more observation of a {factor.dist.name} is a whole new series")
    (mu, scale), network, joint = factor.dist.params, factor.network, factor.dist.key is pm.MvNormal
    mu = core.broadcast(mu, (1,) * (mu.ndim - len(shape)) + shape)
    width = shape[-1] if joint else 1
    # A made-up observation shows whether the new rows share the scale of the old.
    trial = FixedRows.of(_rows(block, network, Residuals(mu - np.pi, scale, joint)))
    groups = find_groups(trial.after(block.rows))
    scales = [updates[z] for z in block.conjugates]
    wishart = block.rows.wishart is not None
    for z, power in groups.offset_power.items():
        if abs(2 * power - updates[z].family.q) > 1e-9 and not wishart:
            raise Declined("it has another power of the scale than the data")
    mean, covariance = _moments(block, _values(block, network, mu), width)
    one = np.eye(width) if wishart else 1.0
    unit = {z: np.broadcast_to(one, (1, *z.shape)) for z in block.conjugates}
    noise = Program([scale if joint else scale**2])(unit, 1)[0][0]
    noise = np.broadcast_to(noise, (*mu.shape, width) if joint else mu.shape)
    covariance += noise.reshape(covariance.shape)
    group = groups.of_row[len(block.rows.form) :: width]
    name, params = _over_scales(scales, group, mean, covariance, shape)
    return (f"Log{name}" if factor.dist.key is pm.LogNormal else name), params
