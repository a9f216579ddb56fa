"""Samples from a consumer group."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)

from stlwatch.monitor.kafka.checkpoint_topic import Pointer
from stlwatch.monitor.kafka.cluster import PATIENCE_SECONDS
from stlwatch.monitor.kafka.partition_merge import PartitionMerger
from stlwatch.monitor.kafka.poll import Poll

FETCH_BYTES = 4 << 20
"""Four times as much works off a backlog a quarter faster, but takes 150 MB more."""
MOST_RECORDS = 100_000
STRAGGLER_SECONDS = 2.0
"""How long the other partitions wait for one that gives nothing, such as one with no leader."""
POLL_MS = 100


def consumer_options(group: str, session_seconds: float, partitions: int) -> dict[str, Any]:
    return {
        "group_id": group,
        "auto_offset_reset": "none",
        "isolation_level": "read_committed",
        # Each fetch has some of every partition, so that they can be merged.
        "max_partition_fetch_bytes": FETCH_BYTES // partitions,
        "fetch_max_bytes": 2 * FETCH_BYTES,
        "metadata_max_age_ms": 30_000,
        "session_timeout_ms": int(1000 * session_seconds),
        "heartbeat_interval_ms": min(1000, int(250 * session_seconds)),
        # Time for the old owner to hand its streams on.
        "rebalance_timeout_ms": 60_000,
    }


class SampleSource(ConsumerRebalanceListener):
    """After a rebalance it gives no records until `seek` has said where each partition goes on."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        admin: AIOKafkaAdminClient,
        topic: str,
        group: str,
        before_rebalance: Callable[[], Awaitable[None]],
    ) -> None:
        self._consumer, self._admin, self._topic, self._group = consumer, admin, topic, group
        self._before_rebalance, self._merger = before_rebalance, PartitionMerger()
        self._unfinished: set[int] = set()
        self._heard: dict[int, float] = {}
        self.assigned: set[int] | None = None
        """None during a rebalance."""
        self.positioned = False
        self._ahead: asyncio.Task[Poll] | None = None
        consumer.subscribe([topic], listener=self)

    @property
    def is_behind(self) -> bool:
        """The broker had more than the last fetch could take."""
        return self.positioned and bool(self._unfinished)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        await self._before_rebalance()
        self.assigned, self.positioned = None, False

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.assigned, self.positioned = {each.partition for each in assigned}, False

    async def commits(self) -> dict[int, tuple[int, Pointer | None]]:
        async with asyncio.timeout(4 * PATIENCE_SECONDS):
            found = await self._admin.list_consumer_group_offsets(self._group)
        return {
            each.partition: (commit.offset, Pointer.read(commit.metadata))
            for each, commit in found.items()
            if each.topic == self._topic and commit.offset >= 0
        }

    async def bounds(self, numbers: Iterable[int]) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the one after its last."""
        partitions = [TopicPartition(self._topic, number) for number in numbers]
        if not partitions:
            return {}
        async with asyncio.timeout(2 * PATIENCE_SECONDS):
            starts = await self._consumer.beginning_offsets(partitions)
            ends = await self._consumer.end_offsets(partitions)
        return {each.partition: (starts[each], ends[each]) for each in partitions}

    def seek(self, offsets: Mapping[int, int]) -> None:
        self._drop_ahead()
        self._merger, self._heard = PartitionMerger(), dict.fromkeys(offsets, time.monotonic())
        for number, offset in offsets.items():
            self._consumer.seek(TopicPartition(self._topic, number), offset)
        self.positioned = True

    async def polls(self) -> AsyncIterator[Poll]:
        """With a backlog, the next records are unpacked while the caller works on these."""
        try:
            while True:
                messages = await (self._ahead or self._poll())
                self._ahead = asyncio.create_task(self._poll()) if messages and self.is_behind else None
                yield messages
        finally:
            self._drop_ahead()

    def _drop_ahead(self) -> None:
        if self._ahead:
            self._ahead.cancel()
        self._ahead = None

    async def _poll(self) -> Poll:
        # With records at hand, getmany gives no other task a turn.
        await asyncio.sleep(0)
        self._resume()
        try:
            fetched = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=MOST_RECORDS)
        except (NoOffsetForPartitionError, OffsetOutOfRangeError):
            self.positioned = False
            return Poll({})
        except KafkaError as error:
            if not error.retriable:
                raise
            return Poll({})
        return await self._in_step(fetched) if self.positioned else Poll({})

    async def _in_step(self, fetched: Mapping[TopicPartition, list[Any]]) -> Poll:
        consumer, now = self._consumer, time.monotonic()
        self._merger.add({each.partition: records for each, records in fetched.items()})
        self._heard |= dict.fromkeys(self._merger.holding(), now)
        self._unfinished = {
            each.partition
            for each in consumer.assignment()
            if now < self._heard[each.partition] + STRAGGLER_SECONDS and await self._has_more(each)
        }
        released = self._merger.release(self._unfinished)
        # With no backlog, a fetch made now would be stale by the next poll.
        consumer.pause(*consumer.assignment())
        if self._unfinished:
            self._resume()
        return Poll(released)

    def _resume(self) -> None:
        """But not the partitions that are far ahead of the others."""
        # Two fetches' worth. With less, partitions would take turns, in small batches.
        holding, share = self._merger.holding(), 2 * FETCH_BYTES // max(1, len(self._heard))
        self._consumer.resume(*(each for each in self._consumer.paused() if holding.get(each.partition, 0) <= share))

    async def _has_more(self, partition: TopicPartition) -> bool:
        end = self._consumer.last_stable_offset(partition)
        return end is None or await self._consumer.position(partition) < end

    async def commit(self, offsets: Mapping[int, tuple[int, Pointer]]) -> bool:
        """False if the group has moved on. That costs nothing: the next owner repeats the work."""
        texts = {TopicPartition(self._topic, number): (at, pointer.text()) for number, (at, pointer) in offsets.items()}
        try:
            await asyncio.wait_for(self._consumer.commit(texts), 2 * PATIENCE_SECONDS)
        except (CommitFailedError, IllegalStateError, TimeoutError):
            return False
        return True

    async def probe(self) -> tuple[set[str], int]:
        """The cluster's topics, and the lag. A consumer whose broker is gone just gets no records, so it must ask."""
        consumer = self._consumer
        async with asyncio.timeout(PATIENCE_SECONDS):
            topics = await consumer.topics()
            partitions = list(consumer.assignment()) if self.positioned and self._topic in topics else []
            ends = await consumer.end_offsets(partitions) if partitions else {}
            still_ours = ends.keys() & consumer.assignment() if self.positioned else ()
            return topics, sum([max(0, ends[each] - await consumer.position(each)) for each in still_ours])
