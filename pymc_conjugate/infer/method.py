"""What a sampler is: a `Method` that offers itself for a part, and the `Move`s that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Array, Expr, Point, Rng, take
from pymc_conjugate.workers import Workers


class Unreliable(Declined):
    """A sampler's diagnostics are poor. `modes` are those that it knows of, best first, if several."""

    def __init__(
        self, reason: str, variables: Iterable[Expr] = (), modes: Point | None = None
    ) -> None:
        super().__init__(reason, variables)
        self.modes = modes or {}


class Job(NamedTuple):
    """What is asked of a sampler. If `tune` is None, it chooses."""

    chains: int
    draws: int
    tune: int | None
    initvals: Mapping[str, object]
    workers: Workers
    rng: Rng
    budget: float = np.inf
    """The time that NUTS is estimated to take for a usual fit."""
    needed: Collection[Expr] | None = None
    """The variables whose draws will be used, if not all. The others need not be recorded."""


class Draws(NamedTuple):
    """Variables and statistics, with axes (chain, draw, ...)."""

    point: Point
    statistics: dict[str, Array]

    @property
    def length(self) -> int:
        arrays = (*self.point.values(), *self.statistics.values())
        return min(x.shape[1] for x in arrays)

    def first(self, chains: int, draws: int) -> Self:
        kept = np.s_[:chains, :draws]
        return type(self)(take(self.point, kept), take(self.statistics, kept))


class Move[State](ABC):
    """A random change of all chains' states, which leaves the posterior as it is."""

    @abstractmethod
    def step(self, state: State, rng: Rng) -> tuple[State, Array | None]:
        """The new state. If the move can reject, also the share of its proposals that each chain
        accepted for each draw, which is NaN where a density could not be computed."""

    def adapted(self, positions: Array) -> Self:
        """This move, tuned to where the chains have been."""
        return self


class Sampler[State](NamedTuple):
    """A method at work. A *sweep* makes each move once, takes `cost`, and gives `stride` draws."""

    start: State
    moves: Sequence[Move[State]]
    record: Callable[[State], Draws]
    cost: float
    stride: int = 1
    tune: int = 0
    position: Callable[[State], Array] | None = None
    """For moves that are local: the coordinates that tune them. Their mixing is then watched."""
    diagnose: Callable[[State, Sequence[Array]], None] = lambda state, positions: None
    """Raises `Unreliable` for a fault that only this method can see."""
    strands: int | None = None
    """If each chain is made of several short ones, end to end, how many. They must then agree."""
    may_differ: bool = False
    """Whether only the strands of one chain must agree. Chains in different modes show in R-hat."""


class Method(ABC):
    name: str
    """As a plan stores it."""
    description: str
    uses_marginal = True
    """Whether the part's `log_marginal` is quick enough to evaluate."""
    is_markov = True

    @abstractmethod
    def cost(self, part: Part, budget: float) -> float:
        """Of a usual fit. Raises `Declined` if the method does not apply, and may as soon as it
        sees that the cost would pass `budget`."""

    @abstractmethod
    def start(self, part: Part, job: Job) -> Sampler: ...
