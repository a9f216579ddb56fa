"""A batch's samples set out stream by stream, each stream's after those that it carried over."""

import numpy as np

from stlwatch.jit import kernel
from stlwatch.signals import Bools, Floats, Ints

SLOT, FIRST, COUNT, NEXT = range(4)


@kernel(nogil=True)
def number(streams: Ints, slot_of: Ints, is_sample: Bools, records: int, counts: Ints) -> None:
    """Keeps, for each slot, how many records came before its first sample and before its last."""
    for row, stream in enumerate(streams):
        if is_sample[row]:
            slot = slot_of[stream]
            counts[slot, 0], counts[slot, 1] = records + row if counts[slot, 0] < 0 else counts[slot, 0], records + row


def deal(streams: Ints, slot_of: Ints, carried: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Each sample's place; and per stream that has any, its slot, its first new place and its count."""
    places, per_stream = np.empty(len(streams), np.int64), np.zeros((4, len(slot_of)), np.int64)
    present = _deal(streams, slot_of, carried, places, per_stream)
    return places, per_stream[SLOT, :present], per_stream[FIRST, :present], per_stream[COUNT, :present]


@kernel(nogil=True, _nrt=False)
def _deal(streams: Ints, slot_of: Ints, carried: int, places: Ints, per_stream: Ints) -> int:
    for row in range(len(streams)):
        per_stream[NEXT, streams[row]] += 1
    present = place = 0
    for stream in range(len(slot_of)):
        count = per_stream[NEXT, stream]
        if count:
            per_stream[SLOT, present], per_stream[COUNT, present] = slot_of[stream], count
            per_stream[FIRST, present] = per_stream[NEXT, stream] = place + carried
            present, place = present + 1, place + carried + count
    for row in range(len(streams)):
        places[row] = per_stream[NEXT, streams[row]]
        per_stream[NEXT, streams[row]] += 1
    return present


@kernel(nogil=True)
def fill(
    new_values: Floats,
    new_ages: Ints,
    new_held: Bools,
    places: Ints,
    slots: Ints,
    firsts: Ints,
    kept_values: Floats,
    kept_ages: Ints,
    kept_decisions: Ints,
    kept_held: Bools,
) -> tuple[Floats, Ints, Ints, Bools]:
    """Values, ages, decisions and which are held. The new samples' decisions are left for the caller."""
    _, carried, width = kept_values.shape
    size = len(places) + carried * len(slots)
    values, ages, decisions = np.empty((size, width)), np.empty(size, np.int64), np.empty(size, np.int64)
    held = np.empty(size, np.bool_)
    for stream, slot in enumerate(slots):
        for old in range(carried):
            place = firsts[stream] - carried + old
            ages[place], decisions[place] = kept_ages[slot, old], kept_decisions[slot, old]
            held[place] = kept_held[slot, old]
            for column in range(width):
                values[place, column] = kept_values[slot, old, column]
    for row, place in enumerate(places):
        ages[place], held[place] = new_ages[row], new_held[row]
        for column in range(width):
            values[place, column] = new_values[row, column]
    return values, ages, decisions, held


@kernel(nogil=True, _nrt=False)
def carry(
    values: Floats,
    ages: Ints,
    decisions: Ints,
    held: Bools,
    slots: Ints,
    lasts: Ints,
    kept_values: Floats,
    kept_ages: Ints,
    kept_decisions: Ints,
    kept_held: Bools,
) -> None:
    """Keeps each stream's newest samples for the next batch."""
    _, carried, width = kept_values.shape
    for stream, slot in enumerate(slots):
        for old in range(carried):
            place = lasts[stream] + 1 - carried + old
            kept_ages[slot, old], kept_decisions[slot, old] = ages[place], decisions[place]
            kept_held[slot, old] = held[place]
            for column in range(width):
                kept_values[slot, old, column] = values[place, column]
