"""The product form: each element is a constant times powers of *atoms*.

An atom is one element of a variable, or of a node that the form cannot see into. Every
expression has such a form, if only as its own atoms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_conjugate.graph import Array, Shape
from pymc_conjugate.graph.classes import classify
from pymc_conjugate.graph.kernels import unbroadcast

type Slot = tuple[float, Array]  # a power, and the atom that each element raises to it

ONE = 0
"""The atom whose value is 1, for elements that a slot does not involve."""


@dataclass(frozen=True)
class Product:
    """`coefficient` times each slot's power of its atoms. All arrays broadcast to `shape`."""

    shape: Shape
    coefficient: Array
    slots: tuple[Slot, ...] = ()

    def __mul__(self, other: Product) -> Product:
        slots = list(self.slots)
        for power, atoms in other.slots:
            same = next((i for i, (_, a) in enumerate(slots) if _equal(a, atoms)), None)
            if same is not None:
                power += slots.pop(same)[0]
            if abs(power) > 1e-12:
                slots.append((power, atoms))
        shape = np.broadcast_shapes(self.shape, other.shape)
        return Product(shape, self.coefficient * other.coefficient, tuple(slots))

    def __pow__(self, exponent: float) -> Product:
        slots = tuple((round(p * exponent, 12), atoms) for p, atoms in self.slots if exponent)
        return Product(self.shape, self.coefficient**exponent, slots)

    def rearranged(self, shape: Shape, function: Callable[[Array], Array]) -> Product:
        def one(array: Array) -> Array:
            if array.size == 1:
                return array.reshape(())
            return unbroadcast(np.asarray(function(np.broadcast_to(array, self.shape))))

        return Product(shape, one(self.coefficient), tuple((p, one(a)) for p, a in self.slots))

    def classes(self) -> tuple[Array, list[Slot]]:
        """Which elements have the same atoms: each element's class, and each class's slots."""
        if not self.slots:
            return np.zeros((), dtype=np.intp), []
        atoms = np.broadcast_arrays(*[a for _, a in self.slots])
        codes, members = classify(*[a.ravel() for a in atoms])
        slots = [(p, a.ravel()[members]) for (p, _), a in zip(self.slots, atoms)]
        return codes.reshape(atoms[0].shape), slots


def _equal(a: Array, b: Array) -> bool:
    return a is b or bool(np.all(a == b))


def aligned(forms: Sequence[Product]) -> list[tuple[float, list[Array]]]:
    """Slots that serve all of `forms`, with the atoms that each form puts in them."""
    table: dict[tuple[float, int], list[Array]] = {}
    for i, form in enumerate(forms):
        used: dict[float, int] = {}
        for power, atoms in form.slots:
            used[power] = used.get(power, -1) + 1
            table.setdefault((power, used[power]), [np.array(ONE)] * len(forms))[i] = atoms
    return [(power, atoms) for (power, _), atoms in table.items()]


def join(forms: Sequence[Product], positions: Array) -> Product:
    """Elements of several products, by their positions when all are laid end to end."""
    picks = unbroadcast(positions)

    def pick(arrays: Sequence[Array]) -> Array:
        if len(arrays) == 1 and arrays[0].size == 1:
            return arrays[0].reshape(())
        flat = [np.broadcast_to(a, form.shape).ravel() for a, form in zip(arrays, forms)]
        return np.asarray(np.concatenate(flat)[picks])

    slots = tuple((power, pick(atoms)) for power, atoms in aligned(forms))
    return Product(positions.shape, pick([form.coefficient for form in forms]), slots)


def choose(condition: Array, yes: Product, no: Product, shape: Shape) -> Product:
    slots = tuple((power, np.where(condition, *atoms)) for power, atoms in aligned([yes, no]))
    return Product(shape, np.where(condition, yes.coefficient, no.coefficient), slots)
