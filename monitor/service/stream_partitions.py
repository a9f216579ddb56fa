"""Which partition each stream came from, and when it was last heard."""

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat

import numpy as np

from stlwatch.signals import Ints

UNKNOWN = (1 << 20) - 1
"""The partition of a stream that was stored before partitions were."""


class StreamPartitions:
    """A stream's partition and second share one number, which saves memory and time with many streams."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def put(self, names: Sequence[str], partitions: Ints, heard: Ints | int) -> None:
        self._codes.update(zip(names, (heard * (UNKNOWN + 1) + partitions).tolist(), strict=True))

    def is_among(self, name: str, partitions: Collection[int]) -> bool:
        return (partition := self._codes.get(name, UNKNOWN) & UNKNOWN) == UNKNOWN or partition in partitions

    def silent_since(self, moment: float, among: Iterable[str] | None = None) -> set[str]:
        limit, codes = int(moment) * (UNKNOWN + 1), self._codes
        return {name for name in (codes if among is None else among) if codes.get(name, limit) < limit}

    def snapshot(self, names: Sequence[str], now: float) -> tuple[Ints, Ints]:
        """The partition of each of `names`, and its seconds of silence. All other streams are forgotten."""
        codes = list(map(self._codes.get, names, repeat(int(now) * (UNKNOWN + 1) + UNKNOWN)))
        if len(names) != len(self._codes):
            self._codes = dict(zip(names, codes, strict=True))
        heard, partitions = np.divmod(np.array(codes, np.int64), UNKNOWN + 1)
        return partitions, int(now) - heard
