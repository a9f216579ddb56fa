"""Events and dead letters on their way to their topics."""

import asyncio
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.kafka.poll import place_of

MOST_UNCONFIRMED = 1000
SURELY_FITS = 500_000
LONGEST_TEXT = 10_000


def _cut(value: Any) -> Any:
    """A reason may quote a huge record. If the broker refused it, that record would be tried for ever."""
    return value[:LONGEST_TEXT] if isinstance(value, str) else value


class KafkaSink:
    """`write` only queues. A failure is raised by `drain`, at the latest by `delivered`."""

    def __init__(self, producer: AIOKafkaProducer, events: str, partitions: int, dead_letters: str) -> None:
        self._producer, self._events, self._partitions, self._dead_letters = producer, events, partitions, dead_letters
        self._unsent: deque[tuple[int, Any]] = deque()
        self._sending = asyncio.Lock()
        self._unconfirmed: deque[asyncio.Future[Any]] = deque()

    def write(self, batch: EventBatch) -> None:
        self.publish(zip((event.stream for event in batch.events), batch.json_lines.split(b"\n"), strict=False))

    def publish(self, events: Iterable[tuple[str | None, bytes]]) -> None:
        """Each with its stream. A stream's events go to one partition, and the fleet's to the first."""
        now = int(1000 * time.time())
        # Batches are built here, since the producer's own way costs five times as much an event.
        batches: dict[int, Any] = defaultdict(self._producer.create_batch)
        for stream, body in events:
            key = (stream or "").encode()
            if len(body) > SURELY_FITS:
                body = msgspec.json.encode({name: _cut(value) for name, value in msgspec.json.decode(body).items()})
            partition = zlib.crc32(key) % self._partitions
            while batches[partition].append(key=key or None, value=body, timestamp=now) is None:
                self._unsent.append((partition, batches.pop(partition)))
        self._unsent += batches.items()

    async def drain(self) -> None:
        """Hands all that was written to the producer. It waits only if the broker is far behind."""
        async with self._sending:
            while self._unsent:
                # It stays queued until the producer has it, so that no checkpoint can pass over it.
                partition, batch = self._unsent[0]
                self._unconfirmed.append(await self._producer.send_batch(batch, self._events, partition=partition))
                self._unsent.popleft()
                await self._confirm()

    async def send_dead_letter(self, record: Any, reason: str) -> None:
        headers = [("reason", _cut(reason).encode()), ("where", place_of(record).encode())]
        if len(record.value or b"") + len(record.key or b"") <= SURELY_FITS:
            self._unconfirmed.append(
                await self._producer.send(self._dead_letters, record.value, record.key, headers=headers)
            )
            await self._confirm()
            return
        try:
            await self._producer.send_and_wait(self._dead_letters, record.value, record.key, headers=headers)
        except MessageSizeTooLargeError:
            # It must not be tried for ever. The whole record is still at `where`.
            headers.append(("truncated", b"true"))
            await self._producer.send_and_wait(self._dead_letters, (record.value or b"")[:SURELY_FITS], headers=headers)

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
