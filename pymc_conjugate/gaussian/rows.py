"""Gaussian factors as the rows of one least-squares problem.

Each factor is a set of residuals with a `deviation` that is affine in the latents and a `weight`,
which is one over its standard deviation. Its log density is

    Σ (log weight - log(2π) / 2) - Σ (weight × deviation)² / 2.

The first sum goes into `log_constant`, and each product in the second is a row A u + o of `form`.
The unknowns u need not be the latents' own elements: a centred latent is measured from its prior
mean, a zero-sum one has a dimension fewer, and a long sum is written in its running sums. `values`
maps them back, and multiplies volumes by exp(`log_jacobian`).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy

from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.running_sums import Changes
from pymc_conjugate.gaussian.wishart import wishart_whitening
from pymc_conjugate.graph import Array, Expr, Point, Shape, Sparse, Value, core, ops
from pymc_conjugate.graph.classes import classify, row_hashes, row_of_entries
from pymc_conjugate.graph.special import LOG_2PI
from pymc_conjugate.match import ONE, AffineForm, Product, Products, obstacle, stack, total
from pymc_conjugate.match.affine import Affine, LongSum
from pymc_conjugate.match.monomials import UNIT, Monomials
from pymc_conjugate.read import Factor, conditions, quoted, refuse, within
from pymc_conjugate.rules.gaussian import Gaussian, Residuals, as_gaussian, zero_sum_axes

_DEEPEST_SHIFT, _MOST_TOTALS = 4, 4


class Span(NamedTuple):
    """The rows of one array of residuals, and the factor by which each was standardised."""

    factor: Factor
    residuals: Residuals
    rows: slice
    shape: Shape
    weight: Product
    extra: Value


@dataclass(frozen=True)
class Rows:
    """Standardised residuals and the latents themselves, as forms in the same unknowns.

    The forms' monomials are positions in the vector `monomials`. A feature of `form` may also
    hold one element of a scale latent, its `tag`, raised to its `power`; those are set to 1.
    """

    form: AffineForm
    tag: Array
    power: Array
    size: int
    monomials: Expr
    log_constant: Expr
    """The factors' normalising constants, with the scale latents set to 1."""
    scale_powers: Array
    """The power of each element of the scale latents in those constants."""
    values: dict[Expr, AffineForm]
    columns: dict[Expr, slice]
    log_jacobian: float
    spans: list[Span]
    basis: Sparse
    scales: Sequence[Expr]
    wishart: Expr | None
    """The scale latent, if it is a precision matrix."""
    predictors: Sequence[AffineForm] = ()
    """Other affine expressions that were asked for."""
    totals: Array = field(default_factory=lambda: np.zeros(0, int))
    """If there are predictors, the few rows that each sum a whole latent. They are left long."""

    def only_span(self, factor: Factor) -> Span | None:
        """That of a factor whose observations are its rows."""
        spans = [span for span in self.spans if span.factor is factor]
        return spans[0] if len(spans) == 1 and not factor.dist.inner else None

    def latents_at(self, monomials: Array, unknowns: Array) -> Point:
        """For unknowns with draws last, and a last row of ones."""
        point = {}
        for x, form in self.values.items():
            own = unknowns[self.columns[x]]
            flat = own if x in self._plain else form.evaluate(monomials, unknowns)
            point[x] = flat.T.reshape(unknowns.shape[1], *x.shape)
        return point

    def unknowns_of(self, point: Point) -> Array:
        """The reverse of `latents_at`, where the latents are their own unknowns."""
        flat = [point[x].reshape(-1, x.size).T for x in self.columns]
        return np.vstack([*flat, np.ones(flat[0].shape[1])])

    def near(self, values: Mapping[Expr, Array]) -> Array:
        """Unknowns at which each latent has one of `values` if it is its own unknown, and else
        its prior mean."""
        unknowns = np.append(np.zeros(self.size), 1.0)
        for x in self._plain:
            unknowns[self.columns[x]] = values[x].ravel()
        return unknowns

    @cached_property
    def _plain(self) -> set[Expr]:
        """The latents that are their own unknowns."""
        return {
            x
            for x, form in self.values.items()
            if np.array_equal(form.column[form.matrix.indices], np.r_[self.columns[x]])
            and form.matrix.nnz == len(form)
            and (form.matrix.data == 1).all()
            and not form.monomial.any()
        }


def readings(factors: Iterable[Factor]) -> dict[Factor, Gaussian]:
    return {f: gaussian for f in factors if (gaussian := as_gaussian(f.value, f.dist))}


def _differences(length: int) -> Sparse:
    """A sparse basis of the vectors that sum to zero. Its Gram determinant is `length`."""
    return scipy.sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(length, length - 1))


def unknowns_shape(latent: Factor) -> Shape:
    shape = latent.value.shape
    free = latent.value.ndim - zero_sum_axes(latent.dist)
    return *shape[:free], *(n - 1 for n in shape[free:])


def _embedding(latent: Factor) -> tuple[Sparse, float]:
    """The latent's elements in terms of its unknowns, and the log volume of that map."""
    shape, axes = latent.value.shape, zero_sum_axes(latent.dist)
    if not axes:
        return scipy.sparse.eye_array(latent.size, format="csr"), 0.0
    parts = [scipy.sparse.eye_array(int(np.prod(shape[:-axes]))), *map(_differences, shape[-axes:])]
    matrix = reduce(scipy.sparse.kron, parts).tocsr()
    return matrix, sum(matrix.shape[1] / max(n - 1, 1) * np.log(n) / 2 for n in shape[-axes:])


def _is_total(residuals: Residuals) -> bool:
    total = residuals.deviation
    while total.op in (ops.SUBTRACT, ops.MOVE) and total.size == total.args[0].size == 1:
        total = total.args[0]
    return total.op is ops.SUM and total.size == residuals.scale.size == 1 and not residuals.joint


class _Builder:
    def __init__(
        self, gaussians: Mapping[Factor, Gaussian], latents: Sequence[Factor], scales: Sequence[Factor],
        products: Products, shift: bool, keeps_totals: bool,
    ) -> None:  # fmt: skip
        self.gaussians = gaussians
        self.latents = latents
        self.scales = [f.value for f in scales]
        self.matrices = [f.value for f in scales if f.dist.event_ndim == 2]
        self.products, self.shift, self.keeps_totals = products, shift, keeps_totals
        self.embeddings = [_embedding(latent) for latent in latents]
        ends = np.cumsum([0, *(matrix.shape[1] for matrix, _ in self.embeddings)])
        self.columns = {f.value: slice(a, b) for f, a, b in zip(latents, ends, ends[1:])}
        self.size = int(ends[-1])
        residuals = (r for gaussian in gaussians.values() for r in gaussian.residuals)
        parents = frozenset().union(*(r.deviation.deps | r.scale.deps for r in residuals))
        self.has_hyperparameters = bool(parents - {*self.columns, *self.scales})
        """Then it is factorised very often. Otherwise its unknowns are part of a stored format."""
        self.monomials, self.totals = Monomials(products), list[int]()

    def forms(
        self, basis: Sparse | None, summable: Array
    ) -> tuple[Affine, list[AffineForm], list[Span]]:
        affine = Affine(self.monomials, self.columns, summable, thorough=self.has_hyperparameters)
        depth = dict.fromkeys(self.columns, 0)
        for latent, (embedding, _) in zip(self.latents, self.embeddings):
            x, columns = latent.value, self.columns[latent.value]
            if basis is None:
                matrix = embedding
                column = np.arange(columns.start, columns.stop)
            else:
                matrix = embedding @ basis[columns]
                column = np.arange(self.size)
            affine.forms[x] = AffineForm(matrix, column, np.full(len(column), UNIT))
            # Measured from its prior mean, a latent whose scale nears zero loses no digits.
            mean = self.gaussians[latent].mean if self.shift else None
            if mean is not None and latent.parents and not mean.deps & set(self.scales):
                level = 1 + max([depth[v] for v in mean.deps if v in depth], default=0)
                if level <= _DEEPEST_SHIFT and (mean.deps or mean.value.any()):
                    depth[x] = level
                    affine.forms[x] += affine.broadcast(mean, x.shape)
        forms, spans, start, self.totals = [], [], 0, []
        for factor, gaussian in self.gaussians.items():
            for residuals in gaussian.residuals:
                if self.keeps_totals and _is_total(residuals) and len(self.totals) < _MOST_TOTALS:
                    affine.as_it_is(residuals.deviation)
                    self.totals.append(start)
                form, weight = self._standardised(factor, residuals, affine)
                forms.append(form)
                at = slice(start, start + len(form))
                spans.append(Span(factor, residuals, at, weight.shape, weight, gaussian.extra))
                start += len(form)
        return affine, forms, spans

    def _standardised(
        self, factor: Factor, residuals: Residuals, affine: Affine
    ) -> tuple[AffineForm, Product]:
        deviation, scale, products = residuals.deviation, residuals.scale, self.products
        matrices = self.matrices
        if not residuals.normalised and not (deviation.deps | scale.deps) & set(matrices):
            matrices = []
        if residuals.joint and not matrices:
            whitening = core.inverse(core.cholesky(scale)) * np.tri(scale.shape[-1])
            whitened = core.matmul(whitening, deviation.reshape(*deviation.shape, 1))
            weight = products.of(np.diagonal(whitening, axis1=-2, axis2=-1))  # type: ignore[arg-type]
            return affine.of(whitened), replace(weight, shape=whitened.shape[:-1])
        if matrices and not (residuals.joint and matrices[0] in scale.deps):
            raise Declined(f"it is not the precision of '{factor.name}'", matrices)
        with np.errstate(all="ignore"):
            if matrices:
                weight = wishart_whitening(products, scale, matrices[0])
            else:
                weight = products.of(scale) ** -1
        shape = np.broadcast_shapes(deviation.shape, weight.shape)
        bad = ~((weight.coefficient > 0) & (weight.coefficient < np.inf))
        if bad.any() and products.has_positive_atoms(weight):
            with np.errstate(all="ignore"):
                values = 1 / weight.coefficient
                bad = np.broadcast_to(bad, shape)
            refuse(factor, "multiplier of the scale", "positive and finite", values, bad)
        return affine.times(deviation, weight, shape), replace(weight, shape=shape)


def _require_plain(products: Products, atoms: Array, scales: Sequence[Expr]) -> None:
    for source in products.atoms.sources_of(atoms) if scales else ():
        if source not in scales and source.deps & set(scales):
            raise obstacle(source, source.deps & set(scales))


def without_scales(weight: Product, tag_of: Array) -> tuple[Product, list[tuple[float, Array]]]:
    """`weight` with the scale latents set to 1, and the power and tags of each slot."""
    tags = [(power, np.asarray(tag_of[atoms])) for power, atoms in weight.slots]
    own = zip(weight.slots, (tag for _, tag in tags))
    slots = [(p, np.where(tag >= 0, ONE, atoms)) for (p, atoms), tag in own if (tag < 0).any()]
    return replace(weight, slots=tuple(slots)), tags


def tag_table(products: Products, scales: Sequence[Expr]) -> Array:
    """For each atom, its position among the elements of `scales`, or -1."""
    return products.atoms.lookup(zip(scales, core.positions_in(scales)), -1)


def log_weights(products: Products, weight: Product) -> Expr:
    """Each row's log normalising constant."""
    if (weight.coefficient < 0).any():
        return np.log(products.atoms.expression(weight)) - LOG_2PI / 2
    fixed, varying = products.atoms.log_terms(weight)
    return varying + (fixed - LOG_2PI / 2)


def _constants(builder: _Builder, spans: list[Span]) -> tuple[Expr, Array]:
    products, scales = builder.products, builder.scales
    eliminated = {*builder.columns, *scales}
    terms, powers = [], np.zeros(sum(z.size for z in scales) + 1)
    for span in spans:
        for _, atoms in span.weight.slots:
            _require_plain(products, atoms, scales)
        if span.residuals.normalised:
            weight, tags = without_scales(span.weight, tag_table(products, scales))
            terms.append(total(products, log_weights(products, weight), span.shape))
            for power, tag in tags if scales else ():
                np.add.at(powers, np.broadcast_to(tag, span.shape).ravel(), power)
    for factor, gaussian in builder.gaussians.items():
        holds = conditions(factor, products.is_positive, support=False)
        terms += [total(products, gaussian.extra), *within(factor, holds)]
    constant = core.add_all(terms)
    if tangled := constant.deps & eliminated:
        raise Declined(f"a normalising constant depends on {quoted(tangled)}", tangled)
    return constant, powers[:-1]


def _numbered(
    builder: _Builder, forms: list[AffineForm]
) -> tuple[list[AffineForm], Expr, Array, Array]:
    """Number the monomials, after taking the scale latents out of those of the first form."""
    hashes = np.concatenate([[UNIT], *(form.monomial for form in forms)])
    which, members = classify(hashes)
    exponents = builder.monomials.exponents(hashes[members])
    _require_plain(builder.products, exponents.indices, builder.scales)
    tags = tag_table(builder.products, builder.scales)[exponents.indices]
    rows = row_of_entries(exponents)[tags >= 0]
    if len(np.unique(rows)) < len(rows):
        why = "it multiplies another scale, or another of its own elements"
        raise Declined(why, builder.scales)
    tag, power = np.full(len(members), -1), np.zeros(len(members))
    tag[rows], power[rows] = tags[tags >= 0], exponents.data[tags >= 0]
    exponents.data[tags >= 0] = 0
    exponents.eliminate_zeros()
    number, members = classify(row_hashes(exponents, exponents.data))
    parts = np.split(which[1:], np.cumsum([len(form.monomial) for form in forms])[:-1])
    numbered = [replace(form, monomial=number[part]) for form, part in zip(forms, parts)]
    return numbered, builder.monomials.evaluate(exponents[members]), tag[parts[0]], power[parts[0]]


def build_rows(
    gaussians: Mapping[Factor, Gaussian],
    latents: Sequence[Factor],
    scales: Sequence[Factor],
    products: Products,
    plain: bool = False,
    basis: Sparse | None = None,
    predictors: Sequence[Expr] = (),
) -> Rows:
    """The rows of `gaussians`, in unknowns chosen to keep them sparse and accurate.

    With `plain` the unknowns are the latents' own elements. Given a `basis`, they are those of
    the earlier rows that it came from.
    """
    builder = _Builder(
        gaussians, latents, scales, products, not plain, keeps_totals=bool(predictors)
    )
    if builder.matrices and len(scales) > 1:
        raise Declined("it shares its Gaussian terms with another scale", builder.scales)
    allowed = basis is None and not plain and not builder.matrices
    changes = Changes(builder.size, basis, allowed, builder.has_hyperparameters)
    while True:
        try:
            affine, forms, spans = builder.forms(basis := changes.basis, changes.summable)
            asked = [affine.of(node).pruned() for node in predictors]
            break
        except LongSum as found:
            changes.consider(found)
    empty = AffineForm(scipy.sparse.csr_array((0, 0)), np.zeros(0, int), np.zeros(0, np.uint64))
    form = stack([empty, *forms])
    form.matrix.sum_duplicates()
    form.matrix.eliminate_zeros()
    if not all(np.isfinite(own.matrix.data).all() for own in (form, *asked)):
        raise Declined("its design is not finite", builder.columns)
    values = [affine.forms[latent.value].pruned() for latent in latents]
    (form, *values), monomials, tag, power = _numbered(builder, [form.pruned(), *values, *asked])
    log_jacobian = sum(volume for _, volume in builder.embeddings)
    if basis is not None:  # which is triangular, in some order of the unknowns
        log_jacobian += np.log(np.abs(basis.diagonal())).sum()
    else:
        basis = scipy.sparse.eye_array(builder.size, format="csr")
    return Rows(
        form, tag, power, builder.size, monomials, *_constants(builder, spans),
        dict(zip(builder.columns, values)), builder.columns, log_jacobian, spans, basis,
        builder.scales, next(iter(builder.matrices), None), values[len(latents) :],
        np.array(builder.totals, int),
    )  # fmt: skip
