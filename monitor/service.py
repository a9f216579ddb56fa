"""The engine on a Kafka topic."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from pydantic import BaseModel, ConfigDict, Field

from stlwatch.errors import UnavailableError
from stlwatch.explainer.anchors.explanation import Explanation, too_short
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.adapters.fields import Fields
from stlwatch.monitor.adapters.kafka import Messages, Source, Topic
from stlwatch.monitor.adapters.metrics import Metrics
from stlwatch.monitor.adapters.records import RecordDecoder
from stlwatch.monitor.adapters.workers import Workers
from stlwatch.monitor.backlog import Backlog
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.events import Explained
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.state import State

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_SHARE_OF_TIME = 0.05
PROBE_SECONDS = 1.0
STUCK_SECONDS = 120.0
Result = TypeVar("Result")

log = logging.getLogger(__name__)


class ServiceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    topic: Topic
    baseline_file: Path
    group: str | None = Field(default=None, min_length=1)
    state: Path | None = None
    explain: bool = True
    workers: int = Field(default=1, ge=1, le=64)
    search: SearchSettings = SearchSettings()
    columns: dict[str, str] = {}


class Service:
    """One thread owns the engine and the journal. The event loop only moves records, searches and replies."""

    def __init__(self, engine: Engine, settings: ServiceSettings) -> None:
        self.engine, self._settings = engine, settings
        self._group = settings.group or f"stlwatch.{engine.system.name}.{settings.topic.name}"
        self._decoder = RecordDecoder(Fields(engine.system, settings.columns))
        self._thread = ThreadPoolExecutor(1, "engine")
        self._backlog = Backlog()
        self._source: Source | None = None
        self._workers: Workers | None = None
        self._state: State | None = None
        self._feeding_since: float | None = None
        self._unsaved = True
        self.metrics = Metrics(engine.status())
        if settings.state:
            self._open_state(settings.state)

    @property
    def is_ready(self) -> bool:
        return self._source is not None and self._source.reachable

    @property
    def is_stuck(self) -> bool:
        return self._feeding_since is not None and time.monotonic() - self._feeding_since > STUCK_SECONDS

    async def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs `work` on the engine's thread, between two batches."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def recent(self, kind: str | None, stream: str | None, limit: int) -> list[dict[str, Any]]:
        return await self.ask(self._state.journal.recent, kind, stream, limit) if self._state else []

    async def explain(self, decision_id: str) -> Explained:
        """Any stored decision, whether its search was run, shed or never needed."""
        if self._state is None:
            raise UnavailableError("the service is still waiting for Kafka")
        firing = await self.ask(self._state.journal.firing, decision_id, len(self.engine.system.signals))
        return firing.explained_by(await self._search(firing))

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. Then it finishes the batch in hand, and saves and commits."""
        async with AsyncExitStack() as stack:
            stack.callback(self._close)
            connecting, stopping = asyncio.create_task(self._connect(stack)), asyncio.create_task(stop.wait())
            await asyncio.wait([connecting, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            if connecting.cancel():
                return
            source, prefix = connecting.result()
            helpers = [asyncio.create_task(self._keep_probing(source))]
            if self._settings.explain:
                self._pool().warm_up()
                # One search more than there are workers, so that none idles while an answer is stored.
                helpers += [asyncio.create_task(self._keep_searching()) for _ in range(self._settings.workers + 1)]
            for helper in helpers:
                stack.callback(helper.cancel)
            await self._consume(source, prefix, lambda: stop.is_set() or any(helper.done() for helper in helpers))
            for helper in helpers:
                if helper.done():
                    helper.result()

    async def _connect(self, stack: AsyncExitStack) -> tuple[Source, str]:
        topic = self._settings.topic
        prefix = f"{await topic.wait()}/{topic.name}/"
        if self._state is None:
            name = hashlib.sha256(f"{prefix}{self._group}".encode()).hexdigest()[:12]
            await self.ask(self._open_state, platformdirs.user_state_path("stlwatch") / name)
        assert self._state is not None
        stored = self._state.run.offsets
        source = Source(
            topic,
            self._group,
            {int(key[len(prefix) :]): stored[key] for key in stored if key.startswith(prefix)},
        )
        stack.push_async_callback(source.stop)
        await source.start()
        log.info("reading %s as %s; state is in %s", topic.name, self._group, self._state.journal.folder)
        self._source = source
        return source, prefix

    async def _consume(self, source: Source, prefix: str, should_stop: Callable[[], bool]) -> None:
        assert self._state is not None
        due, stopping = 0.0, False
        while not stopping:
            messages = await source.poll()
            if messages.records:
                firings = await self.ask(self._feed, messages)
                if self._settings.explain:
                    self.metrics.shed.inc(self._backlog.add(firings))
            self.metrics.waiting.set(len(self._backlog))
            if (stopping := should_stop()) or time.monotonic() >= due:
                began, offsets = time.monotonic(), dict(source.offsets)
                if self._unsaved:
                    self._unsaved = False
                    await self.ask(self._state.save, {f"{prefix}{key}": offset for key, offset in offsets.items()})
                due = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE_OF_TIME)
                # Last, so that a crash repeats work and never loses it.
                await source.commit(offsets)

    def _feed(self, messages: Messages) -> Firings:
        assert self._state is not None
        self._feeding_since, self._unsaved = time.monotonic(), True
        report = self.engine.feed(self._decoder.messages(messages.values(), messages.key, messages.where))
        firings, length = report.firings, self.engine.system.window
        for index in (~firings.full).nonzero()[0].tolist() if self._settings.explain else ():
            report.events.append(firings[index].explained_by(too_short(firings.events[index].decision, length)))
        self._state.store(report)
        self.metrics.count(report.events)
        for event in report.events:
            if event.type == "drift":
                log.warning("drift: %r", event.summary)
        self._feeding_since = None
        return firings

    async def _keep_probing(self, source: Source) -> None:
        while True:
            await source.probe()
            self.metrics.lag.set(source.lag)
            await asyncio.sleep(PROBE_SECONDS)

    async def _keep_searching(self) -> None:
        while True:
            firing = await self._backlog.take()
            try:
                explanation = await self._search(firing)
            except UnavailableError as error:
                log.warning("%s", error)
                await asyncio.sleep(PROBE_SECONDS)
            else:
                await self.ask(self._answer, firing, explanation)

    async def _search(self, firing: Firing) -> Explanation:
        try:
            with self.metrics.search_seconds.time():
                return await asyncio.wrap_future(self._pool().submit(firing))
        except Exception as error:
            # The worker ran the user's model, or died. Neither may stop the samples.
            self.metrics.failed.inc()
            raise UnavailableError(f"the search for {firing.event.id!r} failed: {error}") from error

    def _answer(self, firing: Firing, explanation: Explanation) -> None:
        assert self._state is not None
        event = self.engine.answer(firing, explanation)
        self._state.journal.append([event])
        self.metrics.count([event])
        self._unsaved = True

    def _pool(self) -> Workers:
        assert self._state is not None
        settings = self._settings
        if self._workers is None:
            self._workers = Workers(
                self.engine.system.source, self._state.baseline_file, settings.search, settings.workers
            )
        return self._workers

    def _open_state(self, folder: Path) -> None:
        self._state = State(folder, self.engine, self._settings.baseline_file, self._settings.search)
        self.metrics = Metrics(self.engine.status())

    def _close(self) -> None:
        self._source = None
        if self._workers:
            self._workers.close()
        self._thread.shutdown()
        if self._state:
            self._state.close()
