"""What is true of each type of event, wherever it is shown. It imports nothing heavy, since `query` needs it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class EventKind:
    words: str = "{summary}"
    """What happened, with the event's fields in braces."""
    tone: Literal["bad", "warn", "good", ""] = ""
    of_fleet: bool = False
    """Which sample raises it depends on how partitions interleave, so a repeat could give it another id."""


EVENT_KINDS = {
    "drift": EventKind(tone="bad", of_fleet=True),
    "violation": EventKind(tone="bad"),
    "suspect": EventKind(tone="warn", of_fleet=True),
    "mismatch": EventKind("reported {reported}, but the model decides {decision}", "warn"),
    "rejected": EventKind("{where}: {reason}", "warn"),
    "data_quality": EventKind(tone="warn"),
    "drift_cleared": EventKind("the episode is over: {drift_id}", "good", of_fleet=True),
    "drift_updated": EventKind(of_fleet=True),
    "promoted": EventKind("traffic bears out the local anchor {anchor}, which is now a monitor", of_fleet=True),
    "uncovered": EventKind("left {anchor}: {term} fails by {shortfall}"),
    "decision": EventKind("{previous} -> {decision}"),
    "explanation": EventKind(),
}
ALERT_TYPES = tuple(name for name, kind in EVENT_KINDS.items() if kind.tone in ("bad", "warn"))
"""The gravest first."""


def event_words(event: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """A format string and its values, apart, so that a page can escape and style the values."""
    if event["type"] == "uncovered":
        if not event["term"]:
            return "left {anchor}: its scope ended", event
        term = re.sub(r"^once\[0,0\]\((.*)\)$", r"\1", event["term"])
        event = {**event, "term": term, "shortfall": f"{abs(event['robustness']):.4g}"}
    return EVENT_KINDS.get(event["type"], EventKind()).words, event
