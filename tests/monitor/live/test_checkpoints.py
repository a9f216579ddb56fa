import asyncio

import numpy as np

from helpers.browsing import live_monitor
from helpers.support import fleet_batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.live.live_monitor import MANY_STREAMS
from stlwatch.monitor.storage.checkpoint import Checkpoint


async def test_a_large_fleets_checkpoint_has_the_samples_that_came_while_it_was_copied(cars, tmp_path):
    batch, plain = fleet_batch(cars.system, streams=2 * MANY_STREAMS, steps=6, lockstep=True), Engine(cars)
    async with live_monitor(cars, tmp_path) as (live, _):
        for part in batch.parts(3 * MANY_STREAMS):
            await live.feed(part.part(0, MANY_STREAMS))
            while not await live.is_ready_to_capture():
                await asyncio.sleep(0.001)
            await live.feed(part.part(MANY_STREAMS, len(part)))
            await live.save(await live.capture())
            plain.feed(part)
            pieces = [piece async for piece in live.store.checkpoint_pieces()]
            stored, expected = Checkpoint.from_bytes(b"".join(pieces)).engine.streams, plain.snapshot().streams
            assert len(pieces) > 1
            assert stored.names == expected.names
            for name, column in expected.columns.items():
                assert np.array_equal(stored.columns[name].view(np.uint8), column.view(np.uint8)), name


async def test_a_smaller_checkpoint_leaves_nothing_of_a_larger_one(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, _):
        await live.feed(batch := fleet_batch(cars.system, streams=MANY_STREAMS, steps=2))
        await live.save(await live.capture())
        live.engine.streams.forget(set(batch.names[1:]))
        await live.save(await live.capture())
        assert (await live.resume()).engine.streams.names == batch.names[:1]
