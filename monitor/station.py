"""A live engine with its state folder and its searches. It knows nothing of where samples come from."""

import asyncio
import logging
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from stlwatch.errors import InputError, UnavailableError
from stlwatch.explainer.anchors.explanation import Explanation, too_short
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.adapters.journal import Checkpoint, Journal, Retention
from stlwatch.monitor.adapters.metrics import Metrics
from stlwatch.monitor.adapters.scribe import Scribe
from stlwatch.monitor.adapters.workers import Workers, in_own_process, outcome_of
from stlwatch.monitor.backlog import Backlog
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine, Report
from stlwatch.monitor.core.events import DriftCleared, Event, Explained
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.state import State, keep_baseline, write_accepted

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_SHARE_OF_TIME = 0.05
STUCK_SECONDS = 120.0
SEARCH_PAUSE_SECONDS = 0.5
BUSY_SHARE = 0.3
"""Searches pause while samples take more of the time than this. Even at low priority, a worker slows them."""
FLEET_EVENTS = {"drift", "drift_cleared", "suspect", "promoted"}
"""Which sample raises one depends on how partitions interleave, so a repeat could give it another id. Each is
therefore held back until the checkpoint that contains it is stored."""
Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class StationSettings:
    baseline_file: Path
    explain: bool = True
    workers: int = 1
    search: SearchSettings = field(default_factory=SearchSettings)
    retention: Retention = field(default_factory=Retention)


class Outlet(Protocol):
    """Where events go besides the state folder."""

    async def send(self, events: Sequence[Any]) -> None: ...

    async def delivered(self) -> None: ...


class Station:
    """One thread owns the engine. The event loop only moves batches, searches and replies."""

    def __init__(self, engine: Engine, settings: StationSettings) -> None:
        self.settings, self.metrics, self.backlog = settings, Metrics(engine.status()), Backlog()
        self.problem: str | None = "starting"
        """Why it is not ready."""
        self.outlet: Outlet | None = None
        self.unsaved = True
        self._first_engine, self._thread = engine, ThreadPoolExecutor(1, "engine")
        self._too_short = {name: too_short(name, engine.system.window) for name in engine.system.decisions}
        self._opened: tuple[State, Scribe] | None = None
        self._workers: Workers | None = None
        self._held: list[Event] = []
        self._unsent: list[Any] = []
        self._linked: dict[str, str] = {}
        """For an episode that began in another instance, the one that it ends with."""
        self._feeding_since: float | None = None
        self._checkpoint_at, self._busy_until, self._accepting = 0.0, 0.0, asyncio.Lock()

    @property
    def engine(self) -> Engine:
        """It is replaced when partitions move or a baseline is accepted. Touch it only through `ask`."""
        return self.state.engine if self._opened else self._first_engine

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def state(self) -> State:
        return self._parts()[0]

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
        state = State(folder, self._first_engine, self.settings.baseline_file, self.settings.search)
        self._opened = state, Scribe(state.journal)

    def close(self) -> None:
        self._drop_workers()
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
            self._drop_workers()
        self.unsaved = True
        return result

    async def resume(self) -> dict[str, Any]:
        """Goes back to the folder's last checkpoint, and returns its snapshot."""
        await self._parts()[1].start_over()
        snapshot, self._held = await self.replace_engine(self.state.resume)
        self.backlog, self._linked, self._unsent = Backlog(), {}, []
        if "station" in snapshot:
            self.inherit(snapshot["station"], lambda _: True, {})
        return snapshot

    def inherit(self, captured: dict[str, Any], of_stream: Callable[[str], bool], linked: dict[str, str]) -> None:
        """The unfinished work in a checkpoint, this instance's or another's."""
        if self.settings.explain:
            self.metrics.shed.inc(self.backlog.add_snapshot(captured["backlog"], of_stream))
            self.metrics.waiting.set(len(self.backlog))
        self._unsent += captured["unsent"]
        self._linked |= captured["linked"] | {other: own for own, other in linked.items()}

    async def feed(self, batch: Callable[[], Batch], repeated: bool = False) -> list[Event]:
        """The events of a `repeated` batch have been stored and published by another instance."""
        began = time.monotonic()
        report = await self.ask(self._feed, batch)
        self._note_work(began)
        self.unsaved = True
        if self.settings.explain:
            self.metrics.shed.inc(self.backlog.add(report.firings))
            self.metrics.waiting.set(len(self.backlog))
        self.hold([event for event in report.events if event.type in FLEET_EVENTS])
        events = [] if repeated else [event for event in report.events if event.type not in FLEET_EVENTS]
        await self._parts()[1].append(events, report.firings)
        await self._announce(events)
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
        own = {"backlog": self.backlog.snapshot(), "linked": dict(self._linked), "unsent": list(self._unsent)}
        checkpoint = await self.ask(self.state.capture, {"station": own} | (extra or {}), held)
        self._checkpoint_at = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE_OF_TIME)
        return checkpoint

    async def save(self, checkpoint: Checkpoint) -> bytes:
        """Returns its snapshot as stored. One at a time."""
        if self.outlet:
            await self.outlet.delivered()
        began = time.monotonic()
        packed = await self._parts()[1].write(Journal.save, checkpoint, self.settings.retention)
        self._checkpoint_at = max(self._checkpoint_at, began + (time.monotonic() - began) / CHECKPOINT_SHARE_OF_TIME)
        self.metrics.checkpointed.set_to_current_time()
        self.metrics.count(checkpoint.events)
        for event in checkpoint.events:
            if event.type == "drift":
                log.warning("drift", extra={"id": event.id, "kind": event.kind, "summary": event.summary})
        if self._unsent:
            if self.outlet:
                await self.outlet.send(self._unsent)
                await self.outlet.delivered()
            self._unsent, self.unsaved = [], True
        return packed

    async def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a reading method of the Journal, on a thread of its own."""
        return await self._parts()[1].read(work, *arguments)

    async def explain(self, decision_id: str) -> Explained:
        """Any stored decision, whether its search was run, shed or never needed."""
        firing = await self.read(Journal.firing, decision_id, len(self.engine.system.signals))
        return firing.explained_by(await self._search(firing))

    async def accept(self, undo: bool = False) -> str:
        """Learns a baseline from the last checkpoint and switches to it, or goes back one. Returns its file's name."""
        if self._accepting.locked():
            raise UnavailableError("a baseline is being accepted already")
        async with self._accepting:
            run, folder = self.state.run, self.state.journal.folder
            if undo and not (run.replaces and (folder / run.replaces[-1]).exists()):
                raise InputError("this instance has no earlier baseline to go back to")
            name = run.replaces[-1] if undo else await self._learn_accepted(folder)
            await self.switch_baseline(name, [*run.replaces, run.baseline])
        return name

    async def switch_baseline(self, name: str, replaces: list[str]) -> None:
        if name == self.state.run.baseline:
            self.state.run.replaces, self.unsaved = replaces, True
            return
        self.hold(await self.replace_engine(lambda: self.state.switch_baseline(name, replaces)))
        log.info("switched to an accepted baseline", extra={"baseline": name})

    @asynccontextmanager
    async def searching(self) -> AsyncIterator[None]:
        """Works through the backlog meanwhile. Failures come out in an ExceptionGroup."""
        async with asyncio.TaskGroup() as group:
            if self.settings.explain:
                self._pool().warm_up()
            # One search more than there are workers, so that none idles while an answer is stored.
            count = self.settings.workers + 1 if self.settings.explain else 0
            tasks = [group.create_task(self._keep_searching()) for _ in range(count)]
            yield
            for task in tasks:
                task.cancel()

    def _note_work(self, began: float) -> None:
        """`_busy_until` runs ahead of the clock only while batches take more than their share."""
        now = time.monotonic()
        earned = max(self._busy_until, began - SEARCH_PAUSE_SECONDS) + (now - began) / BUSY_SHARE
        self._busy_until = min(earned, now + SEARCH_PAUSE_SECONDS)

    def _parts(self) -> tuple[State, Scribe]:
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

    async def _announce(self, events: Sequence[Event]) -> None:
        if self.outlet:
            await self.outlet.send(events)
        self.metrics.count(events)

    async def _keep_searching(self) -> None:
        while True:
            if time.monotonic() < self._busy_until:
                await asyncio.sleep(SEARCH_PAUSE_SECONDS)
            firing = await self.backlog.take()
            self.metrics.waiting.set(len(self.backlog))
            try:
                explanation = await self._search(firing)
            except UnavailableError as error:
                log.warning("%s", error)
                await asyncio.sleep(1)
            else:
                event = await self.ask(lambda *answer: self.engine.answer(*answer), firing, explanation)
                await self._parts()[1].append([event])
                await self._announce([event])
            self.backlog.done(firing)
            self.unsaved = True

    async def _search(self, firing: Firing, may_repeat: bool = True) -> Explanation:
        try:
            with self.metrics.search_seconds.time():
                return await outcome_of(self._pool().submit(firing))
        except Exception as error:
            # The worker ran the user's model, or died. Neither may stop the samples.
            self.metrics.failed.inc()
            if may_repeat and isinstance(error, BrokenProcessPool):
                return await self._search(firing, may_repeat=False)
            raise UnavailableError(f"the search for {firing.event.id!r} failed: {error}") from error

    async def _learn_accepted(self, folder: Path) -> str:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            await in_own_process(_write_accepted, folder, file := Path(scratch, "accepted"))
            return await asyncio.to_thread(keep_baseline, folder, file)

    def _pool(self) -> Workers:
        if self._workers is None:
            settings = self.settings
            self._workers = Workers(
                self.engine.system.source, self.state.baseline_file, settings.search, settings.workers
            )
        return self._workers

    def _drop_workers(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None


def _write_accepted(folder: Path, out: Path) -> None:
    """Returns nothing, since an engine cannot leave its process."""
    write_accepted(folder, out)
