"""The flights that decide whether an advisory is safeable: kernels shared by the regions and the runtime check.

A path is a row per stretch of steady acceleration: its start time, then height, rate and acceleration there. Only the
lower bound is worked out. The upper one is the lower bound of the same flight upside down, which `side` -1 selects.
"""

import math

import numpy as np

from stlwatch.jit import kernel
from stlwatch.signals import Bits, Floats, Ints
from stlwatch.simulators.vertcas.advisories import (
    ALLOWED_COUNTS,
    COLLISION_HEIGHT,
    GRAVITY,
    GREATEST_ACCELERATION,
    LEAST_ACCELERATIONS,
    SENSES,
    STRONGEST_RATE,
    TARGET_RATES,
    TAU,
    V_INT,
    V_OWN,
    H,
)

START, HEIGHT, RATE, ACCELERATION = range(4)
STRETCHES = 5
"""The delay, then the advisory and the follow-up, each as an acceleration and a hold. Some may take no time."""
FOLLOW_UP_ACCELERATION = GRAVITY / 3
OUTCOMES = ("safeable", "violation", "no-safeable-advisory", "not-applicable")
SAFEABLE, VIOLATION, NO_SAFEABLE_ADVISORY, NOT_APPLICABLE = range(4)


@kernel(error_model="numpy")
def _state(path: Floats, row: int, time: float) -> tuple[float, float]:
    elapsed = time - path[row, START]
    rate = path[row, RATE] + path[row, ACCELERATION] * elapsed
    return path[row, HEIGHT] + (path[row, RATE] + rate) / 2 * elapsed, rate


@kernel(error_model="numpy")
def _row_at(path: Floats, time: float) -> int:
    row = len(path) - 1
    while row > 0 and path[row, START] > time:
        row -= 1
    return row


@kernel(error_model="numpy")
def _fly(path: Floats, row: int, start: float, end: float, target: float, acceleration: float) -> None:
    """Fills two rows. An aircraft that already complies keeps its rate."""
    path[row, HEIGHT], path[row, RATE] = _state(path, row - 1, start)
    path[row, START], path[row, ACCELERATION] = start, acceleration
    reached = min(end, start + (max(0.0, (target - path[row, RATE]) / acceleration) if acceleration else 0.0))
    path[row + 1, HEIGHT], path[row + 1, RATE] = _state(path, row, reached)
    path[row + 1, START], path[row + 1, ACCELERATION] = reached, 0.0


@kernel(error_model="numpy")
def lowest_path(path: Floats, advisory: int, side: float, rate: float, delay: float, interval: float) -> None:
    """The raw bound: a collision's height under the lowest flight that follows the advisory, then climbs in full."""
    sense = side * SENSES[advisory]
    acceleration = LEAST_ACCELERATIONS[advisory] if sense >= 0 else -GREATEST_ACCELERATION
    path[0, START], path[0, HEIGHT], path[0, RATE], path[0, ACCELERATION] = 0.0, -COLLISION_HEIGHT, side * rate, 0.0
    _fly(path, np.int64(1), delay, delay + interval, side * TARGET_RATES[advisory], acceleration)
    _fly(path, np.int64(3), delay + interval, math.inf, STRONGEST_RATE, FOLLOW_UP_ACCELERATION)


@kernel(error_model="numpy")
def meeting_time(paths: Floats) -> float:
    """When the raw bounds of both sides meet. They close in only during the follow-up."""
    under, over = paths[0], paths[1]
    time = under[3, START]
    while True:
        low_row, high_row = _row_at(under, time), _row_at(over, time)
        (low, low_rate), (high, high_rate) = _state(under, low_row, time), _state(over, high_row, time)
        gap, closing = -low - high, low_rate + high_rate
        acceleration = under[low_row, ACCELERATION] + over[high_row, ACCELERATION]
        meeting = time + 2 * gap / (closing + math.sqrt(max(0.0, closing**2 + 2 * acceleration * gap)))
        time = min(under[4, START] if low_row < 4 else math.inf, over[4, START] if high_row < 4 else math.inf)
        if not meeting > time:
            return meeting


@kernel(error_model="numpy")
def _least_between(path: Floats, first: float, last: float, drift: float) -> float:
    """The least height from `first` to `last`, as seen from an aircraft that climbs at `drift`."""
    least = math.inf
    for row in range(_row_at(path, first), _row_at(path, last) + 1):
        start = max(first, path[row, START])
        end = min(last, path[row + 1, START]) if row + 1 < len(path) else last
        turn = end
        if path[row, ACCELERATION] > 0:
            turn = min(end, max(start, path[row, START] + (drift - path[row, RATE]) / path[row, ACCELERATION]))
        for time in (start, turn, end):
            least = min(least, _state(path, row, time)[0] - drift * time)
    return least


@kernel(error_model="numpy")
def _horizon(delay: float, interval: float) -> float:
    """No bounds meet later: in the follow-up at least one side accelerates until they close at twice the full rate."""
    opening = GREATEST_ACCELERATION * interval
    turning = (opening + 2 * STRONGEST_RATE) / FOLLOW_UP_ACCELERATION
    gap = 2 * COLLISION_HEIGHT + opening * interval / 2 + (opening / 2 - STRONGEST_RATE) * turning
    return delay + interval + turning + max(0.0, gap) / (2 * STRONGEST_RATE)


@kernel(error_model="numpy")
def judge(
    states: Floats,
    previous: Ints,
    issued: Ints,
    delay: float,
    interval: float,
    moving_intruder: bool,
    paths: Floats,
    outcomes: Ints,
    safeable: Bits,
) -> None:
    """Fills in each state's outcome and, as a bit per advisory, the allowed ones that are safeable at its own rate."""
    horizon, under, over = _horizon(delay, interval), paths[0], paths[1]
    for at in range(len(states)):
        h, v_own, v_int, tau = states[at, H], states[at, V_OWN], states[at, V_INT], states[at, TAU]
        if not (tau >= 0 and math.isfinite(h + v_own + v_int) and (moving_intruder or v_int == 0)):
            outcomes[at], safeable[at] = NOT_APPLICABLE, 0
            continue
        allowed = (1 << ALLOWED_COUNTS[previous[at]]) - 1
        passing = allowed | 1 << issued[at]
        for advisory in range(len(SENSES) if tau <= horizon else 0):
            if passing >> advisory & 1:
                lowest_path(under, advisory, 1.0, v_own, delay, interval)
                lowest_path(over, advisory, -1.0, v_own, delay, interval)
                end = meeting_time(paths)
                if tau <= end and _least_between(under, tau, end, v_int) <= h <= -_least_between(
                    over, tau, end, -v_int
                ):
                    passing ^= 1 << advisory
        safeable[at] = passing & allowed
        outcomes[at] = SAFEABLE if passing >> issued[at] & 1 else VIOLATION if passing else NO_SAFEABLE_ADVISORY
