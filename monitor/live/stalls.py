"""Waits that have gone on for too long. They are not failures, since each may still end, but they must be seen."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

STALL_SECONDS = 10.0

log = logging.getLogger(__name__)


class Stalls:
    def __init__(self) -> None:
        self.cause: Callable[[], str] = str
        """What Kafka's client has just complained of, if anything."""
        self._waits: dict[Hashable, tuple[str, float, asyncio.TimerHandle]] = {}

    @contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        self._begin(key := object(), what)
        try:
            yield
        finally:
            self.end(key)

    def begin(self, what: str) -> None:
        """For a wait that spans several attempts, until `end`."""
        if what not in self._waits:
            self._begin(what, what)

    def end(self, *keys: Hashable) -> None:
        for what, began, timer in filter(None, [self._waits.pop(key, None) for key in keys]):
            timer.cancel()
            if (seconds := time.monotonic() - began) >= STALL_SECONDS:
                log.info("no longer waiting for %s, after %.0f s", what, seconds)

    def oldest(self) -> str | None:
        """In words, if it has become a stall. Any thread may ask."""
        for what, began, _ in self._waits.copy().values():
            if time.monotonic() - began >= STALL_SECONDS:
                return self._words(what, began)
        return None

    def _begin(self, key: Hashable, what: str) -> None:
        began, loop = time.monotonic(), asyncio.get_running_loop()
        timer = loop.call_later(STALL_SECONDS, lambda: log.warning("%s", self._words(what, began)))
        self._waits[key] = what, began, timer

    def _words(self, what: str, began: float) -> str:
        cause = self.cause() if what.startswith("Kafka") else ""
        return f"waiting {time.monotonic() - began:.0f} s for {what}" + (f": {cause}" if cause else "")
