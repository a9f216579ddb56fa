"""Events and dead letters on their way to their topics."""

import asyncio
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer

from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.kafka.poll import Record
from stlwatch.monitor.kafka.topics import LARGEST_RECORD, Configs

MOST_UNCONFIRMED = 1000
LONGEST_TEXT = 10_000
HEADER_BYTES = 100
"""Of a record, with the names of a dead letter's headers."""
DEAD_LETTER_CONFIGS: Configs = ({"max.message.bytes": LARGEST_RECORD}, {"max.message.bytes": 8 << 20}, {})


@dataclass(frozen=True, slots=True)
class Destination:
    topic: str
    partitions: int
    room: int
    """The most bytes that it takes at once. A larger record would be tried for ever, so it is cut."""


def _shortened(body: bytes, room: int) -> bytes:
    """A reason may quote a huge record. The whole event is still in the state folder."""
    event = msgspec.json.decode(body)
    longest = min(LONGEST_TEXT, room // 8)
    cut = {name: value[:longest] if isinstance(value, str) and name != "id" else value for name, value in event.items()}
    if len(body := msgspec.json.encode(cut | {"truncated": True})) <= room:
        return body
    return msgspec.json.encode({name: event.get(name) for name in ("id", "type", "time")} | {"truncated": True})


class KafkaSink:
    """`write` only queues. A failure is raised by `drain`, at the latest by `delivered`."""

    def __init__(self, producer: AIOKafkaProducer, events: Destination, dead_letters: Destination) -> None:
        self._producer, self._events, self._dead_letters = producer, events, dead_letters
        self._unsent: deque[tuple[int, Any]] = deque()
        self._sending = asyncio.Lock()
        self._unconfirmed: deque[asyncio.Future[Any]] = deque()

    def write(self, batch: EventBatch) -> None:
        self.publish(zip(batch.column("stream"), batch.json_lines.split(b"\n"), strict=False))

    def publish(self, events: Iterable[tuple[str | None, bytes]]) -> None:
        """Each with its stream. A stream's events go to one partition, and the fleet's to the first."""
        now, room, partitions = int(1000 * time.time()), self._events.room - HEADER_BYTES, self._events.partitions
        # Batches are built here, since the producer's own way costs five times as much an event.
        batches: dict[int, Any] = defaultdict(self._producer.create_batch)
        for stream, body in events:
            key = (stream or "").encode()
            if len(key) + len(body) > room:
                body = _shortened(body, room - len(key))
            partition = zlib.crc32(key) % partitions
            while batches[partition].append(key=key or None, value=body, timestamp=now) is None:
                self._unsent.append((partition, batches.pop(partition)))
        self._unsent += batches.items()

    async def drain(self) -> None:
        """Hands all that was written to the producer. It waits only if the broker is far behind."""
        async with self._sending:
            while self._unsent:
                # It stays queued until the producer has it, so that no checkpoint can pass over it.
                partition, batch = self._unsent[0]
                self._unconfirmed.append(
                    await self._producer.send_batch(batch, self._events.topic, partition=partition)
                )
                self._unsent.popleft()
                await self._confirm()

    async def send_dead_letter(self, record: Record, reason: str) -> None:
        key, value, where = record.key, record.value, record.place.encode()
        room = self._dead_letters.room - HEADER_BYTES - len(where)
        said = reason.encode()[: min(LONGEST_TEXT, room // 4)].decode(errors="ignore").encode()
        headers, room = [("reason", said), ("where", where)], room - len(said)
        if len(key or b"") + len(value or b"") > room:
            # The whole record is still at `where`.
            headers.append(("truncated", b"true"))
            key = key and key[: room // 2]
            value = value and value[: room - len(key or b"")]
        if key is None and value is None:
            # aiokafka refuses a record that has neither.
            value = b""
        self._unconfirmed.append(await self._producer.send(self._dead_letters.topic, value, key, headers=headers))
        await self._confirm()

    async def delivered(self) -> None:
        """Until the broker has all that was written before this call."""
        await self.drain()
        for delivery in list(self._unconfirmed):
            await asyncio.shield(delivery)
        await self._confirm()

    async def _confirm(self) -> None:
        waiting = self._unconfirmed
        while waiting and (waiting[0].done() or len(waiting) > MOST_UNCONFIRMED):
            if waiting[0].done():
                # A failed one stays first in line, so that no later checkpoint can pass over it.
                waiting[0].result()
                waiting.popleft()
            else:
                await asyncio.shield(waiting[0])
