"""Replace many rows of a least-squares problem by few."""

from __future__ import annotations

import numpy as np
import scipy

from pymc_conjugate.graph.classes import classify, rank_in_group, row_of_entries
from pymc_conjugate.graph.kernels import Array, Sparse


def packed(matrix: Sparse, kinds: Array) -> tuple[Sparse, Array]:
    """Rows with the same cross-products: each kind's, if they outnumber their columns, by QR.

    Also returns the kind of each new row.
    """
    row = row_of_entries(matrix)
    slot, members = classify(kinds[row], matrix.indices)
    order = np.lexsort((matrix.indices[members], kinds[row[members]]))
    heights = np.bincount(kinds)
    widths = np.bincount(kinds[row[members]], minlength=len(heights))
    local_column, local_row = np.empty(len(order), np.intp), np.empty(len(kinds), np.intp)
    local_column[order] = rank_in_group(widths)
    local_row[np.argsort(kinds, kind="stable")] = rank_in_group(heights)
    columns, first = matrix.indices[members][order], np.cumsum(widths) - widths
    tall = heights > widths
    parts, new_kinds = [matrix[~tall[kinds]]], [kinds[~tall[kinds]]]
    # Kinds of the same width and similar height are padded, and factorised together.
    shape = widths * 64 + np.ceil(np.log2(np.maximum(heights, 1))).astype(int)
    for code in np.unique(shape[tall & (widths > 0)]):
        chosen = tall & (shape == code)
        width, entries = code // 64, chosen[kinds[row]]
        dense = np.zeros((chosen.sum(), heights[chosen].max(), width))
        at = (
            (np.cumsum(chosen) - 1)[kinds[row[entries]]],
            local_row[row[entries]],
            local_column[slot[entries]],
        )
        dense[at] = matrix.data[entries]
        roots = np.linalg.qr(dense, "r")
        indices = np.broadcast_to(
            columns[first[chosen, None, None] + np.arange(width)], roots.shape
        )
        new_kinds.append(np.repeat(np.flatnonzero(chosen), width))
        pointers = np.arange(len(roots) * width + 1) * width
        parts.append(
            scipy.sparse.csr_array(
                (roots.ravel(), indices.ravel(), pointers), (len(pointers) - 1, matrix.shape[1])
            )
        )
    result = scipy.sparse.vstack(parts, "csr")
    result.eliminate_zeros()
    return result, np.concatenate(new_kinds)
