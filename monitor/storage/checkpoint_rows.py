"""A checkpoint as rows of one size, which SQLite overwrites in place.

That takes a third of the time of one large row, and the whole checkpoint is never in memory as bytes.
"""

import io
import sqlite3
from typing import Any

from stlwatch.monitor.storage.checkpoint import Checkpoint

PIECE_BYTES = 1 << 19


def write_pieces(db: sqlite3.Connection, checkpoint: Checkpoint) -> int:
    """In the caller's transaction. Returns its size in bytes."""
    checkpoint.write(rows := _Rows(db))
    rows.put(rows.rest)
    db.execute("DELETE FROM checkpoint_pieces WHERE number >= ?", (rows.count,))
    return rows.size


def read_piece(db: sqlite3.Connection, number: int) -> bytes | None:
    """None after the last."""
    row = db.execute("SELECT piece FROM checkpoint_pieces WHERE number = ?", (number,)).fetchone()
    return row and row[0]


class _Rows(io.RawIOBase):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.rest = db, bytearray()
        self.count = self.size = 0

    def write(self, data: Any) -> int:
        self.rest += data
        while len(self.rest) > PIECE_BYTES:
            self.put(self.rest[:PIECE_BYTES])
            del self.rest[:PIECE_BYTES]
        return len(data)

    def put(self, piece: bytearray) -> None:
        statement = "INSERT INTO checkpoint_pieces VALUES (?1, ?2) ON CONFLICT (number) DO UPDATE SET piece = ?2"
        self._db.execute(statement, (self.count, piece))
        self.count, self.size = self.count + 1, self.size + len(piece)
