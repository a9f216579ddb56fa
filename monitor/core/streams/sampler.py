"""Readings with any timing to samples on the system's period. Files, Kafka and Python all come through here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.streams.data_quality import Notice, Problem, notice, out_of_order, unusable
from stlwatch.monitor.core.streams.sampler_kernels import entries
from stlwatch.monitor.core.streams.sampler_kernels import state as layout
from stlwatch.monitor.core.streams.sampler_kernels.output import most_rows_a_reading
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import System

CLOCK, ROW, POLLS, WAITING = ("clock", "row", "polls", "waiting")
COUNTED = ("gaps", "clock_steps", "reordered", "between_ticks", "same_time")
"""The names of the kernels' last counts."""

_each_line = itemgetter(*range(layout.OUT_WIDTH))


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampled(Batch):
    """The sampler's output, in the order in which it was settled. Only some rows are samples."""

    slots: Ints
    """Each name's place in the stream table, and then -1 for NO_STREAM."""
    kinds: Ints
    ages: Ints
    runs: Ints
    """How often each row's stream had restarted its clock."""
    sources: Ints
    """How many readings the sampler had been given before each row's own; -1 for a held sample or a notice."""
    waited: Ints
    """1 if the row was not settled as its own reading came."""
    serials: Ints
    """Of a reading that is rejected for its time, how many such its stream has had before. Unset for other rows."""
    rejections: Mapping[int, Problem]
    notices: Mapping[int, Notice]
    counts: dict[str, int]
    is_plain: bool
    """Every row is a real sample."""

    @property
    def is_sample(self) -> Bools:
        return self.kinds <= layout.HELD

    @property
    def is_held(self) -> Bools:
        return self.kinds == layout.HELD

    @property
    def is_between(self) -> Bools:
        return self.kinds == layout.BETWEEN

    def identity(self, row: int) -> str:
        """Of a rejected row. One that has waited is known only by its stream and time, which another may share."""
        if not self.waited[row]:
            return self.where(row)
        number = self.ages[row] if self.kinds[row] <= layout.HELD else self.serials[row]
        return f"{self.where(row)}:{self.runs[row]}:{number}"


@dataclass(frozen=True, slots=True)
class Forgotten:
    """Of all forgotten streams. One that starts by this time may be among them, so its ids must differ from theirs."""

    until: float | None = None
    runs: int = 0

    def __or__(self, other: "Forgotten") -> "Forgotten":
        times = [time for time in (self.until, other.until) if time is not None]
        return Forgotten(max(times, default=None), max(self.runs, other.runs))


def blank_columns(system: System) -> dict[str, np.ndarray]:
    width = len(system.signals) + 1
    waiting = np.zeros((layout.MOST_WAITING + 1, layout.VALUES + width))
    return {CLOCK: np.zeros((), layout.CLOCK), ROW: np.zeros(width), POLLS: np.zeros((4, width)), WAITING: waiting}


class Sampler:
    """All that it remembers of a stream is in the table. It never looks ahead, so batching makes no difference."""

    def __init__(self, system: System, table: StreamTable) -> None:
        self.forgotten = Forgotten()
        self.reports_between = False
        """Whether the readings that become no sample are wanted in the output."""
        self._system, self._table = system, table
        defaults = [np.nan if signal.default is None else signal.default for signal in system.signals]
        self._defaults = np.array([*defaults, np.nan], float)
        self._needed = np.isnan(self._defaults)
        self._needed[-1] = bool(system.decisions) and not system.has_model
        self._spare_room = 2 * most_rows_a_reading(system.input.max_gap)
        self._scratch = np.empty((layout.MOST_WAITING + 3, layout.VALUES + len(self._needed)))
        self._readings, self._no_clock = 0, np.zeros(1, layout.CLOCK)

    def feed(self, batch: Batch) -> Iterator[Sampled]:
        """Use each part before asking for the next."""
        problems, usable = unusable(self._system, batch), np.ones(len(batch), bool)
        if problems:
            usable[list(problems)] = False
        slots = self._slots_of(batch, usable if problems else None)
        numbers = (np.ascontiguousarray(batch.times, float), np.ascontiguousarray(batch.values, float))
        columns = (batch.streams, slots[batch.streams], *numbers, batch.reported, usable)
        done, is_first = 0, True
        while done < len(batch) or is_first:
            state, first, is_first = self._state(len(batch) - done), done, False
            # The second kernel takes seconds to compile, and clean streams never need it.
            for kernel in (entries.pass_through, entries.resample):
                done = kernel(state, done, *columns) if done < len(batch) else done
            yield self._sampled(state, batch.names, slots, batch.where, problems, done - first)
        self._readings += len(batch)

    def flush(self, names: list[str]) -> Iterator[Sampled]:
        """Ends all that these known streams wait for."""
        slots, done = np.array([*map(self._table.slots.__getitem__, names), -1]), 0
        while done < len(names):
            state = self._state(len(names) - done)
            done = entries.flush(state, done, slots[:-1])
            yield self._sampled(state, names, slots, str, {}, 0)

    def is_waiting(self) -> Bools:
        """Per slot, whether a flush could give anything."""
        clocks = self._table[CLOCK][: len(self._table.slots)]
        unexplained = ~(clocks["begun"] | clocks["told_missing"])
        return (clocks["waiting"] > 0) | clocks["unused"] | clocks["round_open"] | unexplained

    def note_forgotten(self, chosen: Bools) -> None:
        clocks = self._table[CLOCK][: len(chosen)][chosen]
        if len(clocks := clocks[clocks["begun"]]):
            self.forgotten |= Forgotten(
                float(np.maximum(clocks["last"], clocks["latest"]).max()), int(clocks["run"].max()) + 1
            )

    def _slots_of(self, batch: Batch, usable: Bools | None) -> Ints:
        """A stream that has sent nothing usable gets no slot. `usable` is None if all rows are."""
        names, table = batch.names, self._table
        if usable is None and len(names) == 1 and len(batch):
            return np.array([*table.slots_for(names), -1])
        present = np.bincount(batch.streams if usable is None else batch.streams[usable]).nonzero()[0]
        slots = np.full(len(names) + 1, -1)
        slots[present] = table.slots_for([names[stream] for stream in present.tolist()])
        for stream in () if usable is None else set(batch.streams[~usable].tolist()) - {-1}:
            slots[stream] = table.slots.get(names[stream], -1)
        return slots

    def _state(self, rows: int) -> layout.State:
        system, table, until = self._system, self._table, self.forgotten.until
        room = rows + rows // 4 + self._spare_room
        return layout.State(
            float(system.period), system.input.max_gap, self._readings, self._defaults, self._needed,
            self.reports_between, -np.inf if until is None else until, self.forgotten.runs,
            table[CLOCK], table[ROW], table[POLLS], table[WAITING],
            np.zeros(layout.COUNTS, np.int64), self._scratch, self._no_clock,
            np.empty((layout.OUT_WIDTH, room), np.int64), np.empty((2, room)), np.empty((room, len(system.signals))),
        )  # fmt: skip

    def _sampled(
        self,
        state: layout.State,
        names: list[str],
        slots: Ints,
        where: Callable[[int], str],
        problems: Mapping[int, Problem],
        readings: int,
    ) -> Sampled:
        (size, _, _, special, *counted), system, first = state.counts.tolist(), self._system, state.readings
        # Unpacking an array is slow, since it ends in an exception.
        kinds, streams, sources, waited, ages, runs, reported, serials = _each_line(state.out[:, :size])
        times, details = state.out_times[0, :size], state.out_times[1]
        counts = {"readings": readings} | {name: count for name, count in zip(COUNTED, counted, strict=True) if count}
        rejections, notices = {}, {}
        for row in np.flatnonzero(kinds >= layout.UNUSABLE).tolist() if special else ():
            kind, time, detail = int(kinds[row]), float(times[row]), float(details[row])
            if kind == layout.UNUSABLE:
                rejections[row] = problems[int(sources[row]) - first]
            elif kind < layout.GAP:
                rejections[row] = out_of_order(kind, time, detail)
            else:
                notices[row] = notice(system, kind, time, detail)

        def place(row: int) -> str:
            return f"{names[streams[row]]} at {times[row]:.15g} s" if waited[row] else where(int(sources[row]) - first)

        values: Floats = state.out_values[:size]
        return Sampled(
            names, streams, times, values, reported, place, slots=slots, kinds=kinds, ages=ages, runs=runs,
            sources=sources, waited=waited, serials=serials, rejections=rejections, notices=notices,
            counts=counts, is_plain=not special,
        )  # fmt: skip
