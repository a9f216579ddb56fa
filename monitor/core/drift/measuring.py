"""From samples to their channels: the tables and buffers that the stages need, and the kernel that runs them."""

from typing import NamedTuple

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import kernel
from stlwatch.monitor.core.drift import channels as ch
from stlwatch.monitor.core.drift.channels import Samples, Scales
from stlwatch.monitor.core.drift.local_models import LocalModels
from stlwatch.monitor.core.drift.mixture import MOST_COMPONENTS, Mixture, fill_log_densities
from stlwatch.monitor.core.drift.residuals import (
    fill_repair_channels,
    fill_residual_channels,
    measure_in_cells,
    measure_in_mixture,
)
from stlwatch.monitor.core.drift.steps import DENSITY, EARLIER, fill_step_channels, gather, signal_tables, stack_scores
from stlwatch.monitor.core.drift.vectors import DOUBLE_SIZE, SIZE, aligned, aligned_zeros, padded, unsigned
from stlwatch.signals import Bits, Bools, Floats, Ints

BLOCK_ROWS = 64
"""Each stage takes so many samples before the next one does, which keeps its tables in the fastest cache."""


class Measured(NamedTuple):
    rows: Singles
    """Each sample's standard scores, after those of the samples before it. This is what the models read."""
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
        self._scales = scales
        self._repairs = ch.REPAIRS * (len(scales.centre) > ch.channel_count(width, with_repairs=False))
        maps, tree, cuts = mixture.residual_maps(width), np.empty((0, 3), int), np.empty(0, np.float32)
        if local:
            tree, cuts = np.column_stack([local.columns, local.first_children, len(maps) + local.cells]), local.cuts
            maps = np.concatenate([maps, local.gaussians.residual_maps(width)])
        numbers = [1 / (width * scales.usual_step), scales.largest_misfit, scales.best_density, 1 / scales.density_unit]
        self._tables = (
            *signal_tables(scales),
            aligned(np.append(scales.centre, np.zeros(SIZE))),
            np.array(numbers, np.float32),
            # The maps are not padded, so that more stay in the cache. What is read past one's end is never used.
            aligned(np.append(maps / scales.residual_units, np.zeros(DOUBLE_SIZE))),
            tree,
            cuts.copy(),
            local.depth if local else 0,
            aligned(mixture.shift_maps(width) if self._repairs else np.empty((0, 0, 0)), DOUBLE_SIZE),
            *mixture.packed,
        )

    def blank_memory(self) -> dict[str, np.ndarray]:
        """What a new stream's measures start from."""
        scales, width = self._scales, len(self._scales.mean)
        return {
            "drift_ages": np.full(2, ch.NEVER),
            "drift_values": np.zeros((1 + scales.slow.any(), width)),
            "drift_steps": np.zeros((EARLIER + scales.lags, width), np.float32),
            "drift_repairs": np.zeros(self._repairs * width, np.float32),
        }

    def buffers(self, count: int) -> Buffers:
        """Room to measure up to so many samples at a time."""
        scales, width = self._scales, len(self._scales.mean)
        rows, channels = (
            np.empty((count, (scales.lags + 1) * width), np.float32),
            aligned_zeros(count, len(scales.centre)),
        )
        return (
            Measured(rows, np.empty(count, bool), channels, aligned_zeros(count, padded(width))),
            aligned_zeros(BLOCK_ROWS + 1, MOST_COMPONENTS),
            aligned_zeros(BLOCK_ROWS, padded(3 * width + SIZE, DOUBLE_SIZE)),
            aligned_zeros(DENSITY + 1, BLOCK_ROWS),
            np.empty(BLOCK_ROWS, np.int64),
            aligned_zeros(BLOCK_ROWS, 2 * padded(width)).view(np.float64),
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


@kernel(nogil=True, _nrt=False, error_model="numpy")
def _measure(
    all_places: Ints, all_slots: Ints, values: Floats, ages: Ints, previous: Ints,
    known: Bools, holding: Bits, right: Bits,
    kept_ages: Ints, kept_values: Floats, kept_steps: Singles, kept_repairs: Singles,
    exact: Floats, table: Singles, centre: Singles, numbers: Singles,
    maps: Singles, tree: Ints, cuts: Singles, depth: int, shift_maps: Singles,
    terms: Singles, needed: Ints, log_weights: Singles, stride: int,
    all_rows: Singles, all_whole: Bools, all_channels: Singles, readings: Singles,
    densities: Singles, scratch: Singles, per_row: Singles, chosen: Ints, gathered: Floats,
) -> None:  # fmt: skip
    width, lags = kept_steps.shape[2], kept_steps.shape[1] - EARLIER
    per_usual_step, largest_misfit, best_density, per_density_unit = numbers[0], numbers[1], numbers[2], numbers[3]
    # Where there are local models, the slopes, which come last, stay theirs.
    wanted = (2 if len(tree) else 3) * width
    for start in range(0, len(all_places), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(all_places))
        places, slots = all_places[start:stop], all_slots[start:stop]
        rows, whole, channels = all_rows[start:stop], all_whole[start:stop], all_channels[start:stop]
        for row in range(len(places)):
            place, covered, contradicted = unsigned(places[row]), False, False
            for word in range(holding.shape[1]):
                covered |= holding[place, word] != 0
                contradicted = holding[place, word] != right[place, word]
                # The early exit also keeps the compiler from vectorising this very short loop, which slows it.
                if contradicted:
                    break
            channels[row, ch.UNCOVERED] = known[place] * (np.float32(not covered) - centre[ch.UNCOVERED])
            channels[row, ch.CONTRADICTED] = known[place] * (np.float32(contradicted) - centre[ch.CONTRADICTED])
            chosen[row] = previous[place]
        gather(places, slots, values, ages, kept_ages, width, lags, gathered, whole, per_row)
        stack_scores(
            slots,
            gathered,
            kept_values,
            kept_steps,
            exact,
            table,
            per_usual_step,
            rows,
            readings[start:stop],
            scratch,
            per_row,
        )
        fill_step_channels(slots, gathered, scratch, per_row, kept_steps, exact, table, centre, channels)
        count = measure_in_cells(
            rows, tree, cuts, depth, maps, width, largest_misfit, centre, chosen, scratch, channels
        )
        fill_log_densities(rows, chosen, count, terms, needed, log_weights, stride, densities)
        measure_in_mixture(
            rows,
            chosen[:count],
            densities,
            maps,
            width,
            wanted,
            best_density,
            per_density_unit,
            per_row,
            scratch,
            channels,
        )
        fill_residual_channels(rows, scratch, per_row, table, centre, width, channels)
        fill_repair_channels(
            places, slots, ages, rows, whole, densities, per_row, shift_maps, table, centre, kept_repairs, channels
        )
