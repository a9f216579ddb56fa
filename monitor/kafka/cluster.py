"""Clients of one cluster, and its topics."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaConnectionError, KafkaError, TopicAlreadyExistsError, for_code

from stlwatch.errors import UnavailableError
from stlwatch.monitor.kafka.settings import KafkaSettings

PATIENCE_SECONDS = 5
"""aiokafka retries some calls for ever, so each gets a deadline."""
SEND_SECONDS = 60
LARGEST_RECORD = 64 << 20
UNREACHABLE = (KafkaError, OSError, TimeoutError)


class _LastRefusal(logging.Handler):
    """aiokafka logs every failed retry, and only its log says why a connection failed."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName == "bootstrap" and isinstance(record.args, tuple):
            self.cause = str(record.args[-1]) or type(record.args[-1]).__name__


_refusal, _library_log = _LastRefusal(), logging.getLogger("aiokafka")
_library_log.addHandler(_refusal)
_library_log.setLevel(logging.WARNING)
_library_log.propagate = False


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings

    def trouble(self, error: BaseException) -> str:
        cause = _refusal.cause if isinstance(error, KafkaConnectionError) else str(error)
        return (
            f"cannot use Kafka at {self.settings.kafka} over {self.settings.protocol}: {cause or 'it does not answer'}"
        )

    def admin(self) -> contextlib.AbstractAsyncContextManager[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self.settings.client_options())
        return _started(admin, admin.close)

    def consumer(self, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(enable_auto_commit=False, **options, **self.settings.client_options())
        return _started(consumer, consumer.stop)

    def producer(self, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
        producer = AIOKafkaProducer(
            enable_idempotence=True,
            compression_type=None if self.settings.compression == "none" else self.settings.compression,
            max_request_size=LARGEST_RECORD,
            **{"max_batch_size": 1 << 19} | options,
            **self.settings.client_options(),
        )
        return _started(producer, producer.stop)

    async def publish(
        self, chunks: Iterable[list[tuple[bytes, bytes]]], partitions: int = 1, rate: float | None = None
    ) -> None:
        """To the topic of samples, which it creates if need be. Returns once the broker has every message."""
        topic = self.settings.topic
        try:
            async with self.admin() as admin:
                await create_topic(admin, topic, partitions)
            async with self.producer(linger_ms=20) as producer:
                async for chunk in _paced(chunks, rate):
                    async with asyncio.timeout(SEND_SECONDS):
                        for delivery in [await producer.send(topic, value, key) for key, value in chunk]:
                            await delivery
        except UNREACHABLE as error:
            raise UnavailableError(f"{self.trouble(error)}; is the broker running?") from error


async def create_topic(
    admin: AIOKafkaAdminClient, name: str, partitions: int, config: Mapping[str, object] | None = None
) -> None:
    """Unless it exists. It gets the broker's default number of replicas."""
    async with asyncio.timeout(4 * PATIENCE_SECONDS):
        if name in await admin.list_topics():
            return
        texts = {key: str(value) for key, value in (config or {}).items()}
        answer = await admin.create_topics([NewTopic(name, partitions, -1, {}, texts)], timeout_ms=10_000)
        if (code := answer.topic_errors[0][1]) not in (0, TopicAlreadyExistsError.errno):
            raise for_code(code)(f"cannot create the topic {name}; allow that, or create it beforehand")
        while name not in await admin.list_topics():
            await asyncio.sleep(0.05)


async def _paced(chunks: Iterable[list[Any]], rate: float | None) -> AsyncIterator[list[Any]]:
    began, sent = time.monotonic(), 0
    for chunk in chunks:
        size = max(1, int(rate / 20) if rate else len(chunk))
        for start in range(0, len(chunk), size):
            await asyncio.sleep(began + (sent + start) / rate - time.monotonic() if rate else 0)
            yield chunk[start : start + size]
        sent += len(chunk)


@contextlib.asynccontextmanager
async def _started(client: Any, close: Any) -> AsyncIterator[Any]:
    try:
        async with asyncio.timeout(2 * PATIENCE_SECONDS):
            await client.start()
        yield client
    finally:
        # Closing a client can hang, fail or cancel itself when its broker is gone.
        closing = asyncio.ensure_future(close())
        await asyncio.wait([closing], timeout=PATIENCE_SECONDS / 2)
        closing.cancel()
        closing.add_done_callback(lambda done: done.cancelled() or done.exception())
