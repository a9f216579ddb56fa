"""A look at a trace, with no system."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.adapters import layouts, tracks
from stlwatch.monitor.adapters.cells import Numbers, texts
from stlwatch.monitor.adapters.fields import Fields
from stlwatch.monitor.adapters.files import opened
from stlwatch.monitor.adapters.long import long_roles
from stlwatch.monitor.adapters.pace import is_regular, rises
from stlwatch.monitor.adapters.sheets import Cells, Sheet, sheet_of
from stlwatch.monitor.adapters.times import scale_epochs
from stlwatch.monitor.adapters.units import split_unit
from stlwatch.simulators.system import System

NO_SYSTEM = System("a trace", 1.0, 1, (), (), None)
NO_FIELDS = Fields(NO_SYSTEM)
MOST_LISTED = 1000


@dataclass(frozen=True, slots=True)
class TraceColumn:
    name: str
    unit: str = ""
    numeric: bool = True


def trace_columns(path: Path, renamed: Mapping[str, str] | None = None) -> list[TraceColumn]:
    """What a trace's opening offers, a long one's readings included. Time, stream and decision go by those names."""
    with opened(path) as file:
        sheet, found, cells = _opening(sheet_of(file, _has_time), renamed)
    columns = {label: cells.columns[at] for at, label in reversed(list(enumerate(sheet.labels)))}
    own = [TraceColumn(field, "s" * (field == "time"), field == "time") for field in NO_FIELDS.all if field in found]
    if roles := long_roles(sheet.labels, found):
        names, values = texts(columns[roles["name"]]), columns[roles["value"]]
        units = texts(columns[roles["unit"]]) if "unit" in roles else names.clear(len(names))
        firsts = (names.str.to_lowercase().is_first_distinct() & names.is_not_null()).arg_true().head(MOST_LISTED)
        offered = {
            f"{names[at]} [{units[at]}]" if units[at] else names[at]: values.filter(names == names[at]) for at in firsts
        }
    else:
        labels = layouts.with_one_time(sheet.labels)
        offered = {label: columns[label] for label in labels if label and label not in found.values()}
    uses = Counter(split_unit(label)[0] for label in offered)
    listed = [TraceColumn(*split_unit(label), _is_numeric(values, sheet.place)) for label, values in offered.items()]
    return own + [
        column if uses[column.name] == 1 else replace(column, name=label)
        for label, column in zip(offered, listed, strict=True)
    ]


def trace_period(path: Path, renamed: Mapping[str, str] | None = None) -> float:
    """The usual seconds between a stream's rows in a trace's opening; in a long trace, between a signal's."""
    with opened(path) as file:
        sheet, found, cells = _opening(sheet_of(file, _has_time), renamed)
    if "time" not in found:
        raise _fields(renamed).no_column(sheet.place, ["time"], sheet.labels)
    numbers, column = Numbers(sheet.place), cells.columns[sheet.labels.index(found["time"])]
    numbers.look(list(cells.columns.values()))
    problems: dict[int, str] = {}
    times = numbers.times(column, problems, _fields(renamed).conversion("time", found["time"]))
    scale_epochs(times)
    roles = long_roles(sheet.labels, found) or tracks.track_columns(sheet.labels, {}) or found
    keys = [texts(cells.columns[sheet.labels.index(roles[role])]) for role in ("stream", "name") if role in roles]
    groups = (
        pl.DataFrame({str(at): key for at, key in enumerate(keys)}).hash_rows()
        if keys
        else pl.zeros(len(times), pl.UInt64, eager=True)
    )
    sound = np.isfinite(times)
    if not len(steps := rises(groups.to_numpy()[sound], times[sound])):
        for row, problem in problems.items():
            raise InputError(f"{cells.where(int(cells.positions[row]))}: {problem}")
        raise InputError(f"{sheet.place}: no stream has two rising times, so the period cannot be told; state it")
    usual = np.median(steps)
    if is_regular(steps):
        return float(f"{steps[np.abs(steps / usual - 1) < 0.01].mean():.5g}")
    return float(f"{steps[steps < 2.5 * usual].mean():.2g}")


def _fields(renamed: Mapping[str, str] | None) -> Fields:
    return Fields(NO_SYSTEM, {field: name for field, name in (renamed or {}).items() if field.lower() in NO_FIELDS.all})


def _has_time(labels: list[str]) -> bool:
    try:
        return sum(map(bool, labels)) > 1 and "time" in NO_FIELDS.match(layouts.with_one_time(labels))
    except InputError:
        return True


def _opening(sheet: Sheet, renamed: Mapping[str, str] | None) -> tuple[Sheet, dict[str, str], Cells]:
    if not sheet.labels or (cells := next(sheet.cells(range(len(sheet.labels))), None)) is None:
        raise InputError(f"{sheet.place} has no records")
    return sheet, layouts.matched(sheet, _fields(renamed)), cells


def _is_numeric(cells: pl.Series, place: str) -> bool:
    """Are most of them numbers, with either decimal mark?"""
    filled = texts(cells.drop_nulls().head(1000)).str.replace_all(r"[\s,.']", "")
    return bool(2 * np.isfinite(Numbers(place).values(filled, "", {}, None)).sum() > len(filled))
