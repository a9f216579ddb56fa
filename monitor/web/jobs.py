"""Slow work, by id. Asking twice for one thing gives one job, and its result is kept for a while."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from stlwatch.errors import InputError, StlwatchError, UnavailableError

MOST_UNFINISHED = 32
MOST_KEPT = 1000
RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class NotFound(InputError):
    """No event or job has that id."""


class Busy(UnavailableError):
    """A limit on work under way is reached."""


def status_code(error: StlwatchError) -> int:
    codes = {NotFound: 404, Busy: 429, UnavailableError: 503}
    return next((code for kind, code in codes.items() if isinstance(error, kind)), 422)


class Job:
    def __init__(self, job_id: str, work: Callable[[], Awaitable[Any]]) -> None:
        self.id, self.began = job_id, time.monotonic()
        self.result: Any = None
        self.error: StlwatchError | None = None
        self.task = asyncio.create_task(self._run(work))

    @property
    def state(self) -> Literal["running", "done", "failed"]:
        return "running" if not self.task.done() else "failed" if self.error else "done"

    async def wait(self, seconds: float | None = None) -> None:
        """A caller that goes away leaves it running."""
        await asyncio.wait([self.task], timeout=seconds)

    async def outcome(self) -> Any:
        await self.wait()
        if self.error:
            raise self.error
        return self.result

    async def _run(self, work: Callable[[], Awaitable[Any]]) -> None:
        try:
            self.result = await work()
        except StlwatchError as error:
            self.error = error
        except asyncio.CancelledError:
            self.error = UnavailableError("the service is stopping")
            raise
        except Exception as error:
            # A worker ran the user's model, or died.
            log.warning("a job failed: %r", error)
            self.error = UnavailableError(f"the work failed: {error}")


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    def start(self, key: tuple[object, ...], work: Callable[[], Awaitable[Any]]) -> Job:
        """The id begins with the key's first part, which names the kind of work."""
        job_id = f"{key[0]}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        known = self._jobs.get(job_id)
        if known and not (known.error and time.monotonic() - known.began > RETRY_SECONDS):
            return known
        finished = [job.id for job in self._jobs.values() if job.task.done()]
        if len(self._jobs) - len(finished) >= MOST_UNFINISHED:
            raise Busy(f"{MOST_UNFINISHED} jobs are waiting already; ask again in a moment")
        if len(self._jobs) >= MOST_KEPT:
            del self._jobs[finished[0]]
        self._jobs[job_id] = job = Job(job_id, work)
        return job

    def find(self, kind: str, job_id: str) -> Job:
        if job_id not in self._jobs or not job_id.startswith(kind):
            raise NotFound(f'no job has the id "{job_id}"; the last {MOST_KEPT:,} are kept, until a restart')
        return self._jobs[job_id]

    def cancel(self) -> None:
        for job in self._jobs.values():
            job.task.cancel()
