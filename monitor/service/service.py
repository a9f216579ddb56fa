"""A live monitor on a Kafka topic. After any failure of the broker or the disk, it starts again from its checkpoint."""

import asyncio
import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

import platformdirs

from stlwatch.errors import StlwatchError
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.kafka import checkpoint_topic, shared_topic
from stlwatch.monitor.kafka.cluster import LARGEST_RECORD, PATIENCE_SECONDS, UNREACHABLE, Cluster, create_topic
from stlwatch.monitor.kafka.event_sink import KafkaSink
from stlwatch.monitor.kafka.sample_source import consumer_options
from stlwatch.monitor.kafka.schema_registry import SchemaRegistry
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.service.consumer_session import Connections, ConsumerSession
from stlwatch.monitor.service.peer_sync import PeerSync
from stlwatch.monitor.service.rebalance import OwnedPartitions
from stlwatch.monitor.service.settings import ServiceSettings
from stlwatch.monitor.storage.async_store import CannotStore

RETRY_SECONDS = 0.5
MOST_RETRY_SECONDS = 30.0
ROOM_TO_RESUME = 8 << 20
Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Service:
    def __init__(self, live: LiveMonitor, settings: ServiceSettings) -> None:
        self.live, self._settings, self._cluster = live, settings, Cluster(settings)
        self._group = settings.group or f"stlwatch.{live.engine.system.name}.{settings.topic}"
        self._decoder = RecordDecoder(Fields(live.engine.system))
        self._registry = None
        if url := settings.schema_registry or live.engine.system.input.schema_registry:
            # These libraries are slow to load.
            from stlwatch.monitor.kafka.binary_records import converter

            self._registry = SchemaRegistry(url, converter)
        if settings.state:
            live.open(settings.state)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set."""
        live, pause = self.live, RETRY_SECONDS
        if live.is_open:
            await live.resume()
        while not stop.is_set():
            began, disk_failed = asyncio.get_running_loop().time(), False
            try:
                await self._run_session(stop)
            except* CannotStore as errors:
                live.set_problem(f"{_first(errors)}; commits have stopped until there is room")
                disk_failed = True
            except* UNREACHABLE as errors:
                live.set_problem(self._cluster.trouble(_first(errors)))
            except* StlwatchError as errors:
                raise _first(errors) from None
            live.metrics.partitions.set(0)
            # Each new session makes the whole group rebalance, so failures in quick succession wait longer.
            is_repeat = asyncio.get_running_loop().time() - began < MOST_RETRY_SECONDS
            pause = min(MOST_RETRY_SECONDS, 2 * pause) if is_repeat else RETRY_SECONDS
            await _unless(stop, self._wait(pause, disk_failed))

    async def _run_session(self, stop: asyncio.Event) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if session := await _unless(stop, self._connect(stack)):
                await session.run(stop)

    async def _connect(self, stack: contextlib.AsyncExitStack) -> ConsumerSession:
        live, settings, cluster = self.live, self._settings, self._cluster
        prefix, partitions, event_partitions = await self._prepare_topics()
        if not live.is_open:
            name = hashlib.sha256(f"{prefix}{self._group}".encode()).hexdigest()[:12]
            live.open(platformdirs.user_state_path("stlwatch") / name)
        log.info("resuming", extra={"group": self._group, "state": str(live.state.event_store.folder)})
        resumed, topics, enter = await live.resume(), settings.own_topics(), stack.enter_async_context
        # A producer of their own, so that large records do not delay events.
        bulk = await enter(cluster.producer())
        live.publisher = kafka_sink = KafkaSink(
            await enter(cluster.producer()), topics["events"], event_partitions, topics["dead-letters"]
        )
        shared = shared_topic.SharedTopic(
            await enter(cluster.consumer(auto_offset_reset="earliest")), bulk, topics["shared"], self._group
        )
        peers = PeerSync(live, shared, resumed.group.shared_offset if resumed and resumed.group else 0)
        await peers.receive(await asyncio.wait_for(shared.catch_up(), 24 * PATIENCE_SECONDS))
        connections = Connections(
            cluster=cluster,
            admin=await enter(cluster.admin()),
            consumer=await enter(
                cluster.consumer(**consumer_options(self._group, settings.session_seconds, partitions))
            ),
            kafka_sink=kafka_sink,
            checkpoint_topic=checkpoint_topic.CheckpointTopic(cluster, bulk, topics["checkpoints"]),
            shared_topic=shared,
            registry=self._registry,
        )
        owned = OwnedPartitions(live, prefix, resumed)
        return ConsumerSession(live, settings, self._decoder, connections, owned, peers, self._group)

    async def _prepare_topics(self) -> tuple[str, int, int]:
        """Waits for the samples' topic, and makes the rest. Returns its full name, its partitions and the events'."""
        topic, own = self._settings.topic, self._settings.own_topics()
        while True:
            try:
                async with asyncio.timeout(12 * PATIENCE_SECONDS), self._cluster.admin() as admin:

                    async def partitions_of(name: str) -> int:
                        return len((await admin.describe_topics([name]))[0]["partitions"])

                    if topic in await admin.list_topics():
                        await create_topic(admin, own["events"], partitions := await partitions_of(topic))
                        await create_topic(admin, own["dead-letters"], 1, {"max.message.bytes": LARGEST_RECORD})
                        await create_topic(admin, own["shared"], 1, shared_topic.TOPIC_CONFIG)
                        await create_topic(admin, own["checkpoints"], 1, checkpoint_topic.TOPIC_CONFIG)
                        cluster_id = (await admin.describe_cluster())["cluster_id"]
                        return f"{cluster_id}/{topic}/", partitions, await partitions_of(own["events"])
                self.live.set_problem(f"waiting for the topic {topic}")
            except UNREACHABLE as error:
                self.live.set_problem(self._cluster.trouble(error))
            await asyncio.sleep(RETRY_SECONDS)

    async def _wait(self, seconds: float, for_room: bool) -> None:
        await asyncio.sleep(seconds)
        while for_room and not await asyncio.to_thread(_has_room, self.live.state.event_store.folder):
            await asyncio.sleep(1)


def _has_room(folder: Path) -> bool:
    """By trying, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(ROOM_TO_RESUME))
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        return False
    return True


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _unless(stop: asyncio.Event, work: Awaitable[Result]) -> Result | None:
    """Gives up on `work` once `stop` is set."""
    working, stopping = asyncio.ensure_future(work), asyncio.create_task(stop.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    if working.cancel():
        await asyncio.wait([working])
        return None
    return working.result()
