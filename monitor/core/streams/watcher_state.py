"""What is kept for each stream, as named columns with a row per stream.

Watchers keep their per-stream state here and nowhere else, so it is stored, moved and forgotten with its stream.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.streams.early_copy import EarlyCopy
from stlwatch.signals import Bools, Ints

MAX_WATCHER_BYTES = 2 << 30
FLEET_STREAMS, RESERVED_BYTES = 512, 1 << 30
"""Past so many streams, room is reserved for far more: moving the table would hold the engine up. A page that has never
been written takes no memory."""


class StreamTable:
    """A stream's slot is its row. Columns have spare rows, and a column is valid until streams come or go."""

    def __init__(self, own: Mapping[str, np.ndarray]) -> None:
        """`own` has a new stream's row of each column that is not a watcher's."""
        self.slots: dict[str, int] = {}
        self.of_baseline: set[str] = set()
        """The columns that mean nothing under another baseline."""
        self._own, self._of_watchers = dict(own), dict[str, np.ndarray]()
        self._columns, self._reserved = self.blank_rows(0), self.blank_rows(0)
        """The columns are the first rows of these."""
        self._copy_targets: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def add_column(self, name: str, blank: np.ndarray, of_baseline: bool = False) -> None:
        """For a watcher, before any stream comes. `blank` is a new stream's row. The name is stored in checkpoints."""
        self._of_watchers[name], self._columns[name] = blank, np.full((0, *blank.shape), blank)
        self._reserved[name] = self._columns[name]
        if of_baseline:
            self.of_baseline.add(name)

    def slots_for(self, names: Sequence[str]) -> Ints:
        """A name that is new gets a blank row."""
        known = self.slots
        slots = [known.setdefault(name, len(known)) for name in names]
        if len(known) > (room := len(next(iter(self._columns.values())))):
            row_bytes = sum(blank.nbytes for blank in self._of_watchers.values())
            if len(known) > (most := MAX_WATCHER_BYTES // max(1, row_bytes)):
                raise InputError(
                    f"the requirements keep {row_bytes:,} bytes a stream, and {len(known):,} streams pass "
                    f"the limit of {MAX_WATCHER_BYTES >> 30} GB; shorten their bounds, or split the streams up"
                )
            self._grow(room, min(most, len(known) + min(FLEET_STREAMS, len(known) // 4)))
        return np.array(slots, np.int64)

    def keep(self, chosen: Bools) -> None:
        """Forgets every other stream."""
        names = [name for name, is_kept in zip(self.slots, chosen.tolist(), strict=True) if is_kept]
        self.slots = {name: slot for slot, name in enumerate(names)}
        self._move(np.flatnonzero(chosen), len(names))

    def early_copy(self, optional: Collection[str], reuses_memory: bool) -> EarlyCopy:
        """If it `reuses_memory`, it overwrites the last copy that did. The first write to new memory is slow."""
        targets = self._copy_targets if reuses_memory else {}
        for name, column in self._reserved.items():
            if name not in targets:
                targets[name] = np.empty_like(column if reuses_memory else column[: len(self.slots)])
        return EarlyCopy(self._columns, len(self.slots), optional, targets)

    def rows(self, early: EarlyCopy) -> dict[str, np.ndarray]:
        """A copy, without the spare ones."""
        return early.finish(self._columns, len(self.slots))

    def blank_rows(self, count: int) -> dict[str, np.ndarray]:
        return {name: np.full((count, *blank.shape), blank) for name, blank in (self._own | self._of_watchers).items()}

    def _grow(self, old_size: int, size: int) -> None:
        if size > len(next(iter(self._reserved.values()))):
            self._move(np.arange(old_size), size)
        for name, blank in (self._own | self._of_watchers).items():
            self._columns[name] = self._reserved[name][:size]
            if _is_written(blank):
                self._columns[name][old_size:] = blank

    def _move(self, rows: Ints, size: int) -> None:
        """Keeps these rows, in new arrays that have room for at least `size`."""
        blanks, self._copy_targets = self._own | self._of_watchers, {}
        ahead = RESERVED_BYTES // sum(blank.nbytes for blank in blanks.values()) if size > FLEET_STREAMS else 0
        for name, blank in blanks.items():
            old, self._reserved[name] = self._columns[name], np.zeros((max(2 * size, ahead), *blank.shape), blank.dtype)
            self._columns[name] = self._reserved[name][: len(rows)]
            if _is_written(old):
                old.take(rows, axis=0, out=self._columns[name], mode="clip")


def _is_written(array: np.ndarray) -> bool:
    """Some bit of it is set."""
    return bool(np.count_nonzero(array.ravel().view(np.uint8)))
