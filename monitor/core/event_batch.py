"""The one form in which events leave the engine, and what takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import msgspec
import numpy as np

from stlwatch.monitor.core.events import Event
from stlwatch.monitor.core.firings import Firings
from stlwatch.monitor.core.streams.traffic import Traffic

NO_FIRINGS = Firings([], np.empty((0, 0, 0)), np.empty(0, bool), np.empty(0, bool))


@dataclass(frozen=True)
class EventBatch:
    events: list[Event]
    firings: Firings = NO_FIRINGS
    drifted: Sequence[Traffic] = ()
    """The samples since the fleet left the baseline, if it has: what a new baseline would be learned from."""

    @classmethod
    def chained(cls, parts: Sequence["EventBatch"]) -> "EventBatch":
        if len(parts) < 2:
            return parts[0] if parts else cls([])
        events, drifted = [each for part in parts for each in part.events], [each for p in parts for each in p.drifted]
        return cls(events, Firings.chained([part.firings for part in parts]), drifted)

    @cached_property
    def json_lines(self) -> bytes:
        """Encoded once, for all the sinks. Each event's line ends in a newline."""
        return msgspec.json.Encoder().encode_lines(self.events)


class Sink(Protocol):
    def write(self, batch: EventBatch) -> None:
        """Takes the events in order, and leaves the batch as it is. In a live monitor it must not wait."""
