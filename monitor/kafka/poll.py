"""The records of one poll, and the way back from a batch's rows to them."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from stlwatch.monitor.core.batch import Batch
from stlwatch.signals import Ints

_PLACE = re.compile(r"\[(\d+)\]@(\d+)")
_offset, _timestamp = attrgetter("offset"), attrgetter("timestamp")


def place_of(record: Any) -> str:
    return f"{record.topic}[{record.partition}]@{record.offset}"


class Poll:
    def __init__(self, by_partition: Mapping[int, list[Any]], positions: Mapping[int, int] | None = None) -> None:
        """`positions` may lie past a partition's last record: commit markers and aborted records take up offsets."""
        self.positions = positions or {}
        self._by_partition = {number: by_partition[number] for number in sorted(by_partition) if by_partition[number]}

    def __len__(self) -> int:
        return sum(map(len, self._by_partition.values()))

    @cached_property
    def records(self) -> list[Any]:
        """Merged by their timestamps."""
        chained = list(chain.from_iterable(self._by_partition.values()))
        return chained if len(self._by_partition) < 2 else list(map(chained.__getitem__, self._order.tolist()))

    @cached_property
    def _order(self) -> Ints:
        stamps = [np.fromiter(map(_timestamp, records), np.int64) for records in self._by_partition.values()]
        # A partition keeps its order, even where its timestamps go back.
        return np.concatenate([np.maximum.accumulate(each) for each in stamps]).argsort(kind="stable")

    def values(self) -> list[bytes | None]:
        return [record.value for record in self.records]

    def key(self, index: int) -> bytes | None:
        return self.records[index].key

    def timestamp(self, index: int) -> int | None:
        return self.records[index].timestamp

    def where(self, index: int) -> str:
        return place_of(self.records[index])

    def next_offsets(self) -> dict[int, int]:
        return {number: records[-1].offset + 1 for number, records in self._by_partition.items()}

    def oldest_timestamp(self) -> float:
        return min(records[0].timestamp for records in self._by_partition.values()) / 1000

    def split(self, offsets: Mapping[int, int]) -> tuple["Poll", "Poll"]:
        """Those before the offsets, and the rest."""
        parts = self._by_partition.items()
        cuts = {number: bisect_left(records, offsets.get(number, 0), key=_offset) for number, records in parts}
        if not any(cuts.values()):
            return Poll({}), self
        return Poll({n: each[: cuts[n]] for n, each in parts}), Poll({n: each[cuts[n] :] for n, each in parts})

    def record_of(self, batch: Batch, row: int) -> Any:
        place = _PLACE.search(batch.where(row))
        assert place
        records = self._by_partition[int(place[1])]
        return records[bisect_left(records, int(place[2]), key=_offset)]

    def partitions_of(self, batch: Batch) -> Ints:
        """Of each of the batch's streams."""
        # One more, for the rows that name no stream.
        rows = np.zeros(len(batch.names) + 1, np.int64)
        rows[batch.streams] = np.arange(len(batch))
        if len(batch) != len(self.records):
            return np.array([self.record_of(batch, row).partition for row in rows[:-1].tolist()], np.int64)
        counts = [len(records) for records in self._by_partition.values()]
        return np.repeat(list(self._by_partition), counts)[self._order[rows[:-1]]]
