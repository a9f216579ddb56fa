"""Picking a row for each tick."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.output import emit
from stlwatch.monitor.core.streams.sampler_kernels.state import (
    BETWEEN,
    GAP,
    GAPS,
    HELD,
    NO_SOURCE,
    ON_TICK,
    SAMPLE,
    Clock,
    State,
)
from stlwatch.signals import Floats

MOST_AGE_OF_A_GAP = 100


@helper
def take_row(s: State, slot: int, time: float, values: Floats, source: int) -> None:
    """The row nearest to a tick is its sample, at the row's own time, so no sample reads a later value."""
    clock, period, row = s.clocks[slot], s.period, s.rows[slot]
    settle(s, slot, time - clock.origin - clock.tick >= 1.5 * period and is_near_tick(s, clock, period / 2))
    missed = np.floor((time - clock.origin - clock.tick) / period - 0.5) if clock.ticks else np.inf
    if missed > 0 and clock.ticks:
        s.counts[GAPS] += 1
    is_bridged = missed <= s.max_gap and not (missed > 0 and clock.row_time < clock.bad < time)
    if not is_bridged:
        # A stream that is always too slow is pointed out once.
        is_usual = clock.ticks == 1 and clock.rounds > 1 and clock.pace > 1.9 * period
        if clock.ticks and missed > s.max_gap and not is_usual:
            emit(s, clock, GAP, time, row, NO_SOURCE, clock.row_time)
        clock.age += (int(missed) if missed < MOST_AGE_OF_A_GAP else 1) if clock.begun else -1
        clock.origin, clock.tick, clock.ticks, clock.begun = time, -period, 0, True
    row[-1] = clock.decision if s.needed[-1] else np.nan
    for _ in range(int(missed) if is_bridged else 0):
        clock.tick, clock.age = clock.tick + period, clock.age + 1
        emit(s, clock, HELD, round(clock.origin + clock.tick, 6), row, NO_SOURCE, 0.0)
    for column, value in enumerate(values):
        row[column] = s.defaults[column] if np.isnan(value) else value
    clock.row_time, clock.row_source, clock.unused = time, source, True
    clock.wanting, clock.told_missing = np.nan, False
    if clock.tick + period - (time - clock.origin) < min(clock.pace, period) / 2 - ON_TICK * period or not is_bridged:
        _sample(s, slot)


@helper
def settle(s: State, slot: int, is_sample: bool) -> None:
    """A row that came too early for its tick is the sample after all, if no better one came."""
    clock = s.clocks[slot]
    if is_sample:
        _sample(s, slot)
    elif clock.unused:
        emit(s, clock, BETWEEN, clock.row_time, s.rows[slot], clock.row_source, 0.0)
    clock.unused = False


@helper
def is_near_tick(s: State, clock: Clock, reach: float) -> bool:
    """Whether an unused row lies within `reach` before its tick, or within the usual time between rows."""
    early = clock.tick + s.period - (clock.row_time - clock.origin)
    return clock.unused and early < max(reach, min(clock.pace, 0.8 * s.period)) - ON_TICK * s.period


@helper
def _sample(s: State, slot: int) -> None:
    clock = s.clocks[slot]
    clock.tick, clock.age, clock.ticks, clock.unused = clock.tick + s.period, clock.age + 1, clock.ticks + 1, False
    if clock.pace > 0.9 * s.period:
        # The ticks follow a clock that is a little fast or slow, and average out its jitter.
        clock.tick += (clock.row_time - clock.origin - clock.tick) / min(clock.ticks, 8)
    clock.decision = s.rows[slot, -1]
    emit(s, clock, SAMPLE, clock.row_time, s.rows[slot], clock.row_source, 0.0)
