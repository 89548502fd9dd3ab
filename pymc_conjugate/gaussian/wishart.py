"""Recognise a covariance as a scalar times the inverse of a Wishart latent."""

import numpy as np

from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, core, ops
from pymc_conjugate.match import Product, Products, join


def _squared_root(node: Expr) -> Expr | None:
    """X, if `node` is cholesky(X) times its own transpose."""
    if node.op is not ops.MATMUL:
        return None
    root, transposed = node.args
    if root.op is not ops.CHOLESKY or transposed.op is not ops.MOVE or transposed.args != (root,):
        return None
    if (core.positions_of(transposed) == core.positions_in([root])[0].mT).all():
        return root.args[0]
    return None


def _peel(products: Products, matrix: Expr, latent: Expr) -> tuple[Product, Array, int]:
    """`matrix` as a scalar times one of the latent's matrices or its inverse.

    Returns the scalar, which of the matrices, and -1 for the inverse or else 1.
    """
    refusal = Declined("the precision is not a scalar multiple of it", [latent])
    form, size = products.of(matrix), latent.shape[-1]
    sources = [products.atoms.sources_of(atoms) for _, atoms in form.slots]
    own = [i for i, found in enumerate(sources) if any(latent in s.deps for s in found)]
    if len(own) != 1 or matrix.shape[-1] != size or form.slots[own[0]][0] != 1:
        raise refusal
    atoms = np.broadcast_to(form.slots[own[0]][1], form.shape)
    source, *more = products.atoms.sources_of(atoms)
    if more or source.shape[-2:] != (size, size):
        raise refusal
    which, entry = np.divmod(atoms - products.atoms.of(source).flat[0], size * size)
    layout = np.arange(size * size).reshape(size, size)
    rest = Product(form.shape, form.coefficient, form.slots[: own[0]] + form.slots[own[0] + 1 :])
    scalars = np.broadcast_arrays(which, rest.coefficient, *(a for _, a in rest.slots))
    whole = (entry == layout).all() or (entry == layout.T).all()
    if not whole or which.min(initial=0) < 0 or any((a != a[..., :1, :1]).any() for a in scalars):
        raise refusal
    scalar = rest.rearranged(form.shape[:-2], lambda a: a[..., 0, 0])
    which = which[..., 0, 0]
    if source is latent:
        return scalar, which, 1
    inner = source.args[0] if source.op is ops.INVERSE else _squared_root(source)
    if inner is None:
        raise refusal
    sign = -1 if source.op is ops.INVERSE else 1
    inner_scalar, inner_which, inner_sign = _peel(products, inner, latent)
    inner_which = np.broadcast_to(inner_which, inner.shape[:-2]).ravel()[which]
    return scalar * join([inner_scalar], np.asarray(which)) ** sign, inner_which, sign * inner_sign


def wishart_whitening(products: Products, covariance: Expr, latent: Expr) -> Product:
    """What standardises residuals when the latent is the identity matrix.

    The latent's first entry stands in the product for the whole matrix, as a scalar precision would.
    """
    scalar, which, sign = _peel(products, covariance, latent)
    weight = products.raised(scalar, -0.5)
    if sign != -1 or weight is None:
        raise Declined("the precision is not a positive multiple of it", [latent])
    first_entries = np.asarray(products.atoms.of(latent)[..., 0, 0].ravel()[which])
    weight = weight * Product(scalar.shape, np.ones(()), ((0.5, first_entries),))
    return weight.rearranged((*weight.shape, 1), lambda a: a[..., None])
