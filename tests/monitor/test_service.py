"""The service against a real Apache Kafka broker."""

import asyncio
import contextlib
import json
import multiprocessing
import sys
from dataclasses import asdict

import httpx
import pytest
from aiokafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from stlwatch.errors import InputError
from stlwatch.monitor.adapters.baselines import default_baseline_path, save_baseline
from stlwatch.monitor.adapters.fleets import fleet_frame, messages
from stlwatch.monitor.adapters.kafka import Topic, publish
from stlwatch.monitor.core.accepting import accept
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.service import Service, ServiceSettings
from stlwatch.monitor.web.server import listen, serve
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from support import fleet_batch, free_port, of_type


@pytest.fixture
def topic(broker, request):
    return Topic(broker.address, request.node.name)


def records(system, **plan):
    return [
        pair
        for chunk in messages(fleet_frame(system, simulate_fleet(system, FleetPlan(**plan)), False))
        for pair in chunk
    ]


async def eventually(check, seconds=90):
    async with asyncio.timeout(seconds):
        while True:
            with contextlib.suppress(httpx.TransportError):
                if result := await check():
                    return result
            await asyncio.sleep(0.1)


class Client(httpx.AsyncClient):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60)

    async def json(self, path, **query):
        return (await self.get(path, params=query)).raise_for_status().json()

    async def events(self, kind):
        return await self.json("/api/events", type=kind, limit=1000)

    async def metric(self, name):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    async def until_samples(self, count):
        async def reached():
            return (await self.json("/api/status"))["samples"] >= count

        await eventually(reached)
        assert (await self.json("/api/status"))["samples"] == count

    async def until_ready(self, ready=True):
        async def reached():
            return (await self.get("/readyz")).is_success == ready

        await eventually(reached)


@contextlib.asynccontextmanager
async def running(baseline, topic, **settings):
    settings = {"baseline_file": default_baseline_path(baseline.system), "explain": False} | settings
    service, stop = Service(Engine(baseline), ServiceSettings(topic=topic, **settings)), asyncio.Event()
    with listen("127.0.0.1", 0) as listener:
        async with Client(listener.getsockname()[1]) as client:
            task = asyncio.create_task(serve(service, listener, stop))
            try:
                yield service, client
            finally:
                stop.set()
                await task


async def test_a_firing_becomes_a_monitor_that_flags_drift(drones, topic, tmp_path, cli):
    await publish(topic, [records(drones.system, streams=12)], partitions=3)
    async with running(drones, topic, state=tmp_path, explain=True) as (service, client):
        await client.until_samples(720)

        async def all_searched():
            asked = [event for event in await client.events("decision") if not event["anchor"]]
            return len(answers := await client.events("explanation")) == len(asked) and answers

        answers = await eventually(all_searched)
        learned = {event["anchor"]: event for event in answers if event["source"] == "fleet"}
        assert learned and all(e["status"] == "certified" and e["precision_lower"] >= 0.95 for e in learned.values())
        assert {anchor["id"] for anchor in await client.json("/api/anchors") if anchor["provisional"]} == set(learned)
        assert len(service.engine.provisional.monitors) == len(learned)
        assert await client.json("/api/explanation", decision_id=answers[0]["decision_id"]) == answers[0]
        assert not await client.events("drift")

        await publish(topic, [records(drones.system, streams=300, fault="rho-tenfold")])
        await client.until_samples(18_720)
        assert await client.metric("stlwatch_samples_total") == 18_720
        drifts = {event["kind"] == "provisional": event for event in await client.events("drift")}
        assert "rho" in drifts[False]["signals"]
        assert set(drifts[True]["anchors"]) & set(learned) and drifts[True]["robustness"] is not None
        assert "rho" in await asyncio.to_thread(cli, "query", client.base_url, "--type", "drift")
        assert "status: drift" in await asyncio.to_thread(cli, "status", client.base_url)

        for worker in multiprocessing.active_children():
            worker.kill()

        async def explains_again():
            return (await client.get("/api/explanation", params={"decision_id": answers[0]["decision_id"]})).is_success

        await eventually(explains_again)


async def test_undecodable_records_are_rejected_and_passed(cars, topic, tmp_path):
    good = [json.dumps({"time": time, "rpm": 0, "speed": 99, "throttle": 0}).encode() for time in (0, 1)]
    async with running(cars, topic, state=tmp_path, group="readers") as (_, client):
        assert (await client.get("/healthz")).status_code == 200
        assert (await client.get("/readyz")).status_code == 503
        await publish(topic, [[(b"car", value) for value in (good[0], b'{"rho":', None, b"\xff\xfe", good[1])]])
        await client.until_samples(2)
        assert [event["where"] for event in await client.events("rejected")] == [
            f"{topic.name}[0]@{at}" for at in (3, 2, 1)
        ]
        assert [event["stream"] for event in await client.events("decision")] == ["car"]
        assert (await client.get("/api/events?type=nonsense")).status_code == 422
        assert (await client.get("/api/explanation?decision_id=none")).status_code == 404
        with pytest.raises(InputError, match="another stlwatch"):
            Service(
                Engine(cars),
                ServiceSettings(topic=topic, baseline_file=default_baseline_path(cars.system), state=tmp_path),
            )
    async with topic.admin() as admin:
        assert (await admin.list_consumer_group_offsets("readers"))[TopicPartition(topic.name, 0)].offset == 5


async def test_a_killed_service_resumes_and_ends_with_a_replays_events(cars, topic, tmp_path):
    plan = {"streams": 200, "fault": "trailer", "fault_from_stream": 150}
    everything, port = records(cars.system, **plan), free_port()
    await publish(topic, [everything[:4000]])
    options = f"--kafka {topic.address} --topic {topic.name} --state {tmp_path} --port {port} --explain none"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "stlwatch", "serve", "transmission", *options.split()
    )
    try:
        async with Client(port) as client:
            await client.until_samples(4000)
            await asyncio.sleep(1.5)
            await publish(topic, [everything[4000:8000]])
            await client.until_samples(8000)
    finally:
        process.kill()
        await process.wait()
    await publish(topic, [everything[8000:]])
    # A new group is sent the whole topic again, which the state folder must make harmless.
    async with running(cars, topic, state=tmp_path, group="another") as (_, client):
        await client.until_samples(12_000)
        expected = Engine(cars).feed(fleet_batch(cars.system, **plan)).events
        for kind in ("decision", "uncovered", "drift", "rejected"):
            assert (await client.events(kind))[::-1] == [asdict(event) for event in of_type(expected, kind)]


async def test_a_new_baseline_ends_the_old_episode_and_keeps_the_streams(cars, topic, tmp_path):
    everything = records(cars.system, streams=100, fault="trailer")
    await publish(topic, [everything[:5990]])
    async with running(cars, topic) as (_, client):
        await client.until_samples(5990)
        (drift,) = await client.events("drift")
    save_baseline(new := accept(Engine(cars), []), tmp_path / "new")
    (tmp_path / "new").write_bytes((tmp_path / "new").read_bytes() + b"\0")
    await publish(topic, [everything[5990:]])
    async with running(new, topic, baseline_file=tmp_path / "new") as (_, client):
        await client.until_samples(10)
        assert [event["drift_id"] for event in await client.events("drift_cleared")] == [drift["id"]]
        assert (await client.json("/api/status"))["windows"] == 10


async def test_series_do_not_grow_with_streams(cars, topic):
    await publish(topic, [records(cars.system, streams=20_000, steps=4)])
    async with running(cars, topic) as (_, client):
        await client.until_samples(80_000)
        series = [line for line in (await client.get("/metrics")).text.splitlines() if not line.startswith("#")]
        assert "stlwatch_streams 20000.0" in series and len(series) < 3 * 128 + 100


async def test_it_is_not_ready_while_the_broker_is_away_and_resumes_unaided(cars, topic, broker):
    everything = records(cars.system, streams=20)
    await publish(topic, [everything[:600]])
    async with running(cars, topic) as (_, client):
        await client.until_samples(600)
        await client.until_ready()
        await asyncio.to_thread(broker.stop)
        await client.until_ready(False)
        assert (await client.get("/healthz")).is_success
        await asyncio.to_thread(broker.start)
        await client.until_ready()
        await publish(topic, [everything[600:]])
        await client.until_samples(1200)
        assert not await client.events("rejected")


async def test_a_topic_made_anew_is_read_from_its_start(cars, topic):
    await publish(topic, [records(cars.system, streams=20)])
    async with running(cars, topic) as (_, client):
        await client.until_samples(1200)
    async with topic.admin() as admin:
        await admin.delete_topics([topic.name])
        while topic.name in await admin.list_topics():
            await asyncio.sleep(0.1)
    await publish(topic, [records(cars.system, streams=5, seed=1)])
    async with running(cars, topic) as (_, client):
        await client.until_samples(1500)
