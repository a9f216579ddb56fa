"""The compacted topic on which the instances of a group share anchors and accepted baselines."""

import logging
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stlwatch.monitor.kafka.checkpoint_topic import chunks_of

TOPIC_CONFIGS = ({"cleanup.policy": "compact", "segment.bytes": 64 << 20}, {"cleanup.policy": "compact"})
ANCHOR_KEYS = 1024
"""Anchors share this many keys, so that compaction bounds the topic."""
BaselineName = Annotated[str, msgspec.Meta(pattern=r"\Abaseline-[0-9a-f]{16}\.stlw\Z")]

log = logging.getLogger(__name__)


class SharedAnchor(msgspec.Struct, tag="anchor"):
    baseline: str
    anchor: dict[str, Any]
    format: Literal[1] = 1


class SharedBaseline(msgspec.Struct, tag="baseline"):
    """It follows the chunks of its file."""

    baseline: BaselineName
    replaces: list[BaselineName]
    chunks: int
    format: Literal[1] = 1


@dataclass(slots=True)
class SharedUpdate:
    anchors: list[tuple[int, SharedAnchor]] = field(default_factory=list)
    """Each with its offset."""
    baseline: SharedBaseline | None = None
    content: bytes = b""


class SharedTopic:
    def __init__(
        self, consumer: AIOKafkaConsumer, producer: AIOKafkaProducer, topic: str, group: str, room: int
    ) -> None:
        """`room` is the most bytes that the topic takes at once."""
        self._consumer, self._producer, self._partition = consumer, producer, TopicPartition(topic, 0)
        self._prefix, self._room = f"{group}/".encode(), room
        self._chunks: dict[bytes, bytes] = {}
        self._current: SharedBaseline | None = None
        consumer.assign([self._partition])

    async def catch_up(self) -> SharedUpdate:
        """All that is on the topic."""
        update, end = SharedUpdate(), (await self._consumer.end_offsets([self._partition]))[self._partition]
        while await self._consumer.position(self._partition) < end:
            await self._read(update)
        return update

    async def next(self) -> SharedUpdate:
        update = SharedUpdate()
        while not (update.anchors or update.baseline):
            await self._read(update)
        return update

    async def share_anchors(self, baseline: str, anchors: dict[str, dict[str, Any]]) -> None:
        """By their ids."""
        await self._post(
            {
                f"anchor/{int(name[2:], 16) % ANCHOR_KEYS}": msgspec.json.encode(SharedAnchor(baseline, fields))
                for name, fields in anchors.items()
            }
        )

    async def share_baseline(self, name: str, replaces: list[str], content: bytes) -> None:
        chunks, old = list(chunks_of(content, self._room)), self._current
        await self._post({f"file/{name}/{at}": chunk for at, chunk in enumerate(chunks)})
        await self._post({"baseline": msgspec.json.encode(SharedBaseline(name, replaces, len(chunks)))})
        if old and old.baseline != name:
            await self._post({f"file/{old.baseline}/{at}": None for at in range(old.chunks)})

    async def _post(self, records: dict[str, Any]) -> None:
        topic, send = self._partition.topic, self._producer.send
        for delivery in [await send(topic, value, self._prefix + key.encode(), 0) for key, value in records.items()]:
            await delivery

    async def _read(self, update: SharedUpdate) -> None:
        for record in (await self._consumer.getmany(timeout_ms=200)).get(self._partition, ()):
            if not (record.key or b"").startswith(self._prefix):
                continue
            key = record.key.removeprefix(self._prefix)
            if record.value is None:
                self._chunks.pop(key, None)
            elif key.startswith(b"file/"):
                self._chunks[key] = record.value
            else:
                self._note(record, update)

    def _note(self, record: Any, update: SharedUpdate) -> None:
        try:
            shared = msgspec.json.decode(record.value, type=SharedAnchor | SharedBaseline)
            if isinstance(shared, SharedAnchor):
                update.anchors.append((record.offset, shared))
                return
            keys = (f"file/{shared.baseline}/{at}".encode() for at in range(shared.chunks))
            update.content = b"".join(self._chunks[key] for key in keys)
            update.baseline = self._current = shared
        except (ValueError, KeyError) as error:
            log.warning("skipped a shared record", extra={"offset": record.offset, "reason": repr(error)})
