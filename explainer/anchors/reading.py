"""What a model reads. A rule about anything else would describe the traffic, and not the model."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.explainer.anchors.population import Population
from stlwatch.signals import Bools, Floats
from stlwatch.system import System

TRIAL_WINDOWS = 2048
LEAST_TRIAL_WINDOWS = 256
TRIAL_VALUES = 1 << 20


@dataclass(frozen=True, slots=True)
class Reading:
    depth: int
    """How many of the newest samples."""
    columns: Bools
    """Per signal, derived ones too."""


def what_is_read(system: System, traffic: Population) -> Reading:
    """A function may ignore much of what it is given, so each part is swapped between windows to see if it matters."""
    columns = np.isin(np.arange(len(system.all_signals)), system.relevant_columns)
    if not system.can_ask_model:
        return Reading(system.depth, columns)
    rng, width = np.random.default_rng(0), len(system.signals)
    count = int(np.clip(TRIAL_VALUES // (system.depth * width), LEAST_TRIAL_WINDOWS, TRIAL_WINDOWS))
    # Rare decisions and changes get as many trials as common ones.
    kinds = 2 * traffic.decisions + (traffic.decisions != traffic.previous)
    chances = 1 / np.bincount(kinds)[kinds]
    chosen = traffic[rng.choice(len(traffic), count, p=chances / chances.sum())]
    raw, previous = chosen.windows.stacked()[:, -system.depth :, :width], np.maximum(0, chosen.previous)
    others, decided = rng.permutation(raw), system.decide(raw, previous)

    def matters(swapped: Bools) -> bool:
        trial: Floats = np.where(swapped, others, raw)
        try:
            return bool((system.decide(trial, previous) != decided).any())
        except ModelError:
            return True

    lags = np.arange(system.depth)[::-1, None]
    depth = 1 + bisect_left(range(1, system.depth), True, key=lambda lag: not matters(lags >= lag))
    unread = np.array([not (columns[column] and matters(np.arange(width) == column)) for column in range(width)])
    unmoved = system.with_derived(np.where(unread, others[:, -1], raw[:, -1])) == system.with_derived(raw[:, -1])
    columns[:width] &= ~unread
    columns[width:] &= unmoved[:, width:].all(axis=0)
    return Reading(depth, columns)
