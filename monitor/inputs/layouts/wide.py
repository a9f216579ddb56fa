"""From a table with a column per signal to readings: batches with NaN wherever a row has no value for a signal."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.batches import Piece, joined, taken
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.columns import Numbers, texts
from stlwatch.monitor.inputs.formats.files import File
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.formats.readers import Cells, JsonReader, Reader, reader_of
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import plain_name


def records(reader: JsonReader, fields: Fields) -> Iterator[Piece]:
    """A sample, or lists of them, in each JSON record."""
    decoder = RecordDecoder(fields)
    for columns, lines in reader.decoded(decoder.columns):
        yield decoder.readings(columns, lines.where), lines.share


class Wide:
    """A column for each field."""

    def __init__(self, reader: Reader, fields: Fields, indices: dict[str, int]) -> None:
        self._fields, self._indices = fields, indices
        self._conversions = {field: fields.conversion(field, reader.labels[at]) for field, at in indices.items()}

    def readings(self, cells: Cells, numbers: Numbers) -> Batch:
        columns, problems = dict[str, Any](), dict(cells.problems)
        for field, at in self._indices.items():
            column, convert = cells.columns[at], self._conversions[field]
            if field == "time":
                columns[field] = numbers.times(column, problems, convert)
            elif field in self._fields.numbers:
                columns[field] = values = numbers.values(column, field, problems, convert)
                if field in self._fields.defaults:
                    # A failed sensor must not pass for a signal that was left out.
                    for row in np.flatnonzero(np.isnan(values) & column.is_not_null().to_numpy()).tolist():
                        problems.setdefault(row, f'"{field}" is {column[row]}, not a number')
            else:
                columns[field] = texts(column)
        return self._fields.readings(columns, cells.positions, problems, cells.where)


def _looked_at(reader: Reader, fields: Fields, groups: Sequence[dict[str, int]]) -> Iterator[tuple[Cells, Numbers]]:
    numbers = Numbers(reader.place)
    numeric = [at for indices in groups for field, at in indices.items() if field in fields.numbers]
    for cells in reader.cells([at for indices in groups for at in indices.values()]):
        numbers.look([cells.columns[at] for at in numeric])
        yield cells, numbers


def wide(reader: Reader, fields: Fields, found: dict[str, str]) -> Iterator[Piece]:
    indices = {field: reader.labels.index(found[field]) for field in fields.all if field in found}
    layout = Wide(reader, fields, indices)
    for cells, numbers in _looked_at(reader, fields, [indices]):
        yield layout.readings(cells, numbers), cells.share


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
    layouts = [Wide(reader, fields, indices) for indices in groups]
    waiting: list[list[Batch]] = [[] for _ in groups]
    for cells, numbers in _looked_at(reader, fields, groups):
        reached = np.inf
        for indices, layout, batches in zip(groups, layouts, waiting, strict=True):
            batch = layout.readings(cells, numbers)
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
    file: File, fields: Fields, suffices: Callable[[list[str], dict[str, str]], bool]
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
