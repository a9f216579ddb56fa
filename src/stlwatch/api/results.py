"""What a monitor returns. Each result is the JSON that the commands write, with its fields also as attributes."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, overload

import msgspec
import polars as pl

from stlwatch.api.lines import escaped, event_lines, status_lines, what_happened
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import check_event_type
from stlwatch.monitor.core.firings import Firing
from stlwatch.signals import Floats, Signal

EVENTS_SHOWN = 20
LEADING_COLUMNS = {"type": pl.String, "stream": pl.String, "time": pl.Float64, "summary": pl.String, "id": pl.String}


class Record(dict[str, Any]):
    """A JSON object. `record.cause.kind` is `record["cause"]["kind"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}; the fields are {', '.join(self)}")
        return _with_attributes(self[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def to_dict(self) -> dict[str, Any]:
        """A copy, of plain dicts and lists."""
        return copy.deepcopy(dict(self))


def _with_attributes(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_attributes(each) for each in value]
    return Record(value) if isinstance(value, dict) else value


class Event(Record):
    """docs/events.md lists the fields of each type."""

    type: str
    id: str
    stream: str | None
    time: float | None
    _firing: Firing | None = None
    """What explains it. The event holds this, so the monitor need not remember any."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self["id"])

    def __repr__(self) -> str:
        return "\n".join(map(escaped, event_lines(self)))


class Explanation(Event):
    """Why a decision was taken. In a notebook it draws the window, with the terms that hold on it."""

    _drawn: tuple[Any, Floats, tuple[Signal, ...]]
    """What was found, the window, and its signals."""

    def _repr_html_(self) -> str:
        from stlwatch.api.notebook import explanation_html

        return explanation_html(self)


class Events(list[Event]):
    """In the order in which they were raised."""

    @classmethod
    def of(cls, batch: EventBatch) -> "Events":
        if not batch.events:
            return cls()
        events = cls(map(Event, msgspec.json.Decoder().decode_lines(batch.json_lines)))
        firings = {event.id: at for at, event in enumerate(batch.firings.events)}
        for event in events:
            if (at := firings.get(event["id"])) is not None:
                event._firing = batch.firings[at]
        return events

    def of_type(self, *types: str) -> "Events":
        for kind in types:
            check_event_type(kind)
        return Events(event for event in self if event["type"] in types)

    def to_frame(self) -> pl.DataFrame:
        """A polars frame with a row for each event, and a column for each field. Nested fields are JSON text."""
        names = dict.fromkeys([*LEADING_COLUMNS, *(name for event in self for name in event)])
        return pl.DataFrame(
            pl.Series(name, [_cell(event, name) for event in self], LEADING_COLUMNS.get(name), strict=False)
            for name in names
        )

    def to_pandas(self) -> Any:
        import pandas  # type: ignore[import-untyped]

        return pandas.DataFrame(self.to_frame().to_dict(as_series=False))

    def __add__(self, other: Iterable[Event]) -> "Events":  # type: ignore[override]
        return Events([*self, *other])

    def __radd__(self, other: Iterable[Event]) -> "Events":
        return Events([*other, *self])

    @overload
    def __getitem__(self, index: SupportsIndex) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> "Events": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "Event | Events":
        return Events(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __repr__(self) -> str:
        shown = self if len(self) <= EVENTS_SHOWN else [*self[: EVENTS_SHOWN // 2], "...", *self[-EVENTS_SHOWN // 2 :]]
        return "\n".join([*map(str, shown), tally_line(Counter(event["type"] for event in self))])

    def _repr_html_(self) -> str:
        from stlwatch.api.notebook import events_html

        return events_html(self)


def _cell(event: Event, name: str) -> Any:
    if name == "summary":
        return event.get(name) or what_happened(event)[0]
    value = event.get(name)
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value


class Status(Record):
    """What `stlwatch replay --json` prints: counts, the state of drift, and the anchors' live precision."""

    samples: int
    rejected: int
    streams: int
    drift: Record

    def lines(self) -> list[str]:
        return [*(f"trace: {note}" for note in self["notes"]), tally_line(self["events"]), *status_lines(self)]

    def __repr__(self) -> str:
        return "\n".join(map(escaped, self.lines()))

    def _repr_html_(self) -> str:
        from stlwatch.api.notebook import status_html

        return status_html(self)


def tally_line(counts: Mapping[str, int]) -> str:
    return "events: " + (", ".join(f"{count:,} {kind}" for kind, count in Counter(counts).most_common()) or "none")
