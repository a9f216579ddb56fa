"""Delimited text as people save it: any of the usual separators, and either decimal mark."""

import csv
import io
from collections.abc import Iterator

import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.adapters.fields import POSITION

SEPARATORS = ",;\t|"
HEADER_LINES = 100
"""A title and notes may come first, but the header must be within these."""
OVERFLOW = " overflow"
GROUP_MARKS = "[ '’\u00a0\u202f]"  # noqa: RUF001


def cell_column(index: int) -> str:
    return f"column {index}"


def header_candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Line index, separator and names, for each way to read each of the first lines as a header."""
    for index, line in enumerate(lines[:HEADER_LINES]):
        for separator in SEPARATORS:
            try:
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            yield index, separator, [name.strip() for name in names]


def read_cells(text: str, separator: str, width: int) -> pl.DataFrame:
    """Stripped cells, null where empty, with each row's line index. Empty rows and # comments are left out.

    OVERFLOW is not null in a row with more cells than the header.
    """
    names = [*map(cell_column, range(width)), OVERFLOW]
    schema = dict.fromkeys(names, pl.String)
    frame = None
    if '"' not in text:
        # A first row of full width tells polars how many cells to expect.
        source = (separator * width + "\n" + text).encode()
        frame = pl.read_csv(
            source,
            has_header=False,
            separator=separator,
            schema=schema,
            quote_char=None,
            truncate_ragged_lines=True,
        )[1:]
        frame = frame.with_columns(pl.int_range(pl.len()).alias(POSITION))
    if frame is None or frame.height != text.count("\n"):
        rows = [
            [*(cells + [""] * width)[:width], "".join(cells[width:]), line]
            for line, cells in _quoted_rows(text, separator)
        ]
        frame = pl.DataFrame(rows, schema={**schema, POSITION: pl.Int64}, orient="row")
    stripped = frame.with_columns(pl.col(names).str.strip_chars().replace("", None))
    comment = pl.col(names[0]).str.starts_with("#") & pl.any_horizontal(pl.col(names[width - 1]).is_null())
    return stripped.filter(pl.any_horizontal(pl.col(names).is_not_null()) & ~comment.fill_null(False))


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


def decimal_mark(cells: pl.Series, source: str) -> str:
    """The mark that the cells use. "1,234" could be read either way, so something else must settle it."""
    with_comma = cells.filter(cells.str.contains(r"^[-+−]?[\d. '’\u00a0\u202f]*\d,\d[\d,.]*([eE][-+]?\d+)?$"))  # noqa: RUF001
    if with_comma.is_empty():
        return "."

    def settles(mark: str) -> int:
        could_be_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")
        return int((cells.str.contains(rf"\d[{mark}]\d+([eE][-+]?\d+)?$") & ~could_be_grouped).sum())

    commas, points = settles(","), settles(".")
    if not commas and not points:
        raise InputError(
            f'{source}: in "{with_comma[0]}" the comma could be a decimal mark or group thousands; '
            "save the numbers with a decimal point and no grouping"
        )
    return "," if commas > points else "."


def to_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is not a number."""
    numbers = cells.cast(pl.Float64, strict=False)
    if mark == "." and numbers.null_count() == cells.null_count():
        return numbers
    group = f"(?:{GROUP_MARKS}|[{'.' if mark == ',' else ','}])"
    text = pl.first().str.replace("\u2212", "-", literal=True)
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    text = pl.when(grouped).then(text.str.replace_all(group, "")).otherwise(text)
    return cells.to_frame().select(text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)).to_series()
