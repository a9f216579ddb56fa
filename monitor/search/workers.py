"""Searches in worker processes, each with its own model and pool."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

import psutil

from stlwatch.errors import UnavailableError
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.storage.baseline_files import load_baseline
from stlwatch.simulators.catalog import load_system

PATIENCE_SECONDS = 60.0
"""The least that a job gets. A slow model's get ten times as long as the slowest so far."""
MOST_PATIENCE_SECONDS = 3600.0
Result = TypeVar("Result")

_baseline: Baseline
_explainer: Explainer
"""Both are set once in each worker."""


class Workers:
    def __init__(self, system: str, baseline_file: Path, settings: SearchSettings, count: int) -> None:
        self._setup, self.count = (system, baseline_file, settings), count
        self._pool = self._new_pool()
        # One job more than there are workers, so that none idles and no job's time is spent in a queue.
        self._places = asyncio.Semaphore(count + 1)
        self._patience, self._has_finished_one = 2 * PATIENCE_SECONDS, False

    def submit(self, firing: Firing) -> Future[Explanation]:
        return self._submit(_explain, firing)

    async def explain(self, firing: Firing) -> Explanation:
        return await self._in_time(_explain, firing)

    async def study(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls `work(baseline, *arguments)` in a worker."""
        return await self._in_time(_study, work, *arguments)

    def warm_up(self) -> None:
        for _ in range(self.count):
            self._pool.submit(int)

    def close(self) -> None:
        _kill(self._pool)

    async def _in_time(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """A job that takes too long has probably hung in the user's model, so the workers are replaced."""
        async with self._places:
            job, pool, began = self._submit(work, *arguments), self._pool, time.monotonic()
            try:
                async with asyncio.timeout(seconds := self._patience):
                    result = await _outcome_of(job)
            except TimeoutError:
                if pool is not self._pool:
                    raise BrokenProcessPool("it was waiting behind a job that hung") from None
                self._pool = self._new_pool()
                _kill(pool)
                if not self._has_finished_one:
                    self._patience = min(MOST_PATIENCE_SECONDS, 2 * seconds)
                raise UnavailableError(f"it had no result after {seconds:.0f} s; does the model hang?") from None
        least = self._patience if self._has_finished_one else PATIENCE_SECONDS
        self._patience = min(MOST_PATIENCE_SECONDS, max(least, 10 * (time.monotonic() - began)))
        self._has_finished_one = True
        return result

    def _submit(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """If a worker dies, the work under way fails with BrokenProcessPool, and the next gets new workers."""
        try:
            return self._pool.submit(work, *arguments)
        except BrokenProcessPool:
            self._pool = self._new_pool()
            return self._pool.submit(work, *arguments)

    def _new_pool(self) -> ProcessPoolExecutor:
        # Not forked: onnxruntime and the event loop have threads.
        return ProcessPoolExecutor(self.count, multiprocessing.get_context("spawn"), _start, self._setup)


async def _outcome_of(work: Future[Result]) -> Result:
    """The work is never cancelled, only left to end: a pool that breaks trips over a cancelled future."""
    awaited = asyncio.wrap_future(work)
    awaited.add_done_callback(asyncio.Future.exception)
    # From Python 3.14, shield would log the failure of each job that is abandoned.
    await asyncio.wait([awaited])
    return awaited.result()


async def in_own_process(work: Callable[..., object], *arguments: object) -> None:
    """For a long job, which on a thread would slow the samples."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle)
    try:
        await asyncio.wrap_future(pool.submit(work, *arguments))
    except BrokenProcessPool as error:
        raise UnavailableError("the worker process died; is there enough memory?") from error
    finally:
        _kill(pool)


def _kill(pool: ProcessPoolExecutor) -> None:
    """Work under way fails with BrokenProcessPool. It has nothing to save, and could take long to finish."""
    for process in multiprocessing.active_children():
        if process.pid in (pool._processes or {}):
            process.kill()
    pool.shutdown()


def _settle() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    # Samples come first.
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else min(19, process.nice() + 10))


def _start(system: str, baseline_file: Path, settings: SearchSettings) -> None:
    global _baseline, _explainer
    _baseline = load_baseline(load_system(system), baseline_file)
    _explainer = _baseline.explainer(settings)
    _settle()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _explain(firing: Firing) -> Explanation:
    return firing.explain(_explainer)[0]


def _study(work: Callable[..., Result], *arguments: Any) -> Result:
    return work(_baseline, *arguments)
