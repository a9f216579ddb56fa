"""What every page is drawn from, live or in a report, and the verdict at the top of it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal
from urllib.parse import urlencode

from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.status import LiveAnchor, Status
from stlwatch.monitor.core.watchers.novelty import Certificate
from stlwatch.monitor.query.precision import is_imprecise
from stlwatch.monitor.web.timeline import Reading, Stretch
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


@dataclass(frozen=True)
class PageContext:
    baseline: Baseline
    status: Status
    certificate: Certificate
    readings: Sequence[Reading]
    health: ServiceHealth | None = None
    """None in a report."""
    paged: Collection[str] = ()
    """The events that have a page in a report."""
    past_drifts: int = 0
    """In a report, the episodes that began at any time."""

    @cached_property
    def anchors(self) -> dict[str, LiveAnchor]:
        return {anchor.id: anchor for anchor in self.status.anchors}

    @cached_property
    def imprecise(self) -> list[str]:
        return [
            anchor.id
            for anchor in self.status.anchors
            if is_imprecise(anchor.live_precision, anchor.live_matches, anchor.precision_lower)
        ]

    @cached_property
    def verdict(self) -> Verdict:
        """Green needs evidence: a service that hears nothing knows nothing."""
        status, health = self.status, self.health
        if status.drift.state == "drift":
            if all(episode.severity == "warning" for episode in status.drift.episodes):
                return Verdict("warn", "A stream has begun to drift", "It has neither lasted nor spread so far.")
            return Verdict("bad", "Outside known territory", "The traffic has drifted from the baseline.")
        if health and health.problem:
            return Verdict("warn", "Not reading samples", "Nothing new is being judged.")
        if not status.samples and status.rejected:
            return Verdict("warn", "No usable samples", "Every record so far was rejected.")
        if not status.samples:
            return Verdict("idle", "Waiting for samples", "None has arrived yet.")
        if health and health.silent_seconds > max(SILENT_SECONDS, 3 * self.baseline.system.period):
            return Verdict("warn", "No recent samples", f"None has arrived for {duration_text(health.silent_seconds)}.")
        if self.past_drifts:
            return Verdict("warn", "Drifted, and came back", "Every drift episode had ended by the last sample.")
        if status.drift.state == "uncalibrated":
            return Verdict("warn", "Cannot tell yet", "No drift is flagged, but silence proves little so far.")
        return Verdict("good", "In known territory", "The traffic looks like the baseline's.")

    def latest(self, drift: Mapping[str, Any], updates: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """A drift event with what has been learned since. `updates` are `drift_updated` events, the newest first."""
        update = next((each for each in updates if each["drift_id"] == drift["id"]), {})
        now = next((asdict(each) for each in self.status.drift.episodes if each.id == drift["id"]), {})
        # Release 0.3.0 stored none of these.
        unknown: dict[str, Any] = {
            "severity": "critical",
            "diagnosis": None,
            "since": None,
            "streams": [],
            "stream_count": 0,
        }
        return {**unknown, **drift, **update, **now, **{name: drift[name] for name in ("type", "id", "time")}}

    def page(self, name: str, **query: object) -> str:
        if not self.health:
            return f"#{name}"
        return ("./" if name == "overview" else name) + (f"?{urlencode(query)}" if query else "")

    def link(self, event_id: str, **query: str) -> str | None:
        """None if a report has no page for it."""
        if self.health:
            return self.page("event", id=event_id, **query)
        return f"#{section_id(event_id)}" if event_id in self.paged else None

    def anchor_link(self, anchor_id: str) -> str | None:
        return f"{'library' if self.health else ''}#{anchor_id}" if anchor_id in self.anchors else None


def section_id(event_id: str) -> str:
    return "event-" + hashlib.sha256(event_id.encode()).hexdigest()[:12]


def explanation_id(decision_id: str) -> str:
    return "explanation:" + decision_id.removeprefix("decision:")


def subject_of(event: Mapping[str, Any]) -> str:
    """The event on whose page this one is told."""
    return event.get("decision_id") or event.get("drift_id") or event["id"]


def has_window(event: Mapping[str, Any]) -> bool:
    return event["type"] == "decision" or (event["type"] == "violation" and event.get("decision") is not None)
