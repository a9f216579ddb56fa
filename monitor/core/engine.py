"""The engine: batches in, events out. It never searches; it reports firings, and answers come back in."""

from collections import Counter
from collections.abc import Collection, Sequence
from operator import itemgetter

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.drift.detector import DriftWatcher
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import CAUSES, DATA_PROBLEMS, Event, Explained
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.requirements.online import VERDICTS
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.snapshots import EngineSnapshot
from stlwatch.monitor.core.status import Status, live_anchors
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Arrivals, Streams
from stlwatch.monitor.core.watchers.anchor_candidates import CandidateWatcher
from stlwatch.monitor.core.watchers.anchor_library import MOST_PROVISIONAL
from stlwatch.monitor.core.watchers.anchors import AnchorWatcher
from stlwatch.monitor.core.watchers.guard import GuardWatcher, RangeWatcher
from stlwatch.monitor.core.watchers.mismatches import MismatchWatcher
from stlwatch.monitor.core.watchers.novelty import NoveltyWatcher
from stlwatch.monitor.core.watchers.requirements import RequirementWatcher
from stlwatch.monitor.core.watchers.watcher import FleetWatcher, Watcher
from stlwatch.signals import Bools, Windows

TOTALS = (
    "samples",
    "rejected",
    "windows",
    "covered",
    "gaps",
    "held",
    "reordered",
    "between_ticks",
    "clock_steps",
    "chatter",
)


class Engine:
    def __init__(self, baseline: Baseline, settings: EngineSettings | None = None) -> None:
        self.settings = settings = settings or EngineSettings()
        self.baseline, self.system = baseline, (system := baseline.system)
        self.streams = streams = Streams(system, baseline.good_window)
        self.anchors = AnchorWatcher(baseline, streams, settings.engine)
        self.library, self.provisional = self.anchors.approved, self.anchors.provisional
        self.drift = DriftWatcher(baseline, streams.table, self.library, self.provisional, settings.false_alarm_every)
        self.novelty = NoveltyWatcher(baseline)
        self.candidates = CandidateWatcher(system, baseline.manifest.settings, self.join)
        # The events of one sample come in this order, and a watcher may read what an earlier one left on the step.
        self.watchers: list[Watcher] = [
            *([RangeWatcher(system)] if system.model_ranges else []),
            *([GuardWatcher(system.guard, streams)] if system.guard else []),
            MismatchWatcher(streams),
            RequirementWatcher(streams, settings.engine),
            self.anchors,
            self.drift,
            self.novelty,
            self.candidates,
        ]
        self._fleet_watchers = {each.name: each for each in self.watchers if isinstance(each, FleetWatcher)}
        self._totals: Counter[str] = Counter()

    def feed(self, batch: Batch) -> EventBatch:
        """How the input is cut into batches makes no difference to the events."""
        return EventBatch.chained([self._step(arrivals) for arrivals in self.streams.feed(batch)])

    def flush(self, names: Collection[str] | None = None) -> EventBatch:
        """Ends all that the sampler holds back of these streams, or of all. Call it when they have fallen silent."""
        return EventBatch.chained([self._step(arrivals) for arrivals in self.streams.flush(names)])

    def answer(self, firing: Firing, explanation: Explanation) -> Explained:
        """A fleet-wide anchor joins the monitors at once. A local one waits for traffic to bear it out."""
        anchor = explanation.as_anchor()
        if anchor and explanation.source == "local":
            self.candidates.admit(anchor)
        elif anchor and explanation.source == "fleet" and not (self._is_crowded() and self._covers(firing)):
            self.join(anchor)
        return firing.explained_by(explanation)

    def status(self) -> Status:
        system, guard = self.system, self.system.guard
        return Status(
            system=self.system.name,
            streams=len(self.streams),
            drift=self.drift.status().against_itself() if self.settings.baseline_is_own else self.drift.status(),
            anchors=live_anchors(self.library, provisional=False) + live_anchors(self.provisional, provisional=True),
            rejections=self._tallied("rejections", CAUSES) | self._counted("rejections"),
            responses=self.anchors.responses.live(),
            data_problems=self._tallied("data_problems", DATA_PROBLEMS),
            decisions=self._tallied("decisions", system.decisions),
            out_of_range=self._tallied("out_of_range", [*system.model_ranges]),
            guard=self._tallied("guard", guard.outcomes if guard else ()),
            requirements={name: self._tallied(f"requirements:{name}", VERDICTS) for name in system.requirements},
            **{name: self._totals[name] for name in TOTALS},
        )

    def snapshot(self) -> EngineSnapshot:
        states = {name: watcher.snapshot() for name, watcher in self._fleet_watchers.items()}
        return EngineSnapshot(dict(self._totals), self.streams.snapshot(), **states)

    def restore(self, snapshot: EngineSnapshot, same_baseline: bool = True) -> Sequence[Event]:
        """From under another baseline only the streams go on, and the events that end its episodes are returned."""
        self.streams.restore(snapshot.streams, same_baseline)
        if not same_baseline:
            return snapshot.drift.cleared()
        self._totals = Counter(snapshot.totals)
        self._restore_fleet(snapshot)
        return ()

    def take(self, given: EngineSnapshot, chosen: Bools, same_baseline: bool, is_first: bool) -> Sequence[Event]:
        """Takes over the chosen streams of another engine. Returns events as `restore` does.

        If they are its first, it has no view of the fleet yet, and takes the other engine's whole.
        """
        if same_baseline and is_first:
            self.streams.records = max(self.streams.records, given.streams.records)
            self._restore_fleet(given)
        elif same_baseline:
            for name, watcher in self._fleet_watchers.items():
                watcher.merge(getattr(given, name), self.streams.records)
        self.streams.take(taken := given.streams.only(chosen), same_baseline)
        if not same_baseline:
            return given.drift.cleared()
        self.drift.took(given.drift, set(taken.names), is_first)
        return ()

    def forget_fleet(self) -> None:
        """For an engine that has given all its streams away, and its view of the fleet with them."""
        self._restore_fleet(Engine(self.baseline, self.settings).snapshot())

    def _restore_fleet(self, snapshot: EngineSnapshot) -> None:
        for name, watcher in self._fleet_watchers.items():
            watcher.restore(getattr(snapshot, name))

    def _tallied(self, name: str, labels: Sequence[str]) -> dict[str, int]:
        return {label: self._totals[f"{name}:{label}"] for label in labels}

    def _counted(self, name: str) -> dict[str, int]:
        """Whatever labels have a count, since an earlier release may have had others."""
        return {key.removeprefix(f"{name}:"): n for key, n in self._totals.items() if key.startswith(f"{name}:") and n}

    def _step(self, arrivals: Arrivals) -> EventBatch:
        step, first_record = Step(arrivals, self.library, self.provisional), arrivals.first_record
        placed = [] if arrivals.batch.is_plain and not arrivals.rejections else [*step.data_problems()]
        if step.decisions:
            placed += zip(step.row_of[step.fired].tolist(), step.decisions, strict=True)
            step.count("decisions", self.system.decisions, np.bincount(step.traffic.decisions[step.fired]))
        for watcher in self.watchers:
            placed += watcher.observe(step)
        placed.sort(key=itemgetter(0))

        for name, count in (*step.totals.items(), *arrivals.counts.items(), ("windows", len(step.ends))):
            self._totals[name] += count
        drifted = []
        if episode := self.drift.oldest_episode:
            drifted.append(step.traffic[arrivals.places[arrivals.rows >= episode.began_at_record - first_record]])
        return EventBatch(list(map(itemgetter(1), placed)), step.firings(), drifted)

    def _is_crowded(self) -> bool:
        return len(self.provisional) == MOST_PROVISIONAL

    def _covers(self, firing: Firing) -> bool:
        names, event = self.system.decisions, firing.event
        window = Windows.of(self.system.with_derived(firing.window[None]))
        held = self.provisional.screen(window, np.array([names.index(event.previous)]))
        return bool(self.provisional.right(held, np.array([names.index(event.decision)])).any())

    def join(self, anchor: Anchor) -> bool:
        """With no room, the oldest gives way."""
        known = any(anchor.id == other.id for other in (*self.library.anchors, *self.provisional.anchors))
        if known:
            return False
        self.anchors.add_provisional(anchor)
        return True
