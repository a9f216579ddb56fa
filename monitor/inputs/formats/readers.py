"""CSV, JSON Lines and Parquet with one interface: labelled columns, whose cells come a piece at a time."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import POSITION, TIME_NAMES, Where, first_named
from stlwatch.monitor.inputs.formats import csv_text, kcat
from stlwatch.monitor.inputs.formats.files import File, Lines, Table, count_lines
from stlwatch.monitor.inputs.formats.json_columns import Columns, JsonColumns, parse_record, problems_of
from stlwatch.monitor.inputs.formats.json_paths import leaves_of
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import plain_name
from stlwatch.signals import Ints

PARQUET_ROWS = 65_536
OPENING_RECORDS = 256
SIMULINK_NOTE = re.compile(r"(?i)(unit|type|enum|interp|blockpath|portindex):\s*(.*)")
TIME_UNIT = re.compile(r"(?i)[mµun]?s|m?sec(ond)?s?|min|hh:mm.*")
DAIDALUS_HEADER = re.compile(rb"(?m)^[ \t]*NAME([ \t]+\w+){5,}[ \t]*$")
Suffices = Callable[[list[str]], bool]
"""Whether some labels are all that the caller needs."""


@dataclass(frozen=True, slots=True)
class Cells:
    columns: dict[int, pl.Series]
    """By their index in the table's labels. Null where empty."""
    positions: Ints
    problems: dict[int, str]
    where: Where
    """Describes a position."""
    share: float


class CsvReader:
    def __init__(self, file: File, suffices: Suffices) -> None:
        pieces = file.lines(quoted_cells=True)
        if DAIDALUS_HEADER.search(file.opening):
            pieces = map(_with_commas, pieces)
        opening = next(pieces, Lines(b"", file.place, 1, 1.0))
        if not opening.text.strip():
            raise InputError(f"{file.place} has no records")
        lines = opening.text.split(b"\n", 2 * csv_text.HEADER_LINES)
        texts = [line.decode(errors="replace") for line in lines[:-1]]
        fitting = (header for header in csv_text.header_candidates(texts) if suffices(header[2]))
        if not (header := next(fitting, None) or csv_text.likeliest_header(texts)):
            raise InputError(f"{file.place}: {csv_text.NO_HEADER}")
        index, self._separator, self.labels = header
        self.place, self._names = opening.where(index), list(self.labels)
        index += 1 + self._read_notes(texts[index + 1 :])
        self._preamble = {csv_text.folded(line, self._separator) for line in texts[:index]}
        self._pieces = chain([Lines(b"\n".join(lines[index:]), file.place, index + 1, opening.share)], pieces)

    def _read_notes(self, lines: list[str]) -> int:
        """Units in the rows below the header join the labels. Returns the number of such rows."""
        taken = 0
        for index, separator, cells in csv_text.header_candidates(lines):
            if separator != self._separator or not (filled := [cell for cell in cells if cell]):
                continue
            if all(map(SIMULINK_NOTE.fullmatch, filled)):
                units = [cell[5:].strip() if cell.lower().startswith("unit:") else "" for cell in cells]
            elif all(re.fullmatch(r"\[.*\]|\(.*\)|-", cell) for cell in filled):
                units = [cell[1:-1] for cell in cells]
            elif any(map(TIME_UNIT.fullmatch, filled)) and not any(
                re.match(r"[-+.]?\d(?!/[a-z])", cell) for cell in filled
            ):
                units = cells
            else:
                break
            for at, (label, unit) in enumerate(zip(self.labels, units, strict=False)):
                if unit not in ("", "-") and split_unit(label)[1] != unit:
                    self.labels[at] = f"{label} [{unit}]"
            taken = index + 1
        return taken

    def cells(self, wanted: Sequence[int]) -> Iterator[Cells]:
        width = len(self.labels)
        too_many = f"more cells than the header's {width}; is a separator or a decimal comma unquoted?"
        for lines in self._pieces:
            frame = self._of_this_layout(csv_text.read_cells(lines.text, self._separator, width, wanted), lines)
            problems = dict.fromkeys(frame[csv_text.OVERFLOW].is_not_null().arg_true().to_list(), too_many)
            # A column that is in use may name a stream or a signal "total".
            totals = () if 0 in wanted else frame[:, 0].str.contains(r"(?i)^(sub-?|grand )?total$").arg_true()
            problems |= dict.fromkeys([*totals, *csv_text.summary_rows(frame[:, :-2])], "a summary row, not a sample")
            columns = {at: frame[csv_text.cell_column(at)] for at in wanted}
            yield Cells(columns, frame[POSITION].to_numpy(), problems, lines.where, lines.share)

    def _of_this_layout(self, frame: pl.DataFrame, lines: Lines) -> pl.DataFrame:
        """Without the rows that repeat the header. Rows under another header would be misread, so that is refused."""
        names, width = {name.casefold() for name in self._names if name}, len(self.labels)
        wordy, last = frame, frame[csv_text.cell_column(width - 1)]
        for name in frame.columns[:-2]:
            wordy = wordy.filter(
                ~pl.col(name).str.contains(csv_text.VALUE).fill_null(False) | (pl.first() == self._names[0])
            )
            if wordy.is_empty():
                break
        shortens = 2 <= (filled := last.count()) <= len(last) - 2 and not last[:filled].has_nulls()
        if not (len(wordy) or shortens):
            return frame
        texts, positions, repeats = lines.text.decode(errors="replace").split("\n"), frame[POSITION], []
        advice = "put each layout in a file of its own, and give all the files"
        if shortens and all(texts[positions[at]].count(self._separator) < width - 1 for at in (filled, -1)):
            raise InputError(f"{lines.where(positions[filled])}: from here on, rows have fewer cells; {advice}")
        # Words below the last sample are a footer, whose rows are rejected one by one.
        end = positions.filter(~positions.is_in(wordy[POSITION].implode())).last() or 0
        for index in wordy[POSITION]:
            cells = csv_text.folded(texts[index], self._separator)
            has_names = len(names.intersection(cells)) > 1
            if cells in self._preamble or (texts[index].startswith("#") and not has_names):
                repeats.append(index)
            elif (has_names or csv_text.is_header(cells)) and (lines.share < 1 or index < end):
                raise InputError(f"{lines.where(index)}: another header begins here; {advice}")
        return frame.filter(~positions.is_in(repeats))


def _with_commas(lines: Lines) -> Lines:
    """DAIDALUS takes spaces and commas alike."""
    text = re.sub(rb"[ \t,]+", b",", re.sub(rb"(?m)^[ \t]+|#.*", b"", lines.text))
    return Lines(text, lines.place, lines.first, lines.share)


class JsonReader:
    """Its labels are the names that its opening records use."""

    def __init__(self, file: File, suffices: Suffices) -> None:
        self.place, pieces = file.place, file.lines()
        opening = next(pieces, Lines(b"", file.place, 1, 1.0))
        self._pieces = chain([opening], pieces)
        self._is_dump = kcat.is_dump(opening.text)
        self.has_clock_times = bool(re.search(rb'"\d\d?:\d\d', file.opening))
        labels: dict[str, str] = {}
        for index, line in enumerate(
            kcat.unwrap(opening.text)[0].lines.split(b"\n") if self._is_dump else io.BytesIO(opening.text)
        ):
            with suppress(InputError):
                record = parse_record(line or b"")
                has_many_samples = any(type(record[name]) is list for name in record if plain_name(name) in TIME_NAMES)
                for name in leaves_of(record, indexes_lists=not has_many_samples):
                    labels.setdefault(name.casefold(), name)
            if len(labels) > csv_text.MOST_COLUMNS or (
                index % OPENING_RECORDS == OPENING_RECORDS - 1 and suffices(list(labels.values()))
            ):
                break
        self.labels = list(labels.values())
        if self._is_dump:
            self.labels += ["stream"] * ("stream" not in labels) + ["time"] * (not first_named(TIME_NAMES, self.labels))

    def decoded(self, decoder: JsonColumns) -> Iterator[tuple[Columns, Lines]]:
        for lines in self._pieces:
            if self._is_dump:
                messages, indices = kcat.unwrap(lines.text)
                columns = decoder.of_messages(messages)
                yield columns | {POSITION: pl.Series(indices, dtype=pl.Int64).gather(columns[POSITION])}, lines
            else:
                yield decoder.of_lines(lines.text, count_lines(lines.text)), lines

    def cells(self, wanted: Sequence[int]) -> Iterator[Cells]:
        for found, lines in self.decoded(JsonColumns(_Texts([self.labels[at] for at in wanted]))):
            blank = pl.Series(dtype=pl.String).clear(len(found[POSITION]))
            columns = {at: found.get(self.labels[at].casefold(), blank) for at in wanted}
            yield Cells(columns, found[POSITION].to_numpy(), problems_of(found), lines.where, lines.share)


class _Texts:
    """Some of a record's values, as text. A field's name is its label in lower case."""

    def __init__(self, labels: list[str]) -> None:
        self.all, self.numbers = [label.casefold() for label in labels], list[str]()
        self.may_be_text, self.sources = self.numbers, dict(zip(self.all, labels, strict=True))

    def match(self, labels: Iterable[str]) -> dict[str, str]:
        return {label.casefold(): label for label in labels if label.casefold() in self.all}

    def conversion(self, field: str, label: str) -> None:
        return None


class ParquetReader:
    def __init__(self, file: File) -> None:
        self.place, self._table = file.place, pl.scan_parquet(file.on_disk(), glob=False)
        try:
            schema = self._table.collect_schema()
        except pl.exceptions.PolarsError as error:
            raise self._unreadable(error) from error
        self.labels, self._nested = schema.names(), [kind.is_nested() for kind in schema.dtypes()]

    def cells(self, wanted: Sequence[int]) -> Iterator[Cells]:
        wanted = list(dict.fromkeys(wanted))
        try:
            total, read = self._table.select(pl.len()).collect().item(), 0
            chosen = self._table.select(self._column(at).alias(str(at)) for at in wanted)
            for frame in chosen.collect_batches(chunk_size=PARQUET_ROWS):
                positions, read = np.arange(read, read + frame.height), read + frame.height
                yield Cells(dict(zip(wanted, frame, strict=True)), positions, {}, self._where, read / total)
        except pl.exceptions.PolarsError as error:
            raise self._unreadable(error) from error

    def _column(self, at: int) -> pl.Expr:
        return pl.when(pl.nth(at).is_not_null()).then(pl.lit("a list or struct")) if self._nested[at] else pl.nth(at)

    def _where(self, row: int) -> str:
        return f"{self.place}: row {row + 1}"

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.place}: cannot read it as Parquet: {str(error).splitlines()[0]}")


class TableReader:
    def __init__(self, table: Table) -> None:
        self.place, self.labels, self._frame = table.place, table.frame.columns, table.frame

    def cells(self, wanted: Sequence[int]) -> Iterator[Cells]:
        columns = {at: self._frame.to_series(at) for at in wanted}
        yield Cells(columns, np.arange(len(self._frame)), {}, lambda row: f"{self.place}: row {row}", 1.0)


Reader = CsvReader | JsonReader | ParquetReader | TableReader


def reader_of(file: File | Table, suffices: Suffices) -> Reader:
    if isinstance(file, Table):
        return TableReader(file)
    if file.opening.startswith(b"PAR1"):
        return ParquetReader(file)
    if re.match(rb"\s*\[\s*\{", file.opening):
        raise InputError(f"{file.place} is one JSON array; put a record on each line, as jq -c '.[]' does")
    if file.suffix in (".jsonl", ".ndjson", ".json") or file.opening.lstrip().startswith(b"{"):
        return JsonReader(file, suffices)
    return CsvReader(file, suffices)
