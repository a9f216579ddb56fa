"""Partitions read in step.

A backlog comes in long runs of one partition. Fed that way, the fleet would seem to go back and forth in time, and
one fault would raise, clear and raise a drift episode.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

_timestamp = attrgetter("timestamp")


class PartitionMerger:
    def __init__(self) -> None:
        self._held: dict[int, list[Any]] = {}

    def add(self, fetched: Mapping[int, list[Any]]) -> None:
        for number, records in fetched.items():
            self._held[number] = self._held.get(number, []) + records

    def holding(self) -> dict[int, int]:
        """About how many bytes of each partition."""
        return {number: len(each) * (100 + len(each[-1].value or b"")) for number, each in self._held.items() if each}

    def release(self, unfinished: Collection[int]) -> dict[int, list[Any]]:
        """The records that nothing still to come of the `unfinished` partitions should precede."""
        if not all(self._held.get(number) for number in unfinished):
            return {}
        horizon = min((self._held[number][-1].timestamp for number in unfinished), default=math.inf)
        released = {}
        for number, records in self._held.items():
            # Timestamps need not rise, but a cut anywhere keeps the partition's order.
            is_whole = not records or records[-1].timestamp <= horizon
            cut = len(records) if is_whole else bisect_right(records, horizon, key=_timestamp)
            released[number], self._held[number] = records[:cut], records[cut:]
        return released
