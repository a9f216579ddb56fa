"""What is measured on every sample. Each measure of each signal is a channel, which is about 0 in healthy traffic."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.lanes import unsigned
from stlwatch.monitor.core.drift.mixture import NO_TURNS, Mixture
from stlwatch.signals import Bits, Bools, Floats, Ints

SIGNAL_MEASURES = ("frozen", "level", "offset", "slope", "jump", "spike", "zigzag", "lag", "still")
"""How long the value has not changed; the value; how far it, its slope and its step are from what the other signals
suggest; whether that step is among the rarest; whether it undoes the last; whether it follows the others' late;
and whether there was no step while the others moved."""
FROZEN, LEVEL, OFFSET, SLOPE, JUMP, SPIKE, ZIGZAG, LAG, STILL = range(len(SIGNAL_MEASURES))
SAMPLE_MEASURES = ("distance", "uncovered", "contradicted")
"""How unlikely the sample is; whether it is outside every anchor; and whether an anchor names another decision."""
DISTANCE, UNCOVERED, CONTRADICTED = range(len(SAMPLE_MEASURES))
GAINS = np.array([1.12, 1 / 1.12, 1.3, 1 / 1.3, 1.6, 1 / 1.6])
OFFSETS = np.array([0.25, -0.25, 0.6, -0.6])
"""In standard deviations. For each gain and offset, a last channel says how much likelier its repair makes a sample.

A residual misses a fault that moves samples into another component, as one gear's speed in mph looks like another's.
"""
REPAIRS = len(GAINS) + len(OFFSETS)
LOG_GAINS = np.log(GAINS)
PER_SIGNAL, PER_SAMPLE = len(SIGNAL_MEASURES), len(SAMPLE_MEASURES)
LARGEST_LOG_RATIO = 3.0
LARGEST_RESIDUAL, LARGEST_SLOPE = 24.0, 3.0
LARGEST_STANDARD_SCORE = 1e6
SLOW_RATE = 0.25
IDLE_PACE = 0.15
"""A value may rest while the machine does, so the time for which it has not changed then runs this slowly."""
REST_VALUES = 3
ROUNDING = 1e-3
"""In standard deviations. A file may be rounded this coarsely though the baseline was not, and that is no drift."""
NEVER = -(1 << 60)


def channel_count(width: int, with_repairs: bool) -> int:
    return (PER_SIGNAL + REPAIRS * with_repairs) * width + PER_SAMPLE


def channel_meanings(width: int, count: int) -> tuple[np.ndarray, Ints]:
    """Each channel's measure, and its signal or -1."""
    measures = [*np.repeat(SIGNAL_MEASURES, width), *SAMPLE_MEASURES, *["repair"] * REPAIRS * width]
    signals = [*range(width)] * PER_SIGNAL + [-1] * PER_SAMPLE + [*range(width)] * REPAIRS
    return np.array(measures[:count]), np.array(signals[:count])


@dataclass(frozen=True, slots=True)
class Samples:
    """Real samples, each stream's in order. `places` are their rows in the arrays from `values` on."""

    places: Ints
    slots: Ints
    """Per sample, its stream's row in the memory."""
    values: Floats
    ages: Ints
    known: Bools
    holding: Bits
    right: Bits
    """Whether the anchors gave a verdict; those that hold; and those that also name the decision taken."""


@dataclass(frozen=True, slots=True)
class Scales:
    """What puts the measures on one scale. Arrays are by signal."""

    lags: int
    """How many earlier samples a row holds."""
    slow: Bools
    """The baseline is too short to show the range of such a signal, so only its changes are judged."""
    mean: Floats
    spread: Floats
    usual_step: float
    """The median size of a step, over all signals. Samples that move less count less."""
    step_units: Floats
    coupling: Floats
    """Row j predicts signal j's step from the other signals'."""
    rest_values: Floats
    """Of shape (signal, REST_VALUES): the values that stay longest, such as a speed of 0."""
    run_limits: Floats
    """How long each of those may stay, then any other value."""
    residual_units: Singles
    spike_from: Singles
    best_density: float
    density_unit: float
    centre: Singles
    """By channel."""

    def blank_memory(self) -> dict[str, np.ndarray]:
        """What a new stream's measures start from."""
        width = len(self.mean)
        repairs = len(self.centre) - channel_count(width, with_repairs=False)
        return {
            "drift_ages": np.full(2, NEVER),
            "drift_values": np.zeros((2, width)),
            "drift_steps": np.zeros((4 + self.lags, width), np.float32),
            "drift_repairs": np.zeros(repairs, np.float32),
        }

    def stack(self, samples: Samples, memory: list[np.ndarray]) -> tuple[Singles, Bools, Singles, Singles]:
        """Each sample's row for the mixture; whether it is whole; its activity; and the channels that need no more."""
        return _stack(
            samples.places, samples.slots, samples.values, samples.ages, *memory[:3], len(self.centre), self.slow,
            self.mean, self.spread, self.usual_step, self.step_units, self.coupling, self.rest_values, self.run_limits,
        )  # fmt: skip

    def measure(self, mixture: Mixture, samples: Samples, memory: list[np.ndarray]) -> tuple[Singles, Bools, Singles]:
        """Each sample's row, whether it is whole, and its channels. It updates the streams' `memory`."""
        rows, whole, activity, channels = self.stack(samples, memory)
        # Repairs are tried on one signal at a time. They are evidence only over many samples, so little is lost.
        turns = samples.ages[samples.places] % len(self.mean) if memory[3].shape[1] else NO_TURNS
        _complete(
            channels, rows, whole, activity, *mixture.judge(rows, turns), turns, mixture.curvatures, memory[3],
            samples.places, samples.slots, samples.known, samples.holding, samples.right, self.slow, self.mean,
            self.spread, self.residual_units, self.spike_from, self.best_density, self.density_unit, self.centre,
        )  # fmt: skip
        return rows, whole, channels


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _stack(
    places: Ints,
    slots: Ints,
    values: Floats,
    ages: Ints,
    kept_ages: Ints,
    kept_values: Floats,
    kept_steps: Singles,
    count: int,
    slow: Bools,
    mean: Floats,
    spread: Floats,
    usual_step: float,
    step_units: Floats,
    coupling: Floats,
    rest_values: Floats,
    run_limits: Floats,
) -> tuple[Singles, Bools, Singles, Singles]:
    last_age, first_age, last_value, trend, last_step, expected_step, run, stride, earlier = 0, 1, 0, 1, 0, 1, 2, 3, 4
    width, lags = len(mean), kept_steps.shape[1] - earlier
    rows, channels = np.empty((len(places), (lags + 1) * width), np.float32), np.zeros((len(places), count), np.float32)
    whole, activity, steps = np.empty(len(places), np.bool_), np.empty(len(places), np.float32), np.empty(width)
    for row in range(len(places)):
        place, slot = unsigned(places[row]), unsigned(slots[row])
        restarts = ages[place] != kept_ages[slot, last_age] + 1
        if restarts:
            kept_ages[slot, first_age] = ages[place]
        kept_ages[slot, last_age], moved = ages[place], 0.0
        whole[row] = ages[place] - kept_ages[slot, first_age] >= lags
        for signal in range(width):
            value = values[place, signal]
            if slow[signal]:
                value = 0.0 if restarts else value - kept_values[slot, trend, signal]
                kept_values[slot, trend, signal] = values[place, signal] - (1 - SLOW_RATE) * value
            score = np.float32(
                min(max((value - mean[signal]) / spread[signal], -LARGEST_STANDARD_SCORE), LARGEST_STANDARD_SCORE)
            )
            for lag in range(lags):
                rows[row, lag * width + signal] = score if restarts else kept_steps[slot, earlier + lag, signal]
            rows[row, lags * width + signal] = score
            for lag in range(lags):
                kept_steps[slot, earlier + lag, signal] = rows[row, (lag + 1) * width + signal]
            step = score - rows[row, (lags - 1) * width + signal]
            moved += abs(step)
            steps[signal] = step / (step_units[signal] + abs(step))
        activity[row] = min(1.0, moved / (width * usual_step))
        for signal in range(width):
            reading = values[place, signal]
            if reading == kept_values[slot, last_value, signal]:
                # A value that was all but still may only have been rounded to the same.
                was_still = 0 < kept_steps[slot, stride, signal] < 1.5 * ROUNDING
                kept_steps[slot, run, signal] += max(IDLE_PACE, activity[row]) * (0.02 if was_still else 1.0)
                limit = run_limits[signal, REST_VALUES]
                for rest in range(REST_VALUES - 1, -1, -1):
                    if rest_values[signal, rest] == reading:
                        limit = run_limits[signal, rest]
                channels[row, FROZEN * width + signal] = kept_steps[slot, run, signal] / limit
                if reading != rest_values[signal, 0] and not was_still:
                    channels[row, STILL * width + signal] = activity[row]
            else:
                change = 0.0 if restarts else abs(reading - kept_values[slot, last_value, signal]) / spread[signal]
                kept_steps[slot, stride, signal] = (kept_steps[slot, stride, signal] + min(change, 0.01)) / 2
                kept_steps[slot, run, signal] = 0
            kept_values[slot, last_value, signal], expected = reading, 0.0
            for other in range(width):
                expected += coupling[signal, other] * steps[other]
            lately = kept_steps[slot, expected_step, signal]
            channels[row, LAG * width + signal] = steps[signal] * (lately - expected)
            channels[row, ZIGZAG * width + signal] = -steps[signal] * kept_steps[slot, last_step, signal]
            kept_steps[slot, expected_step, signal] = (lately + expected) / 2
            kept_steps[slot, last_step, signal] = steps[signal]
    return rows, whole, activity, channels


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _complete(
    channels: Singles,
    rows: Singles,
    whole: Bools,
    activity: Singles,
    joint: Singles,
    residuals: Singles,
    pulls: Singles,
    turns: Ints,
    curvatures: Singles,
    kept_repairs: Singles,
    places: Ints,
    slots: Ints,
    known: Bools,
    holding: Bits,
    right: Bits,
    slow: Bools,
    mean: Floats,
    spread: Floats,
    units: Singles,
    spike_from: Singles,
    best_density: float,
    density_unit: float,
    centre: Singles,
) -> None:
    width, own = len(mean), PER_SIGNAL * len(mean)
    for row in range(len(rows)):
        place, slot, density = places[row], slots[row], residuals[row, -1]
        for signal in range(width):
            offset = residuals[row, signal] / units[signal]
            slope = residuals[row, 2 * width + signal] / units[2 * width + signal]
            jump = abs(residuals[row, width + signal]) / units[width + signal]
            channels[row, LEVEL * width + signal] = 0.0 if slow[signal] else rows[row, signal - width]
            channels[row, OFFSET * width + signal] = activity[row] * offset / (1 + abs(offset) / LARGEST_RESIDUAL)
            channels[row, SLOPE * width + signal] = slope / (1 + abs(slope) / LARGEST_SLOPE)
            channels[row, JUMP * width + signal] = jump / (1 + jump / LARGEST_RESIDUAL)
            channels[row, SPIKE * width + signal] = min(1.0, max(0.0, jump / spike_from[signal] - 1))
        channels[row, own + DISTANCE] = np.log(1 + max(0.0, best_density - density) / density_unit)
        covered = contradicted = False
        for word in range(holding.shape[1]):
            covered |= holding[place, word] != 0
            contradicted |= holding[place, word] != right[place, word]
        channels[row, own + UNCOVERED] = 1.0 - covered if known[place] else centre[own + UNCOVERED]
        channels[row, own + CONTRADICTED] = 1.0 * contradicted if known[place] else centre[own + CONTRADICTED]
        if len(turns) and whole[row] and not slow[turns[row]]:
            signal = turns[row]
            level = rows[row, signal - width] + mean[signal] / spread[signal]
            for repair in range(REPAIRS):
                is_gain = repair < len(GAINS)
                shift = np.float32(level * (1 - 1 / GAINS[repair]) if is_gain else OFFSETS[repair - len(GAINS)])
                best = np.float32(-np.inf)
                for part in range(joint.shape[1]):
                    rise = pulls[row, part] - np.float32(0.5) * shift * curvatures[signal, part]
                    best = max(best, joint[row, part] + shift * rise)
                ratio = best - density - (LOG_GAINS[repair] if is_gain else 0.0)
                ratio = min(max(ratio, -LARGEST_LOG_RATIO), LARGEST_LOG_RATIO)
                kept_repairs[slot, repair * width + signal] = activity[row] * ratio
        for at in range(kept_repairs.shape[1]):
            channels[row, own + PER_SAMPLE + at] = kept_repairs[slot, at]
        for channel in range(len(centre)):
            channels[row, channel] -= centre[channel]
