"""Searches waiting for a worker. They may be shed; a stored decision can still be explained later."""

import asyncio
from collections import deque

from stlwatch.monitor.core.firings import Firing, Firings

CAPACITY = 2048


class Backlog:
    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._uncovered: deque[Firing] = deque()
        self._covered: deque[Firing] = deque()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._uncovered) + len(self._covered)

    def add(self, firings: Firings) -> int:
        """Returns how many were shed: first those that a provisional anchor covers, then the oldest."""
        for index in firings.uncited():
            if firings.full[index]:
                (self._covered if firings.covered[index] else self._uncovered).append(firings[index])
                self._filled.set()
        excess = max(0, len(self) - self._capacity)
        for _ in range(excess):
            (self._covered or self._uncovered).popleft()
        return excess

    async def take(self) -> Firing:
        while not self:
            self._filled.clear()
            await self._filled.wait()
        return (self._uncovered or self._covered).popleft()
