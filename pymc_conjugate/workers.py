"""Run work in batches on several threads, with results that do not depend on how many."""

import functools
import gc
import itertools
import logging
import math
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, _GeneratorContextManager, contextmanager

import numpy as np
from pymc.progress_bar import create_simple_progress, default_progress_theme
from pymc.util import RandomGenerator, get_random_generator
from threadpoolctl import ThreadpoolController

from pymc_conjugate import costs
from pymc_conjugate.graph import Array, Point, Program, Rng

log = logging.getLogger("pymc.conjugate")


def note_interruption(done: int, draws: int) -> None:
    log.warning("Interrupted after %d of %d draws per chain.", done, draws)


def default_cores() -> int:
    return min(4, os.process_cpu_count() or 1)


def shared_by_threads(
    manager: Callable[[], AbstractContextManager[object]],
) -> Callable[[], _GeneratorContextManager[None]]:
    """For a context that changes the whole process: the first to come enters it, and the last to
    leave exits it, so that uses that overlap restore what was there before any of them."""
    lock, entered, users = threading.RLock(), ExitStack(), 0

    @contextmanager
    @functools.wraps(manager)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(manager())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return shared


@shared_by_threads
@contextmanager
def collector_paused() -> Iterator[None]:
    """Graph nodes are many and short-lived. A full garbage collection, which they would set off,
    takes ten times as long as a small fit."""
    restore = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        restore()


_LIBRARIES = ThreadpoolController()  # finding them takes as long as a small fit, so it is done once


@shared_by_threads
def _one_blas_thread() -> AbstractContextManager[object]:
    return _LIBRARIES.limit(limits=1)


def stream(seed: RandomGenerator, *purpose: str) -> Rng:
    """A generator that no call with another `purpose` gets from the same seed. A seed that is
    itself a generator advances."""
    entropy = get_random_generator(seed, copy=False).integers(2**63, size=2).tolist()
    return np.random.default_rng([*entropy, zlib.crc32(repr(purpose).encode())])


def spawn(rng: Rng, count: int) -> list[Rng]:
    """Independent generators, of NumPy's fastest kind."""
    seeds = np.random.SeedSequence(rng.integers(2**63, size=2).tolist()).spawn(count)
    return [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]


def batches(count: int, width: int, cost: float) -> list[slice]:
    """Split `count` items that each hold `width` numbers and take `cost` nanoseconds."""
    for_threads = 2 if count * cost > costs.WORTH_THREADS else 1
    pieces = max(math.ceil(count * width / costs.BATCH_ELEMENTS), for_threads)
    pieces += pieces % 2 if pieces > 1 else 0
    ends = np.linspace(0, count, min(pieces, max(count, 1)) + 1).astype(int)
    return [slice(a, b) for a, b in itertools.pairwise(ends)]


class Workers(ExitStack):
    """A context with up to `cores` threads and, for long work, a progress bar."""

    def __init__(
        self, cores: int = 1, progressbar: bool | str = False, theme: object = None
    ) -> None:
        super().__init__()
        self.cores, self._shows_progress = cores, bool(progressbar)
        self._theme = theme or default_progress_theme
        self._pool = ThreadPoolExecutor(cores)
        self.callback(self._pool.shutdown, cancel_futures=True)
        self._limited = False
        # Once it has freed a block this large, glibc reuses the memory of smaller ones, where it
        # would otherwise return it and fault it in again for each temporary array.
        np.empty(12 << 20, np.uint8)
        self.enter_context(collector_paused())

    def limit_blas(self) -> None:
        """Its threads would compete with these."""
        if not self._limited:
            self._limited = True
            self.enter_context(_one_blas_thread())

    def at_once[T, R](self, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        """The first task is done by this thread."""
        others = (self._pool.map if self.cores > 1 else map)(function, tasks[1:])
        return [function(tasks[0]), *others]

    def tracked[T](
        self, items: Iterator[T], count: int, cost: float, description: str
    ) -> Iterator[T]:
        """Pass on `items`, which take `cost` nanoseconds in all."""
        if cost > costs.WORTH_LIMITING_BLAS:
            self.limit_blas()
        if not self._shows_progress or cost < costs.WORTH_A_BAR:
            yield from items
            return
        with create_simple_progress(progressbar=True, progressbar_theme=self._theme) as progress:
            task = progress.add_task(description, total=count)
            for item in items:
                yield item
                progress.advance(task)

    def map[T, R](
        self, function: Callable[[T], R], tasks: Sequence[T], cost: float, description: str
    ) -> Iterator[R]:
        def results() -> Iterator[R]:
            threaded = self.cores > 1 and len(tasks) > 1 and cost > costs.WORTH_THREADS
            yield from (self._pool.map if threaded else map)(function, tasks)

        return self.tracked(results(), len(tasks), cost, description)


def evaluate(
    program: Program, point: Point, draws: int, workers: Workers | None = None
) -> list[Array]:
    """`program`, in batches. A value in `point` may be one draw that stands for all."""

    def some(rows: slice) -> list[Array]:
        own = {v: x if len(x) == 1 else x[rows] for v, x in point.items()}
        return program(own, rows.stop - rows.start)

    tasks = batches(draws, program.width, program.cost if workers else 0)
    cost = draws * program.cost
    found = workers.map(some, tasks, cost, "Sampling") if workers else map(some, tasks)
    return [np.concatenate(parts) for parts in zip(*found)]
