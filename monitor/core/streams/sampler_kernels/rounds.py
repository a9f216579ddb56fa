"""Joining readings of single signals into whole rows. A round is the readings from one of a signal to its next."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.clocks import has_every_signal, leave_mark, time_round
from stlwatch.monitor.core.streams.sampler_kernels.output import emit
from stlwatch.monitor.core.streams.sampler_kernels.state import (
    BETWEEN,
    IN_ROUND,
    INTERVAL,
    MISSING,
    NEVER_READ,
    NO_SOURCE,
    ON_TICK,
    READ_AT,
    READ_EARLIER,
    STATE,
    VALUE,
    VALUES,
    State,
)
from stlwatch.monitor.core.streams.sampler_kernels.ticks import take_row
from stlwatch.signals import Floats

STANDS_FOR_INTERVALS = 2.5


@helper
def take_reading(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    clock, polls, is_whole = s.clocks[slot], s.polls[slot], has_every_signal(s, reading)
    leave_mark(s, clock, time, reading)
    if is_whole and not clock.polled:
        clock.last = time
        time_round(s, clock, time)
        take_row(s, slot, time, reading, source)
        return
    for column in range(len(reading) if clock.row_time > -np.inf and not clock.polled else 0):
        if s.needed[column]:
            polls[VALUE, column], polls[READ_AT, column] = s.rows[slot, column], clock.row_time
            polls[INTERVAL, column], polls[STATE, column] = clock.pace if clock.rounds else 0, READ_EARLIER
    clock.polled = True
    if clock.round_open and ends_round(s, slot, time, reading):
        close_round(s, slot)
    if not clock.round_open:
        clock.round_open, clock.round_start = True, time
    # Until one round has ended, it is not known which optional signals the stream has.
    clock.last, clock.round_source, complete = max(clock.last, time), source, clock.round_time > -np.inf
    for column, value in enumerate(reading):
        if not np.isnan(value):
            step, usual = time - polls[READ_AT, column], polls[INTERVAL, column]
            if polls[STATE, column] != NEVER_READ:
                polls[INTERVAL, column] = usual + (min(step, 2 * usual) - usual) / 8 if usual else step
            polls[VALUE, column], polls[READ_AT, column], polls[STATE, column] = value, time, IN_ROUND
        complete &= polls[STATE, column] == IN_ROUND or not (s.needed[column] or polls[STATE, column] == READ_EARLIER)
    if complete or is_whole:
        close_round(s, slot)


@helper
def ends_round(s: State, slot: int, time: float, reading: Floats) -> bool:
    clock = s.clocks[slot]
    ends = time - clock.last > 0.75 * min(clock.pace, s.period) or time - clock.round_start > (1 - ON_TICK) * s.period
    # Each reading of a round may repeat the decision.
    for column, value in enumerate(reading[:-1]):
        ends |= s.polls[slot, STATE, column] == IN_ROUND and not np.isnan(value)
    return ends


@helper
def is_missed(s: State, slot: int, column: int) -> bool:
    """It comes in every round, and has not come in this one."""
    polls, is_decision = s.polls[slot], column == len(s.needed) - 1
    usually_comes = 0 < polls[INTERVAL, column] < 1.5 * s.clocks[slot].pace
    return usually_comes and polls[STATE, column] == READ_EARLIER and not is_decision


@helper
def _has_value(s: State, slot: int, column: int, time: float) -> bool:
    polls = s.polls[slot]
    if polls[STATE, column] != READ_EARLIER or column == len(s.needed) - 1:
        # A controller's decision stands until it logs another.
        return polls[STATE, column] == IN_ROUND or (polls[STATE, column] == READ_EARLIER and s.needed[-1])
    age, interval = time - polls[READ_AT, column], polls[INTERVAL, column]
    if s.needed[column] and is_missed(s, slot, column):
        return age < 0.9 * s.period
    return interval == 0 or age <= max(1.5 * s.period, STANDS_FOR_INTERVALS * interval)


@helper
def close_round(s: State, slot: int) -> None:
    clock, polls, row = s.clocks[slot], s.polls[slot], s.scratch[1, VALUES:]
    for column in range(len(row)):
        row[column] = polls[VALUE, column] if _has_value(s, slot, column, clock.last) else np.nan
        polls[STATE, column] = min(polls[STATE, column], READ_EARLIER)
    clock.round_open = False
    time_round(s, clock, clock.last)
    if has_every_signal(s, row) and clock.last > clock.row_time:
        take_row(s, slot, clock.last, row, clock.round_source)
    else:
        emit(s, clock, BETWEEN, clock.last, row, clock.round_source, 0.0)


@helper
def tell_missing(s: State, slot: int, time: float) -> None:
    clock = s.clocks[slot]
    if clock.told_missing or np.isnan(clock.wanting):
        return
    for column in range(len(s.needed)):
        if s.needed[column] and not (clock.polled and _has_value(s, slot, column, max(time, clock.wanting))):
            emit(s, clock, MISSING, max(time, clock.wanting), s.rows[slot], NO_SOURCE, float(column))
            clock.told_missing = True
            return
