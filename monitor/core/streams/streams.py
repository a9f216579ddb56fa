"""Each stream's recent past: it puts a batch in order, and carries windows from one batch to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.events import Cause
from stlwatch.monitor.core.streams.model_calls import decide_runs
from stlwatch.monitor.core.streams.model_failures import ModelCaller
from stlwatch.monitor.core.streams.packing import carry, deal, fill
from stlwatch.monitor.core.streams.rejections import too_early, unusable
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import blanks, watched_requirements
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import System

IDLE_RECORDS = 2_000_000
"""A stream is forgotten once this many records have come since its last. It bounds the memory."""
MAX_BATCH_ROWS = 65_536
MAX_CARRIED_CELLS = 1 << 23
CELLS_A_PLACE = 12
"""Besides a sample's values: its age, decisions, verdicts and so on."""
MAX_KEPT_BYTES = 2 << 30
LEAP_PERIODS = 100
"""One sample this far ahead may be a bad clock, so the stream may go on from where it was."""
NEVER = -(1 << 60)
NO_ANCHOR = -1
SKIPPED = -1
TIME, BEFORE_LEAP = range(2)
NUMBER, AGE, SEEN, ANCHOR = range(4)
CARRIED = ("values", "ages", "decisions")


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
    causes: dict[int, Cause]
    gaps: int
    clock_steps: int
    slots: Ints
    firsts: Ints
    lasts: Ints
    """Per stream in the batch: its slot, and the places of its first and last new rows."""

    def accepted(self) -> Traffic:
        """Without the carried rows, in order of arrival."""
        return self.traffic[self.places]

    def swap(self, kept: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Given a value per place, that of the sample before. `kept` has each slot's last, and is updated."""
        before = np.empty_like(values)
        before[1:] = values[:-1]
        before[self.firsts] = kept[self.slots]
        kept[self.slots] = values[self.lasts]
        return before


class Streams:
    def __init__(self, system: System, witness: Floats | None = None) -> None:
        """`witness` is a window that the model is known to decide."""
        self.system, self.records = system, 0
        self.model_caller = ModelCaller(system, witness)
        self._slots: dict[str, int] = {}
        self._carried = max(1, system.window - 1)
        self.watched = watched_requirements(system)
        kept = blanks(self.watched)
        self._kept_bytes = sum(blank.nbytes for blank in kept.values())
        self._blanks = kept | {
            "clocks": np.zeros(2),
            "counts": np.full(4, NEVER),
            "behind": np.zeros((), bool),
            "values": np.zeros((self._carried, len(system.all_signals))),
            "ages": np.full(self._carried, NEVER),
            "decisions": np.zeros(self._carried, np.int64),
        }
        self._state = self._blank(0)
        self._swept = 0

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, name: str) -> np.ndarray:
        """One of the arrays of `kept`, with a row per slot. It is valid until the next `advance`."""
        return self._state[name]

    def parts(self, batch: Batch) -> list[Batch]:
        """Each stream in a part brings its carried samples along. Where few repeat, small parts save that memory."""
        few_repeat = 2 * len(batch.names) > min(len(batch), MAX_BATCH_ROWS)
        affordable = MAX_CARRIED_CELLS // (self._carried * (len(self.system.all_signals) + CELLS_A_PLACE))
        return batch.parts(min(MAX_BATCH_ROWS, affordable) if few_repeat else MAX_BATCH_ROWS)

    def advance(self, batch: Batch) -> Arrivals:
        """One of `parts` at a time."""
        self._forget_idle()
        problems = unusable(self.system, batch)
        usable = np.ones(len(batch), bool)
        usable[list(problems)] = False
        present = np.flatnonzero(np.bincount(batch.streams[usable], minlength=len(batch.names)))
        slot_of = np.zeros(len(batch.names) + 1, np.int64)
        slot_of[present] = self._slots_for([batch.names[stream] for stream in present.tolist()])
        state = self._state
        ages, before, gaps, clock_steps = _admit(
            slot_of[batch.streams], batch.times, usable, self.system.period, self.records,
            state["clocks"], state["counts"], state["behind"], state["ages"], state["decisions"],
        )  # fmt: skip
        self.records += len(batch)
        for row in np.flatnonzero(usable & (ages == SKIPPED)).tolist():
            problems[row] = too_early(self.system, batch.times[row], before[row])
        while True:
            rows = np.flatnonzero(ages != SKIPPED)
            traffic, places, slots, firsts, counts = self._lay_out(batch, rows, ages[rows], slot_of)
            if not self.system.has_model:
                traffic.decisions[places] = batch.reported[rows]
                break
            if not (failed := decide_runs(self.system, traffic, firsts, counts, self.model_caller)):
                break
            # Such a sample has taken its turn on the stream's clock, and leaves a gap in its windows.
            for at in np.flatnonzero(np.isin(places, list(failed))).tolist():
                ages[rows[at]], problems[int(rows[at])] = SKIPPED, ("model", failed[places[at]])
        traffic.previous[1:] = traffic.decisions[:-1]
        lasts = firsts + counts - 1
        carry(traffic.values, traffic.ages, traffic.decisions, slots, lasts, *(state[name] for name in CARRIED))
        reasons = {row: reason for row, (_, reason) in problems.items()}
        causes = {row: cause for row, (cause, _) in problems.items()}
        return Arrivals(traffic, rows, places, reasons, causes, gaps, clock_steps, slots, firsts, lasts)

    def swap_anchors(self, arrivals: Arrivals, inside: Ints) -> Ints:
        """Given the anchor that each place of the traffic is in, the one that its stream was in before."""
        return arrivals.swap(self._state["counts"][:, ANCHOR], inside)

    def forget_anchors(self) -> None:
        self._state["counts"][:, ANCHOR] = NO_ANCHOR

    def snapshot(self) -> dict[str, Any]:
        arrays = {name: array[: len(self)].copy() for name, array in self._state.items()}
        return {"names": list(self._slots), "records": self.records, "arrays": arrays}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """What the snapshot lacks starts blank. Of carried samples, the newest that fit are taken."""
        self._slots = {name: slot for slot, name in enumerate(snapshot["names"])}
        self.records, self._state = snapshot["records"], self._blank(len(self._slots))
        for name in self._state.keys() & snapshot["arrays"].keys():
            ours, stored = self._state[name], snapshot["arrays"][name]
            if name in CARRIED:
                ours, stored = ours[:, -stored.shape[1] :], stored[:, -self._carried :]
            if name == "values" and stored.shape[2] != ours.shape[2]:
                stored = self.system.with_derived(stored[:, :, : len(self.system.signals)])
            ours[:] = stored

    def _lay_out(self, batch: Batch, rows: Ints, ages: Ints, slot_of: Ints) -> tuple[Traffic, Ints, Ints, Ints, Ints]:
        raw = batch.values if len(rows) == len(batch) else batch.values.take(rows, axis=0)
        kept = tuple(self._state[name] for name in CARRIED)
        places, slots, firsts, counts = deal(batch.streams[rows], slot_of, self._carried)
        values, all_ages, decisions = fill(self.system.with_derived(raw), ages, places, slots, firsts, *kept)
        numbers = self._state["counts"][slots, NUMBER].repeat(counts + self._carried)
        traffic = Traffic(values, decisions, np.zeros(len(decisions), np.int64), numbers, all_ages)
        return traffic, places, slots, firsts, counts

    def _blank(self, count: int) -> dict[str, np.ndarray]:
        return {name: np.full((count, *blank.shape), blank) for name, blank in self._blanks.items()}

    def _slots_for(self, names: list[str]) -> list[int]:
        known = self._slots
        slots = [known.setdefault(name, len(known)) for name in names]
        if len(known) > (room := len(self._state["clocks"])):
            most = MAX_KEPT_BYTES // self._kept_bytes
            if len(known) > most:
                raise InputError(
                    f"the requirements keep {self._kept_bytes:,} bytes a stream, and {len(known):,} streams pass "
                    f"the limit of {MAX_KEPT_BYTES >> 30} GB; shorten their bounds, or split the streams up"
                )
            more = self._blank(min(most, len(known) + len(known) // 4) - room)
            self._state = {name: np.concatenate([array, more[name]]) for name, array in self._state.items()}
        return slots

    def _forget_idle(self) -> None:
        """Only frees memory: `_admit` restarts an idle stream whenever this runs."""
        if self.records - self._swept < IDLE_RECORDS // 4:
            return
        self._swept = self.records
        active = self.records - self._state["counts"][: len(self), SEEN] <= IDLE_RECORDS
        if active.all():
            return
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
    behind: Bools,
    carried_ages: Ints,
    carried_decisions: Ints,
) -> tuple[Ints, Floats, int, int]:
    """Each row's age, or SKIPPED; its stream's time before it; and how many gaps and steps back there were."""
    gaps = steps_back = 0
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
            gaps += periods >= 1.5
            counts[slot, AGE] += int(periods + 0.5) if periods <= LEAP_PERIODS else 2
            clocks[slot, BEFORE_LEAP] = before[row] if periods > LEAP_PERIODS else np.inf
        elif periods < -LEAP_PERIODS / 2 and time >= clocks[slot, BEFORE_LEAP] + period / 2:
            steps_back += 1
            counts[slot, AGE] += 2
            clocks[slot, BEFORE_LEAP] = np.inf
        else:
            if periods < 0 and not behind[slot]:
                steps_back += 1
                behind[slot] = True
            continue
        behind[slot] = False
        clocks[slot, TIME], counts[slot, SEEN], ages[row] = time, records + row, counts[slot, AGE]
    return ages, before, gaps, steps_back
