"""Evidence of drift as it builds up, sample by sample: within each stream, and across the streams of a fleet.

A stream is in alarm while a mean of one of its channels is past its limit. Streams in alarm are put in groups, one
for each cause. The kernel keeps the groups up to date, and stops wherever one needs a judgement.

Time is counted in rounds, since streams' clocks need not agree: a new round begins when a stream has its second sample
in the present one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.channels import FROZEN, NEVER, Samples
from stlwatch.monitor.core.drift.lanes import LANES, each, if_above, largest, put, signed, take, unsigned
from stlwatch.monitor.core.drift.model import SPANS, UNLIMITED, DriftModel
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints

RATES = (1 / np.array(SPANS)).astype(np.float32)
SUPPORT = np.float32(0.75)
"""A mean counts only while shorter ones show this share of its shift, so an alarm ends with its fault."""
CEILING = np.float32(1.3)
"""No mean goes further past its limit than this, so it comes back soon."""
CALM = np.float32(0.75)
"""A stream's alarm ends once it has stayed under this share of its limits for a while."""
LASTING_SPAN = 2
POOLED_EVERY = 4
"""So many samples of a stream lie between two of the fleet's bets on it, and its mean for them has this span."""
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
# The entries of the counters: rounds, samples judged, those of streams older than the baseline's, streams seen,
# and the round in which a group last ended.
ROUND, JUDGED, TOO_OLD, STREAMS, LAST_END = range(5)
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
    """Each of the fleet's bets has a CUSUM."""
    groups: Ints
    hits: Singles
    """Of shape (group, channel): how much each channel has been past its limit."""
    accepts: Bools
    """Of shape (group, channel): an alarm that this channel leads joins the group with no further judgement."""
    kept: Singles
    labels: Ints
    """Rings of samples: every stream's latest, then each group's. A sample is its values, row and channels."""

    @classmethod
    def blank(cls, model: DriftModel) -> "Evidence":
        channels, rows = model.limits.shape[2], RECENT_ROWS + MOST_GROUPS * GROUP_ROWS
        return cls(
            counters=np.zeros(LAST_END + 1, np.int64),
            sums=np.zeros(model.pooling.edges.shape, np.float32),
            groups=np.zeros((MOST_GROUPS, WRITTEN + 1), np.int64),
            hits=np.zeros((MOST_GROUPS, channels), np.float32),
            accepts=np.zeros((MOST_GROUPS, channels), bool),
            kept=np.zeros((rows, (model.scales.lags + 2) * len(model.scales.mean) + channels), np.float32),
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
    """A model's limits at one setting, and the kernel that holds samples to them."""

    def __init__(self, model: DriftModel, false_alarm_every: float) -> None:
        self.limits = model.limits * np.float32(model.limit_factor(false_alarm_every))
        counted, pooling = self.limits.copy(), model.pooling
        if model.ignores_leaps:
            largest = np.where(counted[:, :1] < UNLIMITED / 2, CEILING * counted[:, :1], 1)
            counted[:, LASTING_SPAN:] = np.maximum(counted[:, LASTING_SPAN:], 0.35 * largest)
            counted[:, :LASTING_SPAN, (FROZEN + 1) * len(model.scales.mean) :] = UNLIMITED
            self.limits[:, LASTING_SPAN:] = counted[:, LASTING_SPAN:]
        self._inverses = 1 / counted
        self._bounds = pooling.bounds
        self._bets = [_by_age(each) for each in (pooling.edges, pooling.wins, pooling.losses)]
        # On healthy streams one CUSUM reaches h at most once in e^h bets, and there are many CUSUMs.
        self.pooled_alarm = math.log(math.prod(pooling.edges.shape[1:]) * false_alarm_every / POOLED_EVERY)
        self.peak = np.full(1, -1, np.float32)
        """The highest share of a limit since someone last reset it. It is for display, and no part of the state."""
        self.patience = max(4, round(model.spans[-1] / 6))

    def blank_memory(self) -> dict[str, np.ndarray]:
        return {
            "drift_means": np.zeros_like(self.limits[0, 1:]),
            "drift_pooled": np.zeros_like(self.limits[0, 0]),
            "drift_marks": np.array([NEVER, 1, 0, 0, 0]),
        }

    def advance(
        self,
        start: int,
        stop: int,
        samples: Samples,
        measured: tuple[Singles, Bools, Singles],
        traffic: Traffic,
        memory: StreamTable,
        evidence: Evidence,
    ) -> tuple[int, int, bool]:
        """Takes samples up to `stop`, or up to one at which a group is due or an alarm has no group.

        Returns that sample's position, or `stop`; the channel that leads the alarm; and whether the fleet raised it.
        """
        e = evidence
        return _advance(
            start, stop, samples.places, samples.slots, *measured, traffic.values, traffic.streams, traffic.ages,
            traffic.decisions, traffic.previous, memory["drift_means"], memory["drift_pooled"], memory["drift_marks"],
            self.limits, self._inverses, self.patience, self._bounds, *self._bets, self.pooled_alarm,
            e.counters, _by_age(e.sums), e.groups, e.hits, e.accepts, e.kept, e.labels, self.peak,
        )  # fmt: skip


def _by_age(bets: Singles) -> Singles:
    return bets.reshape(len(bets), 2 * bets.shape[1], bets.shape[3])


def scores_of(channels: Singles, whole: Bools, slots: Ints, limits: Singles) -> Singles:
    """Each sample's highest share of a limit, for new streams that come one after another."""
    return _scores(channels, whole, slots, limits, 1 / limits)


@njit(cache=True, nogil=True)
def moving_means(channels: Singles, slots: Ints, rate: float) -> Singles:
    """With no ceiling, for new streams that come one after another."""
    means = np.empty_like(channels)
    for row in range(len(channels)):
        goes_on = row > 0 and slots[row] == slots[row - 1]
        for channel in range(channels.shape[1]):
            before = means[row - 1, channel] if goes_on else np.float32(0)
            means[row, channel] = before + np.float32(rate) * (channels[row, channel] - before)
    return means


@njit(cache=True, inline="always")
def _update(
    channels: Singles,
    row: int,
    means: Singles,
    slot: int,
    limits: Singles,
    inverses: Singles,
    shares: Singles,
) -> np.float32:
    """Moves a stream's means, fills in each channel's highest share of a limit, and returns the highest of all."""
    zero, highest = each(0), each(0)
    for at in range(0, len(shares), LANES):
        value = take(channels, (row, at))
        most = max(value * take(inverses, (0, 0, at)), (zero - value) * take(inverses, (1, 0, at)))
        value = min(max(value, each(-CEILING) * take(limits, (1, 0, at))), each(CEILING) * take(limits, (0, 0, at)))
        shorter = shortest = value
        for span in range(1, limits.shape[1]):
            mean = take(means, (slot, span - 1, at))
            mean = mean + each(RATES[span]) * (value - mean)
            share = max(mean * take(inverses, (0, span, at)), (zero - mean) * take(inverses, (1, span, at)))
            shown = min(shorter * mean, each(1.5) * shortest * mean) if span > LASTING_SPAN + 1 else shorter * mean
            most = max(most, if_above(each(SUPPORT) * mean * mean, shown, zero, share))
            low, high = each(-CEILING) * take(limits, (1, span, at)), each(CEILING) * take(limits, (0, span, at))
            shortest, shorter = shorter, min(max(mean, low), high)
            put(means, (slot, span - 1, at), shorter)
        put(shares, (at,), most)
        highest = max(highest, most)
    return largest(highest)


@njit(cache=True, inline="always")
def _bet(
    pooled: Singles, slot: int, edges: Singles, wins: Singles, losses: Singles, sums: Singles, age: int
) -> np.float32:
    """Settles the fleet's bets on one stream, which are on a rise and a fall in turn. Returns the highest CUSUM."""
    most = each(0)
    for at in range(0, pooled.shape[1], LANES):
        mean = take(pooled, (slot, at))
        for bet in range(edges.shape[1]):
            index = (age, bet, at)
            won = if_above(mean, take(edges, index), take(wins, index), take(losses, index))
            total = max(each(0), take(sums, index) + won)
            put(sums, index, total)
            mean, most = each(0) - mean, max(most, total)
    return largest(most)


@njit(cache=True, nogil=True)
def _scores(channels: Singles, whole: Bools, slots: Ints, limits: Singles, inverses: Singles) -> Singles:
    means, shares = np.zeros((1, *limits.shape[1:]), np.float32), np.zeros(limits.shape[2], np.float32)
    scores = np.zeros(len(channels), np.float32)
    for row in range(len(channels)):
        if slots[row] != slots[row - 1]:
            means.fill(0)
        if whole[row]:
            scores[row] = _update(channels, row, means, 0, limits, inverses, shares)
    return scores


@njit(cache=True, nogil=True)
def _advance(
    start: int,
    stop: int,
    places: Ints,
    slots: Ints,
    rows: Singles,
    whole: Bools,
    channels: Singles,
    values: Floats,
    numbers: Ints,
    ages: Ints,
    decisions: Ints,
    previous: Ints,
    means: Singles,
    pooled: Singles,
    marks: Ints,
    limits: Singles,
    inverses: Singles,
    patience: int,
    bounds: Singles,
    edges: Singles,
    wins: Singles,
    losses: Singles,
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
    count, columns = unsigned(channels.shape[1]), unsigned(rows.shape[1])
    width, shares = unsigned(kept.shape[1]) - columns - count, np.zeros(count, np.float32)
    alarm = np.float32(pooled_alarm)
    for row in range(unsigned(start), unsigned(stop)):
        place, slot, is_due = unsigned(places[row]), unsigned(slots[row]), False
        if marks[slot, LAST_ROUND] == counters[ROUND]:
            counters[ROUND] += 1
            for group in range(len(groups)):
                is_due |= groups[group, KEY] != 0 and min(groups[group, DUE], groups[group, REVIEW]) <= counters[ROUND]
        now = counters[ROUND]
        if marks[slot, LAST_ROUND] == NEVER:
            counters[STREAMS] += 1
        else:
            marks[slot, GAP] = max(marks[slot, GAP], min(LONGEST_GAP, now - marks[slot, LAST_ROUND]))
        marks[slot, LAST_ROUND] = now
        lead, is_pooled = NO_ALARM, False
        marks[slot, IN_A_ROW] = (marks[slot, IN_A_ROW] + 1) * whole[row]
        if whole[row]:
            score = _update(channels, row, means, slot, limits, inverses, shares)
            peak[0] = max(peak[0], score)
            for at in range(count if score > 1 else unsigned(0)):
                if shares[at] == score:
                    lead = signed(at)

            lane = unsigned(ages[place] // POOLED_EVERY)
            for at in range(0, len(shares) if lane < len(edges) else 0, LANES):
                value = min(max(take(channels, (row, at)), take(bounds, (lane, 0, at))), take(bounds, (lane, 1, at)))
                mean = take(pooled, (slot, at))
                put(pooled, (slot, at), mean + each(1 / POOLED_EVERY) * (value - mean))
            is_steady = marks[slot, IN_A_ROW] >= min(AFTER_GAP, ages[place] - 1)
            if ages[place] % POOLED_EVERY == POOLED_EVERY - 1 and lane < len(edges) and is_steady:
                most = _bet(pooled, slot, edges, wins, losses, sums, lane)
                peak[0] = max(peak[0], most / alarm)
                for bet in range(sums.shape[1] if most >= alarm else 0):
                    for at in range(len(shares)):
                        if sums[lane, bet, at] == most and lead == NO_ALARM:
                            lead, is_pooled = at, True
                        sums[lane, bet, at] = max(np.float32(0), sums[lane, bet, at] - POOLED_STEP_BACK)

            own_group = -1
            if marks[slot, GROUP] != 0 or lead != NO_ALARM:
                for group in range(len(groups)):
                    if groups[group, KEY] != 0 and groups[group, KEY] == marks[slot, GROUP]:
                        own_group = group
                for group in range(len(groups) if own_group < 0 and lead != NO_ALARM else 0):
                    if own_group < 0 and accepts[group, lead]:
                        own_group, marks[slot, GROUP] = group, groups[group, KEY]
                        groups[group, JOINED] += 1
                        if is_pooled:
                            groups[group, LAST_POOLED] = counters[JUDGED] + 1
            ring = unsigned(counters[JUDGED] % RECENT_ROWS)
            counters[JUDGED] += 1
            counters[TOO_OLD] += 0 < len(edges) <= lane
            for at in range(width):
                kept[ring, at] = values[place, at]
            for at in range(0, rows.shape[1], LANES):
                put(kept, (ring, signed(width) + at), take(rows, (row, at)))
            for at in range(0, len(shares), LANES):
                put(kept, (ring, signed(width + columns) + at), take(channels, (row, at)))
            labels[ring, NUMBER], labels[ring, AGE] = numbers[place], ages[place]
            labels[ring, DECISION], labels[ring, PREVIOUS] = decisions[place], previous[place]

            if own_group >= 0:
                if lead != NO_ALARM or (score > CALM and marks[slot, PATIENCE]):
                    marks[slot, PATIENCE], groups[own_group, DUE] = patience, now + patience
                    groups[own_group, LAST_ALARM] = now
                else:
                    marks[slot, PATIENCE] = max(0, marks[slot, PATIENCE] - 1)
                if lead != NO_ALARM:
                    shares[lead], news = max(shares[lead], CEILING), each(0)
                    for at in range(0, len(shares), LANES):
                        share, before = take(shares, (at,)), take(hits, (own_group, at))
                        hit = if_above(share, each(1), min(share, each(4)), each(0))
                        news = max(news, if_above(before, each(0), each(0), hit))
                        put(hits, (own_group, at), before + hit)
                    if largest(news):
                        groups[own_group, REVIEW] = min(groups[own_group, REVIEW], now + REVIEW_AFTER_NEWS)
                if marks[slot, PATIENCE]:
                    copy = unsigned(RECENT_ROWS + own_group * GROUP_ROWS + groups[own_group, WRITTEN] % GROUP_ROWS)
                    groups[own_group, WRITTEN] += 1
                    for at in range(0, kept.shape[1], LANES):
                        put(kept, (copy, at), take(kept, (ring, at)))
                    for at in range(labels.shape[1]):
                        labels[copy, at] = labels[ring, at]
                lead = NO_ALARM
        if is_due or lead != NO_ALARM:
            return signed(row), lead, is_pooled
    return stop, NO_ALARM, False
