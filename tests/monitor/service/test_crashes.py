"""Whatever fails, the decisions are a replay's: none lost, none stored twice."""

import asyncio
import json
import resource
import signal

from msgspec import to_builtins

from helpers.serving import records, running, serving, stored
from helpers.support import fleet_batch, of_type
from stlwatch.monitor.core.engine import Engine

QUIET = ("--explain", "none")


def by_id(events):
    return {event["id"]: event for event in events}


def as_json(events):
    return json.loads(json.dumps([to_builtins(event) for event in events]))


async def test_kills_a_broker_restart_and_a_second_instance_change_no_decision(cars, topic, broker, tmp_path):
    plan = {"streams": 600, "fault": "trailer", "fault_from_stream": 150}
    everything, first, second = records(cars.system, **plan), tmp_path / "first", tmp_path / "second"
    parts = iter([everything[start : start + 3000] for start in range(0, 36_000, 3000)])

    async def more():
        await topic.publish(next(parts), partitions=4)

    await more()
    for _ in range(2):
        async with serving("transmission", topic, first, *QUIET) as (_, client):
            await client.until_ready()
            await more()
            await client.until_metric("consumer_lag_records", 0)
            await more()

    async with serving("transmission", topic, first, *QUIET) as (process, client):
        # The drift has begun by here. Once that is committed, it outlives every restart and move.
        await topic.until_committed(15_000)
        await more()
        await asyncio.to_thread(broker.stop)
        await client.until_unready("cannot use Kafka")
        assert (await client.get("/healthz")).is_success
        async with running(cars, topic, state=second) as (_, other):
            await other.until_unready("cannot use Kafka")
            await asyncio.to_thread(broker.start)
            await more()
            for each in (client, other):
                await each.until_metric("partitions", 2)
                await each.until_ready()
            await more()
            await topic.until_committed(24_000)
            await more()
        await more()
        await client.until_metric("partitions", 4)

        # Now the one that leaves is killed, and the other has only the topics to go by.
        async with running(cars, topic, state=second) as (_, other):
            await other.until_metric("partitions", 2)
            await more()
            process.kill()
            await more()
            await topic.until_committed(36_000)

    expected = Engine(cars).feed(fleet_batch(cars.system, **plan)).events
    for kind in ("decision", "uncovered", "rejected"):
        wanted, kept = by_id(as_json(of_type(expected, kind))), [stored(first, kind), stored(second, kind)]
        assert by_id(kept[0] + kept[1]) == by_id(await topic.events(kind)) == wanted
        assert all(len(events) == len(by_id(events)) for events in kept)
    # Twice, a second instance gets some of the faulty streams, and each then reports on its own.
    assert 1 <= len(by_id(await topic.events("drift"))) <= 3


async def test_a_full_disk_stops_the_commits_and_sigterm_drains(cars, topic, tmp_path):
    everything, state = records(cars.system, streams=100), tmp_path / "state"
    await topic.publish(everything[:2000])
    async with serving("transmission", topic, state, *QUIET) as (process, client):
        await topic.until_committed(2000)
        unlimited = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, unlimited[1]))
        await topic.publish(everything[2000:4000])
        await client.until_unready(f"cannot write to {state}")
        await asyncio.sleep(1.5)
        assert await topic.committed() == 2000 and await client.events("decision")

        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, unlimited)
        await topic.publish(everything[4000:])
        await client.until_samples(6000)
        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
    assert await topic.committed() == 6000
    expected = Engine(cars).feed(fleet_batch(cars.system, streams=100)).events
    assert stored(state, "decision") == as_json(of_type(expected, "decision"))
    log = [json.loads(line) for line in state.with_suffix(".log").read_text().splitlines()]
    assert any(line["level"] == "WARNING" and "commits have stopped" in line["message"] for line in log)


async def test_a_state_folder_makes_a_second_reading_harmless(cars, topic, tmp_path):
    everything = records(cars.system, streams=30)
    await topic.publish(everything[:1000])
    async with running(cars, topic, state=tmp_path) as (_, client):
        await client.until_samples(1000)
    await topic.publish(everything[1000:])
    async with running(cars, topic, state=tmp_path, group="another") as (_, client):
        await client.until_samples(1800)
        assert not await client.events("rejected")
