"""What is measured on every sample. Each measure of each signal is a channel, which is about 0 in healthy traffic."""

from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.vectors import padded
from stlwatch.signals import Bits, Bools, Floats, Ints

SIGNAL_MEASURES = ("level", "offset", "slope", "jump", "spike", "zigzag", "lag", "still", "frozen")
"""The value; how far it, its slope and its step are from what the other signals suggest; whether that step is among the
rarest; whether it undoes the last; whether it follows the others' late; whether there was no step while the others
moved; and how long the value has not changed.

Short streams have no limits for the means of the later ones. In this order, those means need not be kept.
"""
LEVEL, OFFSET, SLOPE, JUMP, SPIKE, ZIGZAG, LAG, STILL, FROZEN = range(len(SIGNAL_MEASURES))
SAMPLE_MEASURES = ("distance", "misfit", "uncovered", "contradicted")
"""How unlikely the sample is; how badly it fits its local model, from 0 to 1; whether it is outside every anchor; and
whether an anchor names another decision."""
DISTANCE, MISFIT, UNCOVERED, CONTRADICTED = range(len(SAMPLE_MEASURES))
GAINS = np.array([1.12, 1 / 1.12, 1.3, 1 / 1.3, 1.6, 1 / 1.6])
OFFSETS = np.array([0.25, -0.25, 0.6, -0.6])
"""In standard deviations. For each gain and offset, a last channel says how much likelier its repair makes a sample.

A residual misses a fault that moves samples into another component, as one gear's speed in mph looks like another's.
"""
REPAIRS = len(GAINS) + len(OFFSETS)
PER_SIGNAL, PER_SAMPLE = len(SIGNAL_MEASURES), len(SAMPLE_MEASURES)
REST_VALUES = 3
ROUNDING = 1e-3
"""In standard deviations. A file may be rounded this coarsely though the baseline was not, and that is no drift."""
WRAP_TOLERANCE = 0.1
"""Of a full turn. A longer step is no wrap: the angle may now come in another unit."""
NEVER = -(1 << 60)
SPANS = (1.0, 2.5, 8.0, 32.0, 128.0)
"""Of each channel's exponential means, in samples. A short baseline has only the first few."""
UNLIMITED = 1e18


def channel_count(width: int, with_repairs: bool) -> int:
    """The sample's channels come first, then each measure's, then unused ones that fill up the last vector."""
    return padded(PER_SAMPLE + (PER_SIGNAL + REPAIRS * with_repairs) * width)


def tested_count(width: int) -> int:
    """How many of the first channels the tests across a fleet look at."""
    return padded(PER_SAMPLE + STILL * width)


def channels_of(measure: int, width: int) -> slice:
    return slice(PER_SAMPLE + measure * width, PER_SAMPLE + (measure + 1) * width)


def channel_meanings(width: int, count: int) -> tuple[np.ndarray, Ints]:
    """Each channel's measure, and its signal or -1."""
    of_signals = [*SIGNAL_MEASURES, *["repair"] * REPAIRS * (count > channel_count(width, with_repairs=False))]
    measures = [*SAMPLE_MEASURES, *np.repeat(of_signals, width)]
    signals, unused = [-1] * PER_SAMPLE + [*range(width)] * len(of_signals), count - len(measures)
    return np.array(measures + ["unused"] * unused), np.array(signals + [-1] * unused)


@dataclass(frozen=True, slots=True)
class Samples:
    """Real samples, each stream's in order. `places` are their rows in the arrays from `values` on."""

    places: Ints
    slots: Ints
    """Per sample, its stream's row in the memory."""
    values: Floats
    ages: Ints
    previous: Ints
    """The decision that was in force as the sample came about."""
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
    full_turns: Floats
    """For an angle, the step with which it wraps around. It is 0 for any other signal."""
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
    largest_misfit: float
    """A sample that fits its local model worse than this is measured by the mixture."""
    best_density: float
    density_unit: float
    centre: Singles
    """By channel."""
