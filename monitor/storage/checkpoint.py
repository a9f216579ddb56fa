"""The checkpoint: all that it takes to go on from one moment, here or in another instance.

This file alone knows its stored form, which is the same in a state folder and on the checkpoint topic.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.baseline.baseline import Outline
from stlwatch.monitor.core.drift import handover
from stlwatch.monitor.core.snapshots import EngineSnapshot
from stlwatch.monitor.core.streams.sampler_kernels.state import CLOCK
from stlwatch.monitor.storage import archive
from stlwatch.signals import Floats, Ints

FORMAT = 2
"""Format 1, of releases up to 0.3.0, states no number."""


@dataclass(frozen=True, slots=True)
class WaitingSearches:
    events: str = "[]"
    """Their decisions, as a JSON list."""
    windows: Floats = field(default_factory=lambda: np.empty(0))
    uncovered: int = 0
    """No provisional anchor covers the first so many."""


@dataclass(frozen=True, slots=True)
class PendingWork:
    searches: WaitingSearches = field(default_factory=WaitingSearches)
    unsent: list[tuple[str | None, str]] = field(default_factory=list)
    """The stream and JSON of each event that is stored with a checkpoint, and may not have been published yet."""


@dataclass(frozen=True, slots=True)
class GroupState:
    """An instance's part in its consumer group."""

    partitions: Ints
    silent_seconds: Ints
    """Both for each of the engine's streams."""
    shared_offset: int
    """How far it has read the shared topic."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    engine: EngineSnapshot
    baseline: str | None
    system: Outline | None
    """Format 1 has these two only if a service wrote it. The baseline is the name of its file in a state folder."""
    pending: PendingWork = field(default_factory=PendingWork)
    group: GroupState | None = None

    def write(self, file: Any) -> None:
        archive.write({"format": FORMAT, "checkpoint": self}, file)

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Checkpoint":
        try:
            stored = archive.from_bytes(packed)
            if (found := stored.get("format", 1)) <= FORMAT:
                return msgspec.convert(
                    _from_format_1(stored) if found == 1 else stored["checkpoint"], cls, dec_hook=_typed, str_keys=True
                )
        except (*archive.UNREADABLE, AttributeError) as error:
            raise InputError(f"is damaged ({error})") from error
        raise InputError(f"has format {found}, and this release reads up to {FORMAT}")


def _typed(kind: type, value: Any) -> Any:
    return Outline.model_validate(value) if kind is Outline else value


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    columns, drift, live, homes = old["streams"]["arrays"], old["drift"], old.get("station"), old.get("homes")
    counts, (tallies, provisional_tallies) = columns["counts"], old["tallies"]
    for candidate in old["probation"]["candidates"]:
        candidate["clusters"] = {cluster: counted for cluster, *counted in candidate["clusters"].tolist()}
    engine = old | {
        "streams": old["streams"] | {"columns": columns | _sampler_columns(columns) | {"anchor": counts[:, 3]}},
        "anchors": old | {"tallies": tallies, "provisional_tallies": provisional_tallies[:, :64]},
        "drift": handover.from_format_1(drift, live["linked"] if live else (), columns["ages"].shape[1] + 1),
        "novelty": old["trust"] | {"novel": old["trust"]["novel"] or None},
        "candidates": old["probation"],
    }
    new = {"engine": engine, "baseline": old.get("baseline"), "system": old.get("outline")}
    if live:
        unsent = [(event["stream"], json.dumps(event, separators=(",", ":"))) for event in live["unsent"]]
        new["pending"] = {"searches": live["backlog"], "unsent": unsent}
    if homes:
        new["group"] = homes | {"silent_seconds": homes["silent"], "shared_offset": old["shared_offset"]}
    return new


def _sampler_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 kept only each stream's last time and age, so the first gap after it is not bridged."""
    counts, clock = columns["counts"], np.zeros(len(columns["counts"]), CLOCK)
    for name in ("first", "last", "row_time", "round_time", "origin"):
        clock[name] = columns["clocks"][:, 0]
    clock["bad"], clock["pace"], clock["wanting"], clock["doubt"] = (
        np.nextafter(clock["last"], np.inf),
        np.finfo("f4").max,
        np.nan,
        np.nan,
    )
    clock["age"], clock["ticks"], clock["heard"], clock["begun"] = counts[:, 1], 1, True, True
    return {"clock": clock, "counts": counts[:, [0, 2]]}
