"""Tables for BnBAD, from CSV: with its header marks, or with plain headers and named goals."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.explainer.regions.ranges import Column
from stlwatch.explainer.regions.table import MAXIMISE, MINIMISE, Table
from stlwatch.monitor.inputs.fields import POSITION, shown
from stlwatch.monitor.inputs.formats import csv_text
from stlwatch.monitor.inputs.formats.files import File, opened
from stlwatch.monitor.inputs.formats.numbers import MISSING, decimal_mark, to_numbers
from stlwatch.names import plain_name

MARKS = "$<>!?"
DIRECTIONS = {">": MAXIMISE, "<": MINIMISE}
LARGEST_BYTES = 1 << 30
SUBTOTAL, TOTAL = (
    r"(?i)^(sub-?|grand )total\b|^zwischensumme",
    r"(?i)^(totals?|sum|average|avg|mean)\b.|^total$|\btotal$",
)
MOSTLY_NUMBERS = 0.9
"""An unmarked column with more numbers than this is numeric, and its other cells are mistakes."""


class SkippedRowsWarning(UserWarning):
    pass


def read_table(
    path: Path, maximise: Sequence[str] = (), minimise: Sequence[str] = (), skip: Sequence[str] = ()
) -> Table:
    lines = _text(path).split(b"\n", csv_text.HEADER_LINES)
    if not (found := csv_text.likeliest_header([line.decode(errors="replace") for line in lines[:-1]])):
        raise InputError(f"{path}: {csv_text.NO_HEADER}")
    index, separator, header = found
    cells = csv_text.read_cells(b"\n".join(lines[index + 1 :]), separator, len(header))
    cells = cells.with_columns(pl.col(POSITION) + index + 2)
    if (line := cells.filter(pl.col(csv_text.OVERFLOW).is_not_null())[POSITION].first()) is not None:
        raise InputError(f"{path}:{line!r}: more cells than the header's {len(header)}; is a separator unquoted?")
    cells = _without_summaries(_without_notes(cells, header, path), path)
    if cells.height < 2:
        raise InputError(f"{path} has {cells.height} rows below its header; it needs at least 2")

    has_marks = any(name[:1] in ("$", "<", ">") for name in header)
    marks = _marks(header, path, {">": maximise, "<": minimise, "?": skip})
    texts = {name: cells[csv_text.cell_column(at)] for at, name in enumerate(marks) if marks[name] != "?"}
    sample = pl.concat([column.head(2000) for column in texts.values()] or [pl.Series(dtype=pl.String)])
    decimal = decimal_mark(sample, str(path))
    inputs: list[Column] = []
    goals: list[Column] = []
    classes: list[Column] = []
    for name, column in texts.items():
        mark = marks[name]
        numeric = True if mark in ("$", "<", ">") else False if has_marks or mark == "!" else None
        read = _column(name, column, numeric, decimal, cells[POSITION], path)
        (goals if mark in DIRECTIONS else classes if mark == "!" else inputs).append(read)
    try:
        return Table(tuple(inputs), tuple(goals), tuple(DIRECTIONS[marks[goal.name]] for goal in goals), tuple(classes))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _text(path: Path) -> bytes:
    text = bytearray()
    with opened(path) as file:
        assert isinstance(file, File)
        for lines in file.lines():
            text += lines.text
            if len(text) > LARGEST_BYTES:
                raise InputError(f"{path} is over {LARGEST_BYTES >> 30} GB; take a sample of its rows")
    return bytes(text)


def _without_notes(cells: pl.DataFrame, header: list[str], path: Path) -> pl.DataFrame:
    """Every goal is a number, so a row with none is a note: around the data, with one cell, or the header again."""
    each = pl.exclude(POSITION)
    is_value = each.str.contains(r"^[^\p{L}(\[]*\d")
    numbered = cells.select(pl.any_horizontal(is_value).fill_null(False)).to_series()
    if numbered.all():
        return cells
    lines = cells[POSITION].filter(numbered)
    inside = pl.col(POSITION).is_between(*lines.gather([0, -1])) if len(lines) else pl.lit(False)
    is_data = pl.any_horizontal(each.str.to_lowercase().is_in(MISSING)) & inside
    is_data |= pl.any_horizontal(each == "?")
    # A header in another order stays, and is refused as a row whose goals are no numbers.
    again = [pl.nth(at).str.to_lowercase().fill_null("") == name.lower() for at, name in enumerate(header)]
    is_data |= inside & (pl.sum_horizontal(each.is_not_null()) > 1) & ~pl.all_horizontal(again)
    kept = numbered | cells.select(is_data.fill_null(False)).to_series()
    return _without(cells, ~kept, path, "with no number in any cell")


def _without_summaries(cells: pl.DataFrame, path: Path) -> pl.DataFrame:
    """A last row may be named Total or Mean, or just hold sums or means. Subtotals lie among the rows."""
    table = cells.drop(POSITION, csv_text.OVERFLOW)
    has_gaps, each = pl.any_horizontal(pl.all().is_null()), pl.all().str
    found = table.select(
        pl.any_horizontal(each.contains(SUBTOTAL)) | (pl.any_horizontal(each.contains(TOTAL)) & has_gaps)
    ).to_series()
    found = found.fill_null(False).scatter(csv_text.summary_rows(table), True)
    if len(rows := (~found).arg_true()) > 4:
        numbers = [to_numbers(column.gather(rows), "," if "," in (column[rows[-1]] or "") else ".") for column in table]
        ratios = np.array([float(each[:-1].sum()) / each[-1] for each in numbers if each[-1]] or [0])
        is_mean = len(ratios) > 1 and np.allclose(ratios, len(rows) - 1, 2e-3) and None in table.row(rows[-1])
        found[rows[-1]] = bool(is_mean or np.isclose(ratios, 1, 1e-3).mean() > 0.5)
    return _without(cells, found, path, "as a summary of other rows")


def _without(cells: pl.DataFrame, rows: pl.Series, path: Path, reason: str) -> pl.DataFrame:
    if lines := cells[POSITION].filter(rows).to_list():
        listed = ", ".join(map(str, lines[:10])) + (f" and {len(lines) - 10:,} more" if len(lines) > 10 else "")
        warnings.warn(
            SkippedRowsWarning(f"{path}: left out line{'s' * (len(lines) > 1)} {listed}, {reason}"), stacklevel=2
        )
    return cells.filter(~rows)


def _marks(header: list[str], path: Path, named: dict[str, Sequence[str]]) -> dict[str, str]:
    """Each column's name and mark. A column with no name, such as a saved index, is skipped."""
    marks: dict[str, str] = {}
    for at, cell in enumerate(header):
        prefix = cell[: len(cell) - len(cell.lstrip(MARKS))]
        name = cell[len(prefix) :].strip()
        if name in marks:
            raise InputError(f'{path}: two columns are named "{name}"; rename one')
        marks[name or f" {at}"] = next((mark for mark in "?<>!$" if mark in prefix), "") if name else "?"
    by_plain, chosen = {plain_name(name): name for name in marks}, set()
    for mark, options in named.items():
        for given in (
            part for option in options for part in ([option] if plain_name(option) in by_plain else option.split(","))
        ):
            if (found := by_plain.get(plain_name(given))) is None:
                raise InputError(f'{path}: no column is named "{given}"; there are {", ".join(marks)}')
            if found in chosen:
                raise InputError(f'"{found}" is named twice among --maximise, --minimise and --skip')
            marks[found] = mark
            chosen.add(found)
    return marks


def _column(name: str, cells: pl.Series, numeric: bool | None, decimal: str, lines: pl.Series, path: Path) -> Column:
    """`numeric` is None where the cells must tell."""
    numbers = cells.cast(pl.Float64, strict=False)
    if numeric is not False and decimal == "." and not numbers.has_nulls() and numbers.is_finite().all():
        return Column(name, numbers.to_numpy())
    cells = cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)
    if numeric is not False:
        numbers = to_numbers(cells, decimal)
        wrong = (cells.is_not_null() & ~numbers.is_finite().fill_null(False)).arg_true()
        if wrong.is_empty():
            return Column(name, numbers.to_numpy())
        if numeric or len(wrong) <= (1 - MOSTLY_NUMBERS) * cells.count():
            row = wrong[0]
            raise InputError(
                f'{path}:{lines[row]}: "{name}" is {shown(cells[row])}, not a number; write ? for a missing one'
            )
    # Symbols that differ only in letter case are one symbol, under its first spelling.
    folded = cells.str.to_lowercase()
    firsts = folded.is_first_distinct() & cells.is_not_null()
    codes = folded.cast(pl.Enum(folded.filter(firsts))).to_physical().cast(pl.Float64).fill_null(np.nan)
    return Column(name, codes.to_numpy(), tuple(cells.filter(firsts)))
