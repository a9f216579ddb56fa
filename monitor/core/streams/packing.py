"""A batch's samples set out stream by stream, each stream's after those that it carried over."""

import numpy as np
from numba import njit

from stlwatch.signals import Floats, Ints


@njit(cache=True, nogil=True)
def deal(streams: Ints, slot_of: Ints, carried: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Each sample's place; and per stream that has any, its slot, its first new place and its count."""
    counts = np.zeros(len(slot_of), np.int64)
    for stream in streams:
        counts[stream] += 1
    present = counts > 0
    next_places = np.cumsum(counts + carried * present) - counts
    firsts, places = next_places[present], np.empty(len(streams), np.int64)
    for row, stream in enumerate(streams):
        places[row] = next_places[stream]
        next_places[stream] += 1
    return places, slot_of[present], firsts, counts[present]


@njit(cache=True, nogil=True)
def fill(
    new_values: Floats,
    new_ages: Ints,
    places: Ints,
    slots: Ints,
    firsts: Ints,
    kept_values: Floats,
    kept_ages: Ints,
    kept_decisions: Ints,
) -> tuple[Floats, Ints, Ints]:
    """Values, ages and decisions. The new samples' decisions are left for the caller."""
    _, carried, width = kept_values.shape
    size = len(places) + carried * len(slots)
    values, ages, decisions = np.empty((size, width)), np.empty(size, np.int64), np.empty(size, np.int64)
    for stream, slot in enumerate(slots):
        for old in range(carried):
            place = firsts[stream] - carried + old
            ages[place], decisions[place] = kept_ages[slot, old], kept_decisions[slot, old]
            for column in range(width):
                values[place, column] = kept_values[slot, old, column]
    for row, place in enumerate(places):
        ages[place] = new_ages[row]
        for column in range(width):
            values[place, column] = new_values[row, column]
    return values, ages, decisions


@njit(cache=True, nogil=True)
def carry(
    values: Floats,
    ages: Ints,
    decisions: Ints,
    slots: Ints,
    lasts: Ints,
    kept_values: Floats,
    kept_ages: Ints,
    kept_decisions: Ints,
) -> None:
    """Keeps each stream's newest samples for the next batch."""
    _, carried, width = kept_values.shape
    for stream, slot in enumerate(slots):
        for old in range(carried):
            place = lasts[stream] + 1 - carried + old
            kept_ages[slot, old], kept_decisions[slot, old] = ages[place], decisions[place]
            for column in range(width):
                kept_values[slot, old, column] = values[place, column]
