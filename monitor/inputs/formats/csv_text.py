"""Delimited text as people save it: any of the usual separators, under a header that may not come first."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from stlwatch.monitor.inputs.fields import POSITION
from stlwatch.monitor.inputs.formats.files import count_lines
from stlwatch.monitor.inputs.formats.numbers import MISSING

SEPARATORS = ",;\t|"
HEADER_LINES = 100
"""A title and notes may come first, but the header must be within these."""
MOST_COLUMNS = 10_000
NO_HEADER = (
    f"no header found in the first {HEADER_LINES} lines; it needs from 2 to {MOST_COLUMNS:,} names, "
    "separated by commas, semicolons or tabs"
)
OVERFLOW = " overflow"
VALUE = r"^[-+\u2212]?[.,]?\d|\d:\d"
"""A cell with a number or a time, which no header has."""
SUMMARY = (
    r"(?i)^((grand |sub-?)?totals?|summe|gesamt|overall|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|"
    r"std|sd|st(andard|d)?[ ._]*dev(iation)?|\d\d%)[ .:]*(\(.*\))?$"
)


def cell_column(index: int) -> str:
    return f"column {index}"


def header_candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Line index, separator and names, for each way to read each of the first lines as a header."""
    for index, line in enumerate(lines[:HEADER_LINES]):
        for separator in SEPARATORS:
            if line.count(separator) >= MOST_COLUMNS:
                continue
            try:
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            yield index, separator, [name.strip() for name in names]


def likeliest_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """The first of the fullest lines, by the separator that fills most lines."""
    candidates = [
        (index, separator, names)
        for index, separator, names in header_candidates(lines)
        if sum(map(bool, names)) > 1 and not lines[index].lstrip().startswith(("# ", "#\t", "##"))
    ]
    if not candidates:
        return None

    def regularity(separator: str) -> tuple[int, bool, int]:
        widths = [len(names) for _, used, names in candidates if used == separator] or [0]
        width = max(set(widths), key=widths.count)
        return widths.count(width) * bool(width), separator != ",", width

    separator = max(SEPARATORS, key=regularity)
    width = regularity(separator)[2]
    rows = [(index, names) for index, used, names in candidates if used == separator]
    # A saved index leaves the header's first cell empty, so that one does not count.
    filled = [sum(map(bool, names[1:width])) for _, names in rows]
    index, names = rows[filled.index(max(filled))]
    return index, separator, names


def folded(line: str, separator: str) -> tuple[str, ...]:
    """A line's cells, such that two spellings of one header are equal."""
    return tuple(cell.strip(' "\ufeff').casefold() for cell in line.rstrip(f" {separator}").split(separator))


def is_header(cells: tuple[str, ...]) -> bool:
    return sum(cell not in ("", *MISSING) for cell in cells) > 1 and not any(re.search(VALUE, cell) for cell in cells)


def summary_rows(cells: pl.DataFrame) -> list[int]:
    """The last rows, if each has a name of its own such as Total or Mean."""
    if cells.is_empty() or not any(re.search(SUMMARY, cell or "") for cell in cells.row(-1)):
        return []
    marked = cells.tail(12).select(pl.all().str.contains(SUMMARY).fill_null(False).reverse().cum_min())
    rows = ((name, len(cells) - 1 - back) for name in marked.columns for back in marked[name].arg_true())
    return [row for name, row in rows if (cells[name] == cells[name][row]).sum() == 1]


def read_cells(text: bytes, separator: str, width: int, wanted: Iterable[int] | None = None) -> pl.DataFrame:
    """Stripped cells, null where empty, with each row's line index. Empty rows and # comments are left out.

    OVERFLOW is not null in a row with more cells than the header.
    """
    every = [*map(cell_column, range(width)), OVERFLOW]
    kept = sorted({0, width - 1, width, *(range(width) if wanted is None else wanted)})
    names = [every[at] for at in kept]
    frame = None
    quoted = b'"' in text
    if not quoted or _quotes_are_plain(text, separator):
        with suppress(pl.exceptions.PolarsError):
            # A first row of full width tells polars how many cells to expect.
            frame = (
                pl.scan_csv(
                    (separator * width + "\n").encode() + text,
                    has_header=False,
                    separator=separator,
                    schema=dict.fromkeys(every, pl.String),
                    quote_char='"' if quoted else None,
                    truncate_ragged_lines=True,
                    encoding="utf8-lossy",
                )
                .select(names)
                .collect()[1:]
            )
            frame.insert_column(frame.width, pl.Series(POSITION, np.arange(frame.height)))
    if frame is None or frame.height != count_lines(text):
        rows = [
            [*(cells + [""] * width)[:width], "".join(cells[width:]), line]
            for line, cells in _quoted_rows(text.decode(errors="replace"), separator)
        ]
        frame = pl.DataFrame(rows, schema={**dict.fromkeys(every, pl.String), POSITION: pl.Int64}, orient="row")
    if quoted or b" " in text or b"\t" in text or not text.isascii():
        frame = frame.with_columns(pl.col(names).str.strip_chars())
    frame = frame.select(pl.when(pl.col(names) != "").then(pl.col(names)), POSITION)
    if b"#" not in text and not frame[every[0]].has_nulls():
        return frame
    first, alone = pl.col(every[0]), pl.all_horizontal(pl.col(names[1:]).is_null())
    # "#12" may be a row's name.
    comment = first.str.starts_with("#") & (alone | (first.str.contains("^#[ #]") & pl.col(every[width - 1]).is_null()))
    return frame.filter(pl.any_horizontal(pl.col(names).is_not_null()) & ~comment.fill_null(False))


def _quotes_are_plain(text: bytes, separator: str) -> bool:
    """Does each pair of quotes hold exactly one cell, on one line?"""
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    # The text ends a line, so index -1 serves a quote at its start.
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(outside, list(f'{separator}\n"'.encode())).all())


def _quoted_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    lines, rows, done = io.StringIO(text, newline="\n").readlines(), [], 0
    while done < len(lines):
        start = done
        reader = csv.reader(
            map(lines.__getitem__, range(start, len(lines))),
            delimiter=separator,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                rows.append((done, cells))
                done = start + reader.line_num
        except csv.Error:
            # A stray quote must spoil its own line only.
            rows.append((done, [cell.strip().strip('"') for cell in lines[done].split(separator)]))
            done += 1
    return rows
