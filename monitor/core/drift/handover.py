"""Drift's state as it is stored, and as it moves between instances with their streams.

An episode goes with one of its streams, its home, and only the instance that has that stream reports its end. Another
instance that gets some of its streams holds it as a guest.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift.episodes import Group
from stlwatch.monitor.core.drift.events import DriftCleared, DriftKind
from stlwatch.monitor.core.drift.groups import Groups
from stlwatch.monitor.core.drift.rates import RateState
from stlwatch.monitor.core.drift.reviews import SETTLED_ROUNDS
from stlwatch.signals import Bools, Ints


@dataclass(frozen=True, slots=True)
class GroupEvidence:
    row: Ints
    hits: Singles
    accepts: Bools
    kept: Singles
    labels: Ints


@dataclass(frozen=True, slots=True)
class StoredGroup:
    at: int
    group: Group
    home: str | None = None
    evidence: GroupEvidence | None = None
    """Release 0.3.0 stored none that is of use."""


@dataclass(frozen=True, slots=True)
class DriftState:
    counters: Ints
    groups: list[StoredGroup] = field(default_factory=list)
    rates: dict[DriftKind, RateState] = field(default_factory=dict)
    sums: Singles | None = None
    recent: tuple[Singles, Ints] | None = None

    def cleared(self) -> list[DriftCleared]:
        """The events that end its episodes, when its baseline is given up."""
        episodes = [episode for each in self.groups for episode in each.group.episodes]
        return [DriftCleared.of(episode.id, None) for episode in episodes if not episode.is_guest]


def snapshot(groups: Groups | None, rates: dict[DriftKind, RateState]) -> DriftState:
    if groups is None:
        return DriftState(np.zeros(ev.COUNTERS, np.int64), rates=rates)
    e, stored = groups.evidence, []
    for at, group in sorted(groups.items()):
        ring = e.ring(at)
        own = GroupEvidence(e.groups[at].copy(), e.hits[at].copy(), e.accepts[at].copy(), e.kept[ring], e.labels[ring])
        stored.append(StoredGroup(at, deepcopy(group), _home(groups, at), own))
    return DriftState(e.counters.copy(), stored, rates, e.sums.copy(), (e.kept[e.ring()], e.labels[e.ring()]))


def restore(groups: Groups, state: DriftState) -> None:
    groups.reset()
    e = groups.evidence
    e.counters[:] = state.counters
    if state.sums is not None and state.recent is not None:
        e.sums[:], e.kept[e.ring()], e.labels[e.ring()] = state.sums, *state.recent
    else:
        # The ring is empty, whatever the count says, so its rows must belong to no stream.
        e.labels[:, ev.NUMBER] = -1
    for stored in state.groups:
        _put(groups, stored, stored.at, rounds=0)


def take(groups: Groups, given: DriftState, names: Collection[str], is_first: bool) -> list[DriftKind]:
    """Returns the rates whose episodes have come too."""
    for at in list(groups) if is_first else ():
        groups.drop(at)
    rounds, marks, rates = groups.round - int(given.counters[ev.ROUND]), groups.marks, []
    slots = np.array([groups.table.slots[name] for name in names], np.int64)
    slots = slots[marks[slots, ev.LAST_ROUND] != ev.NEVER]
    marks[slots, ev.LAST_ROUND] += rounds
    groups.evidence.counters[ev.STREAMS] += 0 if is_first else len(slots)
    for stored in given.groups:
        is_home = stored.home is None or stored.home in names
        key = stored.evidence.row[ev.KEY] if stored.evidence else -1
        if not (is_home or (marks[slots, ev.PATIENCE][marks[slots, ev.GROUP] == key] > 0).any()):
            continue
        hosted = {episode.id for episode in stored.group.episodes if is_home and not episode.is_guest}
        ids = {episode.id for episode in stored.group.episodes}
        same = [
            at
            for at, own in groups.items()
            if groups.evidence.groups[at, ev.KEY] == key or ids & {each.id for each in own.episodes}
        ]
        if same or (free := groups.free_row() if stored.at in groups else stored.at) is None:
            # With no room, its episodes end with those of another group.
            own = groups[(same or [0])[0]].episodes
            own[:0] = [deepcopy(each) for each in stored.group.episodes if each.id in hosted - {one.id for one in own}]
            for episode in own:
                episode.is_guest &= episode.id not in hosted
            continue
        for episode in _put(groups, stored, free, rounds).episodes:
            episode.is_guest = episode.id not in hosted
            if episode.is_guest:
                episode.began_at_round = groups.round
            if not is_first:
                episode.began_at_record = 0
        rates += [stored.group.rate] if stored.group.rate else []
    return rates


def give_up(groups: Groups, names: Collection[str]) -> None:
    slots = [groups.table.slots[name] for name in names]
    homes = {at: _home(groups, at) for at in groups}
    groups.marks[slots, ev.GROUP] = 0
    for at in [at for at, home in homes.items() if home in names]:
        for episode in groups[at].episodes:
            episode.is_guest, episode.began_at_round = True, groups.round
        if not (groups.marks[groups.members(at), ev.PATIENCE] > 0).any():
            groups.drop(at)


def _home(groups: Groups, at: int) -> str | None:
    """The member that is most surely still in alarm."""
    slots, names = np.flatnonzero(groups.members(at)), list(groups.table.slots)
    marks = groups.marks[slots]
    order = np.lexsort((marks[:, ev.PATIENCE], marks[:, ev.LAST_ROUND], marks[:, ev.PATIENCE] > 0))
    return names[slots[order[-1]]] if len(slots) else None


def _put(groups: Groups, stored: StoredGroup, at: int, rounds: int) -> Group:
    """`rounds` is how far this engine's count is ahead of the one that stored the group."""
    e, own, group = groups.evidence, stored.evidence, deepcopy(stored.group)
    groups.add(at, group.episodes[0].id, group)
    for episode in group.episodes:
        episode.began_at_round += rounds
    if own:
        e.groups[at], e.hits[at], e.accepts[at] = own.row, own.hits, own.accepts
        e.groups[at, [ev.DUE, ev.REVIEW, ev.LAST_ALARM]] += rounds
        e.groups[at, ev.LAST_POOLED] = min(e.groups[at, ev.LAST_POOLED], e.counters[ev.JUDGED])
        e.kept[e.ring(at)], e.labels[e.ring(at)] = own.kept, own.labels
    else:
        # The streams' means start from nothing, and need time to show the fault again.
        e.groups[at, ev.DUE] = groups.round + SETTLED_ROUNDS
    return group


def from_format_1(old: dict[str, Any], linked: Collection[str], window: int) -> dict[str, Any]:
    """The state that release 0.3.0 stored. Its episodes go on as one group, which takes in the next alarms."""
    episodes = [
        {
            "id": each["id"],
            "finding": {"kind": "dynamics", "signals": [], "diagnosis": None, "words": each["summary"]},
            "since": None,
            "began_at_record": each["began_at_record"],
            "began_at_round": 0,
            "severity": "critical",
        }
        for _, each in sorted(old["episodes"].items())
    ]
    episodes += [episodes[0] | {"id": name} for name in linked if episodes]
    windows, young, too_old = old["counts"].tolist()
    return {
        "counters": np.array([0, windows * window, (young + too_old) * window, 0, 0, 0, 0]),
        "groups": [{"at": 0, "group": {"episodes": episodes, "streams_before": 0}}] if episodes else [],
    }
