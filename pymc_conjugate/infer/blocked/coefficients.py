"""Update each coefficient's own indicator or scale, with the coefficient integrated out.

Each element chooses among some options in proportion to their densities, by adding Gumbel noise to
their logarithms and taking the largest.
"""

from typing import NamedTuple

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate.labels import states_of
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import Rows
from pymc_conjugate.gaussian.variances import Variances, chosen_in_turn
from pymc_conjugate.graph import Array, Expr, Point, Program, Rng, core
from pymc_conjugate.infer.blocked.conditional import Conditional
from pymc_conjugate.infer.blocked.moves import BlockMove, chains_of
from pymc_conjugate.match.elements import Elements
from pymc_conjugate.read import Factor

_OTHERS, _STRIDE = 2, 1.5  # options for a scale beside its present value, and their spread in logs
_MOST_PASSES = 8


class Coefficients(NamedTuple):
    """b = z × `multiplier`, where z ~ Normal(0, `sigma`). Each element of either vector depends on
    no other element of `factor`'s variable. `rows` have b in place of z, and no prior for it."""

    factor: Factor
    z: Expr
    sigma: Expr
    multiplier: Expr
    rows: Rows


class Options:
    """A discrete element has all its states. A scale has its present value and a few others, all of
    which could equally have been drawn around a point that is itself drawn around that value."""

    def __init__(self, own: Coefficients) -> None:
        factor, self.variable = own.factor, own.factor.value
        self.root = Program([own.sigma * own.multiplier])
        x = factor.value
        self.scale = Conditional([factor], [factor.logp], x.size) if x.dtype.kind == "f" else None
        self.states = range(0) if self.scale else states_of(factor)
        prior = Elements([factor.logp], {x: core.positions_in([x])[0]}, factor.network.ranges)
        self._priors = Program([prior.by_unit({x: k}) for k in self.states])
        programs = [self.root, self.scale.program if self.scale else self._priors]
        self.count = len(self.states) or 1 + _OTHERS
        self.cost = self.count * (sum(p.cost for p in programs) + 5 * costs.DRAW * x.size)
        self.calls = self.count * (20 + sum(len(p.computed) for p in programs))

    def _with_priors(self, state: Point, rng: Rng) -> list[tuple[Array, Array]]:
        x, scale = self.variable, self.scale
        if scale is None:
            values = (np.full((1, *x.shape), k, x.dtype) for k in self.states)
            return list(zip(values, self._priors.unspread(state)))
        given, now = scale.given(state), scale.coordinates(state)
        centre, *others = _STRIDE * rng.standard_normal((self.count, *now.shape))
        places = [now, *(now + centre + own for own in others)]
        return [(scale.values(given, own)[x], scale.log_density(given, own)) for own in places]

    def drawn(self, state: Point, rng: Rng) -> tuple[Array, Array, Array]:
        """Their values, the prior standard deviations of b, and their noisy log priors. Each has
        axes (chain, element, option)."""
        x = self.variable
        shape = chains_of(state), x.size, self.count
        values = np.empty(shape, x.dtype)
        roots = np.empty(shape)
        scores = rng.gumbel(size=shape)
        for k, (own, prior) in enumerate(self._with_priors(state, rng)):
            values[..., k] = own.reshape(-1, x.size)
            [roots[..., k]] = self.root.unspread(state | {x: own})
            scores[..., k] += prior
        return values, roots, scores

    def taking(self, state: Point, values: Array, chosen: Array) -> Point:
        new = np.take_along_axis(values, chosen[..., None], axis=2)
        return state | {self.variable: new.reshape(-1, *self.variable.shape)}


class IndicatorMove(BlockMove):
    """With the whole block integrated out, which must be drawn next."""

    def __init__(self, own: Coefficients) -> None:
        self.options = Options(own)
        self.solver = Variances(own.rows, own.z)
        self.variables, self.width = [own.factor.value], self.solver.width
        self.cost = self.solver.cost + self.options.cost
        self.calls = 60 + 25 * own.z.size + self.options.calls

    def step(self, state: Point, rng: Rng) -> tuple[Point, None]:
        values, roots, scores = self.options.drawn(state, rng)
        now = self.options.root(state, len(values))[0] ** 2
        changes, scores = (x.transpose(1, 2, 0).copy() for x in (roots**2 - now[..., None], scores))
        chosen = chosen_in_turn(*self.solver.given(state, now), changes, scores)
        return self.options.taking(state, values, chosen.T), None


class CoefficientMove(BlockMove):
    """For many coefficients: each is integrated out alone, and drawn again. It goes through them as
    often as `budget` allows. Raises `Declined` unless all the rows have the same noise."""

    def __init__(self, own: Coefficients, budget: float) -> None:
        self.own, self.options, rows = own, Options(own), own.rows
        self._form = form = rows.form.restricted(np.r_[rows.columns[own.z]], with_offset=False)
        if np.ptp(form.monomial) or rows.size != sum(x.size for x in rows.columns):
            raise Declined("its rows have noise of their own")
        self._design = form.at_setting(np.ones(rows.monomials.size), own.z.size)[:, :-1].tocsc()
        self._setting = Program([rows.monomials, own.multiplier])
        self._sigma = Program([own.sigma])
        self.variables = [own.factor.value, own.z]
        each = self.options.cost + 2 * costs.PASS * self._design.nnz
        self.passes = int(np.clip(budget / each, 1, _MOST_PASSES))
        self.cost, self.calls = self.passes * each, 40 + self.passes * (20 + self.options.calls)
        self.width = max(len(rows.form), self.options.count * own.z.size)

    def step(self, state: Point, rng: Rng) -> tuple[Point, None]:
        from pymc_conjugate.gaussian import kernels  # only now is Numba worth loading

        _, z, _, _, rows = self.own
        chains = chains_of(state)
        design = self._design
        monomials, multiplier = self._setting(state, chains)
        b = state[z].reshape(chains, -1) * multiplier
        unknowns = rows.unknowns_of(state | {z: b})
        residuals = rows.form.evaluate(monomials.T, unknowns).T.copy()
        units = monomials[:, self._form.monomial[0]]
        columns = (design.indptr, design.indices, design.data)
        for _ in range(self.passes):
            values, roots, scores = self.options.drawn(state, rng)
            orders = rng.permuted(np.tile(np.arange(z.size), (chains, 1)), axis=1)
            each = zip(units, residuals, b, roots, scores, orders, rng.standard_normal(b.shape))
            chosen, white = zip(*(kernels.redraw_coefficients(*columns, *own) for own in each))
            state = self.options.taking(state, values, np.array(chosen))
        return state | {z: (self._sigma(state, chains)[0] * white).reshape(-1, *z.shape)}, None
