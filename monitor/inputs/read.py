"""A recording in any format and layout, read a piece at a time."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.files import Source, Table, name_of, opened
from stlwatch.monitor.inputs.formats.readers import JsonReader
from stlwatch.monitor.inputs.layouts import aircraft, wide
from stlwatch.monitor.inputs.layouts.long import Long, long_roles
from stlwatch.monitor.inputs.period import period_of, refuse_disguised_dates, rises
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.system import System


def read_trace(
    source: Source, system: System, notes: list[str] | None = None, units: dict[str, str] | None = None
) -> Iterator[Piece]:
    """Readings as they stand; the next piece is read meanwhile. `notes` get what was done, and `units` are as `Fields`
    keeps them. `-` is standard input."""
    pieces = _pieces(source, system, [] if notes is None else notes, {} if units is None else units, system.period)
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next, pieces, None)
        while piece := ahead.result():
            ahead = thread.submit(next, pieces, None)
            if len(piece[0]):
                yield piece


def trace_period(source: Source, system: System) -> float:
    """The usual seconds between a stream's readings in a trace's opening, for the signal that is read most often."""
    if isinstance(source, Table) and not source.has_times:
        return system.period
    with closing(_pieces(source, system, [], {}, None)) as pieces:
        batch = next((batch for batch, _ in pieces if len(batch)), None)
    if batch is not None:
        timed = np.isfinite(batch.times)
        masks = {present.tobytes(): present & timed for present in ~np.isnan(batch.values.T)}
        for choices in (masks.values(), [timed]):
            steps = [rises(batch.streams[rows], batch.times[rows]) for rows in choices]
            if periods := [period_of(each) for each in steps if 2 * len(each) >= max(1, *map(len, steps))]:
                return min(periods)
        for row, problem in batch.problems.items():
            raise InputError(f"{batch.where(row)}: {problem}")
    if isinstance(source, Table):
        return system.period
    raise InputError(f"{name_of(source)}: no stream has two rising times, so the period cannot be told; state it")


def _pieces(
    source: Source, system: System, notes: list[str], units: dict[str, str], period: float | None
) -> Generator[Piece, None, None]:
    may_pair, renamed = aircraft.reads_encounters(system), system.input.columns
    for_tracks = may_pair and bool(renamed.keys() & ({"aircraft", *aircraft.NAMES} - {"stream", "time"}))
    fields = Fields(system, {} if for_tracks else renamed, units)

    def suffices(labels: list[str], found: dict[str, str]) -> bool:
        is_tracks = may_pair and not for_tracks and aircraft.track_columns(labels, renamed)
        return bool(not fields.lacking(found) or long_roles(labels, found) or is_tracks)

    def checked(pieces: Iterator[Piece]) -> Iterator[Piece]:
        states_time = split_unit(found.get("time", ""))[1] or split_unit(fields.sources["time"])[1]
        for at, (batch, share) in enumerate(pieces):
            if not (at or states_time or system.input.time_format):
                refuse_disguised_dates(batch, period)
            yield batch, share

    with opened(source) as file:
        reader, found = wide.matched_reader(file, fields, suffices)
        lacking = fields.lacking(found)
        if lacking and may_pair and (columns := aircraft.track_columns(reader.labels, renamed)):
            yield from aircraft.read_tracks(reader, system, columns, notes)
            return
        if lacking and (roles := long_roles(reader.labels, found)) and ("stream" in roles or "stream" not in lacking):
            readings = Long(reader, fields, roles, notes).readings()
        elif lacking and reader.labels:
            raise fields.no_column(reader.place, lacking, reader.labels)
        elif isinstance(reader, JsonReader):
            readings = wide.records(reader, fields, found)
        elif len(wide.time_columns(reader.labels)) > 1 and "time" not in fields.renamed:
            readings = wide.simulink(reader, fields, found)
        else:
            readings = wide.wide(reader, fields, found)
        yield from checked(readings)
    if fields.converted:
        notes.insert(0, f"converted {', '.join(fields.converted.values())}")
