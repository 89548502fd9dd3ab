"""The density of each observation given the others, with the eliminated variables integrated out.

With `sign` -1 the observation is left out of the conditioning set. With +1 it stays in, which
gives the density of a replicate.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymc_conjugate.eliminate.block import BlockTerm
from pymc_conjugate.eliminate.bounded_mean import BoundedMeanTerm
from pymc_conjugate.eliminate.likelihood import LikelihoodTerm
from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.eliminate.update import Update
from pymc_conjugate.gaussian.rows import Span, log_weights, tag_table, without_scales
from pymc_conjugate.graph import core
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.core import Expr, as_expr
from pymc_conjugate.graph.kernels import Array, Shape, Value
from pymc_conjugate.graph.op import Routine
from pymc_conjugate.graph.special import log_det
from pymc_conjugate.read.network import Factor
from pymc_conjugate.rules.base import Params

_LEAST_SPREAD = 1e-6  # below this, 1 - leverage has lost too many digits to be found by subtraction
_NO_SPREAD = 1e-28  # what rounding leaves, where one row alone identifies a variable


def _batch_shape(update: Update) -> Shape:
    return update.variable.shape[: update.variable.ndim - update.family.event_ndim]


def gathered(
    update: Update, values: Params, which: Array, ndims: Sequence[int] | None = None
) -> tuple[Expr, ...]:
    """Parameters for some of the latent's independent elements, vectors or matrices."""
    batch, found = _batch_shape(update), []
    for value, ndim in zip(
        map(as_expr, values), ndims or update.family.parameter_ndims(len(values))
    ):
        own = value.shape[max(value.ndim - ndim, 0) :]
        found.append(core.broadcast(value, batch + own).reshape(int(np.prod(batch)), *own)[which])
    return tuple(found)


def change_in_ratio(
    update: Update, which: Array, statistics: Params, sign: int, without: Params | None = None
) -> Expr:
    """The log mean of a kernel under the posterior of elements `which`, before or after it."""
    family = update.family
    ndims = [s.ndim - len(_batch_shape(update)) for s in update.statistics]
    prior, now = (
        gathered(update, update.prior, which),
        gathered(update, update.statistics, which, ndims),
    )

    def each(
        function: Callable[..., Value],
        params: Params,
        statistics: Params = (),
        weights: Params = (),
    ) -> Expr:
        value = as_expr(function(*params, *statistics, *weights))
        return value.sum(tuple(range(which.ndim, value.ndim))) if family.event_ndim else value

    other, correction = family.kernel.merge(now, statistics, sign)
    if without is not None:
        other = tuple(new if new is not None else old for new, old in zip(without, other))
    return sign * (
        family.log_ratio(prior, other, each) + correction - family.log_ratio(prior, now, each)
    )


def _second_largest(
    part: Part, link: LikelihoodTerm, update: Update, position: int, which: Array, own: Array
) -> Array:
    """For each row, the largest value of a statistic that the rest of the data give its element."""
    others = [m for m in part.messages if m is not link and update.variable in m.latents]
    rest = [m.statistics(update.variable, update.family)[position].value.ravel() for m in others]
    floor = np.max([np.zeros(update.variable.size), *rest], axis=0)
    order = np.lexsort((own, which))
    leaders = order[np.append(np.diff(which[order]) != 0, True)]
    second, trailing = floor.copy(), np.ones(len(own), dtype=bool)
    trailing[leaders] = False
    np.maximum.at(second, which[trailing], own[trailing])
    return np.where(trailing, update.statistics[position].value.ravel()[which], second[which])


def _of_link(part: Part, link: LikelihoodTerm, sign: int) -> Expr:
    base, entries = link.own_terms
    count = int(np.prod(link.batch))
    extra = (1,) * (len(link.shape) - len(link.batch))
    row = np.broadcast_to(np.arange(count).reshape(link.batch + extra), link.shape)
    terms = [
        link.products.sum_by(
            t, row if shape == link.shape else np.arange(count).reshape(shape), count
        )
        for t, shape in base
    ]
    indices = np.stack([np.broadcast_to(o.index.value, link.shape) for o, _ in entries])
    for update in (u for u in part.updates if u.variable in link.latents):
        start = sum(z.size for z in link.latents[: link.latents.index(update.variable)])
        event = update.variable.shape[len(_batch_shape(update)) :]
        cells, own = (
            int(np.prod(event)),
            (indices >= start) & (indices < start + update.variable.size),
        )
        which, cell = np.divmod(indices[own] - start, cells)
        rows = np.broadcast_to(row, indices.shape)[own]
        pair, members = classify(rows, which)
        bins = np.full(indices.shape, len(members) * cells)
        bins[own] = pair * cells + cell
        sums = [
            [
                link.products.sum_by(s, b, len(members) * cells + 1)
                for s in link.oriented(o, stats, update.family.kernel)
            ]
            for (o, stats), b in zip(entries, bins)
        ]
        statistics = tuple(
            core.add_all(column)[:-1].reshape(len(members), *event) for column in zip(*sums)
        )
        without = tuple(
            _second_largest(part, link, update, i, which[members], s.value)
            if sign < 0 and update.family.kernel.merger(i) is np.maximum
            else None
            for i, s in enumerate(statistics)
        )
        change = core.broadcast(
            change_in_ratio(update, which[members], statistics, sign, without), members.shape
        )
        terms.append(change.summed_into(as_expr(rows[members]), count))
    return core.add_all(terms).reshape(*link.batch)


def _leverages(block: BlockTerm, rows: slice, width: int) -> tuple[Expr, Expr]:
    """For each vector of `width` rows: its residuals at the mean, and I less their covariance."""
    count, own = rows.stop - rows.start, np.arange(rows.start, rows.stop)
    form, solver = block.rows.form.take(own), block.solver()

    def run(monomials: Array) -> Array:
        distinct, inverse = np.unique(monomials, axis=0, return_inverse=True)
        solution = block.solve(distinct)
        residuals = block.residuals(solution)[rows].T.reshape(len(distinct), -1, width, 1)
        spreads = np.eye(width) - solver.covariances(solution, form, width)
        cancelled = np.diagonal(spreads, axis1=-2, axis2=-1).min(axis=-1) < _LEAST_SPREAD
        for i in np.flatnonzero(cancelled.any(axis=1)):
            at = cancelled[i]
            residuals[i, at], spread = solver.left_out(distinct[i], own.reshape(-1, width)[at])
            spreads[i, at] = np.where(abs(spread) < _NO_SPREAD, 0.0, spread)
        flat = [x.reshape(len(distinct), -1) for x in (residuals, spreads)]
        return np.hstack(flat)[inverse.ravel()]

    size = count * (1 + width)
    both = core.call(
        Routine("leverages", run, cost=2e4 + 10 * size), [block.rows.monomials], (size,)
    )
    return both[:count].reshape(-1, width, 1), both[count:].reshape(-1, width, width)


def _of_block(
    part: Part, block: BlockTerm, span: Span, residual: Expr, unexplained: Expr, sign: int
) -> Expr:
    products, width = part.products, residual.shape[1]
    batch = span.shape[:-1] if span.residuals.joint else span.shape
    spread = unexplained if sign < 0 else 2 * np.eye(width) - unexplained
    solved = residual / spread if width == 1 else core.inverse(spread) @ residual
    squares = (residual * solved).sum((-2, -1))
    weight, tags = without_scales(span.weight, tag_table(products, block.latents))
    constant = core.broadcast(
        log_weights(products, weight) + block.gaussians[span.factor].extra, span.shape
    ).reshape(-1, width)
    group = block.groups.of_row[span.rows][::width]
    terms = [
        constant.sum(-1),
        -sign * (np.log(spread[:, 0, 0]) if width == 1 else log_det(spread)) / 2,
    ]
    terms.append(core.where(group == 0, -squares / 2, 0.0))
    power = sum(
        (p * np.broadcast_to(t >= 0, span.shape).reshape(-1, width).sum(-1) for p, t in tags),
        0.0 * group,
    )
    for latent, at in zip(block.latents, core.positions_in(block.latents)):
        update = next(u for u in part.updates if u.variable is latent)
        own = np.flatnonzero((group > at.flat[0]) & (group <= at.flat[-1] + 1))
        which = group[own] - 1 - at.flat[0]
        if block.wishart is None:
            statistics: Params = power[own] / update.family.q, squares[own] / 2
        else:
            which, statistics = which // width**2, (1.0, (residual @ solved.mT)[own])
        change = change_in_ratio(update, which, statistics, sign)
        terms.append(change.summed_into(as_expr(own), len(group)))
    return core.add_all(terms).reshape(*batch)


def _of_mean(part: Part, message: BoundedMeanTerm, span: Span, sign: int) -> Expr:
    update = next(u for u in part.updates if u.variable is message.latents[0])
    elements, slope, offset = message.by_row(span.rows)
    flat = slope.equals(0)
    change = change_in_ratio(
        update, elements, (slope**2, -offset / core.where(flat, 1.0, slope)), sign
    )
    constant = log_weights(part.products, span.weight) + message.gaussians[span.factor].extra
    return constant + (change - core.where(flat, offset**2 / 2, 0.0)).reshape(*span.shape)


def pointwise(part: Part, factor: Factor) -> list[Expr] | None:
    """The densities for both signs, or None if the observations cannot be taken one by one."""
    message: Any = next((m for m in part.messages if factor in m.factors), None)
    if isinstance(message, LikelihoodTerm):
        if any(occurrence.index.deps for occurrence in message.placement.occurrences):
            return None
        return [_of_link(part, message, sign) for sign in (-1, 1)]
    spans = [span for span in message.rows.spans if span.factor is factor] if message else []
    if len(spans) != 1 or factor.dist.inner:
        return None
    [span] = spans
    if isinstance(message, BlockTerm):
        leverages = _leverages(message, span.rows, span.shape[-1] if span.residuals.joint else 1)
        return [_of_block(part, message, span, *leverages, sign) for sign in (-1, 1)]
    return None if span.residuals.joint else [_of_mean(part, message, span, s) for s in (-1, 1)]
