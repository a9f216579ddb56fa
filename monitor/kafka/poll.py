"""The records of one poll, and the way back from a batch's rows to them."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.kafka.records import Records
from stlwatch.signals import Ints

_PLACE = re.compile(r"\[(\d+)\]@(\d+)")


class Record(NamedTuple):
    place: str
    key: bytes | None
    value: bytes | None


class Poll:
    def __init__(
        self, topic: str, by_partition: Mapping[int, Records], positions: Mapping[int, int] | None = None
    ) -> None:
        """`positions` may lie past a partition's last record: commit markers and aborted records take up offsets."""
        self._topic, self.positions = topic, positions or {}
        self._by_partition = {number: by_partition[number] for number in sorted(by_partition) if by_partition[number]}

    def __len__(self) -> int:
        return sum(map(len, self._by_partition.values()))

    @cached_property
    def records(self) -> Records:
        """Merged by their timestamps."""
        return Records.chained(self._by_partition.values())[self._order]

    @cached_property
    def partitions(self) -> Ints:
        """Of each of the records."""
        return np.repeat(list(self._by_partition), list(map(len, self._by_partition.values())))[self._order]

    @cached_property
    def _order(self) -> Ints:
        # A partition keeps its order, even where its timestamps go back.
        stamps = [np.maximum.accumulate(each.timestamps) for each in self._by_partition.values()]
        return np.concatenate([np.empty(0, np.int64), *stamps]).argsort(kind="stable")

    def where(self, index: int) -> str:
        return self._place(self.partitions[index], self.records.offsets[index])

    def next_offsets(self) -> dict[int, int]:
        return {number: int(records.offsets[-1]) + 1 for number, records in self._by_partition.items()}

    def oldest_timestamp(self) -> float:
        return min(int(records.timestamps[0]) for records in self._by_partition.values()) / 1000

    def split(self, offsets: Mapping[int, int]) -> tuple["Poll", "Poll"]:
        """Those before the offsets, and the rest."""
        halves = {number: records.split(offsets.get(number, 0)) for number, records in self._by_partition.items()}
        before, rest = (Poll(self._topic, {number: each[at] for number, each in halves.items()}) for at in (0, 1))
        return before, rest

    def record_of(self, batch: Batch, row: int) -> Record:
        partition, offset = _partition_and_offset(batch, row)
        record = self._by_partition[partition].split(offset)[1][:1]
        return Record(self._place(partition, offset), *record.keys(), *record.values())

    def partitions_of(self, batch: Batch) -> Ints:
        """Of each of the batch's streams."""
        # One more, for the rows that name no stream.
        rows = np.zeros(len(batch.names) + 1, np.int64)
        rows[batch.streams] = np.arange(len(batch))
        if len(batch) != len(self):
            return np.array([_partition_and_offset(batch, row)[0] for row in rows[:-1].tolist()], np.int64)
        return self.partitions[rows[:-1]]

    def _place(self, partition: int, offset: int) -> str:
        return f"{self._topic}[{partition}]@{offset}"


def _partition_and_offset(batch: Batch, row: int) -> tuple[int, int]:
    place = _PLACE.search(batch.where(row))
    assert place
    return int(place[1]), int(place[2])
