"""A sample of a trace that no system describes yet."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.adapters import layouts
from stlwatch.monitor.adapters.cells import texts
from stlwatch.monitor.adapters.fields import Fields
from stlwatch.monitor.adapters.files import opened
from stlwatch.monitor.adapters.long import long_roles
from stlwatch.monitor.adapters.rows import is_sound, peeked
from stlwatch.monitor.adapters.sheets import sheet_of
from stlwatch.monitor.adapters.traces import read_trace, trace_columns, trace_period
from stlwatch.signals import LARGEST_VALUE, Signal
from stlwatch.simulators.custom.spec import MAX_DECISIONS, RESERVED_NAMES, quoted
from stlwatch.simulators.custom.starting.sample import Sample
from stlwatch.simulators.system import System

ROWS = 100_000
ROW_NUMBERS = re.compile(r"(?i)unnamed: \d+|index|__index_level_\d+__")
"""What data frames call the column that counts their rows."""


def sample_trace(path: Path, renamed: Mapping[str, str]) -> tuple[Sample, dict[str, str]]:
    """Also gives `renamed`, with the column that names the streams if the trace needs one and it can be told."""
    if unknown := [field for field in renamed if field.lower() not in RESERVED_NAMES]:
        raise InputError(f'--column names "{unknown[0]}"; here it maps only {", ".join(RESERVED_NAMES)}')
    renamed = {field.lower(): name for field, name in renamed.items()}
    decisions, stream = _look(path, renamed)
    renamed |= {"stream": stream} if stream else {}
    period = trace_period(path, renamed)
    signals = tuple(
        Signal(column.name, column.unit)
        for column in trace_columns(path, renamed)
        if column.numeric and column.name.casefold() not in RESERVED_NAMES and not ROW_NUMBERS.fullmatch(column.name)
    )
    if not signals:
        raise InputError(f"{path} has no column of numbers to take as a signal")
    batch, _ = peeked(read_trace(path, System("a trace", period, 1, signals, decisions, None), renamed), ROWS)
    if batch is None:
        raise InputError(f"{path} has no records")
    rows = np.flatnonzero(is_sound(batch) & (np.abs(batch.values) <= LARGEST_VALUE).all(axis=1))
    if not len(rows):
        reason = batch.problems.get(0, "a value is not finite")
        raise InputError(f"no record could be used; the first is {batch.where(0)}: {reason}")
    rows = rows[np.argsort(batch.streams[rows], kind="stable")]
    opens = np.diff(batch.streams[rows], prepend=-2) != 0
    breaks = opens | (np.abs(np.diff(batch.times[rows], prepend=0) / period - 1) > 0.5)
    ages = np.arange(len(rows)) - np.maximum.accumulate(np.where(breaks, np.arange(len(rows)), 0))

    recorded = batch.reported[rows]
    # Most streams' first decision; where they differ, the commonest of all.
    firsts, overall = (np.bincount(recorded[some & (recorded >= 0)], minlength=1) for some in (opens, True))
    usual_first = (firsts if 2 * firsts.max() > firsts.sum() else overall).argmax()
    order = sorted(range(len(decisions)), key=lambda at: at != usual_first)
    recorded = np.array([*np.argsort(order), -1])[np.where(recorded >= 0, recorded, -1)]
    return Sample(signals, period, tuple(decisions[at] for at in order), batch.values[rows], recorded, ages), renamed


def _look(path: Path, renamed: Mapping[str, str]) -> tuple[tuple[str, ...], str | None]:
    """Every decision that the trace records, however late, and a column that must be its streams' names."""
    fields = Fields(System("a trace", 1.0, 1, (), (), None), renamed)

    def has_time(labels: list[str]) -> bool:
        with suppress(InputError):
            return sum(map(bool, labels)) > 1 and "time" in fields.match(layouts.with_one_time(labels))
        return True

    decisions: dict[str, str] = {}
    stream = None
    with opened(path) as file:
        sheet = sheet_of(file, has_time)
        found = layouts.matched(sheet, fields)
        if lacking := fields.lacking(found):
            raise fields.no_column(sheet.place, lacking, sheet.labels)
        roles = long_roles(sheet.labels, found)
        seeks_stream = not roles and "stream" not in found
        wanted = sheet.labels if roles or seeks_stream else [found.get("decision", found["time"])]
        indices = {label: sheet.labels.index(label) for label in wanted}
        for number, cells in enumerate(sheet.cells(list(indices.values()))):
            columns = {label: cells.columns[at] for label, at in indices.items()}
            if number == 0 and seeks_stream:
                others = {label: column for label, column in columns.items() if label and label not in found.values()}
                stream = _stream_column(columns[found["time"]], others)
            if "decision" in found:
                said = texts(columns[found["decision"]])
            elif roles:
                said = texts(columns[roles["value"]]).filter(
                    texts(columns[roles["name"]]).str.to_lowercase() == "decision"
                )
            else:
                break
            for text in said.drop_nulls().unique(maintain_order=True).head(10 * MAX_DECISIONS):
                if name := re.sub(r"^(-?\d+)[.,]0+$", r"\1", text.strip()):
                    decisions.setdefault(name.casefold(), name)
            if len(decisions) > MAX_DECISIONS:
                some = quoted(list(decisions.values())[:3])
                raise InputError(f"{path}: its decision column has over {MAX_DECISIONS} values, such as {some}")
    return tuple(decisions.values()), stream


def _stream_column(times: pl.Series, others: Mapping[str, pl.Series]) -> str | None:
    """Where times repeat, the column with the fewest values that tells their rows apart."""
    if times.n_unique() > 0.9 * len(times):
        return None
    counts = {label: column.n_unique() for label, column in others.items() if not column.dtype.is_nested()}
    for label in sorted(counts, key=counts.__getitem__):
        column = others[label]
        has_fractions = texts(column.head(1000)).str.contains(r"^-?\d+[.,]\d*[1-9]$").any()
        apart = pl.DataFrame({"time": times, "stream": column}).n_unique() >= 0.99 * len(times)
        if apart and not has_fractions and counts[label] <= len(times) / 4:
            return label
    return None
