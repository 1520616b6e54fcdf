"""Running chains side by side."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Team:
    """Runs work on one thread per chain, until a deadline or an interruption."""

    progress: Progress
    deadline: float = math.inf
    _interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def out_of_time(self) -> bool:
        return self._interrupted.is_set() or time.perf_counter() > self.deadline

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Leave compilation out of the time limit, so that a first call is like any other."""
        stopped = time.perf_counter()
        yield
        self.deadline += time.perf_counter() - stopped

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        # JAX's precision is a setting of the thread, so each worker has to enter it again.
        scoped = double_precision()(work)
        with ThreadPoolExecutor(len(items)) as pool:
            try:
                futures = [pool.submit(scoped, item) for item in items]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._interrupted.set()
                raise
        return [future.result() for future in futures]
