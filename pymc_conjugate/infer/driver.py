"""Run any sampler: its warm-up, progress bar, interruption and diagnostics."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

from pymc_conjugate.eliminate import Part
from pymc_conjugate.graph import Array
from pymc_conjugate.infer.method import Draws, Job, Method, Sampler, Unreliable
from pymc_conjugate.workers import note_interruption

_WATCHED, _EARLY_LOOK = 8, 200
_LEAST_SHARE = 0.02  # of the draws that must be effective
_SHORTEST_JUDGED, _MOST_BETWEEN = 30, 0.2
_MOST_UNKNOWN = 0.002  # of the proposals, whose density could not be computed


def slowest_elements(draws: Array) -> Array:
    """The few elements whose means over tenths of a chain vary most, for their own variance.

    `draws` has axes (chain, draw, ...), and the result (chain, draw, element).
    """
    flat = draws.reshape(*draws.shape[:2], np.prod(draws.shape[2:], dtype=int))
    if flat.shape[1] < 20 or flat.shape[2] <= _WATCHED:
        return flat
    means = np.concatenate([part.mean(axis=1) for part in np.array_split(flat, 10, axis=1)])
    thinned = flat[:, :: 1 + flat.shape[1] // 100]
    centre = means.mean(axis=0)
    squares = sum(((chain - centre) ** 2).mean(axis=0) for chain in thinned)  # in little memory
    ratio = means.var(axis=0) / (squares + 1e-300)
    return flat[..., np.argsort(np.nan_to_num(ratio, nan=np.inf))[-_WATCHED:]]


def _watched(name: str, draws: Array) -> Array:
    if not np.isfinite(columns := slowest_elements(draws)).all():
        raise Unreliable(f"a draw of {name} is not finite")
    return columns


def _require_mixing(draws: Mapping[str, Array]) -> None:
    from arviz_stats.base import array_stats

    for name, values in draws.items():
        columns = _watched(name, values)
        if columns.shape[1] >= 100 and columns.size:
            effective = array_stats.ess(columns, chain_axis=0, draw_axis=1, method="mean").min()
            if not (share := effective / columns[..., 0].size) > _LEAST_SHARE:
                raise Unreliable(f"only {share:.1%} of the draws of {name} were effective")


def _require_agreement(name: str, draws: Array, groups: int) -> None:
    """Short chains are trusted only if each is many times as long as its autocorrelation time.
    Their ratio is the share of the variance that lies between the chains of a group."""
    columns = _watched(f"'{name}'", draws)
    if columns.shape[1] >= _SHORTEST_JUDGED and columns.size:
        flat = columns.reshape(groups, -1, columns.shape[2])
        ranks = flat.argsort(axis=1).argsort(axis=1).reshape(columns.shape)
        ranks = ranks[..., np.ptp(flat, axis=1).all(axis=0)]
        if (ranks.mean(axis=1).var(axis=0) > _MOST_BETWEEN * ranks.var(axis=(0, 1))).any():
            raise Unreliable(f"its chains did not agree about '{name}'")


@contextmanager
def guarded() -> Iterator[None]:
    """The ways in which a sampler's arithmetic gives out."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError:
        raise Unreliable("its proposal degenerated") from None
    except IndexError:
        raise Unreliable("some values of its variables give an index out of range") from None


def _write[Key](stored: dict[Key, Array], new: dict[Key, Array], at: slice, draws: int) -> None:
    for key, x in new.items():
        if key not in stored:
            stored[key] = np.empty((len(x), draws, *x.shape[2:]), x.dtype)
        stored[key][:, at] = x[:, : at.stop - at.start]


class _Chains[State]:
    """A sampler's run so far."""

    def __init__(self, sampler: Sampler[State], part: Part, job: Job) -> None:
        self.eliminated = set(part.eliminated)
        self.sampler, self.job, self.state, self.moves = sampler, job, sampler.start, sampler.moves
        self.stored, self.done = Draws({}, {}), 0
        self.strands = sampler.strands or 1
        self.length = math.ceil(job.draws / self.strands)
        self.positions: list[Array] = []
        self.unknown: list[float] = []

    def sweep(self, number: int) -> None:
        sampler, rates = self.sampler, []
        if sampler.position and number and number in (sampler.tune // 3, sampler.tune):
            recent = np.concatenate(self.positions[number // 4 :])
            self.moves = [move.adapted(recent) for move in self.moves]
        for move in self.moves:
            self.state, accepted = move.step(self.state, self.job.rng)
            rates += [] if accepted is None else [accepted]
        self.unknown += [np.isnan(rate).mean() for rate in rates]
        if sampler.position:
            self.positions.append(sampler.position(self.state))
        if number >= sampler.tune:
            point, statistics = sampler.record(self.state)
            if rates:
                statistics["acceptance_rate"] = np.nan_to_num(rates).mean(axis=0)
            at = slice(self.done, min(self.done + sampler.stride, self.length))
            _write(self.stored.point, point, at, self.length)
            _write(self.stored.statistics, statistics, at, self.length)
            self.done = at.stop

    @property
    def draws(self) -> Draws:
        chains, count = self.job.chains, self.done * self.strands

        def joined[Key](arrays: dict[Key, Array]) -> dict[Key, Array]:
            return {key: x.reshape(chains, count, *x.shape[2:]) for key, x in arrays.items()}

        point, statistics = self.stored.first(chains * self.strands, self.done)
        return Draws(joined(point), joined(statistics)).first(chains, self.job.draws)

    def require_mixing(self) -> None:
        if self.sampler.strands:
            named = [(v.name, x) for v, x in self.stored.point.items() if x.dtype.kind == "f"]
            named += [(name, x) for name, x in self.stored.statistics.items() if name == "lp"]
            groups = self.job.chains if self.sampler.may_differ else 1
            for name, x in named:
                _require_agreement(name, x[:, : self.done], groups)
        if self.sampler.position:
            latents = {v: x for v, x in self.stored.point.items() if v in self.eliminated}
            _require_mixing({f"'{v.name}'": x[:, : self.done] for v, x in latents.items()})
            positions = np.stack(self.positions[self.sampler.tune :], axis=1)
            _require_mixing({"its hyperparameters": positions})

    def diagnosed(self) -> Draws:
        self.require_mixing()
        self.sampler.diagnose(self.state, self.positions)
        if sum(self.unknown) > _MOST_UNKNOWN * len(self.unknown):
            raise Unreliable("the density could not be computed for some of its proposals")
        return self.draws


@guarded()
def drive(method: Method, part: Part, job: Job) -> Draws:
    """Raises `Unreliable` if the diagnostics are poor. After an interruption, the draws that were
    finished are returned, as in PyMC."""
    sampler = method.start(part, job)
    chains = _Chains(sampler, part, job)
    sweeps = sampler.tune + max(1, math.ceil(chains.length / sampler.stride))
    try:
        cost = sweeps * sampler.cost
        for number in job.workers.tracked(iter(range(sweeps)), sweeps, cost, "Sampling"):
            chains.sweep(number)
            if chains.done == _EARLY_LOOK:
                chains.require_mixing()
    except KeyboardInterrupt:
        with suppress(Unreliable):  # which is no reason to start another sampler now
            if chains.done:
                note_interruption(min(chains.done * chains.strands, job.draws), job.draws)
                return chains.diagnosed()
        raise
    return chains.diagnosed()
