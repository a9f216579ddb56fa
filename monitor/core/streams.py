"""Each stream's recent past: it puts a batch in order, and carries windows from one batch to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.decisions import decide_runs
from stlwatch.monitor.core.traffic import Traffic
from stlwatch.signals import LARGEST_VALUE, Bools, Floats, Ints, number_text
from stlwatch.simulators.system import System

IDLE_RECORDS = 2_000_000
"""A stream is forgotten once this many records have come since its last. It bounds the memory."""
MAX_BATCH_ROWS = 65_536
LEAP_PERIODS = 100
"""One sample this far ahead may be a bad clock, so the stream may go on from where it was."""
NEVER = -(1 << 60)
NO_ANCHOR = -1
SKIPPED = -1
TIME, BEFORE_LEAP = range(2)
NUMBER, AGE, SEEN, ANCHOR = range(4)


@dataclass(frozen=True, slots=True)
class Arrivals:
    """A batch's accepted samples, each stream's after the rows that it carried over."""

    traffic: Traffic
    rows: Ints
    """The batch's accepted rows."""
    places: Ints
    """Where each is in `traffic`."""
    problems: dict[int, str]
    """Why each other row was rejected."""
    slots: Ints
    firsts: Ints
    lasts: Ints
    """Per stream in the batch: its slot, and the places of its first and last new rows."""

    def accepted(self) -> Traffic:
        """Without the carried rows, in order of arrival."""
        return self.traffic[self.places]


class Streams:
    def __init__(self, system: System) -> None:
        self.system, self.records = system, 0
        self._slots: dict[str, int] = {}
        self._carried = max(1, system.window - 1)
        self._state = self._blank(0)
        self._swept = 0

    def __len__(self) -> int:
        return len(self._slots)

    def advance(self, batch: Batch) -> Arrivals:
        """At most MAX_BATCH_ROWS rows at a time."""
        self._forget_idle()
        problems = self._unusable(batch) | dict(batch.problems)
        usable = np.ones(len(batch), bool)
        usable[list(problems)] = False
        present = np.flatnonzero(np.bincount(batch.streams[usable], minlength=len(batch.names)))
        slot_of = np.zeros(len(batch.names) + 1, np.int64)
        slot_of[present] = self._slots_for([batch.names[stream] for stream in present.tolist()])
        state = self._state
        ages, before = _admit(
            slot_of[batch.streams], batch.times, usable, self.system.period, self.records,
            state["clocks"], state["counts"], state["ages"], state["decisions"],
        )  # fmt: skip
        self.records += len(batch)
        for row in np.flatnonzero(usable & (ages == SKIPPED)).tolist():
            problems[row] = self._too_early(batch.times[row], before[row])
        rows = np.flatnonzero(ages != SKIPPED)
        return self._lay_out(batch, rows, ages[rows], slot_of, problems)

    def swap_anchors(self, arrivals: Arrivals, inside: Ints) -> Ints:
        """Given the anchor that each place of the traffic is in, the one that its stream was in before."""
        before = np.roll(inside, 1)
        before[arrivals.firsts] = self._state["counts"][arrivals.slots, ANCHOR]
        self._state["counts"][arrivals.slots, ANCHOR] = inside[arrivals.lasts]
        return before

    def forget_anchors(self) -> None:
        self._state["counts"][:, ANCHOR] = NO_ANCHOR

    def snapshot(self) -> dict[str, Any]:
        arrays = {name: array[: len(self)].copy() for name, array in self._state.items()}
        return {"names": list(self._slots), "records": self.records, "arrays": arrays}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._slots = {name: slot for slot, name in enumerate(snapshot["names"])}
        self.records = snapshot["records"]
        self._state = {name: array.copy() for name, array in snapshot["arrays"].items()}

    def _unusable(self, batch: Batch) -> dict[int, str]:
        problems = {}
        if not np.abs(batch.values).max(initial=0) <= LARGEST_VALUE:
            for row, column in np.argwhere(~(np.abs(batch.values) <= LARGEST_VALUE))[::-1].tolist():
                name = self.system.signals[column].name
                problems[row] = f'"{name}" is {batch.values[row, column]}; it must be finite, within ±3e38'
        for row in np.flatnonzero(~np.isfinite(batch.times)).tolist():
            problems[row] = f'"time" is {batch.times[row]}; it must be a finite number of seconds'
        return problems

    def _too_early(self, time: float, before: float) -> str:
        if time <= before:
            return (
                f"time {number_text(time)} is not after the stream's last, {number_text(before)}: a repeat, "
                "a late sample, or a new run that needs a new stream name"
            )
        period = number_text(self.system.period)
        return f"only {time - before:.3g} s after the stream's last sample; resample to the period of {period} s"

    def _lay_out(self, batch: Batch, rows: Ints, ages: Ints, slot_of: Ints, problems: dict[int, str]) -> Arrivals:
        carried, state, streams = self._carried, self._state, batch.streams[rows]
        counts = np.bincount(streams, minlength=len(slot_of))
        firsts = np.cumsum(counts + carried * (counts > 0)) - counts
        places = _deal(streams, firsts.copy())
        slots, firsts, counts = (array[counts > 0] for array in (slot_of, firsts, counts))
        size = len(rows) + carried * len(slots)
        old, kept = (
            firsts[:, None] + np.arange(-carried, 0),
            (firsts + counts)[:, None] + np.arange(-carried, 0),
        )

        columns = {
            name: np.empty((size, *state[name].shape[2:]), state[name].dtype)
            for name in ("values", "ages", "decisions")
        }
        for name, column in columns.items():
            column[old] = state[name].take(slots, axis=0)
        raw = batch.values if len(rows) == len(batch) else batch.values.take(rows, axis=0)
        columns["values"][places], columns["ages"][places] = self.system.with_derived(raw), ages
        numbers = np.repeat(state["counts"][slots, NUMBER], counts + carried)
        traffic = Traffic(previous=np.zeros(size, np.int64), streams=numbers, **columns)
        decide_runs(self.system, traffic, firsts, counts)
        traffic.previous[1:] = traffic.decisions[:-1]
        for name, column in columns.items():
            state[name][slots] = column.take(kept, axis=0)
        return Arrivals(traffic, rows, places, problems, slots, firsts, firsts + counts - 1)

    def _blank(self, count: int) -> dict[str, np.ndarray]:
        return {
            "clocks": np.zeros((count, 2)),
            "counts": np.full((count, 4), NEVER),
            "values": np.zeros((count, self._carried, len(self.system.all_signals))),
            "ages": np.full((count, self._carried), NEVER),
            "decisions": np.zeros((count, self._carried), np.int64),
        }

    def _slots_for(self, names: list[str]) -> list[int]:
        known = self._slots
        slots = [known.setdefault(name, len(known)) for name in names]
        if len(known) > (room := len(self._state["clocks"])):
            more = self._blank(2 * len(known) - room)
            self._state = {name: np.concatenate([array, more[name]]) for name, array in self._state.items()}
        return slots

    def _forget_idle(self) -> None:
        """Only frees memory: `_admit` restarts an idle stream whenever this runs."""
        if self.records - self._swept < IDLE_RECORDS // 4:
            return
        self._swept = self.records
        active = self.records - self._state["counts"][: len(self), SEEN] <= IDLE_RECORDS
        names = [name for name, keep in zip(self._slots, active.tolist(), strict=True) if keep]
        self._slots = {name: slot for slot, name in enumerate(names)}
        self._state = {name: array[: len(active)][active] for name, array in self._state.items()}


@njit(cache=True, nogil=True)
def _admit(
    slots: Ints,
    times: Floats,
    usable: Bools,
    period: float,
    records: int,
    clocks: Floats,
    counts: Ints,
    carried_ages: Ints,
    carried_decisions: Ints,
) -> tuple[Ints, Floats]:
    """Each row's age, or SKIPPED; and its stream's time before it."""
    ages, before = np.full(len(slots), SKIPPED), np.empty(len(slots))
    for row, slot in enumerate(slots):
        if not usable[row]:
            continue
        time, before[row] = times[row], clocks[slot, TIME]
        periods = (time - before[row]) / period
        if records + row - counts[slot, SEEN] > IDLE_RECORDS:
            counts[slot, NUMBER], counts[slot, AGE], counts[slot, ANCHOR] = records + row, 0, NO_ANCHOR
            carried_ages[slot].fill(NEVER)
            carried_decisions[slot].fill(0)
            clocks[slot, BEFORE_LEAP] = -np.inf
        elif periods >= 0.5:
            counts[slot, AGE] += int(periods + 0.5) if periods <= LEAP_PERIODS else 2
            clocks[slot, BEFORE_LEAP] = before[row] if periods > LEAP_PERIODS else np.inf
        elif periods < -LEAP_PERIODS / 2 and time >= clocks[slot, BEFORE_LEAP] + period / 2:
            counts[slot, AGE] += 2
            clocks[slot, BEFORE_LEAP] = np.inf
        else:
            continue
        clocks[slot, TIME], counts[slot, SEEN], ages[row] = time, records + row, counts[slot, AGE]
    return ages, before


@njit(cache=True)
def _deal(streams: Ints, next_places: Ints) -> Ints:
    places = np.empty_like(streams)
    for row, stream in enumerate(streams):
        places[row] = next_places[stream]
        next_places[stream] += 1
    return places
