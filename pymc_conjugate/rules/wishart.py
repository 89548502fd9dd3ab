"""The prior on a precision matrix, for likelihoods of the shape |Λ|^(n/2) exp(-tr(S Λ) / 2)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm

from pymc_conjugate.graph import Array, Rng, Shape, Value, solve_lower
from pymc_conjugate.graph.special import gammaln, log_det
from pymc_conjugate.rules.base import WISHART, Family, Named, Params


class Wishart(Family):
    """Wishart(ν, V) becomes Wishart(ν + n, (V⁻¹ + S)⁻¹). The family keeps V⁻¹."""

    distribution, kernel, parameters, event_ndim = pm.Wishart, WISHART, ("nu", "V"), 2
    example = partial(pm.Wishart, "z", 4, np.array([[1, 0.3], [0.3, 2]]))

    def prior(self, *params: Value) -> Params | None:
        nu, root = params
        inverse_root = np.linalg.inv(root * np.tri(root.shape[-1]))
        return nu * 1.0, inverse_root.mT @ inverse_root

    def update(self, prior: Params, statistics: Params) -> Params:
        return prior[0] + statistics[0], prior[1] + statistics[1]

    def log_kernel(self, z: Value, *params: Value) -> Value:
        nu, inverse_scale = params
        return ((nu - z.shape[-1] - 1) * log_det(z) - (inverse_scale * z).sum((-2, -1))) / 2

    def log_normalizer(self, *params: Value) -> Value:
        nu, inverse_scale = params
        size = inverse_scale.shape[-1]
        log_gamma = gammaln((nu[..., None] - np.arange(size)) / 2).sum(-1)
        constant = size * (size - 1) / 4 * np.log(np.pi)
        return nu / 2 * (size * np.log(2) - log_det(inverse_scale)) + log_gamma + constant

    def draw(self, rng: Rng, size: Shape, *params: Array) -> Array:
        """Bartlett's decomposition."""
        nu, inverse_scale = params
        diagonal = np.arange(size[-1])
        bartlett = np.tril(rng.standard_normal(size), -1)
        squares = rng.chisquare(nu[..., None] - diagonal, size[:-1])
        bartlett[..., diagonal, diagonal] = np.sqrt(squares)
        root = solve_lower(np.linalg.cholesky(inverse_scale), bartlett, transposed=True)
        return root @ root.mT

    def parameter_ndims(self, count: int) -> Sequence[int]:
        return 0, 2

    def closed_form(self, *params: Value) -> Named:
        return "Wishart", {"nu": params[0], "V": np.linalg.inv(params[1])}


FAMILIES = [Wishart]
