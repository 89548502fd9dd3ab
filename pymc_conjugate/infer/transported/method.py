"""Many short chains in the coordinates of a Gaussian surrogate, which target the true posterior."""

from dataclasses import replace

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import take
from pymc_conjugate.infer.method import Draws, Job, Method, Sampler
from pymc_conjugate.infer.transported.warm_up import Teams, WarmUp, sweep_costs
from pymc_conjugate.links import LinkedPart


class Transported(Method):
    name, description = "transported", "transported Hamiltonian Monte Carlo"

    def cost(self, part: Part, budget: float) -> float:
        assert isinstance(part, LinkedPart)
        overhead, each = sweep_costs(part)
        return costs.LINKED_CALLS * overhead + costs.LINKED_SWEEPS * each / 2

    def start(self, part: Part, job: Job) -> Sampler[Teams]:
        assert isinstance(part, LinkedPart)
        job.workers.limit_blas()
        warm_up = WarmUp(part, job)
        move, teams, thinning = warm_up.piloted(*warm_up.tuned(*warm_up.started()))
        part.release()
        hyperparameters = warm_up.hyperparameters
        latents = [z for z in part.latents if job.needed is None or z in job.needed]

        def record(teams: Teams) -> Draws:
            point = hyperparameters.target.constrain(np.vstack([w.x for w in teams]))
            found = [part.joint.latents(w.setting, w.unknowns) for w in teams]
            point |= {z: np.concatenate([own[z] for own in found]) for z in latents}
            lp = np.concatenate(
                [hyperparameters.as_in_pymc(w.x, w.log_prior) + w.log_density for w in teams]
            )
            return Draws(take(point, np.s_[:, None]), {"lp": lp[:, None]})

        move = replace(move, sweeps=list(move.sweeps) * thinning)
        cost = thinning * warm_up.overhead + warm_up.count * sum(s.cost for s in move.sweeps)
        lacking = (job.tune or 0) // warm_up.strands - warm_up.sweeps_made
        tune = max(lacking // thinning, 0)
        return Sampler(teams, [move], record, cost, tune=tune, strands=warm_up.strands)
