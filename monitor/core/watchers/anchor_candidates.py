"""Local anchors waiting for traffic to bear them out. Until it does, they are not monitors."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, screen_of
from stlwatch.explainer.anchors.certify import clustered_floor
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.verdicts import any_rule, unpack
from stlwatch.monitor.core.events import Placed, Promoted
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.traffic import LEAST_BLOCK_SAMPLES, Traffic
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Ints, Windows
from stlwatch.system import System

MOST_CANDIDATES = 64
LOOKS = (128, 256, 512, 1024)
"""It is tested when it has matched in this many streams, or stretches of them. The looks share the risk."""
PATIENCE_WINDOWS = 100_000
"""After this many windows, the candidate that traffic visits least gives way to a new one."""


@dataclass(slots=True)
class Candidate:
    anchor: Anchor
    began: int
    looks: int = 0
    clusters: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Matches and hits."""

    def copy(self) -> "Candidate":
        return replace(self, clusters=dict(self.clusters))


@dataclass(frozen=True, slots=True)
class CandidateState:
    windows: int
    candidates: list[Candidate]


class CandidateWatcher(FleetWatcher[CandidateState]):
    name = "candidates"

    def __init__(self, system: System, settings: SearchSettings, join: Callable[[Anchor], bool]) -> None:
        """`join` makes an anchor provisional, and says whether it could."""
        self._system, self._settings, self._join = system, settings, join
        self._candidates: list[Candidate] = []
        self._windows = 0
        self._compile()

    def __len__(self) -> int:
        return len(self._candidates)

    def admit(self, anchor: Anchor) -> None:
        if any(candidate.anchor.id == anchor.id for candidate in self._candidates):
            return
        if len(self) == MOST_CANDIDATES:
            overdue = [each for each in self._candidates if self._windows - each.began > PATIENCE_WINDOWS]
            if not overdue:
                return
            self._candidates.remove(min(overdue, key=lambda each: len(each.clusters) / (self._windows - each.began)))
        self._candidates.append(Candidate(anchor, self._windows))
        self._compile()

    def observe(self, step: Step) -> Iterator[Placed]:
        for anchor in filter(self._join, self._certified(step.traffic, step.ends)):
            row = int(step.arrivals.rows[-1])
            event = Promoted(
                id=f"promoted:{self._system.name}:{anchor.id}",
                time=float(step.batch.times[row]),
                anchor=anchor.id,
                decision=anchor.decision,
                formula=anchor.formula,
                ranges=anchor.ranges,
                precision=anchor.precision,
                precision_lower=anchor.precision_lower,
            )
            yield row, event

    def _certified(self, traffic: Traffic, ends: Ints) -> list[Anchor]:
        """Returns the anchors that these windows certify, with their record on traffic."""
        self._windows += len(ends)
        if not self._candidates:
            return []
        verdicts = self._screen(Windows(traffic.values, ends, self._system.window), traffic.previous[ends])
        matched = np.flatnonzero(any_rule(verdicts))
        windows, indices = np.nonzero(unpack(verdicts[matched]))
        rows = ends[matched[windows]]
        clusters = (traffic.streams[rows] << 20) + traffic.ages[rows] // LEAST_BLOCK_SAMPLES
        for index, cluster, decision in zip(
            indices.tolist(), clusters.tolist(), traffic.decisions[rows].tolist(), strict=True
        ):
            candidate = self._candidates[index]
            matches, hits = candidate.clusters.get(cluster, (0, 0))
            is_hit = self._system.decisions[decision] == candidate.anchor.decision
            candidate.clusters[cluster] = matches + 1, hits + is_hit
        promoted = [anchor for candidate in self._candidates if (anchor := self._look(candidate))]
        waiting = [candidate for candidate in self._candidates if candidate.looks < len(LOOKS)]
        if len(waiting) < len(self):
            self._candidates = waiting
            self._compile()
        return promoted

    def snapshot(self) -> CandidateState:
        return CandidateState(self._windows, [each.copy() for each in self._candidates])

    def restore(self, state: CandidateState) -> None:
        self._windows, self._candidates = state.windows, [each.copy() for each in state.candidates]
        self._compile()

    def _look(self, candidate: Candidate) -> Anchor | None:
        due = bisect_right(LOOKS, len(candidate.clusters))
        if due == candidate.looks:
            return None
        candidate.looks = due
        matches, hits = np.array(list(candidate.clusters.values())).T
        floor = clustered_floor(hits, matches, self._settings.risk / len(LOOKS))
        if floor < self._settings.certified_precision:
            return None
        candidate.looks = len(LOOKS)
        coverage = float(matches.sum() / (self._windows - candidate.began))
        return replace(
            candidate.anchor,
            precision=float(hits.sum() / matches.sum()),
            precision_lower=floor,
            coverage=coverage,
        )

    def _compile(self) -> None:
        system = self._system
        anchors = [candidate.anchor for candidate in self._candidates]
        self._screen = screen_of(anchors, system.all_signals, system.decisions, system.window)
