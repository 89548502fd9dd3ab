"""Start the short chains, tune their moves, and see from a pilot how well they mix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Rng
from pymc_conjugate.infer.method import Job, Move, Unreliable
from pymc_conjugate.infer.transported import survey
from pymc_conjugate.infer.transported.charts import Hyperparameters, Walkers
from pymc_conjugate.infer.transported.fitting import Fitting
from pymc_conjugate.infer.transported.jumps import Jumps
from pymc_conjugate.infer.transported.pilot import Pilot
from pymc_conjugate.infer.transported.returns import rough_tails
from pymc_conjugate.infer.transported.tuning import Seen, Sweep
from pymc_conjugate.links import LinkedPart
from pymc_conjugate.links.shapes import Shape
from pymc_conjugate.workers import Workers, spawn

type Teams = list[Walkers]

_WINDOWS = (3, 5, 7)  # sweeps, after each of which the moves are tuned
_PILOT, _LONGEST_PILOT, _SHORTEST_CHAIN = 8, 200, 40
_MEMORY = 3.0, 6.0  # the autocorrelation time, in draws, allowed to the shortest chains and to any
_MOST_ELEMENTS, _FEWEST = 2**21, 16  # in an array for all chains, and chains that fill its rows
_PLAINLY_UNKNOWN = 0.02  # of the proposals. The driver judges a smaller share, from more.
_USUAL_COUNT = 64
_RARITY = 4.0  # how many times longer than the bulk a tail may be remembered
_FORCES = 256  # how many each correction is fitted to


@dataclass(frozen=True)
class TeamMove(Move[Teams]):
    """Teams of chains, each on a thread and with a generator of its own, make some `sweeps`."""

    sweeps: Sequence[Sweep]
    workers: Workers
    rngs: Sequence[Rng]

    def each[Result](
        self, function: Callable[[Walkers, Rng], Result], teams: Teams
    ) -> list[Result]:
        def task(k: int) -> Result:
            with np.errstate(all="ignore"):  # which each thread sets for itself
                return function(teams[k], self.rngs[k])

        return self.workers.at_once(task, range(len(teams)))

    def _team_step(self, walkers: Walkers, rng: Rng) -> tuple[Walkers, Array]:
        rates = []
        for sweep in self.sweeps:
            walkers, rate = sweep.step(walkers, rng)
            rates.append(rate)
        return walkers, np.mean(rates, axis=0)

    def step(self, state: Teams, rng: Rng) -> tuple[Teams, Array]:
        teams, rates = zip(*self.each(self._team_step, state))
        return list(teams), np.concatenate(rates)[:, None]


def sweep_costs(part: LinkedPart) -> tuple[float, float]:
    """Of a usual sweep: Python's share, and that of each chain."""
    joint, transports = part.joint, part.transports
    passes = 2.5 * joint.value_cost + 2 * joint.gradient_cost + 3 * costs.DRAW * joint.size
    each = sum(1.5 * transport.cost + passes for transport in transports)
    return costs.CALL * len(transports) * (600 + 5 * joint.calls), each


class WarmUp:
    """Each chain of the result is `strands` short ones, which spread Python's share of the time."""

    def __init__(self, part: LinkedPart, job: Job) -> None:
        self.part = part
        self.job = job
        self.hyperparameters = Hyperparameters(part)
        self.overhead, each = sweep_costs(part)
        # The number at which more warm-ups would cost as much as fewer calls would save.
        best = np.sqrt(job.chains * job.draws * self.overhead / each / (sum(_WINDOWS) + _PILOT))
        teams = 1 + (max(best, job.chains / 2) * each > costs.WORTH_TEAMS * self.overhead)
        width = max(transport.width for transport in part.transports)
        room = max(_MOST_ELEMENTS // width, _FEWEST)
        most = max(min(job.draws // _SHORTEST_CHAIN, room // job.chains), 1)
        self.strands = int(np.clip(max(best, 4) * teams // job.chains, 1, most))
        self.count = job.chains * self.strands
        self._teams = np.array_split(np.arange(self.count), min(teams, self.count))
        self._longer = max(1, round(np.sqrt(32 / self.count)))  # for a few chains to see as much
        self._memory = np.clip(_MEMORY[0] * job.draws / self.strands / _SHORTEST_CHAIN, *_MEMORY)
        self._sweep_cost, self.sweeps_made = self.overhead + self.count * each, 0

    @cached_property
    def fitting(self) -> Fitting:
        part = self.part
        start = self.hyperparameters.target.start(self.job.initvals)
        fitting = Fitting(part, self.hyperparameters, start, part.joint.origin, self.job.rng).run()
        if part.shape is not Shape.CONCAVE:
            survey.require_one_bulk(fitting)
        for ascent in fitting.ascents:
            survey.require_consistent(ascent)
            ascent.finish()
            if len(ascent.own):
                survey.require_proper(fitting, ascent)
                survey.require_one_mode(fitting, ascent)
        return fitting

    def _placed(self, fitting: Fitting, x: Array) -> Walkers:
        unknowns = fitting.unknowns
        for ascent in fitting.ascents:
            white = self.job.rng.standard_normal((len(ascent.noise), len(x)))
            walkers = ascent.chart.placed(x, white, unknowns)
            if (lost := ~np.isfinite(walkers.height)).any():
                x[lost], white[:, lost] = fitting.x, 0.0
                walkers = ascent.chart.placed(x, white, unknowns)
            unknowns = walkers.unknowns
        return walkers

    def started(self) -> tuple[TeamMove, Teams]:
        """The strands of one chain start at one θ, and those of different chains far apart."""
        fitting, rng, sweeps = self.fitting, self.job.rng, []
        is_transformed = self.hyperparameters.target.is_transformed
        x = np.tile(fitting.x, (self.job.chains, 1))
        for ascent in fitting.ascents:
            own, mode = ascent.own, ascent.mode
            x[:, own] += 1.5 * rng.standard_normal((len(x), len(own))) @ mode.root.T
            jumps = None
            if len(own):
                jumps = Jumps.around(mode, survey.reaches(ascent), is_transformed[own])
            sweeps.append(Sweep(ascent.chart, jumps))
        x = x.repeat(self.strands, axis=0)
        teams = [self._placed(fitting, x[team]) for team in self._teams]
        return TeamMove(sweeps, self.job.workers, spawn(rng, len(teams))), teams

    def _window(
        self,
        move: TeamMove,
        teams: Teams,
        length: int,
        with_forces: bool,
        pilot: Pilot | None = None,
    ) -> tuple[Teams, list[list[Seen]]]:
        """Also what each subset's sweeps showed."""
        seen: list[list[Seen]] = [[] for _ in move.sweeps]
        self.sweeps_made += length
        left, cost = reversed(range(length)), length * self._sweep_cost
        for number in self.job.workers.tracked(left, length, cost, "Tuning"):
            is_late = with_forces and number * self.count < _FORCES
            for own, sweep in zip(seen, move.sweeps):
                found = move.each(partial(sweep.watched, with_forces=is_late), teams)
                teams = [walkers for walkers, _ in found]
                own += [news for _, news in found]
            if pilot:
                pilot.note(teams)
        return teams, seen

    def _retuned(
        self, move: TeamMove, seen: list[list[Seen]], earlier: list[list[Seen]]
    ) -> TeamMove:
        past = zip(move.sweeps, seen, earlier)
        return replace(move, sweeps=[s.tuned(new, old, self.job.rng) for s, new, old in past])

    def tuned(self, move: TeamMove, teams: Teams) -> tuple[TeamMove, Teams]:
        earlier: list[list[Seen]] = [[] for _ in move.sweeps]
        for number, window in enumerate(_WINDOWS):
            teams, seen = self._window(move, teams, window * self._longer, with_forces=number > 0)
            move = self._retuned(move, seen, earlier)
            earlier = seen if number else earlier
        return move, teams

    def _require_worthwhile(self, move: TeamMove, time: float) -> None:
        cost = sum(sweep.cost for sweep in move.sweeps) + self.overhead / _USUAL_COUNT
        # A hand-over loses the time so far, and the estimate for NUTS is a kind one.
        if not costs.EFFECTIVE_SHARE * 4000 * time * cost < 2 * len(move.rngs) * self.job.budget:
            why = f"{time:.0f} sweeps for each effective draw, so NUTS should be faster"
            raise Unreliable(f"its pilot took at least {why}")

    def _reaching_tails(self, move: TeamMove, teams: Teams) -> tuple[TeamMove, Teams, float]:
        """With a sweep for each rough tail, and time to fill it. Also how long they are remembered."""
        tails = list(rough_tails(self.fitting, move.sweeps))
        for tail in tails:
            move = replace(move, sweeps=tail.added_to(move.sweeps))
        time = max((tail.time_to_return(move.sweeps, self.job.rng) for tail in tails), default=0)
        self._require_worthwhile(move, time / _RARITY)
        for _ in range(2 * time):
            teams, _ = move.step(teams, self.job.rng)
        return move, teams, time / _RARITY

    def piloted(self, move: TeamMove, teams: Teams) -> tuple[TeamMove, Teams, int]:
        """Run on, and tune again, until the chains have forgotten their starts and are where the
        proposals expect them. Also returns how many sweeps make a draw."""
        length, is_retuned = _PILOT * self._longer, False
        while self.sweeps_made < _LONGEST_PILOT * self._longer:
            teams, seen = self._window(move, teams, length, is_retuned, pilot := Pilot(length))
            if np.mean([news.unknown for own in seen for news in own]) > _PLAINLY_UNKNOWN:
                raise Unreliable("the density could not be computed for some of its proposals")
            time = pilot.time
            is_stale = any(map(Sweep.is_stale, move.sweeps, seen))
            self._require_worthwhile(move, min(time, length))
            if 2.5 * time < length and not is_stale:
                move, teams, rare_time = self._reaching_tails(move, teams)
                return move, teams, math.ceil(max(time, rare_time) / self._memory)
            move, is_retuned = self._retuned(move, seen, seen), True
            length += length // 2 if is_stale else length
        raise Unreliable("its chains did not settle")
