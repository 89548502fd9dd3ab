from pymc_conjugate.plan import explain
from pymc_conjugate.sampling import sample, accelerate
from pymc_conjugate.collapsing import collapse, recover
