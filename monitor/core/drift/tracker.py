"""Turns alarms into episodes: which alarms have one cause, since when, and when that cause has gone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift.channels import UNLIMITED
from stlwatch.monitor.core.drift.diagnosis import LEAST_ROWS, REPAIR_KINDS, Drifted
from stlwatch.monitor.core.drift.episodes import Group
from stlwatch.monitor.core.drift.events import DriftCleared, DriftEvent, Movement
from stlwatch.monitor.core.drift.findings import SHARE, Finding
from stlwatch.monitor.core.drift.groups import YOUNG_ROUNDS, Groups
from stlwatch.monitor.core.drift.limits import CEILING
from stlwatch.monitor.core.drift.rates import Turn
from stlwatch.monitor.core.drift.reviews import review
from stlwatch.monitor.core.drift.summary import rate_words
from stlwatch.monitor.core.observations import Moment

SILENT_ROUNDS = 30
"""A stream that is silent for this much longer than it has been before has ended."""
FLEET_PATIENCE = 45
POOLED_SAMPLES = 6000
"""The fleet's evidence picks out only some of the faulty streams, so a group waits this long for the next."""
RELAPSE_ROUNDS, SAME_CULPRIT_ROUNDS = 256, 2048
"""An episode that begins so soon after the last one ended is a relapse."""
MOST_RELAPSES = 4
"""Each one triples the calm that it takes to end the episode."""
MOST_DOUBTS = 6


class Tracker:
    def __init__(self, groups: Groups, alarms: ev.Alarms) -> None:
        self.groups, self._alarms, self._examiner = groups, alarms, groups.examiner

    def place(self, slot: int, lead: int, is_pooled: bool, now: Moment) -> Iterator[DriftEvent]:
        """The latest sample has put a stream in alarm. It joins the group of the same cause, or begins one."""
        groups, evidence = self.groups, self.groups.evidence
        recent = evidence.ring()
        own = recent[evidence.labels[recent, ev.NUMBER] == evidence.labels[recent[-1], ev.NUMBER]]
        onset, rounds = self._onset(groups.samples(own), lead)
        own, newest_first = own[onset:], sorted(groups, key=lambda at: (groups.age(at), at))
        at = next((at for at in newest_first if self._takes(at, groups.samples(own), lead, is_pooled)), None)
        if at is None and (at := groups.free_row()) is not None:
            groups.add(at, now.id("drift"), Group([], groups.streams_ended_before(rounds)))
        at = newest_first[0] if at is None else at
        group, row = groups[at], evidence.groups[at]
        groups.marks[slot, [ev.GROUP, ev.PATIENCE]] = row[ev.KEY], self._alarms.patience
        row[ev.JOINED] += 1
        row[[ev.DUE, ev.LAST_ALARM]] = groups.round + self._alarms.patience, groups.round
        evidence.hits[at, lead] += CEILING
        evidence.add_to_group(at, evidence.kept[own], evidence.labels[own])
        if is_pooled:
            row[ev.LAST_POOLED] = evidence.counters[ev.JUDGED]
        if group.rate:
            # What began as a rise in a rate has turned out to be a signal's fault.
            group.rate, row[ev.REVIEW] = None, groups.round
        if not group.episodes:
            drifted, examiner = groups.samples(evidence.ring(at)), self._examiner
            finding = examiner.find(drifted, groups.hits(at, drifted), examiner.diagnostician.diagnose(drifted))
            group.relapses = self._relapses(finding)
            yield groups.begin(
                at, finding, now, None if now.time is None else now.time - rounds * examiner.system.period
            )

    def follow_rate(self, turn: Turn, slot: int, now: Moment) -> Iterator[DriftEvent]:
        """A rate has risen, or is back. A rise is an episode unless one about the signals may be behind it.

        In that case, an anchor that is now wrong is added to that episode.
        """
        groups = self.groups
        for at in [at for at, group in groups.items() if group.rate == turn.kind]:
            yield from self._end(at, now.time)
        if turn.rate is None:
            return
        moved = Movement("fleet", turn.kind, turn.usual, turn.rate, SHARE)
        if turn.kind == "provisional":
            moved = Movement(groups.provisional.anchors[turn.subject].id, "misses", turn.usual, turn.rate, SHARE)
        for at in sorted(at for at in groups if not groups[at].rate):
            if groups.members(at)[slot] or groups.is_young(at) or groups.is_widespread(at):
                episode = groups[at].episodes[-1]
                if turn.kind == "provisional" and not episode.is_guest and not episode.finding.moved:
                    episode.finding = replace(episode.finding, moved=[moved])
                    yield groups.update_on(at, episode, now)
                return
        if (free := groups.free_row()) is None:
            return
        groups.add(
            free, now.id(f"drift:{turn.kind}"), Group([], groups.streams_ended_before(0), turn.streams, turn.kind)
        )
        groups.evidence.groups[free, ev.JOINED] = len(turn.streams)
        groups.marks[slot, [ev.GROUP, ev.PATIENCE]] = groups.evidence.groups[free, ev.KEY], 0
        finding = Finding(turn.kind, [], None, rate_words(turn.kind, turn.usual, turn.rate), [moved])
        yield groups.begin(free, finding, now, turn.since, f"drift:{turn.kind}")

    def attend(self, now: Moment) -> Iterator[DriftEvent]:
        """Ends and reviews the groups that are due."""
        groups = self.groups
        for at in sorted(groups):
            row = groups.evidence.groups[at]
            if row[ev.DUE] <= groups.round:
                if not self._goes_on(at):
                    yield from self._end(at, now.time)
                    continue
                row[ev.DUE] = groups.round + max(2, self._alarms.patience // 2)
            if row[ev.REVIEW] <= groups.round:
                yield from review(groups, at, now, self._alarms.patience)

    def end_empty(self) -> list[DriftCleared]:
        groups = self.groups
        had_streams = [at for at in groups if groups.evidence.groups[at, ev.JOINED] or not len(groups.marks)]
        return [event for at in had_streams if not groups.members(at).any() for event in self._end(at, None)]

    def _relapses(self, finding: Finding) -> int:
        """For a group that is beginning."""
        ended, culprit, before = self.groups.evidence.counters[
            [ev.LAST_END, ev.LAST_CULPRIT, ev.LAST_RELAPSES]
        ].tolist()
        since = self.groups.round - ended
        if ended and self._culprit(finding) == culprit and since < SAME_CULPRIT_ROUNDS:
            return min(MOST_RELAPSES, before + 1)
        return int(ended > 0 and since < RELAPSE_ROUNDS)

    def _culprit(self, finding: Finding) -> int:
        names = [signal.name for signal in self._examiner.system.signals]
        return 1 + names.index(finding.signals[0]) if finding.signals else 0

    def _end(self, at: int, time: float | None) -> list[DriftCleared]:
        evidence = self.groups.evidence
        group = self.groups[at]
        culprit = self._culprit(group.episodes[-1].finding)
        evidence.counters[[ev.LAST_END, ev.LAST_CULPRIT, ev.LAST_RELAPSES]] = self.groups.round, culprit, group.relapses
        if evidence.groups[at, ev.LAST_POOLED]:
            evidence.sums[:] = 0
        return [DriftCleared.of(episode.id, time) for episode in self.groups.drop(at).episodes if not episode.is_guest]

    def _onset(self, own: Drifted, lead: int) -> tuple[int, int]:
        """Where among a stream's latest samples the leading channel most likely rose, and how many periods ago."""
        values, ages, scales = own.channels[:, lead], own.labels[:, ev.AGE], self.groups.model.scales
        if self._examiner.measures[lead] == "frozen":
            onset = int(np.flatnonzero(np.append(True, values[:-1] == 0))[-1])
            # The run may have begun before the samples that are kept, by as long as its first share of the limit takes.
            pace = (values[-1] - values[onset]) / max(1, len(values) - 1 - onset)
            before = values[onset] / pace if pace > 0 else scales.run_limits[self._examiner.signal_of[lead], -1]
            return onset, min(int(ages[-1]), int(ages[-1] - ages[onset] + round(before)))
        limits = self._alarms.limits[:, :, lead].min(axis=1)
        side = -1 if limits[1] < UNLIMITED / 2 and values[-4:].mean() + values[-32:].mean() < 0 else 1
        excess = np.minimum(side * values, 4 * limits.min()) - 0.6 * limits.min()
        onset = len(values) - 1 - int(np.cumsum(excess[::-1]).argmax())
        return onset, int(ages[-1] - (0 if ages[onset] <= scales.lags + 2 else ages[onset]))

    def _takes(self, at: int, own: Drifted, lead: int, is_pooled: bool) -> bool:
        """Whether a stream's alarm has this group's cause."""
        groups, examiner, row = self.groups, self._examiner, self.groups.evidence.groups[at]
        group, is_young, is_widespread = groups[at], groups.is_young(at), groups.is_widespread(at)
        if group.rate:
            return is_young
        findings, signal = [episode.finding for episode in group.episodes], int(examiner.signal_of[lead])
        names_it = signal >= 0 and any(examiner.system.signals[signal].name in each.signals for each in findings)
        diagnoses = [each.diagnosis for each in findings if each.diagnosis]
        supports = [
            examiner.diagnostician.support(each, own[-2:] if each.kind == "frozen" else own) for each in diagnoses
        ]
        if examiner.measures[lead] == "frozen" and (not is_widespread or examiner.diagnostician.diagnose(own[-1:])):
            is_same_signal = names_it and (is_widespread or max(supports, default=0) >= 0)
            fits = is_same_signal or (is_young and not diagnoses)
        elif len(diagnoses) == len(findings) and any(supports):
            fits = max(supports) > 0 or (is_pooled and is_widespread)
            group.doubts = 0 if fits else group.doubts + 1
            if not fits and (is_widespread or (is_young and diagnoses[0].kind != "frozen")):
                # One stream's few samples can mislead, so it takes several in a row to show another cause.
                return is_young or group.doubts < MOST_DOUBTS
        else:
            # A stream that has long been alone in its group must not hide a fault that then comes to others.
            is_spreading = row[ev.JOINED] != 1 or groups.age(at) <= 4 * YOUNG_ROUNDS
            is_alike = names_it or bool(is_pooled and row[ev.LAST_POOLED])
            # Where streams come one after another, as a simulator's runs do, the next one carries the fault on.
            fits = is_widespread or is_young or bool(is_spreading and is_alike) or self._streams_have_ended(at)
        groups.evidence.accepts[at, lead] = fits and is_widespread
        return fits

    def _streams_have_ended(self, at: int) -> bool:
        marks = self.groups.marks[self.groups.members(at)]
        return bool((marks[:, ev.LAST_ROUND] <= self.groups.round - 2 * marks[:, ev.GAP]).all())

    def _goes_on(self, at: int) -> bool:
        groups, evidence, marks, patience = self.groups, self.groups.evidence, self.groups.marks, self._alarms.patience
        group, row, diagnosis = groups[at], evidence.groups[at], groups[at].episodes[-1].finding.diagnosis
        quiet = groups.round - row[ev.LAST_ALARM]
        is_active = marks[:, ev.LAST_ROUND] >= groups.round - SILENT_ROUNDS - 2 * marks[:, ev.GAP]
        if group.rate or (groups.members(at) & is_active & (marks[:, ev.PATIENCE] > 0)).any():
            return True
        if row[ev.LAST_POOLED] and evidence.counters[ev.JUDGED] - row[ev.LAST_POOLED] < POOLED_SAMPLES:
            return True
        # The next faulty stream of a fleet may be about to show.
        if quiet < FLEET_PATIENCE and (is_active.sum() > 1 or not row[ev.JOINED]):
            return True
        if quiet < patience * (
            3**group.relapses if group.relapses else 2 * bool(diagnosis and diagnosis.kind == "dropouts")
        ):
            return True
        # A repair is a sharper test than the limits are, so it bridges the stretches in which a fault hardly shows.
        recent, ring = evidence.ring()[-LEAST_ROWS:], evidence.ring(at)
        if diagnosis and diagnosis.kind in REPAIR_KINDS and row[ev.JOINED] == 1 and quiet < 20 * patience and len(ring):
            own = recent[evidence.labels[recent, ev.NUMBER] == evidence.labels[ring[-1], ev.NUMBER]]
            return len(own) > 0 and self._examiner.diagnostician.support(diagnosis, groups.samples(own)) > -0.1
        return False
