"""Every estimate of time, in nanoseconds on one core.

Solvers and samplers are chosen by these, never by a clock, so that a seed gives the same draws on
every run. `./run costs` measures this machine and rewrites the fitted numbers.
"""

# Fitted: expressions, for each element.
PASS = 1.0  # of plain arithmetic, or of moving data
SPARSE_ENTRY = 1.0
PRODUCT = 0.05  # one multiplication in a dense matrix product
DRAW = 20.0
FUNCTIONS = {
    "log_mass": 400, "logaddexp": 12, "log_rising": 30, "gammaln": 15, "log": 3, "exp": 3, "power": 8,
}  # fmt: skip
PYTENSOR_CALL = 2e4  # of a graph that is not in the table of operations
PYTENSOR_STEP = 3e3  # each of its Ops, in Python
COMPILED_SPEED = 200.0  # how many times faster they are when compiled

# Fitted: solvers, for each setting of the hyperparameters.
DENSE_CALL = 100.0
DENSE_ENTRY = 5.0
DENSE_CUBE = 0.02
QR_ENTRY = 5.0
QR_CUBE = 0.25
ROUND_ENTRY = 1.0
KERNEL_SUMMAND = 1.0
KERNEL_ENTRY = 1.0
KERNEL_UPDATE = 0.2
# These are paid once.
PLAN_ROUND = 1.5e6
PLAN_UPDATE = 200.0
KERNEL_LOAD = 3e8  # Numba, and the kernels from its cache

# Fitted: samplers, for as many effective draws as four chains of 1,000 have at best.
EVALUATIONS = 1e4  # of the independence sampler
EVALUATIONS_BY_PAIR = 100.0  # and more, times the square of the dimension
PROPOSAL = 100.0  # for each coordinate
GIBBS_SWEEPS = 2e3
GIBBS_STEP = 3e5  # Python's share
NUTS_START = 3e9  # of a second fit in a process
NUTS_START_BY_ROUND = 1e9  # of a solver in the graph
NUTS_STEP = 1e3
NUTS_GRADIENT = 0.5  # times the estimate for the density as an expression
NUTS_COORDINATE = 20.0
EASY_GRADIENTS = 5e4
HARD_GRADIENTS = 1.5e5
HARD_MIXING = 4.0  # draws for each effective one
EFFECTIVE_SHARE = 0.75  # of the draws of our samplers

# Chosen: how much work is worth what.
CHEAP = 3e6  # not worth economising on
WORTH_COMPILING = 2e5  # for one call
WORTH_THREADS = 2e6
WORTH_LIMITING_BLAS = 1e8
WORTH_A_BAR = 1e9
LONGEST_SEARCH = 2e10  # a few times what PyMC takes to compile and sample
LONGEST_FACTORISATION = 1e11
METROPOLIS_MIXING = (
    10  # how many times slower than NUTS a step on discrete variables is taken to be
)
BATCH_ELEMENTS = 2**18  # arrays of this size stay in cache, and outweigh Python's overhead


def dense_factor(size: int) -> float:
    return DENSE_CALL + DENSE_ENTRY * size**2 + DENSE_CUBE * size**3


def dense_qr(rows: int, columns: int) -> float:
    return rows * columns * (QR_ENTRY + QR_CUBE * columns)


def quick_factor(size: int) -> float:
    """Up to this, factorising a sparse matrix whole beats sweeping over its parts."""
    return 2e5 + 50 * size
