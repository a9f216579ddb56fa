"""A rise in how often something happens to a sample, such as a reported decision that is not the model's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stlwatch.jit import kernel
from stlwatch.monitor.core.drift.events import MOST_STREAMS_NAMED, DriftKind
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bits, Bools, Floats, Ints

RISE = 10.0
SUM, RECORDS, EVENTS, HAS_RISEN = range(4)
FADING = 0.02
"""A share of a cost. It is taken off for each entry that is about something else, so that stale evidence goes."""
Entries = tuple[Ints, Bits, Bits] | None
"""The rows that count. Then, with a bit for each subject: whether the row is about it, and whether it happened."""


@dataclass(frozen=True, slots=True)
class Turn:
    """The row at which a rate has risen, or is back."""

    row: int
    kind: DriftKind
    usual: float
    rate: float | None
    """None if it is back."""
    since: float | None
    streams: list[str]
    subject: int


@dataclass(frozen=True, slots=True)
class RateState:
    sums: Floats
    latest: list[tuple[str, float]]
    last_time: float | None = None


class Rate:
    """A CUSUM for odds ten times those tolerated: twice the usual rate, or more where that is small."""

    def __init__(
        self,
        kind: DriftKind,
        entries: Callable[[Step], Entries],
        usual: float,
        least_tolerated: float,
        false_alarm_every: float,
        subjects: int = 1,
    ) -> None:
        self.kind, self.usual, self._entries, self._subjects = kind, usual, entries, subjects
        tolerated = min(0.9, max(least_tolerated, 2 * usual))
        self._cost = math.log(1 - tolerated + tolerated * RISE)
        self._alarm = math.log(subjects * false_alarm_every)
        self._sums = np.zeros((subjects, 4))
        self._last_time: float | None = None
        self._latest: list[tuple[str, float]] = []
        """The stream and time of the last few samples that it happened to."""

    @property
    def accepted(self) -> float:
        risen = self._sums[self._sums[:, HAS_RISEN].argmax()]
        return float(risen[EVENTS] / risen[RECORDS]) if risen[HAS_RISEN] else self.usual

    def turns(self, step: Step) -> list[Turn]:
        if not (entries := self._entries(step)):
            return []
        if self.kind != "mismatch":
            # A rule is right more often at some ages than at others, and streams in step all have one age.
            times = step.batch.times[entries[0]]
            is_new = np.diff(times, prepend=np.inf if self._last_time is None else self._last_time) != 0
            entries, self._last_time = (entries[0][is_new], entries[1][is_new], entries[2][is_new]), float(times[-1])
        (rows, applies, happened), found, start = entries, [], 0
        while start < len(rows):
            stop = start + _advance(applies[start:], happened[start:], self._sums, self._cost, self._alarm)
            if len(new := rows[start : stop + 1][happened[start : stop + 1] > 0][-MOST_STREAMS_NAMED:]):
                self._latest = [*self._latest, *(each[2:] for each in step.samples(new))][-MOST_STREAMS_NAMED:]
            if stop < len(rows):
                risen = self._sums[subject := int(self._sums[:, HAS_RISEN].argmax())]
                latest, rate = self._latest[-int(risen[EVENTS]) :], self.accepted if risen[HAS_RISEN] else None
                streams, since = list(dict.fromkeys(stream for stream, _ in latest)), latest[0][1] if latest else None
                found.append(Turn(int(rows[stop]), self.kind, self.usual, rate, since, streams, subject))
            start = stop + 1
        return found

    def snapshot(self) -> RateState:
        return RateState(self._sums.copy(), list(self._latest), self._last_time)

    def restore(self, state: RateState | None) -> None:
        self._sums = state.sums.copy() if state else np.zeros((self._subjects, 4))
        self._latest, self._last_time = (list(state.latest), state.last_time) if state else ([], None)


def mismatches(step: Step) -> Entries:
    return _of_one_subject(*step.reports)


def missed_deadlines(step: Step) -> Entries:
    return _of_one_subject(*step.deadlines)


def _of_one_subject(rows: Ints, happened: Bools) -> Entries:
    return (rows, np.ones(len(rows), np.uint64), happened.astype(np.uint64)) if len(rows) else None


def anchor_misses(library: Library, step: Step) -> Entries:
    """The baseline has no limits for an anchor that was learned live, so each is held to its own certificate."""
    if not (len(library) and len(ends := step.tumbling.ends)):
        return None
    held = step.provisional_verdicts[ends]
    wrong, some = held ^ library.right(held, step.traffic.decisions[ends]), held[:, 0] > 0
    return (step.tumbling.rows[some], held[some, 0], wrong[some, 0]) if some.any() else None


@kernel(_nrt=False)
def _advance(applies: Bits, happened: Bits, sums: Floats, cost: float, alarm: float) -> int:
    """Takes entries up to the one at which a first rate has risen, or the last is back, and returns its position."""
    risen = 0.0
    for subject in range(len(sums)):
        risen += sums[subject, HAS_RISEN]
    for entry in range(len(happened)):
        before = risen
        for subject in range(len(sums) if applies[entry] or risen else 0):
            counts = applies[entry] >> np.uint64(subject) & np.uint64(1)
            event = happened[entry] >> np.uint64(subject) & np.uint64(1)
            change = math.log(RISE) * event - cost if counts else -FADING * cost * sums[subject, HAS_RISEN]
            sums[subject, SUM] = min(alarm, sums[subject, SUM] + change)
            sums[subject, RECORDS] += counts
            sums[subject, EVENTS] += event
            if sums[subject, SUM] <= 0:
                risen -= sums[subject, HAS_RISEN]
                for column in range(sums.shape[1]):
                    sums[subject, column] = 0
            elif sums[subject, SUM] >= alarm and not sums[subject, HAS_RISEN]:
                sums[subject, HAS_RISEN], risen = 1, risen + 1
        if (before > 0) != (risen > 0):
            return entry
    return len(happened)
