"""A time limit, which compilation does not count against."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Deadline:
    """`seconds` from now, on a clock that can be stopped."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self.started = time.perf_counter()
        self._stopped = 0.0

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started - self._stopped

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    @property
    def has_passed(self) -> bool:
        return self.left < 0

    def stop_search(self, _: object) -> None:
        """A callback for SciPy's `minimize`."""
        if self.has_passed:
            raise StopIteration

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Stop the clock, so that a first call is like any other."""
        before = time.perf_counter()
        yield
        self._stopped += time.perf_counter() - before
