"""The few readings of a stream that wait to be put in order."""

import numpy as np

from stlwatch.jit import helper
from stlwatch.monitor.core.streams.sampler_kernels.output import emit
from stlwatch.monitor.core.streams.sampler_kernels.state import NUMBER, OVERTAKEN, TIME, VALUES, State
from stlwatch.signals import Floats


@helper
def add_waiting(s: State, slot: int, time: float, reading: Floats, source: int) -> None:
    entry = s.waiting[slot, s.clocks[slot].waiting]
    entry[TIME], entry[NUMBER], entry[OVERTAKEN] = time, source, 0
    for column in range(len(reading)):
        entry[VALUES + column] = reading[column]
    s.clocks[slot].waiting += 1


@helper
def drop_waiting(s: State, slot: int, index: int, kind: int, detail: float) -> None:
    entry = s.waiting[slot, index]
    emit(s, s.clocks[slot], kind, entry[TIME], entry[VALUES:], int(entry[NUMBER]), detail)
    remove_waiting(s, slot, index)


@helper
def remove_waiting(s: State, slot: int, index: int) -> None:
    """The freed place is zeroed, so that a checkpoint can leave the column out while no stream waits."""
    waiting, count = s.waiting[slot], s.clocks[slot].waiting - 1
    for at in range(index, count + 1):
        for column in range(waiting.shape[1]):
            waiting[at, column] = waiting[at + 1, column] if at < count else 0
    s.clocks[slot].waiting = count


@helper
def earliest_waiting(s: State, slot: int) -> int:
    earliest = 0
    for at in range(s.clocks[slot].waiting):
        earliest = at if s.waiting[slot, at, TIME] < s.waiting[slot, earliest, TIME] else earliest
    return earliest


@helper
def has_behind(s: State, slot: int) -> bool:
    return s.clocks[slot].waiting > 0 and s.waiting[slot, earliest_waiting(s, slot), TIME] <= s.clocks[slot].last


@helper
def newest_waiting(s: State, slot: int) -> float:
    newest = -np.inf
    for at in range(s.clocks[slot].waiting):
        newest = max(newest, s.waiting[slot, at, TIME])
    return newest
