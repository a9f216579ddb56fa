from types import SimpleNamespace

import numpy as np
import pytest

from stlwatch.monitor.kafka.partition_merge import PartitionMerger
from stlwatch.monitor.kafka.poll import Poll


@pytest.mark.parametrize("jitter", [0, 50])
def test_merged_partitions_lose_nothing_and_keep_their_order(jitter):
    rng, merger, merged = np.random.default_rng(jitter), PartitionMerger(), []
    stamps = [np.sort(rng.integers(0, 1000, size)) + rng.integers(0, jitter + 1, size) for size in (500, 40, 200)]
    written = [
        [SimpleNamespace(partition=number, offset=at, timestamp=stamp, value=b"") for at, stamp in enumerate(each)]
        for number, each in enumerate(stamps)
    ]
    unread = [list(records) for records in written]
    while any(unread):
        number, count = rng.integers(3), rng.integers(1, 30)
        merger.add({number: unread[number][:count]})
        del unread[number][:count]
        merged += Poll(merger.release([at for at in range(3) if unread[at]])).records
    assert [[record for record in merged if record.partition == at] for at in range(3)] == written
    assert np.diff([record.timestamp for record in merged]).min() >= -2 * jitter
