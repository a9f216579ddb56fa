"""How a trace's rows come, judged from its opening."""

from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats, Ints

OPENING_ROWS = 65_536
FAST = 0.95
"""A usual step below this many periods needs resampling. So do many steps below half a period."""
TOO_SOON_TOLERATED = 0.005
POLLED_SHARE = 0.4
LEAST_POLLS = 4
HOLD_INTERVALS = 2.5
GAP_PERIODS = 1.5


def steps_within(groups: Ints, values: Floats) -> Floats:
    """Each row's value less that of the row before it in its group."""
    order = np.argsort(groups, kind="stable")
    return np.diff(values[order])[np.diff(groups[order]) == 0]


def rises(groups: Ints, times: Floats) -> Floats:
    steps = steps_within(groups, times)
    return steps[steps > 0]


def is_regular(steps: Floats) -> bool:
    return not len(steps) or bool((np.abs(steps / usual_step(steps) - 1) < 0.01).mean() > 0.9)


def usual_step(steps: Floats) -> float:
    return float(np.median(steps))


def refuse_spreadsheet_dates(times: Floats, step: float, period: float, place: str) -> None:
    """The reader has done this."""


@dataclass(frozen=True, slots=True)
class Pace:
    step: float
    """The usual time between a stream's rows."""
    regular: bool
    resampled: bool
    """From each stream's first row. Otherwise a stream is resampled once a row of it comes too soon."""
    holds: Floats
    """Per column, how long a reading stands."""

    @classmethod
    def of(
        cls, streams: Ints, times: Floats, values: Floats, needed: np.ndarray, period: float, sparse: bool
    ) -> "Pace":
        """`values` is NaN where a row has none. `sparse` says that rows are not meant to be whole."""
        steps = rises(streams, times)
        step = usual_step(steps) if len(steps) else period
        holds = np.full(values.shape[1], np.inf)
        for column, present in enumerate(~np.isnan(values.T)):
            intervals = steps if present.all() else rises(streams[present], times[present])
            if len(intervals):
                holds[column] = max(GAP_PERIODS * period, HOLD_INTERVALS * usual_step(intervals))
            if needed[column] and (~present).sum() > POLLED_SHARE * len(present):
                sparse |= bool((steps_within(streams, present.astype(float)) > 0).sum() >= LEAST_POLLS)
        hurried = step < FAST * period or (steps < period / 2).sum() > TOO_SOON_TOLERATED * len(steps)
        return cls(step, is_regular(steps), bool(sparse or hurried), holds)
