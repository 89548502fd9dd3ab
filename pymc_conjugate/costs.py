"""Every estimate of time, in nanoseconds on one core.

Solvers and samplers are chosen by these, never by a clock, so that a seed gives the same draws on
every run. `./run costs` measures this machine and rewrites the fitted numbers.
"""

# Fitted: expressions, for each element.
PASS = 1.1  # of plain arithmetic, or of moving data
SPARSE_ENTRY = 0.3
PRODUCT = 0.051  # one multiplication in a dense matrix product
DRAW = 13
FUNCTIONS = {
    "arccosh": 3, "betainc": 146, "betaincinv": 708, "betaln": 34, "cos": 8, "erfc": 3,
    "erfcinv": 17, "erfcx": 16, "erfinv": 6, "expit": 4, "floor_divide": 6, "gamma": 5,
    "gammainc": 52, "gammaincc": 2601, "gammainccinv": 2004, "gammaincinv": 241, "gammaln": 8,
    "hyp2f1": 322, "i0": 32, "i0e": 29, "i1": 33, "i1e": 30, "ive": 98, "j0": 4, "j1": 3, "jv": 123,
    "kve": 208, "log1mexp": 7, "log_i0": 29, "log_mass": 581, "log_ndtr": 9, "log_rising": 19,
    "logaddexp": 10, "ndtri_exp": 12, "owens_t": 34, "polygamma": 166, "psi": 6, "remainder": 6,
    "sin": 8, "xlogy": 3,
}  # fmt: skip
PYTENSOR_CALL = 7.6e3  # of a graph that is not in the table of operations
PYTENSOR_STEP = 1.1e3  # each of its Ops, in Python
COMPILED_SPEED = 43  # how many times faster they are when compiled

# Fitted: solvers, for each setting of the hyperparameters.
DENSE_CALL = 2e2
DENSE_ENTRY = 3.2
DENSE_CUBE = 0.012
QR_ENTRY = 5
QR_CUBE = 0.12
ROUND_ENTRY = 0.7
KERNEL_SUMMAND = 0.62
KERNEL_UPDATE = 0.2
# Chosen: solvers, for each entry of the factor in one solve.
DENSE_SOLVE = 1.5
ROUND_SOLVE = 1.2
KERNEL_SOLVE = 0.25
# These are paid once.
PLAN_ROUND = 6e5
PLAN_UPDATE = 3.1e2
KERNEL_LOAD = 4.3e8  # Numba, and the kernels from its cache

# Fitted: samplers, for as many effective draws as four chains of 1,000 have at best.
EVALUATIONS = 1.4e4  # of the independence sampler
EVALUATIONS_BY_PAIR = 1.1e2  # and more, times the square of the dimension
PROPOSAL = 41  # for each coordinate
GIBBS_SWEEPS = 7.1e3
GIBBS_STEP = 6.3e4  # Python's share
NUTS_START = 9.3e8  # of a second fit in a process
NUTS_START_BY_ROUND = 7.4e8  # of a solver in the graph
NUTS_STEP = 1.1e3
NUTS_GRADIENT = 0.15  # times the estimate for the density as an expression
NUTS_DATUM = 0.2  # each constant that it reads, which a batch reads only once
EASY_GRADIENTS = 3.9e4
HARD_GRADIENTS = 6.7e4
HARD_MIXING = 11  # draws for each effective one
FIELD_MIXING = 1e2  # the same for a time series or a map, with its longer trajectories
EFFECTIVE_SHARE = 0.73  # of the draws of our samplers

# Chosen: NUTS.
NUTS_FIRST_FIT = 2e9  # less than a first fit in a process takes beyond a second one
NUTS_FACTORISATION = 4  # times the estimate for a dense one, with its gradient

# Chosen: the transported sampler.
LINKED_SWEEPS = 8e3  # of all chains together
LINKED_CALLS = 100  # of a batch of chains
WORTH_TEAMS = 5  # how many times Python's share a sweep must take, for threads to help
CALL = 1.5e3  # of a NumPy function, from Python

# Chosen: blocked Gibbs sampling.
BLOCKED_SWEEPS = 2.5e4  # of all chains together
BLOCKED_CALLS = 600  # of a batch of chains
WORTH_HALVES = 8e6  # the time of a move from which two threads share it
SOLVER_CALLS = 80  # of NumPy's functions, in one factorisation

# Chosen: how much work is worth what.
CHEAP = 2.2e6  # not worth economising on
WORTH_COMPILING = 7e4  # for one call
WORTH_THREADS = 1e6
WORTH_REFITTING = 9e6  # a proposal, for the thinning that it might save
WORTH_LIMITING_BLAS = 4e7
WORTH_A_RIVAL = 2e8  # planning a second sampler
WORTH_A_BAR = 1e9
LONGEST_BATCH = 3e9  # of the independence sampler, before blocked Gibbs sampling is considered
LONGEST_SEARCH = 2e10  # a few times what PyMC takes to compile and sample
LONGEST_FACTORISATION = 1e11
METROPOLIS_MIXING = 10  # how many times slower than NUTS discrete variables are taken to mix
BATCH_ELEMENTS = 2**18  # arrays of this size stay in cache, and outweigh Python's overhead


def dense_factor(size: int) -> float:
    return DENSE_CALL + DENSE_ENTRY * size**2 + DENSE_CUBE * size**3


def dense_qr(rows: int, columns: int) -> float:
    return rows * columns * (QR_ENTRY + QR_CUBE * columns)


def quick_factor(size: int) -> float:
    """Up to this, factorising a sparse matrix whole beats sweeping over its parts."""
    return 2e5 + 50 * size
