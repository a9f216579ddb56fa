"""Searches waiting for a worker. They may be shed; a stored decision can still be explained later."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.storage.checkpoint import WaitingSearches

CAPACITY = 2048


class SearchQueue:
    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._uncovered: deque[Firing] = deque()
        self._covered: deque[Firing] = deque()
        self._under_way: dict[str, Firing] = {}
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._uncovered) + len(self._covered)

    def add(self, firings: Firings) -> int:
        """Returns how many were shed: first those that a provisional anchor covers, then the oldest."""
        uncited = np.array(firings.uncited(), np.int64)
        covered = firings.covered[wanted := uncited[firings.full[uncited]]]
        return self._add(firings.chosen(wanted[~covered]), firings.chosen(wanted[covered]))

    async def take(self) -> Firing:
        """It stays in snapshots until it is `done`."""
        while not self:
            self._filled.clear()
            await self._filled.wait()
        firing = (self._uncovered or self._covered).popleft()
        self._under_way[firing.event.id] = firing
        return firing

    def done(self, firing: Firing) -> None:
        self._under_way.pop(firing.event.id, None)

    def keep(self, of_stream: Callable[[str], bool]) -> None:
        self._uncovered = deque(firing for firing in self._uncovered if of_stream(firing.event.stream))
        self._covered = deque(firing for firing in self._covered if of_stream(firing.event.stream))

    def snapshot(self) -> WaitingSearches:
        firings = [*self._under_way.values(), *self._uncovered, *self._covered]
        events = msgspec.json.encode([firing.event for firing in firings]).decode()
        # A search from a checkpoint of release 0.3.0 may have a sample fewer than the rest.
        length = max((len(each.window) for each in firings), default=0)
        windows = [
            each.window if len(each.window) == length else np.vstack([each.window[:1] * np.nan, each.window])
            for each in firings
        ]
        return WaitingSearches(events, np.array(windows), len(firings) - len(self._covered))

    def add_snapshot(self, waiting: WaitingSearches, of_stream: Callable[[str], bool]) -> int:
        firings = list(map(Firing.of, msgspec.json.decode(waiting.events), waiting.windows))
        halves = firings[: waiting.uncovered], firings[waiting.uncovered :]
        return self._add(*([firing for firing in half if of_stream(firing.event.stream)] for half in halves))

    def _add(self, uncovered: Iterable[Firing], covered: Iterable[Firing]) -> int:
        self._uncovered += uncovered
        self._covered += covered
        if self:
            self._filled.set()
        excess = max(0, len(self) - self._capacity)
        for _ in range(excess):
            (self._covered or self._uncovered).popleft()
        return excess
