"""The first stages of measuring, which need no model: a sample's standard scores, its steps, and values that rest.

A vector holds one quantity of up to 16 signals. Each function takes one block of samples.
"""

from typing import Any

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import helper
from stlwatch.monitor.core.drift import channels as ch
from stlwatch.monitor.core.drift.channels import PER_SAMPLE, REST_VALUES, Scales
from stlwatch.monitor.core.drift.vectors import (
    SIZE,
    aligned,
    if_above,
    if_equal,
    load,
    load_first,
    padded,
    repeated,
    store,
    store_first,
    to_single,
    total,
    unsigned,
)
from stlwatch.signals import Bools, Floats, Ints

LARGEST_STANDARD_SCORE = 1e6
SLOW_RATE = 0.25
IDLE_PACE = 0.15
"""A value may rest while the machine does, so the time for which it has not changed then runs this slowly."""
UNCHANGED = -1
"""Stands for the size of a change where a value is exactly as it was."""

# These name the rows of a stream's memory: its ages, its exact values, and its float32 values.
LAST_AGE, FIRST_AGE = range(2)
LAST_VALUE, TREND = range(2)
LAST_STEP, EXPECTED_STEP, RUN, USUAL_CHANGE, EARLIER = range(5)
# These name the rows of the two tables of scales, which have a column for each signal.
MEAN, PER_SPREAD, IS_SLOW, FULL_TURN, RESTS = range(5)
STEP_UNIT, HAS_LEVEL, ZERO_SCORE, PER_SPIKE, RUN_LIMITS = range(5)
COUPLING = RUN_LIMITS + REST_VALUES + 1
# These name what the stages pass on about each sample.
ACTIVITY, GOES_ON, DENSITY = range(3)


def signal_tables(scales: Scales) -> tuple[Floats, Singles]:
    """The scales that must be exact, and the others."""
    width, zero_scores = len(scales.mean), (-scales.mean / scales.spread).clip(-1e12, 1e12)
    exact = np.zeros((RESTS + REST_VALUES, padded(width)))
    exact[:, :width] = np.vstack([scales.mean, 1 / scales.spread, scales.slow, scales.full_turns, scales.rest_values.T])
    by_signal = [scales.step_units, ~scales.slow, zero_scores, 1 / scales.spike_from]
    table = aligned(np.vstack([*by_signal, 1 / scales.run_limits.T, scales.coupling.T]))
    table[STEP_UNIT, width:] = 1
    return exact, table


@helper(forceinline=True, _nrt=False)
def put_channels(channels: Singles, row: int, first: int, count: int, centre: Singles, values: Any) -> None:
    store_first(channels, (row, first), count, values - load(centre, (first,)))


@helper(_nrt=False)
def gather(
    places: Ints, slots: Ints, values: Floats, ages: Ints, kept_ages: Ints, width: int, lags: int,
    gathered: Floats, whole: Bools, per_row: Singles,
) -> None:  # fmt: skip
    """The samples lie far apart in memory. In a loop of their own, the processor waits for many of them at once."""
    for row in range(len(places)):
        place, slot = unsigned(places[row]), unsigned(slots[row])
        for signal in range(width):
            gathered[row, signal] = values[place, signal]
        goes_on = ages[place] == kept_ages[slot, LAST_AGE] + 1
        first_age = kept_ages[slot, FIRST_AGE] if goes_on else ages[place]
        kept_ages[slot, FIRST_AGE], kept_ages[slot, LAST_AGE] = first_age, ages[place]
        whole[row], per_row[GOES_ON, row], per_row[ACTIVITY, row] = ages[place] - first_age >= lags, goes_on, 0


@helper(_nrt=False)
def stack_scores(
    slots: Ints, gathered: Floats, kept_values: Floats, kept_steps: Singles, exact: Floats, table: Singles,
    per_usual_step: float, rows: Singles, readings: Singles, steps: Singles, per_row: Singles,
) -> None:  # fmt: skip
    """Stacks each sample's standard scores on its stream's earlier ones. `steps` gets its steps, then their sizes."""
    width, lags = kept_steps.shape[2], kept_steps.shape[1] - EARLIER
    for at in range(0, width, SIZE):
        left, full_turn, per_spread = width - at, load(exact, (FULL_TURN, at)), load(exact, (PER_SPREAD, at))
        for row in range(len(slots)):
            slot, goes_on = unsigned(slots[row]), per_row[GOES_ON, row] > 0
            value = reading = load(gathered, (row, at))
            leap = reading - load_first(kept_values, (slot, LAST_VALUE, at), left)
            # Where an angle wraps, its earlier values move by a full turn too, so that the row shows no leap.
            turn = if_above(abs(leap), 0.5 * full_turn, if_above(leap, 0, full_turn, 0 - full_turn), 0)
            turn = if_above(abs(leap), (1 + ch.WRAP_TOLERANCE) * full_turn, 0, turn)
            if kept_values.shape[1] > TREND:
                change = reading - (load_first(kept_values, (slot, TREND, at), left) + turn if goes_on else reading)
                store_first(kept_values, (slot, TREND, at), left, reading - (1 - SLOW_RATE) * change)
                value = if_above(load(exact, (IS_SLOW, at)), 0, change, reading)
            score = to_single((value - load(exact, (MEAN, at))) * per_spread)
            oldest = last = score = min(max(score, -LARGEST_STANDARD_SCORE), LARGEST_STANDARD_SCORE)
            if goes_on:
                wrap = to_single(turn * per_spread) * load(table, (HAS_LEVEL, at))
                oldest = load_first(kept_steps, (slot, EARLIER, at), left) + wrap
                last = load_first(kept_steps, (slot, EARLIER + lags - 1, at), left) + wrap
            store_first(kept_values, (slot, LAST_VALUE, at), left, reading)
            # There are one or two lags. With one, the second store of each pair replaces the first.
            store_first(kept_steps, (slot, EARLIER, at), left, last)
            store_first(kept_steps, (slot, EARLIER + lags - 1, at), left, score)
            store_first(rows, (row, at), left, oldest)
            store_first(rows, (row, (lags - 1) * width + at), left, last)
            store_first(rows, (row, lags * width + at), left, score)
            store(readings, (row, at), to_single(reading))
            size = min(to_single(abs(leap) * per_spread), 0.01) * per_row[GOES_ON, row]
            store(steps, (row, readings.shape[1] + at), if_equal(leap, 0, UNCHANGED, size))
            store(steps, (row, at), (score - last) / (load(table, (STEP_UNIT, at)) + abs(score - last)))
            moved = total(abs(score - last)) * per_usual_step
            per_row[ACTIVITY, row] = min(np.float32(1), per_row[ACTIVITY, row] + moved)


@helper(_nrt=False)
def fill_step_channels(
    slots: Ints, gathered: Floats, steps: Singles, per_row: Singles, kept_steps: Singles, exact: Floats,
    table: Singles, centre: Singles, channels: Singles,
) -> None:  # fmt: skip
    width = kept_steps.shape[2]
    for at in range(0, width, SIZE):
        left, own = width - at, PER_SAMPLE + at
        for row in range(len(slots)):
            slot, reading, activity = unsigned(slots[row]), load(gathered, (row, at)), per_row[ACTIVITY, row]
            step, size, expected = load(steps, (row, at)), load(steps, (row, gathered.shape[1] + at)), repeated(0)
            last_step = load_first(kept_steps, (slot, LAST_STEP, at), left)
            lately = load_first(kept_steps, (slot, EXPECTED_STEP, at), left)
            run = load_first(kept_steps, (slot, RUN, at), left)
            usual = load_first(kept_steps, (slot, USUAL_CHANGE, at), left)
            for other in range(width):
                expected = expected + load(table, (COUPLING + other, at)) * steps[row, other]
            # A value that was all but still may only have been rounded to the same.
            is_clear = if_above(1.5 * ch.ROUNDING, usual, if_above(usual, 0, 0, repeated(1)), 1)
            run = if_equal(size, UNCHANGED, run + max(np.float32(IDLE_PACE), activity) * max(is_clear, 0.02), 0)
            per_limit = load(table, (RUN_LIMITS + REST_VALUES, at))
            for rest in range(REST_VALUES - 1, -1, -1):
                at_rest = load(table, (RUN_LIMITS + rest, at))
                per_limit = if_equal(reading, load(exact, (RESTS + rest, at)), at_rest, per_limit)
            still = if_equal(reading, load(exact, (RESTS, at)), 0, if_equal(size, UNCHANGED, is_clear * activity, 0))
            usual = if_equal(size, UNCHANGED, usual, (usual + size) * 0.5)
            store_first(kept_steps, (slot, LAST_STEP, at), left, step)
            store_first(kept_steps, (slot, EXPECTED_STEP, at), left, (lately + expected) * 0.5)
            store_first(kept_steps, (slot, RUN, at), left, run)
            store_first(kept_steps, (slot, USUAL_CHANGE, at), left, usual)
            put_channels(channels, row, own + ch.ZIGZAG * width, left, centre, 0 - step * last_step)
            put_channels(channels, row, own + ch.LAG * width, left, centre, step * (lately - expected))
            put_channels(channels, row, own + ch.STILL * width, left, centre, still)
            store_first(channels, (row, own + ch.FROZEN * width), left, run * per_limit)
