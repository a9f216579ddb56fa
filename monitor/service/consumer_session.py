"""One membership of the consumer group: from the last checkpoint until the service stops or something fails."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.kafka.checkpoint_topic import CheckpointTopic, Pointer
from stlwatch.monitor.kafka.cluster import UNREACHABLE, Cluster
from stlwatch.monitor.kafka.event_sink import KafkaSink
from stlwatch.monitor.kafka.poll import Poll
from stlwatch.monitor.kafka.sample_source import SampleSource
from stlwatch.monitor.kafka.schema_registry import SchemaRegistry
from stlwatch.monitor.kafka.shared_topic import SharedTopic
from stlwatch.monitor.kafka.topic_metadata import describe_topics
from stlwatch.monitor.kafka.topics import TopicTrouble
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.service.decoding import Decoded, PollDecoder
from stlwatch.monitor.service.peer_sync import PeerSync
from stlwatch.monitor.service.rebalance import OwnedPartitions
from stlwatch.monitor.service.settings import ServiceSettings
from stlwatch.monitor.storage.event_store import Save

PROBE_SECONDS = 1.0
RECONNECT_SECONDS = 60.0
"""Clients ask only the brokers that they know, so after so long a silence they start again from the bootstrap list."""
FLUSH_SECONDS = 0.5
DRAIN_SECONDS = 15.0
HANDOFF_BYTES_A_SECOND = 250_000
MOST_SECONDS_BETWEEN_HANDOFFS = 60.0
IDLE_SECONDS = 3600.0
"""An idle instance repeats its checkpoint, which the topic's retention would otherwise remove."""

COMMIT, REBALANCE = "Kafka to take a commit", "Kafka to deal out the partitions"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Connections:
    """A session's connections to the cluster."""

    cluster: Cluster
    admin: Any
    consumer: Any
    uncommitted_consumer: Any
    kafka_sink: KafkaSink
    checkpoint_topic: CheckpointTopic
    shared_topic: SharedTopic
    registry: SchemaRegistry | None


class ConsumerSession:
    def __init__(
        self,
        live: LiveMonitor,
        settings: ServiceSettings,
        decoder: RecordDecoder,
        connections: Connections,
        owned: OwnedPartitions,
        peers: PeerSync,
        group: str,
    ) -> None:
        self._live, self._settings, self._connections = live, settings, connections
        self._decoder = PollDecoder(decoder, connections.registry, live.set_problem)
        self._owned, self._peers = owned, peers
        self._source = SampleSource(
            connections.consumer,
            connections.uncommitted_consumer,
            connections.admin,
            settings.topic,
            group,
            self._before_rebalance,
        )
        self._between_batches = asyncio.Lock()
        """Never held while polling, which waits for a rebalance to end."""
        self._saving: asyncio.Task[None] | None = None
        self._handing_on: asyncio.Task[None] | None = None
        self._has_ended = False
        self._pointers: dict[int, Pointer] = {}
        self._handed_at, self._handoff_gap = 0.0, 0.0

    async def run(self, stop: asyncio.Event) -> None:
        """Once `stop` is set, it finishes the batch in hand, and stores, publishes and commits."""
        try:
            async with self._live.searching(), asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(work())
                    for work in (self._consume, self._probe, self._receive_shared, self._publish_shared)
                ]
                await stop.wait()
                deadline = asyncio.get_running_loop().time() + DRAIN_SECONDS
                async with asyncio.timeout_at(deadline):
                    await self._between_batches.acquire()
                for task in tasks:
                    task.cancel()
            async with asyncio.timeout_at(deadline):
                await self._checkpoint_in_full()
        finally:
            self._has_ended = True
            self._decoder.close()
            self._live.stalls.end(COMMIT, REBALANCE)
            for unfinished in filter(None, (self._saving, self._handing_on)):
                unfinished.cancel()

    async def _consume(self) -> None:
        source, live, flush_at = self._source, self._live, 0.0
        async for positions, polled_at, parts in source.polls(self._decode):
            async with self._between_batches:
                if source.positioned:
                    for decoded, repeated in parts:
                        await self._feed(decoded, repeated)
                    if not positions.items() <= self._owned.offsets.items():
                        self._owned.offsets |= positions
                        live.unsaved = True
                    # In a backlog, a stream that seems silent may have records further on.
                    if not source.is_behind and time.monotonic() >= flush_at:
                        await self._owned.flush_silent(polled_at)
                        flush_at = time.monotonic() + FLUSH_SECONDS
                elif source.assigned is not None:
                    await self._take_over(source.assigned)
                if self._saving and self._saving.done():
                    saved, self._saving = self._saving, None
                    saved.result()
                is_stale = self._pointers and not live.problem and time.monotonic() > self._handed_at + IDLE_SECONDS
                is_due = not self._saving and source.positioned and (live.checkpoint_is_due or is_stale)
                if is_due and await live.is_ready_to_capture():
                    await self._start_checkpoint(must_hand_off=False)

    async def _decode(self, poll: Poll) -> tuple[Mapping[int, int], float, list[tuple[Decoded, bool]]]:
        """Its positions, when it came, and its records: first those whose events another instance has published."""
        polled_at, parts = time.monotonic(), zip(poll.split(self._owned.done_elsewhere), (True, False), strict=True)
        with self._live.stalls.waiting_for("records to be decoded"):
            decoded = [(await self._decoder.decode(part), repeated) for part, repeated in parts if part]
        return poll.positions, polled_at, decoded

    async def _feed(self, decoded: Decoded, repeated: bool) -> None:
        self._owned.stream_partitions.put(decoded.batch.names, decoded.partitions, int(time.monotonic()))
        await self._live.feed(decoded.batch, repeated)
        if not repeated:
            with self._live.stalls.waiting_for("Kafka to take dead letters"):
                for record, reason in decoded.undecodable:
                    await self._connections.kafka_sink.send_dead_letter(record, reason)
            self._live.metrics.dead_letters.inc(len(decoded.undecodable))
            self._live.metrics.latency.observe(max(0, time.time() - decoded.poll.oldest_timestamp()))
        self._owned.offsets |= decoded.poll.next_offsets()

    async def _take_over(self, assigned: set[int]) -> None:
        source = self._source
        await self._finish_saving()
        await self._owned.take(
            await source.bounds(assigned), await source.commits(assigned), self._connections.checkpoint_topic
        )
        self._pointers = {}
        self._connections.checkpoint_topic.renew()
        if source.assigned is assigned:
            source.seek(self._owned.offsets)
            self._live.stalls.end(COMMIT, REBALANCE)
            self._live.metrics.partitions.set(len(assigned))
            self._live.set_problem(None)
            log.info("reading", extra={"topic": self._settings.topic, "partitions": sorted(assigned)})
            # At once, so that even the first records of a partition have a commit to go back to.
            await self._start_checkpoint(must_hand_off=True)

    async def _before_rebalance(self) -> None:
        """aiokafka cannot leave the group while this runs, or if it is cancelled. So the work is a task of its own."""
        if not self._has_ended:
            self._live.stalls.begin(REBALANCE)
            self._handing_on = asyncio.create_task(self._hand_on())
            await asyncio.wait([self._handing_on])

    async def _hand_on(self) -> None:
        async with self._between_batches:
            if self._source.positioned:
                # A failure stays in `_saving`, where the main loop finds it.
                with contextlib.suppress(Exception):
                    async with asyncio.timeout(2 * DRAIN_SECONDS):
                        await self._checkpoint_in_full()
            self._source.positioned = False

    async def _checkpoint_in_full(self) -> None:
        await self._finish_saving()
        await self._start_checkpoint(must_hand_off=True)
        await self._finish_saving()

    async def _finish_saving(self) -> None:
        if self._saving:
            await asyncio.shield(self._saving)
            self._saving = None

    async def _start_checkpoint(self, must_hand_off: bool) -> None:
        save = await self._owned.capture(self._peers.next_offset)
        owned = self._owned
        offsets = {n: (at, max(at, owned.done_elsewhere.get(n, 0))) for n, at in owned.offsets.items()}
        self._saving = asyncio.create_task(self._save(save, offsets, must_hand_off))

    async def _save(self, save: Save, offsets: dict[int, tuple[int, int]], must_hand_off: bool) -> None:
        """`offsets` has, per partition, where the checkpoint stands and how far events have been stored."""
        # 1. Events are published and stored; then the checkpoint is.
        size, now = await self._live.save(save), time.monotonic()
        if not (offsets and self._source.positioned) or self._live.problem:
            self._live.unsaved |= bool(offsets)
            return
        # 2. Now and then, a copy goes to the topic that the next owner reads.
        if must_hand_off or save.events.events or not self._pointers or now >= self._handed_at + self._handoff_gap:
            with self._live.stalls.waiting_for("Kafka to take a checkpoint"):
                place = await self._connections.checkpoint_topic.publish(self._live.store.checkpoint_pieces())
            self._pointers = {n: Pointer(place, at, topic_id=self._owned.topic_id) for n, (at, _) in offsets.items()}
            self._handed_at = now
        self._handoff_gap = min(MOST_SECONDS_BETWEEN_HANDOFFS, size / HANDOFF_BYTES_A_SECOND)
        # 3. The commit is last, so that a crash repeats work and never loses it.
        self._live.stalls.begin(COMMIT)
        if await self._source.commit({n: (done, self._pointers[n]) for n, (_, done) in offsets.items()}):
            self._live.stalls.end(COMMIT)
            self._connections.checkpoint_topic.committed(next(iter(self._pointers.values())).place)
        else:
            self._connections.checkpoint_topic.renew()
            self._pointers, self._live.unsaved = {}, True

    async def _probe(self) -> None:
        """A consumer whose broker is gone just gets no records, so it must ask."""
        live = self._live
        idle_seconds = self._settings.idle_seconds or max(86_400, 100 * live.engine.system.period)
        expire_at, answered_at = 0.0, time.monotonic()
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            try:
                await self._check_topics()
                answered_at = time.monotonic()
                lag = await self._source.lag()
            except TopicTrouble:
                raise
            except UNREACHABLE as error:
                if time.monotonic() > answered_at + RECONNECT_SECONDS:
                    raise
                self._live.set_problem(self._connections.cluster.trouble(error))
                continue
            live.metrics.lag.set(lag)
            if self._source.positioned:
                self._live.set_problem(self._decoder.problem)
                # Only with nothing left to read is it known that a stream is silent.
                if not lag and time.monotonic() >= expire_at:
                    async with self._between_batches:
                        await self._owned.expire(idle_seconds)
                    expire_at = time.monotonic() + idle_seconds / 10

    async def _check_topics(self) -> None:
        samples = self._settings.topic
        topics = await describe_topics(
            self._connections.admin, needed := {samples, *self._settings.own_topics().values()}
        )
        if gone := needed - topics.keys():
            raise TopicTrouble(f"the topic {min(gone)} is gone")
        if topics[samples].id != self._owned.topic_id:
            raise TopicTrouble(f"the topic {samples} has been made anew")

    async def _receive_shared(self) -> None:
        while True:
            update = await self._connections.shared_topic.next()
            async with self._between_batches:
                await self._peers.receive(update)

    async def _publish_shared(self) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            await self._peers.publish()
