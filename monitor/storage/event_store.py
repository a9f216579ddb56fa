"""What a state folder holds beside its baselines: events, the engine's last checkpoint, and drifted traffic."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.storage import archive, schema
from stlwatch.monitor.storage.checkpoint import Checkpoint
from stlwatch.monitor.storage.checkpoint_rows import read_piece, write_pieces
from stlwatch.monitor.storage.event_query import EventFilter, Page, read_page
from stlwatch.monitor.storage.schema import BLOCK, SUMMARISE

DRIFTED_SAMPLES_KEPT = 300_000
MOST_ROWS_A_STATEMENT = 1024
COLUMNS = ("id", "type", "stream", "time", "decision", "body", "window")
NULL = math.nan
"""SQLite stores this as NULL. For None and for bytes, sqlite3 would first look for an adapter, which is slow."""


class Retention(BaseModel):
    keep_events: int = Field(default=1_000_000, ge=1, le=10**12)
    """Of each type."""
    keep_hours: float | None = Field(default=None, gt=0)


class Run(BaseModel):
    """What a checkpoint belongs to."""

    system: str
    """A bundled system's name, or the full path of a .toml file."""
    baseline: str
    """A file in the state folder."""
    replaces: list[str] = []
    """The baselines that it was accepted in place of, oldest first."""
    engine: EngineSettings
    search: SearchSettings
    offsets: dict[str, int] = {}
    """The next offset of each partition, by "cluster/topic/partition/topic id". Release 0.3.0 left out the id."""


@dataclass(slots=True)
class Save:
    """What one transaction stores."""

    run: Run
    checkpoint: Checkpoint
    events: EventBatch
    drifted: Sequence[Traffic]
    """New since the last checkpoint. The earlier is kept only if `drift_goes_on`."""
    drift_goes_on: bool


class EventStore:
    """For one thread at a time. Other threads and processes may read the folder meanwhile."""

    def __init__(self, folder: Path, writing: bool = False) -> None:
        self.folder, self._db = folder, schema.connect(folder, writing)
        self._db.executescript(f"PRAGMA synchronous = NORMAL; PRAGMA cache_size = {-24576 if writing else -4096};")

    def close(self) -> None:
        self._db.close()

    def write(self, *batches: EventBatch) -> None:
        """An event that is there already, from before a crash, is left as it is."""
        with self._db:
            self._insert(batches)

    def save(self, save: Save, retention: Retention) -> int:
        """Returns the checkpoint's size in bytes."""
        db = self._db
        # Offsets are committed to Kafka next, so this and all events before it must survive a power cut.
        db.execute("PRAGMA synchronous = FULL")
        with db:
            db.execute("REPLACE INTO checkpoint VALUES (1, ?)", (save.run.model_dump_json(),))
            size = write_pieces(db, save.checkpoint)
            self._insert([save.events])
            self._keep_drifted(save)
            self._expire(retention)
        db.execute("PRAGMA synchronous = NORMAL")
        return size

    def checkpoint_piece(self, number: int) -> bytes | None:
        return read_piece(self._db, number)

    def checkpoint(self) -> tuple[Run, Checkpoint] | None:
        rows = self._db.execute("SELECT run, piece FROM checkpoint, checkpoint_pieces ORDER BY number").fetchall()
        try:
            if not rows:
                return None
            return Run.model_validate_json(rows[0][0]), Checkpoint.from_bytes(b"".join(piece for _, piece in rows))
        except ValueError as error:
            problem = error if isinstance(error, InputError) else "is damaged"
            raise InputError(f"the checkpoint in {self.folder} {problem}; start with a new state folder") from error

    def drifted(self) -> list[Traffic]:
        return [Traffic(**archive.from_bytes(blob)) for (blob,) in self._db.execute("SELECT traffic FROM drifted")]

    def page(self, wanted: EventFilter) -> Page:
        return read_page(self._db, wanted)

    def event(self, event_id: str) -> dict[str, Any] | None:
        row = self._db.execute("SELECT body FROM events WHERE id = ?", (event_id,)).fetchone()
        return row and json.loads(row[0])

    def firing(self, decision_id: str, signal_count: int) -> Firing:
        query = "SELECT body, window FROM events WHERE id = ? AND window IS NOT NULL"
        row = self._db.execute(query, (decision_id,)).fetchone()
        if row is None:
            raise InputError(
                f'no stored decision has the id "{decision_id}"; list them with: stlwatch query --type decision'
            )
        return Firing.of(json.loads(row[0]), np.frombuffer(row[1], "<f8").reshape(-1, signal_count).copy())

    def _insert(self, batches: Sequence[EventBatch]) -> None:
        values = list(chain.from_iterable(map(_row_values, batches)))
        (newest,) = self._db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()
        width, done = len(COLUMNS), 0
        # Many rows a statement: SQLite lets go of Python's lock at each, and has to wait to get it back.
        while left := (len(values) - done) // width:
            count = min(MOST_ROWS_A_STATEMENT, 1 << (left.bit_length() - 1))
            self._db.execute(_insert_statement(count), [time.time(), *values[done : done + count * width]])
            done += count * width
        self._db.execute(SUMMARISE.format("seq > ?"), (newest,))

    def _keep_drifted(self, save: Save) -> None:
        if not save.drift_goes_on:
            self._db.execute("DELETE FROM drifted")
        if save.drifted:
            traffic = Traffic.chained(save.drifted)
            self._db.execute(
                "INSERT INTO drifted VALUES (NULL, ?, ?)", (len(traffic), archive.to_bytes(traffic.arrays()))
            )
            self._db.execute(
                "DELETE FROM drifted WHERE seq IN (SELECT seq FROM (SELECT seq, SUM(samples) OVER "
                "(ORDER BY seq DESC) - samples AS newer FROM drifted) WHERE newer >= ?)",
                (DRIFTED_SAMPLES_KEPT,),
            )

    def _expire(self, retention: Retention) -> None:
        db = self._db
        cutoff = time.time() - 3600 * retention.keep_hours if retention.keep_hours else 0
        for kind, count in db.execute("SELECT type, sum(count) FROM spans GROUP BY type").fetchall():
            values = {"type": kind, "cutoff": cutoff, "excess": max(0, count - retention.keep_events)}
            (values["kept"],) = db.execute(
                "SELECT coalesce((SELECT seq FROM events WHERE type = :type AND stored >= :cutoff AND seq >= "
                "(SELECT seq FROM events WHERE type = :type ORDER BY seq LIMIT 1 OFFSET :excess) "
                "ORDER BY seq LIMIT 1), 1 << 62)",
                values,
            ).fetchone()
            if db.execute("DELETE FROM events WHERE type = :type AND seq < :kept", values).rowcount:
                db.execute(f"DELETE FROM spans WHERE type = :type AND block <= :kept / {BLOCK}", values)
                db.execute(SUMMARISE.format(f"type = :type AND seq < (:kept / {BLOCK} + 1) * {BLOCK}"), values)


def _row_values(batch: EventBatch) -> list[Any]:
    """Row after row, put together a column at a time."""
    firings, ids = batch.firings, batch.column("id")
    raw, size = bytearray(np.ascontiguousarray(firings.windows, "<f8")), 8 * math.prod(firings.windows.shape[1:])
    windows = {event.id: raw[at * size : (at + 1) * size] for at, event in enumerate(firings.events)}
    columns = (
        ids,
        *map(batch.column, ("type", "stream", "time")),
        map(getattr, batch.events, repeat("decision"), repeat(NULL)),
        batch.json_lines.decode().split("\n")[:-1],
        map(windows.get, ids, repeat(NULL)),
    )
    values: list[Any] = [NULL] * (len(ids) * len(COLUMNS))
    for at, column in enumerate(columns):
        values[at :: len(COLUMNS)] = column
    return values


@cache
def _insert_statement(rows: int) -> str:
    """Its first parameter is the time of storing, which all rows share."""
    row = f"(?1{', ?' * len(COLUMNS)})"
    return f"INSERT OR IGNORE INTO events (stored, {', '.join(COLUMNS)}) VALUES {', '.join([row] * rows)}"
