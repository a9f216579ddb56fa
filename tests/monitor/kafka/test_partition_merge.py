from types import SimpleNamespace

import numpy as np
import pytest

from stlwatch.monitor.kafka.partition_merge import PartitionMerger
from stlwatch.monitor.kafka.poll import Poll
from stlwatch.monitor.kafka.records import Records


@pytest.mark.parametrize("jitter", [0, 50])
def test_merged_partitions_lose_nothing_and_keep_their_order(jitter):
    rng, merger, merged = np.random.default_rng(jitter), PartitionMerger(), []
    stamps = [np.sort(rng.integers(0, 1000, size)) + rng.integers(0, jitter + 1, size) for size in (500, 40, 200)]
    unread = [batch(*each) for each in stamps]
    while any(unread):
        number, count = rng.integers(3), rng.integers(1, 30)
        merger.add({number: [unread[number][:count]]})
        unread[number] = unread[number][count:]
        poll = Poll("topic", merger.release([at for at in range(3) if unread[at]]))
        merged += zip(poll.partitions.tolist(), poll.records.values(), poll.records.timestamps.tolist(), strict=True)
    for number, written in enumerate(stamps):
        assert [value for at, value, _ in merged if at == number] == [b"%d" % at for at in range(len(written))]
    assert np.diff([stamp for *_, stamp in merged]).min() >= -2 * jitter


def batch(*stamps):
    return Records.of(
        SimpleNamespace(offset=at, timestamp=stamp, key=None, value=b"%d" % at) for at, stamp in enumerate(stamps)
    )


def test_partitions_whose_batches_come_one_fetch_at_a_time_are_all_waited_for():
    merger = PartitionMerger()
    for number in range(31):
        merger.add({number: [batch(0, 250)]})
        assert not merger.release(range(32), now=number)
    merger.add({31: [batch(0, 250)]})
    assert len(merger.release(range(32), now=31)) == 32


def test_a_partition_that_gives_nothing_is_waited_for_only_once():
    merger, counts = PartitionMerger(), []
    for second in range(5):
        merger.add({0: [batch(second)]})
        counts.append(len(merger.release([1], now=second).get(0, ())))
    assert counts == [0, 0, 3, 1, 1]
