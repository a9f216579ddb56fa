"""A further look at a group, which may change the culprit or diagnosis of an episode, or show a new fault."""

from collections.abc import Iterator

import numpy as np

from stlwatch.monitor.core.drift import evidence as ev
from stlwatch.monitor.core.drift.channels import FROZEN
from stlwatch.monitor.core.drift.diagnosis import LEAST_ROWS, REPAIR_KINDS, Drifted
from stlwatch.monitor.core.drift.episodes import Episode, is_same_diagnosis, is_same_fault, lasting_rounds
from stlwatch.monitor.core.drift.events import Diagnosis, DriftCleared, DriftEvent
from stlwatch.monitor.core.drift.groups import FIRST_REVIEW, YOUNG_ROUNDS, Groups
from stlwatch.monitor.core.observations import Moment

SETTLED_ROUNDS = 64
LONGEST_WAIT, LONGEST_WAIT_FOR_SAMPLES = 2048, 128
LATEST = slice(-4 * LEAST_ROWS, None)
"""The samples that say whether a fault is still there, or a further one has come."""


def review(groups: Groups, at: int, now: Moment, patience: int) -> Iterator[DriftEvent]:
    """Reviews come ever more seldom. The kernel brings one forward when a further channel passes its limit."""
    group, evidence, row = groups[at], groups.evidence, groups.evidence.groups[at]
    age = groups.round - group.episodes[-1].began_at_round
    wait = min(max(FIRST_REVIEW, age), LONGEST_WAIT if row[ev.WRITTEN] > ev.GROUP_ROWS else LONGEST_WAIT_FOR_SAMPLES)
    if len(group.episodes) > 1:
        # Only a review can tell that one of several faults has gone.
        wait = min(wait, YOUNG_ROUNDS if row[ev.JOINED] == 1 else LONGEST_WAIT_FOR_SAMPLES)
    until_lasting = lasting_rounds(groups.examiner.system.period) + patience - age
    row[ev.REVIEW], evidence.accepts[at] = (
        groups.round + (min(wait, until_lasting) if until_lasting > 0 else wait),
        False,
    )
    before = {episode.id: episode.finding for episode in group.episodes}
    if len(ring := evidence.ring(at)):
        group.rate = None
        yield from _diagnose_again(groups, at, groups.samples(ring), now)
        evidence.hits[at] = np.where(evidence.hits[at] > 0, 0.5 * evidence.hits[at] + 1e-3, 0)
    group.streams = groups.streams_of(at)
    for episode in [each for each in group.episodes if each.id in before]:
        old, new = before[episode.id], episode.finding
        has_changed = old.signals[:1] != new.signals[:1] or old.diagnosis != new.diagnosis
        if not episode.is_guest and (has_changed or groups.listed(at, episode).severity != episode.severity):
            yield groups.update_on(at, episode, now)
        elif episode.is_guest and row[ev.LAST_ALARM] - episode.began_at_round >= SETTLED_ROUNDS:
            # The other instance will clear the episode when its own streams are well, so these need their own.
            group.episodes.remove(episode)
            # After several rebalances, a group may hold two instances' episodes about one fault.
            if all(other.finding.signals[:1] != new.signals[:1] for other in group.episodes):
                yield groups.begin(at, new, now, episode.since)


def _diagnose_again(groups: Groups, at: int, drifted: Drifted, now: Moment) -> Iterator[DriftEvent]:
    """The faults that are settled are taken out of the samples first. One that has gone ends, if another is left."""
    episodes, diagnostician = groups[at].episodes, groups.examiner.diagnostician
    known: list[str] = []
    may_repair = True
    for episode in list(episodes):
        diagnosis, is_young = episode.finding.diagnosis, groups.round - episode.began_at_round <= YOUNG_ROUNDS
        if not diagnosis or not (episode.is_settled or len(episodes) > 1):
            known += episode.finding.signals[:1] if episode is not episodes[-1] else []
        elif diagnostician.support(diagnosis, drifted[LATEST]) > 0:
            drifted = diagnostician.repaired(diagnosis, drifted)
            known += diagnosis.signals + diagnostician.frozen_with(diagnosis, drifted)
            may_repair &= diagnosis.kind in REPAIR_KINDS
        elif len(episodes) > 1 and not (episode.is_guest or is_young):
            episodes.remove(episode)
            yield DriftCleared.of(episode.id, now.time)

    episode, old = episodes[-1], episodes[-1].finding
    is_explained = old.diagnosis is not None and old.diagnosis.signal in known
    found = diagnostician.diagnose(drifted[LATEST] if is_explained else drifted, known, may_repair)
    if groups.examiner.measures[np.abs(groups.hits(at, drifted)).argmax()] == "contradicted":
        # It is the decisions that have changed, and the samples at which they change are never typical.
        found = None
    if found and old.diagnosis and found.signal in diagnostician.frozen_with(old.diagnosis, drifted):
        found = old.diagnosis
    candidate, groups[at].candidate = groups[at].candidate, None
    if found and (is_explained or (episode.is_settled and not set(found.signals) & set(old.signals))):
        yield from _further_fault(groups, at, found, candidate, drifted, now)
    elif not is_explained:
        _revise(groups, at, episode, found, drifted)


def _further_fault(
    groups: Groups, at: int, found: Diagnosis, candidate: Diagnosis | None, drifted: Drifted, now: Moment
) -> Iterator[DriftEvent]:
    """It is an episode once two reviews in a row have seen it. A frozen signal leaves no doubt."""
    examiner = groups.examiner
    if found.kind in REPAIR_KINDS and examiner.diagnostician.support(found, drifted) < groups.model.scales.density_unit:
        # What the first repair leaves over often resembles a small fault of another signal.
        return
    if found.kind != "frozen" and not is_same_fault(candidate, found):
        groups[at].candidate, groups.evidence.groups[at, ev.REVIEW] = found, groups.round + ev.REVIEW_AFTER_NEWS
        return
    rounds = ev.REVIEW_AFTER_NEWS
    if found.kind == "frozen":
        own = drifted[drifted.labels[:, ev.NUMBER] == drifted.labels[-1, ev.NUMBER]]
        column = [signal.name for signal in examiner.system.signals].index(found.signal)
        rounds = int(np.cumprod(own.measure(FROZEN)[::-1, column] > 0).sum())
    since = None if now.time is None else now.time - rounds * examiner.system.period
    yield groups.begin(at, examiner.find(drifted, groups.hits(at, drifted), found), now, since)


def _revise(groups: Groups, at: int, episode: Episode, found: Diagnosis | None, drifted: Drifted) -> None:
    old, age = episode.finding, groups.round - episode.began_at_round
    if found:
        stands = is_same_diagnosis(old.diagnosis, found)
        stands |= old.diagnosis is not None and not groups.examiner.diagnostician.gives_way(
            old.diagnosis, found, drifted
        )
    else:
        stands = old.diagnosis is not None and groups.examiner.diagnostician.support(old.diagnosis, drifted) > 0
    if not stands:
        # A culprit that rests on enough samples is favoured, so that two do not take turns.
        is_founded = old.signals and len(drifted) > 4 * LEAST_ROWS and age > 2 * FIRST_REVIEW
        new = groups.examiner.find(drifted, groups.hits(at, drifted), found, old.signals[0] if is_founded else None)
        stands = not found and not old.diagnosis and old.signals[:1] == new.signals[:1]
        episode.finding = old if stands else new
    episode.is_settled = (
        stands and age >= SETTLED_ROUNDS and (old.diagnosis is not None or len(drifted) == ev.GROUP_ROWS)
    )
