"""One batch on its way through the engine, and the events that its single samples raise."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from stlwatch.explainer.formulas.verdicts import words_for
from stlwatch.jit import kernel
from stlwatch.monitor.core.batch import NO_STREAM
from stlwatch.monitor.core.events import DataQuality, Decision, GuardViolation, Placed, Rejected
from stlwatch.monitor.core.firings import Firings
from stlwatch.monitor.core.observations import Moment, TumblingWindows
from stlwatch.monitor.core.streams.streams import Arrivals
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bits, Bools, Ints, Windows

NO_ROWS, NO_FLAGS = np.empty(0, np.int64), np.empty(0, bool)


class Step:
    """Arrays are per place of the traffic, unless they are called rows: those are the batch's."""

    def __init__(self, arrivals: Arrivals, approved: Library, provisional: Library) -> None:
        self.system, self.batch, self.arrivals = approved.system, arrivals.batch, arrivals
        self.first_record = arrivals.first_record
        self.traffic = traffic = arrivals.traffic
        self.row_of, self.known, self.ends, self._tumbling_ends, self.fired = _mark_places(
            arrivals.rows, arrivals.places, traffic.ages, traffic.held, traffic.decisions, self.system.window
        )
        """`known` marks the new, real samples that end a full window; `ends` lists them. Only they get a verdict."""
        self.verdicts, self.provisional_verdicts = self._screen(approved), self._screen(provisional)
        self._provisional = provisional
        self.totals: defaultdict[str, int] = defaultdict(int)
        """What to add to the engine's counts."""
        self.decisions = self._decisions(approved) if len(self.fired) else []
        """An event for each place in `fired`."""

        # Watchers fill these in.
        self.refusals: tuple[Ints, list[GuardViolation]] = (NO_ROWS, [])
        """The places where the guard began to refuse, and their events."""
        self.reports: tuple[Ints, Bools] = (NO_ROWS, NO_FLAGS)
        """The rows whose reported decision was compared with the model's, and whether each differs."""
        self.deadlines: tuple[Ints, Bools] = (NO_ROWS, NO_FLAGS)
        """The rows at which a stream's stay in a response rule ended, and whether each missed its deadline."""

    def count(self, name: str, labels: Sequence[str], counts: Ints) -> None:
        for label, count in zip(labels, counts.tolist(), strict=False):
            self.totals[f"{name}:{label}"] += count

    def _screen(self, library: Library) -> Bits:
        verdicts = np.zeros((len(self.traffic), words_for(len(library))), np.uint64)
        if len(library):
            held = library.verdicts(self._windows(self.ends), self.traffic.previous[self.ends])
            library.count(held, self.traffic.decisions[self.ends])
            verdicts[self.ends] = held
        return verdicts

    def in_arrival_order(self, chosen: Bools) -> Ints:
        return self.arrivals.places[chosen[self.arrivals.places]]

    @property
    def tumbling(self) -> TumblingWindows:
        return TumblingWindows(self.traffic, self._tumbling_ends, self.row_of[self._tumbling_ends])

    def moment(self, row: int) -> Moment:
        batch, record = self.batch, self.first_record + row
        stream = None if batch.streams[row] == NO_STREAM else batch.names[batch.streams[row]]
        time = float(batch.times[row])
        if row in self.arrivals.rejections:
            key = f"{self.system.name}:{batch.identity(row)}"
            return Moment(key, stream, time if math.isfinite(time) else None, record)
        return Moment(self.samples(np.array([row]))[0][1], stream, time, record)

    def data_problems(self) -> Iterator[Placed]:
        for row, (cause, reason) in self.arrivals.rejections.items():
            now, where = self.moment(row), self.batch.where(row)
            name = now.id("rejected")
            yield row, Rejected(id=name, stream=now.stream, time=now.time, cause=cause, reason=reason, where=where)
        for row, (problem, summary) in self.batch.notices.items():
            ((_, key, stream, time),) = self.samples(np.array([row]))
            yield row, DataQuality(id=f"{problem}:{key}", stream=stream, time=time, cause=problem, summary=summary)

    def _decisions(self, library: Library) -> list[Decision]:
        traffic, names, places = self.traffic, self.system.decisions, self.fired
        decisions, rows = traffic.decisions[places], self.row_of[places]
        ids = [*(anchor.id for anchor in library.anchors), None]
        ages = traffic.ages[places]
        after_gap = (ages > 0) & ((traffic.ages[places - 1] != ages - 1) | traffic.held[places - 1])
        cited = library.cited(self.verdicts[places], decisions)
        columns = (decisions, traffic.previous[places], cited, self._chatter(places, after_gap), after_gap)
        return [
            Decision(
                id=name,
                stream=stream,
                time=time,
                decision=names[now],
                previous=names[before],
                anchor=ids[anchor],
                chatter=chatter,
                after_gap=resumes,
            )
            for name, stream, time, now, before, anchor, chatter, resumes in zip(
                *self.labels(rows, "decision:"), *(column.tolist() for column in columns), strict=True
            )
        ]

    def _chatter(self, places: Ints, after_gap: Bools) -> np.ndarray:
        """Firings that return to the decision of two samples ago, and would have on the inputs of one sample ago."""
        system, traffic = self.system, self.traffic
        if not (system.model and system.can_ask_model):
            return np.full(len(places), None)
        chatter = np.zeros(len(places), bool)
        if system.model.uses_previous:
            returns = (traffic.decisions[places] == traffic.decisions[places - 2]) & ~after_gap
            asked = np.flatnonzero(
                returns & (traffic.ages[places] - traffic.ages[places - system.depth] == system.depth)
            )
            if len(asked):
                earlier = Windows(traffic.values, places[asked] - 1, system.depth).stacked()
                chatter[asked] = (
                    system.decide(earlier, traffic.previous[places[asked]]) == traffic.decisions[places[asked]]
                )
                self.totals["chatter"] += int(chatter.sum())
        return chatter

    def firings(self) -> Firings:
        """Decisions and the guard's violations. No provisional anchor lets the search of a violation be shed."""
        refused, violations = self.refusals
        events: list[Decision | GuardViolation] = [*self.decisions, *violations]
        system, traffic, places = self.system, self.traffic, self.fired
        length = max(system.window, system.depth + system.can_ask_model)
        if not events:
            return Firings([], np.empty((0, length, len(system.signals))), self.known[:0], self.known[:0])
        covered = self._provisional.cited(self.provisional_verdicts[places], traffic.decisions[places]) >= 0
        if violations:
            places, covered = np.append(places, refused), np.append(covered, np.zeros(len(refused), bool))
            order = np.argsort(self.row_of[places], kind="stable")
            events, places, covered = [events[at] for at in order.tolist()], places[order], covered[order]
        windows = Windows(traffic.values, places, length)
        lacking = traffic.ages[windows.rows()] != traffic.ages[places, None] + np.arange(1 - length, 1)
        raw = windows.stacked()[:, :, : len(system.signals)]
        raw[lacking] = np.nan
        return Firings(events, raw, ~lacking[:, -system.depth], covered)

    def _windows(self, places: Ints) -> Windows:
        return Windows(self.traffic.values, places, self.system.window)

    def samples(self, rows: Ints) -> list[tuple[int, str, str, float]]:
        """Row, key, stream and time."""
        return list(zip(rows.tolist(), *self.labels(rows), strict=True))

    def labels(self, rows: Ints, prefix: str = "") -> tuple[list[str], list[str], list[float]]:
        """Each row's key after `prefix`, its stream and its time."""
        batch, start = self.batch, f"{prefix}{self.system.name}:"
        streams, times = list(map(batch.names.__getitem__, batch.streams[rows].tolist())), batch.times[rows].tolist()
        keys = [f"{start}{stream}:{time!r}" for stream, time in zip(streams, times, strict=True)]
        # A clock that has restarted uses its times again, so the key names the run.
        for at in (runs := batch.runs[rows]).nonzero()[0].tolist():
            keys[at] += f"~{runs[at] + 1}"
        return keys, streams, times


@kernel(nogil=True)
def _mark_places(
    rows: Ints, places: Ints, ages: Ints, held: Bools, decisions: Ints, window: int
) -> tuple[Ints, Bools, Ints, Ints, Ints]:
    """Each place's row; the known places, as a mask and a list; and, as they came, tumbling windows and firings."""
    row_of, known, back = np.full(len(ages), -1), np.zeros(len(ages), np.bool_), window - 1
    tumbling_ends, fired, tumbling, firings = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), 0, 0
    for at, place in enumerate(places):
        row_of[place] = rows[at]
        # A stream carries at least `back` places, so this never reads another stream's.
        known[place] = ages[place] - ages[place - back] == back and not held[place]
        if known[place] and ages[place] % window == back:
            tumbling_ends[tumbling], tumbling = place, tumbling + 1
        if decisions[place] != decisions[place - 1]:
            fired[firings], firings = place, firings + 1
    return row_of, known, np.nonzero(known)[0], tumbling_ends[:tumbling], fired[:firings]
