"""The events of a drift episode."""

from dataclasses import dataclass
from typing import Literal

from stlwatch.explainer.regions.contrast import Contrast


@dataclass(frozen=True, slots=True)
class Movement:
    """One thing that moved, from its baseline value to its value in the drifted windows."""

    subject: str
    """A signal's name, an anchor's id, or "fleet"."""
    measure: str
    baseline: float
    now: float
    unit: str


DriftKind = Literal["level", "dynamics", "coverage", "precision", "provisional", "rejected", "mismatch"]


@dataclass(frozen=True, kw_only=True)
class Drift:
    type: Literal["drift"] = "drift"
    id: str
    stream: None = None
    time: float | None
    kind: DriftKind
    signals: list[str]
    anchors: list[str]
    summary: str
    moved: list[Movement]
    contrast: Contrast | None = None
    robustness: float | None = None
    """For a provisional anchor: its rtamt monitor's verdict on the window that raised the event."""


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


DriftEvent = Drift | DriftCleared
