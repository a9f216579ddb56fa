"""Kafka's records as columns, with no Python object for each. The layout is that of Kafka's message format 2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from aiokafka.errors import CorruptRecordException

from stlwatch.jit import helper, kernel
from stlwatch.signals import Ints

OFFSET, TIMESTAMP, KEY_AT, KEY_SIZE, VALUE_AT, VALUE_SIZE = range(WIDTH := 6)
"""The columns. A size of -1 means null."""
LEAST_RECORD_BYTES = 7
NEWLINE, SPACE = b"\n "
Header = tuple[int, int, int, int, bool]
"""Of a record batch: its size, count, first offset and timestamp, and whether all its records have that timestamp."""


@dataclass(frozen=True, slots=True)
class Records:
    data: bytes
    table: Ints
    """A row for each record, which says where in `data` its key and value are."""

    @classmethod
    def of(cls, records: Iterable[Any]) -> "Records":
        """From objects with an offset, a timestamp, a key and a value."""
        data, rows = bytearray(), []
        for each in records:
            row = [each.offset, -1 if each.timestamp is None else each.timestamp]
            for part in (each.key, each.value):
                row += len(data), -1 if part is None else len(part)
                data += part or b""
            rows.append(row)
        return cls(bytes(data), np.array(rows, np.int64).reshape(-1, WIDTH))

    @classmethod
    def unpacked(cls, headers: Sequence[Header], bodies: Iterable[Any]) -> "Records":
        """From record batches. A body is all that follows a batch's header, decompressed."""
        data, batches = b"".join(bodies), np.array(headers, np.int64).reshape(-1, 5)
        if all(0 <= count <= size // LEAST_RECORD_BYTES for size, count, *_ in headers):
            table = np.empty((batches[:, 1].sum(), WIDTH), np.int64)
            if _unpack(np.frombuffer(data, np.uint8), batches, table):
                return cls(data, table)
        raise CorruptRecordException("a batch's records do not fit its size")

    @classmethod
    def chained(cls, parts: Iterable["Records"]) -> "Records":
        """Each part must be in its partition's order."""
        if len(parts := [part for part in parts if part]) < 2:
            return parts[0] if parts else NO_RECORDS
        table, pieces, row, size = np.concatenate([part.table for part in parts]), [], 0, 0
        for part in parts:
            start, end = part.span
            table[row : row + len(part), KEY_AT::2] += size - start
            pieces.append(memoryview(part.data)[start:end])
            row, size = row + len(part), size + end - start
        return cls(b"".join(pieces), table)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | Ints) -> "Records":
        return Records(self.data, self.table[rows] if isinstance(rows, slice) else self.table.take(rows, axis=0))

    @property
    def offsets(self) -> Ints:
        return self.table[:, OFFSET]

    @property
    def timestamps(self) -> Ints:
        """In milliseconds, or -1."""
        return self.table[:, TIMESTAMP]

    @property
    def span(self) -> tuple[int, int]:
        """The part of `data` that records in their partition's order take up."""
        return self.table.item(0, KEY_AT), self.table.item(-1, VALUE_AT) + max(0, self.table.item(-1, VALUE_SIZE))

    def split(self, offset: int) -> tuple["Records", "Records"]:
        """Those before the offset, and the rest."""
        cut = int(self.offsets.searchsorted(offset)) if len(self) and offset > self.table.item(0, OFFSET) else 0
        return self[:cut], self[cut:]

    def keys(self) -> list[bytes | None]:
        return self._pieces(KEY_AT, KEY_SIZE)

    def values(self) -> list[bytes | None]:
        return self._pieces(VALUE_AT, VALUE_SIZE)

    def lines(self) -> bytes:
        """Each value on a line of its own. Its own line breaks become spaces, and a null is an empty line."""
        text = np.empty(self.table[:, VALUE_SIZE].sum() + 2 * len(self), np.uint8)
        return text[: _write_lines(np.frombuffer(self.data, np.uint8), self.table, text)].tobytes()

    def _pieces(self, start: int, size: int) -> list[bytes | None]:
        data, places = self.data, zip(self.table[:, start].tolist(), self.table[:, size].tolist(), strict=True)
        return [data[at : at + length] if length >= 0 else None for at, length in places]


NO_RECORDS = Records.of(())


@kernel(nogil=True)
def _unpack(data: np.ndarray, batches: Ints, table: Ints) -> bool:
    """Fills in the table. False if anything would lie outside its record or its batch."""
    at = row = 0
    for batch in range(len(batches)):
        batch_end = at + batches[batch, 0]
        for _ in range(batches[batch, 1]):
            size, at = _varint(data, at, batch_end)
            if size < 0 or size > batch_end - at:
                return False
            end = at + size
            # The record's first byte is not in use.
            later, at = _varint(data, at + 1, end)
            further, at = _varint(data, at, end)
            table[row, OFFSET] = batches[batch, 2] + further
            table[row, TIMESTAMP] = batches[batch, 3] + (0 if batches[batch, 4] else later)
            for column in range(KEY_AT, WIDTH, 2):
                size, at = _varint(data, at, end)
                if size < -1 or max(0, size) > end - at:
                    return False
                table[row, column], table[row, column + 1] = at, size
                at += max(0, size)
            at, row = end, row + 1
        if at != batch_end:
            return False
    return True


@helper
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A zigzag number and the place after it. That is past `end` if the number does not stop before it."""
    value = shift = 0
    while at < end and shift < 64:
        byte = int(data[at])
        value, at, shift = value | (byte & 0x7F) << shift, at + 1, shift + 7
        if byte < 0x80:
            return ((value >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(value & 1), at
    return 0, end + 1


@kernel(nogil=True)
def _write_lines(data: np.ndarray, table: Ints, text: np.ndarray) -> int:
    at = 0
    for row in range(len(table)):
        size = max(0, table[row, VALUE_SIZE])
        value, line = data[table[row, VALUE_AT] :], text[at:]
        for index in range(size):
            line[index] = SPACE if value[index] == NEWLINE else value[index]
        line[size] = NEWLINE
        at += size + 1
    return at
