"""The kernels that the sampler calls."""

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.monitor.core.streams.sampler_kernels.clocks import (
    has_every_signal,
    leave_mark,
    past_midnight,
    start_clock,
    time_round,
)
from stlwatch.monitor.core.streams.sampler_kernels.ordering import arrive, end_short_run, finish, reject_behind
from stlwatch.monitor.core.streams.sampler_kernels.output import emit, has_room, write
from stlwatch.monitor.core.streams.sampler_kernels.rounds import tell_missing
from stlwatch.monitor.core.streams.sampler_kernels.state import (
    CURRENT_SOURCE,
    CURRENT_STREAM,
    ON_TICK,
    SAMPLE,
    UNUSABLE,
    VALUES,
    State,
)
from stlwatch.signals import Bools, Floats, Ints

# None of these allocates, and counting references to so many arrays would take most of their time.
OPTIONS = {"nogil": True, "_nrt": False}


@kernel(**OPTIONS)
def pass_through(
    s: State, first: int, streams: Ints, slots: Ints, times: Floats, values: Floats, reported: Ints, usable: Bools
) -> int:
    """Takes whole readings on the period. Returns the first row that is not one."""
    reading = s.scratch[0, VALUES:]
    for row in range(first, len(times)):
        _load(s, row, streams[row], values[row], reported[row], reading)
        if not (usable[row] and _is_punctual(s, slots[row], times[row], reading)):
            return row
        write(s, s.clocks[slots[row]], SAMPLE, times[row], reading, s.readings + row, 0.0)
    return len(times)


@kernel(**OPTIONS)
def resample(
    s: State, first: int, streams: Ints, slots: Ints, times: Floats, values: Floats, reported: Ints, usable: Bools
) -> int:
    """Takes any readings. Returns the first row for which the output has no room."""
    reading = s.scratch[0, VALUES:]
    for row in range(first, len(times)):
        if not has_room(s):
            return row
        slot, source = slots[row], s.readings + row
        _load(s, row, streams[row], values[row], reported[row], reading)
        if not usable[row]:
            _unusable(s, slot, times[row], reading, source)
        elif _is_punctual(s, slot, times[row], reading):
            emit(s, s.clocks[slot], SAMPLE, times[row], reading, source, 0.0)
        else:
            arrive(s, slot, times[row], reading, source)
    return len(times)


@kernel(**OPTIONS)
def flush(s: State, first: int, slots: Ints) -> int:
    """Ends all that these streams wait for. Returns the first for which the output has no room."""
    for stream in range(first, len(slots)):
        if not has_room(s):
            return stream
        slot, s.counts[CURRENT_STREAM], s.counts[CURRENT_SOURCE] = slots[stream], stream, s.readings
        end_short_run(s, slot, False)
        reject_behind(s, slot)
        finish(s, slot)
        if not s.clocks[slot].begun:
            tell_missing(s, slot, s.clocks[slot].last)
    return len(slots)


@helper(forceinline=True)
def _load(s: State, row: int, stream: int, values: Floats, reported: int, reading: Floats) -> None:
    s.counts[CURRENT_STREAM], s.counts[CURRENT_SOURCE] = stream, s.readings + row
    for column in range(len(values)):
        reading[column] = values[column]
    reading[len(values)] = reported if reported >= 0 else np.nan


@helper(forceinline=True)
def _is_punctual(s: State, slot: int, time: float, reading: Floats) -> bool:
    """If it is a whole reading at the next tick of a stream that waits for nothing, it becomes that tick's sample."""
    clock = s.clocks[slot]
    if clock.waiting or clock.polled or clock.unused or not has_every_signal(s, reading):
        return False
    if not clock.heard:
        start_clock(s, clock, time, s.forgotten_run if time <= s.forgotten_until else 0)
        clock.origin, clock.begun = time, True
    elif clock.ticks and abs(time - clock.origin - clock.tick - s.period) <= ON_TICK * s.period:
        time_round(s, clock, time)
        clock.tick, clock.age = clock.tick + s.period, clock.age + 1
    else:
        return False
    clock.last = clock.row_time = clock.round_time = time
    clock.ticks, clock.decision, clock.wanting, clock.told_missing = clock.ticks + 1, reading[-1], np.nan, False
    leave_mark(s, clock, time, reading)
    for column in range(len(reading)):
        reading[column] = s.rows[slot, column] = s.defaults[column] if np.isnan(reading[column]) else reading[column]
    return True


@helper
def _unusable(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    """The gap that it leaves is not bridged, since the last value may be far from the one that was lost."""
    clock = s.clocks[slot] if slot >= 0 else s.blank[0]
    emit(s, clock, UNUSABLE, time, reading, source, 0.0)
    if clock.heard:
        time = past_midnight(clock, time) if np.isfinite(time) else clock.last + s.period / 2
        if time > clock.row_time and not clock.row_time < clock.bad < time:
            clock.bad = time
