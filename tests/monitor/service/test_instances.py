"""What passes from one instance to another."""

import asyncio
import json
import multiprocessing
import os
import signal

from helpers.serving import TOKEN, eventually, records, running, stored
from helpers.support import fleet_batch
from stlwatch.monitor.core.engine import Engine


async def test_a_window_moves_with_its_partition_and_a_repeat_fires_once(cars, topic, tmp_path):
    def sample(time, speed):
        return b"car", json.dumps({"time": time, "rpm": 2000, "speed": speed, "throttle": 0.3}).encode()

    await topic.publish([sample(time, 5) for time in range(3)])
    async with running(cars, topic, state=tmp_path / "old") as (_, client):
        await client.until_samples(3)
    await topic.publish([sample(3, 90), sample(3, 90)])
    async with running(cars, topic, state=tmp_path / "new") as (_, client):
        await topic.until_committed(5)
        (decision,) = await client.events("decision")
        assert (decision["id"], decision["previous"]) == ("decision:transmission:car:3.0", "1")
        assert (await client.json("/api/status"))["windows"] == 1
        assert [event["where"] for event in await client.events("rejected")] == [f"{topic.name}[0]@4"]
    assert await topic.events("decision") == [decision]


async def test_a_hung_search_stops_no_sample_and_moves_with_its_partition(drones, topic, tmp_path):
    everything = records(drones.system, streams=8)
    await topic.publish(everything[:1])
    async with running(drones, topic, state=tmp_path / "old", explain="all", session_seconds=1.5) as (_, client):
        await client.until_ready()
        (worker,) = multiprocessing.active_children()
        os.kill(worker.pid, signal.SIGSTOP)
        await topic.publish(everything[1:400])
        await asyncio.sleep(2.5)
        await topic.publish(everything[400:])
        await client.until_samples(480)
        assert await client.metric("stlwatch_searches_waiting") > 0
    asked = {event["id"] for event in stored(tmp_path / "old", "decision") if not event["anchor"]}

    async with running(drones, topic, state=tmp_path / "new", explain="all") as (_, client):

        async def all_answered():
            return len(answers := await topic.events("explanation")) >= len(asked) and answers

        assert sorted(event["decision_id"] for event in await eventually(all_answered)) == sorted(asked)

        async def provisional(client):
            return {anchor["id"] for anchor in await client.json("/api/anchors") if anchor["provisional"]}

        # With one partition, this one may get nothing to read, and then learns from the shared topic alone.
        learned = await provisional(client)
        async with running(drones, topic, state=tmp_path / "third") as (_, other):

            async def has_them():
                return learned and await provisional(other) == learned

            await eventually(has_them)


async def test_an_episode_moves_with_its_partition_and_ends_there(cars, topic, tmp_path):
    await topic.publish(records(cars.system, streams=60, fault="trailer"))
    async with running(cars, topic, state=tmp_path / "old") as (_, client):
        (drift,) = await client.until_events("drift")
    async with running(cars, topic, state=tmp_path / "new") as (_, client):
        await client.until_ready()
        assert [each["id"] for each in (await client.json("/api/status"))["drift"]["episodes"]] == [drift["id"]]
        await topic.publish(records(cars.system, streams=600, seed=1, start=500))
        assert [event["drift_id"] for event in await client.until_events("drift_cleared")] == [drift["id"]]
    assert await topic.events("drift") == [drift]


async def test_an_accepted_baseline_reaches_the_group_and_can_be_undone(cars, topic, tmp_path, cli, monkeypatch):
    explainer, engine = cars.explainer(cars.manifest.settings), Engine(cars)
    firings = engine.feed(fleet_batch(cars.system, streams=60)).firings
    uncited = firings.uncited()
    while not engine.provisional.anchors:
        firing = firings[uncited.pop()]
        engine.answer(firing, firing.explain(explainer)[0])
    (anchor,) = engine.provisional.anchors

    async def until_all(state):
        async def reached():
            listed = [{each["id"]: each["provisional"] for each in await c.json("/api/anchors")} for c in clients]
            return all(anchors.get(anchor.id) is state for anchors in listed)

        await eventually(reached)

    await topic.publish(records(cars.system, streams=8), partitions=2)
    async with (
        running(cars, topic, state=tmp_path / "a") as (live, first),
        running(cars, topic, state=tmp_path / "b") as (_, second),
    ):
        clients = [first, second]
        for client in clients:
            await client.until_metric("partitions", 1)
        await live.ask(lambda: live.engine.join(anchor))
        await until_all(True)
        await asyncio.sleep(1.2)
        assert "token" in await asyncio.to_thread(cli, "accept", second.base_url, fails=True)
        monkeypatch.setenv("STLWATCH_TOKEN", TOKEN)
        await asyncio.to_thread(cli, "accept", second.base_url)
        await until_all(False)

    # Both start from the old baseline: one with its state folder, and one with none.
    async with (
        running(cars, topic, state=tmp_path / "a") as (_, first),
        running(cars, topic, state=tmp_path / "c") as (_, second),
    ):
        clients = [first, second]
        await until_all(False)
        await asyncio.to_thread(cli, "accept", second.base_url, "--undo")
        await until_all(None)
