"""Long format: a reading on each row, as time, name, value and perhaps unit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.batches import Piece, is_sound, joined, peeked, taken
from stlwatch.monitor.inputs.fields import ROLES, Fields, first_named, shown
from stlwatch.monitor.inputs.formats.columns import Numbers, texts
from stlwatch.monitor.inputs.formats.readers import Cells, Reader
from stlwatch.monitor.inputs.layouts.days import Days
from stlwatch.monitor.inputs.layouts.wide import dated_cells
from stlwatch.monitor.inputs.period import OPENING_ROWS, steps_within
from stlwatch.signals import LARGEST_VALUE

MOST_SORTED = 50_000_000
MOST_NAMES = 100_000
NAMES_SHOWN = 10
VALUES_AT_ONCE = 1 << 21
UNUSED = -1


def long_roles(labels: Sequence[str], found: Mapping[str, str]) -> dict[str, str] | None:
    """The label of each role, if these are those of a long table. `found` has the fields that are columns."""
    free = [label for label in labels if label not in (found.get("time"), found.get("stream"))]
    roles = {role: first_named(options, free) for role, options in ROLES.items()}
    roles |= {field: found.get(field) for field in ("time", "stream", "decision")}
    return (
        {role: label for role, label in roles.items() if label}
        if roles["time"] and roles["name"] and roles["value"]
        else None
    )


class Long:
    """Until they are in order, readings are kept narrow: a row's two values are its field's index and its number."""

    def __init__(self, reader: Reader, fields: Fields, roles: Mapping[str, str], notes: list[str]) -> None:
        self._reader, self._fields, self._notes = reader, fields, notes
        self._at = {role: reader.labels.index(label) for role, label in roles.items()}
        self._numbers = Numbers(reader.place, fields.system.input.time_format, roles["time"])
        self._days = Days(reader, self._at.get("stream"))
        self._names: dict[str, str] = {}
        self._found: dict[str, str] = {}

    def readings(self) -> Iterator[Piece]:
        narrow = (
            (self._narrow(cells), cells.share)
            for cells in dated_cells(self._reader, list(self._at.values()), [self._at["time"]])
        )
        opening, pieces = peeked(narrow, OPENING_ROWS)
        if opening and self._needs_sorting(opening):
            pieces = self._sorted(pieces)
        size, before = max(1024, VALUES_AT_ONCE // (1 + len(self._fields.signals))), 0.0
        for whole, share in pieces:
            parts = whole.parts(size)
            shares = np.linspace(before, share, len(parts) + 1)[1:].tolist()
            yield from zip(map(self._widened, parts), shares, strict=True)
            before = share
        self._check_names()
        if skipped := [name for name in self._names.values() if name not in self._found.values()]:
            more = f" and {len(skipped) - NAMES_SHOWN:,} more" if len(skipped) > NAMES_SHOWN else ""
            listed = ", ".join(map(shown, skipped[:NAMES_SHOWN]))
            self._notes.append(f"skipped the readings whose names are no signal: {listed}{more}")

    def _check_names(self) -> None:
        if lacking := [
            field for field in self._fields.lacking(self._found) if field not in self._at.keys() - ROLES.keys()
        ]:
            raise self._fields.no_column(self._reader.place, lacking, list(self._names.values()), "reading")

    def _narrow(self, cells: Cells) -> Batch:
        fields, columns = self._fields, {role: cells.columns[at] for role, at in self._at.items()}
        names, wanted = texts(columns["name"]), [*fields.signals, "decision"]
        indices = self._indices(names, wanted)
        index = names.replace_strict(indices, default=UNUSED, return_dtype=pl.Int64).fill_null(UNUSED).to_numpy()
        problems = dict(cells.problems)
        is_number = pl.Series((index != UNUSED) & (index < len(fields.signals)))
        numeric = columns["value"].set(~is_number, None)
        self._numbers.look([numeric, columns["time"]])
        values = self._numbers.values(numeric, "value", problems, None)
        for row in np.flatnonzero(np.abs(values) > LARGEST_VALUE).tolist():
            problems.setdefault(row, f'"value" is {values[row]}; it must be finite, within ±3e38')
        units = texts(columns["unit"]).fill_null("") if "unit" in columns else pl.repeat("", len(index), eager=True)
        kinds = pl.DataFrame({"name": names, "unit": units}).filter(is_number).unique(maintain_order=True)
        for name, unit in kinds.iter_rows():
            if convert := fields.conversion(wanted[indices[name]], name, unit):
                rows = ((names == name) & (units == unit)).fill_null(False).to_numpy()
                values[rows] = convert(values[rows])
        times = self._numbers.times(
            columns["time"], problems, fields.conversion("time", self._reader.labels[self._at["time"]])
        )
        self._days.add_to(times, cells)
        own = {"time": pl.Series(times)} | ({"stream": texts(columns["stream"])} if "stream" in columns else {})
        if "decision" in columns:
            own["decision"] = texts(columns["decision"])
        elif "decision" in self._found:
            own["decision"] = texts(columns["value"]).set(pl.Series(index != len(fields.signals)), None)
        batch = fields.readings(own, cells.positions, problems, cells.where, np.column_stack([index, values]))
        used = (index != UNUSED) | ~is_sound(batch)
        return batch if used.all() else taken(batch, np.flatnonzero(used))

    def _indices(self, names: pl.Series, wanted: list[str]) -> dict[str, int]:
        """For each spelling of a wanted field's name, its place in `wanted`."""
        spellings = names.drop_nulls().unique(maintain_order=True).to_list()
        for name in spellings:
            self._names.setdefault(name.casefold(), name)
        if len(self._names) > MOST_NAMES:
            raise InputError(f"{self._reader.place}: its readings have over {MOST_NAMES:,} names; keep those in use")
        self._found = self._fields.match(self._names.values())
        places = {name.casefold(): wanted.index(field) for field, name in self._found.items() if field in wanted}
        return {name: places[name.casefold()] for name in spellings if name.casefold() in places}

    def _needs_sorting(self, opening: Batch) -> bool:
        """Is one signal after another, as a melted table has them?"""
        sound = taken(opening, np.flatnonzero(is_sound(opening)))
        index = sound.values[:, 0].astype(np.int64)
        present = {self._fields.signals[at] for at in np.unique(index).tolist() if at < len(self._fields.signals)}
        back_in_stream = (steps_within(sound.streams, sound.times) < 0).sum()
        back_in_signal = (steps_within(sound.streams * (len(self._fields.signals) + 1) + index, sound.times) < 0).sum()
        return not present >= set(self._fields.required[1:]) or bool(back_in_stream and not back_in_signal)

    def _sorted(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        batches: list[Batch] = []
        for batch, _ in pieces:
            batches.append(batch)
            if sum(map(len, batches)) > MOST_SORTED:
                raise InputError(
                    f"{self._reader.place}: over {MOST_SORTED:,} readings are out of order; sort them by time"
                )
        self._check_names()
        whole = joined(batches)
        batches.clear()
        yield taken(whole, np.argsort(whole.times, kind="stable")), 1.0

    def _widened(self, batch: Batch) -> Batch:
        width = len(self._fields.signals)
        index = batch.values[:, 0].astype(np.int64)
        rows = np.flatnonzero((index != UNUSED) & (index < width))
        values = np.full((len(batch), width), np.nan)
        values[rows, index[rows]] = batch.values[rows, 1]
        return replace(batch, values=values)
