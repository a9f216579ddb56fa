"""Evidence of drift as it builds up, sample by sample: within each stream, and across the streams of a fleet.

A stream is in alarm while a mean of one of its channels is past its limit. Streams in alarm are put in groups, one
for each cause. The kernel keeps the groups up to date, and stops wherever one needs a judgement.

Time is counted in rounds, since streams' clocks need not agree: a new round begins when a stream has its second sample
in the present one.
"""

import math
from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import kernel
from stlwatch.monitor.core.drift.channels import FROZEN, NEVER, UNLIMITED, Samples, channels_of
from stlwatch.monitor.core.drift.limits import CEILING, LASTING_SPAN, Limits
from stlwatch.monitor.core.drift.measuring import Measured
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.drift.vectors import (
    SIZE,
    aligned,
    aligned_zeros,
    if_above,
    largest,
    load,
    load_first,
    padded,
    position_of,
    repeated,
    store,
    store_first,
    unsigned,
)
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Ints

CALM = np.float32(0.75)
"""A stream's alarm ends once it has stayed under this share of its limits for a while."""
POOLED_EVERY = 4
"""A stream enters the fleet's tests once in so many samples, with a mean of this span."""
POOLED_STEP_BACK = np.float32(8)
"""After an alarm, the CUSUMs of that age go back this far, so the next alarm needs some fresh evidence."""
AFTER_GAP = 8
"""A gap leaves a stream's mean unlike the baseline's for about this many samples."""
MOST_GROUPS = 16
RECENT_ROWS, GROUP_ROWS = 2048, 512
REVIEW_AFTER_NEWS = 24
LONGEST_GAP = 4096

# The columns of a stream's marks: its last round, the most rounds between two of its samples, its group's key, for
# how many more calm samples it stays in alarm, and how many it has had since a gap.
LAST_ROUND, GAP, GROUP, PATIENCE, IN_A_ROW = range(5)
# The entries of the counters: rounds, samples judged, those of streams older than the baseline's, and streams seen.
# Then, of the group that ended last: the round, its culprit's column plus 1, and its relapses.
ROUND, JUDGED, TOO_OLD, STREAMS, LAST_END, LAST_CULPRIT, LAST_RELAPSES = range(COUNTERS := 7)
# The columns of a group's row: its key, or 0 if the row is free; the rounds at which it may end, at which it is
# reviewed, and of its last alarm; the samples judged when the fleet last gave it a stream; its streams; its samples.
KEY, DUE, REVIEW, LAST_ALARM, LAST_POOLED, JOINED, WRITTEN = range(7)
# The columns of a kept sample's labels.
NUMBER, AGE, DECISION, PREVIOUS = range(4)
NO_ALARM = -1


@dataclass(frozen=True, slots=True)
class Evidence:
    """All but what is kept for each stream."""

    counters: Ints
    sums: Singles
    """Of shape (age, test, side, channel): the CUSUM of each test across the fleet."""
    groups: Ints
    hits: Singles
    """Of shape (group, channel): how much each channel has been past its limit."""
    accepts: Bools
    """Of shape (group, channel): an alarm that this channel leads joins the group with no further judgement."""
    kept: Singles
    labels: Ints
    """Rings of samples: every stream's latest, then each group's. A sample is its channels, row and values."""

    @classmethod
    def blank(cls, model: DriftModel) -> "Evidence":
        channels, rows = model.limits.shape[2], RECENT_ROWS + MOST_GROUPS * GROUP_ROWS
        tests, width = model.fleet_tests.terms.shape, len(model.scales.mean)
        return cls(
            counters=np.zeros(COUNTERS, np.int64),
            sums=aligned(np.zeros((*tests[:3], tests[4]))),
            groups=np.zeros((MOST_GROUPS, WRITTEN + 1), np.int64),
            hits=np.zeros((MOST_GROUPS, channels), np.float32),
            accepts=np.zeros((MOST_GROUPS, channels), bool),
            kept=np.zeros((rows, channels + padded((model.scales.lags + 2) * width)), np.float32),
            labels=np.zeros((rows, 4), np.int64),
        )

    def ring(self, group: int | None = None) -> Ints:
        """The places in `kept` of a group's samples, or of everyone's, the oldest first."""
        if group is None:
            return np.arange(max(0, (count := self.counters[JUDGED]) - RECENT_ROWS), count) % RECENT_ROWS
        written = np.arange(max(0, (count := self.groups[group, WRITTEN]) - GROUP_ROWS), count)
        return RECENT_ROWS + group * GROUP_ROWS + written % GROUP_ROWS

    def add_to_group(self, group: int, kept: Singles, labels: Ints) -> None:
        self.groups[group, WRITTEN] += (count := min(len(kept), GROUP_ROWS))
        if count:
            places = self.ring(group)[-count:]
            self.kept[places], self.labels[places] = kept[-count:], labels[-count:]


class Alarms:
    """A model's limits at one setting, and the kernels that hold samples to them."""

    def __init__(self, model: DriftModel, false_alarm_every: float, most_rows: int) -> None:
        self.limits = model.limits * np.float32(model.limit_factor(false_alarm_every))
        counted, tests = self.limits.copy(), model.fleet_tests
        if model.ignores_leaps:
            largest = np.where(counted[:, :1] < UNLIMITED / 2, CEILING * counted[:, :1], 1)
            self.limits[:, LASTING_SPAN:] = np.maximum(counted[:, LASTING_SPAN:], 0.35 * largest)
            counted[:, :LASTING_SPAN], counted[:, LASTING_SPAN:] = UNLIMITED, self.limits[:, LASTING_SPAN:]
            frozen = channels_of(FROZEN, len(model.scales.mean))
            counted[:, 0, frozen] = self.limits[:, 0, frozen]
        self._limits, self._tests = (
            Limits(self.limits, counted),
            (aligned(tests.bounds), aligned(tests.terms.reshape(-1, tests.terms.shape[4]))),
        )
        self._shares, self._scores = aligned_zeros(most_rows + 1, counted.shape[2]), np.empty(most_rows, np.float32)
        # On healthy streams one CUSUM reaches h at most once in e^h entries, and there are many CUSUMs.
        _, per_side, sides, _, tested = tests.terms.shape
        self.pooled_alarm = math.log(per_side * sides * tested * false_alarm_every / POOLED_EVERY)
        self.peak = np.full(1, -1, np.float32)
        """The highest share of a limit since someone last reset it. It is for display, and no part of the state."""
        self.patience = max(4, round(model.spans[-1] / 6))

    def blank_memory(self) -> dict[str, np.ndarray]:
        bounds = self._tests[0]
        return {
            "drift_means": self._limits.blank_means,
            "drift_pooled": np.zeros(bounds.shape[2] * bool(len(bounds)), np.float32),
            "drift_marks": np.array([NEVER, 1, 0, 0, 0]),
        }

    def score(self, samples: Samples, measured: Measured, memory: StreamTable) -> None:
        """Holds each stream to its own limits. It comes once for some samples, before `advance` takes them."""
        means = memory["drift_means"]
        self._limits.score(measured.channels, measured.whole, samples.slots, means, self._shares, self._scores)

    def advance(
        self,
        start: int,
        stop: int,
        samples: Samples,
        measured: Measured,
        traffic: Traffic,
        memory: StreamTable,
        evidence: Evidence,
    ) -> tuple[int, int, bool]:
        """Takes samples up to `stop`, or up to one at which a group is due or an alarm has no group.

        Returns that sample's position, or `stop`; the channel that leads the alarm; and whether the fleet raised it.
        """
        e, (ages, tests, sides, tested) = evidence, evidence.sums.shape
        sums = e.sums.reshape(ages, tests * sides, tested)
        return _advance(
            start, stop, samples.places, samples.slots, *measured, self._shares, self._scores,
            traffic.streams, traffic.ages, traffic.decisions, traffic.previous, memory["drift_pooled"],
            memory["drift_marks"], memory["drift_steps"].shape[2], self.patience, *self._tests, self.pooled_alarm,
            e.counters, sums, e.groups, e.hits, e.accepts, e.kept, e.labels, self.peak,
        )  # fmt: skip


@kernel(nogil=True, _nrt=False, error_model="numpy")
def _advance(
    start: int,
    stop: int,
    places: Ints,
    slots: Ints,
    rows: Singles,
    whole: Bools,
    channels: Singles,
    readings: Singles,
    shares: Singles,
    scores: Singles,
    numbers: Ints,
    ages: Ints,
    decisions: Ints,
    previous: Ints,
    pooled: Singles,
    marks: Ints,
    width: int,
    patience: int,
    bounds: Singles,
    terms: Singles,
    pooled_alarm: float,
    counters: Ints,
    sums: Singles,
    groups: Ints,
    hits: Singles,
    accepts: Bools,
    kept: Singles,
    labels: Ints,
    peak: Singles,
) -> tuple[int, int, bool]:
    count, columns, alarm = channels.shape[1], rows.shape[1], np.float32(pooled_alarm)
    for nth in range(start, stop):
        row, is_due, lead, is_pooled = unsigned(nth), False, NO_ALARM, False
        place, slot = unsigned(places[row]), unsigned(slots[row])
        age, now, last_round = ages[place], counters[ROUND], marks[slot, LAST_ROUND]
        if last_round == now:
            counters[ROUND] = now = now + 1
            for group in range(MOST_GROUPS):
                is_due |= groups[group, KEY] != 0 and min(groups[group, DUE], groups[group, REVIEW]) <= now
        if last_round == NEVER:
            counters[STREAMS] += 1
        else:
            marks[slot, GAP] = max(marks[slot, GAP], min(LONGEST_GAP, now - last_round))
        marks[slot, LAST_ROUND], marks[slot, IN_A_ROW] = now, (marks[slot, IN_A_ROW] + 1) * whole[row]
        if whole[row]:
            score, stage = scores[row], unsigned(age // POOLED_EVERY)
            peak[0] = max(peak[0], score)
            for at in range(0, count if score > 1 else 0, SIZE):
                if largest(load(shares, (row, at))) == score:
                    lead = at + position_of(load(shares, (row, at)), score)

            # The tests across the fleet.
            is_tested = age % POOLED_EVERY == POOLED_EVERY - 1 and marks[slot, IN_A_ROW] >= min(AFTER_GAP, age - 1)
            highest = repeated(0)
            for at in range(0, pooled.shape[1] if stage < unsigned(len(sums)) else 0, SIZE):
                value = min(max(load(channels, (row, at)), load(bounds, (stage, 0, at))), load(bounds, (stage, 1, at)))
                mean = load(pooled, (slot, at))
                mean = mean + (1 / POOLED_EVERY) * (value - mean)
                store(pooled, (slot, at), mean)
                for test in range(sums.shape[1] if is_tested else 0):
                    # The tests for a rise and for a fall take turns.
                    term = (stage * unsigned(sums.shape[1]) + unsigned(test)) * unsigned(3)
                    beyond, within = load(terms, (term + unsigned(1), at)), load(terms, (term + unsigned(2), at))
                    total = load(sums, (stage, test, at)) + if_above(mean, load(terms, (term, at)), beyond, within)
                    store(sums, (stage, test, at), max(total, 0))
                    mean, highest = 0 - mean, max(highest, total)
            most = largest(highest) if is_tested else np.float32(0)
            peak[0] = max(peak[0], most / alarm)
            for test in range(sums.shape[1] if most >= alarm else 0):
                for at in range(0, pooled.shape[1], SIZE):
                    own = load(sums, (stage, test, at))
                    if largest(own) == most and lead == NO_ALARM:
                        lead, is_pooled = at + position_of(own, most), True
                    store(sums, (stage, test, at), max(own - POOLED_STEP_BACK, 0))

            ring = unsigned(counters[JUDGED] % RECENT_ROWS)
            counters[JUDGED] += 1
            counters[TOO_OLD] += 0 < len(sums) <= age // POOLED_EVERY
            for at in range(0, count, SIZE):
                store(kept, (ring, at), load(channels, (row, at)))
            for at in range(0, columns, SIZE):
                store(kept, (ring, count + at), load_first(rows, (row, at), columns - at))
            for at in range(0, width, SIZE):
                store_first(kept, (ring, count + columns + at), width - at, load(readings, (row, at)))
            labels[ring, NUMBER], labels[ring, AGE] = numbers[place], age
            labels[ring, DECISION], labels[ring, PREVIOUS] = decisions[place], previous[place]

            group, key = -1, marks[slot, GROUP]
            for other in range(MOST_GROUPS if key else 0):
                if groups[other, KEY] == key:
                    group = other
                    break
            for other in range(MOST_GROUPS if group < 0 and lead != NO_ALARM else 0):
                if accepts[other, lead]:
                    group, marks[slot, GROUP] = other, groups[other, KEY]
                    groups[group, JOINED] += 1
                    if is_pooled:
                        groups[group, LAST_POOLED] = counters[JUDGED]
                    break
            if group >= 0:
                if lead != NO_ALARM or (score > CALM and marks[slot, PATIENCE]):
                    marks[slot, PATIENCE], groups[group, DUE], groups[group, LAST_ALARM] = patience, now + patience, now
                else:
                    marks[slot, PATIENCE] = max(0, marks[slot, PATIENCE] - 1)
                if lead != NO_ALARM:
                    for at in range(0, 0 if score > 1 else count, SIZE):
                        store(shares, (row, at), repeated(0))
                    shares[row, lead], news = max(shares[row, lead], CEILING), repeated(0)
                    for at in range(0, count, SIZE):
                        share, before = load(shares, (row, at)), load(hits, (group, at))
                        hit = if_above(share, 1, min(share, 4), 0)
                        news = max(news, if_above(before, 0, 0, hit))
                        store(hits, (group, at), before + hit)
                    if largest(news):
                        groups[group, REVIEW] = min(groups[group, REVIEW], now + REVIEW_AFTER_NEWS)
                if marks[slot, PATIENCE]:
                    copy = unsigned(RECENT_ROWS + group * GROUP_ROWS + groups[group, WRITTEN] % GROUP_ROWS)
                    groups[group, WRITTEN] += 1
                    for at in range(0, kept.shape[1], SIZE):
                        store(kept, (copy, at), load(kept, (ring, at)))
                    for at in range(labels.shape[1]):
                        labels[copy, at] = labels[ring, at]
                lead = NO_ALARM
        if is_due or lead != NO_ALARM:
            return nth, lead, is_pooled
    return stop, NO_ALARM, False
