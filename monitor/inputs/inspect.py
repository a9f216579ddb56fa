"""A look at a trace, with no system."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.columns import Numbers, texts
from stlwatch.monitor.inputs.formats.files import opened
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.formats.readers import Cells, Reader
from stlwatch.monitor.inputs.layouts import aircraft, wide
from stlwatch.monitor.inputs.layouts.long import long_roles
from stlwatch.monitor.inputs.pace import period_of, rises
from stlwatch.monitor.inputs.timestamps import scale_epochs
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import plain_name
from stlwatch.system import System

NO_SYSTEM = System("a trace", 1.0, 1, (), (), None)
OWN_FIELDS = Fields(NO_SYSTEM).all
MOST_LISTED = 1000
MOST_DECISIONS = 1000


@dataclass(frozen=True, slots=True)
class TraceColumn:
    name: str
    unit: str = ""
    numeric: bool = True


def trace_columns(path: Path, renamed: Mapping[str, str] | None = None) -> list[TraceColumn]:
    """What a trace's opening offers, a long one's readings included. Time, stream and decision go by those names."""
    reader, fields, found, cells = _opening(path, renamed)
    columns = {label: cells.columns[at] for at, label in reversed(list(enumerate(reader.labels)))}
    own = [TraceColumn(field, "s" * (field == "time"), field == "time") for field in OWN_FIELDS if field in found]
    if roles := long_roles(reader.labels, found):
        names, values = texts(columns[roles["name"]]), columns[roles["value"]]
        units = texts(columns[roles["unit"]]) if "unit" in roles else names.clear(len(names))
        firsts = (names.str.to_lowercase().is_first_distinct() & names.is_not_null()).arg_true().head(MOST_LISTED)
        said = "" if "decision" in found else plain_name(fields.sources["decision"])
        offered = {}
        for at in firsts:
            label = f"{names[at]} [{units[at]}]" if units[at] else names[at]
            offered["decision" if plain_name(names[at]) == said else label] = values.filter(names == names[at])
    else:
        labels = wide.with_one_time(reader.labels)
        offered = {label: columns[label] for label in labels if label and label not in found.values()}
    uses = Counter(split_unit(label)[0] for label in offered)
    listed = [TraceColumn(*split_unit(label), _is_numeric(values, reader.place)) for label, values in offered.items()]
    return own + [
        column if uses[column.name] == 1 else replace(column, name=label)
        for label, column in zip(offered, listed, strict=True)
    ]


def trace_period(path: Path, renamed: Mapping[str, str] | None = None) -> float:
    """The usual seconds between a stream's rows in a trace's opening; in a long trace, between a signal's."""
    reader, fields, found, cells = _opening(path, renamed)
    if "time" not in found:
        raise fields.no_column(reader.place, ["time"], reader.labels)
    numbers, column = Numbers(reader.place), cells.columns[reader.labels.index(found["time"])]
    numbers.look(list(cells.columns.values()))
    problems: dict[int, str] = {}
    times = numbers.times(column, problems, fields.conversion("time", found["time"]))
    scale_epochs(times)
    roles = long_roles(reader.labels, found) or aircraft.track_columns(reader.labels, {}) or found
    keys = [texts(cells.columns[reader.labels.index(roles[role])]) for role in ("stream", "name") if role in roles]
    groups = (
        pl.DataFrame({str(at): key for at, key in enumerate(keys)}).hash_rows()
        if keys
        else pl.zeros(len(times), pl.UInt64, eager=True)
    )
    sound = np.isfinite(times)
    if not len(steps := rises(groups.to_numpy()[sound], times[sound])):
        for row, problem in problems.items():
            raise InputError(f"{cells.where(int(cells.positions[row]))}: {problem}")
        raise InputError(f"{reader.place}: no stream has two rising times, so the period cannot be told; state it")
    return period_of(steps)


def stream_column(path: Path, renamed: Mapping[str, str]) -> str | None:
    """Where times repeat and no column names the streams, the one with the fewest values that tells rows apart."""
    reader, _, found, cells = _opening(path, renamed)
    if "stream" in found or "time" not in found or long_roles(reader.labels, found):
        return None
    times = cells.columns[reader.labels.index(found["time"])]
    if times.n_unique() > 0.9 * len(times):
        return None
    others = {label: cells.columns[at] for at, label in enumerate(reader.labels) if label not in ("", *found.values())}
    counts = {label: column.n_unique() for label, column in others.items()}
    for label in sorted(counts, key=counts.__getitem__):
        column = others[label]
        has_fractions = texts(column.head(1000)).str.contains(r"^-?\d+[.,]\d*[1-9]$").any()
        apart = pl.DataFrame({"time": times, "stream": column}).n_unique() >= 0.99 * len(times)
        if apart and not has_fractions and counts[label] <= len(times) / 4:
            return label
    return None


@contextmanager
def surveyed(path: Path, renamed: Mapping[str, str] | None) -> Iterator[tuple[Reader, Fields, dict[str, str]]]:
    """Its reader, and the labels that it has for time, stream and decision."""
    fields = Fields(NO_SYSTEM, {field: name for field, name in (renamed or {}).items() if field.lower() in OWN_FIELDS})
    with opened(path) as file:
        reader, found = wide.matched_reader(
            file, fields, lambda labels, found: sum(map(bool, labels)) > 1 and "time" in found
        )
        yield reader, fields, found


def _opening(path: Path, renamed: Mapping[str, str] | None) -> tuple[Reader, Fields, dict[str, str], Cells]:
    with surveyed(path, renamed) as (reader, fields, found):
        if not reader.labels or (cells := next(reader.cells(range(len(reader.labels))), None)) is None:
            raise InputError(f"{reader.place} has no records")
    return reader, fields, found, cells


def _is_numeric(cells: pl.Series, place: str) -> bool:
    """Are most of them numbers, with either decimal mark?"""
    filled = texts(cells.drop_nulls().head(1000)).str.replace_all(r"[\s,.']", "")
    return bool(2 * np.isfinite(Numbers(place).values(filled, "", {}, None)).sum() > len(filled))


def recorded_decisions(path: Path, system: System, renamed: Mapping[str, str]) -> list[str]:
    will_read_twice(path)
    fields = Fields(system, renamed)
    names: set[str] = set()
    with opened(path) as file:
        reader, found = wide.matched_reader(
            file, fields, lambda labels, found: "decision" in found or bool(long_roles(labels, found))
        )
        for text in decision_texts(reader, fields, found):
            names.add(text)
            if len(names) > MOST_DECISIONS:
                label = fields.sources["decision"]
                raise InputError(f'{reader.place}: "{label}" has over {MOST_DECISIONS:,} values; read it as a signal')
    if not names and "decision" not in found:
        raise fields.no_column(reader.place, ["decision"], reader.labels)
    return sorted(names)


def decision_texts(reader: Reader, fields: Fields, found: Mapping[str, str]) -> Iterator[str]:
    """From their column, or else from a long trace's readings. Each comes once for a piece of the file."""
    if "decision" in found:
        labels = [found["decision"]]
    elif roles := long_roles(reader.labels, found):
        labels = [roles["value"], roles["name"]]
    else:
        return
    wanted = [reader.labels.index(label) for label in labels]
    for cells in reader.cells(wanted):
        said, *names = (texts(cells.columns[at]) for at in wanted)
        if names:
            source = plain_name(fields.sources["decision"])
            spellings = [name for name in names[0].drop_nulls().unique() if plain_name(name) == source]
            said = said.filter(names[0].is_in(spellings))
        yield from said.drop_nulls().unique(maintain_order=True)
