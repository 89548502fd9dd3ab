"""Each unknown's density given the others, far beyond the surrogate's reach.

A likelihood that is not log-concave may give an effect a second mode, or a low plateau that holds
mass because it is wide. Unknowns that share no row are scanned together.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from pymc_conjugate.gaussian.rounds import independent_set
from pymc_conjugate.graph import Array, Sparse
from pymc_conjugate.links.joint import Joint, Setting
from pymc_conjugate.workers import batches

_OUTWARDS = np.concatenate([np.geomspace(1e-4, 4, 18, endpoint=False), np.geomspace(4, 3e4, 48)])
_STEPS = np.concatenate([-_OUTWARDS[::-1], _OUTWARDS])  # in standard deviations
_FAR, _MOST_SCANS = 10.0, 30


def _incidence(joint: Joint) -> list[Sparse]:
    """For the Gaussian rows and then each piece, which unknowns each row has."""
    form = joint.gaussian
    found = [joint.gaussian.pattern(joint.size) != 0]
    for piece in joint.pieces:
        used = scipy.sparse.csr_array((len(piece), len(form.column)))
        used = sum((abs(design.matrix(len(form.column))) for design in piece.designs), used)
        found.append(replace(form, matrix=used).pattern(joint.size) != 0)
    return found


def _unconnected(incidence: list[Sparse], columns: Array) -> Iterator[Array]:
    left = np.isin(np.arange(incidence[0].shape[1]), columns)
    rows = scipy.sparse.vstack(incidence, "csr")
    joined = (rows.T @ rows).tocoo()
    for _ in range(_MOST_SCANS):
        among = left[joined.row] & left[joined.col]
        chosen, _ = independent_set(joined.row[among], joined.col[among], left)
        yield np.flatnonzero(chosen)
        left &= ~chosen
        if not left.any():
            break


def far_share(joint: Joint, setting: Setting, draws: Array, columns: Array) -> float:
    """For the unknowns `columns`, the largest share of any one's mass that is far from its `draws`."""
    centre = draws.mean(axis=1, keepdims=True)
    widths = draws.std(axis=1, keepdims=True)
    incidence, largest = _incidence(joint), 0.0
    for own in _unconnected(incidence, columns):
        by_unknown, logs = [rows[:, own].T for rows in incidence], []
        for some in batches(len(_STEPS), joint.width, 0):
            unknowns = centre.repeat(some.stop - some.start, axis=1)
            unknowns[own] += widths[own] * _STEPS[some]
            terms = (
                np.nan_to_num(x, nan=-1e300, posinf=-1e300) for x in joint.by_row(setting, unknowns)
            )
            logs.append(sum(rows @ x for rows, x in zip(by_unknown, terms)))
        masses = scipy.special.softmax(np.hstack(logs) + np.log(np.gradient(_STEPS)), axis=1)
        largest = max(largest, masses[:, abs(_STEPS) > _FAR].sum(axis=1).max())
    return largest
