"""Importance weights from the tuned coordinates, whose mean is the evidence."""

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.graph.special import log_student
from pymc_conjugate.infer.method import Job, Unreliable
from pymc_conjugate.infer.mixture import Proposal
from pymc_conjugate.infer.transported.warm_up import WarmUp
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.workers import Workers, batches


def log_weights(part: LinkedPart, draws: int, workers: Workers, rng: Rng) -> Array:
    """u is a Student-t, whose tails bound the weights where the likelihood levels off."""
    if len(part.transports) > 1:
        raise Declined("its design is too large to factorise whole")
    warm_up = WarmUp(part, Job(4, 1000, None, {}, workers, rng, costs.LONGEST_SEARCH))
    move, _, thinning = warm_up.piloted(*warm_up.tuned(*warm_up.started()))
    [sweep] = move.sweeps
    if thinning > 1 or sweep.for_tails:  # then the weights have a tail that no sample would show
        raise Unreliable("its surrogate fits too poorly")
    chart, size, found = sweep.chart, part.joint.size, []
    df = 10.0 + 2 * size
    for some in batches(draws, max(part.joint.width, chart.transport.width), 0):
        count = some.stop - some.start
        white = rng.standard_normal((size, count)) * np.sqrt(df / rng.chisquare(df, count))
        x = np.zeros((count, 0))
        logs = log_student((white**2).sum(axis=0), 0.0, df, size)
        if sweep.jumps:
            proposal = Proposal.of(sweep.jumps.mixture.components, sweep.jumps.warp)
            logs += proposal.log_density(x := proposal.draw(rng, count)[0])
        found.append(chart.placed(x, white, part.joint.origin).height - logs)
    weights = np.concatenate(found) + part.rows.log_jacobian
    return np.where(np.isfinite(weights), weights, -np.inf)
