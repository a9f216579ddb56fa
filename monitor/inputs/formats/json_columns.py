"""JSON records to columns: the one place where they are decoded.

`_read_record` says what a record means. Those that share a shape are read in bulk, as that says of the first.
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
from stlwatch.monitor.inputs.formats.json_bulk import BulkReader
from stlwatch.monitor.inputs.formats.json_shapes import ODD, line_shapes
from stlwatch.monitor.inputs.units import Conversion
from stlwatch.signals import Ints

MOST_SHAPES = 1024
PARTS = 16
"""Records that are refused together are tried again in so many parts."""
DATE = " date"
"""The column of the times that are given as text."""
Row = dict[str, Any]
Key = Callable[[int], bytes | None]
Columns = dict[str, pl.Series]
"""A row per sample, in order, with its record's POSITION. A column of nulls may be left out."""
_decode = msgspec.json.Decoder(float_hook=float).decode
"""1e999 is infinite and no error, since a bulk reader would skip it in a field that is not wanted."""


class Wanted(Protocol):
    """The fields to read. Those that are not `numbers` are read as text."""

    all: list[str]
    numbers: list[str]

    def match(self, labels: Iterable[str]) -> dict[str, str]: ...
    def conversion(self, field: str, label: str) -> Conversion | None: ...


def parse_record(line: bytes) -> Row:
    try:
        record = _decode(line.strip() or b"null")
    except RecursionError:
        raise InputError("not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        hint = "; a signal must be a finite number" if b"NaN" in line or b"Infinity" in line else ""
        raise InputError(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}){hint}") from None
    if type(record) is not dict:
        raise InputError(f"{'an empty record' if record is None else shown(record)} is not a JSON object")
    return record


class JsonColumns:
    def __init__(self, wanted: Wanted) -> None:
        self._numbers = set(wanted.numbers)
        self._schema: dict[str, Any] = {name: pl.Float64 if name in self._numbers else pl.String for name in wanted.all}
        self._schema |= {DATE: pl.String, POSITION: pl.Int64, PROBLEM: pl.String}
        self._match = lru_cache(maxsize=256)(wanted.match)
        self._conversion = lru_cache(maxsize=256)(wanted.conversion)
        self._plans: dict[int, tuple[dict[str, str], BulkReader]] = {}

    def of_messages(self, values: Sequence[Any], key: Key) -> Columns:
        """A message that names no stream belongs to its key's."""
        text = b"\n".join([*values, b""]) if all(values) else b""
        if count_lines(text) != len(values):
            text = b"".join([(value or b"").replace(b"\n", b" ") + b"\n" for value in values])
        columns = self.of_lines(text, len(values), skip_blank=False)
        if "stream" in self._schema and ((streams := columns.get("stream")) is None or streams.has_nulls()):
            names = [(key(at) or b"").decode(errors="replace") or ONLY_STREAM for at in range(len(values))]
            keys = pl.Series(names, dtype=pl.String).gather(columns[POSITION])
            columns["stream"] = keys if streams is None else streams.zip_with(streams.is_not_null(), keys)
        return columns

    def of_lines(self, text: bytes, count: int, skip_blank: bool = True) -> Columns:
        starts, shapes = line_shapes(text, count)
        parts, singles, groups = [], list[int](), _groups(shapes)
        for lines in groups:
            try:
                parts.append(self._read_bulk(_picked(text, starts, lines), lines, int(shapes[lines[0]])))
            except (ValueError, OverflowError, RecursionError):
                if len(lines) >= PARTS * PARTS and shapes[lines[0]] != ODD:
                    groups += np.array_split(lines, PARTS)
                else:
                    singles += lines.tolist()
        if singles or not parts:
            each = ((at, text[starts[at] : starts[at + 1]]) for at in sorted(singles))
            parts.append(self._read_each((at, line) for at, line in each if not (skip_blank and line.isspace())))
        if len(parts) == 1:
            return parts[0]
        merged = pl.concat(map(pl.DataFrame, parts), how="diagonal").sort(POSITION, maintain_order=True)
        return {name: column.alias("") for name, column in merged.to_dict().items()}

    def _read_bulk(self, text: bytes, positions: Ints, shape: int) -> Columns:
        """Records of one shape. Raises ValueError if any may have a problem."""
        if shape not in self._plans:
            if len(self._plans) >= MOST_SHAPES:
                self._plans.clear()
            self._plans[shape] = self._plan(text[: text.index(b"\n")], shape)
        labels, reader = self._plans[shape]
        read, lines = reader.read(text, len(positions))
        columns = {POSITION: pl.Series(positions[lines])}
        for field, label in labels.items():
            column, convert = read[label], self._conversion(field, label)
            columns[field] = pl.Series(convert(column.to_numpy())) if convert else column.cast(self._schema[field])
        return columns

    def _plan(self, first: bytes, shape: int) -> tuple[dict[str, str], BulkReader]:
        """Each column's label in records like this one, and their reader."""
        if shape == ODD or any(self._read_record(first)[PROBLEM]) or _repeats_a_name(first):
            raise ValueError("the first record is odd")
        record, labels, kinds = parse_record(first), {}, dict[str, Any]()
        for field, label in self._match(tuple(record)).items():
            if (value := record[label]) is not None:
                is_text = type(value[0] if type(value) is list else value) is str
                item: Any = str if is_text else float if field in self._numbers else int
                labels[DATE if is_text and field in self._numbers else field] = label
                if kinds.setdefault(label, kind := list[item] if type(value) is list else item) != kind:
                    raise ValueError("a label is read both as a number and as text")
        return labels, BulkReader(kinds)

    def _read_each(self, lines: Iterable[tuple[int, bytes]]) -> Columns:
        columns: dict[str, list[Any]] = {name: [] for name in self._schema}
        for position, line in lines:
            row: Row = self._read_record(line) | {POSITION: position}
            size = len(row[PROBLEM])
            for name, column in columns.items():
                value = row.get(name)
                column += value if type(value) is list else [value] * size
        used = [name for name, column in columns.items() if name == POSITION or column.count(None) < len(column)]
        return {name: pl.Series(columns[name], dtype=self._schema[name]) for name in used}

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
            is_name = sizes and type(items[0]) is str
            row[field] = items if is_list else items[0][: LONGEST_STREAM_NAME + 1] if is_name else items[0]
        return row | {PROBLEM: problems}


def problems_of(columns: Columns) -> dict[int, str]:
    reasons = columns.get(PROBLEM)
    return {} if reasons is None else dict(zip(reasons.is_not_null().arg_true(), reasons.drop_nulls(), strict=True))


def _number(field: str, value: object, convert: Conversion | None) -> tuple[float | None, str | None]:
    if type(value) is float or type(value) is int:
        number = float(value) if type(value) is float or abs(value) < 1e308 else float("inf")
        return convert(number) if convert else number, None
    advice = "; numbers take no quotes" if type(value) is str else ""
    return None, None if value is None else f'"{field}" is {shown(value)}, not a JSON number{advice}'


def _text(value: object) -> str | None:
    """7.0 is "7", since producers differ on which of the two they write."""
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
    if len(lines) == len(starts) - 1:
        return text
    breaks = np.flatnonzero(np.diff(lines) > 1)
    firsts, lasts = lines[np.append(0, breaks + 1)], lines[np.append(breaks, -1)]
    return b"".join([text[a:b] for a, b in zip(starts[firsts].tolist(), starts[lasts + 1].tolist(), strict=True)])
