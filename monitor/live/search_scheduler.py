"""A live monitor's searches: they wait in a queue, run in worker processes, and give way to samples."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import asynccontextmanager

from stlwatch.errors import UnavailableError
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.live.metrics import Metrics
from stlwatch.monitor.search.queue import SearchQueue
from stlwatch.monitor.search.workers import Workers
from stlwatch.monitor.storage.checkpoint import WaitingSearches

BUSY_SHARE, BUSY_OVER_SECONDS = 0.3, 0.5
SEARCHES_A_SECOND_WHEN_BUSY = 10.5
"""The limit while samples take more than that share of the time. Even at low priority, a worker slows them."""
Answer = Callable[[Firing, Explanation], Awaitable[None]]

log = logging.getLogger(__name__)


class SearchScheduler:
    def __init__(self, new_workers: Callable[[], Workers], metrics: Metrics, automatic: bool) -> None:
        """Unless they are `automatic`, nothing is searched but what `explain` is asked."""
        self._new_workers, self._metrics, self._automatic = new_workers, metrics, automatic
        self.queue, self._busy_until, self._next_turn = SearchQueue(), 0.0, 0.0
        self._workers: Workers | None = None

    def add(self, firings: Firings) -> None:
        if self._automatic:
            self._update_metrics(shed=self.queue.add(firings))

    def inherit(self, waiting: WaitingSearches, of_stream: Callable[[str], bool]) -> None:
        if self._automatic:
            self._update_metrics(shed=self.queue.add_snapshot(waiting, of_stream))

    def record_busy_time(self, began: float) -> None:
        """Records the time just spent on samples. Searches slow down when it exceeds `BUSY_SHARE`."""
        now = time.monotonic()
        earned = max(self._busy_until, began - BUSY_OVER_SECONDS) + (now - began) / BUSY_SHARE
        self._busy_until = min(earned, now + BUSY_OVER_SECONDS)

    @asynccontextmanager
    async def running(self, answer: Answer) -> AsyncIterator[None]:
        """Works through the queue meanwhile. Failures come out in an ExceptionGroup."""
        async with asyncio.TaskGroup() as group:
            tasks = []
            if self._automatic:
                self._pool().warm_up()
                # One search more than there are workers, so that none idles while an answer is stored.
                tasks = [group.create_task(self._keep_searching(answer)) for _ in range(self._pool().count + 1)]
            yield
            for task in tasks:
                task.cancel()

    async def explain(self, firing: Firing, may_repeat: bool = True) -> Explanation:
        try:
            with self._metrics.search_seconds.time():
                return await self._pool().explain(firing)
        except Exception as error:
            # The worker ran the user's model, or died. Neither may stop the samples.
            self._metrics.failed.inc()
            if may_repeat and isinstance(error, BrokenProcessPool):
                return await self.explain(firing, may_repeat=False)
            raise UnavailableError(f"the search for {firing.event.id!r} failed: {error}") from error

    def drop_workers(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None

    async def _keep_searching(self, answer: Answer) -> None:
        while True:
            if (now := time.monotonic()) < self._busy_until:
                # Turns that a slow search has taken up are made up for, but not those of long ago.
                self._next_turn = max(self._next_turn, now - 1) + 1 / SEARCHES_A_SECOND_WHEN_BUSY
                await asyncio.sleep(self._next_turn - now)
            firing = await self.queue.take()
            self._update_metrics(shed=0)
            try:
                explanation = await self.explain(firing)
            except UnavailableError as error:
                log.warning("%s", error)
                await asyncio.sleep(1)
            else:
                await answer(firing, explanation)
            self.queue.done(firing)

    def _update_metrics(self, shed: int) -> None:
        self._metrics.shed.inc(shed)
        self._metrics.waiting.set(len(self.queue))

    def _pool(self) -> Workers:
        self._workers = self._workers or self._new_workers()
        return self._workers
