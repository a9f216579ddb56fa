"""A look at a trace whose columns and decisions no system describes yet."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.columns import Numbers, cell_units, texts
from stlwatch.monitor.inputs.formats.files import Source, opened
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.formats.readers import Reader
from stlwatch.monitor.inputs.layouts import wide
from stlwatch.monitor.inputs.layouts.long import long_roles
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import decision_name, plain_name
from stlwatch.signals import Signal
from stlwatch.system import System

NO_SYSTEM = System("a trace", 1.0, 1, (), (), None)
OWN_FIELDS = Fields(NO_SYSTEM).all
MOST_LISTED = 1000


def trace_signals(source: Source, system: System) -> list[Signal]:
    """The columns of numbers in a trace's opening, or a long one's readings. Only `system.input` is read."""
    columns, found, said = _opening(source, system)
    if roles := long_roles(list(columns), found):
        names, values = texts(columns[roles["name"]]), columns[roles["value"]]
        units = texts(columns[roles["unit"]]) if "unit" in roles else names.clear(len(names))
        firsts = (names.str.to_lowercase().is_first_distinct() & names.is_not_null()).arg_true().head(MOST_LISTED)
        offered = {
            f"{names[at]} [{units[at]}]" if units[at] else names[at]: values.filter(names == names[at])
            for at in firsts
            if plain_name(names[at]) != said
        }
    else:
        offered = {label: cells for label, cells in columns.items() if label and label not in found.values()}
    uses, signals = Counter(split_unit(label)[0] for label in offered), []
    for label, cells in offered.items():
        (name, unit), (numbers, written) = split_unit(label), cell_units(cells.drop_nulls().head(1000))
        if _is_numeric(numbers):
            signals.append(Signal(name if uses[name] == 1 else label, unit or next(iter(written), "")))
    return signals


def stream_column(source: Source, system: System) -> str | None:
    """Where times repeat and no column names the streams, the one with the fewest values that tells rows apart."""
    columns, found, _ = _opening(source, system)
    if "stream" in found or long_roles(list(columns), found):
        return None
    times = columns[found["time"]]
    if times.n_unique() > 0.9 * len(times):
        return None
    counts = {label: column.n_unique() for label, column in columns.items() if label not in ("", *found.values())}
    for label in sorted(counts, key=counts.__getitem__):
        has_fractions = texts(columns[label].head(1000)).str.contains(r"^-?\d+[.,]\d*[1-9]$").any()
        apart = pl.DataFrame({"time": times, "stream": columns[label]}).n_unique() >= 0.99 * len(times)
        if apart and not has_fractions and counts[label] <= len(times) / 4:
            return label
    return None


def recorded_decisions(recordings: Recordings, system: System, most: int) -> list[str]:
    """Every one, however late, from their column or else from a long trace's readings."""
    decisions: dict[str, str] = {}
    for source in (recordings.source(system, name) for name in recordings.parts):
        will_read_twice(source)
        with _surveyed(source, system) as (reader, found, said):
            roles = found if "decision" in found else long_roles(reader.labels, found) or {}
            chosen = ("time", "decision") if "decision" in found else ("time", "value", "name")
            wanted = [reader.labels.index(roles[role]) for role in chosen if roles]
            for cells in reader.cells(wanted) if wanted else ():
                values, *names = (texts(cells.columns[at]) for at in wanted[1:])
                for column in names:
                    spellings = [name for name in column.drop_nulls().unique() if plain_name(name) == said]
                    values = values.filter(column.is_in(spellings))
                for name in filter(None, map(decision_name, values.drop_nulls().unique(maintain_order=True))):
                    decisions.setdefault(name.casefold(), name)
                    if len(decisions) > most:
                        raise InputError(
                            f'{reader.place}: its decision column has over {most:,} values, such as "{name}"'
                        )
    return list(decisions.values())


@contextmanager
def _surveyed(source: Source, system: System) -> Iterator[tuple[Reader, dict[str, str], str]]:
    """Its reader, the labels that it has for time, stream and decision, and the decision's name among readings."""
    own = {field: name for field, name in system.input.columns.items() if field.lower() in OWN_FIELDS}
    fields = Fields(NO_SYSTEM, own)
    with opened(source) as file:
        reader, found = wide.matched_reader(
            file, fields, lambda labels, found: sum(map(bool, labels)) > 1 and "time" in found
        )
        elsewhere = ["decision"] if long_roles(reader.labels, found) else []
        if lacking := [field for field in fields.lacking(found) if field not in elsewhere]:
            raise fields.no_column(reader.place, lacking, reader.labels)
        yield reader, found, "" if "decision" in found else plain_name(fields.sources["decision"])


def _opening(source: Source, system: System) -> tuple[dict[str, pl.Series], dict[str, str], str]:
    with _surveyed(source, system) as (reader, found, said):
        if (cells := next(reader.cells(range(len(reader.labels))), None)) is None:
            raise InputError(f"{reader.place} has no records")
    return (
        {label: cells.columns[reader.labels.index(label)] for label in wide.with_one_time(reader.labels)},
        found,
        said,
    )


def _is_numeric(cells: pl.Series) -> bool:
    """Are most of them numbers, with either decimal mark? A date such as 31.01.2027 is none."""
    filled = texts(cells).str.replace(r"^\d\d?\.\d\d?\.\d+$", "date").str.replace_all(r"[\s,.']", "")
    return bool(2 * np.isfinite(Numbers("").values(filled, "", {}, None)).sum() > len(filled))
