"""The open groups of streams in alarm: what the kernel has recorded of them, and how their episodes are reported."""

import hashlib
from itertools import islice
from typing import Any

import numpy as np

from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift.channels import CONTRADICTED, MISFIT
from stlwatch.monitor.core.drift.diagnosis import Drifted
from stlwatch.monitor.core.drift.episodes import WIDESPREAD, Episode, Group, severity_of
from stlwatch.monitor.core.drift.events import MOST_STREAMS_NAMED, Drift, DriftUpdated
from stlwatch.monitor.core.drift.findings import Examiner, Finding
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.drift.status import OpenEpisode
from stlwatch.monitor.core.drift.summary import sentence
from stlwatch.monitor.core.observations import Moment
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bools, Floats, Ints

FIRST_REVIEW = 4
YOUNG_ROUNDS = 32
"""For so long, a group's cause is not known well enough to turn an alarm away."""


class Groups(dict[int, Group]):
    """By their row in the evidence, which the methods call `at`."""

    def __init__(self, model: DriftModel, examiner: Examiner, table: StreamTable, provisional: Library) -> None:
        self.model, self.examiner, self.table, self.provisional = model, examiner, table, provisional
        self.evidence = ev.Evidence.blank(model)

    @property
    def round(self) -> int:
        return int(self.evidence.counters[ev.ROUND])

    @property
    def marks(self) -> Ints:
        return self.table["drift_marks"][: len(self.table.slots)]

    def reset(self) -> None:
        self.clear()
        self.evidence = ev.Evidence.blank(self.model)

    def free_row(self) -> int | None:
        return min(set(range(ev.MOST_GROUPS)) - self.keys(), default=None)

    def add(self, at: int, name: str, group: Group) -> None:
        """Its key follows from its name, so it is the same in every instance."""
        self[at], row = group, self.evidence.groups[at]
        row[ev.KEY] = 1 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        row[[ev.DUE, ev.REVIEW, ev.LAST_ALARM]] = self.round + FIRST_REVIEW, self.round + FIRST_REVIEW, self.round

    def drop(self, at: int) -> Group:
        self.evidence.groups[at], self.evidence.hits[at], self.evidence.accepts[at] = 0, 0, False
        return self.pop(at)

    def members(self, at: int) -> Bools:
        """Per stream of the table: has it been in alarm in this group?"""
        return self.marks[:, ev.GROUP] == self.evidence.groups[at, ev.KEY]

    def age(self, at: int) -> int:
        return self.round - self[at].episodes[0].began_at_round

    def is_young(self, at: int) -> bool:
        return self.age(at) <= YOUNG_ROUNDS

    def is_widespread(self, at: int) -> bool:
        return bool(self.evidence.groups[at, ev.JOINED] >= WIDESPREAD)

    def streams_ended_before(self, rounds_ago: int) -> int:
        active = self.marks[:, ev.LAST_ROUND] >= self.round - rounds_ago - self.marks[:, ev.GAP]
        return int(self.evidence.counters[ev.STREAMS] - active.sum())

    def samples(self, places: Ints) -> Drifted:
        width, kept = len(self.model.scales.mean), self.evidence.kept[places]
        ends = np.cumsum([self.evidence.hits.shape[1], (self.model.scales.lags + 1) * width, width])
        channels, rows, values, _ = (np.ascontiguousarray(part) for part in np.split(kept, ends, axis=1))
        return Drifted(values, rows, channels, self.evidence.labels[places])

    def hits(self, at: int, drifted: Drifted) -> Floats:
        """How much each channel has been past its limits; under 0 if it was below them."""
        own = self.evidence.hits[at] * np.where(drifted.channels.mean(axis=0) < 0, -1, 1)
        if not self.evidence.groups[at, ev.LAST_POOLED]:
            return own
        sums = self.evidence.sums.max(axis=1).sum(axis=0)
        above, below = np.pad(sums, ((0, 0), (0, len(own) - sums.shape[1])))
        fleets, own = (np.abs(each) / max(1, np.abs(each).max()) for each in (above - below, own))
        # Nearly any change moves these two a little, which is enough for a fleet to notice, and they say least.
        weights = np.where(np.isin(self.examiner.measures, ("zigzag", "lag")), 0.4, 1)
        if (fleets + 0.5 * own).argmax() == MISFIT:
            # A wrong decision puts the next samples in the wrong cells, so it shows as a misfit first.
            weights[CONTRADICTED] = 3
        return np.copysign(weights * (fleets + 0.5 * own), above - below)

    def begin(self, at: int, finding: Finding, now: Moment, since: float | None, kind: str = "drift") -> Drift:
        taken = {episode.id for group in self.values() for episode in group.episodes}
        name = now.id(kind) if now.id(kind) not in taken else now.id(f"{kind}:{len(taken)}")
        self[at].episodes.append(episode := Episode(name, finding, since, now.record, self.round))
        return Drift(id=name, time=now.time, **self._report(at, episode))

    def update_on(self, at: int, episode: Episode, now: Moment) -> DriftUpdated:
        name = f"updated:{now.key}:{episode.id}"
        return DriftUpdated(id=name, time=now.time, drift_id=episode.id, **self._report(at, episode))

    def open_episodes(self) -> list[OpenEpisode]:
        listed = [self.listed(at, episode) for at, group in self.items() for episode in group.episodes]
        return sorted(listed, key=lambda episode: (episode.began_at_record, episode.id))

    def listed(self, at: int, episode: Episode) -> OpenEpisode:
        group, row, finding, streams = self[at], self.evidence.groups[at], episode.finding, self.streams_of(at)
        count, total = int(row[ev.JOINED]), int(self.evidence.counters[ev.STREAMS]) - group.streams_before
        rounds = (self.round if group.rate else int(row[ev.LAST_ALARM])) - episode.began_at_round
        severity = severity_of(count, total, rounds, self.examiner.system.period)
        # An episode of release 0.3.0 has no onset, and its words are its whole summary.
        summary = (
            finding.words if episode.since is None else sentence(finding.words, streams, count, total, episode.since)
        )
        return OpenEpisode(
            id=episode.id,
            summary=summary,
            began_at_record=episode.began_at_record,
            severity="critical" if episode.severity == "critical" else severity,
            signals=finding.signals,
            diagnosis=finding.diagnosis,
            since=episode.since,
            streams=streams,
            stream_count=count,
        )

    def streams_of(self, at: int) -> list[str]:
        named = self[at].streams
        if len(named) < min(MOST_STREAMS_NAMED, self.evidence.groups[at, ev.JOINED]):
            slots = np.flatnonzero(self.members(at))[:MOST_STREAMS_NAMED].tolist()
            names = list(islice(self.table.slots, max(slots, default=-1) + 1))
            named = list(dict.fromkeys([*named, *sorted(names[slot] for slot in slots)]))
        return named[:MOST_STREAMS_NAMED]

    def _report(self, at: int, episode: Episode) -> dict[str, Any]:
        """The fields that `drift` and `drift_updated` share."""
        listed, finding = self.listed(at, episode), episode.finding
        episode.severity, self[at].streams = listed.severity, listed.streams
        shared = ("severity", "summary", "signals", "diagnosis", "since", "streams", "stream_count")
        anchors = [each.subject for each in finding.moved if each.measure == "misses"]
        fields = {"kind": finding.kind, "anchors": anchors, "moved": finding.moved}
        if len(ring := self.evidence.ring(at)):
            fields |= (seen := self.examiner.evidence(self.samples(ring), finding.signals, self.provisional))
            fields["anchors"] = list(dict.fromkeys(anchors + seen["anchors"]))
        return fields | {name: getattr(listed, name) for name in shared}
