"""Each stream's recent past: it puts a batch in order, and carries windows from one batch to the next."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numba import njit

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.events import Cause
from stlwatch.monitor.core.streams.model_calls import decide_runs
from stlwatch.monitor.core.streams.model_failures import ModelCaller
from stlwatch.monitor.core.streams.packing import carry, deal, fill
from stlwatch.monitor.core.streams.rejections import too_early, unusable
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import System

IDLE_RECORDS = 2_000_000
"""A stream is forgotten once this many records have come since its last. It bounds the memory."""
MAX_BATCH_ROWS = 65_536
MAX_CARRIED_CELLS = 1 << 23
CELLS_A_PLACE = 12
"""Besides a sample's values: its age, decisions, verdicts and so on."""
LEAP_PERIODS = 100
"""One sample this far ahead may be a bad clock, so the stream may go on from where it was."""
NEVER = -(1 << 60)
SKIPPED = -1
TIME, BEFORE_LEAP = range(2)
NUMBER, AGE, SEEN = range(3)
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

    def swap(self, column: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Given a value per place, that of the sample before. `column` has each slot's last, and is updated."""
        before = np.empty_like(values)
        before[1:] = values[:-1]
        before[self.firsts] = column[self.slots]
        column[self.slots] = values[self.lasts]
        return before


@dataclass(frozen=True, slots=True)
class StreamsSnapshot:
    names: list[str]
    records: int
    """How many records the engine had read. Streams' numbers and idleness count in these."""
    columns: dict[str, np.ndarray]

    def only(self, chosen: Bools) -> "StreamsSnapshot":
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return StreamsSnapshot(list(compress(self.names, chosen)), self.records, columns)


class Streams:
    def __init__(self, system: System, witness: Floats | None = None) -> None:
        """`witness` is a window that the model is known to decide."""
        self.system, self.records = system, 0
        self.model_caller = ModelCaller(system, witness)
        self._carried = max(2, system.window - 1, system.model.depth if system.model else 0)
        self.table = StreamTable(
            {
                "clocks": np.zeros(2),
                "counts": np.full(3, NEVER),
                "behind": np.zeros((), bool),
                "values": np.zeros((self._carried, len(system.all_signals))),
                "ages": np.full(self._carried, NEVER),
                "decisions": np.zeros(self._carried, np.int64),
            }
        )
        self._swept = 0

    def __len__(self) -> int:
        return len(self.table.slots)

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
        state, known = self.table, len(self)
        slot_of[present] = slots = state.slots_for([batch.names[stream] for stream in present.tolist()])
        ages, before, gaps, clock_steps = _admit(
            slot_of[batch.streams], batch.times, usable, self.system.period, self.records,
            state["clocks"], state["counts"], state["behind"], state["ages"], state["decisions"],
        )  # fmt: skip
        # A stream that was idle for too long has been given a new number, and starts afresh.
        state.reset_watchers(slots[(slots < known) & (state["counts"][slots, NUMBER] >= self.records)])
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

    def snapshot(self) -> StreamsSnapshot:
        return StreamsSnapshot(list(self.table.slots), self.records, self.table.rows())

    def restore(self, snapshot: StreamsSnapshot, same_baseline: bool = True) -> None:
        self.table.keep(np.zeros(len(self), bool))
        self.records = snapshot.records
        self._put(snapshot, same_baseline)

    def take(self, given: StreamsSnapshot, same_baseline: bool) -> None:
        """Another engine's streams, in place of any of the same names."""
        if not len(self) and self.records <= given.records:
            self.restore(given, same_baseline)
            return
        slots = self._put(given, same_baseline)
        # Each engine counts its own records. A stream gets a number that no other has, and stays as idle as it was.
        self.table["counts"][slots, NUMBER] = self.records + np.arange(len(slots))
        self.records += len(slots)
        self.table["counts"][slots, SEEN] += self.records - given.records

    def forget(self, names: Collection[str]) -> None:
        self.table.keep(np.array([name not in names for name in self.table.slots], bool))

    def _put(self, snapshot: StreamsSnapshot, same_baseline: bool) -> Ints:
        """A column that the snapshot lacks starts blank. Of carried samples, the newest that fit are taken."""
        slots = self.table.slots_for(snapshot.names)
        for name, rows in self.table.blank_rows(len(slots)).items():
            if name in snapshot.columns and (same_baseline or name not in self.table.of_baseline):
                ours, stored = rows, snapshot.columns[name]
                if name in CARRIED:
                    ours, stored = ours[:, -stored.shape[1] :], stored[:, -self._carried :]
                if name == "values" and stored.shape[2] != ours.shape[2]:
                    stored = self.system.with_derived(stored[:, :, : len(self.system.signals)])
                ours[:] = stored
            self.table[name][slots] = rows
        return slots

    def _lay_out(self, batch: Batch, rows: Ints, ages: Ints, slot_of: Ints) -> tuple[Traffic, Ints, Ints, Ints, Ints]:
        raw = batch.values if len(rows) == len(batch) else batch.values.take(rows, axis=0)
        kept = tuple(self.table[name] for name in CARRIED)
        places, slots, firsts, counts = deal(batch.streams[rows], slot_of, self._carried)
        values, all_ages, decisions = fill(self.system.with_derived(raw), ages, places, slots, firsts, *kept)
        numbers = self.table["counts"][slots, NUMBER].repeat(counts + self._carried)
        traffic = Traffic(values, decisions, np.zeros(len(decisions), np.int64), numbers, all_ages)
        return traffic, places, slots, firsts, counts

    def _forget_idle(self) -> None:
        """Only frees memory: `_admit` restarts an idle stream whenever this runs."""
        if self.records - self._swept < IDLE_RECORDS // 4:
            return
        self._swept = self.records
        active = self.records - self.table["counts"][: len(self), SEEN] <= IDLE_RECORDS
        if not active.all():
            self.table.keep(active)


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
            counts[slot, NUMBER], counts[slot, AGE] = records + row, 0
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
