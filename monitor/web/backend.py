"""What the API and the dashboard share: a live monitor's readings over time, and slow work kept off its threads."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import islice
from typing import Any

from stlwatch.errors import InputError
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.events import Explained
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.status import Status
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.live.metrics import Counts
from stlwatch.monitor.query import analysis
from stlwatch.monitor.query.attribution import attribute_firing
from stlwatch.monitor.query.event_reader import EventReader
from stlwatch.monitor.search.workers import Workers
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.storage.history import Excerpt, Trace
from stlwatch.monitor.web.charts.dag import search_afresh
from stlwatch.monitor.web.jobs import Job, Jobs, NotFound
from stlwatch.monitor.web.timeline import Reading

READING_SECONDS = 2.0
SENDING_SECONDS, SENDING_PERIODS = 4.0, 3
MINUTES_KEPT = 360
WORKER_IDLE_SECONDS = 900.0


class WebBackend:
    def __init__(self, live: LiveMonitor) -> None:
        self.live, self.jobs, self.is_closed = live, Jobs(), False
        self.reader, self.last_sample_at = EventReader(live), time.time()
        self.sending = 0
        self._readings: deque[Reading] = deque(maxlen=int(60 * MINUTES_KEPT / READING_SECONDS) + 1)
        self._worker: Workers | None = None
        self._worker_baseline, self._worker_used = "", 0.0

    @property
    def baseline(self) -> Baseline:
        """It never changes, so any thread may read it."""
        return self.live.engine.baseline

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._read()
        task = asyncio.create_task(self._keep_reading())
        try:
            yield
        finally:
            self.is_closed = True
            task.cancel()
            self.jobs.cancel()
            self._drop_worker()

    async def status(self) -> tuple[Status, Counts]:
        """With the totals since the process began."""

        def read() -> tuple[Status, Counts]:
            status = self.live.engine.status()
            return status, self.live.metrics.totals(status)

        return await self.live.ask(read)

    def readings(self, minutes: float) -> list[Reading]:
        return list(islice(reversed(self._readings), int(60 * minutes / READING_SECONDS) + 1))[::-1]

    async def event(self, event_id: str) -> dict[str, Any]:
        await self.reader.settled()
        if event := await self.reader.read(EventStore.event, event_id):
            return event
        raise NotFound(f'no stored event has the id "{event_id}"; it may have expired, or be on another instance')

    async def firing(self, decision_id: str) -> Firing:
        await self.reader.settled()
        try:
            return await self.reader.read(EventStore.firing, decision_id, len(self.baseline.system.signals))
        except InputError as error:
            raise NotFound(str(error)) from error

    def explanation(self, firing: Firing) -> Job:
        """Whether its search was run, shed or never needed."""

        async def explain() -> Explained:
            return firing.explained_by(await self.live.searches.explain(firing))

        return self.jobs.start(self._key("explanation", firing.event.id), explain)

    def search(self, firing: Firing) -> Job:
        return self._study(("search", firing.event.id), search_afresh, self.live.settings.search, firing)

    def attribution(self, firing: Firing, method: str) -> Job:
        return self._study(("attribution", firing.event.id, method), attribute_firing, firing, method)

    def score(self, rule: str, decision: str, previous: str | None) -> Job:
        asked = (rule, decision, previous or None)
        return self._study(("score", *asked), analysis.score, self.live.settings.search, *asked)

    def proof(self, firing: Firing) -> Job:
        return self._study(("proof", firing.event.id), analysis.explain, self.live.settings.search, firing, True)

    async def streams(self, seconds: float = math.inf) -> list[str]:
        """Those heard from within so many seconds, the latest first."""
        return await self.live.ask(self.live.state.history.recent.streams, seconds) if self.live.is_open else []

    async def trace(self, stream: str, most: int) -> Trace:
        return await self.live.ask(self.live.state.history.recent.trace, stream, most)

    async def excerpt(self, drift_id: str) -> Excerpt | None:
        return await asyncio.to_thread(self.live.state.history.excerpt, drift_id) if self.live.is_open else None

    def _key(self, *parts: object) -> tuple[object, ...]:
        return *parts, self.live.state.run.baseline

    def _study(self, key: tuple[object, ...], work: Callable[..., Any], *arguments: Any) -> Job:
        return self.jobs.start(self._key(*key), lambda: self._current_worker().study(work, *arguments))

    def _current_worker(self) -> Workers:
        state = self.live.state
        if self._worker is None or self._worker_baseline != state.run.baseline:
            self._drop_worker()
            self._worker = Workers(self.baseline.system.source, state.baseline_file, self.live.settings.search, 1)
        self._worker_baseline, self._worker_used = state.run.baseline, time.monotonic()
        return self._worker

    def _drop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    async def _read(self) -> None:
        status, totals = await self.status()
        counts = {name: totals[name,] for name in ("samples", "rejected", "windows", "covered")}
        evidence, drifting = (
            await self.live.ask(lambda: self.live.engine.drift.evidence_share()),
            bool(status.drift.episodes),
        )
        reading = Reading(time.time(), **counts, drifting=drifting, failing=self._failing(totals), evidence=evidence)
        self.sending = len(await self.streams(max(SENDING_SECONDS, SENDING_PERIODS * self.baseline.system.period)))
        if self._readings and reading.samples > self._readings[-1].samples:
            self.last_sample_at = reading.at
        self._readings.append(reading)

    def _failing(self, totals: Counts) -> int:
        """From the totals since the process began, so that a checkpoint that is resumed brings no news."""
        return sum(
            count
            for key, count in totals.items()
            if (key[0], key[-1]) in (("guard", "violation"), ("requirements", "fails"))
        )

    async def _keep_reading(self) -> None:
        # The live monitor may close a moment before the server does.
        with contextlib.suppress(RuntimeError):
            while True:
                await asyncio.sleep(READING_SECONDS)
                await self._read()
                if time.monotonic() - self._worker_used > WORKER_IDLE_SECONDS:
                    self._drop_worker()
