"""The resampler's inner loop. docs/inputs.md gives its rules."""

import numpy as np
from numba import njit

from stlwatch.signals import Bits, Bools, Floats, Ints

# A stream's clock. Times include its shift and its days.
LAST, BEFORE_LEAP, STAMP, ORIGIN, TICK, SHIFT, DAYS, BEHIND, RUN, BROKEN, ROW, CLOCK_WIDTH = range(12)
"""
LAST         the time of its newest row; NaN before the first
BEFORE_LEAP  the time before that, if the newest row came after a gap
STAMP        the time of its newest sample
ORIGIN       the time of tick 0; NaN while its rows pass through
TICK         the next tick
BEHIND, RUN  the newest time behind the clock, and how many such rows have come, each after the last
BROKEN       1 from a clock step until a tick is left out for it; 2 from then until the next sample
ROW          the number of its newest row in the trace
"""
VALUE, READ_AT = range(2)
ROWS, CHANGED, MERGED, TICKS, STEPS, BREAKS, SHIFTS, TWINS, WRITTEN, STALE = range(10)
GAP = 1.5
ON_TICK = 1e-3
ROWS_TO_TRUST_A_STEP = 3
DOUBT_AFTER_A_REPEAT = 8
LEAP_PERIODS = 100
IDLE_ROWS = 1 << 18
DAY = 86_400.0
Rules = tuple[float, float, bool, bool, Floats, Bools]
"""The period; how far from a tick a lone row may stand for it; Pace's regular, resampled and holds; needed columns."""
Samples = tuple[Ints, Ints, Floats, Floats]
"""Each one's row if it passed through, or else -1; its slot, time and values."""


@njit(cache=True, nogil=True)
def resample(
    slots: Ints, times: Floats, values: Floats, sound: Bools, is_end: bool,
    rules: Rules, clocks: Floats, held: Floats, seen: Bits, counts: Ints,
) -> Samples:  # fmt: skip
    period, _, regular, resampled, _, needed = rules
    size, width = 4 * len(times) + 2 * len(clocks), values.shape[1]
    out = (np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size), np.empty((size, width)))
    counts[WRITTEN], bits, time_bits = 0, values.view(np.uint64), times.view(np.uint64)
    for row in range(len(times)):
        counts[ROWS] += 1
        if counts[ROWS] % IDLE_ROWS == 0:
            _close_idle(counts[ROWS] - IDLE_ROWS, rules, clocks, held, counts, out)
        slot, time = slots[row], times[row]
        usable, whole = sound[row] and abs(time) < 1e14 * period, True
        mark = time_bits[row] + np.uint64(slot + 1) * np.uint64(0xBF58476D1CE4E5B9)
        for column in range(width):
            usable &= not abs(values[row, column]) > 3e38
            whole &= not (needed[column] and np.isnan(values[row, column]))
            mark = ((mark ^ (mark >> np.uint64(31))) + bits[row, column]) * np.uint64(0x9E3779B97F4A7C15)
        passes = not usable or (not resampled and np.isnan(clocks[slot, ORIGIN]))
        if usable and (whole or not passes):
            place = (mark >> np.uint64(32)) % np.uint64(len(seen))
            repeated, seen[place] = seen[place] == mark, mark
            if np.isnan(clocks[slot, LAST]):
                clocks[slot, SHIFT] = clocks[slot, DAYS] = clocks[slot, RUN] = clocks[slot, BROKEN] = 0
                clocks[slot, LAST] = clocks[slot, STAMP] = -np.inf
                if resampled:
                    clocks[slot, ORIGIN], clocks[slot, TICK] = time if regular else 0.0, -np.inf
            time += clocks[slot, SHIFT] + clocks[slot, DAYS]
            # Signals from different buses come a little out of order, each in order by itself.
            straggles = time < clocks[slot, LAST] and not (passes or whole) and _is_news(time, values[row], held[slot])
            if time < clocks[slot, LAST] and not straggles:
                time = _stepped_back(slot, time, repeated, rules, clocks, held, counts, out)
            step = time - clocks[slot, LAST]
            if passes and 0 < step < period / 2:
                passes, clocks[slot, ORIGIN], clocks[slot, TICK] = False, clocks[slot, LAST], 1
            if step > 0:
                if passes:
                    clocks[slot, STAMP] = time
                else:
                    _tick_until(time, slot, rules, clocks, held, counts, out)
                leapt = step > (LEAP_PERIODS if passes else GAP) * period
                clocks[slot, BEFORE_LEAP] = clocks[slot, LAST] if leapt and step < np.inf else np.nan
                clocks[slot, LAST], clocks[slot, RUN], clocks[slot, BEHIND] = time, 0, np.nan
            if not passes:
                counts[MERGED] += 1
                counts[TWINS] += (
                    step == 0 and not repeated and not _is_news(np.nextafter(time, -np.inf), values[row], held[slot])
                )
                clocks[slot, ROW] = counts[ROWS]
                for column in range(width if step >= 0 or straggles else 0):
                    if not np.isnan(values[row, column]):
                        held[slot, VALUE, column], held[slot, READ_AT, column] = values[row, column], time
        counts[CHANGED] += not passes or (usable and time != times[row])
        if passes:
            at = counts[WRITTEN]
            out[0][at], out[1][at], out[2][at] = row, slot, time
            for column in range(width):
                out[3][at, column] = values[row, column]
            counts[WRITTEN] += 1
    if is_end:
        _close_idle(np.inf, rules, clocks, held, counts, out)
    end = counts[WRITTEN]
    return out[0][:end].copy(), out[1][:end].copy(), out[2][:end].copy(), out[3][:end]


@njit(cache=True)
def _is_news(time: float, values: Floats, held: Floats) -> bool:
    return not (~np.isnan(values) & (held[READ_AT] > time)).any()


@njit(cache=True)
def _close_idle(before: float, rules: Rules, clocks: Floats, held: Floats, counts: Ints, out: Samples) -> None:
    """A stream's last tick waits for a later row, which may never come."""
    for slot in range(len(clocks)):
        if clocks[slot, ROW] < before:
            _tick_until(np.inf, slot, rules, clocks, held, counts, out)
            clocks[slot, ROW] = np.nan


@njit(cache=True)
def _stepped_back(
    slot: int, time: float, repeated: bool, rules: Rules, clocks: Floats, held: Floats, counts: Ints, out: Samples
) -> float:
    """The time to give a row that lies behind its stream's clock. If that is still behind, the row is not used."""
    period, clock = rules[0], clocks[slot]
    ticking, raw_last = not np.isnan(clock[ORIGIN]), clock[LAST] - clock[SHIFT] - clock[DAYS]
    if raw_last <= DAY and 0 < time + DAY - clock[LAST] < DAY / 24 and clock[LAST] - time <= raw_last:
        clock[DAYS] += DAY
        return time + DAY
    if time >= clock[BEFORE_LEAP] and (ticking or clock[LAST] - time > LEAP_PERIODS / 2 * period):
        # The row before was the odd one.
        clock[LAST], clock[TICK], clock[ROW] = clock[BEFORE_LEAP], -np.inf, np.nan
        held[slot, READ_AT] = np.where(held[slot, READ_AT] > time, np.nan, held[slot, READ_AT])
        return time
    if repeated:
        # Delivered twice. The marks of some of the rows may have been overwritten.
        clock[RUN], clock[BEHIND] = -DOUBT_AFTER_A_REPEAT, time
        return time
    if np.isnan(clock[BEHIND]) and ticking:
        counts[STEPS] += 1
        clock[BROKEN] = 1
    clock[RUN] = clock[RUN] + (time != clock[BEHIND]) if time >= clock[BEHIND] else 1
    clock[BEHIND] = time
    if clock[RUN] < ROWS_TO_TRUST_A_STEP or clock[LAST] - time < period:
        return time
    if ticking:
        clock[BROKEN] = 0
        _tick_until(np.inf, slot, rules, clocks, held, counts, out)
        held[slot, READ_AT] = np.nan
    # Whole periods keep the phase, and two more leave a gap.
    shift = (np.ceil((clock[LAST] - time) / period - ON_TICK) + 2) * period
    clock[SHIFT] += shift
    counts[SHIFTS] += 1
    counts[BREAKS] += 1
    return time + shift


@njit(cache=True)
def _tick_until(time: float, slot: int, rules: Rules, clocks: Floats, held: Floats, counts: Ints, out: Samples) -> None:
    """Gives the samples that are settled by a row at `time`, before its values are taken in."""
    period, close = rules[0], ON_TICK * rules[0]
    reach = max(close, rules[1] - close)
    last, origin = clocks[slot, LAST], clocks[slot, ORIGIN]
    in_gap = time - last > GAP * period
    while clocks[slot, TICK] > -np.inf:
        # 3 / 10 is 0.3, while 3 * 0.1 is not.
        due = origin + clocks[slot, TICK] / (1 / period)
        if last > due + close:
            _sample(last, slot, rules, clocks, held, counts, out)
        elif time <= due + close:
            return
        elif due - last <= (reach if in_gap else period / 2) or not (in_gap or time - due < reach):
            _sample(last if due - last <= close else due, slot, rules, clocks, held, counts, out)
        elif in_gap:
            break
        else:
            return
        clocks[slot, TICK] += 1
    clocks[slot, TICK] = np.floor((time - reach - origin) / period) + 1 if time < np.inf else -np.inf


@njit(cache=True)
def _sample(time: float, slot: int, rules: Rules, clocks: Floats, held: Floats, counts: Ints, out: Samples) -> None:
    period, holds, needed, at = rules[0], rules[4], rules[5], counts[WRITTEN]
    begun = clocks[slot, STAMP] > -np.inf
    if time - clocks[slot, STAMP] < period / 2:
        return
    if clocks[slot, BROKEN] == 1:
        clocks[slot, BROKEN] = 2
        return
    for column in range(len(holds)):
        fresh = time - held[slot, READ_AT, column] <= holds[column]
        if needed[column] and not fresh:
            # A logger's first round of polls is no loss.
            counts[STALE + column] += begun
            return
        out[3][at, column] = held[slot, VALUE, column] if fresh else np.nan
    out[0][at], out[1][at], out[2][at] = -1, slot, time
    counts[BREAKS] += begun and clocks[slot, BROKEN] == 2
    clocks[slot, STAMP], clocks[slot, BROKEN] = time, 0
    counts[WRITTEN] += 1
    counts[TICKS] += 1
    counts[CHANGED] += 1
