"""Every result is an event. An id derives from what happened, so repeated work gives the same id."""

from dataclasses import dataclass, field
from typing import Literal, get_args, get_type_hints

import msgspec

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.regions.novelty import Novelty
from stlwatch.monitor.core.drift.events import DriftEvent


# The two frequent events are structs, which are several times quicker than dataclasses to build and to encode.
class Decision(msgspec.Struct, kw_only=True, gc=False):
    type: Literal["decision"] = "decision"
    id: str
    stream: str
    time: float
    decision: str
    previous: str
    anchor: str | None
    """A baseline anchor that holds, certified for this very change."""
    chatter: bool | None = None
    """The model's memory undid the change of one sample ago. None where that cannot be told, as with no model."""
    after_gap: bool = False
    """The stream's sample before this one is missing."""
    verdict: str | None = None
    """The outcome of the system's guard, if it has one."""
    out_of_range: list[str] = msgspec.field(default_factory=list)
    """The signals that lie outside what the model was made for."""


@dataclass(frozen=True, kw_only=True)
class Explained(Explanation):
    type: Literal["explanation"] = "explanation"
    id: str
    stream: str
    time: float
    decision_id: str


class Uncovered(msgspec.Struct, kw_only=True, gc=False):
    type: Literal["uncovered"] = "uncovered"
    id: str
    stream: str
    time: float
    anchor: str
    term: str | None
    """The term that fails by most; None if only the anchor's scope ended."""
    robustness: float


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    type: Literal["mismatch"] = "mismatch"
    id: str
    stream: str
    time: float
    decision: str
    reported: str
    signals: dict[str, float] = field(default_factory=dict)
    """The sample's measured values."""


@dataclass(frozen=True, kw_only=True)
class Violation:
    """A stream has begun to fail a requirement."""

    type: Literal["violation"] = "violation"
    id: str
    stream: str
    time: float
    requirement: str
    robustness: float | None
    """None where no change in a signal would mend it."""
    summary: str
    failed_at: float
    """The sample that fails. It is before `time` if the requirement looks ahead."""
    held: int = 0
    """How many of the samples that the verdict reads were held over a gap."""
    decision: str | None = None
    previous: str | None = None
    alternatives: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class GuardViolation(Violation):
    """The system's own guard has refused a decision. `alternatives` would have passed."""

    robustness: None = None
    decision: str
    previous: str

    @property
    def anchor(self) -> None:
        """It cites none, so it always asks for an explanation."""


Cause = Literal["undecodable", "value", "repeated", "late", "ahead", "model"]
CAUSES: tuple[Cause, ...] = get_args(Cause)


@dataclass(frozen=True, kw_only=True)
class Rejected:
    type: Literal["rejected"] = "rejected"
    id: str
    stream: str | None
    time: float | None
    cause: Cause
    reason: str
    where: str


DataProblem = Literal["gap", "clock-step", "missing-signal"]
DATA_PROBLEMS: tuple[DataProblem, ...] = get_args(DataProblem)


@dataclass(frozen=True, kw_only=True)
class DataQuality:
    """A stream's samples cannot all be made, though no single record is at fault."""

    type: Literal["data_quality"] = "data_quality"
    id: str
    stream: str
    time: float
    cause: DataProblem
    summary: str


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A region has had too many novel windows to be trusted."""

    type: Literal["suspect"] = "suspect"
    id: str
    stream: str | None
    time: float | None
    region: int
    anchors: list[str]
    summary: str
    novelty: Novelty


@dataclass(frozen=True, kw_only=True)
class Promoted:
    """Traffic has borne out a local anchor, which is now a provisional monitor."""

    type: Literal["promoted"] = "promoted"
    id: str
    stream: None = None
    time: float
    anchor: str
    decision: str
    formula: str
    precision: float
    precision_lower: float
    ranges: dict[str, tuple[float, float]] | None = None
    """The box that the formula holds within."""


Event = (
    Decision | Explained | Uncovered | Mismatch | Violation | Rejected | DataQuality | DriftEvent | Suspect | Promoted
)
EVENT_TYPES: tuple[str, ...] = tuple(get_args(get_type_hints(kind)["type"])[0] for kind in get_args(Event))
Placed = tuple[int, Event]
"""An event with the batch row that raised it, which sets its place in the output."""


def check_event_type(kind: str | None) -> None:
    if kind and kind not in EVENT_TYPES:
        raise InputError(f'no event has the type "{kind}"; choose from {", ".join(EVENT_TYPES)}')
