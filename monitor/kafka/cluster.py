"""Clients of one cluster."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    TopicAuthorizationFailedError,
)

from stlwatch.errors import UnavailableError
from stlwatch.monitor.kafka.library import library_log
from stlwatch.monitor.kafka.settings import KafkaSettings
from stlwatch.monitor.kafka.topics import LARGEST_RECORD, TopicTrouble, create_topic, room_in, topic_configs

PATIENCE_SECONDS = 5
"""aiokafka retries some calls for ever, so each gets a deadline."""
HEAD_START_SECONDS = 0.5
"""Of each bootstrap server over the next."""
SEND_SECONDS = 60
LARGEST_BATCH = 1 << 19
UNREACHABLE = (KafkaError, OSError, TimeoutError)


class Cluster:
    def __init__(self, settings: KafkaSettings, needs: Mapping[str, str] | None = None) -> None:
        """`needs` says, for messages, which operations each topic must allow. Any other must allow Write."""
        self.settings, self._needs = settings, needs or {}
        self._servers, self._tokens = settings.servers, settings.oauth_tokens()

    def trouble(self, error: BaseException) -> str:
        user = f"the user {self.settings.sasl_username}" if self.settings.sasl_username else "this client"
        match error:
            case TopicTrouble():
                return str(error)
            case TopicAuthorizationFailedError(args=[str(topic)]):
                return f"Kafka's ACLs refuse {user}; grant {self._needs.get(topic, 'Write')} on the topic {topic}"
            case GroupAuthorizationFailedError(args=[str(group)]):
                return f"Kafka's ACLs refuse {user}; grant Read on the group {group}"
            case ClusterAuthorizationFailedError():
                return f"Kafka's ACLs refuse {user}; grant Write on its topics, or IdempotentWrite on the cluster"
        cause = library_log.refusal if isinstance(error, KafkaConnectionError) else str(error) or library_log.recent()
        return (
            f"cannot use Kafka at {self.settings.kafka} over {self.settings.protocol}: {cause or 'it does not answer'}"
        )

    def admin(self) -> contextlib.AbstractAsyncContextManager[AIOKafkaAdminClient]:
        return self._started(AIOKafkaAdminClient, AIOKafkaAdminClient.close)

    def consumer(self, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
        return self._started(AIOKafkaConsumer, AIOKafkaConsumer.stop, enable_auto_commit=False, **options)

    def producer(
        self, room: int = LARGEST_BATCH, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
        """No batch of several records is larger than `room`.

        It must never be given a record that its topic refuses: aiokafka spends a sequence number on that, and the
        broker then refuses every later record of that partition.
        """
        return self._started(
            AIOKafkaProducer,
            AIOKafkaProducer.stop,
            enable_idempotence=True,
            compression_type=None if self.settings.compression == "none" else self.settings.compression,
            max_request_size=LARGEST_RECORD,
            **{"max_batch_size": min(room, LARGEST_BATCH)} | options,
        )

    async def publish(
        self, chunks: Iterable[list[tuple[bytes, bytes]]], partitions: int = 1, rate: float | None = None
    ) -> None:
        """To the topic of samples, which it creates if need be. Returns once the broker has every message."""
        topic = self.settings.topic
        try:
            async with self.admin() as admin:
                await create_topic(admin, topic, partitions)
                room = room_in((await topic_configs(admin, [topic]))[topic])
            async with self.producer(room, linger_ms=20) as producer:
                async for chunk in _paced(chunks, rate):
                    async with asyncio.timeout(SEND_SECONDS):
                        for delivery in [await producer.send(topic, value, key) for key, value in chunk]:
                            await delivery
        except UNREACHABLE as error:
            advice = "; is the broker running?" if isinstance(error, KafkaConnectionError | TimeoutError) else ""
            raise UnavailableError(self.trouble(error) + advice) from error

    @contextlib.asynccontextmanager
    async def _started(self, kind: Callable[..., Any], close: Callable[..., Any], **options: Any) -> AsyncIterator[Any]:
        """aiokafka waits 40 s for a silent server before trying the next. So each gets a client; the first wins."""
        options |= self.settings.client_options() | {"sasl_oauth_token_provider": self._tokens}
        clients: dict[asyncio.Task[None], tuple[str, Any]] = {}
        untried, winner = list(self._servers), None
        try:
            async with asyncio.timeout(2 * PATIENCE_SECONDS + HEAD_START_SECONDS * len(untried)):
                while not winner:
                    if untried:
                        client = kind(bootstrap_servers=(server := untried.pop(0)), **options)
                        clients[asyncio.create_task(client.start())] = server, client
                    winner = await _first_started(clients, HEAD_START_SECONDS if untried else None)
            server, client = clients[winner]
            self._servers = sorted(self._servers, key=lambda each: each != server)
            for start in clients:
                start.cancel()
            yield client
        finally:
            for start in clients:
                start.cancel()
            # Closing a client can hang, fail or cancel itself when its broker is gone.
            closing = [asyncio.ensure_future(close(client)) for _, client in clients.values()]
            await asyncio.wait(closing, timeout=PATIENCE_SECONDS / 2)
            for task in (*closing, *clients):
                task.cancel()
                task.add_done_callback(lambda done: done.cancelled() or done.exception())


async def _first_started(starts: Iterable[asyncio.Task[None]], seconds: float | None) -> asyncio.Task[None] | None:
    """None if it is worth waiting longer, or trying another server."""
    if waiting := [start for start in starts if not start.done()]:
        await asyncio.wait(waiting, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    failures = []
    for start in filter(asyncio.Task.done, starts):
        if not (failure := start.exception()):
            return start
        # Any other failure is an answer, which the next server would repeat.
        if not isinstance(failure, KafkaConnectionError):
            raise failure
        failures.append(failure)
    if seconds is None and all(start.done() for start in starts):
        raise failures[0]
    return None


async def _paced(chunks: Iterable[list[Any]], rate: float | None) -> AsyncIterator[list[Any]]:
    began, sent = time.monotonic(), 0
    for chunk in chunks:
        size = max(1, int(rate / 20) if rate else len(chunk))
        for start in range(0, len(chunk), size):
            await asyncio.sleep(began + (sent + start) / rate - time.monotonic() if rate else 0)
            yield chunk[start : start + size]
        sent += len(chunk)
