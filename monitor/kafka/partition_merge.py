"""Partitions read in step.

A backlog comes in long runs of one partition. Fed that way, the fleet would seem to go back and forth in time, and
one fault would raise, clear and raise a drift episode.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence

from stlwatch.monitor.kafka.records import NO_RECORDS, Records

STRAGGLER_SECONDS = 2.0
"""How long the other partitions wait for one that gives nothing, such as one with no leader."""


class PartitionMerger:
    def __init__(self) -> None:
        self._held: dict[int, Records] = {}
        self._awaited: set[int] = set()
        self._give_up_at = 0.0
        self.stragglers: set[int] = set()
        """The partitions that are no longer waited for."""

    def add(self, fetched: Mapping[int, Sequence[Records]]) -> None:
        for number, records in fetched.items():
            self._held[number] = Records.chained([self._held.get(number, NO_RECORDS), *records])
            self.stragglers.discard(number)

    def holding(self) -> dict[int, int]:
        """How many bytes of each partition."""
        return {number: each.table.nbytes + each.span[1] - each.span[0] for number, each in self._held.items() if each}

    def release(self, unfinished: Collection[int], now: float = 0.0) -> dict[int, Records]:
        """The records that nothing still to come of the `unfinished` partitions should precede."""
        self.stragglers.intersection_update(unfinished)
        awaited = {number for number in unfinished if not self._held.get(number)} - self.stragglers
        # Of large batches, a fetch brings one partition's only. While they keep coming in turn, none is a straggler.
        if awaited != self._awaited:
            self._awaited, self._give_up_at = awaited, now + STRAGGLER_SECONDS
        if awaited and now < self._give_up_at:
            return {}
        self.stragglers, self._awaited = self.stragglers | awaited, set()
        horizon = min(
            (self._held[number].timestamps[-1] for number in {*unfinished} - self.stragglers), default=math.inf
        )
        released = {}
        for number, records in self._held.items():
            # Timestamps need not rise, but a cut anywhere keeps the partition's order.
            is_whole = not records or records.timestamps[-1] <= horizon
            cut = len(records) if is_whole else bisect_right(records.timestamps, horizon)
            released[number], self._held[number] = records[:cut], NO_RECORDS if is_whole else records[cut:]
        return released
