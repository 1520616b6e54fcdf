"""Running chains side by side, until a deadline or an interruption."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling import placement
from bayesnet_fl.sampling.chain import Chain, Log, follow
from bayesnet_fl.sampling.logs import Path
from bayesnet_fl.sampling.program import Pace, Sampler, Schedule
from bayesnet_fl.sampling.progress import Progress

# Chains pause for a checkpoint this often, or less often if saving takes over 5% of the time.
SECONDS_BETWEEN_SAVES, LARGEST_SAVING_SHARE = 5.0, 0.05


@dataclass
class Team:
    """`save`, if there is one, is called now and then while all chains rest, and on Ctrl-C."""

    progress: Progress
    deadline: float = math.inf
    save: Callable[[], None] | None = None
    _placement: placement.Placement = field(default_factory=placement.choose)
    _interrupted: threading.Event = field(default_factory=threading.Event)
    _next_save: float = field(default_factory=lambda: time.perf_counter() + SECONDS_BETWEEN_SAVES)

    @property
    def out_of_time(self) -> bool:
        return self._interrupted.is_set() or time.perf_counter() > self.deadline

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        stopped = time.perf_counter()
        yield
        self.deadline += time.perf_counter() - stopped

    def compile(self, sampler: Sampler, chains: Sequence[Chain]) -> None:
        """Leave compilation out of the time limit, so that a first call is like any other."""
        group = [replace(chain) for chain in chains[self._placement.groups(len(chains))[0]]]
        nothing, logs = [Schedule.of(np.zeros(0))] * len(group), [Path() for _ in group]
        with self.clock_stopped():
            follow(sampler, group, nothing, logs, Pace(), self._placement, lambda _: False)

    def follow(
        self,
        sampler: Sampler,
        chains: Sequence[Chain],
        schedules: Sequence[Schedule],
        logs: Sequence[Log],
        pace: Pace,
    ) -> None:
        """Take each chain through the rest of its schedule. Late or not, it makes one block."""

        def may_go_on(moves: int) -> bool:
            self.progress.advance(moves)
            return not (self.out_of_time or self._is_save_due())

        # JAX's precision is a setting of the thread, so each worker has to enter it again.
        @double_precision()
        def work(group: slice) -> None:
            arguments = chains[group], schedules[group], logs[group]
            follow(sampler, *arguments, pace, self._placement, may_go_on)

        while groups := [
            group
            for group in self._placement.groups(len(chains))
            if logs[group.start].moves < len(schedules[group.start].gain)
        ]:
            self._on_threads(work, groups)
            if self._is_save_due():
                self.save_now()
            if self.out_of_time:
                return

    def save_now(self) -> None:
        if self.save is not None:
            started = time.perf_counter()
            self.save()
            rest = (time.perf_counter() - started) / LARGEST_SAVING_SHARE
            self._next_save = time.perf_counter() + max(SECONDS_BETWEEN_SAVES, rest)

    def _is_save_due(self) -> bool:
        return self.save is not None and time.perf_counter() > self._next_save

    def _on_threads(self, work: Callable[[slice], None], groups: list[slice]) -> None:
        futures = []
        with ThreadPoolExecutor(len(groups)) as pool:
            try:
                futures += [pool.submit(work, group) for group in groups]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._interrupted.set()
                pool.shutdown()
                # Only then did every chain stop at the end of a block, in step with its log.
                if not any(future.exception() for future in futures):
                    self.save_now()
                raise
