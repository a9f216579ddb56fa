"""A station's stored events, read without queueing behind its writes, which under a backlog can take seconds."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from stlwatch.monitor.adapters.journal import Journal
from stlwatch.monitor.adapters.pages import EventFilter, Page
from stlwatch.monitor.station import Station

GLANCE_SECONDS = 0.003
Result = TypeVar("Result")


class Shelf:
    def __init__(self, station: Station) -> None:
        self._station, self._thread = station, ThreadPoolExecutor(1, "pages")
        self._journal: Journal | None = None

    async def settled(self) -> None:
        """Waits until the events so far are stored, or the engine takes more samples: then no answer is final."""
        station = self._station
        if not station.is_open:
            return
        records, stored = station.engine.streams.records, asyncio.create_task(station.read(id))
        try:
            while not stored.done() and station.engine.streams.records == records:
                await asyncio.wait([stored], timeout=GLANCE_SECONDS)
        finally:
            stored.cancel()

    async def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a reading method of the Journal."""
        folder = self._station.state.journal.folder

        def read() -> Result:
            self._journal = self._journal or Journal(folder)
            return work(self._journal, *arguments)

        return await asyncio.get_running_loop().run_in_executor(self._thread, read)

    async def page(self, wanted: EventFilter) -> Page:
        return await self.read(Journal.page, wanted) if self._station.is_open else Page([], [])

    def close(self) -> None:
        self._thread.shutdown()
        if self._journal:
            self._journal.close()
