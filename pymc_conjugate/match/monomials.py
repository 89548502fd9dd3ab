"""Products of atoms, identified by a hash so that equal ones merge however they arose."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from pymc_conjugate.graph import Array, Expr, Sparse, core, ops
from pymc_conjugate.graph.classes import rank_in_group
from pymc_conjugate.match.product import ONE, Slot
from pymc_conjugate.match.products import Products

UNIT = np.uint64(0)
"""The empty product."""


def _hash(power: float, atoms: Array) -> Array:
    """Additive in the power where that is a multiple of 1/4, so that x / x comes to nothing."""
    keys = atoms.astype(np.uint64)
    if (4 * power) % 1:
        hashes = pd.util.hash_array(keys ^ np.float64(power).view(np.uint64))
    else:
        hashes = pd.util.hash_array(keys) * np.int64(4 * power).astype(np.uint64)
    return np.where(atoms == ONE, UNIT, hashes)


class Monomials:
    """Remembers how each monomial was made, as an earlier one times a power of an atom."""

    def __init__(self, products: Products) -> None:
        self.products = products
        self.gates: list[Expr] = []
        """Indicators of the branches of switches. Where one is 0, so is any product with it."""
        root = np.array([UNIT])
        self._history = [(root, root, np.array([ONE]), np.zeros(1))]

    def times(self, monomials: Array, slots: Sequence[Slot]) -> Array:
        for power, atoms in slots:
            result = monomials + _hash(power, atoms)
            self._history.append((result, monomials, atoms, np.full(len(atoms), power)))
            monomials = result
        return monomials

    def exponents(self, monomials: Array) -> Sparse:
        """A sparse matrix of the power of each atom in each of `monomials`."""
        made, parent, atom, power = map(np.concatenate, zip(*self._history))
        known, first = np.unique(made, return_index=True)
        rows = np.arange(len(monomials))
        entries = [(np.zeros(0, int),) * 3]
        shape = len(monomials), self.products.atoms.count
        while (going := monomials != UNIT).any():
            rows = rows[going]
            step = first[np.searchsorted(known, monomials[going])]
            entries.append((power[step], rows, atom[step]))
            monomials = parent[step]
        powers, rows, atoms = map(np.concatenate, zip(*entries))
        matrix = scipy.sparse.csr_array((powers * 1.0, (rows, atoms)), shape)
        matrix.eliminate_zeros()
        return matrix

    def evaluate(self, exponents: Sparse) -> Expr:
        """The vector of the monomials whose powers are the rows of `exponents`."""
        values = self._products(exponents)
        if not self.gates:
            return values
        is_gate = self.products.atoms.lookup([(gate, 1.0) for gate in self.gates], 0.0)
        gates = exponents.copy()
        gates.data *= is_gate[gates.indices]
        gates.eliminate_zeros()
        return core.elementwise(ops.GATED, self._products(gates), values)

    def _products(self, exponents: Sparse) -> Expr:
        counts = np.diff(exponents.indptr)
        at = rank_in_group(counts), np.repeat(np.arange(len(counts)), counts)
        atoms = np.full((max(counts.max(initial=0), 1), len(counts)), ONE)
        powers = np.ones(atoms.shape)
        atoms[at], powers[at] = exponents.indices, exponents.data
        return self.products.atoms.evaluate(list(zip(powers, atoms)))
