"""Stored events, filtered and a page at a time."""

import sqlite3
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from stlwatch.monitor.adapters.database import BLOCK
from stlwatch.monitor.core.events import check_event_type

# A filter's condition on a block's summary, and on an event.
_CONDITIONS = {
    "type": ("type = :type", "type = :type"),
    "decision": ("decision = :decision", "decision = :decision"),
    "stream": ("true", "stream = :stream"),
    "since": ("latest >= :since", "time >= :since"),
    "until": ("earliest <= :until", "time <= :until"),
    "before": (f"block <= :before / {BLOCK}", "+seq < :before"),
    "after": (f"block >= :after / {BLOCK}", "+seq > :after"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class EventFilter:
    type: str | None = None
    stream: str | None = None
    decision: str | None = None
    since: float | None = None
    until: float | None = None
    """In the samples' time, both ends included."""
    before: int | None = None
    after: int | None = None
    """Cursors. With `after`, events come oldest first, which is how to follow them; otherwise newest first."""
    limit: int = 100

    def __post_init__(self) -> None:
        check_event_type(self.type)


@dataclass(frozen=True, slots=True)
class Page:
    cursors: list[int]
    """Each event's place in the order of storing."""
    bodies: list[str]
    """As JSON."""

    def events(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(body) for body in self.bodies]


def read_page(db: sqlite3.Connection, wanted: EventFilter) -> Page:
    values = {name: value for name, value in asdict(wanted).items() if value is not None and value != ""}
    conditions = [("true", "true"), *(_CONDITIONS[name] for name in values if name in _CONDITIONS)]
    of_blocks, of_events = (" AND ".join(each) for each in zip(*conditions, strict=True))
    order = "DESC" if wanted.after is None else "ASC"
    index = "INDEXED BY events_of_stream" if wanted.stream else ""
    query = (
        f"SELECT seq, body FROM events {index} WHERE seq >= :first AND seq < :first + {BLOCK} AND {of_events} "
        f"ORDER BY seq {order} LIMIT :limit"
    )
    blocks = db.execute(f"SELECT DISTINCT block FROM spans WHERE {of_blocks} ORDER BY block {order}", values)
    found: list[tuple[int, str]] = []
    for (block,) in blocks.fetchall():
        found += db.execute(query, values | {"first": block * BLOCK, "limit": wanted.limit - len(found)})
        if len(found) >= wanted.limit:
            break
    return Page([cursor for cursor, _ in found], [body for _, body in found])
