"""The kernel that turns samples into channels. A vector holds one quantity of up to 16 signals."""

from typing import Any, NamedTuple

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import helper, kernel
from stlwatch.monitor.core.drift import channels as ch
from stlwatch.monitor.core.drift.channels import PER_SAMPLE, REST_VALUES, Samples, Scales
from stlwatch.monitor.core.drift.local_models import LocalModels
from stlwatch.monitor.core.drift.mixture import MOST_COMPONENTS, Mixture, fill_log_densities
from stlwatch.monitor.core.drift.vectors import (
    DOUBLE_SIZE,
    SIZE,
    aligned,
    aligned_zeros,
    if_above,
    if_equal,
    largest,
    load,
    load_double,
    load_first,
    padded,
    position_of,
    repeated,
    store,
    store_first,
    to_single,
    total,
    unsigned,
)
from stlwatch.signals import Bits, Bools, Floats, Ints

LARGEST_LOG_RATIO = 3.0
LARGEST_RESIDUAL, LARGEST_SLOPE = 24.0, 3.0
LARGEST_STANDARD_SCORE = 1e6
SLOW_RATE = 0.25
IDLE_PACE = 0.15
"""A value may rest while the machine does, so the time for which it has not changed then runs this slowly."""
UNCHANGED = -1
"""Stands for the size of a change where a value is exactly as it was."""
BLOCK_ROWS = 64
"""Each stage takes so many samples before the next one does, which keeps its tables in the fastest cache."""
REPAIR_TERMS = np.array(
    [(1 - 1 / gain, 0, np.log(gain)) for gain in ch.GAINS] + [(0, offset, 0) for offset in ch.OFFSETS], np.float32
)
"""For each repair: the share of a value that it takes off, what else it takes off, and how much that packs values."""

# These name the rows of a stream's memory: its ages, its exact values, and its float32 values.
LAST_AGE, FIRST_AGE = range(2)
LAST_VALUE, TREND = range(2)
LAST_STEP, EXPECTED_STEP, RUN, STRIDE, EARLIER = range(5)
# These name the rows of the two tables of scales, which have a column for each signal.
MEAN, PER_SPREAD, IS_SLOW, FULL_TURN, RESTS = range(5)
STEP_UNIT, HAS_LEVEL, ZERO_SCORE, PER_SPIKE, RUN_LIMITS = range(5)
# These name what the stages pass on about each sample.
ACTIVITY, GOES_ON, DENSITY = range(3)
# These name the columns of the tree of local models.
COLUMN, FIRST_CHILD, MAP = range(3)
COUPLING = RUN_LIMITS + REST_VALUES + 1


class Measured(NamedTuple):
    rows: Singles
    """Each sample's standard scores, after those of the samples before it. This is what the mixture reads."""
    whole: Bools
    """Whether those earlier samples were all there."""
    channels: Singles
    readings: Singles
    """Each sample's values, padded to whole vectors."""


Buffers = tuple[Measured, Singles, Singles, Singles, Ints, Floats]


class Meter:
    """It has no state of its own, so threads may share one."""

    def __init__(self, scales: Scales, mixture: Mixture | None = None, local: LocalModels | None = None) -> None:
        """With no mixture, the channels that need one mean nothing."""
        width, columns = len(scales.mean), (scales.lags + 1) * len(scales.mean)
        mixture = mixture or Mixture.of(np.ones(1), np.zeros((1, columns)), np.eye(columns)[None])
        self.scales, self._columns = scales, columns
        self._repairs = ch.REPAIRS * (len(scales.centre) > ch.channel_count(width, with_repairs=False))
        exact = np.vstack([scales.mean, 1 / scales.spread, scales.slow, scales.full_turns, scales.rest_values.T])
        zero_scores = (-scales.mean / scales.spread).clip(-1e12, 1e12)
        by_signal = [scales.step_units, ~scales.slow, zero_scores, 1 / scales.spike_from]
        table = aligned(np.vstack([*by_signal, 1 / scales.run_limits.T, scales.coupling.T]))
        table[STEP_UNIT, width:] = 1
        residuals = np.concatenate(
            [each.residual_maps(width) for each in ([mixture, local.gaussians] if local else [mixture])]
        )
        tree = (
            np.column_stack([local.columns, local.first_children, len(mixture.log_weights) + local.cells])
            if local
            else np.empty((0, 3), int)
        )
        self._tables = (
            np.ascontiguousarray(np.pad(exact, ((0, 0), (0, padded(width) - width)))),
            table,
            aligned(np.append(scales.centre, np.zeros(SIZE))),
            np.array(
                [1 / (width * scales.usual_step), scales.best_density, 1 / scales.density_unit, scales.largest_misfit],
                np.float32,
            ),
            # The maps are not padded, so that more stay in the cache. What is read past one's end is never used.
            aligned(np.append(residuals / scales.residual_units, np.zeros(DOUBLE_SIZE))),
            tree,
            np.array(local.cuts if local else [], np.float32),
            local.depth if local else 0,
            aligned(mixture.shift_maps(width)[: width * bool(self._repairs)], DOUBLE_SIZE),
            *mixture.packed,
        )
        self._scratch_size = padded(3 * width + SIZE, DOUBLE_SIZE)

    def blank_memory(self) -> dict[str, np.ndarray]:
        """What a new stream's measures start from."""
        scales, width = self.scales, len(self.scales.mean)
        return {
            "drift_ages": np.full(2, ch.NEVER),
            "drift_values": np.zeros((1 + scales.slow.any(), width)),
            "drift_steps": np.zeros((EARLIER + scales.lags, width), np.float32),
            "drift_repairs": np.zeros(self._repairs * width, np.float32),
        }

    def buffers(self, rows: int) -> Buffers:
        """Room to measure up to so many samples at a time."""
        channels, width = aligned_zeros(rows, len(self.scales.centre)), padded(len(self.scales.mean))
        out = Measured(
            np.empty((rows, self._columns), np.float32), np.empty(rows, bool), channels, aligned_zeros(rows, width)
        )
        blocks = (aligned_zeros(BLOCK_ROWS + 1, size) for size in (MOST_COMPONENTS, self._scratch_size))
        return (
            out,
            next(blocks),
            next(blocks),
            np.empty((3, BLOCK_ROWS), np.float32),
            np.empty(BLOCK_ROWS, np.int64),
            np.zeros((BLOCK_ROWS, width)),
        )

    def measure_into(self, buffers: Buffers, samples: Samples, memory: list[np.ndarray]) -> Measured:
        """Fills the first rows of the buffers, and updates the streams' `memory`."""
        s = samples
        _measure(
            s.places, s.slots, s.values, s.ages, s.previous, s.known, s.holding, s.right, *memory, *self._tables,
            *buffers[0], *buffers[1:],
        )  # fmt: skip
        return buffers[0]

    def measure(self, samples: Samples) -> Measured:
        """Of streams that begin with these samples."""
        streams = samples.slots.max(initial=0) + 1
        memory = [np.full((streams, *blank.shape), blank) for blank in self.blank_memory().values()]
        return self.measure_into(self.buffers(len(samples.places)), samples, memory)


@kernel(nogil=True, error_model="numpy")
def _measure(
    places: Ints,
    slots: Ints,
    values: Floats,
    ages: Ints,
    previous: Ints,
    known: Bools,
    holding: Bits,
    right: Bits,
    kept_ages: Ints,
    kept_values: Floats,
    kept_steps: Singles,
    kept_repairs: Singles,
    exact: Floats,
    table: Singles,
    centre: Singles,
    numbers: Singles,
    residual_maps: Singles,
    tree: Ints,
    cuts: Singles,
    depth: int,
    shift_maps: Singles,
    terms: Singles,
    needed: Ints,
    log_weights: Singles,
    stride: int,
    rows: Singles,
    whole: Bools,
    channels: Singles,
    readings: Singles,
    densities: Singles,
    scratch: Singles,
    per_row: Singles,
    chosen: Ints,
    gathered: Floats,
) -> None:
    width, lags, columns = kept_steps.shape[2], kept_steps.shape[1] - EARLIER, rows.shape[1]
    per_usual_step, best_density, per_density_unit, largest_misfit = numbers[0], numbers[1], numbers[2], numbers[3]
    one, sizes = np.float32(1), readings.shape[1]
    for start in range(0, len(places), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(places) - start)

        # The samples lie far apart. In a loop of their own, the processor waits for many of them at once.
        for nth in range(count):
            row = unsigned(start + nth)
            place, slot = unsigned(places[row]), unsigned(slots[row])
            for signal in range(width):
                gathered[nth, signal] = values[place, signal]
            goes_on = ages[place] == kept_ages[slot, LAST_AGE] + 1
            first_age = kept_ages[slot, FIRST_AGE] if goes_on else ages[place]
            kept_ages[slot, FIRST_AGE], kept_ages[slot, LAST_AGE] = first_age, ages[place]
            whole[row], chosen[nth] = ages[place] - first_age >= lags, previous[place]
            per_row[GOES_ON, nth], per_row[ACTIVITY, nth] = goes_on, 0
            covered = contradicted = False
            for word in range(holding.shape[1]):
                covered |= holding[place, word] != 0
                contradicted |= holding[place, word] != right[place, word]
            channels[row, ch.UNCOVERED] = known[place] * (np.float32(not covered) - centre[ch.UNCOVERED])
            channels[row, ch.CONTRADICTED] = known[place] * (np.float32(contradicted) - centre[ch.CONTRADICTED])

        # Stage 1 stacks each sample's standard scores on its stream's earlier ones, and finds its steps.
        for at in range(0, width, SIZE):
            left, full_turn, per_spread = width - at, load(exact, (FULL_TURN, at)), load(exact, (PER_SPREAD, at))
            for nth in range(count):
                row = unsigned(start + nth)
                slot, goes_on = unsigned(slots[row]), per_row[GOES_ON, nth] > 0
                value = reading = load(gathered, (nth, at))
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
                size = min(to_single(abs(leap) * per_spread), 0.01) * per_row[GOES_ON, nth]
                store(scratch, (nth, sizes + at), if_equal(leap, 0, UNCHANGED, size))
                store(scratch, (nth, at), (score - last) / (load(table, (STEP_UNIT, at)) + abs(score - last)))
                per_row[ACTIVITY, nth] = min(one, per_row[ACTIVITY, nth] + total(abs(score - last)) * per_usual_step)

        # Stage 2 fills the channels that follow from the steps alone.
        for at in range(0, width, SIZE):
            left, own = width - at, PER_SAMPLE + at
            for nth in range(count):
                row, activity = unsigned(start + nth), per_row[ACTIVITY, nth]
                slot, reading, expected = unsigned(slots[row]), load(gathered, (nth, at)), repeated(0)
                step, size = load(scratch, (nth, at)), load(scratch, (nth, sizes + at))
                last_step = load_first(kept_steps, (slot, LAST_STEP, at), left)
                lately = load_first(kept_steps, (slot, EXPECTED_STEP, at), left)
                run = load_first(kept_steps, (slot, RUN, at), left)
                usual = load_first(kept_steps, (slot, STRIDE, at), left)
                for other in range(width):
                    expected = expected + load(table, (COUPLING + other, at)) * scratch[nth, other]
                # A value that was all but still may only have been rounded to the same.
                is_clear = if_above(1.5 * ch.ROUNDING, usual, if_above(usual, 0, 0, repeated(1)), 1)
                run = if_equal(size, UNCHANGED, run + max(np.float32(IDLE_PACE), activity) * max(is_clear, 0.02), 0)
                per_limit = load(table, (RUN_LIMITS + REST_VALUES, at))
                for rest in range(REST_VALUES - 1, -1, -1):
                    at_rest = load(table, (RUN_LIMITS + rest, at))
                    per_limit = if_equal(reading, load(exact, (RESTS + rest, at)), at_rest, per_limit)
                still = if_equal(
                    reading, load(exact, (RESTS, at)), 0, if_equal(size, UNCHANGED, is_clear * activity, 0)
                )
                store_first(kept_steps, (slot, LAST_STEP, at), left, step)
                store_first(kept_steps, (slot, EXPECTED_STEP, at), left, (lately + expected) * 0.5)
                store_first(kept_steps, (slot, RUN, at), left, run)
                store_first(
                    kept_steps, (slot, STRIDE, at), left, if_equal(size, UNCHANGED, usual, (usual + size) * 0.5)
                )
                _put(channels, row, own + ch.ZIGZAG * width, left, centre, 0 - step * last_step)
                _put(channels, row, own + ch.LAG * width, left, centre, step * (lately - expected))
                _put(channels, row, own + ch.STILL * width, left, centre, still)
                store_first(channels, (row, own + ch.FROZEN * width), left, run * per_limit)

        # Stage 3 finds each sample's residuals: in its cell and, unless it fits there, under its likeliest component.
        for _ in range(depth):
            for nth in range(count):
                node = unsigned(chosen[nth])
                is_above = rows[unsigned(start + nth), unsigned(tree[node, COLUMN])] > cuts[node]
                chosen[nth] = tree[node, FIRST_CHILD] + is_above
        for nth in range(count if len(tree) else 0):
            _fill_residuals(
                rows, start + nth, residual_maps, tree[unsigned(chosen[nth]), MAP], width, 3 * width, scratch, nth
            )
        unfitted = 0
        for nth in range(count):
            squares = repeated(0)
            for at in range(0, 3 * width if len(tree) else 0, SIZE):
                residuals = load_first(scratch, (nth, at), 3 * width - at)
                squares = squares + residuals * residuals
            misfit = one - one / (one + total(squares) / np.float32(3 * width))
            row, chosen[unfitted] = unsigned(start + nth), start + nth
            channels[row, ch.MISFIT], channels[row, ch.DISTANCE] = misfit - centre[ch.MISFIT], -centre[ch.DISTANCE]
            unfitted += misfit > largest_misfit or not len(tree)
        fill_log_densities(rows, chosen, unfitted, terms, needed, log_weights, stride, densities)
        for at in range(unfitted):
            nth, own_densities = chosen[at] - start, load_double(densities, (at, 0))
            per_row[DENSITY, nth] = density = largest(own_densities)
            if density < best_density:
                channels[start + nth, ch.DISTANCE] += np.log(one + (best_density - density) * per_density_unit)
            # The slopes, which come last, stay the cell's.
            likeliest, wanted = position_of(own_densities, density), (2 if len(tree) else 3) * width
            _fill_residuals(rows, start + nth, residual_maps, likeliest, width, wanted, scratch, nth)

        # Stage 4 fills the channels that follow from the residuals.
        for at in range(0, width, SIZE):
            left, own = width - at, PER_SAMPLE + at
            for nth in range(count):
                row = unsigned(start + nth)
                level = load_first(rows, (row, lags * width + at), left) * load(table, (HAS_LEVEL, at))
                offset, slope = load(scratch, (nth, at)), load(scratch, (nth, 2 * width + at))
                jump = abs(load(scratch, (nth, width + at)))
                offset = per_row[ACTIVITY, nth] * offset / (1 + abs(offset) * (1 / LARGEST_RESIDUAL))
                slope = slope / (1 + abs(slope) * (1 / LARGEST_SLOPE))
                spike = min(max(jump * load(table, (PER_SPIKE, at)) - 1, 0), 1)
                _put(channels, row, own + ch.LEVEL * width, left, centre, level)
                _put(channels, row, own + ch.OFFSET * width, left, centre, offset)
                _put(channels, row, own + ch.SLOPE * width, left, centre, slope)
                _put(channels, row, own + ch.JUMP * width, left, centre, jump / (1 + jump * (1 / LARGEST_RESIDUAL)))
                _put(channels, row, own + ch.SPIKE * width, left, centre, spike)

        # Stage 5 tries repairs, on one signal at a time. They are evidence only over many samples, so little is lost.
        for nth in range(count if len(shift_maps) else 0):
            row, activity, density = unsigned(start + nth), per_row[ACTIVITY, nth], per_row[DENSITY, nth]
            slot, signal = unsigned(slots[row]), ages[unsigned(places[row])] % width
            if whole[row] and table[HAS_LEVEL, signal]:
                rise = load_double(shift_maps, (signal, 0, 0))
                for column in range(columns):
                    rise = rise + load_double(shift_maps, (signal, 1 + column, 0)) * rows[row, column]
                bend = load_double(shift_maps, (signal, 1 + columns, 0)) * 0.5
                from_zero = rows[row, lags * width + signal] - table[ZERO_SCORE, signal]
                for repair in range(ch.REPAIRS):
                    shift = from_zero * REPAIR_TERMS[repair, 0] + REPAIR_TERMS[repair, 1]
                    best = largest(load_double(densities, (nth, 0)) + (rise - bend * shift) * shift)
                    ratio = min(max(best - density - REPAIR_TERMS[repair, 2], -LARGEST_LOG_RATIO), LARGEST_LOG_RATIO)
                    kept_repairs[slot, repair * width + signal] = activity * ratio
            for at in range(0, kept_repairs.shape[1], SIZE):
                left, own = kept_repairs.shape[1] - at, PER_SAMPLE + ch.PER_SIGNAL * width + at
                _put(channels, row, own, left, centre, load_first(kept_repairs, (slot, at), left))


@helper(forceinline=True)
def _fill_residuals(
    rows: Singles, row: int, maps: Singles, which: int, width: int, wanted: int, out: Singles, out_row: int
) -> None:
    """The first `wanted` of them."""
    for at in range(0, wanted, DOUBLE_SIZE):
        term = which * (1 + rows.shape[1]) * 3 * width + at
        first, second = load(maps, (term,)), load(maps, (term + SIZE,))
        for column in range(rows.shape[1]):
            term, value = term + 3 * width, rows[unsigned(row), column]
            first, second = first + load(maps, (term,)) * value, second + load(maps, (term + SIZE,)) * value
        store_first(out, (out_row, at), wanted - at, first)
        store_first(out, (out_row, at + SIZE), wanted - at - SIZE, second)


@helper(forceinline=True)
def _put(channels: Singles, row: int, first: int, count: int, centre: Singles, values: Any) -> None:
    store_first(channels, (row, first), count, values - load(centre, (first,)))
