"""A sample of a trace that no system describes yet."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.inputs.batches import peeked
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.formats.files import name_of
from stlwatch.monitor.inputs.inspect import NO_SYSTEM, recorded_decisions, stream_column, trace_signals
from stlwatch.monitor.inputs.read import trace_period
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.spec import MAX_DECISIONS, RESERVED_NAMES

ROWS = 100_000
ROW_NUMBERS = re.compile(r"(?i)unnamed: \d+|index|__index_level_\d+__")
"""What data frames call the column that counts their rows."""


def sample_trace(
    traces: Any, renamed: Mapping[str, str], time_format: str | None = None
) -> tuple[Sample, dict[str, str]]:
    """Also gives `renamed`, with the column that names the streams if the trace needs one and it can be told."""
    if unknown := [field for field in renamed if field.lower() not in RESERVED_NAMES]:
        raise InputError(f'--column names "{unknown[0]}"; here it maps only {", ".join(RESERVED_NAMES)}')
    recordings, system = Recordings(traces), reading(NO_SYSTEM, {k.lower(): v for k, v in renamed.items()}, time_format)
    first = recordings.source(system)
    decisions = tuple(recorded_decisions(recordings, system, MAX_DECISIONS))
    if stream := stream_column(first, system):
        system = reading(system, {"stream": stream}, None)
    signals = tuple(
        signal
        for signal in trace_signals(first, system)
        if signal.name.casefold() not in RESERVED_NAMES and not ROW_NUMBERS.fullmatch(signal.name)
    )
    if not signals:
        raise InputError(f"{name_of(first)} has no column of numbers to take as a signal")
    period = trace_period(first, system := replace(system, signals=signals, decisions=decisions))
    batch, _ = peeked(recordings.pieces(replace(system, period=period)), ROWS)
    assert batch is not None
    streams = Streams(replace(system, period=period))
    traffic = Traffic.joined([arrivals.accepted() for arrivals in streams.read([batch])])
    if not len(traffic):
        raise InputError(f"no record could be used; the first is {streams.first_problem}")
    opens, rows = np.diff(traffic.streams, prepend=-2) != 0, np.arange(len(traffic))
    ages = rows - np.maximum.accumulate(np.where(traffic.is_full(2), 0, rows))

    recorded = traffic.decisions if decisions else np.full(len(traffic), -1)
    # Most streams' first decision; where they differ, the commonest of all.
    firsts, overall = (np.bincount(recorded[some & (recorded >= 0)], minlength=1) for some in (opens, True))
    usual_first = (firsts if 2 * firsts.max() > firsts.sum() else overall).argmax()
    order = sorted(range(len(decisions)), key=lambda at: at != usual_first)
    recorded = np.array([*np.argsort(order), -1])[np.where(recorded >= 0, recorded, -1)]
    sample = Sample(signals, period, tuple(decisions[at] for at in order), traffic.values, recorded, ages)
    return sample, dict(system.input.columns)
