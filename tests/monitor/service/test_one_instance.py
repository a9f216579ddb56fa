"""One instance of the service, against a real Apache Kafka broker."""

import asyncio
import json
import multiprocessing
import os

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from helpers.serving import eventually, records, running, sample, stored
from stlwatch.errors import InputError
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.storage.baseline_files import save_baseline


async def test_a_firing_becomes_a_monitor_that_flags_drift(cars, topic, tmp_path, cli):
    await topic.publish(records(cars.system, streams=12), partitions=3)
    async with running(cars, topic, state=tmp_path, explain="all") as (live, client):
        await client.until_samples(720)
        await client.until_events("explanation")
        for worker in multiprocessing.active_children():
            worker.kill()

        async def all_searched():
            asked = [event for event in await client.events("decision") if not event["anchor"]]
            return len(answers := await client.events("explanation")) == len(asked) and answers

        answers = await eventually(all_searched)
        learned = {event["anchor"]: event for event in answers if event["source"] == "fleet"}
        assert learned and all(e["status"] == "certified" and e["precision_lower"] >= 0.95 for e in learned.values())
        assert {anchor["id"] for anchor in await client.json("/api/anchors") if anchor["provisional"]} == set(learned)
        assert len(live.engine.provisional.monitors) == len(learned)
        assert await client.json("/api/explanation", decision_id=answers[0]["decision_id"]) == answers[0]
        assert not await client.events("drift")

        await topic.publish(records(cars.system, streams=300, fault="speed-kmh"))
        await topic.until_committed(18_720)
        assert await client.metric("stlwatch_samples_total") == 18_720
        (drift,) = await client.events("drift")
        assert drift["signals"][0] == "speed"
        assert (await client.events("drift_updated"))[0]["drift_id"] == drift["id"]
        assert "speed" in await asyncio.to_thread(cli, "query", client.base_url, "--type", "drift")
        assert "status: drift" in await asyncio.to_thread(cli, "status", client.base_url)
    for kind in ("decision", "explanation", "drift"):
        assert {e["id"]: e for e in await topic.events(kind)} == {e["id"]: e for e in stored(tmp_path, kind)}


async def test_undecodable_records_are_rejected_passed_and_kept_as_dead_letters(cars, topic, tmp_path):
    bad = [b'{"rho":', None, b"\xff\xfe"]
    async with running(cars, topic, state=tmp_path) as (_, client):
        assert (await client.get("/healthz")).status_code == 200
        await client.until_unready(f"waiting for the topic {topic.name}")
        await topic.publish([(b"car", value) for value in (sample(0), *bad, sample(1))])
        await topic.until_committed(5)
        await client.until_samples(2)
        rejected = (await client.events("rejected"))[::-1]
        assert [event["where"] for event in rejected] == [f"{topic.name}[0]@{at}" for at in (1, 2, 3)]
        assert [(letter.key, letter.value, dict(letter.headers)) for letter in await topic.read("dead-letters")] == [
            (b"car", value, {"reason": event["reason"].encode(), "where": event["where"].encode()})
            for value, event in zip(bad, rejected, strict=True)
        ]
        assert [event["stream"] for event in await client.events("decision")] == ["car"]
        assert (await client.get("/api/events?type=nonsense")).status_code == 422
        assert (await client.get("/api/explanation?decision_id=none")).status_code == 404
        with pytest.raises(InputError, match="another stlwatch"):
            async with running(cars, topic, state=tmp_path):
                pass


async def test_a_large_or_columnar_bad_record_is_one_dead_letter(cars, topic):
    columns = {"time": [0, 1, 2], "rpm": ["x", "y", 0], "speed": [0] * 3, "throttle": [0] * 3}
    bad = {b"a": json.dumps(columns).encode(), b"b": os.urandom(900_000), b"c": b"x" * 3_000_000}
    bad[b"d"] = json.dumps({"rpm": 0, "rpm" + " " * 1_500_000: 0}).encode()
    await topic.publish(list(bad.items()), partitions=3, compression="zstd")
    async with running(cars, topic) as (_, client):
        await topic.until_committed(4)
        await client.until_samples(1)
    assert sorted((letter.key, letter.value) for letter in await topic.read("dead-letters")) == list(bad.items())


async def test_every_compression_codec_is_read(cars, topic):
    for time, codec in enumerate(("gzip", "snappy", "lz4", "zstd")):
        await topic.publish([(b"car", sample(time))], compression=codec)
    async with running(cars, topic, compression="lz4") as (_, client):
        await client.until_samples(4)
    assert [event["time"] for event in await topic.events("decision")] == [0]


async def test_a_new_baseline_ends_the_old_episode_and_keeps_the_streams(cars, topic, tmp_path):
    everything = records(cars.system, streams=100, fault="trailer")
    await topic.publish(everything[:5990])
    async with running(cars, topic) as (_, client):
        (drift,) = await client.until_events("drift")
        await client.until_samples(5990)
    save_baseline(new := accept(Engine(cars), []), tmp_path / "new")
    (tmp_path / "new").write_bytes((tmp_path / "new").read_bytes() + b"\0")
    await topic.publish(everything[5990:])
    async with running(new, topic, baseline=tmp_path / "new") as (_, client):
        await client.until_samples(10)
        assert [event["drift_id"] for event in await client.until_events("drift_cleared")] == [drift["id"]]
        assert (await client.json("/api/status"))["windows"] == 10


async def test_streams_add_no_series_and_expire_when_idle(cars, topic):
    async def series():
        return {line.rpartition(" ")[0] for line in (await client.get("/metrics")).text.splitlines() if line[0] != "#"}

    await topic.publish(records(cars.system, streams=20, steps=4, seed=1))
    async with running(cars, topic, idle_seconds=2) as (_, client):
        await client.until_samples(80)
        await client.until_metric("streams", 0)
        await topic.publish(records(cars.system, streams=50_000, steps=4))
        await client.until_samples(200_080)
        assert await client.metric("stlwatch_streams") > 20 and len(await series()) < 3 * 128 + 200
        await client.until_metric("streams", 0)


async def test_a_topic_made_anew_is_read_from_its_start(cars, topic):
    await topic.publish(records(cars.system, streams=20))
    async with running(cars, topic) as (_, client):
        await topic.until_committed(1200)
        async with topic.cluster().admin() as admin:
            await admin.delete_topics([topic.name])
        await client.until_unready("waiting for the topic")
        async with topic.cluster().admin() as admin:
            (described,) = await admin.describe_consumer_groups([topic.group])
            assert topic.name not in await admin.list_topics()
            assert not described.to_object()["groups"][0]["members"], "a member left behind holds up the group"
        await topic.publish(records(cars.system, streams=5, seed=1))
        await client.until_samples(1500)


async def test_records_that_the_broker_deleted_unread_are_counted_and_leave_a_gap(cars, topic):
    await topic.publish([(b"car", sample(time)) for time in range(5)])
    async with running(cars, topic):
        await topic.until_committed(5)
    await topic.publish([(b"car", sample(time)) for time in range(5, 12)])
    async with topic.cluster().admin() as admin:
        await admin.delete_records({TopicPartition(topic.name, 0): RecordsToDelete(before_offset=9)})
    async with running(cars, topic) as (_, client):
        await client.until_samples(8)
        assert await client.metric("stlwatch_missed_offsets_total") == 4
        assert (await client.json("/api/status"))["windows"] == 2


async def test_a_backlog_in_many_partitions_is_judged_in_order(cars, topic):
    everything = records(cars.system, streams=2000, fault="trailer", fault_from_stream=1400)
    await topic.publish(everything, partitions=12)
    async with running(cars, topic) as (_, client):
        await topic.until_committed(120_000)
        (drift,) = await client.events("drift")
        assert 1400 < drift["time"] < 1460 and not await client.events("drift_cleared")
        times = [event["time"] for event in await client.events("decision")]
        assert min(times) > 1500
