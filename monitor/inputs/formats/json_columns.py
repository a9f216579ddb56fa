"""JSON records to columns: the one place where they are decoded.

`_read_record` says what a record means. Those that share a shape are read in bulk, as that says of the first.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import LONGEST_STREAM_NAME, ONLY_STREAM, POSITION, PROBLEM, shown
from stlwatch.monitor.inputs.formats.json_bulk import BulkReader
from stlwatch.monitor.inputs.formats.json_paths import Path, leaves_of, seconds_of_stamp
from stlwatch.monitor.inputs.formats.json_shapes import ODD, line_shapes
from stlwatch.monitor.inputs.units import Conversion
from stlwatch.signals import Ints

MOST_SHAPES = 1024
PARTS = 16
"""Records that are refused together are tried again in so many parts."""
CONTROL_CHARACTER = re.compile("[\x00-\x1f\ufffd]")
Row = dict[str, Any]
Columns = dict[str, pl.Series]
"""A row per sample, in order, with its record's POSITION. A column of nulls may be left out."""
Sources = list[tuple[str, tuple[Path, ...], Conversion | None]]
"""Each column, with its paths and its conversion."""
Plan = tuple[Sources, BulkReader]
"""For records of one shape."""
_decode = msgspec.json.Decoder(float_hook=float).decode
"""1e999 is infinite and no error, since a bulk reader would skip it in a field that is not wanted."""


@dataclasses.dataclass(frozen=True, slots=True)
class Messages:
    """Kafka's records. One that names no stream belongs to its key's, and one with no time has its timestamp."""

    lines: bytes
    count: int
    """How many there are. Each has a line of its own."""
    key: Callable[[int], bytes | None] = lambda _: None
    milliseconds: Callable[[int], int | None] = lambda _: None
    refused: Mapping[int, str] = dataclasses.field(default_factory=dict)
    """Why some are known to be unreadable."""

    @classmethod
    def of(cls, values: Sequence[bytes | None], *others: Any, **named: Any) -> "Messages":
        lines = b"\n".join([*((value or b"").replace(b"\n", b" ") for value in values), b""])
        return cls(lines, len(values), *others, **named)


class Wanted(Protocol):
    """The fields to read. Those that are not `numbers` are read as text."""

    all: list[str]
    numbers: list[str]
    may_be_text: list[str]
    """Numbers for which any other value is no problem, and goes to their `text_column`."""
    sources: dict[str, str]

    def match(self, labels: Iterable[str]) -> dict[str, str]: ...
    def conversion(self, field: str, label: str) -> Conversion | None: ...


def text_column(field: str) -> str:
    return f" {field} as text"


def parse_record(line: bytes) -> Row:
    try:
        record = _decode(line.strip() or b"null")
    except RecursionError:
        raise InputError("not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        if line.startswith(b"\0"):
            advice = "to read Avro, Protobuf or JSON Schema records, give serve --schema-registry URL"
            raise InputError(f"it starts with a zero byte, as a schema registry's framing does; {advice}") from None
        hint = "; a signal must be a finite number" if b"NaN" in line or b"Infinity" in line else ""
        raise InputError(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}){hint}") from None
    if type(record) is not dict:
        raise InputError(f"{'an empty record' if record is None else shown(record)} is not a JSON object")
    return record


class JsonColumns:
    def __init__(self, wanted: Wanted) -> None:
        self._numbers, self._may_be_text, self._sources = set(wanted.numbers), wanted.may_be_text, wanted.sources
        self._has_indices = any(re.search(r"\.\d+\b", source) for source in wanted.sources.values())
        self._schema: dict[str, Any] = {name: pl.Float64 if name in self._numbers else pl.String for name in wanted.all}
        self._schema |= dict.fromkeys([*map(text_column, wanted.may_be_text), PROBLEM], pl.String) | {
            POSITION: pl.Int64
        }
        self._match = lru_cache(maxsize=256)(wanted.match)
        self._conversion = lru_cache(maxsize=256)(wanted.conversion)
        self._plans: dict[int, Plan] = {}
        self._last_plan: Plan | None = None

    def of_messages(self, messages: Messages) -> Columns:
        columns, every = self.of_lines(messages.lines, messages.count, skip_blank=False), range(messages.count)

        def fill(name: str, of_each: Callable[[], Iterable[Any]]) -> None:
            if (own := columns.get(name)) is None or own.has_nulls():
                others = pl.Series(list(of_each())).cast(self._schema[name]).gather(columns[POSITION])
                columns[name] = others if own is None else own.zip_with(own.is_not_null(), others)

        if "stream" in self._schema:
            fill("stream", lambda: map(cache(_stream_name), map(messages.key, every)))
        # A time that the user has named must not be replaced unnoticed.
        if self._sources.get("time") == "time":
            dated = (
                set(columns[POSITION].filter(dates.is_not_null()))
                if (dates := columns.get(text_column("time"))) is not None
                else ()
            )
            fill("time", lambda: (None if at in dated else _seconds(messages.milliseconds(at)) for at in every))
        if messages.refused:
            columns[PROBLEM] = columns[POSITION].replace_strict(messages.refused, default=columns[PROBLEM])
        return columns

    def of_lines(self, text: bytes, count: int, skip_blank: bool = True) -> Columns:
        # Most sources write all their records alike, and then their shapes need not be found.
        wanted, reader = self._last_plan or ([], None)
        if count and reader and reader.template and (read := reader.template.read(text, count)) is not None:
            return self._columns_of(wanted, read, np.arange(count))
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
        self._last_plan = wanted, reader = self._plans[shape]
        read, lines = reader.read(text, len(positions))
        return self._columns_of(wanted, read, positions[lines])

    def _columns_of(self, wanted: Sources, read: Mapping[Path, pl.Series], positions: Ints) -> Columns:
        columns = {POSITION: pl.Series(positions)}
        for name, paths, convert in wanted:
            column = (
                read[paths[0]]
                if len(paths) == 1
                else pl.Series(seconds_of_stamp(*(read[path].to_numpy() for path in paths)))
            )
            if convert:
                column = pl.Series(convert(column.to_numpy()))
            columns[name] = column if column.dtype == self._schema[name] else column.cast(self._schema[name])
        return columns

    def _plan(self, first: bytes, shape: int) -> Plan:
        if shape == ODD or any(self._read_record(first)[PROBLEM]) or _repeats_a_name(first):
            raise ValueError("the first record is odd")
        record, wanted, kinds = leaves_of(parse_record(first), self._has_indices), [], dict[Path, Any]()
        for name, label in self._match(tuple(record)).items():
            value, paths = record[label]
            if value is not None:
                is_text, is_number = type(value[0] if type(value) is list else value) is str, name in self._numbers
                item: Any = str if is_text else float if is_number else int
                kind = list[item] if type(value) is list else item
                if any(kinds.setdefault(path, kind) != kind for path in paths) or (len(paths) > 1 and not is_number):
                    raise ValueError("a label is read both as a number and as text")
                wanted.append(
                    (text_column(name), paths, None)
                    if is_text and is_number
                    else (name, paths, self._conversion(name, label))
                )
        return wanted, BulkReader(first, kinds, self._has_indices and b"[" in first)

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
            record = leaves_of(parse_record(line), self._has_indices)
            found = self._match(tuple(record))
            conversions = {field: self._conversion(field, label) for field, label in found.items()}
        except InputError as error:
            return {PROBLEM: [str(error)]}
        row = {field: record[label].value for field, label in found.items()}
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
                if field in self._may_be_text:
                    texts = [None if type(item) in (int, float) else _text(item) for item in items]
                    items = [item if text is None else None for item, text in zip(items, texts, strict=True)]
                    row[text_column(field)] = texts if is_list else texts[0]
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


def _stream_name(key: bytes | None) -> str:
    """A key that is not text, such as a Long, is written in hexadecimal, so that no two get the same name."""
    name = (key := key or b"").decode(errors="replace")
    return f"0x{key.hex()}" if CONTROL_CHARACTER.search(name) else name or ONLY_STREAM


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None or milliseconds < 0 else milliseconds / 1000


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
