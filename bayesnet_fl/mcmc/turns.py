"""Sharing the cores among more chains than there are cores."""

import threading
from collections.abc import Hashable


class Turns:
    """Gives each free core to the chain that is furthest behind.

    A time limit cuts all chains to the shortest. Left to the operating system, some would be half
    as long again as others, and that surplus would be lost.
    """

    def __init__(self, cores: int) -> None:
        self._cores, self._changed = cores, threading.Condition()
        self._running: set[Hashable] = set()
        self._waiting: dict[Hashable, int] = {}

    def wait(self, chain: Hashable, moves: int) -> None:
        """Give up any core that `chain` has, and return once it has one again."""

        def is_next() -> bool:
            first = min(self._waiting, key=self._waiting.__getitem__)
            return first == chain and len(self._running) < self._cores

        with self._changed:
            self._waiting[chain] = moves
            self.leave(chain)
            self._changed.wait_for(is_next)
            del self._waiting[chain]
            self._running.add(chain)
            self._changed.notify_all()

    def leave(self, chain: Hashable) -> None:
        with self._changed:
            self._running.discard(chain)
            self._changed.notify_all()
