"""What the sampler keeps for each stream, and the layout of its output."""

from typing import Any, NamedTuple

import numpy as np

from stlwatch.signals import Bools, Floats, Ints

MOST_WAITING = 4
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
SAMPLE, HELD, BETWEEN, UNUSABLE, REPEATED, LATE, AHEAD, GAP, CLOCK_STEP, MISSING = range(10)
"""The kinds of output row: samples, a reading between two ticks, rejected readings, and notices."""
KIND, STREAM, SOURCE, WAITED, AGE, RUN, REPORTED, SERIAL, OUT_WIDTH = range(9)
"""An output row's source is the number of its reading, or of the newest if it has several.

Only a reading that is rejected for its time has a serial number, since several such may have one time."""
WRITTEN, CURRENT_STREAM, CURRENT_SOURCE, NOT_SAMPLES, GAPS, RESTARTS, REORDERED, SKIPPED, SAME_TIME, COUNTS = range(10)
VALUE, READ_AT, INTERVAL, STATE = range(4)
NEVER_READ, READ_EARLIER, IN_ROUND = range(3)
TIME, NUMBER, OVERTAKEN, VALUES = range(4)
"""A waiting reading: its time and number, how many earlier ones have come since, and then its values."""
NO_SOURCE = -1

ON_TICK = 1e-3
Clock = Any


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
