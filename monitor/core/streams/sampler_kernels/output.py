"""Writing output rows."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.state import (
    AGE,
    AHEAD,
    BETWEEN,
    CLOCK_STEP,
    CURRENT_SOURCE,
    CURRENT_STREAM,
    KIND,
    MOST_WAITING,
    NOT_SAMPLES,
    REPEATED,
    REPORTED,
    RESTARTS,
    RUN,
    SAMPLE,
    SERIAL,
    SKIPPED,
    SOURCE,
    STREAM,
    WAITED,
    WRITTEN,
    Clock,
    State,
)
from stlwatch.signals import Floats


@helper
def most_rows_a_reading(max_gap: int) -> int:
    """One reading may release all that wait, and each of those may end two rounds, with a gap before each."""
    return 3 * (MOST_WAITING + 2) * (max_gap + 5)


@helper
def has_room(s: State) -> bool:
    return s.counts[WRITTEN] + most_rows_a_reading(s.max_gap) <= len(s.out_values)


@helper(forceinline=True)
def write(s: State, clock: Clock, kind: int, time: float, values: Floats, source: int, detail: float) -> None:
    at, out = s.counts[WRITTEN], s.out
    out[KIND, at], out[STREAM, at], out[SOURCE, at] = kind, s.counts[CURRENT_STREAM], source
    out[AGE, at], out[RUN, at], out[REPORTED, at] = clock.age, clock.run, -1 if np.isnan(values[-1]) else values[-1]
    s.out_times[0, at], s.out_times[1, at], out[WAITED, at] = time, detail, source != s.counts[CURRENT_SOURCE]
    for column in range(len(values) - 1):
        s.out_values[at, column] = values[column]
    s.counts[WRITTEN] += 1


@helper
def emit(s: State, clock: Clock, kind: int, time: float, values: Floats, source: int, detail: float) -> None:
    s.counts[SKIPPED] += kind == BETWEEN
    s.counts[RESTARTS] += kind == CLOCK_STEP
    if kind != BETWEEN or s.reports_between:
        write(s, clock, kind, time, values, source, detail)
        s.counts[NOT_SAMPLES] += kind != SAMPLE
    if REPEATED <= kind <= AHEAD:
        s.out[SERIAL, s.counts[WRITTEN] - 1], clock.rejected = clock.rejected, clock.rejected + 1
