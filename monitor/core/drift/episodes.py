"""Episodes, and the groups of streams that they are about."""

from dataclasses import dataclass, field

from stlwatch.monitor.core.drift.events import Diagnosis, DriftKind, Severity
from stlwatch.monitor.core.drift.findings import Finding

WIDESPREAD = 5
LASTING_SECONDS, LASTING_ROUNDS = 300, 20
CHANGE_TO_REPORT = {"gain": 0.04, "offset": 0.2, "noise": 0.15}
"""A diagnosis is the same as before while its size is within this share of the one reported."""


@dataclass(slots=True)
class Episode:
    id: str
    finding: Finding
    since: float | None
    began_at_record: int
    began_at_round: int
    severity: Severity = "warning"
    """As last reported."""
    is_settled: bool = False
    """Its culprit has stood for so long that a fault of another signal is another episode."""
    is_guest: bool = False
    """It came with some of its streams from another instance, which alone reports on it."""


@dataclass(slots=True)
class Group:
    """Streams whose alarms have one cause. It has a further episode for each fault that they develop later."""

    episodes: list[Episode]
    streams_before: int
    """How many streams had ended when it began."""
    streams: list[str] = field(default_factory=list)
    """The first few."""
    rate: DriftKind | None = None
    """The rate that keeps it open, if it is not kept open by its streams."""
    relapses: int = 0
    """How often its fault has come back soon after an end. A fault that comes and goes is given longer to return."""
    doubts: int = 0
    """How many alarms in a row have not fitted its diagnosis."""
    candidate: Diagnosis | None = None
    """A further fault that the last review saw."""


def severity_of(streams: int, total: int, rounds: int, period: float) -> Severity:
    is_widespread = streams >= WIDESPREAD or (streams > 1 and 2 * streams >= total)
    return "critical" if is_widespread or rounds >= lasting_rounds(period) else "warning"


def lasting_rounds(period: float) -> int:
    return max(LASTING_ROUNDS, round(LASTING_SECONDS / period))


def is_same_fault(old: Diagnosis | None, new: Diagnosis | None) -> bool:
    if old is None or new is None:
        return old is new
    return old.kind == new.kind and set(old.signals) == set(new.signals)


def is_same_diagnosis(old: Diagnosis | None, new: Diagnosis | None) -> bool:
    if old and new and old.kind in CHANGE_TO_REPORT and isinstance(old.value, float) and isinstance(new.value, float):
        return is_same_fault(old, new) and abs(new.value - old.value) <= CHANGE_TO_REPORT[old.kind] * abs(old.value)
    return is_same_fault(old, new) and not (old and new and old.value is not None and new.value is None)
