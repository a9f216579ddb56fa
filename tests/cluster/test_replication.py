"""The crash tests again, and what only a cluster can show."""

import asyncio
import runpy
import time

from aiokafka import AIOKafkaProducer

from helpers.serving import eventually, records, running, sample, serving, stored
from helpers.support import ROOT, fleet_batch, of_type
from stlwatch.monitor.core.engine import Engine

CRASHES = runpy.run_path(ROOT / "tests" / "monitor" / "service" / "test_crashes.py")
globals().update({name: test for name, test in CRASHES.items() if name.startswith("test_")})
by_id, as_json, QUIET = CRASHES["by_id"], CRASHES["as_json"], CRASHES["QUIET"]


async def first_partition(topic, name):
    async with topic.cluster().admin() as admin:
        return (await admin.describe_topics([name]))[0]["partitions"][0]


async def restore(broker, topic):
    async def all_in_sync():
        async with topic.cluster().admin() as admin:
            return all(len(each["isr"]) == 3 for found in await admin.describe_topics() for each in found["partitions"])

    await asyncio.to_thread(broker.start)
    await eventually(all_in_sync, 300)


async def test_killing_leaders_under_load_changes_no_decision(cars, topic, broker, tmp_path):
    """First the leader of the samples, and then the group's coordinator."""
    everything, state, sent = records(cars.system, streams=1500), tmp_path / "state", 0
    await topic.create(partitions=6)
    hurry = asyncio.Event()

    async def produce():
        nonlocal sent
        async with topic.cluster().producer() as producer:
            while part := everything[sent : sent + (5000 if hurry.is_set() else 50)]:
                await asyncio.gather(*[await producer.send(topic.name, value, key) for key, value in part])
                sent += len(part)
                await asyncio.sleep(0.1)

    async with serving("transmission", topic, state, *QUIET, environment={"SESSION_SECONDS": "10"}) as (_, client):
        await client.until_ready()
        producing = asyncio.create_task(produce())
        for name in (topic.name, "__consumer_offsets"):
            await topic.until_committed(sent + 1000, or_more=True)
            broker.by_id[(await first_partition(topic, name))["leader"]].kill()
            await topic.until_committed(sent + 1000, or_more=True)
            await restore(broker, topic)
            assert sent < len(everything), "the load has ended too soon"
        hurry.set()
        await producing
        await topic.until_committed(len(everything))

    expected = Engine(cars).feed(fleet_batch(cars.system, streams=1500)).events
    for kind in ("decision", "uncovered", "rejected"):
        wanted, kept = by_id(as_json(of_type(expected, kind))), stored(state, kind)
        assert by_id(kept) == wanted
        assert len(kept) == len(wanted)
        assert by_id(await topic.events(kind)) == wanted


async def test_too_few_replicas_is_seen_and_then_mends_itself(cars, topic, broker, tmp_path):
    await topic.create("events", min_insync_replicas=3)
    await topic.publish([(b"first", sample(0))])
    async with running(cars, topic, state=tmp_path, session_seconds=10) as (_, client):
        await topic.until_committed(1)
        await asyncio.to_thread(broker.by_id[3].stop)
        await topic.publish([(b"second", sample(0))])
        await client.until_unready("NotEnoughReplicas")
        assert await topic.committed() == 1
        await restore(broker, topic)
        await topic.until_committed(2)
        await client.until_ready()
    assert {event["stream"] for event in await topic.events("decision")} == {"first", "second"}


async def test_a_backlog_of_large_batches_in_many_partitions_is_merged_by_time(cars, topic, tmp_path, monkeypatch):
    partitions, seconds, padding = 32, 500, b" " * 2000
    await topic.create(partitions=partitions)
    start = int(time.time()) - seconds
    async with AIOKafkaProducer(bootstrap_servers=topic.address, acks="all", max_batch_size=1_000_000) as producer:
        await producer.partitions_for(topic.name)
        for number in range(partitions):
            for first in range(0, seconds, 250):
                batch = producer.create_batch()
                for at in range(first, first + 250):
                    batch.append(key=b"car-%d" % number, value=sample(at) + padding, timestamp=1000 * (start + at))
                await (await producer.send_batch(batch, topic.name, partition=number))

    fed, feed = [], Engine.feed
    monkeypatch.setattr(Engine, "feed", lambda engine, batch: fed.extend(batch.times) or feed(engine, batch))
    async with running(cars, topic, state=tmp_path):
        await topic.until_committed(partitions * seconds)
    assert fed == sorted(fed)
