"""Which element of which latent each row of a likelihood's parameter is, and times what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, as_expr, core, ops
from pymc_conjugate.match import ONE, Product, Products, join, obstacle
from pymc_conjugate.read import quoted
from pymc_conjugate.rules.base import BINOMIAL, Kernel, Params


class Occurrence(NamedTuple):
    """Each row holds element `element` of the latents laid end to end, or one minus it if `flipped`,
    raised to `power`. Rows without a latent have the number just past the last element."""

    element: Expr
    flipped: Expr
    power: Expr

    def oriented(self, statistics: Params, kernel: Kernel) -> Params:
        """The statistics as a family with `kernel` takes them."""
        if kernel != BINOMIAL:
            return statistics
        s, f = statistics if len(statistics) == 2 else (statistics[0], as_expr(0.0))
        return core.where(self.flipped, f, s), core.where(self.flipped, s, f)


@dataclass(frozen=True)
class Placement:
    """A parameter as `multiplier` times the occurrences of latents."""

    occurrences: list[Occurrence]
    multiplier: Product
    exponents: dict[Expr, set[float]]
    overlapping: bool
    """Whether some row has more than one occurrence."""
    scaled: bool
    """Whether some row with a latent has a multiplier other than 1."""
    any_flipped: bool
    any_without: bool


def _is_choice(node: Expr) -> bool:
    return node.op is ops.SELECT or (node.op is ops.WHERE and bool(node.args[0].deps))


def place(products: Products, form: Product, latents: Sequence[Expr]) -> Placement:
    """Raises `Declined` unless the latents appear in `form` as themselves or as one minus that."""
    wanted = frozenset(latents)
    count = sum(z.size for z in latents)
    complements = {products.atoms.complement(z): z for z in latents}
    present = [products.atoms.sources_of(atoms) for _, atoms in form.slots]
    for slot, sources in enumerate(present):
        for source in sources:
            if source.deps & wanted and source not in wanted and source not in complements:
                if _is_choice(source) and len(sources) == 1:
                    return _place_choice(products, form, slot, source, latents)
                raise obstacle(source, source.deps & wanted)
    elements = dict(zip(latents, core.positions_in(latents)))
    used = {source for sources in present for source in sources}
    flips = [c for c in complements if c in used]
    flipped_elements = {c: elements[complements[c]] for c in flips}
    index_of = products.atoms.lookup((elements | flipped_elements).items(), count)
    is_flip = products.atoms.lookup([(c, True) for c in flips], False)
    occurrences, rest = [], []
    exponents: dict[Expr, set[float]] = {z: set() for z in latents}
    hits = np.zeros((), dtype=np.int16)
    for (power, atoms), sources in zip(form.slots, present):
        here = [complements.get(source, source) for source in sources if source.deps & wanted]
        if len(here) < len(sources):
            rest.append((power, np.where(index_of[atoms] < count, ONE, atoms) if here else atoms))
        if here:
            index = np.asarray(index_of[atoms])
            hits = hits + (index < count)
            flipped = is_flip[atoms] if flips else False
            occurrences.append(Occurrence(as_expr(index), as_expr(flipped), as_expr(power)))
            for z in here:
                exponents[z].add(power)
    unscaled = form.coefficient == 1
    for _, atoms in rest:
        unscaled = unscaled & (atoms == ONE)
    none = Occurrence(as_expr(count), as_expr(False), as_expr(1.0))
    overlapping = bool((hits > 1).any())
    return Placement(
        occurrences if overlapping else [reduce(partial(_merged, count), occurrences or [none])],
        Product(form.shape, form.coefficient, tuple(rest)),
        exponents,
        overlapping,
        scaled=bool(((hits > 0) & ~unscaled).any()),
        any_flipped=bool(flips),
        any_without=bool((hits == 0).any()),
    )


def _merged(count: int, old: Occurrence, new: Occurrence) -> Occurrence:
    return Occurrence(*(core.where(new.element < count, *pair) for pair in zip(new, old)))


def _options(node: Expr, leaves: list[Expr], latents: frozenset[Expr]) -> Expr:
    """The positions that `node` picks among `leaves`, to which it adds what it picks from."""
    if _is_choice(node):
        selector = node.args[0] if node.op is ops.WHERE else node.args[1]
        if selector.deps & latents:
            raise Declined("it decides which value is picked", selector.deps & latents)
        if node.op is ops.SELECT:
            return _options(node.args[0], leaves, latents).take(selector)
        return core.where(selector, *(_options(arg, leaves, latents) for arg in node.args[1:]))
    if node.op is ops.MOVE:
        options = [_options(arg, leaves, latents) for arg in node.args]
        return core.move(options, core.positions_of(node))
    leaves.append(node)
    return as_expr(core.positions_in(leaves)[-1])


def _place_choice(
    products: Products, form: Product, slot: int, source: Expr, latents: Sequence[Expr]
) -> Placement:
    """The latent is picked by other variables, as by a change point."""
    power, atoms = form.slots[slot]
    wanted = frozenset(latents)
    others = form.slots[:slot] + form.slots[slot + 1 :]
    tangled = any(s.deps & wanted for _, a in others for s in products.atoms.sources_of(a))
    leaves: list[Expr] = []
    picks: Expr = _options(source, leaves, wanted)
    forms = [products.of(leaf) for leaf in leaves]
    options = join(forms, np.arange(sum(leaf.size for leaf in leaves)))
    raised = products.raised(options, power)
    if tangled or raised is None or (atoms == ONE).any():
        raise Declined(f"it is picked by {quoted(source.deps - wanted)} and also rescaled", wanted)
    menu = place(products, raised, latents)
    if menu.overlapping:
        raise Declined("it multiplies another latent", wanted)
    rows: Array = atoms - products.atoms.of(source).flat[0]
    pick = picks.ravel()[rows]

    def picked(entries: Expr) -> Expr:
        same = not entries.deps and entries.size and (entries.value == entries.value.flat[0]).all()
        if same:
            return as_expr(entries.value.flat[0])
        return core.broadcast(entries, options.shape).take(pick)

    [entry] = menu.occurrences
    outer = Product(form.shape, form.coefficient, others)
    return replace(
        menu,
        occurrences=[Occurrence(*map(picked, entry))],
        multiplier=outer * products.of(picked(products.atoms.expression(menu.multiplier))),
        scaled=menu.scaled or bool(others) or bool((form.coefficient != 1).any()),
    )
