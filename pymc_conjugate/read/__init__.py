"""From a PyMC model to factors: the only code that knows PyMC's and PyTensor's internals."""

from pymc_conjugate.read.checks import conditions, in_support, possible, refuse, within
from pymc_conjugate.read.clone import snapshot, substitute
from pymc_conjugate.read.dims import without_xtensors
from pymc_conjugate.read.distributions import Dist, class_of, is_built_in, is_random
from pymc_conjugate.read.facts import Key
from pymc_conjugate.read.network import Factor, Network, blaming, listed, quoted
from pymc_conjugate.read.scope import Scope, as_array
