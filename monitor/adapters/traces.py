"""Recordings in JSON Lines, CSV or Parquet, read a piece at a time."""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.adapters import delimited
from stlwatch.monitor.adapters.fields import (
    ONLY_STREAM,
    POSITION,
    PROBLEM,
    TIME_ADVICE,
    Fields,
    seconds_of,
    shown,
)
from stlwatch.monitor.adapters.records import RecordDecoder, count_lines
from stlwatch.monitor.core.batch import Batch
from stlwatch.simulators.system import System

PIECE_BYTES = 10 << 20
LONGEST_LINE_BYTES = 64 << 20
PARQUET_ROWS = 65_536
Piece = tuple[Batch, float]
"""A batch, and the share of the recording read with it."""


def read_trace(path: Path, system: System, renamed: Mapping[str, str] | None = None) -> Iterator[Piece]:
    """The next piece is read while the caller works on this one."""
    pieces = _pieces(path, Fields(system, renamed))
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(next, pieces, None)
        while piece := ahead.result():
            ahead = reader.submit(next, pieces, None)
            yield piece


def _pieces(path: Path, fields: Fields) -> Iterator[Piece]:
    with path.open("rb") as file:
        opening = file.peek(4096)[:4096].removeprefix(codecs.BOM_UTF8)
        if opening.startswith(b"PAR1"):
            yield from _parquet(path, fields)
        elif opening[:64].count(b"\0") > 1:
            raise InputError(f"{path} is not UTF-8 text; unpack it, or save it as JSON Lines or CSV in UTF-8")
        elif re.match(rb"\s*\[\s*\{", opening):
            raise InputError(f"{path} is one JSON array; put a record on each line, as jq -c '.[]' does")
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json") or opening.lstrip().startswith(b"{"):
            decoder = RecordDecoder(fields)
            for text, first, done in _whole_lines(file, path):
                yield decoder.lines(text, _lines_from(path, first)), done
        else:
            yield from _csv(_whole_lines(file, path), path, fields)


def _lines_from(path: Path, first: int) -> Callable[[int], str]:
    return lambda index: f"{path}:{first + index}"


def _whole_lines(file: BinaryIO, path: Path) -> Iterator[tuple[bytes, int, float]]:
    """Text that ends a line, the number of its first line, and the share of the file read."""
    size, read, line = os.fstat(file.fileno()).st_size, 0, 1
    while text := file.read(PIECE_BYTES):
        rest = file.readline(LONGEST_LINE_BYTES)
        if len(rest) == LONGEST_LINE_BYTES:
            number = line + count_lines(text)
            raise InputError(
                f"{path}:{number}: a line is over {LONGEST_LINE_BYTES >> 20} MB; put one record on each line"
            )
        text += rest
        read += len(text)
        if line == 1:
            text = text.removeprefix(codecs.BOM_UTF8)
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield text if text.endswith(b"\n") else text + b"\n", line, min(1.0, read / size) if size else 1.0
        line += count_lines(text)


def _csv(pieces: Iterator[tuple[bytes, int, float]], path: Path, fields: Fields) -> Iterator[Piece]:
    opening, _, done = next(pieces, (b"", 1, 1.0))
    lines = opening.split(b"\n", delimited.HEADER_LINES)
    index, separator, names = _header([line.decode(errors="replace") for line in lines[:-1]], path, fields)
    columns = {field: delimited.cell_column(names.index(name)) for field, name in fields.match(names).items()}
    mark = None
    for text, first, share in chain([(b"\n".join(lines[index + 1 :]), index + 2, done)], pieces):
        cells = delimited.read_cells(text.decode(errors="replace"), separator, len(names))
        numeric = [cells[column] for field, column in columns.items() if field in fields.numbers]
        mark = mark or delimited.decimal_mark(pl.concat([column.head(5000) for column in numeric]), str(path))
        too_many = f"more cells than the header's {len(names)}; is a separator or a decimal comma unquoted?"
        problem = pl.when(pl.col(delimited.OVERFLOW).is_not_null()).then(pl.lit(too_many))
        frame = cells.select(POSITION, problem.alias(PROBLEM), **columns)
        yield fields.batch(_typed(frame, fields, mark), _lines_from(path, first)), share


def _header(lines: list[str], path: Path, fields: Fields) -> tuple[int, str, list[str]]:
    closest: tuple[list[str], int] = (fields.lacking({}), 0)
    for index, separator, names in delimited.header_candidates(lines):
        try:
            lacking = fields.lacking(fields.match(names))
        except InputError as error:
            raise InputError(f"{path}:{index + 1}: {error}") from error
        if not lacking:
            return index, separator, names
        closest = min(closest, (lacking, index), key=lambda option: len(option[0]))
    raise _no_columns(f"{path}:{closest[1] + 1}", closest[0], fields)


def _no_columns(place: str, lacking: list[str], fields: Fields) -> InputError:
    names = ", ".join(f'"{fields.sources[name]}"' for name in lacking)
    return InputError(f"{place}: no column is named {names}; rename one, or map it with --column {lacking[0]}=NAME")


def _parquet(path: Path, fields: Fields) -> Iterator[Piece]:
    try:
        table = pl.scan_parquet(path, glob=False)
        found = fields.match(table.collect_schema().names())
        if lacking := fields.lacking(found):
            raise _no_columns(str(path), lacking, fields)
        total, read = table.select(pl.len()).collect().item(), 0
        chosen = table.select(pl.selectors.by_name(name).alias(field) for field, name in found.items())
        for frame in chosen.collect_batches(chunk_size=PARQUET_ROWS):
            frame = frame.with_columns(
                pl.int_range(read, read + pl.len()).alias(POSITION), pl.lit(None, pl.String).alias(PROBLEM)
            )
            read += frame.height
            yield fields.batch(_typed(frame, fields, "."), lambda row: f"{path}: row {row + 1}"), read / total
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: cannot read it as Parquet: {str(error).splitlines()[0]}") from error


def _typed(frame: pl.DataFrame, fields: Fields, mark: str) -> pl.DataFrame:
    """Every field in its type, with a problem for each cell that should be a number and is not."""
    typed, problems = {}, frame[PROBLEM]
    for field, kind in fields.schema.items():
        if field not in frame.columns:
            typed[field] = pl.repeat(ONLY_STREAM if field == "stream" else None, frame.height, dtype=kind, eager=True)
        elif field not in fields.numbers or frame[field].dtype.is_numeric():
            typed[field] = frame[field].cast(kind)
        else:
            cells = frame[field].cast(pl.String)
            numbers = delimited.to_numbers(cells, mark)
            rows = (numbers.is_null() & cells.is_not_null()).arg_true()
            if field == "time" and len(rows):
                numbers = numbers.scatter(rows, pl.Series(map(seconds_of, cells.gather(rows)), dtype=pl.Float64))
            rows = (numbers.is_null() & cells.is_not_null() & problems.is_null()).arg_true()
            if len(rows):
                advice = f"; {TIME_ADVICE}" if field == "time" else ", not a number"
                problems = problems.scatter(
                    rows, [f'"{field}" is {shown(cell)}{advice}' for cell in cells.gather(rows)]
                )
            typed[field] = numbers
    return pl.DataFrame({**typed, POSITION: frame[POSITION], PROBLEM: problems})
