"""Make a dear move for two halves of the chains at once, each on a thread."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

import numpy as np

from pymc_conjugate.graph import Array, Point, Rng, take
from pymc_conjugate.infer.blocked.moves import BlockMove, chains_of
from pymc_conjugate.workers import Workers, spawn


def _half(state: Point, k: int) -> Point:
    middle = chains_of(state) // 2
    return take(state, slice(middle, None) if k else slice(middle))


class InHalves(BlockMove):
    """Each half has a generator of its own, so that the draws do not depend on the cores."""

    def __init__(self, move: BlockMove, workers: Workers, rng: Rng) -> None:
        self.variables, self.width, self.is_reserve = move.variables, move.width, move.is_reserve
        self.cost, self.calls = move.cost / 2, 2 * move.calls
        self._moves = [move, move]
        self._workers = workers
        self._rngs = spawn(rng, 2)

    def _both[Other](
        self, state: Point, act: Callable[[BlockMove, Point, Rng], tuple[Point, Other]]
    ) -> tuple[Point, list[Other]]:
        def task(k: int) -> tuple[Point, Other]:
            with np.errstate(all="ignore"):  # which each thread sets for itself
                return act(self._moves[k], _half(state, k), self._rngs[k])

        (first, a), (second, b) = self._workers.at_once(task, (0, 1))
        return state | {x: np.concatenate([first[x], second[x]]) for x in self.variables}, [a, b]

    def _of(self, moves: list[BlockMove]) -> Self:
        new = copy(self)
        new._moves = moves
        return new

    def step(self, state: Point, rng: Rng) -> tuple[Point, Array | None]:
        state, (a, b) = self._both(state, lambda move, own, rng: move.step(own, rng))
        return state, None if a is None or b is None else np.concatenate([a, b])

    def learning(self, state: Point, rng: Rng) -> tuple[Point, Self]:
        state, moves = self._both(state, lambda move, own, rng: move.learning(own, rng))
        return state, self._of(moves)

    def fitted(self, history: Sequence[Point], strands: int) -> Self:
        halves = ([_half(state, k) for state in history] for k in (0, 1))
        return self._of([move.fitted(own, strands) for move, own in zip(self._moves, halves)])

    def restarted(self) -> Self:
        return self._of([move.restarted() for move in self._moves])
