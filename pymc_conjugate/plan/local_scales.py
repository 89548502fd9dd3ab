"""Moves for a variable that scales some coefficients, or switches them off."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm

from pymc_conjugate.eliminate import BlockTerm
from pymc_conjugate.errors import Declined
from pymc_conjugate.gaussian.rows import build_rows
from pymc_conjugate.gaussian.variances import gain
from pymc_conjugate.graph import Expr, Program, as_expr, core, ops
from pymc_conjugate.graph.origins import NONE, origins
from pymc_conjugate.infer.blocked.coefficients import CoefficientMove, Coefficients, IndicatorMove
from pymc_conjugate.infer.blocked.conditional import Conditional
from pymc_conjugate.infer.blocked.rescaling import RescalingMove
from pymc_conjugate.infer.target import SMALL
from pymc_conjugate.plan.structure import Structure
from pymc_conjugate.read import Factor
from pymc_conjugate.rules.gaussian import Gaussian

_MOST_UNKNOWNS = 100  # in a dense system


def _scaled(z: Expr, densities: Sequence[Expr]) -> Expr:
    """The last product of `z` and other variables through which alone `densities` depend on it."""
    users: dict[Expr, list[Expr]] = {}
    for node in core.nodes(densities, skip=lambda node: z not in node.deps):
        for arg in node.args:
            users.setdefault(arg, []).append(node)
    node = z
    while len(users.get(node, ())) == 1 and node not in densities:
        [user] = users[node]
        is_product = user.op is ops.MULTIPLY or (user.op is ops.DIVIDE and node is user.args[0])
        is_linear = is_product and sum(z in arg.deps for arg in user.args) == 1
        is_reshape = user.op is ops.MOVE and user.positions is None
        if user.size != z.size or not (is_linear or is_reshape):
            break
        node = user
    return node


def _multiplier(product: Expr, z: Expr) -> Expr:
    return core.replaced(product, {z: as_expr(np.ones(z.shape))})


def centred(factor: Factor, units: int, structure: Structure) -> Iterator[Conditional]:
    """For a variable in the s of a product s z, which is then held while z follows."""
    x = factor.value
    for prior in (f for f in structure.free if f.size >= x.size and f is not factor):
        z = prior.value
        if z.dtype.kind != "f" or prior.dist.event_ndim or not prior.keeps_support:
            continue
        product = _scaled(z, [child.logp for child in structure.children[z]])
        if x in product.deps and product is not z:
            held = core.variable(z.name, product.value)
            scale = _multiplier(product, z)
            new = {z: (held / scale).reshape(*z.shape)}
            blanket = structure.blanket([x, z])
            densities = [core.replaced(f.logp, new | {product: held}) for f in blanket]
            with suppress(Declined):
                yield Conditional(
                    [factor], [*densities, -np.log(abs(scale))], units, {held: product}, new
                )


def _moved_only(node: Expr) -> Expr:
    while node.op is ops.MOVE and len(node.args) == 1:
        node = node.args[0]
    return node


def rescalings(structure: Structure) -> Iterator[RescalingMove]:
    """For each two vectors on which their children depend only through their product."""
    owner = structure.network.owner
    graph = core.nodes([factor.logp for factor in structure.factors], lambda node: not node.deps)
    for product in (node for node in graph if node.op.bilinear):
        up, down = sides = [*map(_moved_only, product.args)]
        if up is down or not all(
            x in owner and x.dtype.kind == "f" and x.size > SMALL for x in sides
        ):
            continue
        priors = [owner[up], owner[down]]
        stand_in = core.variable("product", product.value)
        children = (f for f in structure.blanket(sides) if f not in priors)
        is_plain = all(f.keeps_support and not f.dist.event_ndim for f in priors)
        if is_plain and all(
            core.replaced(f.logp, {product: stand_in}).deps.isdisjoint(sides) for f in children
        ):
            yield RescalingMove(up, down, [factor.logp for factor in priors])


def _in_terms_of(gaussian: Gaussian, changes: dict[Expr, Expr]) -> Gaussian:
    residuals = [
        r._replace(deviation=core.replaced(r.deviation, changes)) for r in gaussian.residuals
    ]
    return gaussian._replace(residuals=residuals, mean=None)


def _coefficients(factor: Factor, block: BlockTerm, structure: Structure) -> Coefficients | None:
    """If each element of the variable only sets the prior variance of one of the block's latents."""
    x, owner = factor.value, structure.network.owner
    if not set(structure.children[x]) <= set(block.factors):
        return None
    for z in (z for z in block.variables if z.size == x.size and owner[z].dist.key is pm.Normal):
        mu, sigma = owner[z].dist.params
        others = [f for f in block.factors if f.value is not z]
        product = _scaled(z, [r.deviation for f in others for r in block.gaussians[f].residuals])
        sigma = sigma.broadcast_to(z.shape).ravel()
        multiplier = _multiplier(product, z).ravel()
        low, high, is_defined = structure.network.ranges.of(mu)
        own = origins([root := sigma * multiplier], {x: core.positions_in([x])[0]}).get(root, NONE)
        if is_defined and low.value == high.value == 0 and np.array_equal(own, np.arange(x.size)):
            plain = {product: z.reshape(*product.shape)}
            gaussians = {f: _in_terms_of(block.gaussians[f], plain) for f in others}
            gaussians[owner[z]] = Gaussian([], proper=False)
            rows = build_rows(
                gaussians, [owner[v] for v in block.variables], [], block.products, True
            )
            if x not in rows.monomials.deps | rows.log_constant.deps:
                return Coefficients(factor, z, sigma, multiplier, rows)
    return None


def _agrees(move: IndicatorMove, block: BlockTerm) -> bool:
    """With the block's own integral, which keeps its digits where the columns are collinear."""
    [x] = move.variables
    integral = Program([block.log_base])
    options = move.options
    point = {v: v.value[None] for v in (*integral.inputs, *options.root.inputs)}
    now = options.root(point, 1)[0] ** 2
    s, q = move.solver.given(point, now)
    for j in (0, x.size - 1):
        other = point | {x: point[x].copy()}
        other[x].flat[j] = options.states[int(point[x].flat[j] == options.states[0])]
        ours, _ = gain((options.root(other, 1)[0] ** 2 - now)[:, j], s[:, j, j], q[:, j])
        theirs = integral(other, 1)[0] - integral(point, 1)[0]
        if not abs(ours - theirs) < 1e-4 + 1e-7 * abs(theirs):
            return False
    return True


def by_coefficient(
    factor: Factor, block: BlockTerm, structure: Structure
) -> IndicatorMove | CoefficientMove | None:
    """The few scales of a small block are more quickly moved given their coefficients."""
    is_small, is_scale = block.rows.size <= _MOST_UNKNOWNS, not factor.is_discrete
    if is_scale and (is_small or factor.transform_name != "log"):
        return None
    with suppress(Declined, np.linalg.LinAlgError):
        if own := _coefficients(factor, block, structure):
            if not is_small:
                return CoefficientMove(own, 3 * block.gaussian.plan().solver.cost)
            return move if _agrees(move := IndicatorMove(own), block) else None
    return None
