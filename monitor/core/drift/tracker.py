"""Turns streams' alarms into episodes: which alarms belong together, what is known of each cause, and when it ends."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift.diagnosis import LEAST_ROWS, REPAIR_KINDS, Drifted
from stlwatch.monitor.core.drift.episodes import (
    WIDESPREAD,
    Episode,
    Group,
    is_same_diagnosis,
    is_same_fault,
    lasting_rounds,
    severity_of,
)
from stlwatch.monitor.core.drift.events import (
    MOST_STREAMS_NAMED,
    Drift,
    DriftCleared,
    DriftEvent,
    DriftUpdated,
    Movement,
)
from stlwatch.monitor.core.drift.findings import SHARE, Examiner, Finding
from stlwatch.monitor.core.drift.model import UNLIMITED, DriftModel
from stlwatch.monitor.core.drift.rates import Turn
from stlwatch.monitor.core.drift.status import OpenEpisode
from stlwatch.monitor.core.drift.summary import rate_words, sentence
from stlwatch.monitor.core.observations import Moment
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bools, Floats, Ints

YOUNG_ROUNDS = 32
"""For so long, a group's cause is not known well enough to turn an alarm away."""
SETTLED_ROUNDS = 64
SILENT_ROUNDS = 30
"""A stream that is silent for this much longer than it has been before has ended."""
FLEET_PATIENCE = 45
POOLED_SAMPLES = 6000
"""The fleet's evidence picks out only some of the faulty streams, so a group waits this long for the next."""
MOST_DOUBTS = 3
FIRST_REVIEW, LONGEST_REVIEW = 4, 2048


class Tracker:
    def __init__(
        self, model: DriftModel, examiner: Examiner, alarms: ev.Alarms, table: StreamTable, provisional: Library
    ) -> None:
        self._model, self._examiner, self._alarms, self.table = model, examiner, alarms, table
        self._provisional, self._period = provisional, examiner.system.period
        self.evidence = ev.Evidence.blank(model)
        self.groups: dict[int, Group] = {}
        """By their row in the evidence."""

    def reset(self) -> ev.Evidence:
        self.evidence, self.groups = ev.Evidence.blank(self._model), {}
        return self.evidence

    def free_row(self) -> int | None:
        return min(set(range(ev.MOST_GROUPS)) - self.groups.keys(), default=None)

    @property
    def round(self) -> int:
        return int(self.evidence.counters[ev.ROUND])

    def place(self, slot: int, lead: int, is_pooled: bool, now: Moment) -> Iterator[DriftEvent]:
        """The latest sample has put a stream in alarm. It joins the group of the same cause, or begins one."""
        evidence = self.evidence
        recent = evidence.ring()
        own = recent[evidence.labels[recent, ev.NUMBER] == evidence.labels[recent[-1], ev.NUMBER]]
        onset, rounds = self._onset(self._drifted(own), lead)
        own = own[onset:]
        newest_first = sorted(self.groups, key=lambda at: -self.groups[at].episodes[0].began_at_round)
        at = next((at for at in newest_first if self._takes(at, self._drifted(own), lead, is_pooled)), None)
        is_new = at is None and (at := self.free_row()) is not None
        if is_new and at is not None:
            self.add_group(at, now.id("drift"), Group([], self._streams_before(rounds)))
        at = newest_first[0] if at is None else at
        group, row = self.groups[at], evidence.groups[at]
        self.table["drift_marks"][slot, [ev.GROUP, ev.PATIENCE]] = row[ev.KEY], self._alarms.patience
        row[ev.JOINED] += 1
        row[[ev.DUE, ev.LAST_ALARM]] = self.round + self._alarms.patience, self.round
        evidence.hits[at, lead] += ev.CEILING
        evidence.add_to_group(at, evidence.kept[own], evidence.labels[own])
        if is_pooled:
            row[ev.LAST_POOLED] = evidence.counters[ev.JUDGED]
        if group.rate:
            # What began as a rise in a rate has turned out to be a signal's fault.
            group.rate, row[ev.REVIEW] = None, self.round
        if is_new:
            drifted = self._drifted(evidence.ring(at))
            finding = self._examiner.find(
                drifted, self._hits(at, drifted), self._examiner.diagnostician.diagnose(drifted)
            )
            yield self.begin(at, finding, now, None if now.time is None else now.time - rounds * self._period)

    def follow_rate(self, turn: Turn, slot: int, now: Moment) -> Iterator[DriftEvent]:
        """A rate has risen, or is back. A rise is an episode unless one about the signals may be behind it."""
        for at in [at for at, group in self.groups.items() if group.rate == turn.kind]:
            yield from self.end(at, now.time)
        is_explained = any(
            self.members(at)[slot] or self._is_young(at) or self._is_widespread(at)
            for at, group in self.groups.items()
            if not group.rate
        )
        if turn.rate is not None and not is_explained and (free := self.free_row()) is not None:
            group = Group([], self._streams_before(0), turn.streams, rate=turn.kind)
            self.add_group(free, now.id(f"drift:{turn.kind}"), group)
            self.evidence.groups[free, ev.JOINED] = len(turn.streams)
            self.marks[slot, [ev.GROUP, ev.PATIENCE]] = self.evidence.groups[free, ev.KEY], 0
            anchors = self._provisional.anchors[turn.subject :][: turn.kind == "provisional"]
            subject, measure = (anchors[0].id, "misses") if anchors else ("fleet", turn.kind)
            moved = [Movement(subject, measure, turn.usual, turn.rate, SHARE)]
            finding = Finding(turn.kind, [], None, rate_words(turn.kind, turn.usual, turn.rate), moved)
            yield self.begin(free, finding, now, turn.since, f"drift:{turn.kind}")

    def add_group(self, at: int, name: str, group: Group) -> None:
        self.groups[at], row = group, self.evidence.groups[at]
        row[ev.KEY] = 1 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        row[[ev.DUE, ev.REVIEW, ev.LAST_ALARM]] = self.round + FIRST_REVIEW, self.round + FIRST_REVIEW, self.round

    def begin(self, at: int, finding: Finding, now: Moment, since: float | None, kind: str = "drift") -> Drift:
        taken = {episode.id for group in self.groups.values() for episode in group.episodes}
        name = now.id(kind) if now.id(kind) not in taken else now.id(f"{kind}:{len(taken)}")
        self.groups[at].episodes.append(episode := Episode(name, finding, since, now.record, self.round))
        return Drift(id=name, time=now.time, **self._report(at, episode))

    def attend(self, now: Moment) -> Iterator[DriftEvent]:
        """Ends and reviews the groups that are due."""
        for at in sorted(self.groups):
            row = self.evidence.groups[at]
            if row[ev.DUE] <= self.round:
                if not self._goes_on(at):
                    yield from self.end(at, now.time)
                    continue
                row[ev.DUE] = self.round + max(2, self._alarms.patience // 2)
            if row[ev.REVIEW] <= self.round:
                yield from self._review(at, now)

    def end(self, at: int, time: float | None) -> list[DriftCleared]:
        if self.evidence.groups[at, ev.LAST_POOLED]:
            self.evidence.sums[:] = 0
        return [DriftCleared.of(episode.id, time) for episode in self.drop(at).episodes if not episode.is_guest]

    def drop(self, at: int) -> Group:
        self.evidence.groups[at], self.evidence.hits[at], self.evidence.accepts[at] = 0, 0, False
        return self.groups.pop(at)

    def members(self, at: int) -> Bools:
        """Per stream of the table: has it been in alarm in this group?"""
        return self.marks[:, ev.GROUP] == self.evidence.groups[at, ev.KEY]

    def end_empty(self) -> list[DriftCleared]:
        empty = [at for at in self.groups if self.evidence.groups[at, ev.JOINED] or not len(self.marks)]
        return [event for at in empty if not self.members(at).any() for event in self.end(at, None)]

    def open_episodes(self) -> list[OpenEpisode]:
        listed = [self._listed(at, episode) for at, group in self.groups.items() for episode in group.episodes]
        return sorted(listed, key=lambda episode: (episode.began_at_record, episode.id))

    def _listed(self, at: int, episode: Episode) -> OpenEpisode:
        group, row, finding = self.groups[at], self.evidence.groups[at], episode.finding
        count, total = int(row[ev.JOINED]), int(self.evidence.counters[ev.STREAMS]) - group.streams_before
        rounds = (self.round if group.rate else int(row[ev.LAST_ALARM])) - episode.began_at_round
        severity = "critical" if episode.severity == "critical" else severity_of(count, total, rounds, self._period)
        streams = self._streams_of(at)
        summary = sentence(finding.words, streams, count * (episode.since is not None), total, episode.since)
        return OpenEpisode(
            episode.id, summary, episode.began_at_record, severity, finding.signals, finding.diagnosis, episode.since,
            streams, count,
        )  # fmt: skip

    def _streams_of(self, at: int) -> list[str]:
        named = self.groups[at].streams
        if len(named) < min(MOST_STREAMS_NAMED, self.evidence.groups[at, ev.JOINED]):
            slots = np.flatnonzero(self.members(at))[:MOST_STREAMS_NAMED].tolist()
            names = list(islice(self.table.slots, max(slots, default=-1) + 1))
            named = list(dict.fromkeys([*named, *sorted(names[slot] for slot in slots)]))
        return named[:MOST_STREAMS_NAMED]

    @property
    def marks(self) -> Ints:
        return self.table["drift_marks"][: len(self.table.slots)]

    def _drifted(self, places: Ints) -> Drifted:
        width, kept = len(self._model.scales.mean), self.evidence.kept[places]
        parts = np.split(kept, [width, (self._model.scales.lags + 2) * width], axis=1)
        values, rows, channels = (np.ascontiguousarray(part) for part in parts)
        return Drifted(values, rows, channels, self.evidence.labels[places])

    def _hits(self, at: int, drifted: Drifted) -> Floats:
        """How much each channel has been past its limits; under 0 if it was below them."""
        evidence = self.evidence
        own = evidence.hits[at] * np.where(drifted.channels.mean(axis=0) < 0, -1, 1)
        if not evidence.groups[at, ev.LAST_POOLED]:
            return own
        above, below = evidence.sums.max(axis=1).sum(axis=0)
        fleets = above - below
        return np.copysign(
            np.abs(fleets) / max(1, np.abs(fleets).max()) + 0.5 * np.abs(own) / max(1, np.abs(own).max()), fleets
        )

    def _onset(self, own: Drifted, lead: int) -> tuple[int, int]:
        """Where among a stream's latest samples the leading channel most likely rose, and how many periods ago."""
        values, ages = own.channels[:, lead], own.labels[:, ev.AGE]
        if self._examiner.measures[lead] == "frozen":
            onset = int(np.flatnonzero(np.append(True, values[:-1] == 0))[-1])
            # The run began before the samples that are kept, by as long as its first share of the limit takes.
            pace = (values[-1] - values[onset]) / max(1, len(values) - 1 - onset)
            before = values[onset] / pace if pace > 0 else self._model.scales.run_limits[lead, -1]
            return onset, min(int(ages[-1]), int(ages[-1] - ages[onset] + round(before)))
        limits = self._alarms.limits[:, :, lead].min(axis=1)
        side = -1 if limits[1] < UNLIMITED / 2 and values[-4:].mean() + values[-32:].mean() < 0 else 1
        excess = np.minimum(side * values, 4 * limits.min()) - 0.6 * limits.min()
        onset = len(values) - 1 - int(np.cumsum(excess[::-1]).argmax())
        is_from_start = ages[onset] == self._model.scales.lags
        return onset, int(ages[-1] - (0 if is_from_start else ages[onset]))

    def _streams_before(self, rounds: int) -> int:
        active = self.marks[:, ev.LAST_ROUND] >= self.round - rounds - self.marks[:, ev.GAP]
        return int(self.evidence.counters[ev.STREAMS] - active.sum())

    def _is_young(self, at: int) -> bool:
        return self.round - self.groups[at].episodes[0].began_at_round <= YOUNG_ROUNDS

    def _is_widespread(self, at: int) -> bool:
        return bool(self.evidence.groups[at, ev.JOINED] >= WIDESPREAD)

    def _takes(self, at: int, own: Drifted, lead: int, is_pooled: bool) -> bool:
        """Whether a stream's alarm has this group's cause."""
        group, examiner = self.groups[at], self._examiner
        if group.rate:
            return self._is_young(at)
        signal, is_widespread = int(examiner.signal_of[lead]), self._is_widespread(at)
        findings = [episode.finding for episode in group.episodes]
        names_it = signal >= 0 and any(examiner.system.signals[signal].name in each.signals for each in findings)
        diagnoses = [each.diagnosis for each in findings if each.diagnosis]
        supports = [
            examiner.diagnostician.support(each, own[-2 if each.kind == "frozen" else 0 :]) for each in diagnoses
        ]
        if examiner.measures[lead] == "frozen" and (not is_widespread or examiner.diagnostician.diagnose(own[-1:])):
            fits = (names_it and (is_widespread or max(supports, default=0) >= 0)) or (
                self._is_young(at) and not diagnoses
            )
        elif len(diagnoses) == len(findings) and any(supports):
            fits = max(supports) > 0 or (is_pooled and is_widespread)
            group.doubts = 0 if fits else group.doubts + 1
            if not fits and (is_widespread or (self._is_young(at) and diagnoses[0].kind != "frozen")):
                return group.doubts < MOST_DOUBTS
        else:
            fits = (
                is_widespread
                or names_it
                or self._is_young(at)
                or bool(is_pooled and self.evidence.groups[at, ev.LAST_POOLED])
            )
        self.evidence.accepts[at, lead] = fits and is_widespread
        return fits

    def _goes_on(self, at: int) -> bool:
        group, row, marks = self.groups[at], self.evidence.groups[at], self.marks
        quiet, is_active = (
            self.round - row[ev.LAST_ALARM],
            marks[:, ev.LAST_ROUND] >= self.round - SILENT_ROUNDS - 2 * marks[:, ev.GAP],
        )
        if group.rate or (self.members(at) & is_active & (marks[:, ev.PATIENCE] > 0)).any():
            return True
        if row[ev.LAST_POOLED] and self.evidence.counters[ev.JUDGED] - row[ev.LAST_POOLED] < POOLED_SAMPLES:
            return True
        # The next faulty stream of a fleet may be about to show.
        if quiet < FLEET_PATIENCE and (is_active.sum() > 1 or not row[ev.JOINED]):
            return True
        # A repair is a sharper test than the limits are, so it bridges the stretches in which a fault hardly shows.
        diagnosis, recent = group.episodes[-1].finding.diagnosis, self.evidence.ring()[-LEAST_ROWS:]
        if diagnosis and diagnosis.kind in REPAIR_KINDS and row[ev.JOINED] == 1 and len(ring := self.evidence.ring(at)):
            own = recent[self.evidence.labels[recent, ev.NUMBER] == self.evidence.labels[ring[-1], ev.NUMBER]]
            if len(own) and quiet < 20 * self._alarms.patience:
                return self._examiner.diagnostician.support(diagnosis, self._drifted(own)) > -0.1
        return False

    def _review(self, at: int, now: Moment) -> Iterator[DriftEvent]:
        """Looks again at its latest samples: ever more seldom, or soon after a further channel passes its limit."""
        group, evidence = self.groups[at], self.evidence
        age = self.round - group.episodes[-1].began_at_round
        wait, lasting = (
            min(max(FIRST_REVIEW, age), LONGEST_REVIEW),
            lasting_rounds(self._period) + self._alarms.patience,
        )
        evidence.groups[at, ev.REVIEW] = self.round + (min(wait, lasting - age) if age < lasting else wait)
        evidence.accepts[at] = False
        before = {episode.id: episode.finding for episode in group.episodes}
        if len(ring := evidence.ring(at)):
            group.rate = None
            yield from self._rediagnose(at, self._drifted(ring), now)
            evidence.hits[at] = np.where(evidence.hits[at] > 0, 0.5 * evidence.hits[at] + 1e-3, 0)
        group.streams = self._streams_of(at)
        for episode in [each for each in group.episodes if each.id in before]:
            old, new = before[episode.id], episode.finding
            has_changed = old.signals[:1] != new.signals[:1] or old.diagnosis != new.diagnosis
            if episode.is_guest:
                if evidence.groups[at, ev.LAST_ALARM] - episode.began_at_round >= SETTLED_ROUNDS:
                    # The other instance will clear the episode when its own streams are well, so these need their own.
                    group.episodes.remove(episode)
                    yield self.begin(at, new, now, episode.since)
            elif has_changed or self._listed(at, episode).severity != episode.severity:
                name = f"updated:{now.key}:{episode.id}"
                yield DriftUpdated(id=name, time=now.time, drift_id=episode.id, **self._report(at, episode))

    def _rediagnose(self, at: int, drifted: Drifted, now: Moment) -> Iterator[DriftEvent]:
        group, diagnostician, hits = self.groups[at], self._examiner.diagnostician, self._hits(at, drifted)
        # Settled faults are taken out of the samples, and those that have gone end, unless no other would be left.
        known: list[str] = []
        may_repair = True
        for episode in list(group.episodes):
            diagnosis, is_last = episode.finding.diagnosis, episode is group.episodes[-1]
            if diagnosis and (episode.is_settled or len(group.episodes) > 1):
                if diagnostician.support(diagnosis, drifted[-4 * LEAST_ROWS :]) > 0:
                    drifted, may_repair = (
                        diagnostician.repaired(diagnosis, drifted),
                        may_repair and diagnosis.kind in REPAIR_KINDS,
                    )
                    known += diagnosis.signals + diagnostician.frozen_with(diagnosis, drifted)
                elif (
                    len(group.episodes) > 1
                    and not episode.is_guest
                    and self.round - episode.began_at_round > YOUNG_ROUNDS
                ):
                    group.episodes.remove(episode)
                    yield DriftCleared.of(episode.id, now.time)
            elif not is_last:
                known += episode.finding.signals[:1]
        episode = group.episodes[-1]
        old = episode.finding
        is_explained = old.diagnosis is not None and old.diagnosis.signal in known
        found = diagnostician.diagnose(drifted[-4 * LEAST_ROWS :] if is_explained else drifted, known, may_repair)
        if self._examiner.measures[np.abs(hits).argmax()] == "contradicted":
            # It is the decisions that have changed, and the samples at which they change are never typical.
            found = None
        candidate, group.candidate = group.candidate, None
        if found and old.diagnosis and found.signal in diagnostician.frozen_with(old.diagnosis, drifted):
            found = old.diagnosis
        if found and (is_explained or (episode.is_settled and not set(found.signals) & set(old.signals))):
            if found.kind == "frozen" or is_same_fault(candidate, found):
                yield self.begin(at, self._examiner.find(drifted, hits, found), now, now.time)
            else:
                group.candidate, self.evidence.groups[at, ev.REVIEW] = found, self.round + ev.REVIEW_AFTER_NEWS
        elif not is_explained:
            stands = old.diagnosis and not found and diagnostician.support(old.diagnosis, drifted) > 0
            if not (stands or (found and is_same_diagnosis(old.diagnosis, found))):
                new = self._examiner.find(drifted, hits, found, next(iter(old.signals), None))
                is_same = not found and not old.diagnosis and old.signals[:1] == new.signals[:1]
                episode.finding = old if is_same else new
            has_stood = episode.finding is old and self.round - episode.began_at_round >= SETTLED_ROUNDS
            episode.is_settled = has_stood and (old.diagnosis is not None or len(drifted) == ev.GROUP_ROWS)

    def _report(self, at: int, episode: Episode) -> dict[str, Any]:
        """The fields that `drift` and `drift_updated` share."""
        listed, finding = self._listed(at, episode), episode.finding
        episode.severity, self.groups[at].streams = listed.severity, listed.streams
        shared = ("severity", "summary", "signals", "diagnosis", "since", "streams", "stream_count")
        fields = {
            "kind": finding.kind,
            "anchors": [each.subject for each in finding.moved if each.measure == "misses"],
            "moved": finding.moved,
        }
        if len(ring := self.evidence.ring(at)):
            fields |= self._examiner.evidence(self._drifted(ring), finding.signals, self._provisional)
        return fields | {name: getattr(listed, name) for name in shared}
