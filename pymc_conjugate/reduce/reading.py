"""The cells of one batch of an observed variable. Each step is an algebraic identity."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.eliminate.likelihood import Reading, read
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Ranges, as_expr, cast, core, ops
from pymc_conjugate.graph.special import xlogy
from pymc_conjugate.match import ONE
from pymc_conjugate.plan.barren import leaves_parents_free
from pymc_conjugate.read import Factor, Scope, quoted, refuse
from pymc_conjugate.read.distributions import read_dist
from pymc_conjugate.read.missing import without_rows
from pymc_conjugate.read.trace import trace
from pymc_conjugate.reduce.cells import NORMAL, VECTOR, Cells, Links
from pymc_conjugate.reduce.forms import Expander, Forms
from pymc_conjugate.reduce.model import STATISTICS
from pymc_conjugate.reduce.pieces import reached_by_position
from pymc_conjugate.rules import registry
from pymc_conjugate.rules.gaussian import as_gaussian

_LINKS = {ops.EXP: "exp", ops.EXPIT: "sigmoid"}


class _Parameter(NamedTuple):
    """In each row, it is `multiplier` times the u of a cell."""

    multiplier: Array
    links: Links
    settings: Forms


def _parameter(u: Expr, expander: Expander, is_scale: bool) -> _Parameter:
    """Unless it `is_scale`, the multiplier is part of the setting."""
    product = expander.products.of(u)
    atoms = expander.products.atoms
    multiplier = np.broadcast_to(product.coefficient, u.shape).ravel()
    links, slots = [], []
    for power, own in product.slots:
        sources = atoms.sources_of(own)
        own = np.broadcast_to(own, u.shape)
        op = sources[0].op if sources and (own != ONE).all() else None
        if op in _LINKS and all(source.op is op for source in sources):
            table = atoms.lookup(zip(sources, core.positions_in(sources)), 0)
            links.append((_LINKS[op], power))
            slots.append(core.move([s.args[0] for s in sources], np.asarray(table[own])))
        else:
            links.append(("identity", power))
            slots.append(atoms.values(own))
    if not is_scale and (multiplier != 1).any():
        links.append(("identity", 1.0))
        slots.append(as_expr(multiplier))
    settings = expander.forms(slots, u.size)
    for slot, (link, power) in enumerate(links):
        if link == "exp" and is_scale:  # such as the logarithm of an exposure
            settings, offset = settings.apart_from_constant(slot)
            multiplier = multiplier * np.exp(power * offset)
    if is_scale and (multiplier < 0).any():
        raise Declined("its multiplier is negative")
    return _Parameter(multiplier, tuple(links), settings)


def _of_gaussian(factor: Factor, expander: Expander) -> Cells:
    gaussian = as_gaussian(factor.value, factor.dist)
    assert gaussian is not None
    [(deviation, scale, joint, _)] = gaussian.residuals
    constant = as_expr(gaussian.extra).value.sum()
    if joint:
        size = deviation.shape[-1]
        batch = np.broadcast_shapes(deviation.shape[:-1], scale.shape[:-2])
        vectors = core.broadcast(deviation, (*batch, size)).reshape(-1, size)
        entries = core.broadcast(scale, (*batch, size, size)).reshape(-1, size**2)
        rows, links = vectors.shape[0], (("identity", 1.0),) * size**2
        settings = expander.forms([entries[:, i] for i in range(size**2)], rows)
        residuals = expander.forms([vectors[:, i] for i in range(size)], rows)
    else:
        shape = np.broadcast_shapes(deviation.shape, scale.shape)
        multiplier, links, settings = _parameter(core.broadcast(scale, shape), expander, True)
        refuse(factor, "multiplier of the scale", "positive", multiplier, multiplier == 0)
        rows = len(multiplier)
        constant = constant - np.log(multiplier).sum()
        residuals = expander.forms([core.broadcast(deviation, shape)], rows).scaled(1 / multiplier)
    kind, counts = VECTOR if joint else NORMAL, np.ones((rows, 1))
    return Cells(factor.name, kind, links, settings, counts, residuals, np.arange(rows), constant)


def _of_kernel(reading: Reading, expander: Expander) -> Cells:
    factor, rule, u, others = reading
    y = cast(factor.value, "float64")
    if rule.selects:
        batch = np.broadcast_shapes(y.shape, u.shape[:-1])
        at = np.broadcast_to(factor.value.value, batch)[..., None]
        u = core.broadcast(u, (*batch, u.shape[-1]))
        u = core.rearrange(u, lambda a: np.take_along_axis(a, at, -1)[..., 0])
    statistics = [as_expr(s).value for s in rule.statistics(y, *others)]
    shape = np.broadcast_shapes(y.shape, u.shape, *(s.shape for s in statistics))
    totals = np.column_stack([np.broadcast_to(s * 1.0, shape).ravel() for s in statistics])
    batch = shape[: len(shape) - factor.dist.event_ndim]
    is_scale = rule.kernel.link == "scale"
    constant = np.broadcast_to(as_expr(rule.log_base(y, *others)).value, batch).sum()
    multiplier, links, settings = _parameter(core.broadcast(u, shape), expander, is_scale)
    text, impossible = "positive, since something was observed there", totals[:, 0] > 0
    refuse(factor, "exposure or probability", text, multiplier, impossible & (multiplier == 0))
    if is_scale:
        constant += xlogy(totals[:, 0], multiplier).sum()
        totals[:, 1] *= multiplier
    none, cell = Forms.empty(0, expander.count), np.zeros(0, int)
    return Cells(factor.name, rule.kernel.name, links, settings, totals, none, cell, constant)


def _reading(factor: Factor) -> Reading:
    for rule in (rule for rule in registry.LIKELIHOODS if rule.kernel.name in STATISTICS):
        if (reading := read(factor, rule)) and not any(x.deps for x in reading.others):
            return reading
    raise Declined(f"its {factor.dist.name} likelihood has no sufficient statistics here")


def _in_pieces(factor: Factor, pieces: Sequence[Variable]) -> tuple[Factor, Expander]:
    """The factor, with a variable in place of each piece."""
    network, ranges = factor.network, Ranges()
    scope = Scope(network.given, network.scope.check_bounds)
    scope |= {rv: network.scope[rv] for rv in network.model.observed_RVs if rv in network.scope}
    for piece, x in zip(pieces, trace(pieces, network.scope)):
        scope[piece] = core.variable("a piece", x.value)
        if x.deps:
            ranges.known[scope[piece]] = network.ranges.of(x)
    expander = Expander([scope[piece] for piece in pieces], ranges)
    scope |= {p: x for p, x in zip(pieces, trace(pieces, network.scope)) if not x.deps}  # a shape
    return replace(factor, dist=read_dist(factor.rv, scope)), expander


def _require_no_row_effects(factor: Factor, pieces: Sequence[Variable]) -> None:
    """Where rows bring groups or covariates of their own, those of a batch may be other units than
    the first ones, and so cannot be given the elements that are in their places."""
    node, known = factor.rv.owner, set(pieces)
    for parameter in (
        node.op.dist_params(node) if factor.value.ndim > factor.dist.event_ndim else ()
    ):
        own = trace(list(known.intersection(ancestors([parameter], known))), factor.network.scope)
        placed = trace(list(reached_by_position(parameter, known)), factor.network.scope)
        by_row = [x for x in placed if x.deps and x.ndim == factor.value.ndim and x.shape[0] > 1]
        if by_row and sum(bool(x.deps) for x in own) > 1:
            raise Declined(
                f"a term in {quoted(by_row[0].deps)} belongs to the rows by their positions (if a "
                "batch observes the same units again, index that term with a pm.Data)"
            )


def cells_of(factor: Factor, pieces: Sequence[Variable], missing: Array | None = None) -> Cells:
    """Of the rows that are not `missing`. Raises `Declined` if they reduce to none."""
    if factor.value.deps or factor.dist.inner or not factor.dist.is_known:
        raise Declined(f"its {factor.dist.name} likelihood has no sufficient statistics here")
    _require_no_row_effects(factor, pieces)
    own, expander = _in_pieces(factor, pieces)
    if missing is not None:
        own = without_rows(own, missing)
        factor = without_rows(factor, missing)
    is_gaussian = factor.dist.key in (pm.Normal, pm.LogNormal, pm.MvNormal)
    with np.errstate(all="ignore"):
        cells = _of_gaussian(own, expander) if is_gaussian else _of_kernel(_reading(own), expander)
    if not np.isfinite(cells.log_constant) or not leaves_parents_free(
        factor, factor.network.ranges
    ):
        raise Declined("its parameters may be invalid for some values of the variables")
    return cells.compressed()
