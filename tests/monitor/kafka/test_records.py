"""Records read as columns are those that aiokafka's public way gives."""

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder

from helpers.serving import eventually
from stlwatch.monitor.kafka import library
from stlwatch.monitor.kafka.records import Records


def listed(chunks):
    whole = Records.chained(chunks)
    return list(zip(whole.offsets.tolist(), whole.timestamps.tolist(), whole.keys(), whole.values(), strict=True))


def fields_of(records):
    return [(each.offset, each.timestamp, each.key, each.value) for each in records]


def some_bytes(rng):
    return None if rng.random() < 0.1 else rng.bytes(rng.choice([0, 1, 63, 64, 300, 9000]))


def record_batch(rng, first_offset, count, is_old=False):
    if is_old:
        count, builder = 1, LegacyRecordBatchBuilder(1, 0, 1 << 20)
    else:
        builder = DefaultRecordBatchBuilder(2, rng.integers(5), False, -1, -1, 0, 1 << 20)
    # Compaction leaves holes between the offsets.
    for offset in (2 * np.arange(count)).tolist():
        headers = {} if is_old else {"headers": [("a", some_bytes(rng))] * rng.integers(3)}
        builder.append(offset, int(rng.integers(1 << 41)), some_bytes(rng), some_bytes(rng), **headers)
    return first_offset.to_bytes(8) + builder.build()[8:]


def unpacking(data, offset, deserializer):
    partition, fetched = TopicPartition("topic", 0), fetcher.MemoryRecords(data)
    return fetcher.PartitionRecords(partition, fetched, [], offset, None, deserializer, True, fetcher.READ_COMMITTED)


@pytest.mark.parametrize("seed", range(20))
def test_any_fetch_gives_the_same_records_and_position(seed, monkeypatch):
    monkeypatch.setattr(library, "CHUNK_BYTES", 30_000)
    rng = np.random.default_rng(seed)
    data = b"".join(record_batch(rng, 100 * at, rng.integers(1, 20), is_old=seed < 2) for at in range(8))
    # A fetch may end in the middle of a batch, and begin before the offset that was asked for.
    data, offset = data[: -rng.integers(1, 10)] if seed % 2 else data, int(rng.integers(3))
    ours, public = unpacking(data, offset, library.IN_COLUMNS), unpacking(data, offset, None)
    assert listed(list(ours)) == fields_of(public) != []
    assert ours.next_fetch_offset == public.next_fetch_offset


def test_each_value_gets_one_line():
    rng = np.random.default_rng(0)
    data = record_batch(rng, 0, 100)
    values = [record.value or b"" for record in unpacking(data, 0, None)]
    lines = Records.chained(unpacking(data, 0, library.IN_COLUMNS))[np.arange(100)[::-1]].lines()
    assert lines.split(b"\n") == [value.replace(b"\n", b" ") for value in reversed(values)] + [b""]


def test_a_batch_with_a_wrong_checksum_is_refused():
    data = bytearray(record_batch(np.random.default_rng(0), 0, 5))
    data[-1] ^= 1
    with pytest.raises(CorruptRecordException, match="checksum"):
        list(unpacking(bytes(data), 0, library.IN_COLUMNS))


def test_garbled_records_are_refused_or_lie_within_their_batch():
    rng, builder, refused = np.random.default_rng(0), DefaultRecordBatchBuilder(2, 0, False, -1, -1, 0, 1000), 0
    for offset in range(5):
        builder.append(offset, offset, b"key", b"value", [])
    body = np.frombuffer(builder.build()[library.BATCH_HEADER.size :], np.uint8)
    for _ in range(2000):
        garbled = np.where(rng.random(len(body)) < 0.05, rng.choice([0, 1, 3, 0x7E, 0x80, 0xFF], len(body)), body)
        try:
            records = Records.unpacked([(len(body), 5, 0, 0, False)], [garbled.astype(np.uint8).tobytes()])
        except CorruptRecordException:
            refused += 1
        else:
            assert (
                0
                <= records.table[:, 2::2].min()
                <= (records.table[:, 2::2] + records.table[:, 3::2]).max()
                <= len(body)
            )
    assert 0 < refused < 2000


async def test_a_brokers_transactions_and_own_timestamps_read_the_same(topic):
    await topic.create(message_timestamp_type="LogAppendTime")
    cluster, partition = topic.cluster(compression="zstd"), TopicPartition(topic.name, 0)
    async with cluster.producer(transactional_id=topic.name) as producer:
        for number, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
            await producer.begin_transaction()
            for at in range(3):
                await producer.send(topic.name, b"%d.%d" % (number, at), timestamp_ms=at + 1)
            await producer.flush()
            await end()

    async def read(**options):
        async with cluster.consumer(isolation_level="read_committed", **options) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 1)
            found = []

            async def has_passed_the_last_marker():
                found.extend((await consumer.getmany(timeout_ms=100)).get(partition, ()))
                return await consumer.position(partition) == 16

            await eventually(has_passed_the_last_marker)
        return found

    ours = listed(await read(value_deserializer=library.IN_COLUMNS))
    assert ours == fields_of(await read())
    assert [value for *_, value in ours] == [b"0.1", b"0.2", b"2.0", b"2.1", b"2.2"]
