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
from stlwatch.monitor.kafka.topic_metadata import TopicMetadata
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

    def __init__(self, live: LiveMonitor, topic: str, metadata: TopicMetadata, resumed: Checkpoint | None) -> None:
        """`resumed` is the checkpoint that `live` resumed from."""
        self._live, self.stream_partitions = live, StreamPartitions()
        self._prefix, self.topic_id = f"{metadata.cluster}/{topic}/", metadata.id
        self.offsets: dict[int, int] = {}
        """Each partition's next offset."""
        self._of_earlier_topic: dict[int, str] = {}
        """Until the partitions are dealt out: those whose offset is another topic's, with that topic's id."""
        for key, offset in live.state.run.offsets.items():
            if key.startswith(self._prefix):
                number, _, topic_id = key.removeprefix(self._prefix).partition("/")
                self.offsets[int(number)] = offset
                if self._is_another_topic(topic_id):
                    self._of_earlier_topic[int(number)] = topic_id
        self.done_elsewhere: dict[int, int] = {}
        """Up to here, another instance has stored and published the events."""
        if resumed and resumed.group:
            names = resumed.engine.streams.names
            self._note_partitions(names, resumed.group, np.ones(len(names), bool))

    async def capture(self, shared_offset: int) -> Save:
        run = self._live.state.run
        others = {key: at for key, at in run.offsets.items() if not key.startswith(self._prefix)}
        run.offsets = others | {
            f"{self._prefix}{number}/{self._of_earlier_topic.get(number, self.topic_id)}": at
            for number, at in self.offsets.items()
        }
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
        commits = {n: (at, to) for n, (at, to) in commits.items() if not (to and self._is_another_topic(to.topic_id))}
        afresh = self._to_read_again(bounds, commits)
        if lost := (self.offsets.keys() - bounds.keys()) | afresh:
            await self._release(lost, bounds.keys() - afresh)
        wanted: dict[Place, dict[int, int]] = defaultdict(dict)
        self.done_elsewhere, self._of_earlier_topic = {}, {}
        for number, (committed, pointer) in commits.items():
            if committed > bounds[number][1]:
                continue
            self.done_elsewhere[number] = committed
            if not pointer or committed < pointer.offset:
                self.offsets[number] = committed
            elif pointer.offset > self.offsets.get(number, -1):
                wanted[pointer.place][number] = pointer.offset
        for place, offsets in wanted.items():
            if (given := self._usable(await checkpoint_topic.fetch(place))) and given.group:
                await self._adopt(given, given.group, offsets.keys())
                self.offsets |= offsets
            else:
                log.warning("no usable checkpoint, so these streams start afresh", extra={"partitions": [*offsets]})
                self.offsets |= {number: self.done_elsewhere[number] for number in offsets}
        for number, (start, _) in bounds.items():
            self._skip_deleted(number, start)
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

    def _is_another_topic(self, topic_id: str) -> bool:
        return bool(topic_id and self.topic_id) and topic_id != self.topic_id

    def _to_read_again(
        self, bounds: Mapping[int, tuple[int, int]], commits: Mapping[int, tuple[int, Pointer | None]]
    ) -> set[int]:
        """The partitions whose streams have got further than where reading must go on."""
        found = set()
        for number in bounds.keys() & self.offsets.keys():
            offset, (committed, pointer) = self.offsets[number], commits.get(number, (None, None))
            if number in self._of_earlier_topic or offset > bounds[number][1]:
                log.warning("the partition has been made anew, so it is read again", extra={"partition": number})
                found.add(number)
            # The service's own commits all have a pointer, and none is before it.
            elif committed is not None and committed < (pointer.offset if pointer else offset):
                log.warning("the group's offset was reset", extra={"partition": number, "offset": committed})
                found.add(number)
        return found

    def _skip_deleted(self, number: int, start: int) -> None:
        if (offset := self.offsets.setdefault(number, start)) < start:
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
