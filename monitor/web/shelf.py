"""A station's stored events, read without queueing behind its writes, which under a backlog can take seconds."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from stlwatch.monitor.adapters.journal import Journal
from stlwatch.monitor.adapters.pages import EventFilter, Page
from stlwatch.monitor.station import Station

GLANCE_SECONDS = 0.003
Result = TypeVar("Result")


class Shelf:
    def __init__(self, station: Station) -> None:
        self._station = station

    async def settled(self) -> None:
        """Waits until the events so far are stored, or the engine takes more samples: then no answer is final."""
        station = self._station
        if not station.is_open:
            return
        records, stored = station.engine.streams.records, asyncio.create_task(station.scribe.written())
        try:
            while not stored.done() and station.engine.streams.records == records:
                await asyncio.wait([stored], timeout=GLANCE_SECONDS)
        finally:
            stored.cancel()

    async def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a reading method of the Journal."""
        return await self._station.scribe.read(work, *arguments)

    async def page(self, wanted: EventFilter) -> Page:
        return await self.read(Journal.page, wanted) if self._station.is_open else Page([], [])
