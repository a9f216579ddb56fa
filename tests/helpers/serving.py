"""Running the service in tests, in this process or its own, and looking at its topics."""

import asyncio
import contextlib
import json
import os
import sys

import httpx
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import GroupCoordinatorNotAvailableError, KafkaError
from prometheus_client.parser import text_string_to_metric_families

from helpers.support import free_port
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.inputs.formats.writers import fleet_frame, messages
from stlwatch.monitor.kafka.cluster import Cluster
from stlwatch.monitor.kafka.settings import KafkaSettings
from stlwatch.monitor.kafka.topics import create_topic
from stlwatch.monitor.live.live_monitor import LiveMonitor, LiveSettings
from stlwatch.monitor.service.service import Service
from stlwatch.monitor.service.settings import ServiceSettings
from stlwatch.monitor.storage.baseline_files import default_baseline_path
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.web.server import answering, listen
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

TOKEN = "a token for the tests"


def records(system, **plan):
    frame = fleet_frame(system, simulate_fleet(system, FleetPlan(**plan)), False)
    return [pair for chunk in messages(frame) for pair in chunk]


async def eventually(check, seconds=240):
    """In a fresh clone, the first services and workers compile their kernels while other tests run."""
    async with asyncio.timeout(seconds):
        while True:
            with contextlib.suppress(httpx.TransportError):
                if result := await check():
                    return result
            await asyncio.sleep(0.1)


def stored(folder, kind):
    """Oldest first."""
    with contextlib.closing(EventStore(folder)) as event_store:
        return event_store.page(EventFilter(type=kind, after=0, limit=10**6)).events()


def sample(time, speed=99):
    return json.dumps({"time": time, "rpm": 0, "speed": speed, "throttle": 0}).encode()


class Topic:
    """A test's topic of samples, and those that the service keeps beside it."""

    def __init__(self, address, name):
        self.address, self.name = address, name
        self.group = f"{name}.readers"

    def cluster(self, **settings):
        return Cluster(KafkaSettings(**{"kafka": self.address, "topic": self.name} | settings))

    async def publish(self, pairs, partitions=1, **settings):
        await self.cluster(**settings).publish([pairs], partitions)

    async def create(self, role=None, partitions=1, **config):
        """`config` has underscores for Kafka's dots."""
        async with self.cluster().admin() as admin:
            name = f"{self.name}.{role}" if role else self.name
            await create_topic(admin, name, partitions, {key.replace("_", "."): at for key, at in config.items()})

    async def reset_offsets(self, offsets):
        """As kafka-consumer-groups does, once the group is empty."""
        async with self.cluster().consumer(group_id=self.group) as consumer:
            offsets = {TopicPartition(self.name, number): offset for number, offset in offsets.items()}
            consumer.assign(list(offsets))
            await consumer.commit(offsets)

    async def read(self, role=None):
        name, found = f"{self.name}.{role}" if role else self.name, []
        async with AIOKafkaConsumer(name, bootstrap_servers=self.address, auto_offset_reset="earliest") as consumer:
            ends = await consumer.end_offsets([TopicPartition(name, n) for n in consumer.partitions_for_topic(name)])
            while len(found) < sum(ends.values()):
                found += [each for part in (await consumer.getmany(timeout_ms=200)).values() for each in part]
        return found

    async def events(self, kind):
        return [event for record in await self.read("events") if (event := json.loads(record.value))["type"] == kind]

    async def committed(self):
        """It is 0 while the group has no coordinator, as on a new broker."""
        async with self.cluster().admin() as admin:
            with contextlib.suppress(GroupCoordinatorNotAvailableError):
                return sum(max(0, at.offset) for at in (await admin.list_consumer_group_offsets(self.group)).values())
        return 0

    async def until_committed(self, count, or_more=False):
        async def reached():
            # In a cluster, the broker that is asked may be the one that has died.
            with contextlib.suppress(KafkaError, TimeoutError):
                return (committed := await self.committed()) == count or (or_more and committed > count)

        await eventually(reached)


class Client(httpx.AsyncClient):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120)

    async def json(self, path, **query):
        return (await self.get(path, params=query)).raise_for_status().json()

    async def events(self, kind):
        return await self.json("/api/events", type=kind, limit=1000)

    async def metric(self, name):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    async def until_metric(self, name, value):
        async def reached():
            return await self.metric(f"stlwatch_{name}") == value

        await eventually(reached)

    async def until_events(self, kind):
        return await eventually(lambda: self.events(kind))

    async def until_samples(self, count):
        async def reached():
            return (await self.json("/api/status"))["samples"] >= count

        await eventually(reached)
        assert (await self.json("/api/status"))["samples"] == count

    async def until_ready(self):
        async def reached():
            return (await self.get("/readyz")).is_success

        await eventually(reached)

    async def until_unready(self, because):
        async def reached():
            reply = await self.get("/readyz")
            return reply.status_code == 503 and because in reply.text

        await eventually(reached)


@contextlib.asynccontextmanager
async def running(approved, topic, **options):
    """An instance in this process."""
    defaults = {"kafka": topic.address, "topic": topic.name, "group": topic.group, "explain": "none"}
    settings, stop = ServiceSettings(**defaults | {"session_seconds": 4} | options), asyncio.Event()
    file = settings.baseline or default_baseline_path(approved.system)
    live = LiveMonitor(Engine(approved), LiveSettings(file, settings.explain == "all", retention=settings))
    service = Service(live, settings)
    with contextlib.closing(live), listen("127.0.0.1", 0) as listener:
        async with Client(listener.getsockname()[1]) as client, answering(live, listener, TOKEN):
            task, test = asyncio.create_task(service.run(stop)), asyncio.current_task()
            # A service that ends by itself fails the test at once, with its error.
            task.add_done_callback(lambda _: stop.is_set() or test.cancel())
            try:
                yield live, client
            finally:
                stop.set()
                test.uncancel()
                await task


@contextlib.asynccontextmanager
async def serving(system, topic, state, *options, environment=None):
    """`stlwatch serve` in a process of its own, which is killed at the end. Its log is beside its state folder."""
    port = free_port()
    settings = {"KAFKA": topic.address, "TOPIC": topic.name, "GROUP": topic.group, "SESSION_SECONDS": "2"}
    with state.with_suffix(".log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            *map(str, [sys.executable, "-m", "stlwatch", "serve", system, "--state", state, "--port", port, *options]),
            stderr=log,
            env=os.environ | {f"STLWATCH_{name}": value for name, value in (settings | (environment or {})).items()},
        )
    try:
        async with Client(port) as client:
            yield process, client
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
