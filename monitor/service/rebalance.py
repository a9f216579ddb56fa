"""The partitions that an instance holds: taking them over from other instances, and letting them go."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.events import Event
from stlwatch.monitor.kafka.checkpoint_topic import CheckpointTopic, Place, Pointer
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.service.stream_partitions import UNKNOWN, StreamPartitions
from stlwatch.monitor.storage.checkpoint import Checkpoint, GroupState
from stlwatch.monitor.storage.event_store import Save
from stlwatch.signals import Bools

SILENT_SECONDS, SILENT_PERIODS = 5.0, 3
"""After the longer of these, a stream's next reading is no longer waited for."""

log = logging.getLogger(__name__)


class OwnedPartitions:
    """Call its methods between two batches."""

    def __init__(self, live: LiveMonitor, prefix: str, resumed: Checkpoint | None) -> None:
        """`prefix` names the cluster and the topic. `resumed` is the checkpoint that `live` resumed from."""
        self._live, self._prefix, self.stream_partitions = live, prefix, StreamPartitions()
        stored = live.state.run.offsets
        self.offsets = {int(key.removeprefix(prefix)): stored[key] for key in stored if key.startswith(prefix)}
        """Each partition's next offset."""
        self.done_elsewhere: dict[int, int] = {}
        """Up to here, another instance has stored and published the events."""
        if resumed and resumed.group:
            names = resumed.engine.streams.names
            self._note_partitions(names, resumed.group, np.ones(len(names), bool))

    async def capture(self, shared_offset: int) -> Save:
        run = self._live.state.run
        others = {key: at for key, at in run.offsets.items() if not key.startswith(self._prefix)}
        run.offsets = others | {f"{self._prefix}{number}": at for number, at in self.offsets.items()}
        return await self._live.capture(
            lambda names: GroupState(*self.stream_partitions.snapshot(names, time.monotonic()), shared_offset)
        )

    async def take(
        self,
        bounds: Mapping[int, tuple[int, int]],
        commits: Mapping[int, tuple[int, Pointer | None]],
        checkpoint_topic: CheckpointTopic,
    ) -> None:
        """Holds exactly the partitions in `bounds`, each from the newest state that there is."""
        wanted: dict[Place, dict[int, int]] = defaultdict(dict)
        self.done_elsewhere = {}
        for number in bounds.keys() & commits.keys():
            committed, pointer = commits[number]
            self.done_elsewhere[number] = committed
            if pointer and pointer.offset > self.offsets.get(number, -1):
                wanted[pointer.place][number] = pointer.offset
            elif not pointer:
                self.offsets[number] = max(committed, self.offsets.get(number, 0))
        if lost := self.offsets.keys() - bounds.keys():
            await self._release(lost, bounds.keys())
        for place, offsets in wanted.items():
            if (given := self._usable(await checkpoint_topic.fetch(place))) and given.group:
                await self._adopt(given, given.group, offsets.keys())
                self.offsets |= offsets
            else:
                log.warning("no usable checkpoint, so these streams start afresh", extra={"partitions": [*offsets]})
                self.offsets |= {number: self.done_elsewhere[number] for number in offsets}
        for number, (start, end) in bounds.items():
            self._keep_within(number, start, end)
        self._live.unsaved = True

    async def flush_silent(self, polled_at: float) -> None:
        """All that had come by `polled_at` has been fed."""
        live = self._live
        moment = polled_at - max(SILENT_SECONDS, SILENT_PERIODS * live.engine.system.period)
        waiting = await live.ask(lambda: live.engine.streams.waiting())
        if silent := self.stream_partitions.silent_since(moment, waiting):
            await live.flush(silent)

    async def expire(self, idle_seconds: float) -> None:
        if idle := self.stream_partitions.silent_since(time.monotonic() - idle_seconds):
            await self._live.flush(idle)

            def forget() -> Sequence[Event]:
                self._live.engine.streams.forget(idle)
                return self._live.engine.drift.end_forgotten()

            self._live.hold(await self._live.ask(forget))
            self._live.unsaved = True

    def _keep_within(self, number: int, start: int, end: int) -> None:
        offset = self.offsets.setdefault(number, start)
        if max(offset, self.done_elsewhere.get(number, 0)) > end:
            log.warning("the partition has been made anew; reading it from its start", extra={"partition": number})
            self.offsets[number] = self.done_elsewhere[number] = start
        elif offset < start:
            missed = max(0, start - max(offset, self.done_elsewhere.get(number, 0)))
            log.warning("the broker has deleted records that are needed", extra={"partition": number, "unread": missed})
            self._live.metrics.missed.inc(missed)
            self.offsets[number] = start

    async def _release(self, lost: Collection[int], kept: Collection[int]) -> None:
        live = self._live
        self.offsets = {number: at for number, at in self.offsets.items() if number not in lost}
        live.searches.queue.keep(lambda name: self.stream_partitions.is_among(name, kept))

        def release() -> None:
            streams = live.engine.streams
            names = {name for name in streams.table.slots if not self.stream_partitions.is_among(name, kept)}
            live.engine.drift.give_up(names)
            streams.give_up(names)
            if not kept:
                live.engine.forget_fleet()

        await live.ask(release)

    def _usable(self, packed: bytes | None) -> Checkpoint | None:
        """Not if it is gone, damaged, of a later release or of another system."""
        try:
            given = Checkpoint.from_bytes(packed or b"")
        except InputError:
            return None
        return (
            given if given.system and not given.system.differences(self._live.engine.baseline.manifest.system) else None
        )

    async def _adopt(self, given: Checkpoint, group: GroupState, partitions: Collection[int]) -> None:
        live, names = self._live, given.engine.streams.names
        is_known = await live.ask(lambda: np.array([name in live.engine.streams.table.slots for name in names], bool))
        chosen = np.isin(group.partitions, [*partitions]) | ((group.partitions == UNKNOWN) & ~is_known)

        def take() -> Sequence[Event]:
            same_baseline = given.baseline == live.state.run.baseline
            return live.engine.take(given.engine, chosen, same_baseline, is_first=not self.offsets)

        live.hold(await live.ask(take))
        taken = self._note_partitions(names, group, chosen)
        live.inherit(given.pending, taken.__contains__)
        log.info("took over", extra={"partitions": [*partitions], "streams": len(taken)})

    def _note_partitions(self, names: list[str], group: GroupState, chosen: Bools) -> set[str]:
        taken, heard = list(compress(names, chosen)), int(time.monotonic()) - group.silent_seconds[chosen]
        self.stream_partitions.put(taken, group.partitions[chosen], heard)
        return set(taken)
