import asyncio
from concurrent.futures import Future

import pytest

from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.search.workers import Workers


@pytest.mark.parametrize("turns", range(8))
async def test_a_search_that_ends_just_as_it_is_cancelled_does_not_outlive_that(turns, tmp_path, monkeypatch):
    """One that did kept the service from stopping. `turns` of the event loop pass between the two."""
    workers, job = Workers("transmission", tmp_path, SearchSettings(), 1), Future()
    monkeypatch.setattr(workers, "_submit", lambda *_: job)

    async def search_and_go_on():
        await workers.explain(None)
        await asyncio.sleep(1)

    searching = asyncio.create_task(search_and_go_on())
    await asyncio.sleep(0.01)
    job.set_result(None)
    for _ in range(turns):
        await asyncio.sleep(0)
    searching.cancel()
    await asyncio.wait([searching])
    workers.close()
    assert searching.cancelled()
