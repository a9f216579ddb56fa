"""Reads a running monitor's events without queueing behind its writes, which under a backlog can take seconds."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.storage.async_store import AsyncEventStore
from stlwatch.monitor.storage.event_query import EventFilter, Page
from stlwatch.monitor.storage.event_store import EventStore

CHECK_SECONDS = 0.003
Result = TypeVar("Result")


class Writer(Protocol):
    """The running monitor that stores the events."""

    @property
    def is_open(self) -> bool: ...
    @property
    def engine(self) -> Engine: ...
    @property
    def store(self) -> AsyncEventStore: ...


class EventReader:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    async def settled(self) -> None:
        """Waits until the events so far are stored, or the engine takes more samples: then no answer is final."""
        writer = self._writer
        if not writer.is_open:
            return
        records, stored = writer.engine.streams.records, asyncio.create_task(writer.store.written())
        try:
            while not stored.done() and writer.engine.streams.records == records:
                await asyncio.wait([stored], timeout=CHECK_SECONDS)
        finally:
            stored.cancel()

    async def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a reading method of the EventStore."""
        return await self._writer.store.read(work, *arguments)

    async def page(self, wanted: EventFilter) -> Page:
        return await self.read(EventStore.page, wanted) if self._writer.is_open else Page([], [])
