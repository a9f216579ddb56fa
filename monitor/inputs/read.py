"""Recordings in any format and layout, read a piece at a time."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.files import opened
from stlwatch.monitor.inputs.formats.readers import JsonReader
from stlwatch.monitor.inputs.inspect import TraceColumn, trace_columns, trace_period
from stlwatch.monitor.inputs.layouts import aircraft, wide
from stlwatch.monitor.inputs.layouts.long import Long, long_roles
from stlwatch.monitor.inputs.resampling import Findings, resampled
from stlwatch.system import System

__all__ = ["Findings", "Piece", "TraceColumn", "read_trace", "trace_columns", "trace_period"]


def read_trace(
    path: Path, system: System, renamed: Mapping[str, str] | None = None, findings: Findings | None = None
) -> Iterator[Piece]:
    """Samples on the system's period. `-` is standard input. The next piece is read while the caller works."""
    pieces = _pieces(path, system, renamed or {}, findings or Findings())
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next, pieces, None)
        while piece := ahead.result():
            ahead = thread.submit(next, pieces, None)
            if len(piece[0]):
                yield piece


def _pieces(path: Path, system: System, renamed: Mapping[str, str], findings: Findings) -> Iterator[Piece]:
    may_pair = aircraft.reads_encounters(system)
    for_tracks = may_pair and bool(renamed.keys() & ({"aircraft", *aircraft.NAMES} - {"stream", "time"}))
    fields = Fields(system, {} if for_tracks else renamed)

    def suffices(labels: list[str], found: dict[str, str]) -> bool:
        is_tracks = may_pair and not for_tracks and aircraft.track_columns(labels, renamed)
        return bool(not fields.lacking(found) or long_roles(labels, found) or is_tracks)

    with opened(path) as file:
        reader, found = wide.matched_reader(file, fields, suffices)
        lacking, sparse = fields.lacking(found), False
        if lacking and may_pair and (columns := aircraft.track_columns(reader.labels, renamed)):
            yield from aircraft.read_tracks(reader, system, columns, findings.notes)
            return
        if lacking and (roles := long_roles(reader.labels, found)) and ("stream" in roles or "stream" not in lacking):
            readings, sparse = Long(reader, fields, roles, findings.notes).readings(), True
        elif lacking and reader.labels:
            raise fields.no_column(reader.place, lacking, reader.labels)
        elif isinstance(reader, JsonReader):
            readings = wide.records(reader, fields)
        elif len(wide.time_columns(reader.labels)) > 1 and "time" not in fields.renamed:
            readings, sparse = wide.simulink(reader, fields, found), True
        else:
            readings = wide.wide(reader, fields, found)
        yield from resampled(readings, fields, sparse, findings)
    if fields.converted:
        findings.notes.insert(0, f"converted {', '.join(fields.converted.values())}")
