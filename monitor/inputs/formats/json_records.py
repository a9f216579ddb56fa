"""JSON records to batches, for Kafka and JSON Lines alike.

Kafka's polls, which are often small, go the way of `uniform` where they can. Otherwise polars reads runs of clean
records at speed. Whatever it refuses or leaves blank is read again record by record, which finds the reason.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import islice
from operator import or_
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.fields import ONLY_STREAM, POSITION, PROBLEM, Fields, Where, shown
from stlwatch.monitor.inputs.formats.files import count_lines
from stlwatch.monitor.inputs.formats.json_shapes import read_uniform
from stlwatch.monitor.inputs.timestamps import seconds_of, seconds_of_each, time_advice
from stlwatch.monitor.inputs.units import Conversion
from stlwatch.signals import Ints

SMALLEST_RUN = 64
Row = dict[str, Any]
Key = Callable[[int], bytes | None]
Decoded = tuple[dict[str, Any], Ints, dict[int, str]]
"""Each field's column, each row's record, and the problems by row."""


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
        self._conversion = lru_cache(maxsize=256)(fields.conversion)
        self._has_streams = False

    def lines(self, text: bytes, where: Where) -> Batch:
        """Readings from whole lines. Blank ones are skipped. `where` takes a line's index."""
        decoded = self._uniform(text.split(b"\n")[:-1]) if b"[" in text[: text.find(b"\n")] else None
        columns, positions, problems = decoded or self._decoded(self._frame(text))
        streams = columns.get("stream", pl.repeat(None, len(positions), dtype=pl.String, eager=True))
        self._has_streams |= streams.null_count() < len(streams)
        if not self._has_streams:
            streams = streams.fill_null(ONLY_STREAM).scatter(list(problems), None)
        return self._fields.readings(columns | {"stream": streams}, positions, problems, where)

    def messages(self, values: Sequence[bytes | None], key: Key, where: Where) -> Batch:
        """A message that names no stream belongs to its key's."""
        return self._fields.completed(self.message_readings(values, key, where))

    def message_readings(self, values: Sequence[bytes | None], key: Key, where: Where) -> Batch:
        columns, positions, problems = self._uniform(values) or self._decoded(self._message_frame(values))
        streams = columns.get("stream")
        if streams is None or streams.has_nulls():
            names = [(key(at) or b"").decode(errors="replace") or ONLY_STREAM for at in range(len(values))]
            keys = pl.Series(names, dtype=pl.String).gather(positions)
            columns["stream"] = keys if streams is None else streams.zip_with(streams.is_not_null(), keys)
        return self._fields.readings(columns, positions, problems, where)

    def _uniform(self, records: Sequence[bytes | None]) -> Decoded | None:
        read = read_uniform(records, self._fields, self._match) if records else None
        return read and (*read, {})

    def _decoded(self, frame: pl.DataFrame) -> Decoded:
        columns = frame.to_dict()
        reasons = columns[PROBLEM]
        problems = (
            dict(zip(reasons.is_not_null().arg_true(), reasons.drop_nulls(), strict=True)) if reasons.count() else {}
        )
        return columns, columns[POSITION].to_numpy(), problems

    def _message_frame(self, values: Sequence[bytes | None]) -> pl.DataFrame:
        text = b"\n".join([value or b"null" for value in values]) + b"\n"
        frame = self._frame(text) if count_lines(text) == len(values) else None
        if frame is None or not np.bincount(frame[POSITION].to_numpy(), minlength=len(values)).all():
            flat = [(value or b"").replace(b"\n", b" ").strip() or b"null" for value in values]
            frame = self._frame(b"\n".join(flat) + b"\n")
        return frame

    def _frame(self, text: bytes) -> pl.DataFrame:
        count = count_lines(text)
        spelling = self._spelling(text) if count >= SMALLEST_RUN else None
        frame = None
        if spelling:
            frame = self._read_flat(text, *spelling, count)
            if frame is None:
                frame = self._read_flat(self._blank_out_others(text, *spelling), *spelling, count)
        if frame is None:
            return self._read_each(text.split(b"\n")[:count], range(count))
        gappy = [
            column.is_null()
            for column, nulls in zip(frame, frame.null_count().row(0), strict=True)
            if nulls and (nulls < count or column.name in self._fields.required)
        ]
        if not gappy:
            return frame
        blank = reduce(or_, gappy)
        lines, again = text.split(b"\n"), frame[POSITION].filter(blank).to_list()
        parts = [frame.filter(~blank), self._read_each([lines[at] for at in again], again)]
        return pl.concat(parts).sort(POSITION, maintain_order=True)

    def _spelling(self, text: bytes) -> tuple[dict[str, str], bool] | None:
        """Of the first opening line with all that is required: each field's name, and whether its time is text."""
        for line in islice(io.BytesIO(text), SMALLEST_RUN):
            with suppress(ValueError, RecursionError):
                record = msgspec.json.decode(line, type=dict)
                found = self._match(tuple(record))
                if not self._fields.lacking(found):
                    for field, name in found.items():
                        self._conversion(field, name)
                    return found, type(record[found["time"]]) is str
        return None

    def _read_flat(self, text: bytes, found: dict[str, str], dated: bool, count: int) -> pl.DataFrame | None:
        """None unless every line is a flat record."""
        # A name that another field took is not looked for again.
        names = {field: name for field, name in self._fields.sources.items() if name not in found.values()} | found
        kinds = self._fields.schema | ({"time": pl.String} if dated else {})
        try:
            read = pl.read_ndjson(text, schema={name: kinds[field] for field, name in names.items()}).to_dict()
        except pl.exceptions.PolarsError:
            return None
        if len(read[names["time"]]) != count:
            return None
        columns = {}
        for field, kind in self._schema.items():
            if field == POSITION:
                columns[field] = pl.Series(np.arange(count))
            elif field not in names:
                columns[field] = pl.Series(dtype=kind).clear(count)
            elif field == "time" and dated:
                times = read[names[field]]
                columns[field] = seconds_of_each(times.set(times.str.contains(r"^[\d.]*$").fill_null(False), None))
            elif convert := self._conversion(field, names[field]):
                columns[field] = pl.Series(convert(read[names[field]].to_numpy()), nan_to_null=True)
            else:
                columns[field] = read[names[field]].cast(kind, strict=False)
        return pl.DataFrame(columns)

    def _blank_out_others(self, text: bytes, found: dict[str, str], dated: bool) -> bytes:
        """Each line that is not a flat record becomes an empty one."""
        names = self._fields.sources | found
        check = _flat_record_decoder(tuple({names[field] for field in self._fields.numbers[dated:]})).decode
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
            found = self._match(tuple(record))
            row = {field: record[name] for field, name in found.items()}
            conversions = {field: self._conversion(field, name) for field, name in found.items()}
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
            convert = conversions[field]
            if not convert and set(map(type, value if many else [value])) == wanted:
                continue
            cleaned = []
            for at, item in enumerate(value if many else [value]):
                item, problem = self._cleaned(field, item, convert)
                cleaned.append(item)
                for sample in ([at] if many else range(len(problems))) if problem else ():
                    problems[sample] = problems[sample] or problem
            row[field] = cleaned if many else cleaned[0]
        return row | {PROBLEM: problems}

    def _cleaned(self, field: str, value: object, convert: Conversion | None) -> tuple[object, str | None]:
        if value is None:
            return None, None
        if field not in self._fields.numbers:
            return value if type(value) is str else msgspec.json.encode(value).decode(), None
        if type(value) is float or type(value) is int:
            number = float(value) if abs(value) < 1e308 else float("inf")
            return convert(number) if convert else number, None
        if field == "time" and type(value) is str and not value.replace(".", "").isdigit():
            seconds = seconds_of(value)
            return seconds, None if seconds is not None else f'"time" is {shown(value)}; {time_advice(value)}'
        advice = "; numbers take no quotes" if type(value) is str else ""
        return None, f'"{field}" is {shown(value)}, not a JSON number{advice}'
