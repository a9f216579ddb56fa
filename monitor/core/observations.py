"""What the engine hands to its watchers."""

from dataclasses import dataclass

from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import Ints


@dataclass(frozen=True, slots=True)
class TumblingWindows:
    """Those that a batch completed, in order of arrival."""

    traffic: Traffic
    ends: Ints
    rows: Ints
    """The batch row that completed each."""


@dataclass(frozen=True, slots=True)
class Moment:
    """The record that raised an event."""

    key: str
    """Names the record: by system, stream and time or, if it was rejected, by where it came from."""
    stream: str | None
    time: float | None
    record: int
    """How many records came before it."""

    def id(self, kind: str) -> str:
        return f"{kind}:{self.key}"
