"""Array expressions that run on whole batches of draws in NumPy, or convert to PyTensor."""

from pymc_conjugate.graph.classes import summing
from pymc_conjugate.graph.core import RANDOMNESS, Expr, Point, add_all, as_expr, cast, constant
from pymc_conjugate.graph.kernels import Array, Rng, Shape, Sparse, Value, multiply_by, solve_lower
from pymc_conjugate.graph.op import Routine
from pymc_conjugate.graph.program import Program, take, to_pytensor
from pymc_conjugate.graph.ranges import Ranges
