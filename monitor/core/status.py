"""The engine's view of the fleet at one moment."""

from typing import Literal

from pydantic import BaseModel

from stlwatch.explainer.anchors.anchor import Anchor, Kind, Ranges
from stlwatch.monitor.core.drift.status import DriftStatus
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.monitor.core.watchers.responses import LiveResponse


class AnchorListing(BaseModel):
    id: str
    status: Literal["certified"] = "certified"
    kind: Kind
    decision: str
    previous: str | None
    formula: str
    ranges: Ranges | None
    precision: float
    precision_lower: float
    coverage: float
    base_rate: float
    precision_on_change: float | None

    @classmethod
    def of(cls, anchor: Anchor) -> "AnchorListing":
        return cls.model_validate(anchor, from_attributes=True)


class LiveAnchor(AnchorListing):
    provisional: bool
    live_matches: int
    live_precision: float | None


class Status(BaseModel):
    system: str
    samples: int
    rejected: int
    streams: int
    windows: int
    """Samples that ended a full window. The verdict on any other is unknown."""
    covered: int
    gaps: int = 0
    """Times that a stream skipped a sample or more."""
    held: int = 0
    """Samples that were filled in, to bridge short gaps."""
    reordered: int = 0
    """Readings that came a little late, and were put in order."""
    between_ticks: int = 0
    """Readings that came faster than the period, and became no sample."""
    data_problems: dict[str, int] = {}
    """`data_quality` events, by cause."""
    clock_steps: int = 0
    """Times that a stream's clock went back."""
    rejections: dict[str, int] = {}
    """By cause."""
    decisions: dict[str, int] = {}
    """Firings, by decision."""
    chatter: int = 0
    """Firings that are chatter."""
    out_of_range: dict[str, int] = {}
    """Samples outside what the model was made for, by signal."""
    guard: dict[str, int] = {}
    """Samples, by the guard's outcome."""
    requirements: dict[str, dict[str, int]] = {}
    """Per requirement, the samples on which it holds, fails or is unknown."""
    drift: DriftStatus
    anchors: list[LiveAnchor]
    responses: list[LiveResponse] = []


def live_anchors(library: Library, provisional: bool) -> list[LiveAnchor]:
    return [
        LiveAnchor(
            **dict(AnchorListing.of(anchor)),
            provisional=provisional,
            live_matches=misses + hits,
            live_precision=hits / (misses + hits) if misses + hits else None,
        )
        for anchor, misses, hits in zip(library.anchors, *library.tallies.tolist(), strict=False)
    ]
