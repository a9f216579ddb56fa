"""The approved and the provisional anchors on live traffic: how often each is right, and which streams leave them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.formulas.verdicts import first_rule
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.events import Placed, Uncovered
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.watchers.anchor_library import MOST_PROVISIONAL, Library
from stlwatch.monitor.core.watchers.responses import MISSED, NO_PROMISES, ResponseMonitor
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Ints, Windows

INSIDE = "anchor"
"""The column that has the broadest approved anchor that held on a stream's last sample, or -1."""
PROMISES = "promises"
"""The column that has what the response rules have promised of a stream."""


@dataclass(frozen=True, slots=True)
class AnchorState:
    tallies: Ints
    provisional: list[Anchor]
    provisional_tallies: Ints
    joined: int
    """How many provisional anchors there have ever been."""
    response_tallies: Ints | None = None


class AnchorWatcher(FleetWatcher[AnchorState]):
    name = "anchors"

    def __init__(self, baseline: Baseline, streams: Streams, evaluator: Evaluator) -> None:
        self.approved = Library(baseline.system, baseline.anchors, evaluator)
        self.provisional = Library(baseline.system, (), evaluator)
        self._table, self._joined = streams.table, 0
        self._table.add_column(INSIDE, np.array(-1), of_baseline=True)
        self.responses = ResponseMonitor(baseline.system, baseline.responses, evaluator)
        if baseline.responses:
            self._table.add_column(PROMISES, NO_PROMISES, of_baseline=True)

    def add_provisional(self, anchor: Anchor) -> int:
        """Returns its index. With no room, it takes that of the oldest."""
        index, self._joined = self._joined % MOST_PROVISIONAL, self._joined + 1
        self.provisional.put(index, anchor)
        return index

    def observe(self, step: Step) -> Iterable[Placed]:
        """The screen finds who left. The anchor's rtamt monitor says by how much."""
        if self.responses.rules:
            self._judge_deadlines(step)
        inside = first_rule(step.verdicts)
        before = step.arrivals.swap(self._table[INSIDE], inside)
        step.totals["covered"] += int(np.count_nonzero(inside >= 0))
        (left,) = (step.known & (inside < 0) & (before >= 0)).nonzero()
        return self._leavings(step, left, before[left]) if len(left) else ()

    def _leavings(self, step: Step, places: Ints, anchors: Ints) -> Iterable[Placed]:
        places, shortfalls = places[anchors.argsort(kind="stable")], list[tuple[str, float, str | None]]()
        for index, count in enumerate(np.bincount(anchors).tolist()):
            if count:
                anchor, monitor = self.approved.anchors[index].id, self.approved.monitors[index]
                windows = Windows(step.traffic.values, places[len(shortfalls) : len(shortfalls) + count], monitor.depth)
                shortfalls += zip(repeat(anchor), monitor.robustness_of(windows), monitor.weakest_terms(windows))
        rows = step.row_of[places]
        events = [
            Uncovered(id=name, stream=stream, time=time, anchor=anchor, term=term if by <= 0 else None, robustness=by)
            for name, stream, time, (anchor, by, term) in zip(*step.labels(rows, "uncovered:"), shortfalls, strict=True)
        ]
        return zip(rows.tolist(), events, strict=True)

    def _judge_deadlines(self, step: Step) -> None:
        arrivals, states = step.arrivals, self._table[PROMISES]
        reports = self.responses.advance(
            step.traffic, step.ends, arrivals.firsts, arrivals.lasts, states, arrivals.slots
        )
        if np.count_nonzero(reports):
            places = step.in_arrival_order(reports > 0)
            step.deadlines = step.row_of[places], reports[places] == MISSED

    def snapshot(self) -> AnchorState:
        provisional = self.provisional
        return AnchorState(
            self.approved.tallies.copy(),
            [*provisional.anchors],
            provisional.tallies.copy(),
            self._joined,
            self.responses.tallies.copy(),
        )

    def restore(self, state: AnchorState) -> None:
        self.approved.tallies = state.tallies.copy()
        self.responses.tallies[:] = 0 if state.response_tallies is None else state.response_tallies
        self.restore_provisional(state)

    def restore_provisional(self, state: AnchorState) -> None:
        self.provisional.reset(state.provisional)
        self.provisional.tallies, self._joined = state.provisional_tallies.copy(), state.joined
