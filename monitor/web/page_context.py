"""What every page is drawn from, live or in a report, and the verdict at the top of it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import urlencode

from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.status import LiveAnchor, Status
from stlwatch.monitor.core.watchers.novelty import Certificate
from stlwatch.monitor.query.precision import is_imprecise
from stlwatch.monitor.web.episodes import Fields, episodes_during
from stlwatch.monitor.web.timeline import Reading, Stretch, failing_samples
from stlwatch.times import duration_text

SILENT_SECONDS = 60.0
Tone = Literal["good", "warn", "bad", "idle"]


@dataclass(frozen=True, slots=True)
class Verdict:
    tone: Tone
    headline: str
    detail: str


@dataclass(frozen=True, slots=True)
class ServiceHealth:
    """What only a running service has."""

    problem: str | None
    lag: int
    silent_seconds: float
    lately: Stretch | None
    sending: int = 0
    """The streams that have sent a sample in the last few periods."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """A reason not to trust an explanation."""

    words: str
    episode: str | None = None
    rule: str | None = None
    """The one rule that it is about. Any other doubt is about them all."""


@dataclass(frozen=True)
class PageContext:
    baseline: Baseline
    status: Status
    certificate: Certificate
    readings: Sequence[Reading]
    health: ServiceHealth | None = None
    """None in a report."""
    episodes: Mapping[str, Fields] = field(default_factory=dict)
    paged: Collection[str] = ()
    """The events that have a page in a report."""
    paged_streams: Collection[str] = ()
    readings_by_time: bool = True
    """Otherwise they are by records read, since the streams' clocks do not agree."""
    root: str = ""
    """The way up from the page's address to the pages' folder."""

    @cached_property
    def anchors(self) -> dict[str, LiveAnchor]:
        return {anchor.id: anchor for anchor in self.status.anchors}

    @cached_property
    def imprecise(self) -> list[str]:
        """Anchors and response rules."""
        rules: list[Any] = [*self.status.anchors, *self.status.responses]
        return [rule.id for rule in rules if is_imprecise(rule.live_precision, rule.live_matches, rule.precision_lower)]

    @cached_property
    def verdict(self) -> Verdict:
        """Green needs evidence: a service that hears nothing knows nothing."""
        status, health = self.status, self.health
        if status.drift.state == "drift":
            if all(episode.severity == "warning" for episode in status.drift.episodes):
                return Verdict("warn", "A stream has begun to drift", "It has neither lasted nor spread so far.")
            return Verdict("bad", "Outside known territory", "The samples no longer look like healthy ones.")
        if health and health.problem:
            return Verdict("warn", "Not reading samples", "Nothing new is being judged.")
        if not status.samples and status.rejected:
            return Verdict("warn", "No usable samples", "Every record so far was rejected.")
        if not status.samples:
            return Verdict("idle", "Waiting for samples", "None has arrived yet.")
        if health and health.silent_seconds > max(SILENT_SECONDS, 3 * self.baseline.system.period):
            return Verdict("warn", "No recent samples", f"None has arrived for {duration_text(health.silent_seconds)}.")
        if failing := (health.lately and health.lately.failing) if health else failing_samples(status):
            when = " in the last 30 s" if health else ""
            return Verdict("bad", "A requirement fails", f"It failed on {failing:,} sample{'s' * (failing > 1)}{when}.")
        if self.episodes and not health:
            return Verdict("warn", "Drifted, and came back", "Every drift episode had ended by the last sample.")
        if status.drift.state == "uncalibrated":
            return Verdict("warn", "Cannot tell yet", "No drift is flagged, but silence proves little so far.")
        return Verdict(
            "good", "In known territory", "No drift: the samples look like the healthy ones of the baseline."
        )

    def rule_doubt(self, rule_id: str | None) -> str | None:
        if rule_id in self.imprecise:
            return "it has been wrong far more often than it was certified to be"
        if rule_id and self.certificate.anchors.get(rule_id) == "suspect":
            return "many of the samples that it has held on are unlike any in the baseline"
        return None

    def doubts(self, event: Fields, explanation: Fields | None) -> list[Doubt]:
        """About a decision's inputs, and then about the rules that its page cites."""
        found = []
        for episode in episodes_during(event, self.episodes, self.baseline.system.period)[:1]:
            is_named = event["stream"] in episode["streams"]
            where = "this stream was drifting" if is_named else "a drift episode was open, perhaps in this stream too"
            found.append(Doubt(f"It was taken while {where}: {episode['summary']}", episode["id"]))
        if outside := event.get("out_of_range"):
            found.append(Doubt(f"The model was not made for such values of {', '.join(outside)}"))
        rules = {
            "anchor": (explanation or {}).get("anchor"),
            "response rule": ((explanation or {}).get("response") or {}).get("id"),
        }
        found += [
            Doubt(f"Do not rely on its {noun}: {why}", rule=rule)
            for noun, rule in rules.items()
            if (why := self.rule_doubt(rule))
        ]
        return found

    def page(self, name: str, /, **query: object) -> str:
        address = self.root + ("./" if name == "overview" else name) if self.health else f"#{name}"
        return address + (f"?{urlencode(query)}" if query else "")

    def link(self, event_id: str, **query: str) -> str | None:
        """None if a report has no page for it."""
        if self.health:
            return self.page("event", id=event_id, **query)
        return f"#{section_id(event_id)}" if event_id in self.paged else None

    def stream_link(self, stream: str) -> str:
        """In a report, a stream with no page has its events."""
        if self.health:
            return self.page("streams", name=stream)
        return (
            f"#{section_id('stream:' + stream)}" if stream in self.paged_streams else self.page("events", stream=stream)
        )

    def anchor_link(self, anchor_id: str) -> str | None:
        is_listed = anchor_id in self.anchors or any(rule.id == anchor_id for rule in self.status.responses)
        return f"{'library' if self.health else ''}#{anchor_id}" if is_listed else None


def section_id(event_id: str) -> str:
    return "event-" + hashlib.sha256(event_id.encode()).hexdigest()[:12]


def explanation_id(decision_id: str) -> str:
    return "explanation:" + decision_id.removeprefix("decision:")


def subject_of(event: Mapping[str, Any]) -> str:
    """The event on whose page this one is told."""
    return event.get("decision_id") or event.get("drift_id") or event["id"]


def has_window(event: Mapping[str, Any]) -> bool:
    return event["type"] == "decision" or (event["type"] == "violation" and event.get("decision") is not None)


def newest_first(events: Sequence[Fields]) -> list[Fields]:
    """They are stored in order of arrival, and some only with a checkpoint. One with no time keeps its neighbour's."""
    times, last = [], next((event["time"] for event in events if event["time"] is not None), 0.0)
    for event in events:
        times.append(last := last if event["time"] is None else event["time"])
    return [events[at] for at in sorted(range(len(events)), key=lambda at: -times[at])]
