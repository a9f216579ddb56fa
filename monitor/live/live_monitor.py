"""A live engine with its state folder and its searches. It knows nothing of where samples come from."""

import asyncio
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from stlwatch.errors import InputError, UnavailableError
from stlwatch.explainer.anchors.explanation import Explanation, too_short
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch, Sink
from stlwatch.monitor.core.event_kinds import EVENT_KINDS
from stlwatch.monitor.core.events import Event
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.status import Status
from stlwatch.monitor.live.metrics import Counts, Metrics
from stlwatch.monitor.live.model_deadline import ModelDeadline
from stlwatch.monitor.live.search_scheduler import SearchScheduler
from stlwatch.monitor.live.stalls import Stalls
from stlwatch.monitor.search.queue import SearchQueue
from stlwatch.monitor.search.workers import Workers
from stlwatch.monitor.storage.async_store import AsyncEventStore
from stlwatch.monitor.storage.checkpoint import Checkpoint, PendingWork
from stlwatch.monitor.storage.event_store import EventStore, Retention, Save
from stlwatch.monitor.storage.state_folder import GroupOf, StateFolder

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_SHARE_OF_TIME = 0.025
MOST_SECONDS_BETWEEN_CHECKPOINTS = 20.0
MANY_STREAMS = 2000
"""The state of fewer is copied in about a millisecond."""
STUCK_SECONDS = 120.0
STATUS_SECONDS = 1.0
FLEET_EVENTS = {name for name, kind in EVENT_KINDS.items() if kind.of_fleet}
"""Each is held back until the checkpoint that contains it is stored."""
DISK, PUBLISHER = "the state folder to take a write", "Kafka to take events"
Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LiveSettings:
    baseline_file: Path
    explain: bool = True
    workers: int = 1
    search: SearchSettings = field(default_factory=SearchSettings)
    retention: Retention = field(default_factory=Retention)


class Publisher(Sink, Protocol):
    """A sink that takes events out of the process. `KafkaSink` says what its methods do."""

    def publish(self, events: Iterable[tuple[str | None, bytes]]) -> None: ...
    async def drain(self) -> None: ...
    async def delivered(self) -> None: ...


class LiveMonitor:
    """One thread owns the engine. The event loop only moves batches, searches and replies."""

    def __init__(self, engine: Engine, settings: LiveSettings) -> None:
        self._deadline = ModelDeadline()
        # Only the bundled models read their previous decision, and those need no deadline.
        if (model := engine.system.model) and not model.uses_previous:
            system = replace(engine.system, model=self._deadline.around(model))
            engine = Engine(replace(engine.baseline, system=system), engine.settings)
        self.settings, self.metrics = settings, Metrics(status := engine.status())
        self._status = status, self.metrics.totals(status)
        self._status_asked: Future[None] | None = None
        self.searches = SearchScheduler(self._new_workers, self.metrics, settings.explain)
        self.problem: str | None = "starting"
        """Why it cannot work. Until that is mended, nothing is committed."""
        self.stalls = Stalls()
        self.metrics.ready.set_function(lambda: self.why_not_ready is None)
        self.publisher: Publisher | None = None
        self.unsaved = True
        self._first_engine, self._thread = engine, ThreadPoolExecutor(1, "engine")
        self._too_short = {name: too_short(name, engine.system.window) for name in engine.system.decisions}
        self._opened: tuple[StateFolder, AsyncEventStore] | None = None
        self._held: list[Event] = []
        self._unsent: list[tuple[str | None, str]] = []
        self._feeding_since: float | None = None
        self._copying: asyncio.Future[None] | None = None
        self._checkpoint_began = 0.0
        self._checkpoint_seconds = deque([0.0], maxlen=2)
        """What the last two took. The shorter sets the pace, since one stall says nothing about the next."""

    @property
    def engine(self) -> Engine:
        """It is replaced when it resumes or a baseline is accepted. Touch it only through `ask`."""
        return self.state.engine if self._opened else self._first_engine

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def state(self) -> StateFolder:
        return self._parts()[0]

    @property
    def store(self) -> AsyncEventStore:
        return self._parts()[1]

    @property
    def is_stuck(self) -> bool:
        since = self._feeding_since
        return since is not None and time.monotonic() - max(since, self._deadline.last_call_ended) > STUCK_SECONDS

    @property
    def checkpoint_is_due(self) -> bool:
        gap = max(CHECKPOINT_SECONDS, min(self._checkpoint_seconds) / CHECKPOINT_SHARE_OF_TIME)
        due_at = self._checkpoint_began + min(gap, MOST_SECONDS_BETWEEN_CHECKPOINTS)
        return bool(self._held) or (self.unsaved and time.monotonic() >= due_at)

    @property
    def why_not_ready(self) -> str | None:
        return self.problem or self.stalls.oldest()

    def set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            log.log(logging.WARNING if problem else logging.INFO, "%s", problem or "ready")
        self.problem = problem

    def open(self, folder: Path) -> None:
        try:
            state = StateFolder(folder, self._first_engine, self.settings.baseline_file, self.settings.search)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot write to {folder}: {cause}; allow that, or give another --state") from error
        self._opened = state, AsyncEventStore(state.event_store)

    def close(self) -> None:
        self.searches.drop_workers()
        self._deadline.close()
        self._thread.shutdown()
        for part in reversed(self._opened or ()):
            part.close()

    async def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs `work` on the engine's thread, between two batches."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def recent_status(self) -> tuple[Status, Counts]:
        """With the totals since the process began. While the engine is held up, it is the last one."""

        def read() -> None:
            self._status = (status := self.engine.status()), self.metrics.totals(status)

        if not self._status_asked or self._status_asked.done():
            self._status_asked = self._thread.submit(read)
        await asyncio.wait([asyncio.wrap_future(self._status_asked)], timeout=STATUS_SECONDS)
        return self._status

    async def _replace_engine(self, change: Callable[[], Result]) -> Result:
        def replaced() -> Result:
            before, result = self.engine.status(), change()
            self.metrics.rebase(before, self.engine.status())
            return result

        baseline, result = self.state.run.baseline, await self.ask(replaced)
        if self.state.run.baseline != baseline:
            self.searches.drop_workers()
        self.unsaved = True
        return result

    async def resume(self) -> Checkpoint | None:
        """Goes back to the folder's last checkpoint, and returns it."""
        await self.store.start_over()
        checkpoint, events = await self._replace_engine(self.state.resume)
        self.searches.queue, self._held, self._unsent = SearchQueue(), [*events], []
        if checkpoint:
            self.inherit(checkpoint.pending, lambda _: True)
        return checkpoint

    def inherit(self, pending: PendingWork, of_stream: Callable[[str], bool]) -> None:
        """The unfinished work in a checkpoint, this instance's or another's."""
        self.searches.inherit(pending.searches, of_stream)
        self._unsent += pending.unsent

    async def feed(self, samples: Batch, repeated: bool = False) -> list[Event]:
        """The events of `repeated` samples have been stored and published by another instance."""
        return await self._run(lambda: self.engine.feed(samples), repeated)

    async def flush(self, names: Collection[str]) -> None:
        """Ends what the sampler holds back of streams that have fallen silent."""
        await self._run(lambda: self.engine.flush(names), repeated=False)

    async def _run(self, step: Callable[[], EventBatch], repeated: bool) -> list[Event]:
        began = time.monotonic()
        with self.stalls.waiting_for("the engine to finish a batch"):
            batch = await self.ask(self._step, step)
        self.unsaved = True
        self.searches.record_busy_time(began)
        self.searches.add(batch.firings)
        self.hold(batch.of_types(FLEET_EVENTS))
        await self._write(batch := EventBatch([]) if repeated else batch.without(FLEET_EVENTS))
        return batch.events

    def hold(self, events: Sequence[Event]) -> None:
        """They are stored with the next checkpoint, and published after it."""
        self._held += events

    async def is_ready_to_capture(self) -> bool:
        """The first call begins to copy a large fleet's state on another thread, so that `capture` is brief."""
        if not self._copying:
            streams = self.engine.streams
            if len(streams) < MANY_STREAMS:
                return True
            self._copying = asyncio.get_running_loop().run_in_executor(None, await self.ask(streams.begin_snapshot))
        return self._copying.done()

    async def capture(self, group: GroupOf | None = None) -> Save:
        """Call it between two batches. Feeding may go on while the result is saved."""
        if self._copying and self._copying.done():
            self._copying = None
        began, held, self._held, self.unsaved = time.monotonic(), EventBatch(self._held), [], False
        self._unsent += zip((each.stream for each in held.events), held.json_lines.decode().split("\n"), strict=False)
        pending = PendingWork(self.searches.queue.snapshot(), list(self._unsent))
        save = await self.ask(self.state.capture, held, pending, group)
        self._checkpoint_began = began
        self._checkpoint_seconds.append(time.monotonic() - began)
        return save

    async def save(self, save: Save) -> int:
        """Returns its checkpoint's size in bytes. One at a time."""
        await self._delivered()
        began = time.monotonic()
        with self.stalls.waiting_for(DISK):
            size = await self.store.change(EventStore.save, save, self.settings.retention)
        self._checkpoint_seconds[-1] = max(self._checkpoint_seconds[-1], time.monotonic() - began)
        self.metrics.checkpointed.set_to_current_time()
        self.metrics.write(save.events)
        for event in save.events.events:
            if event.type == "drift" or event.type == "drift_updated":
                log.warning(event.type, extra={"id": event.id, "kind": event.kind, "summary": event.summary})
        if self._unsent:
            if self.publisher:
                self.publisher.publish((stream, body.encode()) for stream, body in self._unsent)
                await self._delivered()
            self._unsent, self.unsaved = [], True
        return size

    async def switch_baseline(self, name: str, replaces: list[str]) -> None:
        if name == self.state.run.baseline:
            self.state.run.replaces, self.unsaved = replaces, True
            return
        self.hold(await self._replace_engine(lambda: self.state.switch_baseline(name, replaces)))
        log.info("switched to an accepted baseline", extra={"baseline": name})

    def searching(self) -> AbstractAsyncContextManager[None]:
        return self.searches.running(self._answer)

    def _parts(self) -> tuple[StateFolder, AsyncEventStore]:
        if self._opened is None:
            raise UnavailableError("the service is still waiting for Kafka")
        return self._opened

    def _step(self, step: Callable[[], EventBatch]) -> EventBatch:
        self._feeding_since = time.monotonic()
        batch = step()
        firings = batch.firings
        for index in (~firings.full).nonzero()[0].tolist() if self.settings.explain else ():
            batch.events.append(firings[index].explained_by(self._too_short[firings.events[index].decision]))
        self.state.keep_drifted(batch)
        self._feeding_since = None
        return batch

    async def _write(self, batch: EventBatch) -> None:
        for sink in filter(None, (self.store, self.publisher, self.metrics)):
            sink.write(batch)
        with self.stalls.waiting_for(DISK):
            await self.store.drain()
        if self.publisher:
            with self.stalls.waiting_for(PUBLISHER):
                await self.publisher.drain()

    async def _delivered(self) -> None:
        if self.publisher:
            with self.stalls.waiting_for(PUBLISHER):
                await self.publisher.delivered()

    async def _answer(self, firing: Firing, explanation: Explanation) -> None:
        await self._write(EventBatch([await self.ask(lambda: self.engine.answer(firing, explanation))]))
        self.unsaved = True

    def _new_workers(self) -> Workers:
        return Workers(self.engine.system.source, self.state.baseline_file, self.settings.search, self.settings.workers)
