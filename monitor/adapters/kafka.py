"""Kafka, through aiokafka: reading samples in a consumer group, and publishing them."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from stlwatch.errors import InputError, UnavailableError

MAX_RECORDS = 20_000
POLL_MS = 200
PATIENCE_SECONDS = 5
"""aiokafka retries some calls for ever, so each gets a deadline."""
SEND_SECONDS = 60
UNREACHABLE = (KafkaError, OSError, TimeoutError)

log = logging.getLogger(__name__)
# It logs every failed retry. The callers here say once what that means.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


@dataclass(frozen=True, slots=True)
class Topic:
    address: str
    name: str

    def __post_init__(self) -> None:
        for server in self.servers:
            parts = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", server, re.ASCII)
            if not parts or not 0 < int(parts[1]) < 65536:
                raise InputError(f'"{self.address}" is not a Kafka address; write HOST:PORT, as in localhost:9092')
        if not re.fullmatch(r"[\w.-]{1,249}", self.name, re.ASCII) or self.name in (".", ".."):
            raise InputError(f'"{self.name}" cannot name a topic; use letters, digits, ".", "_" and "-"')

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.address.split(",")]

    @contextlib.asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.servers)
        try:
            async with asyncio.timeout(2 * PATIENCE_SECONDS):
                await admin.start()
                yield admin
        finally:
            await _quietly(admin.close())

    async def wait(self) -> str:
        """Until the broker answers and has the topic. Returns the cluster's id."""
        said = None
        while True:
            try:
                async with self.admin() as admin:
                    if self.name in await admin.list_topics():
                        return (await admin.describe_cluster())["cluster_id"]
                waiting_for = f"the topic {self.name}"
            except UNREACHABLE:
                waiting_for = f"Kafka at {self.address}"
            if waiting_for != said:
                log.info("waiting for %s", said := waiting_for)
            await asyncio.sleep(0.5)


@dataclass(frozen=True, slots=True)
class Messages:
    records: list[Any]

    def values(self) -> list[bytes | None]:
        return [record.value for record in self.records]

    def key(self, index: int) -> bytes | None:
        return self.records[index].key

    def where(self, index: int) -> str:
        record = self.records[index]
        return f"{record.topic}[{record.partition}]@{record.offset}"


class Source:
    """Offsets are committed after they are stored, so Kafka can only send too much. That is skipped here."""

    def __init__(self, topic: Topic, group: str, offsets: dict[int, int]) -> None:
        self.topic, self.offsets = topic, offsets
        self.reachable, self.lag = False, 0
        self._committed: dict[int, int] = {}
        self._checked: set[int] = set()
        self._consumer = AIOKafkaConsumer(
            topic.name,
            bootstrap_servers=topic.servers,
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_partition_fetch_bytes=4 << 20,
            metadata_max_age_ms=30_000,
        )

    async def start(self) -> None:
        while True:
            try:
                return await self._consumer.start()
            except UNREACHABLE:
                await self.topic.wait()

    async def stop(self) -> None:
        await _quietly(self._consumer.stop())

    async def poll(self) -> Messages:
        try:
            fetched = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=MAX_RECORDS)
        except KafkaError as error:
            if not error.retriable:
                raise UnavailableError(f"cannot read {self.topic.name}: {error}") from error
            return Messages([])
        records: list[Any] = []
        for partition, arrived in fetched.items():
            number = partition.partition
            if number not in self._checked and number in self.offsets:
                # Nothing may be skipped until it is known that the stored offset is this topic's.
                self._consumer.seek(partition, arrived[0].offset)
                await self.probe()
                continue
            done = self.offsets.get(number, 0)
            records += arrived if arrived[0].offset >= done else [each for each in arrived if each.offset >= done]
            self.offsets[number] = max(done, arrived[-1].offset + 1)
            self._checked.add(number)
        return Messages(records)

    async def commit(self, offsets: dict[int, int]) -> None:
        """A failure costs nothing: the next commit makes up for it."""
        owned = {each: offsets[each.partition] for each in self._consumer.assignment() if each.partition in offsets}
        if owned and offsets != self._committed and self.reachable:
            with contextlib.suppress(*UNREACHABLE):
                await asyncio.wait_for(self._consumer.commit(owned), PATIENCE_SECONDS)
                self._committed = offsets

    async def probe(self) -> None:
        """A consumer whose broker is gone just gets no records, so it must ask."""
        partitions, done = list(self._consumer.assignment()), dict(self.offsets)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                if not partitions:
                    await self._consumer.topics()
                ends = await self._consumer.end_offsets(partitions) if partitions else {}
                for partition, end in ends.items():
                    if end < done.get(partition.partition, 0):
                        log.warning("%s[%d] has been made anew; reading it from its start", *partition)
                        self.offsets[partition.partition] = 0
                        await self._consumer.seek_to_beginning(partition)
                    self._checked.add(partition.partition)
                self.lag = sum([max(0, end - await self._consumer.position(each)) for each, end in ends.items()])
        except (*UNREACHABLE, AssertionError):
            if self.reachable:
                log.warning("Kafka at %s does not answer; waiting for it", self.topic.address)
            self.reachable = False
        else:
            self.reachable = True


async def publish(topic: Topic, chunks: Iterable[list[tuple[bytes, bytes]]], partitions: int = 1) -> None:
    """Creates the topic if need be, and returns once the broker has every message."""
    producer = AIOKafkaProducer(
        bootstrap_servers=topic.servers, enable_idempotence=True, linger_ms=20, max_batch_size=1 << 19
    )
    try:
        async with topic.admin() as admin:
            if topic.name not in await admin.list_topics():
                answer = await admin.create_topics(
                    [NewTopic(topic.name, partitions, replication_factor=-1, replica_assignments={})]
                )
                if (code := answer.topic_errors[0][1]) not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)()
        await asyncio.wait_for(producer.start(), SEND_SECONDS)
        for chunk in chunks:
            async with asyncio.timeout(SEND_SECONDS):
                for delivery in [await producer.send(topic.name, value, key) for key, value in chunk]:
                    await delivery
    except UNREACHABLE as error:
        raise UnavailableError(
            f"cannot write to {topic.name} at {topic.address} ({type(error).__name__}); is the broker running?"
        ) from error
    finally:
        await _quietly(producer.stop())


async def _quietly(closing: Any) -> None:
    """Closing a client can hang, fail or cancel itself when its broker is gone."""
    task = asyncio.ensure_future(closing)
    await asyncio.wait([task], timeout=PATIENCE_SECONDS)
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
