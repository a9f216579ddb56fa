"""A rise in how often something happens to a record, such as being rejected."""

import math

import numpy as np
from numba import njit

from stlwatch.signals import Bools, Floats

LEAST_TOLERATED = 0.002
RISE = 10.0
QUIET_RECORDS = 5000
"""About this many good records in a row end an episode, so that bursts do not each raise one."""
SUM, RECORDS, EVENTS, IN_EPISODE = range(4)


class RateCusum:
    """A CUSUM for odds ten times those tolerated: twice the baseline's rate, and at least 1 in 500."""

    def __init__(self, usual: float, records_per_false_alarm: float) -> None:
        self.usual = usual
        tolerated = min(0.9, max(LEAST_TOLERATED, 2 * usual))
        self._cost = math.log(1 - tolerated + tolerated * RISE)
        self._alarm = math.log(records_per_false_alarm)
        self._state = np.zeros(4)

    @property
    def in_episode(self) -> bool:
        return bool(self._state[IN_EPISODE])

    @property
    def counts(self) -> tuple[int, int]:
        """Events and records since the evidence was last nil."""
        return int(self._state[EVENTS]), int(self._state[RECORDS])

    def advance(self, happened: Bools) -> int | None:
        """Takes records up to the one that starts or ends an episode, and returns its position."""
        stop = _advance(happened, self._state, math.log(RISE), self._cost, self._alarm)
        return None if stop == len(happened) else stop

    def snapshot(self) -> Floats:
        return self._state.copy()

    def restore(self, state: Floats, in_episode: bool) -> None:
        self._state = state.copy()
        self._state[IN_EPISODE] = in_episode


@njit(cache=True)
def _advance(happened: Bools, state: Floats, gain: float, cost: float, alarm: float) -> int:
    ceiling = max(alarm, QUIET_RECORDS * cost)
    for record in range(len(happened)):
        if not (happened[record] or state[SUM]):
            continue
        state[SUM] = min(ceiling, state[SUM] + gain * happened[record] - cost)
        state[RECORDS] += 1
        state[EVENTS] += happened[record]
        if state[SUM] <= 0:
            ended = state[IN_EPISODE]
            state.fill(0)
            if ended:
                return record
        elif state[SUM] >= alarm and not state[IN_EPISODE]:
            state[SUM], state[IN_EPISODE] = ceiling, 1
            return record
    return len(happened)
