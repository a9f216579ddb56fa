"""Each stream's recent past: it samples a batch, and carries windows from one batch to the next."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.streams import sampler
from stlwatch.monitor.core.streams.data_quality import Problem, timing_notes
from stlwatch.monitor.core.streams.early_copy import EarlyCopy
from stlwatch.monitor.core.streams.model_calls import StreamModel
from stlwatch.monitor.core.streams.packing import carry, deal, fill, number
from stlwatch.monitor.core.streams.sampler import Forgotten, Sampled, Sampler
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import System

MANY_STREAMS = 250_000
IDLE_RECORDS = 2_000_000
"""Only beyond MANY_STREAMS, one is forgotten once so many records have come since its last. It bounds the memory."""
MAX_BATCH_ROWS = 65_536
MAX_CARRIED_CELLS = 1 << 23
CELLS_A_PLACE = 12
"""Besides a sample's values: its age, decisions, verdicts and so on."""
NEVER = -(1 << 60)
NUMBER, SEEN = range(2)
CARRIED = ("values", "ages", "decisions", "held")
SELDOM_USED = (sampler.POLLS, sampler.WAITING)
"""Clean streams never use the sampler's two widest columns, which snapshots then leave out."""


@dataclass(frozen=True, slots=True)
class Arrivals:
    """A batch's accepted samples, each stream's after the rows that it carried over."""

    batch: Sampled
    first_record: int
    """How many rows of earlier batches there were."""
    traffic: Traffic
    rows: Ints
    """The batch's accepted samples, real and held."""
    places: Ints
    """Where each is in `traffic`."""
    rejections: dict[int, Problem]
    counts: dict[str, int]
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
    forgotten: Forgotten = field(default_factory=Forgotten)

    def only(self, chosen: Bools) -> "StreamsSnapshot":
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return replace(self, names=list(compress(self.names, chosen)), columns=columns)


class Streams:
    """Its iterators change it as they go, so use each `Arrivals` before asking for the next."""

    def __init__(self, system: System, good_window: Floats | None = None) -> None:
        """`good_window` is a window that the model is known to decide."""
        self.system, self.records = system, 0
        self._carried = max(2, system.window - 1, system.model.depth if system.model else 0)
        self.table = StreamTable(
            {
                "counts": np.full(2, NEVER),
                "values": np.zeros((self._carried, len(system.all_signals))),
                "ages": np.full(self._carried, NEVER),
                "decisions": np.zeros(self._carried, np.int64),
                "held": np.zeros(self._carried, bool),
            }
            | sampler.blank_columns(system)
        )
        self.sampler, self.model_caller = Sampler(system, self.table), StreamModel(system, self.table, good_window)
        self.totals: Counter[str] = Counter()
        """Of every `Arrivals.counts` since it was made."""
        self.first_problem: str | None = None
        """The first rejected record or missing signal, in words."""
        self._swept = 0
        self._early_copy: EarlyCopy | None = None
        """It is dropped when a stream changes in any other way than through a batch."""
        cells = self._carried * (len(system.all_signals) + CELLS_A_PLACE)
        self._streams_at_once = max(1, min(MAX_BATCH_ROWS, MAX_CARRIED_CELLS // cells))

    def __len__(self) -> int:
        return len(self.table.slots)

    def feed(self, batch: Batch) -> Iterator[Arrivals]:
        """Each stream in a part brings its carried samples along. Where few repeat, small parts save that memory."""
        few_repeat = 2 * len(batch.names) > min(len(batch), MAX_BATCH_ROWS)
        for part in batch.parts(self._streams_at_once if few_repeat else MAX_BATCH_ROWS):
            if len(self.table.slots) > MANY_STREAMS:
                yield from self._forget_idle()
            yield from map(self._advance, self.sampler.feed(part))

    def waiting(self) -> list[str]:
        """The streams for which the sampler holds something back."""
        is_waiting = self.sampler.is_waiting()
        return list(compress(self.table.slots, is_waiting.tolist())) if is_waiting.any() else []

    def flush(self, names: Collection[str] | None = None) -> Iterator[Arrivals]:
        """Ends all that these streams wait for; by default, all that any does."""
        chosen = sorted(name for name in self.waiting() if names is None or name in names)
        for first in range(0, len(chosen), size := self._streams_at_once):
            yield from map(self._advance, self.sampler.flush(chosen[first : first + size]))

    def read(self, batches: Iterable[Batch]) -> Iterator[Arrivals]:
        """A whole recording."""
        for batch in batches:
            yield from self.feed(batch)
        yield from self.flush()
        self.model_caller.finish()

    def notes(self) -> list[str]:
        return timing_notes(self.system, self.totals)

    def _advance(self, batch: Sampled) -> Arrivals:
        accepted, rejections, first_record = batch.is_sample, dict(batch.rejections), self.records
        if self._early_copy:
            self._early_copy.note_changed(batch.slots)
        number(batch.streams, batch.slots, accepted, first_record, self.table["counts"])
        self.records += len(batch)
        while True:
            rows = accepted.nonzero()[0]
            traffic, places, slots, firsts, counts = self._lay_out(batch, rows)
            if not self.system.has_model:
                traffic.decisions[places] = batch.reported[rows] if self.system.decisions else 0
                break
            if not (failed := self.model_caller.run(traffic, slots, firsts, counts)):
                break
            # Such a sample has taken its turn on the stream's clock, and leaves a gap in its windows.
            for at in np.flatnonzero(np.isin(places, list(failed))).tolist():
                accepted[rows[at]], rejections[int(rows[at])] = False, ("model", failed[places[at]])
        traffic.previous[1:] = traffic.decisions[:-1]
        lasts = firsts + counts - 1
        new = (traffic.values, traffic.ages, traffic.decisions, traffic.held)
        carry(*new, slots, lasts, *(self.table[name] for name in CARRIED))
        self._count(batch, rows, rejections)
        return Arrivals(batch, first_record, traffic, rows, places, rejections, batch.counts, slots, firsts, lasts)

    def _count(self, batch: Sampled, rows: Ints, rejections: dict[int, Problem]) -> None:
        counts = batch.counts
        counts["samples"] = len(rows)
        if rejections or not batch.is_plain:
            held = int(np.count_nonzero(batch.is_held[rows]))
            counts |= {"samples": len(rows) - held, "held": held, "rejected": len(rejections)}
            counts |= Counter(f"rejections:{cause}" for cause, _ in rejections.values())
            counts |= Counter(f"data_problems:{cause}" for cause, _ in batch.notices.values())
            missing = {row: notice for row, notice in batch.notices.items() if notice[0] == "missing-signal"}
            if not self.first_problem and (problems := {**rejections, **missing}):
                self.first_problem = f"{batch.where(row := min(problems))}: {problems[row][1]}"
        for name, count in counts.items():
            self.totals[name] += count

    def begin_snapshot(self) -> Callable[[], None]:
        """Returns most of the next snapshot's work, which another thread may do while batches are fed.

        It overwrites the last snapshot that was begun in this way.
        """
        early = self._early_copy = self.table.early_copy(SELDOM_USED, reuses_memory=True)
        return early.fill

    def snapshot(self) -> StreamsSnapshot:
        early, self._early_copy = self._early_copy, None
        if not (early and early.is_filled):
            (early := self.table.early_copy(SELDOM_USED, reuses_memory=False)).fill()
        columns = self.table.rows(early)
        return StreamsSnapshot(list(self.table.slots), self.records, columns, self.sampler.forgotten)

    def restore(self, snapshot: StreamsSnapshot, same_baseline: bool = True) -> None:
        self.table.keep(np.zeros(len(self), bool))
        self.records, self.sampler.forgotten = snapshot.records, Forgotten()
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

    def give_up(self, names: Collection[str]) -> None:
        """Another engine goes on with these streams."""
        self._early_copy = None
        self.table.keep(np.array([name not in names for name in self.table.slots], bool))

    def forget(self, names: Collection[str]) -> None:
        """These streams have ended. Flush them first."""
        self.sampler.note_forgotten(np.array([name in names for name in self.table.slots], bool))
        self.give_up(names)

    def _put(self, snapshot: StreamsSnapshot, same_baseline: bool) -> Ints:
        """A column that the snapshot lacks starts blank. Of carried samples, the newest that fit are taken."""
        slots, self._early_copy = self.table.slots_for(snapshot.names), None
        self.sampler.forgotten |= snapshot.forgotten
        for name, rows in self.table.blank_rows(len(slots)).items():
            if name in snapshot.columns and (same_baseline or name not in self.table.of_baseline):
                ours, stored = rows, snapshot.columns[name]
                if name in CARRIED:
                    ours, stored = ours[:, -stored.shape[1] :], stored[:, -self._carried :]
                if name == "values" and stored.shape[2] != ours.shape[2]:
                    stored = self.system.with_derived(stored[:, :, : len(self.system.signals)])
                # A requirement's past has a line more than it had up to release 0.3.0.
                ours[(slice(None), *map(slice, stored.shape[1:2]))] = stored
            self.table[name][slots] = rows
        return slots

    def _lay_out(self, batch: Sampled, rows: Ints) -> tuple[Traffic, Ints, Ints, Ints, Ints]:
        columns: tuple[np.ndarray, ...] = (batch.values, batch.ages, batch.is_held, batch.streams)
        raw, *others, streams = columns if len(rows) == len(batch) else (each.take(rows, axis=0) for each in columns)
        new = (self.system.with_derived(raw), *others)
        places, slots, firsts, counts = deal(streams, batch.slots, self._carried)
        values, ages, decisions, held = fill(*new, places, slots, firsts, *(self.table[name] for name in CARRIED))
        numbers = self.table["counts"][slots, NUMBER].repeat(counts + self._carried)
        traffic = Traffic(values, decisions, np.zeros(len(decisions), np.int64), numbers, ages, held)
        return traffic, places, slots, firsts, counts

    def _forget_idle(self) -> Iterator[Arrivals]:
        if self.records - self._swept >= IDLE_RECORDS // 4:
            self._swept = self.records
            is_idle = self.records - self.table["counts"][: len(self), SEEN] > IDLE_RECORDS
            yield from self.flush(idle := set(compress(self.table.slots, is_idle.tolist())))
            self.forget(idle)
