"""JSON records to columns: the one place where they are decoded.

`_read_record` says what a record means. Where many have one shape, polars reads them all as that says of the first.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import LONGEST_STREAM_NAME, ONLY_STREAM, POSITION, PROBLEM, shown
from stlwatch.monitor.inputs.formats.files import count_lines
from stlwatch.monitor.inputs.formats.json_shapes import ODD, line_shapes
from stlwatch.monitor.inputs.units import Conversion
from stlwatch.signals import Ints

LEAST_BULK_BYTES = 1000
"""Fewer are quicker to read one record at a time."""
PARTS = 16
"""Records that polars refuses together are tried again in so many parts."""
DATE = " date"
"""The column of the times that are given as text."""
Row = dict[str, Any]
Key = Callable[[int], bytes | None]


class Wanted(Protocol):
    """The fields to read. Those that are not `numbers` are read as text."""

    all: list[str]
    numbers: list[str]

    def match(self, labels: Iterable[str]) -> dict[str, str]: ...
    def conversion(self, field: str, label: str) -> Conversion | None: ...


def parse_record(line: bytes) -> Row:
    try:
        record = msgspec.json.decode(line.strip() or b"null")
    except RecursionError:
        raise InputError("not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        hint = "; a signal must be a finite number" if b"NaN" in line or b"Infinity" in line else ""
        raise InputError(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}){hint}") from None
    if type(record) is not dict:
        raise InputError(f"{'an empty record' if record is None else shown(record)} is not a JSON object")
    return record


class JsonColumns:
    """Its frames have a row per sample, in order, with its record's POSITION. A column of nulls may be left out."""

    def __init__(self, wanted: Wanted) -> None:
        self._numbers = set(wanted.numbers)
        self._schema: dict[str, Any] = {name: pl.Float64 if name in self._numbers else pl.String for name in wanted.all}
        self._schema |= {DATE: pl.String, POSITION: pl.Int64, PROBLEM: pl.String}
        self._match = lru_cache(maxsize=256)(wanted.match)
        self._conversion = lru_cache(maxsize=256)(wanted.conversion)

    def of_messages(self, values: Sequence[Any], key: Key) -> pl.DataFrame:
        """A message that names no stream belongs to its key's."""
        text = b"\n".join([*(value or b"" for value in values), b""] if None in values else [*values, b""])
        if count_lines(text) != len(values):
            text = b"".join([(value or b"").replace(b"\n", b" ") + b"\n" for value in values])
        frame = self.of_lines(text, skip_blank=False)
        streams = frame.get_column("stream", default=None)
        if "stream" not in self._schema or not (streams is None or streams.has_nulls()):
            return frame
        names = [(key(at) or b"").decode(errors="replace") or ONLY_STREAM for at in range(len(values))]
        keys = pl.Series("stream", names, pl.String).gather(frame[POSITION])
        return frame.with_columns(keys if streams is None else streams.fill_null(keys))

    def of_lines(self, text: bytes, skip_blank: bool = True) -> pl.DataFrame:
        starts, shapes = line_shapes(text, count_lines(text))
        frames, singles = [], list[int]()

        def read(lines: Ints, may_be_bulk: bool) -> None:
            frame = None
            if may_be_bulk and (starts[lines + 1] - starts[lines]).sum() >= LEAST_BULK_BYTES:
                frame = self._read_bulk(_picked(text, starts, lines), lines)
                if frame is None and len(lines) > PARTS:
                    for part in np.array_split(lines, PARTS):
                        read(part, may_be_bulk=len(part) >= PARTS)
                    return
            singles.extend(lines.tolist()) if frame is None else frames.append(frame)

        for lines in _groups(shapes):
            read(lines, shapes[lines[0]] != ODD)
        if singles or not frames:
            singles.sort()
            each = ((at, text[starts[at] : starts[at + 1]]) for at in singles)
            frames.append(self._read_each((at, line) for at, line in each if not (skip_blank and line.isspace())))
        return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal").sort(POSITION, maintain_order=True)

    def _read_bulk(self, text: bytes, positions: Ints) -> pl.DataFrame | None:
        """Records of one shape. None if any may have a problem."""
        first = text[: text.index(b"\n")]
        if any(self._read_record(first)[PROBLEM]) or _repeats_a_name(first):
            return None
        record, schema, fields = parse_record(first), dict[str, Any](), {}
        for field, label in self._match(tuple(record)).items():
            is_list = type(value := record[label]) is list
            kinds = set(map(type, value if is_list else [value]))
            field = DATE if field in self._numbers and str in kinds else field
            kind = pl.List(self._schema[field]) if is_list else self._schema[field]
            # polars would turn the numbers in a list of dates into text.
            if kinds & {list, dict} or (is_list and field == DATE) or schema.setdefault(label, kind) != kind:
                return None
            fields[field] = label
        try:
            read = pl.read_ndjson(text, schema=schema).to_dict() if schema else {}
        except pl.exceptions.PolarsError:
            return None
        sizes = [read[label].alias("").list.len().to_numpy() for label in read if schema[label] == pl.List]
        if not read or any(len(each) != len(positions) for each in read.values()):
            return None
        if sizes and not (sizes[0].all() and all(np.array_equal(each, sizes[0]) for each in sizes)):
            return None
        rows = np.repeat(np.arange(len(positions)), sizes[0]) if sizes else None
        columns = {POSITION: pl.Series(positions if rows is None else positions[rows])}
        for field, label in fields.items():
            column = read[label]
            if rows is not None:
                column = column.alias("").explode() if schema[label] == pl.List else column.alias("").gather(rows)
            if convert := self._conversion(field, label):
                column = pl.Series(convert(column.to_numpy()), nan_to_null=True)
            columns[field] = column
        return pl.DataFrame(columns)

    def _read_each(self, lines: Iterable[tuple[int, bytes]]) -> pl.DataFrame:
        columns: dict[str, list[Any]] = {name: [] for name in self._schema}
        for position, line in lines:
            row: Row = self._read_record(line) | {POSITION: position}
            size = len(row[PROBLEM])
            for name, column in columns.items():
                value = row.get(name)
                column += value if type(value) is list else [value] * size
        used = {
            name: column for name, column in columns.items() if name == POSITION or column.count(None) < len(column)
        }
        return pl.DataFrame({name: pl.Series(column, dtype=self._schema[name]) for name, column in used.items()})

    def _read_record(self, line: bytes) -> Row:
        """Each field's value, or its list of values; and each sample's problem."""
        try:
            record = parse_record(line)
            found = self._match(tuple(record))
            conversions = {field: self._conversion(field, label) for field, label in found.items()}
        except InputError as error:
            return {PROBLEM: [str(error)]}
        row = {field: record[label] for field, label in found.items()}
        sizes = {len(value) for value in row.values() if type(value) is list}
        if len(sizes) > 1 or 0 in sizes or (sizes and "time" in self._numbers and type(row.get("time")) is not list):
            reason = 'a record of lists needs a list of "time", and all its lists as long as that'
            return {"stream": stream if type(stream := row.get("stream")) is str else None, PROBLEM: [reason]}
        problems: list[str | None] = [None] * max(sizes, default=1)
        for field, value in list(row.items()):
            is_list, convert = type(value) is list, conversions[field]
            items = value if is_list else [value]
            if field not in self._numbers:
                items = list(map(_text, items))
            elif convert or set(map(type, items)) != {float}:
                if field == "time":
                    row[DATE] = [item if type(item) is str else None for item in items]
                    items = [None if type(item) is str else item for item in items]
                for at, item in enumerate(items):
                    items[at], problem = _number(field, item, convert)
                    for sample in ([at] if is_list else range(len(problems))) if problem else ():
                        problems[sample] = problems[sample] or problem
            # One long name for many samples would be copied for each, before its length is refused.
            row[field] = (
                items
                if is_list
                else items[0][: LONGEST_STREAM_NAME + 1]
                if sizes and type(items[0]) is str
                else items[0]
            )
        return row | {PROBLEM: problems}


def problems_of(frame: pl.DataFrame) -> dict[int, str]:
    reasons = frame.get_column(PROBLEM, default=None)
    return {} if reasons is None else dict(zip(reasons.is_not_null().arg_true(), reasons.drop_nulls(), strict=True))


def _number(field: str, value: object, convert: Conversion | None) -> tuple[float | None, str | None]:
    if type(value) is float or type(value) is int:
        number = float(value) if type(value) is float or abs(value) < 1e308 else float("inf")
        return convert(number) if convert else number, None
    advice = "; numbers take no quotes" if type(value) is str else ""
    return None, None if value is None else f'"{field}" is {shown(value)}, not a JSON number{advice}'


def _text(value: object) -> str | None:
    """A number is written as polars writes it, so 7.0 is "7"."""
    if value is None or type(value) is str:
        return value
    return np.format_float_positional(value, trim="-") if type(value) is float else msgspec.json.encode(value).decode()


def _repeats_a_name(line: bytes) -> bool:
    """Parsers differ on which of the two values counts."""
    repeats = []
    json.loads(line, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


def _groups(shapes: Ints) -> list[Ints]:
    """The lines of each shape, in order."""
    if (shapes == shapes[:1]).all():
        return [np.arange(len(shapes))] if len(shapes) else []
    order = shapes.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1)


def _picked(text: bytes, starts: Ints, lines: Ints) -> bytes:
    breaks = np.flatnonzero(np.diff(lines) > 1)
    firsts, lasts = lines[np.append(0, breaks + 1)], lines[np.append(breaks, -1)]
    return b"".join([text[a:b] for a, b in zip(starts[firsts].tolist(), starts[lasts + 1].tolist(), strict=True)])
