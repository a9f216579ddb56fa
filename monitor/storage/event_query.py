"""Stored events, filtered and a page at a time."""

import json
import sqlite3
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from stlwatch.monitor.core.events import check_event_type
from stlwatch.monitor.storage.schema import BLOCK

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
    before: int | None = None
    """The cursor of the next older page; None if this one was not full, or runs forward."""
    after: int = 0
    """The cursor to follow on from."""

    def events(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(body) for body in self.bodies]


def read_page(db: sqlite3.Connection, wanted: EventFilter) -> Page:
    """In few statements of one row each: for every row, SQLite has to win Python's lock back from the engine."""
    values = {name: value for name, value in asdict(wanted).items() if value is not None and value != ""}
    conditions = [("true", "true"), *(_CONDITIONS[name] for name in values if name in _CONDITIONS)]
    of_blocks, of_events = (" AND ".join(each) for each in zip(*conditions, strict=True))
    forward = wanted.after is not None
    listed, newest = db.execute(
        "SELECT json_group_array(DISTINCT block), (SELECT coalesce(max(seq), 0) FROM events) "
        f"FROM spans WHERE {of_blocks}",
        values,
    ).fetchone()
    blocks = sorted(json.loads(listed), reverse=not forward)
    index = next((f"events_of_{name}" for name in ("stream", "decision", "type") if name in values), None)
    # JSON text holds no raw line break, so one can part the events.
    query = f"""
        SELECT group_concat(seq || ' ' || body, char(10)) FROM events WHERE seq IN (
            SELECT seq FROM json_each(:blocks) AS blocks CROSS JOIN (
                SELECT seq FROM events {f"INDEXED BY {index}" if index else ""} WHERE {of_events} AND +seq <= :newest
            ) WHERE seq >= blocks.value * {BLOCK} AND seq < (blocks.value + 1) * {BLOCK}
            ORDER BY seq {"ASC" if forward else "DESC"} LIMIT :limit
        )
    """
    found: list[tuple[int, str]] = []
    read = 0
    while read < len(blocks) and (missing := wanted.limit - len(found)):
        # As many blocks as should fill the page, at the rate so far.
        count = 1 + min(8 * read, read * missing // max(1, len(found)))
        asked = {"blocks": json.dumps(blocks[read : read + count]), "limit": missing, "newest": newest}
        (text,) = db.execute(query, values | asked).fetchone()
        rows = (line.partition(" ") for line in (text.split("\n") if text else ()))
        found += sorted(((int(cursor), body) for cursor, _, body in rows), reverse=not forward)
        read += count
    cursors, bodies = [cursor for cursor, _ in found], [body for _, body in found]
    last = cursors[-1] if cursors and len(cursors) == wanted.limit else None
    if forward:
        return Page(cursors, bodies, after=last or (newest if wanted.limit else wanted.after or 0))
    return Page(cursors, bodies, before=last, after=newest)
