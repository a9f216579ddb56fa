"""A live engine with its state folder and its searches. It knows nothing of where samples come from."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from stlwatch.errors import UnavailableError
from stlwatch.explainer.anchors.explanation import Explanation, too_short
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine, Report
from stlwatch.monitor.core.events import DriftCleared, Event
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.live.metrics import Metrics
from stlwatch.monitor.live.search_scheduler import SearchScheduler
from stlwatch.monitor.search.queue import SearchQueue
from stlwatch.monitor.search.workers import Workers
from stlwatch.monitor.storage.async_store import AsyncEventStore
from stlwatch.monitor.storage.event_store import Checkpoint, EventStore, Retention
from stlwatch.monitor.storage.state_folder import StateFolder

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_SHARE_OF_TIME = 0.05
STUCK_SECONDS = 120.0
FLEET_EVENTS = {"drift", "drift_cleared", "suspect", "promoted"}
"""Which sample raises one depends on how partitions interleave, so a repeat could give it another id. Each is
therefore held back until the checkpoint that contains it is stored."""
Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LiveSettings:
    baseline_file: Path
    explain: bool = True
    workers: int = 1
    search: SearchSettings = field(default_factory=SearchSettings)
    retention: Retention = field(default_factory=Retention)


class Outlet(Protocol):
    """Where events go besides the state folder."""

    async def send(self, events: Sequence[Any]) -> None: ...

    async def delivered(self) -> None: ...


class LiveMonitor:
    """One thread owns the engine. The event loop only moves batches, searches and replies."""

    def __init__(self, engine: Engine, settings: LiveSettings) -> None:
        self.settings, self.metrics = settings, Metrics(engine.status())
        self.searches = SearchScheduler(self._new_workers, self.metrics, settings.explain)
        self.problem: str | None = "starting"
        """Why it is not ready."""
        self.kafka_sink: Outlet | None = None
        self.unsaved = True
        self._first_engine, self._thread = engine, ThreadPoolExecutor(1, "engine")
        self._too_short = {name: too_short(name, engine.system.window) for name in engine.system.decisions}
        self._opened: tuple[StateFolder, AsyncEventStore] | None = None
        self._held: list[Event] = []
        self._unsent: list[Any] = []
        self._linked: dict[str, str] = {}
        """For an episode that began in another instance, the one that it ends with."""
        self._feeding_since: float | None = None
        self._checkpoint_at = 0.0

    @property
    def engine(self) -> Engine:
        """It is replaced when partitions move or a baseline is accepted. Touch it only through `ask`."""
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
        return self._feeding_since is not None and time.monotonic() - self._feeding_since > STUCK_SECONDS

    @property
    def checkpoint_is_due(self) -> bool:
        return bool(self._held) or (self.unsaved and time.monotonic() >= self._checkpoint_at)

    def set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            log.log(logging.WARNING if problem else logging.INFO, "%s", problem or "ready")
        self.problem = problem
        self.metrics.ready.set(problem is None)

    def open(self, folder: Path) -> None:
        state = StateFolder(folder, self._first_engine, self.settings.baseline_file, self.settings.search)
        self._opened = state, AsyncEventStore(state.event_store)

    def close(self) -> None:
        self.searches.drop_workers()
        self._thread.shutdown()
        for part in reversed(self._opened or ()):
            part.close()

    async def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs `work` on the engine's thread, between two batches."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def replace_engine(self, change: Callable[[], Result]) -> Result:
        def replace() -> Result:
            before, result = self.engine.status(), change()
            self.metrics.rebase(before, self.engine.status())
            return result

        baseline, result = self.state.run.baseline, await self.ask(replace)
        if self.state.run.baseline != baseline:
            self.searches.drop_workers()
        self.unsaved = True
        return result

    async def resume(self) -> dict[str, Any]:
        """Goes back to the folder's last checkpoint, and returns its snapshot."""
        await self.store.start_over()
        snapshot, self._held = await self.replace_engine(self.state.resume)
        self.searches.queue, self._linked, self._unsent = SearchQueue(), {}, []
        if "station" in snapshot:
            self.inherit(snapshot["station"], lambda _: True, {})
        return snapshot

    def inherit(self, captured: dict[str, Any], of_stream: Callable[[str], bool], linked: dict[str, str]) -> None:
        """The unfinished work in a checkpoint, this instance's or another's."""
        self.searches.inherit(captured["backlog"], of_stream)
        self._unsent += captured["unsent"]
        self._linked |= captured["linked"] | {other: own for own, other in linked.items()}

    async def feed(self, batch: Callable[[], Batch], repeated: bool = False) -> list[Event]:
        """The events of a `repeated` batch have been stored and published by another instance."""
        began = time.monotonic()
        report = await self.ask(self._feed, batch)
        self.unsaved = True
        self.searches.record_busy_time(began)
        self.searches.add(report.firings)
        self.hold([event for event in report.events if event.type in FLEET_EVENTS])
        events = [] if repeated else [event for event in report.events if event.type not in FLEET_EVENTS]
        await self._emit(events, report.firings)
        return events

    def hold(self, events: list[Event]) -> None:
        for event in events:
            self._held.append(event)
            if isinstance(event, DriftCleared):
                ended = [other for other, own in self._linked.items() if own == event.drift_id]
                self._linked = {other: own for other, own in self._linked.items() if other not in ended}
                self.hold([DriftCleared.of(other, event.time) for other in ended])

    async def capture(self, extra: dict[str, Any] | None = None) -> Checkpoint:
        """Call it between two batches. Feeding may go on while the result is saved."""
        began, held, self._held, self.unsaved = time.monotonic(), self._held, [], False
        self._unsent += msgspec.to_builtins(held)
        own = {"backlog": self.searches.queue.snapshot(), "linked": dict(self._linked), "unsent": list(self._unsent)}
        checkpoint = await self.ask(self.state.capture, {"station": own} | (extra or {}), held)
        self._checkpoint_at = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE_OF_TIME)
        return checkpoint

    async def save(self, checkpoint: Checkpoint) -> bytes:
        """Returns its snapshot as stored. One at a time."""
        if self.kafka_sink:
            await self.kafka_sink.delivered()
        began = time.monotonic()
        packed = await self.store.write(EventStore.save, checkpoint, self.settings.retention)
        self._checkpoint_at = max(self._checkpoint_at, began + (time.monotonic() - began) / CHECKPOINT_SHARE_OF_TIME)
        self.metrics.checkpointed.set_to_current_time()
        self.metrics.count(checkpoint.events)
        for event in checkpoint.events:
            if event.type == "drift":
                log.warning("drift", extra={"id": event.id, "kind": event.kind, "summary": event.summary})
        if self._unsent:
            if self.kafka_sink:
                await self.kafka_sink.send(self._unsent)
                await self.kafka_sink.delivered()
            self._unsent, self.unsaved = [], True
        return packed

    async def switch_baseline(self, name: str, replaces: list[str]) -> None:
        if name == self.state.run.baseline:
            self.state.run.replaces, self.unsaved = replaces, True
            return
        self.hold(await self.replace_engine(lambda: self.state.switch_baseline(name, replaces)))
        log.info("switched to an accepted baseline", extra={"baseline": name})

    def searching(self) -> AbstractAsyncContextManager[None]:
        return self.searches.running(self._answer)

    def _parts(self) -> tuple[StateFolder, AsyncEventStore]:
        if self._opened is None:
            raise UnavailableError("the service is still waiting for Kafka")
        return self._opened

    def _feed(self, batch: Callable[[], Batch]) -> Report:
        self._feeding_since = time.monotonic()
        report = self.engine.feed(batch())
        firings = report.firings
        for index in (~firings.full).nonzero()[0].tolist() if self.settings.explain else ():
            report.events.append(firings[index].explained_by(self._too_short[firings.events[index].decision]))
        self.state.note(report)
        self._feeding_since = None
        return report

    async def _emit(self, events: Sequence[Event], firings: Firings | None = None) -> None:
        await self.store.append(events, firings)
        if self.kafka_sink:
            await self.kafka_sink.send(events)
        self.metrics.count(events)

    async def _answer(self, firing: Firing, explanation: Explanation) -> None:
        await self._emit([await self.ask(lambda: self.engine.answer(firing, explanation))])
        self.unsaved = True

    def _new_workers(self) -> Workers:
        return Workers(self.engine.system.source, self.state.baseline_file, self.settings.search, self.settings.workers)
