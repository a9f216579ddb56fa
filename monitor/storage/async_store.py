"""An event store for the event loop: writes queue up on one thread, and reads have another."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from stlwatch.errors import StlwatchError
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.storage.event_store import EventStore

GATHER_SECONDS = 0.05
MOST_EVENTS_GATHERED = 512
"""A transaction costs as much as a hundred events, so those of small batches share one."""
MOST_EVENTS_QUEUED = 100_000
Result = TypeVar("Result")


class CannotStore(StlwatchError):
    """The disk is full or failing, or another program holds the database."""


class AsyncEventStore:
    def __init__(self, event_store: EventStore) -> None:
        self._event_store, self._reader = event_store, EventStore(event_store.folder)
        self._writing, self._reading = ThreadPoolExecutor(1, "writes"), ThreadPoolExecutor(1, "queries")
        self._queued: deque[tuple[Future[None], int]] = deque()
        self._gathered: list[EventBatch] = []
        self._events_gathered = self._events_queued = 0
        self._failure: CannotStore | None = None

    def write(self, batch: EventBatch) -> None:
        if batch.events:
            if not self._gathered:
                asyncio.get_running_loop().call_later(GATHER_SECONDS, self._queue_gathered)
            self._gathered.append(batch)
            self._events_gathered += len(batch.events)
        if self._events_gathered >= MOST_EVENTS_GATHERED:
            self._queue_gathered()

    async def drain(self) -> None:
        """Waits only if the disk is far behind. It raises the failure of an earlier write."""
        while self._queued and (self._queued[0][0].done() or self._events_queued > MOST_EVENTS_QUEUED):
            oldest, count = self._queued.popleft()
            self._events_queued -= count
            if oldest.done():
                oldest.result()
            else:
                await asyncio.shield(asyncio.wrap_future(oldest))

    async def change(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a method of the EventStore, after all the writes so far."""
        self._queue_gathered()
        return await asyncio.wrap_future(self._writing.submit(self._write, work, *arguments))

    async def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a method of the EventStore. It neither waits for queued writes nor delays them."""
        return await asyncio.wrap_future(self._reading.submit(work, self._reader, *arguments))

    async def checkpoint_pieces(self) -> AsyncIterator[bytes]:
        """Store no other checkpoint meanwhile."""
        number = 0
        while piece := await self.change(EventStore.checkpoint_piece, number):
            yield piece
            number += 1

    async def written(self) -> None:
        """Until every write queued so far has ended."""
        self._queue_gathered()
        await asyncio.wrap_future(self._writing.submit(lambda: None))

    async def start_over(self) -> None:
        """For a caller that goes back to the last checkpoint, and so will write again what failed."""
        await self.written()
        self._queued.clear()
        self._events_queued, self._failure = 0, None

    def close(self) -> None:
        self._queue_gathered()
        self._writing.shutdown()
        self._reading.shutdown()
        self._reader.close()

    def _queue_gathered(self) -> None:
        if self._gathered:
            self._queued.append(
                (self._writing.submit(self._write, EventStore.write, *self._gathered), self._events_gathered)
            )
            self._events_queued += self._events_gathered
            self._gathered, self._events_gathered = [], 0

    def _write(self, work: Callable[..., Result], *arguments: Any) -> Result:
        # After one failure all writes fail, so that no checkpoint can pass over events that were not stored.
        if self._failure is None:
            try:
                return work(self._event_store, *arguments)
            except (sqlite3.Error, OSError) as error:
                self._failure = CannotStore(
                    f"cannot write to {self._event_store.folder}: {error}; commits have stopped until {_remedy(error)}"
                )
        raise self._failure


def _remedy(error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY:
            return "the program that has locked it lets go"
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM | sqlite3.SQLITE_CANTOPEN:
            return "its files may be written"
    return "there is room"
