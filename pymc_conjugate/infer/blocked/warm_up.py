"""Start chains apart, drop those that stick where there is no mass, and tune the rest."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Point, take
from pymc_conjugate.infer.blocked.halves import InHalves
from pymc_conjugate.infer.blocked.metropolis import MetropolisMove
from pymc_conjugate.infer.blocked.modes import Ends, Survey, is_at_rest
from pymc_conjugate.infer.blocked.moves import BlockMove
from pymc_conjugate.infer.blocked.part import BlockedPart
from pymc_conjugate.infer.blocked.starts import starts
from pymc_conjugate.infer.method import Job, Unreliable
from pymc_conjugate.infer.pilot import autocorrelation_time

_WINDOW, _LONG_PILOT, _LONGEST_CLIMB = 20, 150, 1000  # sweeps
_MOST_PILOTS, _WITH_RESERVES = 7, 8.0  # and the autocorrelation time that is hoped for with those
_USUAL_WARM_UP, _USUAL_THINNING, _USUAL_COUNT = 120, 3, 48
_SHORTEST_CHAIN, _MEMORY = 60, 4.0  # draws, and the autocorrelation time that is allowed in them
_MOST_ELEMENTS, _FEWEST_STARTS, _KEPT = 2**20, 8, 40
_MORE_SEARCHES, _FEWEST_MEASURING = 4, 3


def _spacing(length: int) -> int:
    """How many sweeps apart the states are that a window keeps."""
    return math.ceil(length / _KEPT)


def sweep_costs(moves: Iterable[BlockMove]) -> tuple[float, float]:
    """Python's share, and that of each chain."""
    calls, each = np.sum([(move.calls, move.cost) for move in moves], axis=0)
    return costs.CALL * calls, each


class WarmUp:
    """Each chain of the result is a family of `strands` short ones, which descend from one start."""

    def __init__(self, part: BlockedPart, job: Job) -> None:
        self.part, self.job, self.survey = part, job, Survey(part)
        self.moves, self.sweeps_made = part.usual_moves, 0
        overhead, each = sweep_costs(self.moves)
        sweeps = job.chains * job.draws * _USUAL_THINNING
        best = np.sqrt(sweeps * overhead / each / _USUAL_WARM_UP)
        room = _MOST_ELEMENTS // max(move.width for move in part.moves)
        most = max(min(job.draws // _SHORTEST_CHAIN, room // job.chains), 1)
        self.strands = int(np.clip(best // job.chains, 1, most))
        self._without_reserves: float | None = None
        self.count = job.chains * self.strands
        self._every_move = [*map(self._threaded, part.moves)]

    def _threaded(self, move: BlockMove) -> BlockMove:
        if self.job.chains % 2 or self.count * move.cost < costs.WORTH_HALVES:
            return move
        self.job.workers.limit_blas()
        return InHalves(move, self.job.workers, self.job.rng)

    def cost(self, moves: Iterable[BlockMove]) -> float:
        """Of a sweep of all the chains."""
        overhead, each = sweep_costs(moves)
        return overhead + self.count * each

    def _window(
        self, state: Point, length: int, holds_labels: bool = False
    ) -> tuple[Point, list[Point]]:
        """Also the states at every so many sweeps, without their labels."""
        history, every, moves = [], _spacing(length), list(self.moves)
        kept = [f.value for f in self.part.augmented.sampled if not f.is_discrete]
        kept += [factor.value for factor in self.part.sampled]
        cost = length * self.cost(moves)
        for number in self.job.workers.tracked(iter(range(length)), length, cost, "Tuning"):
            for k, move in enumerate(moves):
                if not (holds_labels and move.variables[0] in self.part.label_variables):
                    state, moves[k] = move.learning(state, self.job.rng)
            if number % every == 0:
                history.append({x: state[x] for x in kept})
        self.moves, self.sweeps_made = moves, self.sweeps_made + length
        return state, history

    def _heights(self, history: Sequence[Point]) -> Array:
        heights = self.survey.heights(history[:: math.ceil(len(history) / 10)])
        if not np.isfinite(heights).all():
            raise Unreliable("the density is not finite where a chain is")
        return heights

    def _explored(self) -> Ends:
        """Where some chains come to rest."""
        self.moves = [move for move in self._every_move if not move.is_reserve]
        self.sweeps_made = 0
        length = _WINDOW
        count = max(self.count, _FEWEST_STARTS)
        state = starts(self.part, self.survey, self.job.initvals, count, self.job.rng)
        # The other variables first come to the labels, unless exact draws take them there at once.
        is_slow = self.part.label_variables and any(
            isinstance(m, MetropolisMove) for m in self.part.usual_moves
        )
        state, _ = self._window(state, 2 * _WINDOW if is_slow else _WINDOW // 2, holds_labels=True)
        while self.sweeps_made < _LONGEST_CLIMB:
            state, history = self._window(state, length)
            if is_at_rest(heights := self._heights(history)):
                return self.survey.ends(state, history, heights)
            length += length // 2
        raise Unreliable("its chains did not settle")

    def _searched(self) -> Ends:
        ends = self._explored()
        for number in range(_MORE_SEARCHES):
            if not ends.are_convincing or (not number and not ends.mostly_agree):
                ends = ends.joined(self._explored())
        self.moves = [move.restarted() for move in self.moves]
        return ends

    def _families(self) -> tuple[Point, list[Point]]:
        """And their history. A family measures its mode far better than its ancestor could. If that
        is light after all, its strands would drift away during the run, and so it is replaced."""
        ends, strands = self._searched(), self.strands
        ancestors = ends.far_apart(self.job.chains)
        spare = [k for k in ends.that_matter() if k not in ancestors]
        for number in range(_MORE_SEARCHES):
            state, history = self._window(take(ends.state, ancestors.repeat(strands)), _WINDOW)
            if strands < _FEWEST_MEASURING or not ends.are_convincing:
                break
            own = self.survey.ends(state, history, self._heights(history))
            if not (is_light := own.light_families(strands)).any():
                break
            good = ancestors[~is_light]
            others = spare[: is_light.sum()] if not number or len(set(good)) < 2 else []
            ancestors[is_light] = np.resize([*others, *good], is_light.sum())
            spare = spare[len(others) :]
        else:
            return self._window(take(ends.state, ancestors.repeat(strands)), _WINDOW)
        return state, history

    def _time(self, history: Sequence[Point], every: int) -> float:
        """The longest autocorrelation time. Families may be in different modes."""
        large = set(self.part.latents)
        groups: list[list[Array]] = [[], []]
        for factor in self.part.sampled:
            x = np.array([state[factor.value] for state in history], float)
            x = x.reshape(len(x), -1, self.strands, factor.size)
            if factor.is_discrete:
                x = x.mean(axis=3, keepdims=True)
            x = scipy.stats.rankdata(x.swapaxes(0, 1).reshape(x.shape[1], -1, x.shape[3]), axis=1)
            x = x.reshape(len(x), len(history), self.strands, -1).transpose(1, 3, 0, 2)
            groups[factor.value in large].append(x.reshape(*x.shape[:2], -1))
        return max(autocorrelation_time(np.hstack(own), every) for own in groups if own)

    def _thinning(self, time: float) -> int:
        """More than is needed, while the draws cost less than the warm-up and gain from it.
        A whole chain needs none, since its own diagnostics show how it mixed."""
        cheap = round(2 * self.sweeps_made * self.strands / max(self.job.draws, 1))
        thinning = max(math.ceil(time / _MEMORY), min(cheap, round(time / 1.5)))
        if self.strands > 1:
            return thinning
        affordable = costs.LONGEST_SEARCH / self.cost(self.moves) / max(self.job.draws, 1)
        return int(np.clip(affordable, 1, thinning))

    def _changes_reserves(self, time: float) -> bool:
        """They are called on once, if they might make up for their cost, and stay if they do."""
        effort = time * self.cost(self.moves)
        before = self._without_reserves
        if before is None and len(self.moves) < len(self._every_move):
            if effort > _WITH_RESERVES * self.cost(self._every_move):
                usual, self._without_reserves = iter(self.moves), effort
                self.moves = [move if move.is_reserve else next(usual) for move in self._every_move]
                return True
        elif before is not None and effort > before and len(self.moves) == len(self._every_move):
            self.moves = [move for move in self.moves if not move.is_reserve]
            return True
        return False

    def _require_worthwhile(self, time: float) -> None:
        overhead, each = sweep_costs(self.moves)
        cost = costs.EFFECTIVE_SHARE * 4000 * time * (each + overhead / _USUAL_COUNT)
        if not cost < 2 * self.job.budget:  # since a hand-over loses the time so far
            why = f"{time:.0f} sweeps for each effective draw, so PyMC should be faster"
            raise Unreliable(f"its pilot took at least {why}")

    def run(self) -> tuple[Point, Sequence[BlockMove], int]:
        """The chains, the tuned moves, and how many sweeps make a draw."""
        (state, history), length = self._families(), 2 * _WINDOW
        for _ in range(_MOST_PILOTS):
            self.moves = [move.fitted(history, self.strands) for move in self.moves]
            state, history = self._window(state, length)
            time = min(self._time(history, _spacing(length)), 3 * length)
            if not self._changes_reserves(time):
                self._require_worthwhile(time)
                # A lone chain cannot tell from a short stretch how much it has yet to see.
                if 2 * time < length if self.strands > 1 else length > _LONG_PILOT:
                    self.moves = [move.fitted(history, self.strands) for move in self.moves]
                    return state, self.moves, self._thinning(time)
                length *= 2
        raise Unreliable("its chains did not settle")
