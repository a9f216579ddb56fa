"""From a table with a column per signal to readings: batches with NaN wherever a row has no value for a signal."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.batches import Piece, joined, taken
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.columns import Numbers, cell_units, texts
from stlwatch.monitor.inputs.formats.files import File, Table
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.formats.readers import Cells, JsonReader, Reader, reader_of
from stlwatch.monitor.inputs.layouts.days import Days
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import plain_name

DATE_NAME = re.compile(r"(?i)date|datum|fecha|\b(day|doy|month|year|tag|data|jour)\b")
DATE_PART = re.compile(r"\w+\W+\w+\W+\d+( 00:00:00)?|\d{8}")


def records(reader: JsonReader, fields: Fields, found: dict[str, str]) -> Iterator[Piece]:
    """A sample, or lists of them, in each JSON record."""
    if reader.has_clock_times and any(DATE_NAME.search(label) for label in reader.labels if label != found["time"]):
        yield from wide(reader, fields, found)
        return
    decoder = RecordDecoder(fields)
    for columns, lines in reader.decoded(decoder.columns):
        yield decoder.readings(columns, lines.where), lines.share


def dated_cells(reader: Reader, wanted: Sequence[int], times: Sequence[int]) -> Iterator[Cells]:
    """A time of day is joined to its date, where that has a column of its own."""
    dates = [at for at, label in enumerate(reader.labels) if at not in wanted and DATE_NAME.search(label)]
    for cells in reader.cells([*wanted, *dates]):
        firsts = {at: str(cells.columns[at].drop_nulls().first()) for at in (*times, *dates)}
        parts = [at for at in dates if DATE_PART.fullmatch(firsts[at])][:1] or [
            at
            for name in ("year", "month", "day", "doy")
            for at in dates
            if plain_name(reader.labels[at]) == name and firsts[at].isdigit()
        ]
        for time in times if parts else ():
            if re.match(r"\d\d?:\d\d", firsts[time]):
                days = [texts(cells.columns[at]).str.replace(r" 00:00:00[.0]*$", "").forward_fill() for at in parts]
                cells.columns[time] = pl.select(
                    pl.concat_str(days, separator="-") + " " + texts(cells.columns[time])
                ).to_series()
        yield cells


def _readings(reader: Reader, fields: Fields, groups: Sequence[dict[str, int]]) -> Iterator[tuple[Cells, list[Batch]]]:
    """A batch for each group of columns, which gives each field's index among the labels."""
    numbers = Numbers(reader.place, fields.system.input.time_format, reader.labels[groups[0]["time"]] if groups else "")
    numeric = [at for indices in groups for field, at in indices.items() if field in fields.numbers]
    days = {indices["time"]: Days(reader, indices.get("stream")) for indices in groups}

    def batch_of(indices: dict[str, int]) -> Batch:
        columns, problems = dict[str, Any](), dict(cells.problems)
        for field, at in indices.items():
            if field not in fields.numbers:
                columns[field] = texts(cells.columns[at])
                continue
            (column, rows_by_unit), convert = split[at], fields.conversion(field, reader.labels[at])
            read = numbers.times if field == "time" else partial(numbers.values, name=field)
            columns[field] = values = read(column, problems=problems, convert=None if rows_by_unit else convert)
            for unit, rows in rows_by_unit.items():
                try:
                    values[rows] = ((fields.from_unit(field, unit) if unit else convert) or np.asarray)(values[rows])
                except InputError as error:
                    problems = dict.fromkeys(rows.tolist(), f'"{field}": {error}') | problems
            if field in fields.defaults:
                # A failed sensor must not pass for a signal that was left out.
                for row in np.flatnonzero(np.isnan(values) & column.is_not_null().to_numpy()).tolist():
                    problems.setdefault(row, f'"{field}" is {column[row]}, not a number')
        days[indices["time"]].add_to(columns["time"], cells)
        return fields.readings(columns, cells.positions, problems, cells.where)

    wanted = [at for indices in groups for at in indices.values()]
    for cells in dated_cells(reader, wanted, [indices["time"] for indices in groups]):
        split = {at: cell_units(cells.columns[at]) for at in numeric}
        numbers.look([column for column, _ in split.values()])
        yield cells, [batch_of(indices) for indices in groups]


def wide(reader: Reader, fields: Fields, found: dict[str, str]) -> Iterator[Piece]:
    indices = {field: reader.labels.index(found[field]) for field in fields.all if field in found}
    return ((batch, cells.share) for cells, (batch,) in _readings(reader, fields, [indices]))


def time_columns(labels: Sequence[str]) -> list[int]:
    return [at for at, label in enumerate(labels) if plain_name(split_unit(label)[0]) == "time"]


def with_one_time(labels: Sequence[str]) -> list[str]:
    later = time_columns(labels)[1:]
    return [label for at, label in enumerate(labels) if at not in later]


def simulink(reader: Reader, fields: Fields, found: dict[str, str]) -> Iterator[Piece]:
    """Each time column serves the signals to its right. Their readings are merged in order of time."""
    if "stream" in found:
        raise InputError(f'{reader.place}: several columns are named "time", which cannot go with "stream"')
    times, by_time = time_columns(reader.labels), dict[int, dict[str, int]]()
    for field, label in found.items():
        if field != "time":
            at = reader.labels.index(label)
            own = max((time for time in times if time < at), default=times[0])
            by_time.setdefault(own, {"time": own})[field] = at
    groups = [by_time[own] for own in sorted(by_time)]
    waiting: list[list[Batch]] = [[] for _ in groups]
    for cells, read in _readings(reader, fields, groups):
        reached = np.inf
        for indices, batch, batches in zip(groups, read, waiting, strict=True):
            # A shorter group ends in empty cells.
            used = np.any([cells.columns[at].is_not_null().to_numpy() for at in indices.values()], axis=0)
            batches.append(taken(batch, np.flatnonzero(used)))
            if cells.share < 1 and used[-1:].all():
                reached = min(reached, np.nanmax(batch.times, initial=-np.inf))
        ready = []
        for batches in waiting:
            later = [(batch.times >= reached) & (cells.share < 1) for batch in batches]
            ready += [taken(batch, np.flatnonzero(~rows)) for batch, rows in zip(batches, later, strict=True)]
            batches[:] = [
                taken(batch, np.flatnonzero(rows)) for batch, rows in zip(batches, later, strict=True) if rows.any()
            ]
        merged = joined(ready)
        yield taken(merged, np.argsort(merged.times, kind="stable")), cells.share


def matched_reader(
    file: File | Table, fields: Fields, suffices: Callable[[list[str], dict[str, str]], bool]
) -> tuple[Reader, dict[str, str]]:
    """With each field's label. `suffices` tells the header, from a line's labels and the fields among them."""

    def match(labels: list[str]) -> dict[str, str]:
        return fields.match(labels if "time" in fields.renamed else with_one_time(labels))

    def is_header(labels: list[str]) -> bool:
        try:
            return suffices(labels, match(labels))
        except InputError:
            # It names a field twice, which is reported below, with its line.
            return True

    reader = reader_of(file, is_header)
    try:
        found = match(reader.labels)
        for field, label in found.items():
            fields.conversion(field, label)
    except InputError as error:
        raise InputError(f"{reader.place}: {error}") from error
    return reader, found
