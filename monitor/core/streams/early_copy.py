"""A copy of the streams' table that is mostly made on another thread, while the engine goes on changing the table.

Rows that change meanwhile may be copied half old and half new. They are copied again at the end, between two batches.
"""

from collections.abc import Collection, Mapping

import numpy as np

from stlwatch.signals import Ints

Columns = Mapping[str, np.ndarray]


class EarlyCopy:
    def __init__(self, columns: Columns, size: int, optional: Collection[str], targets: Columns) -> None:
        """Of the first `size` rows, into `targets`. An `optional` column is left out if it is all zeros."""
        self._sources, self._size, self._optional, self._targets = dict(columns), size, optional, targets
        self._changed, self._copied = np.zeros(size, bool), set[str]()
        self.is_filled = False

    def fill(self) -> None:
        """Any thread may call this."""
        for name, source in self._sources.items():
            if name not in self._optional or source[: self._size].any():
                _as_bytes(self._targets[name][: self._size])[:] = _as_bytes(source[: self._size])
                self._copied.add(name)
        self.is_filled = True

    def note_changed(self, slots: Ints) -> None:
        self._changed[slots[(slots >= 0) & (slots < self._size)]] = True

    def finish(self, columns: Columns, size: int) -> dict[str, np.ndarray]:
        """The first `size` rows as they are now. Call it once it is filled."""
        rows, whole = np.append(np.flatnonzero(self._changed), np.arange(self._size, size)), {}
        for name, column in columns.items():
            if name in self._copied and size <= len(self._targets[name]):
                whole[name] = self._targets[name][:size]
                _as_bytes(whole[name])[rows] = _as_bytes(column).take(rows, axis=0)
            elif name in self._copied or column.take(rows, axis=0).any():
                whole[name] = column[:size].copy()
        return whole


def _as_bytes(column: np.ndarray) -> np.ndarray:
    """NumPy copies records a field at a time, and holds Python's lock meanwhile."""
    return column[:, None].view(np.uint8) if column.dtype.names else column
