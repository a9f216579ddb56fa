"""JSON records to batches, for Kafka and JSON Lines alike.

polars reads runs of clean records at speed. Whatever it refuses or leaves blank is read again record by
record, which finds the reason, and takes records whose values are lists.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.adapters.fields import (
    ONLY_STREAM,
    POSITION,
    PROBLEM,
    TIME_ADVICE,
    Fields,
    seconds_of,
    shown,
)
from stlwatch.monitor.core.batch import Batch

SMALLEST_RUN = 64
Row = dict[str, Any]


def count_lines(text: bytes) -> int:
    """Several times quicker than bytes.count, and the engine's thread runs meanwhile."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


@lru_cache(maxsize=64)
def _flat_record_decoder(number_names: tuple[str, ...]) -> msgspec.json.Decoder:
    """Users' names need not be identifiers, so the struct's fields stand in for them."""
    stand_ins = {f"field{at}": name for at, name in enumerate(number_names)}
    fields: list[Any] = [(stand_in, float | None, None) for stand_in in stand_ins]
    return msgspec.json.Decoder(msgspec.defstruct("Flat", fields, rename=stand_ins, gc=False))


class RecordDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._schema = {**fields.schema, POSITION: pl.Int64, PROBLEM: pl.String}
        self._match = lru_cache(maxsize=64)(fields.match)
        self._has_streams = False

    def lines(self, text: bytes, where: Callable[[int], str]) -> Batch:
        """Whole lines, each ending in a newline. Blank ones are skipped. `where` takes a line's index."""
        frame = self._frame(text)
        self._has_streams |= frame["stream"].null_count() < frame.height
        if not self._has_streams:
            frame = frame.with_columns(stream=pl.when(pl.col(PROBLEM).is_null()).then(pl.lit(ONLY_STREAM)))
        return self._fields.batch(frame, where)

    def messages(
        self, values: Sequence[bytes | None], key: Callable[[int], bytes | None], where: Callable[[int], str]
    ) -> Batch:
        """A message that names no stream belongs to its key's."""
        text = b"\n".join([value or b"null" for value in values]) + b"\n"
        frame = self._frame(text) if count_lines(text) == len(values) else None
        if frame is None or frame[POSITION].n_unique() != len(values):
            flat = [(value or b"").replace(b"\n", b" ").strip() or b"null" for value in values]
            frame = self._frame(b"\n".join(flat) + b"\n")
        if frame["stream"].has_nulls():
            keys = [(key(at) or b"").decode(errors="replace") or ONLY_STREAM for at in frame[POSITION].to_list()]
            frame = frame.with_columns(pl.col("stream").fill_null(pl.Series(keys, dtype=pl.String)))
        return self._fields.batch(frame, where)

    def _frame(self, text: bytes) -> pl.DataFrame:
        count = count_lines(text)
        names = self._spelling(text) if count >= SMALLEST_RUN else None
        frame = None
        if names:
            frame = self._read_flat(text, names, count)
            if frame is None:
                frame = self._read_flat(self._blank_out_others(text, names), names, count)
        if frame is None:
            return self._read_each(text.split(b"\n")[:count], range(count))
        gappy = [
            name
            for name, nulls in zip(frame.columns, frame.null_count().row(0), strict=True)
            if nulls and (nulls < count or name in self._fields.required)
        ]
        if not gappy:
            return frame
        blank = pl.any_horizontal(pl.col(name).is_null() for name in gappy)
        lines, again = text.split(b"\n"), frame.filter(blank)[POSITION].to_list()
        parts = [frame.filter(~blank), self._read_each([lines[at] for at in again], again)]
        return pl.concat(parts).sort(POSITION, maintain_order=True)

    def _spelling(self, text: bytes) -> dict[str, str] | None:
        """Each field's name in the first of the opening lines that has all that is required."""
        for line in islice(io.BytesIO(text), SMALLEST_RUN):
            with suppress(ValueError, RecursionError):
                found = self._match(tuple(msgspec.json.decode(line, type=dict)))
                if not self._fields.lacking(found):
                    return self._fields.sources | found
        return None

    def _read_flat(self, text: bytes, names: dict[str, str], count: int) -> pl.DataFrame | None:
        """None unless every line is a flat record."""
        try:
            frame = pl.read_ndjson(text, schema={names[field]: kind for field, kind in self._fields.schema.items()})
        except pl.exceptions.PolarsError:
            return None
        if frame.height != count:
            return None
        return frame.select(
            *(pl.selectors.by_name(names[field]).alias(field) for field in self._fields.all),
            pl.int_range(count).alias(POSITION),
            pl.lit(None, pl.String).alias(PROBLEM),
        )

    def _blank_out_others(self, text: bytes, names: dict[str, str]) -> bytes:
        """Each line that is not a flat record becomes an empty one."""
        check = _flat_record_decoder(tuple(names[field] for field in self._fields.numbers)).decode
        lines = text.split(b"\n")
        for at, line in enumerate(lines[:-1]):
            try:
                check(line)
            except (ValueError, RecursionError):
                lines[at] = b"{}"
        return b"\n".join(lines)

    def _read_each(self, lines: Sequence[bytes], positions: Sequence[int]) -> pl.DataFrame:
        columns: dict[str, list[Any]] = {name: [] for name in self._schema}
        for line, position in zip(lines, positions, strict=True):
            if line.strip():
                record = self._read_one(line) | {POSITION: position}
                size = max((len(value) for value in record.values() if type(value) is list), default=1)
                for name, column in columns.items():
                    value = record.get(name)
                    column += value if type(value) is list else [value] * size
        return pl.DataFrame(columns, schema=self._schema)

    def _read_one(self, line: bytes) -> Row:
        """Each field's value, or its list of values."""
        try:
            record = msgspec.json.decode(line)
            if type(record) is not dict:
                raise InputError(f"{'an empty record' if record is None else shown(record)} is not a JSON object")
            row = {field: record[name] for field, name in self._match(tuple(record)).items()}
        except InputError as error:
            return {PROBLEM: str(error)}
        except RecursionError:
            return {PROBLEM: "not valid JSON: it is nested too deeply"}
        except ValueError as error:
            hint = "; a signal must be a finite number" if b"NaN" in line or b"Infinity" in line else ""
            return {PROBLEM: f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}){hint}"}

        sizes = {len(value) for value in row.values() if type(value) is list}
        if len(sizes) > 1 or 0 in sizes or (sizes and type(row.get("time")) is not list):
            stream = row.get("stream")
            reason = 'a record of lists needs a list of "time", and all its lists as long as that'
            return {"stream": stream if type(stream) is str else None, PROBLEM: reason}
        problems: list[str | None] = [None] * max(sizes, default=1)
        for field, value in row.items():
            many = type(value) is list
            wanted = {float} if field in self._fields.numbers else {str}
            if set(map(type, value if many else [value])) == wanted:
                continue
            cleaned = []
            for at, item in enumerate(value if many else [value]):
                item, problem = self._cleaned(field, item)
                cleaned.append(item)
                for sample in ([at] if many else range(len(problems))) if problem else ():
                    problems[sample] = problems[sample] or problem
            row[field] = cleaned if many else cleaned[0]
        return row | {PROBLEM: problems}

    def _cleaned(self, field: str, value: object) -> tuple[object, str | None]:
        if value is None:
            return None, None
        if field not in self._fields.numbers:
            return value if type(value) is str else msgspec.json.encode(value).decode(), None
        if type(value) is float or type(value) is int:
            return float(value) if abs(value) < 1e308 else float("inf"), None
        if field == "time" and type(value) is str and not value.replace(".", "").isdigit():
            seconds = seconds_of(value)
            return seconds, None if seconds is not None else f'"time" is {shown(value)}; {TIME_ADVICE}'
        advice = "; numbers take no quotes" if type(value) is str else ""
        return None, f'"{field}" is {shown(value)}, not a JSON number{advice}'
