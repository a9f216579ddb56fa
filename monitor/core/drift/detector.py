"""The watcher of drift: it measures every sample, holds it to the baseline's limits, and reports episodes."""

from collections.abc import Collection, Iterator
from functools import partial
from operator import attrgetter

import numpy as np

from stlwatch.jit import kernel
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift import handover
from stlwatch.monitor.core.drift.channels import Samples
from stlwatch.monitor.core.drift.episodes import Episode
from stlwatch.monitor.core.drift.events import DriftCleared, DriftKind
from stlwatch.monitor.core.drift.groups import Groups
from stlwatch.monitor.core.drift.handover import DriftState
from stlwatch.monitor.core.drift.rates import Rate, Turn, anchor_misses, mismatches, missed_deadlines
from stlwatch.monitor.core.drift.status import DriftStatus, baseline_lacks, blind_spots, traffic_lacks
from stlwatch.monitor.core.drift.tracker import Tracker
from stlwatch.monitor.core.events import Placed
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Arrivals
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.monitor.core.watchers.anchor_library import MOST_PROVISIONAL, Library
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Bools, Ints

TOLERATED_MISMATCHES, TOLERATED_MISSES = 0.002, 0.15
TOLERATED_ANCHOR_MISSES = 0.3
"""An anchor is certified on all traffic, and may do worse in one stream for a while."""
CHUNK_ROWS = 1024
"""So many samples are measured at a time, which keeps their channels in the processor's cache."""


class DriftWatcher(FleetWatcher[DriftState]):
    name = "drift"

    def __init__(
        self, baseline: Baseline, table: StreamTable, approved: Library, provisional: Library, false_alarm_every: float
    ) -> None:
        self._model, self._system, self._table, self._approved = baseline.drift, baseline.system, table, approved
        self._false_alarm_every = false_alarm_every
        manifest = baseline.manifest
        rates = (
            Rate("mismatch", mismatches, manifest.mismatch_rate, TOLERATED_MISMATCHES, false_alarm_every),
            Rate("deadline", missed_deadlines, manifest.deadline_miss_rate, TOLERATED_MISSES, false_alarm_every),
            Rate(
                "provisional",
                partial(anchor_misses, provisional),
                1 - manifest.settings.precision,
                TOLERATED_ANCHOR_MISSES,
                false_alarm_every,
                MOST_PROVISIONAL,
            ),
        )
        self._rates = {rate.kind: rate for rate in rates}
        self._tracker: Tracker | None = None
        if model := self._model:
            self._alarms = ev.Alarms(model, false_alarm_every, CHUNK_ROWS)
            self._tracker = Tracker(Groups(model, baseline.examiner, table, provisional), self._alarms)
            self._memory, self._buffers = list(model.meter.blank_memory()), model.meter.buffers(CHUNK_ROWS)
            for name, blank in (model.meter.blank_memory() | self._alarms.blank_memory()).items():
                table.add_column(name, blank, of_baseline=True)

    @property
    def oldest_episode(self) -> Episode | None:
        """Of those about the signals. The traffic since it began is what `accept` would learn from."""
        groups = self._tracker.groups.values() if self._tracker else ()
        episodes = [group.episodes[0] for group in groups if not group.rate]
        return min(episodes, key=lambda episode: episode.began_at_record) if episodes else None

    def observe(self, step: Step) -> Iterator[Placed]:
        model, tracker, traffic, arrivals = self._model, self._tracker, step.traffic, step.arrivals
        if not (model and tracker):
            return
        rows, places, slots = _real_samples(arrivals)
        turns = sorted((turn for rate in self._rates.values() for turn in rate.turns(step)), key=attrgetter("row"))
        right = self._approved.right(step.verdicts, traffic.decisions)
        known = step.known if len(self._approved) else np.zeros(len(traffic), bool)
        memory = [self._table[name] for name in self._memory]
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(first, first + CHUNK_ROWS)
            samples = Samples(
                places[chunk], slots[chunk], traffic.values, traffic.ages, traffic.previous, known, step.verdicts, right
            )
            measured, own_rows, start = model.meter.measure_into(self._buffers, samples, memory), rows[chunk], 0
            self._alarms.score(samples, measured, self._table)
            while start < len(own_rows):
                stop = min(len(own_rows), int(own_rows.searchsorted(turns[0].row)) + 1) if turns else len(own_rows)
                at, lead, is_pooled = self._alarms.advance(
                    start, stop, samples, measured, traffic, self._table, tracker.groups.evidence
                )
                if at < stop:
                    now = step.moment(row := int(own_rows[at]))
                    if lead != ev.NO_ALARM:
                        yield from ((row, each) for each in tracker.place(int(samples.slots[at]), lead, is_pooled, now))
                    yield from ((row, event) for event in tracker.attend(now))
                start = min(at + 1, stop)
                while turns and turns[0].row <= own_rows[start - 1]:
                    yield from self._turn(tracker, turns.pop(0), int(samples.slots[start - 1]), step)

    def _turn(self, tracker: Tracker, turn: Turn, slot: int, step: Step) -> Iterator[Placed]:
        return ((turn.row, event) for event in tracker.follow_rate(turn, slot, step.moment(turn.row)))

    def evidence_share(self) -> float | None:
        """How near the evidence has come to an alarm, which is 1, since the last call. None if nothing was judged."""
        if not self._tracker:
            return None
        peak, self._alarms.peak[0] = float(self._alarms.peak[0]), -1
        return peak if peak >= 0 else None

    def accepted_rate(self, kind: DriftKind) -> float:
        """The rate to take as usual in a new baseline: the present one if it has risen, else the old one."""
        return self._rates[kind].accepted

    def status(self) -> DriftStatus:
        model, tracker, window = self._model, self._tracker, self._system.window
        judged, too_old = tracker.groups.evidence.counters[[ev.JUDGED, ev.TOO_OLD]].tolist() if tracker else (0, 0)
        episodes = tracker.groups.open_episodes() if tracker else []
        lacking = baseline_lacks(model) + traffic_lacks(model, judged)
        return DriftStatus(
            state="drift" if episodes else "uncalibrated" if lacking else "no-drift",
            episodes=episodes,
            lacking=lacking,
            blind_spots=blind_spots(model, self._system.signals),
            windows=judged // window,
            loosely_judged=too_old // window,
            false_alarms=model.false_alarms(self._false_alarm_every) if model else None,
        )

    def snapshot(self) -> DriftState:
        rates = {kind: rate.snapshot() for kind, rate in self._rates.items()}
        return handover.snapshot(self._tracker.groups if self._tracker else None, rates)

    def restore(self, state: DriftState) -> None:
        for kind, rate in self._rates.items():
            rate.restore(state.rates.get(kind))
        if self._tracker:
            handover.restore(self._tracker.groups, state)

    def took(self, given: DriftState, names: Collection[str], is_first: bool) -> None:
        """These streams have come from an engine with the state `given`. With its first, this one restored that."""
        for kind in handover.take(self._tracker.groups, given, names, is_first) if self._tracker else ():
            self._rates[kind].restore(given.rates.get(kind))

    def give_up(self, names: Collection[str]) -> None:
        """These streams are about to go to another engine, and their episodes with them."""
        if self._tracker:
            handover.give_up(self._tracker.groups, names)

    def end_forgotten(self) -> list[DriftCleared]:
        """Streams have been forgotten. With no more samples, nothing else would end their episodes."""
        return self._tracker.end_empty() if self._tracker else []


def _real_samples(arrivals: Arrivals) -> tuple[Ints, Ints, Ints]:
    """The row, place and slot of each sample that is not held, in order of arrival."""
    a, held = arrivals, arrivals.traffic.held
    found, slot_at = np.empty((3, len(a.rows)), np.int64), np.empty(len(held), np.int64)
    count = _list_real_samples(a.rows, a.places, held, a.slots, a.firsts, a.lasts, slot_at, found)
    return found[0, :count], found[1, :count], found[2, :count]


@kernel(_nrt=False)
def _list_real_samples(
    rows: Ints, places: Ints, held: Bools, slots: Ints, firsts: Ints, lasts: Ints, slot_at: Ints, found: Ints
) -> int:
    for stream in range(len(slots)):
        for place in range(firsts[stream], lasts[stream] + 1):
            slot_at[place] = slots[stream]
    count = 0
    for at in range(len(rows)):
        found[0, count], found[1, count], found[2, count] = rows[at], places[at], slot_at[places[at]]
        count += not held[places[at]]
    return count
