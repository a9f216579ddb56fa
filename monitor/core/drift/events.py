"""The events of a drift episode."""

from dataclasses import dataclass
from typing import Literal

from stlwatch.explainer.regions.contrast import Contrast

DriftKind = Literal["level", "dynamics", "coverage", "precision", "provisional", "mismatch", "deadline"]
Severity = Literal["warning", "critical"]
MOST_STREAMS_NAMED = 100


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The one fault of one sensor that would make healthy samples look like the drifted ones."""

    kind: Literal["gain", "offset", "swap", "frozen", "noise", "dropouts"]
    signal: str
    value: float | str | None
    """The gain; the offset; the other signal of a swap; the value at which it is stuck, unless that differs between
    streams; the noise's standard deviation; or the value to which it drops."""

    @property
    def signals(self) -> list[str]:
        return [self.signal, self.value] if isinstance(self.value, str) else [self.signal]


@dataclass(frozen=True, slots=True)
class Movement:
    """One thing that moved, from its baseline value to its value in the drifted samples."""

    subject: str
    """A signal's name, an anchor's id, or "fleet"."""
    measure: str
    baseline: float
    now: float
    unit: str


@dataclass(frozen=True, kw_only=True)
class DriftReport:
    """What is known of an episode."""

    id: str
    stream: None = None
    time: float | None
    kind: DriftKind
    severity: Severity
    summary: str
    signals: list[str]
    """The likeliest culprit first."""
    diagnosis: Diagnosis | None
    since: float | None
    streams: list[str]
    stream_count: int
    anchors: list[str]
    moved: list[Movement]
    contrast: Contrast | None = None
    robustness: float | None = None
    """If a provisional anchor is among the evidence: its rtamt monitor's verdict on the latest drifted window."""


@dataclass(frozen=True, kw_only=True)
class Drift(DriftReport):
    type: Literal["drift"] = "drift"


@dataclass(frozen=True, kw_only=True)
class DriftUpdated(DriftReport):
    """More evidence has changed an open episode's culprit, diagnosis or severity."""

    type: Literal["drift_updated"] = "drift_updated"
    drift_id: str


@dataclass(frozen=True, kw_only=True)
class DriftCleared:
    type: Literal["drift_cleared"] = "drift_cleared"
    id: str
    stream: None = None
    time: float | None
    drift_id: str

    @classmethod
    def of(cls, drift_id: str, time: float | None) -> "DriftCleared":
        return cls(id=f"cleared:{drift_id}", time=time, drift_id=drift_id)


DriftEvent = Drift | DriftUpdated | DriftCleared
