"""The engine: batches in, events out. It never searches; it reports firings, and answers come back in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.verdicts import any_rule, first_rule
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.drift.detector import DriftWatcher
from stlwatch.monitor.core.events import CAUSES, DriftCleared, Event, Explained, Placed, Promoted
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.core.requirements.online import VERDICTS, OnlineRequirement
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.status import Status, live_anchors
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers import requirements
from stlwatch.monitor.core.watchers.anchor_candidates import CandidateWatcher
from stlwatch.monitor.core.watchers.anchors import MOST_PROVISIONAL, Library
from stlwatch.monitor.core.watchers.guard import GuardWatcher, RangeWatcher
from stlwatch.monitor.core.watchers.mismatches import MismatchWatcher
from stlwatch.monitor.core.watchers.novelty import NoveltyWatcher
from stlwatch.signals import Bits, Bools, Ints, Windows

TOTALS = ("samples", "rejected", "windows", "covered", "gaps", "clock_steps")


@dataclass(frozen=True, slots=True)
class Report:
    """What one batch gave."""

    events: list[Event]
    firings: Firings
    drifted: list[Traffic]
    """The samples since the fleet left the baseline, if it has: what a new baseline would be learned from."""


class Engine:
    def __init__(self, baseline: Baseline, settings: EngineSettings | None = None) -> None:
        self.settings = settings = settings or EngineSettings()
        self.baseline, self.system = baseline, baseline.system
        self.streams = Streams(self.system, baseline.witness)
        self.library = Library(self.system, baseline.anchors, settings.engine)
        self.provisional = Library(self.system, (), settings.engine)
        self.drift = DriftWatcher(baseline, self.provisional, settings.false_alarm_every)
        self.trust = NoveltyWatcher(baseline)
        self._guard = GuardWatcher(self.system.guard, self.streams) if self.system.guard else None
        self._mismatches = MismatchWatcher(self.streams)
        self._ranges = RangeWatcher(self.system)
        self._requirements = [OnlineRequirement(each, self.streams, settings.engine) for each in self.streams.watched]
        self._probation = CandidateWatcher(self.system, baseline.manifest.settings)
        self._joined = 0
        self._totals: Counter[str] = Counter()

    def feed(self, batch: Batch) -> Report:
        """How the input is cut into batches makes no difference to the events."""
        reports = [self._feed(part) for part in self.streams.parts(batch)]
        if len(reports) == 1:
            return reports[0]
        return Report(
            [event for report in reports for event in report.events],
            Firings.chained([report.firings for report in reports]),
            [traffic for report in reports for traffic in report.drifted],
        )

    def answer(self, firing: Firing, explanation: Explanation) -> Explained:
        """A fleet-wide anchor joins the monitors at once. A local one waits for traffic to bear it out."""
        anchor = explanation.as_anchor()
        if anchor and explanation.source == "local":
            self._probation.admit(anchor)
        elif anchor and explanation.source == "fleet" and not (self._is_crowded() and self._covers(firing)):
            self.join(anchor)
        return firing.explained_by(explanation)

    def count_clock_steps(self, steps: int, breaks: int) -> None:
        """Those that a trace's reader dealt with. The `breaks` that it left for them came here as gaps."""
        self._totals.update(clock_steps=steps, gaps=-min(breaks, self._totals["gaps"]))

    def status(self) -> Status:
        system, guard = self.system, self.system.guard
        return Status(
            system=self.system.name,
            streams=len(self.streams),
            drift=self.drift.status().against_itself() if self.settings.baseline_is_own else self.drift.status(),
            anchors=live_anchors(self.library, provisional=False) + live_anchors(self.provisional, provisional=True),
            rejections=self._tallied("rejections", CAUSES),
            decisions=self._tallied("decisions", system.decisions),
            out_of_range=self._tallied("out_of_range", self._ranges.names),
            guard=self._tallied("guard", guard.outcomes if guard else ()),
            requirements={name: self._tallied(f"requirements:{name}", VERDICTS) for name in system.requirements},
            **{name: self._totals[name] for name in TOTALS},
        )

    def snapshot(self) -> dict[str, Any]:
        """Plain data and arrays. Monitors are rebuilt from it."""
        tallies = np.zeros((2, *self.library.tallies.shape), np.int64)
        tallies[0], tallies[1, :, :MOST_PROVISIONAL] = self.library.tallies, self.provisional.tallies
        return {
            "totals": dict(self._totals),
            "joined": self._joined,
            "provisional": [asdict(anchor) for anchor in self.provisional.anchors],
            "tallies": tallies,
            **{name: part.snapshot() for name, part in self._parts().items()},
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Into a new engine with the same baseline."""
        for anchor in snapshot["provisional"]:
            self.join(Anchor.of(anchor))
        self._totals, self._joined = Counter(snapshot["totals"]), snapshot["joined"]
        approved, provisional = snapshot["tallies"].copy()
        self.library.tallies, self.provisional.tallies = approved, provisional[:, :MOST_PROVISIONAL]
        for name, part in self._parts().items():
            part.restore(snapshot[name])

    def carry_over(self, snapshot: dict[str, Any]) -> list[Event]:
        """Into a new engine with another baseline: the streams go on, and the old baseline's episodes end."""
        self.streams.restore(snapshot["streams"])
        self.streams.forget_anchors()
        return [DriftCleared.of(episode["id"], None) for episode in snapshot["drift"]["episodes"].values()]

    def _tally(self, name: str, labels: Sequence[str], counts: Ints) -> None:
        for label, count in zip(labels, counts.tolist(), strict=False):
            self._totals[f"{name}:{label}"] += count

    def _tallied(self, name: str, labels: Sequence[str]) -> dict[str, int]:
        return {label: self._totals[f"{name}:{label}"] for label in labels}

    def _firings(self, step: Step, verdicts: Bits, covered: Bools) -> tuple[list[Placed], Firings]:
        decisions = step.decisions(self.library, verdicts)
        self._tally("decisions", self.system.decisions, np.bincount(step.traffic.decisions[step.fired]))
        if self._ranges.names:
            self._tally("out_of_range", self._ranges.names, self._ranges.observe(step, decisions))
        if self._guard is None:
            return step.firings(decisions, covered, step.fired[:0], [])
        outcomes, refused, refusals = self._guard.observe(step, decisions)
        self._tally("guard", self._guard.outcomes, outcomes)
        return step.firings(decisions, covered, refused, refusals)

    def _parts(self) -> dict[str, Streams | DriftWatcher | NoveltyWatcher | CandidateWatcher]:
        return {
            "streams": self.streams,
            "drift": self.drift,
            "trust": self.trust,
            "probation": self._probation,
        }

    def _feed(self, batch: Batch) -> Report:
        first_record = self.streams.records
        arrivals = self.streams.advance(batch)
        step = Step(self.system, batch, arrivals, first_record)
        verdicts, provisional = step.screen(self.library), step.screen(self.provisional)
        inside = first_rule(verdicts)
        inside_before = self.streams.swap_anchors(arrivals, inside)
        covered = any_rule(self.provisional.right(provisional, step.traffic.decisions))
        decisions, firings = self._firings(step, verdicts, covered)
        reporting, differs, mismatches = self._mismatches.observe(step)
        rejected = np.ones(len(batch), bool)
        rejected[arrivals.rows] = False
        tiles = step.tiles
        placed = [
            *step.rejections(),
            *decisions,
            *mismatches,
            *self._violations(step),
            *step.departures(self.library, inside, inside_before),
            *self.drift.observe(tiles, verdicts[tiles.ends], provisional[tiles.ends], step.moment),
            *self.drift.observe_rate("rejected", np.arange(len(batch)), rejected, step.moment),
            *self.drift.observe_rate("mismatch", reporting, differs, step.moment),
            *self.trust.observe(tiles, step.moment),
            *self._promotions(step),
        ]
        self._totals.update(
            samples=len(arrivals.rows),
            rejected=len(arrivals.problems),
            windows=len(step.ends),
            covered=int(np.count_nonzero(inside >= 0)),
            gaps=arrivals.gaps,
            clock_steps=arrivals.clock_steps,
        )
        self._totals.update(f"rejections:{cause}" for cause in arrivals.causes.values())
        placed.sort(key=itemgetter(0))
        episode = self.drift.episodes.get("baseline")
        drifted = (
            [step.traffic[arrivals.places[arrivals.rows >= episode.began_at_record - first_record]]] if episode else []
        )
        return Report(list(map(itemgetter(1), placed)), firings, drifted)

    def _violations(self, step: Step) -> Iterator[Placed]:
        for watch in self._requirements:
            counts, events = requirements.observe(watch, step)
            self._tally(f"requirements:{watch.name}", VERDICTS, counts)
            yield from events

    def _promotions(self, step: Step) -> list[Placed]:
        events: list[Placed] = []
        for anchor in self._probation.observe(step.traffic, step.ends):
            if self.join(anchor):
                row = int(step.arrivals.rows[-1])
                event = Promoted(
                    id=f"promoted:{self.system.name}:{anchor.id}",
                    time=float(step.batch.times[row]),
                    anchor=anchor.id,
                    decision=anchor.decision,
                    formula=anchor.formula,
                    precision=anchor.precision,
                    precision_lower=anchor.precision_lower,
                )
                events.append((row, event))
        return events

    def _is_crowded(self) -> bool:
        return len(self.provisional) == MOST_PROVISIONAL

    def _covers(self, firing: Firing) -> bool:
        names, event = self.system.decisions, firing.event
        window = Windows.of(self.system.with_derived(firing.window[None]))
        held = self.provisional.screen(window, np.array([names.index(event.previous)]))
        return bool(self.provisional.right(held, np.array([names.index(event.decision)])).any())

    def join(self, anchor: Anchor) -> bool:
        """With no room the oldest gives way, unless that could end an episode: learning must not hide drift."""
        known = any(anchor.id == other.id for other in (*self.library.anchors, *self.provisional.anchors))
        if known or (self._is_crowded() and "provisional" in self.drift.episodes):
            return False
        index = self._joined % MOST_PROVISIONAL
        self.provisional.put(index, anchor)
        self.drift.watch_anchor(index, anchor)
        self._joined += 1
        return True
