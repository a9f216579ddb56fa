"""Events and dead letters on their way to their topics."""

import asyncio
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from stlwatch.monitor.kafka.poll import place_of

MOST_UNCONFIRMED = 1000
SURELY_FITS = 500_000
LONGEST_TEXT = 10_000


def _cut(value: Any) -> Any:
    """A reason may quote a huge record. If the broker refused it, that record would be tried for ever."""
    return value[:LONGEST_TEXT] if isinstance(value, str) else value


class KafkaSink:
    """`send` only queues. A failure is raised by a later call, at the latest by `delivered`."""

    def __init__(self, producer: AIOKafkaProducer, events: str, partitions: int, dead_letters: str) -> None:
        self._producer, self._events, self._partitions, self._dead_letters = producer, events, partitions, dead_letters
        self._unconfirmed: deque[asyncio.Future[Any]] = deque()

    async def send(self, events: Sequence[Any]) -> None:
        """Events, or their fields in a dict. Each stream's go to one partition, the fleet's to the first."""
        encode, now = msgspec.json.encode, int(1000 * time.time())
        # Batches are built here, since the producer's own way costs five times as much an event.
        batches: dict[int, Any] = defaultdict(self._producer.create_batch)
        for event in events:
            key = ((event["stream"] if type(event) is dict else event.stream) or "").encode()
            if len(body := encode(event)) > SURELY_FITS:
                body = encode({name: _cut(value) for name, value in msgspec.to_builtins(event).items()})
            partition = zlib.crc32(key) % self._partitions
            while batches[partition].append(key=key or None, value=body, timestamp=now) is None:
                await self._send_batch(partition, batches.pop(partition))
        for partition, batch in batches.items():
            await self._send_batch(partition, batch)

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
        """Until the broker has all that was sent before this call."""
        for delivery in list(self._unconfirmed):
            await asyncio.shield(delivery)
        await self._confirm()

    async def _send_batch(self, partition: int, batch: Any) -> None:
        self._unconfirmed.append(await self._producer.send_batch(batch, self._events, partition=partition))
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
