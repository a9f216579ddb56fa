"""Recorded decisions that are not the model's."""

import numpy as np

from stlwatch.jit import kernel
from stlwatch.monitor.core.batch import NOT_REPORTED
from stlwatch.monitor.core.events import Mismatch, Placed
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.watchers.watcher import Watcher
from stlwatch.signals import Bools, Ints, Windows

DOUBT = "doubt"
"""The column that has what else the model's previous decision may have been, or one of the next two."""
NO_DOUBT, ANY_DECISION = -1, -2


class MismatchWatcher(Watcher):
    """At a stream's start and after a gap, the engine cannot know the controller's previous decision.

    Until the two agree again, a report passes if the model would give it after the one reported before.
    """

    def __init__(self, streams: Streams) -> None:
        self._table, self._system = streams.table, streams.system
        self._table.add_column(DOUBT, np.array(NO_DOUBT))

    def observe(self, step: Step) -> list[Placed]:
        arrivals, traffic, system = step.arrivals, step.traffic, self._system
        reported = step.batch.reported[arrivals.rows]
        reporting = reported != NOT_REPORTED
        if system.model is None or not reporting.any():
            self._table[DOUBT][arrivals.slots] = NO_DOUBT
            return []
        said = np.full(len(traffic), NOT_REPORTED)
        said[arrivals.places] = reported
        differs = (said != traffic.decisions) & (said != NOT_REPORTED)
        # The controller saw the true values where the engine holds old ones.
        readable = traffic.is_real(system.model.depth)
        if system.model.uses_previous:
            runs = (arrivals.slots, arrivals.firsts, arrivals.lasts)
            doubts = _doubts(*runs, traffic.is_real(2), said, differs, self._table[DOUBT])
            doubted = np.flatnonzero(readable & (doubts != NO_DOUBT))
            differs[doubted] = ~self._could_decide(step, doubted, doubts[doubted], said[doubted])
        judged = arrivals.places[reporting & readable[arrivals.places]]
        wrong, names = judged[differs[judged]], system.decisions
        step.reports = step.row_of[judged], differs[judged]
        measured = [signal.name for signal in system.measured]
        columns = (traffic.decisions[wrong], said[wrong], traffic.values[wrong, : len(measured)])
        return [
            (
                row,
                Mismatch(
                    id="mismatch:" + key,
                    stream=stream,
                    time=time,
                    decision=names[ours],
                    reported=names[theirs],
                    signals=dict(zip(measured, values, strict=True)),
                ),
            )
            for (row, key, stream, time), ours, theirs, values in zip(
                step.samples(step.row_of[wrong]), *(column.tolist() for column in columns), strict=True
            )
        ]

    def _could_decide(self, step: Step, places: Ints, doubts: Ints, said: Ints) -> Bools:
        could = np.zeros(len(places), bool)
        for previous in range(len(self._system.decisions) if len(places) else 0):
            chosen = np.flatnonzero((doubts == previous) | (doubts == ANY_DECISION))
            if len(chosen):
                windows = Windows(step.traffic.values, places[chosen], self._system.depth).stacked()
                could[chosen] |= self._system.decide(windows, np.full(len(chosen), previous)) == said[chosen]
        return could


@kernel(nogil=True)
def _doubts(slots: Ints, firsts: Ints, lasts: Ints, follows: Bools, said: Ints, differs: Bools, kept: Ints) -> Ints:
    doubts = np.full(len(follows), NO_DOUBT)
    for stream, slot in enumerate(slots):
        for place in range(firsts[stream], lasts[stream] + 1):
            if differs[place]:
                doubts[place] = kept[slot] if follows[place] else ANY_DECISION
            kept[slot] = NO_DOUBT if doubts[place] == NO_DOUBT else said[place]
    return doubts
