"""A live monitor on a Kafka topic. After any failure of the broker or the disk, it starts again from its checkpoint."""

import asyncio
import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from aiokafka.errors import InvalidSessionTimeoutError, MessageSizeTooLargeError, RecordListTooLargeError

from stlwatch.errors import InputError, StlwatchError
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.kafka import checkpoint_topic, shared_topic
from stlwatch.monitor.kafka.cluster import PATIENCE_SECONDS, UNREACHABLE, Cluster
from stlwatch.monitor.kafka.event_sink import DEAD_LETTER_CONFIGS, Destination, KafkaSink
from stlwatch.monitor.kafka.library import library_log
from stlwatch.monitor.kafka.sample_source import consumer_options
from stlwatch.monitor.kafka.schema_registry import SchemaRegistry
from stlwatch.monitor.kafka.topic_metadata import TopicMetadata, describe_topics
from stlwatch.monitor.kafka.topics import USUAL_BATCH_BYTES, TopicTrouble, create_topic, room_in, topic_configs
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.service.consumer_session import Connections, ConsumerSession
from stlwatch.monitor.service.peer_sync import PeerSync
from stlwatch.monitor.service.rebalance import OwnedPartitions
from stlwatch.monitor.service.settings import ServiceSettings
from stlwatch.monitor.storage.async_store import CannotStore

RETRY_SECONDS = 0.5
MOST_RETRY_SECONDS = 30.0
ROOM_TO_RESUME = 8 << 20
LEAST_ASSUMED_BATCH_BYTES = 4096
OPERATIONS = {"events": "Write", "dead-letters": "Write", "shared": "Read and Write", "checkpoints": "Read and Write"}
Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Service:
    def __init__(self, live: LiveMonitor, settings: ServiceSettings) -> None:
        needs = {settings.topic: "Read"} | {name: OPERATIONS[role] for role, name in settings.own_topics().items()}
        self.live, self._settings, self._cluster = live, settings, Cluster(settings, needs)
        self._assumed_batch_bytes = USUAL_BATCH_BYTES
        """The limit of a topic whose settings cannot be read."""
        live.stalls.cause = library_log.recent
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
                live.set_problem(str(_first(errors)))
                disk_failed = True
            except* InvalidSessionTimeoutError:
                raise InputError(
                    f"the broker refuses --session-seconds {self._settings.session_seconds:g}; choose a time between "
                    "its group.min.session.timeout.ms and group.max.session.timeout.ms, which are 6 s and 30 minutes "
                    "by default"
                ) from None
            except* (MessageSizeTooLargeError, RecordListTooLargeError):
                live.set_problem("a topic's max.message.bytes is lower than it seemed; trying smaller batches")
                self._assumed_batch_bytes = max(LEAST_ASSUMED_BATCH_BYTES, self._assumed_batch_bytes // 4)
            except* UNREACHABLE as errors:
                if stop.is_set():
                    log.warning(
                        "stopping without a last checkpoint; the next start repeats the work since the one before"
                    )
                else:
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
        samples, own = await self._prepare_topics()
        if not live.is_open:
            name = hashlib.sha256(f"{samples.cluster}/{settings.topic}/{self._group}".encode()).hexdigest()[:12]
            live.open(platformdirs.user_state_path("stlwatch") / name)
        log.info("resuming", extra={"group": self._group, "state": str(live.state.event_store.folder)})
        resumed, enter = await live.resume(), stack.enter_async_context
        events, dead_letters, checkpoints = own["events"], own["dead-letters"], own["checkpoints"]
        live.publisher = kafka_sink = KafkaSink(
            await enter(cluster.producer(min(events.room, dead_letters.room))), events, dead_letters
        )
        # A producer of their own, so that large records do not delay events.
        bulk = await enter(cluster.producer(min(own["shared"].room, checkpoints.room)))
        reader = await enter(cluster.consumer(auto_offset_reset="earliest"))
        shared = shared_topic.SharedTopic(reader, bulk, own["shared"].topic, self._group, own["shared"].room)
        peers = PeerSync(live, shared, resumed.group.shared_offset if resumed and resumed.group else 0)
        async with asyncio.timeout(24 * PATIENCE_SECONDS):
            update = await shared.catch_up()
        await peers.receive(update)
        connections = Connections(
            cluster=cluster,
            admin=await enter(cluster.admin()),
            consumer=await enter(
                cluster.consumer(**consumer_options(self._group, settings.session_seconds, samples.partitions))
            ),
            uncommitted_consumer=reader,
            kafka_sink=kafka_sink,
            checkpoint_topic=checkpoint_topic.CheckpointTopic(cluster, bulk, checkpoints.topic, checkpoints.room),
            shared_topic=shared,
            registry=self._registry,
        )
        owned = OwnedPartitions(live, settings.topic, samples, resumed)
        return ConsumerSession(live, settings, self._decoder, connections, owned, peers, self._group)

    async def _prepare_topics(self) -> tuple[TopicMetadata, dict[str, Destination]]:
        """Waits for the samples' topic, and makes the service's own, which it returns by role."""
        topic = self._settings.topic
        while True:
            try:
                async with asyncio.timeout(12 * PATIENCE_SECONDS), self._cluster.admin() as admin:
                    if samples := (await describe_topics(admin, [topic])).get(topic):
                        return samples, await self._own_topics(admin, samples.partitions)
                self.live.set_problem(f"waiting for the topic {topic}")
            except UNREACHABLE as error:
                self.live.set_problem(self._cluster.trouble(error))
            await asyncio.sleep(RETRY_SECONDS)

    async def _own_topics(self, admin: Any, partitions: int) -> dict[str, Destination]:
        topic, own = self._settings.topic, self._settings.own_topics()
        await create_topic(admin, own["events"], partitions)
        await create_topic(admin, own["dead-letters"], 1, *DEAD_LETTER_CONFIGS)
        await create_topic(admin, own["shared"], 1, *shared_topic.TOPIC_CONFIGS)
        await create_topic(admin, own["checkpoints"], 1, *checkpoint_topic.TOPIC_CONFIGS)
        found, configs = await describe_topics(admin, own.values()), await topic_configs(admin, [topic, *own.values()])
        if unknown := {*own.values()} - found.keys():
            raise TopicTrouble(f"waiting for the topic {min(unknown)}")
        if "compact" in configs[topic].get("cleanup.policy", ""):
            log.warning(
                "the topic of samples is compacted, so the broker may delete all but each stream's last sample before "
                "they are read; set its cleanup.policy to delete",
                extra={"topic": topic},
            )
        return {
            role: Destination(name, found[name].partitions, room_in(configs[name], self._assumed_batch_bytes))
            for role, name in own.items()
        }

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
