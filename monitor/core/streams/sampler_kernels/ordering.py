"""Putting readings in order."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.clocks import (
    has_every_signal,
    is_empty,
    is_repeat,
    past_midnight,
    start_clock,
)
from stlwatch.monitor.core.streams.sampler_kernels.output import emit
from stlwatch.monitor.core.streams.sampler_kernels.rounds import (
    close_round,
    ends_round,
    is_missed,
    take_reading,
    tell_missing,
)
from stlwatch.monitor.core.streams.sampler_kernels.state import (
    AHEAD,
    BETWEEN,
    CLOCK_STEP,
    LATE,
    MOST_WAITING,
    NEVER_READ,
    NO_SOURCE,
    NUMBER,
    OVERTAKEN,
    READ_AT,
    REORDERED,
    REPEATED,
    SAME_TIME,
    STATE,
    TIME,
    VALUES,
    State,
)
from stlwatch.monitor.core.streams.sampler_kernels.ticks import is_near_tick, settle
from stlwatch.monitor.core.streams.sampler_kernels.waiting import (
    add_waiting,
    drop_waiting,
    earliest_waiting,
    has_behind,
    newest_waiting,
    remove_waiting,
)
from stlwatch.signals import Floats

WAIT_PERIODS = 2.5
PATIENCE_PERIODS = 10


@helper
def arrive(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    clock = s.clocks[slot]
    if not clock.heard:
        start_clock(s, clock, time, s.forgotten_run if time <= s.forgotten_until else 0)
    time = past_midnight(clock, time)
    if not has_every_signal(s, reading):
        if np.isnan(clock.wanting) or time < clock.wanting - PATIENCE_PERIODS * s.period:
            clock.wanting = time
        elif time - clock.wanting > max(PATIENCE_PERIODS, s.max_gap + 1) * s.period:
            tell_missing(s, slot, time)
        if is_empty(reading):
            return
    if time <= clock.last and not _is_news(s, slot, time, reading):
        _arrive_behind(s, slot, time, reading, source)
        return
    end_short_run(s, slot, True)
    reject_behind(s, slot)
    waiting, overtakes = s.waiting[slot], time < clock.last
    for at in range(clock.waiting - 1, -1, -1):
        if time < waiting[at, TIME]:
            waiting[at, OVERTAKEN] += 1
            overtakes = True
            if waiting[at, OVERTAKEN] > 2 and waiting[at, TIME] - time > (MOST_WAITING + 1) * s.period:
                drop_waiting(s, slot, at, AHEAD, time)
    is_first = not clock.waiting or time < waiting[earliest_waiting(s, slot), TIME]
    s.counts[REORDERED] += overtakes and (
        time < clock.last or newest_waiting(s, slot) - time <= MOST_WAITING * s.period
    )
    if is_first and not _leaves_hole(s, slot, time, reading):
        take_reading(s, slot, time, reading, source)
    else:
        add_waiting(s, slot, time, reading, source)
    _release(s, slot, MOST_WAITING)


@helper
def _is_news(s: State, slot: int, time: float, reading: Floats) -> bool:
    """Signals from different buses come a little out of order, each in order by itself."""
    polls, is_news = s.polls[slot], s.clocks[slot].polled
    for column in range(len(reading) - 1 if is_news else 0):
        is_news &= np.isnan(reading[column]) or polls[STATE, column] == NEVER_READ or polls[READ_AT, column] < time
    return is_news and (time == s.clocks[slot].last or not is_empty(reading[:-1]))


@helper
def _arrive_behind(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    """It is a repeat, a late reading, or one of the first on a new clock. Only those that follow can tell which."""
    clock, waiting = s.clocks[slot], s.waiting[slot]
    newest, behind = -np.inf, 0
    for at in range(clock.waiting):
        if waiting[at, TIME] <= clock.last and not np.isnan(clock.doubt):
            newest, behind = max(newest, waiting[at, TIME]), behind + 1
    rises = behind > 0 and time >= newest
    # A simulation that is run again repeats its readings exactly, and yet is a new run.
    is_rerun = (clock.doubt == clock.first and rises) or time == clock.first < clock.last
    if is_repeat(s, clock, time, reading) and not is_rerun:
        reject_behind(s, slot)
        emit(s, clock, REPEATED, time, reading, source, clock.last)
    elif clock.last - time < 0.9 * s.period and not rises:
        s.counts[SAME_TIME] += time == clock.last
        emit(s, clock, BETWEEN, time, reading, source, 0.0)
    else:
        if not rises:
            if time == clock.first:
                end_short_run(s, slot, False)
            reject_behind(s, slot)
            _release(s, slot, MOST_WAITING - 2)
            clock.doubt, behind = time, 0
        add_waiting(s, slot, time, reading, source)
        if behind >= 2 and time - clock.doubt > 1.2 * s.period:
            _restart(s, slot)
        elif clock.waiting > MOST_WAITING:
            drop_waiting(s, slot, earliest_waiting(s, slot), BETWEEN, 0.0)


@helper
def reject_behind(s: State, slot: int) -> None:
    clock = s.clocks[slot]
    while not np.isnan(clock.doubt) and has_behind(s, slot):
        drop_waiting(s, slot, earliest_waiting(s, slot), LATE, clock.last)
    clock.doubt = np.nan


@helper
def end_short_run(s: State, slot: int, goes_on: bool) -> None:
    """Two readings that rise from the stream's first time are a run of their own, though too few to restart its clock.

    If the next reading `goes_on` from the old clock, they are so only if they reached it with other values.
    """
    clock, is_run = s.clocks[slot], False
    for at in range(clock.waiting if clock.doubt == clock.first else 0):
        time, reading = s.waiting[slot, at, TIME], s.waiting[slot, at, VALUES:]
        differs = time == clock.last and not is_repeat(s, clock, time, reading)
        is_run |= clock.first < time <= clock.last and (differs or not goes_on)
    if is_run:
        _restart(s, slot)


@helper
def _restart(s: State, slot: int) -> None:
    """The old clock's readings are finished, and then the new one's are taken."""
    clock, waiting, kept, count = s.clocks[slot], s.waiting[slot], s.scratch[2:], 0
    while has_behind(s, slot):
        at = earliest_waiting(s, slot)
        for column in range(waiting.shape[1]):
            kept[count, column] = waiting[at, column]
        count += 1
        remove_waiting(s, slot, at)
    first, clock.doubt = clock.doubt, np.nan
    finish(s, slot)
    before, clock.latest = clock.last, max(clock.latest, clock.last)
    start_clock(s, clock, first, clock.run + 1)
    emit(s, clock, CLOCK_STEP, first, s.rows[slot], NO_SOURCE, before)
    for column in range(s.polls.shape[2] if clock.polled else 0):
        s.polls[slot, STATE, column] = NEVER_READ
    for at in range(count):
        add_waiting(s, slot, kept[at, TIME], kept[at, VALUES:], int(kept[at, NUMBER]))
    _release(s, slot, MOST_WAITING)


@helper
def finish(s: State, slot: int) -> None:
    clock = s.clocks[slot]
    _release(s, slot, 0)
    if clock.round_open:
        close_round(s, slot)
    # A fast stream that ends before a tick has no sample for it.
    settle(s, slot, is_near_tick(s, clock, 0.0))


@helper
def _release(s: State, slot: int, most_left: int) -> None:
    """Waiting readings are taken once the hole before them is filled, or has been waited for long enough."""
    clock, waiting = s.clocks[slot], s.waiting[slot]
    while clock.waiting:
        at = earliest_waiting(s, slot)
        time, reading, source = waiting[at, TIME], waiting[at, VALUES:], int(waiting[at, NUMBER])
        overdue = clock.waiting > most_left or newest_waiting(s, slot) - time > WAIT_PERIODS * s.period
        if time <= clock.last and not _is_news(s, slot, time, reading):
            kind = REPEATED if is_repeat(s, clock, time, reading) else BETWEEN
            emit(s, clock, kind, time, reading, source, clock.last)
        elif overdue or not _leaves_hole(s, slot, time, reading):
            take_reading(s, slot, time, reading, source)
        else:
            return
        remove_waiting(s, slot, at)


@helper
def _leaves_hole(s: State, slot: int, time: float, reading: Floats) -> bool:
    clock = s.clocks[slot]
    if clock.last == -np.inf or (clock.last < clock.bad < time < clock.bad + 1.5 * s.period):
        return False
    if clock.ticks and clock.pace > 0.75 * s.period and not clock.polled:
        return time - clock.origin - clock.tick >= (2.5 if is_near_tick(s, clock, s.period / 2) else 1.5) * s.period
    if clock.round_open and ends_round(s, slot, time, reading):
        for column in range(len(reading)):
            if s.needed[column] and is_missed(s, slot, column):
                return True
    return time - clock.last > 1.5 * min(clock.pace, s.period)
