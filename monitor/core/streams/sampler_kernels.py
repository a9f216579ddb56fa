"""The sampler's inner loops. docs/timing.md gives their rules.

A reading goes through three steps. `_arrive` puts it in order, `_take` joins readings of single signals into whole
rows, and `_row` picks a row for each tick. numba caches a kernel by its file, so all three are in this one.
"""

from typing import Any, NamedTuple

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.signals import Bools, Floats, Ints

# Constants that kernels pass on are NumPy's, since numba compiles a kernel again for each plain int.
MOST_WAITING = np.int64(4)
MARKS = 32
CLOCK = np.dtype(
    [
        ("first", "f8"),  # The time of the first reading since the clock last restarted.
        ("last", "f8"),  # The time of the newest reading that was taken.
        ("latest", "f8"),  # The greatest time of any earlier run.
        ("row_time", "f8"),  # The time of the newest whole row.
        ("round_start", "f8"),  # The time of the first reading in the open round.
        ("round_time", "f8"),  # The time of the last round, whether it was whole or not.
        ("origin", "f8"),  # The time of the first sample since the last long gap.
        ("tick", "f8"),  # The last sample's tick, in seconds after the origin.
        ("pace", "f8"),  # The usual time between rounds.
        ("bad", "f8"),  # The time of a rejected reading.
        ("wanting", "f8"),  # Since when readings have come that made no whole row.
        ("doubt", "f8"),  # The time of the first of some rising readings behind the clock.
        ("decision", "f8"),  # The last sample's reported decision.
        ("row_source", "i8"),
        ("round_source", "i8"),
        ("rounds", "i8"),
        ("ticks", "i8"),  # Samples since the origin.
        ("age", "i8"),  # The last sample's, in periods.
        ("run", "i8"),  # How often the clock has restarted.
        ("rejected", "i8"),
        ("waiting", "i2"),
        ("heard", "?"),
        ("begun", "?"),
        ("unused", "?"),  # The newest whole row is no sample yet.
        ("polled", "?"),  # Its readings do not all have every signal.
        ("round_open", "?"),
        ("told_missing", "?"),
        ("marks", "u2", MARKS),  # A hash of one reading in each recent period, by which a repeat is known.
    ],
    align=True,
)
SAMPLE, HELD, BETWEEN, UNUSABLE, REPEATED, LATE, AHEAD, GAP, CLOCK_STEP, MISSING = np.arange(10)
"""The kinds of output row: samples, a reading between two ticks, rejected readings, and notices."""
KIND, STREAM, SOURCE, WAITED, AGE, RUN, REPORTED, OUT_WIDTH = range(8)
"""An output row's source is the number of its reading, or of the newest if it has several."""
WRITTEN, CURRENT_STREAM, CURRENT_SOURCE, NOT_SAMPLES, GAPS, RESTARTS, REORDERED, SKIPPED, SAME_TIME, COUNTS = range(10)
VALUE, READ_AT, INTERVAL, STATE = range(4)
NEVER_READ, READ_EARLIER, IN_ROUND = range(3)
TIME, NUMBER, OVERTAKEN, VALUES = range(4)
"""A waiting reading: its time and number, how many earlier ones have come since, and then its values."""
NO_SOURCE = np.int64(-1)

ON_TICK = 1e-3
WAIT_PERIODS = 2.5
STANDS_FOR_INTERVALS = 2.5
PATIENCE_PERIODS = 10
MOST_AGE_OF_A_GAP = 100
DAY = 86_400.0
Clock = Any
# None of these allocates, and counting references to so many arrays would take most of their time.
inlined = helper(_nrt=False, forceinline=True)


class State(NamedTuple):
    """A row of values has each signal, and then the reported decision. NaN is absent."""

    period: float
    max_gap: int
    readings: int
    """How many came before this batch."""
    defaults: Floats
    needed: Bools
    reports_between: bool
    forgotten_until: float
    forgotten_run: int
    clocks: np.ndarray
    rows: Floats
    """Each stream's newest whole row."""
    polls: Floats
    waiting: Floats
    counts: Ints
    scratch: Floats
    blank: np.ndarray
    """The clock of a row that has no stream."""
    out: Ints
    out_times: Floats
    """Each output row's time, and a detail for its message."""
    out_values: Floats


@kernel(nogil=True, _nrt=False)
def pass_through(
    s: State, first: int, streams: Ints, slots: Ints, times: Floats, values: Floats, reported: Ints, usable: Bools
) -> int:
    """Takes whole readings on the period. Returns the first row that is not one."""
    reading = s.scratch[0, VALUES:]
    for row in range(first, len(times)):
        _load(s, row, streams[row], values[row], reported[row], reading)
        if not (usable[row] and _is_punctual(s, slots[row], times[row], reading)):
            return row
        _write(s, s.clocks[slots[row]], SAMPLE, times[row], reading, s.readings + row, 0.0)
    return len(times)


@kernel(nogil=True, _nrt=False)
def resample(
    s: State, first: int, streams: Ints, slots: Ints, times: Floats, values: Floats, reported: Ints, usable: Bools
) -> int:
    """Takes any readings. Returns the first row for which the output has no room."""
    reading = s.scratch[0, VALUES:]
    for row in range(first, len(times)):
        if not _has_room(s):
            return row
        slot, source = slots[row], s.readings + row
        _load(s, row, streams[row], values[row], reported[row], reading)
        if not usable[row]:
            _unusable(s, slot, times[row], reading, source)
        elif _is_punctual(s, slot, times[row], reading):
            _emit(s, s.clocks[slot], SAMPLE, times[row], reading, source, 0.0)
        else:
            _arrive(s, slot, times[row], reading, source)
    return len(times)


@kernel(nogil=True, _nrt=False)
def flush(s: State, first: int, slots: Ints) -> int:
    """Ends all that these streams wait for. Returns the first for which the output has no room."""
    for stream in range(first, len(slots)):
        if not _has_room(s):
            return stream
        slot, s.counts[CURRENT_STREAM], s.counts[CURRENT_SOURCE] = slots[stream], stream, s.readings
        _reject_behind(s, slot)
        _finish(s, slot)
        if not s.clocks[slot].begun:
            _tell_missing(s, slot, s.clocks[slot].last)
    return len(slots)


@helper
def _has_room(s: State) -> bool:
    """One reading may release all that wait, and each of those may end two rounds, with a gap before each."""
    return s.counts[WRITTEN] + 3 * (MOST_WAITING + 2) * (s.max_gap + 5) <= len(s.out_values)


@inlined
def _load(s: State, row: int, stream: int, values: Floats, reported: int, reading: Floats) -> None:
    s.counts[CURRENT_STREAM], s.counts[CURRENT_SOURCE] = stream, s.readings + row
    for column in range(len(values)):
        reading[column] = values[column]
    reading[len(values)] = reported if reported >= 0 else np.nan


@inlined
def _is_punctual(s: State, slot: int, time: float, reading: Floats) -> bool:
    """If it is a whole reading at the next tick of a stream that waits for nothing, it becomes that tick's sample."""
    clock = s.clocks[slot]
    if clock.waiting or clock.polled or clock.unused or not _is_whole(s, reading):
        return False
    if not clock.heard:
        _start(s, clock, time, s.forgotten_run if time <= s.forgotten_until else 0)
        clock.origin, clock.begun = time, True
    elif clock.ticks and abs(time - clock.origin - clock.tick - s.period) <= ON_TICK * s.period:
        _time_round(s, clock, time)
        clock.tick, clock.age = clock.tick + s.period, clock.age + 1
    else:
        return False
    clock.last = clock.row_time = clock.round_time = time
    clock.ticks, clock.decision, clock.wanting, clock.told_missing = clock.ticks + 1, reading[-1], np.nan, False
    clock.marks[_mark_place(s, time)] = _mark(s, time, reading)
    for column in range(len(reading)):
        reading[column] = s.rows[slot, column] = s.defaults[column] if np.isnan(reading[column]) else reading[column]
    return True


@inlined
def _is_whole(s: State, reading: Floats) -> bool:
    whole = True
    for column in range(len(reading)):
        whole &= not (s.needed[column] and np.isnan(reading[column]))
    return whole


@helper
def _is_empty(reading: Floats) -> bool:
    for column in range(len(reading)):  # noqa: SIM110, since numba compiles no generator expression
        if not np.isnan(reading[column]):
            return False
    return True


@inlined
def _start(s: State, clock: Clock, time: float, run: int) -> None:
    clock.heard, clock.first, clock.run, clock.pace, clock.rounds, clock.ticks = True, time, run, s.period, 0, 0
    clock.last = clock.row_time = clock.round_time = clock.bad = -np.inf
    clock.wanting = clock.doubt = np.nan
    for place in range(MARKS):
        clock.marks[place] = 0


@inlined
def _time_round(s: State, clock: Clock, time: float) -> None:
    """A gap counts as two periods at most, so that it hardly moves the pace."""
    if -np.inf < clock.round_time < time:
        clock.rounds += 1
        step = min(time - clock.round_time, 2 * s.period)
        clock.pace = clock.pace + (step - clock.pace) / min(clock.rounds, 16) if clock.rounds > 1 else step
    clock.round_time = time


@inlined
def _mark_place(s: State, time: float) -> int:
    return int(min(abs(time) / s.period + 0.5, 1e18)) % MARKS


@inlined
def _mark(s: State, time: float, reading: Floats) -> int:
    mixed = np.float64(time).view(np.uint64) * np.uint64(0xBF58476D1CE4E5B9)
    for value in reading:
        bits = np.uint64(1) if np.isnan(value) else np.float64(value).view(np.uint64)
        mixed = ((mixed ^ (mixed >> np.uint64(31))) + bits) * np.uint64(0x9E3779B97F4A7C15)
    return max(1, int(mixed >> np.uint64(48)))


@inlined
def _write(s: State, clock: Clock, kind: int, time: float, values: Floats, source: int, detail: float) -> None:
    at, out = s.counts[WRITTEN], s.out
    out[KIND, at], out[STREAM, at], out[SOURCE, at] = kind, s.counts[CURRENT_STREAM], source
    out[AGE, at], out[RUN, at], out[REPORTED, at] = clock.age, clock.run, -1 if np.isnan(values[-1]) else values[-1]
    s.out_times[0, at], s.out_times[1, at], out[WAITED, at] = time, detail, source != s.counts[CURRENT_SOURCE]
    for column in range(len(values) - 1):
        s.out_values[at, column] = values[column]
    s.counts[WRITTEN] += 1


@helper
def _emit(s: State, clock: Clock, kind: int, time: float, values: Floats, source: int, detail: float) -> None:
    s.counts[SKIPPED] += kind == BETWEEN
    s.counts[RESTARTS] += kind == CLOCK_STEP
    if kind != BETWEEN or s.reports_between:
        _write(s, clock, kind, time, values, source, detail)
        s.counts[NOT_SAMPLES] += kind != SAMPLE
    if REPEATED <= kind <= AHEAD:
        # Several may have one time, so each is numbered in place of its age.
        s.out[AGE, s.counts[WRITTEN] - 1], clock.rejected = clock.rejected, clock.rejected + 1


@helper
def _unusable(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    """The gap that it leaves is not bridged, since the last value may be far from the one that was lost."""
    clock = s.clocks[slot] if slot >= 0 else s.blank[0]
    _emit(s, clock, UNUSABLE, time, reading, source, 0.0)
    if clock.heard:
        time = _past_midnight(clock, time) if np.isfinite(time) else clock.last + s.period / 2
        if time > clock.row_time and not clock.row_time < clock.bad < time:
            clock.bad = time


# Putting readings in order.


@helper
def _arrive(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    clock = s.clocks[slot]
    if not clock.heard:
        _start(s, clock, time, s.forgotten_run if time <= s.forgotten_until else 0)
    time = _past_midnight(clock, time)
    if not _is_whole(s, reading):
        if np.isnan(clock.wanting) or time < clock.wanting - PATIENCE_PERIODS * s.period:
            clock.wanting = time
        elif time - clock.wanting > max(PATIENCE_PERIODS, s.max_gap + 1) * s.period:
            _tell_missing(s, slot, time)
        if _is_empty(reading):
            return
    if time <= clock.last and not _is_news(s, slot, time, reading):
        _arrive_behind(s, slot, time, reading, source)
        return
    _reject_behind(s, slot)
    waiting, overtakes = s.waiting[slot], time < clock.last
    for at in range(clock.waiting - 1, -1, -1):
        if time < waiting[at, TIME]:
            waiting[at, OVERTAKEN] += 1
            overtakes = True
            if waiting[at, OVERTAKEN] > 2 and waiting[at, TIME] - time > (MOST_WAITING + 1) * s.period:
                _drop(s, slot, at, AHEAD, time)
    is_first = not clock.waiting or time < waiting[_earliest(s, slot), TIME]
    s.counts[REORDERED] += overtakes and (time < clock.last or _newest(s, slot) - time <= MOST_WAITING * s.period)
    if is_first and not _leaves_hole(s, slot, time, reading):
        _take(s, slot, time, reading, source)
    else:
        _add(s, slot, time, reading, source)
    _release(s, slot, MOST_WAITING)


@helper
def _past_midnight(clock: Clock, time: float) -> float:
    """A time of day counts on from the stream's last, if that brings it within an hour."""
    days = np.rint((clock.last - time) / DAY)
    is_of_day = 0 <= time <= DAY and clock.first <= DAY and days > 0
    return time + days * DAY if is_of_day and abs(time + days * DAY - clock.last) < DAY / 24 else time


@helper
def _is_news(s: State, slot: int, time: float, reading: Floats) -> bool:
    """Signals from different buses come a little out of order, each in order by itself."""
    polls, is_news = s.polls[slot], s.clocks[slot].polled
    for column in range(len(reading) - 1 if is_news else 0):
        is_news &= np.isnan(reading[column]) or polls[STATE, column] == NEVER_READ or polls[READ_AT, column] < time
    return is_news and (time == s.clocks[slot].last or not _is_empty(reading[:-1]))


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
    if clock.marks[_mark_place(s, time)] == _mark(s, time, reading) and not is_rerun:
        _reject_behind(s, slot)
        _emit(s, clock, REPEATED, time, reading, source, clock.last)
    elif clock.last - time < 0.9 * s.period and not rises:
        s.counts[SAME_TIME] += time == clock.last
        _emit(s, clock, BETWEEN, time, reading, source, 0.0)
    else:
        if not rises:
            _reject_behind(s, slot)
            _release(s, slot, MOST_WAITING - 2)
            clock.doubt, behind = time, 0
        _add(s, slot, time, reading, source)
        if behind >= 2 and time - clock.doubt > 1.2 * s.period:
            _restart(s, slot)
        elif clock.waiting > MOST_WAITING:
            _drop(s, slot, _earliest(s, slot), BETWEEN, 0.0)


@helper
def _reject_behind(s: State, slot: int) -> None:
    clock = s.clocks[slot]
    while not np.isnan(clock.doubt) and _has_behind(s, slot):
        _drop(s, slot, _earliest(s, slot), LATE, clock.last)
    clock.doubt = np.nan


@helper
def _restart(s: State, slot: int) -> None:
    """The old clock's readings are finished, and then the new one's are taken."""
    clock, waiting, kept, count = s.clocks[slot], s.waiting[slot], s.scratch[2:], 0
    while _has_behind(s, slot):
        at = _earliest(s, slot)
        for column in range(waiting.shape[1]):
            kept[count, column] = waiting[at, column]
        count += 1
        _remove(s, slot, at)
    first, clock.doubt = clock.doubt, np.nan
    _finish(s, slot)
    before, clock.latest = clock.last, max(clock.latest, clock.last)
    _start(s, clock, first, clock.run + 1)
    _emit(s, clock, CLOCK_STEP, first, s.rows[slot], NO_SOURCE, before)
    for column in range(s.polls.shape[2] if clock.polled else 0):
        s.polls[slot, STATE, column] = NEVER_READ
    for at in range(count):
        _add(s, slot, kept[at, TIME], kept[at, VALUES:], int(kept[at, NUMBER]))
    _release(s, slot, MOST_WAITING)


@helper
def _finish(s: State, slot: int) -> None:
    clock = s.clocks[slot]
    _release(s, slot, np.int64(0))
    if clock.round_open:
        _close_round(s, slot)
    # A fast stream that ends before a tick has no sample for it.
    _settle(s, slot, _is_near_tick(s, clock, 0.0))


@helper
def _release(s: State, slot: int, most_left: int) -> None:
    """Waiting readings are taken once the hole before them is filled, or has been waited for long enough."""
    clock, waiting = s.clocks[slot], s.waiting[slot]
    while clock.waiting:
        at = _earliest(s, slot)
        time, reading, source = waiting[at, TIME], waiting[at, VALUES:], int(waiting[at, NUMBER])
        overdue = clock.waiting > most_left or _newest(s, slot) - time > WAIT_PERIODS * s.period
        if time <= clock.last and not _is_news(s, slot, time, reading):
            is_repeat = clock.marks[_mark_place(s, time)] == _mark(s, time, reading)
            _emit(s, clock, REPEATED if is_repeat else BETWEEN, time, reading, source, clock.last)
        elif overdue or not _leaves_hole(s, slot, time, reading):
            _take(s, slot, time, reading, source)
        else:
            return
        _remove(s, slot, at)


@helper
def _leaves_hole(s: State, slot: int, time: float, reading: Floats) -> bool:
    clock = s.clocks[slot]
    if clock.last == -np.inf or (clock.last < clock.bad < time < clock.bad + 1.5 * s.period):
        return False
    if clock.ticks and clock.pace > 0.75 * s.period and not clock.polled:
        return time - clock.origin - clock.tick >= (2.5 if _is_near_tick(s, clock, s.period / 2) else 1.5) * s.period
    if clock.round_open and _ends_round(s, slot, time, reading):
        for column in range(len(reading)):
            if s.needed[column] and _is_missed(s, slot, column):
                return True
    return time - clock.last > 1.5 * min(clock.pace, s.period)


@helper
def _add(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    entry = s.waiting[slot, s.clocks[slot].waiting]
    entry[TIME], entry[NUMBER], entry[OVERTAKEN] = time, source, 0
    for column in range(len(reading)):
        entry[VALUES + column] = reading[column]
    s.clocks[slot].waiting += 1


@helper
def _drop(s: State, slot: int, index: int, kind: int, detail: float) -> None:
    entry = s.waiting[slot, index]
    _emit(s, s.clocks[slot], kind, entry[TIME], entry[VALUES:], int(entry[NUMBER]), detail)
    _remove(s, slot, index)


@helper
def _remove(s: State, slot: int, index: int) -> None:
    """The freed place is zeroed, so that a checkpoint can leave the column out while no stream waits."""
    waiting, count = s.waiting[slot], s.clocks[slot].waiting - 1
    for at in range(index, count + 1):
        for column in range(waiting.shape[1]):
            waiting[at, column] = waiting[at + 1, column] if at < count else 0
    s.clocks[slot].waiting = count


@helper
def _earliest(s: State, slot: int) -> int:
    earliest = 0
    for at in range(s.clocks[slot].waiting):
        earliest = at if s.waiting[slot, at, TIME] < s.waiting[slot, earliest, TIME] else earliest
    return earliest


@helper
def _has_behind(s: State, slot: int) -> bool:
    return s.clocks[slot].waiting > 0 and s.waiting[slot, _earliest(s, slot), TIME] <= s.clocks[slot].last


@helper
def _newest(s: State, slot: int) -> float:
    newest = -np.inf
    for at in range(s.clocks[slot].waiting):
        newest = max(newest, s.waiting[slot, at, TIME])
    return newest


# Joining readings into rows. A round is the readings from one of a signal to its next.


@helper
def _take(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    clock, polls, is_whole = s.clocks[slot], s.polls[slot], _is_whole(s, reading)
    clock.marks[_mark_place(s, time)] = _mark(s, time, reading)
    if is_whole and not clock.polled:
        clock.last = time
        _time_round(s, clock, time)
        _row(s, slot, time, reading, source)
        return
    for column in range(len(reading) if clock.row_time > -np.inf and not clock.polled else 0):
        if s.needed[column]:
            polls[VALUE, column], polls[READ_AT, column] = s.rows[slot, column], clock.row_time
            polls[INTERVAL, column], polls[STATE, column] = clock.pace if clock.rounds else 0, READ_EARLIER
    clock.polled = True
    if clock.round_open and _ends_round(s, slot, time, reading):
        _close_round(s, slot)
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
        _close_round(s, slot)


@helper
def _ends_round(s: State, slot: int, time: float, reading: Floats) -> bool:
    clock = s.clocks[slot]
    ends = time - clock.last > 0.75 * min(clock.pace, s.period) or time - clock.round_start > (1 - ON_TICK) * s.period
    # Each reading of a round may repeat the decision.
    for column, value in enumerate(reading[:-1]):
        ends |= s.polls[slot, STATE, column] == IN_ROUND and not np.isnan(value)
    return ends


@helper
def _is_missed(s: State, slot: int, column: int) -> bool:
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
    if s.needed[column] and _is_missed(s, slot, column):
        return age < 0.9 * s.period
    return interval == 0 or age <= max(1.5 * s.period, STANDS_FOR_INTERVALS * interval)


@helper
def _close_round(s: State, slot: int) -> None:
    clock, polls, row = s.clocks[slot], s.polls[slot], s.scratch[1, VALUES:]
    for column in range(len(row)):
        row[column] = polls[VALUE, column] if _has_value(s, slot, column, clock.last) else np.nan
        polls[STATE, column] = min(polls[STATE, column], READ_EARLIER)
    clock.round_open = False
    _time_round(s, clock, clock.last)
    if _is_whole(s, row) and clock.last > clock.row_time:
        _row(s, slot, clock.last, row, clock.round_source)
    else:
        _emit(s, clock, BETWEEN, clock.last, row, clock.round_source, 0.0)


@helper
def _tell_missing(s: State, slot: int, time: float) -> None:
    clock = s.clocks[slot]
    if clock.told_missing or np.isnan(clock.wanting):
        return
    for column in range(len(s.needed)):
        if s.needed[column] and not (clock.polled and _has_value(s, slot, column, max(time, clock.wanting))):
            _emit(s, clock, MISSING, max(time, clock.wanting), s.rows[slot], NO_SOURCE, float(column))
            clock.told_missing = True
            return


# Picking a row for each tick.


@helper
def _row(s: State, slot: int, time: float, values: Floats, source: int) -> None:
    """The row nearest to a tick is its sample, at the row's own time, so no sample reads a later value."""
    clock, period, row = s.clocks[slot], s.period, s.rows[slot]
    _settle(s, slot, time - clock.origin - clock.tick >= 1.5 * period and _is_near_tick(s, clock, period / 2))
    missed = np.floor((time - clock.origin - clock.tick) / period - 0.5) if clock.ticks else np.inf
    if missed > 0 and clock.ticks:
        s.counts[GAPS] += 1
    is_bridged = missed <= s.max_gap and not (missed > 0 and clock.row_time < clock.bad < time)
    if not is_bridged:
        # A stream that is always too slow is pointed out once.
        is_usual = clock.ticks == 1 and clock.rounds > 1 and clock.pace > 1.9 * period
        if clock.ticks and missed > s.max_gap and not is_usual:
            _emit(s, clock, GAP, time, row, NO_SOURCE, clock.row_time)
        clock.age += (int(missed) if missed < MOST_AGE_OF_A_GAP else 1) if clock.begun else -1
        clock.origin, clock.tick, clock.ticks, clock.begun = time, -period, 0, True
    row[-1] = clock.decision if s.needed[-1] else np.nan
    for _ in range(int(missed) if is_bridged else 0):
        clock.tick, clock.age = clock.tick + period, clock.age + 1
        _emit(s, clock, HELD, round(clock.origin + clock.tick, 6), row, NO_SOURCE, 0.0)
    for column, value in enumerate(values):
        row[column] = s.defaults[column] if np.isnan(value) else value
    clock.row_time, clock.row_source, clock.unused = time, source, True
    clock.wanting, clock.told_missing = np.nan, False
    if clock.tick + period - (time - clock.origin) < min(clock.pace, period) / 2 - ON_TICK * period or not is_bridged:
        _sample(s, slot)


@helper
def _settle(s: State, slot: int, is_sample: bool) -> None:
    """A row that came too early for its tick is the sample after all, if no better one came."""
    clock = s.clocks[slot]
    if is_sample:
        _sample(s, slot)
    elif clock.unused:
        _emit(s, clock, BETWEEN, clock.row_time, s.rows[slot], clock.row_source, 0.0)
    clock.unused = False


@helper
def _is_near_tick(s: State, clock: Clock, reach: float) -> bool:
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
    _emit(s, clock, SAMPLE, clock.row_time, s.rows[slot], clock.row_source, 0.0)
