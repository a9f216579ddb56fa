"""Samples from a consumer group."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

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
from stlwatch.monitor.kafka.library import IN_COLUMNS
from stlwatch.monitor.kafka.partition_merge import PartitionMerger
from stlwatch.monitor.kafka.poll import Poll
from stlwatch.monitor.kafka.records import Records

FETCH_BYTES = 12 << 20
"""Each poll has a fixed cost, so a backlog is read in large ones. Several copies of one are in memory at once."""
MOST_CHUNKS = 16
"""Of about a megabyte each. A poll may take so many more than it has partitions."""
POLL_MS = 100
Prepared = TypeVar("Prepared")


def consumer_options(group: str, session_seconds: float, partitions: int) -> dict[str, Any]:
    return {
        "group_id": group,
        "auto_offset_reset": "none",
        "value_deserializer": IN_COLUMNS,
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
        uncommitted: AIOKafkaConsumer,
        admin: AIOKafkaAdminClient,
        topic: str,
        group: str,
        before_rebalance: Callable[[], Awaitable[None]],
    ) -> None:
        """`uncommitted` is any consumer that also sees open transactions. It is asked only for offsets."""
        self._consumer, self._uncommitted, self._admin = consumer, uncommitted, admin
        self._topic, self._group = topic, group
        self._before_rebalance, self._merger = before_rebalance, PartitionMerger()
        self._unfinished: set[int] = set()
        self.assigned: set[int] | None = None
        """None during a rebalance."""
        self.positioned = False
        self._ahead: asyncio.Task[Any] | None = None
        consumer.subscribe([topic], listener=self)

    @property
    def is_behind(self) -> bool:
        """Records are known to follow those of the last poll."""
        return self.positioned and bool(self._unfinished or self._ahead)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        await self._before_rebalance()
        self.assigned, self.positioned = None, False

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.assigned, self.positioned = {each.partition for each in assigned}, False

    async def commits(self, numbers: Iterable[int]) -> dict[int, tuple[int, Pointer | None]]:
        partitions, found = [TopicPartition(self._topic, number) for number in numbers], {}
        async with asyncio.timeout(4 * PATIENCE_SECONDS):
            # While the coordinator moves, the answer is empty and has no error. With no commit, an offset is -1.
            while partitions and not (
                found := await self._admin.list_consumer_group_offsets(self._group, partitions=partitions)
            ):
                await asyncio.sleep(POLL_MS / 1000)
        return {each.partition: (at.offset, Pointer.read(at.metadata)) for each, at in found.items() if at.offset >= 0}

    async def bounds(self, numbers: Iterable[int]) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the one after its last, even if that is in an open transaction."""
        partitions = [TopicPartition(self._topic, number) for number in numbers]
        if not partitions:
            return {}
        async with asyncio.timeout(2 * PATIENCE_SECONDS):
            starts = await self._consumer.beginning_offsets(partitions)
            ends = await self._uncommitted.end_offsets(partitions)
        return {each.partition: (starts[each], ends[each]) for each in partitions}

    def seek(self, offsets: Mapping[int, int]) -> None:
        self._drop_ahead()
        self._merger = PartitionMerger()
        for number, offset in offsets.items():
            self._consumer.seek(TopicPartition(self._topic, number), offset)
        self.positioned = True

    async def polls(self, prepare: Callable[[Poll], Awaitable[Prepared]]) -> AsyncIterator[Prepared]:
        """With a backlog, the next records are fetched and prepared while the caller works on these."""

        async def next_poll() -> Prepared:
            return await prepare(await self._poll())

        try:
            while True:
                prepared = await (self._ahead or next_poll())
                self._ahead = asyncio.create_task(next_poll()) if self.positioned and self._unfinished else None
                yield prepared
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
            most = MOST_CHUNKS + len(self.assigned or ())
            fetched = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=most)
        except (NoOffsetForPartitionError, OffsetOutOfRangeError):
            self.positioned = False
            return Poll(self._topic, {})
        except KafkaError as error:
            if not error.retriable:
                raise
            return Poll(self._topic, {})
        return await self._in_step(fetched) if self.positioned else Poll(self._topic, {})

    async def _in_step(self, fetched: Mapping[TopicPartition, list[Records]]) -> Poll:
        consumer, merger = self._consumer, self._merger
        merger.add({each.partition: records for each, records in fetched.items()})
        positions = {each: await consumer.position(each) for each in consumer.assignment()}
        unfinished = {each.partition for each, position in positions.items() if self._has_more(each, position)}
        released = merger.release(unfinished, time.monotonic())
        self._unfinished, holding = unfinished - merger.stragglers, merger.holding()
        # With no backlog, a fetch made now would be stale by the next poll.
        consumer.pause(*consumer.assignment())
        if self._unfinished:
            self._resume()
        passed = {each.partition: at for each, at in positions.items() if each.partition not in holding}
        return Poll(self._topic, released, passed)

    def _resume(self) -> None:
        """But not the partitions that are far ahead of the others."""
        # Two fetches' worth. With less, partitions would take turns, in small batches.
        holding, share = self._merger.holding(), 2 * FETCH_BYTES // max(1, len(self.assigned or ()))
        self._consumer.resume(*(each for each in self._consumer.paused() if holding.get(each.partition, 0) <= share))

    def _has_more(self, partition: TopicPartition, position: int) -> bool:
        end = self._consumer.last_stable_offset(partition)
        return end is None or position < end

    async def commit(self, offsets: Mapping[int, tuple[int, Pointer]]) -> bool:
        """False if the group has moved on. That costs nothing: the next owner repeats the work."""
        texts = {TopicPartition(self._topic, number): (at, pointer.text()) for number, (at, pointer) in offsets.items()}
        try:
            async with asyncio.timeout(2 * PATIENCE_SECONDS):
                await self._consumer.commit(texts)
        except (CommitFailedError, IllegalStateError, TimeoutError):
            return False
        return True

    async def lag(self) -> int:
        consumer = self._consumer
        async with asyncio.timeout(PATIENCE_SECONDS):
            partitions = list(consumer.assignment()) if self.positioned else []
            ends = await consumer.end_offsets(partitions) if partitions else {}
            still_ours = ends.keys() & consumer.assignment() if self.positioned else ()
            return sum([max(0, ends[each] - await consumer.position(each)) for each in still_ours])
