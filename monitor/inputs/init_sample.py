"""A sample of a trace that no system describes yet."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.batches import is_sound, peeked
from stlwatch.monitor.inputs.inspect import decision_texts, stream_column, surveyed, trace_columns, trace_period
from stlwatch.monitor.inputs.layouts.long import long_roles
from stlwatch.monitor.inputs.read import read_trace
from stlwatch.names import decision_name
from stlwatch.signals import LARGEST_VALUE, Signal
from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.spec import MAX_DECISIONS, RESERVED_NAMES, quoted
from stlwatch.system import System

ROWS = 100_000
ROW_NUMBERS = re.compile(r"(?i)unnamed: \d+|index|__index_level_\d+__")
"""What data frames call the column that counts their rows."""


def sample_trace(path: Path, renamed: Mapping[str, str]) -> tuple[Sample, dict[str, str]]:
    """Also gives `renamed`, with the column that names the streams if the trace needs one and it can be told."""
    if unknown := [field for field in renamed if field.lower() not in RESERVED_NAMES]:
        raise InputError(f'--column names "{unknown[0]}"; here it maps only {", ".join(RESERVED_NAMES)}')
    renamed = {field.lower(): name for field, name in renamed.items()}
    decisions, stream = _decisions(path, renamed), stream_column(path, renamed)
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


def _decisions(path: Path, renamed: Mapping[str, str]) -> tuple[str, ...]:
    """Every one that the trace records, however late."""
    decisions: dict[str, str] = {}
    with surveyed(path, renamed) as (reader, fields, found):
        # A long trace may have its decisions among its readings.
        elsewhere = ["decision"] if long_roles(reader.labels, found) else []
        if lacking := [field for field in fields.lacking(found) if field not in elsewhere]:
            raise fields.no_column(reader.place, lacking, reader.labels)
        for text in decision_texts(reader, fields, found):
            if name := decision_name(text):
                decisions.setdefault(name.casefold(), name)
            if len(decisions) > MAX_DECISIONS:
                some = quoted(list(decisions.values())[:3])
                raise InputError(f"{path}: its decision column has over {MAX_DECISIONS} values, such as {some}")
    return tuple(decisions.values())
