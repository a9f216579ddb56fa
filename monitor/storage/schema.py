"""The SQLite file of a state folder: its tables, and the way up from older formats."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from stlwatch.errors import InputError

FORMAT = 3
FILE = "stlwatch.db"
UNFINISHED = "unfinished"
"""A file that a replay keeps in its folder until it has reached its end."""
BLOCK = 2048
"""Events are summarised in blocks of this many, so that a query can skip most blocks."""
PAGE_BYTES = 16_384
"""Of a new file. With SQLite's usual 4,096, storing an event takes a third longer."""
NETWORK_FILE_SYSTEMS = (
    "nfs", "cifs", "smb", "afpfs", "webdav", "9p", "afs", "ceph", "lustre", "gpfs", "beegfs", "glusterfs", "sshfs",
)  # fmt: skip

SUMMARISE = f"""
    INSERT INTO spans SELECT type, coalesce(decision, ''), seq / {BLOCK}, count(*), min(time), max(time)
    FROM events WHERE {{}} GROUP BY +type, 2, 3 -- Without the plus, SQLite scans the whole index of types.
    ON CONFLICT (type, block, decision) DO UPDATE SET
        count = count + excluded.count,
        earliest = coalesce(min(earliest, excluded.earliest), earliest, excluded.earliest),
        latest = coalesce(max(latest, excluded.latest), latest, excluded.latest)
"""
_EVENT_TABLES = """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, type TEXT NOT NULL, stream TEXT,
        time REAL, decision TEXT, stored REAL NOT NULL, body TEXT NOT NULL, window BLOB
    );
    CREATE INDEX events_of_type ON events (type);
    CREATE INDEX events_of_stream ON events (stream);
    CREATE INDEX events_of_decision ON events (decision) WHERE decision IS NOT NULL;
    CREATE TABLE spans (
        type TEXT, decision TEXT, block INTEGER, count INTEGER, earliest REAL, latest REAL,
        PRIMARY KEY (type, block, decision)
    ) WITHOUT ROWID;
"""
_CHECKPOINT_TABLES = """
    CREATE TABLE checkpoint (one INTEGER PRIMARY KEY CHECK (one = 1), run TEXT NOT NULL);
    CREATE TABLE checkpoint_pieces (number INTEGER PRIMARY KEY, piece BLOB NOT NULL);
"""
_SPLIT_CHECKPOINT = f"""
    ALTER TABLE checkpoint RENAME TO whole;
    {_CHECKPOINT_TABLES}
    INSERT INTO checkpoint SELECT one, run FROM whole;
    INSERT INTO checkpoint_pieces SELECT 0, snapshot FROM whole;
    DROP TABLE whole;
"""
_VIEW_OF_FORMAT_2 = "CREATE TEMP VIEW checkpoint_pieces AS SELECT 0 AS number, snapshot AS piece FROM checkpoint"
_TO_CURRENT = {
    0: f"""
        {_EVENT_TABLES}
        CREATE TABLE drifted (seq INTEGER PRIMARY KEY, samples INTEGER NOT NULL, traffic BLOB NOT NULL);
        {_CHECKPOINT_TABLES}
    """,
    1: f"""
        ALTER TABLE events RENAME TO earlier;
        {_EVENT_TABLES}
        INSERT INTO events SELECT seq, id, type, stream, json_extract(body, '$.time'),
            json_extract(body, '$.decision'), strftime('%s'), body, window FROM earlier;
        DROP TABLE earlier;
        {SUMMARISE.format("true")};
        {_SPLIT_CHECKPOINT}
    """,
    2: _SPLIT_CHECKPOINT,
}


def refuse_unfinished(folder: Path) -> None:
    if (folder / UNFINISHED).exists():
        raise InputError(
            f"{folder} is unfinished: the replay that writes it was interrupted, or is still running; "
            "wait for it, or remove the folder and replay again"
        )


def connect(folder: Path, writing: bool) -> sqlite3.Connection:
    """Only a writer upgrades the file. A reader gets a view of format 2, and an upgraded copy of format 1."""
    path = folder / FILE
    if not writing:
        refuse_unfinished(folder)
    if not writing and not path.is_file():
        raise InputError(f"{folder} is not a state folder; give the one that serve or replay got as --state")
    files = [each for each in (folder, path, *_log_files(path)) if each.exists()]
    if (unwritable := [each for each in files if not os.access(each, os.W_OK)]) and writing:
        raise InputError(f"cannot write to {unwritable[0]}; allow that, or give another --state")
    try:
        db = _read_only(path) if unwritable else sqlite3.connect(path, timeout=30, check_same_thread=False)
        found = db.execute("PRAGMA user_version").fetchone()[0]
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        if writing and (found or not any(folder.glob("baseline-*.stlw"))) and found <= FORMAT:
            # A write-ahead log needs shared memory, which two machines do not have.
            db.execute(f"PRAGMA journal_mode = {'TRUNCATE' if _is_on_network(folder) else 'WAL'}")
        if found == 2 and not writing:
            return db.execute(_VIEW_OF_FORMAT_2).connection
        if found == FORMAT:
            return db
        # A new folder gets its tables before its baseline, so only a writer may rightly find none.
        if found == 0 and (not writing or any(folder.glob("baseline-*.stlw"))):
            raise InputError(
                f"{folder} is unfinished or damaged: {FILE} is empty; restore it from a copy, or use a new folder"
            )
        if found not in _TO_CURRENT:
            raise InputError(f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade stlwatch")
        if not writing:
            db = _copy_of(db)
        db.executescript(f"BEGIN; {_TO_CURRENT[found]} PRAGMA user_version = {FORMAT}; COMMIT;")
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"cannot open {path}: {error}") from error
    return db


def _log_files(path: Path) -> tuple[Path, Path]:
    """The write-ahead log and its index, which are there while a writer runs, and after it has crashed."""
    return path.with_name(f"{path.name}-wal"), path.with_name(f"{path.name}-shm")


def _read_only(path: Path) -> sqlite3.Connection:
    """SQLite would create the log files, even to read."""
    log, index = _log_files(path)
    if log.exists() and not index.exists():
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copyfile(log, Path(scratch, log.name))
            return _copy_of(sqlite3.connect(shutil.copyfile(path, Path(scratch, path.name))))
    with path.open("rb") as file:
        # This byte of the header says whether it is written through a log. If so, and there is none, no writer runs.
        is_at_rest = file.read(19)[18:] == b"\2" and not log.exists()
    address = f"{path.resolve().as_uri()}?mode=ro&immutable={is_at_rest:d}"
    return sqlite3.connect(address, timeout=30, check_same_thread=False, uri=True)


def _copy_of(db: sqlite3.Connection) -> sqlite3.Connection:
    with closing(db):
        db.backup(copy := sqlite3.connect("", check_same_thread=False))
    return copy


def _is_on_network(folder: Path) -> bool:
    import psutil

    if (folder := folder.resolve()).drive.startswith("\\\\"):
        return True
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    # Of two at one place, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return mount is not None and (
        mount.fstype.removeprefix("fuse.").startswith(NETWORK_FILE_SYSTEMS) or "remote" in mount.opts.split(",")
    )
