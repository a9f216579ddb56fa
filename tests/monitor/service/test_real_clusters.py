"""Kafka as it is run: with limits, transactions, operators and servers that do not answer."""

import asyncio
import json
import os
import socket

import pytest

from helpers.serving import eventually, records, running, sample, stored
from stlwatch.errors import InputError
from stlwatch.monitor.kafka.topic_metadata import describe_topics
from stlwatch.monitor.kafka.topics import TopicTrouble, create_topic


async def test_every_topic_is_written_within_its_own_limit(cars, topic, tmp_path, caplog):
    await topic.create(cleanup_policy="compact", max_message_bytes=4 << 20)
    for role, limit in {"dead-letters": 2000, "events": 5000, "checkpoints": 8000}.items():
        await topic.create(role, max_message_bytes=limit)
    everything, large = records(cars.system, streams=200, steps=10), os.urandom(2_000_000)
    await topic.publish([(b"a", b"{"), (b"b", large), (b"c" * 3000, b"{"), *everything[:1000]])
    async with running(cars, topic, state=tmp_path / "old"):
        await topic.until_committed(1003)
    small, cut, long_key = await topic.read("dead-letters")
    assert (small.value, "truncated" in dict(small.headers)) == (b"{", False)
    assert (cut.key, cut.value[:500], dict(cut.headers)["truncated"]) == (b"b", large[:500], b"true")
    assert long_key.value == b"{"
    assert await topic.events("decision") == stored(tmp_path / "old", "decision")
    assert "the topic of samples is compacted" in caplog.text
    assert "max.message.bytes" not in caplog.text

    async with running(cars, topic, state=tmp_path / "new") as (_, client):
        await client.until_ready()
        assert (await client.json("/api/status"))["streams"] == len(dict(everything[:1000]))


async def test_commits_pass_transaction_markers_and_an_open_transaction_is_no_new_topic(cars, topic, tmp_path):
    await topic.create()
    async with topic.cluster().producer(transactional_id=topic.name) as producer:

        async def send(*times):
            await producer.begin_transaction()
            for time in times:
                await producer.send_and_wait(topic.name, sample(time), b"car")

        await send(0, 1)
        await producer.commit_transaction()
        await send(90)
        await producer.abort_transaction()
        async with running(cars, topic, state=tmp_path / "first") as (_, client):
            # Three records and two markers.
            await topic.until_committed(5)
            await client.until_samples(2)

        await send(2, 3)
        await topic.reset_offsets({0: 7})
        async with running(cars, topic, state=tmp_path / "second") as (_, client):
            await client.until_ready()
            await producer.commit_transaction()
            await send(4)
            await producer.commit_transaction()
            await topic.until_committed(10)
            await client.until_samples(1)


async def test_a_reset_backwards_and_a_longer_topic_of_the_same_name_are_read_again(cars, topic, tmp_path):
    await topic.publish(first := records(cars.system, streams=6), partitions=2)
    async with running(cars, topic, state=tmp_path):
        await topic.until_committed(360)
    decisions = await topic.events("decision")
    again = [record.key.decode() for record in await topic.read() if record.partition == 0]
    assert 0 < len(again) < 360

    await topic.reset_offsets({0: 0})
    async with running(cars, topic, state=tmp_path) as (_, client):
        await client.until_metric("samples_total", len(again))
        await topic.until_committed(360)
        assert not await client.events("rejected")
    expected = decisions + [event for event in decisions if event["stream"] in again]
    assert sorted(map(json.dumps, await topic.events("decision"))) == sorted(map(json.dumps, expected))
    assert len(stored(tmp_path, "decision")) == len(decisions)

    async with topic.cluster().admin() as admin:
        await admin.delete_topics([topic.name])

        async def is_gone():
            return not await describe_topics(admin, [topic.name])

        await eventually(is_gone)
    await topic.publish(first + records(cars.system, streams=20, seed=1), partitions=2)
    async with running(cars, topic, state=tmp_path) as (_, client):
        await topic.until_committed(1560)
        assert await client.metric("stlwatch_samples_total") == 1560


async def test_silent_bootstrap_servers_are_passed_over(topic):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster = topic.cluster(kafka=f"127.0.0.1:{silent.getsockname()[1]},{topic.address}")
        for _ in range(5):
            await cluster.publish([[(b"car", sample(0))]])
    assert len(await topic.read()) == 5


async def test_a_session_time_that_the_broker_refuses_is_named(cars, topic):
    await topic.create()
    with pytest.raises(InputError, match=r"refuses --session-seconds 1; .* group\.min\.session\.timeout\.ms"):
        async with running(cars, topic, session_seconds=1) as (_, client):
            await client.until_ready()


async def test_settings_that_the_cluster_refuses_give_way_and_its_reason_is_told(topic):
    async with topic.cluster().admin() as admin:
        with pytest.raises(TopicTrouble, match=r"Invalid value -1 for configuration max\.message\.bytes"):
            await create_topic(admin, topic.name, 1, {"max.message.bytes": -1})
        await create_topic(admin, topic.name, 3, {"max.message.bytes": -1}, {"max.message.bytes": 8 << 20})
        assert (await describe_topics(admin, [topic.name]))[topic.name].partitions == 3


async def test_a_client_neither_creates_a_missing_topic_nor_spins_on_it(topic):
    async with topic.cluster().consumer() as consumer, topic.cluster().admin() as admin:
        consumer.subscribe([topic.name])
        began = (loop := asyncio.get_running_loop()).time()
        for _ in range(6):
            await consumer._client.force_metadata_update()
        assert loop.time() - began >= 0.4
        assert topic.name not in await admin.list_topics()
