"""A state folder: events, the engine's last checkpoint and drifted traffic in SQLite, beside the baseline."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.adapters import archive
from stlwatch.monitor.core.events import EVENT_TYPES, Decision, Event, check_event_type
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.traffic import Traffic

FORMAT = 1
DATABASE = "stlwatch.db"
EVENTS_KEPT_PER_TYPE = 200_000
DRIFTED_SAMPLES_KEPT = 300_000
SCHEMA = f"""
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, type TEXT NOT NULL, stream TEXT,
        body TEXT NOT NULL, window BLOB
    );
    CREATE INDEX events_by_type ON events (type, seq);
    CREATE TABLE drifted (seq INTEGER PRIMARY KEY, samples INTEGER NOT NULL, traffic BLOB NOT NULL);
    CREATE TABLE checkpoint (one INTEGER PRIMARY KEY CHECK (one = 1), run TEXT NOT NULL, snapshot BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
"""


class Run(BaseModel):
    """What a checkpoint's snapshot belongs to."""

    system: str
    """A bundled system's name, or the full path of a .toml file."""
    baseline: str
    """A file in the state folder."""
    engine: EngineSettings
    search: SearchSettings
    offsets: dict[str, int] = {}
    """The next offset of each partition, by "cluster/topic/partition"."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    run: Run
    snapshot: dict[str, Any]


class Journal:
    """For one thread at a time. Other processes may read the folder meanwhile."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        self.folder, path = folder, folder / DATABASE
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise InputError(f"{folder} is not a state folder; give the one that serve or replay got as --state")
        try:
            self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
            found = self._db.execute("PRAGMA user_version").fetchone()[0]
            if create and not found:
                self._db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT;")
            elif found != FORMAT:
                raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}")
        except sqlite3.Error as error:
            raise InputError(f"cannot open {path}: {error}") from error
        self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;")

    def close(self) -> None:
        self._db.close()

    def append(self, events: Sequence[Event], firings: Firings | None = None) -> None:
        """An event that is there already, from before a crash, is left as it is."""
        windows = {}
        if firings:
            windows = dict(
                zip(
                    (event.id for event in firings.events),
                    map(np.ndarray.tobytes, firings.windows.astype("<f8")),
                    strict=True,
                )
            )
        encode = msgspec.json.encode
        rows = [(event.id, event.type, event.stream, encode(event), windows.get(event.id)) for event in events]
        with self._db:
            self._db.executemany(
                "INSERT OR IGNORE INTO events (id, type, stream, body, window) VALUES (?, ?, ?, CAST(? AS TEXT), ?)",
                rows,
            )

    def save(self, checkpoint: Checkpoint, drifted: Sequence[Traffic], drift_goes_on: bool) -> None:
        """One transaction. `drifted` is new since the last; the earlier is kept only if its episode goes on."""
        db = self._db
        # Offsets are committed to Kafka next, so this and all events before it must survive a power cut.
        db.execute("PRAGMA synchronous = FULL")
        with db:
            db.execute(
                "REPLACE INTO checkpoint VALUES (1, ?, ?)",
                (checkpoint.run.model_dump_json(), archive.to_bytes(checkpoint.snapshot)),
            )
            if not drift_goes_on:
                db.execute("DELETE FROM drifted")
            if drifted:
                traffic = Traffic.chained(drifted)
                db.execute(
                    "INSERT INTO drifted VALUES (NULL, ?, ?)",
                    (len(traffic), archive.to_bytes(traffic.arrays())),
                )
                db.execute(
                    "DELETE FROM drifted WHERE seq IN (SELECT seq FROM (SELECT seq, SUM(samples) OVER "
                    "(ORDER BY seq DESC) - samples AS newer FROM drifted) WHERE newer >= ?)",
                    (DRIFTED_SAMPLES_KEPT,),
                )
            db.executemany(
                "DELETE FROM events WHERE type = :type AND seq <= "
                "(SELECT seq FROM events WHERE type = :type ORDER BY seq DESC LIMIT 1 OFFSET :kept)",
                [{"type": kind, "kept": EVENTS_KEPT_PER_TYPE} for kind in EVENT_TYPES],
            )
        db.execute("PRAGMA synchronous = NORMAL")

    def checkpoint(self) -> Checkpoint | None:
        row = self._db.execute("SELECT run, snapshot FROM checkpoint").fetchone()
        try:
            return row and Checkpoint(Run.model_validate_json(row[0]), archive.from_bytes(row[1]))
        except archive.UNREADABLE as error:
            raise InputError(f"the checkpoint in {self.folder} is damaged; start with a new state folder") from error

    def drifted(self) -> list[Traffic]:
        return [Traffic(**archive.from_bytes(blob)) for (blob,) in self._db.execute("SELECT traffic FROM drifted")]

    def recent(self, kind: str | None, stream: str | None, limit: int) -> list[dict[str, Any]]:
        """Newest first."""
        check_event_type(kind)
        filters = {name: value for name, value in (("type", kind), ("stream", stream)) if value}
        condition = " AND ".join(f"{name} = ?" for name in filters) or "1"
        query = f"SELECT body FROM events WHERE {condition} ORDER BY seq DESC LIMIT ?"
        return [json.loads(body) for (body,) in self._db.execute(query, (*filters.values(), limit))]

    def firing(self, decision_id: str, signal_count: int) -> Firing:
        row = self._db.execute(
            "SELECT body, window FROM events WHERE id = ? AND type = 'decision'", (decision_id,)
        ).fetchone()
        if row is None:
            raise InputError(
                f'no stored decision has the id "{decision_id}"; list them with: stlwatch query --type decision'
            )
        return Firing(Decision(**json.loads(row[0])), np.frombuffer(row[1], "<f8").reshape(-1, signal_count).copy())
