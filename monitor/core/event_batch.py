"""The one form in which events leave the engine, and what takes them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Protocol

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

    def column(self, name: str) -> list[Any]:
        """A field that all events have."""
        return list(map(attrgetter(name), self.events))

    @cached_property
    def counts(self) -> Counter[str]:
        """By type. With these, a sink that wants only rare events need not look at the others."""
        return Counter(map(attrgetter("type"), self.events))

    def of_types(self, types: Collection[str]) -> list[Event]:
        return [] if self.counts.keys().isdisjoint(types) else [each for each in self.events if each.type in types]

    def without(self, types: Collection[str]) -> "EventBatch":
        if self.counts.keys().isdisjoint(types):
            return self
        return replace(self, events=[each for each in self.events if each.type not in types])

    @cached_property
    def json_lines(self) -> bytes:
        """Encoded once, for all the sinks. Each event's line ends in a newline."""
        return msgspec.json.Encoder().encode_lines(self.events)


class Sink(Protocol):
    def write(self, batch: EventBatch) -> None:
        """Takes the events in order, and leaves the batch as it is. In a live monitor it must not wait."""
