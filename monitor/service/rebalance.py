"""The partitions that an instance holds: taking them over from other instances, and letting them go."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stlwatch.monitor.core import snapshots
from stlwatch.monitor.core.baseline.baseline import Outline
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.events import DriftCleared
from stlwatch.monitor.core.snapshots import Snapshot
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.kafka.checkpoint_topic import CheckpointTopic, Place, Pointer
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.service.stream_partitions import UNKNOWN, StreamPartitions
from stlwatch.monitor.storage import archive
from stlwatch.monitor.storage.event_store import Checkpoint

log = logging.getLogger(__name__)


class OwnedPartitions:
    """Call its methods between two batches."""

    def __init__(self, live: LiveMonitor, prefix: str, snapshot: Snapshot) -> None:
        """`prefix` names the cluster and the topic. `snapshot` is the one that the station resumed from."""
        self._live, self._prefix, self.stream_partitions = live, prefix, StreamPartitions()
        stored = live.state.run.offsets
        self.offsets = {int(key.removeprefix(prefix)): stored[key] for key in stored if key.startswith(prefix)}
        """Each partition's next offset."""
        self.done_elsewhere: dict[int, int] = {}
        """Up to here, another instance has stored and published the events."""
        if snapshot:
            names = snapshot["streams"]["names"]
            unknown = {"partitions": np.full(len(names), UNKNOWN), "silent": np.zeros(len(names), np.int64)}
            self._note_homes(names, snapshot.get("homes", unknown), np.ones(len(names), bool))

    async def capture(self, extra: dict[str, Any]) -> Checkpoint:
        live = self._live
        others = {key: at for key, at in live.state.run.offsets.items() if not key.startswith(self._prefix)}
        live.state.run.offsets = others | {f"{self._prefix}{number}": at for number, at in self.offsets.items()}
        outline = live.engine.baseline.manifest.system.model_dump(mode="json")
        checkpoint = await live.capture(extra | {"baseline": live.state.run.baseline, "outline": outline})
        checkpoint.snapshot["homes"] = self.stream_partitions.snapshot(
            checkpoint.snapshot["streams"]["names"], time.monotonic()
        )
        return checkpoint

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
            donor = self._usable(await checkpoint_topic.fetch(place))
            if donor:
                await self._adopt(donor, offsets.keys())
                self.offsets |= offsets
            else:
                log.warning("no usable checkpoint, so these streams start afresh", extra={"partitions": [*offsets]})
                self.offsets |= {number: self.done_elsewhere[number] for number in offsets}
        for number, (start, end) in bounds.items():
            self._keep_within(number, start, end)
        self._live.unsaved = True

    async def expire(self, idle_seconds: float) -> None:
        if idle := self.stream_partitions.silent_since(time.monotonic() - idle_seconds):
            await self._live.ask(self._forget, idle)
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
            old, names = live.engine, live.engine.streams.snapshot()["names"]
            self._forget({name for name in names if not self.stream_partitions.is_among(name, kept)})
            if not kept:
                # Its view of the fleet has gone with its partitions.
                blank = Engine(old.baseline, old.settings).snapshot()
                live.state.restore(snapshots.with_judgement(old.snapshot(), blank))

        await live.replace_engine(release)

    def _forget(self, names: Collection[str]) -> None:
        streams = self._live.engine.streams
        streams.restore(snapshots.without_streams(streams.snapshot(), names))

    def _usable(self, packed: bytes | None) -> Snapshot | None:
        """Not if it is gone, damaged, or of another system."""
        try:
            donor = archive.from_bytes(packed or b"")
            outline = Outline.model_validate(donor["outline"])
        except archive.UNREADABLE:
            return None
        return None if outline.differences(self._live.engine.baseline.manifest.system) else donor

    async def _adopt(self, donor: Snapshot, partitions: Collection[int]) -> None:
        live = self._live
        same_baseline, is_first = donor["baseline"] == live.state.run.baseline, not self.offsets
        names, stream_partitions = donor["streams"]["names"], donor["homes"]["partitions"]

        def adopt() -> tuple[np.ndarray, dict[str, str]]:
            own, linked = live.engine.snapshot(), dict[str, str]()
            is_known = np.array([*map(set(own["streams"]["names"]).__contains__, names)], bool)
            chosen = np.isin(stream_partitions, [*partitions]) | ((stream_partitions == UNKNOWN) & ~is_known)
            # Through Streams, which fits another instance's requirements to this one's.
            moved = Streams(live.engine.system)
            moved.restore(snapshots.only_streams(donor["streams"], chosen))
            if same_baseline and is_first:
                own = snapshots.with_judgement(own, donor)
            elif same_baseline:
                own, linked = snapshots.with_episodes(own, donor)
            own["streams"] = snapshots.with_streams(own["streams"], moved.snapshot(), same_baseline)
            live.state.restore(own)
            return chosen, linked

        chosen, linked = await live.replace_engine(adopt)
        taken = self._note_homes(names, donor["homes"], chosen)
        live.inherit(donor["station"], taken.__contains__, linked)
        if not same_baseline:
            live.hold([DriftCleared.of(episode["id"], None) for episode in donor["drift"]["episodes"].values()])
        log.info("took over", extra={"partitions": [*partitions], "streams": len(taken)})

    def _note_homes(self, names: list[str], stream_partitions: Snapshot, chosen: np.ndarray) -> set[str]:
        taken = [names[at] for at in np.flatnonzero(chosen).tolist()]
        self.stream_partitions.put(
            taken, stream_partitions["partitions"][chosen], int(time.monotonic()) - stream_partitions["silent"][chosen]
        )
        return set(taken)
