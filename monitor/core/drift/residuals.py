"""The later stages of measuring: how far a sample is from what the baseline's models expect.

Each function takes one block of samples. A sample's residuals are each signal's offset, then its jump, then its slope.
"""

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import helper
from stlwatch.monitor.core.drift import channels as ch
from stlwatch.monitor.core.drift.channels import PER_SAMPLE
from stlwatch.monitor.core.drift.steps import ACTIVITY, DENSITY, HAS_LEVEL, PER_SPIKE, ZERO_SCORE, put_channels
from stlwatch.monitor.core.drift.vectors import (
    DOUBLE_SIZE,
    SIZE,
    largest,
    load,
    load_double,
    load_first,
    position_of,
    repeated,
    store_first,
    total,
    unsigned,
)
from stlwatch.signals import Bools, Ints

LARGEST_RESIDUAL, LARGEST_SLOPE = 24.0, 3.0
LARGEST_LOG_RATIO = 3.0
REPAIR_TERMS = np.array(
    [(1 - 1 / gain, 0, np.log(gain)) for gain in ch.GAINS] + [(0, offset, 0) for offset in ch.OFFSETS], np.float32
)
"""For each repair: the share of a value that it takes off, what else it takes off, and how much that packs values."""
# These name the columns of the tree of local models.
COLUMN, FIRST_CHILD, MAP = range(3)


@helper(forceinline=True, _nrt=False)
def _fill_residuals(rows: Singles, row: int, maps: Singles, which: int, width: int, wanted: int, out: Singles) -> None:
    """The first `wanted` of them."""
    for at in range(0, wanted, DOUBLE_SIZE):
        term = which * (1 + rows.shape[1]) * 3 * width + at
        first, second = load(maps, (term,)), load(maps, (term + SIZE,))
        for column in range(rows.shape[1]):
            term, value = term + 3 * width, rows[unsigned(row), column]
            first, second = first + load(maps, (term,)) * value, second + load(maps, (term + SIZE,)) * value
        store_first(out, (row, at), wanted - at, first)
        store_first(out, (row, at + SIZE), wanted - at - SIZE, second)


@helper(_nrt=False, error_model="numpy")
def measure_in_cells(
    rows: Singles, tree: Ints, cuts: Singles, depth: int, maps: Singles, width: int, largest_misfit: float,
    centre: Singles, chosen: Ints, residuals: Singles, channels: Singles,
) -> int:  # fmt: skip
    """`chosen` comes with each row's decision. It is left listing the rows that fit badly, whose number is returned."""
    # A level at a time, so that no row's descent waits for another's.
    for _ in range(depth):
        for row in range(len(rows)):
            node = unsigned(chosen[row])
            chosen[row] = tree[node, FIRST_CHILD] + (rows[row, unsigned(tree[node, COLUMN])] > cuts[node])
    for row in range(len(rows) if len(tree) else 0):
        _fill_residuals(rows, row, maps, tree[unsigned(chosen[row]), MAP], width, 3 * width, residuals)
    unfitted = 0
    for row in range(len(rows)):
        squares = repeated(0)
        for at in range(0, 3 * width if len(tree) else 0, SIZE):
            own = load_first(residuals, (row, at), 3 * width - at)
            squares = squares + own * own
        misfit = total(squares) / (total(squares) + np.float32(3 * width))
        channels[row, ch.MISFIT], channels[row, ch.DISTANCE] = misfit - centre[ch.MISFIT], -centre[ch.DISTANCE]
        chosen[unsigned(unfitted)] = row
        unfitted += (misfit > largest_misfit) | (len(tree) == 0)
    return unfitted


@helper(_nrt=False)
def measure_in_mixture(
    rows: Singles, chosen: Ints, densities: Singles, maps: Singles, width: int, wanted: int, best_density: float,
    per_density_unit: float, per_row: Singles, residuals: Singles, channels: Singles,
) -> None:  # fmt: skip
    """Finds the first `wanted` residuals of the chosen rows, each under its likeliest component."""
    for at in range(len(chosen)):
        row, own = unsigned(chosen[at]), load_double(densities, (at, 0))
        per_row[DENSITY, row] = density = largest(own)
        if density < best_density:
            channels[row, ch.DISTANCE] += np.log(np.float32(1) + (best_density - density) * per_density_unit)
        _fill_residuals(rows, chosen[at], maps, position_of(own, density), width, wanted, residuals)


@helper(_nrt=False)
def fill_residual_channels(
    rows: Singles, residuals: Singles, per_row: Singles, table: Singles, centre: Singles, width: int, channels: Singles
) -> None:
    for at in range(0, width, SIZE):
        left, own = width - at, PER_SAMPLE + at
        for row in range(len(rows)):
            level = load_first(rows, (row, rows.shape[1] - width + at), left) * load(table, (HAS_LEVEL, at))
            offset, slope = load(residuals, (row, at)), load(residuals, (row, 2 * width + at))
            jump = abs(load(residuals, (row, width + at)))
            spike = min(max(jump * load(table, (PER_SPIKE, at)) - 1, 0), 1)
            offset = per_row[ACTIVITY, row] * offset / (1 + abs(offset) * (1 / LARGEST_RESIDUAL))
            slope, jump = slope / (1 + abs(slope) * (1 / LARGEST_SLOPE)), jump / (1 + jump * (1 / LARGEST_RESIDUAL))
            put_channels(channels, row, own + ch.LEVEL * width, left, centre, level)
            put_channels(channels, row, own + ch.OFFSET * width, left, centre, offset)
            put_channels(channels, row, own + ch.SLOPE * width, left, centre, slope)
            put_channels(channels, row, own + ch.JUMP * width, left, centre, jump)
            put_channels(channels, row, own + ch.SPIKE * width, left, centre, spike)


@helper(_nrt=False, error_model="numpy")
def fill_repair_channels(
    places: Ints, slots: Ints, ages: Ints, rows: Singles, whole: Bools, densities: Singles, per_row: Singles,
    shift_maps: Singles, table: Singles, centre: Singles, kept_repairs: Singles, channels: Singles,
) -> None:  # fmt: skip
    """Repairs are tried on one signal at a time. They are evidence only over many samples, so little is lost."""
    width, columns = len(shift_maps), rows.shape[1]
    for row in range(len(rows) if width else 0):
        slot, signal = unsigned(slots[row]), ages[unsigned(places[row])] % width
        if whole[row] and table[HAS_LEVEL, signal]:
            rise = load_double(shift_maps, (signal, 0, 0))
            for column in range(columns):
                rise = rise + load_double(shift_maps, (signal, 1 + column, 0)) * rows[row, column]
            bend = load_double(shift_maps, (signal, 1 + columns, 0)) * 0.5
            from_zero = rows[row, columns - width + signal] - table[ZERO_SCORE, signal]
            for repair in range(ch.REPAIRS):
                shift = from_zero * REPAIR_TERMS[repair, 0] + REPAIR_TERMS[repair, 1]
                best = largest(load_double(densities, (row, 0)) + (rise - bend * shift) * shift)
                ratio = best - per_row[DENSITY, row] - REPAIR_TERMS[repair, 2]
                ratio = min(max(ratio, -LARGEST_LOG_RATIO), LARGEST_LOG_RATIO)
                kept_repairs[slot, repair * width + signal] = per_row[ACTIVITY, row] * ratio
        for at in range(0, kept_repairs.shape[1], SIZE):
            left, own = kept_repairs.shape[1] - at, PER_SAMPLE + ch.PER_SIGNAL * width + at
            put_channels(channels, row, own, left, centre, load_first(kept_repairs, (slot, at), left))
