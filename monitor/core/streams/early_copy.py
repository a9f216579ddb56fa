"""A copy of the streams' table that is mostly made on another thread, while the engine goes on changing the table.

Rows that change meanwhile may be copied half old and half new. They are copied again at the end, between two batches.
"""

from collections.abc import Collection, Mapping

import numpy as np

from stlwatch.signals import Ints


class EarlyCopy:
    def __init__(self, columns: Mapping[str, np.ndarray], size: int, optional: Collection[str]) -> None:
        """Of the first `size` rows. An `optional` column is left out if it is all zeros."""
        self._sources, self._size, self._optional = dict(columns), size, optional
        self._changed = np.zeros(size, bool)
        self._copies: dict[str, np.ndarray] = {}
        self.is_filled = False

    def fill(self) -> None:
        """Any thread may call this."""
        for name, source in self._sources.items():
            if name not in self._optional or source[: self._size].any():
                # With room for streams that are yet to come.
                copy = np.empty((2 * self._size, *source.shape[1:]), source.dtype)
                _as_bytes(copy[: self._size])[:] = _as_bytes(source[: self._size])
                self._copies[name] = copy
        self.is_filled = True

    def note_changed(self, slots: Ints) -> None:
        self._changed[slots[(slots >= 0) & (slots < self._size)]] = True

    def finish(self, columns: Mapping[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
        """The first `size` rows as they are now. Call it after `fill` has returned."""
        rows, whole = np.append(np.flatnonzero(self._changed), np.arange(self._size, size)), {}
        for name, column in columns.items():
            if name in self._copies and size <= 2 * self._size:
                whole[name] = self._copies[name][:size]
                _as_bytes(whole[name])[rows] = _as_bytes(column).take(rows, axis=0)
            elif name in self._copies or name not in self._optional or column.take(rows, axis=0).any():
                whole[name] = column[:size].copy()
        return whole


def _as_bytes(column: np.ndarray) -> np.ndarray:
    """NumPy copies records a field at a time, and holds Python's lock meanwhile."""
    return column[:, None].view(np.uint8) if column.dtype.names else column
