"""A system's own checks of each sample: its guard, and the ranges that its model was made for."""

from collections.abc import Iterable

import numpy as np

from stlwatch.explainer.formulas.robustness import column_of
from stlwatch.jit import kernel
from stlwatch.monitor.core.events import GuardViolation, Placed
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.watchers.watcher import Watcher
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import Guard, System

REFUSED = "refused"
"""The column that says whether the guard refused a stream's last sample."""


class GuardWatcher(Watcher):
    def __init__(self, guard: Guard, streams: Streams) -> None:
        self._guard, self._table = guard, streams.table
        self._table.add_column(REFUSED, np.zeros((), bool))

    def observe(self, step: Step) -> Iterable[Placed]:
        """It also gives the step's decisions their verdicts."""
        guard, traffic, places = self._guard, step.traffic, step.arrivals.places
        outcomes, passing = np.full(len(traffic), -1), np.zeros(len(traffic), np.uint64)
        if len(places):
            raw = step.batch.values.take(step.arrivals.rows, axis=0)
            outcomes[places], passing[places] = guard.judge(raw, traffic.previous[places], traffic.decisions[places])
        for event, outcome in zip(step.decisions, outcomes[step.fired].tolist(), strict=True):
            event.verdict = guard.outcomes[outcome]
        refused = outcomes == guard.outcomes.index("violation")
        goes_on = step.arrivals.swap(self._table[REFUSED], refused) & (traffic.decisions == traffic.previous)
        begun = step.in_arrival_order(refused & ~traffic.held & ~(goes_on & (traffic.ages > 0)))
        step.count("guard", guard.outcomes, np.bincount(outcomes[places]))
        step.refusals = begun, (events := self._violations(step, begun, passing[begun].tolist()))
        return zip(step.row_of[begun].tolist(), events, strict=True)

    def _violations(self, step: Step, places: Ints, passing: list[int]) -> list[GuardViolation]:
        names, requirement, events = step.system.decisions, self._guard.requirement, []
        columns = (step.traffic.decisions[places].tolist(), step.traffic.previous[places].tolist(), passing)
        for (_, key, stream, time), now, before, bits in zip(step.samples(step.row_of[places]), *columns, strict=True):
            alternatives = [name for index, name in enumerate(names) if bits >> index & 1]
            instead = f"; {' or '.join(alternatives)} would pass" if alternatives else ""
            event = GuardViolation(
                id="violation:" + key,
                stream=stream,
                time=time,
                requirement=requirement,
                summary=f'{names[now]} after {names[before]} fails "{requirement}"{instead}',
                failed_at=time,
                decision=names[now],
                previous=names[before],
                alternatives=alternatives,
            )
            events.append(event)
        return events


class RangeWatcher(Watcher):
    def __init__(self, system: System) -> None:
        self._names = tuple(system.model_ranges)
        self._columns = np.array([column_of(name, system.all_signals) for name in self._names], np.int64)
        self._ranges = np.array(list(system.model_ranges.values()), float)

    def observe(self, step: Step) -> Iterable[Placed]:
        """It raises no event, but tells the step's decisions which signals are out of range."""
        outside, counts = _outside(step.traffic.values, step.row_of, self._columns, self._ranges)
        if np.count_nonzero(counts):
            step.count("out_of_range", self._names, counts)
            for at, signal in np.argwhere(outside[step.fired]).tolist() if step.decisions else ():
                step.decisions[at].out_of_range.append(self._names[signal])
        return ()


@kernel(nogil=True)
def _outside(values: Floats, row_of: Ints, columns: Ints, ranges: Floats) -> tuple[Bools, Ints]:
    outside, counts = np.zeros((len(values), len(columns)), np.bool_), np.zeros(len(columns), np.int64)
    for place in range(len(values)):
        for signal in range(len(columns) if row_of[place] >= 0 else 0):
            if not ranges[signal, 0] <= values[place, columns[signal]] <= ranges[signal, 1]:
                outside[place, signal] = True
                counts[signal] += 1
    return outside, counts
