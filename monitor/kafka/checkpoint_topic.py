"""Checkpoints on a topic, for the next owner of a partition.

A commit's metadata says where the partition's checkpoint lies. The broker refuses a commit from an instance that has
lost the partition, so a stale owner cannot mislead the next one.
"""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from stlwatch.monitor.kafka.cluster import SEND_SECONDS, Cluster
from stlwatch.monitor.kafka.topics import Configs

FORMAT = 1
LARGEST_CHUNK = 900_000
KEY_BYTES = 400
"""Room for a chunk's key, which may hold a group's name."""
_KEPT = {"cleanup.policy": "compact,delete", "retention.ms": 14 * 86_400_000}
TOPIC_CONFIGS: Configs = (_KEPT | {"segment.bytes": 64 << 20, "min.compaction.lag.ms": 300_000}, _KEPT, {})


def chunks_of(content: bytes, room: int) -> Iterator[bytes]:
    size = max(1, min(LARGEST_CHUNK, room - KEY_BYTES))
    return (content[start : start + size] for start in range(0, len(content), size))


@dataclass(frozen=True, slots=True)
class Place:
    """Of one checkpoint on the topic."""

    name: str
    first: int
    last: int
    chunks: int


@dataclass(frozen=True, slots=True)
class Pointer:
    place: Place
    offset: int
    """The partition's next offset in that checkpoint. The committed one may be further on."""
    format: int = FORMAT
    topic_id: str = ""
    """Of the topic of samples, if the broker told it."""

    @classmethod
    def read(cls, metadata: str | None) -> "Pointer | None":
        with contextlib.suppress(msgspec.DecodeError):
            pointer = msgspec.json.decode(metadata or "", type=cls)
            return pointer if pointer.format == FORMAT else None
        return None

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class CheckpointTopic:
    def __init__(self, cluster: Cluster, producer: AIOKafkaProducer, topic: str, room: int) -> None:
        """`room` is the most bytes that the topic takes at once."""
        self._cluster, self._producer, self._topic, self._room = cluster, producer, topic, room
        self.renew()

    def renew(self) -> None:
        """After a rebalance, others may still need what was published, so later keys must not replace it."""
        self._names = [uuid.uuid4().hex, uuid.uuid4().hex]

    def committed(self, place: Place) -> None:
        """Compaction may replace any checkpoint of this instance but the one that the commits point to."""
        self._names.sort(key=lambda name: name == place.name)

    async def publish(self, pieces: AsyncIterator[bytes]) -> Place:
        name, offsets = self._names[0], list[int]()
        async for piece in pieces:
            for chunk in chunks_of(piece, self._room):
                key = f"{name}/{len(offsets)}".encode()
                offsets.append((await self._producer.send_and_wait(self._topic, chunk, key, partition=0)).offset)
        return Place(name, offsets[0], offsets[-1], len(offsets))

    async def fetch(self, place: Place) -> bytes | None:
        """None if the broker no longer has it."""
        partition, chunks = TopicPartition(self._topic, 0), []
        async with asyncio.timeout(2 * SEND_SECONDS), self._cluster.consumer(auto_offset_reset="none") as consumer:
            consumer.assign([partition])
            start = (await consumer.beginning_offsets([partition]))[partition]
            if place.first < start or place.last >= (await consumer.end_offsets([partition]))[partition]:
                return None
            consumer.seek(partition, place.first)
            while await consumer.position(partition) <= place.last:
                for record in (await consumer.getmany(timeout_ms=200)).get(partition, ()):
                    if record.offset <= place.last and (record.key or b"").startswith(place.name.encode()):
                        chunks.append(record.value)
        return b"".join(chunks) if len(chunks) == place.chunks else None
