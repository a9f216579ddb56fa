"""A baseline: the approved anchors, the traffic behind them, and what drift is measured against."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.response import MOST_RESPONSES, Response
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import MAX_ANCHORS, SearchSettings
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.monitor.core.baseline.provenance import Provenance
from stlwatch.monitor.core.baseline.region_limits import RegionLimits
from stlwatch.monitor.core.drift.findings import Examiner
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.search_data import search_data_of
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Floats, Signal, Windows
from stlwatch.simulators.fleet import FleetPlan
from stlwatch.system import System


class Outline(BaseModel):
    """What must agree between a system and a baseline."""

    model_config = ConfigDict(frozen=True)

    name: str
    period: float
    window: int
    signals: tuple[Signal, ...]
    derived: tuple[Signal, ...]
    decisions: tuple[str, ...]

    @classmethod
    def of(cls, system: System) -> "Outline":
        return cls(**{name: getattr(system, name) for name in cls.model_fields})

    def differences(self, other: "Outline") -> list[str]:
        """The name does not count: it is a file's, which users may change."""
        return [
            name for name in ("signals", "decisions", "period", "window") if getattr(self, name) != getattr(other, name)
        ]


class LibraryRecord(BaseModel):
    """How the anchors do together."""

    covered: float
    """Windows on which some anchor holds."""
    precision: float
    """Covered windows on which no anchor is wrong."""
    firings_explained: float
    firings_contradicted: float


class Manifest(BaseModel):
    format: Literal[1, 2] = 2
    system: Outline
    settings: SearchSettings
    anchors: list[Anchor] = Field(max_length=MAX_ANCHORS)
    """The broadest first."""
    record: LibraryRecord
    """On the held-out half."""
    streams: int
    samples: int
    rejected_rate: float = Field(ge=0, le=1)
    mismatch_rate: float = Field(ge=0, le=1)
    responses: list[Response] = Field(default=[], max_length=MOST_RESPONSES)
    deadline_miss_rate: float = Field(default=0.0, ge=0, le=1)
    simulated: FleetPlan | None = None
    """The fleet that the traffic is, unless it was recorded."""
    provenance: Provenance | None = None
    """None in a baseline of release 0.3.0."""

    def origin(self) -> dict[str, Any]:
        """Its provenance, with None for what was not recorded."""
        if self.provenance:
            return self.provenance.model_dump(exclude={"system_file"})
        return {"stlwatch": None, "model": None, "data": None, "settings": self.settings.model_dump()}


@dataclass(frozen=True)
class Baseline:
    system: System
    manifest: Manifest
    traffic: Traffic
    drift: DriftModel | None
    """None if the traffic is too short to judge drift by."""
    regions: Regions

    @property
    def anchors(self) -> list[Anchor]:
        return self.manifest.anchors

    @property
    def responses(self) -> list[Response]:
        return self.manifest.responses

    @cached_property
    def good_window(self) -> Floats | None:
        """A window that the model has decided, if there is one."""
        # The first full window is among those that a baseline is checked on when it is loaded.
        length = self.system.window if self.manifest.samples else self.system.depth
        ends = np.flatnonzero(self.traffic.is_full(length))[:1]
        return next(iter(Windows(self.traffic.values, ends, self.system.depth).stacked()), None)

    @cached_property
    def search_data(self) -> SearchData:
        if not self.manifest.samples:
            raise InputError("the trace was too short to learn from, so nothing can be explained; give --baseline")
        return search_data_of(self.system, self.traffic, self.manifest.simulated)

    @cached_property
    def examiner(self) -> Examiner:
        assert self.drift
        return Examiner(self.drift, self.traffic, Library(self.system, self.anchors), self.regions)

    @cached_property
    def region_limits(self) -> RegionLimits:
        return RegionLimits(self.regions, self.traffic, Library(self.system, self.anchors))

    def explainer(self, settings: SearchSettings) -> Explainer:
        search_data = self.search_data if self.manifest.samples else None
        return Explainer(self.system, search_data, [*self.anchors, *self.responses], settings)
