"""The latest tiles, kept so that regions can be regrown from them."""

from collections import deque

import numpy as np

from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import Ints, Windows


class History:
    def __init__(self, length: int, size: int) -> None:
        self._length, self._size = length, size
        self._parts: deque[Traffic] = deque()
        self._rows = 0

    def add(self, traffic: Traffic, ends: Ints) -> None:
        if not len(ends):
            return
        self._parts.append(traffic[Windows(traffic.values, ends[-self._size :], self._length).rows().ravel()])
        self._rows += len(self._parts[-1])
        while self._rows - len(self._parts[0]) >= self._size * self._length:
            self._rows -= len(self._parts.popleft())

    def __bool__(self) -> bool:
        return bool(self._parts)

    def tiles(self) -> tuple[Traffic, Ints]:
        """Their rows, and the row that ends each; oldest first."""
        traffic = Traffic.chained(self._parts)
        traffic = traffic[np.arange(len(traffic))[-self._size * self._length :]]
        return traffic, np.arange(self._length - 1, len(traffic), self._length)

    def snapshot(self) -> Traffic | None:
        return self.tiles()[0] if self else None

    def restore(self, tiles: Traffic | None) -> None:
        self._parts = deque([tiles] if tiles else [])
        self._rows = sum(map(len, self._parts))
