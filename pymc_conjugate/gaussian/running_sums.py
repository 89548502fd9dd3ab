"""Write long sums of unknowns in their running sums, which keeps a design sparse."""

import numpy as np
import scipy.sparse

from pymc_conjugate.graph.kernels import Sparse
from pymc_conjugate.match.affine import LongSum

_QUICK_AS_DENSE = 200  # unknowns


def _running_sums(found: LongSum, size: int) -> Sparse:
    """The change of unknowns after which each is a running sum: old = (new - previous) / weight."""
    scale = np.ones(size)
    scale[found.columns] = 1 / found.weights
    later = found.columns[found.follows]
    earlier = found.columns[np.flatnonzero(found.follows) - 1]
    previous = scipy.sparse.csr_array((scale[later], (later, earlier)), (size, size))
    return scipy.sparse.diags_array(scale, format="csr") - previous


class Changes:
    """The changes of unknowns so far, whose product `basis` stays triangular in some order.

    With hyperparameters, an unknown may take a second one, as in a sum of sums, if both run forwards
    and have weights that are alike. Weights of very different sizes cost digits.
    """

    def __init__(
        self, size: int, basis: Sparse | None, allowed: bool, has_hyperparameters: bool
    ) -> None:
        self.basis, self._has_hyperparameters = basis, has_hyperparameters
        self.summable, self._is_changed = np.full(size, allowed), np.zeros(size, bool)

    def consider(self, found: LongSum) -> None:
        columns, decades = found.columns, np.ptp(np.log10(abs(found.weights)))
        runs_forwards = (np.diff(columns) > 0)[found.follows[1:]].all()
        may_repeat = self._has_hyperparameters and runs_forwards and decades < 2
        if self._is_changed[columns].any() and not may_repeat:
            self.summable[columns[self._is_changed[columns]]] = False
        elif self._has_hyperparameters and decades > 6 and len(columns) < _QUICK_AS_DENSE:
            self.summable[columns] = False
        else:
            change = _running_sums(found, len(self.summable))
            self.basis = change if self.basis is None else self.basis @ change
            self.summable[columns] = may_repeat & ~self._is_changed[columns]
            self._is_changed[columns] = True
