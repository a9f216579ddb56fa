"""A stream's clock: its start, its pace, and the marks by which a repeated reading is known."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.state import MARKS, Clock, State
from stlwatch.signals import Floats

DAY = 86_400.0


@helper(forceinline=True)
def start_clock(s: State, clock: Clock, time: float, run: int) -> None:
    clock.heard, clock.first, clock.run, clock.pace, clock.rounds, clock.ticks = True, time, run, s.period, 0, 0
    clock.last = clock.row_time = clock.round_time = clock.bad = -np.inf
    clock.wanting = clock.doubt = np.nan
    for place in range(MARKS):
        clock.marks[place] = 0


@helper(forceinline=True)
def time_round(s: State, clock: Clock, time: float) -> None:
    """A gap counts as two periods at most, so that it hardly moves the pace."""
    if -np.inf < clock.round_time < time:
        clock.rounds += 1
        step = min(time - clock.round_time, 2 * s.period)
        clock.pace = clock.pace + (step - clock.pace) / min(clock.rounds, 16) if clock.rounds > 1 else step
    clock.round_time = time


@helper
def past_midnight(clock: Clock, time: float) -> float:
    """A time of day counts on from the stream's last, if that brings it within an hour."""
    days = np.rint((clock.last - time) / DAY)
    is_of_day = 0 <= time <= DAY and clock.first <= DAY and days > 0
    return time + days * DAY if is_of_day and abs(time + days * DAY - clock.last) < DAY / 24 else time


@helper(forceinline=True)
def leave_mark(s: State, clock: Clock, time: float, reading: Floats) -> None:
    clock.marks[_mark_place(s, time)] = _mark(s, time, reading)


@helper
def is_repeat(s: State, clock: Clock, time: float, reading: Floats) -> bool:
    return clock.marks[_mark_place(s, time)] == _mark(s, time, reading)


@helper(forceinline=True)
def _mark_place(s: State, time: float) -> int:
    return int(min(abs(time) / s.period + 0.5, 1e18)) % MARKS


@helper(forceinline=True)
def _mark(s: State, time: float, reading: Floats) -> int:
    mixed = np.float64(time).view(np.uint64) * np.uint64(0xBF58476D1CE4E5B9)
    for value in reading:
        bits = np.uint64(1) if np.isnan(value) else np.float64(value).view(np.uint64)
        mixed = ((mixed ^ (mixed >> np.uint64(31))) + bits) * np.uint64(0x9E3779B97F4A7C15)
    return max(1, int(mixed >> np.uint64(48)))


@helper(forceinline=True)
def has_every_signal(s: State, reading: Floats) -> bool:
    whole = True
    for column in range(len(reading)):
        whole &= not (s.needed[column] and np.isnan(reading[column]))
    return whole


@helper
def is_empty(reading: Floats) -> bool:
    for column in range(len(reading)):  # noqa: SIM110, since numba compiles no generator expression
        if not np.isnan(reading[column]):
            return False
    return True
