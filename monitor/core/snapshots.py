"""All that an engine remembers, as typed data and arrays. A change here changes the checkpoint's format."""

from dataclasses import dataclass

from stlwatch.monitor.core.drift.handover import DriftState
from stlwatch.monitor.core.streams.streams import StreamsSnapshot
from stlwatch.monitor.core.watchers.anchor_candidates import CandidateState
from stlwatch.monitor.core.watchers.anchors import AnchorState
from stlwatch.monitor.core.watchers.novelty import NoveltyState


@dataclass(frozen=True, slots=True)
class EngineSnapshot:
    totals: dict[str, int]
    streams: StreamsSnapshot
    # Each FleetWatcher has a field, under its name.
    anchors: AnchorState
    drift: DriftState
    novelty: NoveltyState
    candidates: CandidateState
