"""A table's cells as numbers, times and names."""

import re

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import shown
from stlwatch.monitor.inputs.formats.numbers import MISSING, MarkCheck, decimal_mark, to_numbers, with_comma
from stlwatch.monitor.inputs.timestamps import EITHER_ORDER, ZONE_IN_LABEL, day_order, seconds_of_each, time_advice
from stlwatch.monitor.inputs.units import Conversion, readings
from stlwatch.signals import Floats

MARK_EVIDENCE = 5000
WITH_UNIT = r"^([-+\u2212]?[\d.,]*\d(?:[eE][-+]?\d+)?)\s*([^\d\s.,:/+-].*)?$"
TRUTHS = {"true": 1.0, "false": 0.0}


def texts(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        # A data frame marks a missing name with NaN, and then has 2.0 for the name 2.
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.dt.to_string("%H:%M:%S%.f") if cells.dtype == pl.Time else cells.cast(pl.String)


def cell_units(cells: pl.Series) -> tuple[pl.Series, dict[str, np.ndarray]]:
    """The cells without their units, and the rows of each unit, if the first is written as in "61.5 °C"."""
    first = re.match(WITH_UNIT, str(cells.drop_nulls().first())) if cells.dtype == pl.String else None
    if not (first and first[2] and any(readings(first[2]))):
        return cells, {}
    units = cells.str.extract(WITH_UNIT, 2).fill_null("").to_frame("unit").with_row_index()
    groups = units.group_by("unit", maintain_order=True).agg("index").iter_rows()
    return cells.str.replace(WITH_UNIT, "$1"), {unit: np.array(rows) for unit, rows in groups}


class Numbers:
    """Reads the numbers of one table, whose decimal mark is settled by the first piece that has a comma in one."""

    def __init__(self, place: str, time_format: str | None = None, time_label: str = "") -> None:
        zone = ZONE_IN_LABEL.search(time_label)
        self._offset = int(f"{zone[1]}60") * (60 * int(zone[2]) + int(zone[3] or 0)) if zone else 0
        self._place, self._time_format, self._mark = place, time_format, ""
        self._date_order: str | None = None
        self._opening: list[pl.Series] = []
        self._checks: dict[str, MarkCheck] = {}

    def look(self, columns: list[pl.Series]) -> None:
        """At all of a piece's numeric columns, before any is read."""
        columns = [column for column in columns if column.dtype == pl.String]
        if self._mark or not columns:
            return
        self._opening = self._opening or [column.head(MARK_EVIDENCE) for column in columns]
        if not pl.concat(columns).str.contains(",", literal=True).any():
            return
        commas = [column.filter(column.str.contains(",", literal=True)).head(MARK_EVIDENCE) for column in columns]
        if with_comma(pl.concat(commas)).len():
            self._mark = decimal_mark(pl.concat([*self._opening, *commas]), self._place)

    def values(self, cells: pl.Series, name: str, problems: dict[int, str], convert: Conversion | None) -> Floats:
        """NaN where a cell is empty, or is no number, which is its row's problem."""
        numbers, rows = self._read(cells, convert)
        if len(rows):
            words = texts(cells.gather(rows)).str.to_lowercase()
            numbers[rows] = words.replace_strict(TRUTHS, default=None, return_dtype=pl.Float64).to_numpy()
            for row in rows[~words.is_in([*TRUTHS, *MISSING]).to_numpy()].tolist():
                problems.setdefault(row, f'"{name}" is {shown(cells[row])}, not a number')
        return numbers

    def times(self, cells: pl.Series, problems: dict[int, str], convert: Conversion | None) -> Floats:
        if cells.dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us").to_numpy() / 1e6
        if cells.dtype in (pl.Duration, pl.Time):
            return cells.cast(pl.Duration("ns")).dt.total_nanoseconds().to_numpy() / 1e9
        first = str(cells.drop_nulls().first())
        form = self._time_format
        if not form and re.match(EITHER_ORDER, first):
            self._date_order = self._date_order or day_order(texts(cells))
            if not self._date_order:
                raise InputError(f'{self._place}: "time" is {shown(first)}; {time_advice(first)}')
            cells = texts(cells).str.replace(EITHER_ORDER, self._date_order)
        if form or (cells.dtype == pl.String and ":" in first):
            numbers = seconds_of_each(texts(cells), form).to_numpy(writable=True)
            numbers -= 0 if re.search(r"(?i):\d\d.*(z|utc|gmt|[-+]\d\d)", first) else self._offset
            rows = np.flatnonzero(np.isnan(numbers) & cells.is_not_null().to_numpy())
        else:
            numbers, rows = self._read(cells, convert)
            if len(rows):
                numbers[rows] = seconds_of_each(texts(cells.gather(rows))).to_numpy()
        for row in rows[np.isnan(numbers[rows])].tolist():
            problems.setdefault(row, f'"time" is {shown(cells[row])}; {time_advice(str(cells[row]), form)}')
        return numbers

    def _read(self, cells: pl.Series, convert: Conversion | None) -> tuple[Floats, np.ndarray]:
        """The numbers, and the rows that hold something else."""
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            numbers = cells.cast(pl.Float64)
        else:
            numbers = to_numbers(texts(cells), self._mark or ".")
            if self._mark:
                self._checks.setdefault(cells.name, MarkCheck(self._mark, self._place)).check(texts(cells))
        odd = numbers.null_count() > cells.null_count()
        rows = (numbers.is_null() & cells.is_not_null()).arg_true().to_numpy() if odd else np.empty(0, np.int64)
        values = numbers.to_numpy(writable=True)
        return convert(values) if convert else values, rows
