"""One batch on its way through the engine, and the events that its single samples raise."""

import math
from functools import cached_property

import numpy as np

from stlwatch.explainer.anchors.verdicts import words_for
from stlwatch.monitor.core.batch import NO_STREAM, Batch
from stlwatch.monitor.core.events import Decision, GuardViolation, Placed, Rejected, Uncovered
from stlwatch.monitor.core.firings import Firings
from stlwatch.monitor.core.observations import Moment, Tiles
from stlwatch.monitor.core.streams.streams import Arrivals
from stlwatch.monitor.core.watchers.anchors import Library
from stlwatch.signals import Bits, Bools, Ints, Windows
from stlwatch.system import System


class Step:
    """Arrays are per place of the traffic, unless they are called rows: those are the batch's."""

    def __init__(self, system: System, batch: Batch, arrivals: Arrivals, first_record: int) -> None:
        self.system, self.batch, self.arrivals, self._first_record = system, batch, arrivals, first_record
        self.traffic = traffic = arrivals.traffic
        self.row_of = np.full(len(traffic), -1)
        self.row_of[arrivals.places] = arrivals.rows
        self.known = traffic.is_full(system.window) & (self.row_of >= 0)
        """New samples that end a full window. Only they get a verdict."""
        self.ends = np.flatnonzero(self.known)

    def screen(self, library: Library) -> Bits:
        verdicts = np.zeros((len(self.traffic), words_for(len(library))), np.uint64)
        if len(library):
            held = library.verdicts(self._windows(self.ends), self.traffic.previous[self.ends])
            library.count(held, self.traffic.decisions[self.ends])
            verdicts[self.ends] = held
        return verdicts

    def in_arrival_order(self, chosen: Bools) -> Ints:
        return self.arrivals.places[chosen[self.arrivals.places]]

    @cached_property
    def tiles(self) -> Tiles:
        ends = self.in_arrival_order(self.known & self.traffic.ends_tile(self.system.window))
        return Tiles(self.traffic, ends, self.row_of[ends])

    def moment(self, row: int) -> Moment:
        batch, record = self.batch, self._first_record + row
        stream = None if batch.streams[row] == NO_STREAM else batch.names[batch.streams[row]]
        time = float(batch.times[row])
        if row in self.arrivals.problems:
            return Moment(
                f"{self.system.name}:{batch.where(row)}",
                stream,
                time if math.isfinite(time) else None,
                record,
            )
        return Moment(self.samples(np.array([row]))[0][1], stream, time, record)

    def rejections(self) -> list[Placed]:
        events: list[Placed] = []
        for row, reason in self.arrivals.problems.items():
            now, where = self.moment(row), self.batch.where(row)
            events.append(
                (
                    row,
                    Rejected(
                        id=now.id("rejected"),
                        stream=now.stream,
                        time=now.time,
                        cause=self.arrivals.causes[row],
                        reason=reason,
                        where=where,
                    ),
                )
            )
        return events

    @cached_property
    def fired(self) -> Ints:
        return self.in_arrival_order(self.traffic.decisions != self.traffic.previous)

    def decisions(self, library: Library, verdicts: Bits) -> list[Decision]:
        """An event for each place in `fired`."""
        traffic, names, places = self.traffic, self.system.decisions, self.fired
        decisions, rows = traffic.decisions[places], self.row_of[places]
        ids = [*(anchor.id for anchor in library.anchors), None]
        columns = (decisions, traffic.previous[places], library.cited(verdicts[places], decisions))
        return [
            Decision(
                id="decision:" + key,
                stream=stream,
                time=time,
                decision=names[now],
                previous=names[before],
                anchor=ids[cited],
            )
            for (_, key, stream, time), now, before, cited in zip(
                self.samples(rows), *(column.tolist() for column in columns), strict=True
            )
        ]

    def firings(
        self, decisions: list[Decision], covered: Bools, refused: Ints, violations: list[GuardViolation]
    ) -> tuple[list[Placed], Firings]:
        """`violations` are those of the places in `refused`. No provisional anchor lets their searches be shed."""
        events: list[Decision | GuardViolation] = [*decisions, *violations]
        places, covered = self.fired, covered[self.fired]
        if violations:
            places, covered = np.append(places, refused), np.append(covered, np.zeros(len(refused), bool))
            order = np.argsort(self.row_of[places], kind="stable")
            events, places, covered = [events[at] for at in order.tolist()], places[order], covered[order]
        windows = self._windows(places).stacked()[:, :, : len(self.system.signals)]
        full = self.known[places]
        windows[~full] = np.nan
        return list(zip(self.row_of[places].tolist(), events, strict=True)), Firings(events, windows, full, covered)

    def departures(self, library: Library, inside: Ints, inside_before: Ints) -> list[Placed]:
        """The screen finds who left. The anchor's rtamt monitor says by how much."""
        left = np.flatnonzero(self.known & (inside < 0) & (inside_before >= 0))
        events: list[Placed] = []
        for index in set(inside_before[left].tolist()):
            places = left[inside_before[left] == index]
            anchor, monitor = library.anchors[index], library.monitors[index]
            windows = Windows(self.traffic.values, places, monitor.depth)
            for (row, key, stream, time), robustness, term in zip(
                self.samples(self.row_of[places]),
                monitor.robustness_of(windows),
                monitor.weakest_terms(windows),
                strict=True,
            ):
                event = Uncovered(
                    id="uncovered:" + key,
                    stream=stream,
                    time=time,
                    anchor=anchor.id,
                    term=term if robustness <= 0 else None,
                    robustness=robustness,
                )
                events.append((row, event))
        return events

    def _windows(self, places: Ints) -> Windows:
        return Windows(self.traffic.values, places, self.system.window)

    def samples(self, rows: Ints) -> list[tuple[int, str, str, float]]:
        """Row, key, stream and time."""
        system, names = self.system.name, self.batch.names
        columns = (rows, self.batch.streams[rows], self.batch.times[rows])
        return [
            (row, f"{system}:{names[stream]}:{time!r}", names[stream], time)
            for row, stream, time in zip(*(column.tolist() for column in columns), strict=True)
        ]
